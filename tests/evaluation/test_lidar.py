"""3D boxes outside KITTI's protocol: 40 recall levels, and a threshold for each class."""

import json
from fractions import Fraction

import numpy as np
import pytest

import obbtool

import scenes


def boxes(xs, labels="car", **columns):
    rows = [[x, 0, 0, 4, 2, 1.5, 0] for x in xs]
    return obbtool.Detections.from_arrays(rows, labels=labels, box="box3d", **columns)


@pytest.mark.parametrize("objects", [1, 7, 20, 40, 80, 120, 333])
def test_forty_points_are_forty_recall_levels(objects, rng):
    truth = boxes(10 * np.arange(objects))
    perfect = boxes(10 * np.arange(objects), scores=rng.random(objects))
    assert obbtool.evaluate(truth, perfect, ap="40point").map == pytest.approx(1)

    is_tp = rng.random(objects) < 0.7
    found = boxes(10 * np.arange(objects) + 5 * ~is_tp, scores=-np.arange(objects))
    curve = [(Fraction(int(tp), objects), tp / n) for n, tp in enumerate(np.cumsum(is_tp), 1)]
    levels = [
        max((p for recall, p in curve if recall >= Fraction(step, 40)), default=0)
        for step in range(1, 41)
    ]
    assert obbtool.evaluate(truth, found, ap="40point").map == pytest.approx(np.mean(levels))


@pytest.fixture
def street():
    """Each detection has an IoU of 0.6, on two frames."""
    columns = {"labels": ["Car", "Road Sign", "Walker"] * 2, "images": [0] * 3 + [1] * 3}
    return boxes([0, 10, 20] * 2, **columns), boxes([1, 11, 21] * 2, scores=[0.9] * 6, **columns)


def test_a_class_has_its_own_threshold_in_any_spelling(street):
    options = {"iou": 0.7, "class_iou": {"road-sign": 0.5, "WALKER": 0.25}}
    result = obbtool.evaluate(*street, **options)
    assert [counts.tp for counts in result.classes.values()] == [0, 2, 2]
    assert result.to_dict()["protocol"]["class_iou"] == {"Road Sign": [0.5], "Walker": [0.25]}
    (evaluator := obbtool.Evaluator(**options)).update(*street)
    assert evaluator.compute().classes == result.classes
    assert obbtool.tune(*street, **options).to_dict()["held_out"]["after"]["map"] == result.map
    assert obbtool.compare(*street, street[1], **options).runs[0]["map"] == result.map


def test_a_misspelt_class_is_refused_unless_every_class_has_a_threshold(street):
    with pytest.raises(obbtool.ObbError, match=r"'Cra', but there is no such class.*'Car'"):
        obbtool.evaluate(*street, class_iou={"Cra": 0.7})
    (evaluator := obbtool.Evaluator(class_iou={"Cra": 0.7})).update(*street)
    with pytest.warns(obbtool.ObbWarning, match="'Cra', but there is no such class"):
        evaluator.compute()
    every_class = dict.fromkeys(["Car", "Road Sign", "Walker", "Cyclist"], 0.5)
    assert obbtool.evaluate(*street, class_iou=every_class).tp == 6


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--class-iou car=70", "--class-iou is 70"),
        ("--class-iou car=0.7 --class-iou car=0.2", "two numbers for 'car'"),
        ("--class-iou Cylist=0.25 --protocol kitti", "Cyclist"),
        ("--class-iou Van=0.25 --protocol kitti", "Cyclist"),
        ("--class-iou car", "not of the form"),
        ("--class-iou car=0.7 --protocol coco", "as in --iou 0.5"),
        ("--class-iou car=0.7 --protocol all", "Leave out"),
    ],
)
def test_bad_thresholds_are_refused_before_any_file_is_read(flags, cause, run):
    assert cause in run("eval", "none.jsonl", "none.jsonl", *flags.split(), status=2).stderr


def test_class_numbers_take_thresholds_from_a_config(run, save):
    box = {"label": 3, "box3d": [0, 0, 0, 4, 2, 1.5, 0]}
    moved = box | {"box3d": [1, 0, 0, 4, 2, 1.5, 0], "score": 1}
    files = save("t.jsonl", scenes.jsonl(box)), save("d.jsonl", scenes.jsonl(moved))
    config = save("c.yaml", "eval:\n  class-iou: [3=0.7]\n")
    assert json.loads(run("eval", *files, "--config", config, "--json").stdout)["tp"] == 0


def test_lidar_labels_are_not_scored_against_results_in_a_cameras_frame(run, save):
    save("labels/1.txt", "10 5 -1 4 2 1.5 0.3 Car\n")
    save("lidar/1.txt", "10 5 -1 4 2 1.5 0.3 Car 0.9\n")
    save("camera/1.txt", "Car 0 0 0 100 100 200 180 1.5 2 4 -5 1.7 10 0.2 0.9\n")
    assert "in the camera's coordinate system" in run("eval", "labels", "camera", status=1).stderr
    run("convert", "lidar", "--to", "kitti", "-o", "stored/")
    for found in "lidar", "stored":
        assert json.loads(run("eval", "labels", found, "--json").stdout)["tp"] == 1


def test_a_threshold_is_for_a_class_after_renaming_and_on_any_image(street):
    with pytest.raises(obbtool.ObbError, match=r"'Car', but there is no such class.*'vehicle'"):
        obbtool.evaluate(*street, rename_classes="Car=vehicle", class_iou={"Car": 0.7})
    truth, found = (side[:4] for side in street)  # The second frame has only a car.
    assert obbtool.evaluate(truth, found, only_images=[1], class_iou={"Walker": 0.7}).tp == 1
