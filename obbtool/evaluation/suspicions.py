"""Name the mistaken convention behind a low score, by trying to undo each usual slip on a sample.

Every slip is tried on a small sample. Only one that shows promise is tried on a larger, and judged.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from obbtool.arrays import Floats, Indices
from obbtool.boxes import poses
from obbtool.boxes.column import BoxColumn
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, option, warn, worded
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.metrics import LEAST_GAIN, Suspicion
from obbtool.evaluation.protocols import Protocol
from obbtool.evaluation.sample import Sample
from obbtool.evaluation.scale_estimate import likely_resizings
from obbtool.joining.resizing import Resizing
from obbtool.joining.slips import CLASS_SHIFT, SCALE, SLIPS, Known, Slip, parsed, spelt

_SMALL, _LARGE = 160, 1024
"""The objects in each sample."""
_FEW_DETECTIONS = 48
_HIT, _TIGHT_HIT = 0.5, 0.75
_AS_GOOD = 0.9
"""A slip that gains less than this share of what the likeliest does is only a symptom of that."""


class _Trial(NamedTuple):
    slip: Slip
    form: Any
    in_truth: bool = False

    @property
    def step(self) -> str:
        return spelt(self.slip, self.form)


class _Finding(NamedTuple):
    trial: _Trial
    level: float
    """The IoU at which the hits rose enough."""
    before: int
    after: int
    gain: float
    """The rise in the objects' IoUs, added up."""


def find_suspicions(
    inputs: Inputs,
    protocol: Protocol,
    truth: Detections,
    given: tuple[Sequence[str], Sequence[str]],
    run: str | None,
) -> list[Suspicion]:
    """The likeliest first. `truth` is as it was read, and `given` is what each side has undone."""
    known = Known(inputs.listed, truth)
    levels = [_HIT, _TIGHT_HIT] if max(protocol.thresholds) >= _TIGHT_HIT else [_HIT]
    sample = small = Sample.of(inputs.truth, inputs.detections, _SMALL)
    is_whole = len(small.objects) == len(inputs.truth)
    if not is_whole and len(small.found) < _FEW_DETECTIONS:
        sample, is_whole = Sample.of(inputs.truth, inputs.detections, _LARGE), True
    if not len(sample.found):
        return []

    before = sample.best_overlaps()
    trials = [
        trial
        for trial in _trials(sample)
        if _shows_promise(before, _tried(sample, trial, known).best_overlaps(), levels)
    ]
    if trials and not is_whole:
        sample = Sample.of(inputs.truth, inputs.detections, _LARGE)
        before = sample.best_overlaps()
        if any(trial.slip is SCALE for trial in trials):  # More boxes give a better estimate.
            trials = [trial for trial in trials if trial.slip is not SCALE] + _scales(sample)
    findings = [own for trial in trials if (own := _judged(sample, trial, known, before, levels))]
    if not findings:
        return _mixed_up_classes(sample, before, run)

    # Rounded, so that of two that do equally well, the plainer comes first.
    most = max(own.gain for own in findings)
    findings.sort(key=lambda own: -min(own.gain / most, 0.98))
    by_cause: dict[str, list[_Finding]] = {}
    for own in findings:
        if own.gain >= _AS_GOOD * most:
            by_cause.setdefault(own.trial.slip.name, []).append(own)
    return [
        Suspicion(cause=cause, message=_message(own, sample, given, run))
        for cause, own in by_cause.items()
    ]


def _trials(sample: Sample) -> Iterator[_Trial]:
    """A slip that undoes itself, a scale or a shift looks the same from either side."""
    for slip in SLIPS.values():
        if slip is CLASS_SHIFT and len(sample.objects.labels.table) < 2:
            continue
        for form in slip.forms:
            yield _Trial(slip, form)
            if not (slip.is_own_inverse or slip is CLASS_SHIFT):
                yield _Trial(slip, form, in_truth=True)
    yield from _scales(sample)


def _scales(sample: Sample) -> list[_Trial]:
    return [_Trial(SCALE, resizing) for resizing in likely_resizings(sample)]


