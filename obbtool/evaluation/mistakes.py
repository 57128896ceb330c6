"""Classify each false positive, and compute what each kind of mistake costs.

As in TIDE (Bolya et al., 2020), a cost is the mAP gained by fixing that kind alone. Without scores
it is the F1 gained.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
from msgspec import UNSET

from obbtool.backends import Pairs
from obbtool.core.angles import in_range
from obbtool.core.arrays import Floats, Indices, Values
from obbtool.core.boxes import RBOX, Boxes
from obbtool.core.detections import Detections
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import UNMATCHED, Verdict, Verdicts
from obbtool.evaluation.verdicts import Matches, match_detections
from obbtool.ops.iou import aligned_overlaps
from obbtool.ops.ordering import argsort_descending, first_k_by_code
from obbtool.ops.pairs import CodedBoxes, pairs_within, select

# JOINED from evaluation.mistakes: Classify each false positive, and compute what each kind of
# mistake costs.
#
# As in TIDE (Bolya et al., 2020), a cost is the mAP gained by fixing that kind alone. Without
# scores
# it is the F1 gained.


MISTAKES = (
    *("wrong-class", "poor-location", "wrong-angle", "duplicate", "background", "missed"),
    *("wrong-text", "capped"),
)
WRONG_CLASS, POOR_LOCATION, WRONG_ANGLE, DUPLICATE, BACKGROUND, MISSED, WRONG_TEXT, CAPPED = range(
    8
)
NEAR_MISSES = (WRONG_CLASS, POOR_LOCATION, WRONG_ANGLE, WRONG_TEXT)
"""The false positives that explain why an object was not found."""
NO_MISTAKE = -1
NEAR, TOUCHING = 0.1, 0.01
"""The minimum IoU for a poor location, and the minimum at which a wrong angle is tested for."""


@dataclass(frozen=True)
class Mistakes:
    """The mistakes of an evaluation, at its first IoU threshold."""

    matches: Matches
    kinds: Indices
    """Each detection's kind of mistake, or NO_MISTAKE."""
    objects: Indices
    """The ground-truth object that each false positive came closest to matching, or UNMATCHED."""
    nearest: Indices
    """As `objects`, but an ignored object is allowed if no other explains the false positive."""
    strays: Pairs
    """False positives that match an object of another class, by descending IoU."""

    @classmethod
    def of(cls, matches: Matches) -> Self:
        rules, truth = matches.protocol, matches.inputs.truth
        false_positives = np.flatnonzero(matches.verdicts[0] == Verdict.FALSE_POSITIVE)
        boxes, objects = matches.shapes[0][matches.ranking[false_positives]], matches.shapes[1]
        cutoffs = rules.cutoffs(matches.inputs.classes, rules.similarity.precision(boxes, objects))[
            0
        ]
        a, b = (
            CodedBoxes(boxes, matches.images[false_positives]),
            CodedBoxes(objects, truth.images.codes),
        )
        least = min(TOUCHING, float(cutoffs.min()))
        near = pairs_within(a, b, rules.similarity.measure, least, matches.backend)
        near = select(near, argsort_descending(near.iou))
        pairs, counts = Pairs(false_positives[near.a], near.b, near.iou), ~matches.ignored[near.b]
        is_own = matches.state.labels[pairs.a] == truth.labels.codes[pairs.b]
        cutoff = cutoffs[truth.labels.codes[pairs.b]]
        passes, would_pass = near.iou > cutoff, np.zeros(len(is_own), bool)
        tried = np.flatnonzero(is_own & ~passes)
        would_pass[tried] = (
            _turned(boxes[near.a[tried]], objects[near.b[tried]], matches) > cutoff[tried]
        )

        kinds, aims = (np.full_like(matches.ranking, none) for none in (NO_MISTAKE, UNMATCHED))
        nearest = aims.copy()
        kinds[false_positives] = BACKGROUND
        explanations = (
            (POOR_LOCATION, is_own & (near.iou >= NEAR)),
            (WRONG_ANGLE, would_pass),
            (WRONG_CLASS, passes & ~is_own),
            (DUPLICATE, passes & is_own),
        )
        # Later explanations override earlier ones. Those from ignored objects are a last resort.
        for among, (kind, applies) in product((~counts, counts), explanations):
            best = first_k_by_code(np.flatnonzero(applies & among), pairs.a, 1)
            kinds[pairs.a[best]], nearest[pairs.a[best]] = kind, pairs.b[best]
            aims[pairs.a[best]] = np.where(counts[best], pairs.b[best], UNMATCHED)
        misread = false_positives[matches.matched[false_positives] != UNMATCHED]
        kinds[misread] = WRONG_TEXT
        aims[misread] = nearest[misread] = matches.matched[misread]
        return cls(matches, kinds, aims, nearest, select(pairs, passes & ~is_own & counts))

    def claims(self, *kinds: int) -> Indices:
        """For each unmatched object, the highest-scoring false positive of these kinds on it."""
        rows = np.flatnonzero(np.isin(self.kinds, kinds) & (self.objects != UNMATCHED))
        return first_k_by_code(rows[~self.matches.is_found[self.objects[rows]]], self.objects, 1)

    @property
    def possible(self) -> list[int]:
        """The kinds that this evaluation can have."""
        rare = {WRONG_TEXT: self.matches.protocol.pair_filter, CAPPED: self.matches.capped.any()}
        return [kind for kind in range(len(MISTAKES)) if rare.get(kind, True)]

    @cached_property
    def partners(self) -> Indices:
        """The object that each detection matched or came nearest to, or UNMATCHED."""
        return np.where(self.kinds == NO_MISTAKE, self.matches.matched, self.nearest)

    @cached_property
    def overlaps(self) -> Floats:
        """Each detection's overlap with its partner, or 0."""
        matches, rows = self.matches, np.flatnonzero(self.partners != UNMATCHED)
        sides = matches.shapes[0][matches.ranking[rows]], matches.shapes[1][self.partners[rows]]
        values, measure = np.zeros(len(self.partners)), matches.protocol.similarity.measure
        values[rows] = aligned_overlaps(*sides, measure, matches.backend)
        return values

    @cached_property
    def causes(self) -> Indices:
        """Why each object was not found, or NO_MISTAKE. MISSED means that nothing came near."""
        is_lost = ~self.matches.is_found & ~self.matches.ignored
        causes, claims = np.where(is_lost, MISSED, NO_MISTAKE), self.claims(*NEAR_MISSES)
        causes[self.objects[claims]] = self.kinds[claims]
        causes[is_lost & self._uncapped.is_found] = CAPPED
        return causes

    @cached_property
    def _uncapped(self) -> Matches:
        matches = self.matches
        if not matches.capped.any():
            return matches
        rules = matches.protocol.with_max_dets(-1).replace(table=None)
        return match_detections(matches.inputs, rules, matches.backend)

    def count(self, kind: int) -> int:
        """Of objects for MISSED and CAPPED, and otherwise of detections."""
        return int(np.sum((self.causes if kind in (MISSED, CAPPED) else self.kinds) == kind))

    def cost(self, kind: int) -> float | None:
        matches = self.matches
        if not matches.averaged.any():
            return None
        verdicts, labels, truths = (
            matches.verdicts[0].copy(),
            matches.state.labels.astype(np.int64),
            matches.state.objects,
        )
        if kind == MISSED:
            truths = truths - matches.count(self.causes == MISSED)
        elif kind == CAPPED:
            verdicts = self._uncapped.verdicts[0]
        else:
            verdicts[self.kinds == kind] = Verdict.IGNORED
            fixed = self.claims(kind)
            verdicts[fixed] = Verdict.TRUE_POSITIVE
            labels[fixed] = matches.inputs.truth.labels.codes[self.objects[fixed]]
        if not matches.inputs.scored:
            return _f1(verdicts, truths) - _f1(matches.verdicts[0], matches.state.objects)
        after = np.nan_to_num(matches.aps(verdicts, truths, labels), nan=1)  # Nothing left to find.
        return float(np.nan_to_num(after - self._aps)[matches.averaged].mean())

    @cached_property
    def _aps(self) -> Floats:
        return self.matches.aps(self.matches.verdicts[0], self.matches.state.objects)


