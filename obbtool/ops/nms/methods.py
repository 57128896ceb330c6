"""The methods of NMS: hard, fast, soft and fusion.

To add one, list it in `METHODS` and in the docstring of `suppress`, which gives the flag's choices.
`obbtool.nms` takes those that change neither scores nor boxes.
"""

from functools import partial

import numpy as np

from obbtool.backends import Backend, Decay, Groups
from obbtool.backends.host import argsort_descending, decay_factors
from obbtool.core import progress
from obbtool.core.arrays import Array, Floats, Indices, dtype_name
from obbtool.core.box_column import RaggedBoxes
from obbtool.core.boxes import Boxes
from obbtool.core.errors import ObbError, option, option_name
from obbtool.core.polygons import untangle_quads
from obbtool.ops.measures import IOF, BoxGroups, above
from obbtool.ops.nms.engine import NmsMethod, NmsOutcome, NmsRules, has_native_nms
from obbtool.ops.nms.sweeps import PairSearch, fast_nms_in_sweeps, soft_nms_in_sweeps
from obbtool.ops.ordering import first_k_by_code

_BOXES_IN_CACHE = 50_000


def _hard(ranked: BoxGroups, scores: None, rules: NmsRules, backend: Backend) -> tuple[None, Array]:
    boxes = ranked.boxes
    dtype = dtype_name(boxes.numbers) if boxes.is_tensor else boxes.dtype
    cutoffs = rules.cutoffs(dtype, ranked.starts)
    if (suppressors := _trivial_suppressors(ranked, cutoffs)) is not None:
        return None, suppressors
    if mode := _built_in_mode(ranked, rules):
        return None, backend.suppress(ranked.for_backend(), mode, cutoffs)
    if rules.eta < 1:
        raise ObbError(
            f"for 3D boxes, {option_name('eta')} works only with {option('mode', 'bev')}."
        )
    if rules.measure.is_symmetric and has_native_nms(backend, boxes, rules):
        shapes, mode, cutoff = rules.measure.for_native(boxes, float(cutoffs[0]))
        return None, backend.nms(Groups(shapes, ranked.starts), mode, cutoff, is_fast=False)
    # Hard NMS is Soft-NMS in which any overlap above the cutoff takes the score to 0.
    search = PairSearch(ranked, rules.measure, float(cutoffs[0]), backend)
    return None, soft_nms_in_sweeps(search, np.ones(len(boxes)), np.zeros_like, floor=0)[1]


def _fast(ranked: BoxGroups, scores: None, rules: NmsRules, backend: Backend) -> tuple[None, Array]:
    cutoffs = rules.cutoffs(ranked.boxes.dtype, ranked.starts)
    if (suppressors := _trivial_suppressors(ranked, cutoffs)) is not None:
        return None, suppressors
    if rules.measure.is_symmetric and has_native_nms(backend, ranked.boxes, rules):
        shapes, mode, cutoff = rules.measure.for_native(ranked.boxes, float(cutoffs[0]))
        return None, backend.nms(Groups(shapes, ranked.starts), mode, cutoff, is_fast=True)
    return None, fast_nms_in_sweeps(PairSearch(ranked, rules.measure, float(cutoffs[0]), backend))


def _soft_linear(
    ranked: BoxGroups, scores: Floats, rules: NmsRules, backend: Backend
) -> tuple[Floats, Indices]:
    cutoff = above(rules.iou_threshold, ranked.boxes.dtype)
    return _soft(ranked, scores, Decay(cutoff, 0, _score_floor(scores, rules)), rules, backend)


def _soft_gaussian(
    ranked: BoxGroups, scores: Floats, rules: NmsRules, backend: Backend
) -> tuple[Floats, Indices]:
    return _soft(ranked, scores, Decay(0, rules.sigma, _score_floor(scores, rules)), rules, backend)


def _soft(
    ranked: BoxGroups, scores: Floats, decay: Decay, rules: NmsRules, backend: Backend
) -> tuple[Floats, Indices]:
    search = PairSearch(ranked, rules.measure, decay.cutoff, backend)
    # A backend's Soft-NMS takes IoF by area, though its hard NMS does not.
    is_iof_by_volume = rules.measure is IOF and ranked.boxes.kind.is_3d
    # The backend searches for each box in turn. That stores no pairs, but it is slower than sweeps
    # on a group that does not fit in the CPU's cache.
    fits_in_cache = np.diff(ranked.starts).max() <= _BOXES_IN_CACHE
    if (
        has_native_nms(backend, ranked.boxes, rules)
        and not is_iof_by_volume
        and (fits_in_cache or search.seems_over_budget)
    ):
        shapes, mode, cutoff = rules.measure.for_native(ranked.boxes, max(decay.cutoff, 0))
        groups = Groups(shapes, ranked.starts)
        return backend.soft_nms(groups, scores, mode, decay._replace(cutoff=cutoff))
    factor = partial(decay_factors, sigma=decay.sigma)
    return soft_nms_in_sweeps(search, scores, factor, decay.floor)


