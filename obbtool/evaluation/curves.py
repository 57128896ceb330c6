"""Average precision: the common ways to reduce a precision-recall curve to one number."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from obbtool.backends.host import precisions_by_class, true_positives_by_class
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.evaluation.matching import VerdictTable

# The DOTA devkit's recall steps. Three are slightly above 0.3, 0.6 and 0.7, and published figures
# depend on that.
_TENTHS = np.arange(0, 1.1, 0.1)
_HUNDREDTHS = np.linspace(0, 1, 101)
_FORTIETHS = np.arange(1, 41) / 40
_TINY = 1e-300
Labels = NDArray[np.integer[Any]]


class Curves(NamedTuple):
    """Precision-recall curves. Each row has the precision at each true positive, then zeros."""

    precision: Floats
    truths: Indices
    """[curves, 1]: the number of ground-truth objects for each curve."""

    @classmethod
    def of(cls, is_tp: Mask, truths: int) -> Self:
        """One curve, from whether each detection, by descending score, is a true positive."""
        ranks = np.flatnonzero(is_tp) + 1
        precision = np.append(np.arange(1, len(ranks) + 1) / ranks, 0)
        return cls(precision[None], np.array([[truths]]))

    @classmethod
    def sampled(
        cls,
        tp: NDArray[Any],
        counts: NDArray[Any],
        scores: Floats,
        repeats: NDArray[Any],
        truths: int,
    ) -> Self:
        """One curve, sampled at chosen scores as in KITTI.

        Each detection adds `tp` to the numerator of precision and `counts` to the denominator. The
        curve has `repeats` points at its score, which include all detections that tie with it.
        """
        rows = np.repeat(np.arange(len(scores)), repeats)
        ends = (-scores).searchsorted(-scores[rows], "right") - 1
        precision = np.cumsum(tp)[ends] / np.maximum(np.cumsum(counts)[ends], 1)
        return cls(np.append(precision.clip(_TINY), 0)[None], np.array([[truths]]))

    @property
    def envelope(self) -> Floats:
        """The interpolated precision: the highest at each true positive or any later one."""
        # Non-negative floats sort as their bit patterns do, and integers compare faster.
        bits = np.maximum.accumulate(self.precision.view(np.int64)[:, ::-1], axis=1)
        return bits[:, ::-1].view(np.float64)

    def at(self, recalls: Floats, compare: np.ufunc = np.greater_equal) -> Floats:
        """The interpolated precision where each recall is first reached, or 0 if it never is."""
        truths, codes = np.unique(self.truths[:, 0], return_inverse=True)
        tp = np.rint(recalls * truths[:, None]).astype(np.int64)
        tp += ~compare(tp / truths[:, None], recalls)
        count, width = self.precision.shape
        positions = (tp.clip(1, width) - 1).take(codes, axis=0)
        positions += np.arange(0, count * width, width)[:, None]
        return np.asarray(self.envelope.take(positions))


def _eleven_point_ap(curves: Curves) -> Floats:
    return np.asarray(curves.at(_TENTHS).mean(axis=1))


def _forty_point_ap(curves: Curves) -> Floats:
    return np.asarray(curves.at(_FORTIETHS).mean(axis=1))


def _hundred_and_one_point_ap(curves: Curves) -> Floats:
    return np.asarray(curves.at(_HUNDREDTHS).mean(axis=1))


def _area_ap(curves: Curves) -> Floats:
    return np.asarray(curves.envelope.sum(axis=1) / curves.truths[:, 0])


def _trapezoid_ap(curves: Curves) -> Floats:
    """Ultralytics 8.4's AP. Where the precision envelope steps down, it takes the lower value."""
    heights = curves.at(_HUNDREDTHS, np.greater)
    return np.asarray((heights[:, 1:] + heights[:, :-1]).mean(axis=1) / 2)


def _raw_ap(curves: Curves) -> Floats:
    """Uninterpolated AP: the mean, over the objects, of the precision where each was found."""
    return np.asarray(curves.precision.sum(axis=1) / curves.truths[:, 0])


class Average(NamedTuple):
    """A rule that turns precision-recall curves into APs."""

    name: str
    description: str
    of: Callable[[Curves], Floats]
    """For a given number of objects, this must be a weighted sum of the precisions."""
    unsampled: "Average | None" = None
    """The rule for the details, if this one samples the curve in a way that needs many objects."""
    is_interpolated: bool = True
    """Whether it sums the interpolated precisions."""


def average_at(recalls: Floats) -> Average:
    """The rule that takes the mean of the interpolated precision at these recalls."""
    points = len(recalls)
    return Average(f"{points}point", f"{points}-point AP", lambda c: c.at(recalls).mean(axis=1))


def count_true_positives(verdicts: VerdictTable, labels: Labels, classes: int) -> Indices:
    """[thresholds, classes]: the number of true positives."""
    labels = labels[verdicts.rows].astype(np.int64, copy=False)
    return true_positives_by_class(verdicts.columns, labels, classes)


def aps_by_class(
    average: Average, verdicts: VerdictTable, labels: Labels, truths: Indices
) -> Floats:
    """[thresholds, classes], from detections by descending score. NaN for a class without objects.

    Each curve is padded to a power of two, and curves of one width are averaged in one call. That
    keeps thousands of classes fast.
    """
    max_tp = count_true_positives(verdicts, labels, len(truths)).max(axis=0)
    widths = 1 << np.frexp(max_tp)[1].astype(np.int64)
    order, thresholds = np.argsort(widths, kind="stable"), len(verdicts.columns)
    ends, firsts = np.cumsum(thresholds * widths[order]), np.empty_like(widths)
    firsts[order] = ends - thresholds * widths[order]
    starts = firsts + np.arange(thresholds)[:, None] * widths
    precisions = precisions_by_class(
        verdicts.common,
        verdicts.rows,
        verdicts.columns,
        labels.astype(np.int64, copy=False),
        starts,
        size=thresholds * int(widths.sum()),
    )

    aps = np.empty((thresholds, len(truths)))
    for width in set(widths.tolist()):
        codes = np.flatnonzero(widths == width)
        block = precisions[firsts[codes[0]] :][: len(codes) * thresholds * width].reshape(-1, width)
        curves = Curves(block, np.repeat(truths[codes].clip(1), thresholds)[:, None])
        aps[:, codes] = average.of(curves).reshape(-1, thresholds).T
    return np.where(truths > 0, aps, np.nan)


AVERAGES = {
    average.name: average
    for average in (
        Average("11point", "11-point AP", _eleven_point_ap),
        Average("area", "AP as the area under the curve", _area_ap),
        Average("101point", "101-point AP", _hundred_and_one_point_ap),
        Average("trapezoid", "101-point AP (trapezoid rule)", _trapezoid_ap),
        Average("40point", "40-point AP", _forty_point_ap),
        Average("raw", "uninterpolated AP", _raw_ap, is_interpolated=False),
    )
}
