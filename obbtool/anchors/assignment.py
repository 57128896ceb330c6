"""Which object each anchor is trained to find: mmdet's max-IoU assignment, over sparse pairs."""

from dataclasses import dataclass

import numpy as np

from obbtool.arrays import Flags, Floats, Indices
from obbtool.backends import Pairs
from obbtool.ops.ordering import first_k_by_code
from obbtool.ops.thresholds import above, at_least

IGNORED, BACKGROUND = -1, 0
IOU_RANGE = (0.01, 1)
"""The allowed IoU thresholds. Any lower, and nearly every nearby anchor would have to be tested."""


@dataclass(frozen=True)
class Assigner:
    """Assigns anchors by their best IoU. Each object may also claim its own best anchors."""

    pos_iou: float = 0.5
    neg_iou: tuple[float, float] = (0.0, 0.4)
    """An anchor whose best IoU is in [low, high) is background."""
    min_pos_iou: float = 0.0
    match_low_quality: bool = True
    assign_all: bool = True
    """Whether an object claims all the anchors that tie for its best, or only the first."""

    def assign(self, pairs: Pairs, anchors: int, objects: int) -> Indices:
        """Label each anchor IGNORED, BACKGROUND, or 1 + its object's index. `pairs.a` are anchors.

        An object that overlaps nothing claims nothing; in mmdet it would take every anchor.
        """
        best, is_best = best_overlaps(pairs.a, pairs.iou, anchors)
        favourite = np.full(anchors, objects)
        np.minimum.at(favourite, pairs.a[is_best], pairs.b[is_best])
        low, high = (reaches(best, threshold) for threshold in self.neg_iou)
        labels = np.where(low & ~high | (not objects), BACKGROUND, IGNORED)
        labels = np.where(reaches(best, self.pos_iou) & (best > 0), favourite + 1, labels)
        if not self.match_low_quality:
            return labels

        _, is_best = best_overlaps(pairs.b, pairs.iou, objects)
        claims = np.flatnonzero(is_best & reaches(pairs.iou, self.min_pos_iou))
        if not self.assign_all:
            claims = first_k_by_code(claims[np.argsort(pairs.a[claims])], pairs.b, 1)
        labels[pairs.a[claims]] = 0
        np.maximum.at(labels, pairs.a[claims], pairs.b[claims] + 1)  # The later object wins.
        return labels


def best_overlaps(owners: Indices, overlaps: Floats, count: int) -> tuple[Floats, Flags]:
    """Each owner's best overlap, and whether each overlap equals its owner's best."""
    best = np.zeros(count, overlaps.dtype)
    np.maximum.at(best, owners, overlaps)
    return best, overlaps >= best[owners] - above(0, overlaps.dtype)


def reaches(overlaps: Floats, threshold: float) -> Flags:
    return overlaps > at_least(threshold, overlaps.dtype)
