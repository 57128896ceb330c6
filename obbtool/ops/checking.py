"""Checking a call's boxes, apart from computing with them, so that a call can leave it out."""

from collections.abc import Callable
from typing import NamedTuple

from obbtool.backends import Backend, FusedBackend
from obbtool.backends.host import are_surely_valid, checked
from obbtool.core.arrays import Array, is_tensor, namespace, to_numpy
from obbtool.core.boxes import Batch, Boxes, are_valid, check_scores, in_argument
from obbtool.core.errors import ObbError

# JOINED from ops.pairing: Which boxes of two batches are compared, and what becomes of the pairs
# of a bad box.


class Pairing(NamedTuple):
    """How two lists of boxes meet: row with row, or all with all within each matrix of a batch."""

    matrices: tuple[int, ...] | None
    """The result's shape [..., N, M], or None for a list of aligned pairs."""

    def stacked(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Arrays with a row for each box of their side, as [..., N, ...] and [..., M, ...]."""
        if self.matrices is None or len(self.matrices) == 2:
            return a, b
        *batch, rows, columns = self.matrices
        return a.reshape(*batch, rows, *a.shape[1:]), b.reshape(*batch, columns, *b.shape[1:])

    def facing(self, a: Array, b: Array) -> tuple[Array, Array]:
        """The same, shaped so that they broadcast to a value for each pair."""
        if self.matrices is None:
            return a, b
        *batch, rows, columns = self.matrices
        return a.reshape(*batch, rows, 1, *a.shape[1:]), b.reshape(*batch, 1, columns, *b.shape[1:])


ALIGNED = Pairing(None)


def broadcast(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    """The batch dimensions of a result.

    >>> broadcast((3, 1), (4,))
    (3, 4)
    """
    padded = list(zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True))
    if any(own != other and own != 1 and other != 1 for own, other in padded):
        raise ObbError(
            f"the batch dimensions {list(a)} and {list(b)} do not broadcast. Make them equal, or "
            "leave them out on one side."
        )
    return tuple(other if own == 1 else own for own, other in padded)


def in_common_batch(a: Batch, b: Batch) -> tuple[Boxes, Boxes, tuple[int, ...]]:
    """Both sides repeated to fill one batch, and the shape of its matrices. A lone box is a row."""
    (*own, rows), (*other, columns) = a.leading or (1,), b.leading or (1,)
    batch = broadcast(tuple(own), tuple(other))
    return (
        a.broadcast_to((*batch, rows)),
        b.broadcast_to((*batch, columns)),
        (*batch, rows, columns),
    )


def with_nan_for_bad_boxes(
    compute: Callable[[Boxes, Boxes], Array], a: Boxes, b: Boxes, pairing: Pairing
) -> Array:
    """A value for each pair. `compute` never sees a bad box, so none reaches a gradient."""
    if are_surely_valid(a) and are_surely_valid(b):
        return compute(a, b)
    (a, own), (b, other) = with_bad_boxes_emptied(a), with_bad_boxes_emptied(b)
    own, other = pairing.facing(own, other)
    return namespace(own).where(own & other, compute(a, b), float("nan"))


def with_bad_boxes_emptied(boxes: Boxes) -> tuple[Boxes, Array]:
    """The boxes with zeros in place of each bad one, and which are valid."""
    is_valid = are_valid(boxes)
    numbers = namespace(is_valid).where(is_valid[:, None], boxes.numbers, 0)
    return boxes.with_numbers(numbers), is_valid


# JOINED from ops.checking: Checking a call's boxes, apart from computing with them, so that a call
# can leave it out.


def check_sides(a: Batch, b: Batch, names: tuple[str, str], backend: Backend) -> None:
    is_for_a_kernel = b.boxes.is_tensor and not b.boxes.kind.is_3d
    if not (is_for_a_kernel and _pass_at_once(a.boxes, b.boxes.for_backend(), "boxes", backend)):
        for side, name in zip((a, b), names, strict=True):
            checked(_without_a_copy(side.boxes), name, side.leading)


def check_scored(boxes: Boxes, scores: Array, backend: Backend) -> None:
    if not _pass_at_once(boxes, scores, "scores", backend):
        checked(_without_a_copy(boxes), "boxes")
        check_scores(scores, in_argument("scores"))


def _pass_at_once(boxes: Boxes, second: Array, holds: str, backend: Backend) -> bool:
    """Whether one kernel and one wait find nothing wrong. Otherwise a slower check has to look."""
    if not isinstance(backend, FusedBackend) or boxes.kind.is_3d or not is_tensor(second):
        return False
    return not to_numpy(backend.faults(boxes.for_backend(), second, holds)).any()


def _without_a_copy(boxes: Boxes) -> Boxes:
    """In NumPy if they are on the host, where the check is compiled."""
    is_on_host = boxes.is_tensor and boxes.numbers.is_cpu
    return boxes.with_numbers(to_numpy(boxes.numbers)) if is_on_host else boxes
