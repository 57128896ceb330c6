"""The details of an evaluation: score thresholds, calibration, AP by size and angle, and confusion.

`Details.to_dict` gives `details` in the metrics JSON, and `detail_tables` lays that out.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from obbtool.backends.host import take_free_pairs
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.boxes import RBOX, to_angle_range
from obbtool.core.coordinates import NeedsPixels, coordinate_systems
from obbtool.core.errors import warn
from obbtool.evaluation.matching import Verdict, Verdicts
from obbtool.evaluation.mistakes import MISTAKES, Mistakes
from obbtool.evaluation.operating_point import (
    OperatingPoint,
    at_precision,
    at_recall,
    best_f1,
    best_overall_point,
)
from obbtool.evaluation.protocol import TEN_THRESHOLDS
from obbtool.evaluation.state import EvaluationState
from obbtool.evaluation.verdicts import Matches, rematch
from obbtool.io.maps.measuring import (
    IN_AN_IMAGE,
    ON_THE_GROUND,
    Units,
    in_true_shape,
    long_side_first,
)
from obbtool.io.maps.placing import with_systems
from obbtool.ops.pairs import select

_SIZE_STEPS = (16, 32, 96)
_ASPECT_STEPS = (1.5, 3, 6)
_ANGLE_STEP = 30
_NEARLY_SQUARE = 1.1
"""Up to this aspect ratio, an object looks the same after a rotation by 90 degrees."""
_BY_SIZE = NeedsPixels("AP by size")
_SCORE_BINS = 10
SCORE_BIN_NAMES = [f"{n / _SCORE_BINS:g}-{(n + 1) / _SCORE_BINS:g}" for n in range(_SCORE_BINS)]


class Goals(NamedTuple):
    """The precision and the recall for which score thresholds are found."""

    precision: float = 0.9
    recall: float = 0.9


class Ranges(NamedTuple):
    """The range of size, aspect ratio or angle that each box is in.

    A true positive is put in the range of its object.
    """

    names: list[str]
    detections: Indices
    objects: Indices


class Confusion(NamedTuple):
    """The pairs behind the confusion matrix, among the detections above the best-F1 threshold."""

    objects: Indices
    """The object of any class that each of those detections matches, or -1."""
    is_unmatched: Mask
    """The objects that are not ignored, and that none of those detections matches."""


@dataclass(frozen=True)
class Details:
    """The detailed analysis of an evaluation, at its first IoU threshold by default."""

    mistakes: Mistakes
    kept: int
    """How many detections score above the threshold with the best F1."""

    @classmethod
    def of(cls, mistakes: Mistakes) -> Self:
        return cls(mistakes, best_overall_point(mistakes.matches)[1])

    @property
    def matches(self) -> Matches:
        return self.mistakes.matches

    @cached_property
    def _rboxes_and_units(self) -> tuple[Floats, Floats, Units]:
        """The detections and objects as rboxes whose sides can be compared, and their units."""
        inputs = self.matches.inputs
        truth, units = in_true_shape(inputs.truth)
        if units is ON_THE_GROUND:
            # Both tables are on one map, even if only the ground truth names its system.
            detections = inputs.detections
            if not coordinate_systems(detections):
                crs = next(iter(coordinate_systems(inputs.truth)), None)
                detections = with_systems(detections, crs)
            rboxes = long_side_first(in_true_shape(detections)[0])
            return rboxes[self.matches.ranking], long_side_first(truth), units
        rboxes, objects = (
            to_angle_range(boxes.rectangles(), "le90") for boxes in self.matches.shapes
        )
        return rboxes[self.matches.ranking], objects, units

    @property
    def rboxes(self) -> tuple[Floats, Floats]:
        """The detections (by rank) and the ground truth as rboxes, with the long side as width."""
        return self._rboxes_and_units[:2]

    def to_dict(self, goals: Goals) -> dict[str, Any]:
        matches, mistakes, units = self.matches, self.mistakes, self._rboxes_and_units[2]
        errors = {
            MISTAKES[kind]: {"count": mistakes.count(kind), "cost": mistakes.cost(kind)}
            for kind in mistakes.possible
        }
        precision_points = self._operating_points(partial(at_precision, goals.precision))
        recall_points = self._operating_points(partial(at_recall, goals.recall))
        return {
            **standard_metrics(matches),
            "best_f1": self._operating_points(best_f1),
            "at_precision": {"wanted": goals.precision} | precision_points,
            "at_recall": {"wanted": goals.recall} | recall_points,
            "calibration": _calibration(matches.state),
            "errors": errors,
            "cost_in": "map" if matches.inputs.scored else "f1",
            "capped": int(matches.capped.sum()),
            **({} if units is IN_AN_IMAGE else {"units": units._asdict()}),
            "by_size": {},  # Stays empty if the boxes are not in pixels or metres.
            **{f"by_{key}": self._by_range(ranges) for key, ranges in self.ranges.items()},
            "angle_error": self._angle_error(),
            "confusion": self._confusion_cells(),
        }

    def _operating_points(
        self, choose: Callable[[Verdicts, Floats, int], OperatingPoint | None]
    ) -> dict[str, Any]:
        """An operating point for all the classes together, and one for each."""
        state = self.matches.state

        def point(rows: Indices | slice, truths: int) -> dict[str, Any]:
            chosen = choose(state.verdicts[0, rows], state.scores[rows], truths)
            return chosen._asdict() if chosen else dict.fromkeys(OperatingPoint._fields)

        per_class = zip(state.classes, state.by_class, state.objects.tolist(), strict=True)
        classes = {name: point(rows, truths) for name, rows, truths in per_class if truths}
        return point(slice(None), int(state.objects.sum())) | {"classes": classes}

    @cached_property
    @np.errstate(all="ignore")
    def ranges(self) -> dict[str, Ranges]:
        """The ranges of the boxes by "size", "aspect" and "orientation"."""
        is_tp = self.matches.verdicts[0] == Verdict.TRUE_POSITIVE

        def range_names(steps: tuple[float, ...], first: int) -> list[str]:
            return [*(f"{a:g}-{b:g}" for a, b in pairwise((first, *steps))), f"{steps[-1]:g}+"]

        def make_ranges(names: list[str], detections: Any, objects: Any) -> Ranges:
            detections[is_tp] = objects[self.matches.matched[is_tp]]
            return Ranges(names, detections.astype(np.int64), objects.astype(np.int64))

        sizes = (np.digitize(np.sqrt(b[:, 2] * b[:, 3]), _SIZE_STEPS) for b in self.rboxes)
        aspects = (np.digitize(b[:, 2] / b[:, 3], _ASPECT_STEPS) for b in self.rboxes)
        steps = (
            np.floor(np.degrees(b[:, 4]) / _ANGLE_STEP + 0.5) % (180 // _ANGLE_STEP)
            for b in self.rboxes
        )
        truth = self.matches.inputs.truth
        units = self._rboxes_and_units[2]
        problem = None if units is ON_THE_GROUND else _BY_SIZE.error_message(truth)
        if problem and not truth.geometry.is_3d:
            warn(
                f"AP by size is left out. {problem} Aspect ratios and angles are right only if x "
                "and y have the same scale."
            )
        return {
            **({} if problem else {"size": make_ranges(range_names(_SIZE_STEPS, 0), *sizes)}),
            "aspect": make_ranges(range_names(_ASPECT_STEPS, 1), *aspects),
            "orientation": make_ranges(list(map(str, range(0, 180, _ANGLE_STEP))), *steps),
        }

    def _by_range(self, ranges: Ranges) -> dict[str, Any]:
        """For each range: recall, mAP, the number of classes, and the rarest class's count."""
        matches, metrics = self.matches, {}
        for number, name in enumerate(ranges.names):
            truths = matches.count((ranges.objects == number) & ~matches.ignored)
            if not (total := int(truths.sum())):
                continue
            is_within, scored = ranges.detections == number, matches.inputs.scored
            verdicts = np.where(is_within, matches.verdicts[0], np.int8(Verdict.IGNORED))
            metrics[name] = {
                "truths": total,
                "map": float(np.nanmean(matches.aps(verdicts, truths))) if scored else None,
                "recall": int(np.sum(verdicts == Verdict.TRUE_POSITIVE)) / total,
                "classes": int(np.count_nonzero(truths)),
                "fewest": int(truths[truths > 0].min()),
            }
        return metrics

    def _angle_error(self) -> dict[str, Any] | None:
        """Statistics of the angle between each true positive and its object, in degrees."""
        tp = np.flatnonzero(self.matches.verdicts[0] == Verdict.TRUE_POSITIVE)
        if not len(tp):
            return None
        objects = self.rboxes[1][self.matches.matched[tp]]
        degrees = np.degrees(
            np.abs(RBOX.align_to(objects, self.rboxes[0][tp])[:, 4] - objects[:, 4])
        )
        is_square = objects[:, 2] <= _NEARLY_SQUARE * objects[:, 3]
        degrees = np.where(is_square, np.minimum(degrees, 90 - degrees), degrees)
        median, p95 = np.quantile(degrees, [0.5, 0.95]).tolist()
        return {"pairs": len(tp), "mean": float(degrees.mean()), "median": median, "p95": p95}

    @cached_property
    def confusion(self) -> Confusion:
        matches, kept = self.matches, self.kept
        verdicts = matches.verdicts[0, :kept]
        objects: Indices = np.where(verdicts == Verdict.TRUE_POSITIVE, matches.matched[:kept], -1)
        is_unmatched = ~matches.ignored
        is_unmatched[objects[objects >= 0]] = False
        pairs = self.mistakes.other_class_pairs
        pairs = select(pairs, (pairs.a < kept) & is_unmatched[pairs.b])
        pairs = select(pairs, take_free_pairs(pairs, kept, len(is_unmatched)))
        objects[pairs.a], is_unmatched[pairs.b] = pairs.b, False
        return Confusion(objects, is_unmatched)

    def _confusion_cells(self) -> list[dict[str, Any]]:
        """The confusion matrix's cells that are not zero. A class of None stands for no match."""
        matches, kept, (objects, is_unmatched) = self.matches, self.kept, self.confusion
        classes = matches.inputs.truth.labels.codes
        is_counted = matches.verdicts[0, :kept] != Verdict.IGNORED
        truths = np.append(classes, -1)[objects[is_counted]].tolist()
        cells = Counter(zip(truths, matches.state.labels[:kept][is_counted].tolist(), strict=True))
        cells.update((code, -1) for code in classes[is_unmatched].tolist())
        names = [*matches.inputs.classes, None]
        return [
            {"truth": names[truth], "detected": names[detected], "count": count}
            for (truth, detected), count in sorted(cells.items())
        ]


