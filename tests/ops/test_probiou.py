import numpy as np
import pytest

import obbtool
from obbtool.core.boxes import RBOX
from obbtool.core.polygons import min_area_rectangles

import scenes


def test_equals_ultralytics():
    case = scenes.cases("ultralytics")["probiou"]
    right = np.clip(case["output"], 0, 1)
    assert obbtool.iou(case["a"], case["b"], mode="probiou") == pytest.approx(right, abs=1e-9)
    aligned = obbtool.iou(case["a"][:9], case["b"], mode="probiou", aligned=True)
    assert aligned == pytest.approx(right.diagonal(), abs=1e-9)


@pytest.mark.parametrize("min_iou", [0, 1e-3, 0.2, 0.7])
@pytest.mark.parametrize("scale", [1, 1e-2, 1e4])
def test_pairs_equal_the_matrix_above_the_threshold(min_iou, scale, rng):
    a, b = (scenes.rboxes(rng, 200, field=400) * ([scale] * 4 + [1]) for _ in range(2))
    a[:50, 3] /= 100
    matrix = obbtool.iou(a, b, mode="probiou")
    pairs = obbtool.iou_pairs(a, b, mode="probiou", min_iou=min_iou)
    assert np.array_equal(np.column_stack(pairs[:2]), np.argwhere(matrix > min_iou))
    assert len(pairs.a)


def test_every_kind_of_the_same_rectangle_agrees(rng):
    a, b = scenes.rboxes(rng, 20), scenes.rboxes(rng, 20) * [1, 1, 1, 1, 0]
    other_kinds = scenes.quads(a), scenes.as_kind(rng, b, "hbox")
    assert obbtool.iou(*other_kinds, mode="probiou") == pytest.approx(
        obbtool.iou(a, b, mode="probiou")
    )


def test_a_box_without_area_has_a_probiou_of_zero():
    boxes = [[5, 5, 0, 0, 0], [500, 5, 9, 0, 1]]
    assert not obbtool.iou(boxes, boxes, mode="probiou").any()


def test_normalised_boxes_are_refused():
    with pytest.raises(obbtool.ObbError, match="needs coordinates in pixels"):
        obbtool.iou([[0.5, 0.5, 0.1, 0.1, 2]], [[0.5, 0.5, 0.1, 0.2, 2]], mode="probiou")


@pytest.mark.parametrize("kind", ["quad", "dart", "star"])
def test_a_fitted_rectangle_holds_its_polygon_and_none_is_smaller(kind, rng):
    polygons = scenes.boxes(rng, 300, kind).round()  # Whole numbers often lie on one line.
    fitted, points = min_area_rectangles(polygons), polygons.view(complex)
    lines = (points[:, :, None] - points[:, None]).reshape(len(points), -1)
    level = points[:, None] * np.exp(-1j * np.angle(lines))[..., None]
    min_area = (np.ptp(level.real, axis=2) * np.ptp(level.imag, axis=2)).min(axis=1)
    assert RBOX.area(fitted) == pytest.approx(min_area)
    local = (points - (fitted[:, :1] + 1j * fitted[:, 1:2])) * np.exp(-1j * fitted[:, 4:])
    assert (np.abs([local.real, local.imag]) <= fitted.T[2:4, :, None] / 2 + 1e-9).all()


def test_of_rectangles_with_equal_area_the_shortest_perimeter_wins():
    right_triangle, line, point = [0, 0, 8, 0, 0, 6, 0, 6], [0, 0, 3, 4, 6, 8, 3, 4], [2] * 8
    sides = np.sort(min_area_rectangles(np.array([right_triangle, line, point], float))[:, 2:4])
    assert sides == pytest.approx(np.array([[6, 8], [0, 10], [0, 0]]))


@pytest.mark.filterwarnings("error")
def test_a_few_hundred_tiny_boxes_do_not_make_pixels_look_normalised():
    boxes = np.array([[0.5, 0.5, 0.2, 0.1, 0]] * 300 + [[50, 50, 20, 10, 0]])
    assert obbtool.iou(boxes, boxes, mode="probiou")[-1, -1] > 0.99


