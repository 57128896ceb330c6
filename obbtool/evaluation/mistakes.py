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
from obbtool.backends.host import argsort_descending
from obbtool.core.arrays import Floats, Indices, ObjectArray
from obbtool.core.boxes import RBOX, Boxes, to_angle_range
from obbtool.core.detections import Detections
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import UNMATCHED, Verdict, Verdicts
from obbtool.evaluation.verdicts import Matches, match_detections
from obbtool.ops.iou import aligned_overlaps
from obbtool.ops.ordering import first_k_by_code
from obbtool.ops.pairs import CodedBoxes, pairs_within, select

MISTAKES = (
    "wrong-class",
    "poor-location",
    "wrong-angle",
    "duplicate",
    "background",
    "missed",
    "wrong-text",
    "capped",
)
"""The name of each kind of mistake. The constants below are positions in this tuple."""
WRONG_CLASS, POOR_LOCATION, WRONG_ANGLE, DUPLICATE, BACKGROUND = range(5)
MISSED, WRONG_TEXT, CAPPED = range(5, 8)
NO_MISTAKE = -1
NEAR_MISSES = (WRONG_CLASS, POOR_LOCATION, WRONG_ANGLE, WRONG_TEXT)
"""The false positives that explain why an object was not found."""
_MIN_IOU_FOR_POOR_LOCATION = 0.1
_MIN_IOU_FOR_WRONG_ANGLE = 0.01


@dataclass(frozen=True)
class Mistakes:
    """The mistakes of an evaluation, at its first IoU threshold."""

    matches: Matches
    kinds: Indices
    """Each detection's kind of mistake, or NO_MISTAKE."""
    objects: Indices
    """The ground-truth object that each false positive came closest to matching, or UNMATCHED."""
    nearest: Indices
    """Like `objects`, but it may be an ignored object if no other explains the false positive."""
    other_class_pairs: Pairs
    """False positives that match an object of another class, by descending IoU."""

    @classmethod
    def of(cls, matches: Matches) -> Self:
        protocol, truth = matches.protocol, matches.inputs.truth
        false_positives = np.flatnonzero(matches.verdicts[0] == Verdict.FALSE_POSITIVE)
        boxes, objects = matches.shapes[0][matches.ranking[false_positives]], matches.shapes[1]
        precision = protocol.similarity.precision(boxes, objects)
        cutoffs = protocol.cutoffs(matches.inputs.classes, precision)[0]
        near = pairs_within(
            CodedBoxes(boxes, matches.images[false_positives]),
            CodedBoxes(objects, truth.images.codes),
            protocol.similarity.measure,
            min(_MIN_IOU_FOR_WRONG_ANGLE, float(cutoffs.min())),
            matches.backend,
        )
        near = select(near, argsort_descending(near.iou))
        pairs = Pairs(false_positives[near.a], near.b, near.iou)
        is_counted = ~matches.ignored[pairs.b]
        is_same_class = matches.state.labels[pairs.a] == truth.labels.codes[pairs.b]
        cutoff = cutoffs[truth.labels.codes[pairs.b]]
        passes = pairs.iou > cutoff

        failing = np.flatnonzero(is_same_class & ~passes)
        aligned = _overlaps_at_true_angle(boxes[near.a[failing]], objects[near.b[failing]], matches)
        passes_if_rotated = np.zeros(len(passes), bool)
        passes_if_rotated[failing] = aligned > cutoff[failing]

        kinds = np.full_like(matches.ranking, NO_MISTAKE)
        kinds[false_positives] = BACKGROUND
        targets = np.full_like(matches.ranking, UNMATCHED)
        nearest = targets.copy()
        explanations = (
            (POOR_LOCATION, is_same_class & (pairs.iou >= _MIN_IOU_FOR_POOR_LOCATION)),
            (WRONG_ANGLE, passes_if_rotated),
            (WRONG_CLASS, passes & ~is_same_class),
            (DUPLICATE, passes & is_same_class),
        )
        # Later explanations override earlier ones, so those from ignored objects come first.
        for among, (kind, applies) in product((~is_counted, is_counted), explanations):
            best = first_k_by_code(np.flatnonzero(applies & among), pairs.a, 1)
            kinds[pairs.a[best]], nearest[pairs.a[best]] = kind, pairs.b[best]
            targets[pairs.a[best]] = np.where(is_counted[best], pairs.b[best], UNMATCHED)
        misread = false_positives[matches.matched[false_positives] != UNMATCHED]
        kinds[misread] = WRONG_TEXT
        targets[misread] = nearest[misread] = matches.matched[misread]
        other_class_pairs = select(pairs, passes & ~is_same_class & is_counted)
        return cls(matches, kinds, targets, nearest, other_class_pairs)

    def best_attempts(self, *kinds: int) -> Indices:
        """For each object that was not found, its highest-scoring false positive of these kinds."""
        rows = np.flatnonzero(np.isin(self.kinds, kinds) & (self.objects != UNMATCHED))
        return first_k_by_code(rows[~self.matches.is_found[self.objects[rows]]], self.objects, 1)

    @property
    def possible(self) -> list[int]:
        """The kinds of mistake that this evaluation can have."""
        optional = {
            WRONG_TEXT: self.matches.protocol.pair_filter,
            CAPPED: self.matches.capped.any(),
        }
        return [kind for kind in range(len(MISTAKES)) if optional.get(kind, True)]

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
        causes, attempts = np.where(is_lost, MISSED, NO_MISTAKE), self.best_attempts(*NEAR_MISSES)
        causes[self.objects[attempts]] = self.kinds[attempts]
        causes[is_lost & self.matches_without_limit.is_found] = CAPPED
        return causes

    @cached_property
    def matches_without_limit(self) -> Matches:
        """The matches without the limit on detections for each image and class."""
        matches = self.matches
        if not matches.capped.any():
            return matches
        rules = matches.protocol.with_max_dets(-1).replace(table=None)
        return match_detections(matches.inputs, rules, matches.backend)

    def count(self, kind: int) -> int:
        """The number of objects for MISSED and CAPPED, and of detections for the other kinds."""
        return int(np.sum((self.causes if kind in (MISSED, CAPPED) else self.kinds) == kind))

    def cost(self, kind: int) -> float | None:
        """The mAP, or without scores the F1, that fixing every mistake of this kind would gain."""
        matches = self.matches
        if not matches.classes_in_mean.any():
            return None
        verdicts, truths = matches.verdicts[0].copy(), matches.state.objects
        labels = matches.state.labels.astype(np.int64)
        if kind == MISSED:
            truths = truths - matches.count(self.causes == MISSED)
        elif kind == CAPPED:
            verdicts = self.matches_without_limit.verdicts[0]
        else:
            verdicts[self.kinds == kind] = Verdict.IGNORED
            fixed = self.best_attempts(kind)
            verdicts[fixed] = Verdict.TRUE_POSITIVE
            labels[fixed] = matches.inputs.truth.labels.codes[self.objects[fixed]]
        if not matches.inputs.scored:
            return _f1(verdicts, truths) - _f1(matches.verdicts[0], matches.state.objects)
        # A class with no objects left to find scores 1.
        after = np.nan_to_num(matches.aps(verdicts, truths, labels), nan=1)
        return float(np.nan_to_num(after - self._aps)[matches.classes_in_mean].mean())

    @cached_property
    def _aps(self) -> Floats:
        return self.matches.aps(self.matches.verdicts[0], self.matches.state.objects)


