"""What `nms` and `multiclass_nms` do once their options are checked, on the host or on a device.

Tensors stay on their device if the backend can run the rules there. A GPU is fast only while the
host runs ahead of it, so each step on a device is one operation on whole tensors, and the host
waits only to learn a size.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.backends import Backend, FusedBackend, Groups, for_backend
from obbtool.backends.host import untangle_boxes
from obbtool.core.arguments import check_one_per_box
from obbtool.core.arrays import (
    Array,
    Floats,
    as_array,
    cast,
    dtype_name,
    is_tensor,
    namespace,
    to_compute_type,
    to_device_of,
    to_numpy,
)
from obbtool.core.boxes import Boxes
from obbtool.core.errors import ObbError, fits_in_memory, option_name, warn
from obbtool.core.validation import as_boxes
from obbtool.ops.checking import check_boxes_and_scores
from obbtool.ops.measures import above, measure_named
from obbtool.ops.nms.engine import NmsRules, kept_rows
from obbtool.ops.nms.methods import HARD, METHODS
from obbtool.ops.nms.scored_boxes import Kept, MulticlassRules, ScoredBoxes, result_dtype
from obbtool.ops.ordering import first_k_by_code, places_in_runs


def run_plain_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: Array,
    threshold: float,
    box: str | None,
    mode: str,
    method: str,
    backend: Backend,
) -> Array:
    """The indices of the boxes to keep, by descending score.

    The boxes and the scores are two arrays, or two tensors on one device.
    """
    shapes = as_boxes(boxes, "boxes", box)
    rules = NmsRules(threshold, METHODS[method], measure_named(mode))
    values: Array = check_one_per_box(
        to_compute_type(as_array(scores, "scores")), len(shapes), "scores"
    )
    check_boxes_and_scores(shapes, values, backend)
    if labels is not None:
        labels = labels if is_tensor(labels) else np.asarray(labels)
        check_one_per_box(labels, len(shapes), "labels")
    if _can_run_on_device(shapes, rules, backend):
        order = values.argsort(descending=True, stable=True)
        codes = None if labels is None else to_device_of(label_codes(labels), values)[order]
        return order[~_suppressed_on_device(shapes[order], codes, rules, backend)]
    groups = None if labels is None else _number_labels(to_numpy(labels))
    shapes = shapes.with_numbers(to_numpy(shapes.numbers))
    return to_device_of(kept_rows(shapes, to_numpy(values), groups, rules, backend), boxes)


def run_multiclass_nms(
    boxes: Array,
    scores: Array,
    rois_num: ArrayLike | None,
    rules: MulticlassRules,
    backend: Backend,
) -> Kept:
    """NMS for each class of each image, of two arrays or of two tensors on one device."""
    batch = ScoredBoxes.of(to_compute_type(boxes), to_compute_type(scores), rois_num)
    dtype = result_dtype(boxes, scores)
    if _can_run_on_device(batch.flat_boxes, rules.for_one_class(), backend):
        return _multiclass_on_device(batch, rules, dtype, backend)
    batch = batch._replace(boxes=to_numpy(batch.boxes), scores=to_numpy(batch.scores))
    kept = _multiclass_on_host(batch, rules, dtype, backend)
    return Kept(*(to_device_of(array, boxes) for array in kept))


def label_codes(labels: Array) -> Array:
    """Integers that are equal where the labels are. Signed integers are returned unchanged."""
    return labels if dtype_name(labels).startswith("int") else _number_labels(labels)


def pad(rows: Floats, counts: NDArray[Any], length: int) -> Floats:
    """Reshape rows that are sorted by image to [images, length, columns], padded with -1."""
    shape = len(counts), length, rows.shape[1]
    if not fits_in_memory(math.prod(shape) * rows.itemsize):
        raise ObbError(
            f"padded output of shape {list(shape)} does not fit in memory. Use a smaller "
            f"{option_name('keep_top_k')}."
        )
    padded = np.full(shape, -1, rows.dtype)
    positions = places_in_runs(np.append(0, np.cumsum(counts)))
    padded[np.repeat(np.arange(len(counts)), counts), positions] = rows
    return padded


def _number_labels(labels: Array) -> Array:
    """Number the distinct labels from 0, and give each label's number."""
    if is_tensor(labels) and labels.is_floating_point():
        labels = labels.nan_to_num(-np.inf)  # As in NumPy, all NaNs are one label.
    try:
        return namespace(labels).unique(labels, return_inverse=True)[1]
    except TypeError:
        raise ObbError("labels: the values differ in type. Give all numbers or all text.") from None


