"""The kinds of box, and `Boxes`, an array that knows its kind.

A kind's methods take [N, width] NumPy arrays or torch tensors. To add a kind, subclass `BoxKind`
and list an instance in `KINDS`.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from obbtool.core.affine import Affine
from obbtool.core.angles import in_range, turned_to
from obbtool.core.arrays import (
    Array,
    Floats,
    Rows,
    as_array,
    cast,
    detached,
    ignoring_float_errors,
    is_tensor,
    namespace,
    needs_gradient,
    take,
    to_compute_type,
    to_device_of,
    to_float64,
    to_numpy,
    type_name,
)
from obbtool.core.errors import Locate, ObbError, one_of, worded
from obbtool.core.polygons import (
    min_area_rectangles,
    padded,
    renumbered_to,
    signed_areas,
    untangled,
)

# JOINED from core.boxes: The kinds of box, and `Boxes`, an array that knows its kind.
#
# A kind's methods take [N, width] NumPy arrays or torch tensors. To add a kind, subclass `BoxKind`
# and list an instance in `KINDS`.


MAX_CORNERS = 1024


class BoxKind:
    """How a row of numbers describes a shape. Unless a subclass says otherwise, as corners."""

    name: str
    """Also the key of such a box in a record."""
    widths: Sequence[int]
    """How many numbers a box may have."""
    layout: str
    """Those numbers in words, for messages."""
    fields: tuple[str, ...] = ()
    """Their columns in a table such as CSV. Without any, one column holds the whole list."""
    angle_column: int | None = None
    is_rectangle = False
    is_3d = False
    """If so, its corners, area and rectangle are those of its footprint."""

    def corners(self, numbers: Array) -> Array:
        """Rows of x, y corners."""
        return numbers

    def outline(self, numbers: Array) -> tuple[Array, Array]:
        """The corners' x and y as [corners, N], measured from each box's first two numbers."""
        points = self.corners(numbers).T
        return points[0::2] - points[0], points[1::2] - points[1]

    def area(self, numbers: Array) -> Array:
        return abs(signed_areas(untangled(numbers)))

    def sides(self, numbers: Array) -> tuple[Array, ...]:
        """The columns of lengths that the numbers state, which must not be negative."""
        return ()

    def with_positive_sides(self, numbers: Array) -> Array:
        return numbers

    def rectangle(self, numbers: Array) -> Array:
        """The minimum-area rectangle round each box, as an rbox."""
        if needs_gradient(numbers):
            raise ObbError(
                f"the minimum-area rectangle of a {self.name} has no gradient. Give rboxes, or "
                "detach the tensor."
            )
        fitted = min_area_rectangles(to_numpy(numbers))
        return to_device_of(fitted.astype(type_name(numbers), copy=False), numbers)

    def enclosing(self, boxes: "Boxes") -> Array:
        """The numbers of a box of this kind round each box of another kind."""
        return boxes.corners()

    def transformed(self, numbers: Array, affine: Affine) -> "Boxes":
        """The boxes as this kind if that can hold the result, and as corners if not."""
        return Boxes(affine.move(numbers), self)

    def aligned_to(self, leaders: Floats, numbers: Floats) -> Floats:
        """Of the ways to write each box, the nearest to its leader's, so both can be averaged."""
        return renumbered_to(leaders, numbers)

    def for_backend(self, numbers: Array) -> Array:
        """The shape in one of the layouts that backends take: 4, 5, or 8 numbers and more."""
        return numbers

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        """Kinds are compared by identity, which has to survive pickling."""
        return self.name.upper()


class _HBox(BoxKind):
    name, widths, layout = "hbox", (4,), "4 numbers (x1, y1, x2, y2)"
    fields = ("xmin", "ymin", "xmax", "ymax")
    is_rectangle = True

    def corners(self, numbers: Array) -> Array:
        # A list of columns would have to be uploaded to a GPU, which waits for it.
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
        xp, corners = namespace(boxes.numbers), boxes.corners()
        xs, ys = corners[:, 0::2], corners[:, 1::2]
        if xp is np and xs.shape[1] == 4:  # NumPy is ten times as slow along a short axis.
            return np.column_stack(
                [reduce(pick, own.T) for pick in (np.minimum, np.maximum) for own in (xs, ys)]
            )
        return xp.column_stack([xp.amin(xs, 1), xp.amin(ys, 1), xp.amax(xs, 1), xp.amax(ys, 1)])

    def transformed(self, numbers: Array, affine: Affine) -> "Boxes":
        if not affine.keeps_axes():
            return QUAD.transformed(self.corners(numbers), affine)
        return Boxes(self.with_positive_sides(affine.move(numbers)), self)

    def aligned_to(self, leaders: Floats, numbers: Floats) -> Floats:
        return numbers