def _score_floor(scores: Floats, rules: NmsRules) -> float:
    """The score at which Soft-NMS drops a box.

    Decay runs in float64, so this allows for rounding back to the dtype of the scores.
    """
    threshold = scores.dtype.type(min(max(rules.score_threshold or 0, 0), float(scores.max())))
    return float(threshold) + 0.49 * float(np.spacing(threshold))


def _built_in_mode(ranked: BoxGroups, rules: NmsRules) -> str | None:
    """The mode to pass to any backend's NMS, if there is one."""
    # Sweeps avoid padding ragged polygons into one array, but they cannot apply `eta`.
    if isinstance(ranked.boxes, RaggedBoxes) and rules.eta >= 1:
        return None
    return rules.measure.built_in_mode(ranked.boxes.kind.is_3d)


def _trivial_suppressors(ranked: BoxGroups, cutoffs: Floats) -> Array | None:
    """The suppressors if no overlap can pass the cutoff, or every one does. Otherwise None."""
    if cutoffs[-1] >= 1:
        return np.arange(len(ranked.boxes))
    if cutoffs[0] < 0:  # Even disjoint boxes suppress, which no spatial index would notice.
        return np.repeat(ranked.starts[:-1], np.diff(ranked.starts))
    return None


def _fuse(
    boxes: Boxes, outcome: NmsOutcome, groups: Indices, models: Indices
) -> tuple[Boxes, NmsOutcome]:
    """Weighted box fusion: replace each kept box with the mean of itself and those it suppressed.

    Row k came from the input `models[k]`, and `groups[k]` stands for its image and class.
    """
    rows, suppressors, scores, _ = outcome
    is_kept = np.bincount(suppressors) > 0
    kept, clusters = np.flatnonzero(is_kept), (np.cumsum(is_kept) - 1)[suppressors]
    numbers, new_scores = boxes.numbers.copy(), scores.copy()
    numbers[kept] = _mean_boxes(boxes[rows], boxes[suppressors], scores[rows], clusters)
    model_count = _count_models(groups, models)
    new_scores[kept] = _mean_scores(scores[rows], clusters, models[rows], model_count)
    return boxes.with_numbers(numbers), NmsOutcome(rows, suppressors, new_scores)


def _count_models(groups: Indices, models: Indices) -> int:
    """The size of the ensemble: the largest number of inputs with boxes in one image and class.

    So files that each hold a part of one model's output count as one model.
    """
    if not models.any():
        return 1
    _, codes = np.unique(groups, return_inverse=True)
    input_count = models.max(initial=0) + 1
    group_and_model = np.unique(codes * input_count + models)
    count = int(np.bincount(group_and_model // input_count).max(initial=1))
    if count > 1:
        progress.note(f"Fused the inputs as an ensemble of {count} models.")
    return count


def _mean_boxes(boxes: Boxes, kept_boxes: Boxes, weights: Floats, clusters: Indices) -> Floats:
    """Each cluster's weighted mean. `boxes[k]` is in `clusters[k]`, which keeps `kept_boxes[k]`.

    Each box is first rewritten in the equivalent form that is closest to the kept box, so that
    neither a wrapped angle nor another order of corners can skew the mean.

    >>> boxes = Boxes.by_width(np.array([[0.0, 0, 8, 2, 1.5], [3, 0, 2, 8, 0.0]]))
    >>> clusters = np.array([0, 0])
    >>> _mean_boxes(boxes, boxes[clusters], np.array([0.8, 0.4]), clusters).round(3)
    array([[1.   , 0.   , 8.   , 2.   , 1.524]])
    """
    kept, members = (
        untangle_quads(side.numbers).astype(np.float64) for side in (kept_boxes, boxes)
    )
    members = boxes.kind.align_to(kept, members)
    totals = np.bincount(clusters, weights)
    fractions = weights / np.where(totals > 0, totals, 1)[clusters]
    means = np.empty((len(totals), boxes.width))
    means[clusters] = kept
    # Average the offsets from the kept box, so that a single box or exact copies do not change.
    for column, offsets in enumerate((members - kept).T):
        means[:, column] += np.bincount(clusters, offsets * fractions)
    return np.asarray(boxes.kind.with_positive_sides(means), boxes.dtype)


def _mean_scores(scores: Floats, clusters: Indices, models: Indices, model_count: int) -> Floats:
    """For each cluster, the mean of every model's best score. A model without a box gives 0."""
    cluster_and_model = clusters * (models.max(initial=0) + 1) + models
    best = first_k_by_code(argsort_descending(scores), cluster_and_model, 1)
    return np.asarray(np.bincount(clusters[best], scores[best]) / model_count, scores.dtype)


HARD = NmsMethod("hard", _hard, takes_eta=True)
METHODS = {
    method.name: method
    for method in (
        HARD,
        NmsMethod("fast", _fast),
        NmsMethod("soft-linear", _soft_linear, changes_scores=True),
        NmsMethod("soft-gaussian", _soft_gaussian, changes_scores=True),
        NmsMethod("fuse", _hard, combine=_fuse),
    )
}
