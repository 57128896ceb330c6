"""Regression losses between boxes. To add a kind of loss, write it and list it in `_LOSSES`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from numpy.typing import ArrayLike

from obbtool.backends import Backend, Choice, get_backend
from obbtool.backends.cpu import CpuBackend, as_contiguous
from obbtool.backends.host import are_surely_valid
from obbtool.backends.host_geometry import COMPILED_LOSSES, hull_areas, rectangle_losses
from obbtool.core.arrays import (
    Array,
    as_array,
    cast,
    detach,
    first_tensor,
    ignore_float_errors,
    is_compiling,
    is_tensor,
    namespace,
    next_rows,
    take_along,
    to_device_of,
    to_float64,
    to_numpy,
)
from obbtool.core.boxes import HBOX, RBOX, Boxes
from obbtool.core.errors import ObbError, one_of, plural
from obbtool.ops.angles import in_radians
from obbtool.ops.checking import (
    ALIGNED,
    argument_as_batch,
    broadcast_batches,
    with_nan_for_bad_boxes,
)
from obbtool.ops.gaussians import gaussians_for_loss, gwd_loss, kld_loss, probiou_loss
from obbtool.ops.host_arrays import are_on_host, compute_on_host
from obbtool.ops.measures import IOU, comparable


def loss(
    predicted: ArrayLike,
    target: ArrayLike,
    *,
    kind: str = "iou",
    weight: ArrayLike | None = None,
    reduction: str = "mean",
    box: str | None = None,
    angle: str | None = None,
    backend: str | Backend | None = None,
) -> Array:
    """Compute a regression loss between each predicted box and its target.

    A box with NaN, infinity or a negative side raises no error. The loss of its pair is NaN, and
    the gradient of its pair is 0.

    Parameters
    ----------
    predicted, target : Tensor or array_like
        The same number of boxes on each side: axis-aligned [..., N, 4], rotated [..., N, 5], or
        corners [..., N, 2K] or [..., N, K, 2]. The two sides may hold different kinds of box.
        Leading dimensions broadcast.
    kind : {"iou", "giou", "diou", "probiou", "gwd", "kld"}, default "iou"
        "iou" is one minus the IoU, which has no gradient for boxes that do not overlap. "giou"
        adds the empty fraction of the convex hull, and "diou" adds the distance between the
        centres. The others are distances between Gaussians, as in Ultralytics ("probiou") and
        mmrotate ("gwd" and "kld").
    weight : Tensor or array_like, optional
        A factor for each pair's loss, in any shape that broadcasts to [..., N]. Booleans count as
        0 and 1. A pair with weight 0 adds nothing, even if it has a bad box, so it can be padding.
    reduction : {"mean", "sum", "none"}, default "mean"
        How to combine the losses of the pairs. As in mmdet, the mean divides by the number of
        pairs, whatever their weights. The mean of no boxes is 0.
    box : str, optional
        The kind of box. By default the shape decides, but 7 numbers need "box3d".
    angle : str, optional
        The convention of the angles, such as "deg-ccw" or "opencv", as for `obbtool.read`. By
        default, clockwise radians.
    backend : str, optional
        Where to compute. By default, the GPU that a tensor is on, or else `$OBBTOOL_BACKEND`, or
        else "cpu".

    Returns
    -------
    Tensor or ndarray
        One number, or [..., N] without a reduction. It is float32 if both sides are float32 or
        narrower floats.

    Examples
    --------
    >>> targets = [[1, 0, 3, 2], [6, 0, 8, 2]]
    >>> loss([[0, 0, 2, 2], [0, 0, 2, 2]], targets, kind="giou", reduction="none")
    array([0.66666667, 1.5       ])
    """
    one_of("kind of loss", kind, _LOSSES)
    one_of("reduction", reduction, ("mean", "sum", "none"))
    if angle is not None:
        predicted, target = in_radians(angle, box, predicted=predicted, target=target)
    tensor = first_tensor(predicted, target, weight)
    a, b, (*batch, count, target_count) = broadcast_batches(
        argument_as_batch(predicted, "predicted", box, tensor),
        argument_as_batch(target, "target", box, tensor),
    )
    if count != target_count:
        raise ObbError(
            f"predicted has {plural(count, 'box')} and target has {target_count:,}. Give one "
            "target for each box. `obbtool.assign` can choose them."
        )
    with ignore_float_errors(tensor):
        values = _losses(kind, *comparable(a, b), backend)
    if weight is not None:
        values = _weighted(values, weight, (*batch, count))
    if reduction == "none":
        return values.reshape(*batch, count) if batch else values
    return values.sum() if reduction == "sum" else values.sum() / max(values.shape[0], 1)


def _losses(kind: str, a: Boxes, b: Boxes, backend: Choice) -> Array:
    """The loss of each pair. The core computes it for valid hboxes and rboxes on the host."""
    compute = partial(_LOSSES[kind], backend=backend)
    if not _suit_the_core(kind, a, b):
        if kind == "iou" and IOU.handles_bad_boxes(a, b):
            return compute(a, b)
        return with_nan_for_bad_boxes(compute, a, b, ALIGNED)

    def by_array_code(a_numbers: Array, b_numbers: Array) -> Array:
        return compute(a.with_numbers(a_numbers), b.with_numbers(b_numbers))

    engine = None if kind in _GAUSSIAN_LOSSES else get_backend(backend)
    if engine is not None and not isinstance(engine, CpuBackend):
        return compute(a, b)
    by_core = partial(rectangle_losses, kind=kind, backend=engine)
    return compute_on_host(a.numbers, b.numbers, by_core, by_array_code)


def _suit_the_core(kind: str, *sides: Boxes) -> bool:
    return (
        all(side.kind in (HBOX, RBOX) for side in sides)
        and are_on_host(*[side.numbers for side in sides])
        and kind in COMPILED_LOSSES
        and all(
            are_surely_valid(side.with_numbers(as_contiguous(to_numpy(side.numbers))))
            for side in sides
        )
    )


def _weighted(losses: Array, weight: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Multiply a flat list of losses by weights that broadcast to the shape of the pairs."""
    if is_compiling() and not is_tensor(weight):  # torch cannot compile the checks of an ndarray.
        weight = losses.new_tensor(weight)
    weights = as_array(weight, "weight", allow_bool=True)
    sizes = zip(weights.shape[::-1], shape[::-1], strict=False)
    if weights.ndim > len(shape) or any(size != 1 and size != wanted for size, wanted in sizes):
        raise ObbError(
            f"weight: the shape {tuple(weights.shape)} does not broadcast to {shape}, the shape of "
            "the pairs. Give one weight for each pair. If you have one for each number of a box, "
            "as in mmdet, pass weight.mean(-1)."
        )
    xp = namespace(losses)
    weights = xp.broadcast_to(cast(to_device_of(weights, losses), losses.dtype), shape).reshape(-1)
    # 0 times NaN would be NaN.
    return xp.where(xp.isfinite(losses) | (weights != 0), losses, 0) * weights


