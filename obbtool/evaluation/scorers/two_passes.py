"""KITTI's matching, in which each object in turn chooses a detection.

A first pass picks the scores at which the curve is sampled. The second is run anew at each of those
scores, which depend on every frame. So that frames can be scored apart and merged, a detection's
verdict is what it changes when the score threshold falls past it: always one more true positive,
one more false positive, or nothing.
"""

import numpy as np

from obbtool.arrays import Flags, Floats, Indices
from obbtool.backends import Pairs
from obbtool.backends.host import take_free_pairs
from obbtool.evaluation.candidates import Candidates
from obbtool.evaluation.matching import UNMATCHED, Judgement, Verdict, Verdicts
from obbtool.ops.ordering import argsort_codes, places_in_runs, run_starts
from obbtool.ops.overlap.pairs import select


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
    """Each object takes the best overlap left, as a frame's detections are added one by one.

    Updates the verdicts and objects of detections that took nothing so far. Returns what each
    detection adds to the worth of the true positives.
    """
    count, counts = len(verdicts), ~candidates.ignored_objects
    detections = np.unique(pairs.a)
    codes = candidates.found.codes[candidates.ranking[detections]]
    starts = run_starts(codes[order := argsort_codes(codes)])
    detections, sizes = detections[order], np.diff(starts)
    groups, turns = np.empty((2, count), np.int64)
    groups[detections], turns[detections] = (
        np.repeat(np.arange(len(sizes)), sizes),
        places_in_runs(starts),
    )

    preference = np.lexsort((candidates.ranking[pairs.a], -pairs.iou, pairs.b))
    pairs, worths = select(pairs, preference), (worths * counts[pairs.b])[preference]
    would_be_false, is_taken = verdicts == Verdict.FALSE_POSITIVE, np.zeros(len(counts), bool)
    gains, (spared, worth) = np.zeros(count), np.zeros((2, len(sizes)))
    live = np.arange(len(worths))
    for turn in range(sizes.max(initial=0)):
        live = live[sizes[groups[pairs.a[live]]] > turn]
        offered = live[turns[pairs.a[live]] <= turn]
        taken = offered[take_free_pairs(select(pairs, offered), count, len(counts))]
        a, b = pairs.a[taken], pairs.b[taken]
        before = spared, worth
        spared = np.bincount(groups[a], would_be_false[a], len(sizes)).astype(float)
        worth = np.bincount(groups[a], worths[taken], len(sizes)).astype(float)

        growing = np.flatnonzero(sizes > turn)
        added = detections[starts[growing] + turn]
        is_false = would_be_false[added] > (spared - before[0])[growing]
        verdicts[added] = np.where(is_false, Verdict.FALSE_POSITIVE, Verdict.IGNORED)
        gains[added], matched[added] = (worth - before[1])[growing], UNMATCHED
        # An object that is taken for the first time is owed to the added detection.
        finders, fresh = detections[starts[groups[a[~is_taken[b]]]] + turn], b[~is_taken[b]]
        verdicts[finders[counts[fresh]]] = Verdict.TRUE_POSITIVE
        matched[finders], is_taken[fresh] = fresh, True
    return gains
