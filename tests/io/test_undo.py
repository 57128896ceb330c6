"""`--undo`, on boxes small enough to work out by hand."""

import math

import pytest

import obbtool

import scenes

RBOX, HBOX = [10, 20, 8, 4, 0.5], [6, 18, 14, 22]
QUAD = [6, 18, 14, 18, 14, 22, 6, 22]


@pytest.mark.parametrize(
    ("step", "given", "expected"),
    [
        ("angle-direction", RBOX, [10, 20, 8, 4, -0.5]),
        ("angle-direction", HBOX, HBOX),
        ("angle-direction", [0, 0, 4, 4, 3, 5, -1, 1], [0, 5, 4, 1, 3, 0, -1, 4]),
        ("angle-unit=degrees", [10, 20, 8, 4, 3], [10, 20, 8, 4, math.pi / 60]),
        ("angle-unit=radians", [10, 20, 8, 4, math.pi / 360], RBOX),
        ("quarter-turn", RBOX, [10, 20, 4, 8, 0.5]),
        ("quarter-turn", HBOX, [8, 16, 12, 24]),
        ("quarter-turn", QUAD, [8, 16, 12, 24]),
        ("xy-swapped", RBOX, [20, 10, 8, 4, math.pi / 2 - 0.5]),
        ("xy-swapped", HBOX, [18, 6, 22, 14]),
        ("xy-swapped", [0, 0, 9, 0, 9, 2, 5, 3, 0, 2], [0, 0, 0, 9, 2, 9, 3, 5, 2, 0]),
        ("xy-swapped=centres", HBOX, [16, 8, 24, 12]),
        ("corner-for-centre", RBOX, [14, 22, 8, 4, 0.5]),
        ("corner-for-centre=reverse", QUAD, [2, 16, 10, 20]),
        ("corner-for-centre=turned", [10, 20, 8, 4, math.pi / 2], [8, 24, 4, 8, 0]),
        ("corner-for-centre=long", [10, 20, 4, 8, 0], [14, 22, 4, 8, 0]),
        ("scale=0.5", RBOX, [20, 40, 16, 8, 0.5]),
        ("scale=0.5x2", HBOX, [12, 9, 28, 11]),
        ("scale=0.5,corner-for-centre", HBOX, [20, 40, 36, 48]),
    ],
)
def test_a_box_is_corrected(step, given, expected):
    obbtool.write(obbtool.Detections.from_arrays([given]), "a.jsonl")
    assert obbtool.iou(obbtool.read("a.jsonl", undo=step).boxes, [expected]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("method", "expected"),
    [("fit", [12, 36, 28, 44]), ("letterbox", [12, 16, 28, 24]), ("stretch", [12, 18, 28, 22])],
)
def test_undoing_a_resize_needs_the_original_image_size(method, expected, run, save):
    save("a.jsonl", scenes.jsonl({"image": "a", "hbox": HBOX}))
    command = "convert", "a.jsonl", "--undo", f"scale={method}:40"
    assert "--image-size" in run(*command, status=1).stderr
    assert scenes.records(run(*command, "--image-size", "80x40"))[0]["hbox"] == expected


def test_classes_shift_along_their_list_and_names_need_one(run, save):
    save("a.jsonl", scenes.jsonl(*({"label": name, "hbox": HBOX} for name in ("ship", "car"))))
    command = "convert", "a.jsonl", "--undo", "class-shift=1"
    assert "--classes" in run(*command, status=1).stderr
    result = run(*command, "--classes", save("classes.txt", "ship\nplane\ncar\n"))
    assert [record["label"] for record in scenes.records(result)] == ["car", "plane"]


@pytest.mark.parametrize(
    ("step", "remedy"),
    [
        ("mirrored", "'angle-direction'"),
        ("angle-unit", "'angle-unit=radians'"),
        ("quarter-turn=2", "'quarter-turn'"),
        ("scale=0", "'scale=0.625'"),
        ("scale=nan", "'scale=0.625'"),
        ("class-shift", "'class-shift=1'"),
    ],
)
def test_a_misspelt_convention_error_is_bad_usage(step, remedy, run):
    assert remedy in run("convert", scenes.SAMPLES / "labelTxt", "--undo", step, status=2).stderr
