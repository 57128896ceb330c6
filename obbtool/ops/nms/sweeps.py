"""Suppression over sparse pairs, for the methods that a backend's own greedy one does not cover.

Pairs are fetched in rounds, for as many of each group's best boxes as a budget allows. A dense
cluster of near-duplicates is then suppressed by its first few boxes, without ever holding its
quadratic number of pairs.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from obbtool.backends import Backend, Pairs
from obbtool.backends.host import UNDECIDED, decay_scores
from obbtool.core.arrays import Floats, Indices
from obbtool.ops.measures import BoxGroups, Measure
from obbtool.ops.ordering import argsort_descending, first_k_by_code, places_in_runs
from obbtool.ops.pairs import in_order_of_a

_PAIRS_A_BOX, _SPARE_PAIRS = 24, 1 << 18
_SAMPLE_STEP = 32


class Rivals:
    """Boxes in groups, best first. Two are rivals if they overlap by more than the cutoff."""

    def __init__(
        self, ranked: BoxGroups, measure: Measure, cutoff: float, backend: Backend
    ) -> None:
        self.ranked, self.measure, self.cutoff, self.backend = ranked, measure, cutoff, backend

    @cached_property
    def groups(self) -> Indices:
        sizes = np.diff(self.ranked.starts)
        return np.repeat(np.arange(len(sizes)), sizes)

    def among(self, rows: Indices) -> BoxGroups:
        """The boxes at these rows, which ascend, with their groups."""
        boxes, starts = self.ranked
        return BoxGroups(boxes[rows], np.searchsorted(rows, starts))

    def budget(self) -> int:
        """The limit on pairs: enough for most scenes, and always for one leader per group."""
        return _PAIRS_A_BOX * len(self.ranked.boxes) + _SPARE_PAIRS

    def of_the_first(
        self, rows: Indices, places: Indices, most: int, others: BoxGroups, budget: int
    ) -> tuple[Pairs, int]:
        """The rivals in `others` of the rows ranked below `most` in their groups, and `most`.

        `most` is lowered until the pairs fit the budget. In the result, `a` indexes `rows`.
        """
        is_first_try = most >= len(self.ranked.boxes)
        if is_first_try and self.seem_too_many():
            most = 1
        most = min(most, int(places.max(initial=0)) + 1)
        while True:
            leaders = np.flatnonzero(places < most)
            # For iof, what counts is how much of the other box the leader covers.
            way = 1 if self.measure.is_symmetric else -1
            a, b = (self.among(rows[leaders]), others)[::way]
            found = self.measure.pairs(a, b, self.cutoff, self.backend, budget)
            if len(found.a) <= budget:
                own, other = found[:2][::way]
                return Pairs(leaders[own], other, found.iou), most
            # Each failed try costs a whole budget, and a dense cluster would fail at every size.
            most = 1 if is_first_try else max(most // 8, 1)

    def seem_too_many(self) -> bool:
        """Estimate from a sample whether the pairs exceed the budget: far cheaper than trying."""
        sample = self.among(np.arange(0, len(self.ranked.boxes), _SAMPLE_STEP))
        most = len(sample.boxes) + self.budget() // _SAMPLE_STEP**2  # Each also meets itself.
        found = self.measure.pairs(sample, sample, self.cutoff, self.backend, most)
        return len(found.a) > most


def first_rivals(rivals: Rivals) -> Indices:
    """Each row's first rival, suppressed or not, or its own number if none comes before it."""
    places = places_in_runs(rivals.ranked.starts)
    suppressors, done, most = np.arange(len(places)), 0, len(places)
    while len(
        open_rows := np.flatnonzero((places > done) & (suppressors == np.arange(len(suppressors))))
    ):
        rows, others = np.flatnonzero(places >= done), rivals.among(open_rows)
        found, most = rivals.of_the_first(rows, places[rows] - done, most, others, rivals.budget())
        np.minimum.at(suppressors, open_rows[found.b], rows[found.a])
        done, most = done + most, most * 4
    return suppressors


def decay(
    rivals: Rivals, scores: Floats, factor: Callable[[Floats], Floats], floor: float
) -> tuple[Floats, Indices]:
    """Soft-NMS: repeatedly keep the best row, and scale its rivals' scores by `factor(overlap)`.

    Returns the scores, and for each row its own index or the row that took it down to `floor`.
    """
    scores, suppressors = scores.astype(np.float64), np.empty(len(scores), np.int64)
    rows, most, budget = np.arange(len(scores)), len(scores), rivals.budget()
    while len(rows):
        others, places = rivals.among(rows), np.empty_like(rows)
        ranking = first_k_by_code(argsort_descending(scores[rows]), rivals.groups[rows], -1)
        places[ranking] = places_in_runs(others.starts)
        found, most = rivals.of_the_first(rows, places, most, others, budget)
        found = in_order_of_a(found)
        factors = found._replace(iou=factor(found.iou.astype(np.float64, copy=False)))
        scores[rows], local = decay_scores(
            scores[rows], others.starts, factors, places < most, floor
        )
        suppressors[rows] = rows[local]
        # The budget grows, since boxes that decay without being dropped need all their pairs.
        budget += len(found.a)
        rows, most = rows[local == UNDECIDED], most * 8
    return scores, suppressors
