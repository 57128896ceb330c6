"""The usual mistakes of convention, and how to undo each. `--undo` and `eval` share this table."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from obbtool.boxes import poses
from obbtool.boxes.affine import Affine
from obbtool.boxes.kinds import Boxes
from obbtool.detections import Detections
from obbtool.errors import ObbError, listed, one_of, option, quoted
from obbtool.joining.classes import numbering_in, settled
from obbtool.joining.resizing import Resizing
from obbtool.joining.tables import in_class_order
from obbtool.names import Name, index_or_name, respeller


class Known(NamedTuple):
    """What undoing a slip may need, beside the table that has it."""

    classes: Sequence[str] = ()
    truth: Detections | None = None
    """The ground truth that the table will be scored against, for its images and classes."""


class Slip(NamedTuple):
    name: str
    undo: Callable[[Detections, Any, Known], Detections]
    """Takes the table, the parameter and what else is known."""
    forms: dict[str, str]
    """The usual parameters, of which "" is none, each with what is then wrong with the boxes."""
    parse: Callable[[str], Any] | None = None
    """For a parameter that need not be one of the usual. Raises ValueError."""
    examples: tuple[str, ...] = ()
    is_own_inverse: bool = False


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
    for slip, parameter in map(parsed, steps):
        table = slip.undo(table, parameter, known) if len(table) else table
    return table


def _each_box(change: Callable[[Boxes, str], Boxes]) -> Callable[..., Detections]:
    def undo(table: Detections, form: str, known: Known) -> Detections:
        return replace(table, geometry=table.geometry.map(lambda _, boxes: change(boxes, form)))

    return undo


def _in_other_unit(boxes: Boxes, unit: str) -> Boxes:
    angles = poses.Frame.of(boxes).angles
    if unit == "degrees":
        return poses.turned(boxes, np.radians(angles) - angles)
    # Such angles are tiny, so any quarter turn comes from a converter that renumbered the corners.
    tilts = (angles + math.pi / 4) % (math.pi / 2) - math.pi / 4
    return poses.turned(boxes, np.degrees(tilts) - tilts)


def _centred(boxes: Boxes, form: str) -> Boxes:
    _, widths, heights, angles = poses.Frame.of(boxes)
    if form == "long":
        widths, heights = np.maximum(widths, heights), np.minimum(widths, heights)
    steps = np.asarray(widths + 1j * heights, complex) / (-2 if form == "reverse" else 2)
    return poses.moved(boxes, steps * np.exp(1j * angles) if form == "turned" else steps)


def _transformed(table: Detections, affine: Affine) -> Detections:
    geometry = table.geometry.map(
        lambda rows, boxes: boxes.transformed(affine.take(rows)).astype(boxes.dtype)
    )
    return replace(table, geometry=geometry)


def _unshifted(table: Detections, places: int, known: Known) -> Detections:
    """Move each class back along the order of classes. What leaves one end enters at the other."""
    truth = known.truth
    classes = (table if truth is None else truth).class_table
    order = known.classes or classes.listed or [classes.ids[id] for id in sorted(classes.ids)]
    table = settled(table, len(order)) if order else table
    labels = table.labels
    if truth is not None and numbering_in(truth, table, classes.listed) == "ids":
        labels = labels.renamed(lambda n: classes.ids.get(n, n) if isinstance(n, int) else n)

    count = len(order)
    if truth is not None and not order:
        given = [index_or_name(str(name)) for name in truth.labels.table if name is not None]
        numbers = [name for name in given if isinstance(name, int)]
        count = max(numbers) + 1 if 0 in numbers else 0
        if not numbers:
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
    _each_box(lambda boxes, _: poses.mirrored(boxes)),
    {"": "their angles turn the other way"},
    is_own_inverse=True,
)
ANGLE_UNIT = Slip(
    "angle-unit",
    _each_box(_in_other_unit),
    {
        "radians": "their angles were radians, taken for degrees",
        "degrees": "their angles were degrees, taken for radians",
    },
)
QUARTER_TURN = Slip(
    "quarter-turn",
    _each_box(lambda boxes, _: poses.quarter_turned(boxes)),
    {"": "they are a quarter turn off, as when width and height are swapped"},
    is_own_inverse=True,
)
XY_SWAPPED = Slip(
    "xy-swapped",
    lambda table, *_: _transformed(table, Affine(xx=0.0, xy=1.0, yx=1.0, yy=0.0)),
    {"": "their x and y are swapped"},
    is_own_inverse=True,
)
CORNER_FOR_CENTRE = Slip(
    "corner-for-centre",
    _each_box(_centred),
    {
        "": "their top-left corners were taken for their centres",
        "reverse": "their centres were taken for their top-left corners",
        "turned": "the corners that they turn about were taken for their centres",
        "long": "their top-left corners were taken for their centres, with the long side as width",
    },
)
SCALE = Slip(
    "scale",
    lambda table, resizing, known: _transformed(table, resizing.inverse(table, known.truth)),
    {},
    Resizing.parse,
    examples=("0.625", "0.5x0.75", "fit:640", "letterbox:640", "stretch:640x480"),
)
CLASS_SHIFT = Slip(
    "class-shift",
    _unshifted,
    {
        "1": "each has the class after its own",
        "-1": "each has the class before its own",
    },
    int,
)
SLIPS = {
    slip.name: slip
    for slip in (
        *(ANGLE_DIRECTION, ANGLE_UNIT, QUARTER_TURN),
        *(XY_SWAPPED, CORNER_FOR_CENTRE, SCALE, CLASS_SHIFT),
    )
}
