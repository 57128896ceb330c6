"""Weighted box fusion: replace each cluster of boxes with its score-weighted mean."""

import numpy as np

from obbtool.core import progress
from obbtool.core.arrays import Floats, Indices
from obbtool.core.boxes import Boxes
from obbtool.core.polygons import untangled
from obbtool.ops.nms.rules import NmsOutcome
from obbtool.ops.ordering import argsort_descending, first_k_by_code


def fuse(
    boxes: Boxes, outcome: NmsOutcome, groups: Indices, models: Indices
) -> tuple[Boxes, NmsOutcome]:
    """Give each kept box the mean box and score of its cluster: itself and all it suppressed.

    Row k came from input `models[k]`, and is of the image and class `groups[k]`.
    """
    rows, leaders, scores, _ = outcome
    leads = np.bincount(leaders) > 0
    kept, clusters = np.flatnonzero(leads), (np.cumsum(leads) - 1)[leaders]
    numbers, new_scores = boxes.numbers.copy(), scores.copy()
    numbers[kept] = fused_boxes(boxes[rows], boxes[leaders], scores[rows], clusters)
    new_scores[kept] = fused_scores(
        scores[rows], clusters, models[rows], _ensemble_size(groups, models)
    )
    return boxes.with_numbers(numbers), NmsOutcome(rows, leaders, new_scores)


def _ensemble_size(groups: Indices, models: Indices) -> int:
    """The ensemble size: the most inputs that share an image and class.

    Files that split one model's output share none, and so count as one model.
    """
    if not models.any():
        return 1
    _, codes = np.unique(groups, return_inverse=True)
    ballots = np.unique(codes * (inputs := models.max(initial=0) + 1) + models)
    count = int(np.bincount(ballots // inputs).max(initial=1))
    if count > 1:
        progress.note(f"Fused the inputs as an ensemble of {count} models.")
    return count


def fused_boxes(boxes: Boxes, leaders: Boxes, weights: Floats, clusters: Indices) -> Floats:
    """A box for each cluster, where `boxes[k]` is in `clusters[k]` under the box `leaders[k]`.

    Each box is first rewritten in the equivalent form closest to its leader, so that neither a
    wrapped angle nor another corner order can skew the mean.

    >>> boxes = Boxes.by_width(np.array([[0.0, 0, 8, 2, 1.5], [3, 0, 2, 8, 0.0]]))
    >>> clusters = np.array([0, 0])
    >>> fused_boxes(boxes, boxes[clusters], np.array([0.8, 0.4]), clusters).round(3)
    array([[1.   , 0.   , 8.   , 2.   , 1.524]])
    """
    starts, members = (untangled(side.numbers).astype(np.float64) for side in (leaders, boxes))
    members = boxes.kind.aligned_to(starts, members)
    totals = np.bincount(clusters, weights)
    fractions = weights / np.where(totals > 0, totals, 1)[clusters]
    fused = np.empty((len(totals), boxes.width))
    fused[clusters] = starts
    # Average the offsets from the leader, so a lone box, or exact copies, stay bit-identical.
    for column, steps in enumerate((members - starts).T):
        fused[:, column] += np.bincount(clusters, steps * fractions)
    return np.asarray(boxes.kind.with_positive_sides(fused), boxes.dtype)


def fused_scores(scores: Floats, clusters: Indices, models: Indices, count: int) -> Floats:
    """Each cluster's mean, over `count` models, of each model's best score (0 if it has no box)."""
    ballots = clusters * (models.max(initial=0) + 1) + models
    best = first_k_by_code(argsort_descending(scores), ballots, 1)
    return np.asarray(np.bincount(clusters[best], scores[best]) / count, scores.dtype)
