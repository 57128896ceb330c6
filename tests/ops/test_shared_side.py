"""In `match` and `iou --match`, a side without image names serves every image."""

import numpy as np
import pytest

import obbtool

import scenes

table = obbtool.Detections.from_arrays
SQUARE, FAR = [0, 0, 4, 4], [50, 50, 54, 54]


@pytest.mark.parametrize("shared_side", ["a", "b"])
@pytest.mark.parametrize("kind", ["array", "table", "table with classes"])
def test_each_image_is_matched_as_if_it_were_alone(shared_side, kind, rng):
    def boxes(count):  # Whole numbers give many ties.
        return np.tile(rng.integers(0, 6, (count, 2)), 2) + [0, 0, 4, 4]

    images, labels = rng.integers(0, 9, 80), rng.integers(0, 2, 80)
    named, anchors = table(boxes(80), images=images, labels=labels), boxes(12)
    shared = table(anchors, labels=labels[:12] if "classes" in kind else None)
    order = slice(None, None, 1 if shared_side == "b" else -1)
    expected = set()
    for image in range(9):
        rows = np.flatnonzero(images == image)
        alone = table(named.boxes[rows], labels=labels[rows])
        *sides, ious = obbtool.match(*(alone, shared)[order])
        of_image, of_shared = sides[order]
        expected |= set(zip(*(rows[of_image], of_shared)[order], ious, strict=True))
    found = obbtool.match(*(named, anchors if kind == "array" else shared)[order])
    assert set(zip(*found, strict=True)) == expected
    assert len(found.a) == len(expected) > 12
    assert found.a.tolist() == sorted(found.a)


def test_matches_name_their_image_and_class_and_an_unused_anchor_is_listed_once(run, save):
    objects = [("p", SQUARE), ("q", SQUARE), ("q", [0, 0, 4, 2])]
    save("t.jsonl", scenes.jsonl(*({"image": n, "label": 3, "hbox": box} for n, box in objects)))
    save("anchors.jsonl", scenes.jsonl({"hbox": FAR}, {"hbox": SQUARE}))
    assert scenes.records(run("iou", "t.jsonl", "anchors.jsonl", "--match")) == [
        {"a": 0, "b": 1, "iou": 1, "image": "p", "label": 3},
        {"a": 1, "b": 1, "iou": 1, "image": "q", "label": 3},
        {"a": 2, "b": None, "iou": 0, "image": "q", "label": 3},
        {"a": None, "b": 0, "iou": 0},
    ]
    swapped = scenes.records(run("iou", "anchors.jsonl", "t.jsonl", "--match"))
    assert [(row["a"], row["b"], row.get("image")) for row in swapped] == [
        (0, None, None),
        (1, 0, "p"),
        (1, 1, "q"),
        (None, 2, "q"),
    ]
    pairs = scenes.records(run("iou", "anchors.jsonl", "t.jsonl", "--pairs"))
    assert [(row["image"], row["label"]) for row in pairs] == [("p", 3), ("q", 3), ("q", 3)]
    run("iou", "t.jsonl", "anchors.jsonl", "--match", "-o", "m.npy")
    assert np.load("m.npy").tolist() == [[0, 1, 1], [1, 1, 1], [2, -1, 0], [-1, 0, 0]]


def test_an_unmatched_box_of_b_has_the_names_that_a_uses(run, save):
    save("a.jsonl", scenes.jsonl({"image": "p", "label": "ship", "hbox": SQUARE}))
    save("b.jsonl", scenes.jsonl({"image": "val/p.png", "label": "Ship", "hbox": FAR}))
    rows = scenes.records(run("iou", "a.jsonl", "b.jsonl", "--match"))
    assert [(row["image"], row["label"]) for row in rows] == [("p", "ship")] * 2
