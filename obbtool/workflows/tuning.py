"""Choose NMS and score thresholds on some images, and validate them on the held-out rest."""

from dataclasses import dataclass
from functools import cached_property
from math import fsum
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from obbtool.backends import Backend
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.errors import ObbError, counted, option
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import Verdict, Verdicts
from obbtool.evaluation.operating_point import Cuts, best_f1
from obbtool.evaluation.protocol import Protocol
from obbtool.evaluation.summary import metrics_of
from obbtool.evaluation.verdicts import Matches, match_detections
from obbtool.ops.nms.methods import HARD
from obbtool.ops.nms.rules import NmsRules
from obbtool.ops.thresholds import scoring_above
from obbtool.workflows.table import NmsOptions, suppress_tables

GOALS = ("map", "f1")
SWEEP = (0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
MIN_OBJECTS = 20
"""A class with fewer objects to tune on uses the overall setting, since its own would be noise."""
SCHEMA_VERSION = 1


class Setting(NamedTuple):
    iou: float
    score_threshold: float | None = None


@dataclass(frozen=True)
class _Part:
    """A subset of the images, with the matches under each NMS threshold.

    A class is given by its code, and None stands for all classes together.
    """

    runs: dict[float, Matches]
    images: Flags

    @cached_property
    def objects(self) -> Indices:
        run = next(iter(self.runs.values()))
        return run.count(self.images[run.inputs.truth.images.codes] & ~run.ignored)

    @cached_property
    def classes(self) -> list[int]:
        """The codes of the classes that the mAP averages over."""
        return np.flatnonzero(self.objects * next(iter(self.runs.values())).averaged).tolist()

    def rows(self, code: int | None, setting: Setting) -> Indices:
        run, threshold = self.runs[setting.iou], setting.score_threshold
        rows = np.arange(len(run.ranking)) if code is None else run.state.by_class[code]
        rows = rows[self.images[run.images[rows]]]
        return rows if threshold is None else rows[scoring_above(run.state.scores[rows], threshold)]

    def kept(self, code: int | None, setting: Setting) -> tuple[Verdicts, Floats]:
        run, rows = self.runs[setting.iou], self.rows(code, setting)
        return run.verdicts[:, rows], run.state.scores[rows]

    def cuts(self, code: int, setting: Setting) -> Cuts:
        verdicts, scores = self.kept(code, setting)
        return Cuts.of(verdicts[0], scores)

    def ap(self, code: int, setting: Setting) -> float:
        run, truths = self.runs[setting.iou], int(self.objects[code])
        return fmean(run.state.aps_among(self.rows(code, setting), truths))

    def map(self, overall: Setting, own: dict[int, Setting]) -> float | None:
        run, aps = self.runs[overall.iou], [self.ap(c, own.get(c, overall)) for c in self.classes]
        count = int(run.averaged.sum()) if run.protocol.mean_over == "listed" else len(aps)
        return fsum(aps) / count if aps else None

    def point(self, iou: float) -> dict[str, Any]:
        verdicts, scores = self.kept(None, Setting(iou))
        best = best_f1(verdicts[0], scores, int(self.objects.sum()))
        figures = {"iou": iou, "map": self.map(Setting(iou), {}), "f1": best.f1}
        return figures | {"score_threshold": best.score_threshold}

    def best_for(self, code: int, overall: Setting, f1: float | None) -> Setting:
        """The setting that maximises the class's AP or, if `f1` is given, the overall F1.

        Ties go to `overall`.
        """

        def merit(setting: Setting) -> tuple[float, bool, float]:
            if f1 is None:
                worth = self.ap(code, setting)
            else:
                worth = _f1_gain(self.cuts(code, setting), f1)[-1]
            return round(worth, 9), setting == overall, -abs(setting.iou - overall.iou)

        def with_best_cut(iou: float) -> Setting:
            cuts = self.cuts(code, Setting(iou))
            return Setting(
                iou, None if f1 is None else cuts.threshold(int(_f1_gain(cuts, f1).argmax()))
            )

        return max([overall, *map(with_best_cut, self.runs)], key=merit)

    def figures(self, overall: Setting, own: dict[int, Setting]) -> dict[str, float | None]:
        settings = [own.get(code, overall) for code in range(len(self.objects))]
        verdicts = np.concatenate([self.kept(*each)[0][0] for each in enumerate(settings)])
        hits, given = np.sum(verdicts == Verdict.TRUE_POSITIVE), np.sum(verdicts != Verdict.IGNORED)
        return {
            "map": self.map(overall, own),
            "f1": float(2 * hits / (given + self.objects.sum() or 1)),
        }


def search_thresholds(
    inputs: Inputs,
    protocol: Protocol,
    usual: float,
    *,
    goal: str,
    by_class: bool,
    holdout: float,
    seed: int,
    backend: Backend,
) -> dict[str, Any]:
    """Sweep the NMS threshold and choose the best. `usual` is the baseline to compare with."""
    is_held, runs = _held_out(inputs, holdout, seed), {}
    # Dropping low scores commutes with greedy NMS, so one run serves every score threshold.
    for iou in sorted({*SWEEP, usual}):
        kept = suppress_tables([inputs.detections], NmsOptions(NmsRules(iou, HARD)), backend)
        runs[iou] = match_detections(
            inputs.replace(detections=kept, detection_rows=None), protocol, backend
        )
    choosing, held = _Part(runs, ~is_held), _Part(runs, is_held)
    if not choosing.classes:
        raise ObbError(
            f"the images to choose on have no objects that count. Try another {option('seed')}."
        )

    metrics_of(runs[usual].state)  # For its warnings.

    curve = list(map(choosing.point, runs))
    best = max(curve, key=lambda point: (round(point[goal], 9), -abs(point["iou"] - usual)))
    overall = Setting(best["iou"], best["score_threshold"] if goal == "f1" else None)
    own = {
        code: choosing.best_for(code, overall, best["f1"] if goal == "f1" else None)
        for code in choosing.classes
        if by_class and choosing.objects[code] >= MIN_OBJECTS
    }

    def outcome(part: _Part) -> dict[str, Any]:
        before, after = part.figures(Setting(usual), {}), part.figures(overall, own)
        return {"images": int(part.images.sum()), "before": before, "after": after}

    classes = {inputs.classes[code]: setting._asdict() for code, setting in own.items()}
    return {
        "schema_version": SCHEMA_VERSION,
        "protocol": protocol.to_dict(),
        "goal": goal,
        "curve": curve,
        "usual": Setting(usual)._asdict(),
        "chosen": overall._asdict() | {"classes": classes},
        "choosing": outcome(choosing),
        "held_out": outcome(held),
    }


def _f1_gain(cuts: Cuts, f1: float) -> Floats:
    """A per-class objective for each cut: raising it in any class raises the overall F1."""
    return 2 * cuts.hits - f1 * cuts.kept


def _held_out(inputs: Inputs, fraction: float, seed: int) -> Flags:
    """Choose the held-out images. Those with objects are split first, so each part has some."""
    images, rng = inputs.truth.images, np.random.default_rng(seed)
    has_objects = np.bincount(images.codes, minlength=len(images.table)) > 0
    if (count := int(has_objects.sum())) < 2:
        raise ObbError(
            f"tuning needs two images with objects or more, but there is {counted(count, 'image')}."
        )
    is_held = rng.random(len(has_objects)) < fraction
    is_held[has_objects] = rng.permutation(count) < min(max(round(fraction * count), 1), count - 1)
    return is_held
