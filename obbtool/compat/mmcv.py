"""The rotated operators of `mmcv.ops`. To migrate, import them from here instead.

They take tensors on any device, or NumPy arrays. As in mmcv, only the `diff_` overlaps carry
gradients, and columns after a box's own are ignored. docs/mmcv.md lists where the answers differ
because mmcv is wrong.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from obbtool.core.arrays import (
    Array,
    as_array,
    cast,
    detached,
    first_tensor,
    is_tensor,
    namespace,
    to_compute_type,
    to_device_of,
    to_numpy,
)
from obbtool.core.boxes import RBOX, check_finite, in_argument
from obbtool.core.errors import ObbError, listed, one_of
from obbtool.core.polygons import min_area_rectangles
from obbtool.ops.assignment import points_in_boxes
from obbtool.ops.iou import iou
from obbtool.ops.nms.functions import nms
from obbtool.ops.ordering import argsort_descending

__all__ = [
    "batched_nms",
    "box_iou_quadri",
    "box_iou_rotated",
    "boxes_iou3d",
    "diff_iou_rotated_2d",
    "diff_iou_rotated_3d",
    "min_area_polygons",
    "nms3d",
    "nms_quadri",
    "nms_rotated",
    "points_in_polygons",
]

_NMS_WIDTHS = {"nms": 4, "nms_rotated": 5, "nms_quadri": 8}
_NMS_KEYS = {"nms": ("offset", "score_threshold"), "nms_rotated": ("clockwise",), "nms_quadri": ()}
_SHARED_NMS_KEYS = ("type", "iou_threshold", "class_agnostic", "split_thr", "max_num")


def box_iou_rotated(
    bboxes1: Array, bboxes2: Array, mode: str = "iou", aligned: bool = False, clockwise: bool = True
) -> Array:
    """The overlaps of rotated boxes.

    Parameters
    ----------
    bboxes1, bboxes2 : Tensor or ndarray of shape [N, 5]
        Rows of cx, cy, w, h and radians.
    mode : {"iou", "iof"}
        Divide the intersection by the union, or by the area of `bboxes1`.
    aligned : bool, default False
        Compare row i with row i alone.
    clockwise : bool, default True
        Whether positive angles turn clockwise, with y downward.

    Returns
    -------
    Tensor or ndarray of shape [N, M], or [N] if aligned

    Examples
    --------
    >>> box_iou_rotated([[0, 0, 4, 2, 0]], [[1, 0, 2, 2, 0]])
    array([[0.5]])
    """
    a, b = _rboxes(bboxes1, "bboxes1", clockwise), _rboxes(bboxes2, "bboxes2", clockwise)
    return iou(a, b, mode=one_of("mode", mode, ("iou", "iof")), aligned=aligned)


def box_iou_quadri(
    bboxes1: Array, bboxes2: Array, mode: str = "iou", aligned: bool = False
) -> Array:
    """The overlaps of quadrilaterals.

    Parameters
    ----------
    bboxes1, bboxes2 : Tensor or ndarray of shape [N, 8]
        Rows of x1, y1 to x4, y4.
    mode : {"iou", "iof"}
        Divide the intersection by the union, or by the area of `bboxes1`.
    aligned : bool, default False
        Compare row i with row i alone.

    Returns
    -------
    Tensor or ndarray of shape [N, M], or [N] if aligned
    """
    a, b = _boxes(bboxes1, "bboxes1", 8), _boxes(bboxes2, "bboxes2", 8)
    return iou(a, b, mode=one_of("mode", mode, ("iou", "iof")), aligned=aligned)


def nms_rotated(
    dets: Array, scores: Array, iou_threshold: float, labels: Array = None, clockwise: bool = True
) -> tuple[Array, Array]:
    """Non-maximum suppression of rotated boxes.

    Parameters
    ----------
    dets : Tensor or ndarray of shape [N, 5]
        Rows of cx, cy, w, h and radians.
    scores : Tensor or ndarray of shape [N]
        Each box's score.
    iou_threshold : float
        A box is dropped if a kept one overlaps it by strictly more than this.
    labels : Tensor or ndarray of shape [N], optional
        Each box's class. Only boxes of the same class then suppress each other.
    clockwise : bool, default True
        Whether positive angles turn clockwise, with y downward.

    Returns
    -------
    dets : Tensor or ndarray of shape [K, 6]
        The kept boxes with their scores appended, by descending score.
    indices : Tensor or ndarray of shape [K]
        Their rows in the input.
    """
    kept = nms(_rboxes(dets, "dets", clockwise), scores, iou_threshold, labels=labels)
    return _with_scores(_rows(dets, "dets", 5), scores, kept), kept


def nms_quadri(
    dets: Array, scores: Array, iou_threshold: float, labels: Array = None
) -> tuple[Array, Array]:
    """Non-maximum suppression of quadrilaterals.

    Parameters
    ----------
    dets : Tensor or ndarray of shape [N, 8]
        Rows of x1, y1 to x4, y4.
    scores : Tensor or ndarray of shape [N]
        Each box's score.
    iou_threshold : float
        A box is dropped if a kept one overlaps it by strictly more than this.
    labels : Tensor or ndarray of shape [N], optional
        Each box's class. Only boxes of the same class then suppress each other.

    Returns
    -------
    dets : Tensor or ndarray of shape [K, 9]
        The kept boxes with their scores appended, by descending score.
    indices : Tensor or ndarray of shape [K]
        Their rows in the input.
    """
    kept = nms(_boxes(dets, "dets", 8), scores, iou_threshold, labels=labels)
    return _with_scores(_rows(dets, "dets", 8), scores, kept), kept


def batched_nms(
    boxes: Array,
    scores: Array,
    idxs: Array,
    nms_cfg: Mapping[str, Any] | None,
    class_agnostic: bool = False,
) -> tuple[Array, Array]:
    """Non-maximum suppression within each class.

    Parameters
    ----------
    boxes : Tensor or ndarray of shape [N, 4], [N, 5] or [N, 8]
        As the operator in `nms_cfg` takes them.
    scores, idxs : Tensor or ndarray of shape [N]
        Each box's score and class.
    nms_cfg : dict or None
        `iou_threshold`; `type`, which is "nms" (the default), "nms_rotated" or "nms_quadri"; and
        perhaps `max_num`, `class_agnostic` or that operator's options. None only sorts.
    class_agnostic : bool, default False
        Let different classes suppress each other.

    Returns
    -------
    dets : Tensor or ndarray of shape [K, size + 1]
        The kept boxes with their scores appended, by descending score.
    indices : Tensor or ndarray of shape [K]
        Their rows in the input.
    """
    ranks = as_array(scores, "scores")
    if nms_cfg is None:
        kept = (
            ranks.argsort(descending=True, stable=True)
            if is_tensor(ranks)
            else argsort_descending(ranks)
        )
        return _with_scores(as_array(boxes, "boxes"), ranks, kept), kept
    operator = one_of("type of NMS", nms_cfg.get("type", "nms"), _NMS_WIDTHS)
    known = (*_SHARED_NMS_KEYS, *_NMS_KEYS[operator])
    if "iou_threshold" not in nms_cfg or any(key not in known for key in nms_cfg):
        raise ObbError(
            f"nms_cfg has the keys [{listed(nms_cfg, 9)}]. Give 'iou_threshold', and only keys "
            f"among {listed(known, 9)}."
        )
    rows = _rows(boxes, "boxes", width := _NMS_WIDTHS[operator])
    if operator == "nms" and rows.shape[1] != width:
        raise ObbError(
            f"boxes: shape {tuple(rows.shape)} should be (N, 4). For other boxes, set the type in "
            "nms_cfg to 'nms_rotated' or 'nms_quadri'."
        )
    shapes = _boxes(rows, "boxes", width)
    if operator == "nms_rotated":
        shapes = _rboxes(rows, "boxes", nms_cfg.get("clockwise", True))
    elif offset := nms_cfg.get("offset"):
        shapes = namespace(shapes).hstack([shapes[:, :2], shapes[:, 2:] + offset])
    labels = None if nms_cfg.get("class_agnostic", class_agnostic) else idxs
    kept = nms(shapes, ranks, nms_cfg["iou_threshold"], labels=labels)
    if (least := nms_cfg.get("score_threshold", 0)) > 0:
        kept = kept[to_device_of(ranks, kept)[kept] > least]
    if (most := nms_cfg.get("max_num", -1)) > 0:
        kept = kept[:most]
    return _with_scores(rows, ranks, kept), kept


def diff_iou_rotated_2d(box1: Array, box2: Array) -> Array:
    """The IoU of each rotated box with its counterpart, with gradients.

    Parameters
    ----------
    box1, box2 : Tensor of shape [B, N, 5]
        Rows of cx, cy, w, h and radians. A bad box gives NaN.

    Returns
    -------
    Tensor of shape [B, N]
    """
    return iou(*_batches(box1, box2, 5), box="rbox", aligned=True, check=False)


def diff_iou_rotated_3d(box3d1: Array, box3d2: Array) -> Array:
    """The IoU by volume of each 3D box with its counterpart, with gradients.

    Parameters
    ----------
    box3d1, box3d2 : Tensor of shape [B, N, 7]
        Rows of the centre's x, y and z, the three sides, and radians. A bad box gives NaN.

    Returns
    -------
    Tensor of shape [B, N]
    """
    return iou(*_batches(box3d1, box3d2, 7), box="box3d", aligned=True, check=False)


def boxes_iou3d(boxes_a: Array, boxes_b: Array) -> Array:
    """The IoU of 3D boxes, by volume.

    Parameters
    ----------
    boxes_a, boxes_b : Tensor or ndarray of shape [N, 7] and [M, 7]
        Rows of the centre's x, y and z, the three sides, and radians.

    Returns
    -------
    Tensor or ndarray of shape [N, M]
    """
    return iou(_boxes(boxes_a, "boxes_a", 7), _boxes(boxes_b, "boxes_b", 7), box="box3d")


def nms3d(boxes: Array, scores: Array, iou_threshold: float) -> Array:
    """Non-maximum suppression of 3D boxes by their footprints, whatever their heights.

    Parameters
    ----------
    boxes : Tensor or ndarray of shape [N, 7]
        Rows of the centre's x, y and z, the three sides, and radians.
    scores : Tensor or ndarray of shape [N]
        Each box's score.
    iou_threshold : float
        A box is dropped if a kept one overlaps it by strictly more than this.

    Returns
    -------
    Tensor or ndarray of shape [K]
        The rows to keep, by descending score.
    """
    return nms(_boxes(boxes, "boxes", 7), scores, iou_threshold, box="box3d", mode="bev")


def points_in_polygons(points: Array, polygons: Array) -> Array:
    """Whether each point lies inside each quadrilateral. One on an edge does not.

    Parameters
    ----------
    points : Tensor or ndarray of shape [N, 2]
        Rows of x and y.
    polygons : Tensor or ndarray of shape [M, 8]
        Rows of x1, y1 to x4, y4.

    Returns
    -------
    Tensor or ndarray of float32, of shape [N, M]
        1 or 0.
    """
    return cast(
        points_in_boxes(_boxes(points, "points", 2), _boxes(polygons, "polygons", 8), check=False),
        "float32",
    )


def min_area_polygons(pointsets: Array) -> Array:
    """The minimum-area rectangle round each set of nine points. It is computed on the host.

    Parameters
    ----------
    pointsets : Tensor or ndarray of shape [N, 18]
        Rows of x1, y1 to x9, y9, in any order.

    Returns
    -------
    Tensor or ndarray of shape [N, 8]
        The corners. In axes turned by less than a quarter, they run (max, min), (min, min),
        (min, max), (max, max).
    """
    points = to_numpy(to_compute_type(_boxes(pointsets, "pointsets", 18)))
    check_finite(points, in_argument("pointsets"))
    rectangles = min_area_rectangles(points)
    quarters, rectangles[:, 4] = np.divmod(rectangles[:, 4], np.pi / 2)
    rectangles[:, 2:4] = np.where(quarters[:, None] % 2, rectangles[:, 3:1:-1], rectangles[:, 2:4])
    corners = RBOX.corners(rectangles)[:, [2, 3, 0, 1, 6, 7, 4, 5]]
    return to_device_of(corners.astype(points.dtype), first_tensor(pointsets))


def _rows(values: Array, name: str, width: int) -> Array:
    """With any further columns."""
    rows = as_array(values, name)
    if tuple(rows.shape) == (0,):
        return rows.reshape(0, width)
    if rows.ndim != 2 or rows.shape[1] < width:
        raise ObbError(f"{name}: shape {tuple(rows.shape)} should be (N, {width}).")
    return rows


def _boxes(values: Array, name: str, width: int) -> Array:
    return detached(_rows(values, name, width))[:, :width]


def _batches(first: Array, second: Array, width: int) -> list[Array]:
    return [as_array(own, "boxes")[..., :width] for own in (first, second)]


def _rboxes(values: Array, name: str, clockwise: bool) -> Array:
    boxes = _boxes(values, name, 5)
    return boxes if clockwise else namespace(boxes).hstack([boxes[:, :4], -boxes[:, 4:]])


def _with_scores(rows: Array, scores: Array, kept: Array) -> Array:
    columns = to_device_of(rows, kept), to_device_of(as_array(scores, "scores"), kept)[:, None]
    return namespace(kept).hstack([own[kept] for own in columns])
