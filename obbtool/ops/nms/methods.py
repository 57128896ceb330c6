"""The methods of NMS. To add one, write how it decides and list it in `METHODS`."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from obbtool.backends import Backend, Decay, Pairs, SoftBackend
from obbtool.backends.host import UNDECIDED, decay_factors, decay_scores
from obbtool.core import progress
from obbtool.core.arrays import Array, Floats, Indices, type_name
from obbtool.core.box_column import RaggedBoxes
from obbtool.core.boxes import Boxes
from obbtool.core.errors import ObbError, argument, option
from obbtool.core.polygons import untangled
from obbtool.ops.measures import IOF, BoxGroups, Measure, above
from obbtool.ops.nms.engine import NmsMethod, NmsOutcome, NmsRules
from obbtool.ops.ordering import argsort_descending, first_k_by_code, places_in_runs
from obbtool.ops.pairs import in_order_of_a

# JOINED from ops.nms.sweeps: Suppression over sparse pairs, for the methods that a backend's own
# greedy one does not cover.
#
# Pairs are fetched in rounds, for as many of each group's best boxes as a budget allows. A dense
# cluster of near-duplicates is then suppressed by its first few boxes, without ever holding its
# quadratic number of pairs.


_PAIRS_A_BOX, _SPARE_PAIRS = 24, 1 << 18
_SAMPLE_STEP = 32


class Rivals:
    """Boxes in groups, best first. Two are rivals if they overlap by more than the cutoff."""

    def __init__(
        self, ranked: BoxGroups, measure: Measure, cutoff: float, backend: Backend
    ) -> None:
        self.ranked, self.measure, self.cutoff, self.backend = ranked, measure, cutoff, backend

    @cached_property
    def groups(self) -> Indices:
        sizes = np.diff(self.ranked.starts)
        return np.repeat(np.arange(len(sizes)), sizes)

    def among(self, rows: Indices) -> BoxGroups:
        """The boxes at these rows, which ascend, with their groups."""
        boxes, starts = self.ranked
        return BoxGroups(boxes[rows], np.searchsorted(rows, starts))

    def budget(self) -> int:
        """The limit on pairs: enough for most scenes, and always for one leader per group."""
        return _PAIRS_A_BOX * len(self.ranked.boxes) + _SPARE_PAIRS

    def of_the_first(
        self, rows: Indices, places: Indices, most: int, others: BoxGroups, budget: int
    ) -> tuple[Pairs, int]:
        """The rivals in `others` of the rows ranked below `most` in their groups, and `most`.

        `most` is lowered until the pairs fit the budget. In the result, `a` indexes `rows`.
        """
        is_first_try = most >= len(self.ranked.boxes)
        if is_first_try and self.seem_too_many():
            most = 1
        most = min(most, int(places.max(initial=0)) + 1)
        while True:
            leaders = np.flatnonzero(places < most)
            # For iof, what counts is how much of the other box the leader covers.
            way = 1 if self.measure.is_symmetric else -1
            a, b = (self.among(rows[leaders]), others)[::way]
            found = self.measure.pairs(a, b, self.cutoff, self.backend, budget)
            if len(found.a) <= budget:
                own, other = found[:2][::way]
                return Pairs(leaders[own], other, found.iou), most
            # Each failed try costs a whole budget, and a dense cluster would fail at every size.
            most = 1 if is_first_try else max(most // 8, 1)

    def seem_too_many(self) -> bool:
        """Estimate from a sample whether the pairs exceed the budget: far cheaper than trying."""
        sample = self.among(np.arange(0, len(self.ranked.boxes), _SAMPLE_STEP))
        most = len(sample.boxes) + self.budget() // _SAMPLE_STEP**2  # Each also meets itself.
        found = self.measure.pairs(sample, sample, self.cutoff, self.backend, most)
        return len(found.a) > most


def first_rivals(rivals: Rivals) -> Indices:
    """Each row's first rival, suppressed or not, or its own number if none comes before it."""
    places = places_in_runs(rivals.ranked.starts)
    suppressors, done, most = np.arange(len(places)), 0, len(places)
    while len(
        open_rows := np.flatnonzero((places > done) & (suppressors == np.arange(len(suppressors))))
    ):
        rows, others = np.flatnonzero(places >= done), rivals.among(open_rows)
        found, most = rivals.of_the_first(rows, places[rows] - done, most, others, rivals.budget())
        np.minimum.at(suppressors, open_rows[found.b], rows[found.a])
        done, most = done + most, most * 4
    return suppressors


