"""Match detections to ground-truth objects.

A matcher sees the pairs of a detection (`a`, numbered by descending score) and an object (`b`) that
pass the threshold, sorted by `a` and then `b`. It knows nothing of boxes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from obbtool.arrays import Flags, Indices
from obbtool.backends import Pairs
from obbtool.backends.host import take_free_pairs
from obbtool.ops.ordering import argsort_codes, argsort_descending, first_k_by_code, run_starts
from obbtool.ops.overlap.pairs import select

UNMATCHED = -1


class Matcher(NamedTuple):
    name: str
    match: Callable[[Pairs, int, Flags], Indices]
    """Takes the pairs, the detection count and the ignored objects. Returns the chosen pairs."""
    needs_only_best: bool = False
    """Whether it looks at each detection's best pair alone, so that the rest need not be found."""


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


def match_best_free(pairs: Pairs, detections: int, ignored: Flags) -> Indices:
    """Each detection takes the best object still free, and an ignored one as a last resort."""
    order = first_k_by_code(argsort_descending(pairs.iou), 2 * pairs.a + ignored[pairs.b], -1)
    return _in_turn(pairs, order, detections, ignored)


def match_first_free(pairs: Pairs, detections: int, ignored: Flags) -> Indices:
    """Each object, in the order read, takes the first detection that is still free."""
    return _in_turn(pairs, argsort_codes(pairs.b), detections, ignored)


def _in_turn(pairs: Pairs, order: Indices, detections: int, ignored: Flags) -> Indices:
    return order[take_free_pairs(select(pairs, order), detections, len(ignored))]


BEST_TRUTH = Matcher("best-truth", match_best_truth, needs_only_best=True)
BEST_FREE = Matcher("best-free", match_best_free)
FIRST_FREE = Matcher("first-free", match_first_free)
