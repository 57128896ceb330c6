"""What every kernel is told at compile time, and how it finds its items."""

from dataclasses import dataclass

import triton
import triton.language as tl

from obbtool.backends.portable import shapes

UPRIGHT, ROTATED = tl.constexpr(shapes.UPRIGHT), tl.constexpr(shapes.ROTATED)
DOUBTFUL = tl.constexpr(shapes.DOUBTFUL)
HBOX, RBOX, QUAD = tl.constexpr(4), tl.constexpr(5), tl.constexpr(8)
"""The widths of those kinds."""


@dataclass(frozen=True)
class Question:
    """Which overlap is asked for, of boxes with how many numbers, and in what precision."""

    a_width: int
    b_width: int
    mode: str
    precision: str

    @property
    def form(self) -> int:
        return shapes.form_of(self.a_width, self.b_width)

    @property
    def a_corners(self) -> int:
        return shapes.corners_of(self.a_width)

    @property
    def b_corners(self) -> int:
        return shapes.corners_of(self.b_width)

    @property
    def roundings(self) -> float:
        return shapes.roundings(self.form, self.a_corners + self.b_corners)

    @property
    def roundoff(self) -> float:
        return shapes.PRECISIONS[self.precision].roundoff

    @property
    def tolerance(self) -> float:
        return shapes.PRECISIONS[self.precision].tolerance

    @property
    def largest(self) -> float:
        return shapes.PRECISIONS[self.precision].largest

    @property
    def swapped(self) -> "Question":
        """With the sides' widths exchanged."""
        return Question(self.b_width, self.a_width, self.mode, self.precision)

    @property
    def careful(self) -> "Question":
        """The same in float64. Upright boxes keep their precision, to equal Paddle bit for bit."""
        precision = self.precision if self.form == shapes.UPRIGHT else "float64"
        return Question(self.a_width, self.b_width, self.mode, precision)


@triton.jit
def lanes(block: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The item indices of a block, clamped to the last item, and a mask of those in range."""
    items = block.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return tl.minimum(items, count - 1), items < count


@triton.jit
def anywhere(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) > 0


@triton.jit
def nan_like(values: tl.tensor) -> tl.tensor:
    return tl.full(values.shape, float("nan"), values.dtype)
