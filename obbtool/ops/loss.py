"""What a training loop needs beside overlaps: losses, and targets for anchors and points."""

from __future__ import annotations

import math

from numpy.typing import ArrayLike

from obbtool.backends import Backend
from obbtool.core.arrays import (
    Array,
    as_array,
    detached,
    first_tensor,
    ignoring_float_errors,
    is_compiling,
    namespace,
    to_compute_type,
    to_device_of,
)
from obbtool.core.checking import Batch
from obbtool.core.errors import ObbError, counted, one_of
from obbtool.io.options import TableLike
from obbtool.ops.assignment import Assigner
from obbtool.ops.batches import batch_of, check_batches
from obbtool.ops.containment import points_inside
from obbtool.ops.dense import batch_overlaps
from obbtool.ops.kinds import LOSSES
from obbtool.ops.measures import IOU, comparable, measure_named
from obbtool.ops.pairing import broadcast, in_common_batch, with_bad_boxes_emptied

_OVERLAPS_AT_ONCE = 1 << 24
"""Past this many, `assign` takes a batch an image at a time, which bounds its memory."""


def loss(
    predicted: ArrayLike,
    target: ArrayLike,
    *,
    kind: str = "iou",
    reduction: str = "mean",
    box: str | None = None,
    backend: str | Backend | None = None,
) -> Array:
    """A regression loss between each predicted box and its target.

    A box with NaN, infinity or a negative side raises nothing. Its pair's loss is NaN, and its
    pair's gradient 0.

    Parameters
    ----------
    predicted, target : Tensor or array_like
        As many boxes on each side: upright [..., N, 4], rotated [..., N, 5], or corners
        [..., N, 2K] or [..., N, K, 2]. They may differ in kind. Leading dimensions broadcast.
    kind : {"iou", "giou", "diou", "probiou", "gwd", "kld"}
        One minus IoU, which has no gradient for separate boxes; that plus the empty share of the
        convex hull, or the distance between the centres; or a distance between Gaussians, as
        Ultralytics (ProbIoU) or mmrotate (GWD, KLD) has it.
    reduction : {"mean", "sum", "none"}
        The mean of no boxes is 0.
    box : str, optional
        The kind of box on both sides, where the shape does not tell: "box3d" for [..., N, 7].
    backend : str, optional
        Where to compute the IoU. By default a tensor's own GPU, else `$OBBTOOL_BACKEND`, else
        "cpu".

    Returns
    -------
    Tensor or ndarray
        One number, or [..., N] without a reduction. In float32 if neither side is wider.

    Examples
    --------
    >>> targets = [[1, 0, 3, 2], [6, 0, 8, 2]]
    >>> loss([[0, 0, 2, 2], [0, 0, 2, 2]], targets, kind="giou", reduction="none")
    array([0.66666667, 1.5       ])
    """
    compute, home = LOSSES[one_of("kind of loss", kind, LOSSES)], first_tensor(predicted, target)
    one_of("reduction", reduction, ("mean", "sum", "none"))
    own, other, (*batch, count, targets) = in_common_batch(
        batch_of(predicted, "predicted", box, home), batch_of(target, "target", box, home)
    )
    if count != targets:
        raise ObbError(
            f"predicted has {counted(count, 'box')} and target {targets:,}. Give each box its own "
            "target, as `obbtool.assign` chooses them."
        )
    with ignoring_float_errors(home):
        values = compute(*comparable(own, other), backend)
    if reduction == "none":
        return values.reshape(*batch, count) if batch else values
    return values.sum() if reduction == "sum" else values.sum() / max(values.shape[0], 1)


