"""Angle conventions, the kinds of box, and `Boxes`, an array that knows its kind.

An rbox's width lies along (cos angle, sin angle). With y pointing down, the angle is clockwise:

    +------> x
    |  `-.   ) angle, in radians
    v     `-. width
    y

A kind's methods take [N, width] NumPy arrays or torch tensors. To add a kind, subclass `BoxKind`
and list an instance in `KINDS`.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from obbtool.core.affine import Affine
from obbtool.core.arrays import (
    Array,
    Floats,
    Rows,
    cast,
    dtype_name,
    is_tensor,
    namespace,
    needs_gradient,
    take_rows,
    to_device_of,
    to_float64,
    to_numpy,
)
from obbtool.core.errors import ObbError, cli_or_python, one_of
from obbtool.core.polygons import (
    align_polygons,
    min_area_rectangles,
    pad_corners,
    signed_areas,
    untangle_quads,
)

ANGLE_UNITS = {"rad-cw": 1.0, "rad-ccw": -1.0, "deg-cw": math.pi / 180, "deg-ccw": -math.pi / 180}
"""One unit of each convention, in clockwise radians, which obbtool uses internally."""
ANGLE_ALIASES = {
    "cvat": "deg-cw",
    "detectron2": "deg-ccw",
    "mmcv": "rad-cw",
    "mmrotate": "rad-cw",
    "opencv": "deg-cw",
    "torchvision": "deg-ccw",
    "ultralytics": "rad-cw",
}
"""The convention that each tool uses."""
FULL_TURN = 6.2832
"""2π, rounded up as files print it."""
ANGLE_RANGES = {"oc": 0.0, "le90": -math.pi / 2, "le135": -math.pi / 4}
"""The lower limit of each range of angles."""


def radians_per_unit(convention: str) -> float:
    """Return one unit of a convention in clockwise radians. A tool's name is accepted too."""
    one_of("angle convention", convention, [*ANGLE_UNITS, *ANGLE_ALIASES])
    return ANGLE_UNITS[ANGLE_ALIASES.get(convention, convention)]


def to_angle_range(rboxes: Array, name: str) -> Array:
    """Rewrite rboxes so that their angles lie in the named range. The shapes do not change.

    For "oc", angles are in (0, π/2]. For "le90" and "le135", the longer side becomes the width.

    >>> to_angle_range(np.array([[0.0, 0, 2, 8, 0]]), "le90").round(3)
    array([[ 0.   ,  0.   ,  8.   ,  2.   , -1.571]])
    """
    xp, angles, quarter = namespace(rboxes), to_float64(rboxes[:, 4]), math.pi / 2
    if name == "oc":
        quarter_turns = xp.ceil(angles / quarter) - 1
        low, high = float(xp.finfo(rboxes.dtype).tiny), quarter
    else:
        swaps, low = cast(rboxes[:, 2] < rboxes[:, 3], angles.dtype), ANGLE_RANGES[name]
        quarter_turns = 2 * xp.floor((angles - swaps * quarter - low) / math.pi) + swaps
        high = math.nextafter(low + math.pi, 0)
    sides = xp.where((quarter_turns % 2 == 1)[:, None], rboxes[:, [3, 2]], rboxes[:, 2:4])
    new_angles = cast(xp.clip(angles - quarter_turns * quarter, low, high), rboxes.dtype)
    return xp.column_stack([rboxes[:, :2], sides, new_angles])


def _align_rboxes(references: Floats, rboxes: Floats) -> Floats:
    """Rewrite each rbox so that its corners are nearest to those of its reference box.

    The same rectangle can be written in four ways, whose angles are a quarter turn apart.
    """

    def rewrite(sides: list[int], turn: float) -> tuple[Floats, Floats]:
        gap = rboxes[:, 4] + turn - references[:, 4]
        gap -= math.pi * np.rint(gap / math.pi)
        nearness = np.sum(rboxes[:, sides] * references[:, 2:4], axis=1) * np.cos(gap)
        return np.column_stack([rboxes[:, :2], rboxes[:, sides], references[:, 4] + gap]), nearness

    unswapped, unswapped_nearness = rewrite([2, 3], 0)
    swapped, swapped_nearness = rewrite([3, 2], math.pi / 2)
    return np.where((swapped_nearness > unswapped_nearness)[:, None], swapped, unswapped)


