"""ProbIoU: one minus the Hellinger distance between two boxes taken as Gaussians.

Ultralytics' epsilon is kept wherever it has one, so that its figures are reproduced. That epsilon
is absolute, so the measure is only meaningful in pixel coordinates.
"""

import math

import numpy as np

from obbtool.backends import Backend, Choice, Groups, Pairs, backend_for
from obbtool.core.arrays import (
    Array,
    Floats,
    Indices,
    cast,
    detached,
    empty,
    ignoring_float_errors,
    is_compiling,
    is_tensor,
    namespace,
    needs_gradient,
    to_device_of,
    to_numpy,
    type_name,
)
from obbtool.core.boxes import Boxes
from obbtool.core.errors import warn
from obbtool.core.units import TOO_SMALL_FOR_PIXELS
from obbtool.ops.pairing import Pairing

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