def _iou_loss(a: Boxes, b: Boxes, backend: Choice) -> Array:
    return 1 - IOU.overlaps(a, b, ALIGNED, backend)


def _giou_loss(a: Boxes, b: Boxes, backend: Choice) -> Array:
    """Adds the fraction of the convex hull that neither box covers. In 3D the hull is a prism."""
    iou = IOU.overlaps(a, b, ALIGNED, backend)
    hull, a_size, b_size = _hull_area(*_corners_of_both(a, b)), a.area(), b.area()
    if a.kind.is_3d:
        a_size, b_size = a_size * a.numbers[:, 5], b_size * b.numbers[:, 5]
        hull = hull * _extent(_bottoms_and_tops(a, b))
    union = (a_size + b_size) / (1 + to_float64(iou))
    xp, penalty = namespace(iou), _safe_divide(hull - union, hull)
    # Within rounding error of its minimum, 0, ties between corners must not give it a gradient.
    penalty = xp.where(penalty > 16 * xp.finfo(iou.dtype).eps, penalty, 0)
    return 1 - iou + cast(penalty, iou.dtype)


def _diou_loss(a: Boxes, b: Boxes, backend: Choice) -> Array:
    """Adds the squared distance between the centroids, over the bounding box's squared diagonal."""
    iou = IOU.overlaps(a, b, ALIGNED, backend)
    p, t, (xs, ys) = gaussians_for_loss(a), gaussians_for_loss(b), _corners_of_both(a, b)
    distance = (p.x - t.x) ** 2 + (p.y - t.y) ** 2
    diagonal = _extent(xs) ** 2 + _extent(ys) ** 2
    if a.kind.is_3d:
        distance = distance + (p.z - t.z) ** 2
        diagonal = diagonal + _extent(_bottoms_and_tops(a, b)) ** 2
    return 1 - iou + cast(_safe_divide(distance, diagonal), iou.dtype)


