"""Overlap of every box with every other, or with its counterpart."""

from collections.abc import Iterator

from numpy.typing import ArrayLike

from obbtool import progress
from obbtool.arrays import (
    Array,
    Floats,
    as_array,
    cast,
    first_tensor,
    namespace,
    to_compute_type,
    to_device_of,
)
from obbtool.backends import Backend, backend_for
from obbtool.backends.host import quickly_checked, quickly_untangled
from obbtool.errors import ObbError, counted
from obbtool.memory import fits_in_memory
from obbtool.ops.overlap import measures

_BLOCK_PAIRS, _MIN_ROWS = 1 << 23, 16
"""B is prepared anew for each block, which these many rows repay."""


def iou(
    a: ArrayLike,
    b: ArrayLike,
    *,
    mode: str = "iou",
    aligned: bool = False,
    backend: str | Backend | None = None,
) -> Array:
    """The overlap of each box of `a` with each box of `b`, as an [N, M] matrix.

    The last dimension gives each side's kind: 4 hbox, 5 rbox, 8 quad, 10 or more poly. `mode`
    divides the shared area by the union ("iou"), a's area ("iof") or the smaller area ("ios");
    "probiou" is Ultralytics' Gaussian measure. `aligned` compares row i with row i alone. The
    result is float32 if both sides are. Tensors give a tensor on their device, with gradients.

    >>> iou([[1, 1, 2, 2, 0]], [[0, 0, 2, 1], [5, 5, 6, 6]])
    array([[0.5, 0. ]])
    """
    engine, home = backend_for(backend, a, b), first_tensor(a, b)
    sides = (
        to_device_of(to_compute_type(as_array(side, name)), home)
        for side, name in ((a, "a"), (b, "b"))
    )
    rows, columns = comparable(quickly_checked(next(sides), "a"), quickly_checked(next(sides), "b"))
    measures.check_mode(mode, rows, columns)
    if aligned:
        if len(rows) != len(columns):
            raise ObbError(
                f"aligned overlaps need as many boxes on each side, but A has "
                f"{counted(len(rows), 'box')} and B {len(columns):,}. Leave out --aligned for the "
                "matrix."
            )
        return measures.overlaps(rows, columns, mode, True, engine)
    size = len(rows) * len(columns) * rows.dtype.itemsize
    try:
        if (home is None or home.is_cpu) and not fits_in_memory(size):
            raise MemoryError
        return measures.overlaps(rows, columns, mode, False, engine)
    except MemoryError:
        raise ObbError(
            f"a {len(rows):,} x {len(columns):,} matrix needs {size / 1e9:,.1f} GB, which does not "
            "fit in memory. Use --pairs (obbtool.iou_pairs) to get only the boxes that overlap, or "
            "-o FILE.npy."
        ) from None


def in_blocks(a: Floats, b: Floats, mode: str, backend: Backend) -> Iterator[Floats]:
    """The matrix of checked boxes, a few rows at a time, so that it need not fit in memory."""
    a, b = comparable(a, b)
    measures.check_mode(mode, a, b)
    step = max(_BLOCK_PAIRS // (len(b) or 1), _MIN_ROWS)
    for start in range(0, len(a), step):
        yield measures.overlaps(a[start : start + step], b, mode, False, backend)
        progress.reached(start + step, len(a))


def comparable(a: Array, b: Array) -> tuple[Array, Array]:
    """Both sides as a backend takes them: untangled, and in the wider of their precisions."""
    precision = namespace(a).promote_types(a.dtype, b.dtype)
    return cast(quickly_untangled(a), precision), cast(quickly_untangled(b), precision)
