"""`assign` and `points_in_boxes`."""

import numpy as np
import pytest
import shapely
import torch

import obbtool
from obbtool.ops.assignment import Assigner

import scenes

arrays_and_tensors = pytest.mark.parametrize("given", [np.asarray, torch.tensor])


@arrays_and_tensors
@pytest.mark.parametrize(
    "options",
    [{}, {"assign_all": False}, {"match_low_quality": False}, {"min_pos_iou": 0.3, "pos_iou": 0.6}],
    ids=str,
)
@pytest.mark.parametrize("at_once", [1, 10**9])
def test_a_padded_batch_is_assigned_as_each_image_is(at_once, options, given, rng, monkeypatch):
    monkeypatch.setattr("obbtool.ops.assignment._MAX_OVERLAPS_AT_ONCE", at_once)
    anchors = np.asarray(obbtool.pyramid_anchors(64, [8], [2, 4], ratios=[0.5, 2]), float)
    corners, sides = rng.integers(0, 12, (3, 6, 2)) * 4, rng.integers(1, 9, (3, 6, 2)) * 4
    truths, counts = np.concatenate([corners, corners + sides], 2).astype(float), [6, 0, 3]
    truths[0, 4] = truths[0, 1]
    right = []
    for objects, count in zip(truths, counts, strict=True):
        objects[count:] = 0
        pairs = obbtool.iou_pairs(anchors, objects[:count])
        right.append(Assigner(**options).assign(pairs, len(anchors), count).tolist())
    found = obbtool.assign(given(anchors), given(truths), **options)
    assert found.tolist() == right
    assert (type(found), str(found.dtype)[-5:]) == (type(given(0)), "int64")
    assert {-1, 0, 5} <= set(right[0]) or options


@arrays_and_tensors
def test_nothing_to_assign(given):
    boxes, none = given(np.ones((3, 5))), given(np.ones((0, 5)))
    assert obbtool.assign(boxes, none).tolist() == [0, 0, 0]
    assert obbtool.assign(none, boxes).tolist() == []


@arrays_and_tensors
def test_a_bad_box_is_refused_or_else_overlaps_nothing(given):
    anchors, truths = given([[0.0, 0, 4, 4]]), given([[[0, 0, 4, np.nan], [0, 0, 4, 4]]])
    with pytest.raises(obbtool.ObbError, match=r"truths\[0, 0\]"):
        obbtool.assign(anchors, truths)
    assert obbtool.assign(anchors, truths, check=False).tolist() == [[2]]
    with pytest.raises(obbtool.ObbError, match=r"boxes\[0, 0\]"):
        obbtool.points_in_boxes([[1, 1]], truths)
    assert obbtool.points_in_boxes([[1, 1]], truths, check=False).tolist() == [[[False, True]]]


@arrays_and_tensors
@pytest.mark.parametrize("kind", ["hbox", "rbox", "quad", "dart", "star"])
def test_points_in_boxes_equals_shapely(kind, given, rng):
    boxes, points = scenes.boxes(rng, 40, kind, 60), rng.uniform(0, 60, (2, 1000, 2))
    if kind != "rbox":  # So that many points lie on an edge, or level with a corner.
        boxes, points = boxes.round(), points.round()
    shapes = shapely.polygons(obbtool.convert(boxes, "poly").reshape(40, -1, 2))
    boxes, shapes = boxes[shapely.is_valid(shapes)], shapes[shapely.is_valid(shapes)]
    right = shapely.contains(shapes, shapely.points(points)[..., None])
    assert right.any()
    assert np.array_equal(obbtool.points_in_boxes(given(points), given(boxes)), right)


def test_points_in_3d_boxes_and_in_their_footprints():
    box = [[0, 0, 5, 8, 2, 2, np.pi / 2]]
    points = np.array([[0, 3, 5.5], [0, 3, 7], [3, 0, 5], [0, np.nan, 5]])
    assert obbtool.points_in_boxes(points, box, box="box3d").ravel().tolist() == [1, 0, 0, 0]
    assert obbtool.points_in_boxes(points[:, :2], box, box="box3d").ravel().tolist() == [1, 1, 0, 0]
    with pytest.raises(obbtool.ObbError, match=r"should be \[..., P, 2\]"):
        obbtool.points_in_boxes(points, [[0, 0, 1, 1]])


def test_no_points_and_no_boxes():
    assert obbtool.points_in_boxes([], [[0, 0, 1, 1]]).shape == (0, 1)
    assert obbtool.points_in_boxes([1, 1], []).shape == (1, 0)
