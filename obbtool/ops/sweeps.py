"""Suppression over sparse pairs, for the methods that a backend's own greedy one does not cover.

Pairs are fetched in rounds, for a growing number of each group's best boxes. A pile of near copies
then falls to its first few, before the square of its size is ever asked for.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from obbtool.backends import Backend, Groups, Pairs
from obbtool.backends.host import UNDECIDED, decay_scores
from obbtool.boxes import Floats, Indices
from obbtool.ops import measures
from obbtool.ops.ordering import by_code, by_falling, first_of_each, places_in_runs

_FIRST_ROUND, _GROWTH = 16, 8


@dataclass(frozen=True)
class Rivals:
    """Boxes in groups, best first. Two are rivals if they overlap by more than the cutoff."""

    ranked: Groups
    mode: str
    cutoff: float
    backend: Backend

    @cached_property
    def groups(self) -> Indices:
        sizes = np.diff(self.ranked.starts)
        return np.repeat(np.arange(len(sizes)), sizes)

    def among(self, rows: Indices) -> Groups:
        """The boxes of some rising rows."""
        boxes, starts = self.ranked
        return Groups(boxes.take(rows, axis=0), np.searchsorted(rows, starts))

    def between(self, leaders: Groups, others: Groups) -> Pairs:
        if self.mode != "iof":
            return measures.pairs(leaders, others, self.mode, self.cutoff, self.backend)
        # What counts is how much of the other box the leader covers.
        found = measures.pairs(others, leaders, self.mode, self.cutoff, self.backend)
        return Pairs(found.b, found.a, found.iou)


def first_rivals(rivals: Rivals) -> Indices:
    """Each row's first rival, suppressed or not, or its own number if none comes before it."""
    places = places_in_runs(rivals.ranked.starts)
    fates = np.arange(len(places))
    begin, end = 0, _FIRST_ROUND
    while len(open_rows := np.flatnonzero((places > begin) & (fates == np.arange(len(fates))))):
        leaders = np.flatnonzero((begin <= places) & (places < end))
        found = rivals.between(rivals.among(leaders), rivals.among(open_rows))
        np.minimum.at(fates, open_rows[found.b], leaders[found.a])
        begin, end = end, end * _GROWTH
    return fates


def decay(
    rivals: Rivals, scores: Floats, factor: Callable[[Floats], Floats], floor: float
) -> tuple[Floats, Indices]:
    """Keep the best row again and again, and scale each rival's score by `factor(overlap)`.

    Gives the scores, and each row's fate: its own number, or the row that took it down to `floor`.
    """
    scores, fates = scores.astype(np.float64), np.empty(len(scores), np.int64)
    rows, most = np.arange(len(scores)), _FIRST_ROUND
    while len(rows):
        known = np.zeros(len(rows), bool)
        known[first_of_each(by_falling(scores[rows]), rivals.groups[rows], most)] = True
        leaders, others = np.flatnonzero(known), rivals.among(rows)
        found = rivals.between(rivals.among(rows[leaders]), others)
        order = by_code(found.a)
        overlaps = found.iou[order].astype(np.float64, copy=False)
        factors = Pairs(leaders[found.a[order]], found.b[order], factor(overlaps))
        scores[rows], local = decay_scores(scores[rows], others.starts, factors, known, floor)
        fates[rows] = rows[local]
        rows, most = rows[local == UNDECIDED], most * _GROWTH
    return scores, fates
