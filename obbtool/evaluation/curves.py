"""Average precision: the common ways to reduce a precision-recall curve to one number."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from obbtool.backends.host import precisions_by_class
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.evaluation.matching import Verdict, Verdicts

# The DOTA devkit's recall steps. Three are slightly above 0.3, 0.6 and 0.7, and published figures
# depend on that.
_TENTHS = np.arange(0, 1.1, 0.1)
_HUNDREDTHS = np.linspace(0, 1, 101)
_FORTIETHS = np.cumsum([0, *[1 / 40] * 40])  # Added up, as in the KITTI devkit.
_TINY = 1e-300
Labels = NDArray[np.integer[Any]]


class Curves(NamedTuple):
    """A row for each curve: its precision at each true positive, and then at least one zero."""

    precision: Floats
    truths: Indices
    """[curves, 1]: the number of ground-truth objects for each curve."""

    @classmethod
    def of(cls, hits: Flags, truths: int) -> Self:
        """One curve, from whether each detection, by descending score, is a true positive."""
        given = np.flatnonzero(hits) + 1
        precision = np.append(np.arange(1, len(given) + 1) / given, 0)
        return cls(precision[None], np.array([[truths]]))

    @classmethod
    def sampled(
        cls,
        hits: NDArray[Any],
        counts: NDArray[Any],
        scores: Floats,
        times: NDArray[Any],
        truths: int,
    ) -> Self:
        """One curve, with a point `times` over at each detection's score, ties and all.

        Each detection adds its `hits` to the numerator of precision, and its `counts` to the other.
        """
        rows = np.repeat(np.arange(len(scores)), times)
        ends = (-scores).searchsorted(-scores[rows], "right") - 1
        precision = np.cumsum(hits)[ends] / np.maximum(np.cumsum(counts)[ends], 1)
        return cls(np.append(precision.clip(_TINY), 0)[None], np.array([[truths]]))

    @property
    def envelope(self) -> Floats:
        """The best precision at each true positive or beyond."""
        # Non-negative floats sort as their bit patterns do, and integers compare faster.
        bits = np.maximum.accumulate(self.precision.view(np.int64)[:, ::-1], axis=1)
        return bits[:, ::-1].view(np.float64)

    def at(self, recalls: Floats, reaches: np.ufunc = np.greater_equal) -> Floats:
        """The envelope where each recall is first reached, and 0 if it never is."""
        found = np.rint(recalls * self.truths).astype(np.int64)
        found += ~reaches(found / self.truths, recalls)
        return np.take_along_axis(self.envelope, found.clip(1, self.precision.shape[1]) - 1, axis=1)


def eleven_point_ap(curves: Curves) -> Floats:
    return np.asarray(curves.at(_TENTHS).mean(axis=1))


def hundred_and_one_point_ap(curves: Curves) -> Floats:
    return np.asarray(curves.at(_HUNDREDTHS).mean(axis=1))


def area_ap(curves: Curves) -> Floats:
    return np.asarray(curves.envelope.sum(axis=1) / curves.truths[:, 0])


def trapezoid_ap(curves: Curves) -> Floats:
    """Ultralytics 8.4's AP. Where the precision envelope steps down, it takes the lower value."""
    heights = curves.at(_HUNDREDTHS, np.greater)
    return np.asarray((heights[:, 1:] + heights[:, :-1]).mean(axis=1) / 2)


def raw_ap(curves: Curves) -> Floats:
    """Uninterpolated AP: the mean, over the objects, of the precision where each was found."""
    return np.asarray(curves.precision.sum(axis=1) / curves.truths[:, 0])


def kitti_slots(curves: Curves) -> Floats:
    """KITTI's 41 precisions. Each step of recall takes the nearest point after the last one taken.

    The final point is always taken, so with under 40 objects the later slots stay 0.
    """
    truths, slots = curves.truths, np.arange(len(_FORTIETHS))
    last = np.count_nonzero(curves.precision, axis=1)[:, None] - 1
    nearest = np.floor(_FORTIETHS * truths - 1.5).astype(np.int64)
    for _ in range(2):  # The devkit's own comparison, since its rounding settles the ties.
        nearest += (nearest + 2) / truths - _FORTIETHS < _FORTIETHS - (nearest + 1) / truths
    points = slots + np.maximum.accumulate(nearest.clip(0) - slots, axis=1)
    is_filled = np.hstack([np.full_like(last, -1), points[:, :-1]]) < last
    taken = np.take_along_axis(curves.precision, np.minimum(points, last), axis=1) * is_filled
    return Curves(taken, truths).envelope


def forty_point_ap(curves: Curves) -> Floats:
    return np.asarray(kitti_slots(curves)[:, 1:].mean(axis=1))


def kitti_eleven_point_ap(curves: Curves) -> Floats:
    return np.asarray(kitti_slots(curves)[:, ::4].mean(axis=1))


class Average(NamedTuple):
    name: str
    description: str
    of: Callable[[Curves], Floats]


def hits_by_class(verdicts: Verdicts, labels: Labels, classes: int) -> Indices:
    """[thresholds, classes]: the number of true positives."""
    each = (labels[np.flatnonzero(row == Verdict.TRUE_POSITIVE.value)] for row in verdicts)
    return np.array([np.bincount(own, minlength=classes) for own in each])


def aps_by_class(average: Average, verdicts: Verdicts, labels: Labels, truths: Indices) -> Floats:
    """[thresholds, classes], from detections by descending score. NaN for a class without objects.

    Curves of about one length are averaged together, so that many classes cost few calls.
    """
    widths = 1 << np.frexp(hits_by_class(verdicts, labels, len(truths)).max(axis=0))[1].astype(
        np.int64
    )
    order, thresholds = np.argsort(widths, kind="stable"), len(verdicts)
    ends, firsts = np.cumsum(thresholds * widths[order]), np.empty_like(widths)
    firsts[order] = ends - thresholds * widths[order]
    starts = firsts + np.arange(thresholds)[:, None] * widths
    precisions = precisions_by_class(
        verdicts, labels.astype(np.int64, copy=False), starts, thresholds * int(widths.sum())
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
        Average("11point", "11-point AP", eleven_point_ap),
        Average("area", "AP by area", area_ap),
        Average("101point", "101-point AP", hundred_and_one_point_ap),
        Average("trapezoid", "AP by 101 trapezoids", trapezoid_ap),
        Average("40point", "KITTI's 40-point AP", forty_point_ap),
        Average("raw", "uninterpolated AP", raw_ap),
    )
}