def _f1(verdicts: Verdicts, truths: Indices) -> float:
    """1 if there is nothing to find, and nothing was."""
    total = np.sum(verdicts != Verdict.IGNORED) + truths.sum()
    return float(2 * np.sum(verdicts == Verdict.TRUE_POSITIVE) / total) if total else 1.0


def _turned(boxes: Boxes, objects: Boxes, matches: Matches) -> Floats:
    """The overlaps after rotating each box so that its long side is parallel to its object's."""
    turned = in_range(boxes.rectangles(), "le90")
    turned[:, 4] = in_range(objects.rectangles(), "le90")[:, 4]
    shapes, measure = boxes.with_flat(Boxes(turned, RBOX)), matches.protocol.similarity.measure
    return np.asarray(aligned_overlaps(shapes, objects, measure, matches.backend))


# JOINED from evaluation.verdict_table: A table of every detection and every missed object, each
# with its verdict.


def verdict_table(mistakes: Mistakes) -> Detections:
    """The detections in the order read, then the objects that were not found."""
    matches, inputs = mistakes.matches, mistakes.matches.inputs
    is_true = matches.verdicts[0] == Verdict.TRUE_POSITIVE
    words = np.where(is_true, "hit", "ignored").astype(object)
    words[matches.capped] = "capped"
    is_false = mistakes.kinds != NO_MISTAKE
    words[is_false] = np.array(MISTAKES, object)[mistakes.kinds[is_false]]
    objects = mistakes.partners
    ious = np.where(objects == UNMATCHED, np.array(None), mistakes.overlaps)

    rank = np.argsort(matches.ranking)
    judged = {"verdict": words[rank], "iou": ious[rank], **_identity(inputs, objects[rank])}

    missed = np.flatnonzero(~matches.is_found & ~matches.ignored)
    causes, nearest_ious = (
        np.full(len(inputs.truth), UNSET, object),
        np.full(len(inputs.truth), None),
    )
    claims = mistakes.claims(*NEAR_MISSES)
    causes[objects[claims]], nearest_ious[objects[claims]] = words[claims], ious[claims]
    is_capped = mistakes.causes == CAPPED
    causes[is_capped], nearest_ious[is_capped] = MISTAKES[CAPPED], None
    explained = {
        "verdict": np.full(len(missed), "missed", object),
        "iou": nearest_ious[missed],
        **_identity(inputs, missed),
        "cause": causes[missed],
    }
    not_found = replace(inputs.truth[missed], scores=None)
    return Detections.concatenate([_with(inputs.detections, judged), _with(not_found, explained)])


def _identity(inputs: Inputs, objects: Indices) -> dict[str, Values]:
    """Each object's row in the ground truth as it was given, and its class."""
    rows = np.arange(len(inputs.truth)) if inputs.truth_rows is None else inputs.truth_rows
    # UNMATCHED is -1, and so picks the None at the end.
    columns = {"truth": rows.astype(object), "truth_label": np.asarray(inputs.truth.labels)}
    return {key: np.append(column, np.array(None))[objects] for key, column in columns.items()}


def _with(table: Detections, columns: dict[str, Values]) -> Detections:
    """Add columns to a table. An existing column with the same name is renamed `source_NAME`."""
    own = {
        f"source_{key}" if key in columns else key: column
        for key, column in table.extra_columns.items()
    }
    return replace(table, extra_columns={**own, **columns})
