"""From anchors and a head's deltas to boxes, as mmrotate's and mmdet's delta coders do it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy.typing import ArrayLike

from obbtool.core.arguments import as_number, as_pair, as_positive
from obbtool.core.arrays import (
    Array,
    as_array,
    cast,
    ignoring_float_errors,
    is_compiling,
    namespace,
    to_compute_type,
    to_device_of,
    type_name,
)
from obbtool.core.boxes import Boxes, check_boxes, in_argument
from obbtool.core.errors import ObbError, counted, one_of

CODER_RANGES = {"oc": None, "le90": -math.pi / 2, "le135": -math.pi / 4}
"""The start of each convention's 180-degree angle range. mmrotate never wraps `oc`."""
_MAX_GROWTH = -math.log(0.016)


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
    check: bool = True,
) -> Array:
    """Apply a head's regression deltas to anchors, as mmrotate 0.3's and mmdet's delta coders do.

    Parameters
    ----------
    anchors : array_like or Tensor of shape [N, 4] or [N, 5]
        Hboxes or rboxes.
    deltas : array_like or Tensor of shape [..., N, 5] or [..., N, 4]
        dx, dy, dw, dh and da give rboxes. Without da they give hboxes.
    target_means, target_stds : list of float, optional
        The deltas are multiplied by the second, and the first is added. The defaults are 0 and 1.
    angle_range : {"oc", "le90", "le135"}
        The range that angles are wrapped into. "oc" leaves them as they are.
    norm_factor : float, optional
        Multiply an angle's delta by this many π.
    edge_swap : bool, default False
        Make the longer side the width.
    proj_xy : bool, default False
        Take a centre's deltas along the anchor's own axes.
    ctr_clamp : float, optional
        Move no centre by more pixels than this.
    clip_to : (width, height), optional
        Keep hboxes, or the centres of rboxes, within an image of this size.
    check : bool, default True
        Raise an error for NaN, infinity or a bad anchor. If False, and always under
        `torch.compile`, NaN is passed on, and a GPU is not waited for.

    Returns
    -------
    ndarray or Tensor
        A box for each delta, in the deltas' shape.

    Examples
    --------
    >>> decode_deltas([[10, 10, 8, 4, 0]], [[0.5, 0, 0, 0, 0.25]])
    array([[14.  , 10.  ,  8.  ,  4.  ,  0.25]])
    """
    start = CODER_RANGES[one_of("angle range", angle_range, CODER_RANGES)]
    steps = to_compute_type(as_array(deltas, "deltas"))
    priors = cast(to_device_of(as_array(anchors, "anchors"), steps), type_name(steps))
    _check_shapes(tuple(priors.shape), tuple(steps.shape))
    flat = Boxes.by_width(priors.reshape(-1, priors.shape[-1]))
    if check and not is_compiling():
        check_boxes(flat, in_argument("anchors"))
        if not namespace(steps).isfinite(steps).all():
            raise ObbError("deltas: some are NaN or infinite. Check the export.")
    size = None if clip_to is None else as_pair(clip_to, "clip_to")
    xp, width = namespace(steps), steps.shape[-1]
    stds, means = (
        _each(target_stds, 1, "target_stds", width),
        _each(target_means, 0, "target_means", width),
    )

    with ignoring_float_errors(steps):
        step = [steps[..., k] * stds[k] + means[k] for k in range(width)]
        x, y, w, h, angle = (
            own.reshape(priors.shape[:-1]) for own in flat.kind.rectangle(flat.numbers).T
        )
        dx, dy, min_growth = step[0] * w, step[1] * h, -_MAX_GROWTH
        if ctr_clamp is not None:
            most = as_positive(ctr_clamp, "ctr_clamp")
            dx, dy, min_growth = xp.clip(dx, -most, most), xp.clip(dy, -most, most), -math.inf
        if proj_xy:
            cos, sin = xp.cos(angle), xp.sin(angle)
            dx, dy = dx * cos - dy * sin, dx * sin + dy * cos
        x, y = x + dx, y + dy
        w = w * xp.exp(xp.clip(step[2], min_growth, _MAX_GROWTH))
        h = h * xp.exp(xp.clip(step[3], min_growth, _MAX_GROWTH))

        if width == 4:
            sides = [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
            if size:
                sides = [xp.clip(side, 0, size[k % 2]) for k, side in enumerate(sides)]
            return xp.stack(sides, -1)

        def wrapped(angles: Array) -> Array:
            return angles if start is None else (angles - start) % math.pi + start

        unit = as_number(norm_factor, "norm_factor") * math.pi if norm_factor else 1
        angle = wrapped(angle + step[4] * unit)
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


def _each(values: Sequence[float] | None, default: float, name: str, width: int) -> list[float]:
    """One plain number for each column of deltas, which a GPU takes without an upload."""
    numbers = [default] * width if values is None else values
    if not isinstance(numbers, (list, tuple)):
        numbers = as_array(numbers, name).tolist()
    if not isinstance(numbers, (list, tuple)) or len(numbers) != width:
        raise ObbError(f"{name} must be {width} numbers, one for each delta.")
    return [as_number(number, name) for number in numbers]
