"""The verdicts of the detections, and the matchers that decide them.

A matcher sees the pairs of a detection (`a`, numbered by descending score) and an object (`b`),
sorted by `a` and then `b`, and puts them in order of preference. It knows nothing of boxes or
thresholds. At each threshold, every pair in turn is a match if it passes and both of its boxes are
still unmatched.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from obbtool.backends import Pairs
from obbtool.backends.host import argsort_descending
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.values import FrozenStruct
from obbtool.evaluation.candidates import Candidates
from obbtool.ops.ordering import argsort_codes, find_in_sorted, first_k_by_code, run_starts
from obbtool.ops.pairs import select

UNMATCHED = -1


class Verdict(IntEnum):
    FALSE_POSITIVE = 0
    TRUE_POSITIVE = 1
    IGNORED = 2


Verdicts = NDArray[np.int8]
HAS_COLUMN = 3


class VerdictTable(FrozenStruct, frozen=True, eq=False, dict=True):
    """The verdict of each detection at each threshold.

    Most detections match nothing at any threshold, so only the others have a column of verdicts.
    """

    common: Verdicts
    """Each detection's verdict at every threshold, or HAS_COLUMN. A true positive has a column."""
    columns: Verdicts
    """[thresholds, rows]."""

    @classmethod
    def of(cls, verdicts: Verdicts) -> Self:
        """The table of an array of [thresholds, detections]."""
        first = verdicts[0]
        rows = np.flatnonzero((verdicts != first).any(axis=0) | (first == Verdict.TRUE_POSITIVE))
        return cls.with_columns(first, rows, verdicts.take(rows, axis=1))

    @classmethod
    def with_columns(cls, common: Verdicts, rows: Indices, columns: Verdicts) -> Self:
        """The table in which the detections in these ascending rows have these columns."""
        common = common.copy()
        common[rows] = HAS_COLUMN
        return cls(common, columns)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        common = np.concatenate([part.common for part in parts])
        return cls(common, np.hstack([part.columns for part in parts]))

    @cached_property
    def rows(self) -> Indices:
        """The detections that have a column."""
        return np.flatnonzero(self.common == HAS_COLUMN)

    def take(self, detections: Indices) -> Self:
        """Select or reorder the detections."""
        common = self.common[detections]
        kept = self._column_numbers[detections[np.flatnonzero(common == HAS_COLUMN)]]
        return type(self)(common, self.columns.take(kept, axis=1))

    def at(self, threshold: int) -> Verdicts:
        """Every detection's verdict at the threshold with this index."""
        verdicts = self.common.copy()
        verdicts[self.rows] = self.columns[threshold]
        return verdicts

    @cached_property
    def array(self) -> Verdicts:
        """[thresholds, detections]."""
        return np.array([self.at(threshold) for threshold in range(len(self.columns))])

    @cached_property
    def _column_numbers(self) -> NDArray[np.int32]:
        numbers = np.empty(len(self.common), np.int32)
        numbers[self.rows] = np.arange(len(self.rows))
        return numbers


class Judgement(NamedTuple):
    """What a matcher decided for each detection."""

    verdicts: VerdictTable
    matches: Sequence[tuple[Indices, Indices]]
    """Some detections and their objects, at the first threshold. Later entries take priority."""

    def matched(self) -> Indices:
        """Each detection's object at the first threshold, or UNMATCHED."""
        matched = np.full(len(self.verdicts.common), UNMATCHED)
        for detections, objects in self.matches:
            matched[detections] = objects
        return matched


