"""NMS over a score for every box and class, with Paddle's parameters and layouts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.backends import Backend
from obbtool.core.arrays import Array, Floats, to_compute_type, to_device_of, to_numpy
from obbtool.core.errors import ObbError
from obbtool.core.memory import fits_in_memory
from obbtool.ops.nms import on_device
from obbtool.ops.nms.engine import pixel_inclusive_boxes, run_nms
from obbtool.ops.nms.scored_boxes import (
    Kept,
    MulticlassRules,
    ScoredBoxes,
    result_type,
    warn_of_cut_padding,
)
from obbtool.ops.ordering import first_k_by_code, places_in_runs


def keep_by_class(
    boxes: Array,
    scores: Array,
    rois_num: ArrayLike | None,
    rules: MulticlassRules,
    backend: Backend,
) -> Kept:
    """As `obbtool.multiclass_nms`, for two arrays, or two tensors on one device."""
    batch = ScoredBoxes.of(to_compute_type(boxes), to_compute_type(scores), rois_num)
    precision = result_type(boxes, scores)
    if on_device.can_run(batch.flat_boxes, rules.within_a_class(), backend):
        return on_device.keep_by_class(batch, rules, precision, backend)
    batch = batch._replace(boxes=to_numpy(batch.boxes), scores=to_numpy(batch.scores))
    return Kept(*(to_device_of(own, boxes) for own in _on_host(batch, rules, precision, backend)))


def _on_host(batch: ScoredBoxes, rules: MulticlassRules, precision: str, backend: Backend) -> Kept:
    batch.check_boxes()
    images, labels, index, values = batch.candidates(rules.score_threshold, rules.background_label)
    flat, groups = batch.flat_boxes, images * batch.classes + labels
    shapes = flat[index] if rules.normalized else pixel_inclusive_boxes(flat[index])
    ranking = run_nms(shapes, values, groups, rules.within_a_class(), backend).ranking()
    kept = first_k_by_code(ranking, images, most := rules.most_per_image(batch.sizes))
    if rules.keep_top_k < 0 and len(kept) < len(ranking):
        warn_of_cut_padding(most)
    kept = first_k_by_code(kept if batch.is_shared else np.sort(kept), groups, -1)

    rows = np.empty((len(kept), 2 + flat.width), precision)
    rows[:, 0], rows[:, 1], rows[:, 2:] = labels[kept], values[kept], flat.numbers[index[kept]]
    counts = np.bincount(images[kept], minlength=len(batch.sizes)).astype(np.int32)
    padded = pad(rows, counts, most) if rules.padded else rows
    return Kept(padded, index[kept, None].astype(np.int32), counts)


def pad(rows: Floats, counts: NDArray[Any], length: int) -> Floats:
    """Reshape rows that are sorted by image to [images, length, columns], padded with -1."""
    shape = len(counts), length, rows.shape[1]
    if not fits_in_memory(math.prod(shape) * rows.itemsize):
        raise ObbError(f"padded output of shape {list(shape)} does not fit in memory.")
    padded = np.full(shape, -1, rows.dtype)
    places = places_in_runs(np.append(0, np.cumsum(counts)))
    padded[np.repeat(np.arange(len(counts)), counts), places] = rows
    return padded
