"""An evaluation fed in batches equals one run, whatever the model gives."""

import json
import pickle

import numpy as np
import pytest
import torch

import obbtool

import scenes

pytestmark = pytest.mark.filterwarnings("ignore::obbtool.ObbWarning")
table = obbtool.Detections.from_arrays
SHIP = {"boxes": [[50, 50, 40, 20, 0]], "labels": [0]}


def data_set(rng, images=12):
    """Sorted by image, with tied scores, an image without objects and one without detections."""
    objects, places = scenes.rboxes(rng, 150, field=200), np.sort(rng.integers(1, images, 150))
    classes, names = (
        rng.choice(["ship", "plane", "car"], 150),
        np.array([f"P{n}" for n in range(images)]),
    )
    truth = table(objects, labels=classes, images=names[places], difficult=rng.random(150) < 0.1)
    rows = np.repeat(np.flatnonzero(places != 5), 3)
    found = table(
        np.abs(objects[rows] + rng.normal(0, 1, (len(rows), 5)) * [2, 2, 2, 2, 0.1]),
        scores=rng.random(len(rows)).round(1),
        labels=np.where(rng.random(len(rows)) < 0.1, "buoy", classes[rows]),
        images=names[places[rows]],
    )
    stray = table(objects[:2], scores=[0.9, 0.2], labels="ship", images="P0")
    join = obbtool.Detections.concatenate
    return join([table([], images="P0"), truth]), join([stray, found]), names.tolist()


@pytest.mark.parametrize("protocol", ["dota", "mmrotate", "coco", "ultralytics", "icdar15"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_dets": 4, "iou": [0.3, 0.6]},
        {"classes": ["Car", "ship", "bus"], "mean_over": "listed"},
    ],
)
def test_batches_on_several_processes_equal_one_run(protocol, options, rng):
    truth, found, names = data_set(rng)
    first, second = (obbtool.Evaluator(protocol, **options) for _ in range(2))
    for evaluator, batch in (
        (first, names[:1]),
        (first, names[1:5]),
        (second, names[5:6]),
        (second, names[6:]),
    ):
        evaluator.update(truth.on_images(batch), found.on_images(batch))
    first.merge(pickle.loads(pickle.dumps(second)))
    result, whole = first.compute(), obbtool.evaluate(truth, found, protocol=protocol, **options)
    assert result.to_dict() == whole.to_dict()
    assert 0 < result.map < 1
    for name, curve in whole.curves.items():
        assert np.array_equal(result.curves[name], curve)


def test_it_keeps_a_few_bytes_a_detection_and_no_boxes(rng):
    evaluator, boxes = obbtool.Evaluator(), scenes.boxes(rng, 5000, "star", field=5000)
    evaluator.update(table(boxes), table(boxes, scores=rng.random(5000)))
    assert len(pickle.dumps(evaluator)) < 5000 * 15
    result = evaluator.compute()
    result.save("summary.md")
    for call in (lambda: result.verdicts, lambda: result.save("report.html")):
        with pytest.raises(obbtool.ObbError, match="need the boxes"):
            call()


@pytest.mark.parametrize("protocol", ["dota", "mmrotate", "coco", "ultralytics", "icdar15"])
@pytest.mark.parametrize(
    "found",
    [
        {"boxes": np.empty((0, 5)), "scores": [], "labels": []},
        {"boxes": []},
        SHIP | {"scores": [0.9], "labels": [7]},
        SHIP | {"scores": [0.9], "boxes": [[0.5, 0.5, 0.25, 0.25, 0]]},
        SHIP | {"scores": [0.9], "boxes": [[50, 50, 0, 0, 0]]},
        SHIP | {"scores": [0.9], "boxes": [[50, 50, -40, 20, 0]]},
        SHIP | {"scores": [0.9], "boxes": [[50, np.nan, np.inf, 20, 0]]},
        SHIP | {"scores": [np.nan]},
    ],
    ids=["silent", "bare", "wrong-class", "collapsed", "points", "negative", "nan", "nan-score"],
)
def test_a_bad_model_scores_zero(protocol, found):
    evaluator = obbtool.Evaluator(protocol)
    evaluator.update(SHIP, found)
    result = evaluator.compute()
    assert (result.map, result.truths, result.fp) == (0, 1, len(found["boxes"]))


