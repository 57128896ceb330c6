"""Arrays that wait to be scored together give what they would give at once."""

import pickle
import tracemalloc

import numpy as np
import pytest
import torch

import obbtool
from obbtool.evaluation import evaluator as evaluator_module

import scenes

pytestmark = pytest.mark.filterwarnings("ignore::obbtool.ObbWarning")
table = obbtool.Detections.from_arrays
SHIP = {"boxes": np.array([[250.0, 50, 40, 20, 0]]), "labels": np.array([0])}
FOUND = SHIP | {"scores": np.array([0.9])}


def random_images(rng, kind="rbox", count=30):
    """Pairs of dicts, with tied scores, and with some images that are empty on either side."""
    images = []
    for _ in range(count):
        objects = scenes.rboxes(rng, 5, field=300)
        labels, rows = rng.integers(0, 3, 5), rng.integers(0, 5, rng.choice([0, 12, 20]))
        boxes = np.abs(objects[rows] + rng.normal(0, 1, (len(rows), 5)) * [2, 2, 2, 2, 0.1])
        kept = rng.choice([0, 3, 5])
        truth = {
            "boxes": obbtool.convert(objects, kind)[:kept],
            "labels": labels[:kept],
            "difficult": rng.random(kept) < 0.1,
            "extras": {"iscrowd": rng.random(kept) < 0.1},
        }
        found = {"boxes": obbtool.convert(boxes, kind), "labels": labels[rows]}
        images.append((truth, found | {"scores": rng.random(len(rows)).round(1)}))
    return images


def in_one_run(images, **options):
    truth, found = (
        obbtool.Detections.concatenate([table(side, images=n) for n, side in enumerate(sides)])
        for sides in zip(*images, strict=True)
    )
    return obbtool.evaluate(truth, found, **options).to_dict()


def fed(images, *arguments, **options):
    evaluator = obbtool.Evaluator(*arguments, **options)
    for truth, found in images:
        evaluator.update(truth, found)
    return evaluator


@pytest.mark.parametrize("max_waiting", [60, 1 << 17])
@pytest.mark.parametrize("kind", ["hbox", "rbox", "quad"])
@pytest.mark.parametrize("protocol", ["dota", "coco", "ultralytics", "icdar15"])
def test_one_image_a_call_equals_one_run(protocol, kind, max_waiting, rng, monkeypatch):
    monkeypatch.setattr(evaluator_module, "_MAX_WAITING_BOXES", max_waiting)
    images = random_images(rng, kind)
    result = fed(images, protocol).compute()
    assert result.to_dict() == in_one_run(images, protocol=protocol)
    assert (result.images, result.tp > 10) == (len(images), True)


@pytest.mark.parametrize(
    "change",
    [
        lambda side: {k: v if k == "extras" else torch.tensor(v) for k, v in side.items()},
        lambda side: {k: v if k == "extras" else v.tolist() for k, v in side.items()},
        lambda side: side | {"labels": side["labels"].astype(np.float32)},
        lambda side: side | {"labels": side["labels"].astype(str)},
        lambda side: side | {"boxes": np.asfortranarray(side["boxes"])},
        lambda side: side | {"boxes": side["boxes"] * [1, 1, 1, 1, -1], "angle": "rad-ccw"},
        table,
    ],
    ids=["tensors", "lists", "floats", "text", "by-column", "angle", "tables"],
)
def test_the_form_of_the_arrays_may_change_between_batches(change, rng):
    images = random_images(rng)
    mixed = [tuple(map(change, pair)) if n % 7 > 2 else pair for n, pair in enumerate(images)]
    result, right = fed(mixed, "coco").compute().to_dict(), in_one_run(images, protocol="coco")
    assert (result["classes"], result["coco"]) == (right["classes"], right["coco"])


def test_batches_of_several_named_images_equal_one_run(rng):
    images = [pair for pair in random_images(rng, count=60) if len(pair[0]["boxes"])]
    batches = []
    for start in range(0, len(images), 4):
        sides = []
        for dicts in zip(*images[start : start + 4], strict=True):
            names = [f"P{start + n}" for n, side in enumerate(dicts) for _ in side["boxes"]]
            keys = dicts[0].keys() - {"extras"}
            sides.append({k: np.concatenate([d[k] for d in dicts]) for k in keys})
            sides[-1]["images"] = names
        batches.append(sides)
    assert fed(batches).compute().to_dict() == in_one_run(images)
    with pytest.warns(obbtool.ObbWarning, match="4 images appeared in several batches.*'P4'"):
        fed([*batches, batches[1]]).compute()


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_the_caller_may_reuse_its_arrays(convert):
    evaluator = obbtool.Evaluator()
    for _ in range(3):
        truth, found = ({key: convert(v) for key, v in side.items()} for side in (SHIP, FOUND))
        evaluator.update(truth, found)
        for array in found.values():
            array += 100
    assert (evaluator.compute().tp, repr(evaluator)) == (3, "<Evaluator: dota, 3 images>")


