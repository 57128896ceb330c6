"""Aligned overlaps and their gradients, computed directly from the input boxes.

Everything is in float64, because a launch costs more than the arithmetic. The gradients use the
method of `portable.gradients`.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels.boxes import (
    Box,
    corner,
    corner_columns,
    corner_signs,
    read,
    sign,
    size_of,
)
from obbtool.backends.cuda.kernels.common import HBOX, POLY, QUAD, RBOX, kernel, lanes, wrap
from obbtool.backends.cuda.kernels.high_precision import precise_overlap


class Pair(NamedTuple):
    scale: tl.tensor
    """The factor that scales the pair to unit size."""
    tolerance: tl.tensor
    """At unit size, a corner closer than this to an edge's line counts as on it."""
    has_gradient: tl.tensor
    """Whether the gradients may be non-zero."""
    in_range: tl.tensor


@kernel
def aligned(
    a_boxes: tl.tensor,
    b_boxes: tl.tensor,
    a_width: tl.int32,
    b_width: tl.int32,
    count: tl.int64,
    out: tl.tensor,
    grad_a: tl.tensor,
    grad_b: tl.tensor,
    SPEC: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Compute aligned overlaps. `grad_a` and `grad_b` are None if they are not needed."""
    k, in_range = lanes(tl.program_id(0), count, BLOCK)
    a, b = read(a_boxes, k, a_width, SPEC.a_kind), read(b_boxes, k, b_width, SPEC.b_kind)
    values = precise_overlap(a, b, in_range, SPEC, SNAP_TO_ZERO=True)
    tl.store(out + k, values, mask=in_range)

    if grad_a is not None or grad_b is not None:
        value, size = values.to(tl.float64), size_of(a, SPEC.a_kind)
        scale = 1 / tl.maximum(size, size_of(b, SPEC.b_kind))
        area_a = _signed_area(a, scale, SPEC.a_kind)
        area_b = _signed_area(b, scale, SPEC.b_kind)
        distance = tl.maximum(tl.abs(a.x), tl.abs(a.y)) * scale
        tolerance = 32 * (distance * 2.0**-53 + SPEC.roundoff)
        # The fraction of each box's area that is in the denominator.
        if SPEC.mode == "iou":
            fraction_a, fraction_b, gain = 1, 1, 1 + value
        elif SPEC.mode == "iof":
            fraction_a, fraction_b, gain = 1, 0, 1
        else:
            fraction_a = (1 + sign(tl.abs(area_b) - tl.abs(area_a))) * 0.5
            fraction_b, gain = 1 - fraction_a, 1
        denominator = (fraction_a * tl.abs(area_a) + fraction_b * tl.abs(area_b)) / gain
        unit, has_gradient = scale / denominator, (value > 0) & (denominator > 0)
        grad_inter, pair = (
            gain * unit * sign(area_a) * sign(area_b),
            Pair(scale, tolerance, has_gradient, in_range),
        )
        if grad_a is not None:
            grad_area = -value * fraction_a * unit * sign(area_a)
            _store_gradients(
                grad_a + k * a.width, a, b, grad_inter, grad_area, pair, SPEC.a_kind, SPEC.b_kind
            )
        if grad_b is not None:
            grad_area = -value * fraction_b * unit * sign(area_b)
            _store_gradients(
                grad_b + k * b.width, b, a, grad_inter, grad_area, pair, SPEC.b_kind, SPEC.a_kind
            )


@triton.jit
def _signed_area(box: Box, scale: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    twice_area = tl.zeros_like(scale)
    for k in range(box.corners):
        x, y = corner(box, k, KIND)
        end_x, end_y = corner(box, wrap(k + 1, box.corners), KIND)
        twice_area += (x * scale) * (end_y * scale) - (y * scale) * (end_x * scale)
    return twice_area * 0.5


@triton.jit
def _store_gradients(
    out: tl.tensor,
    box: Box,
    other: Box,
    grad_inter: tl.tensor,
    grad_area: tl.tensor,
    pair: Pair,
    KIND: tl.constexpr,
    OTHER_KIND: tl.constexpr,
) -> None:
    """Store the gradient of `box`. The loop starts at the last edge, which affects corner 0."""
    scale, tolerance, has_gradient, in_range = (
        pair.scale,
        pair.tolerance,
        pair.has_gradient,
        pair.in_range,
    )
    zero = tl.zeros_like(scale)
    carried_x, carried_y, s0, s1, s2, s3, s4 = zero, zero, zero, zero, zero, zero, zero
    for step in range(box.corners + 1):
        k = wrap(step + box.corners - 1, box.corners)
        x, y = corner(box, k, KIND)
        end_x, end_y = corner(box, wrap(step, box.corners), KIND)
        run, rise = (end_x - x) * scale, (end_y - y) * scale
        start_x, start_y = (box.x - other.x) + x, (box.y - other.y) + y
        start_weight, end_weight = _part_inside(
            start_x, start_y, run, rise, other, scale, tolerance, OTHER_KIND
        )
        start_weight, end_weight = (
            grad_inter * start_weight + grad_area / 2,
            grad_inter * end_weight + grad_area / 2,
        )
        contributes = has_gradient & (step > 0)
        grad_x = tl.where(contributes, carried_x + rise * start_weight, 0.0)
        grad_y = tl.where(contributes, carried_y - run * start_weight, 0.0)
        carried_x, carried_y = rise * end_weight, -run * end_weight
        along, across = corner_signs(k)
        if KIND == RBOX:
            s0, s1 = s0 + grad_x, s1 + grad_y
            s2 += (box.cos * grad_x + box.sin * grad_y) * along / 2
            s3 += (box.cos * grad_y - box.sin * grad_x) * across / 2
            s4 += x * grad_y - y * grad_x
        elif KIND == HBOX:
            s0, s2 = s0 + grad_x * (1 - along) / 2, s2 + grad_x * (1 + along) / 2
            s1, s3 = s1 + grad_y * (1 - across) / 2, s3 + grad_y * (1 + across) / 2
        else:
            x_column, y_column = corner_columns(box, k, KIND)
            tl.store(out + x_column, grad_x.to(out.dtype.element_ty), mask=in_range & (step > 0))
            tl.store(out + y_column, grad_y.to(out.dtype.element_ty), mask=in_range & (step > 0))
    if KIND != QUAD and KIND != POLY:
        sums = s0, s1, s2, s3, s4
        for column in tl.static_range(KIND):
            gradient = tl.where(has_gradient, sums[column], 0.0)
            tl.store(out + column, gradient.to(out.dtype.element_ty), mask=in_range)


@triton.jit
def _part_inside(
    x: tl.tensor,
    y: tl.tensor,
    run: tl.tensor,
    rise: tl.tensor,
    other: Box,
    scale: tl.tensor,
    tolerance: tl.tensor,
    KIND: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The part of an edge from (x, y) that is inside `other`, divided between its two ends."""
    square, zero = run * run + rise * rise, tl.zeros_like(scale)
    start_weight, end_weight, last_across, last_along = zero, zero, zero, zero
    for step in range(other.corners + 1):
        corner_x, corner_y = corner(other, wrap(step, other.corners), KIND)
        dx, dy = (corner_x - x) * scale, (corner_y - y) * scale
        across, along = run * dy - rise * dx, run * dx + rise * dy
        across = tl.where(across * across > tolerance * tolerance * square, across, 0.0)
        entering = tl.where(step > 0, sign(last_across) - sign(across), 0)
        at = (along * last_across - last_along * across) / ((last_across - across) * square)
        at = tl.minimum(tl.maximum(tl.where(entering != 0, at, 0.0), 0.0), 1.0)
        start_weight += entering * (1 - at) * (1 - at) / 4
        end_weight += entering * (1 - at * at) / 4
        last_across, last_along = across, along
    return start_weight, end_weight
