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
perimeter, which scales rounding errors; it is infinite where no result can be trusted. From OUTLINE
on, all is relative to X and Y: each corner's x and y, or the half sides, cosine and sine.
"""
UPRIGHT, ROTATED, POLYGON = range(3)
"""How both sides are stored. Two different kinds of box are compared as polygons."""
DOUBTFUL = -1.0
"""What a kernel gives for a pair that its precision cannot measure to the promised accuracy."""

NEAR_ZERO = 1e-4
"""Below this cutoff, NMS in float32 goes by the core's overlaps, which are 0 for a touch."""


class Precision(NamedTuple):
    roundoff: float
    tolerance: float
    """The largest area error, as a fraction of the divisor, that keeps the promised accuracy."""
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
    return {(4, 4): UPRIGHT, (5, 5): ROTATED}.get((a_width, b_width), POLYGON)


def roundings(form: int, corners: int) -> float:
    """Times the roundoff, a pair's extent and its shorter span, this bounds an area's error.

    `corners` are those of both shapes. It is 1.5 times the C++ kernels' factor, for devices that
    divide less exactly.
    """
    return 0.0 if form == UPRIGHT else 6 * math.sqrt(corners / 8)


def prepare(boxes: Array, other: Array, device: Device) -> Shapes:
    """Prepare boxes for comparison with `other`, in float64: on the device if it has that."""
    given = dtype_name(boxes)
    target = given if device.has_float64 else "float32"
    form = form_of(boxes.shape[1], other.shape[1])
    source = device.place(boxes) if device.has_float64 and is_tensor(boxes) else to_numpy(boxes)
    xp, precision = namespace(source), PRECISIONS[target]
    if form == UPRIGHT and given == target:
        # Use the input precision, as the intersection does, so a box inside another gives exactly
        # 1.
        width, height = source[:, 2] - source[:, 0], source[:, 3] - source[:, 1]
        bounds, solid = list(source.T), (width > 0) & (height > 0)
        area, span, rest = width * height, width + height, bounds[:2]
    else:
        form = ROTATED if form == UPRIGHT else form
        describe = _rectangles if form == ROTATED else _polygons
        bounds, area, span, solid, rest = describe(Boxes.by_width(cast(source, "float64")))
        bounds = _padded(bounds, precision)

    trusted = (span < precision.largest) & (area > precision.largest**-2)
    if given != target:  # An origin and its residue hold 48 bits together.
        trusted &= (abs(rest[0]) + abs(rest[1])) * precision.roundoff < span
    inverted = [math.inf, math.inf, -math.inf, -math.inf]
    bounds = [xp.where(solid, side, far) for side, far in zip(bounds, inverted, strict=True)]
    wide = xp.stack([*bounds, area, xp.where(trusted, span, math.inf), *rest])
    fields = cast(wide, target)
    residues = device.place(wide[X : Y + 1] - fields[X : Y + 1]) if given != target else None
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


def _polygons(given: Boxes) -> Description:
    xp, boxes = namespace(given.numbers), given.numbers
    x, y, (xs, ys) = boxes[:, 0], boxes[:, 1], given.kind.outline(boxes)
    next_xs, next_ys = xp.roll(xs, -1, 0), xp.roll(ys, -1, 0)
    span = (abs(next_xs - xs) + abs(next_ys - ys)).sum(0) / 2
    if given.kind is RBOX:
        area, solid = boxes[:, 2] * boxes[:, 3], (boxes[:, 2] > 0) & (boxes[:, 3] > 0)
    else:
        area, solid = abs((xs * next_ys - ys * next_xs).sum(0)) / 2, span > 0
        area = xp.where(area > 1e-12 * span * span, area, 0)  # Less may be rounding error.
    bounds = [x + xp.amin(xs, 0), y + xp.amin(ys, 0), x + xp.amax(xs, 0), y + xp.amax(ys, 0)]
    corners = [row for pair in zip(xs, ys, strict=True) for row in pair]
    return bounds, area, span, solid, [x, y, *corners]


def _padded(bounds: list[Array], precision: Precision) -> list[Array]:
    """Pad a bounding box so that it contains its shape after rounding, at any offset or size."""
    xp, far = namespace(bounds[0]), precision.largest**2
    low, high = xp.stack(bounds[:2]), xp.stack(bounds[2:])
    margin = (abs(low) + abs(high)) * (4 * precision.roundoff) + 1 / far
    return [*xp.clip(low - margin, None, far), *xp.clip(high + margin, -far, None)]
