"""The `ultralytics` protocol, and the precision and recall that Ultralytics' validator prints."""

from typing import Any

import numpy as np

from obbtool.core.arrays import Floats
from obbtool.core.classes import Numbering
from obbtool.core.detections import Detections
from obbtool.evaluation.candidates import Similarity
from obbtool.evaluation.curves import AVERAGES
from obbtool.evaluation.matching import BEST_FREE
from obbtool.evaluation.protocol import TEN_THRESHOLDS, Protocol, Table
from obbtool.evaluation.state import EvaluationState, PrecisionRecall
from obbtool.ops.measures import IOU, PROBIOU

_SCORE_STEPS = 1000
_SMOOTHING_WINDOW = 101


def _ultralytics_metrics(state: EvaluationState) -> dict[str, Any]:
    """The columns that the validator prints. All need scores, ground truth and IoU 0.5."""
    codes, thresholds = np.flatnonzero(state.objects).tolist(), state.protocol.thresholds
    if not (state.scored and codes and 0.5 in thresholds):
        keys = "precision", "recall", "mAP50", "mAP50-95", "score_threshold"
        return dict.fromkeys(keys) | {"classes": {}}
    scores, at_50 = np.linspace(0, 1, _SCORE_STEPS), thresholds.index(0.5)
    precision, recall = np.stack([_sample(state.curve(c, at_50), scores) for c in codes], axis=1)
    f1 = 2 * precision * recall / (precision + recall).clip(1e-16)
    best = _moving_average(f1.mean(axis=0)).argmax()
    maps = state.aps[:, codes].mean(axis=1)
    by_class = zip(codes, precision[:, best].tolist(), recall[:, best].tolist(), strict=True)
    return {
        "precision": float(precision[:, best].mean()),
        "recall": float(recall[:, best].mean()),
        "mAP50": float(maps[at_50]),
        "mAP50-95": float(maps.mean()) if thresholds == TEN_THRESHOLDS else None,
        "score_threshold": float(scores[best]),
        "classes": {state.classes[code]: {"precision": p, "recall": r} for code, p, r in by_class},
    }


def _sample(curve: PrecisionRecall, scores: Floats) -> Floats:
    """[2, scores]: precision and recall, interpolated between the scores of the detections."""
    if not len(curve.scores):
        return np.zeros((2, len(scores)))
    # `interp` needs ascending values. Above the top score, precision is 1 and recall is 0.
    return np.array(
        [
            np.interp(-scores, -curve.scores, curve.precision, left=1),
            np.interp(-scores, -curve.scores, curve.recall, left=0),
        ]
    )


def _moving_average(values: Floats) -> Floats:
    padded = np.pad(values, _SMOOTHING_WINDOW // 2, "edge")
    return np.convolve(padded, np.full(_SMOOTHING_WINDOW, 1 / _SMOOTHING_WINDOW), "valid")


def _has_class_indices(truth: Detections) -> bool:
    """Among the formats of ground truth, only YOLO's gives classes as positions in a list."""
    return truth.class_table.numbering is Numbering.INDEX


ULTRALYTICS = Protocol(
    name="ultralytics",
    is_usual_for=_has_class_indices,
    similarity=Similarity(PROBIOU, rectangles="float64"),
    axis_aligned_similarity=Similarity(IOU),  # ProbIoU is only for the task `obb`.
    thresholds=TEN_THRESHOLDS,
    equality_passes=True,
    matcher=BEST_FREE,
    average=AVERAGES["trapezoid"],
    table=Table("ultralytics", _ultralytics_metrics),
)
