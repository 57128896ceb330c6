"""Checking a call's boxes, apart from computing with them, so that a call can leave it out."""

from obbtool.backends import Backend, FusedBackend
from obbtool.backends.host import checked
from obbtool.core.arrays import Array, is_tensor, to_numpy
from obbtool.core.boxes import Boxes
from obbtool.core.checking import Batch, check_scores, in_argument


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
