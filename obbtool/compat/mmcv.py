"""The rotated operators of `mmcv.ops`. To migrate, import them from here instead.

They take tensors on any device, or NumPy arrays. As in mmcv, only the `diff_` overlaps carry
gradients, and extra columns after those of the box are ignored. docs/mmcv.md lists where the
results differ because mmcv is wrong.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from obbtool.backends.host import argsort_descending
from obbtool.core.arrays import (
    Array,
    as_array,
    cast,
    detach,
    first_tensor,
    is_tensor,
    namespace,
    to_device_of,
)
from obbtool.core.boxes import RBOX
from obbtool.core.errors import ObbError, one_of, quote_list
from obbtool.core.polygons import min_area_rectangles
from obbtool.core.validation import argument_locator, as_floats, check_finite
from obbtool.ops.assignment import points_in_boxes
from obbtool.ops.iou import iou
from obbtool.ops.nms.functions import nms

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
        Compare each box only with the box in the same row of the other side.
    clockwise : bool, default True
        Whether a positive angle rotates a box clockwise, with y pointing down.

    Returns
    -------
    Tensor or ndarray of shape [N, M], or [N] if aligned

    Examples
    --------
    >>> box_iou_rotated([[0, 0, 4, 2, 0]], [[1, 0, 2, 2, 0]])
    array([[0.5]])
    """
    a, b = (
        _clockwise_rboxes(bboxes1, "bboxes1", clockwise),
        _clockwise_rboxes(bboxes2, "bboxes2", clockwise),
    )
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
        Compare each box only with the box in the same row of the other side.

    Returns
    -------
    Tensor or ndarray of shape [N, M], or [N] if aligned
    """
    a, b = _box_columns(bboxes1, "bboxes1", 8), _box_columns(bboxes2, "bboxes2", 8)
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
        Whether a positive angle rotates a box clockwise, with y pointing down.

    Returns
    -------
    dets : Tensor or ndarray of shape [K, 6]
        The kept boxes with their scores appended, by descending score.
    indices : Tensor or ndarray of shape [K]
        Their rows in the input.
    """
    kept = nms(_clockwise_rboxes(dets, "dets", clockwise), scores, iou_threshold, labels=labels)
    return _kept_with_scores(_as_rows(dets, "dets", 5), scores, kept), kept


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
    kept = nms(_box_columns(dets, "dets", 8), scores, iou_threshold, labels=labels)
    return _kept_with_scores(_as_rows(dets, "dets", 8), scores, kept), kept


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
        The boxes, in the layout of the operator that `nms_cfg` names.
    scores, idxs : Tensor or ndarray of shape [N]
        Each box's score and class.
    nms_cfg : dict or None
        It must have `iou_threshold`. It may have `type`, which is "nms" (the default),
        "nms_rotated" or "nms_quadri"; the options of that operator; `max_num`; and
        `class_agnostic`. If it is None, the boxes are only sorted by score.
    class_agnostic : bool, default False
        Let different classes suppress each other.

    Returns
    -------
    dets : Tensor or ndarray of shape [K, size + 1]
        The kept boxes with their scores appended, by descending score.
    indices : Tensor or ndarray of shape [K]
        Their rows in the input.
    """
    scores = as_array(scores, "scores")
    if nms_cfg is None:
        kept = (
            scores.argsort(descending=True, stable=True)
            if is_tensor(scores)
            else argsort_descending(scores)
        )
        return _kept_with_scores(as_array(boxes, "boxes"), scores, kept), kept
    operator = one_of("type of NMS", nms_cfg.get("type", "nms"), _NMS_WIDTHS)
    known = (*_SHARED_NMS_KEYS, *_NMS_KEYS[operator])
    if "iou_threshold" not in nms_cfg or any(key not in known for key in nms_cfg):
        raise ObbError(
            f"nms_cfg has the keys [{quote_list(nms_cfg, 9)}]. Give 'iou_threshold', and only keys "
            f"among {quote_list(known, 9)}."
        )
    rows = _as_rows(boxes, "boxes", width := _NMS_WIDTHS[operator])
    if operator == "nms" and rows.shape[1] != width:
        raise ObbError(
            f"boxes: shape {tuple(rows.shape)} should be (N, 4). For other boxes, set the type in "
            "nms_cfg to 'nms_rotated' or 'nms_quadri'."
        )
    shapes = _box_columns(rows, "boxes", width)
    if operator == "nms_rotated":
        shapes = _clockwise_rboxes(rows, "boxes", nms_cfg.get("clockwise", True))
    elif offset := nms_cfg.get("offset"):
        shapes = namespace(shapes).hstack([shapes[:, :2], shapes[:, 2:] + offset])
    labels = None if nms_cfg.get("class_agnostic", class_agnostic) else idxs
    kept = nms(shapes, scores, nms_cfg["iou_threshold"], labels=labels)
    if (score_threshold := nms_cfg.get("score_threshold", 0)) > 0:
        kept = kept[to_device_of(scores, kept)[kept] > score_threshold]
    if (max_num := nms_cfg.get("max_num", -1)) > 0:
        kept = kept[:max_num]
    return _kept_with_scores(rows, scores, kept), kept


def diff_iou_rotated_2d(box1: Array, box2: Array) -> Array:
    """The IoU of each rotated box with the box at the same index, with gradients.

    Parameters
    ----------
    box1, box2 : Tensor of shape [B, N, 5]
        Rows of cx, cy, w, h and radians. A bad box gives NaN.

    Returns
    -------
    Tensor of shape [B, N]
    """
    return iou(*_box_columns_with_gradients(box1, box2, 5), box="rbox", aligned=True, check=False)


def diff_iou_rotated_3d(box3d1: Array, box3d2: Array) -> Array:
    """The IoU by volume of each 3D box with the box at the same index, with gradients.

    Parameters
    ----------
    box3d1, box3d2 : Tensor of shape [B, N, 7]
        Rows of the centre's x, y and z, the three sides, and radians. A bad box gives NaN.

    Returns
    -------
    Tensor of shape [B, N]
    """
    return iou(
        *_box_columns_with_gradients(box3d1, box3d2, 7), box="box3d", aligned=True, check=False
    )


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
    return iou(
        _box_columns(boxes_a, "boxes_a", 7), _box_columns(boxes_b, "boxes_b", 7), box="box3d"
    )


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
    return nms(_box_columns(boxes, "boxes", 7), scores, iou_threshold, box="box3d", mode="bev")


def points_in_polygons(points: Array, polygons: Array) -> Array:
    """Whether each point lies inside each quadrilateral. A point on an edge does not.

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
        points_in_boxes(
            _box_columns(points, "points", 2), _box_columns(polygons, "polygons", 8), check=False
        ),
        "float32",
    )


