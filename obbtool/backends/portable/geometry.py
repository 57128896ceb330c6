"""The overlap of listed pairs as array code. docs/geometry.md gives the method.

It uses only operations that torch_mlu supports, and no type wider than that of its input.
"""

from obbtool.backends.portable.shapes import (
    AREA,
    AXIS_ALIGNED,
    BOTTOM,
    LEFT,
    OUTLINE,
    RIGHT,
    ROTATED,
    SPAN,
    TOP,
    UNCERTAIN,
    Shapes,
    X,
    Y,
    error_factor,
)
from obbtool.core.arrays import Array, namespace


def overlaps(first: Shapes, second: Shapes, i: Array, j: Array, mode: str) -> Array:
    """The overlap of `first[i[k]]` with `second[j[k]]`, or UNCERTAIN if precision is too low."""
    a, b, xp = first.fields[:, i], second.fields[:, j], namespace(i)
    intersects = bounds_intersect(a, b)
    dx, dy = b[X] - a[X], b[Y] - a[Y]
    if first.residues is not None and second.residues is not None:
        residues = second.residues[:, j] - first.residues[:, i]
        dx, dy = dx + residues[0], dy + residues[1]
    tiny = first.precision.roundoff**2
    if first.form == AXIS_ALIGNED:
        sides = xp.minimum(a[RIGHT:AREA], b[RIGHT:AREA]) - xp.maximum(a[:RIGHT], b[:RIGHT])
        raw_area = sides[0] * sides[1]
    elif first.form == ROTATED:
        # Work in the smaller box's frame: in a huge box's, a tiny box's corners would be rounded
        # away.
        is_frame = a[SPAN] <= b[SPAN]
        sides = (
            xp.where(is_frame, a[OUTLINE:], b[OUTLINE:]),
            xp.where(is_frame, b[OUTLINE:], a[OUTLINE:]),
        )
        raw_area = _rectangles(sides[0], sides[1], dx, dy, tiny)
    else:
        raw_area = _polygons(a[OUTLINE:], b[OUTLINE:], dx, dy, tiny)

    # If the intersection is within rounding error of 0, or of the smaller box's area, it is set to
    # exactly that value.
    extent = xp.maximum(a[SPAN] + b[SPAN], abs(dx) + abs(dy))
    rounding = first.precision.roundoff * error_factor(first.form, first.corners + second.corners)
    error = rounding * extent * xp.minimum(a[SPAN], b[SPAN])
    smaller = xp.minimum(a[AREA], b[AREA])
    inter_area = xp.where(
        raw_area > error, xp.where(raw_area + error < smaller, raw_area, smaller), 0
    )
    denominator = (
        a[AREA] + b[AREA] - inter_area if mode == "iou" else a[AREA] if mode == "iof" else smaller
    )
    value = xp.where(inter_area + error < denominator, inter_area / denominator, 1)
    return xp.where(
        intersects, xp.where(error < denominator * first.precision.tolerance, value, UNCERTAIN), 0
    )


def bounds_intersect(a: Array, b: Array) -> Array:
    return (a[LEFT] < b[RIGHT]) & (b[LEFT] < a[RIGHT]) & (a[TOP] < b[BOTTOM]) & (b[TOP] < a[BOTTOM])


def _rectangles(frame: Array, other: Array, dx: Array, dy: Array, tiny: float) -> Array:
    """The intersection: in `frame`'s axes, the integral of clamp(x) d clamp(y) around `other`."""
    xp = namespace(frame)
    (w, h, frame_cos, frame_sin), (other_w, other_h, other_cos, other_sin) = frame, other
    cos = frame_cos * other_cos + frame_sin * other_sin
    sin = frame_cos * other_sin - frame_sin * other_cos
    tan, cot = (
        sin / xp.where(abs(cos) < tiny, tiny, cos),
        cos / xp.where(abs(sin) < tiny, tiny, sin),
    )
    x, y = dx * frame_cos + dy * frame_sin, dy * frame_cos - dx * frame_sin
    ux, uy, vx, vy = other_w * cos, other_w * sin, other_h * -sin, other_h * cos
    p0, p1 = (x - (ux + vx), y - (uy + vy)), (x + (ux - vx), y + (uy - vy))
    p2, p3 = (x + (ux + vx), y + (uy + vy)), (x - (ux - vx), y - (uy - vy))

    def clamp(value: Array, low: Array, high: Array) -> Array:
        return xp.minimum(xp.maximum(value, low), high)

    def edge_integral(start: Array, end: Array, slope: Array, inverse: Array) -> Array:
        ya, yb = clamp(start[1], -h, h), clamp(end[1], -h, h)
        xa = clamp(start[0] + (ya - start[1]) * inverse, -w, w)
        xb = clamp(end[0] + (yb - end[1]) * inverse, -w, w)
        middle = start[1] + ((xa + xb) * 0.5 - start[0]) * slope
        step = clamp(middle, xp.minimum(ya, yb), xp.maximum(ya, yb))
        return xa * (step - ya) + xb * (yb - step)

    lengthwise = edge_integral(p0, p1, tan, cot) + edge_integral(p2, p3, tan, cot)
    return lengthwise + (edge_integral(p1, p2, -cot, -tan) + edge_integral(p3, p0, -cot, -tan))


def _polygons(a: Array, b: Array, dx: Array, dy: Array, tiny: float) -> Array:
    """The intersection area: half the sum of the signed areas between all pairs of edges."""
    xp = namespace(a)

    def edges(xs: Array, ys: Array) -> tuple[Array, ...]:
        ends = xp.roll(xs, -1, 0)
        run, rise = ends - xs, xp.roll(ys, -1, 0) - ys
        slopes = xp.where(abs(run) > abs(rise) * tiny, rise / run, 0)
        return xs, ys, xp.minimum(xs, ends), xp.maximum(xs, ends), slopes, xp.sign(run)

    outer, inner = edges(a[0::2], a[1::2]), edges(b[0::2] + dx, b[1::2] + dy)
    if len(a) > len(b):  # Loop over the polygon with fewer edges.
        outer, inner = inner, outer
    xs, ys, lefts, rights, slopes, directions = inner
    total = xp.zeros_like(dx)
    for x, y, edge_left, edge_right, slope, direction in zip(*outer, strict=True):
        left = xp.maximum(edge_left, lefts)
        width = xp.minimum(edge_right, rights) - left
        first_gap = (y - ys) + ((left - x) * slope - (left - xs) * slopes)
        # The gap runs from middle - half_change to middle + half_change. The area is a trapezium,
        # or two triangles.
        half_change = (slope - slopes) * 0.5 * width
        middle = abs(first_gap + half_change)
        larger = xp.maximum(middle, abs(half_change))
        twice_area = xp.where(
            (width > 0) & (larger > 0), width * (larger + middle * middle / larger), 0
        )
        total = total + direction * (directions * twice_area).sum(0)
    return abs(total) * 0.25
