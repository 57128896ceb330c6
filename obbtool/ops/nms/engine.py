"""The shared core of every form of NMS: scored boxes in, survivors out."""

from collections.abc import Iterable

import numpy as np

from obbtool.backends import Backend
from obbtool.backends.host import quickly_untangled, take_boxes
from obbtool.core.arrays import Floats, Indices, namespace
from obbtool.core.boxes import HBOX, Boxes
from obbtool.ops.measures import BoxGroups
from obbtool.ops.nms.rules import NmsOutcome, NmsRules
from obbtool.ops.ordering import argsort_descending, chunks_of_runs, first_k_by_code, run_starts
from obbtool.ops.thresholds import scoring_above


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
