"""Where two sets of detections differ, with neither taken for the truth."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import UNSET

from obbtool.backends import Backend, Pairs
from obbtool.core.arrays import Flags, Floats, Indices, Values
from obbtool.core.box_column import BoxColumn
from obbtool.core.class_numbers import name_classes
from obbtool.core.detections import Detections
from obbtool.core.groups import shared_groups
from obbtool.core.names import Names, respeller
from obbtool.ops.measures import IOU
from obbtool.ops.ordering import argsort_descending, places_in_runs, run_starts
from obbtool.ops.pairs import CodedBoxes, joined, one_to_one, pairs_within, select
from obbtool.ops.thresholds import at_least

SCHEMA_VERSION = 1
WORST = 5
"""How many cases of each kind are listed."""


class Tolerances(NamedTuple):
    min_iou: float
    score_tolerance: float
    score_threshold: float | None
    max_changed: float


@dataclass(frozen=True)
class Difference:
    a: Detections
    b: Detections
    pairs: Pairs
    labels: list[Indices]
    """Each side's classes, under common codes."""
    limits: Tolerances

    @classmethod
    def of(cls, a: Detections, b: Detections, limits: Tolerances, backend: Backend) -> Self:
        images = shared_groups(a, b, by_class=False)
        own, other = a.labels.as_text(), name_classes(b, (), a).labels.as_text()
        names = Names.concatenate([own, other.renamed(respeller(own.table))])
        within_classes = np.split(names.within(np.concatenate(images)), [len(a)])

        parts = [_copies(a, b, within_classes)]
        cutoff = at_least(limits.min_iou, np.result_type(a.shapes.dtype, b.shapes.dtype))
        # A detector may give one box under several classes, so each first looks in its own class.
        for groups in within_classes, images:
            taken = joined(parts)
            rows = [np.flatnonzero(_unpaired(s, t)) for s, t in ((a, taken.a), (b, taken.b))]
            sides = (
                CodedBoxes(s.shapes[r], g[r]) for s, r, g in zip((a, b), rows, groups, strict=True)
            )
            near = pairs_within(next(sides), next(sides), IOU, cutoff, backend)
            near = Pairs(rows[0][near.a], rows[1][near.b], near.iou)
            closest_scores_first = np.argsort(_drift(a, b, near), kind="stable")
            parts.append(one_to_one(select(near, closest_scores_first), len(a), len(b)))
        return cls(a, b, joined(parts), np.split(names.codes, [len(a)]), limits)

    @cached_property
    def _drift(self) -> Floats:
        return _drift(self.a, self.b, self.pairs)

    @cached_property
    def _matters(self) -> Flags:
        return self._is_above(self.a)[self.pairs.a] | self._is_above(self.b)[self.pairs.b]

    def _is_above(self, side: Detections, margin: float = 0) -> Flags:
        floor = self.limits.score_threshold
        return np.ones(len(side), bool) if floor is None else ~(_scores(side) <= floor + margin)

    def _alone(self, side: Detections, paired: Indices) -> Indices:
        """Best first. A box that only drifted across the score threshold does not count."""
        counts = _unpaired(side, paired) & self._is_above(side, self.limits.score_tolerance)
        rows = np.flatnonzero(counts)
        return rows[argsort_descending(np.nan_to_num(_scores(side)[rows]))]

    def to_dict(self) -> dict[str, Any]:
        a, b, pairs = self.a, self.b, select(self.pairs, self._matters)
        only_a, only_b = self._alone(a, self.pairs.a), self._alone(b, self.pairs.b)
        drift, has_other_class = (
            self._drift[self._matters],
            self.labels[0][pairs.a] != self.labels[1][pairs.b],
        )
        # Scores of 0.91 and 0.9 differ by a little more than 0.01, and by more still in float32.
        has_drifted = drift > self.limits.score_tolerance * (1 + 1e-5)
        has_other_text = _texts(a, pairs.a) != _texts(b, pairs.b)
        changed = (
            len(only_a) + len(only_b) + int(np.sum(has_other_class | has_drifted | has_other_text))
        )
        total = len(only_a) + len(only_b) + len(drift)

        def worst(kind: str, applies: Flags, badness: Floats) -> list[dict[str, Any]]:
            rows = np.flatnonzero(applies)
            return [
                self._case(kind, pairs.a[row], pairs.b[row], float(pairs.iou[row]))
                for row in rows[argsort_descending(badness[rows])[:WORST]]
            ]

        return {
            "schema_version": SCHEMA_VERSION,
            "tolerances": self.limits._asdict(),
            "agrees": changed <= self.limits.max_changed * total,
            "boxes_a": len(a),
            "boxes_b": len(b),
            "matched": len(drift),
            "only_a": len(only_a),
            "only_b": len(only_b),
            "class_changes": int(has_other_class.sum()),
            "score_changes": int(has_drifted.sum()),
            "text_changes": int(has_other_text.sum()),
            "changed": changed / (total or 1),
            "score_drift": _spread(drift[np.isfinite(drift)]),
            "iou": _spread(pairs.iou),
            "worst": [
                *(self._case("only-a", row, None) for row in only_a[:WORST]),
                *(self._case("only-b", None, row) for row in only_b[:WORST]),
                *worst("class-change", has_other_class, np.nan_to_num(_scores(a)[pairs.a])),
                *worst("text-change", has_other_text, np.nan_to_num(_scores(a)[pairs.a])),
                *worst("score-change", has_drifted, drift),
                *worst("moved", pairs.iou < 1 - 1e-6, -pairs.iou),
            ],
        }

    def _case(
        self, kind: str, a: int | None, b: int | None, iou: float | None = None
    ) -> dict[str, Any]:
        def box(side: Detections, row: int | None) -> dict[str, Any] | None:
            if row is None:
                return None
            score = float(_scores(side[int(row)])[0])
            return {
                "place": side.origins.locate(row),
                "image": side.images[int(row)],
                "label": side.labels[int(row)],
                "score": None if np.isnan(score) else score,
            } | ({"text": text} if (text := _texts(side, np.array([row]))[0]) else {})

        return {"kind": kind, "a": box(self.a, a), "b": box(self.b, b), "iou": iou}


