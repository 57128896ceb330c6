"""The kinds of loss. To add one, write it and list it in `LOSSES`."""

from collections.abc import Callable
from functools import partial

from obbtool.backends import Choice
from obbtool.core.arrays import Array, cast
from obbtool.core.boxes import Boxes
from obbtool.ops import enclosing, losses_gaussians
from obbtool.ops.dense import overlaps
from obbtool.ops.measures import IOU
from obbtool.ops.pairing import ALIGNED, with_nan_for_bad_boxes

Loss = Callable[[Boxes, Boxes, Choice], Array]
"""Takes unchecked boxes of one precision, and gives NaN for the pair of a bad one."""


def _iou(predicted: Boxes, target: Boxes, backend: Choice) -> Array:
    return 1 - overlaps(predicted, target, IOU, ALIGNED, False, backend)


def _penalised(
    penalty: Callable[[Boxes, Boxes, Array], Array],
    predicted: Boxes,
    target: Boxes,
    backend: Choice,
) -> Array:
    def compute(own: Boxes, other: Boxes) -> Array:
        iou = overlaps(own, other, IOU, ALIGNED, True, backend)
        return 1 - iou + cast(penalty(own, other, iou), iou.dtype)

    return with_nan_for_bad_boxes(compute, predicted, target, ALIGNED)


def _gaussian(
    distance: Callable[[losses_gaussians.Gaussians, losses_gaussians.Gaussians], Array],
    predicted: Boxes,
    target: Boxes,
    backend: Choice,
) -> Array:
    def compute(own: Boxes, other: Boxes) -> Array:
        return cast(distance(losses_gaussians.of(own), losses_gaussians.of(other)), own.dtype)

    return with_nan_for_bad_boxes(compute, predicted, target, ALIGNED)


LOSSES: dict[str, Loss] = {
    "iou": _iou,
    "giou": partial(_penalised, enclosing.empty_share_of_hull),
    "diou": partial(_penalised, enclosing.centre_distance),
    "probiou": partial(_gaussian, losses_gaussians.hellinger),
    "gwd": partial(_gaussian, losses_gaussians.wasserstein),
    "kld": partial(_gaussian, losses_gaussians.kullback_leibler),
}
