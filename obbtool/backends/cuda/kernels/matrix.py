"""Overlap matrices: one kernel prepares the boxes, one fills the matrix, and one is the slow path.

A program keeps a few boxes of one side in its lanes (the lane boxes), and loops over a strip of the
other side (the loop boxes). The lane boxes are the columns, unless the matrix is too narrow.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels.boxes import read
from obbtool.backends.cuda.kernels.common import UNCERTAIN, any_lane, corners_of, kernel, lanes
from obbtool.backends.cuda.kernels.geometry import overlap
from obbtool.backends.cuda.kernels.high_precision import precise_overlap
from obbtool.backends.cuda.kernels.shapes import (
    Bounds,
    load,
    load_bounds,
    prepare_shape,
    store,
    stored_corner,
)

BAD_STRIPS, UNCERTAIN_STRIPS = tl.constexpr(0), tl.constexpr(1)
"""The two counters: strips that have a bad box, and strips that have an UNCERTAIN pair."""


@kernel
def prepare(
    lane_boxes: tl.tensor,
    n: tl.int64,
    lane_width: tl.int32,
    lane_fields: tl.tensor,
    loop_boxes: tl.tensor,
    m: tl.int64,
    loop_width: tl.int32,
    loop_fields: tl.tensor,
    field_count: tl.int32,
    counters: tl.tensor,
    SPEC: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Prepare both sides. The first programs take the `n` lane boxes, which are SPEC's side A.

    The other programs take the loop boxes. The fields of a loop box are stored together, so that
    each step of the loop needs only one address.
    """
    program, lane_programs = tl.program_id(0), tl.cdiv(n, BLOCK)
    if program < lane_programs:
        k, in_range = lanes(program, n, BLOCK)
        lane_shape = prepare_shape(read(lane_boxes, k, lane_width, SPEC.a_kind), SPEC.a_kind, SPEC)
        store(lane_fields + k, n, lane_shape, in_range, SPEC.a_kind, SPEC)
    else:
        k, in_range = lanes(program - lane_programs, m, BLOCK)
        loop_shape = prepare_shape(read(loop_boxes, k, loop_width, SPEC.b_kind), SPEC.b_kind, SPEC)
        store(loop_fields + k * field_count, 1, loop_shape, in_range, SPEC.b_kind, SPEC)
    if program == 0:
        tl.store(counters + tl.arange(0, 2), 0)


class Strip(NamedTuple):
    """The part of a matrix that one program computes. Boxes are numbered across the whole batch."""

    lane_rows: tl.tensor
    in_range: tl.tensor
    first: tl.tensor
    length: tl.tensor
    """The range of loop boxes."""
    out: tl.tensor
    """Pointers to the overlaps of the lane boxes with the first loop box."""
    stride: tl.tensor


@triton.jit
def _strip(
    out: tl.tensor,
    lane_count: tl.tensor,
    loop_count: tl.tensor,
    length: tl.tensor,
    A_IN_LANES: tl.constexpr,
    LANES: tl.constexpr,
) -> Strip:
    """This program's strip. `lane_count` and `loop_count` are the sizes of one matrix."""
    program, across, along = (
        tl.program_id(0),
        tl.cdiv(lane_count, LANES),
        tl.cdiv(loop_count, length),
    )
    batch, first = program // across // along, program // across % along * length
    k, in_range = lanes(program % across, lane_count, LANES)
    if A_IN_LANES:
        offset, stride = k * loop_count + first, 1
    else:
        offset, stride = first * lane_count + k, lane_count
    return Strip(
        (batch * lane_count + k)[None, :],
        in_range[None, :],
        batch * loop_count + first,
        tl.minimum(length, loop_count - first).to(tl.int32),
        (out + batch * lane_count * loop_count + offset)[None, :],
        stride,
    )


@triton.jit
def _are_disjoint(a: Bounds, b: Bounds) -> tl.tensor:
    """Whether two bounding boxes are disjoint. False for a bad box, whose bounds are NaN."""
    return (a.left >= b.right) | (b.left >= a.right) | (a.top >= b.bottom) | (b.top >= a.bottom)


@triton.jit
def _lowest_bit(masks: tl.tensor) -> tl.tensor:
    """The position of each mask's lowest bit, read from a float's exponent; 0 if it has none."""
    exponents = (masks & -masks).to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 0xFF
    return tl.maximum(exponents - 127, 0)


