"""Estimate how the images were resized, from boxes that no longer overlap their objects.

A detection and an object of one image and class imply a factor for each axis: the ratio of their
centres. Pairs whose sides agree with that vote for it, and only true pairs all vote alike.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from obbtool.arrays import Floats, Indices
from obbtool.detections import Detections
from obbtool.evaluation.sample import Sample
from obbtool.joining.resizing import METHODS, Resizing
from obbtool.ops.ordering import argsort_codes, places_in_runs, run_starts

_PAIRS_AN_OBJECT = 24
_SIDE_RATIO = 1.5
"""How far a detection's side may be from its object's."""
_NEAR = 0.3
"""How far its centre may be, as a share of its side."""
_CELL = 0.02
"""Votes this close, relatively, are counted together."""
_CANDIDATES = 12
_LEAST_CHANGE = 0.01


class _Extents(NamedTuple):
    """Bounding boxes, with a row for x and a row for y."""

    centres: Floats
    sides: Floats

    @classmethod
    def of(cls, table: Detections) -> "_Extents":
        points = np.array(table.shapes.corners().T, np.float64).reshape(-1, 2, len(table))
        low, high = points.min(axis=0), points.max(axis=0)
        return cls((low + high) / 2, high - low)

    def take(self, columns: Indices) -> "_Extents":
        return _Extents(self.centres.take(columns, axis=1), self.sides.take(columns, axis=1))


def likely_resizings(sample: Sample) -> Iterator[Resizing]:
    """One factor for all images and, if their sizes are known, one target size for each method."""
    rows, columns = _rivals(sample)
    found, objects = _Extents.of(sample.found).take(rows), _Extents.of(sample.objects)
    factors = _factors(found, objects.take(columns))
    if factors and max(abs(factor - 1) for factor in factors) >= _LEAST_CHANGE:
        yield Resizing("", *factors)

    images, known = sample.objects.images, sample.objects.image_table.sizes
    if not all(name in known for name in images.table):
        return
    sizes = np.array([known[name] for name in images.table], np.float64)
    for name, method in METHODS.items():
        # Placed in a unit square, the objects differ from the detections by the target's size.
        scales, offsets = (own[images.codes].T for own in method(sizes, np.ones(2)))
        if not (np.ptp(scales, axis=1).any() or offsets.any()):
            continue
        placed = _Extents(objects.centres * scales + offsets, objects.sides * scales)
        target = _factors(found, placed.take(columns), _usual_side)
        if target and min(target) >= 1 and (name == "stretch" or target[0] == target[1]):
            yield Resizing(name, *target)


def _rivals(sample: Sample) -> tuple[Indices, Indices]:
    """Detections beside each object of their image and class, those with the fewest first."""
    wanted, found = (side.labels.within(side.images.codes) for side in sample)
    order = argsort_codes(wanted)
    firsts, ends = (wanted[order].searchsorted(found, side) for side in ("left", "right"))
    counts = ends - firsts
    rows = argsort_codes(counts)
    if sample.found.scores is not None:  # Half of them are enough, so take the better half.
        is_better = sample.found.scores >= np.sort(sample.found.scores)[-len(wanted) :][0]
        rows = np.concatenate([rows[is_better[rows]], rows[~is_better[rows]]])
    rows = rows[np.cumsum(counts[rows]) <= _PAIRS_AN_OBJECT * max(len(wanted), 256)]
    places = places_in_runs(np.append(0, np.cumsum(counts[rows])))
    rows = np.repeat(rows, counts[rows])
    return rows, order[firsts[rows] + places]


def _simplest(value: float, error: float) -> float:
    """The number with the fewest digits that is within the error."""
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 8))
    return next((own for own in rounded if abs(own - value) <= error), value)


def _usual_side(value: float, error: float) -> float:
    """Networks take multiples of 32 pixels."""
    nearest = 32.0 * round(value / 32)
    return nearest if abs(nearest - value) <= error else float(round(_simplest(value, error)))


def _factors(
    found: _Extents, objects: _Extents, rounded: Callable[[float, float], float] = _simplest
) -> tuple[float, float] | None:
    """What most of these pairs agree that the objects' x and y were multiplied by."""
    with np.errstate(all="ignore"):
        votes = found.centres / objects.centres
        misfits = found.sides / (votes * objects.sides)
    fits = (misfits > 1 / _SIDE_RATIO) & (misfits < _SIDE_RATIO)
    if len(voters := np.flatnonzero(fits[0] & fits[1])) < 3:
        return None
    votes, (centres, sides) = votes.take(voters, axis=1), found.take(voters)
    origins = objects.centres.take(voters, axis=1)

    cells = (np.log(votes) / _CELL + 2**15).astype(np.int64).clip(0, 2**16 - 1)
    order = argsort_codes(keys := cells[0] << 16 | cells[1])
    starts = run_starts(keys[order])
    fullest = np.argsort(-np.diff(starts), kind="stable")[:_CANDIDATES]
    sums = np.add.reduceat(votes.take(order, axis=1), starts[:-1], axis=1)
    candidates = (sums / np.diff(starts)).T[fullest]

    # In units of each detection's sides, since a large box is placed less exactly.
    given, expected = centres / sides, origins / sides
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
    # Three standard errors, and a little for a detector's own bias.
    errors = (3 * np.sqrt(misses / (count - 1)) + 0.01 * np.sqrt(count)) / np.sqrt(weights)
    if abs(factors[0] - factors[1]) <= errors.sum():
        common = rounded(factors @ weights / weights.sum(), errors.min())
        return common, common
    return rounded(factors[0], errors[0]), rounded(factors[1], errors[1])
