"""Numbers of 106 bits, each the unevaluated sum of two float64s.

The error terms survive only in a kernel that is compiled without fused multiply-adds.
"""

from typing import NamedTuple

import triton
import triton.language as tl


class DoubleDouble(NamedTuple):
    high: tl.tensor
    low: tl.tensor


@triton.jit
def from_float(a: tl.tensor) -> DoubleDouble:
    return DoubleDouble(a, tl.zeros_like(a))


@triton.jit
def exact_sum(a: tl.tensor, b: tl.tensor) -> DoubleDouble:
    high = a + b
    part = high - a
    return DoubleDouble(high, (a - (high - part)) + (b - part))


@triton.jit
def _split(a: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Split a number into two numbers of 26 bits each, whose products are exact."""
    shifted = a * tl.full(a.shape, 134217729.0, tl.float64)
    high = shifted - (shifted - a)
    return high, a - high


@triton.jit
def exact_product(a: tl.tensor, b: tl.tensor) -> DoubleDouble:
    high = a * b
    a_high, a_low = _split(a)
    b_high, b_low = _split(b)
    return DoubleDouble(
        high, ((a_high * b_high - high) + a_high * b_low + a_low * b_high) + a_low * b_low
    )


@triton.jit
def _normalise(high: tl.tensor, low: tl.tensor) -> DoubleDouble:
    total = high + low
    return DoubleDouble(total, low - (total - high))


@triton.jit
def add(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Add two numbers. The error is small relative to the operands, but maybe not to the result."""
    highs = exact_sum(a.high, b.high)
    return _normalise(highs.high, highs.low + (a.low + b.low))


@triton.jit
def scale(a: DoubleDouble, factor: tl.tensor) -> DoubleDouble:
    """Multiply by 0 or by a power of two, of either sign."""
    return DoubleDouble(a.high * factor, a.low * factor)


@triton.jit
def subtract(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Subtract accurately even under cancellation, since a steep slope may multiply the result."""
    highs, lows = exact_sum(a.high, -b.high), exact_sum(a.low, -b.low)
    first = exact_sum(highs.high, highs.low + lows.high)
    return _normalise(first.high, first.low + lows.low)


@triton.jit
def multiply(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    product = exact_product(a.high, b.high)
    return _normalise(product.high, product.low + (a.high * b.low + a.low * b.high))


@triton.jit
def divide(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    first = a.high / b.high
    product = exact_product(first, b.high)
    return _normalise(
        first, ((a.high - product.high) - product.low + (a.low - first * b.low)) / b.high
    )


@triton.jit
def less(a: DoubleDouble, b: DoubleDouble) -> tl.tensor:
    return (a.high < b.high) | ((a.high == b.high) & (a.low < b.low))


@triton.jit
def where(condition: tl.tensor, a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    return DoubleDouble(tl.where(condition, a.high, b.high), tl.where(condition, a.low, b.low))


@triton.jit
def minimum(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    return where(less(a, b), a, b)


@triton.jit
def maximum(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    return where(less(a, b), b, a)


@triton.jit
def absolute(a: DoubleDouble) -> DoubleDouble:
    return where(a.high < 0, DoubleDouble(-a.high, -a.low), a)
