"""KITTI's matching, in which each object in turn chooses a detection.

The devkit makes two passes. The first picks the scores at which the curve is sampled. The second
matches again at each of those scores. The scores depend on every frame, but frames must be scored
separately and merged. So here a detection's verdict is what changes when the score threshold falls
past it: always one more true positive, one more false positive, or nothing.
"""

from typing import NamedTuple, Self

import numpy as np

from obbtool.backends import Pairs
from obbtool.backends.host import take_free_pairs
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.evaluation.candidates import Candidates
from obbtool.evaluation.matching import (
    UNMATCHED,
    Judgement,
    Unmatched,
    Verdict,
    Verdicts,
    VerdictTable,
)
from obbtool.ops.ordering import argsort_codes, places_in_runs, run_starts
from obbtool.ops.pairs import select


def match_in_two_passes(
    candidates: Candidates, cutoffs: Floats, angles: Floats, true_angles: Floats
) -> tuple[Judgement, Mask, Floats]:
    """Returns the judgement, the sampled detections, and their orientation similarities."""
    measure, objects = candidates.similarity.measure, ~candidates.removed_objects
    overlaps = candidates.pairs_of_any_class(objects, measure, float(cutoffs.min()))
    labels = candidates.inputs.detections.labels.codes[candidates.ranking[overlaps.a]]
    classes = candidates.object_labels[overlaps.b]
    is_normal = (labels == classes) & ~candidates.ignored_detections[overlaps.a]
    is_small = (candidates.small_detections & ~candidates.capped_detections)[overlaps.a]

    unmatched, rows = Unmatched.of(candidates, cutoffs), np.arange(len(candidates.ranking))
    verdicts, first_matched = unmatched.columns(rows), np.full(len(rows), UNMATCHED)
    first_matched.put(*unmatched.matches)
    is_sampled, gains = np.zeros(verdicts.shape, bool), []
    for row, cutoff in enumerate(cutoffs):
        passes = overlaps.iou > cutoff[classes]
        sampled = _first_pass(select(overlaps, passes & (is_normal | is_small)), candidates)
        is_sampled[row, sampled] = True
        pairs = select(overlaps, passes & is_normal)
        matched = first_matched if row == 0 else first_matched.copy()
        similarity = (1 + np.cos(true_angles[pairs.b] - angles[pairs.a])) / 2
        gains.append(_second_pass(pairs, similarity, candidates, verdicts[row], matched))
    return Judgement(VerdictTable.of(verdicts), [(rows, first_matched)]), is_sampled, gains[0]


def _first_pass(pairs: Pairs, candidates: Candidates) -> Indices:
    """Each object takes the highest-scoring detection left. Returns the true positives."""
    pairs = select(pairs, argsort_codes(pairs.b))
    # Each class is scored separately, so a small detection can be taken once for each class.
    classes = candidates.object_labels[pairs.b]
    step = int(classes.max(initial=0)) + 1
    counts = step * len(candidates.ranking), len(candidates.ignored_objects)
    a, b, _ = select(pairs, take_free_pairs(pairs._replace(a=step * pairs.a + classes), *counts))
    return a[~candidates.ignored_detections[a] & ~candidates.ignored_objects[b]]


def _second_pass(
    pairs: Pairs, similarity: Floats, candidates: Candidates, verdicts: Verdicts, matched: Indices
) -> Floats:
    """Add each frame's detections one at a time, and match again after each.

    Each object takes the unmatched detection that overlaps it most.

    `verdicts` and `matched` start as they would be without any match, and are updated in place.
    Returns what each detection adds to the total `similarity` of the true positives.
    """
    count, is_counted = len(verdicts), ~candidates.ignored_objects
    preference = np.lexsort((candidates.ranking[pairs.a], -pairs.iou, pairs.b))
    preference = preference[_could_be_chosen(select(pairs, preference), count)]
    pairs, similarity = select(pairs, preference), (similarity * is_counted[pairs.b])[preference]
    queues = _Queues.of(np.flatnonzero(np.bincount(pairs.a, minlength=count)), candidates)
    groups, turns = queues.groups[pairs.a], queues.turns[pairs.a]
    lengths, is_false_if_unmatched = queues.lengths[groups], verdicts == Verdict.FALSE_POSITIVE

    gains, is_taken = np.zeros(count), np.zeros(len(is_counted), bool)
    # For each group: the false positives that matching has avoided, and the total similarity.
    previous = np.zeros((2, len(queues.lengths)))
    active = np.arange(len(similarity))
    for turn in range(lengths.max(initial=0)):
        active = active[lengths[active] > turn]
        offered = active[turns[active] <= turn]
        taken = offered[take_free_pairs(select(pairs, offered), count, len(is_counted))]
        weights = is_false_if_unmatched[pairs.a[taken]], similarity[taken]
        totals = np.array(
            [np.bincount(groups[taken], w, previous.shape[1]) for w in weights], float
        )
        growing = np.flatnonzero(queues.lengths > turn)
        avoided, gained = totals[:, growing] - previous[:, growing]
        previous = totals

        added = queues.at(growing, turn)
        is_false = is_false_if_unmatched[added] > avoided
        verdicts[added] = np.where(is_false, Verdict.FALSE_POSITIVE, Verdict.IGNORED)
        gains[added], matched[added] = gained, UNMATCHED
        # An object that is matched for the first time is credited to the added detection.
        new = taken[~is_taken[pairs.b[taken]]]
        finders, objects = queues.at(groups[new], turn), pairs.b[new]
        verdicts[finders[is_counted[objects]]] = Verdict.TRUE_POSITIVE
        matched[finders], is_taken[objects] = objects, True
    return gains


def _could_be_chosen(pairs: Pairs, detections: int) -> Mask:
    """Which pairs may be chosen. They must be sorted by object, and then by descending overlap.

    If no other object competes for an object's detections, it never takes a detection that is worse
    than another in both overlap and score. Dropping those pairs saves most of the work for results
    without NMS.
    """
    is_contested = np.isin(pairs.b, pairs.b[np.bincount(pairs.a)[pairs.a] > 1])
    ranks = pairs.a - pairs.b * detections
    return np.asarray(is_contested | (ranks == np.minimum.accumulate(ranks)))


class _Queues(NamedTuple):
    """Detections grouped by frame and class, each group by descending score."""

    members: Indices
    starts: Indices
    lengths: Indices
    groups: Indices
    turns: Indices
    """The group of each member, and its position in that group. Both are indexed by detection."""

    @classmethod
    def of(cls, detections: Indices, candidates: Candidates) -> Self:
        codes = candidates.detections.codes[candidates.ranking[detections]]
        starts = run_starts(codes[order := argsort_codes(codes)])
        members, lengths = detections[order], np.diff(starts)
        groups, turns = np.empty((2, len(candidates.ranking)), np.int64)
        groups[members] = np.repeat(np.arange(len(lengths)), lengths)
        turns[members] = places_in_runs(starts)
        return cls(members, starts, lengths, groups, turns)

    def at(self, groups: Indices, turn: int) -> Indices:
        return self.members[self.starts[groups] + turn]
