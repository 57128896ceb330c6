"""Average precision: the ways in use of reducing a precision-recall curve to one number."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from obbtool.boxes import Flags, Floats


@dataclass(frozen=True)
class Curve:
    """The recall and the precision after each detection."""

    recall: Floats
    precision: Floats

    @classmethod
    def of(cls, hits: Flags, truths: int) -> Self:
        """From whether each detection, by falling score, found one of the `truths` objects."""
        found = np.cumsum(hits)
        return cls(found / truths, found / np.arange(1, len(hits) + 1))

    @property
    def envelope(self) -> Floats:
        """The best precision at each recall or beyond."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    def sampled(self, levels: Floats) -> float:
        """The mean of the envelope at these recalls. One that is never reached counts as 0."""
        return float(np.append(self.envelope, 0)[np.searchsorted(self.recall, levels)].mean())


def eleven_point_ap(curve: Curve) -> float:
    # The devkit's own steps: three lie a hair above 0.3, 0.6 and 0.7, and published figures
    # depend on that.
    return curve.sampled(np.arange(0, 1.1, 0.1))


def hundred_and_one_point_ap(curve: Curve) -> float:
    return curve.sampled(np.linspace(0, 1, 101))


def area_ap(curve: Curve) -> float:
    return float(np.sum(np.diff(curve.recall, prepend=0) * curve.envelope))


def trapezoid_ap(curve: Curve) -> float:
    """Ultralytics 8.4's: the envelope, drawn straight between its points and sampled at 101."""
    if not (len(curve.recall) and curve.recall[-1]):
        return 0.0
    recall = np.concatenate([[0], curve.recall, [curve.recall[-1], 1]])
    heights = np.interp(
        np.linspace(0, 1, 101), recall, np.concatenate([[1], curve.envelope, [0, 0]])
    )
    return float((heights[1:] + heights[:-1]).mean() / 2)


def raw_ap(curve: Curve) -> float:
    """The mean, over the objects, of the precision where each was found."""
    return float(np.sum(np.diff(curve.recall, prepend=0) * curve.precision))


AVERAGES: dict[str, Callable[[Curve], float]] = {
    "11point": eleven_point_ap,
    "area": area_ap,
    "101point": hundred_and_one_point_ap,
    "trapezoid": trapezoid_ap,
    "raw": raw_ap,
}
