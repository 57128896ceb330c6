"""Differentiable overlaps. A backend gives the values; the gradients come from the edges.

Moving an edge changes the intersection in proportion to the part of that edge inside the other
shape. This never divides by an angle, so parallel edges need no special case. An edge that lies
along one of the other's counts by half, the mean of its two one-sided derivatives.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from obbtool.arrays import to_float64
from obbtool.boxes.kinds import Boxes

_EDGE_PAIRS = 1 << 22
"""How many pairs of edges are processed at once, which bounds the memory of a backward pass."""


class Overlap(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, a: Tensor, b: Tensor, mode: str, measure: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        values = measure(a.detach(), b.detach())
        ctx.save_for_backward(a, b, values)
        ctx.mode = mode
        return values

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:
        a, b, values = ctx.saved_tensors
        totals = torch.zeros_like(to_float64(a)), torch.zeros_like(to_float64(b))
        epsilon = torch.finfo(a.dtype).eps
        rows = max(_EDGE_PAIRS // max(values[:1].numel(), 1), 1)
        for start in range(0, len(values), rows):
            band, weights = values[start : start + rows], upstream[start : start + rows]
            active = torch.nonzero((band > 0) & (weights != 0))
            for part in torch.split(active, max(_EDGE_PAIRS // (a.shape[1] * b.shape[1]), 1)):
                places, i = tuple(part.T), part[:, 0] + start
                j = part[:, 1] if values.ndim == 2 else i
                slopes = _slopes(
                    to_float64(a[i]), to_float64(b[j]), to_float64(band[places]), ctx.mode, epsilon
                )
                for total, own, slope in zip(totals, (i, j), slopes, strict=True):
                    total.index_add_(0, own, slope * weights[places][:, None])
        return totals[0].to(a.dtype), totals[1].to(b.dtype), None, None


def _slopes(a: Tensor, b: Tensor, values: Tensor, mode: str, epsilon: float) -> tuple[Tensor, ...]:
    """The gradients of each pair's overlap with respect to its two boxes."""
    with torch.enable_grad():
        a, b = a.requires_grad_(), b.requires_grad_()
        own, other = (torch.stack(Boxes.by_width(side).kind.outline(side)) for side in (a, b))
        # Normalise to unit size and the first box's origin, so scale and offset do not matter.
        size = torch.maximum(own.abs().amax((0, 1)), other.abs().amax((0, 1))).detach()
        own, other, origin = own / size, other / size, a[:, :2].detach()
        area_a, area_b = _signed_area(own), _signed_area(other)
        own, other = (
            own + (a[:, :2] - origin).T[:, None] / size,
            other + (b[:, :2] - origin).T[:, None] / size,
        )
        # Edges closer than this are collinear, to within the precision of the input.
        flush = 16 * (epsilon + torch.finfo(a.dtype).eps * origin.abs().amax(1) / size)
        shared = _swept(own, other.detach(), flush) + _swept(other, own.detach(), flush)
        shared = shared * (area_a.sign() * area_b.sign()).detach()
        area_a, area_b = area_a.abs(), area_b.abs()
        if mode == "iou":
            union = (area_a + area_b).detach() / (1 + values)
            change = (shared * (1 + values) - values * (area_a + area_b)) / union
        else:
            whole = area_a if mode == "iof" else torch.minimum(area_a, area_b)
            change = (shared - values * whole) / whole.detach()
        return torch.autograd.grad(change.sum(), (a, b))


def _cross(p: Tensor, q: Tensor) -> Tensor:
    return p[0] * q[1] - p[1] * q[0]


def _signed_area(points: Tensor) -> Tensor:
    """Points are [2, corners, pairs]."""
    return _cross(points, points.roll(-1, 1)).sum(0) / 2


def _swept(points: Tensor, other: Tensor, flush: Tensor) -> Tensor:
    """A sum whose derivative is the area that the edges sweep inside the other polygon."""
    starts = points.detach()
    edges = starts.roll(-1, 1) - starts
    # Each of the other's corners, across and along each edge: [edges, corners, pairs].
    spokes, direction = other[:, None] - starts[:, :, None], edges[:, :, None]
    squares = (direction**2).sum(0).clamp_min(torch.finfo(edges.dtype).tiny)
    across, along = _cross(direction, spokes), (direction * spokes).sum(0) / squares
    across = torch.where(across.abs() > flush * squares.sqrt(), across, 0)
    next_across, next_along = across.roll(-1, 1), along.roll(-1, 1)
    # Where the other's edges cross an edge's line, that line enters or leaves the other.
    entering = (across.sign() - next_across.sign()) / 2
    fraction = torch.where(entering != 0, across / (across - next_across), 0)
    crossing = (along + (next_along - along) * fraction).clamp(0, 1)
    to_start, to_end = (1 - crossing) ** 2 / 2, (1 - crossing**2) / 2
    moved = points * (entering * to_start).sum(1) + points.roll(-1, 1) * (entering * to_end).sum(1)
    return _cross(moved, edges).sum(0)
