"""Undo each common convention error on a small sample, and shortlist those that seem to help."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from obbtool.core.arrays import Floats
from obbtool.core.boxes import Boxes
from obbtool.core.values import FrozenStruct
from obbtool.evaluation.diagnosis.sample import LARGE, MATCH_IOU, SMALL, Sample, Side, count_matches
from obbtool.evaluation.diagnosis.scale import likely_resizings
from obbtool.evaluation.inputs import Inputs
from obbtool.io.undo import CONVENTION_ERRORS, SCALE, ConventionError, format_undo_step

_FEW_DETECTIONS = 48
_MAX_THRESHOLD = 0.75


class Trial(FrozenStruct, frozen=True):
    """A convention error to undo, on the detections or on the ground truth."""

    error: ConventionError
    form: Any
    """Which form of the error, such as a scale's factors."""
    in_truth: bool = False

    @property
    def step(self) -> str:
        """The trial as a value of `--undo`."""
        return format_undo_step(self.error, self.form)

    def apply(self, sample: Sample) -> Sample:
        """The sample as `--undo` would leave it. The error must be one that moves boxes."""
        side = self.side_of(sample)
        if self.error is SCALE:
            inverse = self.form.inverse(np.array(sample.sizes) if self.form.method else None)
            boxes = side.boxes.transform(inverse.take(side.images))
        else:
            boxes = self.error.forms[self.form].undo(side.boxes)
        return self.with_boxes(sample, boxes)

    def side_of(self, sample: Sample) -> Side:
        return sample.objects if self.in_truth else sample.detections

    def with_boxes(self, sample: Sample, boxes: Boxes) -> Sample:
        return sample.with_objects(boxes) if self.in_truth else sample.with_detections(boxes)


class Shortlist(NamedTuple):
    """The trials that are worth a proper test, and the sample to test them on."""

    sample: Sample
    trials: list[Trial]
    includes_classes: bool
    """Whether the order of the classes is worth a test too."""
    thresholds: list[float]


_BOX_TRIALS = [
    Trial(error, form, in_truth)
    for error in CONVENTION_ERRORS.values()
    for form in error.forms
    # An error that is its own inverse can be undone in either table, so only one table is tried.
    for in_truth in ([False] if error.is_own_inverse else [False, True])
]


def screen(inputs: Inputs, protocol_thresholds: Sequence[float]) -> Shortlist | None:
    """Try every error on a small sample. Returns None if none of them helps."""
    thresholds = sorted({MATCH_IOU, min(max(MATCH_IOU, *protocol_thresholds), _MAX_THRESHOLD)})
    sample = Sample.of(inputs, SMALL)
    is_final = len(sample.objects.rows) == len(inputs.truth)
    if not is_final and len(sample.detections.rows) < _FEW_DETECTIONS:
        sample, is_final = Sample.of(inputs, LARGE), True
    if not len(sample.detections.rows):
        return None
    ious = sample.best_ious

    def helps(trial: Trial) -> bool:
        after = trial.apply(sample).best_ious
        return any(_seems_better(ious, after, threshold) for threshold in thresholds)

    scales = (Trial(SCALE, resizing) for resizing in likely_resizings(sample))
    trials = list(filter(helps, (*_BOX_TRIALS, *scales)))
    # If nothing matches, even one box can show that the classes are numbered differently.
    classes = _seems_better(ious, sample.best_ious_of_any_class, MATCH_IOU) or not ious.any()
    if not (trials or classes):
        return None
    return Shortlist(sample if is_final else Sample.of(inputs, LARGE), trials, classes, thresholds)


def _seems_better(before: Floats, after: Floats, threshold: float) -> bool:
    """A lenient test of the objects' best IoUs, since a small sample may understate the gain."""
    return count_matches(after, threshold) >= 1.08 * count_matches(before, threshold) + 2
