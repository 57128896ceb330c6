"""Overlap matrices and aligned (row by row) overlaps."""

import math
from collections.abc import Iterator

from obbtool.backends import Backend, Choice
from obbtool.core import progress
from obbtool.core.arrays import Array, Floats, is_compiling
from obbtool.core.boxes import Boxes
from obbtool.core.checking import Batch
from obbtool.core.errors import ObbError, counted, option, worded
from obbtool.core.memory import ALWAYS_FITS, fits_in_memory, memory_errors, refusal_for
from obbtool.ops.measures import PROBIOU, Measure, comparable
from obbtool.ops.pairing import ALIGNED, Pairing, in_common_batch, with_nan_for_bad_boxes

_BLOCK_PAIRS, _MIN_ROWS = 1 << 23, 16
"""B is prepared again for each block, so a block needs this many rows to amortise that."""


def aligned_overlaps(a: Boxes, b: Boxes, measure: Measure, backend: Choice) -> Array:
    """For valid boxes, as many on each side."""
    return measure.overlaps(*comparable(a, b), ALIGNED, backend)


def batch_overlaps(
    a: Batch, b: Batch, measure: Measure, aligned: bool, are_checked: bool, backend: Choice
) -> Array:
    """[..., N, M], or [..., N] if aligned. Unless they `are_checked`, a bad box gives NaN."""
    own, other, shape = in_common_batch(a, b)
    if aligned:
        if shape[-2] != shape[-1]:
            raise ObbError(
                f"aligned overlaps need as many boxes on each side, but A has "
                f"{counted(shape[-2], 'box')} and B {shape[-1]:,}. Leave out "
                f"{option('aligned', True)} for the matrix."
            )
        values = overlaps(own, other, measure, ALIGNED, are_checked, backend)
        return values if len(shape) == 2 else values.reshape(shape[:-1])
    if is_compiling():
        return overlaps(own, other, measure, Pairing(shape), are_checked, backend)

    size = math.prod(shape) * max(own.dtype.itemsize, other.dtype.itemsize)
    try:
        if (not own.is_tensor or own.numbers.is_cpu) and not fits_in_memory(size):
            raise MemoryError
        return overlaps(own, other, measure, Pairing(shape), are_checked, backend)
    except memory_errors() as error:
        if size <= ALWAYS_FITS:
            raise  # Something else has filled the memory.
        pairs = worded(command_line="--pairs", python="obbtool.iou_pairs")
        instead = worded(command_line=", or write the matrix with -o FILE.npy", python="")
        raise refusal_for(error)(
            f"a {' x '.join(f'{count:,}' for count in shape)} matrix needs {size / 1e9:,.1f} GB, "
            f"which does not fit in memory. Use {pairs} to get only the boxes that overlap"
            f"{instead}."
        ) from None


def overlaps(
    a: Boxes, b: Boxes, measure: Measure, pairing: Pairing, are_checked: bool, backend: Choice
) -> Array:
    def compute(own: Boxes, other: Boxes) -> Array:
        return measure.overlaps(*comparable(own, other), pairing, backend)

    # The operators on tensors deal with bad boxes themselves, but see only areas.
    is_by_area = measure is not PROBIOU and not (a.kind.is_3d or b.kind.is_3d)
    if are_checked or (a.is_tensor and is_by_area):
        return compute(a, b)
    return with_nan_for_bad_boxes(compute, a, b, pairing)


def matrix_in_blocks(a: Boxes, b: Boxes, measure: Measure, backend: Backend) -> Iterator[Floats]:
    """The matrix of valid boxes a few rows at a time, so that it need not fit in memory."""
    a, b = comparable(a, b)
    step = max(_BLOCK_PAIRS // (len(b) or 1), _MIN_ROWS)
    for start in range(0, len(a), step):
        rows = a[start : start + step]
        yield measure.overlaps(rows, b, Pairing((len(rows), len(b))), backend)
        progress.reached(start + step, len(a))