def by_the_formula(a, b):
    """Ultralytics' formula, from the entries of the covariances."""

    def covariance(boxes):
        u, v, cos, sin = *(boxes.T[2:4] ** 2 / 12), np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
        return np.array([u * cos**2 + v * sin**2, u * sin**2 + v * cos**2, (u - v) * cos * sin])

    xx, yy, xy = covariance(a)[..., None] + covariance(b)[:, None]
    (dx, dy), det = a.T[:2, :, None] - b.T[:2, None], xx * yy - xy**2
    distance = (xx * dy**2 + yy * dx**2 - 2 * xy * dx * dy) / (det + 1e-7) / 4
    root_dets = np.outer(a[:, 2] * a[:, 3], b[:, 2] * b[:, 3]) / 144
    distance += np.log(det / (4 * root_dets + 1e-7) + 1e-7) / 2
    return np.maximum(1 - np.sqrt(1 - np.exp(-distance.clip(1e-7, 100)) + 1e-7), 0)


@pytest.mark.parametrize("scale", [1, 1e-3, 1e-5, 1e6])
def test_every_instruction_set_follows_the_formula_at_any_scale(scale, rng, backend):
    boxes = scenes.crowd(rng, 40, field=300)[0] * ([scale] * 4 + [1])
    boxes[0] = 50, 50, 20, 10, 0
    matrix = obbtool.iou(boxes, boxes[:99], mode="probiou", backend=backend)
    assert matrix == pytest.approx(by_the_formula(boxes, boxes[:99]), abs=1e-9)
    assert np.array_equal(matrix, obbtool.iou(boxes, boxes[:99], mode="probiou"))


def test_a_batch_of_float32_matrices_is_the_float64_one_rounded(rng):
    a, b = np.float32(scenes.rboxes(rng, 400)), np.float32(scenes.rboxes(rng, 1100))
    found = obbtool.iou(a.reshape(2, 200, 5), b, mode="probiou").reshape(400, 1100)
    assert np.array_equal(found, np.float32(obbtool.iou(np.float64(a), b, mode="probiou")))


def test_a_float32_matrix_raises_no_floating_point_error():
    boxes = np.float32([[10, 10, 8, 4, 0.5]])
    with np.errstate(all="raise"):
        assert obbtool.iou(boxes, boxes, mode="probiou") > 0.999


@pytest.mark.parametrize("method", ["hard", "fast"])
def test_float32_nms_compares_the_rounded_value_with_the_threshold(method, rng):
    for boxes in np.float32(scenes.rboxes(rng, 40, field=5)).reshape(20, 2, 5):
        value = obbtool.iou(boxes, boxes, mode="probiou")[0, 1]
        for threshold, count in (value, 2), (np.nextafter(value, np.float32(0)), 1):
            kept = obbtool.nms(boxes, [2, 1], float(threshold), mode="probiou", method=method)
            assert len(kept) == count


@pytest.mark.parametrize("method", ["hard", "fast"])
@pytest.mark.parametrize("sides", [(1, 1), (30, 0.01)])
def test_nms_equals_a_plain_loop_over_the_formula(sides, method, rng, backend):
    boxes, scores = scenes.crowd(rng, 100, field=300)
    boxes = boxes * [1, 1, *sides, 1e-3] + [0, 0, 0, 0, 0.8]
    overlapping = by_the_formula(boxes, boxes) > 0.1
    order, right = np.argsort(-scores, kind="stable"), []
    for rank, row in enumerate(order):
        if not overlapping[row, right if method == "hard" else order[:rank]].any():
            right.append(row)
    kept = obbtool.nms(boxes, scores, 0.1, mode="probiou", method=method, backend=backend)
    assert kept.tolist() == right
    assert len(right) < len(boxes)
