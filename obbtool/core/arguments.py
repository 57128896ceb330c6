"""Checks of a function's arguments.

Each `as_` function returns the value, or raises an `OptionError` that names the option: as a flag
on the command line, and as a keyword in Python.
"""

import math
import os
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from obbtool.core.errors import ObbError, OptionError, option_name, quote

FilePath = str | os.PathLike[str]


def as_number(value: object, name: str) -> float:
    """Accept any real number except NaN."""
    if not isinstance(value, Real) or value != value:  # torch cannot compile `isnan`.
        raise OptionError(f"{option_name(name)} is {quote(value)}, but must be a number.")
    return float(value)


def as_positive(value: object, name: str) -> float:
    """Accept a finite number above 0."""
    if not 0 < (number := as_number(value, name)) < math.inf:
        raise OptionError(f"{option_name(name)} is {number:g}, but must be finite and above 0.")
    return number


def as_non_negative(value: object, name: str) -> float:
    """Accept 0 or any larger number, including infinity."""
    if (number := as_number(value, name)) < 0:
        raise OptionError(f"{option_name(name)} is {number:g}, but must not be negative.")
    return number


def as_in_range(value: object, name: str, low: float, high: float) -> float:
    """Accept a number from `low` to `high`, including both."""
    if not low <= (number := as_number(value, name)) <= high:
        raise OptionError(
            f"{option_name(name)} is {number:g}, but must be from {low:g} to {high:g}."
        )
    return number


def as_threshold(value: object, name: str) -> float:
    """Accept an overlap threshold of at most 1. A larger one is probably a percentage."""
    if (threshold := as_number(value, name)) > 1:
        raise OptionError(
            f"{option_name(name)} is {threshold:g}, but an overlap threshold must be from 0 to 1."
        )
    return threshold


def as_count(value: object, name: str, minimum: int = 0, maximum: float = math.inf) -> int:
    """Accept a whole number from `minimum` to `maximum`, including both."""
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        span = f"from {minimum} up" if maximum == math.inf else f"from {minimum} to {maximum:,}"
        raise OptionError(
            f"{option_name(name)} is {quote(value)}, but must be a whole number {span}."
        )
    return int(value)


def as_limit(value: object, name: str) -> int:
    """Accept a count, or -1 for no limit."""
    if not isinstance(value, Integral) or value < -1:
        raise OptionError(
            f"{option_name(name)} is {quote(value)}. Give a count, or -1 for no limit."
        )
    return int(value)


def as_width_height(value: Any, name: str) -> tuple[float, float]:
    """Accept a width and a height above 0, or one number for both."""
    if np.size(value) not in (1, 2):
        raise OptionError(
            f"{option_name(name)} is {quote(value)}. Give (width, height), or one number for both."
        )
    width, height = (as_positive(side, name) for side in np.resize(value, 2).tolist())
    return width, height


def check_one_per_box(values: NDArray[Any], count: int, name: str) -> NDArray[Any]:
    """Return the array if it has one value for each of `count` boxes, or raise an error."""
    if values.shape != (count,):
        raise ObbError(
            f"{name}: the array has the shape {tuple(values.shape)}, but must have the shape "
            f"({count},), with one value for each box."
        )
    return values


def split_keywords(keywords: Mapping[str, Any], *groups: Collection[str]) -> list[Any]:
    """Split a call's `**keywords` into one dict for each group of names.

    A keyword that is in no group raises the same `TypeError` as an unknown keyword in Python.
    """
    for keyword in keywords:
        if not any(keyword in group for group in groups):
            raise TypeError(f"got an unexpected keyword argument {keyword!r}")
    return [{key: value for key, value in keywords.items() if key in group} for group in groups]


def is_path(value: object) -> bool:
    """Whether the value is a path, or a list of one or more paths."""
    paths = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(path, str | os.PathLike) for path in paths)
