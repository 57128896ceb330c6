"""NMS as operators, whose results have a length that depends on the data."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from obbtool.backends import Choice, for_nms_of
from obbtool.core.arrays import (
    Array,
    as_array,
    first_tensor,
    is_tensor,
    to_compute_type,
    to_device_of,
    to_numpy,
)
from obbtool.core.boxes import flat_corners
from obbtool.ops import short_way
from obbtool.ops.nms.arrays import keep, keep_by_class, label_codes
from obbtool.ops.nms.scored_boxes import Kept, MulticlassRules, result_type
from obbtool.ops.tensors.registration import backend_named, call, name_of, operator


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: Array,
    threshold: float,
    box: str | None,
    mode: str,
    backend: Choice,
) -> Array:
    """As `obbtool.nms`, where the boxes or the scores are a tensor."""
    home = first_tensor(boxes, scores)
    if labels is not None:
        labels = labels.detach() if is_tensor(labels) else label_codes(np.asarray(labels))
        labels = to_device_of(labels, home)
    sides = _tensor(boxes, "boxes", home), _tensor(scores, "scores", home)
    return call(_nms, *sides, labels, threshold, box, mode, name_of(backend))


def multiclass_nms(
    boxes: Array, scores: Array, rois_num: ArrayLike | None, rules: MulticlassRules, backend: Choice
) -> Kept:
    """As `obbtool.multiclass_nms`, where the boxes or the scores are a tensor."""
    home = first_tensor(boxes, scores)
    sides = _tensor(boxes, "boxes", home), _tensor(scores, "scores", home)
    counts = None if rois_num is None else torch.as_tensor(as_array(rois_num, "rois_num"))
    return Kept(*call(_multiclass_nms, *sides, counts, *rules, name_of(backend)))


def _tensor(values: ArrayLike, name: str, home: Tensor) -> Array:
    return to_device_of(as_array(values, name), home).detach()


@operator
def _nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    threshold: float,
    box: str | None,
    mode: str,
    backend: str | None,
) -> Tensor:
    engine, kept = for_nms_of(scores.numel(), backend_named(backend, boxes)), None
    arrays: list[Array] = [boxes, scores, labels]
    if not engine.uses_tensors:
        arrays = [to_numpy(to_compute_type(tensor)) for tensor in (boxes, scores)]
        arrays.append(None if labels is None else to_numpy(labels))
    if box is None:
        kept = short_way.keep(arrays[0], arrays[1], arrays[2], threshold, mode, engine)
    if kept is None:
        kept = keep(arrays[0], arrays[1], arrays[2], threshold, box, mode, engine)
    return to_device_of(kept, boxes)


@torch.library.register_fake(_nms)
def _(boxes: Tensor, *rest: Any) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@operator
def _multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
    padded: bool,
    backend: str | None,
) -> tuple[Tensor, Tensor, Tensor]:
    limits = score_threshold, nms_top_k, keep_top_k, nms_threshold
    rules = MulticlassRules(*limits, normalized, nms_eta, background_label, padded)
    engine = for_nms_of(scores.numel(), backend_named(backend, boxes))
    kept = keep_by_class(boxes, scores, rois_num, rules, engine)
    return kept.rows, kept.index, kept.counts


@torch.library.register_fake(_multiclass_nms)
def _(boxes: Tensor, scores: Tensor, rois_num: Tensor | None, *options: Any) -> tuple[Tensor, ...]:
    rules, unknown = MulticlassRules(*options[:-1]), torch.library.get_ctx().new_dynamic_size
    images = scores.shape[0] if scores.ndim == 3 else 1 if rois_num is None else rois_num.numel()
    kept, width = unknown(), 2 + flat_corners(boxes)[0].shape[-1]
    rows: tuple[Any, ...] = (kept, width)
    if rules.padded:
        rows = (images, rules.keep_top_k if rules.keep_top_k >= 0 else unknown(), width)
    return (
        boxes.new_empty(rows, dtype=getattr(torch, result_type(boxes, scores))),
        boxes.new_empty((kept, 1), dtype=torch.int32),
        boxes.new_empty(images, dtype=torch.int32),
    )
