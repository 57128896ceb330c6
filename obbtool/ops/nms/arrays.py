"""NMS over a score for every box and class, with Paddle's parameters and layouts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.backends import Backend, FusedBackend, Groups, for_backend
from obbtool.backends.host import quickly_untangled
from obbtool.core.arguments import one_each
from obbtool.core.arrays import (
    Array,
    Floats,
    as_array,
    cast,
    is_tensor,
    namespace,
    to_compute_type,
    to_device_of,
    to_numpy,
    type_name,
)
from obbtool.core.boxes import Boxes, as_boxes
from obbtool.core.errors import ObbError
from obbtool.core.memory import fits_in_memory
from obbtool.ops.checking import check_scored
from obbtool.ops.measures import above, measure_named
from obbtool.ops.nms.engine import NmsRules, pixel_inclusive_boxes, run_nms
from obbtool.ops.nms.methods import HARD
from obbtool.ops.nms.scored_boxes import (
    Kept,
    MulticlassRules,
    ScoredBoxes,
    result_type,
    warn_of_cut_padding,
)
from obbtool.ops.ordering import first_k_by_code, places_in_runs

# JOINED from ops.nms.on_device: Greedy NMS of tensors that never leave their device.
#
# A GPU is fast only while the host runs ahead of it, so each step here is one operation on whole
# tensors, and the host waits only to learn a size. Rows are dropped by sorting them to the end.


def can_run(boxes: Boxes, rules: NmsRules, backend: Backend) -> bool:
    """Under any other rules, it is the host that decides."""
    if not (backend.uses_tensors and is_tensor(boxes.numbers)):
        return False
    is_built_in = rules.measure.built_in_mode(boxes.kind.is_3d) is not None
    return is_built_in and rules.eta >= 1 and rules.iou_threshold >= 0


def keep_on_device(
    boxes: Boxes, scores: Array, codes: Array, rules: NmsRules, backend: Backend
) -> Array:
    """The indices of the survivors, by descending score."""
    order = scores.argsort(descending=True, stable=True)
    codes = None if codes is None else codes[order]
    return order[~_suppressed(boxes[order], codes, rules, backend)]


def keep_by_class_on_device(
    batch: ScoredBoxes, rules: MulticlassRules, precision: str, backend: Backend
) -> Kept:
    """As `obbtool.multiclass_nms`."""
    torch, batch_size = namespace(batch.boxes), len(batch.sizes)
    images, labels, index, scores = _best_first(batch, rules, backend)
    boxes, groups = batch.flat_boxes[index], labels.add(images, alpha=batch.classes)
    shapes = boxes if rules.normalized else pixel_inclusive_boxes(boxes)
    is_lost = _suppressed(shapes, groups, rules.within_a_class(), backend)

    # A dropped row belongs to an image past the last.
    images, by_image = images.masked_fill(is_lost, batch_size).sort(stable=True)
    if (most := rules.most_per_image(batch.sizes)) >= 0:
        is_surplus = _are_past(images, most)
        if rules.keep_top_k < 0 and (is_surplus & (images[most:] < batch_size)).any():
            warn_of_cut_padding(most)
        images[most:].masked_fill_(is_surplus, batch_size)
    keys = labels[by_image].add_(images, alpha=batch.classes)
    if not batch.is_shared:
        keys = keys * len(batch.flat_boxes) + index[by_image]
    counts = images.new_zeros(batch_size + 1, dtype=torch.int32)
    counts.scatter_(0, images, 1, reduce="add")
    order = keys.argsort(stable=True)[: len(keys) - counts.tolist()[-1]]

    kept, counts = by_image[order], counts[:batch_size]
    rows = cast(torch.cat([labels[:, None], scores[:, None], boxes.numbers], 1)[kept], precision)
    if rules.padded:
        rows = _padded(rows, images[order], counts, most)
    return Kept(rows, index[kept, None], counts)


def _suppressed(boxes: Boxes, codes: Array, rules: NmsRules, backend: Backend) -> Array:
    """For valid boxes by descending score. Only equal codes compete, or all if they are None."""
    torch, shapes = namespace(boxes.numbers), boxes.for_backend()
    mode, precision = str(rules.measure.built_in_mode(boxes.kind.is_3d)), type_name(shapes)
    cutoffs = np.array([above(rules.iou_threshold, precision)], precision)
    if isinstance(backend, FusedBackend):
        found = backend.suppressed(shapes, codes, mode, float(cutoffs[0]))
        if found is not None:
            return found
        backend = backend.host
    rows = order = torch.arange(len(shapes), device=shapes.device)
    starts = np.array([0, len(shapes)])
    if codes is not None:
        codes, order = codes.sort(stable=True)
        starts = np.append(0, np.cumsum(to_numpy(codes.unique_consecutive(return_counts=True)[1])))
    grouped = quickly_untangled(Boxes.by_width(for_backend(backend, shapes[order])))
    suppressors = backend.suppress(Groups(grouped.numbers, starts), mode, cutoffs)
    is_lost = to_device_of(suppressors, rows) != rows
    return torch.empty_like(is_lost).index_put_((order,), is_lost)


def _best_first(batch: ScoredBoxes, rules: MulticlassRules, backend: Backend) -> list[Array]:
    """The image, class, box and score of each pair that competes. Ties go by class, then by box."""
    torch, scores = (
        namespace(batch.scores),
        batch.scores if batch.is_shared else batch.scores.T[None],
    )
    with np.errstate(over="ignore"):
        wanted = scores > float(np.array(rules.score_threshold).astype(type_name(scores)))
    if 0 <= rules.background_label < batch.classes:
        wanted[:, rules.background_label].fill_(False)
    places = _places_once_checked(wanted, batch, backend)
    values, order = scores[places.unbind(1)].sort(descending=True, stable=True)
    images, labels, boxes = places[order].unbind(1)
    index = boxes.new_empty(len(boxes), dtype=torch.int32)
    if batch.is_shared:
        torch.add(boxes, images, alpha=scores.shape[2], out=index)
    else:
        torch.add(labels, boxes, alpha=batch.classes, out=index)
        images = to_device_of(np.repeat(np.arange(len(batch.sizes)), batch.sizes), boxes)[boxes]
    if rules.nms_top_k < 0:
        return [images, labels, index, values]
    groups, by_group = labels.add(images, alpha=batch.classes).sort(stable=True)
    compete = torch.ones_like(groups, dtype=bool)
    compete[by_group[rules.nms_top_k :]] = ~_are_past(groups, rules.nms_top_k)
    rows = compete.nonzero()[:, 0]
    return [column[rows] for column in (images, labels, index, values)]


def _places_once_checked(wanted: Array, batch: ScoredBoxes, backend: Backend) -> Array:
    """`wanted.nonzero()`. A fused backend checks the batch within the wait for their number."""
    if isinstance(backend, FusedBackend):
        faults = backend.faults(batch.flat_boxes.for_backend(), batch.scores, "scores or NaN")
        faults, places = faults.to("cpu", non_blocking=True), wanted.nonzero()
        if wanted.numel() and not faults.numpy().any():  # An empty `nonzero` need not wait.
            return places
    batch.check_boxes()
    batch.check_scores()
    return wanted.nonzero()


def _are_past(codes: Array, most: int) -> Array:
    """For each of `codes[most:]`, which are sorted, whether that many equal ones precede it."""
    return codes[most:] == codes[: max(len(codes) - most, 0)]


def _padded(rows: Array, images: Array, counts: Array, length: int) -> Array:
    places = namespace(rows).arange(len(rows), device=rows.device)
    padded = rows.new_full((len(counts), length, rows.shape[1]), -1)
    padded[images, places - (counts.cumsum(0) - counts)[images]] = rows
    return padded


# JOINED from ops.nms.nms: Plain NMS of an array of boxes.


def keep(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: Array,
    threshold: float,
    box: str | None,
    mode: str,
    backend: Backend,
) -> Array:
    """As `obbtool.nms`. The boxes and scores are both tensors on one device, or neither is one."""
    shapes, rules = as_boxes(boxes, "boxes", box), NmsRules(threshold, HARD, measure_named(mode))
    ranks = one_each(to_compute_type(as_array(scores, "scores")), len(shapes), "scores")
    check_scored(shapes, ranks, backend)
    if labels is not None:
        labels = one_each(
            labels if is_tensor(labels) else np.asarray(labels), len(shapes), "labels"
        )
    if can_run(shapes, rules, backend):
        codes = None if labels is None else to_device_of(label_codes(labels), ranks)
        return keep_on_device(shapes, ranks, codes, rules, backend)
    groups = None if labels is None else _numbered(to_numpy(labels))
    shapes = shapes.with_numbers(to_numpy(shapes.numbers))
    return to_device_of(run_nms(shapes, to_numpy(ranks), groups, rules, backend).ranking(), boxes)


def label_codes(labels: Array) -> Array:
    """Integers that are equal where the labels are. Integer labels serve as they are."""
    return labels if type_name(labels).startswith("int") else _numbered(labels)


def _numbered(labels: Array) -> Array:
    if is_tensor(labels) and labels.is_floating_point():
        labels = labels.nan_to_num(-np.inf)  # As in NumPy, all NaNs are one label.
    try:
        return namespace(labels).unique(labels, return_inverse=True)[1]
    except TypeError:
        raise ObbError("labels: the values differ in type. Give all numbers or all text.") from None


# JOINED from ops.nms.arrays: NMS over a score for every box and class, with Paddle's parameters
# and layouts.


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
    if can_run(batch.flat_boxes, rules.within_a_class(), backend):
        return keep_by_class_on_device(batch, rules, precision, backend)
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
