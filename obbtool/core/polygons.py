"""Polygons as rows of x, y corners: areas, order, crossings, clipping and enclosing rectangles."""

from typing import Any

import numpy as np

from obbtool.core.arrays import Array, Floats, Mask, detach, namespace, next_rows, to_float64


def signed_areas(polygons: Array) -> Array:
    """Return each polygon's area, which is positive if its corners run clockwise on screen."""
    xs, ys = polygons[:, 2::2] - polygons[:, :1], polygons[:, 3::2] - polygons[:, 1:2]
    return (xs[:, :-1] * ys[:, 1:] - ys[:, :-1] * xs[:, 1:]).sum(1) / 2


def pad_corners(polygons: Array, width: int) -> Array:
    """Repeat the last corner until each polygon has at least `width` numbers."""
    missing = (width - polygons.shape[1]) // 2
    if missing <= 0:
        return polygons
    return namespace(polygons).hstack([polygons, *[polygons[:, -2:]] * missing])


def untangle_quads(boxes: Array, values: Array = None) -> Array:
    """Swap two corners of each quad that crosses itself. Other boxes are left unchanged.

    If `values` of the same shape is given, the swaps are made in that array instead.

    >>> untangle_quads(np.array([[0.0, 0, 4, 0, 0, 2, 4, 2]]))
    array([[0., 0., 4., 0., 4., 2., 0., 2.]])
    """
    values = boxes if values is None else values
    if boxes.shape[1] != 8:
        return values
    xp, quads = namespace(boxes), detach(boxes)
    # NumPy is faster on chunks that fit in the CPU's cache.
    chunks = np.split(quads, range(4096, len(quads), 4096)) if xp is np else [quads]
    turns = xp.hstack(list(map(_turn_directions, chunks)))
    # A quad that crosses itself turns left at two neighbouring corners, and right at the others.
    left, right = turns > 0, turns < 0
    changes = left & next_rows(right) | right & next_rows(left)
    first_crosses_third, second_crosses_fourth = changes[0] & changes[2], changes[1] & changes[3]
    # Tensors skip this shortcut, because reading the result would wait for the GPU.
    if xp is np and not (first_crosses_third | second_crosses_fourth).any():
        return values
    first, second, third, fourth = (values[:, k : k + 2] for k in range(0, 8, 2))
    swapped = xp.where(
        first_crosses_third[:, None], xp.hstack([first, third, second, fourth]), values
    )
    return xp.where(
        second_crosses_fourth[:, None], xp.hstack([first, second, fourth, third]), swapped
    )


def _turn_directions(quads: Array) -> Array:
    """Return [4, N] cross products, whose signs show which way a quad turns at each corner."""
    points = to_float64(namespace(quads).vstack([quads.T[6:], quads.T, quads.T[:2]]))
    sides = points[2:] - points[:-2]
    dx, dy = sides[0::2], sides[1::2]
    return dx[:-1] * dy[1:] - dy[:-1] * dx[1:]


def min_area_rectangles(polygons: Floats) -> Floats:
    """Return the smallest rbox around each polygon, in float64.

    Among rectangles of equal area, the one with the shortest perimeter is chosen.
    """
    # The compiled module needs nothing from this package, but it is built among the backends.
    import obbtool.backends.cpu._core as _core

    _core.fit_rectangles(
        np.require(polygons, np.float64, ["C", "A"]), out := np.empty((len(polygons), 5))
    )
    return out