def _gaussian_loss(
    distance: Callable[[Boxes, Boxes], Array], a: Boxes, b: Boxes, backend: Choice
) -> Array:
    """Computed in float64 where the boxes are, without the backend."""
    return cast(distance(a, b), a.dtype)


_GAUSSIAN_LOSSES = {"probiou": probiou_loss, "gwd": gwd_loss, "kld": kld_loss}
_LOSSES: dict[str, Callable[..., Array]] = {
    "iou": _iou_loss,
    "giou": _giou_loss,
    "diou": _diou_loss,
    **{kind: partial(_gaussian_loss, distance) for kind, distance in _GAUSSIAN_LOSSES.items()},
}
"""Each takes valid predicted and target boxes of one dtype, and a `backend`."""


def _corners_of_both(a: Boxes, b: Boxes) -> tuple[Array, Array]:
    """The x and y of both boxes' corners, as [corners, pairs], relative to A's first point."""
    a, b = a.footprints(), b.footprints()
    a_numbers, b_numbers = to_float64(a.numbers), to_float64(b.numbers)
    (a_xs, a_ys), (b_xs, b_ys) = a.kind.outline(a_numbers), b.kind.outline(b_numbers)
    xp, offset = namespace(a_numbers), b_numbers[:, :2] - a_numbers[:, :2]
    return xp.vstack([a_xs, b_xs + offset[:, 0]]), xp.vstack([a_ys, b_ys + offset[:, 1]])


def _bottoms_and_tops(a: Boxes, b: Boxes) -> Array:
    """The lowest and highest z of both 3D boxes, as [4, pairs]."""
    sides = to_float64(a.numbers), to_float64(b.numbers)
    levels = [side[:, 2] + half * side[:, 5] for side in sides for half in (-0.5, 0.5)]
    return namespace(a.numbers).stack(levels)


def _extent(values: Array) -> Array:
    xp = namespace(values)
    return xp.amax(values, 0) - xp.amin(values, 0)


def _safe_divide(part: Array, whole: Array) -> Array:
    return part / namespace(whole).where(whole > 0, whole, 1)


def _hull_area(xs: Array, ys: Array) -> Array:
    """The area of the convex hull of each column's points."""
    if not are_on_host(xs, ys):
        return _hull_area_by_angles(xs, ys)
    return compute_on_host(xs.T, ys.T, hull_areas, lambda x, y: _hull_area_by_angles(x.T, y.T))


def _hull_area_by_angles(xs: Array, ys: Array) -> Array:
    """The area of the convex hull of each column's points, without a loop or a branch.

    The inner points are dropped, and the rest are joined in order of angle around their mean.
    """
    xp = namespace(xs)
    xs, ys = xs - detach(xs).mean(0), ys - detach(ys).mean(0)
    x, y = detach(xs), detach(ys)
    # Seen from a point on the hull, all other points lie within 180 degrees. Angles are measured
    # from the direction of the mean, which is within that range. A duplicate point gets angle 0.
    dx, dy = x[:, None] - x, y[:, None] - y
    angles = xp.where((dx == 0) & (dy == 0), 0, xp.arctan2(y * dx - x * dy, -x * dx - y * dy))
    is_outer = _extent(angles) <= math.pi + 16 * xp.finfo(x.dtype).eps
    is_outer = is_outer & ((x != 0) | (y != 0))
    order = xp.argsort(xp.where(is_outer, xp.arctan2(y, x), math.inf), 0)
    # The inner points are sorted last. Each is replaced by the first point, which closes the hull.
    order = xp.where(take_along(is_outer, order), order, order[:1])
    xs, ys = take_along(xs, order), take_along(ys, order)
    return (xs * next_rows(ys) - ys * next_rows(xs)).sum(0) / 2