MAX_CORNERS = 1024


class BoxKind:
    """How a row of numbers describes a shape. The base class treats the numbers as corners."""

    name: str
    """The kind's name, which is also the key that holds such a box in a record."""
    widths: Sequence[int]
    """How many numbers a box may have."""
    layout: str
    """A description of the numbers, for messages."""
    fields: tuple[str, ...] = ()
    """Each number's column in a table such as CSV. If empty, one column holds the whole list."""
    angle_column: int | None = None
    is_rectangle = False
    is_3d = False
    """For a 3D box, `corners`, `area` and `rectangle` describe its footprint."""

    def corners(self, numbers: Array) -> Array:
        """Return a row of x, y corners for each box."""
        return numbers

    def outline(self, numbers: Array) -> tuple[Array, Array]:
        """Return the corners' x and y as [corners, N], relative to each box's first two numbers."""
        points = self.corners(numbers).T
        return points[0::2] - points[0], points[1::2] - points[1]

    def area(self, numbers: Array) -> Array:
        return abs(signed_areas(untangle_quads(numbers)))

    def sides(self, numbers: Array) -> tuple[Array, ...]:
        """Return the side lengths that the numbers specify. They must not be negative."""
        return ()

    def with_positive_sides(self, numbers: Array) -> Array:
        return numbers

    def rectangle(self, numbers: Array) -> Array:
        """Return the minimum-area rectangle around each box, as an rbox."""
        if needs_gradient(numbers):
            raise ObbError(
                f"the minimum-area rectangle of a {self.name} has no gradient. Give rboxes, or "
                "detach the tensor."
            )
        fitted = min_area_rectangles(to_numpy(numbers))
        return to_device_of(fitted.astype(dtype_name(numbers), copy=False), numbers)

    def enclosing(self, boxes: "Boxes") -> Array:
        """Return the numbers of a box of this kind around each box of another kind."""
        return boxes.corners()

    def transform(self, numbers: Array, affine: Affine) -> "Boxes":
        """Transform the boxes. They become quads if this kind cannot describe the result."""
        return Boxes(affine.move(numbers), self)

    def align_to(self, references: Floats, numbers: Floats) -> Floats:
        """Rewrite each box with the numbers nearest to its reference, so both can be averaged."""
        return align_polygons(references, numbers)

    def for_backend(self, numbers: Array) -> Array:
        """Return the boxes in a layout that backends take: 4, 5, or at least 8 numbers."""
        return numbers

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        """Pickle by name, because kinds are compared by identity."""
        return self.name.upper()


