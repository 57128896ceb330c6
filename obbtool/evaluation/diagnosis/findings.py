"""Confirm or reject the shortlisted convention errors, and write a warning for each confirmed one.

A false warning is worse than none. So undoing an error must raise the true positives by more
than chance would, and by more than any simpler explanation does.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from obbtool.core.arrays import Floats, Indices
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, cli_or_python, option, plural, quote, warn
from obbtool.core.values import FrozenStruct
from obbtool.evaluation.diagnosis.sample import MATCH_IOU, Sample, count_matches
from obbtool.evaluation.diagnosis.scale import refine_resizing
from obbtool.evaluation.diagnosis.search import Shortlist, Trial
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.metrics import MIN_GAIN, Suspicion
from obbtool.io.undo import (
    ANGLE_UNIT,
    CLASS_SHIFT,
    CORNER_FOR_CENTRE,
    SCALE,
    XY_SWAPPED,
    BoxFrames,
    Resizing,
    UndoContext,
    centres_of,
    move_boxes,
    rotate_boxes,
    undo_convention_errors,
)

NEARLY_ALL = 0.9
"""A trial that gains less than this fraction of another's gain is only a symptom of the other."""
_FEW_PAIRS = 10
_RESIZED = {"fit": "resized to fit", "letterbox": "letterboxed to", "stretch": "stretched to"}
_SHIFTED = {
    1: "their class numbers are one too high",
    -1: "their class numbers are one too low",
    None: "their classes are in another order",
}


class Finding(FrozenStruct, frozen=True):
    """A trial that was confirmed, and its effect on the sample."""

    trial: Trial
    objects: int
    threshold: float
    """The IoU threshold at which the true positives rose enough."""
    before: int
    after: int
    """The true positives before and after the trial."""
    gain: float
    """The rise in the sum of the objects' best IoUs."""
    advice: str = ""

    @classmethod
    def of(
        cls, trial: Trial, sample: Sample, ious: Floats, threshold: float, advice: str = ""
    ) -> Self:
        """`ious` is each object's best IoU after the trial."""
        before, after = count_matches(sample.best_ious, threshold), count_matches(ious, threshold)
        gain = float(ious.sum() - sample.best_ious.sum())
        return cls(trial, len(ious), threshold, before, after, gain, advice)


def confirm(shortlist: Shortlist, inputs: Inputs, truth: Detections) -> list[Finding]:
    """The findings among the shortlist. `truth` is the ground truth as read, before joining."""
    sample, findings = shortlist.sample, []
    for trial in shortlist.trials:
        if trial.error is SCALE:
            trial = trial.replace(form=refine_resizing(trial.form, sample, trial.apply(sample)))
        finding = _test_box_trial(sample, trial, shortlist.thresholds)
        if not finding and trial.error.is_own_inverse:
            # If the ground truth has the error, changing the detections gains less, because a thin
            # box's position error is then across it, not along it. So try the ground truth too.
            finding = _test_box_trial(sample, trial.replace(in_truth=True), shortlist.thresholds)
        if finding:
            findings.append(finding)
    if shortlist.includes_classes:
        findings += _test_class_order(sample, inputs, truth)
    return findings


def _is_significant(
    sample: Sample, ious: Floats, threshold: float = MATCH_IOU, fitted: int = 0
) -> bool:
    """Whether these best IoUs match many more objects than the sample's, beyond chance.

    `fitted` is the number of parameters that were fitted to this sample. Each can add one match.
    """
    before = sample.best_ious
    was_matched, is_matched = before > threshold, ious > threshold
    is_gained = is_matched & ~was_matched
    gained, lost = np.count_nonzero(is_gained) - fitted, np.count_nonzero(was_matched & ~is_matched)
    if gained <= lost or is_matched.sum() < (1 + MIN_GAIN) * was_matched.sum():
        return False
    # By chance, an object is as likely to be lost as gained. This is McNemar's test at four sigma.
    if (gained - lost) ** 2 >= 16 * (gained + lost):
        return True
    # That test needs 16 objects. Chance seldom makes an IoU jump to a close fit, so seven such
    # jumps are enough, or as few as three if few other objects were missed.
    jumps = np.count_nonzero(is_gained & (ious > 0.65) & (ious > before + 0.2)) - fitted
    missed = sample.max_true_positives - was_matched.sum()
    return bool(jumps - 2 * lost >= np.clip(2 + missed / 3, 3, 7))


