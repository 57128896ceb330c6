"""ProbIoU: one minus the Hellinger distance between two boxes taken as Gaussians.

Ultralytics' epsilon is kept wherever it has one, so that its figures are reproduced. It is an
absolute number, which makes the measure mean something only in pixels.
"""

import math

import numpy as np

from obbtool.arrays import (
    Array,
    beside,
    cast,
    detached,
    doubled,
    empty,
    is_tensor,
    namespace,
    needs_gradient,
    on_host,
    type_name,
)
from obbtool.backends import Backend, Groups, Pairs
from obbtool.boxes import Floats, centred, kind_of
from obbtool.errors import ObbError, warn
from obbtool.ops.rectangles import rectangles

EPSILON = 1e-7


def gaussians(boxes: Array) -> Array:
    """Rows of x, y; the covariance's xx, yy and xy; and the root of its determinant.

    Quads and polygons count as their rectangles of least area.
    """
    xp = namespace(boxes)
    if kind_of(boxes.shape[1]) not in ("hbox", "rbox"):
        if needs_gradient(boxes):
            raise ObbError("ProbIoU has no gradient for quads or polygons. Give rboxes.")
        boxes = beside(rectangles(on_host(boxes)).astype(type_name(doubled(boxes))), boxes)
    x, y, width, height, angle = centred(doubled(boxes))
    along, across, cos, sin = width**2 / 12, height**2 / 12, xp.cos(angle), xp.sin(angle)
    xx, yy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    return xp.stack([x, y, xx, yy, (along - across) * cos * sin, width * height / 12], -1)


def _placed(gaussians: Array, backend: Backend) -> Array:
    """On the backend's device, followed by what any narrowing there took from x and y."""
    there = (
        backend.place(gaussians) if backend.uses_tensors or not is_tensor(gaussians) else gaussians
    )
    residues = detached(gaussians[:, :2] - beside(there[:, :2], gaussians))
    return namespace(there).hstack([there, beside(cast(residues, type_name(there)), there)])


def similarity(a: Array, b: Array) -> Array:
    """The ProbIoU of placed Gaussians, which broadcast. A box without area is like nothing."""
    xp = namespace(a)
    dx, dy = ((a[..., k] - b[..., k]) + (a[..., 6 + k] - b[..., 6 + k]) for k in (0, 1))
    xx, yy, xy = (a[..., column] + b[..., column] for column in (2, 3, 4))
    roots = 4 * a[..., 5] * b[..., 5]
    determinant = xp.maximum(xx * yy - xy**2, roots)  # Only rounding could make it less.
    apart = (xx * dy**2 + yy * dx**2 - 2 * xy * dx * dy) / (determinant + EPSILON) / 4
    unlike = xp.log(determinant / (roots + EPSILON) + EPSILON) / 2
    bhattacharyya = xp.clip(apart + unlike, EPSILON, 100)
    result = 1 - xp.sqrt(1 - xp.exp(-bhattacharyya) + EPSILON)
    return xp.where((roots > 0) & (result > 0), result, 0)


def warn_unless_pixels(*sides: Floats) -> None:
    if all(
        len(boxes) and np.abs(rectangles(on_host(boxes[:1000]))[:, :4]).max() <= 1
        for boxes in sides
    ):
        warn("ProbIoU needs pixels, but these boxes look normalised. Scale them up first.")


@np.errstate(all="ignore")
def overlaps(a: Array, b: Array, aligned: bool, backend: Backend) -> Array:
    """As a backend's `overlaps`."""
    rows, columns = _placed(gaussians(a), backend), _placed(gaussians(b), backend)
    if aligned:
        return cast(beside(similarity(rows, columns), a), a.dtype)
    matrix = empty(a, (len(a), len(b)))
    for start in range(0, len(a), step := _batch(rows) // (len(b) + 1) + 1):
        matrix[start : start + step] = beside(
            similarity(rows[start : start + step, None], columns), a
        )
    return matrix


@np.errstate(all="ignore")
def pairs(a: Groups, b: Groups, cutoff: float, limit: int, backend: Backend) -> Pairs:
    """As a backend's `pairs`, which here finds the Gaussians that are within reach.

    It is those that count against the limit, and past it nothing more is made of them.
    """
    rows, columns = gaussians(a.boxes), gaussians(b.boxes)
    reaches = Groups(_reach(rows, cutoff), a.starts), Groups(_reach(columns, cutoff), b.starts)
    near = backend.pairs(*reaches, "ios", 0, limit)
    if len(near.a) > limit:
        return near
    values = np.empty(len(near.a), a.boxes.dtype)
    rows, columns = _placed(rows, backend), _placed(columns, backend)
    for start in range(0, len(values), step := _batch(rows)):
        i, j = (beside(side[start : start + step], rows) for side in near[:2])
        values[start : start + step] = on_host(similarity(rows[i], columns[j]))
    above = values > cutoff
    return Pairs(near.a[above], near.b[above], values[above])


def _batch(gaussians: Array) -> int:
    """Pairs that stay in a host's cache, or enough to repay torch for each call."""
    return 1 << 20 if is_tensor(gaussians) else 1 << 14


def _reach(gaussians: Floats, cutoff: float) -> Floats:
    """Hboxes that meet for any two Gaussians whose ProbIoU is above the cutoff.

    That bounds their Bhattacharyya distance, and so the Mahalanobis distance between the centres.
    Epsilon shrinks the latter by no more than `damping`, whatever the other Gaussian is.
    """
    centres, variances, roots = gaussians[:, :2], gaussians[:, 2:4], gaussians[:, 5:]
    farthest = -math.log(1 + EPSILON - (1 - min(cutoff, 1)) ** 2) + 1e-3
    damping = np.maximum(roots**2 / (roots**2 + EPSILON), 1e-30)
    reach = np.sqrt(variances * 4 * (farthest - np.log(damping) / 2) / damping) * (roots > 0)
    return np.hstack([centres - reach, centres + reach])
