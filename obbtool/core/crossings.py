"""Detection of polygons that cross themselves."""

from typing import Any

import numpy as np

from obbtool.core.arrays import Flags, Floats
from obbtool.core.box_column import BoxColumn

_MAX_CROSSING_FRACTION = 0.2


def are_no_outlines(shapes: BoxColumn) -> bool:
    """Whether so many shapes cross themselves that the numbers are probably not corners.

    A real detector makes a few such polygons. Rows that were read in the wrong layout make many.
    """
    if not len(shapes):
        return False
    crosses = shapes.measure(lambda boxes: find_self_crossing(boxes.corners()))
    return bool(crosses.mean() > _MAX_CROSSING_FRACTION)


def find_self_crossing(polygons: Floats) -> Flags:
    """Return a mask of the polygons that have two edges which cross."""
    crosses = np.zeros(len(polygons), bool)
    rows = np.flatnonzero(~_are_simple_quads(polygons)) if polygons.shape[1] == 8 else slice(None)
    crosses[rows] = outline_faults(polygons[rows])[0]
    return crosses


def _are_simple_quads(quads: Floats) -> Flags:
    """A quick test that passes most quads that do not cross themselves, and no quad that does.

    It checks that the second and fourth corners lie on opposite sides of the other diagonal.
    """
    x1, y1, x2, y2, x3, y3, x4, y4 = quads.T
    dx, dy = x3 - x1, y3 - y1
    second, fourth = (dx * (y - y1) - dy * (x - x1) for x, y in ((x2, y2), (x4, y4)))
    return np.asarray((second < 0) != (fourth < 0))


def outline_faults(polygons: Floats) -> tuple[Flags, Flags]:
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
