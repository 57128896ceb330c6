"""The score threshold that gives the best F1, or that reaches a wanted precision or recall."""

from typing import NamedTuple

import numpy as np

from obbtool.core.arrays import Floats, Indices
from obbtool.evaluation.matching import Verdict, Verdicts
from obbtool.evaluation.verdicts import Matches


class OperatingPoint(NamedTuple):
    """A score threshold, and the metrics of the detections that it keeps."""

    score_threshold: float | None
    """Scores strictly above it are kept, as in NMS. None keeps all."""
    precision: float
    recall: float
    f1: float


class Cuts(NamedTuple):
    """The counts at each distinct score threshold, from keeping no detections to keeping all.

    A cut is an index into `kept` and `hits`.
    """

    kept: Indices
    """The number of detections above each threshold."""
    hits: Indices
    """The number of true positives among them."""
    scores: Floats

    @classmethod
    def of(cls, verdicts: Verdicts, scores: Floats) -> "Cuts":
        """The detections must be sorted by descending score."""
        is_counted = verdicts != Verdict.IGNORED
        tp = np.append(0, np.cumsum(verdicts[is_counted] == Verdict.TRUE_POSITIVE))
        scores = scores[is_counted]
        kept = np.flatnonzero(np.diff(scores, prepend=np.inf, append=-np.inf))
        return cls(kept, tp[kept], scores)

    def threshold(self, cut: int) -> float | None:
        """A score threshold that makes this cut. None if it keeps every detection."""
        if (kept := self.kept[cut]) == len(self.scores):
            return None
        dropped = float(self.scores[kept])
        if not kept:
            return dropped
        return _short_number_between(dropped, float(self.scores[kept - 1]), self.scores.dtype.type)

    def point(self, cut: int, truths: int) -> OperatingPoint:
        """The operating point of a cut, which must keep at least one true positive."""
        tp, kept = int(self.hits[cut]), int(self.kept[cut])
        f1 = 2 * tp / (kept + truths)
        return OperatingPoint(self.threshold(cut), tp / kept, tp / truths, f1)


def best_f1(verdicts: Verdicts, scores: Floats, truths: int) -> OperatingPoint:
    """The operating point with the highest F1, of detections sorted by descending score."""
    cuts = Cuts.of(verdicts, scores)
    if not cuts.hits.any():
        return OperatingPoint(None, 0.0, 0.0, 0.0)
    return cuts.point(int((cuts.hits / (cuts.kept + truths)).argmax()), truths)


def at_precision(
    wanted: float, verdicts: Verdicts, scores: Floats, truths: int
) -> OperatingPoint | None:
    """The highest recall with at least this precision. None if no threshold reaches it."""
    cuts = Cuts.of(verdicts, scores)
    tp = np.where(cuts.hits / cuts.kept.clip(1) >= wanted, cuts.hits, 0)
    return cuts.point(int(tp.argmax()), truths) if tp.any() else None


def at_recall(
    wanted: float, verdicts: Verdicts, scores: Floats, truths: int
) -> OperatingPoint | None:
    """The highest precision with at least this recall. None if no threshold reaches it."""
    cuts = Cuts.of(verdicts, scores)
    precisions = np.where(cuts.hits / max(truths, 1) >= wanted, cuts.hits / cuts.kept.clip(1), 0)
    return cuts.point(int(precisions.argmax()), truths) if precisions.any() else None


def best_overall_point(matches: Matches) -> tuple[OperatingPoint, int]:
    """The best-F1 point over all classes together, and how many detections it keeps."""
    point = best_f1(matches.verdicts[0], matches.state.scores, int(matches.state.objects.sum()))
    threshold = -np.inf if point.score_threshold is None else point.score_threshold
    return point, int(np.sum(matches.state.scores > threshold))


def by_image(matches: Matches, kept: int) -> tuple[Indices, Indices, Indices]:
    """Each image's TP, FP and FN among the `kept` highest-scoring detections."""
    images, verdicts = matches.inputs.truth.images, matches.verdicts[0, :kept]

    def count(codes: Indices) -> Indices:
        return np.bincount(codes, minlength=len(images.table))

    tp = count(matches.images[:kept][verdicts == Verdict.TRUE_POSITIVE])
    fp = count(matches.images[:kept][verdicts == Verdict.FALSE_POSITIVE])
    return tp, fp, count(images.codes[~matches.ignored]) - tp


def _short_number_between(low: float, high: float, dtype: type) -> float:
    """A number with few digits that lies in [low, high) when it is converted to `dtype`.

    >>> _short_number_between(0.3712, 0.3958, float)
    0.38
    """
    shortest = (round((low + high) / 2, digits) for digits in range(1, 18))
    return next((number for number in shortest if low <= float(dtype(number)) < high), low)
