import subprocess
import sys
from functools import cache
from itertools import product

import numpy as np
import pytest

import obbtool
from obbtool.core.polygons import untangle_quads

import exact
import scenes

TOLERANCE = {"float32": 1e-4, "float64": 1e-9}
precisions = pytest.mark.parametrize("precision", TOLERANCE)
kinds = pytest.mark.parametrize("kind", scenes.KINDS)
polygon_kinds = pytest.mark.parametrize("kind", ["quad", "dart", "star"])


@cache
def exact_overlaps(a, b):
    return exact.overlaps(a, b)


def assert_exact(a, b, precision, backend):
    a, b = untangle_quads(a.astype(precision)), untangle_quads(b.astype(precision))
    rows = [exact_overlaps(tuple(p), tuple(q)) for p, q in zip(a.tolist(), b.tolist(), strict=True)]
    assert any(row["iou"] for row in rows)
    for mode in ("iou", "iof", "ios"):
        right = np.array([row[mode] for row in rows])
        found = obbtool.iou(a, b, mode=mode, aligned=True, backend=backend)
        assert found.dtype == precision
        assert found == pytest.approx(right, abs=TOLERANCE[precision])
        assert 0 <= found.min() <= found.max() <= 1
        assert not found[right == 0].any()
        assert np.array_equal(obbtool.iou(a, b, mode=mode, backend=backend).diagonal(), found)


@pytest.mark.parametrize("case", scenes.cases("iou"), ids=lambda case: case["name"])
def test_pairs_that_broke_other_tools(case, backend):
    a, b = [case["a"]], [case["b"]]
    assert obbtool.iou(a, b, backend=backend).item() == pytest.approx(case["iou"], abs=1e-9)
    assert obbtool.iou(b, a, backend=backend).item() == pytest.approx(case["iou"], abs=1e-9)
    found = obbtool.iou(a, b, mode="iof", backend=backend).item()
    assert found == pytest.approx(exact.overlaps(case["a"], case["b"])["iof"], abs=1e-9)
    assert found == pytest.approx(case["iof"], abs=1e-6)


@precisions
@pytest.mark.parametrize(("first", "second"), list(product(scenes.KINDS, repeat=2)))
def test_every_mix_of_kinds_equals_exact_arithmetic(first, second, precision, rng, backend):
    assert_exact(scenes.boxes(rng, 19, first), scenes.boxes(rng, 19, second), precision, backend)


@pytest.mark.parametrize(("precision", "orders"), [("float32", 4), ("float64", 13)])
@pytest.mark.parametrize("as_quads", [0, 1, 2])
def test_thin_boxes_tiny_boxes_and_common_edges(as_quads, precision, orders, rng, backend):
    sides = scenes.awkward_pairs(rng, 200, orders)
    a, b = (scenes.quads(side) if i < as_quads else side for i, side in enumerate(sides))
    assert_exact(a, b, precision, backend)
    assert_exact(b, a, precision, backend)


@kinds
@pytest.mark.parametrize(
    ("precision", "scale", "offset"),
    [
        ("float32", 1, 4e6),
        ("float32", 1e-4, 0.5),
        ("float32", 1e-25, 0),
        ("float32", 1e30, 0),
        ("float64", 1e-7, 120),
        ("float64", 1, 1e13),
        ("float64", 1e-200, 0),
        ("float64", 1e95, 0),
    ],
)
def test_any_scale_and_offset(kind, precision, scale, offset, rng, backend):
    def side():
        moved = scenes.rboxes(rng, 8, 30) * [scale, scale, scale, scale, 1]
        moved[:, :2] += offset
        return scenes.as_kind(rng, moved, kind)

    assert_exact(side(), side(), precision, backend)


def test_quads_on_a_small_grid_share_edges_and_corners(rng, backend):
    a, b = rng.integers(0, 4, (2, 300, 8)).astype(float)
    assert_exact(a, b, "float64", backend)


@kinds
@precisions
def test_a_box_against_itself_is_exactly_one(kind, precision, rng, backend):
    thin = scenes.rboxes(rng, 500) * np.where(rng.random((500, 1)) < 0.5, 1, [1, 1, 1, 1e-3, 1])
    boxes = scenes.as_kind(rng, thin, kind).astype(precision)
    assert (obbtool.iou(boxes, boxes, aligned=True, backend=backend) == 1).all()


