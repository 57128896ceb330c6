import numpy as np
import pytest

import obbtool
from obbtool.core.errors import OptionError

import scenes


def as_rows(pairs):
    return list(zip(*(column.tolist() for column in pairs), strict=True))


def entries(matrix):
    return as_rows([*matrix.nonzero(), matrix[matrix.nonzero()]])


@pytest.mark.parametrize("kind", scenes.KINDS)
@pytest.mark.parametrize("mode", ["iou", "iof", "ios"])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_pairs_are_the_matrix_without_its_zeros(kind, mode, precision, rng, backend):
    a, b = (scenes.boxes(rng, count, kind, 900).astype(precision) for count in (1500, 700))
    found = obbtool.iou_pairs(a, b, mode=mode, backend=backend)
    assert as_rows(found) == entries(obbtool.iou(a, b, mode=mode, backend=backend))


def test_the_index_handles_huge_distant_duplicate_and_empty_boxes(rng, backend):
    boxes = scenes.rboxes(rng, 900, 2000)
    boxes[:20, 2:4] *= 10.0 ** np.arange(20)[:, None]
    boxes[20:60, :2] = 10.0 ** np.arange(0, 80, 2)[:, None]
    boxes[60:100] = boxes[60]
    boxes[100:140, 3] = 0
    boxes = rng.permutation(boxes)
    assert as_rows(obbtool.iou_pairs(boxes, boxes, backend=backend)) == entries(
        obbtool.iou(boxes, boxes)
    )


def test_pairs_need_no_matrix():
    row = np.arange(400_000.0)[:, None] * [3, 0, 0, 0, 0] + [0, 0, 2, 2, 0]
    found = obbtool.iou_pairs(row, row[::-1])
    assert np.array_equal(found.b, found.a[::-1])
    assert len(found.a) == len(row)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_an_overlap_equal_to_min_iou_counts(precision):
    a, b = np.array([[0, 0, 4, 2]], precision), np.array([[0, 0, 2, 2], [0, 0, 1, 2]], precision)
    assert as_rows(obbtool.iou_pairs(a, b, min_iou=0.5)) == [(0, 0, 0.5)]


def test_pairs_stay_within_an_image_and_matches_within_a_class():
    table = obbtool.Detections.from_arrays
    a = table([[0, 0, 2, 2]] * 3, images=["p", "q", 7], labels="ship")
    b = table([[0, 0, 2, 2]] * 3, images=["7", "r", "p"], labels=["Ship", "Ship", "buoy"])
    assert as_rows(obbtool.iou_pairs(a, b)) == [(0, 2, 1), (2, 0, 1)]
    assert as_rows(obbtool.match(a, b)) == [(2, 0, 1)]
    assert obbtool.iou_pairs(a, [[0, 0, 1, 1]]).a.tolist() == [0, 1, 2]
    with pytest.warns(obbtool.ObbWarning, match="no image in common"):
        assert as_rows(obbtool.iou_pairs(a[:2], b[:2])) == []


@pytest.mark.parametrize("min_iou", [0, 0.3])
def test_match_repeatedly_takes_the_best_pair_of_unmatched_boxes(min_iou, rng, backend):
    a, b = scenes.rboxes(rng, 120, 200), np.repeat(scenes.rboxes(rng, 50, 200), 2, axis=0)
    left, right = obbtool.iou(a, b), []
    while left.max() > min_iou:
        i, j = np.unravel_index(left.argmax(), left.shape)
        right.append((i, j, left[i, j]))
        left[i], left[:, j] = 0, 0
    assert as_rows(obbtool.match(a, b, min_iou=min_iou, backend=backend)) == sorted(right)


def test_an_empty_side_has_no_pairs():
    for a, b in ([], []), ([], [[0, 0, 1, 1]]), ([[0, 0, 1, 1]], []):
        assert as_rows(obbtool.iou_pairs(a, b)) == as_rows(obbtool.match(a, b)) == []


@pytest.mark.parametrize("function", [obbtool.iou_pairs, obbtool.match])
@pytest.mark.parametrize("min_iou", [-0.1, 1.1, np.nan])
def test_min_iou_is_checked_before_any_file_is_read(function, min_iou):
    with pytest.raises(OptionError, match="min_iou"):
        function("missing.jsonl", "missing.jsonl", min_iou=min_iou)


@pytest.mark.parametrize("origin", [0, 4e6])
@pytest.mark.parametrize("shift", [(2, 0), (-2, 0), (0, 2), (0, -2)])
def test_the_search_finds_boxes_that_cover_exactly_the_minimum_fraction(shift, origin):
    corners = origin + 100 * np.argwhere(np.ones((20, 20)))
    a = np.float32(np.hstack([corners, corners + 8]))
    pairs = obbtool.iou_pairs(a, a + np.float32(shift * 2), mode="iof", min_iou=0.75)
    assert pairs.a.tolist() == pairs.b.tolist() == list(range(400))
