"""Rank the findings, and word each with its figures and its remedy."""

from collections.abc import Sequence

from obbtool.core.errors import counted, option, worded
from obbtool.core.values import Value
from obbtool.evaluation.diagnosis.trials import AS_GOOD, Finding, Trial
from obbtool.evaluation.metrics import Suspicion
from obbtool.io.undo import CLASS_SHIFT, SCALE, Resizing

_RESIZED = {"fit": "resized to fit", "letterbox": "letterboxed to", "stretch": "stretched to"}
_SHIFTED = {
    1: "each has the class after its own",
    -1: "each has the class before its own",
    None: "their classes are in another order",
}


class Wording(Value, frozen=True):
    truth_undo: Sequence[str]
    undo: Sequence[str]
    """What each side has undone already."""
    run: str | None
    """The name of the detector, if it is one of several."""

    def suspicions(self, findings: Sequence[Finding]) -> list[Suspicion]:
        """One for each cause, the likeliest first."""
        most = max(own.gain for own in findings)
        by_cause: dict[str, list[Finding]] = {}
        # Capped, so that of two that do equally well, the plainer comes first.
        for own in sorted(findings, key=lambda own: -min(own.gain, 0.98 * most)):
            if own.gain >= AS_GOOD * most or own.gain == most:
                by_cause.setdefault(own.trial.slip.name, []).append(own)
        return [
            Suspicion(
                cause=cause,
                hits_before=first.before,
                hits_after=first.after,
                message=self._message(first, _from_other_side(first.trial, others)),
            )
            for cause, (first, *others) in by_cause.items()
        ]

    def _message(self, finding: Finding, other: Trial | None) -> str:
        trial = finding.trial
        sentences = [
            f"{self._side(trial)} look as if {_fault(trial)} ({trial.slip.name}).",
            f"On a sample of {counted(finding.objects, 'object')}, undoing that raises the hits at "
            f"IoU {finding.level:g} from {finding.before:,} to {finding.after:,}.",
        ]
        if (
            trial.form is not None
        ):  # Words follow each flag, so that no full stop is copied with it.
            remedy = self._remedy(trial)
            sentences.append(f"{remedy[0].upper()}{remedy[1:]} to undo it.")
        if other:
            sentences.append(f"If {self._side(other)} are at fault, {self._remedy(other)} instead.")
        return " ".join([*sentences, finding.advice]).strip()

    def _side(self, trial: Trial) -> str:
        if trial.in_truth:
            return "the ground truth's boxes"
        return f"{self.run}'s detections" if self.run else "the detections"

    def _remedy(self, trial: Trial) -> str:
        keyword, steps = ("truth_undo", self.truth_undo) if trial.in_truth else ("undo", self.undo)
        if self.run and not trial.in_truth:  # The option would apply to every run.
            tool = worded(command_line="obbtool convert", python="obbtool.read")
            return f"put {self.run} through `{tool}` with {option(keyword, trial.step)}"
        is_repeated = trial.slip.is_own_inverse and trial.step in steps[-1:]
        steps = steps[:-1] if is_repeated else [*steps, trial.step]
        return f"pass {option(keyword, ','.join(steps))}" if steps else f"drop {option(keyword)}"


def _from_other_side(trial: Trial, others: Sequence[Finding]) -> Trial | None:
    if trial.slip.is_own_inverse:
        return trial.replace(in_truth=not trial.in_truth)
    if trial.slip is SCALE and not trial.form.method:
        return Trial(SCALE, Resizing("", 1 / trial.form.x, 1 / trial.form.y), in_truth=True)
    return next((own.trial for own in others if own.trial.in_truth != trial.in_truth), None)


def _fault(trial: Trial) -> str:
    form = trial.form
    if trial.slip is CLASS_SHIFT:
        return _SHIFTED[form]
    if trial.slip is not SCALE:
        return trial.slip.forms[form].fault
    if form.method:
        return f"their images were {_RESIZED[form.method]} {form.x:g}x{form.y:g}"
    axes = "" if form.x == form.y else f" in x and {form.y:g} in y"
    return f"their images were resized by {form.x:g}{axes}"
