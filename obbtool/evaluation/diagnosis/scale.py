"""Estimate how the images were resized, from boxes that no longer overlap their objects.

A detection and an object of one image and class imply a factor for each axis: the ratio of their
centres. Each pair whose sides agree with that factor votes for it. True pairs all vote for the same
factor, while the votes of false pairs are scattered.
"""

from collections.abc import Iterator
from typing import Self

import numpy as np

from obbtool.core.arrays import Floats, Indices
from obbtool.core.boxes import Boxes
from obbtool.core.values import FrozenStruct
from obbtool.evaluation.diagnosis.sample import Sample
from obbtool.io.undo import RESIZE_METHODS, Resizing
from obbtool.ops.ordering import argsort_codes, places_in_runs, run_starts

_MAX_PAIRS = 4096
_MAX_SIDE_RATIO = 1.5
"""The maximum ratio between a detection's side and its object's."""
_MAX_CENTRE_ERROR = 0.3
"""The maximum distance between their centres, as a fraction of the detection's side."""
_MAX_BIAS = 0.04
"""How far all of a good detector's centres may be off in one direction, as a fraction of a side."""
_CELL = 0.02
"""Votes that differ by less than this fraction are counted together."""
_CANDIDATES = 12
_MIN_CHANGE = 0.01
_DENOMINATORS = (*range(1, 17), 32)


class _Extents(FrozenStruct, frozen=True):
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
    """Estimate one factor for all images, and one target size for each method of resizing.

    The target sizes need the sizes of the images.
    """
    rows, columns = _candidate_pairs(sample)
    # If all images have one size, a target size is the same as a factor, unless they were padded.
    methods = ["letterbox"] if len(set(sample.sizes)) == 1 else RESIZE_METHODS
    for method in "", *([] if None in sample.sizes else methods):
        if resizing := _estimate(method, sample, rows, columns):
            yield resizing


def refine_resizing(resizing: Resizing, sample: Sample, changed: Sample) -> Resizing:
    """A better estimate, from the matches in `changed`: the sample with `resizing` undone."""
    return _estimate(resizing.method, sample, *changed.matches) or resizing


def _candidate_pairs(sample: Sample) -> tuple[Indices, Indices]:
    """Pair each detection, highest scores first, with every object of its image and class."""
    classes = max(sample.objects.labels.max(), sample.detections.labels.max()) + 1
    objects, detections = (
        s.images * classes + s.labels for s in (sample.objects, sample.detections)
    )
    order = argsort_codes(objects)
    firsts, ends = (objects[order].searchsorted(detections, side) for side in ("left", "right"))
    counts, rows = (
        ends - firsts,
        argsort_codes(places_in_runs(run_starts(sample.detections.images))),
    )
    rows = rows[np.cumsum(counts[rows]) <= _MAX_PAIRS]
    places = places_in_runs(np.append(0, np.cumsum(counts[rows])))
    rows = np.repeat(rows, counts[rows])
    return rows, order[firsts[rows] + places]


def _estimate(method: str, sample: Sample, rows: Indices, columns: Indices) -> Resizing | None:
    detections, objects = _Extents.of(sample.detections.boxes), _Extents.of(sample.objects.boxes)
    if method:
        # Resize the objects into a unit square. The factor to the detections is then the target
        # size.
        placing = RESIZE_METHODS[method](np.array(sample.sizes, np.float64), np.ones(2))
        scales, offsets = (values[sample.objects.images].T for values in placing)
        objects = _Extents(objects.centres * scales + offsets, objects.sides * scales)
    if not (fit := _fit_factors(detections.take(rows), objects.take(columns))):
        return None
    x, y = map(_round_side if method else _round_factor, *fit)
    if method:
        is_possible = min(x, y) >= 1 and (method == "stretch" or x == y)
    else:
        is_possible = max(abs(x - 1), abs(y - 1)) >= _MIN_CHANGE
    return Resizing(method, x, y) if is_possible else None


def _round_factor(value: float, error: float, bias: float) -> float:
    """Round to a simple ratio such as 5 / 8 if one is near, to leave out the detector's bias."""
    larger = max(value, 1 / value)
    for denominator in _DENOMINATORS:
        numerator = round(larger * denominator)
        ratio = numerator / denominator if value > 1 else denominator / numerator
        if abs(ratio - value) <= error + bias:
            return ratio
    return _fewest_digits(value, error)


def _round_side(value: float, error: float, bias: float) -> float:
    """Round to a multiple of 32 pixels if one is near, since networks take such sizes."""
    nearest = 32.0 * round(value / 32)
    return (
        nearest if abs(nearest - value) <= error + bias else round(_fewest_digits(value, error), 0)
    )


def _fewest_digits(value: float, error: float) -> float:
    """The number with the fewest digits that is within the error."""
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 8))
    return next((number for number in rounded if abs(number - value) <= error), value)


def _fit_factors(detections: _Extents, objects: _Extents) -> list[list[float]] | None:
    """The factors for x and y on which most of these pairs agree.

    Returns three rows: the factors, their random errors, and the error that a bias could add.
    """
    with np.errstate(all="ignore"):
        votes = detections.centres / objects.centres
        misfits = detections.sides / (votes * objects.sides)
    fits = (misfits > 1 / _MAX_SIDE_RATIO) & (misfits < _MAX_SIDE_RATIO)
    if len(voters := np.flatnonzero(fits[0] & fits[1])) < 3:
        return None
    votes, detections, objects = (
        votes.take(voters, axis=1),
        detections.take(voters),
        objects.take(voters),
    )

    cells = (np.log(votes) / _CELL + 2**15).astype(np.int64).clip(0, 2**16 - 1)
    order = argsort_codes(keys := cells[0] << 16 | cells[1])
    starts = run_starts(keys[order])
    fullest = np.argsort(-np.diff(starts), kind="stable")[:_CANDIDATES]
    sums = np.add.reduceat(votes.take(order, axis=1), starts[:-1], axis=1)
    candidates = (sums / np.diff(starts)).T[fullest]

    # In units of each detection's sides, since a large box is placed less exactly.
    given, expected = detections.centres / detections.sides, objects.centres / detections.sides
    support = np.asarray(
        (abs(given - candidates[:, :, None] * expected) < _MAX_CENTRE_ERROR).all(axis=1)
    )
    agreeing = support[support.sum(axis=1).argmax()]
    for _ in range(3):
        if (count := np.count_nonzero(agreeing)) < 3:
            return None
        x, y = expected[:, agreeing], given[:, agreeing]
        weights = (x * x).sum(axis=1)
        factors = (x * y).sum(axis=1) / weights
        agreeing = (abs(given - factors[:, None] * expected) < _MAX_CENTRE_ERROR).all(axis=0)

    misses = ((y - factors[:, None] * x) ** 2).sum(axis=1)
    errors = 3 * np.sqrt(misses / (count - 1) / weights)  # Three standard errors.
    biases = _MAX_BIAS * np.sqrt(count / weights)
    fit: list[list[float]] = np.array([factors, errors, biases]).tolist()
    if abs(factors[0] - factors[1]) <= errors.sum() + biases.sum():
        common = factors @ weights / weights.sum(), errors.min(), biases.min()
        fit = [[float(number)] * 2 for number in common]
    return fit
