"""Whether the geometry that a reader left says the same as the box that it took."""

import math

import numpy as np

from obbtool.core.angles import ANGLE_UNITS, FULL_TURN
from obbtool.core.arrays import Flags, Floats
from obbtool.core.boxes import HBOX, POLY, RBOX, Boxes
from obbtool.core.units import MAX_NORMALISED, TOO_FAR_FOR_NORMALISED
from obbtool.ops.iou import aligned_overlaps
from obbtool.ops.measures import IOF, IOU, Measure

_CLOSE, _LOOSE = 0.7, 0.5
"""The IoU of two spellings of one box, given rounding; and of two that were drawn separately."""


@np.errstate(all="ignore")
def conflicts(boxes: Boxes, numbers: Floats, is_named: bool, are_all_upright: bool) -> Flags:
    """Which rows' numbers (an angle, an rbox or corners) say more than their box, or differ.

    `is_named` says that the field's name is one for geometry.
    """
    width, is_hbox = numbers.shape[1], boxes.kind is HBOX
    if width == 1:
        # A quarter turn changes an hbox, but may already be in any other kind's numbers.
        turns = numbers / ([180, math.pi] if is_hbox else [90, math.pi / 2])
        is_turned = ~np.isclose(turns, np.rint(turns), 0, 1e-3).any(axis=1)
        return np.asarray(is_turned & (is_hbox or are_all_upright))
    if width != 5 and width not in POLY.widths:
        return np.zeros(len(numbers), bool)
    if width == 8 and boxes.kind is RBOX and np.allclose(numbers, boxes.corners(), 0, 1e-9):
        return np.zeros(len(numbers), bool)
    differs = _in_one_unit(numbers, boxes) & ~_agree(numbers, boxes)
    if is_hbox:
        differs |= _is_turned(numbers, boxes)
    elif are_all_upright and width == 5 and np.abs(numbers[:, 4]).max() <= FULL_TURN:
        # These radians would pass for a few degrees.
        differs |= _is_turned(numbers, boxes) & (np.abs(np.sin(2 * numbers[:, 4])) > 0.2)
    return differs if is_named else differs & _could_be_its_shape(numbers, boxes)


def are_upright(boxes: Boxes, fill: float = 1 - 1e-9) -> Flags:
    return np.asarray(boxes.area() >= fill * HBOX.area(boxes.bounding_boxes()))


def _is_turned(numbers: Floats, boxes: Boxes) -> Flags:
    """Whether an rbox or a list of corners is one that no hbox could hold."""
    if numbers.shape[1] != 5:
        return ~are_upright(Boxes(numbers, POLY), 0.98)
    # Otherwise they are the box's own corners, and a score.
    with_a_score = np.isclose(numbers[:, :4], boxes.bounding_boxes(), 0.01).all(axis=1)
    turns = numbers[:, 4:] / [180, math.pi]
    return np.asarray(~np.isclose(turns, np.rint(turns), 0, 1e-6).any(axis=1) & ~with_a_score)


def _agree(numbers: Floats, boxes: Boxes) -> Flags:
    """Whether the numbers are the same shape as the box, in any of the usual layouts."""
    if numbers.shape[1] == 5:
        rectangles, outer = Boxes(boxes.rectangles(), RBOX), Boxes(boxes.bounding_boxes(), HBOX)
        agree = _overlap(Boxes(numbers[:, :4], HBOX), outer, _CLOSE)  # And then a score.
        for unit in ANGLE_UNITS.values():
            agree |= _overlap(Boxes(numbers * [1, 1, 1, 1, unit], RBOX), rectangles, _CLOSE)
        return agree
    corners, is_a_mask = Boxes(numbers, POLY), numbers.shape[1] != 8
    agree = _overlap(corners, boxes, _LOOSE if is_a_mask else _CLOSE)
    if len(rest := np.flatnonzero(~agree)):
        corners, boxes = corners[rest], boxes[rest]
        fitted = (Boxes(own.rectangles(), RBOX) for own in (corners, boxes))
        agree[rest] = _overlap(next(fitted), next(fitted), _LOOSE if is_a_mask else _CLOSE)
        agree[rest] |= _overlap(corners, boxes, 0.95, IOF) if is_a_mask else False
        agree[rest] |= _share_a_corner(corners.numbers, boxes.corners())
    return agree


def _overlap(a: Boxes, b: Boxes, least: float, measure: Measure = IOU) -> Flags:
    sound = a.with_numbers(a.kind.with_positive_sides(a.numbers))
    return np.asarray((aligned_overlaps(sound, b, measure, "cpu") >= least) | (b.area() == 0))


def _share_a_corner(a: Floats, b: Floats) -> Flags:
    """Corners that were clipped to the image, or rounded to whole pixels, still do."""
    gaps = np.abs(a.reshape(len(a), -1, 1, 2) - b.reshape(len(b), 1, -1, 2)).max(axis=3)
    are_pixels = np.abs(b).max(axis=1) > TOO_FAR_FOR_NORMALISED
    return np.asarray(gaps.min(axis=(1, 2)) <= np.where(are_pixels, 1, 1e-3))


def _in_one_unit(numbers: Floats, boxes: Boxes) -> Flags:
    """False where one is normalised and the other is not, as when a tool gives both."""
    sizes = np.abs(numbers[:, :4]).max(axis=1), np.abs(boxes.lengths()).max(axis=1)
    return np.asarray((np.minimum(*sizes) > MAX_NORMALISED) | (np.maximum(*sizes) <= 4))


def _could_be_its_shape(numbers: Floats, boxes: Boxes) -> Flags:
    """For numbers whose name says nothing, and which may be a colour or an embedding."""
    width, outer = numbers.shape[1], boxes.bounding_boxes()
    points = (numbers[:, :2] if width == 5 else numbers).reshape(len(numbers), -1, 2)
    low, high = outer[:, None, :2], outer[:, None, 2:]
    is_near = (np.abs(points - (low + high) / 2) <= (high - low).max(2, keepdims=True)).all((1, 2))
    return np.asarray(is_near & (np.abs(numbers).max(axis=1) > MAX_NORMALISED))
