"""Overlap matrices: one kernel prepares the boxes, one fills the matrix, and one is the slow path.

A program holds a few boxes of one side in its lanes, and walks along a strip of the other side. The
lanes lie along the columns, unless the matrix is too narrow.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels.boxes import read
from obbtool.backends.cuda.kernels.careful import careful_overlap
from obbtool.backends.cuda.kernels.common import DOUBTFUL, anywhere, corners_of, kernel, lanes
from obbtool.backends.cuda.kernels.geometry import overlap
from obbtool.backends.cuda.kernels.shapes import (
    Bounds,
    describe,
    load,
    load_bounds,
    store,
    stored_corner,
)

BAD, DOUBTS = tl.constexpr(0), tl.constexpr(1)
"""The two counters: of the strips that have a bad box, and of those that have a DOUBTFUL pair."""


@kernel
def prepare(
    held_boxes: tl.tensor,
    n: tl.int64,
    held_width: tl.int32,
    held_fields: tl.tensor,
    walked_boxes: tl.tensor,
    m: tl.int64,
    walked_width: tl.int32,
    walked_fields: tl.tensor,
    field_count: tl.int32,
    counters: tl.tensor,
    Q: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The first programs take the `n` held boxes, which are Q's side A, and the rest the others.

    Each walked box has its fields together, so that a step needs only one address.
    """
    program, held_programs = tl.program_id(0), tl.cdiv(n, BLOCK)
    if program < held_programs:
        k, exists = lanes(program, n, BLOCK)
        held = describe(read(held_boxes, k, held_width, Q.a_kind), Q.a_kind, Q)
        store(held_fields + k, n, held, exists, Q.a_kind, Q)
    else:
        k, exists = lanes(program - held_programs, m, BLOCK)
        walked = describe(read(walked_boxes, k, walked_width, Q.b_kind), Q.b_kind, Q)
        store(walked_fields + k * field_count, 1, walked, exists, Q.b_kind, Q)
    if program == 0:
        tl.store(counters + tl.arange(0, 2), 0)


class Strip(NamedTuple):
    """One program's part. Boxes are numbered through all the matrices of the batch."""

    held: tl.tensor
    exists: tl.tensor
    first: tl.tensor
    length: tl.tensor
    """The boxes that it walks along."""
    out: tl.tensor
    """The overlaps of the held boxes with the first of those."""
    stride: tl.tensor


@triton.jit
def _strip(
    out: tl.tensor,
    held: tl.tensor,
    walked: tl.tensor,
    length: tl.tensor,
    HOLDS_A: tl.constexpr,
    LANES: tl.constexpr,
) -> Strip:
    """`held` and `walked` count each side's boxes in one matrix."""
    program, across, along = tl.program_id(0), tl.cdiv(held, LANES), tl.cdiv(walked, length)
    batch, first = program // across // along, program // across % along * length
    k, exists = lanes(program % across, held, LANES)
    if HOLDS_A:
        place, stride = k * walked + first, 1
    else:
        place, stride = first * held + k, held
    return Strip(
        (batch * held + k)[None, :],
        exists[None, :],
        batch * walked + first,
        tl.minimum(length, walked - first).to(tl.int32),
        (out + batch * held * walked + place)[None, :],
        stride,
    )


@triton.jit
def _are_apart(a: Bounds, b: Bounds) -> tl.tensor:
    """False for a bad box, whose bounds are NaN."""
    return (a.left >= b.right) | (b.left >= a.right) | (a.top >= b.bottom) | (b.top >= a.bottom)


@triton.jit
def _lowest_bit(masks: tl.tensor) -> tl.tensor:
    """The position of each mask's lowest bit, read from a float's exponent; 0 if it has none."""
    exponents = (masks & -masks).to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 0xFF
    return tl.maximum(exponents - 127, 0)


