"""The rules of NMS, and the one path from scored boxes to survivors that all its forms take."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from obbtool.arguments import as_limit, as_number, as_positive, as_threshold
from obbtool.arrays import (
    Array,
    Flags,
    Floats,
    Indices,
    empty,
    namespace,
    to_device_of,
    to_numpy,
    type_name,
)
from obbtool.backends import Backend, Groups
from obbtool.backends.host import quickly_untangled, take_boxes
from obbtool.boxes.kinds import kind_of
from obbtool.errors import ObbError, one_of
from obbtool.ops.ordering import argsort_descending, chunks_of_runs, first_k_by_code, run_starts
from obbtool.ops.overlap import measures
from obbtool.ops.thresholds import above

METHODS = ("hard", "fast", "soft-linear", "soft-gaussian", "fuse")
_SYMMETRIC_AREAS = ("iou", "ios")
"""The measures that a backend's own suppression serves."""
_LOWEST_TO_ADAPT = 0.5


@dataclass(frozen=True)
class NmsRules:
    """Who competes, and what losing means. The fields are the keywords of `obbtool.suppress`."""

    iou_threshold: float
    score_threshold: float | None = None
    nms_top_k: int = -1
    eta: float = 1.0
    mode: str = "iou"
    method: str = "hard"
    sigma: float = 0.5

    def __post_init__(self) -> None:
        as_threshold(self.iou_threshold, "iou_threshold")
        as_limit(self.nms_top_k, "nms_top_k")
        one_of("mode", self.mode, measures.MODES)
        one_of("method", self.method, METHODS)
        if self.score_threshold is not None:
            as_number(self.score_threshold, "score_threshold")
        as_positive(self.sigma, "sigma")
        if as_number(self.eta, "eta") < 0:
            raise ObbError(f"eta is {self.eta}, but must not be negative.")
        if self.eta < 1 and not (self.method == "hard" and self.mode in _SYMMETRIC_AREAS):
            raise ObbError("--eta works only with --method hard, and --mode iou or ios.")

    def cutoffs(self, precision: DTypeLike, starts: Indices) -> Floats:
        """The cutoff after each kept box, in groups that start there. The last one stays."""
        if self.eta >= 1 or self.iou_threshold <= _LOWEST_TO_ADAPT:
            return np.array([above(max(self.iou_threshold, -1), precision)], precision)
        factors = np.full(np.diff(starts).max() + 1, self.eta, precision)
        factors[0] = self.iou_threshold
        thresholds: Array = np.cumprod(factors)  # Rounded after each product, as Paddle's are.
        steps = np.count_nonzero(thresholds[:-1] > _LOWEST_TO_ADAPT)
        return np.asarray(thresholds[1 : steps + 1] + above(0, precision))


class NmsOutcome(NamedTuple):
    """Row `rows[k]` competed, and lost to row `leaders[k]` unless that is itself.

    Rows come by group, then from best to worst as they were scored at first.
    """

    rows: Indices
    leaders: Indices
    scores: Floats
    """Every row's score afterwards."""
    best_first: Indices | None = None
    """The rows by falling score, if no score has changed since they were sorted."""

    def ranking(self) -> Array:
        """The rows that are left, by falling score and then in input order."""
        xp = namespace(self.rows)
        is_kept = xp.zeros_like(self.scores, dtype=bool)
        is_kept[self.rows] = self.leaders == self.rows
        if self.best_first is not None:
            return self.best_first[is_kept[self.best_first]]
        kept: Indices = xp.where(is_kept)[0]
        return kept[argsort_descending(self.scores[kept])]


