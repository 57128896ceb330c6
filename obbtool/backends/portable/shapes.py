"""Boxes prepared for a device: trigonometry, area and bounding box are computed once per box."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from obbtool.backends.portable.device import Device
from obbtool.core.arrays import Array, cast, dtype_name, is_tensor, namespace, to_numpy
from obbtool.core.boxes import RBOX, Boxes

LEFT, TOP, RIGHT, BOTTOM, AREA, SPAN, X, Y, OUTLINE = range(9)
"""The rows of `Shapes.fields`.

The bounding box is inverted (left > right) if the shape has no area. The span is half the
perimeter, which scales rounding errors. It is infinite if no result can be trusted. The rows from
OUTLINE on are relative to X and Y. They hold each corner's x and y, or the half sides, cosine and
sine.
"""
AXIS_ALIGNED, ROTATED, POLYGON = range(3)
"""How both sides are stored. Two different kinds of box are compared as polygons."""
UNCERTAIN = -1.0
"""A kernel's result for a pair that its precision cannot measure to the documented accuracy."""

NEAR_ZERO = 1e-4
"""Below this cutoff, float32 NMS uses the C++ core's overlaps, which are 0 for touching boxes."""


class Precision(NamedTuple):
    roundoff: float
    tolerance: float
    """The largest area error, relative to the denominator, that keeps the documented accuracy."""
    largest: float
    """Lengths from 1 / largest to largest multiply without overflow or underflow."""


PRECISIONS = {
    "float32": Precision(2.0**-24, 3e-5, 1e15),
    "float64": Precision(2.0**-53, 3e-10, 1e100),
}


@dataclass(frozen=True)
class Shapes:
    boxes: Array
    """The input boxes, unchanged and on their original device."""
    form: int
    fields: Array
    residues: Array | None
    """The rounding error of X and Y in float32. Adding it back keeps a pair's offset accurate."""

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def corners(self) -> int:
        return corners_of(int(self.boxes.shape[1]))

    @property
    def precision(self) -> Precision:
        return PRECISIONS[dtype_name(self.fields)]


def corners_of(width: int) -> int:
    return max(width // 2, 4)


def form_of(a_width: int, b_width: int) -> int:
    return {(4, 4): AXIS_ALIGNED, (5, 5): ROTATED}.get((a_width, b_width), POLYGON)


def error_factor(form: int, corners: int) -> float:
    """The factor in the error bound of an intersection area.

    The bound is this factor times the roundoff, the pair's extent and its shorter span. `corners`
    counts the corners of both shapes. The factor is 1.5 times that of the C++ kernels, for devices
    whose division is less exact.
    """
    return 0.0 if form == AXIS_ALIGNED else 6 * math.sqrt(corners / 8)


def prepare(boxes: Array, other: Array, device: Device) -> Shapes:
    """Prepare boxes for comparison with `other`, in float64: on the device if it supports it."""
    input_dtype = dtype_name(boxes)
    device_dtype = input_dtype if device.has_float64 else "float32"
    form = form_of(boxes.shape[1], other.shape[1])
    source = device.place(boxes) if device.has_float64 and is_tensor(boxes) else to_numpy(boxes)
    xp, precision = namespace(source), PRECISIONS[device_dtype]
    if form == AXIS_ALIGNED and input_dtype == device_dtype:
        # Use the input precision, as the intersection does, so nested boxes give exactly 1.
        width, height = source[:, 2] - source[:, 0], source[:, 3] - source[:, 1]
        bounds, has_area = list(source.T), (width > 0) & (height > 0)
        area, span, rest = width * height, width + height, bounds[:2]
    else:
        form = ROTATED if form == AXIS_ALIGNED else form
        describe = _rectangles if form == ROTATED else _polygons
        bounds, area, span, has_area, rest = describe(Boxes.by_width(cast(source, "float64")))
        bounds = _pad_bounds(bounds, precision)

    trusted = (span < precision.largest) & (area > precision.largest**-2)
    if input_dtype != device_dtype:  # An origin and its residue hold 48 bits together.
        trusted &= (abs(rest[0]) + abs(rest[1])) * precision.roundoff < span
    inverted = [math.inf, math.inf, -math.inf, -math.inf]
    bounds = [xp.where(has_area, side, empty) for side, empty in zip(bounds, inverted, strict=True)]
    precise_fields = xp.stack([*bounds, area, xp.where(trusted, span, math.inf), *rest])
    fields = cast(precise_fields, device_dtype)
    residues = (
        device.place(precise_fields[X : Y + 1] - fields[X : Y + 1])
        if input_dtype != device_dtype
        else None
    )
    return Shapes(boxes, form, device.place(fields), residues)


Description = tuple[list[Array], Array, Array, Array, list[Array]]
"""The bounding box, area and span; whether the area may be non-zero; and the fields from X on."""


def _rectangles(boxes: Boxes) -> Description:
    xp = namespace(boxes.numbers)
    x, y, width, height, angle = boxes.rectangles().T
    w, h, cos, sin = width / 2, height / 2, xp.cos(angle), xp.sin(angle)
    across, down = w * abs(cos) + h * abs(sin), w * abs(sin) + h * abs(cos)
    bounds = [x - across, y - down, x + across, y + down]
    return (
        bounds,
        width * height,
        width + height,
        (width > 0) & (height > 0),
        [x, y, w, h, cos, sin],
    )


def _polygons(source: Boxes) -> Description:
    xp, boxes = namespace(source.numbers), source.numbers
    x, y, (xs, ys) = boxes[:, 0], boxes[:, 1], source.kind.outline(boxes)
    next_xs, next_ys = xp.roll(xs, -1, 0), xp.roll(ys, -1, 0)
    span = (abs(next_xs - xs) + abs(next_ys - ys)).sum(0) / 2
    if source.kind is RBOX:
        area, has_area = boxes[:, 2] * boxes[:, 3], (boxes[:, 2] > 0) & (boxes[:, 3] > 0)
    else:
        area, has_area = abs((xs * next_ys - ys * next_xs).sum(0)) / 2, span > 0
        area = xp.where(area > 1e-12 * span * span, area, 0)  # A smaller area may be noise.
    bounds = [x + xp.amin(xs, 0), y + xp.amin(ys, 0), x + xp.amax(xs, 0), y + xp.amax(ys, 0)]
    corners = [row for pair in zip(xs, ys, strict=True) for row in pair]
    return bounds, area, span, has_area, [x, y, *corners]


def _pad_bounds(bounds: list[Array], precision: Precision) -> list[Array]:
    """Pad a bounding box so that it contains its shape after rounding, at any offset or size."""
    xp, limit = namespace(bounds[0]), precision.largest**2
    low, high = xp.stack(bounds[:2]), xp.stack(bounds[2:])
    margin = (abs(low) + abs(high)) * (4 * precision.roundoff) + 1 / limit
    return [*xp.clip(low - margin, None, limit), *xp.clip(high + margin, -limit, None)]
