"""The slow path: float64, or double-double if that is not enough. The C++ core does the same."""

from typing import NamedTuple

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels import double_double as dd
from obbtool.backends.cuda.kernels.boxes import (
    Box,
    corner,
    corner_columns,
    corner_signs,
    load_float64,
    size_of,
)
from obbtool.backends.cuda.kernels.common import RBOX, UNCERTAIN, any_lane, nan_like, wrap
from obbtool.backends.cuda.kernels.double_double import DoubleDouble
from obbtool.backends.cuda.kernels.geometry import intersection, ratio
from obbtool.backends.cuda.kernels.shapes import bounds_intersect, prepare_shape

ROUNDOFF = tl.constexpr(2.0**-104)


class Traversal(NamedTuple):
    """The current corner of a loop around an outline, with twice the area and span so far."""

    x: DoubleDouble
    y: DoubleDouble
    area: DoubleDouble
    span: tl.tensor


@triton.jit
def precise_overlap(
    a: Box, b: Box, wanted: tl.tensor, SPEC: tl.constexpr, SNAP_TO_ZERO: tl.constexpr = False
) -> tl.tensor:
    """The overlap of each `wanted` pair in the input's precision, or NaN for a bad box.

    The results for other pairs may be wrong. With `SNAP_TO_ZERO`, boxes that touch to within the
    input's precision give 0, as they do in a matrix.
    """
    PRECISE: tl.constexpr = SPEC.precise
    shape_a, shape_b = (
        prepare_shape(a, SPEC.a_kind, PRECISE),
        prepare_shape(b, SPEC.b_kind, PRECISE),
    )
    raw_area = intersection(shape_a, shape_b, corner, PRECISE)
    values = ratio(raw_area, shape_a, shape_b, PRECISE)
    if SNAP_TO_ZERO:
        snapped = ratio(raw_area, shape_a, shape_b, SPEC)
        values = tl.where(snapped == UNCERTAIN, values, snapped)
    values = tl.where(bounds_intersect(shape_a.bounds, shape_b.bounds), values, 0.0)
    is_uncertain = (values == UNCERTAIN) & wanted
    if any_lane(is_uncertain):
        values = tl.where(is_uncertain, _double_double_overlap(a, b, SPEC).to(values.dtype), values)
    is_bad = (shape_a.area != shape_a.area) | (shape_b.area != shape_b.area)
    return tl.where(is_bad, nan_like(values), values).to(a.numbers.dtype.element_ty)


@triton.jit
def _double_double_overlap(a: Box, b: Box, SPEC: tl.constexpr) -> tl.tensor:
    size = tl.maximum(size_of(a, SPEC.a_kind), size_of(b, SPEC.b_kind))
    # A power of two that scales the pair to about unit size, so that no product underflows.
    scale = ((0x7FE - (size.to(tl.int64, bitcast=True) >> 52)) << 52).to(tl.float64, bitcast=True)
    dx, dy = dd.scale(dd.exact_sum(b.x, -a.x), scale), dd.scale(dd.exact_sum(b.y, -a.y), scale)
    raw_area, state_a, state_b = _integrate(a, b, dx, dy, scale, SPEC)
    area_a, span_a = tl.abs(state_a.area.high) * 0.5, state_a.span * 0.5
    area_b, span_b = tl.abs(state_b.area.high) * 0.5, state_b.span * 0.5

    extent = span_a + span_b + tl.abs(dx.high) + tl.abs(dy.high)
    error = extent * ((a.corners + b.corners) * ROUNDOFF) * tl.minimum(span_a, span_b)
    # There is no more cancellation after this point, so float64 is enough.
    smaller = tl.minimum(area_a, area_b)
    inter_area = tl.where(raw_area + error < smaller, raw_area, smaller)
    if SPEC.mode == "iou":
        denominator = area_a + (area_b - inter_area)
    elif SPEC.mode == "iof":
        denominator = area_a
    else:
        denominator = smaller
    has_area = (area_a > span_a * span_a * ROUNDOFF) & (area_b > span_b * span_b * ROUNDOFF)
    return tl.where(has_area & (raw_area > error), tl.minimum(inter_area / denominator, 1.0), 0.0)