class Unmatched(NamedTuple):
    """What becomes of the detections if they match no object."""

    verdicts: Verdicts
    """Each detection's verdict, unless it lies in a region."""
    regions: Pairs
    is_covered: Mask
    """[thresholds, regions]: whether the region covers enough of its detection to ignore it."""

    @classmethod
    def of(cls, candidates: Candidates, cutoffs: Floats) -> Self:
        """`cutoffs` is [thresholds, classes]."""
        is_ignored = candidates.ignored_detections | candidates.ignored_if_unmatched
        regions = candidates.in_regions
        labels = candidates.inputs.detections.labels.codes[candidates.ranking[regions.a]]
        return cls(is_ignored * np.int8(Verdict.IGNORED), regions, regions.iou > cutoffs[:, labels])

    @property
    def matches(self) -> tuple[Indices, Indices]:
        """The detections that are ignored for a region at the first threshold, and the regions."""
        return self.regions.a[self.is_covered[0]], self.regions.b[self.is_covered[0]]

    def columns(self, rows: Indices) -> Verdicts:
        """[thresholds, rows]: the verdicts of these detections, which are in ascending order."""
        verdicts = np.tile(self.verdicts[rows], (len(self.is_covered), 1))
        found, positions = find_in_sorted(rows, self.regions.a)
        thresholds, regions = np.nonzero(self.is_covered[:, found])
        verdicts[thresholds, positions[regions]] = Verdict.IGNORED
        return verdicts


class Matcher(NamedTuple):
    """A rule for which pairs are preferred as matches."""

    name: str
    """For the metrics JSON."""
    description: str
    """For the reports."""
    order: Callable[[Pairs, Mask], Indices]
    """Takes the pairs and the ignored objects. Returns the pairs to try, the preferred first."""
    needs_only_best: bool = False
    """Whether it looks only at each detection's best pair, so the others need not be computed."""
    shares_ignored: bool = False
    """Whether any number of detections can match an ignored object."""


class Judge(NamedTuple):
    """Replaces a `Matcher` in a protocol that needs several rounds of matching, as KITTI does."""

    name: str
    description: str
    judge: Callable[[Candidates, Floats], Judgement]
    """Takes the candidates, and the cutoffs as [thresholds, classes]."""


def _best_pair_only(pairs: Pairs, ignored: Mask) -> Indices:
    """PASCAL VOC's rule: a detection can match only the object that it overlaps most."""
    starts = run_starts(pairs.a)
    highest = np.repeat(np.maximum.reduceat(pairs.iou, starts[:-1]), np.diff(starts))
    best = np.flatnonzero(pairs.iou == highest)
    return best[run_starts(pairs.a[best])[:-1]]


def _by_overlap(pairs: Pairs, ignored: Mask, step: int = 1) -> Indices:
    """COCO's rule: each detection in turn takes the unmatched object that it overlaps most.

    It takes an ignored object only if no other is left. Of two equal overlaps it takes the first,
    or the last if `step` is -1.
    """
    order, has_same_a = np.arange(len(pairs.a)), np.zeros(len(pairs.a) + 1, bool)
    has_same_a[1:-1] = pairs.a[1:] == pairs.a[:-1]
    # Most detections have only one pair, so only the pairs of the others are sorted.
    choices = np.flatnonzero(has_same_a[1:] | has_same_a[:-1])
    a, b, overlaps = select(pairs, rows := choices[::step])
    order[choices] = rows[first_k_by_code(argsort_descending(overlaps), 2 * a + ignored[b], -1)]
    return order


def _by_overlap_last_first(pairs: Pairs, ignored: Mask) -> Indices:
    return _by_overlap(pairs, ignored, step=-1)


def _by_object(pairs: Pairs, ignored: Mask) -> Indices:
    """ICDAR's rule: each object, in input order, takes the first unmatched detection."""
    return argsort_codes(pairs.b)


BEST_TRUTH = Matcher(
    "best-truth", "VOC-style matching", _best_pair_only, needs_only_best=True, shares_ignored=True
)
BEST_FREE = Matcher("best-free", "COCO-style matching", _by_overlap)
LAST_BEST_FREE = BEST_FREE._replace(order=_by_overlap_last_first)
FIRST_FREE = Matcher("first-free", "ICDAR-style matching", _by_object)
