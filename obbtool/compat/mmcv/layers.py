"""The operators of `mmcv.ops` that work on features, written with torch and torchvision.

They have mmcv's signatures, and mmcv's layers call them after `install`. They run on any device,
compute float16 and bfloat16 in float32, and give gradients for everything except the RoIs.
"""

import torch
import torchvision
from torch import Tensor
from torch.nn.functional import embedding_bag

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
    x, y, *sides = (rois[:, 1:5] * spatial_scale).unbind(1)
    if aligned:
        x, y = x - 0.5, y - 0.5
    else:
        sides = [side.clamp(min=1) for side in sides]
    along, along_weights = _samples_in_bins(sides[0], columns, sampling_ratio)
    across, across_weights = _samples_in_bins(sides[1], rows, sampling_ratio)

    # The axes are the RoI, the bin's row and column, and the sample's row and column.
    along, across = along[:, None, :, None, :], across[:, :, None, :, None]
    angle = rois[:, 5] if clockwise else -rois[:, 5]
    x, y, cos, sin, images = (
        values.view(-1, 1, 1, 1, 1) for values in (x, y, angle.cos(), angle.sin(), rois[:, 0])
    )
    xs, x_weights = _neighbours(x + along * cos - across * sin, width)
    ys, y_weights = _neighbours(y + along * sin + across * cos, height)
    ys = ys + images.long()[..., None] * height
    x_weights = x_weights * along_weights[:, None, None, None, :, None]
    y_weights = y_weights * across_weights[:, None, None, :, None, None]

    # Each bin is a weighted sum of pixels. Unlike `grid_sample`, `embedding_bag` computes that for
    # all images at once, and without storing each sample's channels.
    pixels = (ys[..., None] * width + xs[..., None, :]).flatten(3).flatten(0, 2)
    weights = (y_weights[..., None] * x_weights[..., None, :]).view_as(pixels)
    table = features.permute(0, 2, 3, 1).reshape(-1, channels).contiguous()
    bins = embedding_bag(pixels, table, mode="sum", per_sample_weights=weights)
    bins = bins.view(len(rois), rows, columns, channels).permute(0, 3, 1, 2)
    return bins.contiguous().to(input.dtype)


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

    The class C is the background. `weight` has a number for each class, and the mean is over N.
    """
    one_of("reduction", reduction, ("mean", "sum", "none"))
    logits = to_compute_type(input)
    one_hot = (target[:, None] == torch.arange(input.shape[1], device=input.device)).type_as(logits)
    losses: Tensor = torchvision.ops.sigmoid_focal_loss(logits, one_hot, alpha, gamma)
    if weight is not None:
        losses = losses * weight[target, None]
    if reduction == "none":
        return losses
    return losses.sum() / (len(input) if reduction == "mean" else 1)


def _features_and_rois(input: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
    features = to_compute_type(input)
    return features, rois.detach().type_as(features)


def _pair(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def _arange(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device)


def _samples_in_bins(sides: Tensor, bins: int, sampling_ratio: int) -> tuple[Tensor, Tensor]:
    """Spread S samples evenly over each bin along one side of each of K RoIs.

    Returns their offsets from the centre, [K, bins, S], and their weights in a bin's mean, [K, S].
    An RoI that needs fewer samples than another is padded with weights of 0.
    """
    if sampling_ratio > 0:
        counts, most = torch.full_like(sides, sampling_ratio), sampling_ratio
    else:
        counts = (sides / bins).ceil()
        most = max([1, *counts.long().tolist()])
    steps, divisors = _arange(most, sides), counts.clamp(min=1)[:, None]
    in_bins = _arange(bins, sides)[:, None] + ((steps + 0.5) / divisors)[:, None]
    return (in_bins / bins - 0.5) * sides[:, None, None], (steps < counts[:, None]) / divisors


def _neighbours(positions: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The two pixels around each position on one axis, and their weights, along a new last axis.

    As in mmcv, a position within one pixel of the border takes its value, and a further one is 0.
    """
    is_near = (positions >= -1) & (positions <= size)
    clamped = positions.nan_to_num().clamp(0, size - 1)
    first, fraction = clamped.long(), clamped.frac()
    pixels = torch.stack([first, (first + 1).clamp(max=size - 1)], -1)
    return pixels, torch.stack([1 - fraction, fraction], -1) * is_near[..., None]
