"""The overlap of two shapes, with the same steps as `portable.geometry`."""

from typing import Any

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels.common import AXIS_ALIGNED, POLY, ROTATED, UNCERTAIN, wrap
from obbtool.backends.cuda.kernels.shapes import Shape

Outline = Any
"""The type of `Shape.outline`. Annotations quote it, or Triton would look it up as a value."""


@triton.jit
def overlap(a: Shape, b: Shape, CORNER: tl.constexpr, SPEC: tl.constexpr) -> tl.tensor:
    """The overlap of each pair, or UNCERTAIN if this precision cannot measure it accurately.

    The result is valid only where the bounding boxes intersect. `a` and `b` broadcast. `CORNER` is
    the function that returns the corners of their outlines.
    """
    return ratio(intersection(a, b, CORNER, SPEC), a, b, SPEC)


@triton.jit
def intersection(a: Shape, b: Shape, CORNER: tl.constexpr, SPEC: tl.constexpr) -> tl.tensor:
    dx, dy = b.x - a.x, b.y - a.y
    if SPEC.form == AXIS_ALIGNED:
        p, q = a.bounds, b.bounds
        across = tl.minimum(p.right, q.right) - tl.maximum(p.left, q.left)
        raw_area = across * (tl.minimum(p.bottom, q.bottom) - tl.maximum(p.top, q.top))
    elif SPEC.form == ROTATED:
        raw_area = _rectangles(a.outline, b.outline, a.span <= b.span, dx, dy, SPEC)
    else:
        raw_area = _polygons(a, b, dx, dy, CORNER, SPEC)
    return raw_area


@triton.jit
def ratio(raw_area: tl.tensor, a: Shape, b: Shape, SPEC: tl.constexpr) -> tl.tensor:
    """The overlap for an intersection area, or UNCERTAIN if the rounding error is too large.

    An area within the rounding error of 0, or of the smaller box's area, is set to that value.
    """
    extent = tl.maximum(a.span + b.span, tl.abs(b.x - a.x) + tl.abs(b.y - a.y))
    error = extent * (SPEC.error_factor * SPEC.roundoff) * tl.minimum(a.span, b.span)
    if SPEC.a_kind == POLY or SPEC.b_kind == POLY:
        error *= tl.sqrt((a.corners + b.corners) * 0.125)  # See `portable.shapes.error_factor`.
    smaller = tl.minimum(a.area, b.area)
    inter_area = tl.where(raw_area + error < smaller, raw_area, smaller)
    inter_area = tl.where(raw_area > error, inter_area, 0.0)
    if SPEC.mode == "iou":
        denominator = a.area + b.area - inter_area
    elif SPEC.mode == "iof":
        denominator = a.area
    else:
        denominator = smaller
    if SPEC.form == AXIS_ALIGNED and inter_area.dtype == tl.float32:
        value = tl.div_rn(
            inter_area, denominator
        )  # Triton's plain float32 division is approximate.
    else:
        value = inter_area / denominator
    value = tl.where(inter_area + error < denominator, value, 1.0)
    return tl.where(error < denominator * SPEC.tolerance, value, UNCERTAIN)


@triton.jit
def _rectangles(
    a: "Outline",
    b: "Outline",
    a_is_frame: tl.tensor,
    dx: tl.tensor,
    dy: tl.tensor,
    SPEC: tl.constexpr,
) -> tl.tensor:
    w, other_w = tl.where(a_is_frame, a.w, b.w), tl.where(a_is_frame, b.w, a.w)
    h, other_h = tl.where(a_is_frame, a.h, b.h), tl.where(a_is_frame, b.h, a.h)
    frame_cos, frame_sin = tl.where(a_is_frame, a.cos, b.cos), tl.where(a_is_frame, a.sin, b.sin)
    cos, sin = a.cos * b.cos + a.sin * b.sin, a.cos * b.sin - a.sin * b.cos
    sin, tiny = (
        tl.where(a_is_frame, sin, -sin),
        tl.full(dx.shape, SPEC.roundoff * SPEC.roundoff, dx.dtype),
    )
    tan = sin / tl.where(tl.abs(cos) < tiny, tiny, cos)
    cot = cos / tl.where(tl.abs(sin) < tiny, tiny, sin)
    x, y = dx * frame_cos + dy * frame_sin, dy * frame_cos - dx * frame_sin
    ux, uy, vx, vy = other_w * cos, other_w * sin, other_h * -sin, other_h * cos
    x0, y0, x1, y1 = x - (ux + vx), y - (uy + vy), x + (ux - vx), y + (uy - vy)
    x2, y2, x3, y3 = x + (ux + vx), y + (uy + vy), x - (ux - vx), y - (uy - vy)
    lengthwise = _edge_integral(x0, y0, x1, y1, tan, cot, w, h) + _edge_integral(
        x2, y2, x3, y3, tan, cot, w, h
    )
    crosswise = _edge_integral(x1, y1, x2, y2, -cot, -tan, w, h) + _edge_integral(
        x3, y3, x0, y0, -cot, -tan, w, h
    )
    return lengthwise + crosswise


