"""One box from each cluster of boxes: their mean, weighted by score."""

import math
from dataclasses import replace

import numpy as np

from obbtool import progress
from obbtool.arrays import Floats, Indices
from obbtool.boxes.kinds import BoxColumn, kind_of, untangled
from obbtool.boxes.rectangles import signed_areas
from obbtool.detections import Detections
from obbtool.errors import ObbError
from obbtool.ops.ordering import argsort_descending, first_k_by_code
from obbtool.ops.suppression.rules import NmsOutcome


def fuse(
    table: Detections, outcome: NmsOutcome, groups: Indices, voters: Indices
) -> tuple[Detections, NmsOutcome]:
    """Each leader takes the box and the score of its whole cluster.

    Row k came from input `voters[k]`, and is of the image and class `groups[k]`.
    """
    rows, leaders, scores, _ = outcome
    boxes = table.boxes
    if boxes.shape[1] > 8 and len(parts := list(table.geometry.by_kind())) > 1:
        raise ObbError(
            f"{table.origins.locate(parts[-1][0][0])}: this polygon has {boxes.shape[1] // 2} "
            "corners, but others have fewer, so they cannot be averaged. Use another --method."
        )
    leads = np.bincount(leaders) > 0
    kept, clusters = np.flatnonzero(leads), (np.cumsum(leads) - 1)[leaders]
    new_boxes, new_scores = boxes.copy(), scores.copy()
    new_boxes[kept] = fused_boxes(boxes[rows], boxes[leaders], scores[rows], clusters)
    new_scores[kept] = fused_scores(scores[rows], clusters, voters[rows], _models(groups, voters))
    return replace(table, geometry=BoxColumn(new_boxes)), NmsOutcome(rows, leaders, new_scores)


def _models(groups: Indices, voters: Indices) -> int:
    """The most inputs that share an image and class. Files that split one model's output do not."""
    if not voters.any():
        return 1
    _, codes = np.unique(groups, return_inverse=True)
    ballots = np.unique(codes * (inputs := voters.max(initial=0) + 1) + voters)
    count = int(np.bincount(ballots // inputs).max(initial=1))
    if count > 1:
        progress.note(f"Fused the inputs as an ensemble of {count} models.")
    return count


def fused_boxes(boxes: Floats, leaders: Floats, weights: Floats, clusters: Indices) -> Floats:
    """A box for each cluster, where `boxes[k]` is in `clusters[k]` under the box `leaders[k]`.

    Each box is first written the way that lies nearest to its leader, so neither a wrapped angle
    nor another order of corners can pull the mean away.

    >>> boxes = np.array([[0.0, 0, 8, 2, 1.5], [3, 0, 2, 8, 0.0]])
    >>> fused_boxes(boxes, boxes[[0, 0]], np.array([0.8, 0.4]), np.array([0, 0])).round(3)
    array([[1.   , 0.   , 8.   , 2.   , 1.524]])
    """
    kind = kind_of(boxes.shape[1])
    members: Floats = untangled(boxes).astype(np.float64)
    leaders = untangled(leaders).astype(np.float64)
    if kind == "rbox":
        members = turned_to(leaders, members)
    elif kind != "hbox":
        members = _renumbered_to(leaders, members)
    totals = np.bincount(clusters, weights)
    shares = weights / np.where(totals > 0, totals, 1)[clusters]
    fused = np.empty((len(totals), boxes.shape[1]))
    fused[clusters] = leaders
    # As steps from the leader, so that a box alone, or with exact copies, keeps its bits.
    for column, steps in enumerate((members - leaders).T):
        fused[:, column] += np.bincount(clusters, steps * shares)
    if kind == "hbox":
        fused[:, 2:] = np.maximum(fused[:, 2:], fused[:, :2])
    return fused.astype(boxes.dtype, copy=False)


def fused_scores(scores: Floats, clusters: Indices, voters: Indices, count: int) -> Floats:
    """The mean over `count` voters of each one's best score in a cluster, or 0 if it has none."""
    ballots = clusters * (voters.max(initial=0) + 1) + voters
    best = first_k_by_code(argsort_descending(scores), ballots, 1)
    return np.asarray(np.bincount(clusters[best], scores[best]) / count, scores.dtype)


def turned_to(leaders: Floats, rboxes: Floats) -> Floats:
    """Of a box's spellings, a quarter turn apart, the one with corners nearest to the leader's."""

    def spelt(sides: list[int], turn: float) -> tuple[Floats, Floats]:
        gap = rboxes[:, 4] + turn - leaders[:, 4]
        gap -= math.pi * np.rint(gap / math.pi)
        nearness = np.sum(rboxes[:, sides] * leaders[:, 2:4], axis=1) * np.cos(gap)
        return np.column_stack([rboxes[:, :2], rboxes[:, sides], leaders[:, 4] + gap]), nearness

    (plain, plain_nearness), (swapped, nearness) = spelt([2, 3], 0), spelt([3, 2], math.pi / 2)
    return np.where((nearness > plain_nearness)[:, None], swapped, plain)


def _renumbered_to(leaders: Floats, polygons: Floats) -> Floats:
    """Each polygon wound as its leader is, from the corner that brings all of them nearest."""
    points, targets = (np.ascontiguousarray(s).view(np.complex128) for s in (polygons, leaders))
    opposed = np.sign(signed_areas(polygons)) * np.sign(signed_areas(leaders)) < 0
    points = np.where(opposed[:, None], points[:, ::-1], points)
    # The least sum of squared distances is where the circular correlation peaks.
    spectra = (np.fft.fft(side - side.mean(axis=1, keepdims=True)) for side in (points, targets))
    first = np.fft.ifft(next(spectra) * next(spectra).conj()).real.argmax(axis=1)
    first[(points == targets).all(axis=1)] = 0
    order = (first[:, None] + np.arange(points.shape[1])) % points.shape[1]
    return np.take_along_axis(points, order, axis=1).view(np.float64)
