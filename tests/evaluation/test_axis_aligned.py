"""Axis-aligned detections are scored against axis-aligned objects, through every interface."""

import json
import re

import numpy as np
import pytest

import obbtool
from obbtool.evaluation.protocols import PROTOCOLS

import scenes

table = obbtool.Detections.from_arrays
DIAGONAL = "100 0 200 100 190 110 90 10 ship 0\n"
"""It fills a sixth of its bounds."""
TEXT_PROTOCOLS = ("icdar15", "tiou", "icdar15-e2e", "icdar15-spotting")


def bounds(rboxes):
    corners = np.reshape(scenes.quads(rboxes), (-1, 4, 2))
    return np.hstack([corners.min(axis=1), corners.max(axis=1)])


@pytest.fixture
def task2(save):
    truth = save("labelTxt/a.txt", DIAGONAL), save("labelTxt/b.txt", DIAGONAL)
    found = save("Task2_ship.txt", "a 0.9 90 0 200 110\nb 0.8 90 0 200 110\n")
    return truth[0].partition("/")[0], found


@pytest.fixture
def scene(rng):
    """Rotated objects, their bounds, and detections near the bounds on all images but one."""
    rboxes, images = scenes.rboxes(rng, 120, field=900), np.arange(120) % 4
    rboxes[:, 2:4] = rng.uniform(1, 70, (120, 2))
    near = bounds(rboxes) + np.tile(rng.normal(0, 3, (120, 2)), 2)
    found = table(near, scores=rng.random(120), images=images)[images > 0]
    return table(rboxes, images=images), table(bounds(rboxes), images=images), found


@pytest.mark.parametrize("protocol", sorted(PROTOCOLS.keys() - {"kitti", *TEXT_PROTOCOLS}))
@pytest.mark.filterwarnings("ignore:mmrotate drops")
def test_objects_are_scored_as_their_bounds(protocol, scene):
    rotated, aligned, found = scene
    result, expected = (obbtool.evaluate(t, found, protocol=protocol) for t in (rotated, aligned))
    assert result.tp > 50
    assert (result.map, result.classes) == (expected.map, expected.classes)
    assert result.tables == expected.tables


def test_the_output_says_so_and_its_remedy_restores_the_shapes(task2, run):
    done = run("eval", *task2)
    assert "mAP50 1.0000" in done.stdout
    assert "on axis-aligned boxes" in done.stdout
    assert done.stderr.endswith("pass --truth-box quad.\n")
    assert json.loads(run("eval", *task2, "--json").stdout)["protocol"]["axis_aligned"]
    shapes = run("eval", *task2, "--truth-box", "quad")
    assert "mAP50 0.0000" in shapes.stdout
    assert "axis-aligned" not in shapes.stdout


def test_scene_text_keeps_the_outline_also_among_all_protocols(task2):
    assert obbtool.evaluate(*task2, protocol="icdar15").tp == 0
    for box, recalls in (None, [1, 1, 1, 1, 0]), ("quad", [0] * 5):
        compared = obbtool.evaluate(*task2, protocol="all", truth_box=box).to_dict()["protocols"]
        assert [entry["recall"] for entry in compared.values()] == recalls


def test_a_rotated_box_at_angle_0_is_not_declared_axis_aligned(task2):
    found = table([[145, 55, 110, 110, 0]], scores=[1], labels="ship", images="a")
    assert obbtool.evaluate(task2[0], found).tp == 0
    assert obbtool.evaluate(task2[0], found, truth_box="hbox").tp == 1


def test_tune_and_compare_score_as_eval_does(task2):
    tuning = obbtool.tune(*task2).to_dict()
    assert tuning["held_out"]["after"]["map"] == pytest.approx(1)
    comparison = obbtool.compare(*task2, task2[1]).to_dict()
    assert comparison["a"] == comparison["b"] == pytest.approx(1)
    assert (
        tuning["protocol"] == comparison["protocol"] == obbtool.evaluate(*task2).protocol.to_dict()
    )


@pytest.mark.parametrize("nothing", [[], np.zeros((0, 4))])
def test_a_batch_without_detections_counts_its_objects_as_the_others_do(nothing, scene):
    rotated, _, found = scene
    evaluator = obbtool.Evaluator("coco")
    evaluator.update(rotated.on_images([0]), {"boxes": nothing})
    evaluator.update(rotated.on_images([1, 2, 3]), found)
    assert (
        evaluator.compute().to_dict() == obbtool.evaluate(rotated, found, protocol="coco").to_dict()
    )


def test_batches_that_were_scored_by_different_rules_are_refused():
    rotated, aligned = [[5, 5, 4, 2, 0]], [[3, 4, 7, 6]]
    for truth, is_refused in (rotated, True), (aligned, False):
        evaluator = obbtool.Evaluator()
        for boxes in aligned, rotated:
            evaluator.update({"boxes": truth}, {"boxes": boxes, "scores": [1]})
        if is_refused:
            with pytest.raises(obbtool.ObbError, match="axis-aligned in some batches"):
                evaluator.compute()
        else:
            assert evaluator.compute().tp == 2


def test_runs_of_both_kinds_are_compared_against_the_same_shapes(task2):
    exact = table(
        [list(map(int, DIAGONAL.split()[:8]))] * 2, scores=[1, 1], labels="ship", images=["a", "b"]
    )
    with pytest.warns(obbtool.ObbWarning, match="only 'Task2_ship' has axis-aligned boxes"):
        comparison = obbtool.compare(*task2, exact)
    assert [run["map"] for run in comparison.runs] == pytest.approx([0, 1])


@pytest.mark.parametrize("name", ["t.npz", "t.parquet", "t.csv"])
def test_the_remedy_names_a_kind_that_the_file_can_be_read_as(name, task2, run):
    run("convert", task2[0], "--to-box", "rbox", "-o", name)
    remedy = run("eval", name, task2[1]).stderr.rstrip(".\n").split()[-2:]
    assert "mAP50 0.0000" in run("eval", name, task2[1], *remedy).stdout


@pytest.mark.parametrize("command", ["eval", "tune", "eval --protocol ultralytics"])
def test_one_rotated_detection_among_axis_aligned_ones_stops_the_command(command, task2, run, save):
    extra = {"image": "a", "label": "ship", "score": 0.01, "rbox": [500, 500, 4, 2, 0.1]}
    found = save("d.jsonl", run("convert", task2[1]).stdout + scenes.jsonl(extra))
    message = run(*command.split(), task2[0], found, status=1).stderr
    assert "line 1: this detection is axis-aligned, but others are not" in message
    for kind, value in zip(re.findall(r"--to-box (\w+)", message), "10", strict=True):
        run("convert", found, "--to-box", kind, "-o", f"{kind}.jsonl")
        run(*command.split(), task2[0], f"{kind}.jsonl")
        assert f"mAP50 {value}.0000" in run("eval", task2[0], f"{kind}.jsonl").stdout
    done = run("eval", task2[0], found, "--truth-box", "hbox")
    assert ("mAP50 1.0000" in done.stdout, done.stderr) == (True, "")
    with pytest.raises(obbtool.ObbError, match="axis-aligned, but others are not"):
        obbtool.Evaluator().update(task2[0], found)


def test_mixed_kinds_are_scored_if_the_rules_agree_on_them(save):
    boxes = {"hbox": [0, 0, 9, 9]}, {"rbox": [50, 50, 20, 4, 0.7]}
    path = save("a.jsonl", scenes.jsonl(*(box | {"score": 1} for box in boxes)))
    assert obbtool.evaluate(path, path).tp == 2
