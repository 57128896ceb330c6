"""The warning of a mistaken convention, which `evaluate`, `compare` and `tune` share."""

import numpy as np

from obbtool.core.errors import warn
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import Verdict
from obbtool.evaluation.metrics import LEAST_GAIN, Suspicion
from obbtool.evaluation.scoring import Scoring
from obbtool.evaluation.state import EvaluationState


def diagnose(
    scoring: Scoring,
    inputs: Inputs,
    state: EvaluationState | None = None,
    run: str | None = None,
) -> list[Suspicion]:
    """Warn of each suspicion, and return them.

    A `state` can show that there is no need to look. `run` names one of several detectors.
    """
    if not (len(inputs.truth) and len(inputs.detections)) or (state and _leaves_no_room(state)):
        return []
    from obbtool.evaluation.diagnosis.search import find_slips

    if not (findings := find_slips(inputs, scoring.protocol.thresholds, scoring.truth)):
        return []
    from obbtool.evaluation.diagnosis.wording import Wording

    wording = Wording(scoring.truth_options.undo or (), scoring.options.undo or (), run)
    suspicions = wording.suspicions(findings)
    for suspicion in suspicions:
        warn(suspicion["message"])
    return suspicions


def _leaves_no_room(state: EvaluationState) -> bool:
    """Whether too few objects or detections are left over for the hits to rise by enough."""
    hits = min(np.count_nonzero(row == Verdict.TRUE_POSITIVE) for row in state.verdicts)
    return bool((1 + LEAST_GAIN) * hits > min(state.objects.sum(), len(state.labels)))
