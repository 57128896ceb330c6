"""Try every slip on a small sample. Only one that shows promise is judged, on a larger.

The modules that judge and word a finding are imported only then, to keep the usual run cheap.
"""

from collections.abc import Sequence

from obbtool.core.detections import Detections
from obbtool.evaluation.diagnosis.sample import HIT, LARGE, SMALL, Sample
from obbtool.evaluation.diagnosis.scale import likely_resizings
from obbtool.evaluation.diagnosis.trials import BOX_TRIALS, Finding, Trial, shows_promise
from obbtool.evaluation.inputs import Inputs
from obbtool.io.undo import SCALE

_FEW_DETECTIONS = 48
_TIGHTEST_HIT = 0.75


def find_slips(inputs: Inputs, thresholds: Sequence[float], truth: Detections) -> list[Finding]:
    """What would raise the hits by enough. `truth` is as it was read, before joining."""
    levels = sorted({HIT, min(max(HIT, *thresholds), _TIGHTEST_HIT)})
    sample = Sample.of(inputs, SMALL)
    is_final = len(sample.objects.rows) == len(inputs.truth)
    if not is_final and len(sample.found.rows) < _FEW_DETECTIONS:
        sample, is_final = Sample.of(inputs, LARGE), True
    if not len(sample.found.rows):
        return []

    def is_promising(trial: Trial) -> bool:
        after = trial.on(sample).fits
        return any(shows_promise(sample.fits, after, level) for level in levels)

    scales = (Trial(SCALE, resizing) for resizing in likely_resizings(sample))
    trials = list(filter(is_promising, (*BOX_TRIALS, *scales)))
    # Even one box can show that classes are numbered otherwise.
    doubts_classes = shows_promise(sample.fits, sample.fits_of_any_class) or not sample.fits.any()
    if not is_final and (trials or doubts_classes):
        sample = Sample.of(inputs, LARGE)

    findings: list[Finding] = []
    if trials:
        from obbtool.evaluation.diagnosis.findings import box_findings

        findings += box_findings(sample, trials, levels)
    if doubts_classes:
        from obbtool.evaluation.diagnosis.findings import class_findings

        findings += class_findings(sample, inputs, truth)
    return findings
