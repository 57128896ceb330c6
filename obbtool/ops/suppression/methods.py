"""The methods of NMS. To add one, write how it decides and list it in `METHODS`."""

import numpy as np

from obbtool.arrays import Array, Floats, Indices, type_name
from obbtool.backends import Backend
from obbtool.errors import ObbError, argument, option
from obbtool.ops.overlap.measures import BoxGroups
from obbtool.ops.suppression import sweeps
from obbtool.ops.suppression.fusion import fuse
from obbtool.ops.suppression.rules import NmsMethod, NmsRules
from obbtool.ops.thresholds import above


def _greedy(
    ranked: BoxGroups, scores: None, rules: NmsRules, backend: Backend
) -> tuple[None, Array]:
    cutoffs = rules.cutoffs(type_name(ranked.boxes.numbers), ranked.starts)
    if (suppressors := _regardless_of_overlap(ranked, cutoffs)) is not None:
        return None, suppressors
    if mode := rules.measure.built_in_mode(ranked.boxes.kind.is_3d):
        return None, backend.suppress(ranked.for_backend(), mode, cutoffs)
    if rules.eta < 1:
        raise ObbError(f"for 3D boxes, {argument('eta')} works only with {option('mode', 'bev')}.")
    rivals = sweeps.Rivals(ranked, rules.measure, float(cutoffs[0]), backend)
    return None, sweeps.decay(rivals, np.ones(len(ranked.boxes)), np.zeros_like, floor=0)[1]


def _fast(ranked: BoxGroups, scores: None, rules: NmsRules, backend: Backend) -> tuple[None, Array]:
    cutoffs = rules.cutoffs(ranked.boxes.dtype, ranked.starts)
    if (suppressors := _regardless_of_overlap(ranked, cutoffs)) is not None:
        return None, suppressors
    return None, sweeps.first_rivals(
        sweeps.Rivals(ranked, rules.measure, float(cutoffs[0]), backend)
    )


def _soft_linear(
    ranked: BoxGroups, scores: Floats, rules: NmsRules, backend: Backend
) -> tuple[Floats, Indices]:
    cutoff = above(rules.iou_threshold, ranked.boxes.dtype)
    rivals = sweeps.Rivals(ranked, rules.measure, cutoff, backend)
    return sweeps.decay(rivals, scores, lambda iou: 1 - iou, _floor(scores, rules))


def _soft_gaussian(
    ranked: BoxGroups, scores: Floats, rules: NmsRules, backend: Backend
) -> tuple[Floats, Indices]:
    rivals, floor = sweeps.Rivals(ranked, rules.measure, 0, backend), _floor(scores, rules)
    return sweeps.decay(rivals, scores, lambda iou: np.exp(-(iou**2) / rules.sigma), floor)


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