@triton.jit
def _clamp(value: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    # On sm_90 `tl.clamp` about zero is one instruction in float32, and fails to compile in float64.
    if value.dtype == tl.float32:
        clamped = tl.clamp(value, low, high)
    else:
        clamped = tl.minimum(tl.maximum(value, low), high)
    return clamped


@triton.jit
def _edge_integral(
    x0: tl.tensor,
    y0: tl.tensor,
    x1: tl.tensor,
    y1: tl.tensor,
    slope: tl.tensor,
    inverse: tl.tensor,
    w: tl.tensor,
    h: tl.tensor,
) -> tl.tensor:
    ya, yb = _clamp(y0, -h, h), _clamp(y1, -h, h)
    xa = _clamp(x0 + (ya - y0) * inverse, -w, w)
    xb = _clamp(x1 + (yb - y1) * inverse, -w, w)
    step = _clamp(y0 + ((xa + xb) * 0.5 - x0) * slope, tl.minimum(ya, yb), tl.maximum(ya, yb))
    return xa * (step - ya) + xb * (yb - step)


@triton.jit
def _edge(
    shape: Shape,
    k: tl.tensor,
    dx: tl.tensor,
    dy: tl.tensor,
    CORNER: tl.constexpr,
    KIND: tl.constexpr,
    SPEC: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Edge k after shifting by (dx, dy): its start x and y, its end x, and its slope."""
    x, y = CORNER(shape.outline, k, KIND)
    end_x, end_y = CORNER(shape.outline, wrap(k + 1, shape.corners), KIND)
    x, y, end_x = x + dx, y + dy, end_x + dx
    run, rise = end_x - x, end_y + dy - y
    is_sloped = tl.abs(run) > tl.abs(rise) * (SPEC.roundoff * SPEC.roundoff)
    return x, y, end_x, tl.where(is_sloped, rise / run, 0.0)


@triton.jit
def _polygons(
    a: Shape, b: Shape, dx: tl.tensor, dy: tl.tensor, CORNER: tl.constexpr, SPEC: tl.constexpr
) -> tl.tensor:
    total = tl.full(dx.shape, 0, dx.dtype)
    for k in range(b.corners):
        bx, by, b_end, b_slope = _edge(b, k, dx, dy, CORNER, SPEC.b_kind, SPEC)
        b_left, b_right = tl.minimum(bx, b_end), tl.maximum(bx, b_end)
        part = tl.full(dx.shape, 0, dx.dtype)
        for i in range(a.corners):
            ax, ay, a_end, a_slope = _edge(a, i, 0.0, 0.0, CORNER, SPEC.a_kind, SPEC)
            left = tl.maximum(tl.minimum(ax, a_end), b_left)
            width = tl.minimum(tl.maximum(ax, a_end), b_right) - left
            first_gap = (ay - by) + ((left - ax) * a_slope - (left - bx) * b_slope)
            half_change = (a_slope - b_slope) * 0.5 * width
            middle = tl.abs(first_gap + half_change)
            larger = tl.maximum(middle, tl.abs(half_change))
            twice_area = tl.where(
                (width > 0) & (larger > 0), width * (larger + middle * middle / larger), 0.0
            )
            part += tl.where(a_end < ax, -twice_area, twice_area)
        total += tl.where(b_end < bx, -part, part)
    return tl.abs(total) * 0.25