def decay_in_sweeps(
    rivals: Rivals, scores: Floats, factor: Callable[[Floats], Floats], floor: float
) -> tuple[Floats, Indices]:
    """Soft-NMS: repeatedly keep the best row, and scale its rivals' scores by `factor(overlap)`.

    Returns the scores, and for each row its own index or the row that took it down to `floor`.
    """
    scores, suppressors = scores.astype(np.float64), np.empty(len(scores), np.int64)
    rows, most, budget = np.arange(len(scores)), len(scores), rivals.budget()
    while len(rows):
        others, places = rivals.among(rows), np.empty_like(rows)
        ranking = first_k_by_code(argsort_descending(scores[rows]), rivals.groups[rows], -1)
        places[ranking] = places_in_runs(others.starts)
        found, most = rivals.of_the_first(rows, places, most, others, budget)
        found = in_order_of_a(found)
        factors = found._replace(iou=factor(found.iou.astype(np.float64, copy=False)))
        scores[rows], local = decay_scores(
            scores[rows], others.starts, factors, places < most, floor
        )
        suppressors[rows] = rows[local]
        # The budget grows, since boxes that decay without being dropped need all their pairs.
        budget += len(found.a)
        rows, most = rows[local == UNDECIDED], most * 8
    return scores, suppressors


# JOINED from ops.nms.fusion: Weighted box fusion: replace each cluster of boxes with its score-
# weighted mean.


def fuse(
    boxes: Boxes, outcome: NmsOutcome, groups: Indices, models: Indices
) -> tuple[Boxes, NmsOutcome]:
    """Give each kept box the mean box and score of its cluster: itself and all it suppressed.

    Row k came from input `models[k]`, and is of the image and class `groups[k]`.
    """
    rows, leaders, scores, _ = outcome
    leads = np.bincount(leaders) > 0
    kept, clusters = np.flatnonzero(leads), (np.cumsum(leads) - 1)[leaders]
    numbers, new_scores = boxes.numbers.copy(), scores.copy()
    numbers[kept] = fused_boxes(boxes[rows], boxes[leaders], scores[rows], clusters)
    new_scores[kept] = fused_scores(
        scores[rows], clusters, models[rows], _ensemble_size(groups, models)
    )
    return boxes.with_numbers(numbers), NmsOutcome(rows, leaders, new_scores)


