"""Aligned overlaps with their derivatives, straight from the caller's boxes.

All is in float64, since a launch costs more than the arithmetic. The derivatives follow
`portable.slopes`.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels.boxes import (
    Box,
    columns_of,
    corner,
    read,
    sign,
    signs_of,
    size_of,
)
from obbtool.backends.cuda.kernels.careful import careful_overlap
from obbtool.backends.cuda.kernels.common import HBOX, POLY, QUAD, RBOX, kernel, lanes, wrap


class Pair(NamedTuple):
    scale: tl.tensor
    """It brings the pair to unit size."""
    flush: tl.tensor
    """At that size, a corner nearer than this to an edge's line is on it."""
    is_live: tl.tensor
    """Whether the derivatives may be other than 0."""
    exists: tl.tensor


@kernel
def aligned(
    a_boxes: tl.tensor,
    b_boxes: tl.tensor,
    a_width: tl.int32,
    b_width: tl.int32,
    count: tl.int64,
    out: tl.tensor,
    by_a: tl.tensor,
    by_b: tl.tensor,
    Q: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`by_a` and `by_b` are None if they are not wanted."""
    k, exists = lanes(tl.program_id(0), count, BLOCK)
    a, b = read(a_boxes, k, a_width, Q.a_kind), read(b_boxes, k, b_width, Q.b_kind)
    values = careful_overlap(a, b, exists, Q, SNAPS=True)
    tl.store(out + k, values, mask=exists)

    if by_a is not None or by_b is not None:
        value, size = values.to(tl.float64), size_of(a, Q.a_kind)
        scale = 1 / tl.maximum(size, size_of(b, Q.b_kind))
        area_a = _signed_area(a, scale, Q.a_kind)
        area_b = _signed_area(b, scale, Q.b_kind)
        distance = tl.maximum(tl.abs(a.x), tl.abs(a.y)) * scale
        flush = 32 * (distance * 2.0**-53 + Q.roundoff)
        # How much of each side's area is in the divisor.
        if Q.mode == "iou":
            of_a, of_b, gain = 1, 1, 1 + value
        elif Q.mode == "iof":
            of_a, of_b, gain = 1, 0, 1
        else:
            of_a = (1 + sign(tl.abs(area_b) - tl.abs(area_a))) * 0.5
            of_b, gain = 1 - of_a, 1
        whole = (of_a * tl.abs(area_a) + of_b * tl.abs(area_b)) / gain
        unit, is_live = scale / whole, (value > 0) & (whole > 0)
        by_shared, pair = (
            gain * unit * sign(area_a) * sign(area_b),
            Pair(scale, flush, is_live, exists),
        )
        if by_a is not None:
            by_area = -value * of_a * unit * sign(area_a)
            _store_slopes(by_a + k * a.width, a, b, by_shared, by_area, pair, Q.a_kind, Q.b_kind)
        if by_b is not None:
            by_area = -value * of_b * unit * sign(area_b)
            _store_slopes(by_b + k * b.width, b, a, by_shared, by_area, pair, Q.b_kind, Q.a_kind)


@triton.jit
def _signed_area(box: Box, scale: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    twice = tl.zeros_like(scale)
    for k in range(box.corners):
        x, y = corner(box, k, KIND)
        end_x, end_y = corner(box, wrap(k + 1, box.corners), KIND)
        twice += (x * scale) * (end_y * scale) - (y * scale) * (end_x * scale)
    return twice * 0.5


@triton.jit
def _store_slopes(
    out: tl.tensor,
    box: Box,
    other: Box,
    by_shared: tl.tensor,
    by_area: tl.tensor,
    pair: Pair,
    KIND: tl.constexpr,
    OTHER_KIND: tl.constexpr,
) -> None:
    """The derivatives by `box`. Its last edge is taken first too, since that pulls on corner 0."""
    scale, flush, is_live, exists = pair.scale, pair.flush, pair.is_live, pair.exists
    zero = tl.zeros_like(scale)
    carried_x, carried_y, s0, s1, s2, s3, s4 = zero, zero, zero, zero, zero, zero, zero
    for step in range(box.corners + 1):
        k = wrap(step + box.corners - 1, box.corners)
        x, y = corner(box, k, KIND)
        end_x, end_y = corner(box, wrap(step, box.corners), KIND)
        run, rise = (end_x - x) * scale, (end_y - y) * scale
        start_x, start_y = (box.x - other.x) + x, (box.y - other.y) + y
        to_start, to_end = _inside(start_x, start_y, run, rise, other, scale, flush, OTHER_KIND)
        to_start, to_end = by_shared * to_start + by_area / 2, by_shared * to_end + by_area / 2
        counts = is_live & (step > 0)
        pull_x = tl.where(counts, carried_x + rise * to_start, 0.0)
        pull_y = tl.where(counts, carried_y - run * to_start, 0.0)
        carried_x, carried_y = rise * to_end, -run * to_end
        along, across = signs_of(k)
        if KIND == RBOX:
            s0, s1 = s0 + pull_x, s1 + pull_y
            s2 += (box.cos * pull_x + box.sin * pull_y) * along / 2
            s3 += (box.cos * pull_y - box.sin * pull_x) * across / 2
            s4 += x * pull_y - y * pull_x
        elif KIND == HBOX:
            s0, s2 = s0 + pull_x * (1 - along) / 2, s2 + pull_x * (1 + along) / 2
            s1, s3 = s1 + pull_y * (1 - across) / 2, s3 + pull_y * (1 + across) / 2
        else:
            of_x, of_y = columns_of(box, k, KIND)
            tl.store(out + of_x, pull_x.to(out.dtype.element_ty), mask=exists & (step > 0))
            tl.store(out + of_y, pull_y.to(out.dtype.element_ty), mask=exists & (step > 0))
    if KIND != QUAD and KIND != POLY:
        sums = s0, s1, s2, s3, s4
        for column in tl.static_range(KIND):
            slope = tl.where(is_live, sums[column], 0.0)
            tl.store(out + column, slope.to(out.dtype.element_ty), mask=exists)


@triton.jit
def _inside(
    x: tl.tensor,
    y: tl.tensor,
    run: tl.tensor,
    rise: tl.tensor,
    other: Box,
    scale: tl.tensor,
    flush: tl.tensor,
    KIND: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The part of an edge from (x, y) that is inside `other`, shared between its two ends."""
    square, zero = run * run + rise * rise, tl.zeros_like(scale)
    to_start, to_end, last_across, last_along = zero, zero, zero, zero
    for step in range(other.corners + 1):
        corner_x, corner_y = corner(other, wrap(step, other.corners), KIND)
        dx, dy = (corner_x - x) * scale, (corner_y - y) * scale
        across, along = run * dy - rise * dx, run * dx + rise * dy
        across = tl.where(across * across > flush * flush * square, across, 0.0)
        entering = tl.where(step > 0, sign(last_across) - sign(across), 0)
        at = (along * last_across - last_along * across) / ((last_across - across) * square)
        at = tl.minimum(tl.maximum(tl.where(entering != 0, at, 0.0), 0.0), 1.0)
        to_start += entering * (1 - at) * (1 - at) / 4
        to_end += entering * (1 - at * at) / 4
        last_across, last_along = across, along
    return to_start, to_end
