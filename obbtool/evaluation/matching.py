"""The matchers, which decide which detection gets which ground-truth object.

A matcher sees the pairs of a detection (`a`, numbered by descending score) and an object (`b`) that
pass the threshold, sorted by `a` and then `b`. It knows nothing of boxes.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from obbtool.backends import Pairs
from obbtool.backends.host import argsort_descending, take_free_pairs
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.evaluation.candidates import Candidates
from obbtool.ops.ordering import argsort_codes, first_k_by_code, run_starts
from obbtool.ops.pairs import select

UNMATCHED = -1


class Verdict(IntEnum):
    FALSE_POSITIVE = 0
    TRUE_POSITIVE = 1
    IGNORED = 2


Verdicts = NDArray[np.int8]


class Judgement(NamedTuple):
    """What a matcher decided for each detection."""

    verdicts: Verdicts
    """[thresholds, detections]."""
    matched: Indices
    """Each detection's object at the first threshold, or UNMATCHED."""

    @classmethod
    def unmatched(cls, candidates: Candidates, cutoffs: Floats) -> Self:
        """The verdicts if no detection matched an object. `cutoffs` is [thresholds, classes]."""
        is_ignored = candidates.ignored_detections | candidates.ignored_if_unmatched
        verdicts = np.tile(is_ignored * np.int8(Verdict.IGNORED), (len(cutoffs), 1))
        matched = np.full(len(is_ignored), UNMATCHED)
        a, regions, fractions = candidates.in_regions
        labels = candidates.inputs.detections.labels.codes[candidates.ranking[a]]
        is_covered = fractions > cutoffs[:, labels]
        verdicts[:, a] = np.where(is_covered, np.int8(Verdict.IGNORED), verdicts[:, a])
        matched[a[is_covered[0]]] = regions[is_covered[0]]
        return cls(verdicts, matched)


class Matcher(NamedTuple):
    """A rule that chooses the matches among the pairs that pass a threshold."""

    name: str
    """For the metrics JSON."""
    description: str
    """For the reports."""
    match: Callable[[Pairs, int, Mask], Indices]
    """Takes the pairs, the detection count and the ignored objects. Returns the chosen pairs."""
    needs_only_best: bool = False
    """Whether it looks only at each detection's best pair, so the others need not be computed."""


class Judge(NamedTuple):
    """Replaces a `Matcher` in a protocol that needs several rounds of matching, as KITTI does."""

    name: str
    description: str
    judge: Callable[[Candidates, Floats], Judgement]
    """Takes the candidates, and the cutoffs as [thresholds, classes]."""


def _match_best_truth(pairs: Pairs, detections: int, ignored: Mask) -> Indices:
    """PASCAL VOC's rule: a detection can match only the object that it overlaps most.

    The highest-scoring such detection gets the object. An ignored object can match any number.
    """
    starts = run_starts(pairs.a)
    highest = np.repeat(np.maximum.reduceat(pairs.iou, starts[:-1]), np.diff(starts))
    best = np.flatnonzero(pairs.iou == highest)
    best = best[run_starts(pairs.a[best])[:-1]]
    claimed = pairs.b[best]
    granted = ignored[claimed]
    by_object = argsort_codes(claimed)
    granted[by_object[run_starts(claimed[by_object])[:-1]]] = True
    return best[granted]


def _match_best_free(pairs: Pairs, detections: int, ignored: Mask, step: int = 1) -> Indices:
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
    return _match_greedily(pairs, order, detections, ignored)


def _match_last_best_free(pairs: Pairs, detections: int, ignored: Mask) -> Indices:
    return _match_best_free(pairs, detections, ignored, step=-1)


def _match_first_free(pairs: Pairs, detections: int, ignored: Mask) -> Indices:
    """ICDAR's rule: each object, in input order, takes the first unmatched detection."""
    return _match_greedily(pairs, argsort_codes(pairs.b), detections, ignored)


def _match_greedily(pairs: Pairs, order: Indices, detections: int, ignored: Mask) -> Indices:
    """Go through the pairs in this order, and take each whose two boxes are still unmatched."""
    return order[take_free_pairs(select(pairs, order), detections, len(ignored))]


BEST_TRUTH = Matcher("best-truth", "VOC-style matching", _match_best_truth, needs_only_best=True)
BEST_FREE = Matcher("best-free", "COCO-style matching", _match_best_free)
LAST_BEST_FREE = BEST_FREE._replace(match=_match_last_best_free)
FIRST_FREE = Matcher("first-free", "ICDAR-style matching", _match_first_free)
