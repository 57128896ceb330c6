"""ProbIoU: one minus the Hellinger distance between two boxes taken as Gaussians.

Ultralytics' epsilon is kept wherever it has one, so that its figures are reproduced. That epsilon
is absolute, so the measure is only meaningful in pixel coordinates.
"""

import math
from typing import NamedTuple

import numpy as np

from obbtool.backends import Backend, Choice, Groups, Pairs, backend_for
from obbtool.core.arrays import (
    Array,
    Floats,
    Indices,
    cast,
    detached,
    empty,
    following,
    ignoring_float_errors,
    is_compiling,
    is_tensor,
    namespace,
    needs_gradient,
    to_device_of,
    to_float64,
    to_numpy,
    type_name,
)
from obbtool.core.boxes import Boxes
from obbtool.core.errors import warn
from obbtool.core.polygons import untangled
from obbtool.core.units import TOO_SMALL_FOR_PIXELS
from obbtool.ops.checking import Pairing

# JOINED from ops.gaussians: ProbIoU: one minus the Hellinger distance between two boxes taken as
# Gaussians.
#
# Ultralytics' epsilon is kept wherever it has one, so that its figures are reproduced. That epsilon
# is absolute, so the measure is only meaningful in pixel coordinates.


EPSILON = 1e-7


def gaussians(boxes: Boxes) -> Array:
    """Rows of x, y; the standard deviations along and across; and the axis's cosine and sine.

    Quads and polygons count as their minimum-area rectangles.
    """
    x, y, width, height, angle = boxes.rectangles().T
    xp, unit = namespace(x), math.sqrt(12)
    return xp.stack([x, y, width / unit, height / unit, xp.cos(angle), xp.sin(angle)], -1)


def _placed(gaussians: Array, backend: Backend | None) -> Array:
    """Move Gaussians to the backend's device, and append the rounding errors of x and y there."""
    there = gaussians
    if backend is not None and (backend.uses_tensors or not is_tensor(gaussians)):
        there = backend.place(gaussians)
    residues = detached(gaussians[:, :2] - to_device_of(there[:, :2], gaussians))
    return namespace(there).hstack([there, to_device_of(cast(residues, type_name(there)), there)])


def similarity(a: Array, b: Array) -> Array:
    """The ProbIoU of Gaussians from `_placed`, which broadcast. A box without area gives 0.

    Every sum is a sum of squares. Computed from the covariance entries instead, a thin box would be
    lost to cancellation in float32.
    """
    xp = namespace(a)
    dx, dy = ((a[..., k] - b[..., k]) + (a[..., 6 + k] - b[..., 6 + k]) for k in (0, 1))
    (p, q, a_cos, a_sin), (r, s, b_cos, b_sin) = ([g[..., k] for k in range(2, 6)] for g in (a, b))
    cos, sin = a_cos * b_cos + a_sin * b_sin, a_cos * b_sin - a_sin * b_cos
    # The determinant of the summed covariances is `roots + more`; `more` is 0 if they are equal.
    roots = 4 * (p * q) * (r * s)
    more = (p * q - r * s) ** 2 + ((p * s - r * q) * cos) ** 2 + ((p * r - q * s) * sin) ** 2
    gap = (q * (dx * a_cos + dy * a_sin)) ** 2 + (p * (dy * a_cos - dx * a_sin)) ** 2
    gap = gap + (s * (dx * b_cos + dy * b_sin)) ** 2 + (r * (dy * b_cos - dx * b_sin)) ** 2
    apart = gap / (roots + more + EPSILON) / 4
    unlike = xp.log1p((more - EPSILON) / (roots + EPSILON) + EPSILON) / 2
    result = 1 - xp.sqrt(EPSILON - xp.expm1(-xp.clip(apart + unlike, EPSILON, 100)))
    return xp.where((roots > 0) & (result > 0), result, 0)


def warn_unless_pixels(*sides: Boxes) -> None:
    looks = []
    for boxes in sides:
        some = boxes[:1000]
        some = some.with_numbers(to_numpy(some.numbers)) if some.is_tensor else some
        numbers = some.rectangles()[:, :4]
        if len(numbers) and np.abs(numbers).max() <= 1:
            looks.append("normalised")
        elif len(numbers) and 0 < numbers[:, 2:].max() < TOO_SMALL_FOR_PIXELS:
            looks.append("like degrees of longitude and latitude")
        else:
            return
    warn(f"ProbIoU needs pixels, but these boxes look {looks[0]}. Scale them up first.")


