"""Where two sets of detections differ, with neither taken for the truth."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import UNSET

from obbtool.backends import Backend, Pairs, get_backend
from obbtool.core import progress
from obbtool.core.arguments import as_not_negative, as_number, as_within
from obbtool.core.arrays import Flags, Floats, Indices, Values
from obbtool.core.box_column import BoxColumn
from obbtool.core.class_numbers import name_classes
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted, option
from obbtool.core.names import Names, respeller
from obbtool.core.pairing import shared_groups
from obbtool.io.options import READ_KEYWORDS, described_apart
from obbtool.io.reading import Source
from obbtool.io.results.model import Block, Section, figure
from obbtool.io.results.result import Result
from obbtool.ops.measures import IOU, at_least
from obbtool.ops.ordering import argsort_descending, places_in_runs, run_starts
from obbtool.ops.pairs import CodedBoxes, joined, one_to_one, pairs_within, select
from obbtool.ops.tables import TableLike

# JOINED from workflows.report_difference: What `diff` found, as tables.


def difference_blocks(found: dict[str, Any], decimals: int | None) -> list[Block]:
    def box(own: dict[str, Any] | None) -> str:
        if own is None:
            return "-"
        score = None if own["score"] is None else figure(own["score"], decimals)
        return " ".join(
            str(word) for word in (own["label"], own.get("text"), score) if word is not None
        )

    limits = found["tolerances"]
    counts = {
        "in A": "boxes_a",
        "in B": "boxes_b",
        f"matched, at IoU >= {limits['min_iou']:g}": "matched",
        "  with another class": "class_changes",
        f"  with a score off by over {limits['score_tolerance']:g}": "score_changes",
        **({"  with another text": "text_changes"} if found["text_changes"] else {}),
        "only in A": "only_a",
        "only in B": "only_b",
    }
    spreads = [
        [name, *(figure(value, decimals) for value in found[key].values())]
        for name, key in (("score drift", "score_drift"), ("IoU", "iou"))
    ]
    cases = [
        [
            f"{case['kind']}: {(case['a'] or case['b'])['place']}",
            *map(box, (case["a"], case["b"])),
            figure(case["iou"], decimals),
        ]
        for case in found["worst"]
    ]
    sections = [
        Section(
            "", ["boxes", "count"], [[name, f"{found[key]:,}"] for name, key in counts.items()]
        ),
        Section("", ["matched boxes", "min", "median", "max"], spreads if found["matched"] else []),
        Section("The worst of each kind", ["case", "A", "B", "IoU"], cases),
    ]
    total = found["matched"] + found["only_a"] + found["only_b"]
    share = f"{round(found['changed'] * total):,} of {counted(total, 'box')} changed"
    allowed = f", and {100 * limits['max_changed']:g}% may" if limits["max_changed"] else ""
    verdict = f"A and B {'agree' if found['agrees'] else 'differ'}: {share}{allowed}."
    return [*(section for section in sections if section.rows), verdict]


# JOINED from workflows.diff: Where two sets of detections differ, with neither taken for the truth.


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


# JOINED from workflows.difference: `diff`: whether two sets of detections agree.


class Diff(Result):
    """What `diff` found. `save` writes .json.

    Attributes
    ----------
    agrees : bool
        Whether the two sides are within the tolerances.
    matched, only_a, only_b, class_changes, score_changes : int
        The pairs, the boxes without a partner, and the pairs that differ.
    """

    _settings = ("tolerances",)

    def __init__(self, document: dict[str, Any]) -> None:
        self._document, self.agrees = document, document["agrees"]
        self.matched, self.only_a, self.only_b = (
            document[k] for k in ("matched", "only_a", "only_b")
        )
        self.class_changes, self.score_changes = (
            document["class_changes"],
            document["score_changes"],
        )

    def to_dict(self) -> dict[str, Any]:
        """The counts, the drift and the worst cases, as `obbtool diff --json` prints them."""
        return deepcopy(self._document)

    def _blocks(self, decimals: int | None) -> list[Block]:
        return difference_blocks(self._document, decimals)


def diff(
    a: TableLike,
    b: TableLike,
    *,
    min_iou: float = 0.9,
    score_tolerance: float = 0.01,
    score_threshold: float | None = None,
    max_changed: float = 0.0,
    allow_empty: bool = False,
    backend: str | Backend | None = None,
    **reading: Any,
) -> Diff:
    """Tell whether an exported or quantised model, or another backend, still gives the same boxes.

    Parameters
    ----------
    a, b : Detections or path
        Their boxes pair one to one within an image, whatever their order and their class.
    min_iou : float, default 0.9
        The least overlap at which two boxes are the same box.
    score_tolerance : float, default 0.01
        How far apart the scores of a pair may be.
    score_threshold : float, optional
        Count only what scores above this. A box on one side alone must clear it by the tolerance,
        since the other side may have dropped it.
    max_changed : float, default 0
        The fraction of the boxes that may be unpaired, or differ in class, score or text.
    allow_empty : bool, default False
        Accept two sides without boxes.
    backend : str, optional
        Where to compute: "cpu", "cuda", "mlu-stub" or "torch:DEVICE". The default is
        `$OBBTOOL_BACKEND`, or "cpu".
    **reading
        The keywords of `read`, for both sides. With the prefix `b_`, each describes B alone.

    Returns
    -------
    Diff

    Examples
    --------
    >>> before = Detections.from_arrays([[0, 0, 40, 20]], scores=[0.8])
    >>> result = diff(before, Detections.from_arrays([[0, 0, 41, 20]], scores=[0.4]))
    >>> result.agrees, result.matched, result.score_changes
    (False, 1, 1)
    """
    limits = Tolerances(
        as_within(min_iou, "min_iou", 0, 1),
        as_not_negative(score_tolerance, "score_tolerance"),
        None if score_threshold is None else as_number(score_threshold, "score_threshold"),
        as_within(max_changed, "max_changed", 0, 1),
    )
    engine, (for_b, for_a) = get_backend(backend), described_apart(reading, READ_KEYWORDS, "b_")
    own, other = Source.of(a, for_a).read(), Source.of(b, for_b).read()
    with progress.stage(f"Pairing {counted(len(own) + len(other), 'box')}"):
        found = Difference.of(own, other, limits, engine).to_dict()
    if not (found["matched"] or found["only_a"] or found["only_b"] or allow_empty):
        where = f" above {option('score_threshold')}" if len(own) or len(other) else ""
        raise ObbError(
            f"neither side has a box{where}, so nothing was compared. If that is right, pass "
            f"{option('allow_empty', True)}."
        )
    return Diff(found)
