"""The usual mistakes of convention, and how to undo each. `--undo` and `eval` share this table."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from obbtool.core.boxes import Boxes
from obbtool.core.class_numbers import class_numbers, proved_reading, readings_of
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, listed, one_of, option, quoted
from obbtool.core.names import Name, index_or_name, respeller
from obbtool.core.values import Value
from obbtool.evaluation.joining import in_class_order
from obbtool.io import poses
from obbtool.io.resizing import Resizing, in_pixels_of, original_sizes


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
    angles = poses.Frame.of(boxes).angles
    return poses.turned(boxes, np.radians(angles) - angles)


def _from_radians(boxes: Boxes) -> Boxes:
    # Such angles are tiny, so any quarter turn comes from a converter that renumbered the corners.
    tilts = (poses.Frame.of(boxes).angles + math.pi / 4) % (math.pi / 2) - math.pi / 4
    return poses.turned(boxes, np.degrees(tilts) - tilts)


def _with_swapped_centres(boxes: Boxes) -> Boxes:
    centres = poses.centres_of(boxes)
    return poses.moved(boxes, 1j * centres.conj() - centres)


def _centred(boxes: Boxes, sign: int = 1, turned: bool = False, long: bool = False) -> Boxes:
    frame = poses.Frame.of(boxes)
    sides = frame.widths, frame.heights
    widths, heights = (np.maximum(*sides), np.minimum(*sides)) if long else sides
    steps = np.asarray(widths + 1j * heights, complex) * (sign / 2)
    return poses.moved(boxes, steps * np.exp(1j * frame.angles) if turned else steps)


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
    {"": Form("their angles turn the other way", poses.mirrored)},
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
    {"": Form("their widths and heights are swapped", poses.quarter_turned)},
    is_own_inverse=True,
)
XY_SWAPPED = Slip(
    "xy-swapped",
    {
        "": Form("their x and y are swapped", poses.transposed),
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
