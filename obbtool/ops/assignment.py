"""Training targets: mmdet's max-IoU assignment of anchors, and which points lie in which boxes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from obbtool.backends import Backend, Choice, Pairs, get_backend
from obbtool.backends.host import are_surely_valid
from obbtool.backends.host_geometry import flag_points_in_boxes
from obbtool.core.arguments import as_in_range
from obbtool.core.arrays import (
    Array,
    Floats,
    Indices,
    Mask,
    as_array,
    cast,
    detach,
    dtype_name,
    first_tensor,
    is_compiling,
    namespace,
    to_compute_type,
    to_device_of,
    to_float64,
    to_numpy,
)
from obbtool.core.boxes import HBOX, Boxes
from obbtool.core.errors import ObbError
from obbtool.core.polygons import untangle_quads
from obbtool.core.validation import Batch
from obbtool.ops.angles import in_radians
from obbtool.ops.checking import (
    argument_as_batch,
    broadcast_batches,
    broadcast_shapes,
    zero_bad_boxes,
)
from obbtool.ops.host_arrays import are_on_host
from obbtool.ops.iou import batch_overlaps, check_batches
from obbtool.ops.measures import IOU, TIE, Measure, measure_named
from obbtool.ops.ordering import first_k_by_code
from obbtool.ops.tables import TableLike

IGNORED, BACKGROUND = -1, 0
IOU_RANGE = (0.01, 1)
"""The allowed IoU thresholds. A lower one would need a test of nearly every nearby anchor."""
_MAX_OVERLAPS_AT_ONCE = 1 << 24
"""On a device, a batch with more overlaps is assigned one image at a time, to bound the memory."""
_OVERLAPS_IN_CACHE, _MIN_BLOCK_ANCHORS = 1 << 20, 256
"""On the host, overlaps are computed and searched for a block of anchors at a time."""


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
    angle: str | None = None,
    check: bool = True,
    backend: str | Backend | None = None,
) -> Array:
    """Choose the object that each anchor is trained to find, as mmdet's `MaxIoUAssigner` does.

    Parameters
    ----------
    anchors : Tensor or array_like of shape [..., A, size]
        Anchors or proposals, as any kind of box.
    truths : Tensor, array_like, Detections or path, of shape [..., G, size]
        The ground truth objects of each image. Pad a batch with boxes of zeros, which are never
        assigned. Leading dimensions broadcast, so one set of anchors can serve a whole batch.
    pos_iou : float, default 0.5
        An anchor is positive if its IoU with an object is at least this, from 0.01 to 1.

        It is assigned to the object that it overlaps most.
    neg_iou : float, default 0.4
        An anchor is background if its best IoU is below this, from 0.01 to 1. Between this and
        `pos_iou` it is ignored.
    min_pos_iou : float, default 0
        The minimum IoU for `match_low_quality`, from 0 to 1.
    match_low_quality : bool, default True
        Also give each object its best anchors, even if their IoU is below `pos_iou`.
    assign_all : bool, default True
        With `match_low_quality`, give an object all the anchors that tie for its best IoU, and
        not only the first.
    mode : {"iou", "iof", "ios", "probiou", "bev"}, default "iou"
        The measure of overlap, as described for `obbtool.iou`. "iof" divides the intersection by
        the object's area.
    box : str, optional
        The kind of box. By default the shape decides, but 7 numbers need "box3d".
    angle : str, optional
        The convention of the angles, such as "deg-ccw" or "opencv", as for `obbtool.read`. By
        default, clockwise radians.
    check : bool, default True
        Raise an error for a box with NaN, infinity or a negative side.

        Without the check, such a box overlaps nothing, and the call does not wait for the GPU.
    backend : str, optional
        Where to compute. By default, the GPU that a tensor is on, or else `$OBBTOOL_BACKEND`, or
        else "cpu".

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
    if angle is not None:
        anchors, truths = in_radians(angle, box, anchors=anchors, truths=truths)
    tensor, measure = first_tensor(anchors, truths), measure_named(mode)
    truth_batch = _detach(argument_as_batch(truths, "truths", box, tensor))
    anchor_batch = _detach(argument_as_batch(anchors, "anchors", box, tensor))
    is_on_host = are_on_host(truth_batch.boxes.numbers, anchor_batch.boxes.numbers)
    if is_on_host := is_on_host and not get_backend(backend).uses_tensors:
        truth_batch, anchor_batch = _to_numpy(truth_batch), _to_numpy(anchor_batch)
    if check := check and not is_compiling():
        check_batches(truth_batch, anchor_batch, ("truths", "anchors"), measure, backend)
    if is_on_host:
        labels = _assign_by_pairs(truth_batch, anchor_batch, assigner, measure, backend, check)
        return to_device_of(labels, tensor)

    def assign_batch(rows: Batch, columns: Batch) -> Array:
        overlaps = batch_overlaps(rows, columns, measure, backend, aligned=False, are_checked=check)
        return assigner.assign_by_matrix(overlaps)

    if is_compiling():
        return assign_batch(truth_batch, anchor_batch)
    all_truths, all_anchors, (*batch, rows, columns) = broadcast_batches(truth_batch, anchor_batch)
    if math.prod(batch) * rows * columns <= _MAX_OVERLAPS_AT_ONCE:
        return assign_batch(
            Batch(all_truths, (*batch, rows)), Batch(all_anchors, (*batch, columns))
        )
    by_image = [
        assign_batch(
            Batch(all_truths[image * rows : (image + 1) * rows], (rows,)),
            Batch(all_anchors[image * columns : (image + 1) * columns], (columns,)),
        )
        for image in range(math.prod(batch))
    ]
    return namespace(all_truths.numbers).stack(by_image).reshape(*batch, columns)


