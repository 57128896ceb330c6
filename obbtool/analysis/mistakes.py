"""Why each false alarm is one, and how much mAP each kind of mistake costs.

As in TIDE (Bolya et al., 2020), a cost is what mending that kind alone would gain.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from msgspec import UNSET

from obbtool.arrays import Flags, Floats, Indices
from obbtool.backends import Pairs
from obbtool.boxes.rectangles import rectangles
from obbtool.detections import Detections
from obbtool.evaluation.matching import UNMATCHED
from obbtool.evaluation.verdicts import Matches, Verdict, cutoff_for
from obbtool.ops.conversion import in_range
from obbtool.ops.ordering import argsort_descending, first_k_by_code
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

    matches: Matches
    kinds: Indices
    """Each detection's, or NO_MISTAKE."""
    objects: Indices
    """The object that each false alarm came nearest to finding, or UNMATCHED."""
    strays: Pairs
    """False alarms that fit an object of another class, best first."""

    @classmethod
    def of(cls, matches: Matches) -> Self:
        rules, truth = matches.rules, matches.inputs.truth
        alarms = np.flatnonzero(matches.verdicts[0] == Verdict.FALSE_POSITIVE)
        boxes, objects = matches.shapes[0][matches.ranking[alarms]], matches.shapes[1]
        cutoff = cutoff_for(rules.thresholds[0], rules, matches.shapes)
        sides = boxes, matches.images[alarms], objects, truth.images.codes
        near = pairs_within(*sides, rules.overlap, min(TOUCHING, cutoff), matches.backend)
        near = select(near, argsort_descending(near.iou))
        pairs, counts = Pairs(alarms[near.a], near.b, near.iou), ~matches.ignored[near.b]
        is_own = matches.labels[pairs.a] == truth.labels.codes[pairs.b]
        passes, would_pass = near.iou > cutoff, np.zeros(len(is_own), bool)
        tried = np.flatnonzero(is_own & ~passes)
        would_pass[tried] = _turned(boxes[near.a[tried]], objects[near.b[tried]], matches) > cutoff

        kinds, aims = (np.full_like(matches.ranking, none) for none in (NO_MISTAKE, UNMATCHED))
        kinds[alarms] = BACKGROUND
        explanations = (
            (POOR_LOCATION, is_own & (near.iou >= NEAR)),
            (WRONG_ANGLE, would_pass),
            (WRONG_CLASS, passes & ~is_own),
            (DUPLICATE, passes & is_own),
        )
        # The later is the better, and any that an ignored object gives is a last resort.
        for among, (kind, applies) in product((~counts, counts), explanations):
            best = first_k_by_code(np.flatnonzero(applies & among), pairs.a, 1)
            kinds[pairs.a[best]] = kind
            aims[pairs.a[best]] = np.where(counts[best], pairs.b[best], UNMATCHED)
        return cls(matches, kinds, aims, select(pairs, passes & ~is_own & counts))

    def claims(self, *kinds: int) -> Indices:
        """The best detection of these kinds for each object that was not found."""
        rows = np.flatnonzero(np.isin(self.kinds, kinds) & (self.objects != UNMATCHED))
        return first_k_by_code(rows[~self.matches.is_found[self.objects[rows]]], self.objects, 1)

    def missed(self) -> Flags:
        """The objects that no mended detection would find either."""
        missed = ~self.matches.is_found & ~self.matches.ignored
        missed[self.objects[self.claims(WRONG_CLASS, POOR_LOCATION, WRONG_ANGLE)]] = False
        return missed

    def count(self, kind: int) -> int:
        return int(np.sum(self.missed() if kind == MISSED else self.kinds == kind))

    def cost(self, kind: int) -> float | None:
        matches = self.matches
        if not (matches.inputs.scored and matches.averaged.any()):
            return None
        verdicts, labels, truths = (
            matches.verdicts[0].copy(),
            matches.labels.copy(),
            matches.objects,
        )
        before = matches.aps(verdicts, truths)
        if kind == MISSED:
            truths = truths - matches.count(self.missed())
        else:
            verdicts[self.kinds == kind] = Verdict.IGNORED
            mended = self.claims(kind)
            verdicts[mended] = Verdict.TRUE_POSITIVE
            labels[mended] = matches.inputs.truth.labels.codes[self.objects[mended]]
        after = np.nan_to_num(matches.aps(verdicts, truths, labels), nan=1)  # Nothing left to find.
        return float(np.nan_to_num(after - before)[matches.averaged].mean())

    def as_records(self) -> Detections:
        """The detections in the order read, then the objects not found, each with its "verdict"."""
        matches, truth = self.matches, self.matches.inputs.truth
        words = np.where(matches.verdicts[0] == Verdict.TRUE_POSITIVE, "hit", "ignored").astype(
            object
        )
        words[matches.capped] = "capped"
        words[self.kinds >= 0] = np.array(KINDS, object)[self.kinds[self.kinds >= 0]]
        verdicts, causes = np.empty_like(words), np.full(len(truth), UNSET, object)
        verdicts[matches.ranking] = words
        claims = self.claims(WRONG_CLASS, POOR_LOCATION, WRONG_ANGLE)
        causes[self.objects[claims]] = words[claims]
        missed = {"verdict": np.full(len(truth), "missed", object), "cause": causes}
        detections = matches.inputs.detections
        objects = replace(truth, scores=None, extras={**truth.extras, **missed})
        return Detections.concatenate(
            [
                replace(detections, extras={**detections.extras, "verdict": verdicts}),
                objects[~matches.is_found & ~matches.ignored],
            ]
        )


def _turned(boxes: Floats, objects: Floats, matches: Matches) -> Floats:
    """The overlaps once each box's long side lies along its object's."""
    turned = in_range(rectangles(boxes), "le90")
    turned[:, 4] = in_range(rectangles(objects), "le90")[:, 4]
    overlaps: Floats = measures.overlaps(
        *comparable(turned, objects), matches.rules.overlap, True, matches.backend
    )
    return overlaps
