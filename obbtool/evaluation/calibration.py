"""Whether a score is a probability: of the detections that score 0.8, are 80% true positives?"""

from typing import Any

import numpy as np

from obbtool.core.arrays import Floats, Indices
from obbtool.evaluation.matching import Verdict
from obbtool.evaluation.state import EvaluationState

BINS = 10
NAMES = [f"{step / BINS:g}-{(step + 1) / BINS:g}" for step in range(BINS)]


def score_bins(scores: Floats) -> Indices:
    """Each bin includes its upper end, as in Guo et al. (2017).

    >>> score_bins(np.array([0, 0.1, 0.3, 0.31, 1], np.float32)).tolist()
    [0, 0, 2, 3, 9]
    """
    return np.searchsorted((np.arange(1, BINS) / BINS).astype(scores.dtype), scores)


def calibration(state: EvaluationState) -> dict[str, Any] | None:
    """The expected calibration error, and its bins. None unless there are scores from 0 to 1."""
    counts = state.verdicts[0] != Verdict.IGNORED
    scores, is_hit = state.scores[counts], state.verdicts[0, counts] == Verdict.TRUE_POSITIVE
    if not (state.scored and len(scores) and 0 <= scores.min() <= scores.max() <= 1):
        return None
    bins = score_bins(scores)
    sizes, claimed, hits = (np.bincount(bins, own, BINS) for own in (None, scores, is_hit))
    each = zip(NAMES, sizes.tolist(), claimed.tolist(), hits.tolist(), strict=True)
    return {
        "ece": float(np.abs(claimed - hits).sum() / len(scores)),
        "bins": {
            name: {"detections": size, "score": total / size, "precision": found / size}
            for name, size, total, found in each
            if size
        },
    }