def _assign_by_pairs(
    truths: Batch,
    anchors: Batch,
    assigner: Assigner,
    measure: Measure,
    backend: Choice,
    are_checked: bool,
) -> Indices:
    """Assign NumPy boxes from the few overlaps that matter, treating a batch as one image."""
    (*truth_batch, rows), (*anchor_batch, columns) = truths.leading or (1,), anchors.leading or (1,)
    batch = broadcast_shapes(tuple(truth_batch), tuple(anchor_batch))
    images = math.prod(batch)
    if not images * rows * columns:
        # This still refuses boxes of a kind that the measure cannot take.
        batch_overlaps(truths, anchors, measure, backend, aligned=False, are_checked=are_checked)
        return np.full((*batch, columns), BACKGROUND, np.int64)
    if not anchor_batch:  # Anchors that all the images share are prepared only once.
        truths = Batch(truths.boxes, (images * rows,))
    step, parts = max(_OVERLAPS_IN_CACHE // (images * rows), _MIN_BLOCK_ANCHORS), []
    for start in range(0, columns, step):
        block = _slice_boxes(anchors, start, start + step) if columns > step else anchors
        overlaps = batch_overlaps(
            truths, block, measure, backend, aligned=False, are_checked=are_checked
        ).reshape(images, rows, -1)
        objects, in_block, values = assigner.select_pairs(overlaps)
        parts.append((objects // rows * columns + start + in_block, objects, values))
    pairs = Pairs(*map(np.concatenate, zip(*parts, strict=True)))
    labels = assigner.assign(pairs, images * columns, images * rows)
    found = labels[pairs.a]  # So far, objects are numbered through the whole batch.
    labels[pairs.a] = np.where(found > 0, (found - 1) % rows + 1, found)
    return labels.reshape(*batch, columns)


def _slice_boxes(batch: Batch, start: int, stop: int) -> Batch:
    """The same range of boxes from each image."""
    if len(batch.leading) == 1:
        return Batch(boxes := batch.boxes[start:stop], (len(boxes),))
    numbers = batch.stacked()[..., start:stop, :]
    boxes = batch.boxes.with_numbers(numbers.reshape(-1, batch.boxes.width))
    return Batch(boxes, numbers.shape[:-1])


@dataclass(frozen=True)
class Assigner:
    """The settings of `assign`, and the assignment itself, from a list of pairs or from matrices.

    An object that overlaps nothing gets no anchor. In mmdet it would get every anchor.
    """

    pos_iou: float = 0.5
    neg_iou: tuple[float, float] = (0.0, 0.4)
    """An anchor whose best IoU is in [low, high) is background."""
    min_pos_iou: float = 0.0
    match_low_quality: bool = True
    assign_all: bool = True

    @classmethod
    def of(
        cls,
        pos_iou: float,
        neg_iou: float,
        min_pos_iou: float,
        match_low_quality: bool,
        assign_all: bool,
    ) -> Self:
        """Check the options of `assign`, and make an assigner from them."""
        return cls(
            as_in_range(pos_iou, "pos_iou", *IOU_RANGE),
            (0, as_in_range(neg_iou, "neg_iou", *IOU_RANGE)),
            as_in_range(min_pos_iou, "min_pos_iou", 0, 1),
            match_low_quality,
            assign_all,
        )

    def select_pairs(self, overlaps: Floats) -> tuple[Indices, Indices, Floats]:
        """The overlaps [images, objects, anchors] that can decide a label. NaN is never selected.

        Each is near or above a threshold, or ties for its object's best. Returns their objects,
        numbered through all the images, their anchors and their values.
        """
        tolerance, tiny = _tie_tolerance(overlaps), np.finfo(overlaps.dtype).tiny
        lowest = min(threshold for threshold in (self.pos_iou, *self.neg_iou) if threshold > 0)
        floor = np.maximum(np.array([lowest - 3 * tolerance], overlaps.dtype), tiny)
        ties = np.full((*overlaps.shape[:2], 1), np.inf, overlaps.dtype)
        if self.match_low_quality:
            ties = np.maximum(np.fmax.reduce(overlaps, 2, keepdims=True) - tolerance, tiny)
        is_selected = overlaps >= np.fmin(floor, ties)
        if 32 * np.count_nonzero(is_selected) > overlaps.size:
            # In a crowd, it pays to leave out the overlaps that are far from their anchor's best.
            anchor_ties = np.fmax.reduce(overlaps, 1, keepdims=True) - tolerance
            is_selected &= (overlaps >= anchor_ties) | (overlaps >= ties)
        selected = np.flatnonzero(is_selected)
        objects, anchors = np.divmod(selected, overlaps.shape[2])
        return objects, anchors, overlaps.take(selected)

    def assign(self, pairs: Pairs, anchor_count: int, object_count: int) -> Indices:
        """Label each anchor IGNORED, BACKGROUND, or 1 + its object's index.

        In the pairs, `a` is the anchor and `b` the object.
        """
        default = self._background_or_ignored(np.zeros(1, pairs.iou.dtype))[0]
        labels = np.full(anchor_count, default if object_count else BACKGROUND)
        best, is_best = best_overlaps(pairs.a, pairs.iou, anchor_count)
        anchors, objects = pairs.a[is_best], pairs.b[is_best]
        best = best[anchors]
        labels[anchors] = self._background_or_ignored(best)
        is_positive = reaches(best, self.pos_iou) & (best > 0)
        anchors, objects = anchors[is_positive], objects[is_positive]
        labels[anchors] = object_count
        np.minimum.at(labels, anchors, objects + 1)  # The first object wins.
        if not self.match_low_quality:
            return labels

        _, is_best = best_overlaps(pairs.b, pairs.iou, object_count)
        matches = np.flatnonzero(is_best & reaches(pairs.iou, self.min_pos_iou))
        if not self.assign_all:
            matches = first_k_by_code(matches[np.argsort(pairs.a[matches])], pairs.b, 1)
        labels[pairs.a[matches]] = 0
        np.maximum.at(labels, pairs.a[matches], pairs.b[matches] + 1)  # The last object wins.
        return labels

    def assign_by_matrix(self, overlaps: Array) -> Array:
        """Label each anchor from overlaps [..., objects, anchors].

        No shape depends on the values, so torch can compile this.
        """
        xp, tolerance = namespace(overlaps), _tie_tolerance(overlaps)
        # A first row of zeros stands for no object, so that a row's number is its label.
        no_object = xp.zeros_like(overlaps[..., :1, :].sum(-2)[..., None, :])
        overlaps = xp.concatenate([no_object, xp.nan_to_num(overlaps)], -2)
        best, is_overlapping = xp.amax(overlaps, -2), overlaps > 0
        best_object = _first_true_row((overlaps >= best[..., None, :] - tolerance) & is_overlapping)
        labels = self._background_or_ignored(best)
        labels = xp.where(reaches(best, self.pos_iou) & (best > 0), best_object, labels)
        if not self.match_low_quality or not overlaps.shape[-1]:
            return labels

        matches = (overlaps >= xp.amax(overlaps, -1)[..., None] - tolerance) & is_overlapping
        matches = matches & reaches(overlaps, self.min_pos_iou)
        if not self.assign_all:
            matches = matches & (matches.cumsum(-1) == 1)
        last_object = overlaps.shape[-2] - 1 - _first_true_row(xp.flip(matches, (-2,)))
        return xp.where(matches.any(-2), last_object, labels)

    def _background_or_ignored(self, best: Array) -> Array:
        """The labels of anchors that are not positive, from their best overlaps."""
        low, high = (reaches(best, threshold) for threshold in self.neg_iou)
        return namespace(best).where(low & ~high, BACKGROUND, IGNORED)


def best_overlaps(boxes: Indices, overlaps: Floats, count: int) -> tuple[Floats, Mask]:
    """The best overlap of each of `count` boxes, and which overlaps are the best of their box.

    `overlaps[k]` is one of the overlaps of the box numbered `boxes[k]`.
    """
    best = np.zeros(count, overlaps.dtype)
    np.maximum.at(best, boxes, overlaps)
    return best, overlaps >= best[boxes] - _tie_tolerance(overlaps)


def reaches(overlaps: Array, threshold: float) -> Mask:
    """Which overlaps are at or above a threshold, allowing for ties. torch can compile this."""
    flags: Mask = overlaps >= threshold - _tie_tolerance(overlaps)
    return flags


def _tie_tolerance(overlaps: Array) -> float:
    return TIE if dtype_name(overlaps) == "float64" else 0


def _first_true_row(flags: Array) -> Array:
    return cast(flags, "uint8").argmax(-2)


def _detach(batch: Batch) -> Batch:
    return Batch(batch.boxes.with_numbers(detach(batch.boxes.numbers)), batch.leading)


def _to_numpy(batch: Batch) -> Batch:
    if not batch.boxes.is_tensor:
        return batch
    return Batch(batch.boxes.with_numbers(to_numpy(batch.boxes.numbers)), batch.leading)


def points_in_boxes(
    points: ArrayLike,
    boxes: ArrayLike | TableLike,
    *,
    box: str | None = None,
    angle: str | None = None,
    check: bool = True,
) -> Array:
    """Test whether each point lies inside each box. A point on an edge, or with NaN, does not.

    Parameters
    ----------
    points : Tensor or array_like of shape [..., P, 2]
        The x and y of each point. For 3D boxes, [..., P, 3] also gives its z.
    boxes : Tensor, array_like, Detections or path, of shape [..., N, size]
        Boxes of any kind. Leading dimensions are batch dimensions, and they broadcast.
    box : str, optional
        The kind of box. By default the shape decides, but 7 numbers need "box3d".
    angle : str, optional
        The convention of the angles, such as "deg-ccw" or "opencv", as for `obbtool.read`. By
        default, clockwise radians.
    check : bool, default True
        Raise an error for a box with NaN, infinity or a negative side.

        Without the check, such a box holds no point, and the call does not wait for the GPU.

    Returns
    -------
    Tensor or ndarray of bool, of shape [..., P, N]

    Examples
    --------
    >>> points_in_boxes([[1, 1], [3, 1]], [[0, 0, 2, 2], [0, 0, 4, 2]]).tolist()
    [[True, True], [False, True]]
    """
    if angle is not None:
        (boxes,) = in_radians(angle, box, boxes=boxes)
    tensor = first_tensor(points, boxes)
    batch = _detach(argument_as_batch(boxes, "boxes", box, tensor))
    if is_on_host := are_on_host(batch.boxes.numbers):
        batch = _to_numpy(batch)
    if check and not is_compiling():
        check_batches(batch, Batch(batch.boxes[:0], (0,)), ("boxes", ""), IOU, None)
    leading = batch.leading or (1,)
    xyz = detach(to_device_of(to_compute_type(as_array(points, "points")), tensor))
    if xyz.ndim == 1:
        xyz = xyz[None] if xyz.shape[0] else xyz.reshape(0, 2)
    if not xyz.ndim or xyz.shape[-1] not in ((2, 3) if batch.boxes.kind.is_3d else (2,)):
        raise ObbError(
            f"points: shape {tuple(xyz.shape)} should be [..., P, 2], or for 3D boxes [..., P, 3]."
        )
    broadcast_shapes(tuple(xyz.shape[:-2]), leading[:-1])  # Raises an error if they do not fit.
    shapes = batch.boxes if are_surely_valid(batch.boxes) else zero_bad_boxes(batch.boxes)[0]
    shapes = shapes if xyz.shape[-1] == 3 else shapes.footprints()
    if is_on_host and are_on_host(xyz):
        return to_device_of(flag_points_in_boxes(to_numpy(xyz), Batch(shapes, leading)), tensor)
    return _are_inside(xyz, shapes.with_numbers(to_device_of(shapes.numbers, xyz)), leading)


def _are_inside(points: Array, boxes: Boxes, leading: tuple[int, ...]) -> Array:
    """Flags [..., P, N] on any device, for points [..., P, 2 or 3] and boxes [..., N]."""
    xp, numbers = namespace(points), to_float64(boxes.numbers)
    if boxes.kind.is_rectangle:
        test = _in_hboxes if boxes.kind is HBOX else _in_rboxes
    else:
        test, numbers = _in_polygons, untangle_quads(boxes.kind.corners(numbers))
    # The tests take each of a box's numbers as [..., 1, N], and each of a point's as [..., P, 1].
    columns = [column.reshape(*leading[:-1], 1, leading[-1]) for column in numbers.T]

    def test_block(block: Array) -> Array:
        block = to_float64(block)
        return test([block[..., k, None] for k in range(block.shape[-1])], columns)

    if is_compiling():  # The compiler fuses the steps, so they need no large temporary arrays.
        return test_block(points)
    step = (1 << 22) // (len(boxes) + 1) + 1
    blocks = (points[..., k : k + step, :] for k in range(0, max(points.shape[-2], 1), step))
    return xp.concatenate([test_block(block) for block in blocks], -2)


def _in_hboxes(point: list[Array], box: list[Array]) -> Array:
    (x, y), (left, top, right, bottom) = point, box
    return (left < x) & (x < right) & (top < y) & (y < bottom)


def _in_rboxes(point: list[Array], box: list[Array]) -> Array:
    """For 2D points in rboxes, or 3D points in 3D boxes."""
    xp, dimensions = namespace(point[0]), len(point)
    dx, dy, *dz = (value - centre for value, centre in zip(point, box[:dimensions], strict=True))
    cos, sin, sides = xp.cos(box[-1]), xp.sin(box[-1]), box[dimensions:-1]
    inside = (abs(dx * cos + dy * sin) < sides[0] / 2) & (abs(dy * cos - dx * sin) < sides[1] / 2)
    return inside & (abs(dz[0]) < sides[2] / 2) if dz else inside


def _in_polygons(point: list[Array], box: list[Array]) -> Array:
    """A point is inside if a ray from it to the right crosses an odd number of edges."""
    (x, y), xs, ys = point, box[0::2], box[1::2]
    is_odd: Array = False
    may_be_inside = abs(x) < math.inf  # At infinity, the count of crossings means nothing.
    for k in range(len(xs)):
        x0, y0, x1, y1 = xs[k - 1] - x, ys[k - 1] - y, xs[k] - x, ys[k] - y
        cross = x0 * y1 - y0 * x1
        is_odd = (((y0 > 0) != (y1 > 0)) & ((cross > 0) == (y1 > 0))) ^ is_odd
        is_off_edge = (abs(cross) > 0) | (x0 * x1 + y0 * y1 > 0)
        may_be_inside = is_off_edge & may_be_inside
    return is_odd & may_be_inside
