"""Each detection's verdict at each threshold. Every figure is derived from these."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from obbtool import progress
from obbtool.arrays import Flags, Floats, Indices
from obbtool.backends import Backend, Pairs
from obbtool.boxes.kinds import kind_of
from obbtool.boxes.rectangles import rectangles
from obbtool.errors import ObbError, counted
from obbtool.evaluation.curves import AVERAGES, Curves
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import MATCHERS, UNMATCHED
from obbtool.evaluation.protocols import Protocol
from obbtool.joining.coordinates import looks_normalised
from obbtool.ops.ordering import argsort_descending, first_k_by_code, split_by_code
from obbtool.ops.overlap import measures
from obbtool.ops.overlap.best_pairs import best_pairs
from obbtool.ops.overlap.pairs import in_order_of_a, joined, pairs_in_chunks, select
from obbtool.ops.thresholds import above, at_least


class Verdict(IntEnum):
    FALSE_POSITIVE = 0
    TRUE_POSITIVE = 1
    IGNORED = 2


Verdicts = NDArray[np.int8]


@dataclass(frozen=True)
class Matches:
    """Detections are numbered by falling score here, and objects as they were read."""

    inputs: Inputs
    rules: Protocol
    backend: Backend
    shapes: tuple[Floats, Floats]
    """The detections' boxes, in the order read, and the objects', as the protocol takes them."""
    ranking: Indices
    ignored: Flags
    """Which objects do not count."""
    thin: int
    """How many of those are too thin for the protocol."""
    verdicts: Verdicts
    """A row for each threshold."""
    matched: Indices
    """Each detection's object at the first threshold, or UNMATCHED."""
    capped: Flags
    """Which detections are ignored for lying beyond the protocol's cap."""

    @cached_property
    def labels(self) -> Indices:
        return self.inputs.detections.labels.codes[self.ranking]

    @cached_property
    def images(self) -> Indices:
        return self.inputs.detections.images.codes[self.ranking]

    @cached_property
    def scores(self) -> Floats:
        """All equal if there are none."""
        given = self.inputs.detections.scores
        return np.ones(len(self.ranking)) if given is None else given[self.ranking]

    @cached_property
    def by_class(self) -> list[Indices]:
        return split_by_code(self.labels, len(self.inputs.classes))

    @cached_property
    def objects(self) -> Indices:
        """How many of each class are to be found."""
        return self.count(~self.ignored)

    @cached_property
    def is_found(self) -> Flags:
        """For each object, at the first threshold."""
        found = np.zeros(len(self.ignored), bool)
        found[self.matched[self.verdicts[0] == Verdict.TRUE_POSITIVE]] = True
        return found

    @cached_property
    def averaged(self) -> Flags:
        """Which classes the mean is over."""
        if self.rules.mean_over == "listed":
            return np.isin(self.inputs.classes, list(self.inputs.listed))
        return self.objects > 0

    def count(self, objects: Flags) -> Indices:
        codes = self.inputs.truth.labels.codes[objects]
        return np.bincount(codes, minlength=len(self.inputs.classes))

    def ap(self, verdicts: Verdicts, truths: int) -> float:
        hits = verdicts[verdicts != Verdict.IGNORED] == Verdict.TRUE_POSITIVE
        return float(AVERAGES[self.rules.ap](Curves.of(hits, truths))[0])

    def aps(self, verdicts: Verdicts, truths: Indices, labels: Indices | None = None) -> Floats:
        """Each class's AP under other verdicts, counts or labels. NaN where it has no objects."""
        parts = self.by_class if labels is None else split_by_code(labels, len(truths))
        each = zip(parts, truths.tolist(), strict=True)
        return np.array([self.ap(verdicts[own], n) if n else np.nan for own, n in each], float)


def cutoff_for(threshold: float, rules: Protocol, shapes: tuple[Floats, Floats]) -> float:
    return (at_least if rules.equality_passes else above)(threshold, np.result_type(*shapes))


