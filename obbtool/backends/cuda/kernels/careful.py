"""The slow path, as the C++ core has it: float64, and double-double where that is not enough."""

from typing import NamedTuple

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels import double_double as dd
from obbtool.backends.cuda.kernels.boxes import (
    Box,
    columns_of,
    corner,
    number,
    signs_of,
    size_of,
)
from obbtool.backends.cuda.kernels.common import DOUBTFUL, RBOX, anywhere, nan_like, wrap
from obbtool.backends.cuda.kernels.double_double import Wide
from obbtool.backends.cuda.kernels.geometry import intersection, ratio
from obbtool.backends.cuda.kernels.shapes import bounds_intersect, describe

ROUNDOFF = tl.constexpr(2.0**-104)


class Walk(NamedTuple):
    """The corner that a walk round an outline has reached, and twice the area and span so far."""

    x: Wide
    y: Wide
    area: Wide
    span: tl.tensor


@triton.jit
def careful_overlap(
    a: Box, b: Box, wanted: tl.tensor, Q: tl.constexpr, SNAPS: tl.constexpr = False
) -> tl.tensor:
    """In the precision of the input, with NaN for a bad box. Only the `wanted` pairs are right.

    With `SNAPS`, boxes that touch to within that precision give 0, as they do in a matrix.
    """
    CAREFUL: tl.constexpr = Q.careful
    shape_a, shape_b = describe(a, Q.a_kind, CAREFUL), describe(b, Q.b_kind, CAREFUL)
    measured = intersection(shape_a, shape_b, corner, CAREFUL)
    values = ratio(measured, shape_a, shape_b, CAREFUL)
    if SNAPS:
        snapped = ratio(measured, shape_a, shape_b, Q)
        values = tl.where(snapped == DOUBTFUL, values, snapped)
    values = tl.where(bounds_intersect(shape_a.bounds, shape_b.bounds), values, 0.0)
    is_doubtful = (values == DOUBTFUL) & wanted
    if anywhere(is_doubtful):
        values = tl.where(is_doubtful, _wide_overlap(a, b, Q).to(values.dtype), values)
    is_bad = (shape_a.area != shape_a.area) | (shape_b.area != shape_b.area)
    return tl.where(is_bad, nan_like(values), values).to(a.numbers.dtype.element_ty)


@triton.jit
def _wide_overlap(a: Box, b: Box, Q: tl.constexpr) -> tl.tensor:
    size = tl.maximum(size_of(a, Q.a_kind), size_of(b, Q.b_kind))
    # A power of two that brings the pair to about unit size, where no product underflows.
    scale = ((0x7FE - (size.to(tl.int64, bitcast=True) >> 52)) << 52).to(tl.float64, bitcast=True)
    dx, dy = dd.scaled(dd.exact_sum(b.x, -a.x), scale), dd.scaled(dd.exact_sum(b.y, -a.y), scale)
    measured, walk_a, walk_b = _integrate(a, b, dx, dy, scale, Q)
    area_a, span_a = tl.abs(walk_a.area.high) * 0.5, walk_a.span * 0.5
    area_b, span_b = tl.abs(walk_b.area.high) * 0.5, walk_b.span * 0.5

    extent = span_a + span_b + tl.abs(dx.high) + tl.abs(dy.high)
    error = extent * ((a.corners + b.corners) * ROUNDOFF) * tl.minimum(span_a, span_b)
    # The areas no longer cancel, so from here on float64 will do.
    smaller = tl.minimum(area_a, area_b)
    shared = tl.where(measured + error < smaller, measured, smaller)
    if Q.mode == "iou":
        whole = area_a + (area_b - shared)
    elif Q.mode == "iof":
        whole = area_a
    else:
        whole = smaller
    is_solid = (area_a > span_a * span_a * ROUNDOFF) & (area_b > span_b * span_b * ROUNDOFF)
    return tl.where(is_solid & (measured > error), tl.minimum(shared / whole, 1.0), 0.0)


