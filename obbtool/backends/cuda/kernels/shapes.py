"""Prepared boxes, either in registers or in memory with the fields of `portable.shapes`."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels.boxes import Box, corner, is_bad
from obbtool.backends.cuda.kernels.common import AXIS_ALIGNED, RBOX, ROTATED, nan_like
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
    """NaN for a bad box. Its bounds are NaN too."""
    span: tl.tensor
    x: tl.tensor
    y: tl.tensor
    corners: tl.tensor
    outline: Any
    """A `Box` or its stored form. It has `w`, `h`, `cos` and `sin`, or it provides corners."""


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
def prepare_shape(box: Box, KIND: tl.constexpr, SPEC: tl.constexpr) -> Shape:
    """Prepare a box in float64, with bounds that still contain it in SPEC's precision.

    Axis-aligned boxes are prepared directly in SPEC's precision.
    """
    if SPEC.form == AXIS_ALIGNED:
        x, y = tl.load(box.numbers), tl.load(box.numbers + 1)
        left, top, right, bottom = x, y, tl.load(box.numbers + 2), tl.load(box.numbers + 3)
        area, span = (right - x) * (bottom - y), (right - x) + (bottom - y)
        has_area = (x < right) & (y < bottom)
    else:
        x, y = box.x, box.y
        if SPEC.form == ROTATED:
            right = box.w * tl.abs(box.cos) + box.h * tl.abs(box.sin)
            bottom = box.w * tl.abs(box.sin) + box.h * tl.abs(box.cos)
            left, top, span = -right, -bottom, 2 * (box.w + box.h)
        else:
            left, top, right, bottom, area, span = _measure_outline(box, KIND)
            area, has_area = tl.where(area > span * span * 1e-12, area, 0.0), span > 0
        if KIND == RBOX:
            area, has_area = 4 * box.w * box.h, (box.w > 0) & (box.h > 0)
        left, right = _pad(x + left, x + right, SPEC)
        top, bottom = _pad(y + top, y + bottom, SPEC)

    is_trusted = (span < SPEC.largest) & (area > 1 / (SPEC.largest * SPEC.largest))
    is_invalid, infinity = (
        is_bad(box.numbers, box.width, KIND),
        tl.full(x.shape, float("inf"), x.dtype),
    )
    has_area &= ~is_invalid
    empty_bound = tl.where(is_invalid, nan_like(infinity), infinity)
    bounds = Bounds(
        tl.where(has_area, left, empty_bound),
        tl.where(has_area, top, empty_bound),
        tl.where(has_area, right, -empty_bound),
        tl.where(has_area, bottom, -empty_bound),
    )
    area = tl.where(is_invalid, nan_like(area), tl.where(is_trusted, area, 0.0))
    return Shape(bounds, area, tl.where(is_trusted, span, infinity), x, y, box.corners, box)


@triton.jit
def _measure_outline(box: Box, KIND: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The bounding box, the area and the span of a box's outline."""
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
def _pad(low: tl.tensor, high: tl.tensor, SPEC: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Pad a range so that it contains its shape after rounding, at any offset or size."""
    limit = tl.full(low.shape, SPEC.largest * SPEC.largest, tl.float64)
    margin = (tl.abs(low) + tl.abs(high)) * (4 * SPEC.roundoff) + 1 / (SPEC.largest * SPEC.largest)
    return tl.minimum(low - margin, limit), tl.maximum(high + margin, -limit)


@triton.jit
def store(
    fields: tl.tensor,
    count: tl.tensor,
    shape: Shape,
    in_range: tl.tensor,
    KIND: tl.constexpr,
    SPEC: tl.constexpr,
) -> None:
    """Store a shape. `fields` points into an array with a row of `count` numbers for each field."""
    _store_two(fields + LEFT * count, count, shape.bounds.left, shape.bounds.top, in_range)
    _store_two(fields + RIGHT * count, count, shape.bounds.right, shape.bounds.bottom, in_range)
    _store_two(fields + AREA * count, count, shape.area, shape.span, in_range)
    _store_two(fields + X * count, count, shape.x, shape.y, in_range)
    box, outline = shape.outline, fields + OUTLINE * count
    if SPEC.form == ROTATED:
        _store_two(outline, count, box.w, box.h, in_range)
        _store_two(outline + 2 * count, count, box.cos, box.sin, in_range)
    elif SPEC.form != AXIS_ALIGNED:
        for k in range(box.corners):
            x, y = corner(box, k, KIND)
            _store_two(outline + 2 * k * count, count, x, y, in_range)


@triton.jit
def _store_two(
    field: tl.tensor, count: tl.tensor, first: tl.tensor, second: tl.tensor, in_range: tl.tensor
) -> None:
    tl.store(field, first.to(field.dtype.element_ty), mask=in_range)
    tl.store(field + count, second.to(field.dtype.element_ty), mask=in_range)


@triton.jit
def load_bounds(fields: tl.tensor, count: tl.tensor) -> Bounds:
    return Bounds(
        tl.load(fields + LEFT * count),
        tl.load(fields + TOP * count),
        tl.load(fields + RIGHT * count),
        tl.load(fields + BOTTOM * count),
    )


@triton.jit
def load(fields: tl.tensor, count: tl.tensor, corners: tl.tensor, SPEC: tl.constexpr) -> Shape:
    """Load a shape. A polygon's corners stay in memory, and the compiler drops unused loads."""
    first = fields + OUTLINE * count
    outline = _rectangle(first, count) if SPEC.form == ROTATED else StoredPolygon(first, count)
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
