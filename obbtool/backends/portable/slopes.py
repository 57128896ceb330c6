"""The derivatives of overlaps as array code. docs/training.md gives the method."""

from typing import NamedTuple

from obbtool.core.arrays import Array, cast, namespace, to_float64
from obbtool.core.boxes import HBOX, RBOX, Boxes


class _Outline(NamedTuple):
    """Points are [2, corners, pairs], measured from each box's first two numbers."""

    points: Array
    edges: Array
    area: Array
    winding: Array


def slopes(own: Array, other: Array, values: Array, mode: str, is_first: bool) -> Array:
    """The derivatives of aligned overlaps by the numbers of `own`, which is A if `is_first`."""
    xp, given = namespace(own), own.dtype
    own, other, values = to_float64(own), to_float64(other), to_float64(values)
    corners = [xp.stack(Boxes.by_width(side).kind.outline(side)) for side in (own, other)]
    # At unit size nothing overflows, and edges are flush to within the input's precision.
    size = xp.maximum(*(xp.amax(abs(points), (0, 1)) for points in corners))
    near, far = (_outline(points / size) for points in corners)
    distance = xp.amax(abs((own if is_first else other)[:, :2]), 1) / size
    flush = 16 * (xp.finfo(given).eps + xp.finfo(own.dtype).eps * distance)

    if mode == "iou":
        gain, share, whole = 1 + values, 1, (near.area + far.area) / (1 + values)
    elif mode == "iof":
        gain, share, whole = 1, int(is_first), near.area if is_first else far.area
    else:
        share = (1 + xp.sign(far.area - near.area)) / 2
        gain, whole = 1, xp.minimum(near.area, far.area)
    offset = (other[:, :2] - own[:, :2]).T[:, None] / size
    outward = xp.stack([near.edges[1], -near.edges[0]]) * (near.winding / (size * whole))
    to_start, to_end = (
        outward * (gain * far.winding * inside - values * share / 2)
        for inside in _inside(near, far.points + offset, flush)
    )
    pulls = to_start + xp.roll(to_end, 1, 1)
    by_numbers = _by_numbers(own, corners[0], pulls)
    return cast(xp.where(((values > 0) & (whole > 0))[:, None], by_numbers, 0), given)


def _cross(p: Array, q: Array) -> Array:
    return p[0] * q[1] - p[1] * q[0]


def _outline(points: Array) -> _Outline:
    xp = namespace(points)
    edges = xp.roll(points, -1, 1) - points
    twice = _cross(points, edges).sum(0)
    return _Outline(points, edges, abs(twice) / 2, xp.sign(twice))


def _inside(own: _Outline, other: Array, flush: Array) -> tuple[Array, Array]:
    """The part of each edge that is inside the other polygon, shared between the edge's two ends.

    It is signed by that polygon's winding.
    """
    xp = namespace(other)
    # Each of the other's corners, across and along each edge: [edges, corners, pairs].
    spokes, direction = other[:, None] - own.points[:, :, None], own.edges[:, :, None]
    squares = (direction**2).sum(0)
    across, along = _cross(direction, spokes), (direction * spokes).sum(0) / squares
    across = xp.where(across**2 > flush**2 * squares, across, 0)
    next_across, next_along = xp.roll(across, -1, 1), xp.roll(along, -1, 1)
    # Where the other's edges cross an edge's line, that line enters or leaves the other.
    entering = xp.sign(across) - xp.sign(next_across)
    crossing = along + (next_along - along) * across / (across - next_across)
    at = xp.clip(xp.where(entering != 0, crossing, 0), 0, 1)
    return (entering * (1 - at) ** 2).sum(1) / 4, (entering * (1 - at**2)).sum(1) / 4


def _by_numbers(boxes: Array, corners: Array, pulls: Array) -> Array:
    """From the derivatives by the corners to those by the box's own numbers."""
    xp, kind, (x, y) = namespace(boxes), Boxes.by_width(boxes).kind, pulls
    if kind is HBOX:
        return xp.stack([x[0] + x[3], y[0] + y[1], x[1] + x[2], y[2] + y[3]], 1)
    if kind is not RBOX:
        return xp.stack([x.T, y.T], 2).reshape(boxes.shape)
    axis = xp.stack([xp.cos(boxes[:, 4]), xp.sin(boxes[:, 4])])[:, None]
    along, across = (axis * pulls).sum(0), _cross(axis, pulls)
    by_width = (along[1] + along[2] - along[0] - along[3]) / 2
    by_height = (across[2] + across[3] - across[0] - across[1]) / 2
    return xp.stack([x.sum(0), y.sum(0), by_width, by_height, _cross(corners, pulls).sum(0)], 1)
