"""Arguments that are batches of boxes, as arrays, tensors or tables."""

from typing import Any

from obbtool.backends import Choice, get_backend
from obbtool.core.arrays import Array, is_tensor, to_device_of
from obbtool.core.checking import Batch, as_batch
from obbtool.io.options import as_table, is_table_like
from obbtool.ops.checking import check_sides
from obbtool.ops.measures import Measure


def batch_of(value: Any, name: str, box: str | None, home: Array) -> Batch:
    """On the device of `home` if that is a tensor, and otherwise in NumPy. Nothing is checked."""
    if not is_tensor(value) and is_table_like(value):
        boxes = as_table(value, box).shapes
        leading: tuple[int, ...] = (len(boxes),)
    else:
        boxes, leading = as_batch(value, name, box)
    if home is not None:
        boxes = boxes.with_numbers(to_device_of(boxes.numbers, home))
    return Batch(boxes, leading)


def check_batches(
    a: Batch, b: Batch, names: tuple[str, str], measure: Measure, backend: Choice
) -> None:
    if a.boxes.is_tensor:
        from obbtool.ops.tensors.checking import check_tensors

        check_tensors(a, b, names, measure, backend)
    else:
        check_sides(a, b, names, get_backend(backend))
        measure.warn_if_unsuited(a.boxes, b.boxes)
