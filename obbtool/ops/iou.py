"""Overlap of every box with every other, or with its counterpart."""

import numpy as np
from numpy.typing import ArrayLike

from obbtool.backends import Backend, get_backend
from obbtool.boxes import Floats, as_boxes, untangled
from obbtool.errors import ObbError, counted
from obbtool.ops import measures
from obbtool.ops.memory import fits_in_memory


def iou(
    a: ArrayLike,
    b: ArrayLike,
    *,
    mode: str = "iou",
    aligned: bool = False,
    backend: str | Backend | None = None,
) -> Floats:
    """The overlap of each box of `a` with each box of `b`, as an [N, M] matrix.

    The last dimension gives each side's kind: 4 hbox, 5 rbox, 8 quad, 10 or more poly. `mode`
    divides the shared area by the union ("iou"), a's area ("iof") or the smaller area ("ios");
    "probiou" is Ultralytics' Gaussian measure. `aligned` compares row i with row i alone. The
    result is float32 if both sides are.

    >>> iou([[1, 1, 2, 2, 0]], [[0, 0, 2, 1], [5, 5, 6, 6]])
    array([[0.5, 0. ]])
    """
    engine = get_backend(backend)
    a, b = comparable(as_boxes(a, "a"), as_boxes(b, "b"))
    measures.check_mode(mode, a, b)
    if aligned:
        if len(a) != len(b):
            raise ObbError(
                f"aligned overlaps need as many boxes on each side, but A has "
                f"{counted(len(a), 'box')} and B {len(b):,}. Leave out --aligned for the matrix."
            )
        return measures.overlaps(a, b, mode, True, engine)
    size = len(a) * len(b) * a.itemsize
    try:
        if not fits_in_memory(size):
            raise MemoryError
        return measures.overlaps(a, b, mode, False, engine)
    except MemoryError:
        raise ObbError(
            f"a {len(a):,} x {len(b):,} matrix needs {size / 1e9:,.1f} GB, which does not fit in "
            "memory. Use --pairs (obbtool.iou_pairs) to get only the boxes that overlap."
        ) from None


def comparable(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Both sides as a backend takes them: untangled, and in the wider of their precisions."""
    precision = np.promote_types(a.dtype, b.dtype)
    return untangled(a).astype(precision, copy=False), untangled(b).astype(precision, copy=False)