def _test_box_trial(sample: Sample, trial: Trial, thresholds: Sequence[float]) -> Finding | None:
    changed, fitted = trial.apply(sample), 2 if trial.error is SCALE else 0
    ious = changed.best_ious
    threshold = next((t for t in thresholds if _is_significant(sample, ious, t, fitted)), None)
    if threshold is None or _has_another_explanation(sample, trial, changed, threshold):
        return None
    advice = ""
    is_partial = 2 * count_matches(ious) < sample.max_true_positives
    if trial.error is SCALE and is_partial and None in sample.sizes:
        advice = (
            f"If the scale factor differs between images, pass {option('images')} with the folder "
            "of images, so that this can be detected."
        )
    return Finding.of(trial, sample, ious, threshold, advice)


def _has_another_explanation(
    sample: Sample, trial: Trial, changed: Sample, threshold: float
) -> bool:
    matched = count_matches(changed.best_ious, threshold)
    # In a dense scene, a box matches some object wherever it lies.
    if matched < 2 * count_matches(_scatter_detections(changed).best_ious, threshold):
        return True
    # If the objects lie close together, a constant offset can look like a scale.
    if trial.error is SCALE:
        return count_matches(_offset_detections(sample, changed).best_ious, threshold) >= matched
    # If all objects have one size, these errors equal a constant offset. So the offset wins only if
    # it is clearly better.
    if trial.error in (CORNER_FOR_CENTRE, XY_SWAPPED):
        offset = _offset_detections(sample, changed)
        return bool(offset.best_ious.sum() > 1.1 * changed.best_ious.sum())
    return trial.error is ANGLE_UNIT and _other_angles_fit_as_well(trial, changed)


