"""Boxes as Gaussians: ProbIoU, and the distances that the GWD, KLD and ProbIoU losses use.

ProbIoU has Ultralytics' epsilons, so that it gives Ultralytics' scores. They are absolute, so it is
only meaningful for coordinates in pixels. The losses work in any unit, because they measure each
pair's lengths relative to that pair's size.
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
    detach,
    dtype_name,
    ignore_float_errors,
    is_compiling,
    is_tensor,
    namespace,
    needs_gradient,
    new_empty,
    next_rows,
    to_device_of,
    to_float64,
    to_numpy,
)
from obbtool.core.boxes import Boxes
from obbtool.core.errors import ObbError
from obbtool.core.polygons import untangle_quads
from obbtool.core.units import TOO_SMALL_FOR_PIXELS
from obbtool.ops.checking import Pairing

_EPSILON = 1e-7
_MIN_PROBIOU_AREA = 0.1
"""For boxes of this area, the epsilon is 0.04% of the determinant to which it is added."""
_MIN_SIDE = 1e-8
"""The losses lengthen a side to this fraction of the pair's size, so that they stay finite."""
_ULTRALYTICS_SIGMAS, _MMROTATE_SIGMAS = math.sqrt(12), 2.0
"""How many standard deviations long a box's side is, in each library."""


class Gaussians(NamedTuple):
    """Gaussians with the centre (x, y) and the covariance u uᵀ + v vᵀ.

    For a rectangle, the vectors u and v lie along its sides. In this form every determinant below
    is a sum of squares. Computed from the covariance's entries, a thin box's determinant would be
    lost to cancellation in float32.
    """

    x: Array
    y: Array
    ux: Array
    uy: Array
    vx: Array
    vy: Array
    root_det: Array
    """The square root of the covariance's determinant."""
    z: Array = None
    z_sigma: Array = None
    """The standard deviation along z. It and `z` are None unless the boxes are 3D."""


def gaussians_for_loss(
    boxes: Boxes, sigmas: float = _MMROTATE_SIGMAS, unit: Array = 1.0
) -> Gaussians:
    """Gaussians in float64, with gradients. A polygon gives its centroid and second moments.

    All lengths are divided by `unit`, which is a number or has one for each box.
    """
    xp, numbers = namespace(boxes.numbers), to_float64(boxes.numbers)
    if not boxes.kind.is_rectangle:
        return _from_polygons(untangle_quads(boxes.kind.corners(numbers)).T / unit, sigmas)

    def sigma(side: Array) -> Array:
        return xp.clip(side / unit, _MIN_SIDE, None) / sigmas

    x, y, width, height, angle = boxes.kind.rectangle(numbers).T
    flat = _from_rectangles(x / unit, y / unit, sigma(width), sigma(height), angle)
    if not boxes.kind.is_3d:
        return flat
    return Gaussians(*flat[:7], numbers[:, 2] / unit, sigma(numbers[:, 5]))


def gwd_loss(predicted: Boxes, target: Boxes) -> Array:
    """mmrotate's Gaussian Wasserstein distance, with `fun="log1p"`."""
    size = _pair_sizes(predicted, target)
    p, t = (gaussians_for_loss(side, unit=size) for side in (predicted, target))
    xp = namespace(p.x)
    root_dets = p.root_det * t.root_det
    trace_of_product = _squared_dots(p, t.ux, t.uy) + _squared_dots(p, t.vx, t.vy)
    squared = (p.x - t.x) ** 2 + (p.y - t.y) ** 2 + _trace(p) + _trace(t)
    squared = squared - 2 * xp.sqrt(trace_of_product + 2 * root_dets)
    if p.z is None:
        mean_side = 2 * root_dets ** (1 / 4)
    else:
        squared = squared + (p.z - t.z) ** 2 + (p.z_sigma - t.z_sigma) ** 2
        mean_side = 2 * (root_dets * p.z_sigma * t.z_sigma) ** (1 / 6)
    # A floor keeps the square root's gradient finite. It is mmrotate's for boxes of 10 pixels or
    # more. For smaller boxes it shrinks with them, so it never adds more than 3.2e-5 to the loss.
    floor = _EPSILON / xp.clip(detach(mean_side) * size, 10, None) ** 2
    return xp.log1p(xp.sqrt(xp.maximum(squared / mean_side**2, floor)))


