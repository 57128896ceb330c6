"""Match detections to ground-truth objects.

A matcher sees the pairs of a detection (`a`, numbered by descending score) and an object (`b`) that
pass the threshold, sorted by `a` and then `b`. It knows nothing of boxes.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from obbtool.backends import Pairs
from obbtool.backends.host import take_free_pairs
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.evaluation.candidates import Candidates
from obbtool.ops.ordering import argsort_codes, argsort_descending, first_k_by_code, run_starts
from obbtool.ops.pairs import select

UNMATCHED = -1


class Verdict(IntEnum):
    FALSE_POSITIVE = 0
    TRUE_POSITIVE = 1
    IGNORED = 2


Verdicts = NDArray[np.int8]


class Judgement(NamedTuple):
    verdicts: Verdicts
    """A row for each threshold."""
    matched: Indices
    """Each detection's object at the first threshold, or UNMATCHED."""

    @classmethod
    def unmatched(cls, candidates: Candidates, cutoffs: Floats) -> Self:
        """What each detection is if it takes no object. `cutoffs` are [thresholds, classes]."""
        is_ignored = candidates.ignored_detections | candidates.excused_detections
        verdicts = np.tile(is_ignored * np.int8(Verdict.IGNORED), (len(cutoffs), 1))
        matched, (a, b, shares) = np.full(len(is_ignored), UNMATCHED), candidates.in_regions
        is_within = (
            shares > cutoffs[:, candidates.inputs.detections.labels.codes[candidates.ranking[a]]]
        )
        verdicts[:, a] = np.where(is_within, np.int8(Verdict.IGNORED), verdicts[:, a])
        matched[a[is_within[0]]] = b[is_within[0]]
        return cls(verdicts, matched)


class Matcher(NamedTuple):
    name: str
    match: Callable[[Pairs, int, Flags], Indices]
    """Takes the pairs, the detection count and the ignored objects. Returns the chosen pairs."""
    needs_only_best: bool = False
    """Whether it looks at each detection's best pair alone, so that the rest need not be found."""


class Judge(NamedTuple):
    """In place of a matcher, where one round of matching does not settle the verdicts."""

    name: str
    judge: Callable[[Candidates, Floats], Judgement]
    """Takes the cutoffs too."""


def match_best_truth(pairs: Pairs, detections: int, ignored: Flags) -> Indices:
    """Each detection considers only the object that it overlaps most, even if already matched.

    The first to claim an object gets it; an ignored object takes any number of claims.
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


def match_best_free(pairs: Pairs, detections: int, ignored: Flags, step: int = 1) -> Indices:
    """Each detection takes the best object still free, and an ignored one as a last resort.

    Of two that are as good it takes the first, or with a `step` of -1 the last.
    """
    order, is_shared = np.arange(len(pairs.a)), np.zeros(len(pairs.a) + 1, bool)
    is_shared[1:-1] = pairs.a[1:] == pairs.a[:-1]
    choices = np.flatnonzero(is_shared[1:] | is_shared[:-1])  # Most detections have just one.
    a, b, overlaps = select(pairs, rows := choices[::step])
    order[choices] = rows[first_k_by_code(argsort_descending(overlaps), 2 * a + ignored[b], -1)]
    return _in_turn(pairs, order, detections, ignored)


def match_last_best_free(pairs: Pairs, detections: int, ignored: Flags) -> Indices:
    return match_best_free(pairs, detections, ignored, step=-1)


def match_first_free(pairs: Pairs, detections: int, ignored: Flags) -> Indices:
    """Each object, in the order read, takes the first detection that is still free."""
    return _in_turn(pairs, argsort_codes(pairs.b), detections, ignored)


def _in_turn(pairs: Pairs, order: Indices, detections: int, ignored: Flags) -> Indices:
    return order[take_free_pairs(select(pairs, order), detections, len(ignored))]


BEST_TRUTH = Matcher("best-truth", match_best_truth, needs_only_best=True)
BEST_FREE = Matcher("best-free", match_best_free)
LAST_BEST_FREE = Matcher("best-free", match_last_best_free)
FIRST_FREE = Matcher("first-free", match_first_free)
