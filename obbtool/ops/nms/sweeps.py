"""NMS from lists of overlapping pairs, for the methods and measures that a backend does not have.

Pairs are fetched in sweeps, each for as many of every group's best boxes as a budget allows. A
dense cluster of near-duplicates is then suppressed by its first few boxes, and its quadratic
number of pairs is never held in memory.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from obbtool.backends import Backend, Pairs
from obbtool.backends.host import UNDECIDED, argsort_descending, decay_scores
from obbtool.core.arrays import Floats, Indices
from obbtool.ops.measures import BoxGroups, Measure
from obbtool.ops.ordering import first_k_by_code, places_in_runs
from obbtool.ops.pairs import in_order_of_a

_PAIRS_PER_BOX, _SPARE_PAIRS = 24, 1 << 18
"""The budget: enough pairs for most scenes, and always for the best box of each group."""
_SAMPLE_STEP = 32


class PairSearch:
    """Finds the pairs whose overlap is above a cutoff, among grouped boxes sorted by score."""

    def __init__(
        self, ranked: BoxGroups, measure: Measure, cutoff: float, backend: Backend
    ) -> None:
        self.ranked, self.measure, self.cutoff, self.backend = ranked, measure, cutoff, backend
        self.budget = _PAIRS_PER_BOX * len(ranked.boxes) + _SPARE_PAIRS

    @cached_property
    def groups(self) -> Indices:
        """The group of each box."""
        sizes = np.diff(self.ranked.starts)
        return np.repeat(np.arange(len(sizes)), sizes)

    def pairs_of_top_k(
        self, rows: Indices, ranks: Indices, top_k: int, others: BoxGroups, budget: int
    ) -> tuple[Pairs, int]:
        """The pairs between `others` and those `rows` whose rank in their group is below `top_k`.

        `top_k` is lowered until the pairs fit the budget, and is returned with them. In the pairs,
        `a` indexes `rows` and `b` indexes `others`.
        """
        is_first_sweep = top_k >= len(self.ranked.boxes)
        if is_first_sweep and self.seems_over_budget:
            top_k = 1
        top_k = min(top_k, int(ranks.max(initial=0)) + 1)
        # IoF divides by the first box, which has to be the one that may be suppressed.
        direction = 1 if self.measure.is_symmetric else -1
        while True:
            best = np.flatnonzero(ranks < top_k)
            a, b = (self.ranked.subset(rows[best]), others)[::direction]
            found = self.measure.pairs(a, b, self.cutoff, self.backend, budget)
            if len(found.a) <= budget:
                in_best, in_others = found[:2][::direction]
                return Pairs(best[in_best], in_others, found.iou), top_k
            # Each failed try costs a whole budget, and a dense cluster would fail at every size.
            top_k = 1 if is_first_sweep else max(top_k // 8, 1)

    @cached_property
    def seems_over_budget(self) -> bool:
        """Estimate from a sample whether all the pairs exceed the budget. Trying costs far more."""
        sample = self.ranked.subset(np.arange(0, len(self.ranked.boxes), _SAMPLE_STEP))
        limit = len(sample.boxes) + self.budget // _SAMPLE_STEP**2  # Each box overlaps itself too.
        return len(self.measure.pairs(sample, sample, self.cutoff, self.backend, limit).a) > limit


def fast_nms_in_sweeps(search: PairSearch) -> Indices:
    """For each row, the first better row that overlaps it, kept or not; or else its own index."""
    ranks = places_in_runs(search.ranked.starts)
    suppressors, ranks_done, top_k = np.arange(len(ranks)), 0, len(ranks)
    while len(
        undecided := np.flatnonzero((ranks > ranks_done) & (suppressors == np.arange(len(ranks))))
    ):
        rows, others = np.flatnonzero(ranks >= ranks_done), search.ranked.subset(undecided)
        found, top_k = search.pairs_of_top_k(
            rows, ranks[rows] - ranks_done, top_k, others, search.budget
        )
        np.minimum.at(suppressors, undecided[found.b], rows[found.a])
        ranks_done, top_k = ranks_done + top_k, top_k * 4
    return suppressors


def soft_nms_in_sweeps(
    search: PairSearch, scores: Floats, factor: Callable[[Floats], Floats], floor: float
) -> tuple[Floats, Indices]:
    """Repeatedly keep the best row, and multiply the scores that it overlaps by `factor(overlap)`.

    Returns the scores, and for each row its own index or the row that lowered it to `floor`.
    """
    scores, suppressors = scores.astype(np.float64), np.empty(len(scores), np.int64)
    rows, top_k, budget = np.arange(len(scores)), len(scores), search.budget
    while len(rows):
        others, ranks = search.ranked.subset(rows), np.empty_like(rows)
        order = first_k_by_code(argsort_descending(scores[rows]), search.groups[rows], -1)
        ranks[order] = places_in_runs(others.starts)
        found, top_k = search.pairs_of_top_k(rows, ranks, top_k, others, budget)
        found = in_order_of_a(found)
        factors = found._replace(iou=factor(found.iou.astype(np.float64, copy=False)))
        scores[rows], decided_by = decay_scores(
            scores[rows], others.starts, factors, ranks < top_k, floor
        )
        suppressors[rows] = rows[decided_by]
        # The budget grows, since boxes that decay without being dropped need all their pairs.
        budget += len(found.a)
        rows, top_k = rows[decided_by == UNDECIDED], top_k * 8
    return scores, suppressors
