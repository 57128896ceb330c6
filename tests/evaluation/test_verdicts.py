"""A result's verdicts and curves, and scoring a listed split."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes

table = obbtool.Detections.from_arrays


def square(x, width=10):
    return [x, 0, x + width, 10]


@pytest.fixture
def sides():
    truth = table(
        [square(0), square(0), square(100), square(200), square(300), square(400)],
        labels=["ship", "ship", "car", "ship", "ship", "ship"],
        images=["other", "a", "a", "a", "a", "a"],
        difficult=[0, 0, 0, 0, 1, 0],
    )
    found = table(
        [square(0, 6), square(0, 8), square(100, 9), square(200, 3), square(300, 7), square(900)],
        scores=[0.5, 0.9, 0.8, 0.7, 0.6, 0.4],
        labels="ship",
        images="a.png",
        extras={"iou": list("uvwxyz")},
    )
    return truth, found


@pytest.mark.parametrize("only_images", [None, ["a"]])
def test_a_verdict_names_the_object_and_the_overlap(sides, only_images):
    extras = obbtool.evaluate(*sides, only_images=only_images).verdicts.extras
    ious = [None if np.isnan(iou) else round(iou, 9) for iou in extras["iou"]]
    rows = list(zip(extras["verdict"], ious, extras["truth"], extras["truth_label"], strict=True))
    assert rows == [
        ("duplicate", 0.6, 1, "ship"),
        ("hit", 0.8, 1, "ship"),
        ("wrong-class", 0.9, 2, "car"),
        ("poor-location", 0.3, 3, "ship"),
        ("ignored", 0.7, 4, "ship"),
        ("background", None, None, None),
        *([] if only_images else [("missed", None, 0, "ship")]),
        ("missed", 0.9, 2, "car"),
        ("missed", 0.3, 3, "ship"),
        ("missed", None, 5, "ship"),
    ]
    assert extras["source_iou"][:6].tolist() == list("uvwxyz")


def test_the_command_writes_the_same_verdicts(sides, run):
    obbtool.write(sides[0], "t.jsonl")
    obbtool.write(sides[1], "d.jsonl")
    rows = scenes.records(run("eval", "t.jsonl", "d.jsonl", "--verdicts", "-"))
    extras = pickle.loads(pickle.dumps(obbtool.evaluate(*sides))).verdicts.extras
    for key in "verdict", "truth", "truth_label":
        assert [row[key] for row in rows] == extras[key].tolist()
    assert (rows[1]["iou"], rows[5]["iou"]) == (pytest.approx(0.8), None)


def test_a_curve_has_a_point_for_each_detection_that_counts(sides):
    curves = obbtool.evaluate(*sides).curves
    assert curves["ship"].scores.tolist() == [0.9, 0.8, 0.7, 0.5, 0.4]
    assert curves["ship"].recall.tolist() == [0.25] * 5
    assert curves["ship"].precision == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4, 1 / 5])
    assert len(curves["car"].recall) == 0


def test_a_listed_split_scores_as_its_files_alone_would(run, save):
    truth, found = (
        obbtool.read(scenes.SAMPLES / "labelTxt"),
        obbtool.merge(scenes.SAMPLES / "tiles"),
    )
    obbtool.write(found, "all.jsonl")
    obbtool.write(found[np.isin(found.images.tolist(), ["marina", "terminal"])], "two.jsonl")
    for name in "marina", "terminal":
        save(f"two/{name}.txt", (scenes.SAMPLES / f"labelTxt/{name}.txt").read_bytes())
    save("val.txt", "\ufeff./images/val/marina.png\r\n\r\n terminal \r\nmarina\r\n")
    right = json.loads(run("eval", "two", "two.jsonl", "--json").stdout)
    listed = json.loads(
        run(
            "eval", scenes.SAMPLES / "labelTxt", "all.jsonl", "--only-images", "val.txt", "--json"
        ).stdout
    )
    keys = "map", "images", "truths", "detections", "tp"
    assert [listed[key] for key in keys] == [right[key] for key in keys]
    assert truth.on_images(["val/marina.png", "terminal", "absent"]).images.table == (
        "marina",
        "terminal",
    )


def test_a_listed_image_without_ground_truth_follows_the_rule_for_unlabelled_ones():
    truth = table([square(0)] * 2, images=["a", "b"])
    found = table([square(0)] * 4, images=["a", "b", "sea", "unlisted"], scores=[0.5] * 4)

    def counts(**options):
        result = obbtool.evaluate(truth, found, only_images=["a", "val/sea.jpg"], **options)
        return result.images, result.tp, result.fp

    with pytest.raises(obbtool.ObbError, match=r"lacks 1 image.*'val/sea.jpg'"):
        counts()
    assert counts(unlabelled="skip") == (1, 1, 0)
    assert counts(unlabelled="background") == (2, 1, 1)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no image is listed"),
        (["x"], "Use the same image names"),
        (["b"], "no detections on the listed"),
    ],
)
def test_a_list_that_selects_nothing_is_an_error(names, message):
    truth, found = (
        table([square(0)] * 2, images=["a", "b"]),
        table([square(0)], images="a", scores=[1]),
    )
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.evaluate(truth, found, only_images=names, unlabelled="background")


def test_picking_images_keeps_two_folders_apart():
    truth = table([square(0)] * 2, images=["day/1.png", "night/1.png"])
    day = truth[:1].on_images(["day/1.png"])
    assert [
        len(day.on_images([name])) for name in ("night/1.png", "day/1", Path("set/day/1.jpg"))
    ] == [0, 1, 1]
    found = table(truth.boxes, images=truth.images, scores=[0.5, 0.9])
    assert obbtool.evaluate(day, found, unlabelled="skip").fp == 0
    with pytest.raises(obbtool.ObbError, match="lacks 1 image"):
        obbtool.evaluate(table([square(0)], images="day/1.png"), found[:1], only_images=["night/1"])


def test_a_report_does_not_replace_the_list(run, save):
    truth = scenes.SAMPLES / "labelTxt"
    run("eval", truth, truth, "--only-images", save("val.csv", "marina"), "-o", "val.csv", status=1)
    assert Path("val.csv").read_text() == "marina"


def test_on_images_takes_an_open_list_and_warns_of_names_that_could_never_match(save):
    truth, path = obbtool.read(scenes.SAMPLES / "labelTxt"), Path(save("val.txt", "marina\n"))
    with path.open() as lines:
        assert truth.on_images(lines).images.table == ("marina",)
    with pytest.warns(obbtool.ObbWarning, match="pass its lines"):
        truth.on_images(path)
    with pytest.warns(obbtool.ObbWarning, match="obbtool.merge"):
        obbtool.read(scenes.SAMPLES / "tiles").on_images(["marina"])


def test_a_class_beyond_the_list_names_the_option_for_its_own_side():
    sides, options = (
        (table([square(0)], labels=1), table([square(0)], labels=1, scores=[1])),
        {"classes": ["x"], "first_class_id": 1},
    )
    with pytest.raises(obbtool.ObbError, match="truth_first_class_id"):
        obbtool.evaluate(*sides, **options)
    assert obbtool.evaluate(*sides, **options, truth_first_class_id=1).tp == 1
