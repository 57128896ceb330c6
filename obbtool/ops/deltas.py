"""From anchors and a head's deltas to boxes, as in mmrotate's and mmdet's delta coders."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy.typing import ArrayLike

from obbtool.core.arguments import as_in_range, as_positive, as_width_height
from obbtool.core.arrays import (
    Array,
    as_array,
    cast,
    dtype_name,
    ignore_float_errors,
    is_compiling,
    namespace,
    to_compute_type,
    to_device_of,
)
from obbtool.core.boxes import Boxes
from obbtool.core.conventions import as_box_array, convert_angles
from obbtool.core.errors import ObbError, one_of, option_name, plural
from obbtool.core.validation import argument_locator, check_boxes
from obbtool.ops.angles import in_radians

CODER_RANGES = {"oc": None, "le90": -math.pi / 2, "le135": -math.pi / 4}
"""The start of each convention's 180-degree angle range. mmrotate never wraps `oc`."""
_MAX_LOG_SCALE = -math.log(0.016)
"""The limit on dw and dh, from mmdet's default `wh_ratio_clip`."""
_MAX_MEAN = 1e6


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
    angle: str | None = None,
    check: bool = True,
) -> Array:
    """Apply a head's regression deltas to anchors, as mmrotate 0.3's and mmdet's delta coders do.

    Parameters
    ----------
    anchors : array_like or Tensor of shape [N, 4] or [N, 5]
        Axis-aligned or rotated boxes.
    deltas : array_like or Tensor of shape [..., N, 5] or [..., N, 4]
        Five deltas (dx, dy, dw, dh, da) give rotated boxes, and four give axis-aligned boxes.
    target_means : list of float, optional
        One number to add to each delta, after multiplying by `target_stds`. By default, all 0.
    target_stds : list of float, optional
        One positive number to multiply each delta by. By default, all 1.
    angle_range : {"oc", "le90", "le135"}, default "oc"
        The range that angles are wrapped into. With oc they are not wrapped.
    norm_factor : float, optional
        Multiply the angle's delta by this number times π. By default it is not scaled.
    edge_swap : bool, default False
        Make the longer side of each box its width.
    proj_xy : bool, default False
        Apply dx and dy along the anchor's axes, instead of the image's.
    ctr_clamp : float, optional
        The maximum shift of a centre along each axis, in pixels. By default there is no limit.
    clip_to : (width, height), optional
        Keep axis-aligned boxes, or the centres of rotated boxes, inside an image of this size.
    angle : str, optional
        The convention of the angles in the anchors and in the result, such as "deg-ccw", as for
        `obbtool.read`. By default, clockwise radians. The deltas and `angle_range` are always in
        clockwise radians.
    check : bool, default True
        Raise an error for NaN, infinity or an anchor with a negative side.

        Without the check, NaN is passed on, and the call does not wait for the GPU. There is never
        a check under `torch.compile`.

    Returns
    -------
    ndarray or Tensor
        The boxes, in the same shape as the deltas.

    Examples
    --------
    >>> decode_deltas([[10, 10, 8, 4, 0]], [[0.5, 0, 0, 0, 0.25]])
    array([[14.  , 10.  ,  8.  ,  4.  ,  0.25]])
    """
    means, stds, norm_factor, ctr_clamp = check_delta_options(
        target_means, target_stds, angle_range, norm_factor, ctr_clamp
    )
    size = None if clip_to is None else as_width_height(clip_to, "clip_to")
    if angle is not None:
        (anchors,) = in_radians(angle, None, anchors=anchors)
    values = to_compute_type(as_array(deltas, "deltas"))
    priors = cast(to_device_of(as_box_array(anchors, "anchors"), values), dtype_name(values))
    _check_shapes(tuple(priors.shape), tuple(values.shape))
    boxes = Boxes.by_width(priors.reshape(-1, priors.shape[-1]))
    xp, count = namespace(values), values.shape[-1]
    if check and not is_compiling():
        check_boxes(boxes, argument_locator("anchors"))
        if not xp.isfinite(values).all():
            raise ObbError(
                "deltas: some values are NaN or infinite. Check how the model was exported."
            )
    stds = _one_per_delta(stds, 1.0, "target_stds", count)
    means = _one_per_delta(means, 0.0, "target_means", count)

    with ignore_float_errors(values):
        dx, dy, dw, dh, *da = [values[..., k] * stds[k] + means[k] for k in range(count)]
        x, y, w, h, theta = (
            column.reshape(priors.shape[:-1]) for column in boxes.kind.rectangle(boxes.numbers).T
        )
        dx, dy, min_log_scale = dx * w, dy * h, -_MAX_LOG_SCALE
        if ctr_clamp is not None:
            dx, dy = xp.clip(dx, -ctr_clamp, ctr_clamp), xp.clip(dy, -ctr_clamp, ctr_clamp)
            min_log_scale = -math.inf  # As in mmdet.
        if proj_xy:
            cos, sin = xp.cos(theta), xp.sin(theta)
            dx, dy = dx * cos - dy * sin, dx * sin + dy * cos
        x, y = x + dx, y + dy
        w = w * xp.exp(xp.clip(dw, min_log_scale, _MAX_LOG_SCALE))
        h = h * xp.exp(xp.clip(dh, min_log_scale, _MAX_LOG_SCALE))

        if not da:
            edges = [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
            if size:
                edges = [xp.clip(edge, 0, size[k % 2]) for k, edge in enumerate(edges)]
            return xp.stack(edges, -1)

        theta = _wrap(theta + da[0] * (norm_factor * math.pi if norm_factor else 1), angle_range)
        if size:
            x, y = xp.clip(x, 0, size[0] - 1), xp.clip(y, 0, size[1] - 1)
        if edge_swap:
            theta = _wrap(xp.where(w > h, theta, theta + math.pi / 2), angle_range)
            w, h = xp.maximum(w, h), xp.minimum(w, h)
        return convert_angles(xp.stack([x, y, w, h, theta], -1), None, angle)


def check_delta_options(
    target_means: Sequence[float] | None,
    target_stds: Sequence[float] | None,
    angle_range: str,
    norm_factor: float | None,
    ctr_clamp: float | None,
) -> tuple[list[float] | None, list[float] | None, float | None, float | None]:
    """Check the options of `decode_deltas`, which a caller can do before it reads any input.

    Returns all but `angle_range` as Python floats, which a GPU can use without a copy to it.
    """
    one_of("angle range", angle_range, CODER_RANGES)
    means = stds = None
    if target_means is not None:
        given = _as_list(target_means, "target_means")
        means = [as_in_range(mean, "target_means", -_MAX_MEAN, _MAX_MEAN) for mean in given]
    if target_stds is not None:
        stds = [as_positive(std, "target_stds") for std in _as_list(target_stds, "target_stds")]
    return (
        means,
        stds,
        None if norm_factor is None else as_positive(norm_factor, "norm_factor"),
        None if ctr_clamp is None else as_positive(ctr_clamp, "ctr_clamp"),
    )


def _as_list(values: Sequence[float], name: str) -> Sequence[float]:
    return values if isinstance(values, (list, tuple)) else as_array(values, name).ravel().tolist()


def _one_per_delta(
    numbers: list[float] | None, default: float, name: str, count: int
) -> list[float]:
    if numbers is not None and len(numbers) != count:
        raise ObbError(f"{option_name(name)} must be {count} numbers, one for each delta.")
    return [default] * count if numbers is None else numbers


def _check_shapes(anchors: tuple[int, ...], deltas: tuple[int, ...]) -> None:
    for name, shape in ("anchors", anchors), ("deltas", deltas):
        if len(shape) < 2 or shape[-1] not in (4, 5):
            raise ObbError(
                f"{name}: shape {shape} should be (..., N, 5), or (..., N, 4) for axis-aligned "
                "boxes."
            )
    if anchors[-2] != deltas[-2] or anchors[:-2] not in ((), (1,), deltas[:-2]):
        raise ObbError(
            f"there are {plural(anchors[-2], 'anchor')} and {plural(deltas[-2], 'delta')} "
            f"(shapes {anchors} and {deltas}). Give one row of deltas for each anchor."
        )
    if anchors[-1] > deltas[-1]:
        raise ObbError(
            "there are four deltas for each anchor, which describe an hbox, but the anchors are "
            "rboxes. Give hboxes as anchors, or five deltas for each anchor."
        )


def _wrap(angles: Array, angle_range: str) -> Array:
    start = CODER_RANGES[angle_range]
    return angles if start is None else (angles - start) % math.pi + start