@np.errstate(all="ignore")  # An edge may be parallel to a side of the hbox.
def clip_polygons(polygons: Floats, hboxes: Floats) -> Floats:
    """Return the part of each polygon inside its hbox, with five times as many corners.

    Each edge is divided where it crosses the lines of the hbox's sides. All corners are then moved
    to the nearest point of the hbox, so that the parts outside enclose no area.

    >>> signed_areas(clip_polygons(np.array([[0.0, 0, 4, 0, 0, 4]]), np.array([[1.0, 1, 9, 9]])))
    array([2.])
    """
    starts = polygons.reshape(len(polygons), polygons.shape[1] // 2, 1, 2)
    edges, limits = np.roll(starts, -1, axis=1) - starts, hboxes.reshape(-1, 1, 2, 2)
    fractions = np.zeros((*starts.shape[:2], 5))
    fractions[..., 1:] = ((limits - starts) / edges).reshape(*starts.shape[:2], 4)
    fractions = np.sort(np.fmin(np.fmax(fractions, 0), 1))
    points = (starts + fractions[..., None] * edges).clip(limits[:, :, :1], limits[:, :, 1:])
    return np.asarray(points.reshape(len(polygons), 5 * polygons.shape[1]))


def align_polygons(references: Floats, polygons: Floats) -> Floats:
    """Reorder each polygon's corners to match those of its reference polygon.

    The corners get the reference's direction. The first corner is chosen so that all the corners
    are as near as possible to those of the reference.
    """
    points, targets = (
        np.ascontiguousarray(array).view(np.complex128) for array in (polygons, references)
    )
    is_reversed = np.sign(signed_areas(polygons)) * np.sign(signed_areas(references)) < 0
    points = np.where(is_reversed[:, None], points[:, ::-1], points)
    # The sum of squared distances is smallest where the circular correlation is largest.
    spectra = (np.fft.fft(side - side.mean(axis=1, keepdims=True)) for side in (points, targets))
    first = np.fft.ifft(next(spectra) * next(spectra).conj()).real.argmax(axis=1)
    first[(points == targets).all(axis=1)] = 0
    order = (first[:, None] + np.arange(points.shape[1])) % points.shape[1]
    return np.take_along_axis(points, order, axis=1).view(np.float64)


@np.errstate(all="ignore")  # Readers call this before they refuse numbers that are too large.
def find_self_crossing(polygons: Floats) -> Mask:
    """Return a mask of the polygons that have two edges which cross."""
    crosses = np.zeros(len(polygons), bool)
    rows = np.flatnonzero(~_are_simple_quads(polygons)) if polygons.shape[1] == 8 else slice(None)
    crosses[rows] = find_crossing_and_concave(polygons[rows])[0]
    return crosses


def _are_simple_quads(quads: Floats) -> Mask:
    """A quick test that passes most quads that do not cross themselves, and no quad that does.

    It checks that the second and fourth corners lie on opposite sides of the other diagonal.
    """
    x1, y1, x2, y2, x3, y3, x4, y4 = quads.T
    dx, dy = x3 - x1, y3 - y1
    second, fourth = (dx * (y - y1) - dy * (x - x1) for x, y in ((x2, y2), (x4, y4)))
    return np.asarray((second < 0) != (fourth < 0))


def find_crossing_and_concave(polygons: Floats) -> tuple[Mask, Mask]:
    """Return two masks: the polygons whose edges cross, and those that are not convex."""
    points = np.ascontiguousarray(polygons, np.float64).view(np.complex128)
    edges = np.roll(points, -1, axis=1) - points

    def side(edge: Any, to_point: Any) -> Any:
        """Which side of an edge a point is on; 0 if it is within rounding error of the edge."""
        turn = (edge.conj() * to_point).imag
        return np.sign(turn) * (np.abs(turn) > 1e-9 * np.abs(edge) * np.abs(to_point))

    crosses = np.zeros(len(points), bool)
    for gap in range(2, points.shape[1] // 2 + 1):
        to_other, other_edges = np.roll(points, -gap, axis=1) - points, np.roll(edges, -gap, axis=1)
        straddles = side(edges, to_other) * side(edges, to_other + other_edges) < 0
        is_straddled = side(other_edges, -to_other) * side(other_edges, edges - to_other) < 0
        crosses |= (straddles & is_straddled).any(axis=1)
    turns = side(edges, np.roll(edges, -1, axis=1))
    return crosses, (turns > 0).any(axis=1) & (turns < 0).any(axis=1)