def overlaps(first: Boxes, second: Boxes, pairing: Pairing, backend: Choice) -> Array:
    """As a backend's `overlaps`. Under the compiler they are computed where the boxes lie."""
    a, engine = first.numbers, None if is_compiling() else backend_for(backend, first.numbers)
    with ignoring_float_errors(a):
        rows, columns = pairing.facing(
            *(_placed(gaussians(own), engine) for own in (first, second))
        )
        if engine is None or not pairing.matrices or math.prod(pairing.matrices) <= _batch(rows):
            return cast(to_device_of(similarity(rows, columns), a), a.dtype)
        step = _batch(rows) // len(second) + 1
        starts = range(0, pairing.matrices[-2], step)
        bands = (rows[..., start : start + step, :, :] for start in starts)
        if is_tensor(a):
            values = [cast(_recomputed(band, columns), a.dtype) for band in bands]
            return namespace(a).cat([to_device_of(own, a) for own in values], -2)
        matrices = empty(a, pairing.matrices)
        for start, band in zip(starts, bands, strict=True):
            matrices[..., start : start + step, :] = to_numpy(similarity(band, columns))
        return matrices


def _recomputed(a: Array, b: Array) -> Array:
    """`similarity`, without keeping about 20 numbers a pair for a backward pass."""
    if not needs_gradient(a, b):
        return similarity(a, b)
    from torch.utils.checkpoint import checkpoint

    return checkpoint(similarity, a, b, use_reentrant=False)


@np.errstate(all="ignore")
def pairs(
    a: Boxes,
    a_starts: Indices,
    b: Boxes,
    b_starts: Indices,
    cutoff: float,
    limit: int,
    backend: Backend,
) -> Pairs:
    """As a backend's `pairs`. The backend finds the candidates, whose ProbIoU is then computed.

    The limit applies to the candidates. If they exceed it, they are returned unfiltered.
    """
    rows, columns = gaussians(a), gaussians(b)
    reaches = Groups(_reach(rows, cutoff), a_starts), Groups(_reach(columns, cutoff), b_starts)
    near = backend.pairs(*reaches, "ios", 0, limit)
    if len(near.a) > limit:
        return near
    values = np.empty(len(near.a), a.dtype)
    rows, columns = _placed(rows, backend), _placed(columns, backend)
    for start in range(0, len(values), step := _batch(rows)):
        i, j = (to_device_of(side[start : start + step], rows) for side in near[:2])
        values[start : start + step] = to_numpy(similarity(rows[i], columns[j]))
    above = values > cutoff
    return Pairs(near.a[above], near.b[above], values[above])


def _batch(gaussians: Array) -> int:
    """Pairs per batch: few enough for the CPU cache, or enough to amortise a torch call."""
    return 1 << 20 if is_tensor(gaussians) else 1 << 14


def _reach(gaussians: Floats, cutoff: float) -> Floats:
    """Rboxes that intersect for any two Gaussians whose ProbIoU is above the cutoff.

    That bounds their Bhattacharyya distance, and so the Mahalanobis distance between the centres.
    Epsilon shrinks the latter by no more than `damping`, whatever the other Gaussian is.
    """
    deviations, roots = gaussians[:, 2:4], gaussians[:, 2:3] * gaussians[:, 3:4]
    farthest = -math.log(1 + EPSILON - (1 - min(cutoff, 1)) ** 2) + 1e-3
    damping = np.maximum(roots**2 / (roots**2 + EPSILON), 1e-30)
    reach = deviations * np.sqrt(4 * (farthest - np.log(damping) / 2) / damping) * (roots > 0)
    return np.column_stack(
        [gaussians[:, :2], 2 * reach, np.arctan2(gaussians[:, 5], gaussians[:, 4])]
    )


# JOINED from ops.losses_gaussians: Losses that take each box as a Gaussian. The epsilons are those
# of the losses' own sources.


_LEAST_VARIANCE = EPSILON**2 / 4
"""From mmrotate's least side, which keeps the loss of a box without area finite."""


class Gaussians(NamedTuple):
    """A side s gives the variance s² / 4, which is three times that of a point inside the box."""

    x: Array
    y: Array
    xx: Array
    yy: Array
    xy: Array
    determinant: Array
    z: Array = None
    zz: Array = None
    """Like `z`, this is None unless the boxes are 3D."""


def of(boxes: Boxes) -> Gaussians:
    """In float64. A polygon goes by its own centroid and second moments."""
    xp, numbers = namespace(boxes.numbers), to_float64(boxes.numbers)
    if not boxes.kind.is_rectangle:
        return _of_polygons(untangled(boxes.kind.corners(numbers)))
    x, y, width, height, angle = boxes.kind.rectangle(numbers).T
    along, across, cos, sin = _variance(width), _variance(height), xp.cos(angle), xp.sin(angle)
    xx, yy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    upward = (numbers[:, 2], _variance(numbers[:, 5])) if boxes.kind.is_3d else (None, None)
    return Gaussians(x, y, xx, yy, (along - across) * cos * sin, along * across, *upward)