@triton.jit
def _corner(box: Box, k: tl.tensor, scale: tl.tensor, KIND: tl.constexpr) -> tuple[Wide, Wide]:
    if KIND == RBOX:
        along, across = signs_of(k)
        u, v = box.w * scale * along, box.h * scale * across
        x = dd.subtract(dd.exact_product(u, box.cos), dd.exact_product(v, box.sin))
        y = dd.add(dd.exact_product(u, box.sin), dd.exact_product(v, box.cos))
    else:
        of_x, of_y = columns_of(box, k, KIND)
        x = dd.scaled(dd.exact_sum(number(box.numbers, of_x), -box.x), scale)
        y = dd.scaled(dd.exact_sum(number(box.numbers, of_y), -box.y), scale)
    return x, y


@triton.jit
def _start(like: tl.tensor) -> Walk:
    zero = tl.zeros_like(like)
    return Walk(dd.of(zero), dd.of(zero), dd.of(zero), zero)


@triton.jit
def _advance(
    walk: Walk,
    box: Box,
    step: tl.tensor,
    scale: tl.tensor,
    KIND: tl.constexpr,
) -> tuple[Walk, Wide, Wide]:
    """The walk one corner on; and the x at which that edge starts, and its slope.

    Step 0 only reaches the first corner, by an edge of no length.
    """
    x, y = _corner(box, wrap(step, box.corners), scale, KIND)
    start_x, start_y = dd.where(step > 0, walk.x, x), dd.where(step > 0, walk.y, y)
    run, rise = dd.subtract(x, start_x), dd.subtract(y, start_y)
    is_sloped = tl.abs(run.high) > tl.abs(rise.high) * ROUNDOFF * ROUNDOFF
    slope = dd.where(is_sloped, dd.divide(rise, run), dd.of(tl.zeros_like(scale)))
    area = dd.add(walk.area, dd.subtract(dd.multiply(x, rise), dd.multiply(y, run)))
    return Walk(x, y, area, walk.span + tl.abs(run.high) + tl.abs(rise.high)), start_x, slope


@triton.jit
def _integrate(
    a: Box, b: Box, dx: Wide, dy: Wide, scale: tl.tensor, Q: tl.constexpr
) -> tuple[tl.tensor, Walk, Walk]:
    """The intersection as `geometry._polygons` has it, and the finished walks.

    One pair of loops does it all, since Triton's time to compile grows with the square of the code.
    """
    total, walk_a, walk_b = dd.of(tl.zeros_like(scale)), _start(scale), _start(scale)
    for k in range(b.corners + 1):
        walk_b, b_start, b_slope = _advance(walk_b, b, k, scale, Q.b_kind)
        bx, by, b_start = dd.add(walk_b.x, dx), dd.add(walk_b.y, dy), dd.add(b_start, dx)
        walk_a = _start(scale)
        for i in range(a.corners + 1):
            walk_a, a_start, a_slope = _advance(walk_a, a, i, scale, Q.a_kind)
            left = dd.greatest(dd.least(walk_a.x, a_start), dd.least(bx, b_start))
            right = dd.least(dd.greatest(walk_a.x, a_start), dd.greatest(bx, b_start))
            width = dd.subtract(right, left)
            on_a = dd.add(walk_a.y, dd.multiply(dd.subtract(left, walk_a.x), a_slope))
            on_b = dd.add(by, dd.multiply(dd.subtract(left, bx), b_slope))
            swing = dd.scaled(dd.multiply(dd.subtract(a_slope, b_slope), width), 0.5)
            middle = dd.magnitude(dd.add(dd.subtract(on_a, on_b), swing))
            reach = dd.greatest(middle, dd.magnitude(swing))
            twice = dd.multiply(width, dd.add(reach, dd.multiply(middle, dd.divide(middle, reach))))
            are_opposed = dd.less(walk_a.x, a_start) != dd.less(bx, b_start)
            after = dd.add(total, dd.scaled(twice, tl.where(are_opposed, -1, 1)))
            total = dd.where((width.high > 0) & (reach.high > 0), after, total)
    return tl.abs(total.high) * 0.25, walk_a, walk_b
