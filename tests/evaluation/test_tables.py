"""The reports of `obbtool eval`, and its gate."""

import csv
import json
import os
import re
from pathlib import Path

import pytest
from PIL import Image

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
        assert "mAP50 0.5000" in Path(f"r.{kind}").read_text()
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
    assert "the mAP50 is 0.5, but must be at least 0.51" in failed.stderr
    assert Path("r.json").exists()


def test_without_scores_only_icdars_gate_can_pass(half_found, run):
    run("eval", *half_found(note=""), "--fail-under", 0, status=3)
    run("eval", *half_found(note=""), "--fail-under", 0.66, "--protocol", "icdar15")
    run("eval", *half_found(note=""), "--fail-under", 0.67, "--protocol", "icdar15", status=3)


def test_scene_text_without_scores_leads_with_its_three_figures(half_found, run):
    printed = run("eval", *half_found(note=""), "--protocol", "icdar15").stdout
    assert "F1 0.6667, from precision 1.0000 and recall 0.5000" in printed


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


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("", "mAP50"),
        ("--iou 0.75", "mAP75"),
        ("--iou 0.5,0.75", "mAP50/75"),
        ("--protocol coco", "mAP50:95"),
        ("--protocol ultralytics", "mAP50:95"),
        ("--class-iou ship=0.7", "mAP"),
        ("--protocol icdar15", "F1"),
    ],
)
def test_the_headline_names_its_figure(flags, name, half_found, run):
    printed = run("eval", *half_found(), *flags.split(), "-o", "r.json").stdout
    assert f"\n{name} 0." in printed
    assert json.loads(Path("r.json").read_text())["figure_name"] == name


@pytest.mark.parametrize(
    ("name", "content", "protocol"),
    [
        ("t/a.txt", "0 0.3 0.3 0.2 0.1\n", "ultralytics"),
        ("t/gt_a.txt", "0,0,9,0,9,9,0,9,EXIT\n", "icdar15"),
        ("t/a.txt", "Car 0 0 0 10 10 50 90 1 2 4 1 2 30 0\n", "kitti"),
        (
            "t/a.json",
            '{"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "x"}], '
            '"annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9]}]}',
            "coco",
        ),
        ("t/a.txt", "0 0 9 0 9 9 0 9 ship 0\n", None),
    ],
)
def test_another_benchmarks_ground_truth_gets_a_line_with_its_protocol(
    name, content, protocol, run, save
):
    truth = save(name, content)
    boxes = scenes.records(run("convert", truth))
    found = save("d.jsonl", scenes.jsonl(*(box | {"score": 1} for box in boxes)))
    named = re.findall(r"--protocol ([\w-]+)", run("eval", truth, found).stderr)
    assert named == ([protocol] if protocol else [])
    for chosen in "dota", *named:
        assert "--protocol" not in run("eval", truth, found, "--protocol", chosen).stderr


@pytest.mark.parametrize(
    ("floors", "failures"),
    [
        ("0.75,small-car=0.5,ship=1", []),
        ("Small_Car=1/2", []),
        ("0.7,small-car=0.6", ["the AP of 'small-car' is 0.5, but must be at least 0.6"]),
        ("small-car=0.6,0.8", ["the AP of 'small-car' is 0.5", "the mAP50 is 0.75"]),
        ("shp=0", ["there is no class 'shp'"]),
        ("buoy=0", ["the AP of 'buoy' is missing"]),
    ],
)
def test_the_gate_takes_floors_by_class(floors, failures, run, save):
    labels = "ship", "small-car", "small-car", "buoy"
    boxes = [{"label": name, "hbox": [20 * n, 0, 20 * n + 9, 9]} for n, name in enumerate(labels)]
    found = scenes.jsonl(*(boxes[n] | {"score": 1} for n in (0, 1, 3)))
    files = save("t.jsonl", scenes.jsonl(*boxes[:3])), save("d.jsonl", found), "--ap", "area"
    config = save("c.yaml", f"eval:\n  fail-under: [{floors}]\n")
    repeated = [f"--fail-under={floor}" for floor in floors.split(",")]
    for option in ("--fail-under", floors), repeated, ("--config", config):
        message = run("eval", *files, *option, status=3 if failures else 0).stderr
        assert message.count("Failed: ") == len(failures)
        assert all(failure in message for failure in failures)


@pytest.mark.parametrize("floors", ["80", "ship=80", "0.5,0.6", "ship=0.1,ship=0.2", "ship", ""])
def test_a_floor_that_cannot_be_meant_is_refused(floors, half_found, run):
    assert "--fail-under" in run("eval", *half_found(), "--fail-under", floors, status=2).stderr


@pytest.mark.parametrize("spell", [str, os.path.abspath, "./{}".format])
def test_a_report_has_the_warnings_but_not_the_folders_above_its_inputs(spell, run, save):
    box = {"label": "ship", "hbox": [0, 0, 9, 9]}
    truth = save("Secret client/labels/t.jsonl", scenes.jsonl(box | {"image": "a"}))
    found = save("Secret client/run 1/d.jsonl", scenes.jsonl(box | {"image": "a"}))
    done = run("eval", spell(os.path.dirname(truth)), spell(found), "-o", "r.md", "-o", "r.html")
    assert "run 1/d.jsonl, line 1: the detections have no scores" in done.stderr
    for kind in "md", "html":
        text = Path(f"r.{kind}").read_text()
        assert "d.jsonl, line 1: the detections have no scores" in text
        assert not any(folder in text for folder in ("Secret", "run 1", Path.cwd().name))


@pytest.mark.parametrize(
    "folder", ["/mnt/Secret", "/Secret's data", "C:\\Secret", "/a/Secret" * 12]
)
def test_a_report_shortens_the_images_that_are_named_by_their_paths(folder, run, save):
    box = {"label": "ship", "hbox": [0, 0, 9, 9], "score": 1}
    boxes = [box | {"image": f"{folder}/{name}.png"} for name in "ab"]
    path = save("t.jsonl", scenes.jsonl(boxes[0] | {"weather": "sun"}, boxes[1]))
    for key in "weather", "image":
        run("eval", path, path, "--by", key, "-o", "r.md", "-o", "r.html")
        for text in Path("r.md").read_text(), Path("r.html").read_text():
            assert ("b.png" if key == "image" else "there is no value of") in text
            assert "Secret" not in text


@pytest.mark.parametrize("report", ["r.html", "r/"])
def test_a_page_has_the_warnings_about_its_images_without_their_folders(report, run, save):
    box = {"image": "a", "label": "ship", "hbox": [0, 0, 9, 9], "score": 1}
    path = save("t.jsonl", scenes.jsonl(box))
    Image.new("RGB", (20, 20)).save(save("Secret client/images/a.png", b""))
    save("Secret client/images/a.png", Path("Secret client/images/a.png").read_bytes()[:45])
    done = run("eval", path, path, "--images", "Secret client/images", "-o", report)
    assert "Secret client/images/a.png: this image cannot be read" in done.stderr
    text = Path(report.replace("/", "/index.html")).read_text()
    assert "a.png: this image cannot be read" in text
    assert "Secret" not in text
