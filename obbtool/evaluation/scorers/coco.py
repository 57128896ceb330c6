"""The `coco` protocol: pycocotools' rules for crowds, object sizes and ties, and its 12 metrics."""

from math import inf
from typing import Any

import numpy as np

from obbtool.backends.host import true_positives_by_class
from obbtool.core.arrays import Floats, Mask
from obbtool.core.coordinates import NeedsPixels
from obbtool.core.errors import plural
from obbtool.evaluation.candidates import Candidates
from obbtool.evaluation.curves import AVERAGES
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import LAST_BEST_FREE
from obbtool.evaluation.protocol import (
    RANK_IN_GROUP,
    TEN_THRESHOLDS,
    IgnoreRule,
    MaxDetections,
    Protocol,
    Table,
)
from obbtool.evaluation.state import EvaluationState, Tally
from obbtool.io.tables.coco_annotations import (
    has_annotations,
    image_ids,
    stated_areas_and_bboxes,
)
from obbtool.io.tables.keys import COCO_CROWD_KEY, COCO_IGNORE_KEY, has_flag
from obbtool.ops.measures import IOF, TIE
from obbtool.ops.pairs import concatenate_pairs

NOTHING_TO_AVERAGE = -1.0
"""What pycocotools reports for a size range or a threshold that has no objects."""
RECALL_LIMITS = (1, 10, 100)
_BY_SIZE = NeedsPixels("AP by size")


def _prepare(inputs: Inputs) -> Inputs:
    """Break tied scores by image id."""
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
    """Difficult objects are ignored, and so is any number of detections inside a crowd."""

    def apply(self, candidates: Candidates) -> int:
        truth = candidates.inputs.truth
        is_crowd = has_flag(truth, COCO_CROWD_KEY)
        has_ignore_flag = has_flag(truth, COCO_IGNORE_KEY) & ~is_crowd
        candidates.ignored_objects |= (truth.difficult & ~has_ignore_flag) | is_crowd
        candidates.removed_objects |= is_crowd
        if is_crowd.any():
            candidates.set_regions(
                concatenate_pairs(candidates.pairs(is_crowd, IOF, 0, only_best=True))
            )
        return int(has_ignore_flag.sum())

    def settings(self) -> dict[str, Any]:
        return {"ignores_difficult": True}

    def description(self) -> str:
        return "difficult objects and crowds ignored"

    def warning(self, count: int) -> str:
        return (
            f"does not ignore {plural(count, 'object')} marked `ignore`, because pycocotools does "
            "not either. To leave an object out, mark it `iscrowd` or `difficult`."
        )


class SizeRange(IgnoreRule, frozen=True):
    """Ignores the objects, and the unmatched detections, whose area is outside this range."""

    min_area: float
    max_area: float

    def apply(self, candidates: Candidates) -> int:
        object_areas, detection_areas = candidates.computed(_areas)
        candidates.ignored_objects |= self._is_outside(object_areas) | np.isnan(object_areas)
        candidates.ignored_if_unmatched |= self._is_outside(detection_areas)
        return 0

    def _is_outside(self, areas: Floats) -> Mask:
        """Both bounds are inside the range, with a tolerance for rounding in the corners."""
        return (areas < self.min_area * (1 - TIE)) | (areas > self.max_area * (1 + TIE))


def _areas(candidates: Candidates) -> tuple[Floats, Floats]:
    """The areas of the objects, which are NaN unless they are in pixels, and of the detections."""
    truth = candidates.inputs.truth
    areas = stated_areas_and_bboxes(truth).areas
    areas = np.where(np.isnan(areas), candidates.objects.boxes.area(), areas)
    if _BY_SIZE.error_message(truth) or _BY_SIZE.should_skip(truth):
        areas[:] = np.nan
    return areas, candidates.detections.boxes.area()[candidates.ranking]


_SIZES = {"s": SizeRange(0, 32**2), "m": SizeRange(32**2, 96**2), "l": SizeRange(96**2, inf)}


def recalls_by_class(state: EvaluationState, tally: Tally, limit: float) -> Floats:
    """[thresholds, classes]: the recall with at most `limit` detections per image and class."""
    rows, classes = tally.verdicts.rows, len(state.classes)
    # The detections beyond the limit are counted in one more class.
    labels = np.where(state.tally.columns[RANK_IN_GROUP][rows] < limit, state.labels[rows], classes)
    tp = true_positives_by_class(tally.verdicts.columns, labels, classes + 1)[:, :classes]
    return np.where(tally.objects > 0, tp / tally.objects.clip(1), NOTHING_TO_AVERAGE)


def _coco_metrics(state: EvaluationState) -> dict[str, Any]:
    """The 12 metrics that pycocotools prints. All are None without scores."""

    def mean(values: Floats) -> float | None:
        return (
            None
            if not state.scored
            else float(values.mean())
            if values.size
            else NOTHING_TO_AVERAGE
        )

    def aps(tally: Tally) -> Floats:
        values = state.aps if tally is state.tally else state.aps_of(tally)
        return values.T[tally.objects > 0]

    def recalls(tally: Tally, limit: float = inf) -> Floats:
        return np.asarray(recalls_by_class(state, tally, limit).mean(axis=0)[tally.objects > 0])

    thresholds = np.array(state.protocol.thresholds)
    whole = aps(state.tally)
    return {
        "AP": mean(whole),
        **{f"AP{percent}": mean(whole[:, thresholds == percent / 100]) for percent in (50, 75)},
        **{f"AP{size}": mean(aps(state.parts[size])) for size in _SIZES},
        **{f"AR{limit}": mean(recalls(state.tally, limit)) for limit in RECALL_LIMITS},
        **{f"AR{size}": mean(recalls(state.parts[size])) for size in _SIZES},
    }


COCO = Protocol(
    name="coco",
    is_usual_for=has_annotations,
    prepare=_prepare,
    ignore=(DifficultAndCrowds(), MaxDetections(100)),
    thresholds=TEN_THRESHOLDS,
    equality_passes=True,
    matcher=LAST_BEST_FREE,
    average=AVERAGES["101point"],
    table=Table("coco", _coco_metrics, subsets=_SIZES),
)
