"""The shared core of every form of NMS: scored boxes in, survivors out."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from obbtool.backends import Backend
from obbtool.backends.host import quickly_untangled, take_boxes
from obbtool.core.arrays import Array, Floats, Indices, namespace
from obbtool.core.boxes import HBOX, Boxes
from obbtool.ops.measures import IOU, BoxGroups, Measure, above, scoring_above
from obbtool.ops.ordering import argsort_descending, chunks_of_runs, first_k_by_code, run_starts

# JOINED from ops.nms.rules: The settings and the result of a run of NMS.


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


# JOINED from ops.nms.engine: The shared core of every form of NMS: scored boxes in, survivors out.


def run_nms(
    boxes: Boxes, scores: Floats, groups: Indices | None, rules: NmsRules, backend: Backend
) -> NmsOutcome:
    """Run NMS within each group of checked boxes. `groups` of None is one group."""
    rules.measure.warn_if_unsuited(boxes)
    rows = argsort_descending(scores)
    if rules.score_threshold is not None:
        rows = rows[scoring_above(scores[rows], rules.score_threshold)]
    best_first = rows
    if groups is None:
        rows = rows[: rules.nms_top_k] if rules.nms_top_k >= 0 else rows
        starts = np.array([0, len(rows)], np.int64)
    else:
        rows = first_k_by_code(rows, groups, rules.nms_top_k)
        starts = run_starts(groups[rows])
    if not len(rows):
        return NmsOutcome(rows, rows, scores)

    changes_scores, leaders = rules.method.changes_scores, np.empty_like(rows)
    scores = scores.copy() if changes_scores else scores
    for chunk in chunks_of_runs(starts):
        own = rows[(places := slice(*starts[chunk][[0, -1]].tolist()))]
        ranked = BoxGroups(quickly_untangled(take_boxes(boxes, own)), starts[chunk] - places.start)
        own_scores = scores[own] if changes_scores else None
        own_scores, suppressors = rules.method.decide(ranked, own_scores, rules, backend)
        if changes_scores:
            scores[own] = own_scores
        leaders[places] = own[suppressors]
    return NmsOutcome(rows, leaders, scores, None if changes_scores else best_first)


def run_nms_by_part(
    boxes: Boxes,
    scores: Floats,
    groups: Indices,
    parts: Iterable[tuple[Indices, NmsRules]],
    backend: Backend,
) -> NmsOutcome:
    """Run NMS on sets of rows that share no group, each under its own rules."""
    rows, leaders, after = [], [], scores.copy()
    for own, rules in parts:
        outcome = run_nms(boxes[own], scores[own], groups[own], rules, backend)
        rows.append(own[outcome.rows])
        leaders.append(own[outcome.leaders])
        after[own] = outcome.scores
    return NmsOutcome(np.concatenate(rows), np.concatenate(leaders), after)


def pixel_inclusive_boxes(boxes: Boxes) -> Boxes:
    """Add 1 to x2 and y2 of hboxes, where those name the last pixel. Others are unchanged."""
    if boxes.kind is not HBOX:
        return boxes
    numbers = boxes.numbers
    return boxes.with_numbers(namespace(numbers).hstack([numbers[:, :2], numbers[:, 2:] + 1]))
