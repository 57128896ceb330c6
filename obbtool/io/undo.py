"""The usual mistakes of convention, and how to undo each. `--undo` and `eval` share this table."""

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
from obbtool.core.class_numbers import class_numbers, in_class_order, proved_reading, readings_of
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, listed, one_of, option, quoted
from obbtool.core.images import ask_for_sizes, is_tile
from obbtool.core.names import Name, index_or_name, respeller
from obbtool.core.units import Unit
from obbtool.core.values import Value

# JOINED from io.resizing: How images were resized: the value of `--undo scale=...`.


Placing = tuple[Floats, Floats]
"""Factors and offsets, each with a row of x and y for each image."""


def _stretch(sizes: Floats, target: Floats) -> Placing:
    return target / sizes, np.zeros_like(sizes)


def _fit(sizes: Floats, target: Floats) -> Placing:
    return (target / sizes).min(axis=1, keepdims=True).repeat(2, axis=1), np.zeros_like(sizes)


def _letterbox(sizes: Floats, target: Floats) -> Placing:
    factors = _fit(sizes, target)[0]
    return factors, (target - sizes * factors) / 2


METHODS: dict[str, Callable[[Floats, Floats], Placing]] = {
    "fit": _fit,
    "letterbox": _letterbox,
    "stretch": _stretch,
}
"""The ways to bring images of any size to one size."""


class Resizing(Value, frozen=True):
    """Without a method, `x` and `y` are factors. With one, they are the size that it led to.

    >>> Resizing.parse("fit:640"), str(Resizing("", 0.5, 0.75))
    (Resizing(method='fit', x=640.0, y=640.0), '0.5x0.75')
    """

    method: str
    x: float
    y: float

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(rf"(?:({'|'.join(METHODS)}):)?([^x]+)(?:x([^x]+))?", text)
        if not found:
            raise ValueError(text)
        x, y = float(found[2]), float(found[3] or found[2])
        if not all(1e-9 <= number <= 1e9 for number in (x, y)):
            raise ValueError(text)
        return cls(found[1] or "", x, y)

    def __str__(self) -> str:
        numbers = f"{self.x:.7g}" if math.isclose(self.x, self.y) else f"{self.x:.7g}x{self.y:.7g}"
        return f"{self.method}:{numbers}" if self.method else numbers

    def inverse(self, sizes: Floats | None) -> Affine:
        """What takes each image back to its own pixels. Only a method needs their sizes."""
        if sizes is None or not self.method:
            return Affine(x_divisor=self.x, y_divisor=self.y)
        factors, offsets = METHODS[self.method](sizes, np.array([self.x, self.y]))
        return Affine(
            dx=-offsets[:, 0], dy=-offsets[:, 1], x_divisor=factors[:, 0], y_divisor=factors[:, 1]
        )


def in_pixels_of(truth: Detections, table: Detections) -> Detections:
    """Scale normalised boxes ahead of joining: only in pixels does a turn keep a box's shape."""
    if not (truth.image_table.sizes and table.unit.is_normalised):
        return table
    if truth.image_table.crs or any(map(is_tile, table.images.table)):
        return table
    widths, heights = original_sizes(table, truth)[table.images.codes].T
    geometry = table.geometry.transformed(Affine(xx=widths, yy=heights))
    return replace(table, geometry=geometry, unit=Unit.PIXELS)


