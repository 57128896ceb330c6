"""Run a protocol's matcher at each threshold, for all the objects and for any subsets of them."""

from collections.abc import Sequence

import numpy as np

from obbtool.backends import Pairs
from obbtool.core.arrays import Flags, Floats
from obbtool.evaluation.candidates import Candidates
from obbtool.evaluation.matching import Judge, Judgement, Matcher, Verdict
from obbtool.evaluation.protocol import PairFilter, Protocol
from obbtool.ops.pairs import joined, select


def judged(
    candidates: Candidates, subsets: Sequence[Candidates], protocol: Protocol
) -> list[Judgement]:
    """The judgement of the candidates, and then of each copy of them that ignores more."""
    cutoffs, matcher = (
        protocol.cutoffs(candidates.inputs.classes, candidates.precision),
        protocol.matcher,
    )
    views = [candidates, *subsets]
    if isinstance(matcher, Judge):
        return [matcher.judge(view, cutoffs) for view in views]

    judgements, lowest = (
        [Judgement.unmatched(view, cutoffs) for view in views],
        float(cutoffs.min()),
    )
    measure, objects = protocol.similarity.measure, ~candidates.removed_objects
    # A chunk holds whole images and classes, so it is matched on its own.
    for found in candidates.pairs(objects, measure, lowest, matcher.needs_only_best):
        classes = candidates.object_labels[found.b] if protocol.class_thresholds else 0
        doubts = [_in_doubt(found, candidates, subset) for subset in subsets]
        for row, own in enumerate(cutoffs):
            passing = found if own.max() == lowest else select(found, found.iou > own[classes])
            each = [chosen := _matched(passing, candidates, matcher)]
            for subset, is_doubtful in zip(subsets, doubts, strict=True):
                if is_doubtful is None:
                    each.append(chosen)
                else:
                    anew = _matched(select(passing, is_doubtful[passing.a]), subset, matcher)
                    each.append(joined([select(chosen, ~is_doubtful[chosen.a]), anew]))
            for view, judgement, matches in zip(views, judgements, each, strict=True):
                _record(matches, view, protocol.pair_filter, judgement, row)
    return judgements


def _matched(pairs: Pairs, candidates: Candidates, matcher: Matcher) -> Pairs:
    ignored = candidates.ignored_objects
    if len(candidates.in_regions.a):  # Among what is ignored, a detection takes the best fit.
        pairs = select(pairs, ~ignored[pairs.b] | (pairs.iou >= _shares(candidates)[pairs.a]))
    return select(pairs, matcher.match(pairs, len(candidates.ranking), ignored))


def _shares(candidates: Candidates) -> Floats:
    shares = np.zeros(len(candidates.ranking))
    shares[candidates.in_regions.a] = candidates.in_regions.iou
    return shares


def _in_doubt(pairs: Pairs, candidates: Candidates, subset: Candidates) -> Flags | None:
    """The detections that may match otherwise in the subset. None if there are none.

    They share an image and class with one that has a choice, of which the subset ignores only part.
    """
    is_dropped = (subset.ignored_objects & ~candidates.ignored_objects)[pairs.b]
    has_another = np.zeros(len(candidates.ranking), bool)
    has_another[pairs.a[~is_dropped]] = has_another[candidates.in_regions.a] = True
    if not (is_torn := is_dropped & has_another[pairs.a]).any():
        return None
    groups, is_doubtful = candidates.objects.codes[pairs.b], np.zeros_like(has_another)
    is_doubtful[pairs.a] = np.isin(groups, groups[is_torn])
    return is_doubtful


def _record(
    matches: Pairs, candidates: Candidates, test: PairFilter | None, judgement: Judgement, row: int
) -> None:
    a, b, _ = matches
    is_ignored, inputs = candidates.ignored_objects[b], candidates.inputs
    verdicts = np.where(is_ignored, np.int8(Verdict.IGNORED), np.int8(Verdict.TRUE_POSITIVE))
    if test and len(a):
        is_right = test.accepts(inputs.detections[candidates.ranking[a]], inputs.truth[b])
        verdicts[~is_ignored & ~is_right] = Verdict.FALSE_POSITIVE
    judgement.verdicts[row][a] = verdicts
    if row == 0:
        judgement.matched[a] = b
