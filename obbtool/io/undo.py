"""Common convention errors, such as swapped x and y, and how to undo each.

The option `undo` applies them, and evaluation tries them to explain a low score.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from obbtool.core.affine import Affine
from obbtool.core.arrays import Floats
from obbtool.core.boxes import HBOX, QUAD, RBOX, Boxes
from obbtool.core.class_numbers import choose_meaning, numeric_labels, possible_meanings
from obbtool.core.classes import name_normaliser, parse_label, sort_classes
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, one_of, option, quote, quote_list
from obbtool.core.images import image_size_advice, is_tile
from obbtool.core.names import Name
from obbtool.core.units import Unit
from obbtool.core.values import FrozenStruct

Points = NDArray[np.complex128]
"""Points as x + iy, so that a rotation is a multiplication."""


class UndoContext(FrozenStruct, frozen=True):
    """What undoing an error may need, apart from the table that has the error."""

    classes: Sequence[str] = ()
    truth: Detections | None = None
    """The ground truth that the table will be scored against, for its images and classes."""


class Variant(FrozenStruct, frozen=True):
    """One variant of a convention error that affects each box separately."""

    fault: str
    """What is wrong with the boxes. In a message, it follows "they look as if"."""
    undo: Callable[[Boxes], Boxes]


class ConventionError(FrozenStruct, frozen=True, eq=False):
    """A convention error, which the user writes as NAME or NAME=PARAMETER.

    It has either a fixed set of `forms`, or `parse`, `undo` and `examples` for a free parameter.
    """

    name: str
    forms: Mapping[str, Variant] = {}
    """The variants by their parameter. The key "" is for the name without a parameter."""
    is_own_inverse: bool = False
    """Whether undoing it twice gives the original boxes."""
    parse: Callable[[str], Any] | None = None
    """Parses the parameter, or raises ValueError."""
    undo: Callable[[Detections, Any, UndoContext], Detections] | None = None
    examples: tuple[str, ...] = ()


def undo_convention_errors(
    table: Detections, steps: Iterable[str], known: UndoContext
) -> Detections:
    """Undo convention errors in the order given."""
    errors = list(map(parse_undo_step, steps)) if len(table) else []
    if known.truth is not None and any(error is not CLASS_SHIFT for error, _ in errors):
        table = _scale_to_pixels(table, known.truth)
    for error, parameter in errors:
        if error.undo:
            table = error.undo(table, parameter, known)
        else:
            table = _map_boxes(table, error.forms[parameter].undo)
    return table


def parse_undo_step(step: str, keyword: str = "undo") -> tuple[ConventionError, Any]:
    """Split one value of `undo`, such as "scale=0.5", into the error and its parameter."""
    if not isinstance(step, str):
        raise ObbError(
            f"{quote(step)} is not a valid value for the option {option(keyword)}. Give the name "
            "of a convention error, such as 'xy-swapped'."
        )
    name, _, text = map(str.strip, step.partition("="))
    error = CONVENTION_ERRORS[one_of("convention error", name, CONVENTION_ERRORS)]
    try:
        if error.parse:
            return error, error.parse(text)
        if text in error.forms:
            return error, text
    except ValueError:
        pass
    examples = quote_list(
        (format_undo_step(error, parameter) for parameter in error.examples or error.forms), 9
    )
    raise ObbError(
        f"{quote(step)} is not a valid value for the option {option(keyword)}. Examples of valid "
        f"values: {examples}."
    )


def format_undo_step(error: ConventionError, parameter: object) -> str:
    """Format an error and its parameter as a value of `undo`."""
    return f"{error.name}={parameter}".removesuffix("=")


def _map_boxes(table: Detections, change: Callable[[Boxes], Boxes]) -> Detections:
    geometry = table.geometry.map(
        lambda _, boxes: boxes.with_footprints(change(boxes.footprints()))
    )
    return replace(table, geometry=geometry)


# Errors in the position or angle of each box


class BoxFrames(FrozenStruct, frozen=True):
    """The rbox that each box was most likely made from.

    A quad's first side is its width. For a polygon, this is its axis-aligned bounding box.
    """

    centres: Points
    widths: Floats
    heights: Floats
    angles: Floats

    @classmethod
    def of(cls, boxes: Boxes) -> Self:
        if boxes.kind is QUAD:
            first, second, third, fourth = _as_points(boxes).T
            along, across = third - fourth + second - first, third - second + fourth - first
            centres = (first + second + third + fourth) / 4
            return cls(centres, abs(along) / 2, abs(across) / 2, np.angle(along))
        rectangles = boxes if boxes.kind.is_rectangle else Boxes(boxes.bounding_boxes(), HBOX)
        x, y, widths, heights, angles = rectangles.rectangles().T
        return cls(x + 1j * y, widths, heights, angles)


def centres_of(boxes: Boxes) -> Points:
    return BoxFrames.of(boxes).centres


def move_boxes(boxes: Boxes, offsets: Points) -> Boxes:
    """Move each box by its offset."""
    if boxes.kind is not RBOX:
        return _with_points(boxes, _as_points(boxes) + offsets[:, None])
    numbers = boxes.numbers.copy()
    numbers[:, 0] += offsets.real
    numbers[:, 1] += offsets.imag
    return boxes.with_numbers(numbers)


def rotate_boxes(boxes: Boxes, angles: Floats) -> Boxes:
    """Rotate each box about its centre, in clockwise radians. An hbox stays as it is."""
    if boxes.kind.is_rectangle:
        return boxes.with_angles(lambda old: old + angles)
    centres, rotations = centres_of(boxes)[:, None], np.exp(1j * angles)[:, None]
    return _with_points(boxes, centres + (_as_points(boxes) - centres) * rotations)


def _swap_sides(boxes: Boxes) -> Boxes:
    """Swap each box's width and height, which rotates it by a quarter turn."""
    if boxes.kind is RBOX:
        return boxes.with_numbers(boxes.numbers[:, [0, 1, 3, 2, 4]])
    centres = centres_of(boxes)[:, None]
    result = _with_points(boxes, centres + (_as_points(boxes) - centres) * 1j)
    return result.with_numbers(result.kind.with_positive_sides(result.numbers))


