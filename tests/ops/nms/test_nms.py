import numpy as np
import pytest
import torch

import obbtool

import exact
import scenes

BOX = [0, 0, 4, 2]


def plain_loop(overlaps, scores, threshold):
    kept = []
    for row in sorted(range(len(scores)), key=lambda row: -scores[row]):
        if not (overlaps[kept, row] > threshold).any():
            kept.append(row)
    return kept


@pytest.mark.parametrize("case", scenes.cases("nms"), ids=lambda case: case["name"])
def test_scenes_that_broke_other_tools(case, backend):
    arguments = case["boxes"], case["scores"], case["iou_threshold"]
    assert (
        obbtool.nms(*arguments, labels=case.get("labels"), backend=backend).tolist() == case["keep"]
    )


@pytest.mark.parametrize("kind", scenes.KINDS)
@pytest.mark.parametrize("threshold", [0, 0.1, 0.5, 0.8])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_equals_the_plain_loop(kind, threshold, precision, rng, backend):
    boxes, scores = scenes.crowd(rng, 130, kind)
    boxes = boxes.astype(precision)
    right = plain_loop(obbtool.iou(boxes, boxes), scores, threshold + 1e-9)
    assert obbtool.nms(boxes, scores, threshold, backend=backend).tolist() == right


def test_equals_the_plain_loop_in_exact_arithmetic(rng):
    boxes, scores = scenes.crowd(rng, 6, field=60)
    overlaps = np.array([[exact.overlaps(a, b)["iou"] for b in boxes] for a in boxes])
    assert obbtool.nms(boxes, scores, 0.3).tolist() == plain_loop(overlaps, scores, 0.3)


@pytest.mark.parametrize("names", [[0, 1, 2], [-5, 10**12, 3], ["ship", "plane", "buoy"]])
def test_boxes_with_different_labels_do_not_suppress_each_other(names, rng, backend):
    boxes, scores = scenes.crowd(rng, 300)
    boxes[:8, 2:4] *= 30
    labels = rng.choice(names, len(boxes))
    right = plain_loop(obbtool.iou(boxes, boxes) * (labels[:, None] == labels), scores, 0.3)
    assert obbtool.nms(boxes, scores, 0.3, labels=labels, backend=backend).tolist() == right


def test_a_suppressed_box_suppresses_nothing():
    boxes = [[0, 0, 4, 1], [1, 0, 5, 1], [2, 0, 6, 1]]
    assert obbtool.nms(boxes, [3, 2, 1], 0.5).tolist() == [0, 2]


def test_an_overlap_equal_to_the_threshold_survives_at_any_angle(backend):
    for angle in np.linspace(-3, 3, 41):
        halves = [[7, 9, 6, 4, angle], [7, 9, 3, 4, angle]]
        assert obbtool.nms(halves, [2, 1], 0.5, backend=backend).tolist() == [0, 1]
        assert obbtool.nms(halves, [2, 1], 0.5 - 1e-8, backend=backend).tolist() == [0]


def test_thresholds_at_the_extremes():
    boxes, scores = [BOX, BOX, [9, 9, 10, 10]], [1, 3, 2]
    assert obbtool.nms(boxes, scores, 1).tolist() == [1, 2, 0]
    assert obbtool.nms(boxes, scores, 0).tolist() == [1, 2]
    assert obbtool.nms(boxes, scores, -0.1).tolist() == [1]
    assert obbtool.nms(boxes, scores, -0.1, labels=[0, 1, 1]).tolist() == [1, 0]


def test_of_many_duplicates_one_is_kept_unless_they_have_no_area():
    count = 300_000
    assert obbtool.nms(np.tile(BOX, (count, 1)), np.ones(count), 0.5).tolist() == [0]
    diagonal = [0, 0, 1, 1, 2, 2, 3, 3]
    assert len(obbtool.nms(np.tile(diagonal, (count, 1)), np.ones(count), 0.5)) == count


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": [1, np.nan]}, r"scores\[1\]"),
        ({"scores": [1]}, "one value for each box"),
        ({"labels": [1, 2, 3]}, "one value for each box"),
        ({"labels": [None, "a"]}, "labels"),
        ({"iou_threshold": np.nan}, "must be a number"),
        ({"iou_threshold": 50}, "from 0 to 1"),
        ({"iou_threshold": "0.5"}, "must be a number"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.nms(**{"boxes": [BOX, BOX], "scores": [1, 2], "iou_threshold": 0.5} | change)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [("b", 0.7), ("b", 0.4), ("b", 0.2), ("a", 0.9)]),
        ({"class_agnostic": True}, [("b", 0.7), ("b", 0.2), ("a", 0.9)]),
        ({"score_threshold": 0.4}, [("b", 0.7), ("a", 0.9)]),
        ({"score_threshold": 1}, []),
        ({"keep_top_k": 2}, [("b", 0.7), ("b", 0.4), ("a", 0.9)]),
        ({"keep_top_k": 0}, []),
    ],
)
def test_suppress_works_by_image_and_class(options, kept):
    found = obbtool.Detections.from_arrays(
        [BOX, BOX, BOX, BOX, [8, 8, 9, 9]],
        images=["b", "a", "b", "b", "b"],
        labels=["ship", "ship", "ship", "buoy", "ship"],
        scores=[0.6, 0.9, 0.7, 0.4, 0.2],
    )
    result = obbtool.suppress(found, **options)
    assert list(zip(result.images.tolist(), result.scores, strict=True)) == kept


@pytest.mark.parametrize("mode", ["iou", "probiou"])
@pytest.mark.parametrize("wrap", [np.array, torch.tensor])
def test_fast_nms_drops_each_box_that_any_better_box_overlaps(wrap, mode, rng):
    boxes, scores = scenes.crowd(rng, 100, "rbox")
    labels, order = rng.integers(0, 2, len(boxes)), np.argsort(-scores, kind="stable")
    overlaps = obbtool.iou(boxes, boxes, mode=mode) * (labels[:, None] == labels)
    expected = order[np.triu(overlaps[order][:, order], 1).max(0) <= 0.6]
    kept = obbtool.nms(wrap(boxes), wrap(scores), 0.6, labels=labels, mode=mode, method="fast")
    assert kept.tolist() == expected.tolist()
    assert len(kept) < len(obbtool.nms(boxes, scores, 0.6, labels=labels, mode=mode))
    assert not len(obbtool.nms(wrap(boxes[:0]), wrap(scores[:0]), 0.7, mode=mode, method="fast"))


@pytest.mark.parametrize("method", ["soft-linear", "soft-gaussian", "fuse"])
def test_a_method_that_indices_cannot_express_names_a_call_that_works(method):
    boxes, scores = np.array([[0.0, 0, 4, 4], [0, 0, 4, 3]]), np.array([0.9, 0.8])
    with pytest.raises(obbtool.ObbError, match="returns only indices") as raised:
        obbtool.nms(boxes, scores, 0.5, method=method)
    remedy = str(raised.value).partition("Call ")[2].partition(", which")[0]
    names = {"obbtool": obbtool, "boxes": boxes, "scores": scores, "iou_threshold": 0.5}
    assert len(eval(remedy, names)) == (1 if method == "fuse" else 2)


def test_an_unknown_method_is_refused():
    with pytest.raises(obbtool.ObbError, match="unknown NMS method 'quick'"):
        obbtool.nms(np.ones((2, 5)), np.ones(2), 0.5, method="quick")