def original_sizes(table: Detections, truth: Detections | None) -> Floats:
    """The size of each of the table's images. The ground truth knows that best."""
    used = table.images.used()
    sizes = {name: table.image_table.sizes.get(name) for name in used}
    if truth is not None:
        names, known = truth.images.table, truth.image_table.sizes
        for name, own in truth.image_lookup.resolve(used, False).items():
            if name is None and len(names) == 1:
                sizes[name] = known.get(names[0]) or sizes[name]
            elif own is not None:
                sizes[name] = known.get(own) or sizes[name]
            elif not sizes[name]:  # On an unlabelled image, a box meets nothing wherever it lies.
                del sizes[name]
    if unknown := [name for name, size in sizes.items() if not size]:
        which = "" if unknown[0] is None else f" {quoted(unknown[0])}"
        raise ObbError(
            f"{table.origins.locate(table.images.first_row(unknown[0]))}: undoing this slip "
            f"needs the original size of the image{which}. {ask_for_sizes()}"
        )
    any_size = next(iter(sizes.values()), (1, 1))
    return np.array([sizes.get(name) or any_size for name in table.images.table], np.float64)


# JOINED from io.poses: Move, turn and mirror each box about its own centre, whatever its kind.
#
# Points are complex numbers, x + iy, so that a clockwise turn on screen is a product.


Points = NDArray[np.complex128]


class Frame(Value, frozen=True):
    """The rbox that each box was most likely made from.

    A quad's first side is its width. A polygon has the frame of its bounding box.
    """

    centres: Points
    widths: Floats
    heights: Floats
    angles: Floats

    @classmethod
    def of(cls, boxes: Boxes) -> Self:
        if boxes.kind is QUAD:
            first, second, third, fourth = _points(boxes).T
            along, across = third - fourth + second - first, third - second + fourth - first
            centres = (first + second + third + fourth) / 4
            return cls(centres, abs(along) / 2, abs(across) / 2, np.angle(along))
        upright = boxes if boxes.kind.is_rectangle else Boxes(boxes.bounding_boxes(), HBOX)
        x, y, widths, heights, angles = upright.rectangles().T
        return cls(x + 1j * y, widths, heights, angles)


def centres_of(boxes: Boxes) -> Points:
    return Frame.of(boxes).centres


def moved(boxes: Boxes, steps: Points) -> Boxes:
    if boxes.kind is not RBOX:
        return _with_points(boxes, _points(boxes) + steps[:, None])
    numbers = boxes.numbers.copy()
    numbers[:, 0] += steps.real
    numbers[:, 1] += steps.imag
    return boxes.with_numbers(numbers)


def turned(boxes: Boxes, angles: Floats) -> Boxes:
    """Clockwise, in radians. An hbox has lost its angle, and stays as it is."""
    if boxes.kind.is_rectangle:
        return boxes.with_angles(lambda own: own + angles)
    centres = centres_of(boxes)[:, None]
    return _with_points(boxes, centres + (_points(boxes) - centres) * np.exp(1j * angles)[:, None])


def quarter_turned(boxes: Boxes) -> Boxes:
    """The width becomes the height."""
    if boxes.kind is RBOX:
        return boxes.with_numbers(boxes.numbers[:, [0, 1, 3, 2, 4]])
    centres = centres_of(boxes)[:, None]
    result = _with_points(boxes, centres + (_points(boxes) - centres) * 1j)
    return result.with_numbers(result.kind.with_positive_sides(result.numbers))


def mirrored(boxes: Boxes) -> Boxes:
    """With the opposite angle. Corners keep the direction in which they run."""
    if boxes.kind.is_rectangle:
        return boxes.with_angles(lambda own: 0.0 - own)
    centres = centres_of(boxes)[:, None]
    return _with_points(boxes, centres + np.conj(_points(boxes)[:, ::-1] - centres))


def transposed(boxes: Boxes) -> Boxes:
    """With x and y swapped."""
    if boxes.kind is not RBOX:
        return boxes.with_numbers(boxes.numbers[:, np.arange(boxes.width) ^ 1])
    return mirrored(boxes.with_numbers(boxes.numbers[:, [1, 0, 3, 2, 4]]))


def _points(boxes: Boxes) -> Points:
    """[N, corners]. An hbox has two."""
    return np.ascontiguousarray(boxes.numbers, np.float64).view(np.complex128)