def _negate_angles(boxes: Boxes) -> Boxes:
    """Give each box the opposite angle. Clockwise corners stay clockwise."""
    if boxes.kind.is_rectangle:
        return boxes.with_angles(lambda angles: 0.0 - angles)
    centres = centres_of(boxes)[:, None]
    return _with_points(boxes, centres + np.conj(_as_points(boxes)[:, ::-1] - centres))


def _swap_axes(boxes: Boxes) -> Boxes:
    if boxes.kind is not RBOX:
        return boxes.with_numbers(boxes.numbers[:, np.arange(boxes.width) ^ 1])
    return _negate_angles(boxes.with_numbers(boxes.numbers[:, [1, 0, 3, 2, 4]]))


def _swap_axes_of_centres(boxes: Boxes) -> Boxes:
    centres = centres_of(boxes)
    return move_boxes(boxes, 1j * centres.conj() - centres)


def _reread_as_degrees(boxes: Boxes) -> Boxes:
    angles = BoxFrames.of(boxes).angles
    return rotate_boxes(boxes, np.radians(angles) - angles)


def _reread_as_radians(boxes: Boxes) -> Boxes:
    # Such angles are tiny, so any quarter turn comes from a converter that renumbered the corners.
    tilts = (BoxFrames.of(boxes).angles + math.pi / 4) % (math.pi / 2) - math.pi / 4
    return rotate_boxes(boxes, np.degrees(tilts) - tilts)


def _move_by_half_size(
    boxes: Boxes, sign: int = 1, along_box: bool = False, long_side_is_width: bool = False
) -> Boxes:
    """Move each box by half its width and height: along the image's axes, or along its sides."""
    frame = BoxFrames.of(boxes)
    sides = frame.widths, frame.heights
    widths, heights = (np.maximum(*sides), np.minimum(*sides)) if long_side_is_width else sides
    offsets = np.asarray(widths + 1j * heights, complex) * (sign / 2)
    return move_boxes(boxes, offsets * np.exp(1j * frame.angles) if along_box else offsets)


def _as_points(boxes: Boxes) -> Points:
    """The corners, in the shape [N, corners]. An hbox has two."""
    return np.ascontiguousarray(boxes.numbers, np.float64).view(np.complex128)


def _with_points(boxes: Boxes, points: Points) -> Boxes:
    numbers = np.ascontiguousarray(points).view(np.float64)
    return boxes.with_numbers(numbers.astype(boxes.dtype, copy=False))