def min_area_polygons(pointsets: Array) -> Array:
    """The minimum-area rectangle around each set of nine points. It is computed on the CPU.

    Parameters
    ----------
    pointsets : Tensor or ndarray of shape [N, 18]
        Rows of x1, y1 to x9, y9, in any order.

    Returns
    -------
    Tensor or ndarray of shape [N, 8]
        The corners. Along the rectangle's axes, which are rotated by 0 to 90 degrees, their order
        is (max, min), (min, min), (min, max), (max, max).
    """
    points = as_floats(_box_columns(pointsets, "pointsets", 18), "pointsets")
    check_finite(points, argument_locator("pointsets"))
    rectangles = min_area_rectangles(points)
    quarter_turns, rectangles[:, 4] = np.divmod(rectangles[:, 4], np.pi / 2)
    rectangles[:, 2:4] = np.where(
        quarter_turns[:, None] % 2, rectangles[:, 3:1:-1], rectangles[:, 2:4]
    )
    corners = RBOX.corners(rectangles)[:, [2, 3, 0, 1, 6, 7, 4, 5]]
    return to_device_of(corners.astype(points.dtype), first_tensor(pointsets))


def _as_rows(values: Array, name: str, width: int) -> Array:
    """Check that an array has rows of at least `width` numbers. Extra columns are kept."""
    rows = as_array(values, name)
    if tuple(rows.shape) == (0,):
        return rows.reshape(0, width)
    if rows.ndim != 2 or rows.shape[1] < width:
        raise ObbError(f"{name}: shape {tuple(rows.shape)} should be (N, {width}).")
    return rows


def _box_columns(values: Array, name: str, width: int) -> Array:
    """The first `width` columns, without gradients."""
    return detach(_as_rows(values, name, width))[:, :width]


def _box_columns_with_gradients(first: Array, second: Array, width: int) -> list[Array]:
    return [as_array(side, "boxes")[..., :width] for side in (first, second)]


def _clockwise_rboxes(values: Array, name: str, clockwise: bool) -> Array:
    boxes = _box_columns(values, name, 5)
    return boxes if clockwise else namespace(boxes).hstack([boxes[:, :4], -boxes[:, 4:]])


def _kept_with_scores(rows: Array, scores: Array, kept: Array) -> Array:
    columns = to_device_of(rows, kept), to_device_of(as_array(scores, "scores"), kept)[:, None]
    return namespace(kept).hstack([part[kept] for part in columns])
