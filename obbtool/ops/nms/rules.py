"""The settings and the result of a run of NMS."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from obbtool.backends import Backend
from obbtool.core.arrays import Array, Floats, Indices
from obbtool.core.boxes import Boxes
from obbtool.ops.measures import IOU, BoxGroups, Measure
from obbtool.ops.ordering import argsort_descending
from obbtool.ops.thresholds import above

_LOWEST_TO_ADAPT = 0.5


class NmsMethod(NamedTuple):
    """How NMS treats a box that a higher-scoring one overlaps. `methods.py` lists the methods."""

    name: str
    summary: str
    """For `--help`."""
    decide: Callable[[BoxGroups, Any, "NmsRules", Backend], tuple[Any, Array]]
    """Takes grouped boxes by descending score. Returns their scores, and each row's suppressor.

    A kept row suppresses itself. The scores, in and out, are None unless `changes_scores`.
    """
    changes_scores: bool = False
    combine: (
        Callable[[Boxes, "NmsOutcome", Indices, Indices], tuple[Boxes, "NmsOutcome"]] | None
    ) = None
    """Makes a new box and score for each kept box, out of those that it suppressed."""
    takes_eta: bool = False


class NmsRules(NamedTuple):
    """The thresholds and the method of NMS. The caller has validated the values."""

    iou_threshold: float
    method: NmsMethod
    measure: Measure = IOU
    score_threshold: float | None = None
    nms_top_k: int = -1
    eta: float = 1.0
    sigma: float = 0.5

    def cutoffs(self, precision: DTypeLike, starts: Indices) -> Floats:
        """The cutoff after each kept box, for groups at `starts`. The last applies from then on."""
        if self.eta >= 1 or self.iou_threshold <= _LOWEST_TO_ADAPT:
            return np.array([above(max(self.iou_threshold, -1), precision)], precision)
        factors = np.full(np.diff(starts).max() + 1, self.eta, precision)
        factors[0] = self.iou_threshold
        thresholds: Array = np.cumprod(factors)  # Rounded after each product, as Paddle's are.
        steps = np.count_nonzero(thresholds[:-1] > _LOWEST_TO_ADAPT)
        return np.asarray(thresholds[1 : steps + 1] + above(0, precision))


class NmsOutcome(NamedTuple):
    """Row `rows[k]` was suppressed by row `leaders[k]`, or kept if that is itself.

    Rows are sorted by group, then by descending original score.
    """

    rows: Indices
    leaders: Indices
    scores: Floats
    """Every row's score afterwards."""
    best_first: Indices | None = None
    """The rows by descending score, if no score has changed since they were sorted."""

    def ranking(self) -> Array:
        """The rows that are left, by descending score and then in input order."""
        is_kept = np.zeros(len(self.scores), bool)
        is_kept[self.rows] = self.leaders == self.rows
        if self.best_first is not None:
            return self.best_first[is_kept[self.best_first]]
        kept = np.flatnonzero(is_kept)
        return kept[argsort_descending(self.scores[kept])]
