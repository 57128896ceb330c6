"""Numbers of 106 bits, each the unevaluated sum of two float64s.

The error terms survive only in a kernel that is compiled without fused multiply-adds.
"""

from typing import NamedTuple

import triton
import triton.language as tl


class Wide(NamedTuple):
    high: tl.tensor
    low: tl.tensor


@triton.jit
def of(a: tl.tensor) -> Wide:
    return Wide(a, tl.zeros_like(a))


@triton.jit
def exact_sum(a: tl.tensor, b: tl.tensor) -> Wide:
    high = a + b
    part = high - a
    return Wide(high, (a - (high - part)) + (b - part))


@triton.jit
def _halves(a: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Two numbers of 26 bits each, whose products are exact."""
    spread = a * tl.full(a.shape, 134217729.0, tl.float64)
    high = spread - (spread - a)
    return high, a - high


@triton.jit
def exact_product(a: tl.tensor, b: tl.tensor) -> Wide:
    high = a * b
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    return Wide(high, ((a_high * b_high - high) + a_high * b_low + a_low * b_high) + a_low * b_low)


@triton.jit
def _normalised(high: tl.tensor, low: tl.tensor) -> Wide:
    total = high + low
    return Wide(total, low - (total - high))


@triton.jit
def add(a: Wide, b: Wide) -> Wide:
    """Its error is small beside the operands, if not beside the result."""
    highs = exact_sum(a.high, b.high)
    return _normalised(highs.high, highs.low + (a.low + b.low))


@triton.jit
def scaled(a: Wide, factor: tl.tensor) -> Wide:
    """By 0 or a power of two, of either sign."""
    return Wide(a.high * factor, a.low * factor)


@triton.jit
def subtract(a: Wide, b: Wide) -> Wide:
    """Accurate however nearly the two cancel, since a steep slope may multiply the result."""
    highs, lows = exact_sum(a.high, -b.high), exact_sum(a.low, -b.low)
    first = exact_sum(highs.high, highs.low + lows.high)
    return _normalised(first.high, first.low + lows.low)


@triton.jit
def multiply(a: Wide, b: Wide) -> Wide:
    product = exact_product(a.high, b.high)
    return _normalised(product.high, product.low + (a.high * b.low + a.low * b.high))


@triton.jit
def divide(a: Wide, b: Wide) -> Wide:
    first = a.high / b.high
    back = exact_product(first, b.high)
    return _normalised(first, ((a.high - back.high) - back.low + (a.low - first * b.low)) / b.high)


@triton.jit
def less(a: Wide, b: Wide) -> tl.tensor:
    return (a.high < b.high) | ((a.high == b.high) & (a.low < b.low))


@triton.jit
def where(condition: tl.tensor, a: Wide, b: Wide) -> Wide:
    return Wide(tl.where(condition, a.high, b.high), tl.where(condition, a.low, b.low))


@triton.jit
def least(a: Wide, b: Wide) -> Wide:
    return where(less(a, b), a, b)


@triton.jit
def greatest(a: Wide, b: Wide) -> Wide:
    return where(less(a, b), b, a)


@triton.jit
def magnitude(a: Wide) -> Wide:
    return where(a.high < 0, Wide(-a.high, -a.low), a)