def _copies(a: Detections, b: Detections, groups: list[Indices]) -> Pairs:
    """Pair equal boxes in order of score. Those without area overlap nothing, not even a copy."""
    both, codes = BoxColumn.concatenate([a.geometry, b.geometry]), np.concatenate(groups)
    if len(both.kinds()) > 1 and not both.is_3d:
        both = both.map(lambda _, own: own.as_corners())
    shapes, keys = np.empty(len(both), np.int64), []
    for rows, boxes in both.by_kind():
        numbers = np.ascontiguousarray(np.column_stack([codes[rows], boxes.numbers]) + 0.0)
        as_bytes = numbers.view(f"V{8 * numbers.shape[1]}")[:, 0]
        _, firsts, copies = np.unique(as_bytes, return_index=True, return_inverse=True)
        shapes[rows] = rows[firsts[copies]]
    for own, side in zip(np.split(shapes, [len(a)]), (a, b), strict=True):
        order, turn = np.lexsort((-_scores(side), own)), np.empty(len(side), np.int64)
        turn[order] = places_in_runs(run_starts(own[order]))
        keys.append(turn * len(both) + own)
    _, in_a, in_b = np.intersect1d(keys[0], keys[1], assume_unique=True, return_indices=True)
    return Pairs(in_a, in_b, np.ones(len(in_a)))


def _scores(side: Detections) -> Floats:
    return (
        np.full(len(side), np.nan)
        if side.scores is None
        else side.scores.astype(np.float64, copy=False)
    )


def _texts(side: Detections, rows: Indices) -> Values:
    """The transcriptions, which are empty where there is none."""
    if "text" not in side.extra_columns:
        return np.full(len(rows), "", object)
    given = side.extra_columns["text"][rows]
    return np.array(["" if own is UNSET or own is None else str(own) for own in given], object)


def _drift(a: Detections, b: Detections, pairs: Pairs) -> Floats:
    """Infinite where only one box has a score, and NaN where neither has."""
    own, other = _scores(a)[pairs.a], _scores(b)[pairs.b]
    return np.where(np.isnan(own) != np.isnan(other), np.inf, np.abs(own - other))


def _unpaired(side: Detections, paired: Indices) -> Flags:
    return ~np.bincount(paired, minlength=len(side)).astype(bool)


def _spread(values: Floats) -> dict[str, float | None]:
    points = np.quantile(values, [0, 0.5, 1]).tolist() if len(values) else [None] * 3
    return dict(zip(("min", "median", "max"), points, strict=True))
