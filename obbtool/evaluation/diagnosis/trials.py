"""A slip to be undone on one side of a sample, and what came of that."""

from typing import Any, Self

import numpy as np

from obbtool.core.arrays import Floats
from obbtool.core.boxes import Boxes
from obbtool.core.values import Value
from obbtool.evaluation.diagnosis.sample import HIT, Sample, Side
from obbtool.evaluation.metrics import LEAST_GAIN
from obbtool.io.undo import SCALE, SLIPS, Slip, spelt

# JOINED from evaluation.diagnosis.evidence: Whether a rise in the hits is large enough, and more
# than luck would give a weak detector.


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


# JOINED from evaluation.diagnosis.trials: A slip to be undone on one side of a sample, and what
# came of that.


class Trial(Value, frozen=True):
    slip: Slip
    form: Any
    in_truth: bool = False

    @property
    def step(self) -> str:
        """As `--undo` takes it."""
        return spelt(self.slip, self.form)

    def on(self, sample: Sample) -> Sample:
        """The sample as `--undo` would leave it, for a slip that moves boxes."""
        side = self.side_of(sample)
        if self.slip is SCALE:
            inverse = self.form.inverse(np.array(sample.sizes) if self.form.method else None)
            boxes = side.boxes.transformed(inverse.take(side.images))
        else:
            boxes = self.slip.forms[self.form].undo(side.boxes)
        return self.with_boxes(sample, boxes)

    def side_of(self, sample: Sample) -> Side:
        return sample.objects if self.in_truth else sample.found

    def with_boxes(self, sample: Sample, boxes: Boxes) -> Sample:
        return sample.with_objects(boxes) if self.in_truth else sample.with_found(boxes)


BOX_TRIALS = [
    Trial(slip, form, in_truth)
    for slip in SLIPS.values()
    for form in slip.forms
    # One that undoes itself shows from either side, and the other is tried only if it does.
    for in_truth in ([False] if slip.is_own_inverse else [False, True])
]


class Finding(Value, frozen=True):
    trial: Trial
    objects: int
    level: float
    """The IoU at which the hits rose enough."""
    before: int
    after: int
    gain: float
    """The rise in the objects' IoUs, added up."""
    advice: str = ""

    @classmethod
    def of(
        cls, trial: Trial, sample: Sample, after: Floats, level: float, advice: str = ""
    ) -> Self:
        before, gain = sample.fits, float(after.sum() - sample.fits.sum())
        return cls(trial, len(before), level, hits(before, level), hits(after, level), gain, advice)
