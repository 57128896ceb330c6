"""Polygons as rows of x, y corners: their areas, their order and the rectangles round them."""

import numpy as np

from obbtool.core.arrays import Array, Floats, detached, following, namespace, to_float64

_TIE = 1e-9
"""Rectangles whose areas are this close, relatively, are equally small."""


def signed_areas(polygons: Array) -> Array:
    """Positive for corners that run clockwise on screen."""
    xs, ys = polygons[:, 2::2] - polygons[:, :1], polygons[:, 3::2] - polygons[:, 1:2]
    return (xs[:, :-1] * ys[:, 1:] - ys[:, :-1] * xs[:, 1:]).sum(1) / 2


def padded(polygons: Array, width: int) -> Array:
    """The same shapes in at least `width` numbers each, by repeating the last corner."""
    missing = (width - polygons.shape[1]) // 2
    if missing <= 0:
        return polygons
    return namespace(polygons).hstack([polygons, *[polygons[:, -2:]] * missing])


def untangled(boxes: Array, values: Array = None) -> Array:
    """The same boxes, with two corners of each self-crossing quad swapped.

    Given `values` of the same shape, it makes those swaps in them instead.

    >>> untangled(np.array([[0.0, 0, 4, 0, 0, 2, 4, 2]]))
    array([[0., 0., 4., 0., 4., 2., 0., 2.]])
    """
    values = boxes if values is None else values
    if boxes.shape[1] != 8:
        return values
    xp, plain = namespace(boxes), detached(boxes)
    # On the host, pieces that stay in cache.
    pieces = np.split(plain, range(4096, len(plain), 4096)) if xp is np else [plain]
    turns = xp.hstack(list(map(_turns, pieces)))
    # A bow tie turns each way twice, at neighbouring corners.
    left, right = turns > 0, turns < 0
    changes = left & following(right) | right & following(left)
    first_crosses_third, second_crosses_fourth = changes[0] & changes[2], changes[1] & changes[3]
    # A tensor is not asked, since a GPU would have to wait for the answer.
    if xp is np and not (first_crosses_third | second_crosses_fourth).any():
        return values
    first, second, third, fourth = (values[:, k : k + 2] for k in range(0, 8, 2))
    mended = xp.where(
        first_crosses_third[:, None], xp.hstack([first, third, second, fourth]), values
    )
    return xp.where(
        second_crosses_fourth[:, None], xp.hstack([first, second, fourth, third]), mended
    )


def _turns(quads: Array) -> Array:
    """Positive where the outline turns one way at a corner, and negative for the other."""
    points = to_float64(namespace(quads).vstack([quads.T[6:], quads.T, quads.T[:2]]))
    sides = points[2:] - points[:-2]
    dx, dy = sides[0::2], sides[1::2]
    return dx[:-1] * dy[1:] - dy[:-1] * dx[1:]


def min_area_rectangles(polygons: Floats) -> Floats:
    """The smallest rbox that holds each polygon, in float64. Ties go to the shortest perimeter."""
    polygons = np.ascontiguousarray(polygons, np.float64)
    step = (1 << 16) // polygons.shape[1]  # Pieces that stay in cache.
    pieces = (_fitted(polygons[start : start + step]) for start in range(0, len(polygons), step))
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


def renumbered_to(leaders: Floats, polygons: Floats) -> Floats:
    """Each polygon wound as its leader is, from the corner that brings all of them nearest."""
    points, targets = (np.ascontiguousarray(s).view(np.complex128) for s in (polygons, leaders))
    opposed = np.sign(signed_areas(polygons)) * np.sign(signed_areas(leaders)) < 0
    points = np.where(opposed[:, None], points[:, ::-1], points)
    # The least sum of squared distances is where the circular correlation peaks.
    spectra = (np.fft.fft(side - side.mean(axis=1, keepdims=True)) for side in (points, targets))
    first = np.fft.ifft(next(spectra) * next(spectra).conj()).real.argmax(axis=1)
    first[(points == targets).all(axis=1)] = 0
    order = (first[:, None] + np.arange(points.shape[1])) % points.shape[1]
    return np.take_along_axis(points, order, axis=1).view(np.float64)
