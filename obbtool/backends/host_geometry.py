"""Compiled geometry for arrays in the host's memory. Other devices use array code in `ops`."""

import math

import numpy as np

from obbtool.backends import Gradients
from obbtool.backends.cpu import CpuBackend, _core, as_contiguous, usable_threads
from obbtool.backends.host import untangle_boxes
from obbtool.core.arrays import Floats, Mask
from obbtool.core.validation import Batch

COMPILED_LOSSES = dict(_core.Loss.__members__)
_INSTRUCTION_SET = len(_core.instruction_sets()) - 1
"""The position of the best one. All of them give the same results."""


def flag_points_in_boxes(points: Floats, batch: Batch) -> Mask:
    """Flags [..., P, N], for points [..., P, 2] and valid boxes [..., N]. 3D boxes need a z too."""
    boxes = untangle_boxes(batch.boxes).for_backend()
    if batch.boxes.kind.is_3d:
        boxes = np.hstack([boxes, batch.boxes.numbers[:, [2, 5]]])
    boxes = boxes.reshape(*batch.leading, boxes.shape[1])
    leading = np.broadcast_shapes(points.shape[:-2], boxes.shape[:-2])
    shape = (*leading, points.shape[-2], boxes.shape[-2])
    if math.prod(boxes.shape[:-2]) == 1:  # Boxes that all the images share are indexed only once.
        points, leading = points.reshape(-1, points.shape[-1]), ()

    def by_image(side: Floats) -> Floats:
        repeated = np.empty((*leading, *side.shape[-2:]))
        repeated[...] = side
        return repeated.reshape(math.prod(leading), *side.shape[-2:])

    flags = np.zeros((math.prod(leading), points.shape[-2], boxes.shape[-2]), bool)
    _core.flag_points_in_boxes(by_image(points), by_image(boxes), usable_threads(), flags)
    return flags.reshape(shape)


def rectangle_losses(
    a: Floats, b: Floats, needed: tuple[bool, bool], kind: str, backend: CpuBackend | None
) -> Gradients:
    """The losses of pairs of valid hboxes or rboxes, and the gradient for each side `needed`.

    The backend computes the IoU. It is None for a loss that does not use the IoU.
    """
    a, b = as_contiguous(a), as_contiguous(b)
    values = backend.overlaps(a, b, "iou", True) if backend else np.zeros(len(a), a.dtype)
    grad_a = np.empty((len(a), a.shape[1] if needed[0] else 0), a.dtype)
    grad_b = np.empty((len(b), b.shape[1] if needed[1] else 0), b.dtype)
    threads = backend.threads if backend else usable_threads()
    _core.write_losses(
        a, b, COMPILED_LOSSES[kind], _INSTRUCTION_SET, threads, values, grad_a, grad_b
    )
    return Gradients(values, grad_a, grad_b)


def hull_areas(xs: Floats, ys: Floats, needed: tuple[bool, bool]) -> Gradients:
    """The area of the convex hull of each row's points. Both gradients are always computed."""
    points = np.stack([xs, ys], -1).reshape(len(xs), 2 * xs.shape[1])
    _core.write_hull_areas(points, areas := np.empty(len(xs)), gradients := np.empty(points.shape))
    return Gradients(areas, gradients[:, 0::2], gradients[:, 1::2])
