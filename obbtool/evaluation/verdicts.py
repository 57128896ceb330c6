"""Each detection's verdict at each threshold. Every figure is derived from these."""

from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from obbtool import progress
from obbtool.arrays import Flags, Floats, Indices
from obbtool.backends import Backend, get_backend
from obbtool.boxes.kinds import Boxes
from obbtool.errors import counted
from obbtool.evaluation.candidates import Candidates
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import UNMATCHED
from obbtool.evaluation.protocols import Protocol
from obbtool.evaluation.state import EvaluationState, Verdict, Verdicts
from obbtool.joining.pixel_rules import PixelRule
from obbtool.ops.ordering import split_by_code
from obbtool.ops.overlap.pairs import select
from obbtool.values import Value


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
        return self.state.objects > 0

    def count(self, objects: Flags) -> Indices:
        """How many of these objects each class has."""
        return _count_by_class(self.inputs, objects)

    def aps(self, verdicts: Verdicts, truths: Indices, labels: Indices | None = None) -> Floats:
        """Each class's AP under other verdicts, counts or labels. NaN where it has no objects."""
        parts = self.state.by_class if labels is None else split_by_code(labels, len(truths))
        each = zip(parts, truths.tolist(), strict=True)
        return np.array(
            [self.state.ap(verdicts[own], n) if n else np.nan for own, n in each], float
        )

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
    with progress.stage(f"Matching {counted(len(inputs.detections), 'detection')}"):
        candidates = Candidates(inputs, protocol.similarity, backend)
        left_out = [rule.apply(candidates) for rule in protocol.ignore]
        verdicts, matched = _verdicts(candidates, protocol)
    ranking, ignored = candidates.ranking, candidates.ignored_objects
    shapes, capped = (
        (candidates.found.boxes, candidates.objects.boxes),
        candidates.capped_detections,
    )
    del candidates
    state = EvaluationState(
        protocol=protocol,
        classes=inputs.classes,
        listed=inputs.listed,
        objects=_count_by_class(inputs, ~ignored),
        labels=inputs.detections.labels.codes[ranking],
        verdicts=verdicts,
        given_scores=inputs.detections.required_scores() if inputs.scored else None,
        ranking=ranking,
        images=inputs.images,
        left_out=left_out,
    )
    return Matches(state, inputs, backend, shapes, ranking, ignored, matched, capped)


def rematched(matches: Matches, thresholds: tuple[float, ...]) -> Matches:
    protocol = matches.protocol.at_thresholds(thresholds)
    if protocol == matches.protocol:
        return matches
    return match_detections(matches.inputs, protocol, matches.backend)


def _verdicts(candidates: Candidates, protocol: Protocol) -> tuple[Verdicts, Indices]:
    inputs, matcher, ignored = candidates.inputs, protocol.matcher, candidates.ignored_objects
    cutoffs, count = protocol.cutoffs(inputs.classes, candidates.precision), len(candidates.ranking)
    verdicts = np.full((len(cutoffs), count), Verdict.FALSE_POSITIVE, np.int8)
    matched, lowest = np.full(count, UNMATCHED), float(cutoffs.min())
    measure, objects = protocol.similarity.measure, ~candidates.removed_objects
    # A chunk holds whole images and classes, so it is matched on its own.
    for found in candidates.pairs(objects, measure, lowest, matcher.needs_only_best):
        classes = inputs.truth.labels.codes[found.b] if protocol.class_thresholds else 0
        for row, own in enumerate(cutoffs):
            passing = found if own.max() == lowest else select(found, found.iou > own[classes])
            a, b, _ = select(passing, matcher.match(passing, count, ignored))
            if row == 0:
                matched[a] = b
            if protocol.pair_filter and len(a):
                detections = inputs.detections[candidates.ranking[a]]
                stands = ignored[b] | protocol.pair_filter.accepts(detections, inputs.truth[b])
                a, b = a[stands], b[stands]
            verdicts[row, a] = np.where(ignored[b], Verdict.IGNORED, Verdict.TRUE_POSITIVE)
    verdicts[:, candidates.ignored_detections] = Verdict.IGNORED
    return verdicts, matched


def _count_by_class(inputs: Inputs, objects: Flags) -> Indices:
    return np.bincount(inputs.truth.labels.codes[objects], minlength=len(inputs.classes))


def _on_cpu(fields: dict[str, Any]) -> Matches:
    return Matches(**fields, backend=get_backend("cpu"))