def _tried(sample: Sample, trial: _Trial, known: Known) -> Sample:
    """The sample as `--undo` would leave it."""
    slip, parameter = parsed(trial.step)
    if trial.in_truth:
        return Sample(slip.undo(sample.objects, parameter, Known()), sample.found)
    if slip is not CLASS_SHIFT:
        return Sample(sample.objects, slip.undo(sample.found, parameter, Known()))
    try:
        found = slip.undo(sample.found, parameter, known)
    except ObbError:  # These classes cannot be shifted that way.
        return sample
    labels = found.labels.as_text().listing(sample.objects.labels.table)
    return Sample(sample.objects, replace(found, labels=labels))


def _hits(overlaps: Floats, level: float = _HIT) -> int:
    return int(np.count_nonzero(overlaps > level))


def _shows_promise(before: Floats, after: Floats, levels: Sequence[float]) -> bool:
    return any(_hits(after, level) >= 1.08 * _hits(before, level) + 2 for level in levels)


def _judged(
    sample: Sample, trial: _Trial, known: Known, before: Floats, levels: Sequence[float]
) -> _Finding | None:
    """The finding, if undoing the slip raises the hits enough, and for no other reason."""
    tried = _tried(sample, trial, known)
    after = tried.best_overlaps()
    # A scale was fitted to these very boxes, and would make any two of them hits.
    free = 2 if trial.slip is SCALE else 0
    for level in levels:
        if _is_convincing(before, after, level, sample.possible_hits, free):
            break
    else:
        return None
    if trial.slip is CLASS_SHIFT:
        if _hits(after) < _AS_GOOD * _hits(sample.best_overlaps(any_class=True)):
            return None
    elif _hits(after, level) < 2 * _hits(_displaced(tried).best_overlaps(), level):
        return None
    if trial.slip is SCALE and _hits(_aligned(sample, tried).best_overlaps()) >= _hits(after):
        return None
    gain = float(after.sum() - before.sum())
    return _Finding(trial, level, _hits(before, level), _hits(after, level), gain)


def _is_convincing(before: Floats, after: Floats, level: float, possible: int, free: int) -> bool:
    """Whether the hits rise by enough, and by more than luck would give a weak detector."""
    was, now = before > level, after > level
    gained, lost = np.count_nonzero(now & ~was) - free, np.count_nonzero(was & ~now)
    if gained <= lost or now.sum() < (1 + LEAST_GAIN) * was.sum():
        return False
    # By luck, an object is as likely to be lost as gained: this is McNemar's test, at four sigma.
    if (gained - lost) ** 2 >= 16 * (gained + lost):
        return True
    # That takes 16 objects. Fewer will do if much of what was missed leaps to a close fit.
    leaps = np.count_nonzero(now & ~was & (after > 0.7) & (after > before + 0.25)) - free
    return bool(leaps - 2 * lost >= max(3, 2 + (possible - was.sum()) / 3))


def _with_moved_detections(sample: Sample, steps: poses.Points) -> Sample:
    geometry = BoxColumn(poses.moved(sample.found.shapes, steps))
    return Sample(sample.objects, replace(sample.found, geometry=geometry))


def _displaced(sample: Sample) -> Sample:
    """Each detection moved off its place, in any direction. In a crowd it hits something anyway."""
    frame = poses.Frame.of(sample.found.shapes)
    directions = np.exp(2.4j * np.arange(len(sample.found)))
    return _with_moved_detections(sample, (frame.widths + frame.heights) * directions)


def _aligned(sample: Sample, scaled: Sample) -> Sample:
    """All detections moved alike. Among objects close together, an offset passes for a scale."""
    rows, columns, _ = scaled.pairs()
    wanted, found = (poses.centres_of(side.shapes) for side in sample)
    return _with_moved_detections(
        sample, np.full(len(found), (wanted[columns] - found[rows]).mean())
    )


