"""The methods of NMS. To add one, write how it decides and list it in `METHODS`."""

from functools import partial

import numpy as np

from obbtool.backends import Backend, Decay, SoftBackend
from obbtool.backends.host import decay_factors
from obbtool.core.arrays import Array, Floats, Indices, type_name
from obbtool.core.box_column import RaggedBoxes
from obbtool.core.errors import ObbError, argument, option
from obbtool.ops.measures import IOF, BoxGroups
from obbtool.ops.nms import sweeps
from obbtool.ops.nms.fusion import fuse
from obbtool.ops.nms.rules import NmsMethod, NmsRules
from obbtool.ops.thresholds import above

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
    return _decayed(ranked, scores, Decay(cutoff, 0, _floor(scores, rules)), rules, backend)


def _soft_gaussian(
    ranked: BoxGroups, scores: Floats, rules: NmsRules, backend: Backend
) -> tuple[Floats, Indices]:
    return _decayed(ranked, scores, Decay(0, rules.sigma, _floor(scores, rules)), rules, backend)


def _decayed(
    ranked: BoxGroups, scores: Floats, decay: Decay, rules: NmsRules, backend: Backend
) -> tuple[Floats, Indices]:
    rivals = sweeps.Rivals(ranked, rules.measure, decay.cutoff, backend)
    mode = _built_in_mode(ranked, rules)
    if rules.measure is IOF and not (ranked.boxes.kind.is_3d or _goes_by_pairs(ranked, rules)):
        mode = IOF.name
    # A search for each box in its turn holds no pairs, but jumps about the memory of a vast scene.
    is_vast = np.diff(ranked.starts).max() > _BOXES_IN_CACHE
    if mode and isinstance(backend, SoftBackend) and (not is_vast or rivals.seem_too_many()):
        decay = decay._replace(cutoff=max(decay.cutoff, 0))
        return backend.suppress_softly(ranked.for_backend(), scores, mode, decay)
    return sweeps.decay(rivals, scores, partial(decay_factors, sigma=decay.sigma), decay.floor)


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
