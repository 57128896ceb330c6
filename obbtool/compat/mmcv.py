"""The rotated operators of `mmcv.ops`. To migrate, import them from here instead.

They take tensors on any device, or NumPy arrays. As in mmcv, overlaps carry no gradients;
`obbtool.iou` has them. docs/backends.md lists where the answers differ because mmcv is wrong.
"""

from obbtool.api.overlap import iou
from obbtool.arrays import Array, as_array, detached, namespace, to_device_of
from obbtool.errors import ObbError, one_of
from obbtool.ops.suppression.nms import nms

__all__ = ["box_iou_quadri", "box_iou_rotated", "nms_quadri", "nms_rotated"]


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
    return _with_scores(dets, scores, kept, 5), kept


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
    return _with_scores(dets, scores, kept, 8), kept


def _rows(values: Array, name: str, width: int) -> Array:
    rows = as_array(values, name)
    if tuple(rows.shape) == (0,):
        return rows.reshape(0, width)
    if rows.ndim != 2 or rows.shape[1] != width:
        raise ObbError(f"{name}: shape {tuple(rows.shape)} should be (N, {width}).")
    return rows


def _boxes(values: Array, name: str, width: int) -> Array:
    return detached(_rows(values, name, width))


def _rboxes(values: Array, name: str, clockwise: bool) -> Array:
    boxes = _boxes(values, name, 5)
    return boxes if clockwise else namespace(boxes).hstack([boxes[:, :4], -boxes[:, 4:]])


def _with_scores(dets: Array, scores: Array, kept: Array, width: int) -> Array:
    boxes = to_device_of(_rows(dets, "dets", width), kept)
    return namespace(boxes).hstack(
        [boxes[kept], to_device_of(as_array(scores, "scores"), kept)[kept, None]]
    )