def kld_loss(predicted: Boxes, target: Boxes) -> Array:
    """mmrotate's Kullback-Leibler divergence, with `fun="log1p"`, `tau=1` and `sqrt=False`."""
    size = _pair_sizes(predicted, target)
    p, t = (gaussians_for_loss(side, unit=size) for side in (predicted, target))
    xp = namespace(p.x)
    squares = _squared_crosses(p, p.x - t.x, p.y - t.y)
    squares = squares + _squared_crosses(p, t.ux, t.uy) + _squared_crosses(p, t.vx, t.vy)
    divergence = squares / p.root_det**2 / 2 + xp.log(p.root_det / t.root_det) - 1
    if p.z is not None:
        divergence = divergence + ((p.z - t.z) ** 2 + t.z_sigma**2) / p.z_sigma**2 / 2
        divergence = divergence + xp.log(p.z_sigma / t.z_sigma) - 0.5
    return 1 - 1 / (1 + xp.log1p(xp.clip(divergence, 0, None)))


def probiou_loss(predicted: Boxes, target: Boxes) -> Array:
    """One minus Ultralytics' ProbIoU."""
    size = _pair_sizes(predicted, target)
    p, t = (gaussians_for_loss(side, _ULTRALYTICS_SIGMAS, size) for side in (predicted, target))
    return _hellinger_distance(p, t, p.x - t.x, p.y - t.y, det_epsilon=0)


def probiou(a: Boxes, b: Boxes, pairing: Pairing, choice: Choice) -> Array:
    """The ProbIoU of each pair. Quads and polygons count as their minimum-area rectangles.

    Under `torch.compile` it is computed on the boxes' device, whichever backend was chosen.
    """
    numbers = a.numbers
    backend = None if is_compiling() else backend_for(choice, numbers)
    with ignore_float_errors(numbers):
        rows, columns = pairing.as_rows_and_columns(
            _pack(a.rectangles(), backend), _pack(b.rectangles(), backend)
        )
        if backend is None or not pairing.shape or math.prod(pairing.shape) <= _batch(rows):
            return cast(to_device_of(_probiou_of_packed(rows, columns), numbers), numbers.dtype)
        step = _batch(rows) // len(b) + 1
        starts = range(0, pairing.shape[-2], step)
        blocks = (rows[..., start : start + step, :, :] for start in starts)
        if is_tensor(numbers):
            parts = [cast(_probiou_checkpointed(block, columns), numbers.dtype) for block in blocks]
            return namespace(numbers).cat([to_device_of(part, numbers) for part in parts], -2)
        matrices = new_empty(numbers, pairing.shape)
        for start, block in zip(starts, blocks, strict=True):
            matrices[..., start : start + step, :] = to_numpy(_probiou_of_packed(block, columns))
        return matrices


@np.errstate(all="ignore")
def probiou_pairs(
    a: Boxes,
    a_starts: Indices,
    b: Boxes,
    b_starts: Indices,
    cutoff: float,
    limit: int,
    backend: Backend,
) -> Pairs:
    """The pairs within each group whose ProbIoU is above the cutoff.

    The backend finds candidates by their search boxes. If there are more than `limit` candidates,
    they are returned unfiltered.
    """
    a_rboxes, b_rboxes = a.rectangles(), b.rectangles()
    a_search = Groups(_search_boxes(a_rboxes, cutoff), a_starts)
    b_search = Groups(_search_boxes(b_rboxes, cutoff), b_starts)
    candidates = backend.pairs(a_search, b_search, "ios", 0, limit)
    if len(candidates.a) > limit:
        return candidates
    values = np.empty(len(candidates.a), a.dtype)
    rows, columns = _pack(a_rboxes, backend), _pack(b_rboxes, backend)
    for start in range(0, len(values), step := _batch(rows)):
        i, j = (to_device_of(side[start : start + step], rows) for side in candidates[:2])
        values[start : start + step] = to_numpy(_probiou_of_packed(rows[i], columns[j]))
    is_above = values > cutoff
    return Pairs(candidates.a[is_above], candidates.b[is_above], values[is_above])