class _HBox(BoxKind):
    name, widths, layout = "hbox", (4,), "4 numbers (x1, y1, x2, y2)"
    fields = ("xmin", "ymin", "xmax", "ymax")
    is_rectangle = True

    def corners(self, numbers: Array) -> Array:
        # Indexing with a list of columns would copy the list to the GPU, and wait for that.
        left, top, right, bottom = numbers.T
        return namespace(numbers).stack([left, top, right, top, right, bottom, left, bottom], 1)

    def area(self, numbers: Array) -> Array:
        width, height = self.sides(numbers)
        return width * height

    def sides(self, numbers: Array) -> tuple[Array, ...]:
        return numbers[:, 2] - numbers[:, 0], numbers[:, 3] - numbers[:, 1]

    def with_positive_sides(self, numbers: Array) -> Array:
        xp, first, second = namespace(numbers), numbers[:, :2], numbers[:, 2:]
        return xp.hstack([xp.minimum(first, second), xp.maximum(first, second)])

    def rectangle(self, numbers: Array) -> Array:
        xp, centres = namespace(numbers), (numbers[:, :2] + numbers[:, 2:]) / 2
        return xp.column_stack([centres, *self.sides(numbers), xp.zeros_like(numbers[:, 0])])

    def enclosing(self, boxes: "Boxes") -> Array:
        xp = namespace(boxes.numbers)
        if boxes.kind is self:
            return self.with_positive_sides(boxes.numbers)
        if boxes.kind.is_rectangle:
            x, y, width, height, angle = boxes.rectangles().T
            w, h, cos, sin = width / 2, height / 2, xp.cos(angle), xp.sin(angle)
            dx, dy = abs(w * cos) + abs(h * sin), abs(w * sin) + abs(h * cos)
            return xp.stack([x - dx, y - dy, x + dx, y + dy], 1)
        corners = boxes.corners()
        xs, ys = corners[:, 0::2], corners[:, 1::2]
        if xp is np and xs.shape[1] == 4:  # NumPy is ten times slower along a short axis.
            return np.column_stack(
                [
                    reduce(extreme, axis.T)
                    for extreme in (np.minimum, np.maximum)
                    for axis in (xs, ys)
                ]
            )
        if xp is np:
            xs, ys = np.asfortranarray(xs), np.asfortranarray(ys)
        return xp.column_stack([xp.amin(xs, 1), xp.amin(ys, 1), xp.amax(xs, 1), xp.amax(ys, 1)])

    def transform(self, numbers: Array, affine: Affine) -> "Boxes":
        if not affine.keeps_axes():
            return QUAD.transform(self.corners(numbers), affine)
        return Boxes(self.with_positive_sides(affine.move(numbers)), self)

    def align_to(self, references: Floats, numbers: Floats) -> Floats:
        return numbers


class _RBox(BoxKind):
    name, widths, layout = "rbox", (5,), "5 numbers (cx, cy, w, h, angle)"
    fields = ("cx", "cy", "w", "h", "angle")
    angle_column, is_rectangle = 4, True

    def corners(self, numbers: Array) -> Array:
        rboxes = to_float64(numbers)
        xs, ys = self.outline(rboxes)
        sides = (rboxes[:, 0], xs), (rboxes[:, 1], ys)
        columns = [centre + offsets[k] for k in range(4) for centre, offsets in sides]
        return namespace(numbers).stack(columns, 1)

    def outline(self, numbers: Array) -> tuple[Array, Array]:
        xp, w, h = namespace(numbers), numbers[:, 2] / 2, numbers[:, 3] / 2
        cos, sin = xp.cos(numbers[:, 4]), xp.sin(numbers[:, 4])
        ux, uy, vx, vy = w * cos, w * sin, -h * sin, h * cos
        xs, ys = (xp.stack([-u - v, u - v, u + v, v - u]) for u, v in ((ux, vx), (uy, vy)))
        return xs, ys

    def area(self, numbers: Array) -> Array:
        return numbers[:, 2] * numbers[:, 3]

    def sides(self, numbers: Array) -> tuple[Array, ...]:
        return numbers[:, 2], numbers[:, 3]

    def with_positive_sides(self, numbers: Array) -> Array:
        return namespace(numbers).hstack([numbers[:, :2], abs(numbers[:, 2:4]), numbers[:, 4:]])

    def rectangle(self, numbers: Array) -> Array:
        return numbers

    def enclosing(self, boxes: "Boxes") -> Array:
        rectangles = boxes.rectangles()
        return rectangles if boxes.kind.is_rectangle else to_angle_range(rectangles, "le90")

    def transform(self, numbers: Array, affine: Affine) -> "Boxes":
        if not affine.keeps_angles():
            return QUAD.transform(self.corners(numbers), affine)
        sides = map(affine.scale, self.sides(numbers))
        columns = [affine.move(numbers[:, :2]), *sides, affine.rotate(numbers[:, 4])]
        return Boxes(namespace(numbers).column_stack(columns), self)

    def align_to(self, references: Floats, numbers: Floats) -> Floats:
        return _align_rboxes(references, numbers)


class _Quad(BoxKind):
    name, widths, layout = "quad", (8,), "8 numbers (x, y of four corners)"
    fields = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")

    def enclosing(self, boxes: "Boxes") -> Array:
        corners = boxes.corners()
        return (
            pad_corners(corners, 8)
            if corners.shape[1] <= 8
            else RBOX.corners(RBOX.enclosing(boxes))
        )


