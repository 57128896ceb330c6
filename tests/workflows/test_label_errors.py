"""`check --against`."""

import json
from pathlib import Path

import pytest
from PIL import Image

import obbtool

table = obbtool.Detections.from_arrays
SHIP, ELSEWHERE, HARBOUR = [10, 10, 50, 30], [70, 10, 90, 30], [0, 0, 100, 100]
CASES = {
    # The labels, the detections (best first), and what is found.
    "agreement": ([("ship", SHIP)], [("ship", SHIP)], []),
    "missing": ([("ship", SHIP)], [("ship", ELSEWHERE)], ["missing-label"]),
    "missing-once": (
        [("ship", SHIP)],
        [("ship", ELSEWHERE), ("buoy", ELSEWHERE)],
        ["missing-label"],
    ),
    "missing-in-a-harbour": (
        [("harbour", HARBOUR), ("ship", SHIP)],
        [("ship", ELSEWHERE)],
        ["missing-label"],
    ),
    "part-of-its-class": ([("ship", HARBOUR)], [("ship", SHIP)], []),
    "poorly-placed": ([("ship", SHIP)], [("ship", [30, 10, 70, 30])], []),
    "wrong": (
        [("ship", SHIP), ("buoy", ELSEWHERE)],
        [("buoy", SHIP), ("ship", SHIP)],
        ["wrong-label"],
    ),
    "second-guess": ([("ship", SHIP)], [("ship", SHIP), ("buoy", SHIP)], []),
    "loose": ([("ship", SHIP)], [("ship", [16, 13, 44, 27])], ["loose-label"]),
    "also-fitted": ([("ship", SHIP)], [("ship", [16, 13, 44, 27]), ("ship", SHIP)], []),
}


def side(rows, scored=False, **more):
    labels, boxes = zip(*rows, strict=True)
    scores = [0.9 - 0.1 * k for k in range(len(rows))] if scored else None
    return table(boxes, labels=labels, scores=scores, images="a", **more)


def kinds(result):
    return [finding["kind"] for finding in result.to_dict()["findings"]]


@pytest.mark.parametrize(("labels", "found", "expected"), CASES.values(), ids=CASES)
def test_a_scene_yields_its_label_error(labels, found, expected):
    assert kinds(obbtool.check(side(labels), against=side(found, True))) == expected


def test_detections_in_a_difficult_region_are_not_label_errors():
    labels = side([("text", HARBOUR), ("word", [200, 0, 210, 9])], difficult=[1, 0])
    assert (
        kinds(obbtool.check(labels, against=side([("word", SHIP), ("word", HARBOUR)], True))) == []
    )


def test_label_errors_are_ranked_by_score_and_low_scores_are_left_out():
    labels = side([("ship", SHIP), ("buoy", [200, 0, 210, 9])])
    found = side([("buoy", SHIP), ("ship", ELSEWHERE)], True)
    assert kinds(obbtool.check(labels, against=found)) == ["wrong-label", "missing-label"]
    assert kinds(obbtool.check(labels, against=found, score_threshold=0.8)) == ["wrong-label"]
    with pytest.warns(obbtool.ObbWarning, match="no detection scores above"):
        obbtool.check(labels, against=found, score_threshold=0.95)
    with pytest.raises(obbtool.ObbError, match="has no score"):
        obbtool.check(labels, against=labels)


def test_the_suspects_open_in_labelme(run):
    obbtool.write(side([("ship", SHIP)]), "labels.jsonl")
    obbtool.write(
        obbtool.convert(side([("ship", ELSEWHERE)], True), "rbox"), "found.csv", angle="deg-cw"
    )
    Image.new("RGB", (120, 80)).save("a.jpg")
    flags = "--against found.csv --against-angle deg-cw --images . --suspects review/ --to labelme"
    assert "missing-label (1)" in run("check", "labels.jsonl", *flags.split()).stdout
    page = json.loads(Path("review/a.json").read_text())
    assert (page["imagePath"], page["imageWidth"], page["imageHeight"]) == ("a.jpg", 120, 80)
    assert page["shapes"][0]["points"] == [[70, 10], [90, 10], [90, 30], [70, 30]]
    assert obbtool.read("review").extras["description"][0] == "missing-label: found.csv, line 2"


@pytest.mark.parametrize("flags", ["--suspects s.jsonl", "--score-threshold 0.3", "--to coco"])
def test_a_flag_that_would_do_nothing_is_refused(flags, run):
    obbtool.write(side([("ship", SHIP)]), "labels.jsonl")
    run("check", "labels.jsonl", *flags.split(), status=2)


def test_labelme_gets_coordinates_in_the_image_files_pixels_or_an_error(run, save):
    Image.new("RGB", (60, 40)).save("a.png")
    box = {"image": "a", "label": "ship", "image_size": [120, 80]}
    save("labels.jsonl", json.dumps(box | {"hbox": SHIP}))
    save("found.jsonl", json.dumps(box | {"hbox": ELSEWHERE, "score": 1}))
    flags = "--against found.jsonl --images . --suspects review/ --to labelme"
    assert (
        "scaled to the size of the image file"
        in run("check", "labels.jsonl", *flags.split()).stderr
    )
    assert json.loads(Path("review/a.json").read_text())["shapes"][0]["points"] == [
        [35, 5],
        [45, 15],
    ]
    on_a_map = json.dumps(box | {"hbox": [9, 47, 9.001, 47.001], "crs": "EPSG:4326"})
    refusal = run("convert", "-", "--to", "labelme", "-o", "map/", stdin=on_a_map, status=1)
    assert "--to-crs pixel" in refusal.stderr
