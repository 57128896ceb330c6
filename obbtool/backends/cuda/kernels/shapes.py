"""Boxes made ready for comparing, as `portable.shapes` has them: in registers, or as its fields."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels.boxes import Box, corner, is_bad
from obbtool.backends.cuda.kernels.common import RBOX, ROTATED, UPRIGHT, nan_like
from obbtool.backends.portable import shapes

LEFT, TOP, RIGHT, BOTTOM, AREA, SPAN, X, Y, OUTLINE = map(tl.constexpr, range(shapes.OUTLINE + 1))


class Bounds(NamedTuple):
    left: tl.tensor
    top: tl.tensor
    right: tl.tensor
    bottom: tl.tensor


class Shape(NamedTuple):
    bounds: Bounds
    area: tl.tensor
    """NaN for a bad box, as are its bounds."""
    span: tl.tensor
    x: tl.tensor
    y: tl.tensor
    corners: tl.tensor
    outline: Any
    """A `Box`, or what was stored of one: it has `w`, `h`, `cos` and `sin`, or gives corners."""


class StoredRectangle(NamedTuple):
    w: tl.tensor
    h: tl.tensor
    cos: tl.tensor
    sin: tl.tensor


class StoredPolygon(NamedTuple):
    first: tl.tensor
    count: tl.tensor


@triton.jit
def bounds_intersect(a: Bounds, b: Bounds) -> tl.tensor:
    return (a.left < b.right) & (b.left < a.right) & (a.top < b.bottom) & (b.top < a.bottom)


@triton.jit
def describe(box: Box, KIND: tl.constexpr, Q: tl.constexpr) -> Shape:
    """In float64, with bounds that hold in Q's precision. Upright boxes are in that precision."""
    if Q.form == UPRIGHT:
        x, y = tl.load(box.numbers), tl.load(box.numbers + 1)
        left, top, right, bottom = x, y, tl.load(box.numbers + 2), tl.load(box.numbers + 3)
        area, span = (right - x) * (bottom - y), (right - x) + (bottom - y)
        is_solid = (x < right) & (y < bottom)
    else:
        x, y = box.x, box.y
        if Q.form == ROTATED:
            right = box.w * tl.abs(box.cos) + box.h * tl.abs(box.sin)
            bottom = box.w * tl.abs(box.sin) + box.h * tl.abs(box.cos)
            left, top, span = -right, -bottom, 2 * (box.w + box.h)
        else:
            left, top, right, bottom, area, span = _walk(box, KIND)
            area, is_solid = tl.where(area > span * span * 1e-12, area, 0.0), span > 0
        if KIND == RBOX:
            area, is_solid = 4 * box.w * box.h, (box.w > 0) & (box.h > 0)
        left, right = _padded(x + left, x + right, Q)
        top, bottom = _padded(y + top, y + bottom, Q)

    is_trusted = (span < Q.largest) & (area > 1 / (Q.largest * Q.largest))
    is_wrong, far = is_bad(box.numbers, box.width, KIND), tl.full(x.shape, float("inf"), x.dtype)
    is_solid &= ~is_wrong
    nowhere = tl.where(is_wrong, nan_like(far), far)
    bounds = Bounds(
        tl.where(is_solid, left, nowhere),
        tl.where(is_solid, top, nowhere),
        tl.where(is_solid, right, -nowhere),
        tl.where(is_solid, bottom, -nowhere),
    )
    area = tl.where(is_wrong, nan_like(area), tl.where(is_trusted, area, 0.0))
    return Shape(bounds, area, tl.where(is_trusted, span, far), x, y, box.corners, box)


@triton.jit
def _walk(box: Box, KIND: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The bounds, the area and the span."""
    last_x, last_y = corner(box, box.corners - 1, KIND)
    left, top, right, bottom = last_x, last_y, last_x, last_y
    area, span = tl.zeros_like(last_x), tl.zeros_like(last_x)
    for k in range(box.corners):
        x, y = corner(box, k, KIND)
        left, right = tl.minimum(left, x), tl.maximum(right, x)
        top, bottom = tl.minimum(top, y), tl.maximum(bottom, y)
        area += last_x * y - last_y * x
        span += tl.abs(x - last_x) + tl.abs(y - last_y)
        last_x, last_y = x, y
    return left, top, right, bottom, tl.abs(area) * 0.5, span * 0.5


@triton.jit
def _padded(low: tl.tensor, high: tl.tensor, Q: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """So that the range holds its shape after rounding, at any offset or size."""
    far = tl.full(low.shape, Q.largest * Q.largest, tl.float64)
    margin = (tl.abs(low) + tl.abs(high)) * (4 * Q.roundoff) + 1 / (Q.largest * Q.largest)
    return tl.minimum(low - margin, far), tl.maximum(high + margin, -far)


@triton.jit
def store(
    fields: tl.tensor,
    count: tl.tensor,
    shape: Shape,
    exists: tl.tensor,
    KIND: tl.constexpr,
    Q: tl.constexpr,
) -> None:
    """`fields` points into an array with a row of `count` numbers for each field."""
    _store_two(fields + LEFT * count, count, shape.bounds.left, shape.bounds.top, exists)
    _store_two(fields + RIGHT * count, count, shape.bounds.right, shape.bounds.bottom, exists)
    _store_two(fields + AREA * count, count, shape.area, shape.span, exists)
    _store_two(fields + X * count, count, shape.x, shape.y, exists)
    box, outline = shape.outline, fields + OUTLINE * count
    if Q.form == ROTATED:
        _store_two(outline, count, box.w, box.h, exists)
        _store_two(outline + 2 * count, count, box.cos, box.sin, exists)
    elif Q.form != UPRIGHT:
        for k in range(box.corners):
            x, y = corner(box, k, KIND)
            _store_two(outline + 2 * k * count, count, x, y, exists)


@triton.jit
def _store_two(
    field: tl.tensor, count: tl.tensor, first: tl.tensor, second: tl.tensor, exists: tl.tensor
) -> None:
    tl.store(field, first.to(field.dtype.element_ty), mask=exists)
    tl.store(field + count, second.to(field.dtype.element_ty), mask=exists)


@triton.jit
def load_bounds(fields: tl.tensor, count: tl.tensor) -> Bounds:
    return Bounds(
        tl.load(fields + LEFT * count),
        tl.load(fields + TOP * count),
        tl.load(fields + RIGHT * count),
        tl.load(fields + BOTTOM * count),
    )


@triton.jit
def load(fields: tl.tensor, count: tl.tensor, corners: tl.tensor, Q: tl.constexpr) -> Shape:
    """A polygon's corners stay in memory. The compiler drops the loads that are not used."""
    first = fields + OUTLINE * count
    outline = _rectangle(first, count) if Q.form == ROTATED else StoredPolygon(first, count)
    area, span = tl.load(fields + AREA * count), tl.load(fields + SPAN * count)
    x, y = tl.load(fields + X * count), tl.load(fields + Y * count)
    return Shape(load_bounds(fields, count), area, span, x, y, corners, outline)


@triton.jit
def _rectangle(first: tl.tensor, count: tl.tensor) -> StoredRectangle:
    w, h = tl.load(first), tl.load(first + count)
    return StoredRectangle(w, h, tl.load(first + 2 * count), tl.load(first + 3 * count))


@triton.jit
def stored_corner(
    polygon: StoredPolygon, k: tl.tensor, KIND: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    x = polygon.first + 2 * k * polygon.count
    return tl.load(x), tl.load(x + polygon.count)