class _Poly(BoxKind):
    name, widths = "poly", range(6, 2 * MAX_CORNERS + 1, 2)
    layout = f"6 to {2 * MAX_CORNERS} numbers (a pair of x, y for each corner)"

    def for_backend(self, numbers: Array) -> Array:
        return pad_corners(numbers, 8)


class _Box3d(BoxKind):
    """An rbox on the ground, with a height. The z axis points up, and z is the box's centre."""

    name, widths, layout = "box3d", (7,), "7 numbers (x, y, z, l, w, h, yaw)"
    fields = ("x", "y", "z", "l", "w", "h", "yaw")
    angle_column, is_rectangle, is_3d = 6, True, True

    def corners(self, numbers: Array) -> Array:
        return RBOX.corners(self.rectangle(numbers))

    def area(self, numbers: Array) -> Array:
        return numbers[:, 3] * numbers[:, 4]

    def sides(self, numbers: Array) -> tuple[Array, ...]:
        return numbers[:, 3], numbers[:, 4], numbers[:, 5]

    def with_positive_sides(self, numbers: Array) -> Array:
        return namespace(numbers).hstack([numbers[:, :3], abs(numbers[:, 3:6]), numbers[:, 6:]])

    def rectangle(self, numbers: Array) -> Array:
        return namespace(numbers).hstack([numbers[:, :2], numbers[:, 3:5], numbers[:, 6:]])

    def with_footprint(self, numbers: Array, rboxes: Array) -> Array:
        columns = rboxes[:, :2], numbers[:, 2:3], rboxes[:, 2:4], numbers[:, 5:6], rboxes[:, 4:]
        return namespace(numbers).hstack(columns)

    def enclosing(self, boxes: "Boxes") -> Array:
        if len(boxes):
            raise ObbError(
                f"a box3d needs a z coordinate and a height, which boxes of the kind {boxes.kind} "
                "do not have."
            )
        return boxes.numbers.reshape(0, 7)

    def transform(self, numbers: Array, affine: Affine) -> "Boxes":
        if not affine.keeps_angles():
            raise ObbError(
                "this transform would shear the 3D boxes, so they would no longer be rectangular. "
                f"{footprint_advice()}"
            )
        moved = RBOX.transform(self.rectangle(numbers), affine)
        return Boxes(self.with_footprint(numbers, moved.numbers), self)

    def align_to(self, references: Floats, numbers: Floats) -> Floats:
        return np.asarray(
            self.with_footprint(numbers, _align_rboxes(*map(self.rectangle, (references, numbers))))
        )

    def for_backend(self, numbers: Array) -> Array:
        return self.rectangle(numbers)


def footprint_advice() -> str:
    """Return the remedy for an error about 3D boxes that cannot be used."""
    command = cli_or_python(
        command_line="obbtool convert --to-box rbox", python='obbtool.convert(..., "rbox")'
    )
    return f"To get 2D boxes (the footprints, as seen from above), use `{command}`."


HBOX, RBOX, QUAD, POLY, BOX3D = _HBox(), _RBox(), _Quad(), _Poly(), _Box3d()
KINDS: dict[str, BoxKind] = {kind.name: kind for kind in (HBOX, RBOX, QUAD, POLY, BOX3D)}
_KINDS_BY_WIDTH: dict[int, BoxKind] = {4: HBOX, 5: RBOX, 8: QUAD}
WIDTHS_2D = frozenset([*_KINDS_BY_WIDTH, *POLY.widths[1:]])
"""The widths that have a `default_kind`. Backends take such boxes without conversion."""


def default_kind(width: int) -> BoxKind | None:
    """Return the kind of a box with this many numbers, for when no kind is given.

    Six numbers have no default, because they are more often an rbox and its score than a triangle.
    Seven have none either: they are more often an rbox, its score and its class than a box3d.

    >>> [default_kind(width) for width in (4, 5, 6, 8, 12)]
    [hbox, rbox, None, quad, poly]
    """
    return _KINDS_BY_WIDTH.get(width) or (POLY if width > 8 and width in POLY.widths else None)


