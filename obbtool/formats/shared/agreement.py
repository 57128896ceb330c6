"""Whether the geometry that a reader left says the same as the box that it took."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from obbtool.arrays import Flags, Floats
from obbtool.boxes.angles import ANGLE_UNITS, FULL_TURN
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import HBOX, POLY, RBOX, Boxes
from obbtool.formats.shared.clues import Clue
from obbtool.ops.overlap.dense import aligned_overlaps
from obbtool.ops.overlap.measures import IOU

_CLOSE, _LOOSE = 0.7, 0.5
"""The IoU of two spellings of one box, given rounding; and of two that were drawn separately."""
_SLACK = math.radians(10)
"""How far a rectangle fitted to drawn corners may be from their stated angle."""
_TOLERATED = 0.1
"""The share of boxes that may disagree, as those clipped at an image's edge do."""


def first_conflict(taken: BoxColumn, clues: Sequence[Clue]) -> int | None:
    """The first row whose clue says more than its box does, or, if many do, something else."""
    shapes = taken.map(lambda rows, boxes: boxes.flat()).uniform().astype(np.float64)
    widths = np.array([len(clue.numbers) for clue in clues])
    is_hbox = taken.measure(lambda boxes: np.full(len(boxes), boxes.kind is HBOX))
    is_named = np.array([clue.is_named for clue in clues])
    differs, says_more = np.zeros((2, len(clues)), bool)
    for width in np.unique(widths).tolist():
        rows = np.flatnonzero(widths == width)
        numbers, boxes = np.array([clues[row].numbers for row in rows.tolist()]), shapes[rows]
        with np.errstate(all="ignore"):
            counts = is_named[rows] | _could_be_its_shape(numbers, boxes)
            if width > 1:
                differs[rows] = counts & _in_one_unit(numbers, boxes) & ~_agree(numbers, boxes)
            elif np.mean(misfits := _angles_differ(numbers[:, 0], boxes)) > 0.5:
                differs[rows] = misfits
            is_turned = counts & _is_turned(numbers, boxes)
            says_more[rows] = is_turned & is_hbox[rows]
            if width == 5 and np.abs(numbers[:, 4]).max() <= FULL_TURN:
                # These radians would pass for a few degrees.
                is_clear = np.abs(np.sin(2 * numbers[:, 4])) > 0.2
                differs[rows] |= is_turned & is_clear & _is_upright(boxes, 1 - 1e-9)
    if says_more.any():
        return int(says_more.argmax())
    return int(differs.argmax()) if differs.mean() > _TOLERATED else None


def _is_turned(numbers: Floats, boxes: Boxes) -> Flags:
    """Whether an angle, an rbox or a list of corners is one that no hbox could hold."""
    if numbers.shape[1] == 5:
        # Otherwise they are the box's own corners, and a score.
        with_a_score = np.isclose(numbers[:, :4], boxes.bounding_boxes(), 0.01).all(axis=1)
        return np.asarray(_is_turned(numbers[:, 4:], boxes) & ~with_a_score)
    if numbers.shape[1] == 1:
        turns = numbers / [180, math.pi]
        return np.asarray(~np.isclose(turns, np.rint(turns), 0, 1e-6).any(axis=1))
    if numbers.shape[1] not in POLY.widths:
        return np.zeros(len(numbers), bool)
    return ~_is_upright(Boxes(numbers, POLY), 0.98)


def _is_upright(boxes: Boxes, fill: float) -> Flags:
    return np.asarray(boxes.area() >= fill * HBOX.area(boxes.bounding_boxes()))


def _angles_differ(angles: Floats, boxes: Boxes) -> Flags:
    """Under whichever convention suits them best. Quarter turns make no difference."""
    slack, quarter = np.where(_is_upright(boxes, 1 - 1e-9), 1e-3, _SLACK), math.pi / 2
    gaps = angles * np.array([*ANGLE_UNITS.values()])[:, None] - boxes.rectangles()[:, 4]
    differ = np.abs(gaps - quarter * np.rint(gaps / quarter)) > slack
    return np.asarray(differ[differ.sum(axis=1).argmin()])


def _agree(numbers: Floats, boxes: Boxes) -> Flags:
    """Whether the numbers are the same shape as the box, in any of the usual layouts."""
    agree = np.zeros(len(numbers), bool)
    for reading, taken, least in _readings(numbers, boxes):
        sound = reading.with_numbers(reading.kind.with_positive_sides(reading.numbers))
        overlaps = aligned_overlaps(sound, taken, IOU, "cpu")
        agree |= (overlaps >= least) | ((sound.area() == 0) & (taken.area() == 0))
    return agree


def _readings(numbers: Floats, boxes: Boxes) -> Iterator[tuple[Boxes, Boxes, float]]:
    """Each thing that the numbers may mean, with what it should then overlap, and by how much."""
    width, rectangles = numbers.shape[1], Boxes(boxes.rectangles(), RBOX)
    start, size, outer = numbers[:, :2], numbers[:, 2:4], Boxes(boxes.bounding_boxes(), HBOX)
    if width == 4:
        yield Boxes(numbers, HBOX), outer, _LOOSE
        for centre in start, start + size / 2:
            yield Boxes(np.hstack([centre - size / 2, centre + size / 2]), HBOX), outer, _LOOSE
            for angles in rectangles.numbers[:, 4], rectangles.numbers[:, 4] + math.pi / 2:
                yield Boxes(np.column_stack([centre, size, angles]), RBOX), rectangles, _LOOSE
    elif width == 5:
        yield Boxes(numbers[:, :4], HBOX), outer, _CLOSE  # And then a score.
        for unit in ANGLE_UNITS.values():
            yield Boxes(numbers * [1, 1, 1, 1, unit], RBOX), rectangles, _CLOSE
    elif width in POLY.widths:
        corners, least = Boxes(numbers, POLY), _CLOSE if width == 8 else _LOOSE
        yield corners, boxes, least
        yield Boxes(corners.rectangles(), RBOX), rectangles, least


def _in_one_unit(numbers: Floats, boxes: Boxes) -> Flags:
    """False where one is normalised and the other is not, as when a tool gives both."""
    reach = np.abs(numbers[:, :4]).max(axis=1), np.abs(boxes.bounding_boxes()).max(axis=1)
    return np.asarray((np.minimum(*reach) > 1.5) | (np.maximum(*reach) <= 4))


def _could_be_its_shape(numbers: Floats, boxes: Boxes) -> Flags:
    """For numbers whose name says nothing, and which may be a colour or an embedding."""
    width, outer = numbers.shape[1], boxes.bounding_boxes()
    if width != 5 and width not in POLY.widths:
        return np.zeros(len(numbers), bool)
    points = (numbers[:, :2] if width == 5 else numbers).reshape(len(numbers), -1, 2)
    low, high = outer[:, None, :2], outer[:, None, 2:]
    is_near = (np.abs(points - (low + high) / 2) <= (high - low).max(2, keepdims=True)).all((1, 2))
    return np.asarray(is_near | ((width == 8) & (np.abs(numbers).max(axis=1) > 8)))
