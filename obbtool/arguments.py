"""Checks of plain arguments. Each returns the value, or raises an error that names it."""

import math
from numbers import Integral, Real
from typing import Any

from numpy.typing import NDArray

from obbtool.errors import ObbError, quoted


def as_number(value: object, name: str) -> float:
    """Any real number but NaN."""
    if not isinstance(value, Real) or math.isnan(value):
        raise ObbError(f"{name} is {quoted(value)}, but must be a number.")
    return float(value)


def as_threshold(value: object, name: str) -> float:
    """A threshold for overlaps. One above 1 is most likely a percentage."""
    if (threshold := as_number(value, name)) > 1:
        raise ObbError(f"{name} is {threshold:g}, but overlaps run from 0 to 1.")
    return threshold


def as_positive(value: object, name: str) -> float:
    """A finite number above 0."""
    if not 0 < (number := as_number(value, name)) < math.inf:
        raise ObbError(f"{name} is {number:g}, but must be finite and above 0.")
    return number


def as_limit(value: object, name: str) -> int:
    """A count, or -1 for no limit."""
    if not isinstance(value, Integral) or value < -1:
        raise ObbError(f"{name} is {quoted(value)}. Give a count, or -1 for no limit.")
    return int(value)


def one_each(values: NDArray[Any], count: int, name: str) -> NDArray[Any]:
    """Return the array if it has one value for each of `count` boxes."""
    if values.shape != (count,):
        raise ObbError(
            f"{name}: shape {tuple(values.shape)} should be ({count},), one for each box."
        )
    return values
