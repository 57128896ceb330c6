"""KITTI's matching, in which each object in turn chooses a detection.

A first pass picks the scores at which the curve is sampled. The second is run anew at each of those
scores, which depend on every frame. So that frames can be scored apart and merged, a detection's
verdict is what it changes when the score threshold falls past it: always one more true positive,
one more false positive, or nothing.
"""

from typing import NamedTuple, Self

import numpy as np

from obbtool.backends import Pairs
from obbtool.backends.host import take_free_pairs
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.evaluation.candidates import Candidates
from obbtool.evaluation.matching import UNMATCHED, Judgement, Verdict, Verdicts
from obbtool.ops.ordering import argsort_codes, places_in_runs, run_starts
from obbtool.ops.pairs import select


def judge_twice(
    candidates: Candidates, cutoffs: Floats, angles: Floats, true_angles: Floats
) -> tuple[Judgement, Flags, Floats]:
    """Also gives the sampled detections, and what each adds to the similarity of orientation."""
    measure, objects = candidates.similarity.measure, ~candidates.removed_objects
    found = candidates.pairs_of_any_class(objects, measure, float(cutoffs.min()))
    labels = candidates.inputs.detections.labels.codes[candidates.ranking[found.a]]
    classes = candidates.object_labels[found.b]
    is_normal = (labels == classes) & ~candidates.ignored_detections[found.a]
    is_small = (candidates.small_detections & ~candidates.capped_detections)[found.a]

    judgement = Judgement.unmatched(candidates, cutoffs)
    is_sampled, gains = np.zeros(judgement.verdicts.shape, bool), []
    for row, own in enumerate(cutoffs):
        passes = found.iou > own[classes]
        is_sampled[row, _first_pass(select(found, passes & (is_normal | is_small)), candidates)] = (
            True
        )
        pairs = select(found, passes & is_normal)
        matched = judgement.matched if row == 0 else judgement.matched.copy()
        similarity = (1 + np.cos(true_angles[pairs.b] - angles[pairs.a])) / 2
        gains.append(_second_pass(pairs, similarity, candidates, judgement.verdicts[row], matched))
    return judgement, is_sampled, gains[0]


def _first_pass(pairs: Pairs, candidates: Candidates) -> Indices:
    """Each object takes the highest score left. Returns those where both sides count."""
    pairs = select(pairs, argsort_codes(pairs.b))
    # Each class is scored apart, so a small detection is free once for each.
    classes = candidates.object_labels[pairs.b]
    step = int(classes.max(initial=0)) + 1
    counts = step * len(candidates.ranking), len(candidates.ignored_objects)
    a, b, _ = select(pairs, take_free_pairs(pairs._replace(a=step * pairs.a + classes), *counts))
    return a[~candidates.ignored_detections[a] & ~candidates.ignored_objects[b]]


def _second_pass(
    pairs: Pairs, worths: Floats, candidates: Candidates, verdicts: Verdicts, matched: Indices
) -> Floats:
    """Each object takes the best overlap left, as a frame's detections are added one at a time.

    `verdicts` and `matched` come as they would be without any match, and are updated. Returns what
    each detection adds to the worth of the true positives.
    """
    count, counts = len(verdicts), ~candidates.ignored_objects
    preference = np.lexsort((candidates.ranking[pairs.a], -pairs.iou, pairs.b))
    preference = preference[_could_be_chosen(select(pairs, preference), count)]
    pairs, worths = select(pairs, preference), (worths * counts[pairs.b])[preference]
    queues = _Queues.of(np.flatnonzero(np.bincount(pairs.a, minlength=count)), candidates)
    groups, turns = queues.groups[pairs.a], queues.turns[pairs.a]
    lengths, would_be_false = queues.lengths[groups], verdicts == Verdict.FALSE_POSITIVE

    gains, is_taken = np.zeros(count), np.zeros(len(counts), bool)
    live, before = np.arange(len(worths)), np.zeros((2, len(queues.lengths)))
    for turn in range(lengths.max(initial=0)):
        live = live[lengths[live] > turn]
        offered = live[turns[live] <= turn]
        taken = offered[take_free_pairs(select(pairs, offered), count, len(counts))]
        weights = would_be_false[pairs.a[taken]], worths[taken]
        now = np.array([np.bincount(groups[taken], own, before.shape[1]) for own in weights], float)
        growing = np.flatnonzero(queues.lengths > turn)
        (spared, gained), before = now[:, growing] - before[:, growing], now

        added = queues.at(growing, turn)
        is_false = would_be_false[added] > spared
        verdicts[added] = np.where(is_false, Verdict.FALSE_POSITIVE, Verdict.IGNORED)
        gains[added], matched[added] = gained, UNMATCHED
        # An object that is taken for the first time is owed to the added detection.
        fresh = taken[~is_taken[pairs.b[taken]]]
        finders, objects = queues.at(groups[fresh], turn), pairs.b[fresh]
        verdicts[finders[counts[objects]]] = Verdict.TRUE_POSITIVE
        matched[finders], is_taken[objects] = objects, True
    return gains


def _could_be_chosen(pairs: Pairs, detections: int) -> Flags:
    """An object without a rival never takes a detection that both fits worse and scores lower.

    That spares most of the turns in results without NMS. Each object's best pair comes first.
    """
    has_rival = np.isin(pairs.b, pairs.b[np.bincount(pairs.a)[pairs.a] > 1])
    ranks = pairs.a - pairs.b * detections
    return np.asarray(has_rival | (ranks == np.minimum.accumulate(ranks)))


class _Queues(NamedTuple):
    """Some detections in a group for each frame and class, each group by descending score."""

    members: Indices
    starts: Indices
    lengths: Indices
    groups: Indices
    turns: Indices
    """For every detection among them: its group, and its place in that."""

    @classmethod
    def of(cls, detections: Indices, candidates: Candidates) -> Self:
        codes = candidates.found.codes[candidates.ranking[detections]]
        starts = run_starts(codes[order := argsort_codes(codes)])
        members, lengths = detections[order], np.diff(starts)
        groups, turns = np.empty((2, len(candidates.ranking)), np.int64)
        groups[members] = np.repeat(np.arange(len(lengths)), lengths)
        turns[members] = places_in_runs(starts)
        return cls(members, starts, lengths, groups, turns)

    def at(self, groups: Indices, turn: int) -> Indices:
        return self.members[self.starts[groups] + turn]
