"""Rounding numbers: to a number of decimals, and to a narrower dtype."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.core.arguments import as_count
from obbtool.core.arrays import (
    Array,
    Floats,
    Indices,
    as_array,
    cast,
    dtype_name,
    is_tensor,
    namespace,
    to_compute_type,
    to_device_of,
    to_numpy,
)
from obbtool.core.boxes import Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, RowLocator

MAX_DECIMALS = 308
"""Ten to any higher power is infinite in float64."""
PRECISIONS = ("float16", "float32", "float64")
TYPES = (*PRECISIONS, "bfloat16", "int32")
"""The dtypes that an array can be rounded in."""


def round_decimals(x: ArrayLike, decimals: int = 0) -> Array:
    """Round to a number of decimals, and keep the dtype. Ties go to the even number.

    float16, bfloat16 and float32 are scaled, rounded and scaled back in float32, as `torch.round`
    does. So a step that overflows gives infinity, and `decimals` beyond ±38 gives NaN. float64
    follows `numpy.round`. Integers are rounded exactly, and one that overflows is an error.

    Parameters
    ----------
    x : array_like or Tensor
        Numbers, in any shape.
    decimals : int, default 0
        The number of decimals to keep. A negative number rounds to tens, hundreds and so on.

        It must be from -308 to 308.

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
    decimals = as_count(decimals, "decimals", -MAX_DECIMALS, MAX_DECIMALS)
    array = as_array(x, "x")
    if "int" in dtype_name(array):
        return _round_integers(array, decimals)
    with np.errstate(all="ignore"):
        return cast(_round_floats(to_compute_type(array), decimals), array.dtype)


def round_to_write(values: NDArray[Any], decimals: int | None, as_text: bool) -> NDArray[Any]:
    """Round values for output, unless `decimals` is None. It is an error if one overflows."""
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


def as_type(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Cast to a dtype, refusing values that it cannot hold. bfloat16 is stored as float32."""
    if dtype.startswith("int"):
        limits = np.iinfo(dtype)
        fits = (limits.min <= values) & (values <= limits.max) & (values == np.floor(values))
        if not fits.all():
            raise ObbError(
                f"{values[~fits][0]} cannot be stored as {dtype}, because it is not a whole "
                "number or is out of range. Use a floating-point type."
            )
        return values.astype(dtype)
    precision = dtype.replace("bfloat16", "float32")
    floats = _narrow(values, precision, lambda row: f"row {row + 1}")
    return nearest_bfloat16(floats) if dtype == "bfloat16" else floats


def in_precision(detections: Detections, precision: str) -> Detections:
    """Round boxes and scores to a precision, to simulate a device that uses it.

    float16 values are then stored as float32.
    """

    def convert(values: Floats, locate: RowLocator) -> Floats:
        converted: Floats = to_compute_type(_narrow(values, precision, locate))
        return converted

    def convert_boxes(rows: Indices, boxes: Boxes) -> Boxes:
        return boxes.with_numbers(convert(boxes.numbers, detections.origins.locator(rows)))

    scores, locate = detections.scores, detections.origins.locate
    return replace(
        detections,
        geometry=detections.geometry.map(convert_boxes),
        scores=None if scores is None else convert(scores, locate),
    )


def _round_floats(values: Array, decimals: int) -> Array:
    xp = namespace(values)
    # NumPy multiplies repeatedly, which differs from 10.0**n in the last bit if n is over 22.
    power = math.prod([10.0] * abs(decimals), start=1.0)
    # An array, since torch divides by a Python scalar by multiplying by its reciprocal.
    unit = to_device_of(np.array(power, dtype_name(values)), values)
    return xp.round(values * unit) / unit if decimals >= 0 else xp.round(values / unit) * unit


def _round_integers(values: Array, decimals: int) -> Array:
    if decimals >= 0 or not math.prod(values.shape):
        return values.clone() if is_tensor(values) else values.copy()
    dtype, unit = dtype_name(values), 10**-decimals
    limits, flat = np.iinfo(dtype), values.reshape(-1)
    fits_int64 = unit <= 10**18 and limits.max < 2**63
    integers = cast(flat, "int64") if fits_int64 else to_numpy(flat).astype(object)
    units, twice_remainder = integers // unit, integers % unit * 2
    units += (twice_remainder > unit) | (twice_remainder == unit) & (units % 2 == 1)
    for position in units.argmin(), units.argmax():
        if not limits.min <= (result := int(units[position]) * unit) <= limits.max:
            raise ObbError(
                f"{int(integers[position])} rounds to {result}, which {dtype} cannot hold. "
                "Use a wider type."
            )
    return to_device_of(cast(units * unit, dtype), values).reshape(values.shape)


def _narrow(values: NDArray[Any], precision: str, locate: RowLocator) -> NDArray[Any]:
    """Cast to a float dtype. A value that overflows it is an error."""
    with np.errstate(over="ignore"):
        result = values.astype(precision, copy=False)
    if (overflowed := np.isinf(result) & np.isfinite(values)).any():
        place = np.argwhere(np.atleast_1d(overflowed))[0]
        raise ObbError(
            f"{locate(place[0])}: {values[overflowed][0]:g} is too large for {precision}, whose "
            f"maximum is {np.finfo(precision).max:g}. Choose a wider type."
        )
    return result
