"""Convert input to a narrower dtype, to simulate a lower-precision device."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from obbtool.core.arrays import Floats, Indices, to_compute_type
from obbtool.core.boxes import Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import Locate, ObbError
from obbtool.ops.rounding import nearest_bfloat16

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
