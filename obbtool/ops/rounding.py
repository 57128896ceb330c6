"""Rounding to decimals, half to even."""

from __future__ import annotations

import math
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.core.arrays import (
    Array,
    Floats,
    Indices,
    as_array,
    cast,
    is_tensor,
    namespace,
    to_compute_type,
    to_device_of,
    to_numpy,
    type_name,
)
from obbtool.core.boxes import Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import Locate, ObbError, quoted

# JOINED from ops.rounding: Rounding to decimals, half to even.


MAX_DECIMALS = 308
"""Ten to any higher power is infinite in float64."""


def round_decimals(x: ArrayLike, decimals: int = 0) -> Array:
    """Round half to even, keeping the type.

    float16, bfloat16 and float32 are scaled, rounded and scaled back in float32, as by
    `torch.round`: a step that overflows gives infinity, and 39 decimals or more either way give
    NaN. float64 follows `numpy.round`. Integers are exact, and one that overflows is an error.

    Parameters
    ----------
    x : array_like or Tensor
        Numbers, in any shape.
    decimals : int, default 0
        How many decimals to keep. Negative ones round to tens, hundreds and so on.

    Returns
    -------
    ndarray or Tensor

    Examples
    --------
    >>> round_decimals([0.125, 0.375, 2.5], 2)
    array([0.12, 0.38, 2.5 ])
    >>> round_decimals([150, 250, 251], -2)
    array([200, 200, 300])
    """
    if not isinstance(decimals, Integral):
        raise ObbError(f"decimals is {quoted(decimals)}, but must be a whole number.")
    array = as_array(x, "x")
    if "int" in type_name(array):
        return _round_integers(array, int(decimals))
    with np.errstate(all="ignore"):
        return cast(_round_floats(to_compute_type(array), int(decimals)), array.dtype)


def round_to_write(values: NDArray[Any], decimals: int | None, as_text: bool) -> NDArray[Any]:
    """Round values for output, refusing to make one infinite or NaN. None means no rounding."""
    if decimals is None:
        return values
    rounded = np.asarray(round_decimals(values, decimals))
    if (broken := np.isfinite(values) & ~np.isfinite(rounded)).any():
        raise ObbError(
            f"rounding {values[broken][0]:g} to {decimals} decimals gives {rounded[broken][0]} in "
            f"{values.dtype}. Ask for a number of decimals nearer to 0."
        )
    if as_text and rounded.dtype.kind == "f" and rounded.itemsize < 8:
        # float32's nearest to 0.1 would be printed as 0.10000000149011612.
        return np.asarray(round_decimals(rounded.astype(np.float64), decimals))
    return rounded


def nearest_bfloat16(values: NDArray[Any]) -> NDArray[np.float32]:
    """The nearest bfloat16 values, ties to even, held in float32.

    >>> nearest_bfloat16(np.array([257, 259, 0.1])).tolist()
    [256.0, 260.0, 0.10009765625]
    """
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
        bits = single.reshape(-1).view(np.uint32)
        nearest = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
    return np.where(np.isnan(single), single, nearest.reshape(single.shape))


def _round_floats(values: Array, decimals: int) -> Array:
    xp = namespace(values)
    # NumPy reaches a power by multiplying, which differs from 10.0**n in the last bit past 22.
    power = math.prod([10.0] * min(abs(decimals), MAX_DECIMALS + 1), start=1.0)
    # An array, since torch divides by a Python scalar by multiplying by its reciprocal.
    unit = to_device_of(np.array(power, type_name(values)), values)
    return xp.round(values * unit) / unit if decimals >= 0 else xp.round(values / unit) * unit


def _round_integers(values: Array, decimals: int) -> Array:
    if decimals < -MAX_DECIMALS:
        raise ObbError(f"decimals is {decimals}, but integers allow no less than -{MAX_DECIMALS}.")
    if decimals >= 0 or not math.prod(values.shape):
        return values.clone() if is_tensor(values) else values.copy()
    dtype, unit = type_name(values), 10**-decimals
    limits, flat = np.iinfo(dtype), values.reshape(-1)
    fits_int64 = unit <= 10**18 and limits.max < 2**63
    wide = cast(flat, "int64") if fits_int64 else to_numpy(flat).astype(object)
    units, twice_the_rest = wide // unit, wide % unit * 2
    units += (twice_the_rest > unit) | (twice_the_rest == unit) & (units % 2 == 1)
    for position in units.argmin(), units.argmax():
        if not limits.min <= (result := int(units[position]) * unit) <= limits.max:
            raise ObbError(
                f"{int(wide[position])} rounds to {result}, which {dtype} cannot hold. Use a wider "
                "type."
            )
    return to_device_of(cast(units * unit, dtype), values).reshape(values.shape)


# JOINED from ops.precision: Convert input to a narrower dtype, to simulate a lower-precision
# device.


PRECISIONS = ("float16", "float32", "float64")
TYPES = (*PRECISIONS, "bfloat16", "int32")


def narrowed(values: NDArray[Any], precision: str, locate: Locate) -> NDArray[Any]:
    """Cast to a float dtype. A value that overflows it is an error."""
    with np.errstate(over="ignore"):
        result = values.astype(precision, copy=False)
    if (overflowed := np.isinf(result) & np.isfinite(values)).any():
        place = np.argwhere(np.atleast_1d(overflowed))[0]
        raise ObbError(
            f"{locate(place[0])}: {values[overflowed][0]:g} is too large for {precision}, which "
            f"ends at {np.finfo(precision).max:g}. Choose a wider type."
        )
    return result


def as_type(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Cast to a dtype, refusing values that it cannot hold. bfloat16 is stored as float32."""
    if dtype.startswith("int"):
        limits = np.iinfo(dtype)
        fits = (limits.min <= values) & (values <= limits.max) & (values == np.floor(values))
        if not fits.all():
            raise ObbError(f"{values[~fits][0]} is not a whole number that {dtype} can hold.")
        return values.astype(dtype)
    precision = dtype.replace("bfloat16", "float32")
    floats = narrowed(values, precision, lambda row: f"row {row + 1}")
    return nearest_bfloat16(floats) if dtype == "bfloat16" else floats


def in_precision(detections: Detections, precision: str) -> Detections:
    """Round boxes and scores to a precision. float16 values are then stored as float32."""

    def convert(values: Floats, locate: Locate) -> Floats:
        converted: Floats = to_compute_type(narrowed(values, precision, locate))
        return converted

    def convert_boxes(rows: Indices, boxes: Boxes) -> Boxes:
        return boxes.with_numbers(convert(boxes.numbers, detections.origins.locator(rows)))

    scores, locate = detections.scores, detections.origins.locate
    return replace(
        detections,
        geometry=detections.geometry.map(convert_boxes),
        scores=None if scores is None else convert(scores, locate),
    )
