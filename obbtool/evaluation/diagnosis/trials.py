"""A slip to be undone on one side of a sample, and what came of that."""

from typing import Any, Self

import numpy as np

from obbtool.core.arrays import Floats
from obbtool.core.boxes import Boxes
from obbtool.core.values import Value
from obbtool.evaluation.diagnosis.evidence import hits
from obbtool.evaluation.diagnosis.sample import Sample, Side
from obbtool.io.undo import SCALE, SLIPS, Slip, spelt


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