def test_the_same_rectangle_described_another_way_is_exactly_one(rng, backend):
    a = scenes.rboxes(rng, 500)
    for b in (a + [0, 0, 0, 0, np.pi], a[:, [0, 1, 3, 2, 4]] + [0, 0, 0, 0, np.pi / 2]):
        assert (obbtool.iou(a, b, aligned=True, backend=backend) == 1).all()


@kinds
def test_symmetry_and_range(kind, rng, backend):
    a, b = scenes.boxes(rng, 70, kind), scenes.boxes(rng, 45, "rbox")
    iou, iof, ios = (obbtool.iou(a, b, mode=m, backend=backend) for m in ("iou", "iof", "ios"))
    assert iou == pytest.approx(obbtool.iou(b, a, backend=backend).T, abs=1e-12)
    assert ios == pytest.approx(np.maximum(iof, obbtool.iou(b, a, mode="iof").T), abs=1e-12)
    assert ((iou >= 0) & (iou <= iof + 1e-12) & (ios <= 1)).all()


@pytest.mark.parametrize("kind", ["rbox", "quad", "dart", "star"])
@pytest.mark.parametrize(
    ("shift", "angle", "scale"), [(9e3 - 4e3j, 0, 1), (0, 2.1, 1), (0, 0, 7e-4)]
)
def test_moving_rotating_or_scaling_the_scene_changes_nothing(
    kind, shift, angle, scale, rng, backend
):
    def transformed(boxes):
        points = boxes[:, :2] if kind == "rbox" else boxes
        points = (points.copy().view(complex) * scale * np.exp(1j * angle) + shift).view(float)
        if kind == "rbox":
            return np.column_stack([points, boxes[:, 2:4] * scale, boxes[:, 4] + angle])
        return points

    a, b = scenes.boxes(rng, 40, kind), scenes.boxes(rng, 40, kind)
    after = obbtool.iou(transformed(a), transformed(b), backend=backend)
    assert after == pytest.approx(obbtool.iou(a, b, backend=backend), abs=1e-10)


@polygon_kinds
@pytest.mark.parametrize("winding", [1, -1])
@pytest.mark.parametrize("start", range(4))
def test_winding_and_starting_corner_change_nothing(kind, winding, start, rng, backend):
    a, b = scenes.boxes(rng, 40, kind), scenes.boxes(rng, 40, kind)
    redrawn = np.roll(a.reshape(40, -1, 2)[:, ::winding], start, axis=1).reshape(40, -1)
    assert obbtool.iou(redrawn, b, backend=backend) == pytest.approx(obbtool.iou(a, b), abs=1e-12)
    assert (obbtool.iou(redrawn, a, aligned=True, backend=backend) == 1).all()


@pytest.mark.parametrize("order", [[0, 2, 1, 3], [0, 1, 3, 2], [1, 0, 2, 3], [3, 1, 2, 0]])
def test_one_self_crossing_quad_among_simple_ones_is_untangled(order, rng, backend):
    quads = scenes.boxes(rng, 100, "quad").astype(np.float32)
    tangled = quads.copy()
    tangled[-1] = quads[-1].reshape(4, 2)[order].ravel()
    for given in tangled, np.asfortranarray(tangled), tangled.astype(">f8"):
        assert (obbtool.iou(given, quads, aligned=True, backend=backend) == 1).all()


@pytest.mark.parametrize("order", [[0, 2, 1, 3], [0, 1, 3, 2], [1, 0, 2, 3], [3, 1, 2, 0]])
def test_a_self_crossing_quad_is_untangled(order, rng, backend):
    quads = scenes.boxes(rng, 5000, "quad")
    tangled = quads.reshape(-1, 4, 2)[:, order].reshape(-1, 8)
    assert (obbtool.iou(tangled, quads, aligned=True, backend=backend) == 1).all()


@pytest.mark.parametrize("mode", ["iou", "iof", "ios"])
@pytest.mark.parametrize(
    "flat", [[1, 0, 1, 5], [1, 1, 0, 3, 0.4], [1, 1, 0, 0, 0], [0, 0, 1, 1, 3, 3, 2, 2], [1] * 10]
)
def test_zero_area_overlaps_nothing(flat, mode, backend):
    for a, b in (flat, flat), (flat, [0, 0, 9, 9, 0]), ([-5, -5, 5, 5], flat):
        assert obbtool.iou([a], [b], mode=mode, backend=backend).item() == 0


