"""What a training loop needs beside overlaps: losses, and targets for anchors and points."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from numpy.typing import ArrayLike

from obbtool.backends import Backend, Choice
from obbtool.core.arrays import (
    Array,
    cast,
    detached,
    first_tensor,
    following,
    ignoring_float_errors,
    namespace,
    take_along,
    to_float64,
)
from obbtool.core.boxes import Boxes
from obbtool.core.errors import ObbError, counted, one_of
from obbtool.ops import gaussians
from obbtool.ops.checking import ALIGNED, in_common_batch, with_nan_for_bad_boxes
from obbtool.ops.iou import batch_of, overlaps
from obbtool.ops.measures import IOU, comparable

# JOINED from ops.enclosing: What GIoU and DIoU add to the IoU loss, from a shape that encloses
# both boxes.


def empty_share_of_hull(a: Boxes, b: Boxes, iou: Array) -> Array:
    """The share of the convex hull that neither box covers. In 3D, of the prism over that hull."""
    hull, sizes = _hull_area(*_corners(a, b)), [a.area(), b.area()]
    if a.kind.is_3d:
        sizes = [sizes[0] * a.numbers[:, 5], sizes[1] * b.numbers[:, 5]]
        hull = hull * _extent(_floors_and_roofs(a, b))
    union = (sizes[0] + sizes[1]) / (1 + to_float64(iou))
    xp, share = namespace(iou), _ratio(hull - union, hull)
    # Within rounding of 0 it is at its least, and no tie between corners may give it a slope.
    return xp.where(share > 16 * xp.finfo(iou.dtype).eps, share, 0)


def centre_distance(a: Boxes, b: Boxes, iou: Array) -> Array:
    """The squared distance between the centroids, over the bounding box's squared diagonal."""
    own, other, (xs, ys) = gaussians.of(a), gaussians.of(b), _corners(a, b)
    distance = (own.x - other.x) ** 2 + (own.y - other.y) ** 2
    diagonal = _extent(xs) ** 2 + _extent(ys) ** 2
    if a.kind.is_3d:
        distance = distance + (own.z - other.z) ** 2
        diagonal = diagonal + _extent(_floors_and_roofs(a, b)) ** 2
    return _ratio(distance, diagonal)


def _corners(a: Boxes, b: Boxes) -> tuple[Array, Array]:
    """Both boxes' x and y as [corners, pairs], measured from A's first two numbers."""
    a, b = a.flat(), b.flat()
    own, other = to_float64(a.numbers), to_float64(b.numbers)
    (xs, ys), (other_xs, other_ys) = a.kind.outline(own), b.kind.outline(other)
    xp, offset = namespace(own), other[:, :2] - own[:, :2]
    return xp.vstack([xs, other_xs + offset[:, 0]]), xp.vstack([ys, other_ys + offset[:, 1]])


def _floors_and_roofs(a: Boxes, b: Boxes) -> Array:
    sides = to_float64(a.numbers), to_float64(b.numbers)
    levels = [own[:, 2] + half * own[:, 5] for own in sides for half in (-0.5, 0.5)]
    return namespace(a.numbers).stack(levels)


def _extent(values: Array) -> Array:
    xp = namespace(values)
    return xp.amax(values, 0) - xp.amin(values, 0)


def _ratio(part: Array, whole: Array) -> Array:
    return part / namespace(whole).where(whole > 0, whole, 1)


def _hull_area(xs: Array, ys: Array) -> Array:
    """Without a loop or a branch: drop the inner points, and join the rest in order of bearing."""
    xp = namespace(xs)
    xs, ys = xs - detached(xs).mean(0), ys - detached(ys).mean(0)
    x, y = detached(xs), detached(ys)
    # From a point on the hull, all the others lie within half a turn. Each is measured from the
    # direction of the middle, which is among them, as a repeated point is taken to be.
    dx, dy = x[:, None] - x, y[:, None] - y
    bearings = xp.where((dx == 0) & (dy == 0), 0, xp.arctan2(y * dx - x * dy, -x * dx - y * dy))
    is_outer = _extent(bearings) <= math.pi + 16 * xp.finfo(x.dtype).eps
    is_outer = is_outer & ((x != 0) | (y != 0))
    order = xp.argsort(xp.where(is_outer, xp.arctan2(y, x), math.inf), 0)
    # The inner points come last, and each repeats the first, which closes the outline.
    order = xp.where(take_along(is_outer, order), order, order[:1])
    xs, ys = take_along(xs, order), take_along(ys, order)
    return (xs * following(ys) - ys * following(xs)).sum(0) / 2


# JOINED from ops.kinds: The kinds of loss. To add one, write it and list it in `LOSSES`.


Loss = Callable[[Boxes, Boxes, Choice], Array]
"""Takes unchecked boxes of one precision, and gives NaN for the pair of a bad one."""


def _iou(predicted: Boxes, target: Boxes, backend: Choice) -> Array:
    return 1 - overlaps(predicted, target, IOU, ALIGNED, False, backend)


def _penalised(
    penalty: Callable[[Boxes, Boxes, Array], Array],
    predicted: Boxes,
    target: Boxes,
    backend: Choice,
) -> Array:
    def compute(own: Boxes, other: Boxes) -> Array:
        iou = overlaps(own, other, IOU, ALIGNED, True, backend)
        return 1 - iou + cast(penalty(own, other, iou), iou.dtype)

    return with_nan_for_bad_boxes(compute, predicted, target, ALIGNED)


def _gaussian(
    distance: Callable[[gaussians.Gaussians, gaussians.Gaussians], Array],
    predicted: Boxes,
    target: Boxes,
    backend: Choice,
) -> Array:
    def compute(own: Boxes, other: Boxes) -> Array:
        return cast(distance(gaussians.of(own), gaussians.of(other)), own.dtype)

    return with_nan_for_bad_boxes(compute, predicted, target, ALIGNED)


LOSSES: dict[str, Loss] = {
    "iou": _iou,
    "giou": partial(_penalised, empty_share_of_hull),
    "diou": partial(_penalised, centre_distance),
    "probiou": partial(_gaussian, gaussians.hellinger),
    "gwd": partial(_gaussian, gaussians.wasserstein),
    "kld": partial(_gaussian, gaussians.kullback_leibler),
}


# JOINED from ops.loss: What a training loop needs beside overlaps: losses, and targets for anchors
# and points.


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
