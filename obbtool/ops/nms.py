"""Greedy non-maximum suppression."""

from dataclasses import replace
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from obbtool import progress
from obbtool.backends import Backend, Groups, get_backend
from obbtool.boxes import Flags, Floats, Indices, as_boxes, as_scores, one_each, untangled
from obbtool.detections import Detections, check_is_table
from obbtool.errors import ObbError, counted, quoted
from obbtool.ops.ordering import by_code, by_falling, run_starts
from obbtool.ops.thresholds import above, as_number, as_threshold


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    *,
    labels: ArrayLike | None = None,
    backend: str | Backend | None = None,
) -> Indices:
    """Indices of the boxes that no kept, higher-scoring box overlaps by more than the threshold.

    They come by falling score, ties in input order. With `labels`, only boxes of equal label
    suppress each other.

    >>> nms([[0, 0, 4, 2, 0.3], [0.2, 0, 4, 2, 0.3], [9, 9, 4, 2, 0]], [0.5, 0.9, 0.7], 0.5)
    array([1, 2])
    """
    boxes = as_boxes(boxes, "boxes")
    ranking = by_falling(as_scores(scores, len(boxes)))
    groups = None if labels is None else _label_codes(labels, len(boxes))
    return _survivors(boxes, ranking, groups, iou_threshold, get_backend(backend))


def suppress(
    detections: Detections,
    iou_threshold: float = 0.5,
    *,
    class_agnostic: bool = False,
    score_threshold: float | None = None,
    keep_top_k: int = -1,
    backend: str | Backend | None = None,
) -> Detections:
    """Drop the detections that overlap a higher-scoring one of the same image and class.

    Only scores strictly above `score_threshold` take part, and each image keeps its `keep_top_k`
    best survivors (-1 for all). Rows come by image as first seen, then by falling score.

    >>> boxes = [[0, 0, 4, 2], [0, 0, 4, 2], [0, 0, 4, 2]]
    >>> found = Detections.from_arrays(boxes, scores=[0.5, 0.9, 0.7], labels=["a", "a", "b"])
    >>> suppress(found).scores
    array([0.9, 0.7])
    """
    check_is_table(detections)
    if not isinstance(keep_top_k, Integral) or keep_top_k < -1:
        raise ObbError(f"keep_top_k is {quoted(keep_top_k)}. Give a count, or -1 for no limit.")
    engine, scores = get_backend(backend), detections.required_scores()
    with progress.stage(f"Suppressing among {counted(len(scores), 'box')}"):
        ranking = by_falling(scores)
        if score_threshold is not None:
            ranking = ranking[scores[ranking] > as_number(score_threshold, "score_threshold")]
        images, labels = detections.images.as_text().codes, detections.labels.as_text()
        groups = images if class_agnostic else labels.within(images)
        kept = _survivors(detections.boxes, ranking, groups, iou_threshold, engine)
        kept = kept[by_code(images[kept])]
        if keep_top_k >= 0:
            starts = run_starts(images[kept])
            rank_in_image = np.arange(len(kept)) - np.repeat(starts[:-1], np.diff(starts))
            kept = kept[rank_in_image < keep_top_k]
        return replace(detections, scores=scores)[kept]


def _label_codes(labels: ArrayLike, count: int) -> Indices:
    try:
        return np.unique(one_each(np.asarray(labels), count, "labels"), return_inverse=True)[1]
    except TypeError:
        raise ObbError("labels: the values differ in type. Give all numbers or all text.") from None


def _survivors(
    boxes: Floats, ranking: Indices, groups: Indices | None, threshold: float, backend: Backend
) -> Indices:
    """What is left of `ranking`, a list of rows from best to worst."""
    cutoff = above(as_threshold(threshold, "iou_threshold"), boxes.dtype)
    if cutoff >= 1 or not len(ranking):
        return ranking
    if groups is None:
        rows, starts = ranking, np.array([0, len(ranking)], np.int64)
    else:
        rows = ranking[by_code(groups[ranking])]
        starts = run_starts(groups[rows])

    kept: Flags = np.zeros(len(boxes), bool)
    if cutoff < 0:  # Even disjoint boxes suppress, which no spatial index would notice.
        kept[rows[starts[:-1]]] = True
    else:
        grouped = Groups(untangled(boxes.take(rows, axis=0)), starts)
        kept[rows[backend.suppress(grouped, "iou", cutoff) == np.arange(len(rows))]] = True
    return ranking[kept[ranking]]