def test_an_invalid_box_is_a_false_positive_at_its_own_score():
    evaluator, boxes = obbtool.Evaluator(ap="area"), torch.tensor([[np.nan] * 5, *SHIP["boxes"]])
    scores = torch.tensor([0.9, 0.5], dtype=torch.bfloat16, requires_grad=True)
    evaluator.update(SHIP, {"boxes": boxes, "scores": scores, "labels": torch.tensor([0, 0])})
    with pytest.warns(obbtool.ObbWarning, match="1 detection had NaN"):
        assert evaluator.compute().map == 0.5


def test_batches_that_name_no_images_stay_apart():
    evaluator = obbtool.Evaluator(ap="area")
    evaluator.update({"boxes": []}, SHIP | {"scores": [0.9]})
    evaluator.update(SHIP, SHIP | {"scores": [0.5]})
    result = evaluator.compute()
    assert (result.images, result.tp, result.fp, result.map) == (2, 1, 1, 0.5)


def test_detections_on_an_image_without_ground_truth_are_false_positives():
    batch = table(**SHIP, images="a"), table(**SHIP, scores=[0.9], images="b")
    (evaluator := obbtool.Evaluator()).update(*batch)
    result = evaluator.compute()
    assert (result.fp, result.to_dict()["protocol"]["unlabelled"]) == (1, "background")
    with pytest.raises(obbtool.ObbError, match='unlabelled="skip"'):
        obbtool.Evaluator(unlabelled="error").update(*batch)


def test_an_image_that_comes_twice_is_named():
    evaluator = obbtool.Evaluator()
    for _ in range(2):
        evaluator.update(table(**SHIP, images="a"), table([]))
    with pytest.warns(obbtool.ObbWarning, match="several batches.*'a'"):
        assert evaluator.compute().truths == 2


def test_reset_forgets_and_compute_does_not():
    evaluator = obbtool.Evaluator()
    evaluator.update(SHIP, SHIP | {"scores": [0.9]})
    assert evaluator.compute() == evaluator.compute()
    evaluator.reset()
    assert (evaluator.compute().images, evaluator.compute().map) == (0, None)


def test_evaluators_with_other_settings_do_not_merge():
    with pytest.raises(obbtool.ObbError, match="differ in their settings"):
        obbtool.Evaluator().merge(obbtool.Evaluator(iou=0.7))


@pytest.fixture
def coco(save):
    """Four images whose ids are not their files' numbers, and a perfect result by id."""
    images = [{"id": n + 1, "file_name": f"{n}.jpg"} for n in range(4)]
    boxes = [
        {"image_id": n + 1, "category_id": 5, "bbox": [30 + 99 * n, 40, 40, 20]} for n in range(4)
    ]
    categories = [{"id": 1, "name": "ship"}, {"id": 5, "name": "car"}]
    truth = save(
        "t.json", json.dumps({"images": images, "categories": categories, "annotations": boxes})
    )
    return obbtool.read(truth), obbtool.read(
        save("d.json", json.dumps([box | {"score": 0.9} for box in boxes]))
    )


def test_an_id_means_the_same_image_in_a_part_as_in_the_whole(coco):
    (truth, found), evaluator = coco, obbtool.Evaluator(ap="area")
    for id in range(1, 5):
        evaluator.update(truth.on_images([id]), found.on_images([id]))
    assert evaluator.compute().map == 1
    result = obbtool.evaluate(truth.on_images(["1.jpg", "2.jpg"]), found, unlabelled="skip")
    assert (result.tp, result.fp) == (2, 0)
    with pytest.raises(obbtool.ObbError, match="'0', whose ground truth is not in this batch"):
        evaluator.update(truth.on_images(["1"]), found.on_images(["1"]))
    with pytest.warns(obbtool.ObbWarning, match="select the images by id"):
        found.on_images(["harbour.jpg"])


@pytest.mark.parametrize(
    ("classes", "car"), [(None, 5), (["ship", "car"], 1), ({7: "car", 3: "ship"}, 7)]
)
def test_class_numbers_mean_the_same_in_every_batch(coco, classes, car):
    evaluator, truth = (
        obbtool.Evaluator(classes=classes, class_numbers=None if classes else "id"),
        coco[0].on_images([1]),
    )
    for label in car, 0, 12, -1, np.nan:
        evaluator.update(truth, SHIP | {"scores": [0.9], "labels": [label]})
    with pytest.warns(obbtool.ObbWarning):
        result = evaluator.compute()
    assert (result.tp, result.fp) == (1, 4)