@kernel
def matrix(
    held_fields: tl.tensor,
    walked_fields: tl.tensor,
    field_count: tl.int32,
    batches: tl.int64,
    counters: tl.tensor,
    a_width: tl.int32,
    b_width: tl.int32,
    out: tl.tensor,
    doubts: tl.tensor,
    held: tl.int64,
    walked: tl.int64,
    length: tl.int64,
    Q: tl.constexpr,
    HOLDS_A: tl.constexpr,
    LANES: tl.constexpr,
    STEPS: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    """Fill the matrices, and flag each strip that has a DOUBTFUL pair.

    Each lane looks AHEAD for the boxes that its own may overlap, and then visits only those. That
    loop of loads has no branch, so their latencies overlap.
    """
    strip, n = _strip(out, held, walked, length, HOLDS_A, LANES), batches * held
    a_corners, b_corners = corners_of(a_width, Q.a_kind), corners_of(b_width, Q.b_kind)
    box = load(held_fields + strip.held, n, a_corners if HOLDS_A else b_corners, Q)
    walked_fields += strip.first * field_count
    has_doubt, has_bad = tl.zeros((STEPS, LANES), tl.int1), tl.zeros((STEPS, LANES), tl.int1)
    for start in range(0, strip.length, AHEAD * STEPS):
        first = start + tl.arange(0, STEPS)[:, None]
        # Bit k of these masks stands for the box at `first + k * STEPS`.
        near = tl.zeros((STEPS, LANES), tl.int32)
        for k in range(AHEAD):
            ahead = tl.minimum(first + (AHEAD - 1 - k) * STEPS, strip.length - 1)
            bounds = load_bounds(walked_fields + ahead * field_count, 1)
            near = 2 * near + tl.where(_are_apart(box.bounds, bounds), 0, 1)
        remaining = tl.minimum(tl.cdiv(strip.length - first, STEPS), AHEAD)
        wanted = tl.where(strip.exists, (1 << remaining.to(tl.int64)) - 1, 0).to(tl.int32)
        zeros, pending = wanted & ~near, wanted & near

        if anywhere(zeros != 0):
            places = strip.out + first * strip.stride
            for k in range(AHEAD):
                tl.store(places, 0.0, mask=zeros & (1 << k) != 0)
                places += STEPS * strip.stride
        while anywhere(pending != 0):
            visited = tl.minimum(first + _lowest_bit(pending) * STEPS, strip.length - 1)
            other = load(
                walked_fields + visited * field_count, 1, b_corners if HOLDS_A else a_corners, Q
            )
            if HOLDS_A:
                values = overlap(box, other, stored_corner, Q)
            else:
                values = overlap(other, box, stored_corner, Q)
            # This adds NaN for a bad box. An area that could overflow is stored as 0.
            values += (box.area + other.area) * 0
            tl.store(strip.out + visited * strip.stride, values, mask=pending != 0)
            has_doubt |= (pending != 0) & (values == DOUBTFUL)
            has_bad |= values != values
            pending &= pending - 1

    tl.store(doubts + tl.program_id(0), anywhere(has_doubt))
    if anywhere(has_doubt):
        tl.atomic_add(counters + DOUBTS, 1, sem="relaxed")
    if anywhere(has_bad):
        tl.atomic_add(counters + BAD, 1, sem="relaxed")


@kernel
def settle(
    a: tl.tensor,
    b: tl.tensor,
    a_width: tl.int32,
    b_width: tl.int32,
    out: tl.tensor,
    doubts: tl.tensor,
    held: tl.int64,
    walked: tl.int64,
    length: tl.int64,
    Q: tl.constexpr,
    HOLDS_A: tl.constexpr,
    LANES: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """Redo the DOUBTFUL pairs. It is apart from `matrix`, which would pay for its registers."""
    if tl.load(doubts + tl.program_id(0)):
        strip = _strip(out, held, walked, length, HOLDS_A, LANES)
        for start in range(0, strip.length, STEPS):
            steps = tl.minimum(start + tl.arange(0, STEPS)[:, None], strip.length - 1)
            places = strip.out + steps * strip.stride
            is_doubtful = tl.load(places, mask=strip.exists, other=0.0) == DOUBTFUL
            if anywhere(is_doubtful):
                box_a = read(a, strip.held if HOLDS_A else strip.first + steps, a_width, Q.a_kind)
                box_b = read(b, strip.first + steps if HOLDS_A else strip.held, b_width, Q.b_kind)
                values = careful_overlap(box_a, box_b, is_doubtful, Q)
                tl.store(places, values, mask=is_doubtful)
