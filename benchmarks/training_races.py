"""Benchmarks of the steps of training, on float32 tensors: losses, assignment and anchors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from race import Peer, Race, Rows, largest_difference
from torch import Tensor
from workloads import add_noise, random_rboxes

import obbtool


def random_tensor(rng: Generator, *shape: int, min_side: float = 10) -> Tensor:
    """Make rboxes of shape [*shape, 5] in an image of 1,024 x 1,024 pixels."""
    rboxes = random_rboxes(rng, int(np.prod(shape)), 1024, min_side)
    return torch.tensor(rboxes).float().reshape(*shape, 5)


def plain_probiou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """ProbIoU, the Gaussian approximation that is often chosen over the IoU for its speed."""
    parts = []
    for _, _, w, h, angle in predicted.T, target.T:
        u, v, cos, sin = w**2 / 12, h**2 / 12, angle.cos(), angle.sin()
        parts.append((u * cos**2 + v * sin**2, u * sin**2 + v * cos**2, (u - v) * cos * sin, u * v))
    xx, yy, xy = (parts[0][k] + parts[1][k] for k in range(3))
    (dx, dy), determinant = (predicted - target)[:, :2].T, xx * yy - xy**2
    centre_term = (xx * dy**2 + yy * dx**2 - 2 * xy * dx * dy) / (4 * determinant)
    shape_term = (determinant / (4 * (parts[0][3] * parts[1][3]).sqrt())).log() / 2
    mean: Tensor = (1 - (-(centre_term + shape_term).clamp(1e-7, 100)).exp() + 1e-7).sqrt().mean()
    return mean


def loss(rng: Generator, kind: str) -> Race:
    rboxes = random_rboxes(rng, 4096, field=1000)
    target = torch.tensor(rboxes).float()
    predicted = torch.tensor(add_noise(rng, rboxes, 0.1)).float().requires_grad_()

    def with_gradient(function: Callable[..., Tensor], **options: str) -> Tensor:
        value = function(predicted, target, **options)
        torch.autograd.grad(value, predicted)
        return value.detach()

    difference = largest_difference if kind == "probiou" else None
    peers = [Peer("ProbIoU in torch", partial(with_gradient, plain_probiou_loss), difference)]
    if kind in ("giou", "diou"):
        peers = [Peer("our IoU loss", partial(with_gradient, obbtool.loss))]
    return Race(partial(with_gradient, obbtool.loss, kind=kind), *peers)


def pairwise_loss(rng: Generator) -> Race:
    """The cost matrix of DETR's matching, which needs no gradient."""
    queries, objects = random_tensor(rng, 900), random_tensor(rng, 64)
    sides = queries[:, None, None], objects[None, :, None]
    peer = Peer("our IoU matrix", partial(obbtool.iou, queries, objects))
    return Race(partial(obbtool.loss, *sides, kind="giou", reduction="none"), peer)


def assignment(rng: Generator) -> Race:
    anchors, objects = random_tensor(rng, 196_416, min_side=20), random_tensor(rng, 2, 64)
    peer = Peer("our IoU matrices", lambda: [obbtool.iou(image, anchors) for image in objects])
    return Race(partial(obbtool.assign, anchors, objects), peer)


def points_in_boxes(rng: Generator) -> Race:
    points, objects = random_tensor(rng, 21_504)[:, :2].contiguous(), random_tensor(rng, 2, 64)

    def theirs() -> Tensor:
        x, y, width, height, angle = objects[:, None].unbind(-1)
        dx, dy, cos, sin = points[:, :1] - x, points[:, 1:] - y, angle.cos(), angle.sin()
        along, across = dx * cos + dy * sin, dy * cos - dx * sin
        return (along.abs() < width / 2) & (across.abs() < height / 2)

    peer = Peer("plain torch", theirs, lambda ours, theirs: f"{int((ours != theirs).sum())} pairs")
    return Race(partial(obbtool.points_in_boxes, points, objects), peer)


def anchor_pyramid(rng: Generator) -> Race:
    """The baseline is a lower bound: the time to write the same amount of memory."""
    ours: Any = partial(obbtool.pyramid_anchors, 2304, [8, 16, 32, 64, 128], [4, 5, 6], [0.5, 1, 2])
    return Race(ours, Peer("`numpy.full`", partial(np.full, ours().shape, 1, np.float32)))


def loss_row(kind: str, name: str) -> tuple[str, Callable[[Generator], Race]]:
    return f"the {name} loss of 4,096 rboxes, and its gradient", partial(loss, kind=kind)


TABLES: dict[str, Rows] = {
    "Training": {
        "loss": loss_row("iou", "IoU"),
        "loss-giou": loss_row("giou", "GIoU"),
        "loss-diou": loss_row("diou", "DIoU"),
        "loss-probiou": loss_row("probiou", "ProbIoU"),
        "loss-gwd": loss_row("gwd", "GWD"),
        "loss-kld": loss_row("kld", "KLD"),
        "loss-pairwise": ("the GIoU loss of 900 x 64 rboxes, for DETR's matching", pairwise_loss),
        "assign": ("`assign` of 196,416 anchors to 2 x 64 objects", assignment),
        "points": ("`points_in_boxes` of 21,504 points and 2 x 64 objects", points_in_boxes),
        "anchors": ("a pyramid of 994,356 anchors", anchor_pyramid),
    }
}
