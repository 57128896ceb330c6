"""Whether an unused field, such as an angle or a second shape, contradicts its box."""

import math

import numpy as np

from obbtool.core.arrays import Floats, Mask
from obbtool.core.boxes import ANGLE_UNITS, FULL_TURN, HBOX, POLY, RBOX, Boxes
from obbtool.core.units import MAX_NORMALISED, TOO_FAR_FOR_NORMALISED
from obbtool.ops.iou import aligned_overlaps
from obbtool.ops.measures import IOF, IOU, Measure

_MIN_IOU = 0.7
"""The minimum IoU of one box that is written in two ways, allowing for rounding."""
_MIN_MASK_IOU = 0.5
"""The minimum IoU of a box and a mask of one object, which were drawn separately."""


@np.errstate(all="ignore")
def find_conflicts(boxes: Boxes, numbers: Floats, is_named: bool, all_axis_aligned: bool) -> Mask:
    """Mark the rows whose numbers (an angle, an rbox or corners) describe another shape.

    `is_named` says that the field's name suggests geometry. `all_axis_aligned` says that no box of
    the whole table is rotated, so that an unused angle is probably the missing rotation.
    """
    width, is_hbox = numbers.shape[1], boxes.kind is HBOX
    if width == 1:
        # A quarter turn changes an hbox, but may already be in any other kind's numbers.
        turns = numbers / ([180, math.pi] if is_hbox else [90, math.pi / 2])
        is_rotated = ~np.isclose(turns, np.rint(turns), 0, 1e-3).any(axis=1)
        return np.asarray(is_rotated & (is_hbox or all_axis_aligned))
    if width != 5 and width not in POLY.widths:
        return np.zeros(len(numbers), bool)
    if width == 8 and boxes.kind is RBOX and np.allclose(numbers, boxes.corners(), 0, 1e-9):
        return np.zeros(len(numbers), bool)
    differs = _have_same_unit(numbers, boxes) & ~_are_same_shape(numbers, boxes)
    if is_hbox:
        differs |= _are_rotated(numbers, boxes)
    elif all_axis_aligned and width == 5 and np.abs(numbers[:, 4]).max() <= FULL_TURN:
        # Read as degrees, angles in radians are so small that the shapes would seem to agree.
        differs |= _are_rotated(numbers, boxes) & (np.abs(np.sin(2 * numbers[:, 4])) > 0.2)
    return differs if is_named else differs & _lie_near_box(numbers, boxes)


def are_axis_aligned(boxes: Boxes, min_fill: float = 1 - 1e-9) -> Mask:
    """Whether each box fills at least this fraction of its axis-aligned bounding box."""
    return np.asarray(boxes.area() >= min_fill * HBOX.area(boxes.bounding_boxes()))


def _are_rotated(numbers: Floats, boxes: Boxes) -> Mask:
    """Whether each rbox or list of corners is a shape that no hbox could hold."""
    if numbers.shape[1] != 5:
        return ~are_axis_aligned(Boxes(numbers, POLY), 0.98)
    is_hbox_and_score = np.isclose(numbers[:, :4], boxes.bounding_boxes(), 0.01).all(axis=1)
    turns = numbers[:, 4:] / [180, math.pi]
    return np.asarray(~np.isclose(turns, np.rint(turns), 0, 1e-6).any(axis=1) & ~is_hbox_and_score)


def _are_same_shape(numbers: Floats, boxes: Boxes) -> Mask:
    """Whether the numbers are the same shape as the box, in any of the usual layouts."""
    if numbers.shape[1] == 5:  # An hbox and a score, or an rbox in any angle convention.
        rectangles, bounds = Boxes(boxes.rectangles(), RBOX), Boxes(boxes.bounding_boxes(), HBOX)
        same = _overlap_enough(Boxes(numbers[:, :4], HBOX), bounds, _MIN_IOU)
        for unit in ANGLE_UNITS.values():
            same |= _overlap_enough(Boxes(numbers * [1, 1, 1, 1, unit], RBOX), rectangles, _MIN_IOU)
        return same
    polygons, is_mask = Boxes(numbers, POLY), numbers.shape[1] != 8
    min_iou = _MIN_MASK_IOU if is_mask else _MIN_IOU
    same = _overlap_enough(polygons, boxes, min_iou)
    if len(rest := np.flatnonzero(~same)):
        polygons, boxes = polygons[rest], boxes[rest]
        fitted, rectangles = Boxes(polygons.rectangles(), RBOX), Boxes(boxes.rectangles(), RBOX)
        same[rest] = _overlap_enough(fitted, rectangles, min_iou)
        if is_mask:
            same[rest] |= _overlap_enough(polygons, boxes, 0.95, IOF)
        same[rest] |= _have_a_common_corner(polygons.numbers, boxes.corners())
    return same


def _overlap_enough(a: Boxes, b: Boxes, minimum: float, measure: Measure = IOU) -> Mask:
    a = a.with_numbers(a.kind.with_positive_sides(a.numbers))
    return np.asarray((aligned_overlaps(a, b, measure, "cpu") >= minimum) | (b.area() == 0))


def _have_a_common_corner(a: Floats, b: Floats) -> Mask:
    """A shape keeps a corner even after it is clipped to the image or rounded to whole pixels."""
    gaps = np.abs(a.reshape(len(a), -1, 1, 2) - b.reshape(len(b), 1, -1, 2)).max(axis=3)
    are_pixels = np.abs(b).max(axis=1) > TOO_FAR_FOR_NORMALISED
    return np.asarray(gaps.min(axis=(1, 2)) <= np.where(are_pixels, 1, 1e-3))


def _have_same_unit(numbers: Floats, boxes: Boxes) -> Mask:
    """False where one is normalised and the other is not, as when a tool gives both."""
    sizes = np.abs(numbers[:, :4]).max(axis=1), np.abs(boxes.lengths()).max(axis=1)
    return np.asarray((np.minimum(*sizes) > MAX_NORMALISED) | (np.maximum(*sizes) <= 4))


def _lie_near_box(numbers: Floats, boxes: Boxes) -> Mask:
    """Whether the numbers, as points, lie near the box. A colour or an embedding does not."""
    width, bounds = numbers.shape[1], boxes.bounding_boxes()
    points = (numbers[:, :2] if width == 5 else numbers).reshape(len(numbers), -1, 2)
    low, high = bounds[:, None, :2], bounds[:, None, 2:]
    is_near = (np.abs(points - (low + high) / 2) <= (high - low).max(2, keepdims=True)).all((1, 2))
    return np.asarray(is_near & (np.abs(numbers).max(axis=1) > MAX_NORMALISED))
