"""Breakdowns of an mAP: by size, aspect ratio and angle, by kind of error, and by confusion."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from obbtool.analysis.mistakes import MISTAKES, WRONG_TEXT, Mistakes
from obbtool.analysis.operating_point import OperatingPoint, best_f1, best_overall_point
from obbtool.arrays import Floats, Indices
from obbtool.backends.host import take_free_pairs
from obbtool.boxes.angles import in_range, turned_to
from obbtool.errors import warn
from obbtool.evaluation.matching import Verdict
from obbtool.evaluation.protocol import TEN_THRESHOLDS
from obbtool.evaluation.verdicts import Matches, rematched
from obbtool.geo.measuring import IN_AN_IMAGE, ON_THE_GROUND, Units, in_true_shape, long_side_first
from obbtool.geo.placing import with_systems
from obbtool.joining.coordinates import coordinate_systems
from obbtool.joining.pixel_rules import PixelRule
from obbtool.ops.overlap.pairs import select

SIZE_STEPS, ASPECT_STEPS, ANGLE_STEP = (16, 32, 96), (1.5, 3, 6), 30
NEARLY_SQUARE = 1.1
"""Up to this aspect ratio, an object looks the same after a quarter turn."""
_BY_SIZE = PixelRule("AP by size")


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

    def to_dict(self) -> dict[str, Any]:
        matches = self.matches
        classes = zip(
            matches.inputs.classes,
            matches.state.by_class,
            matches.state.objects.tolist(),
            strict=True,
        )
        points = {
            name: best_f1(matches.verdicts[0, own], matches.state.scores[own], n)
            for name, own, n in classes
            if n
        }
        errors = {
            name: {"count": self.mistakes.count(kind), "cost": self.mistakes.cost(kind)}
            for kind, name in enumerate(MISTAKES)
            if kind != WRONG_TEXT or matches.protocol.pair_filter
        }
        return {
            **headline(matches),
            "best_f1": self.point._asdict()
            | {"classes": {k: p._asdict() for k, p in points.items()}},
            "errors": errors,
            "capped": int(matches.capped.sum()),
            **self._breakdowns(),
            "angle_error": self._angle_error(),
            "confusion": self._confusion(),
        }

    @np.errstate(all="ignore")
    def _breakdowns(self) -> dict[str, Any]:
        def ranges(steps: tuple[float, ...], first: int) -> list[str]:
            return [*(f"{a:g}-{b:g}" for a, b in pairwise((first, *steps))), f"{steps[-1]:g}+"]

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
            **({} if units is IN_AN_IMAGE else {"units": units._asdict()}),
            "by_size": {} if fault else self._by(ranges(SIZE_STEPS, 0), *sizes),
            "by_aspect": self._by(ranges(ASPECT_STEPS, 1), *aspects),
            "by_orientation": self._by(list(map(str, range(0, 180, ANGLE_STEP))), *steps),
        }

    def _by(self, names: list[str], own: Any, objects: Any) -> dict[str, Any]:
        """Recall and mAP per bin. A true positive goes in its object's bin, an FP in its own."""
        matches, figures = self.matches, {}
        is_hit, ranges = matches.verdicts[0] == Verdict.TRUE_POSITIVE, own.copy()
        ranges[is_hit] = objects[matches.matched[is_hit]]
        for number, name in enumerate(names):
            truths = matches.count((objects == number) & ~matches.ignored)
            verdicts = np.where(ranges == number, matches.verdicts[0], np.int8(Verdict.IGNORED))
            if total := int(truths.sum()):
                ap = (
                    float(np.nanmean(matches.aps(verdicts, truths)))
                    if matches.inputs.scored
                    else None
                )
                recall = int(np.sum(verdicts == Verdict.TRUE_POSITIVE)) / total
                figures[name] = {"truths": total, "map": ap, "recall": recall}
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

    def _confusion(self) -> list[dict[str, Any]]:
        """The non-zero cells of the confusion matrix, at the best-F1 score threshold.

        A class of None is the background.
        """
        matches, kept = self.matches, self.kept
        verdicts, classes = matches.verdicts[0, :kept], matches.inputs.truth.labels.codes
        objects: Indices = np.where(verdicts == Verdict.TRUE_POSITIVE, matches.matched[:kept], -1)
        is_free = ~matches.ignored
        is_free[objects[objects >= 0]] = False
        strays = self.mistakes.strays
        strays = select(strays, (strays.a < kept) & is_free[strays.b])
        strays = select(strays, take_free_pairs(strays, kept, len(is_free)))
        objects[strays.a], is_free[strays.b] = strays.b, False

        counts = verdicts != Verdict.IGNORED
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
    each = zip(ten.state.by_class, ten.state.objects.tolist(), strict=True)
    aps = [ten.state.aps(rows, n) if n else [0.0] * len(TEN_THRESHOLDS) for rows, n in each]
    maps = np.array(aps)[ten.averaged].mean(axis=0)
    hits = (ten.verdicts == Verdict.TRUE_POSITIVE).mean(axis=0)
    recalls = np.bincount(ten.state.labels, hits, len(ten.state.objects)) / np.maximum(
        ten.state.objects, 1
    )
    figures = (
        maps[0],
        maps[TEN_THRESHOLDS.index(0.75)],
        np.mean(maps),
        recalls[
            (ten.state.objects > 0) & (ten.averaged | ten.state.is_attempted(ten.state.tally))
        ].mean(),
    )
    return dict(zip(keys, map(float, figures), strict=True))
