"""The public functions `nms` and `multiclass_nms`, which take arrays or tensors."""

from __future__ import annotations

from numbers import Integral

from numpy.typing import ArrayLike

from obbtool.backends import Backend, get_backend
from obbtool.core.arguments import as_non_negative, as_number, as_threshold
from obbtool.core.arrays import Array, as_array, first_tensor
from obbtool.core.conventions import as_box_array
from obbtool.core.errors import OptionError, one_of, option, quote
from obbtool.ops import fast_path
from obbtool.ops.angles import check_angle, in_radians
from obbtool.ops.nms.arrays import run_multiclass_nms, run_plain_nms
from obbtool.ops.nms.methods import METHODS
from obbtool.ops.nms.scored_boxes import Kept, MulticlassRules


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    *,
    labels: ArrayLike | None = None,
    box: str | None = None,
    angle: str | None = None,
    mode: str = "iou",
    method: str = "hard",
    backend: str | Backend | None = None,
) -> Array:
    """Run non-maximum suppression, and return the indices of the boxes to keep.

    Parameters
    ----------
    boxes : array_like or Tensor of shape [N, 4], [N, 5], [N, 2K] or [N, K, 2]
        Axis-aligned boxes, rotated boxes, or corners.
    scores : array_like or Tensor of shape [N]
        Each box's score.
    iou_threshold : float
        A box is dropped if a kept box of higher score overlaps it by strictly more than this.
    labels : array_like or Tensor of shape [N], optional
        Each box's class. Only boxes of the same class then suppress each other.
    box : str, optional
        The kind of box. By default the shape decides, but 7 numbers need "box3d".
    angle : str, optional
        The convention of the angles, such as "deg-ccw" or "opencv", as for `obbtool.read`. By
        default, clockwise radians.
    mode : {"iou", "iof", "ios", "probiou", "bev"}, default "iou"
        The measure of overlap, as described for `obbtool.iou`.
    method : {"hard", "fast"}, default "hard"
        "hard" is greedy NMS. With "fast", a box that was dropped still suppresses others, as in
        Ultralytics. For the methods that change scores or boxes, use `obbtool.suppress`.
    backend : str, optional
        Where to compute. By default, the GPU that a tensor is on, or else `$OBBTOOL_BACKEND`, or
        else "cpu".

    Returns
    -------
    ndarray or Tensor of int64
        The indices by descending score, ties in input order. Tensors give a tensor on their device.

    Examples
    --------
    >>> nms([[0, 0, 4, 2, 0.3], [0.2, 0, 4, 2, 0.3], [9, 9, 4, 2, 0]], [0.5, 0.9, 0.7], 0.5)
    array([1, 2])
    """
    if angle is not None:
        (boxes,) = in_radians(angle, box, boxes=boxes)
    kept = fast_path.try_nms(boxes, scores, labels, iou_threshold, box, mode, method, backend)
    if kept is not None:
        return kept
    threshold = as_threshold(iou_threshold, "iou_threshold")
    _check_method(method)
    if first_tensor(boxes, scores) is None:
        return run_plain_nms(
            boxes, scores, labels, threshold, box, mode, method, get_backend(backend)
        )
    from obbtool.ops.tensors.suppression import nms_of_tensors

    return nms_of_tensors(boxes, scores, labels, threshold, box, mode, method, backend)


