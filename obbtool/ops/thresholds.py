"""When an overlap counts as reaching a threshold.

Each function gives a cutoff, which the overlap must be strictly above.
"""

import math
from numbers import Integral, Real

import numpy as np
from numpy.typing import DTypeLike

from obbtool.errors import ObbError, quoted

TIE = 1e-9
"""A float64 overlap this near a threshold equals it, so that exact halves fall the same way on
every backend."""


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


def above(threshold: float, precision: DTypeLike) -> float:
    """The cutoff for overlaps strictly above the threshold."""
    return threshold + TIE if np.dtype(precision) == np.float64 else threshold


def at_least(threshold: float, precision: DTypeLike) -> float:
    """The cutoff for overlaps that reach the threshold."""
    if np.dtype(precision) == np.float64:
        return threshold - TIE
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))
