"""Exact overlaps in rational arithmetic, by a method that has nothing in common with the kernels.

The plane is cut into vertical strips at every corner and crossing. No edges cross within a strip,
so the area of intersection there is the strip's width times the length of intersection along its
middle line.
"""

import math
from fractions import Fraction
from itertools import pairwise, product


def outline(box):
    """Return a box's corners as pairs of fractions."""
    numbers = [Fraction(float(number)) for number in box]
    if len(box) == 4:
        left, top, right, bottom = numbers
        return [(left, top), (right, top), (right, bottom), (left, bottom)]
    if len(box) == 5:
        x, y, width, height, _ = numbers
        cos, sin = Fraction(math.cos(box[4])), Fraction(math.sin(box[4]))
        halves = [(i * width / 2, j * height / 2) for i, j in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
        return [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in halves]
    return list(zip(numbers[0::2], numbers[1::2], strict=True))


def lines(points):
    """Return each edge that is not vertical, as its x range, slope and intercept."""
    edges = []
    for (x0, y0), (x1, y1) in pairwise([*points, points[0]]):
        if x0 != x1:
            slope = (y1 - y0) / (x1 - x0)
            edges.append((min(x0, x1), max(x0, x1), slope, y0 - slope * x0))
    return edges


def inside(edges, x):
    """Return the intervals of y that are inside the polygon at this x."""
    ys = sorted(
        slope * x + intercept for left, right, slope, intercept in edges if left < x < right
    )
    return list(zip(ys[0::2], ys[1::2], strict=True))


def shared_area(a, b):
    """Return the area of intersection of two polygons, each given by its `lines`."""
    cuts = {x for edge in a + b for x in edge[:2]}
    for p, q in product(a, b):
        if p[2] != q[2]:
            crossing = (q[3] - p[3]) / (p[2] - q[2])
            if max(p[0], q[0]) < crossing < min(p[1], q[1]):
                cuts.add(crossing)
    area = 0
    for left, right in pairwise(sorted(cuts)):
        middle = (left + right) / 2
        for s, t in product(inside(a, middle), inside(b, middle)):
            area += (right - left) * max(0, min(s[1], t[1]) - max(s[0], t[0]))
    return area


def area(edges):
    return shared_area(edges, edges)


def overlaps(box_a, box_b):
    """Return the overlap of two boxes in each mode."""
    a, b = lines(outline(box_a)), lines(outline(box_b))
    if not (intersection := shared_area(a, b)):
        return {"iou": 0.0, "iof": 0.0, "ios": 0.0}
    area_a, area_b = area(a), area(b)
    denominators = {
        "iou": area_a + area_b - intersection,
        "iof": area_a,
        "ios": min(area_a, area_b),
    }
    return {mode: float(intersection / denominator) for mode, denominator in denominators.items()}
