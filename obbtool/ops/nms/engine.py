"""What all forms of NMS have in common: the rules, the outcome, and sorting boxes into groups."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from obbtool.backends import Backend, NativeBackend
from obbtool.backends.host import argsort_descending, take_boxes, untangle_boxes
from obbtool.core.arrays import Array, Floats, Indices, namespace
from obbtool.core.box_column import RaggedBoxes
from obbtool.core.boxes import HBOX, Boxes
from obbtool.ops import fast_path
from obbtool.ops.measures import IOU, PROBIOU, BoxGroups, Measure, above, scoring_above
from obbtool.ops.ordering import chunks_of_runs, first_k_by_code, run_starts

_MIN_ADAPTIVE_THRESHOLD = 0.5
"""As in Paddle, `eta` lowers the threshold only while it is above this."""


class NmsMethod(NamedTuple):
    """How NMS treats a box that a higher-scoring one overlaps. `methods.py` lists the methods."""

    name: str
    decide: Callable[[BoxGroups, Any, "NmsRules", Backend], tuple[Any, Array]]
    """Takes groups of boxes, each by descending score. Returns new scores and the suppressors.

    The suppressor of a kept row is that row itself. The scores that it takes and returns are None
    unless `changes_scores` is set.
    """
    changes_scores: bool = False
    combine: (
        Callable[[Boxes, "NmsOutcome", Indices, Indices], tuple[Boxes, "NmsOutcome"]] | None
    ) = None
    """Makes a new box and score for each kept box, from the boxes that it suppressed."""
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
        """The cutoffs once a group has kept 1, 2, 3... boxes. The last applies from then on."""
        if self.eta >= 1 or self.iou_threshold <= _MIN_ADAPTIVE_THRESHOLD:
            return np.array([above(max(self.iou_threshold, -1), precision)], precision)
        factors = np.full(np.diff(starts).max() + 1, self.eta, precision)
        factors[0] = self.iou_threshold
        thresholds: Array = np.cumprod(factors)  # Rounded after each product, as Paddle's are.
        steps = np.count_nonzero(thresholds[:-1] > _MIN_ADAPTIVE_THRESHOLD)
        return np.asarray(thresholds[1 : steps + 1] + above(0, precision))


class NmsOutcome(NamedTuple):
    """Row `rows[k]` was suppressed by row `suppressors[k]`, or kept if the two are equal.

    Rows are sorted by group, then by descending original score.
    """

    rows: Indices
    suppressors: Indices
    scores: Floats
    """The score of every input row after NMS."""
    best_first: Indices | None = None
    """The rows by descending score, if no score has changed since they were sorted."""

    def ranking(self) -> Indices:
        """The kept rows, by descending score and then in input order."""
        is_kept = np.zeros(len(self.scores), bool)
        is_kept[self.rows] = self.suppressors == self.rows
        if self.best_first is not None:
            return self.best_first[is_kept[self.best_first]]
        kept = np.flatnonzero(is_kept)
        return kept[argsort_descending(self.scores[kept])]


def run_nms(
    boxes: Boxes, scores: Floats, groups: Indices | None, rules: NmsRules, backend: Backend
) -> NmsOutcome:
    """Run NMS within each group of checked boxes. If `groups` is None, all are in one group."""
    rules.measure.check_suited(boxes)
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

    changes_scores, suppressors = rules.method.changes_scores, np.empty_like(rows)
    scores = scores.copy() if changes_scores else scores
    for chunk in chunks_of_runs(starts):
        span = slice(*starts[chunk][[0, -1]].tolist())
        chunk_rows = rows[span]
        chunk_boxes = untangle_boxes(take_boxes(boxes, chunk_rows))
        ranked = BoxGroups(chunk_boxes, starts[chunk] - span.start)
        old_scores = scores[chunk_rows] if changes_scores else None
        new_scores, chunk_suppressors = rules.method.decide(ranked, old_scores, rules, backend)
        if changes_scores:
            scores[chunk_rows] = new_scores
        suppressors[span] = chunk_rows[chunk_suppressors]
    return NmsOutcome(rows, suppressors, scores, None if changes_scores else best_first)


def kept_rows(
    boxes: Boxes, scores: Floats, groups: Indices | None, rules: NmsRules, backend: Backend
) -> Indices:
    """The `ranking` of `run_nms`. The compiled core finds it in one call if the rules are plain."""
    count, threshold, method = len(boxes), rules.iou_threshold, rules.method.name
    takes_all = rules.score_threshold is None and not 0 <= rules.nms_top_k < count
    is_plain = takes_all and rules.eta >= 1 and rules.measure.is_symmetric
    if (
        is_plain
        and fast_path.suits_nms(count, threshold, method)
        and has_native_nms(backend, boxes, rules)
    ):
        rules.measure.check_suited(boxes)
        native = rules.measure.for_native(untangle_boxes(boxes), above(threshold, boxes.dtype))
        if (kept := fast_path.try_keep(*native, scores, groups, method, backend)) is not None:
            return kept
    return run_nms(boxes, scores, groups, rules, backend).ranking()


def has_native_nms(backend: object, boxes: Boxes, rules: NmsRules) -> TypeGuard[NativeBackend]:
    """Whether the backend has every measure built in, and would not have to pad polygons."""
    needs_padding = isinstance(boxes, RaggedBoxes) and rules.measure is not PROBIOU
    return isinstance(backend, NativeBackend) and not needs_padding


def run_nms_by_part(
    boxes: Boxes,
    scores: Floats,
    groups: Indices,
    parts: Iterable[tuple[Indices, NmsRules]],
    backend: Backend,
) -> NmsOutcome:
    """Run NMS on each set of rows with the rules for that set. No group may span two sets."""
    rows, suppressors, new_scores = [], [], scores.copy()
    for part, rules in parts:
        outcome = run_nms(boxes[part], scores[part], groups[part], rules, backend)
        rows.append(part[outcome.rows])
        suppressors.append(part[outcome.suppressors])
        new_scores[part] = outcome.scores
    return NmsOutcome(np.concatenate(rows), np.concatenate(suppressors), new_scores)


def pixel_inclusive_boxes(boxes: Boxes) -> Boxes:
    """Add 1 to the x2 and y2 of hboxes that give their last pixel. Other kinds are unchanged."""
    if boxes.kind is not HBOX:
        return boxes
    numbers = boxes.numbers
    return boxes.with_numbers(namespace(numbers).hstack([numbers[:, :2], numbers[:, 2:] + 1]))
