"""Run a protocol's stages, and give each detection a verdict at each IoU threshold.

Every metric is computed from these verdicts.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from obbtool.backends import Backend, Pairs, get_backend
from obbtool.core import progress
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.boxes import HBOX, Boxes
from obbtool.core.coordinates import NeedsPixels
from obbtool.core.errors import ObbError, plural
from obbtool.core.values import FrozenStruct
from obbtool.evaluation.candidates import Candidates
from obbtool.evaluation.curves import aps_by_class
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import Judge, Judgement, Matcher, Verdict, Verdicts
from obbtool.evaluation.protocol import PairFilter, Protocol
from obbtool.evaluation.state import CREDITS, IMAGE_ORDER, EvaluationState, Tally
from obbtool.ops.pairs import concatenate_pairs, select


class Matches(FrozenStruct, frozen=True, eq=False, dict=True):
    """An evaluation's state, with the boxes behind it and the object that each detection matched.

    Detections are numbered by descending score here, and objects in input order.
    """

    state: EvaluationState
    inputs: Inputs
    backend: Backend
    shapes: tuple[Boxes, Boxes]
    """The detections' and the objects' boxes as the protocol compares them, in input order."""
    ranking: Indices
    """The input row of each detection."""
    ignored_by_rules: Mask
    """Which objects the protocol's ignore rules leave out."""
    matched: Indices
    """Each detection's object at the first threshold, or UNMATCHED."""
    capped: Mask
    """Which detections are ignored because of the limit for each image and class."""

    @property
    def protocol(self) -> Protocol:
        return self.state.protocol

    @property
    def verdicts(self) -> Verdicts:
        return self.state.verdicts

    @cached_property
    def ignored(self) -> Mask:
        """Which objects do not count, because of a rule or because their class is not scored."""
        return self.ignored_by_rules | ~self.state.is_scored[self.inputs.truth.labels.codes]

    @cached_property
    def images(self) -> Indices:
        """The image code of each detection."""
        return self.inputs.detections.images.codes[self.ranking]

    @cached_property
    def is_found(self) -> Mask:
        """Whether each object has a true positive, at the first threshold."""
        found = np.zeros(len(self.ignored), bool)
        found[self.matched[self.verdicts[0] == Verdict.TRUE_POSITIVE]] = True
        return found

    @cached_property
    def classes_in_mean(self) -> Mask:
        """Which classes the mean is over."""
        if self.protocol.mean_over == "listed":
            return np.isin(self.inputs.classes, list(self.state.classes_to_average))
        return self.state.objects > 0

    def count(self, objects: Mask) -> Indices:
        """How many of these objects each class has."""
        return _count_by_class(self.inputs, objects)

    def aps(self, verdicts: Verdicts, truths: Indices, labels: Indices | None = None) -> Floats:
        """Each class's AP under other verdicts, counts or labels. NaN where it has no objects."""
        codes = self.state.labels if labels is None else labels
        average = self.protocol.average.unsampled or self.protocol.average
        return np.asarray(aps_by_class(average, verdicts[None], codes, truths)[0])

    def __reduce__(self) -> tuple[Any, ...]:
        """A backend cannot be pickled, so the copy computes on the CPU."""
        fields = msgspec.structs.asdict(self)
        del fields["backend"]
        return _unpickle_matches, (fields,)


def _unpickle_matches(fields: dict[str, Any]) -> Matches:
    return Matches(**fields, backend=get_backend("cpu"))


