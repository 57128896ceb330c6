"""A table of every detection and every missed object, each with its verdict."""

from dataclasses import replace

import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Indices, Values
from obbtool.core.detections import Detections
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import UNMATCHED, Verdict
from obbtool.evaluation.mistakes import CAPPED, MISTAKES, NEAR_MISSES, NO_MISTAKE, Mistakes


def verdict_table(mistakes: Mistakes) -> Detections:
    """The detections in the order read, then the objects that were not found."""
    matches, inputs = mistakes.matches, mistakes.matches.inputs
    is_true = matches.verdicts[0] == Verdict.TRUE_POSITIVE
    words = np.where(is_true, "hit", "ignored").astype(object)
    words[matches.capped] = "capped"
    is_false = mistakes.kinds != NO_MISTAKE
    words[is_false] = np.array(MISTAKES, object)[mistakes.kinds[is_false]]
    objects = mistakes.partners
    ious = np.where(objects == UNMATCHED, np.array(None), mistakes.overlaps)

    rank = np.argsort(matches.ranking)
    judged = {"verdict": words[rank], "iou": ious[rank], **_identity(inputs, objects[rank])}

    missed = np.flatnonzero(~matches.is_found & ~matches.ignored)
    causes, nearest_ious = (
        np.full(len(inputs.truth), UNSET, object),
        np.full(len(inputs.truth), None),
    )
    claims = mistakes.claims(*NEAR_MISSES)
    causes[objects[claims]], nearest_ious[objects[claims]] = words[claims], ious[claims]
    is_capped = mistakes.causes == CAPPED
    causes[is_capped], nearest_ious[is_capped] = MISTAKES[CAPPED], None
    explained = {
        "verdict": np.full(len(missed), "missed", object),
        "iou": nearest_ious[missed],
        **_identity(inputs, missed),
        "cause": causes[missed],
    }
    not_found = replace(inputs.truth[missed], scores=None)
    return Detections.concatenate([_with(inputs.detections, judged), _with(not_found, explained)])


def _identity(inputs: Inputs, objects: Indices) -> dict[str, Values]:
    """Each object's row in the ground truth as it was given, and its class."""
    rows = np.arange(len(inputs.truth)) if inputs.truth_rows is None else inputs.truth_rows
    # UNMATCHED is -1, and so picks the None at the end.
    columns = {"truth": rows.astype(object), "truth_label": np.asarray(inputs.truth.labels)}
    return {key: np.append(column, np.array(None))[objects] for key, column in columns.items()}


def _with(table: Detections, columns: dict[str, Values]) -> Detections:
    """Add columns to a table. An existing column with the same name is renamed `source_NAME`."""
    own = {
        f"source_{key}" if key in columns else key: column
        for key, column in table.extra_columns.items()
    }
    return replace(table, extra_columns={**own, **columns})
