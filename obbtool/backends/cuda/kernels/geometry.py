"""The overlap of two shapes. It follows `portable.geometry`, step for step."""

from typing import Any

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels.common import DOUBTFUL, POLY, ROTATED, UPRIGHT, wrap
from obbtool.backends.cuda.kernels.shapes import Shape

Outline = Any
"""That of a `Shape`. Annotations quote this name, since Triton would look it up as a value."""


@triton.jit
def overlap(a: Shape, b: Shape, CORNER: tl.constexpr, Q: tl.constexpr) -> tl.tensor:
    """The overlap of each pair, or DOUBTFUL where this precision cannot measure it accurately.

    It holds only where their bounds intersect. `a` and `b` broadcast. `CORNER` is the function that
    gives the corners of their outlines.
    """
    return ratio(intersection(a, b, CORNER, Q), a, b, Q)


@triton.jit
def intersection(a: Shape, b: Shape, CORNER: tl.constexpr, Q: tl.constexpr) -> tl.tensor:
    dx, dy = b.x - a.x, b.y - a.y
    if Q.form == UPRIGHT:
        p, q = a.bounds, b.bounds
        across = tl.minimum(p.right, q.right) - tl.maximum(p.left, q.left)
        measured = across * (tl.minimum(p.bottom, q.bottom) - tl.maximum(p.top, q.top))
    elif Q.form == ROTATED:
        measured = _rectangles(a.outline, b.outline, a.span <= b.span, dx, dy, Q)
    else:
        measured = _polygons(a, b, dx, dy, CORNER, Q)
    return measured


@triton.jit
def ratio(measured: tl.tensor, a: Shape, b: Shape, Q: tl.constexpr) -> tl.tensor:
    """An intersection within Q's rounding error of 0, or of the smaller area, is set to that."""
    extent = tl.maximum(a.span + b.span, tl.abs(b.x - a.x) + tl.abs(b.y - a.y))
    error = extent * (Q.roundings * Q.roundoff) * tl.minimum(a.span, b.span)
    if Q.a_kind == POLY or Q.b_kind == POLY:
        error *= tl.sqrt((a.corners + b.corners) * 0.125)  # As `portable.shapes.roundings` does.
    smaller = tl.minimum(a.area, b.area)
    shared = tl.where(measured + error < smaller, measured, smaller)
    shared = tl.where(measured > error, shared, 0.0)
    if Q.mode == "iou":
        whole = a.area + b.area - shared
    elif Q.mode == "iof":
        whole = a.area
    else:
        whole = smaller
    if Q.form == UPRIGHT and shared.dtype == tl.float32:
        value = tl.div_rn(shared, whole)  # Triton's plain float32 division is approximate.
    else:
        value = shared / whole
    value = tl.where(shared + error < whole, value, 1.0)
    return tl.where(error < whole * Q.tolerance, value, DOUBTFUL)


@triton.jit
def _rectangles(
    a: "Outline", b: "Outline", a_is_frame: tl.tensor, dx: tl.tensor, dy: tl.tensor, Q: tl.constexpr
) -> tl.tensor:
    w, other_w = tl.where(a_is_frame, a.w, b.w), tl.where(a_is_frame, b.w, a.w)
    h, other_h = tl.where(a_is_frame, a.h, b.h), tl.where(a_is_frame, b.h, a.h)
    frame_cos, frame_sin = tl.where(a_is_frame, a.cos, b.cos), tl.where(a_is_frame, a.sin, b.sin)
    cos, sin = a.cos * b.cos + a.sin * b.sin, a.cos * b.sin - a.sin * b.cos
    sin, tiny = (
        tl.where(a_is_frame, sin, -sin),
        tl.full(dx.shape, Q.roundoff * Q.roundoff, dx.dtype),
    )
    tan = sin / tl.where(tl.abs(cos) < tiny, tiny, cos)
    cot = cos / tl.where(tl.abs(sin) < tiny, tiny, sin)
    x, y = dx * frame_cos + dy * frame_sin, dy * frame_cos - dx * frame_sin
    ux, uy, vx, vy = other_w * cos, other_w * sin, other_h * -sin, other_h * cos
    x0, y0, x1, y1 = x - (ux + vx), y - (uy + vy), x + (ux - vx), y + (uy - vy)
    x2, y2, x3, y3 = x + (ux + vx), y + (uy + vy), x - (ux - vx), y - (uy - vy)
    lengthwise = _along(x0, y0, x1, y1, tan, cot, w, h) + _along(x2, y2, x3, y3, tan, cot, w, h)
    crosswise = _along(x1, y1, x2, y2, -cot, -tan, w, h) + _along(x3, y3, x0, y0, -cot, -tan, w, h)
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
def _along(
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
    Q: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Edge k after shifting by (dx, dy): its start x and y, its end x, and its slope."""
    x, y = CORNER(shape.outline, k, KIND)
    end_x, end_y = CORNER(shape.outline, wrap(k + 1, shape.corners), KIND)
    x, y, end_x = x + dx, y + dy, end_x + dx
    run, rise = end_x - x, end_y + dy - y
    is_sloped = tl.abs(run) > tl.abs(rise) * (Q.roundoff * Q.roundoff)
    return x, y, end_x, tl.where(is_sloped, rise / run, 0.0)


@triton.jit
def _polygons(
    a: Shape, b: Shape, dx: tl.tensor, dy: tl.tensor, CORNER: tl.constexpr, Q: tl.constexpr
) -> tl.tensor:
    total = tl.full(dx.shape, 0, dx.dtype)
    for k in range(b.corners):
        bx, by, b_end, b_slope = _edge(b, k, dx, dy, CORNER, Q.b_kind, Q)
        b_left, b_right = tl.minimum(bx, b_end), tl.maximum(bx, b_end)
        part = tl.full(dx.shape, 0, dx.dtype)
        for i in range(a.corners):
            ax, ay, a_end, a_slope = _edge(a, i, 0.0, 0.0, CORNER, Q.a_kind, Q)
            left = tl.maximum(tl.minimum(ax, a_end), b_left)
            width = tl.minimum(tl.maximum(ax, a_end), b_right) - left
            first_gap = (ay - by) + ((left - ax) * a_slope - (left - bx) * b_slope)
            swing = (a_slope - b_slope) * 0.5 * width
            middle = tl.abs(first_gap + swing)
            reach = tl.maximum(middle, tl.abs(swing))
            twice = tl.where(
                (width > 0) & (reach > 0), width * (reach + middle * middle / reach), 0.0
            )
            part += tl.where(a_end < ax, -twice, twice)
        total += tl.where(b_end < bx, -part, part)
    return tl.abs(total) * 0.25
