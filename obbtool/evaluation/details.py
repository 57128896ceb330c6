"""Breakdowns of an mAP: by size, aspect ratio and angle, by kind of error, and by confusion."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from obbtool.backends.host import take_free_pairs
from obbtool.core.angles import in_range, turned_to
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.coordinates import PixelRule, coordinate_systems
from obbtool.core.errors import warn
from obbtool.evaluation.curves import hits_by_class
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
from obbtool.evaluation.verdicts import Matches, rematched
from obbtool.io.maps.measuring import (
    IN_AN_IMAGE,
    ON_THE_GROUND,
    Units,
    in_true_shape,
    long_side_first,
)
from obbtool.io.maps.placing import with_systems
from obbtool.ops.pairs import select

# JOINED from evaluation.calibration: Whether a score is a probability: of the detections that
# score 0.8, are 80% true positives?


BINS = 10
NAMES = [f"{step / BINS:g}-{(step + 1) / BINS:g}" for step in range(BINS)]


def score_bins(scores: Floats) -> Indices:
    """Each bin includes its upper end, as in Guo et al. (2017).

    >>> score_bins(np.array([0, 0.1, 0.3, 0.31, 1], np.float32)).tolist()
    [0, 0, 2, 3, 9]
    """
    return np.searchsorted((np.arange(1, BINS) / BINS).astype(scores.dtype), scores)


def calibration(state: EvaluationState) -> dict[str, Any] | None:
    """The expected calibration error, and its bins. None unless there are scores from 0 to 1."""
    counts = state.verdicts[0] != Verdict.IGNORED
    scores, is_hit = state.scores[counts], state.verdicts[0, counts] == Verdict.TRUE_POSITIVE
    if not (state.scored and len(scores) and 0 <= scores.min() <= scores.max() <= 1):
        return None
    bins = score_bins(scores)
    sizes, claimed, hits = (np.bincount(bins, own, BINS) for own in (None, scores, is_hit))
    each = zip(NAMES, sizes.tolist(), claimed.tolist(), hits.tolist(), strict=True)
    return {
        "ece": float(np.abs(claimed - hits).sum() / len(scores)),
        "bins": {
            name: {"detections": size, "score": total / size, "precision": found / size}
            for name, size, total, found in each
            if size
        },
    }


# JOINED from evaluation.details: Breakdowns of an mAP: by size, aspect ratio and angle, by kind of
# error, and by confusion.


SIZE_STEPS, ASPECT_STEPS, ANGLE_STEP = (16, 32, 96), (1.5, 3, 6), 30
NEARLY_SQUARE = 1.1
"""Up to this aspect ratio, an object looks the same after a quarter turn."""
_BY_SIZE = PixelRule("AP by size")
USUAL_GOAL = 0.9


class Goals(NamedTuple):
    """The precision, and the recall, to find a score threshold for."""

    precision: float = USUAL_GOAL
    recall: float = USUAL_GOAL


class Ranges(NamedTuple):
    """The range that each box lies in. A true positive takes that of its object."""

    names: list[str]
    detections: Indices
    objects: Indices


class Confusion(NamedTuple):
    """The pairs behind the confusion matrix, among the detections that the best F1 keeps."""

    objects: Indices
    """The object of any class that each kept detection fits, or -1."""
    is_unmatched: Flags
    """The objects that count, and that none of them fits."""


@dataclass(frozen=True)
class Details:
    """The detailed analysis of an evaluation, at its first IoU threshold unless stated."""

    matches: Matches
    mistakes: Mistakes
    point: OperatingPoint
    kept: int
    """How many detections score above the threshold of `point`."""

    @classmethod
    def of(cls, mistakes: Mistakes) -> Self:
        return cls(mistakes.matches, mistakes, *best_overall_point(mistakes.matches))

    @cached_property
    def _measured(self) -> tuple[Floats, Floats, Units]:
        inputs = self.matches.inputs
        truth, units = in_true_shape(inputs.truth)
        if units is ON_THE_GROUND:
            # The two sides share a map, even if only one of them names it.
            crs = next(iter(coordinate_systems(inputs.truth)), None)
            has_own = coordinate_systems(inputs.detections)
            found = in_true_shape(
                inputs.detections if has_own else with_systems(inputs.detections, crs)
            )[0]
            return long_side_first(found)[self.matches.ranking], long_side_first(truth), units
        own, objects = (in_range(boxes.rectangles(), "le90") for boxes in self.matches.shapes)
        return own[self.matches.ranking], objects, units

    @property
    def rboxes(self) -> tuple[Floats, Floats]:
        """The detections (by rank) and the ground truth as rboxes, with the long side as width."""
        return self._measured[:2]

    def to_dict(self, goals: Goals) -> dict[str, Any]:
        matches, mistakes, units = self.matches, self.mistakes, self._measured[2]
        errors = {
            MISTAKES[kind]: {"count": mistakes.count(kind), "cost": mistakes.cost(kind)}
            for kind in mistakes.possible
        }
        return {
            **headline(matches),
            "best_f1": self._points(best_f1),
            "at_precision": {"wanted": goals.precision}
            | self._points(partial(at_precision, goals.precision)),
            "at_recall": {"wanted": goals.recall} | self._points(partial(at_recall, goals.recall)),
            "calibration": calibration(matches.state),
            "errors": errors,
            "cost_in": "map" if matches.inputs.scored else "f1",
            "capped": int(matches.capped.sum()),
            **({} if units is IN_AN_IMAGE else {"units": units._asdict()}),
            "by_size": {},
            **{f"by_{key}": self._by(ranges) for key, ranges in self.ranges.items()},
            "angle_error": self._angle_error(),
            "confusion": self._cells(),
        }

    def _points(
        self, choose: Callable[[Verdicts, Floats, int], OperatingPoint | None]
    ) -> dict[str, Any]:
        """An operating point for all the classes together, and one for each."""
        state = self.matches.state

        def point(rows: Indices | slice, truths: int) -> dict[str, Any]:
            chosen = choose(state.verdicts[0, rows], state.scores[rows], truths)
            return chosen._asdict() if chosen else dict.fromkeys(OperatingPoint._fields)

        each = zip(state.classes, state.by_class, state.objects.tolist(), strict=True)
        classes = {name: point(rows, truths) for name, rows, truths in each if truths}
        return point(slice(None), int(state.objects.sum())) | {"classes": classes}

    @cached_property
    @np.errstate(all="ignore")
    def ranges(self) -> dict[str, Ranges]:
        is_hit = self.matches.verdicts[0] == Verdict.TRUE_POSITIVE

        def spans(steps: tuple[float, ...], first: int) -> list[str]:
            return [*(f"{a:g}-{b:g}" for a, b in pairwise((first, *steps))), f"{steps[-1]:g}+"]

        def binned(names: list[str], own: Any, objects: Any) -> Ranges:
            own[is_hit] = objects[self.matches.matched[is_hit]]
            return Ranges(names, own.astype(np.int64), objects.astype(np.int64))

        sizes = (np.digitize(np.sqrt(b[:, 2] * b[:, 3]), SIZE_STEPS) for b in self.rboxes)
        aspects = (np.digitize(b[:, 2] / b[:, 3], ASPECT_STEPS) for b in self.rboxes)
        steps = (
            np.floor(np.degrees(b[:, 4]) / ANGLE_STEP + 0.5) % (180 // ANGLE_STEP)
            for b in self.rboxes
        )
        truth = self.matches.inputs.truth
        units = self._measured[2]
        fault = None if units is ON_THE_GROUND else _BY_SIZE.fault(truth)
        if fault and not truth.geometry.is_3d:
            warn(
                "sizes are left out, and aspect ratios and angles are right only if x and y have "
                f"the same scale: {fault}"
            )
        return {
            **({} if fault else {"size": binned(spans(SIZE_STEPS, 0), *sizes)}),
            "aspect": binned(spans(ASPECT_STEPS, 1), *aspects),
            "orientation": binned(list(map(str, range(0, 180, ANGLE_STEP))), *steps),
        }

    def _by(self, ranges: Ranges) -> dict[str, Any]:
        """Recall and mAP in each range, with how many classes and objects that mean rests on."""
        matches, figures = self.matches, {}
        for number, name in enumerate(ranges.names):
            truths = matches.count((ranges.objects == number) & ~matches.ignored)
            if not (total := int(truths.sum())):
                continue
            is_within, scored = ranges.detections == number, matches.inputs.scored
            verdicts = np.where(is_within, matches.verdicts[0], np.int8(Verdict.IGNORED))
            figures[name] = {
                "truths": total,
                "map": float(np.nanmean(matches.aps(verdicts, truths))) if scored else None,
                "recall": int(np.sum(verdicts == Verdict.TRUE_POSITIVE)) / total,
                "classes": int(np.count_nonzero(truths)),
                "fewest": int(truths[truths > 0].min()),
            }
        return figures

    def _angle_error(self) -> dict[str, Any] | None:
        hits = np.flatnonzero(self.matches.verdicts[0] == Verdict.TRUE_POSITIVE)
        if not len(hits):
            return None
        objects = self.rboxes[1][self.matches.matched[hits]]
        degrees = np.degrees(np.abs(turned_to(objects, self.rboxes[0][hits])[:, 4] - objects[:, 4]))
        is_square = objects[:, 2] <= NEARLY_SQUARE * objects[:, 3]
        degrees = np.where(is_square, np.minimum(degrees, 90 - degrees), degrees)
        median, p95 = np.quantile(degrees, [0.5, 0.95]).tolist()
        return {"pairs": len(hits), "mean": float(degrees.mean()), "median": median, "p95": p95}

    @cached_property
    def confusion(self) -> Confusion:
        matches, kept = self.matches, self.kept
        verdicts = matches.verdicts[0, :kept]
        objects: Indices = np.where(verdicts == Verdict.TRUE_POSITIVE, matches.matched[:kept], -1)
        is_free = ~matches.ignored
        is_free[objects[objects >= 0]] = False
        strays = self.mistakes.strays
        strays = select(strays, (strays.a < kept) & is_free[strays.b])
        strays = select(strays, take_free_pairs(strays, kept, len(is_free)))
        objects[strays.a], is_free[strays.b] = strays.b, False
        return Confusion(objects, is_free)

    def _cells(self) -> list[dict[str, Any]]:
        """The confusion matrix's cells that are not zero. A class of None stands for no match."""
        matches, kept, (objects, is_free) = self.matches, self.kept, self.confusion
        classes = matches.inputs.truth.labels.codes
        counts = matches.verdicts[0, :kept] != Verdict.IGNORED
        truths = np.append(classes, -1)[objects[counts]].tolist()
        cells = Counter(zip(truths, matches.state.labels[:kept][counts].tolist(), strict=True))
        cells.update((code, -1) for code in classes[is_free].tolist())
        names = [*matches.inputs.classes, None]
        return [
            {"truth": names[truth], "detected": names[detected], "count": count}
            for (truth, detected), count in sorted(cells.items())
        ]


def headline(matches: Matches) -> dict[str, float | None]:
    """mAP50, mAP75, mAP50:95 and average recall, under the protocol's other rules."""
    keys = "map50", "map75", "map50_95", "average_recall"
    ten = rematched(matches, TEN_THRESHOLDS)
    if not (ten.inputs.scored and ten.state.objects.any() and ten.averaged.any()):
        return dict.fromkeys(keys)
    maps = np.nan_to_num(ten.state.aps.T)[ten.averaged].mean(axis=0)
    hits = hits_by_class(ten.verdicts, ten.state.labels, len(ten.state.objects))
    recalls = hits.mean(axis=0) / np.maximum(ten.state.objects, 1)
    figures = (
        maps[0],
        maps[TEN_THRESHOLDS.index(0.75)],
        np.mean(maps),
        recalls[
            (ten.state.objects > 0) & (ten.averaged | ten.state.is_attempted(ten.state.tally))
        ].mean(),
    )
    return dict(zip(keys, map(float, figures), strict=True))
