"""When an overlap counts as reaching a threshold.

Each function gives a cutoff, which the overlap must be strictly above.
"""

import numpy as np
from numpy.typing import DTypeLike

from obbtool.core.arrays import Flags, Floats

TIE = 1e-9
"""A float64 overlap this near a threshold counts as equal to it, so all backends agree on ties."""


def above(threshold: float, precision: DTypeLike) -> float:
    """The cutoff for overlaps strictly above the threshold."""
    return threshold + TIE if np.dtype(precision) == np.float64 else threshold


def at_least(threshold: float, precision: DTypeLike) -> float:
    """The cutoff for overlaps that reach the threshold."""
    if np.dtype(precision) == np.float64:
        return threshold - TIE
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


def scoring_above(scores: Floats, threshold: float) -> Flags:
    """Scores above the threshold, compared in their own dtype: float32's 0.3 is not above 0.3."""
    with np.errstate(over="ignore"):
        return scores > scores.dtype.type(threshold)
