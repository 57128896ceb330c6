"""The NMS and score thresholds that suit a detector: chosen on some images, tried on the rest."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from obbtool.backends import Backend
from obbtool.boxes import Flags, Floats
from obbtool.errors import ObbError, counted
from obbtool.evaluation.judgement import Judgement, Verdict, judge
from obbtool.evaluation.operating import best_f1
from obbtool.evaluation.protocols import Protocol
from obbtool.evaluation.sides import Sides
from obbtool.ops.nms import suppress
from obbtool.ops.suppression import scoring_above

GOALS = ("map", "f1")
SWEEP = (0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
SCHEMA_VERSION = 1


class Setting(NamedTuple):
    iou: float
    score_threshold: float | None = None


@dataclass(frozen=True)
class _Part:
    """One NMS threshold's verdicts, on some of the images."""

    judgement: Judgement
    images: Flags

    def of_class(self, code: int | None, floor: float | None = None) -> tuple[Any, Floats, int]:
        """Verdicts, scores and the number of objects. None is all classes together."""
        judgement, truth = self.judgement, self.judgement.sides.truth
        rows = np.arange(len(judgement.ranking)) if code is None else judgement.by_class[code]
        rows = rows[self.images[judgement.images[rows]]]
        rows = rows if floor is None else rows[scoring_above(judgement.scores[rows], floor)]
        objects = judgement.count(self.images[truth.images.codes] & ~judgement.ignored)
        count = objects.sum() if code is None else objects[code]
        return judgement.verdicts[:, rows], judgement.scores[rows], int(count)

    def ap(self, code: int, floor: float | None = None) -> float:
        verdicts, _, truths = self.of_class(code, floor)
        return (
            float(np.mean([self.judgement.ap(row, truths) for row in verdicts]))
            if truths
            else np.nan
        )

    def best(self, code: int | None) -> tuple[float, float | None]:
        verdicts, scores, truths = self.of_class(code)
        point = best_f1(verdicts[0], scores, truths)
        return point.f1, point.score_threshold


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
    """`usual` is the NMS threshold to beat. Ties go to the threshold nearest to it."""
    is_held = _held_out(sides, holdout, seed)
    sweep = sorted({*SWEEP, usual})
    # Dropping low scores commutes with greedy NMS, so one run serves every score threshold.
    runs = {
        iou: judge(
            replace(sides, detections=suppress(sides.detections, iou, backend=backend)),
            rules,
            backend,
        )
        for iou in sweep
    }
    choosing, held = (
        {iou: _Part(run, part) for iou, run in runs.items()} for part in (~is_held, is_held)
    )
    codes = np.flatnonzero(runs[usual].averaged).tolist()
    aps = {iou: np.array([part.ap(code) for code in codes]) for iou, part in choosing.items()}

    def pick(code: int | None) -> Setting:
        def merit(iou: float) -> tuple[float, float]:
            ap = np.nanmean(aps[iou]) if code is None else aps[iou][codes.index(code)]
            return round(choosing[iou].best(code)[0] if goal == "f1" else float(ap), 9), -abs(
                iou - usual
            )

        iou = max(sweep, key=merit)
        return Setting(iou, choosing[iou].best(code)[1] if goal == "f1" else None)

    def figures(
        parts: dict[float, _Part], overall: Setting, own: dict[int, Setting]
    ) -> dict[str, Any]:
        hits = given = truths = 0
        for code in range(len(sides.classes)):
            iou, floor = own.get(code, overall)
            verdicts, _, count = parts[iou].of_class(code, floor)
            hits, truths = hits + np.sum(verdicts[0] == Verdict.HIT), truths + count
            given += np.sum(verdicts[0] != Verdict.IGNORED)
        settings = ((code, *own.get(code, overall)) for code in codes)
        known = [
            ap for code, iou, floor in settings if not np.isnan(ap := parts[iou].ap(code, floor))
        ]
        return {
            "map": float(np.mean(known)) if known else None,
            "f1": float(2 * hits / (given + truths or 1)),
        }

    if np.isnan(aps[usual]).all():
        raise ObbError("the images to choose on have no objects that count. Try another --seed.")
    overall = pick(None)
    own = {
        code: pick(code)
        for code, ap in zip(codes, aps[usual], strict=True)
        if by_class and not np.isnan(ap)
    }
    curve = [
        {"iou": iou, "map": float(np.nanmean(aps[iou]))}
        | dict(zip(("f1", "score_threshold"), choosing[iou].best(None), strict=True))
        for iou in sweep
    ]
    return {
        "schema_version": SCHEMA_VERSION,
        "protocol": rules.to_dict(),
        "goal": goal,
        "curve": curve,
        "usual": Setting(usual)._asdict(),
        "chosen": overall._asdict()
        | {"classes": {sides.classes[c]: s._asdict() for c, s in own.items()}},
        **{
            name: {
                "images": int(np.sum(parts[usual].images)),
                "before": figures(parts, Setting(usual), {}),
                "after": figures(parts, overall, own),
            }
            for name, parts in (("choosing", choosing), ("held_out", held))
        },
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