def standard_metrics(matches: Matches) -> dict[str, float | None]:
    """mAP50, mAP75, mAP50:95 and average recall, with the protocol's other rules unchanged."""
    matches = rematch(matches, TEN_THRESHOLDS)
    state = matches.state
    if not (state.scored and state.objects.any() and matches.classes_in_mean.any()):
        return dict.fromkeys(("map50", "map75", "map50_95", "average_recall"))
    maps = np.nan_to_num(state.aps.T)[matches.classes_in_mean].mean(axis=0)
    recalls = state.true_positives.mean(axis=0) / np.maximum(state.objects, 1)
    return {
        "map50": float(maps[0]),
        "map75": float(maps[TEN_THRESHOLDS.index(0.75)]),
        "map50_95": float(np.mean(maps)),
        "average_recall": float(recalls[state.objects > 0].mean()),
    }


def score_bins(scores: Floats) -> Indices:
    """The calibration bin of each score. A bin includes its upper end, as in Guo et al. (2017).

    >>> score_bins(np.array([0, 0.1, 0.3, 0.31, 1], np.float32)).tolist()
    [0, 0, 2, 3, 9]
    """
    return np.searchsorted((np.arange(1, _SCORE_BINS) / _SCORE_BINS).astype(scores.dtype), scores)


def _calibration(state: EvaluationState) -> dict[str, Any] | None:
    """The expected calibration error, and its bins. None unless there are scores from 0 to 1.

    A detector is calibrated if, for example, 80% of the detections that score 0.8 are right.
    """
    is_counted = state.verdicts[0] != Verdict.IGNORED
    scores, is_tp = state.scores[is_counted], state.verdicts[0, is_counted] == Verdict.TRUE_POSITIVE
    if not (state.scored and len(scores) and 0 <= scores.min() <= scores.max() <= 1):
        return None
    bins = score_bins(scores)
    sizes, score_sums, tps = (
        np.bincount(bins, weights, _SCORE_BINS) for weights in (None, scores, is_tp)
    )
    rows = zip(SCORE_BIN_NAMES, sizes.tolist(), score_sums.tolist(), tps.tolist(), strict=True)
    return {
        "ece": float(np.abs(score_sums - tps).sum() / len(scores)),
        "bins": {
            name: {"detections": size, "score": score_sum / size, "precision": tp / size}
            for name, size, score_sum, tp in rows
            if size
        },
    }