def _other_angles_fit_as_well(trial: Trial, changed: Sample) -> bool:
    """Changing the unit narrows or widens the spread of angles, which can help even random ones."""
    boxes = trial.side_of(changed).boxes
    angles = BoxFrames.of(boxes).angles

    def ious_at(other_angles: Floats | float) -> Floats:
        return trial.with_boxes(changed, rotate_boxes(boxes, other_angles - angles)).best_ious

    if trial.form == "degrees" and 1.02 * ious_at(0.0).sum() > changed.best_ious.sum():
        return True
    # Each box's angle must beat the mirrored angle of another box: nearly always, or at 3 sigma.
    gains = changed.best_ious - ious_at(-np.roll(angles, len(angles) // 2))
    return bool(gains.sum() <= min(0.8 * abs(gains).sum(), 3 * np.sqrt(gains @ gains)))


def _scatter_detections(sample: Sample) -> Sample:
    """Move each detection so that it leaves its old position, each in a different direction."""
    boxes = sample.detections.boxes
    frame, directions = BoxFrames.of(boxes), np.exp(2.4j * np.arange(len(boxes)))
    return sample.with_detections(move_boxes(boxes, (frame.widths + frame.heights) * directions))


def _offset_detections(sample: Sample, changed: Sample) -> Sample:
    """Move all detections by one offset, towards the objects that they match in `changed`."""
    rows, columns = changed.matches
    targets, centres = centres_of(sample.objects.boxes), centres_of(sample.detections.boxes)
    offsets = np.full(len(centres), (targets[columns] - centres[rows]).mean())
    return sample.with_detections(move_boxes(sample.detections.boxes, offsets))


def _test_class_order(sample: Sample, inputs: Inputs, truth: Detections) -> list[Finding]:
    """Test whether the boxes are right but the classes are numbered differently.

    A shift by one is tried first. Any other order gives a finding whose trial has no form.
    """
    rows, columns = _best_scoring_pairs(sample)
    if not len(rows):
        return []
    detected, true = sample.detections.labels, sample.objects.labels
    confusion = Counter(zip(detected[rows].tolist(), true[columns].tolist(), strict=True))
    renaming = _best_renaming(confusion)
    renamed = np.array([renaming.get(code, -1) for code in detected.tolist()])
    best = sample.best_ious_with_labels(renamed, true)

    shifts = []
    for trial, new_detected, new_true in _class_shifts(sample, inputs, truth):
        ious = sample.best_ious_with_labels(new_detected, new_true)
        if (
            _is_significant(sample, ious, fitted=1)
            and count_matches(ious) >= NEARLY_ALL * count_matches(best)
            and _classes_agree(new_detected[rows], new_true[columns])
        ):
            shifts.append(Finding.of(trial, sample, ious, MATCH_IOU))
    if shifts:
        return shifts

    advice = (
        f"Check the order of the classes in {option('classes')}, and the number of the first "
        f"class in {option('first_class_id')}."
    )
    changed = [pair for pair in renaming.items() if pair[0] != pair[1]]
    boxes_overlap = 2 * len(rows) >= sample.max_true_positives
    hardly_agree = boxes_overlap and 10 * count_matches(sample.best_ious) < len(rows)
    if (
        # A weak detector may well confuse two classes, so at least three must be mixed up.
        (hardly_agree or sum(confusion[pair] > 1 for pair in changed) > 2)
        and _is_significant(sample, best, fitted=len(changed))
        and _classes_agree(renamed[rows], true[columns], fitted=len(renaming))
    ):
        given, right = (quote(inputs.classes[code]) for code in changed[0])
        advice = f"Most often, an object of the class {right} is detected as {given}. {advice}"
        return [Finding.of(Trial(CLASS_SHIFT, None), sample, best, MATCH_IOU, advice)]
    # There is too little evidence for a finding. Warn anyway, unless the classes look like random
    # guesses, which give the objects of one class a different class each time.
    if hardly_agree and (len(rows) < _FEW_PAIRS or 2 * _count_repeats(confusion) > len(rows)):
        warn(
            "the detections overlap the ground truth well, but almost never have the same class. "
            f"{advice}"
        )
    return []


def _best_scoring_pairs(sample: Sample) -> tuple[Indices, Indices]:
    """For each object, the highest-scoring detection of any class that matches it."""
    is_match, unmatched = sample.pairs.iou > MATCH_IOU, len(sample.detections.rows)
    firsts = np.full(len(sample.objects.rows), unmatched)
    np.minimum.at(firsts, sample.pairs.b[is_match], sample.pairs.a[is_match])
    return firsts[firsts != unmatched], np.flatnonzero(firsts != unmatched)


def _best_renaming(confusion: Counter[tuple[int, int]]) -> dict[int, int]:
    """A one-to-one map from detected classes to true classes, chosen greedily by count."""
    renaming: dict[int, int] = {}
    for (given, right), _ in confusion.most_common():
        if given not in renaming and right not in renaming.values():
            renaming[given] = right
    return renaming


def _count_repeats(confusion: Counter[tuple[int, int]]) -> int:
    """How many objects, after the first of each class, got that class's most common prediction."""
    largest = {right: count for (_, right), count in reversed(confusion.most_common())}
    return sum(largest.values()) - len(largest)


def _class_shifts(
    sample: Sample, inputs: Inputs, truth: Detections
) -> Iterator[tuple[Trial, Indices, Indices]]:
    """Each shift that `--undo` can make, with the detections' and the objects' classes after it."""

    def shift(table: Detections, trial: Trial, known: UndoContext) -> Indices:
        labels = undo_convention_errors(table, [trial.step], known).labels
        return labels.as_text().with_names_first(inputs.truth.labels.table).codes

    detections = inputs.detections[sample.detections.rows]
    objects = inputs.truth[sample.objects.rows]
    for trial in (Trial(CLASS_SHIFT, step, side) for side in (False, True) for step in (1, -1)):
        try:
            if trial.in_truth:
                yield (
                    trial,
                    detections.labels.codes,
                    shift(objects, trial, UndoContext(inputs.listed)),
                )
            else:
                known = UndoContext(inputs.listed, truth)
                yield trial, shift(detections, trial, known), objects.labels.codes
        except ObbError:  # These classes have no order, so they cannot be shifted.
            continue


def _classes_agree(detected: Indices, true: Indices, fitted: int = 0) -> bool:
    """Whether nearly all agree, or far more than by chance: Cohen's kappa is above 0.5."""
    observed = (np.count_nonzero(detected == true) - fitted) / max(len(detected) - fitted, 1)
    counts = Counter(true.tolist())
    by_chance = sum(counts[code] for code in detected.tolist()) / len(detected) ** 2
    return bool(observed >= NEARLY_ALL or 2 * observed > 1 + by_chance)


class Messages(FrozenStruct, frozen=True):
    """Writes a warning for each finding, with its evidence and the option that undoes it."""

    truth_undo: Sequence[str]
    undo: Sequence[str]
    """The steps that the user has already passed to these two options."""
    run: str | None
    """The name of the detector, if it is one of several."""

    def suspicions(self, findings: Sequence[Finding]) -> list[Suspicion]:
        """One suspicion for each cause, the most likely first."""
        best_gain = max((finding.gain for finding in findings), default=0)
        by_cause: dict[str, list[Finding]] = {}
        # Gains within 2% of the best count as equal, so the simpler error stays first.
        for finding in sorted(findings, key=lambda finding: -min(finding.gain, 0.98 * best_gain)):
            if finding.gain >= NEARLY_ALL * best_gain or finding.gain == best_gain:
                by_cause.setdefault(finding.trial.error.name, []).append(finding)
        return [
            Suspicion(
                cause=cause,
                hits_before=first.before,
                hits_after=first.after,
                message=self._message(first, _trial_on_other_side(first.trial, others)),
            )
            for cause, (first, *others) in by_cause.items()
        ]

    def _message(self, finding: Finding, other: Trial | None) -> str:
        trial = finding.trial
        sentences = [
            f"{self._side(trial)} look as if {_describe_error(trial)} ({trial.error.name}).",
            f"In a sample of {plural(finding.objects, 'object')}, correcting this raises the "
            f"number of true positives at IoU {finding.threshold:g} from {finding.before:,} to "
            f"{finding.after:,}.",
        ]
        # No sentence ends with a flag, so that the user does not copy a full stop with it.
        if trial.form is not None:
            remedy = self._remedy(trial)
            sentences.append(f"{remedy[0].upper()}{remedy[1:]} to undo it.")
        if other:
            sentences.append(
                f"If the error is in {self._side(other)}, {self._remedy(other)} instead."
            )
        return " ".join([*sentences, finding.advice]).strip()

    def _side(self, trial: Trial) -> str:
        if trial.in_truth:
            return "the ground truth's boxes"
        return f"{self.run}'s detections" if self.run else "the detections"

    def _remedy(self, trial: Trial) -> str:
        keyword, steps = ("truth_undo", self.truth_undo) if trial.in_truth else ("undo", self.undo)
        if self.run and not trial.in_truth:  # The option would apply to every run.
            tool = cli_or_python(command_line="obbtool convert", python="obbtool.read")
            return f"put {self.run} through `{tool}` with {option(keyword, trial.step)}"
        is_repeated = trial.error.is_own_inverse and trial.step in steps[-1:]
        steps = steps[:-1] if is_repeated else [*steps, trial.step]
        return f"pass {option(keyword, ','.join(steps))}" if steps else f"drop {option(keyword)}"


def _trial_on_other_side(trial: Trial, others: Sequence[Finding]) -> Trial | None:
    """The trial that would have the same effect if the other table had the error."""
    if trial.error.is_own_inverse:
        return trial.replace(in_truth=not trial.in_truth)
    if trial.error is SCALE and not trial.form.method:
        return Trial(SCALE, Resizing("", 1 / trial.form.x, 1 / trial.form.y), in_truth=True)
    return next((other.trial for other in others if other.trial.in_truth != trial.in_truth), None)


def _describe_error(trial: Trial) -> str:
    form = trial.form
    if trial.error is CLASS_SHIFT:
        return _SHIFTED[form]
    if trial.error is not SCALE:
        return trial.error.forms[form].fault
    if form.method:
        return f"their images were {_RESIZED[form.method]} {form.x:g}x{form.y:g}"
    axes = "" if form.x == form.y else f" in x and {form.y:g} in y"
    return f"their images were resized by {form.x:g}{axes}"
