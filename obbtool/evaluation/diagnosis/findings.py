"""Judge the slips that move boxes. Each must convince, and beat every other explanation."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from obbtool.core.arrays import Floats, Indices
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, quoted, warn
from obbtool.evaluation.diagnosis.sample import HIT, Sample
from obbtool.evaluation.diagnosis.scale import refined
from obbtool.evaluation.diagnosis.trials import AS_GOOD, Finding, Trial, hits, is_convincing
from obbtool.evaluation.inputs import Inputs
from obbtool.io import undo
from obbtool.io.undo import (
    ANGLE_UNIT,
    CLASS_SHIFT,
    CORNER_FOR_CENTRE,
    SCALE,
    XY_SWAPPED,
    Known,
    undone,
)

# JOINED from evaluation.diagnosis.classes: Judge whether boxes that lie right have their classes
# in another order.


_FEW_PAIRS = 10


def class_findings(sample: Sample, inputs: Inputs, truth: Detections) -> list[Finding]:
    """A shift on either side; failing that, any other order, as a trial without a form."""
    rows, columns = _best_scoring_pairs(sample)
    if not len(rows):
        return []
    found, wanted = sample.found.labels, sample.objects.labels
    confusion = Counter(zip(found[rows].tolist(), wanted[columns].tolist(), strict=True))
    renaming = _best_renaming(confusion)
    renamed = np.array([renaming.get(code, -1) for code in found.tolist()])
    best = sample.fits_under(renamed, wanted)

    shifts = [
        Finding.of(trial, sample, after, HIT)
        for trial, own, other in _shifted(sample, inputs, truth)
        if is_convincing(sample, after := sample.fits_under(own, other), fitted=1)
        and hits(after) >= AS_GOOD * hits(best)
        and _agree(own[rows], other[columns])
    ]
    if shifts:
        return shifts

    advice = f"Check how classes are numbered: {option('classes')}, {option('first_class_id')}."
    changed = [pair for pair in renaming.items() if pair[0] != pair[1]]
    hardly_agree = 10 * hits(sample.fits) < len(rows) and 2 * len(rows) >= sample.possible_hits
    if (
        # A weak detector may well take one class for another.
        (hardly_agree or sum(confusion[pair] > 1 for pair in changed) > 2)
        and is_convincing(sample, best, fitted=len(changed))
        and _agree(renamed[rows], wanted[columns], fitted=len(renaming))
    ):
        given, right = (quoted(inputs.classes[code]) for code in changed[0])
        advice = f"Most often, {right} is called {given}. {advice}"
        return [Finding.of(Trial(CLASS_SHIFT, None), sample, best, HIT, advice)]
    # Too little to accuse anyone of. Guesses hardly ever agree either, but they differ each time.
    if hardly_agree and (len(rows) < _FEW_PAIRS or 2 * _consistent(confusion) > len(rows)):
        warn(f"the boxes overlap well, but their classes hardly ever agree. {advice}")
    return []


def _best_scoring_pairs(sample: Sample) -> tuple[Indices, Indices]:
    """For each object, the best detection of any class that hits it."""
    is_hit = sample.pairs.iou > HIT
    firsts = np.full(len(sample.objects.rows), none := len(sample.found.rows))
    np.minimum.at(firsts, sample.pairs.b[is_hit], sample.pairs.a[is_hit])
    return firsts[firsts != none], np.flatnonzero(firsts != none)


def _best_renaming(confusion: Counter[tuple[int, int]]) -> dict[int, int]:
    """One to one, the commonest pair first."""
    renaming: dict[int, int] = {}
    for (given, right), _ in confusion.most_common():
        if given not in renaming and right not in renaming.values():
            renaming[given] = right
    return renaming


def _consistent(confusion: Counter[tuple[int, int]]) -> int:
    """How many objects are called what an earlier one of their class was, at best."""
    commonest = {right: count for (_, right), count in reversed(confusion.most_common())}
    return sum(commonest.values()) - len(commonest)


def _shifted(
    sample: Sample, inputs: Inputs, truth: Detections
) -> Iterator[tuple[Trial, Indices, Indices]]:
    """Each shift that `--undo` could make, with the classes that the two sides would then have."""

    def codes(table: Detections, trial: Trial, known: Known) -> Indices:
        labels = undone(table, [trial.step], known).labels
        return labels.as_text().listing(inputs.truth.labels.table).codes

    found, objects = inputs.detections[sample.found.rows], inputs.truth[sample.objects.rows]
    for trial in (Trial(CLASS_SHIFT, step, side) for side in (False, True) for step in (1, -1)):
        try:
            if trial.in_truth:
                yield trial, found.labels.codes, codes(objects, trial, Known(inputs.listed))
            else:
                yield trial, codes(found, trial, Known(inputs.listed, truth)), objects.labels.codes
        except ObbError:  # These classes have no order to be shifted along.
            continue


def _agree(found: Indices, wanted: Indices, fitted: int = 0) -> bool:
    """Whether nearly all do, or far more than by chance: Cohen's kappa is above a half."""
    observed = (np.count_nonzero(found == wanted) - fitted) / max(len(found) - fitted, 1)
    counts = Counter(wanted.tolist())
    by_chance = sum(counts[code] for code in found.tolist()) / len(found) ** 2
    return bool(observed >= AS_GOOD or 2 * observed > 1 + by_chance)


# JOINED from evaluation.diagnosis.findings: Judge the slips that move boxes. Each must convince,
# and beat every other explanation.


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
    angles = undo.Frame.of(boxes).angles

    def fits_at(others: Floats | float) -> Floats:
        return trial.with_boxes(tried, undo.turned(boxes, others - angles)).fits

    if trial.form == "degrees" and 1.02 * fits_at(0.0).sum() > tried.fits.sum():
        return True
    # Beside another box's angle, mirrored, its own must win nearly always, or at three sigma.
    gains = tried.fits - fits_at(-np.roll(angles, len(angles) // 2))
    return bool(gains.sum() <= min(0.8 * abs(gains).sum(), 3 * np.sqrt(gains @ gains)))


def _displaced(sample: Sample) -> Sample:
    """Each detection moved off its place, in any direction."""
    boxes = sample.found.boxes
    frame, directions = undo.Frame.of(boxes), np.exp(2.4j * np.arange(len(boxes)))
    return sample.with_found(undo.moved(boxes, (frame.widths + frame.heights) * directions))


def _aligned(sample: Sample, tried: Sample) -> Sample:
    """All detections moved alike, towards the objects that they meet in the trial."""
    rows, columns = tried.matches
    wanted, found = undo.centres_of(sample.objects.boxes), undo.centres_of(sample.found.boxes)
    steps = np.full(len(found), (wanted[columns] - found[rows]).mean())
    return sample.with_found(undo.moved(sample.found.boxes, steps))