def _with_points(boxes: Boxes, points: Points) -> Boxes:
    numbers = np.ascontiguousarray(points).view(np.float64)
    return boxes.with_numbers(numbers.astype(boxes.dtype, copy=False))


# JOINED from io.undo: The usual mistakes of convention, and how to undo each. `--undo` and `eval`
# share this table.


class Known(Value, frozen=True):
    """What undoing a slip may need, beside the table that has it."""

    classes: Sequence[str] = ()
    truth: Detections | None = None
    """The ground truth that the table will be scored against, for its images and classes."""


class Form(Value, frozen=True):
    """One way to make a slip that spoils each box by itself."""

    fault: str
    """What is then wrong with the boxes, to follow "they look as if"."""
    undo: Callable[[Boxes], Boxes]


class Slip(Value, frozen=True, eq=False):
    """It has forms, by their parameter, of which "" is none; or it takes any parameter."""

    name: str
    forms: Mapping[str, Form] = {}
    is_own_inverse: bool = False
    parse: Callable[[str], Any] | None = None
    """Raises ValueError."""
    undo: Callable[[Detections, Any, Known], Detections] | None = None
    examples: tuple[str, ...] = ()


def parsed(step: str) -> tuple[Slip, Any]:
    """The slip and the parameter of one value of `--undo`, such as "scale=0.5"."""
    if not isinstance(step, str):
        raise ObbError(f"the slip to undo is {quoted(step)}. Give its name, such as 'xy-swapped'.")
    name, _, text = map(str.strip, step.partition("="))
    slip = SLIPS[one_of("slip", name, SLIPS)]
    try:
        if slip.parse:
            return slip, slip.parse(text)
        if text in slip.forms:
            return slip, text
    except ValueError:
        pass
    forms = listed((spelt(slip, form) for form in slip.examples or slip.forms), 9)
    raise ObbError(f"{quoted(step)} cannot be undone. Write it as in {forms}.")


def spelt(slip: Slip, parameter: object) -> str:
    return f"{slip.name}={parameter}".removesuffix("=")


def undone(table: Detections, steps: Iterable[str], known: Known) -> Detections:
    """Undo the slips in order."""
    slips = list(map(parsed, steps)) if len(table) else []
    if known.truth is not None and any(slip is not CLASS_SHIFT for slip, _ in slips):
        table = in_pixels_of(known.truth, table)
    for slip, parameter in slips:
        if slip.undo:
            table = slip.undo(table, parameter, known)
        else:
            table = _changed(table, slip.forms[parameter].undo)
    return table


def _changed(table: Detections, change: Callable[[Boxes], Boxes]) -> Detections:
    return replace(
        table, geometry=table.geometry.map(lambda _, own: own.with_flat(change(own.flat())))
    )


def _from_degrees(boxes: Boxes) -> Boxes:
    angles = Frame.of(boxes).angles
    return turned(boxes, np.radians(angles) - angles)


def _from_radians(boxes: Boxes) -> Boxes:
    # Such angles are tiny, so any quarter turn comes from a converter that renumbered the corners.
    tilts = (Frame.of(boxes).angles + math.pi / 4) % (math.pi / 2) - math.pi / 4
    return turned(boxes, np.degrees(tilts) - tilts)


def _with_swapped_centres(boxes: Boxes) -> Boxes:
    centres = centres_of(boxes)
    return moved(boxes, 1j * centres.conj() - centres)


def _centred(boxes: Boxes, sign: int = 1, turned: bool = False, long: bool = False) -> Boxes:
    frame = Frame.of(boxes)
    sides = frame.widths, frame.heights
    widths, heights = (np.maximum(*sides), np.minimum(*sides)) if long else sides
    steps = np.asarray(widths + 1j * heights, complex) * (sign / 2)
    return moved(boxes, steps * np.exp(1j * frame.angles) if turned else steps)


