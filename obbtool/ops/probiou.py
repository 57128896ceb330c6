"""ProbIoU: one minus the Hellinger distance between two boxes taken as Gaussians.

Ultralytics' epsilon is kept wherever it has one, so that its figures are reproduced. It is an
absolute number, which makes the measure mean something only in pixels.
"""

import math

import numpy as np

from obbtool.arrays import Array, namespace
from obbtool.backends import Backend, Groups, Pairs
from obbtool.boxes import Floats
from obbtool.errors import warn
from obbtool.ops.rectangles import rectangles

EPSILON = 1e-7
_BATCH = 1 << 14


def gaussians(rboxes: Array) -> Array:
    """Rows of x, y; the covariance's xx, yy and xy; and the root of its determinant."""
    xp = namespace(rboxes)
    x, y, width, height, angle = (rboxes[..., column] for column in range(5))
    along, across, cos, sin = width**2 / 12, height**2 / 12, xp.cos(angle), xp.sin(angle)
    xx, yy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    return xp.stack([x, y, xx, yy, (along - across) * cos * sin, width * height / 12], -1)


def similarity(a: Array, b: Array) -> Array:
    """The ProbIoU of Gaussians, which broadcast. A box without area is like nothing."""
    xp = namespace(a)
    dx, dy = a[..., 0] - b[..., 0], a[..., 1] - b[..., 1]
    xx, yy, xy = (a[..., column] + b[..., column] for column in (2, 3, 4))
    roots = 4 * a[..., 5] * b[..., 5]
    determinant = xp.maximum(xx * yy - xy**2, roots)  # Only rounding could make it less.
    apart = (xx * dy**2 + yy * dx**2 - 2 * xy * dx * dy) / (determinant + EPSILON) / 4
    unlike = xp.log(determinant / (roots + EPSILON) + EPSILON) / 2
    bhattacharyya = xp.clip(apart + unlike, EPSILON, 100)
    result = 1 - xp.sqrt(1 - xp.exp(-bhattacharyya) + EPSILON)
    return xp.where((roots > 0) & (result > 0), result, 0)


def warn_unless_pixels(*sides: Floats) -> None:
    if all(len(boxes) and np.abs(rectangles(boxes[:1000])[:, :4]).max() <= 1 for boxes in sides):
        warn("ProbIoU needs pixels, but these boxes look normalised. Scale them up first.")


@np.errstate(all="ignore")
def overlaps(a: Floats, b: Floats, aligned: bool) -> Floats:
    """As a backend's `overlaps`. Quads and polygons count as their rectangles of least area."""
    rows, columns = gaussians(rectangles(a)), gaussians(rectangles(b))
    if aligned:
        return np.asarray(similarity(rows, columns), a.dtype)
    matrix = np.empty((len(a), len(b)), a.dtype)
    for start in range(0, len(a), step := _BATCH // (len(b) + 1) + 1):
        matrix[start : start + step] = similarity(rows[start : start + step, None], columns)
    return matrix


@np.errstate(all="ignore")
def pairs(a: Groups, b: Groups, cutoff: float, backend: Backend) -> Pairs:
    """As a backend's `pairs`, which here finds the Gaussians that are within reach."""
    rows, columns = gaussians(rectangles(a.boxes)), gaussians(rectangles(b.boxes))
    reaches = Groups(_reach(rows, cutoff), a.starts), Groups(_reach(columns, cutoff), b.starts)
    near = backend.pairs(*reaches, "ios", 0)
    values = np.empty(len(near.a), a.boxes.dtype)
    for start in range(0, len(values), _BATCH):
        part = slice(start, start + _BATCH)
        values[part] = similarity(rows.take(near.a[part], 0), columns.take(near.b[part], 0))
    above = values > cutoff
    return Pairs(near.a[above], near.b[above], values[above])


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