def match_detections(inputs: Inputs, protocol: Protocol, backend: Backend) -> Matches:
    """Run the protocol's stages. The overlaps are computed once for all thresholds."""
    _check_mixed_kinds(inputs, protocol, backend)
    inputs = protocol.prepare_inputs(inputs)
    protocol, table = protocol.adapted_to(inputs), protocol.table
    check_units(inputs, protocol)
    subset_rules = table.subsets if table else {}
    variants = table.variants(protocol) if table and table.variants else {}
    with progress.stage(f"Matching {plural(len(inputs.detections), 'detection')}"):
        candidates = Candidates(inputs, protocol.similarity, backend)
        left_out = [rule.apply(candidates) for rule in protocol.ignore]
        subsets = {name: candidates.copy() for name in subset_rules}
        for name, rule in subset_rules.items():
            rule.apply(subsets[name])
        whole, *others = _run_matcher(candidates, list(subsets.values()), protocol)
        tally = _make_tally(candidates, whole, protocol)
        parts = {
            name: _make_tally(subset, judgement, protocol)._replace(columns={})
            for (name, subset), judgement in zip(subsets.items(), others, strict=True)
        }
        for name, variant in variants.items():
            parts[name] = tally if variant == protocol else _run_variant(variant, inputs, backend)
    ranking, ignored = candidates.ranking, candidates.ignored_objects
    shapes = candidates.detections.boxes, candidates.objects.boxes
    capped = candidates.capped_detections
    del candidates, subsets  # Free their arrays first, to lower the peak memory.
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


def _check_mixed_kinds(inputs: Inputs, protocol: Protocol, backend: Backend) -> None:
    """Refuse hboxes among other detections, if they would get other verdicts without those."""
    geometry = inputs.detections.geometry
    if inputs.axis_aligned or not len(geometry) or HBOX not in geometry.kinds():
        return
    if inputs.truth.geometry.is_3d or not protocol.depends_on_kind(inputs.truth):
        return
    hboxes = inputs.replace(detections=inputs.detections[geometry.is_kind(HBOX)], axis_aligned=True)
    alone, mixed = (
        match_detections(hboxes, rules.replace(table=None), backend)
        for rules in (protocol, protocol.for_any_kind())
    )
    if (differs := (alone.verdicts != mixed.verdicts).any(axis=0)).any():
        row = int(alone.ranking[differs.argmax()])
        raise ObbError(
            f"{hboxes.detections.origins.locate(row)}: this detection is axis-aligned, but others "
            "are not, and the two kinds are scored by different rules. Convert all the detections "
            "to one kind, with `obbtool convert --to-box hbox` or `--to-box poly`."
        )


def rematch(matches: Matches, thresholds: tuple[float, ...]) -> Matches:
    """The matches of the same boxes at other IoU thresholds."""
    protocol = matches.protocol.at_thresholds(thresholds)
    if protocol == matches.protocol:
        return matches
    return match_detections(matches.inputs, protocol.replace(table=None), matches.backend)


def check_units(inputs: Inputs, protocol: Protocol) -> None:
    """Refuse a protocol that needs pixels, if the ground truth is in another unit.

    The detections are not checked. Joining has already compared their unit with the ground truth's,
    except in a training batch, where an untrained model can output any numbers.
    """
    for rule in pixel_rules(protocol):
        rule.check(inputs.truth)


def pixel_rules(protocol: Protocol) -> list[NeedsPixels]:
    """The parts of a protocol that mean nothing in degrees or in normalised coordinates."""
    of_ignore_rules = (part for rule in protocol.ignore for part in rule.pixel_rules())
    return [*protocol.similarity.measure.pixel_rules, *of_ignore_rules]


def _run_variant(protocol: Protocol, inputs: Inputs, backend: Backend) -> Tally:
    candidates = Candidates(inputs, protocol.similarity, backend)
    for rule in protocol.ignore:
        rule.apply(candidates)
    return _make_tally(candidates, _run_matcher(candidates, [], protocol)[0], protocol)


