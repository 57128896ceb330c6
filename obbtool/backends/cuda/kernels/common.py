"""How a kernel is declared, what it is told at compile time, and how it finds its items."""

from collections.abc import Callable
from functools import cache
from inspect import signature
from typing import Any, NamedTuple

import triton
import triton.language as tl

from obbtool.backends.portable import shapes
from obbtool.core import progress

UPRIGHT, ROTATED = tl.constexpr(shapes.UPRIGHT), tl.constexpr(shapes.ROTATED)
DOUBTFUL = tl.constexpr(shapes.DOUBTFUL)
HBOX, RBOX, QUAD, POLY = tl.constexpr(4), tl.constexpr(5), tl.constexpr(8), tl.constexpr(0)
"""The kinds of box. Each is its width, except that a polygon's width is given at run time."""
_COMPILING = "cuda: compiling kernels on first use takes a few seconds. Later runs reuse them."


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit` for a function that the host launches.

    Triton would otherwise compile it again for counts that differ in their divisors, and for
    tensors that differ in their alignment, as slices do. `Launcher` needs the constants to come
    last, and each integer to be annotated with its type.
    """

    def announce_and_name(specialisation: object) -> str:
        """Triton asks for the name only when it compiles, and not if the kernel is on disk."""
        progress.announce(_COMPILING)
        return function.__name__

    parameters = signature(function).parameters.values()
    variables = [each.name for each in parameters if each.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=variables, repr=announce_and_name)


class Question(NamedTuple):
    """Which overlap is asked for, of which kinds of box, and in what precision.

    Triton keys its disk cache by the `repr`, and passes JSON to its hooks. So every value that a
    kernel reads is a plain field, and never a property.
    """

    a_kind: int
    b_kind: int
    form: int
    mode: str
    roundings: float
    """For boxes of four corners."""
    roundoff: float
    tolerance: float
    largest: float
    careful: "Question | None"
    """What the slow path asks: float64, except that hboxes keep Paddle's precision."""


def kind_of(width: int) -> int:
    return width if width in (HBOX.value, RBOX.value, QUAD.value) else POLY.value


@cache
def question(a_width: int, b_width: int, mode: str, precision: str) -> Question:
    form = shapes.form_of(a_width, b_width)
    asked = kind_of(a_width), kind_of(b_width), form, mode, shapes.roundings(form, corners=8)
    wider = precision if form == shapes.UPRIGHT else "float64"
    careful = Question(*asked, *shapes.PRECISIONS[wider], careful=None)
    return Question(*asked, *shapes.PRECISIONS[precision], careful=careful)


@triton.jit
def width_of(width: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    """A constant wherever the kind tells it, so that the compiler can unroll loops."""
    return width if KIND == POLY else KIND


@triton.jit
def corners_of(width: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    return width // 2 if KIND == POLY else 4


@triton.jit
def wrap(k: tl.tensor, corners: tl.tensor) -> tl.tensor:
    """`k % corners` for a k within two laps, without a slow division."""
    return k - corners * (k >= corners)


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