# Boxes that were left in the coordinates of resized images

_Transform = tuple[Floats, Floats]
"""Scale factors and offsets. Both have a row of x and y for each image."""


def _stretch(sizes: Floats, target: Floats) -> _Transform:
    return target / sizes, np.zeros_like(sizes)


def _fit(sizes: Floats, target: Floats) -> _Transform:
    return (target / sizes).min(axis=1, keepdims=True).repeat(2, axis=1), np.zeros_like(sizes)


def _letterbox(sizes: Floats, target: Floats) -> _Transform:
    factors = _fit(sizes, target)[0]
    return factors, (target - sizes * factors) / 2


RESIZE_METHODS: dict[str, Callable[[Floats, Floats], _Transform]] = {
    "fit": _fit,
    "letterbox": _letterbox,
    "stretch": _stretch,
}
"""The ways to resize images of any size to one target size."""


class Resizing(FrozenStruct, frozen=True):
    """How images were resized: by the factors `x` and `y`, or with a `method` to that size.

    >>> Resizing.parse("fit:640"), str(Resizing("", 0.5, 0.75))
    (Resizing(method='fit', x=640.0, y=640.0), '0.5x0.75')
    """

    method: str
    x: float
    y: float

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(rf"(?:({'|'.join(RESIZE_METHODS)}):)?([^x]+)(?:x([^x]+))?", text)
        if not match:
            raise ValueError(text)
        x, y = float(match[2]), float(match[3] or match[2])
        if not all(1e-9 <= number <= 1e9 for number in (x, y)):
            raise ValueError(text)
        return cls(match[1] or "", x, y)

    def __str__(self) -> str:
        numbers = f"{self.x:.7g}" if math.isclose(self.x, self.y) else f"{self.x:.7g}x{self.y:.7g}"
        return f"{self.method}:{numbers}" if self.method else numbers

    def inverse(self, sizes: Floats | None) -> Affine:
        """The transform back to each image's original pixels. Only a method needs `sizes`."""
        if sizes is None or not self.method:
            return Affine(x_divisor=self.x, y_divisor=self.y)
        factors, offsets = RESIZE_METHODS[self.method](sizes, np.array([self.x, self.y]))
        return Affine(
            dx=-offsets[:, 0], dy=-offsets[:, 1], x_divisor=factors[:, 0], y_divisor=factors[:, 1]
        )


def _undo_resizing(table: Detections, resizing: Resizing, known: UndoContext) -> Detections:
    inverse = resizing.inverse(_original_sizes(table, known.truth) if resizing.method else None)
    inverse = inverse.take(table.images.codes)
    geometry = table.geometry.map(
        lambda rows, boxes: boxes.transform(inverse.take(rows)).astype(boxes.dtype)
    )
    return replace(table, geometry=geometry)


def _scale_to_pixels(table: Detections, truth: Detections) -> Detections:
    """Scale normalised boxes to the ground truth's images, since rotating would distort them."""
    if not (truth.image_table.sizes and table.unit.is_normalised):
        return table
    if truth.image_table.crs or any(map(is_tile, table.images.table)):
        return table
    widths, heights = _original_sizes(table, truth)[table.images.codes].T
    geometry = table.geometry.transform(Affine(xx=widths, yy=heights))
    return replace(table, geometry=geometry, unit=Unit.PIXELS)


def _original_sizes(table: Detections, truth: Detections | None) -> Floats:
    """The size of each of the table's images, from the ground truth if it has one."""
    used = table.images.used()
    sizes = {name: table.image_table.sizes.get(name) for name in used}
    if truth is not None:
        truth_names, truth_sizes = truth.images.table, truth.image_table.sizes
        for name, truth_name in truth.image_lookup.resolve(used, False).items():
            if name is None and len(truth_names) == 1:
                sizes[name] = truth_sizes.get(truth_names[0]) or sizes[name]
            elif truth_name is not None:
                sizes[name] = truth_sizes.get(truth_name) or sizes[name]
            elif not sizes[name]:  # The image has no ground truth to match, so any size will do.
                del sizes[name]
    if unknown := [name for name, size in sizes.items() if not size]:
        which = "" if unknown[0] is None else f" {quote(unknown[0])}"
        raise ObbError(
            f"{table.origins.locate(table.images.first_row(unknown[0]))}: undoing this convention "
            f"error needs the original size of the image{which}. {image_size_advice()}"
        )
    any_size = next(iter(sizes.values()), (1, 1))
    return np.array([sizes.get(name) or any_size for name in table.images.table], np.float64)