def match_detections(sides: Inputs, rules: Protocol, backend: Backend) -> Matches:
    """Overlaps are computed once, and serve every threshold."""
    truth, detections = sides.truth, sides.detections
    with progress.stage(f"Matching {counted(len(detections), 'detection')}"):
        count = len(detections)
        ranking = (
            argsort_descending(detections.required_scores()) if sides.scored else np.arange(count)
        )
        rank = np.empty_like(ranking)
        rank[ranking] = np.arange(count)
        groups = [side.labels.within(side.images.codes) for side in (detections, truth)]
        shapes = _shapes(sides, rules)
        is_gone = is_thin = _too_small(shapes[1], rules)
        ignored = truth.difficult & rules.ignores_difficult | is_gone
        capped = _beyond_the_cap(groups[0], ranking, rules)
        is_out = capped.copy()

        def pairs(objects: Flags, mode: str, cutoff: float, best: bool) -> Iterator[Pairs]:
            rows, find = np.flatnonzero(objects), best_pairs if best else measures.pairs
            own = groups[0]
            if is_out.any():  # In a group without objects, they meet nothing.
                own = np.where(is_out[rank], groups[1].max(initial=0) + 1, own)
            each = shapes[0], own, shapes[1][rows], groups[1][rows]
            for found in pairs_in_chunks(*each, mode, cutoff, backend, find):
                yield in_order_of_a(Pairs(rank[found.a], rows[found.b], found.iou))

        if rules.dont_care:
            covered = pairs(ignored, "iof", above(0.5, np.result_type(*shapes)), best=True)
            is_out[joined(covered).a] = True
            is_gone = ignored
        cutoffs = [cutoff_for(threshold, rules, shapes) for threshold in rules.thresholds]
        verdicts = np.full((len(cutoffs), count), Verdict.FALSE_POSITIVE, np.int8)
        matched = np.full(count, UNMATCHED)
        # A slab holds whole images and classes, so it is matched on its own.
        for found in pairs(~is_gone, rules.overlap, min(cutoffs), rules.matching == "best-truth"):
            for row, cutoff in enumerate(cutoffs):
                passing = found if cutoff == min(cutoffs) else select(found, found.iou > cutoff)
                a, b, _ = select(passing, MATCHERS[rules.matching](passing, count, ignored))
                verdicts[row, a] = np.where(ignored[b], Verdict.IGNORED, Verdict.TRUE_POSITIVE)
                if row == 0:
                    matched[a] = b
        verdicts[:, is_out] = Verdict.IGNORED
    return Matches(
        sides,
        rules,
        backend,
        shapes,
        ranking,
        ignored,
        int(is_thin.sum()),
        verdicts,
        matched,
        capped,
    )


def rematched(matches: Matches, thresholds: tuple[float, ...]) -> Matches:
    if thresholds == matches.rules.thresholds:
        return matches
    return match_detections(
        matches.inputs, replace(matches.rules, thresholds=thresholds), matches.backend
    )


def _shapes(sides: Inputs, rules: Protocol) -> tuple[Floats, Floats]:
    shapes = sides.detections.boxes, sides.truth.boxes
    measures.check_mode(rules.overlap, *shapes)
    if rules.least_side and looks_normalised(sides.truth):
        raise ObbError(
            f"{rules.name} measures objects in pixels, but these are normalised. Pass --image-size "
            "WxH, or --images with the folder of pictures."
        )
    if rules.rectangles is None:
        return shapes
    fitted = [rectangles(b) if kind_of(b.shape[1]) in ("quad", "poly") else b for b in shapes]
    return fitted[0].astype(rules.rectangles), fitted[1].astype(rules.rectangles)


def _too_small(objects: Floats, rules: Protocol) -> Flags:
    if not rules.least_side:
        return np.zeros(len(objects), bool)
    small: Flags = rectangles(objects)[:, 2:4].min(axis=1) < rules.least_side
    return small


def _beyond_the_cap(groups: Indices, ranking: Indices, rules: Protocol) -> Flags:
    beyond = np.full(len(ranking), rules.max_dets >= 0)
    if rules.max_dets >= 0:
        beyond[first_k_by_code(np.arange(len(ranking)), groups[ranking], rules.max_dets)] = False
    return beyond
