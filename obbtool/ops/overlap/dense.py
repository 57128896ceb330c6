"""Overlap matrices and aligned (row by row) overlaps, for boxes that are already validated."""

from collections.abc import Iterator

from obbtool import progress
from obbtool.arrays import Array, Floats
from obbtool.backends import Backend
from obbtool.boxes.kinds import Boxes
from obbtool.errors import ObbError, counted, option, worded
from obbtool.memory import fits_in_memory
from obbtool.ops.overlap.measures import Measure, comparable

_BLOCK_PAIRS, _MIN_ROWS = 1 << 23, 16
"""B is prepared again for each block, so a block needs this many rows to amortise that."""


def aligned_overlaps(a: Boxes, b: Boxes, measure: Measure, backend: Backend) -> Array:
    if len(a) != len(b):
        raise ObbError(
            f"aligned overlaps need as many boxes on each side, but A has "
            f"{counted(len(a), 'box')} and B {len(b):,}. Leave out {option('aligned', True)} for "
            "the matrix."
        )
    return measure.overlaps(*comparable(a, b), True, backend)


def overlap_matrix(a: Boxes, b: Boxes, measure: Measure, backend: Backend) -> Array:
    a, b = comparable(a, b)
    size, is_on_host = len(a) * len(b) * a.dtype.itemsize, getattr(a.numbers, "is_cpu", True)
    try:
        if is_on_host and not fits_in_memory(size):
            raise MemoryError
        return measure.overlaps(a, b, False, backend)
    except MemoryError:
        pairs = worded(command_line="--pairs", python="obbtool.iou_pairs")
        instead = worded(command_line=", or write the matrix with -o FILE.npy", python="")
        raise ObbError(
            f"a {len(a):,} x {len(b):,} matrix needs {size / 1e9:,.1f} GB, which does not fit in "
            f"memory. Use {pairs} to get only the boxes that overlap{instead}."
        ) from None


def matrix_in_blocks(a: Boxes, b: Boxes, measure: Measure, backend: Backend) -> Iterator[Floats]:
    """The matrix a few rows at a time, so that it need not fit in memory."""
    a, b = comparable(a, b)
    step = max(_BLOCK_PAIRS // (len(b) or 1), _MIN_ROWS)
    for start in range(0, len(a), step):
        yield measure.overlaps(a[start : start + step], b, False, backend)
        progress.reached(start + step, len(a))
