"""The operators of `mmcv.ops` that work on boxes: overlaps, NMS and points.

They take tensors on any device, or NumPy arrays. As in mmcv, only the `diff_` overlaps carry
gradients, extra columns after those of the box are ignored, and a bad box does not end a training
run. docs/mmcv.md lists where the results differ from mmcv's.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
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
    to_compute_type,
    to_device_of,
)
from obbtool.core.boxes import BOX3D, HBOX, QUAD, RBOX, Boxes, BoxKind
from obbtool.core.conventions import as_box_array, convert_angles
from obbtool.core.errors import ObbError, one_of, quote_list
from obbtool.core.polygons import min_area_rectangles
from obbtool.core.validation import argument_locator, as_batch, as_floats, check_finite
from obbtool.ops.assignment import points_in_boxes
from obbtool.ops.checking import zero_bad_boxes
from obbtool.ops.iou import iou
from obbtool.ops.nms.functions import nms as plain_nms

_NMS_KINDS = {"nms": HBOX, "nms_rotated": RBOX, "nms_quadri": QUAD}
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
        _boxes(bboxes1, "bboxes1", RBOX, clockwise),
        _boxes(bboxes2, "bboxes2", RBOX, clockwise),
    )
    return _allowing_bad_boxes(
        iou, a, b, mode=one_of("mode", mode, ("iou", "iof")), aligned=aligned
    )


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
    a, b = _boxes(bboxes1, "bboxes1", QUAD), _boxes(bboxes2, "bboxes2", QUAD)
    return _allowing_bad_boxes(
        iou, a, b, mode=one_of("mode", mode, ("iou", "iof")), aligned=aligned
    )


def nms(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
) -> tuple[Array, Array]:
    """Non-maximum suppression of axis-aligned boxes.

    Parameters
    ----------
    boxes : Tensor or ndarray of shape [N, 4]
        Rows of x1, y1, x2 and y2.
    scores : Tensor or ndarray of shape [N]
        Each box's score.
    iou_threshold : float
        A box is dropped if a kept one overlaps it by strictly more than this.
    offset : {0, 1}
        This is added to each width and height.
    score_threshold : float, default 0
        If this is above 0, keep only the scores strictly above it.
    max_num : int, default -1
        If this is above 0, keep at most this many boxes.

    Returns
    -------
    dets : Tensor or ndarray of shape [K, 5]
        The kept boxes with their scores appended, by descending score.
    indices : Tensor or ndarray of shape [K]
        Their rows in the input.
    """
    limits = {
        "iou_threshold": iou_threshold,
        "score_threshold": score_threshold,
        "max_num": max_num,
    }
    return batched_nms(boxes, scores, None, limits | {"offset": offset})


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
    rows = _as_rows(dets, "dets", 5, clockwise)
    shapes = _boxes(rows, "dets", RBOX, clockwise)
    kept = _keep(shapes, scores, iou_threshold, labels)
    return _kept_with_scores(rows, scores, kept), kept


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
    kept = _keep(_boxes(dets, "dets", QUAD), scores, iou_threshold, labels)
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
        return _kept_with_scores(as_box_array(boxes, "boxes"), scores, kept), kept
    operator = one_of("type of NMS", nms_cfg.get("type", "nms"), _NMS_KINDS)
    known = (*_SHARED_NMS_KEYS, *_NMS_KEYS[operator])
    if "iou_threshold" not in nms_cfg or any(key not in known for key in nms_cfg):
        raise ObbError(
            f"nms_cfg has the keys [{quote_list(nms_cfg, 9)}]. Give 'iou_threshold', and only keys "
            f"among {quote_list(known, 9)}."
        )
    kind, clockwise = _NMS_KINDS[operator], nms_cfg.get("clockwise", True)
    rows = _as_rows(boxes, "boxes", width := kind.widths[0], clockwise)
    if operator == "nms" and rows.shape[1] != width:
        raise ObbError(
            f"boxes: shape {tuple(rows.shape)} should be (N, 4). For other boxes, set the type in "
            "nms_cfg to 'nms_rotated' or 'nms_quadri'."
        )
    shapes = _boxes(rows, "boxes", kind, clockwise)
    if offset := nms_cfg.get("offset"):
        starts, ends = shapes.numbers[:, :2], shapes.numbers[:, 2:]
        shapes = shapes.with_numbers(namespace(starts).hstack([starts, ends + offset]))
    labels = None if nms_cfg.get("class_agnostic", class_agnostic) else idxs
    kept = _keep(shapes, scores, nms_cfg["iou_threshold"], labels)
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
        Rows of cx, cy, w, h and radians. A negative side counts as its absolute value, which gives
        the same corners. NaN or infinity gives NaN.

    Returns
    -------
    Tensor of shape [B, N]
    """
    return _iou_with_gradients(box1, box2, RBOX)


