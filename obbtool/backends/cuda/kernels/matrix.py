"""Overlap matrices, in three launches and without a wait.

A program holds a few boxes of one side in its lanes, and walks along a strip of the other side,
skipping the boxes that meet none. The lanes lie along the columns, unless the matrix is too narrow.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels.boxes import read
from obbtool.backends.cuda.kernels.careful import careful_overlap
from obbtool.backends.cuda.kernels.common import DOUBTFUL, anywhere, lanes
from obbtool.backends.cuda.kernels.geometry import overlap
from obbtool.backends.cuda.kernels.shapes import (
    AREA,
    bounds_intersect,
    describe,
    load,
    load_bounds,
    store,
    stored_corner,
)


@triton.jit(do_not_specialize=["n", "m"])
def prepare(
    held_boxes: tl.tensor,
    n: tl.int64,
    held_fields: tl.tensor,
    walked_boxes: tl.tensor,
    m: tl.int64,
    walked_fields: tl.tensor,
    Q: tl.constexpr,
    FIELDS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The first programs take the `n` held boxes, which are Q's side A, and the rest the others.

    Each of those has its `FIELDS` together, so that a step needs only one address.
    """
    program, of_held = tl.program_id(0), tl.cdiv(n, BLOCK)
    if program < of_held:
        k, exists = lanes(program, n, BLOCK)
        own = describe(read(held_boxes + k * Q.a_width, Q.a_width), Q.a_width, Q.a_corners, Q)
        store(held_fields + k, n, own, exists, Q.a_width, Q.a_corners, Q)
    else:
        k, exists = lanes(program - of_held, m, BLOCK)
        other = describe(read(walked_boxes + k * Q.b_width, Q.b_width), Q.b_width, Q.b_corners, Q)
        store(walked_fields + k * FIELDS, 1, other, exists, Q.b_width, Q.b_corners, Q)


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
    own, exists = lanes(program % across, held, LANES)
    if HOLDS_A:
        place, stride = own * walked + first, 1
    else:
        place, stride = first * held + own, held
    return Strip(
        (batch * held + own)[None, :],
        exists[None, :],
        batch * walked + first,
        tl.minimum(length, walked - first).to(tl.int32),
        (out + batch * held * walked + place)[None, :],
        stride,
    )


@triton.jit
def _steps(strip: Strip, step: tl.tensor, STEPS: tl.constexpr) -> tl.tensor:
    """Steps past the end repeat the last, and store the same value again."""
    steps = step + tl.arange(0, STEPS)[:, None]
    if STEPS > 1:
        steps = tl.minimum(steps, strip.length - 1)
    return steps


@triton.jit(do_not_specialize=["batches", "held", "walked", "length"])
def matrix(
    held_fields: tl.tensor,
    walked_fields: tl.tensor,
    out: tl.tensor,
    doubts: tl.tensor,
    batches: tl.int64,
    FIELDS: tl.constexpr,
    held: tl.int64,
    walked: tl.int64,
    length: tl.int64,
    Q: tl.constexpr,
    HOLDS_A: tl.constexpr,
    LANES: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """Fill the matrices, and flag each strip that has a DOUBTFUL pair."""
    strip, n = _strip(out, held, walked, length, HOLDS_A, LANES), batches * held
    own = load(held_fields + strip.held, n, load_bounds(held_fields + strip.held, n), Q)
    has_doubt = tl.zeros((STEPS, LANES), tl.int1)
    for step in range(0, strip.length, STEPS):
        steps = _steps(strip, step, STEPS)
        fields = walked_fields + strip.first * FIELDS + steps * FIELDS
        bounds = load_bounds(fields, 1)
        # 0, or NaN for a bad box. An area that could overflow is stored as 0.
        values = own.area * 0 + tl.load(fields + AREA) * 0
        if anywhere(bounds_intersect(own.bounds, bounds)):
            other = load(fields, 1, bounds, Q)
            if HOLDS_A:
                values += overlap(own, other, stored_corner, Q)
            else:
                values += overlap(other, own, stored_corner, Q)
            has_doubt |= values == DOUBTFUL
        tl.store(strip.out + steps * strip.stride, values, mask=strip.exists)
    tl.store(doubts + tl.program_id(0), anywhere(has_doubt))


@triton.jit(do_not_specialize=["held", "walked", "length"])
def settle(
    held_boxes: tl.tensor,
    walked_boxes: tl.tensor,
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
        for step in range(0, strip.length, STEPS):
            steps = _steps(strip, step, STEPS)
            places = strip.out + steps * strip.stride
            is_doubtful = tl.load(places, mask=strip.exists, other=0.0) == DOUBTFUL
            if anywhere(is_doubtful):
                if HOLDS_A:
                    a = held_boxes + strip.held * Q.a_width
                    b = walked_boxes + (strip.first + steps) * Q.b_width
                else:
                    a = walked_boxes + (strip.first + steps) * Q.a_width
                    b = held_boxes + strip.held * Q.b_width
                values = careful_overlap(read(a, Q.a_width), read(b, Q.b_width), is_doubtful, Q)
                tl.store(places, values, mask=is_doubtful)
