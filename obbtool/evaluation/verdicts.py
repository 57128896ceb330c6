"""Run a protocol's stages, and give each detection a verdict at each IoU threshold.

Every metric is computed from these verdicts.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import msgspec
import numpy as np

from obbtool.backends import Backend, Pairs, get_backend
from obbtool.backends.host import write_matches
from obbtool.core import progress
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.boxes import HBOX, Boxes
from obbtool.core.coordinates import NeedsPixels
from obbtool.core.errors import ObbError, plural
from obbtool.core.values import FrozenStruct
from obbtool.evaluation.candidates import Candidates
from obbtool.evaluation.curves import aps_by_class
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import (
    Judge,
    Judgement,
    Matcher,
    Unmatched,
    Verdict,
    Verdicts,
    VerdictTable,
)
from obbtool.evaluation.protocol import Protocol
from obbtool.evaluation.state import CREDITS, IMAGE_ORDER, EvaluationState, Tally
from obbtool.ops.ordering import find_in_sorted, first_k_by_code, run_starts
from obbtool.ops.pairs import select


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
    judgement: Judgement
    capped: Mask
    """Which detections are ignored because of the limit for each image and class."""

    @property
    def protocol(self) -> Protocol:
        return self.state.protocol

    @property
    def verdicts(self) -> Verdicts:
        return self.state.verdicts

    @cached_property
    def matched(self) -> Indices:
        """Each detection's object at the first threshold, or UNMATCHED."""
        return self.judgement.matched()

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

    def state_to_merge(self) -> EvaluationState:
        """A compact copy of the state, with what `EvaluationState.merge` needs to break ties."""
        state = self.state
        scores = state.scores.copy() if state.scored else None
        if (image_order := self.inputs.image_order) is not None:
            columns = {**state.tally.columns, IMAGE_ORDER: image_order[self.images]}
            state = state.replace(tally=state.tally._replace(columns=columns))
        labels = state.labels.astype(np.int32)
        return state.replace(labels=labels, given_scores=scores, ranking=slice(None))

    def count(self, objects: Mask) -> Indices:
        """How many of these objects each class has."""
        return _count_by_class(self.inputs, objects)

    def aps(self, verdicts: Verdicts, truths: Indices, labels: Indices | None = None) -> Floats:
        """Each class's AP under other verdicts, counts or labels. NaN where it has no objects."""
        codes = self.state.labels if labels is None else labels
        average = self.protocol.average.unsampled or self.protocol.average
        return np.asarray(aps_by_class(average, VerdictTable.of(verdicts[None]), codes, truths)[0])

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
    return Matches(state, inputs, backend, shapes, ranking, ignored, whole, capped)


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

    measure, objects = protocol.similarity.measure, ~candidates.removed_objects
    judges = [_ChunkJudge(view, protocol, matcher, cutoffs) for view in views]
    # A chunk holds whole images and classes, so it can be matched separately.
    for pairs in candidates.pairs(objects, measure, float(cutoffs.min()), matcher.needs_only_best):
        starts = run_starts(pairs.a)
        rows, numbers = pairs.a[starts[:-1]], np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        for judge in judges:
            judge.add(rows, pairs._replace(a=numbers))
    return [judge.judgement() for judge in judges]


class _ChunkJudge:
    """Matches the candidates at every threshold, one chunk of pairs at a time."""

    def __init__(
        self, candidates: Candidates, protocol: Protocol, matcher: Matcher, cutoffs: Floats
    ) -> None:
        self._candidates, self._matcher, self._cutoffs = candidates, matcher, cutoffs
        self._pair_filter = protocol.pair_filter
        self._unmatched = Unmatched.of(candidates, cutoffs)
        self._rows: list[Indices] = []
        self._columns: list[Verdicts] = []
        self._matches = [self._unmatched.matches]

    def add(self, rows: Indices, pairs: Pairs) -> None:
        """Match the detections in these ascending rows. Each pair's `a` is an index into `rows`."""
        candidates, matcher = self._candidates, self._matcher
        ignored, regions = candidates.ignored_objects, candidates.in_regions
        if len(regions.a):
            # Between an ignored object and a crowd or region, a detection takes the higher overlap.
            covered, (found, positions) = np.zeros(len(rows)), find_in_sorted(rows, regions.a)
            covered[positions] = regions.iou[found]
            pairs = select(pairs, ~ignored[pairs.b] | (pairs.iou >= covered[pairs.a]))
        pairs = select(pairs, matcher.order(pairs, ignored))

        verdicts = np.where(
            ignored[pairs.b], np.int8(Verdict.IGNORED), np.int8(Verdict.TRUE_POSITIVE)
        )
        classes, is_shared = candidates.object_labels[pairs.b], ignored & matcher.shares_ignored
        columns = self._unmatched.columns(rows)
        write = partial(write_matches, pairs, verdicts, classes, is_shared, self._cutoffs, columns)
        first_thresholds = write()
        taken = np.flatnonzero(first_thresholds >= 0)
        a, b = pairs.a[taken], pairs.b[taken]
        if self._pair_filter and len(taken):
            detections = candidates.inputs.detections[candidates.ranking[rows[a]]]
            is_right = self._pair_filter.accepts(detections, candidates.inputs.truth[b])
            verdicts[taken[~is_right & ~ignored[b]]] = Verdict.FALSE_POSITIVE
            write()
        first = np.flatnonzero(first_thresholds[taken] == 0)
        self._matches.append((rows[a[first]], b[first]))
        self._rows.append(rows[a])
        self._columns.append(columns.take(a, axis=1))

    def judgement(self) -> Judgement:
        """The verdicts of all chunks. Only a detection with a match or a region gets a column."""
        in_regions = self._candidates.in_regions.a
        rows = np.concatenate([*self._rows, in_regions])
        columns = np.hstack([*self._columns, self._unmatched.columns(in_regions)])
        kept = first_k_by_code(np.arange(len(rows)), rows, 1)
        common = self._unmatched.verdicts
        verdicts = VerdictTable.with_columns(common, rows[kept], columns.take(kept, axis=1))
        return Judgement(verdicts, self._matches)


def _make_tally(candidates: Candidates, judgement: Judgement, protocol: Protocol) -> Tally:
    columns = dict(candidates.columns)
    if protocol.credit:
        tp = np.flatnonzero(judgement.verdicts.at(0) == Verdict.TRUE_POSITIVE)
        columns[CREDITS] = np.zeros((2, len(candidates.ranking)))
        columns[CREDITS][:, tp] = protocol.credit.of(candidates, tp, judgement.matched()[tp])
    objects = _count_by_class(candidates.inputs, ~candidates.ignored_objects)
    return Tally(objects, judgement.verdicts, columns)


def _count_by_class(inputs: Inputs, objects: Mask) -> Indices:
    return np.bincount(inputs.truth.labels.codes[objects], minlength=len(inputs.classes))