@kernel
def matrix(
    lane_fields: tl.tensor,
    loop_fields: tl.tensor,
    field_count: tl.int32,
    batches: tl.int64,
    counters: tl.tensor,
    a_width: tl.int32,
    b_width: tl.int32,
    out: tl.tensor,
    uncertain: tl.tensor,
    lane_count: tl.int64,
    loop_count: tl.int64,
    length: tl.int64,
    SPEC: tl.constexpr,
    A_IN_LANES: tl.constexpr,
    LANES: tl.constexpr,
    STEPS: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    """Fill the matrices, and flag each strip that has an UNCERTAIN pair.

    Each lane first tests the bounds of the next AHEAD boxes, and then visits only those that its
    box may overlap. That loop of loads has no branch, so their latencies overlap.
    """
    strip, n = _strip(out, lane_count, loop_count, length, A_IN_LANES, LANES), batches * lane_count
    a_corners, b_corners = corners_of(a_width, SPEC.a_kind), corners_of(b_width, SPEC.b_kind)
    box = load(lane_fields + strip.lane_rows, n, a_corners if A_IN_LANES else b_corners, SPEC)
    loop_fields += strip.first * field_count
    has_uncertain, has_bad = tl.zeros((STEPS, LANES), tl.int1), tl.zeros((STEPS, LANES), tl.int1)
    for start in range(0, strip.length, AHEAD * STEPS):
        first = start + tl.arange(0, STEPS)[:, None]
        # Bit k of these masks stands for the box at `first + k * STEPS`.
        near = tl.zeros((STEPS, LANES), tl.int32)
        for k in range(AHEAD):
            ahead = tl.minimum(first + (AHEAD - 1 - k) * STEPS, strip.length - 1)
            bounds = load_bounds(loop_fields + ahead * field_count, 1)
            near = 2 * near + tl.where(_are_disjoint(box.bounds, bounds), 0, 1)
        remaining = tl.minimum(tl.cdiv(strip.length - first, STEPS), AHEAD)
        wanted = tl.where(strip.in_range, (1 << remaining.to(tl.int64)) - 1, 0).to(tl.int32)
        zeros, pending = wanted & ~near, wanted & near

        if any_lane(zeros != 0):
            pointers = strip.out + first * strip.stride
            for k in range(AHEAD):
                tl.store(pointers, 0.0, mask=zeros & (1 << k) != 0)
                pointers += STEPS * strip.stride
        while any_lane(pending != 0):
            visited = tl.minimum(first + _lowest_bit(pending) * STEPS, strip.length - 1)
            other = load(
                loop_fields + visited * field_count, 1, b_corners if A_IN_LANES else a_corners, SPEC
            )
            if A_IN_LANES:
                values = overlap(box, other, stored_corner, SPEC)
            else:
                values = overlap(other, box, stored_corner, SPEC)
            # This adds NaN for a bad box. An area that could overflow is stored as 0.
            values += (box.area + other.area) * 0
            tl.store(strip.out + visited * strip.stride, values, mask=pending != 0)
            has_uncertain |= (pending != 0) & (values == UNCERTAIN)
            has_bad |= values != values
            pending &= pending - 1

    tl.store(uncertain + tl.program_id(0), any_lane(has_uncertain))
    if any_lane(has_uncertain):
        tl.atomic_add(counters + UNCERTAIN_STRIPS, 1, sem="relaxed")
    if any_lane(has_bad):
        tl.atomic_add(counters + BAD_STRIPS, 1, sem="relaxed")


@kernel
def recompute_uncertain(
    a: tl.tensor,
    b: tl.tensor,
    a_width: tl.int32,
    b_width: tl.int32,
    out: tl.tensor,
    uncertain: tl.tensor,
    lane_count: tl.int64,
    loop_count: tl.int64,
    length: tl.int64,
    SPEC: tl.constexpr,
    A_IN_LANES: tl.constexpr,
    LANES: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """Recompute the UNCERTAIN pairs. Inside `matrix`, this would use up too many registers."""
    if tl.load(uncertain + tl.program_id(0)):
        strip = _strip(out, lane_count, loop_count, length, A_IN_LANES, LANES)
        for start in range(0, strip.length, STEPS):
            steps = tl.minimum(start + tl.arange(0, STEPS)[:, None], strip.length - 1)
            pointers = strip.out + steps * strip.stride
            is_uncertain = tl.load(pointers, mask=strip.in_range, other=0.0) == UNCERTAIN
            if any_lane(is_uncertain):
                box_a = read(
                    a, strip.lane_rows if A_IN_LANES else strip.first + steps, a_width, SPEC.a_kind
                )
                box_b = read(
                    b, strip.first + steps if A_IN_LANES else strip.lane_rows, b_width, SPEC.b_kind
                )
                values = precise_overlap(box_a, box_b, is_uncertain, SPEC)
                tl.store(pointers, values, mask=is_uncertain)
