"""Plain arrays take a short way into the core. It must give what the general way gives."""

import numpy as np
import pytest

import obbtool
from obbtool.ops import short_way

import scenes


def outcome(call):
    try:
        result = call()
    except obbtool.ObbError as error:
        return str(error)
    return result.dtype, result.shape, result.tobytes()


@pytest.fixture
def agrees(monkeypatch):
    def check(call):
        with monkeypatch.context() as patch:
            patch.setattr(short_way, "_is_plain", lambda boxes: False)
            right = outcome(call)
        return outcome(call) == right

    return check


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", scenes.KINDS)
@pytest.mark.parametrize("objects", [1, 20, 300])
def test_sound_boxes(objects, kind, dtype, rng, agrees):
    boxes, scores = scenes.crowd(rng, objects, kind)
    boxes, labels = boxes.astype(dtype), rng.integers(-1, 2, len(boxes))
    assert short_way.overlaps(boxes, boxes, "iou", False, None) is not None
    assert short_way.keep(boxes, scores, labels, 0.5, "iou", None) is not None
    for mode in "iou", "iof", "ios":
        assert agrees(lambda: obbtool.iou(boxes[:40], boxes[::2], mode=mode))  # noqa: B023
    assert agrees(lambda: obbtool.iou(boxes, boxes[::-1], aligned=True))
    assert agrees(lambda: obbtool.nms(boxes, scores, 0.3, mode="ios"))
    assert agrees(lambda: obbtool.nms(boxes, scores.astype(dtype), 0.0))
    assert agrees(lambda: obbtool.nms(np.asfortranarray(boxes), scores, 0.5, labels=labels))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -1, 0, 1e300, 90])
@pytest.mark.parametrize("kind", scenes.KINDS)
def test_one_odd_number(kind, value, rng, agrees):
    sound, scores = scenes.crowd(rng, 3, kind, field=20)
    table = np.column_stack([sound, scores])
    boxes, scores = table[:, :-1], table[:, -1]
    for column in range(table.shape[1]):
        table[7, column], before = value, table[7, column]
        assert agrees(lambda: obbtool.iou(sound, boxes))
        assert agrees(lambda: obbtool.nms(boxes, scores, 0.5))
        table[7, column] = before


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_overlap_equal_to_the_threshold(dtype, agrees):
    boxes, scores = np.array([[0, 0, 10, 1], [0, 0, 3, 1]], dtype), np.array([0.9, 0.8])
    assert agrees(lambda: obbtool.nms(boxes, scores, 0.3))
    assert obbtool.nms(boxes, scores, 0.3).tolist() == [0, 1]
