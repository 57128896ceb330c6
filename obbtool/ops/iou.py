"""IoU and the other overlaps: as a matrix, as a list of pairs, and as one-to-one matches."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from obbtool.backends import Backend, Choice, Pairs, backend_for, get_backend
from obbtool.backends.host import validate_boxes
from obbtool.core import progress
from obbtool.core.arguments import as_in_range
from obbtool.core.arrays import Array, Floats, first_tensor, is_compiling, to_device_of, to_numpy
from obbtool.core.boxes import Boxes
from obbtool.core.coordinates import check_same_space, coordinate_systems
from obbtool.core.detections import Detections
from obbtool.core.errors import (
    ALWAYS_FITS,
    ObbError,
    cli_or_python,
    fits_in_memory,
    memory_error_type,
    memory_errors,
    option,
    plural,
    warn,
)
from obbtool.core.grouping import shared_groups
from obbtool.core.validation import Batch, as_boxes
from obbtool.ops import fast_path
from obbtool.ops.angles import in_radians
from obbtool.ops.checking import (
    ALIGNED,
    Pairing,
    argument_as_batch,
    broadcast_batches,
    check_sides,
    with_nan_for_bad_boxes,
)
from obbtool.ops.measures import Measure, at_least, comparable, measure_named
from obbtool.ops.pairs import CodedBoxes, match_in_each_image, one_to_one, pairs_within
from obbtool.ops.tables import TableLike, as_table, is_table_like, keywords_belong_to_read

_BLOCK_PAIRS = 1 << 23
"""The size of one block of a matrix that is computed in blocks."""
_MIN_BLOCK_ROWS = 16
"""The backend prepares B again for each block, which would dominate the time of a smaller block."""


def iou(
    a: ArrayLike | TableLike,
    b: ArrayLike | TableLike,
    *,
    mode: str = "iou",
    box: str | None = None,
    angle: str | None = None,
    aligned: bool = False,
    check: bool = True,
    backend: str | Backend | None = None,
) -> Array:
    """Measure the overlap of each box of `a` with each box of `b`.

    Parameters
    ----------
    a, b : array_like, Tensor, Detections or path
        Axis-aligned boxes [..., N, 4], rotated boxes [..., N, 5], or corners [..., N, 2K] or
        [..., N, K, 2]. The two sides may hold different kinds of box. Leading dimensions are
        batch dimensions, and they broadcast.
    mode : {"iou", "iof", "ios", "probiou", "bev"}, default "iou"
        The measure of overlap: iou is intersection / union; iof is intersection / area of A's box;
        ios is intersection / smaller area; probiou is Ultralytics' ProbIoU; bev is the IoU of 3D
        boxes seen from above. Without bev, 3D boxes are compared by volume.
    box : str, optional
        The kind of box. By default the shape decides, but 7 numbers need "box3d".
    angle : str, optional
        The convention of the angles, such as "deg-ccw" or "opencv", as for `obbtool.read`. By
        default, clockwise radians.
    aligned : bool, default False
        Compare each box of A only with the box in the same row of B.
    check : bool, default True
        Raise an error for a box with NaN, infinity or a negative side.

        Without the check, the overlaps of such a box are NaN, and the call does not wait for the
        GPU. There is never a check under `torch.compile` or `torch.export`.
    backend : str, optional
        Where to compute. By default, the GPU that a tensor is on, or else `$OBBTOOL_BACKEND`, or
        else "cpu".

    Returns
    -------
    ndarray or Tensor of shape [..., N, M], or [..., N] if aligned
        In float32 if both sides are. Tensors give a tensor on their device, with gradients.

    Examples
    --------
    >>> iou([[1, 1, 2, 2, 0]], [[0, 0, 2, 1], [5, 5, 6, 6]])
    array([[0.5, 0. ]])
    """
    if angle is not None:
        a, b = in_radians(angle, box, a=a, b=b)
    if (values := fast_path.try_iou(a, b, box, mode, aligned, backend)) is not None:
        return values
    tensor, measure = first_tensor(a, b), measure_named(mode)
    if tensor is not None and not is_compiling():
        from obbtool.ops.tensors.fast_path import try_aligned_iou, try_as_arrays, try_iou_matrix

        if tensor.is_cpu:
            of_arrays = partial(
                iou, mode=mode, box=box, aligned=aligned, check=check, backend=backend
            )
            values = try_as_arrays(of_arrays, (a, b), backend)
        if values is None and box is None:
            try_tensors = try_aligned_iou if aligned else try_iou_matrix
            values = try_tensors(a, b, mode, check, backend)
        if values is not None:
            return values
    a, b = _read_if_path(a, box), _read_if_path(b, box)
    check_for_matrix(a, b, measure)
    rows, columns = argument_as_batch(a, "a", box, tensor), argument_as_batch(b, "b", box, tensor)
    if check := check and not is_compiling():
        check_batches(rows, columns, ("a", "b"), measure, backend)
    return batch_overlaps(rows, columns, measure, backend, aligned=aligned, are_checked=check)


def iou_pairs(
    a: ArrayLike | TableLike,
    b: ArrayLike | TableLike,
    *,
    mode: str = "iou",
    box: str | None = None,
    angle: str | None = None,
    min_iou: float = 0.0,
    backend: str | Backend | None = None,
) -> Pairs:
    """Find the pairs of boxes that overlap, without building a matrix.

    If both sides are tables with image names, only boxes of the same image are compared. A side
    without image names, such as anchors, is compared with every image.

    Parameters
    ----------
    a, b : array_like, Tensor, Detections or path
        Axis-aligned boxes [N, 4], rotated boxes [N, 5], or corners [N, 2K] or [N, K, 2].
        The two sides may hold different kinds of box.
    mode : {"iou", "iof", "ios", "probiou", "bev"}, default "iou"
        The measure of overlap: iou is intersection / union; iof is intersection / area of A's box;
        ios is intersection / smaller area; probiou is Ultralytics' ProbIoU; bev is the IoU of 3D
        boxes seen from above. Without bev, 3D boxes are compared by volume.
    box : str, optional
        The kind of box. By default the shape decides, but 7 numbers need "box3d".
    angle : str, optional
        The convention of the angles, such as "deg-ccw" or "opencv", as for `obbtool.read`. By
        default, clockwise radians.
    min_iou : float, default 0
        The minimum overlap of a pair, from 0 to 1.
    backend : str, optional
        Where to compute. By default, the GPU that a tensor is on, or else `$OBBTOOL_BACKEND`, or
        else "cpu".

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
    return _sparse_overlaps(a, b, mode, box, angle, min_iou, backend, as_matches=False)