def _run_matcher(
    candidates: Candidates, subsets: Sequence[Candidates], protocol: Protocol
) -> list[Judgement]:
    """Match at each threshold. Returns a judgement for the candidates, then one for each subset.

    A subset is a copy of the candidates that ignores more boxes.
    """
    cutoffs = protocol.cutoffs(candidates.inputs.classes, candidates.precision)
    matcher, views = protocol.matcher, [candidates, *subsets]
    if isinstance(matcher, Judge):
        return [matcher.judge(view, cutoffs) for view in views]

    judgements = [Judgement.unmatched(view, cutoffs) for view in views]
    measure, lowest = protocol.similarity.measure, float(cutoffs.min())
    objects = ~candidates.removed_objects
    # A chunk holds whole images and classes, so it can be matched separately.
    for pairs in candidates.pairs(objects, measure, lowest, matcher.needs_only_best):
        classes = candidates.object_labels[pairs.b] if protocol.class_thresholds else 0
        to_rematch = [_detections_to_rematch(pairs, candidates, subset) for subset in subsets]
        for row, cutoff in enumerate(cutoffs):
            passing = (
                pairs if cutoff.max() == lowest else select(pairs, pairs.iou > cutoff[classes])
            )
            chosen = _choose_pairs(passing, candidates, matcher)
            chosen_by_view = [chosen]
            for subset, may_change in zip(subsets, to_rematch, strict=True):
                if may_change is None:
                    chosen_by_view.append(chosen)
                else:
                    new = _choose_pairs(select(passing, may_change[passing.a]), subset, matcher)
                    chosen_by_view.append(
                        concatenate_pairs([select(chosen, ~may_change[chosen.a]), new])
                    )
            for view, judgement, matches in zip(views, judgements, chosen_by_view, strict=True):
                _record_matches(matches, view, protocol.pair_filter, judgement, row)
    return judgements


def _choose_pairs(pairs: Pairs, candidates: Candidates, matcher: Matcher) -> Pairs:
    ignored, regions = candidates.ignored_objects, candidates.in_regions
    if len(regions.a):
        # Between an ignored object and a crowd or region, a detection takes the higher overlap.
        covered = np.zeros(len(candidates.ranking))
        covered[regions.a] = regions.iou
        pairs = select(pairs, ~ignored[pairs.b] | (pairs.iou >= covered[pairs.a]))
    return select(pairs, matcher.match(pairs, len(candidates.ranking), ignored))


def _detections_to_rematch(pairs: Pairs, candidates: Candidates, subset: Candidates) -> Mask | None:
    """The detections that may match differently in the subset. None if there are none.

    A match can change only where a detection overlaps both an object that the subset newly ignores
    and something else. All the detections of that image and class are then matched again.
    """
    is_newly_ignored = (subset.ignored_objects & ~candidates.ignored_objects)[pairs.b]
    has_other_match = np.zeros(len(candidates.ranking), bool)
    has_other_match[pairs.a[~is_newly_ignored]] = has_other_match[candidates.in_regions.a] = True
    has_ignored_and_other_match = is_newly_ignored & has_other_match[pairs.a]
    if not has_ignored_and_other_match.any():
        return None
    groups, may_change = candidates.objects.codes[pairs.b], np.zeros_like(has_other_match)
    may_change[pairs.a] = np.isin(groups, groups[has_ignored_and_other_match])
    return may_change


def _record_matches(
    matches: Pairs, candidates: Candidates, test: PairFilter | None, judgement: Judgement, row: int
) -> None:
    """Write the verdicts of these matches into the judgement's row for one threshold."""
    a, b, _ = matches
    is_ignored, inputs = candidates.ignored_objects[b], candidates.inputs
    verdicts = np.where(is_ignored, np.int8(Verdict.IGNORED), np.int8(Verdict.TRUE_POSITIVE))
    if test and len(a):
        is_right = test.accepts(inputs.detections[candidates.ranking[a]], inputs.truth[b])
        verdicts[~is_ignored & ~is_right] = Verdict.FALSE_POSITIVE
    judgement.verdicts[row][a] = verdicts
    if row == 0:
        judgement.matched[a] = b


def _make_tally(candidates: Candidates, judgement: Judgement, protocol: Protocol) -> Tally:
    inputs, columns = candidates.inputs, dict(candidates.columns)
    if inputs.image_order is not None:
        images = inputs.detections.images.codes[candidates.ranking]
        columns[IMAGE_ORDER] = inputs.image_order[images]
    if protocol.credit:
        tp = np.flatnonzero(judgement.verdicts[0] == Verdict.TRUE_POSITIVE)
        columns[CREDITS] = np.zeros((2, len(candidates.ranking)))
        columns[CREDITS][:, tp] = protocol.credit.of(candidates, tp, judgement.matched[tp])
    return Tally(_count_by_class(inputs, ~candidates.ignored_objects), judgement.verdicts, columns)


def _count_by_class(inputs: Inputs, objects: Mask) -> Indices:
    return np.bincount(inputs.truth.labels.codes[objects], minlength=len(inputs.classes))
