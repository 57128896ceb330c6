"""Each detection's verdict at each threshold. Every figure is derived from these."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from obbtool.backends import Backend, Pairs, get_backend
from obbtool.core import progress
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.boxes import Boxes
from obbtool.core.coordinates import PixelRule
from obbtool.core.errors import counted
from obbtool.core.values import Value
from obbtool.evaluation.candidates import Candidates
from obbtool.evaluation.curves import aps_by_class
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import Judge, Judgement, Matcher, Verdict, Verdicts
from obbtool.evaluation.protocol import PairFilter, Protocol
from obbtool.evaluation.state import CREDITS, IMAGE_ORDER, EvaluationState, Tally
from obbtool.ops.pairs import joined, select

# JOINED from evaluation.judging: Run a protocol's matcher at each threshold, for all the objects
# and for any subsets of them.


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


# JOINED from evaluation.verdicts: Each detection's verdict at each threshold. Every figure is
# derived from these.


class Matches(Value, frozen=True, eq=False, dict=True):
    """An evaluation's state, with the boxes behind it and the object that each detection took.

    Detections are numbered by descending score here, and objects as they were read.
    """

    state: EvaluationState
    inputs: Inputs
    backend: Backend
    shapes: tuple[Boxes, Boxes]
    """The detections' boxes, in the order read, and the objects', as the protocol takes them."""
    ranking: Indices
    ignored: Flags
    """Which objects do not count."""
    matched: Indices
    """Each detection's object at the first threshold, or UNMATCHED."""
    capped: Flags
    """Which detections are ignored for lying beyond the protocol's cap."""

    @property
    def protocol(self) -> Protocol:
        return self.state.protocol

    @property
    def verdicts(self) -> Verdicts:
        return self.state.verdicts

    @cached_property
    def images(self) -> Indices:
        return self.inputs.detections.images.codes[self.ranking]

    @cached_property
    def is_found(self) -> Flags:
        """For each object, at the first threshold."""
        found = np.zeros(len(self.ignored), bool)
        found[self.matched[self.verdicts[0] == Verdict.TRUE_POSITIVE]] = True
        return found

    @cached_property
    def averaged(self) -> Flags:
        """Which classes the mean is over."""
        if self.protocol.mean_over == "listed":
            return np.isin(self.inputs.classes, list(self.state.listed_or_all))
        return (self.state.objects > 0) & self.state.is_attempted(self.state.tally)

    def count(self, objects: Flags) -> Indices:
        """How many of these objects each class has."""
        return _count_by_class(self.inputs, objects)

    def aps(self, verdicts: Verdicts, truths: Indices, labels: Indices | None = None) -> Floats:
        """Each class's AP under other verdicts, counts or labels. NaN where it has no objects."""
        own = self.state.labels if labels is None else labels
        return np.asarray(aps_by_class(self.protocol.average, verdicts[None], own, truths)[0])

    def __reduce__(self) -> tuple[Any, ...]:
        """A backend belongs to its process, so a copy computes on the CPU."""
        fields = msgspec.structs.asdict(self)
        del fields["backend"]
        return _on_cpu, (fields,)


def pixel_rules(protocol: Protocol) -> list[PixelRule]:
    """The parts of a protocol that mean nothing in degrees or in normalised coordinates."""
    of_ignoring = (own for rule in protocol.ignore for own in rule.pixel_rules())
    return [*protocol.similarity.measure.pixel_rules, *of_ignoring]


def check_units(inputs: Inputs, protocol: Protocol) -> None:
    """The ground truth decides: the detections were joined to it, or are a bad model's."""
    for rule in pixel_rules(protocol):
        rule.check(inputs.truth)


def match_detections(inputs: Inputs, protocol: Protocol, backend: Backend) -> Matches:
    """Run the protocol's stages. Overlaps are computed once, and serve every threshold."""
    check_units(inputs, protocol)
    inputs, table = protocol.prepared(inputs), protocol.table
    with progress.stage(f"Matching {counted(len(inputs.detections), 'detection')}"):
        candidates, left_out = _candidates(inputs, protocol, backend)
        subsets = {name: candidates.copy() for name in table.subsets} if table else {}
        for name, rule in table.subsets.items() if table else ():
            rule.apply(subsets[name])
        whole, *others = judged(candidates, list(subsets.values()), protocol)
        tally = _tally(candidates, whole, protocol)
        parts = {
            name: _tally(subset, own, protocol)._replace(columns={})
            for (name, subset), own in zip(subsets.items(), others, strict=True)
        }
        for name, variant in table.variants(protocol).items() if table and table.variants else ():
            parts[name] = tally if variant == protocol else _tally_under(variant, inputs, backend)
    ranking, ignored = candidates.ranking, candidates.ignored_objects
    shapes, capped = (
        (candidates.found.boxes, candidates.objects.boxes),
        candidates.capped_detections,
    )
    del candidates, subsets
    state = EvaluationState(
        protocol=protocol,
        classes=inputs.classes,
        listed=inputs.listed,
        labels=inputs.detections.labels.codes[ranking],
        tally=tally,
        parts=parts,
        given_scores=inputs.detections.required_scores() if inputs.scored else None,
        ranking=ranking,
        images=inputs.images,
        left_out=left_out,
    )
    return Matches(state, inputs, backend, shapes, ranking, ignored, whole.matched, capped)


def rematched(matches: Matches, thresholds: tuple[float, ...]) -> Matches:
    protocol = matches.protocol.at_thresholds(thresholds)
    if protocol == matches.protocol:
        return matches
    return match_detections(matches.inputs, protocol.replace(table=None), matches.backend)


def _candidates(
    inputs: Inputs, protocol: Protocol, backend: Backend
) -> tuple[Candidates, list[int]]:
    candidates = Candidates(inputs, protocol.similarity, backend)
    return candidates, [rule.apply(candidates) for rule in protocol.ignore]


def _tally_under(protocol: Protocol, inputs: Inputs, backend: Backend) -> Tally:
    candidates, _ = _candidates(inputs, protocol, backend)
    return _tally(candidates, judged(candidates, [], protocol)[0], protocol)


def _tally(candidates: Candidates, judgement: Judgement, protocol: Protocol) -> Tally:
    inputs, columns = candidates.inputs, dict(candidates.columns)
    if inputs.image_order is not None:
        columns[IMAGE_ORDER] = inputs.image_order[
            inputs.detections.images.codes[candidates.ranking]
        ]
    if protocol.credit:
        hits = np.flatnonzero(judgement.verdicts[0] == Verdict.TRUE_POSITIVE)
        columns[CREDITS] = np.zeros((2, len(candidates.ranking)))
        columns[CREDITS][:, hits] = protocol.credit.of(candidates, hits, judgement.matched[hits])
    return Tally(_count_by_class(inputs, ~candidates.ignored_objects), judgement.verdicts, columns)


def _count_by_class(inputs: Inputs, objects: Flags) -> Indices:
    return np.bincount(inputs.truth.labels.codes[objects], minlength=len(inputs.classes))


def _on_cpu(fields: dict[str, Any]) -> Matches:
    return Matches(**fields, backend=get_backend("cpu"))
