"""Whether a rise in the hits is large enough, and more than luck would give a weak detector."""

import numpy as np

from obbtool.core.arrays import Floats
from obbtool.evaluation.diagnosis.sample import HIT, Sample
from obbtool.evaluation.metrics import LEAST_GAIN

AS_GOOD = 0.9
"""A change that gains less than this share of what another does is only a symptom of that."""


def hits(fits: Floats, level: float = HIT) -> int:
    return int(np.count_nonzero(fits > level))


def shows_promise(before: Floats, after: Floats, level: float = HIT) -> bool:
    """Lenient, since a small sample may understate the gain."""
    return hits(after, level) >= 1.08 * hits(before, level) + 2


def is_convincing(sample: Sample, after: Floats, level: float = HIT, fitted: int = 0) -> bool:
    """`fitted` counts the parameters that were chosen to suit this sample: each can win a hit."""
    before = sample.fits
    was, now = before > level, after > level
    gained, lost = np.count_nonzero(now & ~was) - fitted, np.count_nonzero(was & ~now)
    if gained <= lost or now.sum() < (1 + LEAST_GAIN) * was.sum():
        return False
    # By luck, an object is as likely to be lost as gained: this is McNemar's test, at four sigma.
    if (gained - lost) ** 2 >= 16 * (gained + lost):
        return True
    # That takes 16 objects. Luck seldom makes one leap to a close fit, so seven of those will do,
    # or as few as three if little else was missed.
    leaps = np.count_nonzero(now & ~was & (after > 0.65) & (after > before + 0.2)) - fitted
    return bool(leaps - 2 * lost >= np.clip(2 + (sample.possible_hits - was.sum()) / 3, 3, 7))
