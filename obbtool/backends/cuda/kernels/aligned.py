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
from obbtool.backends.cuda.kernels.common import HBOX, RBOX, lanes


class Pair(NamedTuple):
    scale: tl.tensor
    """It brings the pair to unit size."""
    flush: tl.tensor
    """At that size, a corner nearer than this to an edge's line is on it."""
    is_live: tl.tensor
    """Whether the derivatives may be other than 0."""
    exists: tl.tensor


@triton.jit(do_not_specialize=["count"])
def aligned(
    a: tl.tensor,
    b: tl.tensor,
    count: tl.int64,
    out: tl.tensor,
    by_a: tl.tensor,
    by_b: tl.tensor,
    Q: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`by_a` and `by_b` are None if they are not wanted."""
    SWAPPED: tl.constexpr = Q.swapped
    k, exists = lanes(tl.program_id(0), count, BLOCK)
    own, other = read(a + k * Q.a_width, Q.a_width), read(b + k * Q.b_width, Q.b_width)
    values = careful_overlap(own, other, exists, Q, SNAPS=True)
    tl.store(out + k, values, mask=exists)

    if by_a is not None or by_b is not None:
        value, size = values.to(tl.float64), size_of(own, Q.a_width, Q.a_corners)
        scale = 1 / tl.maximum(size, size_of(other, Q.b_width, Q.b_corners))
        area_a = _signed_area(own, scale, Q.a_width, Q.a_corners)
        area_b = _signed_area(other, scale, Q.b_width, Q.b_corners)
        distance = tl.maximum(tl.abs(own.x), tl.abs(own.y)) * scale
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
            _store_slopes(by_a + k * Q.a_width, own, other, by_shared, by_area, pair, Q)
        if by_b is not None:
            by_area = -value * of_b * unit * sign(area_b)
            _store_slopes(by_b + k * Q.b_width, other, own, by_shared, by_area, pair, SWAPPED)


@triton.jit
def _signed_area(
    box: Box, scale: tl.tensor, WIDTH: tl.constexpr, CORNERS: tl.constexpr
) -> tl.tensor:
    twice = tl.zeros_like(scale)
    for k in range(CORNERS):
        x, y = corner(box, k, WIDTH)
        end_x, end_y = corner(box, (k + 1) % CORNERS, WIDTH)
        twice += (x * scale) * (end_y * scale) - (y * scale) * (end_x * scale)
    return twice * 0.5


@triton.jit
def _store_slopes(
    out: tl.tensor,
    own: Box,
    other: Box,
    by_shared: tl.tensor,
    by_area: tl.tensor,
    pair: Pair,
    Q: tl.constexpr,
) -> None:
    """`own` is Q's side A. Its last edge is taken first too, since that pulls on corner 0."""
    scale, flush, is_live, exists = pair.scale, pair.flush, pair.is_live, pair.exists
    zero = tl.zeros_like(scale)
    carried_x, carried_y, s0, s1, s2, s3, s4 = zero, zero, zero, zero, zero, zero, zero
    for step in range(Q.a_corners + 1):
        k = (step + Q.a_corners - 1) % Q.a_corners
        x, y = corner(own, k, Q.a_width)
        end_x, end_y = corner(own, step % Q.a_corners, Q.a_width)
        run, rise = (end_x - x) * scale, (end_y - y) * scale
        start_x, start_y = (own.x - other.x) + x, (own.y - other.y) + y
        to_start, to_end = _inside(start_x, start_y, run, rise, other, scale, flush, Q)
        to_start, to_end = by_shared * to_start + by_area / 2, by_shared * to_end + by_area / 2
        counts = is_live & (step > 0)
        pull_x = tl.where(counts, carried_x + rise * to_start, 0.0)
        pull_y = tl.where(counts, carried_y - run * to_start, 0.0)
        carried_x, carried_y = rise * to_end, -run * to_end
        along, across = signs_of(k)
        if Q.a_width == RBOX:
            s0, s1 = s0 + pull_x, s1 + pull_y
            s2 += (own.cos * pull_x + own.sin * pull_y) * along / 2
            s3 += (own.cos * pull_y - own.sin * pull_x) * across / 2
            s4 += x * pull_y - y * pull_x
        elif Q.a_width == HBOX:
            s0, s2 = s0 + pull_x * (1 - along) / 2, s2 + pull_x * (1 + along) / 2
            s1, s3 = s1 + pull_y * (1 - across) / 2, s3 + pull_y * (1 + across) / 2
        else:
            of_x, of_y = columns_of(own, k, Q.a_width)
            tl.store(out + of_x, pull_x.to(out.dtype.element_ty), mask=exists & (step > 0))
            tl.store(out + of_y, pull_y.to(out.dtype.element_ty), mask=exists & (step > 0))
    if Q.a_width <= RBOX:
        sums = s0, s1, s2, s3, s4
        for column in tl.static_range(tl.constexpr(Q.a_width)):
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
    Q: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The part of an edge from (x, y) that is inside Q's side B, shared between its two ends."""
    square, zero = run * run + rise * rise, tl.zeros_like(scale)
    to_start, to_end, last_across, last_along = zero, zero, zero, zero
    for step in range(Q.b_corners + 1):
        corner_x, corner_y = corner(other, step % Q.b_corners, Q.b_width)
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
