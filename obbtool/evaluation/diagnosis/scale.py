"""Estimate how the images were resized, from boxes that no longer overlap their objects.

A detection and an object of one image and class imply a factor for each axis: the ratio of their
centres. Pairs whose sides agree with that vote for it, and only true pairs all vote alike.
"""

from collections.abc import Iterator
from typing import Self

import numpy as np

from obbtool.core.arrays import Floats, Indices
from obbtool.core.boxes import Boxes
from obbtool.core.values import Value
from obbtool.evaluation.diagnosis.sample import Sample
from obbtool.io.undo import METHODS, Resizing
from obbtool.ops.ordering import argsort_codes, places_in_runs, run_starts

_MOST_PAIRS = 4096
_SIDE_RATIO = 1.5
"""How far a detection's side may be from its object's."""
_NEAR = 0.3
"""How far its centre may be, as a share of its side."""
_BIAS = 0.04
"""How far a sound detector's centres may all be off in one direction, likewise."""
_CELL = 0.02
"""Votes this close, relatively, are counted together."""
_CANDIDATES = 12
_LEAST_CHANGE = 0.01
_DENOMINATORS = (*range(1, 17), 32)


class _Extents(Value, frozen=True):
    """Bounding boxes, with a row for x and a row for y."""

    centres: Floats
    sides: Floats

    @classmethod
    def of(cls, boxes: Boxes) -> Self:
        points = np.array(boxes.corners().T, np.float64, order="C").reshape(-1, 2, len(boxes))
        low, high = points.min(axis=0), points.max(axis=0)
        return cls((low + high) / 2, high - low)

    def take(self, columns: Indices) -> Self:
        return type(self)(self.centres.take(columns, axis=1), self.sides.take(columns, axis=1))


def likely_resizings(sample: Sample) -> Iterator[Resizing]:
    """One factor for all images and, if their sizes are known, one target size for each method."""
    rows, columns = _rivals(sample)
    # Of images of one size, a target size says no more than a factor, unless they were padded.
    methods = ["letterbox"] if len(set(sample.sizes)) == 1 else METHODS
    for method in "", *([] if None in sample.sizes else methods):
        if resizing := _estimate(method, sample, rows, columns):
            yield resizing


def refined(resizing: Resizing, sample: Sample, undone: Sample) -> Resizing:
    """A better estimate, from all the pairs that match once the first is undone."""
    return _estimate(resizing.method, sample, *undone.matches) or resizing


def _rivals(sample: Sample) -> tuple[Indices, Indices]:
    """Detections beside each object of their image and class, each image's best first."""
    classes = max(sample.objects.labels.max(), sample.found.labels.max()) + 1
    wanted, found = (side.images * classes + side.labels for side in (sample.objects, sample.found))
    order = argsort_codes(wanted)
    firsts, ends = (wanted[order].searchsorted(found, side) for side in ("left", "right"))
    counts, rows = ends - firsts, argsort_codes(places_in_runs(run_starts(sample.found.images)))
    rows = rows[np.cumsum(counts[rows]) <= _MOST_PAIRS]
    places = places_in_runs(np.append(0, np.cumsum(counts[rows])))
    rows = np.repeat(rows, counts[rows])
    return rows, order[firsts[rows] + places]


def _estimate(method: str, sample: Sample, rows: Indices, columns: Indices) -> Resizing | None:
    found, objects = _Extents.of(sample.found.boxes), _Extents.of(sample.objects.boxes)
    if method:  # Placed in a unit square, the objects differ from the detections by its size.
        placing = METHODS[method](np.array(sample.sizes, np.float64), np.ones(2))
        scales, offsets = (own[sample.objects.images].T for own in placing)
        objects = _Extents(objects.centres * scales + offsets, objects.sides * scales)
    if not (fit := _factors(found.take(rows), objects.take(columns))):
        return None
    x, y = map(_usual_side if method else _usual_factor, *fit)
    if method:
        is_possible = min(x, y) >= 1 and (method == "stretch" or x == y)
    else:
        is_possible = max(abs(x - 1), abs(y - 1)) >= _LEAST_CHANGE
    return Resizing(method, x, y) if is_possible else None


def _usual_factor(value: float, error: float, bias: float) -> float:
    """A plain ratio such as 5 / 8 if one is near, so as not to correct the detector's own bias."""
    larger = max(value, 1 / value)
    for denominator in _DENOMINATORS:
        numerator = round(larger * denominator)
        ratio = numerator / denominator if value > 1 else denominator / numerator
        if abs(ratio - value) <= error + bias:
            return ratio
    return _shortest(value, error)


def _usual_side(value: float, error: float, bias: float) -> float:
    """Networks take multiples of 32 pixels."""
    nearest = 32.0 * round(value / 32)
    return nearest if abs(nearest - value) <= error + bias else round(_shortest(value, error), 0)


def _shortest(value: float, error: float) -> float:
    """The number with the fewest digits that is within the error."""
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 8))
    return next((own for own in rounded if abs(own - value) <= error), value)


def _factors(found: _Extents, objects: _Extents) -> list[list[float]] | None:
    """What most of these pairs agree that the objects' x and y were multiplied by.

    Each factor comes with its error by chance, and with what a detector's bias could add.
    """
    with np.errstate(all="ignore"):
        votes = found.centres / objects.centres
        misfits = found.sides / (votes * objects.sides)
    fits = (misfits > 1 / _SIDE_RATIO) & (misfits < _SIDE_RATIO)
    if len(voters := np.flatnonzero(fits[0] & fits[1])) < 3:
        return None
    votes, found, objects = votes.take(voters, axis=1), found.take(voters), objects.take(voters)

    cells = (np.log(votes) / _CELL + 2**15).astype(np.int64).clip(0, 2**16 - 1)
    order = argsort_codes(keys := cells[0] << 16 | cells[1])
    starts = run_starts(keys[order])
    fullest = np.argsort(-np.diff(starts), kind="stable")[:_CANDIDATES]
    sums = np.add.reduceat(votes.take(order, axis=1), starts[:-1], axis=1)
    candidates = (sums / np.diff(starts)).T[fullest]

    # In units of each detection's sides, since a large box is placed less exactly.
    given, expected = found.centres / found.sides, objects.centres / found.sides
    support = np.asarray((abs(given - candidates[:, :, None] * expected) < _NEAR).all(axis=1))
    agreeing = support[support.sum(axis=1).argmax()]
    for _ in range(3):
        if (count := np.count_nonzero(agreeing)) < 3:
            return None
        x, y = expected[:, agreeing], given[:, agreeing]
        weights = (x * x).sum(axis=1)
        factors = (x * y).sum(axis=1) / weights
        agreeing = (abs(given - factors[:, None] * expected) < _NEAR).all(axis=0)

    misses = ((y - factors[:, None] * x) ** 2).sum(axis=1)
    errors = 3 * np.sqrt(misses / (count - 1) / weights)  # Three standard errors.
    biases = _BIAS * np.sqrt(count / weights)
    fit: list[list[float]] = np.array([factors, errors, biases]).tolist()
    if abs(factors[0] - factors[1]) <= errors.sum() + biases.sum():
        common = factors @ weights / weights.sum(), errors.min(), biases.min()
        fit = [[float(number)] * 2 for number in common]
    return fit
