"""Boxes made ready for a device: trigonometry, area and envelope are worked out once a box."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from obbtool.arrays import Array, cast, is_tensor, namespace, to_numpy, type_name
from obbtool.backends.portable.device import Device
from obbtool.boxes.kinds import HBOX, RBOX, Boxes

LEFT, TOP, RIGHT, BOTTOM, AREA, SPAN, X, Y, OUTLINE = range(9)
"""The rows of `Shapes.fields`.

The envelope holds the whole shape, and is inside out if that has no area. The span is half the
perimeter, which scales rounding errors; it is infinite where no result can be trusted. From OUTLINE
on, all is relative to X and Y: each corner's x and y, or the half sides, cosine and sine.
"""
UPRIGHT, ROTATED, POLYGON = range(3)
"""How both sides are stored. Two different kinds of box meet as polygons."""
DOUBTFUL = -1.0
"""What a kernel gives for a pair that its precision cannot measure to the promised accuracy."""


class Precision(NamedTuple):
    roundoff: float
    tolerance: float
    """The largest error in an area, as a share of the divisor, that keeps the promised accuracy."""
    largest: float
    """Lengths from 1 / largest to largest multiply without overflow or underflow."""


PRECISIONS = {
    "float32": Precision(2.0**-24, 3e-5, 1e15),
    "float64": Precision(2.0**-53, 3e-10, 1e100),
}


@dataclass(frozen=True)
class Shapes:
    boxes: Array
    """As they were given, and where."""
    form: int
    fields: Array
    residues: Array | None
    """What narrowing took from X and Y. With it, a pair keeps its own origin in float32."""

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def corners(self) -> int:
        return max(int(self.boxes.shape[1]) // 2, 4)

    @property
    def precision(self) -> Precision:
        return PRECISIONS[type_name(self.fields)]


def rounding_factor(a: Shapes, b: Shapes) -> float:
    """Times a pair's extent and shorter span, this bounds the error of its shared area.

    It is half as much again as the C++ kernels', for devices that divide less exactly.
    """
    if a.form == UPRIGHT:
        return 0
    return a.precision.roundoff * 6 * math.sqrt((a.corners + b.corners) / 8)


def prepare(boxes: Array, other: Array, device: Device) -> Shapes:
    """Make the boxes ready to meet the other side's. The work is in float64, wherever that is."""
    given = type_name(boxes)
    target = given if device.has_float64 else "float32"
    kinds = {Boxes.by_width(side).kind for side in (boxes, other)}
    source = device.place(boxes) if device.has_float64 and is_tensor(boxes) else to_numpy(boxes)
    xp, precision = namespace(source), PRECISIONS[target]
    if kinds == {HBOX} and given == target:
        # In their own precision, as the intersection will be: a box within another then gives 1.
        width, height = source[:, 2] - source[:, 0], source[:, 3] - source[:, 1]
        form, envelope, solid = UPRIGHT, list(source.T), (width > 0) & (height > 0)
        area, span, rest = width * height, width + height, envelope[:2]
    else:
        form = ROTATED if kinds in ({HBOX}, {RBOX}) else POLYGON
        describe = _rectangles if form == ROTATED else _polygons
        envelope, area, span, solid, rest = describe(Boxes.by_width(cast(source, "float64")))
        envelope = _padded(envelope, precision)

    trusted = (span < precision.largest) & (area > precision.largest**-2)
    if given != target:  # An origin and its residue hold 48 bits together.
        trusted &= (abs(rest[0]) + abs(rest[1])) * precision.roundoff < span
    inside_out = [math.inf, math.inf, -math.inf, -math.inf]
    envelope = [xp.where(solid, side, far) for side, far in zip(envelope, inside_out, strict=True)]
    wide = xp.stack([*envelope, area, xp.where(trusted, span, math.inf), *rest])
    fields = cast(wide, target)
    residues = device.place(wide[X : Y + 1] - fields[X : Y + 1]) if given != target else None
    return Shapes(boxes, form, device.place(fields), residues)


Description = tuple[list[Array], Array, Array, Array, list[Array]]
"""The envelope, area and span; whether there may be area; and the fields from X on."""


def _rectangles(boxes: Boxes) -> Description:
    xp = namespace(boxes.numbers)
    x, y, width, height, angle = boxes.rectangles().T
    w, h, cos, sin = width / 2, height / 2, xp.cos(angle), xp.sin(angle)
    across, down = w * abs(cos) + h * abs(sin), w * abs(sin) + h * abs(cos)
    envelope = [x - across, y - down, x + across, y + down]
    return (
        envelope,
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
        area = xp.where(area > 1e-12 * span * span, area, 0)  # The rest may be rounding alone.
    envelope = [x + xp.amin(xs, 0), y + xp.amin(ys, 0), x + xp.amax(xs, 0), y + xp.amax(ys, 0)]
    corners = [row for pair in zip(xs, ys, strict=True) for row in pair]
    return envelope, area, span, solid, [x, y, *corners]


def _padded(envelope: list[Array], precision: Precision) -> list[Array]:
    """An envelope that still holds its shape once it has been narrowed, however far or small."""
    xp, far = namespace(envelope[0]), precision.largest**2
    low, high = xp.stack(envelope[:2]), xp.stack(envelope[2:])
    margin = (abs(low) + abs(high)) * (4 * precision.roundoff) + 1 / far
    return [*xp.clip(low - margin, None, far), *xp.clip(high + margin, -far, None)]
