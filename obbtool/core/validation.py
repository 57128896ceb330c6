"""Converting a caller's arrays to `Boxes`, and checking their values.

These are separate steps. Converting only looks at the shape. Checking reads every number, and so
has to wait for a GPU.
"""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from obbtool.core.arrays import (
    Array,
    Floats,
    as_array,
    detach,
    ignore_float_errors,
    is_bounding_boxes,
    is_tensor,
    namespace,
    to_compute_type,
    to_numpy,
)
from obbtool.core.boxes import KINDS, MAX_CORNERS, POLY, RBOX, Boxes, BoxKind, default_kind
from obbtool.core.conventions import as_box_array, convert_angles
from obbtool.core.errors import ObbError, RowLocator, one_of

MAX_MAGNITUDE = 1e100
"""The limit on a box's numbers, which ensures that their products cannot overflow."""
_COMPUTE_TYPES = (np.dtype(np.float64), np.dtype(np.float32))


def as_floats(values: ArrayLike, name: str) -> Floats:
    """Convert to a NumPy array: float32 for floats of up to 32 bits, and otherwise float64."""
    return to_numpy(to_compute_type(as_array(values, name)))


def has_corner_axis(array: Array) -> bool:
    """Whether the shape is [..., K, 2]. No kind of box has two numbers."""
    return bool(array.ndim > 1 and array.shape[-1] == 2 and 3 <= array.shape[-2] <= MAX_CORNERS)


def flatten_corners(array: Array) -> tuple[Array, BoxKind | None]:
    """Reshape [..., K, 2] to [..., 2K]. Also return the kind that the shape implies, if any."""
    if not has_corner_axis(array):
        return array, default_kind(int(array.shape[-1])) if array.ndim else None
    width = 2 * operator.index(array.shape[-2])
    return array.reshape(*array.shape[:-2], width), default_kind(width) or POLY


class Batch(NamedTuple):
    """Boxes flattened to [N, width], and the leading dimensions that they had before."""

    boxes: Boxes
    leading: tuple[int, ...]

    def stacked(self) -> Array:
        """Return the numbers in the shape [*leading, width]."""
        numbers = self.boxes.numbers
        return (
            numbers if len(self.leading) == 1 else numbers.reshape(*self.leading, self.boxes.width)
        )

    def broadcast_to(self, leading: tuple[int, ...]) -> Boxes:
        if leading == self.leading:
            return self.boxes
        width, xp = self.boxes.width, namespace(self.boxes.numbers)
        numbers = xp.broadcast_to(self.stacked(), (*leading, width))
        return self.boxes.with_numbers(numbers.reshape(-1, width))


def as_batch(values: ArrayLike, name: str, box: str | None = None) -> Batch:
    """Convert an argument to boxes with any leading dimensions. The values are not checked.

    `box` names the kind. By default, the shape decides it.
    """
    # A fast path for the usual argument, because this is often called once for every image.
    array: Array = values
    if box is None and _is_ready_to_use(array) and (kind := default_kind(int(array.shape[1]))):
        return Batch(Boxes(values, kind), (array.shape[0],))
    given = to_compute_type(as_box_array(values, name))
    requested = None if box is None else KINDS[one_of("kind of box", box, KINDS)]
    if given.ndim == 1 and not len(given):
        return Batch(
            Boxes(given.reshape(0, (requested or RBOX).widths[0]), requested or RBOX), (0,)
        )
    numbers, kind = flatten_corners(given)
    if requested and not (numbers.ndim and numbers.shape[-1] in requested.widths):
        raise ObbError(
            f"{name}: the array has the shape {tuple(given.shape)}, but each {requested} needs "
            f"{requested.layout}."
        )
    if (kind := requested or kind) is None:
        raise _shape_error(name, given.shape)
    rows = numbers if numbers.ndim == 2 else numbers.reshape(-1, numbers.shape[-1])
    return Batch(Boxes(rows, kind), tuple(numbers.shape[:-1]))