@triton.jit
def _corner(
    box: Box, k: tl.tensor, scale: tl.tensor, KIND: tl.constexpr
) -> tuple[DoubleDouble, DoubleDouble]:
    if KIND == RBOX:
        along, across = corner_signs(k)
        u, v = box.w * scale * along, box.h * scale * across
        x = dd.subtract(dd.exact_product(u, box.cos), dd.exact_product(v, box.sin))
        y = dd.add(dd.exact_product(u, box.sin), dd.exact_product(v, box.cos))
    else:
        x_column, y_column = corner_columns(box, k, KIND)
        x = dd.scale(dd.exact_sum(load_float64(box.numbers, x_column), -box.x), scale)
        y = dd.scale(dd.exact_sum(load_float64(box.numbers, y_column), -box.y), scale)
    return x, y


@triton.jit
def _start(like: tl.tensor) -> Traversal:
    zero = tl.zeros_like(like)
    return Traversal(dd.from_float(zero), dd.from_float(zero), dd.from_float(zero), zero)


@triton.jit
def _advance(
    state: Traversal,
    box: Box,
    step: tl.tensor,
    scale: tl.tensor,
    KIND: tl.constexpr,
) -> tuple[Traversal, DoubleDouble, DoubleDouble]:
    """Move to the next corner. Returns the new state, and the edge's starting x and its slope.

    Step 0 moves to the first corner, along an edge of length 0.
    """
    x, y = _corner(box, wrap(step, box.corners), scale, KIND)
    start_x, start_y = dd.where(step > 0, state.x, x), dd.where(step > 0, state.y, y)
    run, rise = dd.subtract(x, start_x), dd.subtract(y, start_y)
    is_sloped = tl.abs(run.high) > tl.abs(rise.high) * ROUNDOFF * ROUNDOFF
    slope = dd.where(is_sloped, dd.divide(rise, run), dd.from_float(tl.zeros_like(scale)))
    area = dd.add(state.area, dd.subtract(dd.multiply(x, rise), dd.multiply(y, run)))
    return Traversal(x, y, area, state.span + tl.abs(run.high) + tl.abs(rise.high)), start_x, slope


@triton.jit
def _integrate(
    a: Box, b: Box, dx: DoubleDouble, dy: DoubleDouble, scale: tl.tensor, SPEC: tl.constexpr
) -> tuple[tl.tensor, Traversal, Traversal]:
    """The intersection area by the method of `geometry._polygons`, and both final states.

    One pair of loops computes everything, because Triton's compile time grows with the square of
    the code's size.
    """
    total, state_a, state_b = dd.from_float(tl.zeros_like(scale)), _start(scale), _start(scale)
    for k in range(b.corners + 1):
        state_b, b_start, b_slope = _advance(state_b, b, k, scale, SPEC.b_kind)
        bx, by, b_start = dd.add(state_b.x, dx), dd.add(state_b.y, dy), dd.add(b_start, dx)
        state_a = _start(scale)
        for i in range(a.corners + 1):
            state_a, a_start, a_slope = _advance(state_a, a, i, scale, SPEC.a_kind)
            left = dd.maximum(dd.minimum(state_a.x, a_start), dd.minimum(bx, b_start))
            right = dd.minimum(dd.maximum(state_a.x, a_start), dd.maximum(bx, b_start))
            width = dd.subtract(right, left)
            on_a = dd.add(state_a.y, dd.multiply(dd.subtract(left, state_a.x), a_slope))
            on_b = dd.add(by, dd.multiply(dd.subtract(left, bx), b_slope))
            half_change = dd.scale(dd.multiply(dd.subtract(a_slope, b_slope), width), 0.5)
            middle = dd.absolute(dd.add(dd.subtract(on_a, on_b), half_change))
            larger = dd.maximum(middle, dd.absolute(half_change))
            twice_area = dd.multiply(
                width, dd.add(larger, dd.multiply(middle, dd.divide(middle, larger)))
            )
            are_opposite = dd.less(state_a.x, a_start) != dd.less(bx, b_start)
            after = dd.add(total, dd.scale(twice_area, tl.where(are_opposite, -1, 1)))
            total = dd.where((width.high > 0) & (larger.high > 0), after, total)
    return tl.abs(total.high) * 0.25, state_a, state_b
