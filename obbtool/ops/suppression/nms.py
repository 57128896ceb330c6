"""Plain NMS of an array of boxes."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from obbtool.arguments import as_threshold, one_each
from obbtool.arrays import (
    Array,
    as_array,
    first_tensor,
    is_tensor,
    namespace,
    to_compute_type,
    to_device_of,
    to_numpy,
)
from obbtool.backends import Backend, backend_for, for_backend
from obbtool.backends.host import checked
from obbtool.boxes.checking import as_boxes, check_scores, in_argument
from obbtool.errors import ObbError
from obbtool.ops.overlap.measures import measure_named
from obbtool.ops.suppression.engine import run_nms
from obbtool.ops.suppression.methods import HARD
from obbtool.ops.suppression.rules import NmsRules


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    *,
    labels: ArrayLike | None = None,
    box: str | None = None,
    mode: str = "iou",
    backend: str | Backend | None = None,
) -> Array:
    """Greedy non-maximum suppression: the indices of the boxes to keep.

    Parameters
    ----------
    boxes : array_like or Tensor of shape [N, 4], [N, 5], [N, 2K] or [N, K, 2]
        Upright boxes, rotated boxes, or corners.
    scores : array_like or Tensor of shape [N]
        Each box's score.
    iou_threshold : float
        A box is dropped if a kept box of higher score overlaps it by strictly more than this.
    labels : array_like or Tensor of shape [N], optional
        Each box's class. Only boxes of the same class then suppress each other.
    box : str, optional
        The kind of box, where the shape does not tell: "box3d" for [N, 7].
    mode : {"iou", "iof", "ios", "probiou", "bev"}
        The measure of overlap, as for `iou`.
    backend : str, optional
        Where to compute. By default a tensor's own GPU, else `$OBBTOOL_BACKEND`, else "cpu".

    Returns
    -------
    ndarray or Tensor of int64
        The indices by descending score, ties in input order. Tensors give a tensor on their device.

    Examples
    --------
    >>> nms([[0, 0, 4, 2, 0.3], [0.2, 0, 4, 2, 0.3], [9, 9, 4, 2, 0]], [0.5, 0.9, 0.7], 0.5)
    array([1, 2])
    """
    engine, home = backend_for(backend, boxes, scores), first_tensor(boxes, scores)
    shapes, measure = as_boxes(boxes, "boxes", box), measure_named(mode)

    def placed(values: Array) -> Array:
        if not measure.built_in_mode(shapes.kind.is_3d):  # The host then decides, from the pairs.
            return to_numpy(values)
        return for_backend(engine, to_device_of(values, home))

    shapes = checked(shapes.with_numbers(placed(shapes.numbers)), "boxes")
    ranks = one_each(placed(to_compute_type(as_array(scores, "scores"))), len(shapes), "scores")
    check_scores(ranks, in_argument("scores"))
    groups = None if labels is None else _label_codes(labels, shapes.numbers)
    rules = NmsRules(as_threshold(iou_threshold, "iou_threshold"), HARD, measure)
    return to_device_of(run_nms(shapes, ranks, groups, rules, engine).ranking(), home)


def _label_codes(labels: ArrayLike, boxes: Array) -> Array:
    values: Array = labels if is_tensor(labels) else np.asarray(labels)
    one_each(values, len(boxes), "labels")
    try:
        return to_device_of(namespace(values).unique(values, return_inverse=True)[1], boxes)
    except TypeError:
        raise ObbError("labels: the values differ in type. Give all numbers or all text.") from None