def diff_iou_rotated_3d(box3d1: Array, box3d2: Array) -> Array:
    """The IoU by volume of each 3D box with the box at the same index, with gradients.

    Parameters
    ----------
    box3d1, box3d2 : Tensor of shape [B, N, 7]
        Rows of the centre's x, y and z, the three sides, and radians. A negative side counts as
        its absolute value. NaN or infinity gives NaN.

    Returns
    -------
    Tensor of shape [B, N]
    """
    return _iou_with_gradients(box3d1, box3d2, BOX3D)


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
    a, b = _boxes(boxes_a, "boxes_a", BOX3D), _boxes(boxes_b, "boxes_b", BOX3D)
    return _allowing_bad_boxes(iou, a, b, box=BOX3D.name)


def boxes_overlap_bev(boxes_a: Array, boxes_b: Array) -> Array:
    """The area that the footprints of 3D boxes share.

    Parameters
    ----------
    boxes_a, boxes_b : Tensor or ndarray of shape [N, 7] and [M, 7]
        Rows of the centre's x, y and z, the three sides, and radians.

    Returns
    -------
    Tensor or ndarray of shape [N, M]
    """
    a, _ = zero_bad_boxes(_boxes(boxes_a, "boxes_a", BOX3D).footprints())
    b = _boxes(boxes_b, "boxes_b", BOX3D).footprints()
    fractions = _allowing_bad_boxes(iou, a, b, mode="iof")
    return fractions * to_device_of(a.area()[:, None], fractions)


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
    return _keep(_boxes(boxes, "boxes", BOX3D).footprints(), scores, iou_threshold)


def nms3d_normal(boxes: Array, scores: Array, iou_threshold: float) -> Array:
    """Non-maximum suppression of 3D boxes by their footprints, with every angle taken as 0.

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
    footprints = _boxes(boxes, "boxes", BOX3D).footprints()
    return _keep(footprints.with_angles(lambda angles: 0 * angles), scores, iou_threshold)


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


def _as_rows(values: Array, name: str, width: int, clockwise: bool = True) -> Array:
    """Check that an array has rows of at least `width` numbers. Extra columns are kept."""
    rows = as_box_array(values, name, _convention(clockwise))
    if tuple(rows.shape) == (0,):
        return rows.reshape(0, width)
    if rows.ndim != 2 or rows.shape[1] < width:
        raise ObbError(f"{name}: shape {tuple(rows.shape)} should be (N, {width}).")
    return rows


def _box_columns(values: Array, name: str, width: int, clockwise: bool = True) -> Array:
    """The first `width` columns, without gradients, and in at least float32."""
    return to_compute_type(detach(_as_rows(values, name, width, clockwise))[:, :width])


def _boxes(values: Array, name: str, kind: BoxKind, clockwise: bool = True) -> Boxes:
    """An argument's boxes, with clockwise angles."""
    numbers = _box_columns(values, name, kind.widths[0], clockwise)
    return Boxes(convert_angles(numbers, _convention(clockwise), None), kind)


def _allowing_bad_boxes(function: Callable[..., Array], *boxes: Boxes, **options: Any) -> Array:
    """Call `iou` or `nms` so that a box with NaN, infinity or a negative side overlaps nothing.

    A detector may predict such boxes, and mmcv does not stop for them. They are rare, so they are
    looked for only after an error. Any other error is raised again by the second call.
    """
    with suppress(ObbError):
        return function(*(side.numbers for side in boxes), **options)
    return function(*(zero_bad_boxes(side)[0].numbers for side in boxes), **options)


def _keep(boxes: Boxes, scores: Array, iou_threshold: float, labels: Array = None) -> Array:
    options = {"scores": scores, "iou_threshold": iou_threshold, "labels": labels}
    return _allowing_bad_boxes(plain_nms, boxes, **options)


def _convention(clockwise: bool) -> str | None:
    return None if clockwise else "rad-ccw"


def _iou_with_gradients(first: Array, second: Array, kind: BoxKind) -> Array:
    def with_positive_sides(values: Array) -> Array:
        columns = as_box_array(values, "boxes")[..., : kind.widths[0]]
        boxes, leading = as_batch(columns, "boxes", kind.name)
        return kind.with_positive_sides(boxes.numbers).reshape(*leading, boxes.width)

    return iou(*map(with_positive_sides, (first, second)), box=kind.name, aligned=True, check=False)


def _kept_with_scores(rows: Array, scores: Array, kept: Array) -> Array:
    """Join the kept rows and their scores. Autocast would refuse `hstack` of two kinds of half."""
    boxes, values = (to_device_of(part, kept)[kept] for part in (rows, as_array(scores, "scores")))
    xp = namespace(kept)
    joined = xp.hstack([to_compute_type(boxes), to_compute_type(values)[:, None]])
    return cast(joined, xp.promote_types(boxes.dtype, values.dtype))
