"""Why each false alarm is one, and how much mAP each kind of mistake costs.

As in TIDE (Bolya et al., 2020), a cost is what mending that kind alone would gain.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from msgspec import UNSET

from obbtool.backends import Pairs
from obbtool.boxes.kinds import Flags, Floats, Indices
from obbtool.boxes.rectangles import rectangles
from obbtool.detections import Detections
from obbtool.evaluation.matching import UNMATCHED
from obbtool.evaluation.verdicts import Judgement, Verdict, cutoff_for
from obbtool.ops.conversion import in_range
from obbtool.ops.ordering import by_falling, first_of_each
from obbtool.ops.overlap import measures
from obbtool.ops.overlap.iou import comparable
from obbtool.ops.overlap.pairs import pairs_within, select

MEANINGS = {
    "wrong-class": "it fits an object of another class",
    "poor-location": "it overlaps an object of its class, but too little",
    "wrong-angle": "it would match if turned to the object's angle",
    "duplicate": "a better detection already has its object",
    "background": "nothing is there",
    "missed": "no detection comes near the object",
}
KINDS = tuple(MEANINGS)
WRONG_CLASS, POOR_LOCATION, WRONG_ANGLE, DUPLICATE, BACKGROUND, MISSED = range(len(KINDS))
NO_MISTAKE = -1
NEAR, TOUCHING = 0.1, 0.01
"""The overlaps from which a detection is taken to mean an object, and to be worth turning."""


@dataclass(frozen=True)
class Mistakes:
    """At the first threshold."""

    judgement: Judgement
    kinds: Indices
    """Each detection's, or NO_MISTAKE."""
    objects: Indices
    """The object that each false alarm came nearest to finding, or UNMATCHED."""
    strays: Pairs
    """False alarms that fit an object of another class, best first."""

    @classmethod
    def of(cls, judgement: Judgement) -> Self:
        rules, truth = judgement.rules, judgement.sides.truth
        alarms = np.flatnonzero(judgement.verdicts[0] == Verdict.FALSE_ALARM)
        boxes, objects = judgement.shapes[0][judgement.ranking[alarms]], judgement.shapes[1]
        cutoff = cutoff_for(rules.thresholds[0], rules, judgement.shapes)
        sides = boxes, judgement.images[alarms], objects, truth.images.codes
        near = pairs_within(*sides, rules.overlap, min(TOUCHING, cutoff), judgement.backend)
        near = select(near, by_falling(near.iou))
        pairs, counts = Pairs(alarms[near.a], near.b, near.iou), ~judgement.ignored[near.b]
        is_own = judgement.labels[pairs.a] == truth.labels.codes[pairs.b]
        passes, would_pass = near.iou > cutoff, np.zeros(len(is_own), bool)
        tried = np.flatnonzero(is_own & ~passes)
        would_pass[tried] = (
            _turned(boxes[near.a[tried]], objects[near.b[tried]], judgement) > cutoff
        )

        kinds, aims = (np.full_like(judgement.ranking, none) for none in (NO_MISTAKE, UNMATCHED))
        kinds[alarms] = BACKGROUND
        explanations = (
            (POOR_LOCATION, is_own & (near.iou >= NEAR)),
            (WRONG_ANGLE, would_pass),
            (WRONG_CLASS, passes & ~is_own),
            (DUPLICATE, passes & is_own),
        )
        # The later is the better, and any that an ignored object gives is a last resort.
        for among, (kind, applies) in product((~counts, counts), explanations):
            best = first_of_each(np.flatnonzero(applies & among), pairs.a, 1)
            kinds[pairs.a[best]] = kind
            aims[pairs.a[best]] = np.where(counts[best], pairs.b[best], UNMATCHED)
        return cls(judgement, kinds, aims, select(pairs, passes & ~is_own & counts))

    def claims(self, *kinds: int) -> Indices:
        """The best detection of these kinds for each object that was not found."""
        rows = np.flatnonzero(np.isin(self.kinds, kinds) & (self.objects != UNMATCHED))
        return first_of_each(rows[~self.judgement.is_found[self.objects[rows]]], self.objects, 1)

    def missed(self) -> Flags:
        """The objects that no mended detection would find either."""
        missed = ~self.judgement.is_found & ~self.judgement.ignored
        missed[self.objects[self.claims(WRONG_CLASS, POOR_LOCATION, WRONG_ANGLE)]] = False
        return missed

    def count(self, kind: int) -> int:
        return int(np.sum(self.missed() if kind == MISSED else self.kinds == kind))

    def cost(self, kind: int) -> float | None:
        judgement = self.judgement
        if not (judgement.sides.scored and judgement.averaged.any()):
            return None
        verdicts, labels, truths = (
            judgement.verdicts[0].copy(),
            judgement.labels.copy(),
            judgement.objects,
        )
        before = judgement.aps(verdicts, truths)
        if kind == MISSED:
            truths = truths - judgement.count(self.missed())
        else:
            verdicts[self.kinds == kind] = Verdict.IGNORED
            mended = self.claims(kind)
            verdicts[mended] = Verdict.HIT
            labels[mended] = judgement.sides.truth.labels.codes[self.objects[mended]]
        after = np.nan_to_num(
            judgement.aps(verdicts, truths, labels), nan=1
        )  # Nothing left to find.
        return float(np.nan_to_num(after - before)[judgement.averaged].mean())

    def as_records(self) -> Detections:
        """The detections in the order read, then the objects not found, each with its "verdict"."""
        judgement, truth = self.judgement, self.judgement.sides.truth
        words = np.where(judgement.verdicts[0] == Verdict.HIT, "hit", "ignored").astype(object)
        words[judgement.capped] = "capped"
        words[self.kinds >= 0] = np.array(KINDS, object)[self.kinds[self.kinds >= 0]]
        verdicts, causes = np.empty_like(words), np.full(len(truth), UNSET, object)
        verdicts[judgement.ranking] = words
        claims = self.claims(WRONG_CLASS, POOR_LOCATION, WRONG_ANGLE)
        causes[self.objects[claims]] = words[claims]
        missed = {"verdict": np.full(len(truth), "missed", object), "cause": causes}
        detections = judgement.sides.detections
        objects = replace(truth, scores=None, extras={**truth.extras, **missed})
        return Detections.concatenate(
            [
                replace(detections, extras={**detections.extras, "verdict": verdicts}),
                objects[~judgement.is_found & ~judgement.ignored],
            ]
        )


def _turned(boxes: Floats, objects: Floats, judgement: Judgement) -> Floats:
    """The overlaps once each box's long side lies along its object's."""
    turned = in_range(rectangles(boxes), "le90")
    turned[:, 4] = in_range(rectangles(objects), "le90")[:, 4]
    overlaps: Floats = measures.overlaps(
        *comparable(turned, objects), judgement.rules.overlap, True, judgement.backend
    )
    return overlaps
