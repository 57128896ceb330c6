"""Judge the slips that move boxes. Each must convince, and beat every other explanation."""

from collections.abc import Iterator, Sequence

import numpy as np

from obbtool.core.arrays import Floats
from obbtool.core.errors import option
from obbtool.evaluation.diagnosis.evidence import hits, is_convincing
from obbtool.evaluation.diagnosis.sample import Sample
from obbtool.evaluation.diagnosis.scale import refined
from obbtool.evaluation.diagnosis.trials import Finding, Trial
from obbtool.io import poses
from obbtool.io.undo import ANGLE_UNIT, CORNER_FOR_CENTRE, SCALE, XY_SWAPPED


def box_findings(
    sample: Sample, trials: Sequence[Trial], levels: Sequence[float]
) -> Iterator[Finding]:
    for trial in trials:
        if trial.slip is SCALE:
            trial = trial.replace(form=refined(trial.form, sample, trial.on(sample)))
        finding = _judged(sample, trial, levels)
        if not finding and trial.slip.is_own_inverse:
            # Undone on the sound side, it also turns thin boxes across their errors of position.
            finding = _judged(sample, trial.replace(in_truth=True), levels)
        if finding:
            yield finding


def _judged(sample: Sample, trial: Trial, levels: Sequence[float]) -> Finding | None:
    tried, fitted = trial.on(sample), 2 if trial.slip is SCALE else 0
    level = next((own for own in levels if is_convincing(sample, tried.fits, own, fitted)), None)
    if level is None or _has_another_explanation(sample, trial, tried, level):
        return None
    advice = ""
    if trial.slip is SCALE and 2 * hits(tried.fits) < sample.possible_hits and None in sample.sizes:
        advice = f"If each image has its own factor, {option('images')} lets that be found."
    return Finding.of(trial, sample, tried.fits, level, advice)


def _has_another_explanation(sample: Sample, trial: Trial, tried: Sample, level: float) -> bool:
    # In a crowd, a box hits something wherever it lies.
    if hits(tried.fits, level) < 2 * hits(_displaced(tried).fits, level):
        return True
    # Among objects that lie close together, a plain offset passes for a scale.
    if trial.slip is SCALE:
        return hits(_aligned(sample, tried).fits, level) >= hits(tried.fits, level)
    # Among objects of one size it is the same as a corner, so here the offset must do better.
    if trial.slip in (CORNER_FOR_CENTRE, XY_SWAPPED):
        return bool(_aligned(sample, tried).fits.sum() > 1.1 * tried.fits.sum())
    return trial.slip is ANGLE_UNIT and _other_angles_would_do(trial, tried)


def _other_angles_would_do(trial: Trial, tried: Sample) -> bool:
    """Another unit narrows or widens the spread of angles, which may suit even meaningless ones."""
    boxes = trial.side_of(tried).boxes
    angles = poses.Frame.of(boxes).angles

    def fits_at(others: Floats | float) -> Floats:
        return trial.with_boxes(tried, poses.turned(boxes, others - angles)).fits

    if trial.form == "degrees" and 1.02 * fits_at(0.0).sum() > tried.fits.sum():
        return True
    # Beside another box's angle, mirrored, its own must win nearly always, or at three sigma.
    gains = tried.fits - fits_at(-np.roll(angles, len(angles) // 2))
    return bool(gains.sum() <= min(0.8 * abs(gains).sum(), 3 * np.sqrt(gains @ gains)))


def _displaced(sample: Sample) -> Sample:
    """Each detection moved off its place, in any direction."""
    boxes = sample.found.boxes
    frame, directions = poses.Frame.of(boxes), np.exp(2.4j * np.arange(len(boxes)))
    return sample.with_found(poses.moved(boxes, (frame.widths + frame.heights) * directions))


def _aligned(sample: Sample, tried: Sample) -> Sample:
    """All detections moved alike, towards the objects that they meet in the trial."""
    rows, columns = tried.matches
    wanted, found = poses.centres_of(sample.objects.boxes), poses.centres_of(sample.found.boxes)
    steps = np.full(len(found), (wanted[columns] - found[rows]).mean())
    return sample.with_found(poses.moved(sample.found.boxes, steps))
