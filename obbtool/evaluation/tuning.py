"""The NMS and score thresholds that suit a detector: chosen on some images, tried on the rest."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from obbtool.backends import Backend
from obbtool.boxes import Flags, Floats, Indices
from obbtool.errors import ObbError, counted
from obbtool.evaluation.judgement import Judgement, Verdict, Verdicts, judge
from obbtool.evaluation.operating import OperatingPoint, best_f1
from obbtool.evaluation.protocols import Protocol
from obbtool.evaluation.result import mean
from obbtool.evaluation.sides import Sides
from obbtool.ops.nms import suppress
from obbtool.ops.suppression import scoring_above

GOALS = ("map", "f1")
SWEEP = (0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
FEWEST_OBJECTS = 20
"""A class with fewer to choose on takes the overall setting, since its own would be noise."""
SCHEMA_VERSION = 1


class Setting(NamedTuple):
    iou: float
    score_threshold: float | None = None


@dataclass(frozen=True)
class _Part:
    """Some of the images, with the verdicts that each NMS threshold leads to.

    A class is given by its code, and None stands for all classes together.
    """

    runs: dict[float, Judgement]
    images: Flags

    @cached_property
    def objects(self) -> Indices:
        run = next(iter(self.runs.values()))
        return run.count(self.images[run.sides.truth.images.codes] & ~run.ignored)

    @cached_property
    def classes(self) -> list[int]:
        """Those that the mAP is over."""
        return np.flatnonzero(self.objects * next(iter(self.runs.values())).averaged).tolist()

    def kept(self, code: int | None, setting: Setting) -> tuple[Verdicts, Floats]:
        run, least = self.runs[setting.iou], setting.score_threshold
        rows = np.arange(len(run.ranking)) if code is None else run.by_class[code]
        rows = rows[self.images[run.images[rows]]]
        rows = rows if least is None else rows[scoring_above(run.scores[rows], least)]
        return run.verdicts[:, rows], run.scores[rows]

    def ap(self, code: int | None, setting: Setting) -> float:
        if code is None:
            return fmean(self.ap(each, setting) for each in self.classes)
        run, truths = self.runs[setting.iou], int(self.objects[code])
        return fmean(run.ap(row, truths) for row in self.kept(code, setting)[0])

    def best_point(self, code: int | None, iou: float) -> OperatingPoint:
        verdicts, scores = self.kept(code, Setting(iou))
        truths = self.objects.sum() if code is None else self.objects[code]
        return best_f1(verdicts[0], scores, int(truths))

    def best_setting(self, code: int | None, goal: str, preferred: float) -> Setting:
        """Ties go to the threshold nearest to the preferred one."""

        def merit(iou: float) -> tuple[float, float]:
            figure = self.best_point(code, iou).f1 if goal == "f1" else self.ap(code, Setting(iou))
            return round(figure, 9), -abs(iou - preferred)

        iou = max(self.runs, key=merit)
        return Setting(iou, self.best_point(code, iou).score_threshold if goal == "f1" else None)

    def figures(self, overall: Setting, own: dict[int, Setting]) -> dict[str, float | None]:
        settings = [own.get(code, overall) for code in range(len(self.objects))]
        verdicts = np.concatenate([self.kept(*each)[0][0] for each in enumerate(settings)])
        hits, given = np.sum(verdicts == Verdict.HIT), np.sum(verdicts != Verdict.IGNORED)
        return {
            "map": mean(self.ap(code, settings[code]) for code in self.classes),
            "f1": float(2 * hits / (given + self.objects.sum() or 1)),
        }


def tune(
    sides: Sides,
    rules: Protocol,
    usual: float,
    *,
    goal: str,
    by_class: bool,
    holdout: float,
    seed: int,
    backend: Backend,
) -> dict[str, Any]:
    """`usual` is the NMS threshold to beat."""
    is_held, runs = _held_out(sides, holdout, seed), {}
    # Dropping low scores commutes with greedy NMS, so one run serves every score threshold.
    for iou in sorted({*SWEEP, usual}):
        kept = suppress(sides.detections, iou, backend=backend)
        runs[iou] = judge(replace(sides, detections=kept), rules, backend)
    choosing, held = _Part(runs, ~is_held), _Part(runs, is_held)
    if not choosing.classes:
        raise ObbError("the images to choose on have no objects that count. Try another --seed.")

    overall = choosing.best_setting(None, goal, usual)
    own = {
        code: choosing.best_setting(code, goal, overall.iou)
        for code in choosing.classes
        if by_class and choosing.objects[code] >= FEWEST_OBJECTS
    }

    def point(iou: float) -> dict[str, Any]:
        best, figure = choosing.best_point(None, iou), choosing.ap(None, Setting(iou))
        return {"iou": iou, "map": figure, "f1": best.f1, "score_threshold": best.score_threshold}

    def outcome(part: _Part) -> dict[str, Any]:
        before, after = part.figures(Setting(usual), {}), part.figures(overall, own)
        return {"images": int(part.images.sum()), "before": before, "after": after}

    classes = {sides.classes[code]: setting._asdict() for code, setting in own.items()}
    return {
        "schema_version": SCHEMA_VERSION,
        "protocol": rules.to_dict(),
        "goal": goal,
        "curve": list(map(point, runs)),
        "usual": Setting(usual)._asdict(),
        "chosen": overall._asdict() | {"classes": classes},
        "choosing": outcome(choosing),
        "held_out": outcome(held),
    }


def _held_out(sides: Sides, share: float, seed: int) -> Flags:
    """Images with objects are dealt first, so that both parts have some."""
    images, rng = sides.truth.images, np.random.default_rng(seed)
    has_objects = np.bincount(images.codes, minlength=len(images.table)) > 0
    if (count := int(has_objects.sum())) < 2:
        raise ObbError(
            f"tuning needs two images with objects or more, but there is {counted(count, 'image')}."
        )
    is_held = rng.random(len(has_objects)) < share
    is_held[has_objects] = rng.permutation(count) < min(max(round(share * count), 1), count - 1)
    return is_held
