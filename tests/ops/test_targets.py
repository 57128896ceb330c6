"""`assign` and `points_in_boxes`."""

import tracemalloc

import numpy as np
import pytest
import shapely
import torch

import obbtool
from obbtool.ops.assignment import Assigner

import scenes

arrays_and_tensors = pytest.mark.parametrize("given", [np.asarray, torch.tensor])


@pytest.fixture(params=["host", "device"])
def on_host_or_device(request, monkeypatch):
    """Run a test with the code for the host, and again with the array code for other devices."""
    if request.param == "device":
        monkeypatch.setattr("obbtool.ops.assignment.are_on_host", lambda *arrays: False)


@arrays_and_tensors
@pytest.mark.parametrize(
    "options",
    [{}, {"assign_all": False}, {"match_low_quality": False}, {"min_pos_iou": 0.3, "pos_iou": 0.6}],
    ids=str,
)
@pytest.mark.parametrize("at_once", [1, 10**9])
@pytest.mark.usefixtures("on_host_or_device")
def test_a_padded_batch_is_assigned_as_each_image_is(at_once, options, given, rng, monkeypatch):
    monkeypatch.setattr("obbtool.ops.assignment._MAX_OVERLAPS_AT_ONCE", at_once)
    monkeypatch.setattr("obbtool.ops.assignment._OVERLAPS_IN_CACHE", at_once)
    monkeypatch.setattr("obbtool.ops.assignment._MIN_BLOCK_ANCHORS", 50)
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
@pytest.mark.usefixtures("on_host_or_device")
def test_nothing_to_assign(given):
    boxes, none = given(np.ones((3, 5))), given(np.ones((0, 5)))
    assert obbtool.assign(boxes, none).tolist() == [0, 0, 0]
    assert obbtool.assign(none, boxes).tolist() == []


@arrays_and_tensors
@pytest.mark.usefixtures("on_host_or_device")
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
@pytest.mark.usefixtures("on_host_or_device")
def test_points_in_boxes_equals_shapely(kind, given, rng):
    boxes, points = scenes.boxes(rng, 40, kind, 60), rng.uniform(0, 60, (2, 1000, 2))
    if kind != "rbox":  # So that many points lie on an edge, or level with a corner.
        boxes, points = boxes.round(), points.round()
    shapes = shapely.polygons(obbtool.convert(boxes, "poly").reshape(40, -1, 2))
    boxes, shapes = boxes[shapely.is_valid(shapes)], shapes[shapely.is_valid(shapes)]
    right = shapely.contains(shapes, shapely.points(points)[..., None])
    assert right.any()
    assert np.array_equal(obbtool.points_in_boxes(given(points), given(boxes)), right)


@pytest.mark.usefixtures("on_host_or_device")
def test_points_in_3d_boxes_and_in_their_footprints():
    box = [[0, 0, 5, 8, 2, 2, np.pi / 2]]
    points = np.array([[0, 3, 5.5], [0, 3, 7], [3, 0, 5], [0, np.nan, 5]])
    assert obbtool.points_in_boxes(points, box, box="box3d").ravel().tolist() == [1, 0, 0, 0]
    assert obbtool.points_in_boxes(points[:, :2], box, box="box3d").ravel().tolist() == [1, 1, 0, 0]
    with pytest.raises(obbtool.ObbError, match=r"should be \[..., P, 2\]"):
        obbtool.points_in_boxes(points, [[0, 0, 1, 1]])


@pytest.mark.usefixtures("on_host_or_device")
def test_no_points_and_no_boxes():
    assert obbtool.points_in_boxes([], [[0, 0, 1, 1]]).shape == (0, 1)
    assert obbtool.points_in_boxes([1, 1], []).shape == (1, 0)


def test_each_image_may_have_its_own_anchors(rng, monkeypatch):
    anchors = scenes.rboxes(rng, 600, 60).reshape(2, 1, 300, 5)
    truths = scenes.rboxes(rng, 12, 60).reshape(3, 4, 5)
    right = [
        [Assigner().assign_by_matrix(obbtool.iou(objects, side[0])) for objects in truths]
        for side in anchors
    ]
    monkeypatch.setattr("obbtool.ops.assignment._OVERLAPS_IN_CACHE", 1)
    assert np.array_equal(obbtool.assign(anchors, truths), right)


@pytest.mark.usefixtures("on_host_or_device")
@pytest.mark.parametrize("box", [[0, 0, 4, 2], [2, 1, 4, 2, 0.3], [0, 0, 4, 1, 5, 3, 1, 2]])
def test_a_point_at_infinity_is_in_no_box(box):
    points = torch.tensor([[np.inf, 1], [-np.inf, 1], [np.inf, 2], [1, np.inf], [np.nan, 1]])
    assert not obbtool.points_in_boxes(points, [box]).any()


def test_points_are_found_in_boxes_of_any_size_and_at_any_distance(rng):
    sizes = 10.0 ** rng.integers(-3, 6, (2, 70, 1))
    centres = rng.uniform(-1e6, 1e6, (2, 70, 2))
    hboxes = np.concatenate([centres - sizes, centres + sizes], -1)
    points = (centres[:, None] + sizes[:, None] * rng.uniform(-2, 2, (2, 40, 70, 2))).reshape(
        2, -1, 1, 2
    )
    right = ((hboxes[:, None, :, :2] < points) & (points < hboxes[:, None, :, 2:])).all(-1)
    for kind in "hbox", "rbox", "quad":
        found = obbtool.points_in_boxes(points[:, :, 0], obbtool.convert(hboxes, kind))
        assert np.array_equal(found, right)


@pytest.mark.parametrize("leading", [(), (1, 1, 1)])
def test_boxes_that_a_batch_shares_are_not_copied_for_each_image(leading, rng):
    points, low = rng.uniform(0, 20, (30, 10, 2, 2)), rng.uniform(0, 20, (1000, 2))
    boxes = np.hstack([low, low + 5]).reshape(*leading, 1000, 4)
    expected = ((low < points[..., None, :]) & (points[..., None, :] < low + 5)).all(-1)
    tracemalloc.start()
    try:
        found = obbtool.points_in_boxes(points, boxes)
        assert tracemalloc.get_traced_memory()[1] < 2 * expected.nbytes
    finally:
        tracemalloc.stop()
    assert np.array_equal(found, expected[None] if leading else expected)


def test_the_same_boxes_serve_mapped_points(rng):
    points, boxes = torch.tensor(rng.uniform(0, 60, (3, 50, 2))), scenes.rboxes(rng, 9, 60)
    mapped = torch.vmap(lambda part: obbtool.points_in_boxes(part, boxes))(points)
    assert torch.equal(mapped, obbtool.points_in_boxes(points, boxes))


@pytest.mark.usefixtures("on_host_or_device")
def test_a_3d_box_may_lie_below_the_ground_and_have_a_negative_yaw():
    points, box = [[0, 3, -5.5], [0, 3, 5]], [[0, 0, -5, 8, 2, 2, -np.pi / 2]]
    assert obbtool.points_in_boxes(points, box, box="box3d").tolist() == [[True], [False]]
