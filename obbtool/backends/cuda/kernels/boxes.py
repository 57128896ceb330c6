"""Boxes as the caller gave them: read in float64, checked, and untangled."""

from typing import NamedTuple

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels.common import HBOX, QUAD, RBOX, corners_of, width_of
from obbtool.core.validation import MAX_MAGNITUDE

MAX_MAGNITUDE = tl.constexpr(MAX_MAGNITUDE)


class Box(NamedTuple):
    """A box in each lane. What does not apply to its kind is 0."""

    numbers: tl.tensor
    """Where its row begins."""
    width: tl.tensor
    corners: tl.tensor
    """How many numbers and corners it has. These are the same in all lanes."""
    x: tl.tensor
    y: tl.tensor
    """Its first two numbers, from which its corners are measured."""
    w: tl.tensor
    h: tl.tensor
    """Half of an rbox's sides."""
    cos: tl.tensor
    sin: tl.tensor
    swap: tl.tensor
    """The first of the two corners that change places in a self-crossing quad."""


@triton.jit
def number(numbers: tl.tensor, k: tl.tensor) -> tl.tensor:
    return tl.load(numbers + k).to(tl.float64)


@triton.jit
def read(boxes: tl.tensor, rows: tl.tensor, width: tl.tensor, KIND: tl.constexpr) -> Box:
    numbers = boxes + rows * width_of(width, KIND)
    x, y = number(numbers, 0), number(numbers, 1)
    zero, swap = tl.zeros_like(x), tl.zeros(x.shape, tl.int32)
    w, h, cos, sin = zero, zero, zero, zero
    if KIND == RBOX:
        w, h, angle = number(numbers, 2) * 0.5, number(numbers, 3) * 0.5, number(numbers, 4)
        cos, sin = tl.cos(angle), tl.sin(angle)
    if KIND == QUAD:
        # A bow tie turns each way twice, at neighbouring corners.
        t0, t1, t2, t3 = _turn(numbers, 0), _turn(numbers, 1), _turn(numbers, 2), _turn(numbers, 3)
        swap = tl.where((t0 * t1 < 0) & (t2 * t3 < 0), 1, swap)
        swap = tl.where((t1 * t2 < 0) & (t3 * t0 < 0), 2, swap)
    return Box(numbers, width_of(width, KIND), corners_of(width, KIND), x, y, w, h, cos, sin, swap)


@triton.jit
def _turn(quads: tl.tensor, K: tl.constexpr) -> tl.tensor:
    """1 or -1 for the way that the outline turns at a corner, or 0."""
    x, y = number(quads, 2 * K), number(quads, 2 * K + 1)
    before, after = quads + (2 * K + 6) % 8, quads + (2 * K + 2) % 8
    turn = (x - number(before, 0)) * (number(after, 1) - y)
    return sign(turn - (y - number(before, 1)) * (number(after, 0) - x))


@triton.jit
def sign(values: tl.tensor) -> tl.tensor:
    return (values > 0).to(tl.int32) - (values < 0).to(tl.int32)


@triton.jit
def is_bad(numbers: tl.tensor, width: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    """As `checking.are_valid`."""
    is_good = tl.abs(number(numbers, 0)) <= MAX_MAGNITUDE
    for k in range(1, width):
        is_good &= tl.abs(number(numbers, k)) <= MAX_MAGNITUDE
    if KIND == HBOX:
        is_good &= tl.load(numbers) <= tl.load(numbers + 2)
        is_good &= tl.load(numbers + 1) <= tl.load(numbers + 3)
    if KIND == RBOX:
        is_good &= (tl.load(numbers + 2) >= 0) & (tl.load(numbers + 3) >= 0)
    return ~is_good


@triton.jit
def columns_of(box: Box, k: tl.tensor, KIND: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Which of its numbers are the x and the y of corner k, for any kind but an rbox."""
    if KIND == HBOX:
        x, y = (k + 1) & 2, (k & 2) + 1
    elif KIND == QUAD:
        is_swapped = (box.swap > 0) & ((k == box.swap) | (k == box.swap + 1))
        x = 2 * tl.where(is_swapped, 2 * box.swap + 1 - k, k)
        y = x + 1
    else:
        x, y = 2 * k, 2 * k + 1
    return x, y


@triton.jit
def signs_of(k: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """On which side of its centre an rbox's corner k lies: along it, and across it."""
    return ((k + 1) & 2) - 1, (k & 2) - 1


@triton.jit
def corner(box: Box, k: tl.tensor, KIND: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    if KIND == RBOX:
        along, across = signs_of(k)
        u, v = box.w * along, box.h * across
        x, y = u * box.cos - v * box.sin, u * box.sin + v * box.cos
    else:
        of_x, of_y = columns_of(box, k, KIND)
        x, y = number(box.numbers, of_x) - box.x, number(box.numbers, of_y) - box.y
    return x, y


@triton.jit
def size_of(box: Box, KIND: tl.constexpr) -> tl.tensor:
    """The largest coordinate of any corner."""
    size = tl.zeros_like(box.x)
    for k in range(box.corners):
        x, y = corner(box, k, KIND)
        size = tl.maximum(size, tl.maximum(tl.abs(x), tl.abs(y)))
    return size
