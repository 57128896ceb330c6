"""Losses that take each box as a Gaussian. The epsilons are those of the losses' own sources."""

from typing import NamedTuple

from obbtool.core.arrays import Array, following, namespace, to_float64
from obbtool.core.boxes import Boxes
from obbtool.core.polygons import untangled
from obbtool.ops.gaussians import EPSILON

_LEAST_VARIANCE = EPSILON**2 / 4
"""From mmrotate's least side, which keeps the loss of a box without area finite."""


class Gaussians(NamedTuple):
    """A side s gives the variance s² / 4, which is three times that of a point inside the box."""

    x: Array
    y: Array
    xx: Array
    yy: Array
    xy: Array
    determinant: Array
    z: Array = None
    zz: Array = None
    """Like `z`, this is None unless the boxes are 3D."""


def of(boxes: Boxes) -> Gaussians:
    """In float64. A polygon goes by its own centroid and second moments."""
    xp, numbers = namespace(boxes.numbers), to_float64(boxes.numbers)
    if not boxes.kind.is_rectangle:
        return _of_polygons(untangled(boxes.kind.corners(numbers)))
    x, y, width, height, angle = boxes.kind.rectangle(numbers).T
    along, across, cos, sin = _variance(width), _variance(height), xp.cos(angle), xp.sin(angle)
    xx, yy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    upward = (numbers[:, 2], _variance(numbers[:, 5])) if boxes.kind.is_3d else (None, None)
    return Gaussians(x, y, xx, yy, (along - across) * cos * sin, along * across, *upward)


def wasserstein(p: Gaussians, t: Gaussians) -> Array:
    """mmrotate's GWD, under log1p."""
    xp = namespace(p.x)
    root = xp.sqrt(xp.clip(p.determinant * t.determinant, EPSILON, None))
    mixed = xp.clip(p.xx * t.xx + p.yy * t.yy + 2 * p.xy * t.xy, 0, None) + 2 * root
    square = (p.x - t.x) ** 2 + (p.y - t.y) ** 2 + p.xx + p.yy + t.xx + t.yy - 2 * xp.sqrt(mixed)
    side = 2 * root ** (1 / 4)
    if p.z is not None:
        square = square + (p.z - t.z) ** 2 + (xp.sqrt(p.zz) - xp.sqrt(t.zz)) ** 2
        side = 2 * (root * xp.sqrt(p.zz * t.zz)) ** (1 / 6)
    return xp.log1p(xp.sqrt(xp.clip(square, EPSILON, None)) / side)


def kullback_leibler(p: Gaussians, t: Gaussians) -> Array:
    """mmrotate's KLD, under log1p with a tau of 1, and without the square root."""
    xp = namespace(p.x)
    twice = (_apart(p, t, p.xx, p.yy, p.xy) + _mixed(p, t)) / p.determinant
    twice = twice + xp.log(p.determinant / t.determinant) - 2
    if p.z is not None:
        twice = twice + ((p.z - t.z) ** 2 + t.zz) / p.zz + xp.log(p.zz / t.zz) - 1
    return 1 - 1 / (1 + xp.log1p(xp.clip(twice / 2, 0, None)))


def hellinger(p: Gaussians, t: Gaussians) -> Array:
    """One minus Ultralytics' ProbIoU, whose variances are a third of these."""
    xp = namespace(p.x)
    roots = 4 * xp.sqrt(p.determinant * t.determinant) / 9
    determinant = (p.determinant + t.determinant + _mixed(p, t)) / 9
    apart = _apart(p, t, p.xx + t.xx, p.yy + t.yy, p.xy + t.xy) / 3
    distance = apart / (4 * (determinant + EPSILON))
    distance = distance + xp.log(determinant / (roots + EPSILON) + EPSILON) / 2
    if p.z is not None:
        both = p.zz + t.zz
        distance = distance + 3 * (p.z - t.z) ** 2 / (4 * both)
        distance = distance + xp.log(both / (2 * xp.sqrt(p.zz * t.zz))) / 2
    return xp.sqrt(EPSILON - xp.expm1(-xp.clip(distance, EPSILON, 100)))


def _apart(p: Gaussians, t: Gaussians, xx: Array, yy: Array, xy: Array) -> Array:
    """The squared Mahalanobis distance between the centres, times the covariance's determinant."""
    dx, dy = p.x - t.x, p.y - t.y
    return yy * dx**2 + xx * dy**2 - 2 * xy * dx * dy


def _mixed(p: Gaussians, t: Gaussians) -> Array:
    """What the determinant of the covariances' sum has beyond their own two."""
    return namespace(p.x).clip(p.yy * t.xx + p.xx * t.yy - 2 * p.xy * t.xy, 0, None)


def _variance(side: Array) -> Array:
    return namespace(side).clip(side**2 / 4, _LEAST_VARIANCE, None)


def _of_polygons(polygons: Array) -> Gaussians:
    xp, xs, ys = namespace(polygons), polygons[:, 0::2].T, polygons[:, 1::2].T
    middle_x, middle_y = xs.mean(0), ys.mean(0)
    xs, ys = xs - middle_x, ys - middle_y
    next_xs, next_ys = following(xs), following(ys)
    # Each edge makes a triangle with the middle, and counts by that triangle's signed area.
    areas = xs * next_ys - ys * next_xs
    total = areas.sum(0)
    is_solid = abs(total) > (xs**2 + ys**2).sum(0) * 1e-12  # Less may be rounding error.
    weights = xp.where(is_solid, areas / xp.where(is_solid, total, 1), 0)
    x, y = (weights * (xs + next_xs)).sum(0) / 3, (weights * (ys + next_ys)).sum(0) / 3

    def moment(p: Array, next_p: Array, q: Array, next_q: Array) -> Array:
        return (weights * (p * q + next_p * next_q + (p + next_p) * (q + next_q))).sum(0) / 4

    xx = xp.clip(moment(xs, next_xs, xs, next_xs) - 3 * x * x, _LEAST_VARIANCE, None)
    yy = xp.clip(moment(ys, next_ys, ys, next_ys) - 3 * y * y, _LEAST_VARIANCE, None)
    xy = moment(xs, next_xs, ys, next_ys) - 3 * x * y
    determinant = xp.maximum(xx * yy - xy**2, (xx + yy) * _LEAST_VARIANCE / 2)
    return Gaussians(middle_x + x, middle_y + y, xx, yy, xy, determinant)
