"""`diff`: where two sets of detections differ. Neither is treated as ground truth."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from obbtool.backends import Backend, Pairs, get_backend
from obbtool.backends.host import argsort_descending
from obbtool.core import progress
from obbtool.core.arguments import as_in_range, as_non_negative, as_number
from obbtool.core.arrays import Floats, Indices, Mask, ObjectArray
from obbtool.core.box_column import BoxColumn
from obbtool.core.class_numbers import name_classes
from obbtool.core.classes import name_normaliser
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, plural
from obbtool.core.grouping import shared_groups
from obbtool.core.names import Names
from obbtool.io.options import READ_KEYWORDS, split_read_options
from obbtool.io.reading import Source, read_both
from obbtool.io.results.model import Block, Section, figure
from obbtool.io.results.result import Result
from obbtool.ops.measures import IOU, at_least
from obbtool.ops.ordering import places_in_runs, run_starts
from obbtool.ops.pairs import CodedBoxes, concatenate_pairs, one_to_one, pairs_within, select
from obbtool.ops.tables import TableLike

_SCHEMA_VERSION = 1
_CASES_PER_KIND = 5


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
    """Tell whether two sets of detections agree, without ground truth.

    Use it to check an exported or quantised model, or another backend. A box has changed if it is
    on one side only, or if its class, score or text differs.

    Parameters
    ----------
    a, b : Detections or path
        Their boxes are matched one to one within each image, in any order and across classes.
    min_iou : float, default 0.9
        The minimum IoU at which two boxes count as the same box.
    score_tolerance : float, default 0.01
        The maximum difference between the scores of two matched boxes.
    score_threshold : float, optional
        Count only boxes that score above this. Give the model's own threshold, so that a box whose
        score moves just above or below that threshold does not count as a change.

        An unmatched box counts only if it scores above this plus `score_tolerance`, since the other
        side may have dropped it.
    max_changed : float, default 0
        The maximum fraction of the boxes that may differ between A and B.
    allow_empty : bool, default False
        Accept two inputs without boxes.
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
    tolerances = _Tolerances(
        as_in_range(min_iou, "min_iou", 0, 1),
        as_non_negative(score_tolerance, "score_tolerance"),
        None if score_threshold is None else as_number(score_threshold, "score_threshold"),
        as_in_range(max_changed, "max_changed", 0, 1),
    )
    backend = get_backend(backend)
    options_b, options_a = split_read_options(reading, READ_KEYWORDS, "b_")
    a, b = read_both(Source.of(a, options_a), Source.of(b, options_b))
    with progress.stage(f"Matching {plural(len(a) + len(b), 'box')}"):
        pairs, class_differs = _match_boxes(a, b, tolerances.min_iou, backend)
        result = Diff(a, b, pairs, class_differs, tolerances)
    if not (result.matched or result.only_a or result.only_b or allow_empty):
        above = f" above {option('score_threshold')}" if len(a) or len(b) else ""
        raise ObbError(
            f"neither A nor B has a box{above}, so nothing was compared. If that is expected, "
            f"pass {option('allow_empty', True)}."
        )
    return result


class _Tolerances(NamedTuple):
    min_iou: float
    score_tolerance: float
    score_threshold: float | None
    max_changed: float

    def is_above_threshold(self, side: Detections, margin: float = 0) -> Mask:
        """Which boxes score above the threshold plus a margin, or have no score."""
        if self.score_threshold is None:
            return np.ones(len(side), bool)
        return ~(_scores(side) <= self.score_threshold + margin)


