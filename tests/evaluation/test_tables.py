"""The reports of `obbtool eval`, and its gate."""

import csv
import json
from pathlib import Path

import pytest

import scenes

EVERY_REPORT = [word for kind in ("json", "csv", "md", "html") for word in ("-o", f"r.{kind}")]


@pytest.fixture
def half_found(save):
    def write(label="ship", **found):
        boxes = [{"label": label, "hbox": [x, 0, x + 9, 9]} for x in (0, 20)]
        detections = scenes.jsonl(boxes[0] | (found or {"score": 0.9}))
        return save("t.jsonl", scenes.jsonl(*boxes)), save("d.jsonl", detections), "--ap", "area"

    return write


def test_every_report_gives_the_map_and_names_the_rules(half_found, run):
    run("eval", *half_found(), *EVERY_REPORT)
    assert json.loads(Path("r.json").read_text())["map"] == 0.5
    rows = list(csv.DictReader(Path("r.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["class"], row["ap"]) for row in rows] == [("ship", "0.5"), ("(all)", "0.5")]
    for kind in "md", "html":
        assert "mAP 0.5000" in Path(f"r.{kind}").read_text()
        assert "The costliest kind of mistake is missed" in Path(f"r.{kind}").read_text()
    for kind in "csv", "md", "html":
        assert "Protocol dota" in Path(f"r.{kind}").read_text()


@pytest.mark.parametrize("protocol", ["dota", "ultralytics", "icdar15", "all"])
@pytest.mark.parametrize("case", ["no scores", "no detections", "no objects", "nothing"])
def test_reports_work_on_nearly_empty_results(protocol, case, half_found, run, save):
    truth, found = half_found(note="")[:2] if case == "no scores" else half_found()[:2]
    truth = save(truth, "") if case in ("no objects", "nothing") else truth
    found = save(found, "") if case in ("no detections", "nothing") else found
    options = "--protocol", protocol, "--details", "--allow-empty", "--verdicts", "v.jsonl"
    run("eval", truth, found, *options, *EVERY_REPORT)
    assert json.loads(Path("r.json").read_text())["map"] == (0 if case == "no detections" else None)
    assert "nan" not in Path("r.md").read_text().lower()


def test_a_name_is_no_formula_and_no_markup(half_found, run):
    run("eval", *half_found("=1|<b>*x*[a](b) @me"), *EVERY_REPORT)
    assert Path("r.csv").read_text("utf-8-sig").splitlines()[1].startswith("'=1|")
    assert r"| =1\|&lt;b&gt;\*x\*\[a\](b) @&NoBreak;me | 2 |" in Path("r.md").read_text()


def test_the_gate_fails_below_its_minimum_and_still_writes_the_report(half_found, run):
    run("eval", *half_found(), "--fail-under", 0.5)
    failed = run("eval", *half_found(), "--fail-under", 0.51, "-o", "r.json", status=3)
    assert "the mAP is 0.5, but must be at least 0.51" in failed.stderr
    assert Path("r.json").exists()


def test_without_scores_only_icdars_gate_can_pass(half_found, run):
    run("eval", *half_found(note=""), "--fail-under", 0, status=3)
    run("eval", *half_found(note=""), "--fail-under", 0.66, "--protocol", "icdar15")
    run("eval", *half_found(note=""), "--fail-under", 0.67, "--protocol", "icdar15", status=3)


def test_a_report_does_not_overwrite_an_input(half_found, run, save):
    truth = save("t.json", '[{"label": "ship", "hbox": [0, 0, 9, 9]}]')
    for outputs, cause in (
        (("-o", "./t.json"), "t.json is also an input"),
        (("-o", "r.json", "--verdicts", "r.json"), "r.json is already used as an input or as"),
    ):
        assert cause in run("eval", truth, half_found()[1], *outputs, status=1).stderr


def test_under_several_thresholds_imprecise_boxes_and_the_cap_are_named(half_found, run):
    options = *half_found(score=1, hbox=[0, 0, 9, 5]), "--protocol", "coco", "--details"
    text = run("eval", *options, "--iou", "0.5,0.6").stdout
    assert "costing 0.5000 of mAP50" in text
    found = scenes.jsonl(
        *({"label": "ship", "hbox": [x, 0, x + 9, 5], "score": 1} for x in (0, 20))
    )
    text = run("eval", "t.jsonl", "-", *options[2:], stdin=found).stdout
    assert (
        "Imprecise boxes cost the most: the mean over all IoU thresholds is 0.8000 below mAP50"
        in text
    )
    assert "per image and class drops 1 detection" in run("eval", *options, "--max-dets", 0).stdout


def test_normalised_boxes_are_not_measured_in_pixels(run, save):
    path = save("n.jsonl", scenes.jsonl({"hbox": [0.1, 0.1, 0.3, 0.2], "score": 1}))
    assert "--image-size" in run("eval", path, path, "--protocol", "mmrotate", status=1).stderr
    assert " px" not in run("eval", path, path, "--details").stdout