def match(
    a: ArrayLike | TableLike,
    b: ArrayLike | TableLike,
    *,
    mode: str = "iou",
    box: str | None = None,
    angle: str | None = None,
    min_iou: float = 0.0,
    backend: str | Backend | None = None,
) -> Pairs:
    """Match boxes one to one, highest overlap first. Ties go to the lower `a`, then the lower `b`.

    If both sides are tables with image names, boxes match only within an image, and the same holds
    for classes. Names and COCO ids are joined as in `evaluate`, with `a` as the ground truth.

    If only one side has image names, each image gets all the boxes of the other side, such as
    anchors. One of those boxes can then be matched once in every image.

    Parameters
    ----------
    a, b : array_like, Tensor, Detections or path
        Axis-aligned boxes [N, 4], rotated boxes [N, 5], or corners [N, 2K] or [N, K, 2].
        The two sides may hold different kinds of box.
    mode : {"iou", "iof", "ios", "probiou", "bev"}, default "iou"
        The measure of overlap: iou is intersection / union; iof is intersection / area of A's box;
        ios is intersection / smaller area; probiou is Ultralytics' ProbIoU; bev is the IoU of 3D
        boxes seen from above. Without bev, 3D boxes are compared by volume.
    box : str, optional
        The kind of box. By default the shape decides, but 7 numbers need "box3d".
    angle : str, optional
        The convention of the angles, such as "deg-ccw" or "opencv", as for `obbtool.read`. By
        default, clockwise radians.
    min_iou : float, default 0
        The minimum overlap of a pair, from 0 to 1.
    backend : str, optional
        Where to compute. By default, the GPU that a tensor is on, or else `$OBBTOOL_BACKEND`, or
        else "cpu".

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
    return _sparse_overlaps(a, b, mode, box, angle, min_iou, backend, as_matches=True)


def batch_overlaps(
    a: Batch, b: Batch, measure: Measure, backend: Choice, *, aligned: bool, are_checked: bool
) -> Array:
    """The overlaps as [..., N, M], or as [..., N] if `aligned`. A bad box gives NaN."""
    rows, columns, shape = broadcast_batches(a, b)
    pairing = ALIGNED if aligned else Pairing(shape)

    def for_valid_boxes(a: Boxes, b: Boxes) -> Array:
        return measure.overlaps(*comparable(a, b), pairing, backend)

    def compute() -> Array:
        if are_checked or measure.handles_bad_boxes(rows, columns):
            return for_valid_boxes(rows, columns)
        return with_nan_for_bad_boxes(for_valid_boxes, rows, columns, pairing)

    if aligned:
        if shape[-2] != shape[-1]:
            raise ObbError(
                f"aligned overlaps need as many boxes in A as in B, but A has "
                f"{plural(shape[-2], 'box')} and B has {shape[-1]:,}. Leave out "
                f"{option('aligned', True)} to get the matrix."
            )
        return compute() if len(shape) == 2 else compute().reshape(shape[:-1])
    if is_compiling():
        return compute()

    size = math.prod(shape) * max(rows.dtype.itemsize, columns.dtype.itemsize)
    try:
        if (not rows.is_tensor or rows.numbers.is_cpu) and not fits_in_memory(size):
            raise MemoryError
        return compute()
    except memory_errors() as error:
        if size <= ALWAYS_FITS:
            raise  # Something else has filled the memory.
        pairs = cli_or_python(command_line="--pairs", python="obbtool.iou_pairs")
        or_to_disk = cli_or_python(command_line=", or write the matrix with -o FILE.npy", python="")
        raise memory_error_type(error)(
            f"a {' x '.join(f'{count:,}' for count in shape)} matrix needs {size / 1e9:,.1f} GB, "
            f"which does not fit in memory. Use {pairs} to get only the boxes that overlap"
            f"{or_to_disk}."
        ) from None


def aligned_overlaps(a: Boxes, b: Boxes, measure: Measure, backend: Choice) -> Array:
    """The overlap of each valid box of `a` with the valid box in the same row of `b`."""
    return measure.overlaps(*comparable(a, b), ALIGNED, backend)


def matrix_in_blocks(a: Boxes, b: Boxes, measure: Measure, backend: Backend) -> Iterator[Floats]:
    """Yield the matrix of valid boxes a few rows at a time, so that it need not fit in memory."""
    a, b = comparable(a, b)
    step = max(_BLOCK_PAIRS // (len(b) or 1), _MIN_BLOCK_ROWS)
    for start in range(0, len(a), step):
        rows = a[start : start + step]
        yield measure.overlaps(rows, b, Pairing((len(rows), len(b))), backend)
        progress.report_done(start + step, len(a))


def check_batches(
    a: Batch, b: Batch, names: tuple[str, str], measure: Measure, backend: Choice
) -> None:
    """Raise an error for a bad box, or for boxes that do not suit the measure."""
    if a.boxes.is_tensor:
        from obbtool.ops.tensors.checking import check_tensors

        check_tensors(a, b, names, measure, backend)
    else:
        check_sides(a, b, names, get_backend(backend))
        measure.check_suited(a.boxes, b.boxes)


def check_for_matrix(a: object, b: object, measure: Measure) -> None:
    """Check that the coordinates of tables can be compared. Arrays are not checked."""
    if isinstance(a, Detections) and isinstance(b, Detections):
        try:
            with keywords_belong_to_read():
                check_same_space(a, b, ("A", "B"))
        except ObbError as error:
            if not (_has_only_boxes(a) and _has_only_boxes(b)):
                raise
            # These may be plain numbers, where a tiny box inside a huge one is not a mistake.
            warn(str(error))
    _check_units(a, b, measure)


def _has_only_boxes(table: Detections) -> bool:
    """Whether a table has no image names, no classes and no coordinate system."""
    return table.images.table == table.labels.table == (None,) and not coordinate_systems(table)


def _check_units(a: object, b: object, measure: Measure) -> None:
    for rule in measure.pixel_rules:
        for table in a, b:
            if isinstance(table, Detections):
                with keywords_belong_to_read():
                    rule.check(table)


def _sparse_overlaps(
    a: Any,
    b: Any,
    mode: str,
    box: str | None,
    angle: str | None,
    min_iou: float,
    backend: Choice,
    as_matches: bool,
) -> Pairs:
    """The result of `iou_pairs`, or with `as_matches` that of `match`."""
    measure, min_iou = measure_named(mode), as_in_range(min_iou, "min_iou", 0, 1)
    if angle is not None:
        a, b = in_radians(angle, box, a=a, b=b)
    if (pairs := fast_path.try_pairs(a, b, box, mode, min_iou, backend)) is not None:
        return one_to_one(pairs, len(a), len(b)) if as_matches else pairs
    if (tensor := first_tensor(a, b)) is not None:
        from obbtool.ops.tensors.fast_path import try_as_arrays

        of_arrays = partial(
            match if as_matches else iou_pairs, mode=mode, box=box, min_iou=min_iou, backend=backend
        )
        if (found := try_as_arrays(of_arrays, (a, b), backend)) is not None:
            return Pairs(*found)
    a, b = _read_if_path(a, box), _read_if_path(b, box)
    _check_units(a, b, measure)
    if isinstance(a, Detections) and isinstance(b, Detections):
        with keywords_belong_to_read():
            a_codes, b_codes = shared_groups(a, b, as_matches)
        rows, columns = CodedBoxes(a.shapes, a_codes), CodedBoxes(b.shapes, b_codes)
    else:
        rows, columns = _as_one_group(a, "a", box), _as_one_group(b, "b", box)

    measure.check_suited(rows.boxes, columns.boxes)
    cutoff = at_least(min_iou, np.result_type(rows.boxes.dtype, columns.boxes.dtype))
    find = partial(pairs_within, measure=measure, cutoff=cutoff, backend=backend_for(backend, a, b))
    if not as_matches:
        pairs = find(rows, columns)
    elif _has_image_names(a) == _has_image_names(b):
        pairs = one_to_one(find(rows, columns), len(rows.boxes), len(columns.boxes))
    else:
        is_a_shared = _has_image_names(b)
        images = (b if is_a_shared else a).images.as_text().codes
        pairs = match_in_each_image(rows, columns, images, is_a_shared, find)
    return Pairs(*(to_device_of(column, tensor) for column in pairs))


def _has_image_names(value: object) -> bool:
    return isinstance(value, Detections) and value.images.has_names()


def _as_one_group(value: Any, name: str, box: str | None) -> CodedBoxes:
    """An argument's boxes, checked and in NumPy, all with the same group code."""
    boxes = value.shapes if isinstance(value, Detections) else as_boxes(value, name, box)
    boxes = validate_boxes(boxes.with_numbers(to_numpy(boxes.numbers)), name)
    return CodedBoxes(boxes, np.zeros(len(boxes), np.int64))


def _read_if_path(value: Any, box: str | None) -> Any:
    return as_table(value, box) if is_table_like(value) else value