def _is_ready_to_use(array: Array) -> bool:
    if type(array) is np.ndarray:
        return array.ndim == 2 and array.dtype in _COMPUTE_TYPES
    is_plain_tensor = is_tensor(array) and not is_bounding_boxes(array)
    return is_plain_tensor and array.ndim == 2 and array.dtype == namespace(array).float32


def as_boxes(
    values: ArrayLike, name: str, box: str | None = None, angle: str | None = None
) -> Boxes:
    """Convert an argument to [N, width] boxes. The values are not checked.

    A single box becomes one row, and a tensor stays a tensor.
    """
    if angle is not None:
        values = convert_angles(as_box_array(values, name, angle), angle, None)
    boxes, leading = as_batch(values, name, box)
    if len(leading) > 1:
        raise _shape_error(name, np.shape(values))
    return boxes


def _shape_error(name: str, shape: Sequence[int]) -> ObbError:
    message = (
        f"{name}: an array of shape {tuple(shape)} cannot be read as boxes. Give one row per box, "
        "with 4 numbers (hbox), 5 (rbox), 8 (quad), or an even count from 10 to "
        f"{2 * MAX_CORNERS} (poly). Or give the corners in an array of shape [N, K, 2]."
    )
    if tuple(shape[-1:]) == (7,):
        message += ' Seven numbers are a 3D box only with box="box3d".'
    return ObbError(message)


def argument_locator(name: str, leading: Sequence[int] = ()) -> RowLocator:
    """Return a function that names a row of an argument in messages, such as "boxes[3]".

    With several `leading` dimensions, the row of the flattened array is named by all its indices.
    """
    if len(leading) > 1:
        return lambda row: f"{name}{[int(k) for k in np.unravel_index(row, leading)]}"
    return lambda row: f"{name}[{row}]"


def check_finite(numbers: Array, locate: RowLocator) -> None:
    """Refuse rows that hold NaN, infinity, or a number beyond `MAX_MAGNITUDE`."""
    numbers = detach(numbers)
    if (
        len(numbers)
        and not -MAX_MAGNITUDE <= float(numbers.min()) <= float(numbers.max()) <= MAX_MAGNITUDE
    ):
        numbers = to_numpy(numbers)
        row, column = np.argwhere(~_are_finite(numbers))[0]
        raise ObbError(
            f"{locate(row)}: the box holds {numbers[row, column]}, but its numbers must be finite "
            f"(within ±{MAX_MAGNITUDE:g}). Correct or remove this box."
        )


def check_boxes(boxes: Boxes, locate: RowLocator) -> None:
    """Refuse numbers that are not finite, and negative sides."""
    check_finite(boxes.numbers, locate)
    if (negative := have_negative_sides(boxes)).any():
        row = int(to_numpy(negative).argmax())
        raise ObbError(
            f"{locate(row)}: the {boxes.kind} {boxes.numbers[row].tolist()} has a negative side. "
            f"Check the order of its {boxes.kind.layout}, or remove this box."
        )


def have_negative_sides(boxes: Boxes) -> Array:
    negative = namespace(boxes.numbers).zeros_like(boxes.numbers[:, 0], dtype=bool)
    with ignore_float_errors(boxes.numbers):
        for side in boxes.kind.sides(detach(boxes.numbers)):
            negative = negative | (side < 0)
    return negative


def are_valid(boxes: Boxes) -> Array:
    """Return a mask of the boxes that pass `check_boxes`."""
    return _are_finite(detach(boxes.numbers)).all(1) & ~have_negative_sides(boxes)


def _are_finite(numbers: Array) -> Array:
    return abs(numbers) <= min(MAX_MAGNITUDE, float(namespace(numbers).finfo(numbers.dtype).max))


def check_scores(scores: Array, locate: RowLocator) -> None:
    """Refuse NaN and infinity."""
    if not (finite := namespace(scores).isfinite(scores)).all():
        row = int(to_numpy(finite).argmin())
        raise ObbError(f"{locate(row)}: the score is {scores[row]}. Correct or remove this box.")
