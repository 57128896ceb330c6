"""Which object each anchor is trained to find: mmdet's max-IoU assignment."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from obbtool.backends import Backend, Pairs
from obbtool.core.arguments import as_within
from obbtool.core.arrays import (
    Array,
    Flags,
    Floats,
    Indices,
    as_array,
    cast,
    detached,
    first_tensor,
    ignoring_float_errors,
    is_compiling,
    is_tensor,
    namespace,
    to_compute_type,
    to_device_of,
    to_float64,
    type_name,
)
from obbtool.core.boxes import HBOX, Batch, Boxes
from obbtool.core.errors import ObbError
from obbtool.core.polygons import untangled
from obbtool.ops.checking import broadcast, in_common_batch, with_bad_boxes_emptied
from obbtool.ops.iou import batch_of, batch_overlaps, check_batches
from obbtool.ops.measures import IOU, TIE, measure_named
from obbtool.ops.ordering import first_k_by_code
from obbtool.ops.tables import TableLike

# JOINED from ops.containment: Which points lie inside which boxes.


def points_inside(points: Array, boxes: Boxes, leading: tuple[int, ...]) -> Array:
    """[..., P, N] for points [..., P, 2 or 3], and boxes in the leading dimensions [..., N]."""
    xp, numbers = namespace(points), to_float64(boxes.numbers)
    if boxes.kind.is_rectangle:
        test = _in_hboxes if boxes.kind is HBOX else _in_rboxes
    else:
        test, numbers = _in_polygons, untangled(boxes.kind.corners(numbers))
    # Each of a box's numbers as [..., 1, N], and each of a point's as [..., P, 1].
    columns = [column.reshape(*leading[:-1], 1, leading[-1]) for column in numbers.T]

    def inside(some: Array) -> Array:
        wide = to_float64(some)
        return test([wide[..., k, None] for k in range(wide.shape[-1])], columns)

    if is_compiling():  # The compiler fuses the steps, and holds nothing between them.
        return inside(points)
    step = (1 << 22 if is_tensor(points) else 1 << 15) // (len(boxes) + 1) + 1
    starts = range(0, max(points.shape[-2], 1), step)
    return xp.concatenate([inside(points[..., start : start + step, :]) for start in starts], -2)


def _in_hboxes(point: list[Array], box: list[Array]) -> Array:
    (x, y), (left, top, right, bottom) = point, box
    return (left < x) & (x < right) & (top < y) & (y < bottom)


def _in_rboxes(point: list[Array], box: list[Array]) -> Array:
    """Either both are flat, or both are 3D."""
    xp, count = namespace(point[0]), len(point)
    dx, dy, *dz = (own - centre for own, centre in zip(point, box[:count], strict=True))
    cos, sin, sides = xp.cos(box[-1]), xp.sin(box[-1]), box[count:-1]
    inside = (abs(dx * cos + dy * sin) < sides[0] / 2) & (abs(dy * cos - dx * sin) < sides[1] / 2)
    return inside & (abs(dz[0]) < sides[2] / 2) if dz else inside


def _in_polygons(point: list[Array], box: list[Array]) -> Array:
    """By how many edges a ray to the right crosses."""
    (x, y), xs, ys = point, box[0::2], box[1::2]
    is_odd: Array = False
    is_off_the_edges: Array = True
    for k in range(len(xs)):
        x0, y0, x1, y1 = xs[k - 1] - x, ys[k - 1] - y, xs[k] - x, ys[k] - y
        side = x0 * y1 - y0 * x1
        is_odd = (((y0 > 0) != (y1 > 0)) & ((side > 0) == (y1 > 0))) ^ is_odd
        is_off_the_edges = ((abs(side) > 0) | (x0 * x1 + y0 * y1 > 0)) & is_off_the_edges
    return is_odd & is_off_the_edges


# JOINED from ops.assignment: Which object each anchor is trained to find: mmdet's max-IoU
# assignment.


_OVERLAPS_AT_ONCE = 1 << 24
"""Past this many, `assign` takes a batch an image at a time, which bounds its memory."""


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


IGNORED, BACKGROUND = -1, 0
IOU_RANGE = (0.01, 1)
"""The allowed IoU thresholds. Any lower, and nearly every nearby anchor would have to be tested."""


@dataclass(frozen=True)
class Assigner:
    """Assigns anchors by their best IoU. Each object may also claim its own best anchors."""

    pos_iou: float = 0.5
    neg_iou: tuple[float, float] = (0.0, 0.4)
    """An anchor whose best IoU is in [low, high) is background."""
    min_pos_iou: float = 0.0
    match_low_quality: bool = True
    assign_all: bool = True
    """Whether an object claims all the anchors that tie for its best, or only the first."""

    @classmethod
    def of(
        cls,
        pos_iou: float,
        neg_iou: float,
        min_pos_iou: float,
        match_low_quality: bool,
        assign_all: bool,
    ) -> Self:
        """From a call's keywords, which are checked."""
        return cls(
            as_within(pos_iou, "pos_iou", *IOU_RANGE),
            (0, as_within(neg_iou, "neg_iou", *IOU_RANGE)),
            as_within(min_pos_iou, "min_pos_iou", 0, 1),
            match_low_quality,
            assign_all,
        )

    def assign(self, pairs: Pairs, anchors: int, objects: int) -> Indices:
        """Label each anchor IGNORED, BACKGROUND, or 1 + its object's index. `pairs.a` are anchors.

        An object that overlaps nothing claims nothing; in mmdet it would take every anchor.
        """
        best, is_best = best_overlaps(pairs.a, pairs.iou, anchors)
        favourite = np.full(anchors, objects)
        np.minimum.at(favourite, pairs.a[is_best], pairs.b[is_best])
        low, high = (reaches(best, threshold) for threshold in self.neg_iou)
        labels = np.where(low & ~high | (not objects), BACKGROUND, IGNORED)
        labels = np.where(reaches(best, self.pos_iou) & (best > 0), favourite + 1, labels)
        if not self.match_low_quality:
            return labels

        _, is_best = best_overlaps(pairs.b, pairs.iou, objects)
        claims = np.flatnonzero(is_best & reaches(pairs.iou, self.min_pos_iou))
        if not self.assign_all:
            claims = first_k_by_code(claims[np.argsort(pairs.a[claims])], pairs.b, 1)
        labels[pairs.a[claims]] = 0
        np.maximum.at(labels, pairs.a[claims], pairs.b[claims] + 1)  # The later object wins.
        return labels

    def assign_by_matrix(self, overlaps: Array) -> Array:
        """The same from matrices [..., objects, anchors], with no shape that depends on data."""
        xp, tie = namespace(overlaps), _tie(overlaps)
        # A first row of zeros stands for no object, so that rows are numbered as labels are.
        nothing = xp.zeros_like(overlaps[..., :1, :].sum(-2)[..., None, :])
        overlaps = xp.concatenate([nothing, xp.nan_to_num(overlaps)], -2)
        best, meet, objects = xp.amax(overlaps, -2), overlaps > 0, overlaps.shape[-2] - 1
        favourite = _first_row((overlaps >= best[..., None, :] - tie) & meet)
        low, high = (reaches(best, threshold) for threshold in self.neg_iou)
        labels = xp.where(low & ~high, BACKGROUND, IGNORED)
        labels = xp.where(reaches(best, self.pos_iou) & (best > 0), favourite, labels)
        if not self.match_low_quality or not overlaps.shape[-1]:
            return labels

        claims = (overlaps >= xp.amax(overlaps, -1)[..., None] - tie) & meet
        claims = claims & reaches(overlaps, self.min_pos_iou)
        if not self.assign_all:
            claims = claims & (claims.cumsum(-1) == 1)
        latest = objects - _first_row(xp.flip(claims, (-2,)))  # The later object wins.
        return xp.where(claims.any(-2), latest, labels)


def _first_row(flags: Array) -> Array:
    return cast(flags, "uint8").argmax(-2)


def best_overlaps(owners: Indices, overlaps: Floats, count: int) -> tuple[Floats, Flags]:
    """Each owner's best overlap, and whether each overlap equals its owner's best."""
    best = np.zeros(count, overlaps.dtype)
    np.maximum.at(best, owners, overlaps)
    return best, overlaps >= best[owners] - _tie(overlaps)


def reaches(overlaps: Array, threshold: float) -> Flags:
    """As `at_least`, in a form that torch can compile."""
    flags: Flags = overlaps >= threshold - _tie(overlaps)
    return flags


def _tie(overlaps: Array) -> float:
    return TIE if type_name(overlaps) == "float64" else 0
