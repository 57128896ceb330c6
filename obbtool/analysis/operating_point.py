"""The score threshold that gives the best F1, with the precision and recall there."""

from typing import NamedTuple

import numpy as np

from obbtool.arrays import Floats, Indices
from obbtool.evaluation.matching import Verdict, Verdicts
from obbtool.evaluation.verdicts import Matches


class OperatingPoint(NamedTuple):
    score_threshold: float | None
    """Scores strictly above it are kept, as in NMS. None keeps all."""
    precision: float
    recall: float
    f1: float


class Cuts(NamedTuple):
    """The counts at every distinct score threshold, from keeping no detections to keeping all."""

    kept: Indices
    hits: Indices
    scores: Floats

    @classmethod
    def of(cls, verdicts: Verdicts, scores: Floats) -> "Cuts":
        """The detections must be sorted by descending score."""
        counts = verdicts != Verdict.IGNORED
        found, scores = (
            np.append(0, np.cumsum(verdicts[counts] == Verdict.TRUE_POSITIVE)),
            scores[counts],
        )
        kept = np.flatnonzero(np.diff(scores, prepend=np.inf, append=-np.inf))
        return cls(kept, found[kept], scores)

    def threshold(self, cut: int) -> float | None:
        if (kept := self.kept[cut]) == len(self.scores):
            return None
        dropped = float(self.scores[kept])
        if not kept:
            return dropped
        return _between(dropped, float(self.scores[kept - 1]), self.scores.dtype.type)


def best_f1(verdicts: Verdicts, scores: Floats, truths: int) -> OperatingPoint:
    cuts = Cuts.of(verdicts, scores)
    if not cuts.hits.any():
        return OperatingPoint(None, 0.0, 0.0, 0.0)
    f1 = 2 * cuts.hits / (cuts.kept + truths)
    best = int(f1.argmax())
    hits, kept = int(cuts.hits[best]), int(cuts.kept[best])
    return OperatingPoint(cuts.threshold(best), hits / kept, hits / truths, float(f1[best]))


def best_overall_point(matches: Matches) -> tuple[OperatingPoint, int]:
    """The best-F1 point over all classes together, and how many detections it keeps."""
    point = best_f1(matches.verdicts[0], matches.state.scores, int(matches.state.objects.sum()))
    threshold = -np.inf if point.score_threshold is None else point.score_threshold
    return point, int(np.sum(matches.state.scores > threshold))


def by_image(matches: Matches, kept: int) -> tuple[Indices, Indices, Indices]:
    """Each image's TP, FP and FN among the `kept` highest-scoring detections."""
    images, verdicts = matches.inputs.truth.images, matches.verdicts[0, :kept]

    def counted(codes: Indices) -> Indices:
        return np.bincount(codes, minlength=len(images.table))

    hits, false_positives = (
        counted(matches.images[:kept][verdicts == v])
        for v in (Verdict.TRUE_POSITIVE, Verdict.FALSE_POSITIVE)
    )
    return hits, false_positives, counted(images.codes[~matches.ignored]) - hits


def _between(low: float, high: float, held_as: type) -> float:
    """A number with few digits in the range [low, high).

    >>> _between(0.3712, 0.3958, float)
    0.38
    """
    shortest = (round((low + high) / 2, digits) for digits in range(1, 18))
    return next((number for number in shortest if low <= float(held_as(number)) < high), low)
