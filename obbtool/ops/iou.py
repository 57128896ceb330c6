"""IoU: as a matrix, as the pairs that overlap, and as one-to-one matches."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from obbtool.backends import Backend, Choice, Pairs, backend_for, get_backend
from obbtool.backends.host import checked
from obbtool.core import progress
from obbtool.core.arguments import as_threshold
from obbtool.core.arrays import (
    Array,
    Floats,
    first_tensor,
    is_compiling,
    is_tensor,
    to_device_of,
    to_numpy,
)
from obbtool.core.boxes import Batch, Boxes, as_batch, as_boxes
from obbtool.core.coordinates import check_same_space, coordinate_systems
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted, option, warn, worded
from obbtool.core.memory import ALWAYS_FITS, fits_in_memory, memory_errors, refusal_for
from obbtool.core.pairing import shared_groups
from obbtool.ops import short_way
from obbtool.ops.checking import (
    ALIGNED,
    Pairing,
    check_sides,
    in_common_batch,
    with_nan_for_bad_boxes,
)
from obbtool.ops.measures import PROBIOU, Measure, at_least, comparable, measure_named
from obbtool.ops.pairs import CodedBoxes, one_to_one, pairs_within
from obbtool.ops.tables import TableLike, as_table, is_table_like, keywords_belong_to_read

# JOINED from ops.batches: Arguments that are batches of boxes, as arrays, tensors or tables.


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


# JOINED from ops.dense: Overlap matrices and aligned (row by row) overlaps.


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


# JOINED from ops.iou: IoU: as a matrix, as the pairs that overlap, and as one-to-one matches.


def iou(
    a: ArrayLike | TableLike,
    b: ArrayLike | TableLike,
    *,
    mode: str = "iou",
    box: str | None = None,
    aligned: bool = False,
    check: bool = True,
    backend: str | Backend | None = None,
) -> Array:
    """The overlap of each box of `a` with each box of `b`.

    Parameters
    ----------
    a, b : array_like, Tensor, Detections or path
        Upright boxes [..., N, 4], rotated boxes [..., N, 5], or corners [..., N, 2K] or
        [..., N, K, 2]. The two sides may differ in kind. Leading dimensions are batches, and
        broadcast.
    mode : {"iou", "iof", "ios", "probiou", "bev"}
        Divide the intersection by the union, by the area of `a`, or by the smaller area.
        "probiou" is Ultralytics' measure, which compares Gaussians. 3D boxes are measured by
        volume, or under "bev" by the IoU of their footprints.
    box : str, optional
        The kind of box on both sides, where the shape does not tell: "box3d" for [N, 7].
    aligned : bool, default False
        Compare row i of `a` with row i of `b` alone.
    check : bool, default True
        Raise an error for a box with NaN, infinity or a negative side. If False, and always under
        `torch.compile` and `torch.export`, its pairs are NaN instead, and a GPU is not waited for.
    backend : str, optional
        Where to compute. By default a tensor's own GPU, else `$OBBTOOL_BACKEND`, else "cpu".

    Returns
    -------
    ndarray or Tensor of shape [..., N, M], or [..., N] if aligned
        In float32 if both sides are. Tensors give a tensor on their device, with gradients.

    Examples
    --------
    >>> iou([[1, 1, 2, 2, 0]], [[0, 0, 2, 1], [5, 5, 6, 6]])
    array([[0.5, 0. ]])
    """
    if box is None and (values := short_way.overlaps(a, b, mode, aligned, backend)) is not None:
        return values
    home, measure = first_tensor(a, b), measure_named(mode)
    if home is not None and box is None and not aligned and not is_compiling():
        from obbtool.ops.tensors.short_way import matrix

        if (tensor := matrix(a, b, mode, check, backend)) is not None:
            return tensor
    a, b = _read(a, box), _read(b, box)
    check_for_matrix(a, b, measure)
    rows, columns = batch_of(a, "a", box, home), batch_of(b, "b", box, home)
    if check := check and not is_compiling():
        check_batches(rows, columns, ("a", "b"), measure, backend)
    return batch_overlaps(rows, columns, measure, aligned, check, backend)


def iou_pairs(
    a: ArrayLike | TableLike,
    b: ArrayLike | TableLike,
    *,
    mode: str = "iou",
    box: str | None = None,
    min_iou: float = 0.0,
    backend: str | Backend | None = None,
) -> Pairs:
    """The boxes that overlap, found without building a matrix.

    If both sides are tables that name images, only boxes of the same image are compared.

    Parameters
    ----------
    a, b : array_like, Tensor, Detections or path
        Upright boxes [N, 4], rotated boxes [N, 5], or corners [N, 2K] or [N, K, 2].
        The two sides may differ in kind.
    mode : {"iou", "iof", "ios", "probiou", "bev"}
        Divide the intersection by the union, by the area of `a`, or by the smaller area.
        "probiou" is Ultralytics' measure, which compares Gaussians. 3D boxes are measured by
        volume, or under "bev" by the IoU of their footprints.
    box : str, optional
        The kind of box on both sides, where the shape does not tell: "box3d" for [N, 7].
    min_iou : float, default 0
        The least overlap that counts.
    backend : str, optional
        Where to compute. By default a tensor's own GPU, else `$OBBTOOL_BACKEND`, else "cpu".

    Returns
    -------
    Pairs
        A named tuple of arrays: row `a[k]` overlaps row `b[k]` by `iou[k]`.
        Sorted by `a`, then `b`.

    Examples
    --------
    >>> iou_pairs([[0, 0, 2, 2], [9, 9, 10, 10]], [[5, 5, 6, 6], [0, 0, 2, 1]])
    Pairs(a=array([0]), b=array([1]), iou=array([0.5]))
    """
    measure = measure_named(mode)
    pairs = _pairs(
        *_coded(a, b, box, measure, by_class=False), measure, min_iou, backend_for(backend, a, b)
    )
    return _on_device(pairs, first_tensor(a, b))


def match(
    a: ArrayLike | TableLike,
    b: ArrayLike | TableLike,
    *,
    mode: str = "iou",
    box: str | None = None,
    min_iou: float = 0.0,
    backend: str | Backend | None = None,
) -> Pairs:
    """Pair boxes one to one, best overlap first. Ties go to the lower `a`, then the lower `b`.

    If both sides are tables, boxes match only within one image and one class, as far as both name
    them. Names and COCO ids are joined as `evaluate` joins them, with `a` as the ground truth.

    Parameters
    ----------
    a, b : array_like, Tensor, Detections or path
        Upright boxes [N, 4], rotated boxes [N, 5], or corners [N, 2K] or [N, K, 2].
        The two sides may differ in kind.
    mode : {"iou", "iof", "ios", "probiou", "bev"}
        Divide the intersection by the union, by the area of `a`, or by the smaller area.
        "probiou" is Ultralytics' measure, which compares Gaussians. 3D boxes are measured by
        volume, or under "bev" by the IoU of their footprints.
    box : str, optional
        The kind of box on both sides, where the shape does not tell: "box3d" for [N, 7].
    min_iou : float, default 0
        The least overlap that counts.
    backend : str, optional
        Where to compute. By default a tensor's own GPU, else `$OBBTOOL_BACKEND`, else "cpu".

    Returns
    -------
    Pairs
        A named tuple of arrays: row `a[k]` overlaps row `b[k]` by `iou[k]`.
        Sorted by `a`.

    Examples
    --------
    >>> match([[0, 0, 4, 2], [0, 0, 4, 4]], [[0, 0, 4, 4]])
    Pairs(a=array([1]), b=array([0]), iou=array([1.]))
    """
    measure = measure_named(mode)
    rows, columns = _coded(a, b, box, measure, by_class=True)
    pairs = _pairs(rows, columns, measure, min_iou, backend_for(backend, a, b))
    return _on_device(one_to_one(pairs, len(rows.boxes), len(columns.boxes)), first_tensor(a, b))


def check_for_matrix(a: object, b: object, measure: Measure) -> None:
    """Check the coordinates of whichever sides are tables."""
    if isinstance(a, Detections) and isinstance(b, Detections):
        try:
            with keywords_belong_to_read():
                check_same_space(a, b, ("A", "B"))
        except ObbError as error:
            if not (_is_bare(a) and _is_bare(b)):
                raise
            warn(str(error))  # Their matrix is plain arithmetic: a speck may lie within a giant.
    _check_units(a, b, measure)


def _is_bare(table: Detections) -> bool:
    return table.images.table == table.labels.table == (None,) and not coordinate_systems(table)


def _check_units(a: object, b: object, measure: Measure) -> None:
    for rule in measure.pixel_rules:
        for table in a, b:
            if isinstance(table, Detections):
                with keywords_belong_to_read():
                    rule.check(table)


def _read(value: Any, box: str | None) -> Any:
    return as_table(value, box) if is_table_like(value) else value


def _boxes(value: Any, name: str, box: str | None) -> Boxes:
    """Checked, and in NumPy."""
    boxes = value.shapes if isinstance(value, Detections) else as_boxes(value, name, box)
    return checked(boxes.with_numbers(to_numpy(boxes.numbers)), name)


def _coded(
    a: Any, b: Any, box: str | None, measure: Measure, by_class: bool
) -> tuple[CodedBoxes, CodedBoxes]:
    a, b = _read(a, box), _read(b, box)
    _check_units(a, b, measure)
    if isinstance(a, Detections) and isinstance(b, Detections):
        with keywords_belong_to_read():
            codes = shared_groups(a, b, by_class)
        return CodedBoxes(a.shapes, codes[0]), CodedBoxes(b.shapes, codes[1])
    sides = (
        CodedBoxes(own, np.zeros(len(own), np.int64))
        for own in (_boxes(a, "a", box), _boxes(b, "b", box))
    )
    return next(sides), next(sides)


def _pairs(
    a: CodedBoxes, b: CodedBoxes, measure: Measure, min_iou: float, backend: Backend
) -> Pairs:
    precision = np.result_type(a.boxes.dtype, b.boxes.dtype)
    measure.warn_if_unsuited(a.boxes, b.boxes)
    return pairs_within(
        a, b, measure, at_least(as_threshold(min_iou, "min_iou"), precision), backend
    )


def _on_device(pairs: Pairs, home: Array) -> Pairs:
    return Pairs(*(to_device_of(column, home) for column in pairs))
