"""The score from which to believe a detector, and how it fares there."""

from typing import NamedTuple

import numpy as np

from obbtool.boxes import Floats, Indices
from obbtool.evaluation.judgement import Judgement, Verdict, Verdicts


class OperatingPoint(NamedTuple):
    score_threshold: float | None
    """Scores strictly above it are kept, as by `--score-threshold`. None keeps all."""
    precision: float
    recall: float
    f1: float


def best_f1(verdicts: Verdicts, scores: Floats, truths: int) -> OperatingPoint:
    """Detections come by falling score. Equal scores are kept or dropped together."""
    counts = verdicts != Verdict.IGNORED
    found, scores = np.cumsum(verdicts[counts] == Verdict.HIT), scores[counts]
    if not found.any():
        return OperatingPoint(None, 0.0, 0.0, 0.0)
    ends = np.flatnonzero(np.append(scores[1:] < scores[:-1], True))
    f1 = 2 * found[ends] / (ends + 1 + truths)
    last = int(ends[f1.argmax()])
    threshold = (
        _between(float(scores[last + 1]), float(scores[last]), scores.dtype.type)
        if last + 1 < len(scores)
        else None
    )
    hits = int(found[last])
    return OperatingPoint(threshold, hits / (last + 1), hits / truths, float(f1.max()))


def believed(judgement: Judgement) -> tuple[OperatingPoint, int]:
    """The best point for all classes together, and how many detections it keeps."""
    point = best_f1(judgement.verdicts[0], judgement.scores, int(judgement.objects.sum()))
    least = -np.inf if point.score_threshold is None else point.score_threshold
    return point, int(np.sum(judgement.scores > least))


def by_image(judgement: Judgement, kept: int) -> tuple[Indices, Indices, Indices]:
    """Each image's hits, false alarms and misses among the best `kept` detections."""
    images, verdicts = judgement.sides.truth.images, judgement.verdicts[0, :kept]

    def counted(codes: Indices) -> Indices:
        return np.bincount(codes, minlength=len(images.table))

    hits, alarms = (
        counted(judgement.images[:kept][verdicts == v]) for v in (Verdict.HIT, Verdict.FALSE_ALARM)
    )
    return hits, alarms, counted(images.codes[~judgement.ignored]) - hits


def _between(low: float, high: float, held_as: type) -> float:
    """A number of few digits from `low` up to, but not at, `high`.

    >>> _between(0.3712, 0.3958, float)
    0.38
    """
    shortest = (round((low + high) / 2, digits) for digits in range(1, 18))
    return next((number for number in shortest if low <= float(held_as(number)) < high), low)
