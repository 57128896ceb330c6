import json

import numpy as np
import pytest

import scenes

GOOD = {"image": "a", "label": "ship", "rbox": [50, 50, 40, 10, 0.5]}


def findings(run, *records, options=(), status=0):
    result = run("check", "-", "--json", *options, stdin=scenes.jsonl(*records), status=status)
    return [(entry["kind"], entry["place"]) for entry in json.loads(result.stdout)["findings"]]


@pytest.mark.parametrize(
    ("kind", "status", "record"),
    [
        ("self-crossing", 3, {"quad": [0, 0, 4, 0, 0, 2, 4, 2]}),
        ("self-crossing", 3, {"poly": [5, 0, 8, 9, 0, 3, 10, 3, 2, 9]}),
        ("zero-area", 3, {"quad": [0, 0, 1, 1, 3, 3, 2, 2]}),
        ("zero-area", 3, {"hbox": [4, 0, 4, 9]}),
        ("negative-side", 3, {"hbox": [9, 0, 4, 9]}),
        ("degrees", 3, {"rbox": [20, 20, 8, 4, 45]}),
        ("score-range", 3, {"hbox": [0, 0, 4, 9], "score": 87}),
        ("concave", 0, {"quad": [3, 2, 0, 0, 9, 2, 0, 4]}),
        ("duplicate", 0, {"rbox": [50, 50, 10, 40, 0.5 + np.pi / 2]}),
        ("two-classes", 0, GOOD | {"label": "harbor"}),
        ("outside-image", 0, {"hbox": [-1, 0, 4, 9]}),
        ("outside-image", 0, {"rbox": [98, 20, 8, 4, 0]}),
        ("similar-classes", 0, {"label": "Ship", "hbox": [0, 0, 4, 9]}),
        ("similar-classes", 0, {"label": "ships", "hbox": [0, 0, 4, 9]}),
    ],
)
def test_each_fault_is_found_at_its_line(kind, status, record, run):
    faulty = {"image": "a", "label": "ship"} | record
    found = findings(run, GOOD, faulty, options=["--image-size", 100], status=status)
    assert found == [(kind, "standard input, line 2")]


def test_valid_boxes_give_no_findings(run):
    triangle, straight = [0, 0, 9, 0, 0, 9, 0, 9], [20, 0, 20.1, 0.1, 20.3, 0.3, 29, 0.3, 29, 0]
    others = [
        {"label": "small-vehicle", "quad": triangle},
        {"label": "large-vehicle", "poly": straight},
    ]
    others += [GOOD | {"image": image, "label": f"Boeing 7{image}7"} for image in (3, 4)]
    assert findings(run, GOOD, *others) == []
    assert findings(run, {"rbox": [20, 20, 8, 4, 45]}, options=["--angle", "deg-cw"]) == []


def test_class_statistics(run):
    sides = [(40, 10, 0), (10, 40, np.pi / 2), (18, 2, np.pi / 3), (2, 8, 0)]
    text = scenes.jsonl(
        *({"image": k, "label": "\x1b[31m", "rbox": [50, 50, *s]} for k, s in enumerate(sides))
    )
    (statistics,) = json.loads(run("check", "-", "--json", stdin=text).stdout)["classes"].values()
    assert (statistics["boxes"], statistics["size"]["median"], statistics["aspect"]["max"]) == (
        4,
        13,
        9,
    )
    assert statistics["angles"] == {"0": 2, "30": 0, "60": 1, "90": 1, "120": 0, "150": 0}
    shown = run("check", "-", stdin=text).stdout
    assert "\\x1b[31m" in shown
    assert "4 boxes in 4 images: 0 errors, 0 warnings." in shown


def test_many_copies_of_one_box_are_all_found(run):
    assert len(findings(run, *[GOOD] * 20_000)) == 19_999


def test_an_empty_input_is_refused(run):
    assert "the input is empty" in run("check", "-", status=1).stderr
