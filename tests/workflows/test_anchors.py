import json
from pathlib import Path

import numpy as np
import pytest

import obbtool
from obbtool.ops.assignment import Assigner

import scenes

DESIGN = "--strides", "8,16x24", "--scales", "2,3", "--ratios", "0.25,1"
LABELS = scenes.SAMPLES / "labelTxt"


def coverage(run, truth, *options):
    return json.loads(run("anchors", "--coverage", truth, "--json", *options).stdout)


@pytest.mark.parametrize("kind", ["rbox", "dart"])
@pytest.mark.parametrize("rotations", [None, [0, 60]])
@pytest.mark.parametrize("assign_all", [True, False])
@pytest.mark.parametrize(("size", "laid_out"), [(200, 200), (64, 400)], ids=["within", "beyond"])
def test_equals_assignment_over_the_whole_grid(
    kind, rotations, assign_all, size, laid_out, rng, run
):
    rboxes = scenes.rboxes(rng, 60, field=190) * rng.choice(
        [[1] * 5, [1, 1, 0.2, 0.2, 1], [1, 1, 4, 3, 1]], 60
    )
    rboxes[0, 2:4] = 0
    boxes, images = scenes.as_kind(rng, rboxes, kind), np.arange(60) % 2
    obbtool.write(obbtool.Detections.from_arrays(boxes, images=images), "truth.jsonl")
    anchors = obbtool.pyramid_anchors(
        laid_out, [8, (16, 24)], [2, 3], [0.25, 1], rotations=rotations, dtype="float64"
    )
    positives = ignored = 0
    for image in 0, 1:
        pairs = obbtool.iou_pairs(anchors, boxes[images == image])
        labels = Assigner(assign_all=assign_all).assign(pairs, len(anchors), 30)
        positives, ignored = positives + np.sum(labels > 0), ignored + np.sum(labels < 0)
    best = obbtool.iou(boxes, anchors).max(axis=1)

    options = [*DESIGN, "--image-size", size, "--assign-all" if assign_all else "--no-assign-all"]
    found = coverage(run, "truth.jsonl", *options, *["--rotations", "0,60"] * bool(rotations))
    assert (found["recall"], found["ignored_anchors"]) == (np.mean(best >= 0.5), ignored)
    assert found["mean_best_iou"] == pytest.approx(best.mean())
    assert found["positives_per_object"] == pytest.approx(positives / 60)
    worst = [entry["best_iou"] for entry in found["unreached_objects"]]
    assert worst == pytest.approx(np.sort(best[best < 0.5]))


def test_classes_sizes_and_the_objects_that_are_missed(run, save):
    far = {"label": "ship", "rbox": [5e5, 4e6, 32, 32, 0]}
    save("truth.jsonl", scenes.jsonl(far, {"label": "car\x1b", "rbox": [40, 40, 8, 8, 0]}))
    options = "truth.jsonl", "--strides", 8, "--scales", 4
    found = coverage(run, *options)
    assert [found["classes"][name]["mean_best_iou"] for name in ("ship", "car\x1b")] == [1, 1 / 16]
    assert {name: part["unreached"] for name, part in found["sizes"].items()} == {
        "0-16": 1,
        "32-64": 0,
    }
    shown = run("anchors", "--coverage", *options)
    assert r"truth.jsonl, line 2: car\x1b, 8 px, best IoU 0.0625" in shown.stdout
    assert "grid was extended" in shown.stderr


def test_upright_measures_a_base_grid_against_bounding_boxes(run, save):
    save("base.json", "[[-10, -10, 10, 10]]")
    save("truth.json", json.dumps([[16, 16, 200**0.5, 200**0.5, np.pi / 4]]))
    grid = "--base", "base.json", "--feat-size", "4x4", "--spatial-scale", "1/16"
    assert coverage(run, "truth.json", *grid)["mean_best_iou"] == pytest.approx(0.5)
    assert coverage(run, "truth.json", *grid, "--upright")["mean_best_iou"] == pytest.approx(1)


def test_a_fit_finds_the_shape_of_the_objects(rng, run):
    centres = rng.uniform(100, 900, (200, 2))
    rboxes = np.column_stack([centres, np.tile([120, 30, np.radians(30)], (200, 1))])
    np.save("truth.npy", rboxes)
    options = "--strides", 4, "--scales", 4, "--json"
    result = json.loads(run("anchors", "--fit", "truth.npy", *options).stdout)
    assert result["after"]["mean_best_iou"] > 0.85 > 0.1 > result["before"]["mean_best_iou"]
    assert result["config"]["anchors"]["scales"] == pytest.approx([15], rel=0.05)


@pytest.mark.parametrize("options", [[], ["--upright", "--pos-iou", 0.7, "--center-offset", 0.5]])
def test_a_fit_writes_a_config_that_gives_what_it_showed(options, run):
    fitting = (
        "anchors",
        "--fit",
        LABELS,
        "--strides",
        "8x12,16",
        "--scales",
        "4,6",
        "--ratios",
        "1,2",
    )
    result = json.loads(run(*fitting, *options, "--json", "-o", "fit.yaml").stdout)
    assert coverage(run, LABELS, "--config", "fit.yaml") == result["after"]
    assert result["after"]["recall"] > result["before"]["recall"]
    assert result["after"]["anchors_per_cell"] <= 4
    piped = run(*fitting, *options)
    assert piped.stdout == Path("fit.yaml").read_text()
    assert "fitted" in piped.stderr


def test_an_object_far_larger_than_the_anchors_is_refused(run, save):
    save("truth.json", "[[0, 0, 1e9, 1e9]]")
    assert "record 1: more than" in run("anchors", "--coverage", "truth.json", status=1).stderr


@pytest.mark.parametrize(
    ("base", "message"), [("[]", "no anchors"), ("[[5, 5, 0, 0]]", "negative")]
)
def test_a_base_that_is_no_box_is_refused(base, message, run):
    grid = "--base", "-", "--feat-size", 4, "--spatial-scale", 1
    assert message in run("anchors", "--coverage", LABELS, *grid, stdin=base, status=1).stderr


def test_a_fit_does_not_overwrite_other_sections(run, save):
    save("my.yaml", "nms: {iou: 0.1}")
    assert "would lose" in run("anchors", "--fit", LABELS, "-o", "my.yaml", status=2).stderr
    assert Path("my.yaml").read_text() == "nms: {iou: 0.1}"