class Diff(Result):
    """The result of `diff`. `save` writes .json.

    Attributes
    ----------
    agrees : bool
        Whether the two sides agree within the tolerances.
    matched, only_a, only_b : int
        The number of matched pairs, and of unmatched boxes on each side.
    class_changes, score_changes : int
        The number of matched pairs whose classes differ, and whose scores differ by too much.
    """

    _settings = ("tolerances",)

    def __init__(
        self,
        a: Detections,
        b: Detections,
        pairs: Pairs,
        class_differs: Mask,
        tolerances: _Tolerances,
    ) -> None:
        only_a, only_b = _unmatched(a, pairs.a, tolerances), _unmatched(b, pairs.b, tolerances)
        is_above = tolerances.is_above_threshold
        is_counted = is_above(a)[pairs.a] | is_above(b)[pairs.b]
        pairs, class_differs = select(pairs, is_counted), class_differs[is_counted]
        drift = _score_drift(a, b, pairs)
        # Scores of 0.91 and 0.9 differ by a little more than 0.01, and by more still in float32.
        score_differs = drift > tolerances.score_tolerance * (1 + 1e-5)
        text_differs = _texts(a, pairs.a) != _texts(b, pairs.b)

        self.matched, self.only_a, self.only_b = len(drift), len(only_a), len(only_b)
        self.class_changes, self.score_changes = int(class_differs.sum()), int(score_differs.sum())
        self._text_changes = int(text_differs.sum())
        unmatched = self.only_a + self.only_b
        self._changed = unmatched + int(np.sum(class_differs | score_differs | text_differs))
        self._total = unmatched + self.matched
        self.agrees = self._changed <= tolerances.max_changed * self._total
        self._tolerances, self._boxes_a, self._boxes_b = tolerances, len(a), len(b)
        self._drift, self._iou = _summarise(drift[np.isfinite(drift)]), _summarise(pairs.iou)

        def case(kind: str, row_a: int | None, row_b: int | None, iou: float | None = None) -> Any:
            return {"kind": kind, "a": _box_entry(a, row_a), "b": _box_entry(b, row_b), "iou": iou}

        def worst_pairs(kind: str, applies: Mask, severity: Floats) -> list[dict[str, Any]]:
            rows = np.flatnonzero(applies)
            rows = rows[argsort_descending(severity[rows])[:_CASES_PER_KIND]]
            return [case(kind, pairs.a[row], pairs.b[row], float(pairs.iou[row])) for row in rows]

        scores = np.nan_to_num(_scores(a)[pairs.a])
        self._worst = [
            *(case("only-a", row, None) for row in only_a[:_CASES_PER_KIND]),
            *(case("only-b", None, row) for row in only_b[:_CASES_PER_KIND]),
            *worst_pairs("class-change", class_differs, scores),
            *worst_pairs("text-change", text_differs, scores),
            *worst_pairs("score-change", score_differs, drift),
            *worst_pairs("moved", pairs.iou < 1 - 1e-6, -pairs.iou),
        ]

    def to_dict(self) -> dict[str, Any]:
        """The counts, the drift and the worst cases, as `obbtool diff --json` prints them."""
        return {
            "schema_version": _SCHEMA_VERSION,
            "tolerances": self._tolerances._asdict(),
            "agrees": self.agrees,
            "boxes_a": self._boxes_a,
            "boxes_b": self._boxes_b,
            "matched": self.matched,
            "only_a": self.only_a,
            "only_b": self.only_b,
            "class_changes": self.class_changes,
            "score_changes": self.score_changes,
            "text_changes": self._text_changes,
            "changed": self._changed / (self._total or 1),
            "score_drift": dict(self._drift),
            "iou": dict(self._iou),
            "worst": deepcopy(self._worst),
        }

    def _blocks(self, decimals: int | None) -> list[Block]:
        min_iou, score_tolerance, _, max_changed = self._tolerances
        counts = {
            "in A": self._boxes_a,
            "in B": self._boxes_b,
            f"matched, at IoU >= {min_iou:g}": self.matched,
            "  with a different class": self.class_changes,
            f"  with scores more than {score_tolerance:g} apart": self.score_changes,
            **({"  with a different text": self._text_changes} if self._text_changes else {}),
            "only in A": self.only_a,
            "only in B": self.only_b,
        }
        summaries = [
            [name, *(figure(value, decimals) for value in summary.values())]
            for name, summary in (("score drift", self._drift), ("IoU", self._iou))
            if self.matched
        ]
        cases = [
            [
                f"{case['kind']}: {(case['a'] or case['b'])['place']}",
                *(_box_cell(case[side], decimals) for side in "ab"),
                figure(case["iou"], decimals),
            ]
            for case in self._worst
        ]
        sections = [
            Section("", ["boxes", "count"], [[name, f"{n:,}"] for name, n in counts.items()]),
            Section("", ["matched boxes", "min", "median", "max"], summaries),
            Section("The worst cases of each kind", ["case", "A", "B", "IoU"], cases),
        ]
        changed = f"{self._changed:,} of {plural(self._total, 'box')} changed"
        limit = f", and the limit is {100 * max_changed:g}%" if max_changed else ""
        conclusion = f"A and B {'agree' if self.agrees else 'differ'}: {changed}{limit}."
        return [*(section for section in sections if section.rows), conclusion]


def _box_entry(side: Detections, row: int | None) -> dict[str, Any] | None:
    """One box of a case, for the JSON."""
    if row is None:
        return None
    score, text = float(_scores(side[int(row)])[0]), _texts(side, np.array([row]))[0]
    return {
        "place": side.origins.locate(row),
        "image": side.images[int(row)],
        "label": side.labels[int(row)],
        "score": None if np.isnan(score) else score,
        **({"text": text} if text else {}),
    }


def _box_cell(box: dict[str, Any] | None, decimals: int | None) -> str:
    if box is None:
        return "-"
    score = None if box["score"] is None else figure(box["score"], decimals)
    words = box["label"], box.get("text"), score
    return " ".join(str(word) for word in words if word is not None)


def _summarise(values: Floats) -> dict[str, float | None]:
    points = np.quantile(values, [0, 0.5, 1]).tolist() if len(values) else [None] * 3
    return dict(zip(("min", "median", "max"), points, strict=True))


