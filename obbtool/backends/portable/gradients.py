"""The gradients of overlaps as array code. docs/training.md gives the method."""

from typing import NamedTuple

from obbtool.core.arrays import Array, cast, namespace, to_float64
from obbtool.core.boxes import HBOX, RBOX, Boxes


class _Outline(NamedTuple):
    """Polygons. Points are [2, corners, pairs], relative to each box's first two numbers."""

    points: Array
    edges: Array
    area: Array
    winding: Array


def overlap_gradients(
    boxes: Array, other: Array, values: Array, mode: str, is_first: bool
) -> Array:
    """The gradients of aligned overlaps with respect to `boxes`, which are side A if `is_first`."""
    xp, input_dtype = namespace(boxes), boxes.dtype
    boxes, other, values = to_float64(boxes), to_float64(other), to_float64(values)
    corners = [xp.stack(Boxes.by_width(side).kind.outline(side)) for side in (boxes, other)]
    # At unit size nothing overflows. Edges within the input's precision count as coinciding.
    size = xp.maximum(*(xp.amax(abs(points), (0, 1)) for points in corners))
    outline, other_outline = (_make_outline(points / size) for points in corners)
    distance = xp.amax(abs((boxes if is_first else other)[:, :2]), 1) / size
    tolerance = 16 * (xp.finfo(input_dtype).eps + xp.finfo(boxes.dtype).eps * distance)

    if mode == "iou":
        gain, fraction, denominator = (
            1 + values,
            1,
            (outline.area + other_outline.area) / (1 + values),
        )
    elif mode == "iof":
        gain, fraction, denominator = (
            1,
            int(is_first),
            outline.area if is_first else other_outline.area,
        )
    else:
        fraction = (1 + xp.sign(other_outline.area - outline.area)) / 2
        gain, denominator = 1, xp.minimum(outline.area, other_outline.area)
    offset = (other[:, :2] - boxes[:, :2]).T[:, None] / size
    outward = xp.stack([outline.edges[1], -outline.edges[0]]) * (
        outline.winding / (size * denominator)
    )
    to_start, to_end = (
        outward * (gain * other_outline.winding * inside - values * fraction / 2)
        for inside in _part_inside(outline, other_outline.points + offset, tolerance)
    )
    corner_grads = to_start + xp.roll(to_end, 1, 1)
    gradients = _to_box_gradients(boxes, corners[0], corner_grads)
    return cast(xp.where(((values > 0) & (denominator > 0))[:, None], gradients, 0), input_dtype)


def _cross(p: Array, q: Array) -> Array:
    return p[0] * q[1] - p[1] * q[0]


def _make_outline(points: Array) -> _Outline:
    xp = namespace(points)
    edges = xp.roll(points, -1, 1) - points
    twice_area = _cross(points, edges).sum(0)
    return _Outline(points, edges, abs(twice_area) / 2, xp.sign(twice_area))


def _part_inside(outline: _Outline, other: Array, tolerance: Array) -> tuple[Array, Array]:
    """The part of each edge that is inside the other polygon, divided between its two ends.

    It is signed by that polygon's winding.
    """
    xp = namespace(other)
    # Each corner of the other polygon, across and along each edge: [edges, corners, pairs].
    offsets, direction = other[:, None] - outline.points[:, :, None], outline.edges[:, :, None]
    squares = (direction**2).sum(0)
    across, along = _cross(direction, offsets), (direction * offsets).sum(0) / squares
    across = xp.where(across**2 > tolerance**2 * squares, across, 0)
    next_across, next_along = xp.roll(across, -1, 1), xp.roll(along, -1, 1)
    # Where the other polygon's edges cross an edge's line, that line enters or leaves the polygon.
    entering = xp.sign(across) - xp.sign(next_across)
    crossing = along + (next_along - along) * across / (across - next_across)
    at = xp.clip(xp.where(entering != 0, crossing, 0), 0, 1)
    return (entering * (1 - at) ** 2).sum(1) / 4, (entering * (1 - at**2)).sum(1) / 4


def _to_box_gradients(boxes: Array, corners: Array, corner_grads: Array) -> Array:
    """Convert the gradients of the corners into the gradients of the box's numbers."""
    xp, kind, (x, y) = namespace(boxes), Boxes.by_width(boxes).kind, corner_grads
    if kind is HBOX:
        return xp.stack([x[0] + x[3], y[0] + y[1], x[1] + x[2], y[2] + y[3]], 1)
    if kind is not RBOX:
        return xp.stack([x.T, y.T], 2).reshape(boxes.shape)
    axis = xp.stack([xp.cos(boxes[:, 4]), xp.sin(boxes[:, 4])])[:, None]
    along, across = (axis * corner_grads).sum(0), _cross(axis, corner_grads)
    grad_width = (along[1] + along[2] - along[0] - along[3]) / 2
    grad_height = (across[2] + across[3] - across[0] - across[1]) / 2
    return xp.stack(
        [x.sum(0), y.sum(0), grad_width, grad_height, _cross(corners, corner_grads).sum(0)], 1
    )
