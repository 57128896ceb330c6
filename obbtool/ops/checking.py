"""The two sides of a call as batches of boxes: how they are paired, and how they are checked.

Checking is separate from computing, so that a call can skip it. A bad box (one with NaN, infinity
or a negative side) then gives NaN for its pairs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from obbtool.backends import Backend, FusedBackend
from obbtool.backends.host import are_surely_valid, validate_boxes
from obbtool.core.arrays import Array, is_tensor, namespace, to_device_of, to_numpy
from obbtool.core.boxes import Boxes
from obbtool.core.errors import ObbError
from obbtool.core.validation import Batch, are_valid, argument_locator, as_batch, check_scores
from obbtool.ops.tables import as_table, is_table_like


class Pairing(NamedTuple):
    """Which boxes of two lists are compared: row i with row i, or all with all in each matrix."""

    shape: tuple[int, ...] | None
    """The shape [..., N, M] of the matrices, or None to compare row i with row i."""

    def as_batches(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Reshape arrays with one row for each box to [..., N, ...] and [..., M, ...]."""
        if self.shape is None or len(self.shape) == 2:
            return a, b
        *batch, rows, columns = self.shape
        return a.reshape(*batch, rows, *a.shape[1:]), b.reshape(*batch, columns, *b.shape[1:])

    def as_rows_and_columns(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Reshape arrays with one row for each box, so that they broadcast to all the pairs."""
        if self.shape is None:
            return a, b
        *batch, rows, columns = self.shape
        return a.reshape(*batch, rows, 1, *a.shape[1:]), b.reshape(*batch, 1, columns, *b.shape[1:])


ALIGNED = Pairing(None)


def argument_as_batch(value: Any, name: str, box: str | None, device_of: Array) -> Batch:
    """Convert an array, a tensor, a table or a path to a batch of unchecked boxes.

    If `device_of` is a tensor, the boxes are moved to its device.
    """
    if not is_tensor(value) and is_table_like(value):
        boxes = as_table(value, box).shapes
        leading: tuple[int, ...] = (len(boxes),)
    else:
        boxes, leading = as_batch(value, name, box)
    if device_of is not None:
        boxes = boxes.with_numbers(to_device_of(boxes.numbers, device_of))
    return Batch(boxes, leading)


def broadcast_batches(a: Batch, b: Batch) -> tuple[Boxes, Boxes, tuple[int, ...]]:
    """Repeat both sides to the same batch dimensions, and also return the shape [..., N, M].

    A single box counts as a list of one.
    """
    (*a_batch, rows), (*b_batch, columns) = a.leading or (1,), b.leading or (1,)
    batch = broadcast_shapes(tuple(a_batch), tuple(b_batch))
    return (
        a.broadcast_to((*batch, rows)),
        b.broadcast_to((*batch, columns)),
        (*batch, rows, columns),
    )


def broadcast_shapes(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    """Broadcast two batch shapes. Unlike NumPy's function, this takes torch's symbolic sizes.

    >>> broadcast_shapes((3, 1), (4,))
    (3, 4)
    """
    sizes = list(zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True))
    if any(m != n and m != 1 and n != 1 for m, n in sizes):
        raise ObbError(
            f"the batch dimensions {list(a)} and {list(b)} do not broadcast. Make them equal, or "
            "give one of the two inputs without batch dimensions."
        )
    return tuple(n if m == 1 else m for m, n in sizes)


def check_sides(a: Batch, b: Batch, names: tuple[str, str], backend: Backend) -> None:
    """Raise an error that names the first bad box of either side."""
    suits_kernel = b.boxes.is_tensor and not b.boxes.kind.is_3d
    if suits_kernel and _passes_kernel_check(a.boxes, b.boxes.for_backend(), "boxes", backend):
        return
    for side, name in zip((a, b), names, strict=True):
        validate_boxes(_to_numpy_if_on_cpu(side.boxes), name, side.leading)


def check_boxes_and_scores(boxes: Boxes, scores: Array, backend: Backend) -> None:
    """Raise an error that names the first bad box or score."""
    if not _passes_kernel_check(boxes, scores, "scores", backend):
        validate_boxes(_to_numpy_if_on_cpu(boxes), "boxes")
        check_scores(scores, argument_locator("scores"))


def with_nan_for_bad_boxes(
    compute: Callable[[Boxes, Boxes], Array], a: Boxes, b: Boxes, pairing: Pairing
) -> Array:
    """Compute a value for each pair, or NaN if either box is bad.

    `compute` never sees a bad box, so NaN cannot get into a gradient.
    """
    if are_surely_valid(a) and are_surely_valid(b):
        return compute(a, b)
    (a, a_is_valid), (b, b_is_valid) = zero_bad_boxes(a), zero_bad_boxes(b)
    a_is_valid, b_is_valid = pairing.as_rows_and_columns(a_is_valid, b_is_valid)
    return namespace(a_is_valid).where(a_is_valid & b_is_valid, compute(a, b), float("nan"))


def zero_bad_boxes(boxes: Boxes) -> tuple[Boxes, Array]:
    """Replace each bad box with zeros, and also return which boxes are valid."""
    is_valid = are_valid(boxes)
    numbers = namespace(is_valid).where(is_valid[:, None], boxes.numbers, 0)
    return boxes.with_numbers(numbers), is_valid


def _passes_kernel_check(boxes: Boxes, second: Array, second_holds: str, backend: Backend) -> bool:
    """Whether the backend can check both arrays in one kernel, and finds nothing wrong.

    The kernel does not say which row is bad, so a slower check follows if this is false.
    """
    if not isinstance(backend, FusedBackend) or boxes.kind.is_3d or not is_tensor(second):
        return False
    return not to_numpy(backend.flag_invalid(boxes.for_backend(), second, second_holds)).any()


def _to_numpy_if_on_cpu(boxes: Boxes) -> Boxes:
    """View a CPU tensor as a NumPy array, which the compiled core checks faster."""
    is_cpu_tensor = boxes.is_tensor and boxes.numbers.is_cpu
    return boxes.with_numbers(to_numpy(boxes.numbers)) if is_cpu_tensor else boxes