def _match_boxes(
    a: Detections, b: Detections, min_iou: float, backend: Backend
) -> tuple[Pairs, Mask]:
    """Match boxes one to one within each image. Also returns which pairs differ in class."""
    by_image = shared_groups(a, b, by_class=False)
    labels_a, labels_b = a.labels.as_text(), name_classes(b, (), a).labels.as_text()
    labels = Names.concatenate([labels_a, labels_b.rename(name_normaliser(labels_a.table))])
    by_image_and_class = np.split(labels.subdivide(np.concatenate(by_image)), [len(a)])

    pairs = _match_equal_boxes(a, b, by_image_and_class)
    cutoff = at_least(min_iou, np.result_type(a.shapes.dtype, b.shapes.dtype))
    # A detector may give one box under several classes, so match within each class first.
    for groups_a, groups_b in by_image_and_class, by_image:
        rows_a = np.flatnonzero(_is_unmatched(a, pairs.a))
        rows_b = np.flatnonzero(_is_unmatched(b, pairs.b))
        free_a = CodedBoxes(a.shapes[rows_a], groups_a[rows_a])
        free_b = CodedBoxes(b.shapes[rows_b], groups_b[rows_b])
        candidates = pairs_within(free_a, free_b, IOU, cutoff, backend)
        candidates = Pairs(rows_a[candidates.a], rows_b[candidates.b], candidates.iou)
        by_drift = np.argsort(_score_drift(a, b, candidates), kind="stable")
        pairs = concatenate_pairs([pairs, one_to_one(select(candidates, by_drift), len(a), len(b))])
    return pairs, labels.codes[pairs.a] != labels.codes[len(a) + pairs.b]


def _match_equal_boxes(a: Detections, b: Detections, groups: list[Indices]) -> Pairs:
    """Match boxes whose numbers are equal, in order of score.

    IoU cannot do this for a box without area, which does not even overlap its own copy.
    """
    both, codes = BoxColumn.concatenate([a.geometry, b.geometry]), np.concatenate(groups)
    if len(both.kinds()) > 1 and not both.is_3d:
        both = both.map(lambda _, boxes: boxes.as_corners())
    # Equal boxes in one group get the same id: the row of the first of them.
    box_ids, keys = np.empty(len(both), np.int64), []
    for rows, boxes in both.by_kind():
        # Adding 0.0 turns -0.0 into 0.0, so that equal numbers have equal bytes.
        numbers = np.ascontiguousarray(np.column_stack([codes[rows], boxes.numbers]) + 0.0)
        as_bytes = numbers.view(f"V{8 * numbers.shape[1]}")[:, 0]
        _, firsts, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
        box_ids[rows] = rows[firsts[inverse]]
    # The k-th best copy of a box in A is matched with its k-th best copy in B.
    for ids, side in zip(np.split(box_ids, [len(a)]), (a, b), strict=True):
        order, ranks = np.lexsort((-_scores(side), ids)), np.empty(len(side), np.int64)
        ranks[order] = places_in_runs(run_starts(ids[order]))
        keys.append(ranks * len(both) + ids)
    _, rows_a, rows_b = np.intersect1d(keys[0], keys[1], assume_unique=True, return_indices=True)
    return Pairs(rows_a, rows_b, np.ones(len(rows_a)))


def _unmatched(side: Detections, matched_rows: Indices, tolerances: _Tolerances) -> Indices:
    """The unmatched rows by descending score, except those below or near the score threshold."""
    is_above = tolerances.is_above_threshold(side, tolerances.score_tolerance)
    rows = np.flatnonzero(_is_unmatched(side, matched_rows) & is_above)
    return rows[argsort_descending(np.nan_to_num(_scores(side)[rows]))]


def _is_unmatched(side: Detections, matched_rows: Indices) -> Mask:
    return ~np.bincount(matched_rows, minlength=len(side)).astype(bool)


def _scores(side: Detections) -> Floats:
    """The scores as float64, with NaN for a box that has none."""
    if side.scores is None:
        return np.full(len(side), np.nan)
    return side.scores.astype(np.float64, copy=False)


def _score_drift(a: Detections, b: Detections, pairs: Pairs) -> Floats:
    """Each pair's difference in score: infinite if only one has a score, NaN if neither has."""
    scores_a, scores_b = _scores(a)[pairs.a], _scores(b)[pairs.b]
    return np.where(np.isnan(scores_a) != np.isnan(scores_b), np.inf, np.abs(scores_a - scores_b))


def _texts(side: Detections, rows: Indices) -> ObjectArray:
    """The transcriptions of these rows, with "" for a box that has none."""
    if "text" not in side.extra_columns:
        return np.full(len(rows), "", object)
    texts = side.extra_columns["text"][rows]
    return np.array(["" if text is UNSET or text is None else str(text) for text in texts], object)