@pytest.mark.parametrize(
    ("truth", "found", "message"),
    [
        ({"boxes": np.array([[250.0, 50, -4, 20, 0]])}, {}, r"boxes\[0\].*negative side"),
        ({"boxes": np.array([[250.0, np.nan, 4, 20, 0]])}, {}, "holds nan"),
        ({"boxes": np.array([[0.5, 0.5, 0.2, 0.1, 0]])}, {}, "ProbIoU needs pixels"),
        ({"labels": np.array([7])}, {}, "class number 7"),
        ({"labels": np.array([0.5])}, {}, "whole number"),
        ({}, {"labels": [True]}, "whole number"),
        ({}, {"labels": np.array([0, 0])}, "labels"),
        ({}, {"scores": np.array([[0.9]])}, "scores"),
        ({}, {"boxes": np.empty((0, 5))}, "scores"),
    ],
)
def test_a_bad_batch_is_refused_at_once_and_loses_no_other(truth, found, message):
    evaluator = fed([(SHIP, FOUND)] * 3, "ultralytics", classes=["ship"])
    with pytest.raises(obbtool.ObbError, match=message):
        evaluator.update(SHIP | truth, FOUND | found)
    evaluator.update(SHIP, FOUND)
    assert (evaluator.compute().images, evaluator.compute().tp) == (4, 4)


def test_missing_text_is_refused_at_once():
    evaluator = fed([(SHIP | {"difficult": [1]}, {"boxes": []})], "icdar15-e2e")
    with pytest.raises(obbtool.ObbError, match="no transcriptions"):
        evaluator.update(SHIP | {"difficult": [0]}, {"boxes": []})


def test_an_invalid_detection_among_waiting_ones_is_a_false_positive():
    bad = FOUND | {"boxes": np.array([[250.0, 50, np.nan, 20, 0]])}
    evaluator = fed([(SHIP, FOUND), (SHIP, bad), (SHIP, FOUND | {"scores": np.array([np.nan])})])
    with pytest.warns(obbtool.ObbWarning, match="2 detections had NaN"):
        assert evaluator.compute().fp == 2


@pytest.mark.parametrize("unlabelled", [None, "skip", "error"])
@pytest.mark.parametrize("is_first", [False, True])
def test_an_image_without_objects_is_labelled(unlabelled, is_first):
    nothing = {"boxes": np.empty((0, 5))}
    images = [(SHIP, FOUND), (nothing, FOUND), (nothing, nothing)][:: -1 if is_first else 1]
    result = fed(images, unlabelled=unlabelled).compute()
    assert (result.images, result.tp, result.fp) == (3, 1, 1)


def test_waiting_batches_are_pickled_and_merged_without_their_boxes(rng):
    images = random_images(rng)
    first, second = fed(images[:10]), fed(images[10:])
    data = pickle.dumps(second)
    assert all(
        found["boxes"].tobytes()[:32] not in data for _, found in images if len(found["boxes"])
    )
    second.merge(obbtool.Evaluator())
    first.merge(pickle.loads(data))
    assert first.compute().to_dict() == in_one_run(images)
    whole, rest = fed(images[:10]), fed(images[10:])
    whole.merge(rest)
    assert whole.compute() == first.compute()
    with pytest.raises(obbtool.ObbError, match="only once"):
        whole.merge(rest)


def test_only_the_latest_boxes_are_kept(rng, monkeypatch):
    monkeypatch.setattr(evaluator_module, "_MAX_WAITING_BOXES", 5000)
    found = {"boxes": scenes.rboxes(rng, 1000), "scores": rng.random(1000), "labels": [0] * 1000}
    fed([(SHIP, found)] * 6).compute()  # Imports what it needs.
    tracemalloc.start()
    evaluator = fed([(SHIP, found)] * 100)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 25 * evaluator.compute().detections


@pytest.mark.parametrize(
    "shapes",
    [
        {"boxes": [[[200, 0], [260, 0], [200, 40]]]},
        {"boxes": [[200, 0, 260, 0, 270, 20, 260, 40, 200, 40]]},
        {"boxes": [[5, 5, 0, 4, 2, 1.5, 0.3]], "box": "box3d"},
        {"boxes": [[0.5, 0.5, 0.2, 0.1, 0]], "unit": "normalised"},
    ],
    ids=["triangle", "polygon", "3d", "normalised"],
)
def test_any_kind_of_box_can_wait(shapes):
    result = fed([(shapes, shapes | {"scores": [0.9]})] * 4).compute()
    assert (result.images, result.tp, result.fp) == (4, 4, 0)
