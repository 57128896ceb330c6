import numpy as np
import pytest
import torch

import obbtool

import scenes

CASES = scenes.cases("multiclass_nms")
BOXES = np.array([[[0, 0, 10, 10], [1, 0, 11, 10], [50, 50, 60, 60]]] * 2, np.float32)
SCORES = np.array([[[0.5, 0.75, 0.25], [0.875, 0, 0]], [[0, 0, 0], [0, 0, 0.5]]], np.float32)


def paddles_loop(overlaps, scores, threshold, eta):
    kept, threshold = [], overlaps.dtype.type(threshold)
    for row in np.argsort(-scores, kind="stable"):
        if (overlaps[kept, row] <= threshold).all():
            kept.append(row)
            threshold *= overlaps.dtype.type(eta if threshold > 0.5 else 1)
    return kept


@scenes.for_each_case(CASES["cases"] + CASES["roi_cases"])
def test_equals_paddle(case, backend):
    boxes, scores = (np.array(case[key], np.float32) for key in ("boxes", "scores"))
    boxes = boxes if boxes.size else boxes.reshape(len(boxes), 0, 4)
    rows, index, counts = obbtool.multiclass_nms(
        boxes, scores, rois_num=case.get("rois_num"), **case["params"], backend=backend
    )
    assert (index.dtype, counts.dtype, rows.dtype) == (np.int32, np.int32, np.float32)
    assert (index.shape, rows.shape) == ((len(rows), 1), (counts.sum(), 2 + boxes.shape[2]))
    assert (index.ravel().tolist(), counts.tolist()) == (case["index"], case["counts"])
    assert np.array_equal(rows.ravel(), np.array(case["out"], np.float32).ravel())


@pytest.mark.parametrize("kind", ["hbox", "rbox", "dart"])
@pytest.mark.parametrize("eta", [0.5, 0.95, 0.998])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_an_adaptive_threshold_equals_the_plain_loop(kind, eta, precision, rng, backend):
    boxes, scores = scenes.crowd(rng, 60, kind, field=200)
    boxes, scores = boxes.astype(precision), scores + 1
    kept = obbtool.multiclass_nms(boxes, [scores], nms_threshold=0.9, nms_eta=eta, backend=backend)
    assert kept.index.ravel().tolist() == paddles_loop(obbtool.iou(boxes, boxes), scores, 0.9, eta)


def test_padding():
    rows, index, counts = obbtool.multiclass_nms(BOXES, SCORES, keep_top_k=2, padded=True)
    assert rows.tolist() == [
        [[0, 0.75, 1, 0, 11, 10], [1, 0.875, 0, 0, 10, 10]],
        [[1, 0.5, 50, 50, 60, 60], [-1] * 6],
    ]
    assert (index.tolist(), counts.tolist()) == ([[1], [0], [5]], [2, 1])


def test_padding_without_a_limit_holds_as_many_rows_as_boxes():
    assert obbtool.multiclass_nms(BOXES, SCORES, padded=True).rows.shape == (2, 3, 6)
    with pytest.warns(obbtool.ObbWarning, match="NMS kept more boxes"):
        kept = obbtool.multiclass_nms(BOXES, SCORES, nms_threshold=1, padded=True)
    assert kept.rows[0, :, 1].tolist() == [0.75, 0.5, 0.875]


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_the_type_is_kept(dtype, convert):
    boxes = convert(BOXES.astype(dtype) * 100)  # Areas that float16 could not hold.
    rows, index, _ = obbtool.multiclass_nms(boxes, convert(SCORES.astype(dtype)))
    assert (type(rows), type(index), rows.dtype) == (type(boxes), type(boxes), boxes.dtype)
    assert index.ravel().tolist() == [1, 2, 0, 5]


def test_float16_does_not_round_a_class():
    scores = np.zeros((1, 4000, 3), np.float16)
    scores[0, 3001, 0] = 1
    assert obbtool.multiclass_nms(BOXES[:1].astype(np.float16), scores).rows[0, 0] == 3001


def test_a_nan_score_is_skipped():
    scores = [[[np.nan, 0.5, np.nan]]]
    assert obbtool.multiclass_nms(BOXES[:1], scores, score_threshold=-1).index.tolist() == [[1]]


@pytest.mark.parametrize(
    ("boxes", "options", "count"),
    [
        ([[1, 1, 1, 1], [1, 1, 1, 1]], {}, 2),
        ([[0, 0, 1, 1], [1.25, 0, 2.25, 1]], {"normalized": False, "nms_threshold": 0.1}, 1),
    ],
    ids=["no area suppresses nothing", "pixels overlap across a smaller gap"],
)
def test_where_paddle_is_wrong(boxes, options, count):
    assert obbtool.multiclass_nms([boxes], [[[0.9, 0.8]]], **options).counts.tolist() == [count]


@pytest.mark.parametrize(
    ("boxes", "scores", "options", "message"),
    [
        (BOXES, SCORES.transpose(0, 2, 1), {}, "Swap the last two axes"),
        (BOXES, SCORES[:1], {}, r"\[2, 3, 4\] and scores of shape \[1, 2, 3\]"),
        (np.ones((2, 3, 6)), SCORES, {}, "size is 4, 5"),
        (BOXES[..., ::-1], SCORES, {}, r"boxes\[0, 0\].*negative side"),
        (BOXES, SCORES + np.inf, {}, "must be finite"),
        (BOXES, np.ones((2, 3)), {"rois_num": [1, 2]}, "add up to the 2 rows"),
        (BOXES, SCORES, {"rois_num": [1, 1]}, "rois_num needs"),
        (BOXES, SCORES, {"keep_top_k": 1.5}, "whole number"),
        (BOXES, SCORES, {"nms_eta": -1}, "negative"),
        (BOXES, SCORES, {"keep_top_k": 10**15, "padded": True}, "memory"),
    ],
)
def test_bad_input(boxes, scores, options, message):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.multiclass_nms(boxes, scores, **options)
