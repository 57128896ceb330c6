"""Which object each anchor is trained to find: mmdet's max-IoU assignment."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from obbtool.backends import Pairs
from obbtool.core.arguments import as_within
from obbtool.core.arrays import Array, Flags, Floats, Indices, cast, namespace, type_name
from obbtool.ops.ordering import first_k_by_code
from obbtool.ops.thresholds import TIE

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

    @classmethod
    def of(
        cls,
        pos_iou: float,
        neg_iou: float,
        min_pos_iou: float,
        match_low_quality: bool,
        assign_all: bool,
    ) -> Self:
        """From a call's keywords, which are checked."""
        return cls(
            as_within(pos_iou, "pos_iou", *IOU_RANGE),
            (0, as_within(neg_iou, "neg_iou", *IOU_RANGE)),
            as_within(min_pos_iou, "min_pos_iou", 0, 1),
            match_low_quality,
            assign_all,
        )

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

    def assign_by_matrix(self, overlaps: Array) -> Array:
        """The same from matrices [..., objects, anchors], with no shape that depends on data."""
        xp, tie = namespace(overlaps), _tie(overlaps)
        # A first row of zeros stands for no object, so that rows are numbered as labels are.
        nothing = xp.zeros_like(overlaps[..., :1, :].sum(-2)[..., None, :])
        overlaps = xp.concatenate([nothing, xp.nan_to_num(overlaps)], -2)
        best, meet, objects = xp.amax(overlaps, -2), overlaps > 0, overlaps.shape[-2] - 1
        favourite = _first_row((overlaps >= best[..., None, :] - tie) & meet)
        low, high = (reaches(best, threshold) for threshold in self.neg_iou)
        labels = xp.where(low & ~high, BACKGROUND, IGNORED)
        labels = xp.where(reaches(best, self.pos_iou) & (best > 0), favourite, labels)
        if not self.match_low_quality or not overlaps.shape[-1]:
            return labels

        claims = (overlaps >= xp.amax(overlaps, -1)[..., None] - tie) & meet
        claims = claims & reaches(overlaps, self.min_pos_iou)
        if not self.assign_all:
            claims = claims & (claims.cumsum(-1) == 1)
        latest = objects - _first_row(xp.flip(claims, (-2,)))  # The later object wins.
        return xp.where(claims.any(-2), latest, labels)


def _first_row(flags: Array) -> Array:
    return cast(flags, "uint8").argmax(-2)


def best_overlaps(owners: Indices, overlaps: Floats, count: int) -> tuple[Floats, Flags]:
    """Each owner's best overlap, and whether each overlap equals its owner's best."""
    best = np.zeros(count, overlaps.dtype)
    np.maximum.at(best, owners, overlaps)
    return best, overlaps >= best[owners] - _tie(overlaps)


def reaches(overlaps: Array, threshold: float) -> Flags:
    """As `at_least`, in a form that torch can compile."""
    flags: Flags = overlaps >= threshold - _tie(overlaps)
    return flags


def _tie(overlaps: Array) -> float:
    return TIE if type_name(overlaps) == "float64" else 0