# Class numbers that are off by a constant


def _undo_class_shift(table: Detections, shift: int, known: UndoContext) -> Detections:
    """Move each class back by `shift` positions in the list of classes, wrapping at the ends."""
    truth = known.truth
    classes = (table if truth is None else truth).class_table
    order = known.classes or classes.in_order
    readings = possible_meanings(table.class_table, truth, dict(enumerate(known.classes)))
    if readings and readings[0].option[1] != "index" and (numbers := numeric_labels(table)):
        table = choose_meaning(readings, numbers, table.origins.locate(0)).apply_to(table)
    labels = table.labels
    count = len(order)
    if truth is not None and not order:
        truth_labels = [parse_label(str(name)) for name in truth.labels.table if name is not None]
        indices = [name for name in truth_labels if isinstance(name, int)]
        count = max(indices) + 1 if 0 in indices else 0
        if not indices:
            names = map(name_normaliser(truth_labels), (*truth_labels, *labels.table))
            order = sort_classes({name for name in names if name is not None}, ())
    positions: dict[Name, int] = {name: position for position, name in enumerate(order)}
    respell, used = name_normaliser(order), set(labels.used())

    def rename(label: Name) -> Name:
        if (position := positions.get(respell(label))) is not None:
            return order[(position - shift) % len(order)]
        number = parse_label(label) if isinstance(label, str) else label
        if isinstance(number, int) and (0 <= number < count or number >= shift):
            return (number - shift) % count if 0 <= number < count else number - shift
        if label in used and not order:
            raise ObbError(
                f"{table.origins.locate(labels.first_row(label))}: class-shift cannot be undone "
                f"for the class {quote(label)}, because the order of the classes is unknown. Pass "
                f"the class names in order with {option('classes')}."
            )
        return label

    return replace(table, labels=labels.rename(rename))


ANGLE_DIRECTION = ConventionError(
    "angle-direction",
    {"": Variant("their angles have the opposite direction", _negate_angles)},
    is_own_inverse=True,
)
ANGLE_UNIT = ConventionError(
    "angle-unit",
    {
        "radians": Variant(
            "their angles were in radians, but were read as degrees", _reread_as_radians
        ),
        "degrees": Variant(
            "their angles were in degrees, but were read as radians", _reread_as_degrees
        ),
    },
)
QUARTER_TURN = ConventionError(
    "quarter-turn",
    {"": Variant("their widths and heights are swapped", _swap_sides)},
    is_own_inverse=True,
)
XY_SWAPPED = ConventionError(
    "xy-swapped",
    {
        "": Variant("their x and y are swapped", _swap_axes),
        "centres": Variant("the x and y of their centres are swapped", _swap_axes_of_centres),
    },
    is_own_inverse=True,
)
CORNER_FOR_CENTRE = ConventionError(
    "corner-for-centre",
    {
        "": Variant("their top-left corners were read as their centres", _move_by_half_size),
        "reverse": Variant(
            "their centres were read as their top-left corners",
            partial(_move_by_half_size, sign=-1),
        ),
        "turned": Variant(
            "the corners that they rotate about were read as their centres",
            partial(_move_by_half_size, along_box=True),
        ),
        "long": Variant(
            "their top-left corners were read as their centres, with the long side as the width",
            partial(_move_by_half_size, long_side_is_width=True),
        ),
    },
)
SCALE = ConventionError(
    "scale",
    parse=Resizing.parse,
    undo=_undo_resizing,
    examples=("0.625", "0.5x0.75", "fit:640", "letterbox:640", "stretch:640x480"),
)
CLASS_SHIFT = ConventionError(
    "class-shift", parse=int, undo=_undo_class_shift, examples=("1", "-1")
)
CONVENTION_ERRORS = {
    error.name: error
    for error in (
        *(ANGLE_DIRECTION, ANGLE_UNIT, QUARTER_TURN),
        *(XY_SWAPPED, CORNER_FOR_CENTRE, SCALE, CLASS_SHIFT),
    )
}