def check_pixels(*sides: Boxes) -> None:
    """Refuse boxes that are not in pixels on any side, if the epsilons would distort their values.

    It looks at each side's first 1,000 boxes. Unit squares and zeros for padding are accepted.
    """
    units, is_distorted = [], False
    for boxes in sides:
        sample = boxes[:1000]
        sample = sample.with_numbers(to_numpy(sample.numbers)) if sample.is_tensor else sample
        numbers = sample.rectangles()[:, :4]
        if len(numbers) and numbers[0, 2] > 1:  # The first box usually decides.
            return
        if len(numbers) and np.abs(numbers).max() <= 1:
            units.append("normalised")
        elif len(numbers) and 0 < numbers[:, 2:].max() < TOO_SMALL_FOR_PIXELS:
            units.append("like degrees of longitude and latitude")
        else:
            return
        areas = numbers[:, 2] * numbers[:, 3]
        is_distorted |= bool(((areas > 0) & (areas < _MIN_PROBIOU_AREA)).any())
    if is_distorted:
        raise ObbError(
            f"ProbIoU needs coordinates in pixels, but these coordinates look {units[0]}. Convert "
            "them to pixels first, or use IoU, which works in any unit."
        )


def _pair_sizes(a: Boxes, b: Boxes) -> Array:
    """A length in proportion to the size of each pair, or 1 for two points. It has no gradient."""

    def sizes(boxes: Boxes) -> Array:
        numbers = to_float64(detach(boxes.numbers))
        if boxes.kind.is_rectangle:
            return sum(boxes.kind.sides(numbers))
        return abs(numbers[:, 2:] - numbers[:, :-2]).mean(1)

    total = sizes(a) + sizes(b)
    return namespace(total).where(total > 0, total, 1)


def _from_rectangles(x: Array, y: Array, along: Array, across: Array, angle: Array) -> Gaussians:
    """Gaussians with these standard deviations along and across the direction `angle`."""
    xp = namespace(x)
    cos, sin = xp.cos(angle), xp.sin(angle)
    return Gaussians(x, y, along * cos, along * sin, -across * sin, across * cos, along * across)


def _from_polygons(columns: Array, sigmas: float) -> Gaussians:
    """Gaussians with the polygons' centroids, and covariances in proportion to theirs.

    Each column holds the x and y of one polygon's corners.
    """
    xp, xs, ys = namespace(columns), columns[0::2], columns[1::2]
    mean_x, mean_y = xs.mean(0), ys.mean(0)
    xs, ys = xs - mean_x, ys - mean_y
    next_xs, next_ys = next_rows(xs), next_rows(ys)
    # Each edge makes a triangle with the mean corner, and is weighted by its signed area.
    areas = xs * next_ys - ys * next_xs
    total = areas.sum(0)
    has_area = abs(total) > (xs**2 + ys**2).sum(0) * 1e-12  # Less may be rounding error.
    weights = xp.where(has_area, areas / xp.where(has_area, total, 1), 0)
    sum_xs, sum_ys = xs + next_xs, ys + next_ys
    x, y = (weights * sum_xs).sum(0) / 3, (weights * sum_ys).sum(0) / 3

    def covariance(products: Array, product_of_means: Array) -> Array:
        return ((weights * products).sum(0) - 12 * product_of_means) / sigmas**2

    min_variance = (_MIN_SIDE / sigmas) ** 2
    xx = xp.clip(covariance(xs**2 + next_xs**2 + sum_xs**2, x * x), min_variance, None)
    yy = xp.clip(covariance(ys**2 + next_ys**2 + sum_ys**2, y * y), min_variance, None)
    xy = covariance(xs * ys + next_xs * next_ys + sum_xs * sum_ys, x * y)
    root_det = xp.sqrt(xp.maximum(xx * yy - xy**2, (xx + yy) * (min_variance / 2)))
    # u and v are the columns of the covariance's Cholesky factor. The limit on uy matters only for
    # a polygon that crosses itself, whose moments may not form a valid covariance.
    ux, max_uy = xp.sqrt(xx), xp.sqrt(yy)
    uy = xp.clip(xy / ux, -max_uy, max_uy)
    return Gaussians(mean_x + x, mean_y + y, ux, uy, 0.0, root_det / ux, root_det)


def _hellinger_distance(
    a: Gaussians, b: Gaussians, dx: Array, dy: Array, det_epsilon: float = _EPSILON
) -> Array:
    """The Hellinger distance, as Ultralytics computes it. The centres are (dx, dy) apart.

    Ultralytics adds `det_epsilon` to the determinants. Nothing else depends on the unit.
    """
    xp = namespace(dx)
    # The determinant of the sum of the covariances is `min_det + excess`.
    # The excess is 0 if the covariances are equal.
    min_det = 4 * a.root_det * b.root_det
    excess = (a.root_det - b.root_det) ** 2
    excess = excess + ((a.ux * b.vy - a.uy * b.vx) + (a.vx * b.uy - a.vy * b.ux)) ** 2
    excess = excess + ((a.ux * b.uy - a.uy * b.ux) - (a.vx * b.vy - a.vy * b.vx)) ** 2
    offset = _squared_crosses(a, dx, dy) + _squared_crosses(b, dx, dy)
    position_term = offset / (min_det + excess + det_epsilon) / 4
    shape_term = xp.log1p((excess - det_epsilon) / (min_det + det_epsilon) + _EPSILON) / 2
    bhattacharyya = position_term + shape_term
    if a.z is not None:
        variances = a.z_sigma**2 + b.z_sigma**2
        bhattacharyya = bhattacharyya + (a.z - b.z) ** 2 / (4 * variances)
        bhattacharyya = bhattacharyya + xp.log(variances / (2 * a.z_sigma * b.z_sigma)) / 2
    return xp.sqrt(_EPSILON - xp.expm1(-xp.clip(bhattacharyya, _EPSILON, 100)))