class _RBox(BoxKind):
    name, widths, layout = "rbox", (5,), "5 numbers (cx, cy, w, h, angle)"
    fields = ("cx", "cy", "w", "h", "angle")
    angle_column, is_rectangle = 4, True

    def corners(self, numbers: Array) -> Array:
        wide = to_float64(numbers)
        xs, ys = self.outline(wide)
        points = [(wide[:, 0] + xs).T, (wide[:, 1] + ys).T]
        return namespace(numbers).stack(points, -1).reshape(-1, 8)

    def outline(self, numbers: Array) -> tuple[Array, Array]:
        xp, w, h = namespace(numbers), numbers[:, 2] / 2, numbers[:, 3] / 2
        cos, sin = xp.cos(numbers[:, 4]), xp.sin(numbers[:, 4])
        along, across = xp.stack([-w, w, w, -w]), xp.stack([-h, -h, h, h])
        return along * cos - across * sin, along * sin + across * cos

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
        return rectangles if boxes.kind.is_rectangle else in_range(rectangles, "le90")

    def transformed(self, numbers: Array, affine: Affine) -> "Boxes":
        if not affine.keeps_angles():
            return QUAD.transformed(self.corners(numbers), affine)
        sides = map(affine.scale, self.sides(numbers))
        columns = [affine.move(numbers[:, :2]), *sides, affine.turn(numbers[:, 4])]
        return Boxes(namespace(numbers).column_stack(columns), self)

    def aligned_to(self, leaders: Floats, numbers: Floats) -> Floats:
        return turned_to(leaders, numbers)


class _Quad(BoxKind):
    name, widths, layout = "quad", (8,), "8 numbers (x, y of four corners)"
    fields = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")

    def enclosing(self, boxes: "Boxes") -> Array:
        corners = boxes.corners()
        return padded(corners, 8) if corners.shape[1] <= 8 else RBOX.corners(RBOX.enclosing(boxes))


class _Poly(BoxKind):
    name, widths = "poly", range(6, 2 * MAX_CORNERS + 1, 2)
    layout = f"an even 6 to {2 * MAX_CORNERS} numbers (x, y of each corner)"

    def for_backend(self, numbers: Array) -> Array:
        return padded(numbers, 8)


class _Box3d(BoxKind):
    """An rbox on the ground, with a height. z is up, and is that of the centre."""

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
            raise ObbError(f"a box3d needs a z and a height, which no {boxes.kind} has.")
        return boxes.numbers.reshape(0, 7)

    def transformed(self, numbers: Array, affine: Affine) -> "Boxes":
        if not affine.keeps_angles():
            raise ObbError(f"this would shear the footprints of 3D boxes. {ask_for_footprints()}")
        moved = RBOX.transformed(self.rectangle(numbers), affine)
        return Boxes(self.with_footprint(numbers, moved.numbers), self)

    def aligned_to(self, leaders: Floats, numbers: Floats) -> Floats:
        return np.asarray(
            self.with_footprint(numbers, turned_to(*map(self.rectangle, (leaders, numbers))))
        )

    def for_backend(self, numbers: Array) -> Array:
        return self.rectangle(numbers)


def ask_for_footprints() -> str:
    """The remedy wherever 3D boxes cannot be taken."""
    how = worded(
        command_line="obbtool convert --to-box rbox", python='obbtool.convert(..., "rbox")'
    )
    return f"`{how}` gives their footprints."


HBOX, RBOX, QUAD, POLY, BOX3D = _HBox(), _RBox(), _Quad(), _Poly(), _Box3d()
KINDS: dict[str, BoxKind] = {kind.name: kind for kind in (HBOX, RBOX, QUAD, POLY, BOX3D)}
_BY_WIDTH: dict[int, BoxKind] = {4: HBOX, 5: RBOX, 8: QUAD}
FLAT_WIDTHS = frozenset([*_BY_WIDTH, *POLY.widths[1:]])
"""The widths that have a `default_kind`. Backends take such boxes as they are."""


