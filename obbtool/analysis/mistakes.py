"""Why each false positive is one, and how much mAP each kind of mistake costs.

As in TIDE (Bolya et al., 2020), a cost is what mending that kind alone would gain.
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from obbtool.arrays import Flags, Floats, Indices
from obbtool.backends import Pairs
from obbtool.boxes.angles import in_range
from obbtool.boxes.kinds import RBOX, Boxes
from obbtool.evaluation.matching import UNMATCHED
from obbtool.evaluation.state import Verdict
from obbtool.evaluation.verdicts import Matches
from obbtool.ops.ordering import argsort_descending, first_k_by_code
from obbtool.ops.overlap.dense import aligned_overlaps
from obbtool.ops.overlap.pairs import CodedBoxes, pairs_within, select

MISTAKES = ("wrong-class", "poor-location", "wrong-angle", "duplicate", "background", "missed")
WRONG_CLASS, POOR_LOCATION, WRONG_ANGLE, DUPLICATE, BACKGROUND, MISSED = range(len(MISTAKES))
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
    """The object that each false positive came nearest to finding, or UNMATCHED."""
    nearest: Indices
    """The same, or an ignored object if no other explains the false positive."""
    strays: Pairs
    """False positives that fit an object of another class, best first."""

    @classmethod
    def of(cls, matches: Matches) -> Self:
        rules, truth = matches.protocol, matches.inputs.truth
        false_positives = np.flatnonzero(matches.verdicts[0] == Verdict.FALSE_POSITIVE)
        boxes, objects = matches.shapes[0][matches.ranking[false_positives]], matches.shapes[1]
        cutoffs = rules.cutoffs(matches.inputs.classes, np.result_type(boxes.dtype, objects.dtype))[
            0
        ]
        a, b = (
            CodedBoxes(boxes, matches.images[false_positives]),
            CodedBoxes(objects, truth.images.codes),
        )
        least = min(TOUCHING, float(cutoffs.min()))
        near = pairs_within(a, b, rules.similarity.measure, least, matches.backend)
        near = select(near, argsort_descending(near.iou))
        pairs, counts = Pairs(false_positives[near.a], near.b, near.iou), ~matches.ignored[near.b]
        is_own = matches.state.labels[pairs.a] == truth.labels.codes[pairs.b]
        cutoff = cutoffs[truth.labels.codes[pairs.b]]
        passes, would_pass = near.iou > cutoff, np.zeros(len(is_own), bool)
        tried = np.flatnonzero(is_own & ~passes)
        would_pass[tried] = (
            _turned(boxes[near.a[tried]], objects[near.b[tried]], matches) > cutoff[tried]
        )

        kinds, aims = (np.full_like(matches.ranking, none) for none in (NO_MISTAKE, UNMATCHED))
        nearest = aims.copy()
        kinds[false_positives] = BACKGROUND
        explanations = (
            (POOR_LOCATION, is_own & (near.iou >= NEAR)),
            (WRONG_ANGLE, would_pass),
            (WRONG_CLASS, passes & ~is_own),
            (DUPLICATE, passes & is_own),
        )
        # The later is the better, and any that an ignored object gives is a last resort.
        for among, (kind, applies) in product((~counts, counts), explanations):
            best = first_k_by_code(np.flatnonzero(applies & among), pairs.a, 1)
            kinds[pairs.a[best]], nearest[pairs.a[best]] = kind, pairs.b[best]
            aims[pairs.a[best]] = np.where(counts[best], pairs.b[best], UNMATCHED)
        return cls(matches, kinds, aims, nearest, select(pairs, passes & ~is_own & counts))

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
            matches.state.labels.astype(np.int64),
            matches.state.objects,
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


def _turned(boxes: Boxes, objects: Boxes, matches: Matches) -> Floats:
    """The overlaps once each box's long side lies along its object's."""
    turned = in_range(boxes.rectangles(), "le90")
    turned[:, 4] = in_range(objects.rectangles(), "le90")[:, 4]
    measure = matches.protocol.similarity.measure
    return np.asarray(aligned_overlaps(Boxes(turned, RBOX), objects, measure, matches.backend))