def _squared_crosses(g: Gaussians, x: Array, y: Array) -> Array:
    """The squared Mahalanobis length of the vector (x, y), times the covariance's determinant."""
    return (g.ux * y - g.uy * x) ** 2 + (g.vx * y - g.vy * x) ** 2


def _squared_dots(g: Gaussians, x: Array, y: Array) -> Array:
    """The quadratic form wᵀ Σ w of the covariance Σ, for the vector w = (x, y)."""
    return (g.ux * x + g.uy * y) ** 2 + (g.vx * x + g.vy * y) ** 2


def _trace(g: Gaussians) -> Array:
    return g.ux**2 + g.uy**2 + g.vx**2 + g.vy**2


def _pack(rboxes: Array, backend: Backend | None) -> Array:
    """The Gaussians of rboxes as one array on the backend's device, with a row for each box.

    A row holds the seven 2D fields of `Gaussians`, and then the rounding errors of x and y. Those
    keep map coordinates precise on a device that has no float64.
    """
    x, y, width, height, angle = rboxes.T
    along, across = width / _ULTRALYTICS_SIGMAS, height / _ULTRALYTICS_SIGMAS
    exact = placed = namespace(x).stack(_from_rectangles(x, y, along, across, angle)[:7], -1)
    if backend is not None and (backend.uses_tensors or not is_tensor(exact)):
        placed = backend.place(exact)
    errors = detach(exact[:, :2] - to_device_of(placed[:, :2], exact))
    return namespace(placed).hstack(
        [placed, to_device_of(cast(errors, dtype_name(placed)), placed)]
    )


def _probiou_of_packed(a: Array, b: Array) -> Array:
    """The ProbIoU of two arrays from `_pack`, which broadcast. A box without area gives 0."""
    dx, dy = ((a[..., k] - b[..., k]) + (a[..., 7 + k] - b[..., 7 + k]) for k in (0, 1))
    first, second = (Gaussians(*[side[..., k] for k in range(7)]) for side in (a, b))
    values = 1 - _hellinger_distance(first, second, dx, dy)
    return namespace(a).where((first.root_det * second.root_det > 0) & (values > 0), values, 0)


def _probiou_checkpointed(a: Array, b: Array) -> Array:
    """`_probiou_of_packed`, recomputed in the backward pass to save about 20 numbers a pair."""
    if not needs_gradient(a, b):
        return _probiou_of_packed(a, b)
    from torch.utils.checkpoint import checkpoint

    return checkpoint(_probiou_of_packed, a, b, use_reentrant=False)


def _batch(packed: Array) -> int:
    """Pairs per step: few for NumPy, to fit the cache, and many for torch, whose calls are slow."""
    return 1 << 20 if is_tensor(packed) else 1 << 14


def _search_boxes(rboxes: Floats, cutoff: float) -> Floats:
    """Enlarge rboxes so that any two whose ProbIoU is above the cutoff intersect.

    The cutoff bounds the Bhattacharyya distance, and so the Mahalanobis distance between the
    centres. Epsilon multiplies the latter by at least `damping`, whatever the other box is.
    """
    sigmas = rboxes[:, 2:4] / _ULTRALYTICS_SIGMAS
    root_det = sigmas[:, :1] * sigmas[:, 1:]
    max_distance = -math.log(1 + _EPSILON - (1 - min(cutoff, 1)) ** 2) + 1e-3
    damping = np.maximum(root_det**2 / (root_det**2 + _EPSILON), 1e-30)
    radii = sigmas * np.sqrt(4 * (max_distance - np.log(damping) / 2) / damping) * (root_det > 0)
    return np.column_stack([rboxes[:, :2], 2 * radii, rboxes[:, 4]])