def default_kind(width: int) -> BoxKind | None:
    """The kind that this many numbers mean when nothing names one.

    Six numbers mean none, since they are more often an rbox and its score than a triangle. Seven
    are likewise more often an rbox, its score and its class than a box3d.

    >>> [default_kind(width) for width in (4, 5, 6, 8, 12)]
    [hbox, rbox, None, quad, poly]
    """
    return _BY_WIDTH.get(width) or (POLY if width > 8 and width in POLY.widths else None)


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
        """Numbers that are known to be in a layout that backends take."""
        return cls(numbers, _BY_WIDTH.get(numbers.shape[1], POLY))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Rows) -> "Boxes":
        are_indices = isinstance(rows, np.ndarray) and rows.dtype != bool
        return Boxes(take(self.numbers, rows) if are_indices else self.numbers[rows], self.kind)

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

    def with_angles(self, change: Callable[[Floats], Floats]) -> "Boxes":
        """Change the angles, if this kind has any. `change` gets them in float64."""
        if (column := self.kind.angle_column) is None:
            return self
        numbers = self.numbers.copy()
        numbers[:, column] = change(numbers[:, column].astype(np.float64))
        return Boxes(numbers, self.kind)

    def lengths(self) -> Array:
        """All the numbers but the angle."""
        column = self.kind.angle_column
        return self.numbers if column is None else np.delete(self.numbers, column, axis=1)

    def astype(self, dtype: Any) -> "Boxes":
        return Boxes(cast(self.numbers, dtype), self.kind)

    def corners(self) -> Array:
        return self.kind.corners(self.numbers)

    def as_corners(self) -> "Boxes":
        """The same shapes as quads, unless they are polygons already."""
        return self if self.kind is POLY else Boxes(self.corners(), QUAD)

    def flat(self) -> "Boxes":
        """The footprints of 3D boxes. Any others stay as they are."""
        return Boxes(self.for_backend(), RBOX) if self.kind.is_3d else self

    def with_flat(self, shapes: "Boxes") -> "Boxes":
        """These shapes in place of those of `flat`."""
        if not self.kind.is_3d:
            return shapes
        return self.with_numbers(BOX3D.with_footprint(self.numbers, shapes.numbers))

    def area(self) -> Array:
        """In float64."""
        return self.kind.area(to_float64(self.numbers))

    def bounding_boxes(self) -> Array:
        return HBOX.enclosing(self)

    def rectangles(self) -> Array:
        """The minimum-area rectangles, as rboxes in float64."""
        return self.kind.rectangle(to_float64(self.numbers))

    def converted(self, kind: BoxKind, angle_range: str | None = None) -> "Boxes":
        """A box of that kind round each one, in the same precision."""
        numbers = self.numbers if kind is self.kind else cast(kind.enclosing(self), self.dtype)
        return Boxes(
            in_range(numbers, angle_range) if angle_range and kind is RBOX else numbers, kind
        )

    def transformed(self, affine: Affine) -> "Boxes":
        """Computed and returned in float64."""
        return self.kind.transformed(to_float64(self.numbers), affine)

    def for_backend(self) -> Array:
        return self.kind.for_backend(self.numbers)

    def as_array(self) -> Array:
        """The numbers for a caller: a triangle repeats a corner, since six mean no kind."""
        return self.numbers if self.kind.is_3d else self.for_backend()


# JOINED from core.checking: From a caller's values to `Boxes`.
#
# Taking their shape costs nothing. Checking their numbers reads them all, and on a GPU waits for
# it,
# so the two are separate steps.


MAX_MAGNITUDE = 1e100
_COMPUTE_TYPES = (np.dtype(np.float64), np.dtype(np.float32))


def as_floats(values: ArrayLike, name: str) -> Floats:
    """Real numbers in NumPy: float32 if they came no wider, and float64 otherwise."""
    return to_numpy(to_compute_type(as_array(values, name)))


def has_corner_axis(array: Array) -> bool:
    """Whether the shape is [..., K, 2]. No kind of box has two numbers."""
    return bool(array.ndim > 1 and array.shape[-1] == 2 and 3 <= array.shape[-2] <= MAX_CORNERS)


def flat_corners(array: Array) -> tuple[Array, BoxKind | None]:
    """The array with one axis for a box's numbers, and the kind that its shape implies, if any."""
    if not has_corner_axis(array):
        return array, default_kind(int(array.shape[-1])) if array.ndim else None
    width = 2 * operator.index(array.shape[-2])
    return array.reshape(*array.shape[:-2], width), default_kind(width) or POLY


class Batch(NamedTuple):
    """Boxes with any leading dimensions as one list, and those dimensions."""

    boxes: Boxes
    leading: tuple[int, ...]

    def stacked(self) -> Array:
        """The numbers with their leading dimensions."""
        numbers = self.boxes.numbers
        return (
            numbers if len(self.leading) == 1 else numbers.reshape(*self.leading, self.boxes.width)
        )

    def broadcast_to(self, leading: tuple[int, ...]) -> Boxes:
        if leading == self.leading:
            return self.boxes
        width, xp = self.boxes.width, namespace(self.boxes.numbers)
        numbers = xp.broadcast_to(self.stacked(), (*leading, width))
        return self.boxes.with_numbers(numbers.reshape(-1, width))