def multiclass_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    *,
    score_threshold: float = 0.0,
    nms_top_k: int = -1,
    keep_top_k: int = -1,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = -1,
    rois_num: ArrayLike | None = None,
    padded: bool = False,
    angle: str | None = None,
    backend: str | Backend | None = None,
) -> Kept:
    """Run NMS for each class of each image, with the parameters and results of Paddle's operator.

    Parameters
    ----------
    boxes : array_like or Tensor of shape [B, M, size] or [M, C, size]
        M boxes for each of B images, which all C classes use; or M rows with a box for each class.
        The last axis holds 4, 5 or 2K numbers, or the last two axes hold corners [K, 2].
    scores : array_like or Tensor of shape [B, C, M] or [M, C]
        Each box's score for each class. A score of NaN is skipped.
    score_threshold : float, default 0
        Keep the scores strictly above this.
    nms_top_k : int, default -1
        Before NMS, keep only this many of the best boxes of each image and class. -1 is no limit.
    keep_top_k : int, default -1
        After NMS, keep only this many of the best boxes of each image. -1 is no limit.
    nms_threshold : float, default 0.3
        A box is dropped if a kept one overlaps it by strictly more than this.
    normalized : bool, default True
        If False, x2 and y2 are the last pixel inside an axis-aligned box: its width is x2 - x1 + 1.
    nms_eta : float, default 1
        After each kept box, multiply `nms_threshold` by this, as long as it is above 0.5.
    background_label : int, default -1
        The index of a class to drop. -1 drops no class.
    rois_num : array_like of int, optional
        With scores [M, C]: how many of the M rows each image has.
    padded : bool, default False
        Give the rows as [B, keep_top_k, 2 + size], filled with -1. A `keep_top_k` of -1 then
        means M.
    angle : str, optional
        The convention of the angles in the input and in a resulting array, such as "deg-ccw" or
        "opencv", as for `obbtool.read`. By default, clockwise radians.
    backend : str, optional
        Where to compute. By default, the GPU that a tensor is on, or else `$OBBTOOL_BACKEND`, or
        else "cpu".

    Returns
    -------
    rows : ndarray or Tensor of shape [K, 2 + size]
        The class, score and box of each kept detection, by image and then by class.
    index : ndarray or Tensor of shape [K, 1]
        The index of each kept box in the flattened input.
    counts : ndarray or Tensor of shape [B]
        The number of kept boxes in each image. The three results come as a named tuple.

    Examples
    --------
    >>> boxes = [[[0, 0, 10, 10], [1, 0, 11, 10]]]
    >>> rows, index, counts = multiclass_nms(boxes, [[[0.9, 0.8], [0.0, 0.5]]])
    >>> rows[:, :2].tolist(), index.tolist(), counts.tolist()
    ([[0.0, 0.9], [1.0, 0.5]], [[0], [1]], [2])
    """
    if angle is not None:
        check_angle(angle, boxes=boxes)
    given = as_box_array(boxes, "boxes", angle), as_array(scores, "scores")
    rules = MulticlassRules(
        score_threshold=as_number(score_threshold, "score_threshold"),
        nms_top_k=_as_int_or_minus_one(nms_top_k, "nms_top_k"),
        keep_top_k=_as_int_or_minus_one(keep_top_k, "keep_top_k"),
        nms_threshold=as_threshold(nms_threshold, "nms_threshold"),
        normalized=bool(normalized),
        nms_eta=as_non_negative(nms_eta, "nms_eta"),
        background_label=_as_int_or_minus_one(background_label, "background_label"),
        padded=bool(padded),
        angle=angle,
    )
    if first_tensor(*given) is None:
        return run_multiclass_nms(*given, rois_num, rules, get_backend(backend))
    from obbtool.ops.tensors.suppression import multiclass_nms_of_tensors

    return multiclass_nms_of_tensors(*given, rois_num, rules, backend)


def _check_method(name: str) -> None:
    """Refuse a method whose result is more than a list of indices."""
    method = METHODS[one_of("NMS method", name, METHODS)]
    if method.changes_scores or method.combine is not None:
        raise OptionError(
            f"{option('method', name)} changes scores or boxes, but obbtool.nms returns only "
            "indices. Call obbtool.suppress(obbtool.Detections.from_arrays(boxes, scores=scores), "
            f"iou_threshold, {option('method', name)}), which returns the new scores and boxes."
        )


def _as_int_or_minus_one(value: object, name: str) -> int:
    """Validate an integer option. As in Paddle, any negative number means none, and becomes -1."""
    if not isinstance(value, Integral):
        raise OptionError(f"{name} is {quote(value)}. Give a whole number, or -1 for none.")
    return max(int(value), -1)