def _multiclass_on_host(
    batch: ScoredBoxes, rules: MulticlassRules, dtype: str, backend: Backend
) -> Kept:
    batch.check_boxes()
    images, labels, index, scores = batch.candidates(rules.score_threshold, rules.background_label)
    boxes, groups = batch.flat_boxes, images * batch.classes + labels
    shapes = rules.shapes_of(boxes[index])
    ranking = kept_rows(shapes, scores, groups, rules.for_one_class(), backend)
    kept = first_k_by_code(ranking, images, limit := rules.max_per_image(batch.sizes))
    if rules.keep_top_k < 0 and len(kept) < len(ranking):
        _warn_of_truncated_padding(limit)
    kept = first_k_by_code(kept if batch.is_shared else np.sort(kept), groups, -1)

    rows = np.empty((len(kept), 2 + boxes.width), dtype)
    rows[:, 0], rows[:, 1], rows[:, 2:] = labels[kept], scores[kept], boxes.numbers[index[kept]]
    counts = np.bincount(images[kept], minlength=len(batch.sizes)).astype(np.int32)
    if rules.padded:
        rows = pad(rows, counts, limit)
    return Kept(rows, index[kept, None].astype(np.int32), counts)


def _warn_of_truncated_padding(limit: int) -> None:
    warn(
        f"padded output holds {limit:,} rows per image, but NMS kept more boxes than that, so "
        "some were dropped. Pass keep_top_k to set the number of rows."
    )


def _can_run_on_device(boxes: Boxes, rules: NmsRules, backend: Backend) -> bool:
    """Whether the boxes are tensors, and the rules are plain greedy NMS that the backend has."""
    if not (backend.uses_tensors and is_tensor(boxes.numbers)):
        return False
    is_built_in = rules.measure.built_in_mode(boxes.kind.is_3d) is not None
    return is_built_in and rules.method is HARD and rules.eta >= 1 and rules.iou_threshold >= 0


def _suppressed_on_device(boxes: Boxes, codes: Array, rules: NmsRules, backend: Backend) -> Array:
    """Which boxes greedy NMS drops. They are valid, and sorted by descending score.

    Only boxes with equal codes suppress each other, or all boxes if `codes` is None.
    """
    torch, shapes = namespace(boxes.numbers), boxes.for_backend()
    mode, dtype = str(rules.measure.built_in_mode(boxes.kind.is_3d)), dtype_name(shapes)
    cutoffs = np.array([above(rules.iou_threshold, dtype)], dtype)
    if isinstance(backend, FusedBackend):
        is_suppressed = backend.suppression_mask(shapes, codes, mode, float(cutoffs[0]))
        if is_suppressed is not None:
            return is_suppressed
        backend = backend.host
    rows = order = torch.arange(len(shapes), device=shapes.device)
    starts = np.array([0, len(shapes)])
    if codes is not None:
        codes, order = codes.sort(stable=True)
        starts = np.append(0, np.cumsum(to_numpy(codes.unique_consecutive(return_counts=True)[1])))
    grouped = untangle_boxes(Boxes.by_width(for_backend(backend, shapes[order])))
    suppressors = backend.suppress(Groups(grouped.numbers, starts), mode, cutoffs)
    is_suppressed = to_device_of(suppressors, rows) != rows
    return torch.empty_like(is_suppressed).index_put_((order,), is_suppressed)