def _f1(verdicts: Verdicts, truths: Indices) -> float:
    """The F1 of these verdicts. It is 1 if there are no objects and no detections."""
    total = np.sum(verdicts != Verdict.IGNORED) + truths.sum()
    return float(2 * np.sum(verdicts == Verdict.TRUE_POSITIVE) / total) if total else 1.0


def _overlaps_at_true_angle(boxes: Boxes, objects: Boxes, matches: Matches) -> Floats:
    """The overlaps after rotating each box so that its long side is parallel to its object's."""
    rotated = to_angle_range(boxes.rectangles(), "le90")
    rotated[:, 4] = to_angle_range(objects.rectangles(), "le90")[:, 4]
    shapes, measure = (
        boxes.with_footprints(Boxes(rotated, RBOX)),
        matches.protocol.similarity.measure,
    )
    return np.asarray(aligned_overlaps(shapes, objects, measure, matches.backend))


def verdict_table(mistakes: Mistakes) -> Detections:
    """The detections in input order, then the objects that were not found, with their verdicts."""
    matches, inputs = mistakes.matches, mistakes.matches.inputs
    is_true = matches.verdicts[0] == Verdict.TRUE_POSITIVE
    names = np.where(is_true, "hit", "ignored").astype(object)
    names[matches.capped] = "capped"
    is_false = mistakes.kinds != NO_MISTAKE
    names[is_false] = np.array(MISTAKES, object)[mistakes.kinds[is_false]]
    objects = mistakes.partners
    ious = np.where(objects == UNMATCHED, np.array(None), mistakes.overlaps)

    rank = np.argsort(matches.ranking)
    detection_columns = {
        "verdict": names[rank],
        "iou": ious[rank],
        **_object_columns(inputs, objects[rank]),
    }

    missed = np.flatnonzero(~matches.is_found & ~matches.ignored)
    causes = np.full(len(inputs.truth), UNSET, object)
    nearest_ious = np.full(len(inputs.truth), None)
    attempts = mistakes.best_attempts(*NEAR_MISSES)
    causes[objects[attempts]], nearest_ious[objects[attempts]] = names[attempts], ious[attempts]
    is_capped = mistakes.causes == CAPPED
    causes[is_capped], nearest_ious[is_capped] = MISTAKES[CAPPED], None
    missed_columns = {
        "verdict": np.full(len(missed), "missed", object),
        "iou": nearest_ious[missed],
        **_object_columns(inputs, missed),
        "cause": causes[missed],
    }
    not_found = replace(inputs.truth[missed], scores=None)
    return Detections.concatenate(
        [
            _with_columns(inputs.detections, detection_columns),
            _with_columns(not_found, missed_columns),
        ]
    )


def _object_columns(inputs: Inputs, objects: Indices) -> dict[str, ObjectArray]:
    """Each object's row in the ground truth as it was given, and its class."""
    rows = np.arange(len(inputs.truth)) if inputs.truth_rows is None else inputs.truth_rows
    # UNMATCHED is -1, and so picks the None at the end.
    columns = {"truth": rows.astype(object), "truth_label": np.asarray(inputs.truth.labels)}
    return {key: np.append(column, np.array(None))[objects] for key, column in columns.items()}


def _with_columns(table: Detections, columns: dict[str, ObjectArray]) -> Detections:
    """Add columns to a table. An existing column with the same name is renamed `source_NAME`."""
    existing = {
        f"source_{key}" if key in columns else key: column
        for key, column in table.extra_columns.items()
    }
    return replace(table, extra_columns={**existing, **columns})
