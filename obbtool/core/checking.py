"""From a caller's values to `Boxes`.

Taking their shape costs nothing. Checking their numbers reads them all, and on a GPU waits for it,
so the two are separate steps.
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
    detached,
    ignoring_float_errors,
    is_tensor,
    namespace,
    to_compute_type,
    to_numpy,
)
from obbtool.core.boxes import KINDS, MAX_CORNERS, POLY, RBOX, Boxes, BoxKind, default_kind
from obbtool.core.errors import Locate, ObbError, one_of

MAX_MAGNITUDE = 1e100
_COMPUTE_TYPES = (np.dtype(np.float64), np.dtype(np.float32))


def as_floats(values: ArrayLike, name: str) -> Floats:
    """Real numbers in NumPy: float32 if they came no wider, and float64 otherwise."""
    return to_numpy(to_compute_type(as_array(values, name)))


def has_corner_axis(array: Array) -> bool:
    """Whether the shape is [..., K, 2]. No kind of box has two numbers."""
    return bool(array.ndim > 1 and array.shape[-1] == 2 and 3 <= array.shape[-2] <= MAX_CORNERS)


def flat_corners(array: Array) -> tuple[Array, BoxKind | None]:
    """The array with one axis for a box's numbers, and the kind that its shape implies, if any."""
    if not has_corner_axis(array):
        return array, default_kind(int(array.shape[-1])) if array.ndim else None
    width = 2 * operator.index(array.shape[-2])
    return array.reshape(*array.shape[:-2], width), default_kind(width) or POLY


class Batch(NamedTuple):
    """Boxes with any leading dimensions as one list, and those dimensions."""

    boxes: Boxes
    leading: tuple[int, ...]

    def stacked(self) -> Array:
        """The numbers with their leading dimensions."""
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
    """`box` names the kind, which is otherwise told from the shape. Nothing is checked."""
    # The usual argument needs nothing done to it, and these calls are made once an image.
    array: Array = values
    if box is None and _is_plain(array) and (kind := default_kind(int(array.shape[1]))):
        return Batch(Boxes(values, kind), (array.shape[0],))
    given = to_compute_type(as_array(values, name))
    named = None if box is None else KINDS[one_of("kind of box", box, KINDS)]
    if given.ndim == 1 and not len(given):
        return Batch(Boxes(given.reshape(0, (named or RBOX).widths[0]), named or RBOX), (0,))
    numbers, kind = flat_corners(given)
    if named and not (numbers.ndim and numbers.shape[-1] in named.widths):
        raise ObbError(f"{name}: shape {tuple(given.shape)} does not suit {named}: {named.layout}.")
    if (kind := named or kind) is None:
        raise _not_boxes(name, given.shape)
    rows = numbers if numbers.ndim == 2 else numbers.reshape(-1, numbers.shape[-1])
    return Batch(Boxes(rows, kind), tuple(numbers.shape[:-1]))


def _is_plain(array: Array) -> bool:
    if type(array) is np.ndarray:
        return array.ndim == 2 and array.dtype in _COMPUTE_TYPES
    return is_tensor(array) and array.ndim == 2 and array.dtype == namespace(array).float32


def as_boxes(values: ArrayLike, name: str, box: str | None = None) -> Boxes:
    """A list of boxes, or a lone box as one row. A tensor stays one. Nothing is checked."""
    boxes, leading = as_batch(values, name, box)
    if len(leading) > 1:
        raise _not_boxes(name, np.shape(values))
    return boxes


def _not_boxes(name: str, shape: Sequence[int]) -> ObbError:
    return ObbError(
        f"{name}: shape {tuple(shape)} is not a list of boxes. Give one row a box, of 4 numbers "
        f"(hbox), 5 (rbox), 8 (quad) or an even 10 to {2 * MAX_CORNERS} (poly); or give corners as "
        "[N, K, 2]."
        + (
            ' Seven numbers are a 3D box only with box="box3d".'
            if tuple(shape[-1:]) == (7,)
            else ""
        )
    )


def in_argument(name: str, leading: Sequence[int] = ()) -> Locate:
    """With several `leading` dimensions, a row of the flattened array is named by all of them."""
    if len(leading) > 1:
        return lambda row: f"{name}{[int(k) for k in np.unravel_index(row, leading)]}"
    return lambda row: f"{name}[{row}]"


def check_finite(numbers: Array, locate: Locate) -> None:
    """Refuse rows with NaN, infinity, or a number whose square could overflow."""
    numbers = detached(numbers)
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


def check_boxes(boxes: Boxes, locate: Locate) -> None:
    """Refuse numbers that are not finite, and negative sides."""
    check_finite(boxes.numbers, locate)
    if (negative := have_negative_sides(boxes)).any():
        row = int(to_numpy(negative).argmax())
        raise ObbError(
            f"{locate(row)}: {boxes.kind} {boxes.numbers[row].tolist()} has a negative side. Check "
            f"the order of its {boxes.kind.layout}, or remove this box."
        )


def have_negative_sides(boxes: Boxes) -> Array:
    negative = namespace(boxes.numbers).zeros_like(boxes.numbers[:, 0], dtype=bool)
    with ignoring_float_errors(boxes.numbers):
        for side in boxes.kind.sides(detached(boxes.numbers)):
            negative = negative | (side < 0)
    return negative


def are_valid(boxes: Boxes) -> Array:
    """Which boxes `check_boxes` would pass."""
    return _are_finite(detached(boxes.numbers)).all(1) & ~have_negative_sides(boxes)


def _are_finite(numbers: Array) -> Array:
    return abs(numbers) <= min(MAX_MAGNITUDE, float(namespace(numbers).finfo(numbers.dtype).max))


def check_scores(scores: Array, locate: Locate) -> None:
    """Refuse NaN and infinity."""
    if not (finite := namespace(scores).isfinite(scores)).all():
        row = int(to_numpy(finite).argmin())
        raise ObbError(f"{locate(row)}: the score is {scores[row]}. Correct or remove this box.")
