"""pycocotools' rules: crowds, ranges of size, the order of ties, and its twelve figures."""

from math import inf
from typing import Any

import numpy as np

from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.boxes import HBOX
from obbtool.core.coordinates import PixelRule
from obbtool.core.errors import counted
from obbtool.evaluation.candidates import Candidates
from obbtool.evaluation.curves import AVERAGES, hits_by_class
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import LAST_BEST_FREE, Verdict
from obbtool.evaluation.protocol import (
    PLACES,
    TEN_THRESHOLDS,
    IgnoreRule,
    MaxDetections,
    Protocol,
    Table,
)
from obbtool.evaluation.state import EvaluationState, Tally
from obbtool.io.tables.keys import (
    CROWD_KEY,
    IGNORE_KEY,
    flagged,
    image_ids,
    outlines_with_a_bbox,
    stated_measures,
    with_bboxes,
)
from obbtool.ops.measures import IOF, TIE
from obbtool.ops.pairs import joined

NO_OBJECTS = -1.0
"""pycocotools' figure for a range or a threshold that has nothing to average."""
_CAPS = (1, 10, 100)
_BY_SIZE = PixelRule("AP by size")


def outlines_to_replace(inputs: Inputs) -> Indices:
    """If all the detections are upright: the objects that were read as some other shape."""
    are_upright = len(inputs.detections) and inputs.detections.geometry.kinds() == {HBOX}
    return outlines_with_a_bbox(inputs.truth) if are_upright else np.empty(0, np.int64)


def _prepared(inputs: Inputs) -> Inputs:
    if len(rows := outlines_to_replace(inputs)):
        inputs = inputs.replace(truth=with_bboxes(inputs.truth, rows))
    if inputs.image_order is not None:
        return inputs
    names = inputs.truth.images.table
    if not (ids := list(image_ids(inputs.truth, names[: inputs.images]).values())):
        return inputs
    order = np.array(ids)
    if order.dtype != np.int64:
        order = np.unique(order.astype(str), return_inverse=True)[1]
    # Images that the ground truth does not list come last.
    return inputs.replace(image_order=np.pad(order, (0, len(names) - len(ids)), "maximum"))


class DifficultAndCrowds(IgnoreRule, frozen=True):
    """A difficult object is ignored. Any number of detections may lie within a crowd."""

    def apply(self, candidates: Candidates) -> int:
        truth = candidates.inputs.truth
        is_crowd = flagged(truth, CROWD_KEY)
        is_disregarded = flagged(truth, IGNORE_KEY) & ~is_crowd
        candidates.ignored_objects |= (truth.difficult & ~is_disregarded) | is_crowd
        candidates.removed_objects |= is_crowd
        if is_crowd.any():
            candidates.set_regions(joined(candidates.pairs(is_crowd, IOF, 0, only_best=True)))
        return int(is_disregarded.sum())

    def settings(self) -> dict[str, Any]:
        return {"ignores_difficult": True}

    def description(self) -> str:
        return "difficult objects and crowds ignored"

    def warning(self, count: int) -> str:
        return (
            f"counts {counted(count, 'object')} marked `ignore`, as pycocotools does. To leave one "
            "out, mark it `iscrowd` or `difficult`."
        )


class SizeRange(IgnoreRule, frozen=True):
    """An object of another area is ignored, and so is such a detection if it matches nothing."""

    least: float
    most: float

    def apply(self, candidates: Candidates) -> int:
        truth = candidates.inputs.truth
        is_skipped = bool(_BY_SIZE.fault(truth)) or _BY_SIZE.is_skipped_on(truth)
        stated = stated_measures(truth).areas
        areas = np.where(np.isnan(stated), candidates.objects.boxes.area(), stated)
        candidates.ignored_objects |= self._lacks(areas) | is_skipped
        candidates.excused_detections |= self._lacks(candidates.found.boxes.area())[
            candidates.ranking
        ]
        return 0

    def _lacks(self, areas: Floats) -> Flags:
        """Both bounds are included, even where the sides were rounded on the way to corners."""
        return (areas < self.least * (1 - TIE)) | (areas > self.most * (1 + TIE))


SIZES = {"s": SizeRange(0, 32**2), "m": SizeRange(32**2, 96**2), "l": SizeRange(96**2, inf)}


def _twelve_figures(state: EvaluationState) -> dict[str, Any]:
    """All None without scores."""

    def averaged(values: Floats) -> float | None:
        return None if not state.scored else float(values.mean()) if values.size else NO_OBJECTS

    def aps(tally: Tally) -> Floats:
        every = state.aps if tally is state.tally else state.aps_of(tally)
        return every.T[tally.objects > 0]

    def recalls(tally: Tally, cap: float = inf) -> Floats:
        rows = np.flatnonzero((tally.verdicts == Verdict.TRUE_POSITIVE.value).any(axis=0))
        rows, has_objects = rows[places[rows] < cap], tally.objects > 0
        hits = hits_by_class(tally.verdicts[:, rows], state.labels[rows], len(state.classes))
        return np.asarray(hits.mean(axis=0)[has_objects] / tally.objects[has_objects])

    thresholds, places = np.array(state.protocol.thresholds), state.tally.columns[PLACES]
    whole = aps(state.tally)
    return {
        "AP": averaged(whole),
        **{f"AP{percent}": averaged(whole[:, thresholds == percent / 100]) for percent in (50, 75)},
        **{f"AP{size}": averaged(aps(state.parts[size])) for size in SIZES},
        **{f"AR{cap}": averaged(recalls(state.tally, cap)) for cap in _CAPS},
        **{f"AR{size}": averaged(recalls(state.parts[size])) for size in SIZES},
    }


COCO = Protocol(
    name="coco",
    prepare=_prepared,
    ignore=(DifficultAndCrowds(), MaxDetections(100)),
    thresholds=TEN_THRESHOLDS,
    equality_passes=True,
    matcher=LAST_BEST_FREE,
    average=AVERAGES["101point"],
    table=Table("coco", _twelve_figures, subsets=SIZES),
)
