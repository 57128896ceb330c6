"""Read the input boxes in float64, validate them, and untangle self-crossing quads."""

from typing import NamedTuple

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels.common import HBOX, QUAD, RBOX, corners_of, width_of
from obbtool.core.validation import MAX_MAGNITUDE

MAX_MAGNITUDE = tl.constexpr(MAX_MAGNITUDE)


class Box(NamedTuple):
    """One box in each lane. Fields that do not apply to its kind are 0."""

    numbers: tl.tensor
    """A pointer to the box's row."""
    width: tl.tensor
    corners: tl.tensor
    """How many numbers and corners the box has. These are the same in all lanes."""
    x: tl.tensor
    y: tl.tensor
    """The box's first two numbers. Its corners are relative to this point."""
    w: tl.tensor
    h: tl.tensor
    """Half the width and half the height of an rbox."""
    cos: tl.tensor
    sin: tl.tensor
    swap: tl.tensor
    """The first of the two corners that change places in a self-crossing quad."""


@triton.jit
def load_float64(numbers: tl.tensor, k: tl.tensor) -> tl.tensor:
    return tl.load(numbers + k).to(tl.float64)


@triton.jit
def read(boxes: tl.tensor, rows: tl.tensor, width: tl.tensor, KIND: tl.constexpr) -> Box:
    numbers = boxes + rows * width_of(width, KIND)
    x, y = load_float64(numbers, 0), load_float64(numbers, 1)
    zero, swap = tl.zeros_like(x), tl.zeros(x.shape, tl.int32)
    w, h, cos, sin = zero, zero, zero, zero
    if KIND == RBOX:
        w, h, angle = (
            load_float64(numbers, 2) * 0.5,
            load_float64(numbers, 3) * 0.5,
            load_float64(numbers, 4),
        )
        cos, sin = tl.cos(angle), tl.sin(angle)
    if KIND == QUAD:
        # A self-crossing quad turns left at two neighbouring corners, and right at the other two.
        t0, t1, t2, t3 = (
            _turn_sign(numbers, 0),
            _turn_sign(numbers, 1),
            _turn_sign(numbers, 2),
            _turn_sign(numbers, 3),
        )
        swap = tl.where((t0 * t1 < 0) & (t2 * t3 < 0), 1, swap)
        swap = tl.where((t1 * t2 < 0) & (t3 * t0 < 0), 2, swap)
    return Box(numbers, width_of(width, KIND), corners_of(width, KIND), x, y, w, h, cos, sin, swap)


@triton.jit
def _turn_sign(quads: tl.tensor, K: tl.constexpr) -> tl.tensor:
    """The direction in which the outline turns at corner K: 1, -1, or 0 if it goes straight."""
    x, y = load_float64(quads, 2 * K), load_float64(quads, 2 * K + 1)
    before, after = quads + (2 * K + 6) % 8, quads + (2 * K + 2) % 8
    turn = (x - load_float64(before, 0)) * (load_float64(after, 1) - y)
    return sign(turn - (y - load_float64(before, 1)) * (load_float64(after, 0) - x))


@triton.jit
def sign(values: tl.tensor) -> tl.tensor:
    return (values > 0).to(tl.int32) - (values < 0).to(tl.int32)


@triton.jit
def is_bad(numbers: tl.tensor, width: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    """Whether a box has NaN, too large a number or a negative side, as in `checking.are_valid`."""
    is_good = tl.abs(load_float64(numbers, 0)) <= MAX_MAGNITUDE
    for k in range(1, width):
        is_good &= tl.abs(load_float64(numbers, k)) <= MAX_MAGNITUDE
    if KIND == HBOX:
        is_good &= tl.load(numbers) <= tl.load(numbers + 2)
        is_good &= tl.load(numbers + 1) <= tl.load(numbers + 3)
    if KIND == RBOX:
        is_good &= (tl.load(numbers + 2) >= 0) & (tl.load(numbers + 3) >= 0)
    return ~is_good


@triton.jit
def corner_columns(box: Box, k: tl.tensor, KIND: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The columns that hold the x and the y of corner k. Not for an rbox."""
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
def corner_signs(k: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The signs of corner k's offset from an rbox's centre, along its width and its height."""
    return ((k + 1) & 2) - 1, (k & 2) - 1


@triton.jit
def corner(box: Box, k: tl.tensor, KIND: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    if KIND == RBOX:
        along, across = corner_signs(k)
        u, v = box.w * along, box.h * across
        x, y = u * box.cos - v * box.sin, u * box.sin + v * box.cos
    else:
        x_column, y_column = corner_columns(box, k, KIND)
        x, y = (
            load_float64(box.numbers, x_column) - box.x,
            load_float64(box.numbers, y_column) - box.y,
        )
    return x, y


@triton.jit
def size_of(box: Box, KIND: tl.constexpr) -> tl.tensor:
    """The largest absolute coordinate of any corner, relative to the box's first two numbers."""
    size = tl.zeros_like(box.x)
    for k in range(box.corners):
        x, y = corner(box, k, KIND)
        size = tl.maximum(size, tl.maximum(tl.abs(x), tl.abs(y)))
    return size