def _unscaled(table: Detections, resizing: Resizing, known: Known) -> Detections:
    inverse = resizing.inverse(original_sizes(table, known.truth) if resizing.method else None)
    inverse = inverse.take(table.images.codes)
    geometry = table.geometry.map(
        lambda rows, boxes: boxes.transformed(inverse.take(rows)).astype(boxes.dtype)
    )
    return replace(table, geometry=geometry)


def _unshifted(table: Detections, places: int, known: Known) -> Detections:
    """Move each class back along the order of classes. What leaves one end enters at the other."""
    truth = known.truth
    classes = (table if truth is None else truth).class_table
    order = known.classes or classes.in_order
    readings = readings_of(table.class_table, truth, dict(enumerate(known.classes)))
    if readings and readings[0].option[1] != "index" and (numbers := class_numbers(table)):
        table = proved_reading(readings, numbers, table.origins.locate(0)).applied_to(table)
    labels = table.labels
    count = len(order)
    if truth is not None and not order:
        given = [index_or_name(str(name)) for name in truth.labels.table if name is not None]
        indices = [name for name in given if isinstance(name, int)]
        count = max(indices) + 1 if 0 in indices else 0
        if not indices:
            names = map(respeller(given), (*given, *labels.table))
            order = in_class_order({name for name in names if name is not None}, ())
    positions: dict[Name, int] = {name: position for position, name in enumerate(order)}
    respell, used = respeller(order), set(labels.used())

    def rename(label: Name) -> Name:
        if (position := positions.get(respell(label))) is not None:
            return order[(position - places) % len(order)]
        number = index_or_name(label) if isinstance(label, str) else label
        if isinstance(number, int) and (0 <= number < count or number >= places):
            return (number - places) % count if 0 <= number < count else number - places
        if label in used and not order:
            raise ObbError(
                f"{table.origins.locate(labels.first_row(label))}: the class {quoted(label)} "
                f"cannot be shifted without the order of the classes. Pass {option('classes')}."
            )
        return label

    return replace(table, labels=labels.renamed(rename))


ANGLE_DIRECTION = Slip(
    "angle-direction",
    {"": Form("their angles turn the other way", mirrored)},
    is_own_inverse=True,
)
ANGLE_UNIT = Slip(
    "angle-unit",
    {
        "radians": Form("their angles were radians, taken for degrees", _from_radians),
        "degrees": Form("their angles were degrees, taken for radians", _from_degrees),
    },
)
QUARTER_TURN = Slip(
    "quarter-turn",
    {"": Form("their widths and heights are swapped", quarter_turned)},
    is_own_inverse=True,
)
XY_SWAPPED = Slip(
    "xy-swapped",
    {
        "": Form("their x and y are swapped", transposed),
        "centres": Form("the x and y of their centres are swapped", _with_swapped_centres),
    },
    is_own_inverse=True,
)
CORNER_FOR_CENTRE = Slip(
    "corner-for-centre",
    {
        "": Form("their top-left corners were taken for their centres", _centred),
        "reverse": Form(
            "their centres were taken for their top-left corners", partial(_centred, sign=-1)
        ),
        "turned": Form(
            "the corners that they turn about were taken for their centres",
            partial(_centred, turned=True),
        ),
        "long": Form(
            "their top-left corners were taken for their centres, with the long side as width",
            partial(_centred, long=True),
        ),
    },
)
SCALE = Slip(
    "scale",
    parse=Resizing.parse,
    undo=_unscaled,
    examples=("0.625", "0.5x0.75", "fit:640", "letterbox:640", "stretch:640x480"),
)
CLASS_SHIFT = Slip("class-shift", parse=int, undo=_unshifted, examples=("1", "-1"))
SLIPS = {
    slip.name: slip
    for slip in (
        *(ANGLE_DIRECTION, ANGLE_UNIT, QUARTER_TURN),
        *(XY_SWAPPED, CORNER_FOR_CENTRE, SCALE, CLASS_SHIFT),
    )
}