def run_nms(
    boxes: Floats, scores: Floats, groups: Indices | None, rules: NmsRules, backend: Backend
) -> NmsOutcome:
    """Let the boxes of each group compete. None is one group.

    Under the rules that `obbtool.nms` can ask for, the arrays may be tensors.
    """
    measures.check_mode(rules.mode, boxes)
    rows = argsort_descending(scores)
    if rules.score_threshold is not None:
        rows = rows[scoring_above(scores[rows], rules.score_threshold)]
    best_first = rows
    if groups is None:
        rows = rows[: rules.nms_top_k] if rules.nms_top_k >= 0 else rows
        starts = np.array([0, len(rows)], np.int64)
    else:
        rows = first_k_by_code(rows, groups, rules.nms_top_k)
        starts = run_starts(groups[rows])
    if not len(rows):
        return NmsOutcome(rows, rows, scores)

    is_soft, leaders = rules.method.startswith("soft"), empty(rows, rows.shape)
    scores, starts = scores.copy() if is_soft else scores, to_numpy(starts)
    for chunk in chunks_of_runs(starts):
        own = rows[(places := slice(*starts[chunk][[0, -1]].tolist()))]
        ranked = Groups(quickly_untangled(take_boxes(boxes, own)), starts[chunk] - places.start)
        if is_soft:
            scores[own], suppressors = _soften(ranked, scores[own], rules, backend)
        else:
            suppressors = _suppressors(ranked, rules, backend)
        leaders[places] = own[suppressors]
    return NmsOutcome(rows, leaders, scores, None if is_soft else best_first)


def run_nms_by_part(
    boxes: Floats,
    scores: Floats,
    groups: Indices,
    parts: Iterable[tuple[Indices, NmsRules]],
    backend: Backend,
) -> NmsOutcome:
    """The same where sets of rows, which share no group, each have their own rules."""
    rows, leaders, after = [], [], scores.copy()
    for own, rules in parts:
        outcome = run_nms(boxes[own], scores[own], groups[own], rules, backend)
        rows.append(own[outcome.rows])
        leaders.append(own[outcome.leaders])
        after[own] = outcome.scores
    return NmsOutcome(np.concatenate(rows), np.concatenate(leaders), after)


def scoring_above(scores: Floats, threshold: float) -> Flags:
    """Compared in the scores' own precision, so that float32's 0.3 is not above 0.3."""
    with np.errstate(over="ignore"):
        return scores > scores.dtype.type(threshold)


def pixel_inclusive_boxes(boxes: Floats) -> Floats:
    """Hboxes whose x2 and y2 name their last pixel, as the area that they cover."""
    if kind_of(boxes.shape[1]) != "hbox":
        return boxes
    return boxes + np.array([0, 0, 1, 1], boxes.dtype)


def _suppressors(ranked: Groups, rules: NmsRules, backend: Backend) -> Array:
    cutoffs = rules.cutoffs(type_name(ranked.boxes), starts := ranked.starts)
    if cutoffs[-1] >= 1:
        return to_device_of(np.arange(len(ranked.boxes)), ranked.boxes)
    if cutoffs[0] < 0:  # Even disjoint boxes suppress, which no spatial index would notice.
        return to_device_of(np.repeat(starts[:-1], np.diff(starts)), ranked.boxes)
    if rules.method != "fast" and rules.mode in _SYMMETRIC_AREAS:
        return backend.suppress(ranked, rules.mode, cutoffs)
    from obbtool.ops.suppression import sweeps

    rivals = sweeps.Rivals(ranked, rules.mode, float(cutoffs[0]), backend)
    if rules.method == "fast":
        return sweeps.first_rivals(rivals)
    return sweeps.decay(rivals, np.ones(len(ranked.boxes)), np.zeros_like, floor=0)[1]


def _soften(
    ranked: Groups, scores: Floats, rules: NmsRules, backend: Backend
) -> tuple[Floats, Indices]:
    from obbtool.ops.suppression import sweeps

    # Decay is in float64, but what counts is the score as its own type will hold it.
    least = scores.dtype.type(min(max(rules.score_threshold or 0, 0), float(scores.max())))
    floor = float(least) + 0.49 * float(np.spacing(least))
    if rules.method == "soft-gaussian":
        rivals = sweeps.Rivals(ranked, rules.mode, 0, backend)
        return sweeps.decay(rivals, scores, lambda iou: np.exp(-(iou**2) / rules.sigma), floor)
    cutoff = above(rules.iou_threshold, ranked.boxes.dtype)
    rivals = sweeps.Rivals(ranked, rules.mode, cutoff, backend)
    return sweeps.decay(rivals, scores, lambda iou: 1 - iou, floor)