def as_batch(values: ArrayLike, name: str, box: str | None = None) -> Batch:
    """`box` names the kind, which is otherwise told from the shape. Nothing is checked."""
    # The usual argument needs nothing done to it, and these calls are made once an image.
    array: Array = values
    if box is None and _is_plain(array) and (kind := default_kind(int(array.shape[1]))):
        return Batch(Boxes(values, kind), (array.shape[0],))
    given = to_compute_type(as_array(values, name))
    named = None if box is None else KINDS[one_of("kind of box", box, KINDS)]
    if given.ndim == 1 and not len(given):
        return Batch(Boxes(given.reshape(0, (named or RBOX).widths[0]), named or RBOX), (0,))
    numbers, kind = flat_corners(given)
    if named and not (numbers.ndim and numbers.shape[-1] in named.widths):
        raise ObbError(f"{name}: shape {tuple(given.shape)} does not suit {named}: {named.layout}.")
    if (kind := named or kind) is None:
        raise _not_boxes(name, given.shape)
    rows = numbers if numbers.ndim == 2 else numbers.reshape(-1, numbers.shape[-1])
    return Batch(Boxes(rows, kind), tuple(numbers.shape[:-1]))


def _is_plain(array: Array) -> bool:
    if type(array) is np.ndarray:
        return array.ndim == 2 and array.dtype in _COMPUTE_TYPES
    return is_tensor(array) and array.ndim == 2 and array.dtype == namespace(array).float32


def as_boxes(values: ArrayLike, name: str, box: str | None = None) -> Boxes:
    """A list of boxes, or a lone box as one row. A tensor stays one. Nothing is checked."""
    boxes, leading = as_batch(values, name, box)
    if len(leading) > 1:
        raise _not_boxes(name, np.shape(values))
    return boxes


def _not_boxes(name: str, shape: Sequence[int]) -> ObbError:
    return ObbError(
        f"{name}: shape {tuple(shape)} is not a list of boxes. Give one row a box, of 4 numbers "
        f"(hbox), 5 (rbox), 8 (quad) or an even 10 to {2 * MAX_CORNERS} (poly); or give corners as "
        "[N, K, 2]."
        + (
            ' Seven numbers are a 3D box only with box="box3d".'
            if tuple(shape[-1:]) == (7,)
            else ""
        )
    )


def in_argument(name: str, leading: Sequence[int] = ()) -> Locate:
    """With several `leading` dimensions, a row of the flattened array is named by all of them."""
    if len(leading) > 1:
        return lambda row: f"{name}{[int(k) for k in np.unravel_index(row, leading)]}"
    return lambda row: f"{name}[{row}]"


def check_finite(numbers: Array, locate: Locate) -> None:
    """Refuse rows with NaN, infinity, or a number whose square could overflow."""
    numbers = detached(numbers)
    if (
        len(numbers)
        and not -MAX_MAGNITUDE <= float(numbers.min()) <= float(numbers.max()) <= MAX_MAGNITUDE
    ):
        numbers = to_numpy(numbers)
        row, column = np.argwhere(~_are_finite(numbers))[0]
        raise ObbError(
            f"{locate(row)}: the box holds {numbers[row, column]}, but its numbers must be finite "
            f"(within ±{MAX_MAGNITUDE:g}). Correct or remove this box."
        )


def check_boxes(boxes: Boxes, locate: Locate) -> None:
    """Refuse numbers that are not finite, and negative sides."""
    check_finite(boxes.numbers, locate)
    if (negative := have_negative_sides(boxes)).any():
        row = int(to_numpy(negative).argmax())
        raise ObbError(
            f"{locate(row)}: {boxes.kind} {boxes.numbers[row].tolist()} has a negative side. Check "
            f"the order of its {boxes.kind.layout}, or remove this box."
        )


def have_negative_sides(boxes: Boxes) -> Array:
    negative = namespace(boxes.numbers).zeros_like(boxes.numbers[:, 0], dtype=bool)
    with ignoring_float_errors(boxes.numbers):
        for side in boxes.kind.sides(detached(boxes.numbers)):
            negative = negative | (side < 0)
    return negative


def are_valid(boxes: Boxes) -> Array:
    """Which boxes `check_boxes` would pass."""
    return _are_finite(detached(boxes.numbers)).all(1) & ~have_negative_sides(boxes)


def _are_finite(numbers: Array) -> Array:
    return abs(numbers) <= min(MAX_MAGNITUDE, float(namespace(numbers).finfo(numbers.dtype).max))


def check_scores(scores: Array, locate: Locate) -> None:
    """Refuse NaN and infinity."""
    if not (finite := namespace(scores).isfinite(scores)).all():
        row = int(to_numpy(finite).argmin())
        raise ObbError(f"{locate(row)}: the score is {scores[row]}. Correct or remove this box.")
