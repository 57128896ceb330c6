"""Plain arrays take a fast path into the core. It must give the results of the general path."""

import numpy as np
import pytest

import obbtool
from obbtool.ops import fast_path

import scenes


def outcome(call):
    try:
        result = call()
    except obbtool.ObbError as error:
        return str(error)
    parts = result if isinstance(result, tuple) else [result]
    return [(part.dtype, part.shape, part.tobytes()) for part in parts]


@pytest.fixture
def paths_agree(monkeypatch):
    def check(call):
        with monkeypatch.context() as patch:
            patch.setattr(fast_path, "_for_core", lambda boxes, box: None)
            patch.setattr(fast_path, "suits_nms", lambda *arguments: False)
            right = outcome(call)
        return outcome(call) == right

    return check


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", scenes.KINDS)
@pytest.mark.parametrize("objects", [1, 20, 300])
def test_the_paths_agree_on_valid_boxes(objects, kind, dtype, rng, paths_agree):
    boxes, scores = scenes.crowd(rng, objects, kind)
    boxes, labels = boxes.astype(dtype), rng.integers(-1, 2, len(boxes))
    assert fast_path.try_iou(boxes, boxes, None, "iou", False, None) is not None
    assert fast_path.try_nms(boxes, scores, labels, 0.5, None, "iou", "hard", None) is not None
    for mode in "iou", "iof", "ios":
        assert paths_agree(lambda: obbtool.iou(boxes[:40], boxes[::2], mode=mode))  # noqa: B023
    assert paths_agree(lambda: obbtool.iou(boxes, boxes[::-1], aligned=True))
    assert paths_agree(lambda: obbtool.iou_pairs(boxes, boxes[::2], mode="iof"))
    assert paths_agree(lambda: obbtool.match(boxes[1::2], boxes[::2], min_iou=0.3))
    assert paths_agree(lambda: obbtool.nms(boxes, scores, 0.3, mode="ios"))
    assert paths_agree(lambda: obbtool.nms(boxes, scores, 0.3, method="fast", labels=labels << 62))
    assert paths_agree(lambda: obbtool.nms(boxes, scores, 0.3, mode="probiou", labels=labels))
    assert paths_agree(lambda: obbtool.multiclass_nms(boxes, [scores, scores[::-1]]))
    assert paths_agree(lambda: obbtool.nms(boxes, scores.astype(dtype), 0.0))
    assert paths_agree(lambda: obbtool.nms(np.asfortranarray(boxes), scores, 0.5, labels=labels))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -1, 0, 1e300, 90])
@pytest.mark.parametrize("kind", scenes.KINDS)
def test_the_paths_agree_when_one_number_is_invalid_or_extreme(kind, value, rng, paths_agree):
    valid, scores = scenes.crowd(rng, 3, kind, field=20)
    table = np.column_stack([valid, scores])
    boxes, scores = table[:, :-1], table[:, -1]
    for column in range(table.shape[1]):
        table[7, column], before = value, table[7, column]
        assert paths_agree(lambda: obbtool.iou(valid, boxes))
        assert paths_agree(lambda: obbtool.match(boxes, valid))
        assert paths_agree(lambda: obbtool.nms(boxes, scores, 0.5))
        table[7, column] = before


@pytest.mark.parametrize("value", [np.nan, -np.inf, -1, -0.0, 1e100, 1.1e100, 9])
def test_the_paths_agree_on_3d_boxes(value, rng, paths_agree):
    valid, scores = rng.uniform(1, 9, (20, 7)), rng.random(20)
    for column in range(7):
        boxes = valid.copy()
        boxes[7, column] = value
        assert paths_agree(lambda: obbtool.iou(valid, boxes, box="box3d"))  # noqa: B023
        assert paths_agree(lambda: obbtool.match(boxes, valid, box="box3d"))  # noqa: B023
        assert paths_agree(lambda: obbtool.nms(boxes, scores, 0.1, box="box3d"))  # noqa: B023


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_paths_agree_on_an_overlap_equal_to_the_threshold(dtype, paths_agree):
    boxes, scores = np.array([[0, 0, 10, 1], [0, 0, 3, 1]], dtype), np.array([0.9, 0.8])
    assert paths_agree(lambda: obbtool.nms(boxes, scores, 0.3))
    assert obbtool.nms(boxes, scores, 0.3).tolist() == [0, 1]


@pytest.mark.parametrize("labels", [[7], [0, 2047, 2048, 1 << 22], [-(1 << 63), 0, (1 << 63) - 1]])
def test_identical_boxes_leave_the_best_of_each_label(labels, rng):
    labels, scores = rng.choice(labels, 50), rng.random(50)
    best = [np.where(labels == label, scores, 0).argmax() for label in set(labels)]
    kept = obbtool.nms(np.tile([0.0, 0, 4, 2], (50, 1)), scores, 0.5, labels=labels)
    assert kept.tolist() == sorted(best, key=lambda row: -scores[row])


@pytest.mark.parametrize(
    ("widths", "dtype", "mode"),
    [((7, 5), "float64", "iou"), ((5, 5), "float32", "probiou"), ((4, 4), "float64", "probiou")],
)
def test_the_core_refuses_boxes_that_its_kernels_would_misread(widths, dtype, mode, backend):
    with pytest.raises(ValueError, match=r"3D|rboxes in float64"):
        backend.overlaps(*(np.ones((3, width), dtype) for width in widths), mode, False)