def test_a_polygon_of_many_corners(backend):
    circle = np.exp(2j * np.pi * np.arange(1024) / 1024).view(float)
    found = obbtool.iou([circle], [[0, 0, 2, 2]], mode="iof", backend=backend)
    assert found.item() == pytest.approx(0.25, abs=1e-12)


def test_a_positive_angle_is_clockwise_on_screen():
    lower_right = [[3, 3, 4, 4]]
    assert obbtool.iou(lower_right, [[0, 0, 20, 2, np.pi / 4]], mode="iof") == 1
    assert obbtool.iou(lower_right, [[0, 0, 20, 2, -np.pi / 4]], mode="iof") == 0


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("f4", "f4", "f4"),
        ("f2", "f2", "f4"),
        ("f4", "f8", "f8"),
        ("i4", "u1", "f8"),
        (">f8", "f8", "f8"),
    ],
)
def test_precision_follows_the_input(a, b, result):
    found = obbtool.iou(np.array([[0, 0, 2, 2]], a), np.array([[0, 0, 2, 1]], b))
    assert (found.dtype, found.item()) == (result, 0.5)


def test_strided_and_read_only_arrays_keep_their_precision(rng):
    boxes = scenes.rboxes(rng, 40)
    view = np.asfortranarray(np.repeat(boxes, 2, axis=0))[::2]
    boxes.flags.writeable = False
    assert np.array_equal(obbtool.iou(view, view), obbtool.iou(boxes, boxes))


def test_empty_input_gives_an_empty_result():
    assert obbtool.iou([], [[0, 0, 1, 1]]).shape == (0, 1)
    assert obbtool.iou([[0, 0, 1, 1]], np.empty((0, 8))).shape == (1, 0)
    assert obbtool.iou([], [], aligned=True).shape == (0,)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([[0, 0, 1, 1], [0, np.nan, 1, 1]], r"b\[1\].*nan"),
        (np.float32([[0, 0, np.inf, 1, 0]]), r"b\[0\].*inf"),
        ([[0, 0, 1e300, 1, 0]], "finite"),
        ([[0, 0, -1, -1, 0]], "negative side"),
        ([[2, 0, 1, 1]], "negative side"),
        ([[0, 0, 1, 1, 0, 0.9]], r"shape \(1, 6\)"),
        (np.zeros((1, 2050)), "2048"),
        (np.zeros((3, 2, 3)), "one row per box"),
        ([[0, 0, 1, 1], [0, 0, 1]], "differ in length"),
        ([["a"] * 4], "real numbers"),
        (None, "real numbers"),
    ],
)
def test_bad_boxes_are_refused(bad, message):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.iou([[0, 0, 1, 1]], bad)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aligned": True}, "as many boxes"),
        ({"mode": "giou"}, "'ios'"),
        ({"backend": "tpu"}, "'cpu'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.iou(np.ones((2, 5)), np.ones((3, 5)), **options)


def test_many_pairs_on_the_slow_path_equal_the_same_a_row_at_a_time(rng):
    slivers = [0, 0, 1e9, 1, 0.7] + rng.normal(0, 1, (200, 5)) * [0.2, 0.2, 1e8, 0, 1e-10]
    by_row = np.vstack([obbtool.iou(row, slivers) for row in slivers])
    assert np.array_equal(obbtool.iou(slivers, slivers), by_row)
    assert by_row.mean() > 0.3


def test_a_matrix_too_large_for_memory_suggests_iou_pairs():
    boxes = np.ones((2_000_000, 5))
    with pytest.raises(obbtool.ObbError, match=r"32,000.0 GB.*iou_pairs"):
        obbtool.iou(boxes, boxes)


def test_separate_boxes_smaller_than_the_spacing_of_float32_do_not_overlap(rng, backend):
    a = scenes.rboxes(rng, 50_000) * [0, 0, 1e-4, 1e-4, 1] + [4e6, 4e6, 0, 0, 0]
    b = rng.permutation(a) + rng.choice([-0.5, -0.25, 0.25, 0.5], a.shape) * [0, 1, 0, 0, 0]
    a, b = a.astype(np.float32), b.astype(np.float32)
    assert not obbtool.iou(a, b, aligned=True, backend=backend).any()


def test_iou_of_arrays_imports_no_reader():
    program = """
import sys, numpy, obbtool
for boxes in numpy.ones((2, 5)), [[0, 0, 1, 1]]:  # The fast path, and the general path.
    obbtool.iou(boxes, boxes), obbtool.iou_pairs(boxes, boxes)
print([name for name in sys.modules if name.startswith("obbtool.io")])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
