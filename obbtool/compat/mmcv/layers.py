"""The operators of `mmcv.ops` that work on features, written with torch and torchvision.

They have mmcv's signatures, and mmcv's layers call them after `install`. They run on any device,
compute float16 and bfloat16 in float32, and give gradients for everything except the RoIs.
"""

from collections.abc import Sequence

import torch
import torchvision
from torch import Tensor
from torch.nn.functional import embedding_bag, logsigmoid

from obbtool.core.arrays import to_compute_type
from obbtool.core.errors import one_of

Size = int | tuple[int, int]
"""A height and a width, or one number for both."""


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: Size,
    spatial_scale: float,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """Average bilinear samples of [B, C, H, W] in each bin of each rotated RoI.

    An RoI is a row of the image's index, cx, cy, w, h and radians. A bin has `sampling_ratio`
    samples along each side or, if that is 0, about one for each pixel.
    """
    features, rois = _features_and_rois(input, rois)
    (rows, columns), (_, channels, height, width) = _pair(output_size), features.shape
    centres, sides = rois[:, 1:3] * spatial_scale, rois[:, 3:5] * spatial_scale
    centres, sides = (centres - 0.5, sides) if aligned else (centres, sides.clamp(min=1))
    angles = rois[:, 5:] if clockwise else -rois[:, 5:]
    if sampling_ratio > 0:
        counts = torch.full_like(sides, sampling_ratio)
    else:
        counts = (sides / sides.new_tensor([columns, rows])).ceil().nan_to_num(0, 0).clamp(min=0)

    # One flat list holds the samples of all bins, since RoIs need different numbers of them.
    lengths = counts.prod(1).long().repeat_interleave(rows * columns)
    starts, bins = lengths.cumsum(0) - lengths, torch.repeat_interleave(lengths)
    places = torch.arange(len(bins), device=bins.device) - starts[bins]
    per_roi = torch.cat([rois[:, :1], centres, sides, angles.cos(), angles.sin(), counts], 1)
    images, x, y, w, h, cos, sin, nx, ny = per_roi.T[:, bins // (rows * columns)]
    along = w * ((bins % columns + (places % nx + 0.5) / nx) / columns - 0.5)
    across = h * ((bins // columns % rows + (places // nx + 0.5) / ny) / rows - 0.5)
    xs, x_weights = _neighbours(x + along * cos - across * sin, width)
    ys, y_weights = _neighbours(y + along * sin + across * cos, height)
    pixels = (ys + images.long()[:, None] * height)[:, :, None] * width + xs[:, None]
    weights = (y_weights / (nx * ny)[:, None])[:, :, None] * x_weights[:, None]

    # Each bin is a weighted sum of pixels. Unlike `grid_sample`, `embedding_bag` computes that for
    # all images at once, and without storing each sample's channels.
    table = features.permute(0, 2, 3, 1).reshape(-1, channels).contiguous()
    means = embedding_bag(
        pixels.ravel(), table, 4 * starts, mode="sum", per_sample_weights=weights.ravel()
    )
    means = means.view(len(rois), rows, columns, channels).permute(0, 3, 1, 2)
    return means.contiguous().to(input.dtype)


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    """Average bilinear samples in each bin. An RoI is the image's index, x1, y1, x2 and y2."""
    one_of("pool_mode of roi_align", pool_mode, ("avg",))
    bins: Tensor = torchvision.ops.roi_align(
        *_features_and_rois(input, rois), output_size, spatial_scale, sampling_ratio, aligned
    )
    return bins.to(input.dtype)


def roi_pool(input: Tensor, rois: Tensor, output_size: Size, spatial_scale: float = 1.0) -> Tensor:
    """The maximum of each bin. An RoI is the image's index, x1, y1, x2 and y2.

    torchvision would round each RoI to whole pixels, but mmcv rounds each bin. So torchvision gets
    each of mmcv's bins as an RoI.
    """
    (features, rois), (rows, columns) = _features_and_rois(input, rois), _pair(output_size)
    starts, ends = rois[:, 1:3] * spatial_scale, (rois[:, 3:] + 1) * spatial_scale
    xs, ys = (
        starts[:, [axis]] + (ends - starts)[:, [axis]] / count * _arange(count + 1, rois)
        for axis, count in enumerate((columns, rows))
    )
    firsts = xs[:, None, :-1].floor(), ys[:, :-1, None].floor()
    lasts = xs[:, None, 1:].ceil() - 1, ys[:, 1:, None].ceil() - 1
    bins = torch.stack(
        [part.expand(-1, rows, columns) for part in (rois[:, :1, None], *firsts, *lasts)], -1
    )
    maxima: Tensor = torchvision.ops.roi_pool(features, bins.view(-1, 5), 1)
    maxima = maxima.view(len(rois), rows, columns, features.shape[1]).permute(0, 3, 1, 2)
    has_area = (ends > starts).all(1).view(-1, 1, 1, 1)
    return maxima.where(has_area, 0).contiguous().to(input.dtype)


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    """Deformable convolution. The shapes give both numbers of groups, and there is never a bias."""
    offsets = to_compute_type(offset)
    # A sample exactly one pixel before the image is 0. mmcv gives its offset no gradient, unlike
    # torchvision. New layers have such samples, because their offsets start at 0.
    shifts = offsets.unflatten(1, (-1, *weight.shape[2:], 2))  # [N, groups, kH, kW, y or x, H, W]
    ys, xs = (
        _arange(weight.shape[2 + axis], offsets)[:, None] * _pair(dilation)[axis]
        + _arange(offsets.shape[2 + axis], offsets) * _pair(stride)[axis]
        - _pair(padding)[axis]
        for axis in (0, 1)
    )
    dy, dx = shifts.detach().unbind(4)
    is_inside = (ys[:, None, :, None] + dy > -1) & (xs[:, None] + dx > -1)
    offsets = shifts.where(is_inside.unsqueeze(4), shifts.detach()).flatten(1, 4)
    output: Tensor = torchvision.ops.deform_conv2d(
        input.type_as(offsets), offsets, weight.type_as(offsets), None, stride, padding, dilation
    )
    return output.to(offset.dtype)


def active_rotated_filter(input: Tensor, indices: Tensor) -> Tensor:
    """Make R rotated copies of each filter, from [O, I, orientations, H, W].

    `indices` is [orientations, H, W, R]. It gives each weight's place in each copy, from 1.
    """
    outputs, inputs, orientations, height, width = input.shape
    rotations = indices.shape[-1]
    copies = input.flatten(2)[:, None].expand(-1, rotations, -1, -1)
    places = (indices.reshape(-1, rotations).T.long() - 1)[:, None].expand_as(copies)
    rotated = copies.new_zeros(copies.shape).scatter_(3, places, copies)
    return rotated.view(outputs * rotations, inputs * orientations, height, width)


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The focal loss of [N, C] logits, for classes [N]. mmdet uses it for tensors on a GPU.

    The class C is the background. Row n is multiplied by `weight[target[n]]`. The mean is over N.
    """
    one_of("reduction", reduction, ("mean", "sum", "none"))
    is_target = target[:, None] == torch.arange(input.shape[1], device=input.device)
    logits = to_compute_type(input)
    margins = logits.where(is_target, -logits)
    # With logarithms, the gradient is finite for a gamma below 1, unlike torchvision's.
    losses = -logsigmoid(margins) * (gamma * logsigmoid(-margins)).exp()
    losses = (alpha * losses).where(is_target, (1 - alpha) * losses)
    if weight is not None:
        losses = losses * weight[target, None]
    if reduction == "none":
        return losses
    return losses.sum() / (len(input) if reduction == "mean" else 1)


def _features_and_rois(input: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
    features = to_compute_type(input)
    return features, rois.detach().type_as(features)


def _pair(size: Size) -> tuple[int, int]:
    return size if isinstance(size, Sequence) else (size, size)


def _arange(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device)


def _neighbours(positions: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The two pixels around each position on one axis, and their weights, along a new last axis.

    As in mmcv, a position within one pixel of the border takes its value, and a further one is 0.
    """
    is_near = (positions >= -1) & (positions <= size)
    clamped = positions.nan_to_num().clamp(0, size - 1)
    first, fraction = clamped.long(), clamped.frac()
    pixels = torch.stack([first, (first + 1).clamp(max=size - 1)], -1)
    return pixels, torch.stack([1 - fraction, fraction], -1) * is_near[..., None]