def _mixed_up_classes(sample: Sample, before: Floats, run: str | None) -> list[Suspicion]:
    """Classes in an order that no shift explains. A few boxes earn a warning, but no suspicion."""
    if len(sample.objects.labels.table) < 2 or 10 * _hits(before) >= sample.possible_hits:
        return []
    after = sample.best_overlaps(any_class=True)
    if 10 * _hits(before) >= _hits(after) or 2 * _hits(after) < sample.possible_hits:
        return []
    whose = f"{run}'s" if run else "the"
    message = (
        f"{whose} boxes overlap well, but their classes hardly ever agree: on a sample of "
        f"{counted(len(before), 'object')}, ignoring classes raises the hits from "
        f"{_hits(before):,} to {_hits(after):,}. Check how classes are numbered: "
        f"{option('classes')}, {option('first_class_id')}."
    )
    # Guessing among many classes hardly ever agrees either, but it has no pattern.
    pairs = sample.pairs(any_class=True)
    rows, columns = pairs.a[pairs.iou > _HIT], pairs.b[pairs.iou > _HIT]
    if _is_convincing(before, after, _HIT, sample.possible_hits, 0) and _is_one_to_one(
        sample.found.labels.codes[rows], sample.objects.labels.codes[columns]
    ):
        return [Suspicion(cause=CLASS_SHIFT.name, message=message)]
    warn(message)
    return []


def _is_one_to_one(found: Indices, wanted: Indices) -> bool:
    """Whether renaming the classes would make most of these pairs agree, beyond one of each."""
    pairs = Counter(zip(found.tolist(), wanted.tolist(), strict=True))
    renaming: dict[int, int] = {}
    for (own, right), _ in pairs.most_common():
        if own not in renaming and right not in renaming.values():
            renaming[own] = right
    return 3 * sum(pairs[pair] - 1 for pair in renaming.items()) > 2 * (len(found) - len(renaming))


def _message(
    findings: Sequence[_Finding],
    sample: Sample,
    given: tuple[Sequence[str], Sequence[str]],
    run: str | None,
) -> str:
    """The first of one cause's findings, and the remedy for the other side if there is one."""
    (trial, level, before, after, _), slip = findings[0], findings[0].trial.slip
    other = next((own.trial for own in findings if own.trial.in_truth != trial.in_truth), None)
    if slip.is_own_inverse:
        other = trial._replace(in_truth=True)
    elif slip is SCALE and not trial.form.method:
        other = _Trial(SCALE, Resizing("", 1 / trial.form.x, 1 / trial.form.y), in_truth=True)

    def remedy(trial: _Trial) -> str:
        keyword = "truth_undo" if trial.in_truth else "undo"
        if run and not trial.in_truth:  # The option would apply to every run.
            tool = worded(command_line="obbtool convert", python="obbtool.read")
            return f"put {run} through `{tool}` with {option(keyword, trial.step)}"
        steps = list(given[0 if trial.in_truth else 1])
        if not steps:
            return f"pass {option(keyword, trial.step)}"
        steps = (
            steps[:-1] if slip.is_own_inverse and steps[-1] == trial.step else [*steps, trial.step]
        )
        return f"pass {option(keyword, ','.join(steps))}" if steps else f"drop {option(keyword)}"

    sides = {
        False: f"{run}'s detections" if run else "the detections",
        True: "the ground truth's boxes",
    }
    fault = _fault_of(trial.form) if slip is SCALE else slip.forms[trial.form]
    text = (
        f"{sides[trial.in_truth]} look as if {fault} ({slip.name}). On a sample of "
        f"{counted(len(sample.objects), 'object')}, undoing that raises the hits at IoU {level:g} "
        f"from {before:,} to {after:,}. To undo it, {remedy(trial)}."
    )
    if other:
        text += f" If the fault lies with {sides[other.in_truth]} instead, {remedy(other)}."
    if slip is SCALE and 2 * after < sample.possible_hits and not sample.objects.image_table.sizes:
        text += f" If each image has its own factor, {option('images')} lets that be found."
    return text


def _fault_of(resizing: Resizing) -> str:
    if not resizing.method:
        axes = "" if resizing.x == resizing.y else f" in x and {resizing.y:g} in y"
        return f"their images were resized by {resizing.x:g}{axes}"
    how = {"fit": "resized to fit", "letterbox": "letterboxed to", "stretch": "stretched to"}
    return f"their images were {how[resizing.method]} {resizing.x:g}x{resizing.y:g}"
