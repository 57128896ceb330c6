"""The extent of a box of any kind: its area, and the rectangles round it."""

import numpy as np

from obbtool.arrays import Floats
from obbtool.boxes.kinds import centred, corners, kind_of, untangled

_TIE = 1e-9


def envelopes(boxes: Floats) -> Floats:
    """The least hbox that holds each box.

    >>> envelopes(np.array([[2.0, 0, 4, 1, 2, 3, 0, 1]]))
    array([[0., 0., 4., 3.]])
    """
    outline = corners(boxes)
    xs, ys = outline[:, 0::2], outline[:, 1::2]
    return np.column_stack([xs.min(axis=1), ys.min(axis=1), xs.max(axis=1), ys.max(axis=1)])


def areas(boxes: Floats) -> Floats:
    """Each box's own area, in float64.

    >>> areas(np.array([[2.0, 0, 4, 1, 2, 3, 0, 1]]))
    array([6.])
    """
    boxes = boxes.astype(np.float64, copy=False)
    if kind_of(boxes.shape[1]) == "rbox":
        return boxes[:, 2] * boxes[:, 3]
    return np.abs(signed_areas(corners(untangled(boxes))))


def signed_areas(polygons: Floats) -> Floats:
    """Positive for corners that run clockwise on screen."""
    xs, ys = polygons[:, 2::2] - polygons[:, :1], polygons[:, 3::2] - polygons[:, 1:2]
    to_float64: Floats = (xs[:, :-1] * ys[:, 1:] - ys[:, :-1] * xs[:, 1:]).sum(axis=1)
    return to_float64 / 2


def rectangles(boxes: Floats) -> Floats:
    """The rbox of least area that holds each box, in float64. Ties go to the least perimeter.

    >>> rectangles(np.array([[0.0, 0, 4, 2]]))
    array([[2., 1., 4., 2., 0.]])
    """
    boxes = np.ascontiguousarray(boxes, np.float64)
    kind = kind_of(boxes.shape[1])
    if kind in ("hbox", "rbox"):
        return boxes if kind == "rbox" else np.column_stack(centred(boxes))
    step = (1 << 16) // boxes.shape[1]  # Pieces that stay in cache.
    pieces = (_fitted(boxes[start : start + step]) for start in range(0, len(boxes), step))
    return np.concatenate([np.empty((0, 5)), *pieces])


def _fitted(polygons: Floats) -> Floats:
    """The best rectangle has a side on the convex hull, so walk round that and try each edge."""
    corner = polygons.view(np.complex128).T
    points, each = corner - corner[0], np.arange(len(polygons))
    here, inside = points[points.real.argmin(axis=0), each], points.mean(axis=0)
    trials = np.empty((5, *points.shape))
    for edge in range(len(points)):
        bearings = np.angle((points - here) * np.conj(inside - here))
        there = points[np.where(points == here, np.inf, bearings).argmin(axis=0), each]
        angle = np.angle(there - here)
        turn = np.exp(1j * angle)
        level = points / turn
        low = level.real.min(axis=0) + 1j * level.imag.min(axis=0)
        high = level.real.max(axis=0) + 1j * level.imag.max(axis=0)
        centre, size = corner[0] + (low + high) / 2 * turn, high - low
        trials[:, edge] = centre.real, centre.imag, size.real, size.imag, angle
        here = there
    areas, perimeters = trials[2] * trials[3], trials[2] + trials[3]
    least = areas <= areas.min(axis=0) * (1 + _TIE)
    best: Floats = trials[:, np.where(least, perimeters, np.inf).argmin(axis=0), each].T
    return best
