"""From anchors and a head's deltas to boxes, as mmrotate's and mmdet's delta coders do it."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from obbtool.arguments import as_number, as_positive
from obbtool.arrays import (
    Array,
    as_array,
    cast,
    detached,
    namespace,
    to_compute_type,
    to_device_of,
    type_name,
)
from obbtool.boxes.kinds import centred, check_boxes
from obbtool.errors import ObbError, counted, one_of

ANGLE_RANGES = {"oc": None, "le90": -math.pi / 2, "le135": -math.pi / 4}
"""Where each half turn of angles begins. mmrotate never wraps `oc`."""
_MAX_GROWTH = -math.log(0.016)


@np.errstate(all="ignore")
def decode_deltas(
    anchors: ArrayLike,
    deltas: ArrayLike,
    *,
    target_means: Sequence[float] | None = None,
    target_stds: Sequence[float] | None = None,
    angle_range: str = "oc",
    norm_factor: float | None = None,
    edge_swap: bool = False,
    proj_xy: bool = False,
    ctr_clamp: float | None = None,
    clip_to: Sequence[float] | float | None = None,
) -> Array:
    """The box that each delta makes of its anchor. Deltas may have leading batch dimensions.

    Five deltas (dx, dy, dw, dh, da) give rboxes, and four give hboxes. Anchors are hboxes or
    rboxes. The keywords are mmrotate's, except that `ctr_clamp` needs no switch beside it, and
    `clip_to` is the image's (width, height).

    >>> decode_deltas([[10, 10, 8, 4, 0]], [[0.5, 0, 0, 0, 0.25]])
    array([[14.  , 10.  ,  8.  ,  4.  ,  0.25]])
    """
    start = ANGLE_RANGES[one_of("angle range", angle_range, ANGLE_RANGES)]
    steps = to_compute_type(as_array(deltas, "deltas"))
    priors = cast(to_device_of(as_array(anchors, "anchors"), steps), type_name(steps))
    _check_shapes(tuple(priors.shape), tuple(steps.shape))
    check_boxes(detached(priors).reshape(-1, priors.shape[-1]), lambda row: f"anchors[{row}]")
    if not namespace(steps).isfinite(steps).all():
        raise ObbError("deltas: some are NaN or infinite. Check the export.")
    size = (
        None
        if clip_to is None
        else [as_positive(v, "clip_to") for v in np.resize(clip_to, 2).tolist()]
    )
    xp, width = namespace(steps), steps.shape[-1]
    steps = steps * _each(target_stds, 1, "target_stds", steps)
    steps = steps + _each(target_means, 0, "target_means", steps)

    x, y, w, h, angle = centred(priors)
    dx, dy, least = steps[..., 0] * w, steps[..., 1] * h, -_MAX_GROWTH
    if ctr_clamp is not None:
        most = as_positive(ctr_clamp, "ctr_clamp")
        dx, dy, least = xp.clip(dx, -most, most), xp.clip(dy, -most, most), -math.inf
    if proj_xy:
        cos, sin = xp.cos(angle), xp.sin(angle)
        dx, dy = dx * cos - dy * sin, dx * sin + dy * cos
    x, y = x + dx, y + dy
    w = w * xp.exp(xp.clip(steps[..., 2], least, _MAX_GROWTH))
    h = h * xp.exp(xp.clip(steps[..., 3], least, _MAX_GROWTH))

    if width == 4:
        sides = [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
        if size:
            sides = [xp.clip(side, 0, size[k % 2]) for k, side in enumerate(sides)]
        return xp.stack(sides, -1)

    def wrapped(angles: Array) -> Array:
        return angles if start is None else (angles - start) % math.pi + start

    unit = as_number(norm_factor, "norm_factor") * math.pi if norm_factor else 1
    angle = wrapped(angle + steps[..., 4] * unit)
    if size:
        x, y = xp.clip(x, 0, size[0] - 1), xp.clip(y, 0, size[1] - 1)
    if edge_swap:
        angle = wrapped(xp.where(w > h, angle, angle + math.pi / 2))
        w, h = xp.maximum(w, h), xp.minimum(w, h)
    return xp.stack([x, y, w, h, angle], -1)


def _check_shapes(anchors: tuple[int, ...], deltas: tuple[int, ...]) -> None:
    for name, shape in ("anchors", anchors), ("deltas", deltas):
        if len(shape) < 2 or shape[-1] not in (4, 5):
            raise ObbError(f"{name}: shape {shape} should be (..., N, 5), or 4 for upright boxes.")
    if anchors[-2] != deltas[-2] or anchors[:-2] not in ((), (1,), deltas[:-2]):
        raise ObbError(
            f"there are {counted(anchors[-2], 'anchor')} and {counted(deltas[-2], 'delta')} "
            f"(shapes {anchors} and {deltas}). Give one delta for each anchor."
        )
    if anchors[-1] > deltas[-1]:
        raise ObbError("four deltas make hboxes, but these anchors are rboxes. Give hboxes.")


def _each(values: Sequence[float] | None, default: float, name: str, steps: Array) -> Array:
    """A number for each column of the deltas."""
    width = steps.shape[-1]
    numbers = as_array([default] * width if values is None else values, name)
    if tuple(numbers.shape) != (width,):
        raise ObbError(f"{name} must be {width} numbers, one for each delta.")
    return to_device_of(cast(numbers, type_name(steps)), steps)
