"""NMS as torch operators. The length of their results depends on the data.

The operators' names and the names of their parameters are stored in exported programs, so they
must not change. A new parameter goes last, and has a default.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from obbtool.backends import Choice, choose_nms_backend, get_backend
from obbtool.core.arrays import (
    Array,
    as_array,
    first_tensor,
    is_tensor,
    to_compute_type,
    to_device_of,
    to_numpy,
)
from obbtool.core.conventions import as_box_array
from obbtool.core.validation import flatten_corners
from obbtool.ops import fast_path
from obbtool.ops.nms.arrays import label_codes, run_multiclass_nms, run_plain_nms
from obbtool.ops.nms.scored_boxes import Kept, MulticlassRules, result_dtype
from obbtool.ops.tensors.fast_path import try_as_arrays
from obbtool.ops.tensors.registration import (
    backend_to_name,
    call_operator,
    operator,
    resolve_backend,
)


def nms_of_tensors(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: Array,
    threshold: float,
    box: str | None,
    mode: str,
    method: str,
    backend: Choice,
) -> Array:
    """Run `obbtool.nms` through its operator. The boxes or the scores must be a tensor."""

    def of_arrays(boxes: Array, scores: Array, labels: Array) -> Array:
        return _nms_on_backend(boxes, scores, labels, threshold, box, mode, method, backend)

    if (kept := try_as_arrays(of_arrays, (boxes, scores, labels), backend)) is not None:
        return kept
    tensor = first_tensor(boxes, scores)
    if labels is not None:
        labels = labels.detach() if is_tensor(labels) else label_codes(np.asarray(labels))
        labels = to_device_of(labels, tensor)
    inputs = _to_tensors(as_box_array(boxes, "boxes"), as_array(scores, "scores"), tensor)
    options = threshold, box, mode, backend_to_name(backend), method
    return call_operator(_nms, *inputs, labels, *options)


def multiclass_nms_of_tensors(
    boxes: Array, scores: Array, rois_num: ArrayLike | None, rules: MulticlassRules, backend: Choice
) -> Kept:
    """Run `obbtool.multiclass_nms` through its operator. The boxes or scores must be a tensor."""

    def of_arrays(boxes: Array, scores: Array) -> Kept:
        return run_multiclass_nms(boxes, scores, rois_num, rules, get_backend(backend))

    if (kept := try_as_arrays(of_arrays, (boxes, scores), backend)) is not None:
        return Kept(*kept)
    inputs = _to_tensors(boxes, scores, first_tensor(boxes, scores))
    counts = None if rois_num is None else torch.as_tensor(as_array(rois_num, "rois_num"))
    options = *rules[:-1], backend_to_name(backend), rules.angle
    return Kept(*call_operator(_multiclass_nms, *inputs, counts, *options))


def _to_tensors(boxes: Array, scores: Array, device_of: Tensor) -> list[Tensor]:
    return [to_device_of(values, device_of).detach() for values in (boxes, scores)]


def _nms_on_backend(
    boxes: Array,
    scores: Array,
    labels: Array,
    threshold: float,
    box: str | None,
    mode: str,
    method: str,
    choice: Choice,
) -> Array:
    kept = fast_path.try_nms(boxes, scores, labels, threshold, box, mode, method, choice)
    if kept is not None:
        return kept
    return run_plain_nms(boxes, scores, labels, threshold, box, mode, method, get_backend(choice))


@operator
def _nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    threshold: float,
    box: str | None,
    mode: str,
    backend: str | None,
    method: str = "hard",
) -> Tensor:
    engine = choose_nms_backend(scores.numel(), resolve_backend(backend, boxes))
    arrays: list[Array] = [boxes, scores, labels]
    if not engine.uses_tensors:
        arrays = [to_numpy(to_compute_type(tensor)) for tensor in (boxes, scores)]
        arrays.append(None if labels is None else to_numpy(labels))
    kept = _nms_on_backend(arrays[0], arrays[1], arrays[2], threshold, box, mode, method, engine)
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
    angle: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    limits = score_threshold, nms_top_k, keep_top_k, nms_threshold
    rules = MulticlassRules(*limits, normalized, nms_eta, background_label, padded, angle)
    engine = choose_nms_backend(scores.numel(), resolve_backend(backend, boxes))
    kept = run_multiclass_nms(boxes, scores, rois_num, rules, engine)
    return kept.rows, kept.index, kept.counts


@torch.library.register_fake(_multiclass_nms)
def _(boxes: Tensor, scores: Tensor, rois_num: Tensor | None, *options: Any) -> tuple[Tensor, ...]:
    rules = MulticlassRules(*options[:8])  # The backend and the angle do not affect the shapes.
    dynamic_size = torch.library.get_ctx().new_dynamic_size
    images = scores.shape[0] if scores.ndim == 3 else 1 if rois_num is None else rois_num.numel()
    kept, width = dynamic_size(), 2 + flatten_corners(boxes)[0].shape[-1]
    rows: tuple[Any, ...] = (kept, width)
    if rules.padded:
        rows = (images, rules.keep_top_k if rules.keep_top_k >= 0 else dynamic_size(), width)
    return (
        boxes.new_empty(rows, dtype=getattr(torch, result_dtype(boxes, scores))),
        boxes.new_empty((kept, 1), dtype=torch.int32),
        boxes.new_empty(images, dtype=torch.int32),
    )