def wasserstein(p: Gaussians, t: Gaussians) -> Array:
    """mmrotate's GWD, under log1p."""
    xp = namespace(p.x)
    root = xp.sqrt(xp.clip(p.determinant * t.determinant, EPSILON, None))
    mixed = xp.clip(p.xx * t.xx + p.yy * t.yy + 2 * p.xy * t.xy, 0, None) + 2 * root
    square = (p.x - t.x) ** 2 + (p.y - t.y) ** 2 + p.xx + p.yy + t.xx + t.yy - 2 * xp.sqrt(mixed)
    side = 2 * root ** (1 / 4)
    if p.z is not None:
        square = square + (p.z - t.z) ** 2 + (xp.sqrt(p.zz) - xp.sqrt(t.zz)) ** 2
        side = 2 * (root * xp.sqrt(p.zz * t.zz)) ** (1 / 6)
    return xp.log1p(xp.sqrt(xp.clip(square, EPSILON, None)) / side)


def kullback_leibler(p: Gaussians, t: Gaussians) -> Array:
    """mmrotate's KLD, under log1p with a tau of 1, and without the square root."""
    xp = namespace(p.x)
    twice = (_apart(p, t, p.xx, p.yy, p.xy) + _mixed(p, t)) / p.determinant
    twice = twice + xp.log(p.determinant / t.determinant) - 2
    if p.z is not None:
        twice = twice + ((p.z - t.z) ** 2 + t.zz) / p.zz + xp.log(p.zz / t.zz) - 1
    return 1 - 1 / (1 + xp.log1p(xp.clip(twice / 2, 0, None)))


def hellinger(p: Gaussians, t: Gaussians) -> Array:
    """One minus Ultralytics' ProbIoU, whose variances are a third of these."""
    xp = namespace(p.x)
    roots = 4 * xp.sqrt(p.determinant * t.determinant) / 9
    determinant = (p.determinant + t.determinant + _mixed(p, t)) / 9
    apart = _apart(p, t, p.xx + t.xx, p.yy + t.yy, p.xy + t.xy) / 3
    distance = apart / (4 * (determinant + EPSILON))
    distance = distance + xp.log(determinant / (roots + EPSILON) + EPSILON) / 2
    if p.z is not None:
        both = p.zz + t.zz
        distance = distance + 3 * (p.z - t.z) ** 2 / (4 * both)
        distance = distance + xp.log(both / (2 * xp.sqrt(p.zz * t.zz))) / 2
    return xp.sqrt(EPSILON - xp.expm1(-xp.clip(distance, EPSILON, 100)))


def _apart(p: Gaussians, t: Gaussians, xx: Array, yy: Array, xy: Array) -> Array:
    """The squared Mahalanobis distance between the centres, times the covariance's determinant."""
    dx, dy = p.x - t.x, p.y - t.y
    return yy * dx**2 + xx * dy**2 - 2 * xy * dx * dy


def _mixed(p: Gaussians, t: Gaussians) -> Array:
    """What the determinant of the covariances' sum has beyond their own two."""
    return namespace(p.x).clip(p.yy * t.xx + p.xx * t.yy - 2 * p.xy * t.xy, 0, None)


def _variance(side: Array) -> Array:
    return namespace(side).clip(side**2 / 4, _LEAST_VARIANCE, None)


def _of_polygons(polygons: Array) -> Gaussians:
    xp, xs, ys = namespace(polygons), polygons[:, 0::2].T, polygons[:, 1::2].T
    middle_x, middle_y = xs.mean(0), ys.mean(0)
    xs, ys = xs - middle_x, ys - middle_y
    next_xs, next_ys = following(xs), following(ys)
    # Each edge makes a triangle with the middle, and counts by that triangle's signed area.
    areas = xs * next_ys - ys * next_xs
    total = areas.sum(0)
    is_solid = abs(total) > (xs**2 + ys**2).sum(0) * 1e-12  # Less may be rounding error.
    weights = xp.where(is_solid, areas / xp.where(is_solid, total, 1), 0)
    x, y = (weights * (xs + next_xs)).sum(0) / 3, (weights * (ys + next_ys)).sum(0) / 3

    def moment(p: Array, next_p: Array, q: Array, next_q: Array) -> Array:
        return (weights * (p * q + next_p * next_q + (p + next_p) * (q + next_q))).sum(0) / 4

    xx = xp.clip(moment(xs, next_xs, xs, next_xs) - 3 * x * x, _LEAST_VARIANCE, None)
    yy = xp.clip(moment(ys, next_ys, ys, next_ys) - 3 * y * y, _LEAST_VARIANCE, None)
    xy = moment(xs, next_xs, ys, next_ys) - 3 * x * y
    determinant = xp.maximum(xx * yy - xy**2, (xx + yy) * _LEAST_VARIANCE / 2)
    return Gaussians(middle_x + x, middle_y + y, xx, yy, xy, determinant)