def assign(
    anchors: ArrayLike,
    truths: ArrayLike | TableLike,
    *,
    pos_iou: float = 0.5,
    neg_iou: float = 0.4,
    min_pos_iou: float = 0.0,
    match_low_quality: bool = True,
    assign_all: bool = True,
    mode: str = "iou",
    box: str | None = None,
    check: bool = True,
    backend: str | Backend | None = None,
) -> Array:
    """Choose the object that each anchor is trained to find, as mmdet's `MaxIoUAssigner` does.

    Parameters
    ----------
    anchors : Tensor or array_like of shape [..., A, size]
        Anchors or proposals, of any kind.
    truths : Tensor, array_like, Detections or path, of shape [..., G, size]
        Each image's objects. Pad a batch with boxes of zeros, which are never assigned. Leading
        dimensions broadcast, so one set of anchors serves a whole batch.
    pos_iou : float, default 0.5
        From this IoU up, an anchor goes to the object that it overlaps most.
    neg_iou : float, default 0.4
        Below this an anchor is background, and between the two it is ignored.
    min_pos_iou : float, default 0
        The least IoU at which an object may claim its best anchors.
    match_low_quality : bool, default True
        Let each object claim its best anchors, even below `pos_iou`.
    assign_all : bool, default True
        Claim all the anchors that tie for best, and not just the first.
    mode, box, backend
        As for `iou`. Under "iof", the intersection is divided by the object's area.
    check : bool, default True
        Raise an error for a bad box. Otherwise it overlaps nothing, and a GPU is not waited for.

    Returns
    -------
    Tensor or ndarray of int64, of shape [..., A]
        For each anchor: -1 if it is ignored, 0 if it is background, or 1 + its object's index.

    Examples
    --------
    >>> anchors = [[0, 0, 4, 4], [0, 0, 4, 9], [9, 0, 13, 4], [20, 0, 24, 4]]
    >>> assign(anchors, [[[0, 0, 4, 4], [10, 0, 11, 4]], [[20, 0, 24, 5], [0, 0, 0, 0]]])
    array([[ 1, -1,  2,  0],
           [ 0,  0,  0,  1]])
    """
    assigner = Assigner.of(pos_iou, neg_iou, min_pos_iou, match_low_quality, assign_all)
    home, measure = first_tensor(anchors, truths), measure_named(mode)
    objects = _detached(batch_of(truths, "truths", box, home))
    places = _detached(batch_of(anchors, "anchors", box, home))
    if check := check and not is_compiling():
        check_batches(objects, places, ("truths", "anchors"), measure, backend)

    def labels(rows: Batch, columns: Batch) -> Array:
        overlaps = batch_overlaps(rows, columns, measure, False, check, backend)
        return assigner.assign_by_matrix(overlaps)

    if is_compiling():
        return labels(objects, places)
    own, other, (*batch, rows, columns) = in_common_batch(objects, places)
    if math.prod(batch) * rows * columns <= _OVERLAPS_AT_ONCE:
        return labels(Batch(own, (*batch, rows)), Batch(other, (*batch, columns)))
    each = [
        labels(
            Batch(own[k * rows : (k + 1) * rows], (rows,)),
            Batch(other[k * columns : (k + 1) * columns], (columns,)),
        )
        for k in range(math.prod(batch))
    ]
    return namespace(own.numbers).stack(each).reshape(*batch, columns)


def points_in_boxes(
    points: ArrayLike, boxes: ArrayLike | TableLike, *, box: str | None = None, check: bool = True
) -> Array:
    """Whether each point lies inside each box. A point on an edge does not, nor does NaN.

    Parameters
    ----------
    points : Tensor or array_like of shape [..., P, 2]
        Each point's x and y. For 3D boxes, [..., P, 3] has its z too.
    boxes : Tensor, array_like, Detections or path, of shape [..., N, size]
        Boxes of any kind. Leading dimensions are batches, and broadcast.
    box : str, optional
        The kind of box, where the shape does not tell: "box3d" for [..., N, 7].
    check : bool, default True
        Raise an error for a bad box. Otherwise it holds no point, and a GPU is not waited for.

    Returns
    -------
    Tensor or ndarray of bool, of shape [..., P, N]

    Examples
    --------
    >>> points_in_boxes([[1, 1], [3, 1]], [[0, 0, 2, 2], [0, 0, 4, 2]]).tolist()
    [[True, True], [False, True]]
    """
    home = first_tensor(points, boxes)
    given = _detached(batch_of(boxes, "boxes", box, home))
    if check and not is_compiling():
        check_batches(given, Batch(given.boxes[:0], (0,)), ("boxes", ""), IOU, None)
    shapes, leading = with_bad_boxes_emptied(given.boxes)[0], given.leading or (1,)
    places = detached(to_device_of(to_compute_type(as_array(points, "points")), home))
    if places.ndim == 1:
        places = places[None] if places.shape[0] else places.reshape(0, 2)
    if not places.ndim or places.shape[-1] not in ((2, 3) if shapes.kind.is_3d else (2,)):
        raise ObbError(
            f"points: shape {tuple(places.shape)} should be [..., P, 2], or for 3D boxes "
            "[..., P, 3]."
        )
    broadcast(tuple(places.shape[:-2]), leading[:-1])
    with ignoring_float_errors(home):
        return points_inside(places, shapes if places.shape[-1] == 3 else shapes.flat(), leading)


def _detached(batch: Batch) -> Batch:
    return Batch(batch.boxes.with_numbers(detached(batch.boxes.numbers)), batch.leading)
