"""Outlines that cross themselves."""

from typing import Any

import numpy as np

from obbtool.core.arrays import Flags, Floats
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import Boxes


def are_no_outlines(shapes: BoxColumn) -> bool:
    """Whether too many cross themselves. A few of a detector's do; rows of another layout, many."""

    def crosses(boxes: Boxes) -> Flags:
        corners = boxes.corners()
        found = np.zeros(len(corners), bool)
        rows = np.flatnonzero(~_are_simple(corners)) if corners.shape[1] == 8 else slice(None)
        found[rows] = outline_faults(corners[rows])[0]
        return found

    return bool(len(shapes) and shapes.measure(crosses).mean() > 0.2)


def _are_simple(quads: Floats) -> Flags:
    """A quick proof: the second and the fourth corner lie on two sides of the other diagonal."""
    x1, y1, x2, y2, x3, y3, x4, y4 = quads.T
    across, down = x3 - x1, y3 - y1
    second, fourth = (across * (y - y1) - down * (x - x1) for x, y in ((x2, y2), (x4, y4)))
    return np.asarray((second < 0) != (fourth < 0))


def outline_faults(polygons: Floats) -> tuple[Flags, Flags]:
    """Whether two edges cross, and whether the outline turns both left and right."""
    points = np.ascontiguousarray(polygons, np.float64).view(np.complex128)
    edges = np.roll(points, -1, axis=1) - points

    def side(edge: Any, spoke: Any) -> Any:
        """Which side of an edge a point is on; 0 if it is within rounding error of the edge."""
        turn = (edge.conj() * spoke).imag
        return np.sign(turn) * (np.abs(turn) > 1e-9 * np.abs(edge) * np.abs(spoke))

    crosses = np.zeros(len(points), bool)
    for gap in range(2, points.shape[1] // 2 + 1):
        apart, others = np.roll(points, -gap, axis=1) - points, np.roll(edges, -gap, axis=1)
        straddles = side(edges, apart) * side(edges, apart + others) < 0
        crosses |= (straddles & (side(others, -apart) * side(others, edges - apart) < 0)).any(
            axis=1
        )
    turns = side(edges, np.roll(edges, -1, axis=1))
    return crosses, (turns > 0).any(axis=1) & (turns < 0).any(axis=1)