def _multiclass_on_device(
    batch: ScoredBoxes, rules: MulticlassRules, dtype: str, backend: Backend
) -> Kept:
    torch, image_count = namespace(batch.boxes), len(batch.sizes)
    images, labels, index, scores = _candidates_on_device(batch, rules, backend)
    boxes, groups = batch.flat_boxes[index], labels.add(images, alpha=batch.classes)
    shapes = rules.shapes_of(boxes)
    is_suppressed = _suppressed_on_device(shapes, groups, rules.for_one_class(), backend)

    # A row is dropped by giving it to an extra image after the last, so that it sorts to the end.
    images, by_image = images.masked_fill(is_suppressed, image_count).sort(stable=True)
    if (limit := rules.max_per_image(batch.sizes)) >= 0:
        is_over_limit = _are_over_limit(images, limit)
        if rules.keep_top_k < 0 and (is_over_limit & (images[limit:] < image_count)).any():
            _warn_of_truncated_padding(limit)
        images[limit:].masked_fill_(is_over_limit, image_count)
    keys = labels[by_image].add_(images, alpha=batch.classes)
    if not batch.is_shared:
        keys = keys * len(batch.flat_boxes) + index[by_image]
    counts = images.new_zeros(image_count + 1, dtype=torch.int32)
    counts.scatter_(0, images, 1, reduce="add")
    order = keys.argsort(stable=True)[: len(keys) - counts.tolist()[-1]]

    kept, counts = by_image[order], counts[:image_count]
    rows = cast(torch.cat([labels[:, None], scores[:, None], boxes.numbers], 1)[kept], dtype)
    if rules.padded:
        rows = _pad_on_device(rows, images[order], counts, limit)
    return Kept(rows, index[kept, None], counts)


def _candidates_on_device(
    batch: ScoredBoxes, rules: MulticlassRules, backend: Backend
) -> list[Array]:
    """The image, class, box index and score of each candidate for NMS.

    They are sorted by descending score, and ties by class and then by box.
    """
    torch = namespace(batch.scores)
    scores = batch.scores if batch.is_shared else batch.scores.T[None]
    with np.errstate(over="ignore"):
        is_candidate = scores > float(np.array(rules.score_threshold).astype(dtype_name(scores)))
    if 0 <= rules.background_label < batch.classes:
        is_candidate[:, rules.background_label].fill_(False)
    positions = _check_and_find_nonzero(batch, is_candidate, backend)
    values, order = scores[positions.unbind(1)].sort(descending=True, stable=True)
    images, labels, boxes = positions[order].unbind(1)
    index = boxes.new_empty(len(boxes), dtype=torch.int32)
    if batch.is_shared:
        torch.add(boxes, images, alpha=scores.shape[2], out=index)
    else:
        torch.add(labels, boxes, alpha=batch.classes, out=index)
        images = to_device_of(np.repeat(np.arange(len(batch.sizes)), batch.sizes), boxes)[boxes]
    if rules.nms_top_k < 0:
        return [images, labels, index, values]
    groups, by_group = labels.add(images, alpha=batch.classes).sort(stable=True)
    is_in_top_k = torch.ones_like(groups, dtype=bool)
    is_in_top_k[by_group[rules.nms_top_k :]] = ~_are_over_limit(groups, rules.nms_top_k)
    rows = is_in_top_k.nonzero()[:, 0]
    return [column[rows] for column in (images, labels, index, values)]


def _check_and_find_nonzero(batch: ScoredBoxes, mask: Array, backend: Backend) -> Array:
    """Check the batch and return `mask.nonzero()`. A fused backend waits only once for both."""
    if isinstance(backend, FusedBackend):
        faults = backend.flag_invalid(batch.flat_boxes.for_backend(), batch.scores, "scores or NaN")
        faults, positions = faults.to("cpu", non_blocking=True), mask.nonzero()
        # `nonzero` of an empty mask does not wait, so the faults may not have been copied yet.
        if mask.numel() and not faults.numpy().any():
            return positions
    batch.check_boxes()
    batch.check_scores()
    return mask.nonzero()


def _are_over_limit(sorted_codes: Array, limit: int) -> Array:
    """For each of `sorted_codes[limit:]`, whether `limit` equal codes come before it."""
    return sorted_codes[limit:] == sorted_codes[: max(len(sorted_codes) - limit, 0)]


def _pad_on_device(rows: Array, images: Array, counts: Array, length: int) -> Array:
    positions = namespace(rows).arange(len(rows), device=rows.device)
    padded = rows.new_full((len(counts), length, rows.shape[1]), -1)
    padded[images, positions - (counts.cumsum(0) - counts)[images]] = rows
    return padded
