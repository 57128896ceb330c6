"""Plain NMS of an array of boxes."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from obbtool.backends import Backend
from obbtool.core.arguments import one_each
from obbtool.core.arrays import (
    Array,
    as_array,
    is_tensor,
    namespace,
    to_compute_type,
    to_device_of,
    to_numpy,
    type_name,
)
from obbtool.core.checking import as_boxes
from obbtool.core.errors import ObbError
from obbtool.ops.checking import check_scored
from obbtool.ops.measures import measure_named
from obbtool.ops.nms import on_device
from obbtool.ops.nms.engine import run_nms
from obbtool.ops.nms.methods import HARD
from obbtool.ops.nms.rules import NmsRules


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
    if on_device.can_run(shapes, rules, backend):
        codes = None if labels is None else to_device_of(label_codes(labels), ranks)
        return on_device.keep(shapes, ranks, codes, rules, backend)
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
