"""What GIoU and DIoU add to the IoU loss, from a shape that encloses both boxes."""

import math

from obbtool.core.arrays import Array, detached, following, namespace, take_along, to_float64
from obbtool.core.boxes import Boxes
from obbtool.ops import losses_gaussians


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
    own, other, (xs, ys) = losses_gaussians.of(a), losses_gaussians.of(b), _corners(a, b)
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