class Boxes:
    """An [N, width] array or tensor of boxes, with their kind.

    >>> boxes = Boxes(np.array([[5.0, 5, 4, 2, 0]]), RBOX)
    >>> boxes.area(), boxes.corners()
    (array([8.]), array([[3., 4., 7., 4., 7., 6., 3., 6.]]))
    """

    __slots__ = ("kind", "numbers")

    def __init__(self, numbers: Array, kind: BoxKind) -> None:
        self.numbers, self.kind = numbers, kind

    @classmethod
    def by_width(cls, numbers: Array) -> "Boxes":
        """Choose the kind from the width. The numbers must be in a layout that backends take."""
        return cls(numbers, _KINDS_BY_WIDTH.get(numbers.shape[1], POLY))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Rows) -> "Boxes":
        are_indices = isinstance(rows, np.ndarray) and rows.dtype != bool
        return Boxes(
            take_rows(self.numbers, rows) if are_indices else self.numbers[rows], self.kind
        )

    @property
    def width(self) -> int:
        return int(self.numbers.shape[1])

    @property
    def dtype(self) -> Any:
        return self.numbers.dtype

    @property
    def is_tensor(self) -> bool:
        return is_tensor(self.numbers)

    @property
    def angles(self) -> Array | None:
        column = self.kind.angle_column
        return None if column is None else self.numbers[:, column]

    def with_numbers(self, numbers: Array) -> "Boxes":
        return Boxes(numbers, self.kind)

    def with_angles(self, change: Callable[[Array], Array]) -> "Boxes":
        """Change the angles, if this kind has any. `change` gets them in float64."""
        if (column := self.kind.angle_column) is None:
            return self
        numbers = self.numbers.clone() if self.is_tensor else self.numbers.copy()
        numbers[..., column] = change(to_float64(self.numbers[..., column]))
        return Boxes(numbers, self.kind)

    def lengths(self) -> Array:
        """Return all the numbers except the angle."""
        column = self.kind.angle_column
        return self.numbers if column is None else np.delete(self.numbers, column, axis=1)

    def astype(self, dtype: Any) -> "Boxes":
        return Boxes(cast(self.numbers, dtype), self.kind)

    def corners(self) -> Array:
        return self.kind.corners(self.numbers)

    def as_corners(self) -> "Boxes":
        """Convert to quads. Polygons are left unchanged."""
        return self if self.kind is POLY else Boxes(self.corners(), QUAD)

    def footprints(self) -> "Boxes":
        """Return the footprints of 3D boxes, as rboxes. 2D boxes are left unchanged."""
        return Boxes(self.for_backend(), RBOX) if self.kind.is_3d else self

    def with_footprints(self, shapes: "Boxes") -> "Boxes":
        """Replace the footprints of 3D boxes with `shapes`. For 2D boxes, return `shapes`."""
        if not self.kind.is_3d:
            return shapes
        return self.with_numbers(BOX3D.with_footprint(self.numbers, shapes.numbers))

    def area(self) -> Array:
        """Return each box's area, in float64."""
        return self.kind.area(to_float64(self.numbers))

    def bounding_boxes(self) -> Array:
        return HBOX.enclosing(self)

    def rectangles(self) -> Array:
        """Return the minimum-area rectangles, as rboxes in float64."""
        return self.kind.rectangle(to_float64(self.numbers))

    def convert(self, kind: BoxKind, angle_range: str | None = None) -> "Boxes":
        """Return a box of the given kind around each box, with the same dtype."""
        numbers = self.numbers if kind is self.kind else cast(kind.enclosing(self), self.dtype)
        return Boxes(
            to_angle_range(numbers, angle_range) if angle_range and kind is RBOX else numbers, kind
        )

    def transform(self, affine: Affine) -> "Boxes":
        """Apply an affine transform. The result is computed and returned in float64."""
        return self.kind.transform(to_float64(self.numbers), affine)

    def for_backend(self) -> Array:
        return self.kind.for_backend(self.numbers)

    def as_array(self) -> Array:
        """Return the numbers to give to a user.

        A triangle repeats its last corner, because six numbers would not be read back as a box.
        """
        return self.numbers if self.kind.is_3d else self.for_backend()