@pytest.mark.parametrize("side", [0, 1])
def test_a_box_without_a_class_takes_the_only_one_of_any_batch(side):
    evaluator, box = obbtool.Evaluator(ap="area"), {"boxes": SHIP["boxes"]}
    evaluator.update(SHIP if side else box, (box if side else SHIP) | {"scores": [0.5]})
    evaluator.update(*(({"boxes": []}, box | {"scores": [0.9]}) if side else (box, {"boxes": []})))
    assert (evaluator.compute().map, list(evaluator.compute().classes)) == (0.5, ["0"])
    evaluator.update(SHIP | {"labels": [1]}, {"boxes": []})
    with pytest.raises(obbtool.ObbError, match="no label"):
        evaluator.compute()


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        (SHIP | {"images": "P1"}, "are not in the ground truth"),
        (SHIP | {"boxes": [[0.5, 0.5, 0.4, 0.2, 0]]}, "normalised"),
    ],
)
def test_a_unit_mismatch_that_scores_zero_is_named(truth, message):
    (evaluator := obbtool.Evaluator()).update(truth, SHIP | {"scores": [0.9], "images": 0})
    with pytest.warns(obbtool.ObbWarning, match=f"almost no detections matched.*{message}"):
        assert evaluator.compute().map == 0


@pytest.mark.parametrize(
    ("truth", "found", "message"),
    [
        (SHIP | {"image_id": 3}, SHIP, "'image_id'.*'images'"),
        (SHIP, {}, "one dict with the key 'boxes'"),
        ([SHIP], [SHIP], "call `update` once for each"),
        (SHIP | {"labels": [-1]}, SHIP | {"scores": [1]}, "class number -1.*padding"),
    ],
)
def test_a_mistake_of_the_callers_is_refused_and_adds_nothing(truth, found, message):
    evaluator = obbtool.Evaluator(classes=["ship"])
    with pytest.raises(obbtool.ObbError, match=message):
        evaluator.update(truth, found)
    assert evaluator.compute().images == 0


def test_an_evaluator_is_not_merged_twice():
    first, second = obbtool.Evaluator(), obbtool.Evaluator()
    second.update(SHIP, {"boxes": []})
    first.merge(second)
    with pytest.raises(obbtool.ObbError, match="once"):
        first.merge(second)


@pytest.mark.parametrize("proof", [0, 5])
def test_a_later_batch_proves_what_the_numbers_of_an_earlier_one_were(coco, proof):
    evaluator, truth = obbtool.Evaluator(), coco[0].on_images([1])
    evaluator.update(truth, SHIP | {"scores": [1], "labels": [1]})
    with pytest.raises(obbtool.ObbError, match=r'two ways.*class_numbers="id"'):
        evaluator.compute()
    evaluator.update(truth, SHIP | {"scores": [1], "labels": [proof]})
    with pytest.warns(obbtool.ObbWarning):
        result = evaluator.compute()
    # As an index, 1 is the car; as an id, 5 is.
    assert (result.classes["car"].tp, result.fp) == (1, 1)


def test_degrees_in_arrays_are_named():
    found = {"boxes": [[50, 50, 40, 20, 30]], "labels": [0], "scores": [1]}
    (evaluator := obbtool.Evaluator()).update(SHIP, found)
    for call in evaluator.compute, lambda: obbtool.evaluate(table(**SHIP), table(**found)):
        with pytest.warns(obbtool.ObbWarning, match="angles of the detections are too large"):
            call()


def test_a_frame_of_another_sequence_is_another_image():
    truth = table(**SHIP, images="seq1/1.jpg")
    found = table(
        SHIP["boxes"] * 2, labels=0, scores=[0.9, 0.8], images=["seq2/1.jpg", "seq1/1.jpg"]
    )
    (evaluator := obbtool.Evaluator()).update(truth, found[:1])
    assert (evaluator.compute().tp, evaluator.compute().fp) == (0, 1)
    with pytest.raises(obbtool.ObbError, match="both match the image"):
        obbtool.evaluate(truth, found)
