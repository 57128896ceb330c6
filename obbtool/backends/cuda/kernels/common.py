"""Helpers for all kernels: their decorator, their compile-time constants, and indexing."""

from collections.abc import Callable
from functools import cache
from inspect import signature
from typing import Any, NamedTuple

import triton
import triton.language as tl

from obbtool.backends.portable import shapes
from obbtool.core import progress

AXIS_ALIGNED, ROTATED = tl.constexpr(shapes.AXIS_ALIGNED), tl.constexpr(shapes.ROTATED)
UNCERTAIN = tl.constexpr(shapes.UNCERTAIN)
HBOX, RBOX, QUAD, POLY = tl.constexpr(4), tl.constexpr(5), tl.constexpr(8), tl.constexpr(0)
"""The kinds of box. Each value is the row's width, but a polygon's width is given at run time."""
_COMPILING = "cuda: compiling kernels on first use takes a few seconds. Later runs reuse them."


def kernel(function: Callable[..., None]) -> Any:
    """Apply `triton.jit` to a function that the host launches, without specialising its variables.

    Triton would otherwise recompile it for counts with different divisors, and for tensors with
    different alignments, such as slices. `Launcher` needs the constants to come last, and each
    integer to be annotated with its type.
    """

    def announce_and_name(specialisation: object) -> str:
        """Triton calls this only when it compiles, and not when the kernel is cached on disk."""
        progress.announce(_COMPILING)
        return function.__name__

    parameters = signature(function).parameters.values()
    variables = [each.name for each in parameters if each.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=variables, repr=announce_and_name)


class OverlapSpec(NamedTuple):
    """Which overlap a kernel computes, for which kinds of box, and in which precision.

    Triton keys its disk cache by the `repr`, and passes JSON to its hooks. So every value that a
    kernel reads is a plain field, and never a property.
    """

    a_kind: int
    b_kind: int
    form: int
    mode: str
    error_factor: float
    """The value of `portable.shapes.error_factor` for two boxes with four corners each."""
    roundoff: float
    tolerance: float
    largest: float
    precise: "OverlapSpec | None"
    """The spec of the slow path. It uses float64, except that hboxes keep Paddle's precision."""


def kind_of(width: int) -> int:
    return width if width in (HBOX.value, RBOX.value, QUAD.value) else POLY.value


@cache
def overlap_spec(a_width: int, b_width: int, mode: str, precision: str) -> OverlapSpec:
    form = shapes.form_of(a_width, b_width)
    common = kind_of(a_width), kind_of(b_width), form, mode, shapes.error_factor(form, corners=8)
    wider = precision if form == shapes.AXIS_ALIGNED else "float64"
    precise = OverlapSpec(*common, *shapes.PRECISIONS[wider], precise=None)
    return OverlapSpec(*common, *shapes.PRECISIONS[precision], precise=precise)


@triton.jit
def width_of(width: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    """The width of a row. It is a constant if the kind fixes it, so that loops can be unrolled."""
    return width if KIND == POLY else KIND


@triton.jit
def corners_of(width: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    return width // 2 if KIND == POLY else 4


@triton.jit
def wrap(k: tl.tensor, corners: tl.tensor) -> tl.tensor:
    """`k % corners` for k below `2 * corners`, without a slow division."""
    return k - corners * (k >= corners)


@triton.jit
def lanes(block: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The item indices of a block, clamped to the last item, and a mask of those in range."""
    items = block.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return tl.minimum(items, count - 1), items < count


@triton.jit
def any_lane(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) > 0


@triton.jit
def nan_like(values: tl.tensor) -> tl.tensor:
    return tl.full(values.shape, float("nan"), values.dtype)
