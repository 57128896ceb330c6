import json
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes

RANGES = {
    "oc": (0, np.pi / 2),
    "le90": (-np.pi / 2, np.pi / 2),
    "le135": (-np.pi / 4, 3 * np.pi / 4),
}


def converted(run, boxes, *options):
    rows = scenes.records(
        run("convert", "-", *options, stdin=json.dumps(np.asarray(boxes).tolist()))
    )
    return np.array([row.popitem()[1] for row in rows])


@pytest.mark.parametrize("name", RANGES)
def test_a_range_keeps_each_box(name, rng, run):
    boxes = scenes.rboxes(rng, 300) * [1, 1, 1, 1, 2]
    boxes[:34, 4] = np.arange(-8, 9).repeat(2) * np.pi / 4
    found, (low, high) = converted(run, boxes, "--to-range", name), RANGES[name]
    assert obbtool.iou(boxes, found, aligned=True) == pytest.approx(1)
    if name == "oc":
        assert ((low < found[:, 4]) & (found[:, 4] <= high)).all()
    else:
        assert ((low <= found[:, 4]) & (found[:, 4] < high) & (found[:, 2] >= found[:, 3])).all()


@pytest.mark.parametrize("format", ["jsonl", "csv", "coco-bbox5"])
def test_angles_in_another_convention(format, run):
    options = "--to-angle", "detectron2", "--angle-decimals", 3, "--to", format
    text = run("convert", "-", *options, stdin=json.dumps([[9, 9, 4, 2, np.pi / 6]])).stdout
    assert "-30.0" in text
    (row,) = scenes.records(run("convert", "-", "--angle", "deg-ccw", stdin=text))
    assert row["rbox"][4] == pytest.approx(np.pi / 6)


def test_kinds(rng, run):
    rboxes = scenes.rboxes(rng, 50)
    quads = converted(run, rboxes, "--to-box", "quad")
    assert quads == pytest.approx(scenes.quads(rboxes))
    back = converted(run, quads, "--to-box", "rbox")
    assert obbtool.iou(back, rboxes, aligned=True) == pytest.approx(1)
    assert (back[:, 2] >= back[:, 3]).all()
    assert converted(run, [[2, 0, 4, 1, 2, 3, 0, 1]], "--to-box", "hbox").tolist() == [[0, 0, 4, 3]]


def test_only_a_shape_that_is_lost_is_warned_of(run):
    text = json.dumps([[0, 0, 8, 0, 8, 4, 0, 4], [0, 0, 8, 0, 8, 4, 4, 4]])
    remarks = run("convert", "-", "--to-box", "rbox", stdin=text).stderr
    assert "changed the shape of 1 box" in remarks
    assert "record 2, where the original shape covers 75%" in remarks


def test_filters(run):
    rows = zip(["Small Vehicle", "ship", 3], [0.9, 0.5, 0.7], strict=True)
    text = scenes.jsonl(*({"label": k, "score": v, "hbox": [0, 0, 9, 9]} for k, v in rows))

    def scores(*options):
        return [row["score"] for row in scenes.records(run("convert", "-", *options, stdin=text))]

    assert (
        scores("--keep-classes", "small-vehicle,3")
        == scores("--score-threshold", 0.5)
        == [0.9, 0.7]
    )
    assert scores("--drop-classes", "ship", "--score-threshold", 0.8) == [0.9]
    assert (
        "no class named 'boat'" in run("convert", "-", "--keep-classes", "boat", stdin=text).stderr
    )


@pytest.fixture
def respelled(save):
    """Boxes whose classes the list spells otherwise, and the option that names that list."""
    box = {"image": "P1", "hbox": [10, 10, 20, 20], "score": 0.5}
    labels = "small-vehicle", "SHIP", "Small_Vehicle"
    found = save("found.jsonl", scenes.jsonl(*(box | {"label": label} for label in labels)))
    return found, "--classes", save("classes.txt", "plane\nship\nsmall vehicle\n")


def test_classes_take_the_lists_spelling_in_every_format(respelled, run):
    names = ["small vehicle", "ship", "small vehicle"]
    assert [row["label"] for row in scenes.records(run("convert", *respelled))] == names
    run("convert", *respelled, "-o", "found.npy")
    assert np.load("found.npy")[:, -1].tolist() == [2, 1, 2]
    run("convert", *respelled, "-o", "task1/")
    assert len(list(Path("task1").iterdir())) == 3
    run("convert", *respelled, "--to", "yolo", "--image-size", "99x99", "-o", "yolo/")
    assert obbtool.read("yolo").labels.tolist() == [2, 1, 2]
    assert len(scenes.records(run("nms", *respelled))) == 2


def test_check_sees_classes_as_they_are_spelt(respelled, run):
    assert "similar-classes" in run("check", *respelled, "--json").stdout


def test_a_class_that_the_list_lacks_is_named(respelled, run, save):
    save("classes.txt", "plane\nship\n")
    yolo = run(
        "convert", *respelled, "--to", "yolo", "--image-size", "99x99", "-o", "yolo/", status=1
    )
    assert "no number is known for 'small-vehicle'" in yolo.stderr


def test_yolo_asks_for_an_images_name_before_its_size(run):
    refusal = run("convert", "-", "--to", "yolo", stdin="[[10, 10, 20, 20]]", status=1).stderr
    assert "image" in refusal
    assert "size" not in refusal


def test_labels_that_carry_scores_are_written_as_ground_truth(run, save):
    """X-AnyLabeling keeps a model's score on a shape, and has none for a shape drawn by hand."""
    shape = {"label": "ship", "shape_type": "rotation", "points": [[0, 0], [8, 0], [8, 4], [0, 4]]}
    save("a.json", json.dumps({"shapes": [shape | {"score": 0.9}, shape | {"score": None}]}))
    run("convert", "a.json", "--drop-scores", "-o", "command/")
    obbtool.write("a.json", "library/", drop_scores=True)
    for folder in "command", "library":
        assert Path(folder, "a.txt").read_text() == "0.0 0.0 8.0 0.0 8.0 4.0 0.0 4.0 ship 0\n" * 2


def test_scores_are_dropped_after_they_have_chosen_the_boxes(run):
    rows = '{"hbox": [0, 0, 1, 1], "score": 0.2}\n{"hbox": [0, 0, 2, 2], "score": 0.8}'
    done = run("convert", "-", "--score-threshold", 0.5, "--drop-scores", stdin=rows)
    assert scenes.records(done) == [{"hbox": [0, 0, 2, 2]}]