def _ensemble_size(groups: Indices, models: Indices) -> int:
    """The ensemble size: the most inputs that share an image and class.

    Files that split one model's output share none, and so count as one model.
    """
    if not models.any():
        return 1
    _, codes = np.unique(groups, return_inverse=True)
    ballots = np.unique(codes * (inputs := models.max(initial=0) + 1) + models)
    count = int(np.bincount(ballots // inputs).max(initial=1))
    if count > 1:
        progress.note(f"Fused the inputs as an ensemble of {count} models.")
    return count


def fused_boxes(boxes: Boxes, leaders: Boxes, weights: Floats, clusters: Indices) -> Floats:
    """A box for each cluster, where `boxes[k]` is in `clusters[k]` under the box `leaders[k]`.

    Each box is first rewritten in the equivalent form closest to its leader, so that neither a
    wrapped angle nor another corner order can skew the mean.

    >>> boxes = Boxes.by_width(np.array([[0.0, 0, 8, 2, 1.5], [3, 0, 2, 8, 0.0]]))
    >>> clusters = np.array([0, 0])
    >>> fused_boxes(boxes, boxes[clusters], np.array([0.8, 0.4]), clusters).round(3)
    array([[1.   , 0.   , 8.   , 2.   , 1.524]])
    """
    starts, members = (untangled(side.numbers).astype(np.float64) for side in (leaders, boxes))
    members = boxes.kind.aligned_to(starts, members)
    totals = np.bincount(clusters, weights)
    fractions = weights / np.where(totals > 0, totals, 1)[clusters]
    fused = np.empty((len(totals), boxes.width))
    fused[clusters] = starts
    # Average the offsets from the leader, so a lone box, or exact copies, stay bit-identical.
    for column, steps in enumerate((members - starts).T):
        fused[:, column] += np.bincount(clusters, steps * fractions)
    return np.asarray(boxes.kind.with_positive_sides(fused), boxes.dtype)


def fused_scores(scores: Floats, clusters: Indices, models: Indices, count: int) -> Floats:
    """Each cluster's mean, over `count` models, of each model's best score (0 if it has no box)."""
    ballots = clusters * (models.max(initial=0) + 1) + models
    best = first_k_by_code(argsort_descending(scores), ballots, 1)
    return np.asarray(np.bincount(clusters[best], scores[best]) / count, scores.dtype)


# JOINED from ops.nms.methods: The methods of NMS. To add one, write how it decides and list it in
# `METHODS`.


_BOXES_IN_CACHE = 50_000


def _greedy(
    ranked: BoxGroups, scores: None, rules: NmsRules, backend: Backend
) -> tuple[None, Array]:
    boxes = ranked.boxes
    cutoffs = rules.cutoffs(
        type_name(boxes.numbers) if boxes.is_tensor else boxes.dtype, ranked.starts
    )
    if (suppressors := _regardless_of_overlap(ranked, cutoffs)) is not None:
        return None, suppressors
    if mode := _built_in_mode(ranked, rules):
        return None, backend.suppress(ranked.for_backend(), mode, cutoffs)
    if rules.eta < 1:
        raise ObbError(f"for 3D boxes, {argument('eta')} works only with {option('mode', 'bev')}.")
    rivals = Rivals(ranked, rules.measure, float(cutoffs[0]), backend)
    return None, decay_in_sweeps(rivals, np.ones(len(ranked.boxes)), np.zeros_like, floor=0)[1]


def _fast(ranked: BoxGroups, scores: None, rules: NmsRules, backend: Backend) -> tuple[None, Array]:
    cutoffs = rules.cutoffs(ranked.boxes.dtype, ranked.starts)
    if (suppressors := _regardless_of_overlap(ranked, cutoffs)) is not None:
        return None, suppressors
    return None, first_rivals(Rivals(ranked, rules.measure, float(cutoffs[0]), backend))


def _soft_linear(
    ranked: BoxGroups, scores: Floats, rules: NmsRules, backend: Backend
) -> tuple[Floats, Indices]:
    cutoff = above(rules.iou_threshold, ranked.boxes.dtype)
    return _decayed(ranked, scores, Decay(cutoff, 0, _floor(scores, rules)), rules, backend)


def _soft_gaussian(
    ranked: BoxGroups, scores: Floats, rules: NmsRules, backend: Backend
) -> tuple[Floats, Indices]:
    return _decayed(ranked, scores, Decay(0, rules.sigma, _floor(scores, rules)), rules, backend)


def _decayed(
    ranked: BoxGroups, scores: Floats, decay: Decay, rules: NmsRules, backend: Backend
) -> tuple[Floats, Indices]:
    rivals = Rivals(ranked, rules.measure, decay.cutoff, backend)
    mode = _built_in_mode(ranked, rules)
    if rules.measure is IOF and not (ranked.boxes.kind.is_3d or _goes_by_pairs(ranked, rules)):
        mode = IOF.name
    # A search for each box in its turn holds no pairs, but jumps about the memory of a vast scene.
    is_vast = np.diff(ranked.starts).max() > _BOXES_IN_CACHE
    if mode and isinstance(backend, SoftBackend) and (not is_vast or rivals.seem_too_many()):
        decay = decay._replace(cutoff=max(decay.cutoff, 0))
        return backend.suppress_softly(ranked.for_backend(), scores, mode, decay)
    return decay_in_sweeps(rivals, scores, partial(decay_factors, sigma=decay.sigma), decay.floor)


def _goes_by_pairs(ranked: BoxGroups, rules: NmsRules) -> bool:
    """A backend takes one array, so ragged polygons go by their pairs wherever they can."""
    return isinstance(ranked.boxes, RaggedBoxes) and rules.eta >= 1


def _built_in_mode(ranked: BoxGroups, rules: NmsRules) -> str | None:
    is_3d = ranked.boxes.kind.is_3d
    return None if _goes_by_pairs(ranked, rules) else rules.measure.built_in_mode(is_3d)


def _regardless_of_overlap(ranked: BoxGroups, cutoffs: Floats) -> Array | None:
    """The suppressors if no overlap passes the threshold, or every overlap does; otherwise None."""
    if cutoffs[-1] >= 1:
        return np.arange(len(ranked.boxes))
    if cutoffs[0] < 0:  # Even disjoint boxes suppress, which no spatial index would notice.
        return np.repeat(ranked.starts[:-1], np.diff(ranked.starts))
    return None


def _floor(scores: Floats, rules: NmsRules) -> float:
    """The score at which Soft-NMS drops a box.

    Decay runs in float64, so this allows for rounding back to the scores' own dtype.
    """
    threshold = scores.dtype.type(min(max(rules.score_threshold or 0, 0), float(scores.max())))
    return float(threshold) + 0.49 * float(np.spacing(threshold))


HARD = NmsMethod("hard", "is dropped", _greedy, takes_eta=True)
METHODS = {
    method.name: method
    for method in (
        HARD,
        NmsMethod("fast", "is dropped, and still suppresses others", _fast),
        NmsMethod(
            "soft-linear", "has its score scaled by 1 - IoU", _soft_linear, changes_scores=True
        ),
        NmsMethod(
            "soft-gaussian",
            "has its score scaled by exp(-IoU² / sigma)",
            _soft_gaussian,
            changes_scores=True,
        ),
        NmsMethod(
            "fuse",
            "is averaged into the kept box, with several inputs as an ensemble",
            _greedy,
            combine=fuse,
        ),
    )
}
