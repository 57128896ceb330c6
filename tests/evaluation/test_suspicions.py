"""Suspicions reach every output, from every way of scoring, and hold on real data."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import obbtool

from convention_errors import (
    CONVENTION_ERRORS,
    Scene,
    causes,
    evaluate_and_check_warnings,
    remedies,
)


@pytest.fixture
def scene(rng):
    return Scene(rng)


def records_of(table, name):
    obbtool.write(table, name)
    return name


def test_the_command_gives_a_flag_that_works_and_every_report_says_so(scene, run):
    files = (
        records_of(scene.truth(), "truth.jsonl"),
        records_of(scene.detections("scale=0.625"), "found.jsonl"),
    )
    result = run("eval", *files, "--json", "-o", "report.md", "-o", "report.html")
    (suspicion,) = json.loads(result.stdout)["suspicions"]
    assert f"Warning: {suspicion['message']}" in result.stderr
    for report in "report.md", "report.html":
        assert "--undo scale=0.625" in Path(report).read_text()
    sound = evaluate_and_check_warnings(scene.truth(), scene.detections())
    flags = re.findall(r"(--\S*undo) (\S+)", suspicion["message"])
    assert len(flags) == 2
    for flag in flags:
        fixed = json.loads(run("eval", *files, *flag, "--json").stdout)
        assert (fixed["map"], fixed["suspicions"]) == (pytest.approx(sound.map), [])


def test_compare_says_which_run_and_how_to_fix_only_that_run(scene, run):
    truth, a = records_of(scene.truth(), "truth.jsonl"), records_of(scene.detections(), "a.jsonl")
    b = records_of(scene.detections("quarter-turn"), "b.jsonl")
    result = run("compare", truth, a, b, "--json", "--resamples", 10)
    (suspicion,) = json.loads(result.stdout)["suspicions"]
    assert (suspicion["run"], suspicion["cause"]) == ("b", "quarter-turn")
    assert "Put B through `obbtool convert` with --undo quarter-turn" in result.stderr
    run("convert", b, "--undo", "quarter-turn", "-o", "fixed.jsonl")
    assert obbtool.compare(truth, a, "fixed.jsonl", resamples=10).difference == 0


def test_tune_names_a_convention_error(scene):
    with pytest.warns(obbtool.ObbWarning, match="xy-swapped"):
        tuning = obbtool.tune(scene.truth(), scene.detections("xy-swapped"))
    assert tuning.to_dict()["suspicions"][0]["cause"] == "xy-swapped"


@pytest.fixture(scope="module")
def scheduler():
    distributed = pytest.importorskip("distributed")
    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **where) as cluster:
        yield cluster.scheduler_address


@pytest.mark.slow
@pytest.mark.parametrize("error", ["angle-direction", "scale=0.625", "class-shift=1"])
def test_a_cluster_finds_what_one_machine_does(error, scene, scheduler):
    is_shift = error not in CONVENTION_ERRORS
    found = scene.detections(labels=scene.labels + 1) if is_shift else scene.detections(error)
    Path("shards").mkdir()
    for image in set(scene.images):
        obbtool.write(found[found.images == image], f"shards/{image}.jsonl")
    result = evaluate_and_check_warnings(scene.truth(), "shards", scheduler=scheduler)
    fixed = evaluate_and_check_warnings(scene.truth(), "shards", scheduler=scheduler, undo=error)
    assert remedies(result)["undo"] == error
    assert result.suspicions == evaluate_and_check_warnings(scene.truth(), "shards").suspicions
    assert fixed.map == pytest.approx(
        evaluate_and_check_warnings(scene.truth(), scene.detections()).map
    )


@pytest.mark.slow
@pytest.mark.parametrize("undo", [None, "class-shift=5", "quarter-turn,quarter-turn"])
def test_a_cluster_scales_normalised_detections_once_whatever_is_undone(undo, scene, scheduler):
    obbtool.write(scene.truth(), "truth.jsonl", image_size=(4000, 1600))
    columns = {"scores": scene.scores, "images": scene.images[scene.seen]}
    corners = scene.detections(kind="quad").boxes / ([4000, 1600] * 4)
    columns |= {"labels": scene.labels[scene.seen], "unit": "normalised"}
    found = obbtool.Detections.from_arrays(corners, **columns)
    result = evaluate_and_check_warnings(
        "truth.jsonl", records_of(found, "found.jsonl"), scheduler=scheduler, undo=undo
    )
    assert result.map == pytest.approx(
        evaluate_and_check_warnings(scene.truth(), scene.detections()).map
    )


REAL = {
    "bbav": ("dota-val11/labelTxt", "dota-val11/bbav", {}),
    "dlpnet": ("dota-val11/labelTxt", "dota-val11/dlpnet-merged", {}),
    "ssdd": ("ssdd/labelTxt", "ssdd/results", {}),
    "east": ("icdar2015/gt.zip", "icdar2015/east-resnet50", {}),
    "cepdof": ("cepdof/video_0.json", "cepdof/video_0_results.json", {"angle": "deg-cw"}),
    "coco": ("coco/truth.json", "coco/results.json", {}),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*skipped the shapes")
@pytest.mark.parametrize("name", REAL)
def test_real_detectors_are_warned_only_of_the_errors_put_into_them(name, data):
    *paths, reading = REAL[name]
    truth, found = (obbtool.read(data / path, **reading) for path in paths)
    for protocol in "dota", "coco":
        assert (
            evaluate_and_check_warnings(
                truth, found, protocol=protocol, unlabelled="skip"
            ).suspicions
            == []
        )

    def result(error, **options):
        boxes = np.column_stack(error(*found.shapes.rectangles().T))
        columns = {"scores": found.scores, "images": found.images, "labels": found.labels}
        slipped = obbtool.Detections.from_arrays(boxes, **columns)
        return evaluate_and_check_warnings(truth, slipped, unlabelled="skip", **options)

    sound = result(lambda *box: box)
    for step, error in CONVENTION_ERRORS.items():
        if sound.tp > 1.3 * (broken := result(error)).tp:
            assert causes(broken)[0] == step.partition("=")[0]
            assert result(error, undo=remedies(broken)["undo"]).tp == sound.tp
