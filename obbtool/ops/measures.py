"""The measures of overlap (IoU, IoF, IoS, bird's-eye IoU and ProbIoU), and their thresholds.

A threshold is what the user gives. A cutoff is made from it, and an overlap counts if it is
strictly above the cutoff.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from obbtool.backends import (
    NO_LIMIT,
    Backend,
    Choice,
    Groups,
    NativeBackend,
    Pairs,
    get_backend,
)
from obbtool.backends.host import untangle_boxes
from obbtool.core.arrays import (
    Array,
    Floats,
    Indices,
    Mask,
    cast,
    dtype_name,
    namespace,
    to_float64,
)
from obbtool.core.box_column import BoxColumn, RaggedBoxes
from obbtool.core.boxes import Boxes, footprint_advice
from obbtool.core.coordinates import NeedsPixels
from obbtool.core.errors import ObbError, one_of, option
from obbtool.ops import gaussians
from obbtool.ops.batches import area_ratios
from obbtool.ops.checking import ALIGNED, Pairing

TIE = 1e-9
"""A float64 overlap this near a threshold counts as equal to it, so all backends agree on ties."""
_BLOCK_PAIRS, _MIN_BLOCK_ROWS = 1 << 18, 64
"""The size of a float64 block of a float32 matrix."""
_HEIGHTS_LAST = np.array([0, 1, 3, 4, 6, 2, 5])


class BoxGroups(NamedTuple):
    """Boxes sorted into groups: group g is `boxes[starts[g]:starts[g + 1]]`."""

    boxes: Boxes
    starts: Indices

    def subset(self, rows: Indices) -> "BoxGroups":
        """The boxes in these ascending rows, in their groups."""
        return BoxGroups(self.boxes[rows], np.searchsorted(rows, self.starts))

    def for_backend(self) -> Groups:
        return Groups(self.boxes.for_backend(), self.starts)


class NativeInput(NamedTuple):
    """Boxes, a mode and a cutoff in the form in which a `NativeBackend` takes them."""

    boxes: Floats
    mode: str
    cutoff: float


class Measure(Protocol):
    """A measure of overlap. Its methods take valid boxes that have been through `comparable`."""

    name: str
    title: str
    """The name as it is written in a sentence."""
    is_symmetric: bool
    pixel_rules: tuple[NeedsPixels, ...]
    """Checks that a table is in pixels, if the measure needs that."""

    def built_in_mode(self, is_3d: bool) -> str | None:
        """The mode in which `Backend.suppress` uses this measure, or None if it cannot."""

    def for_native(self, boxes: Boxes, cutoff: float = 0) -> NativeInput:
        """What a `NativeBackend` needs to compare these boxes with others of their kind."""

    def handles_bad_boxes(self, a: Boxes, b: Boxes) -> bool:
        """Whether `overlaps` can take these boxes unchecked, and gives NaN for a bad one."""

    def check_suited(self, *sides: Boxes) -> None:
        """Refuse boxes of a kind, or in a unit, that the measure cannot use."""

    def overlaps(self, a: Boxes, b: Boxes, pairing: Pairing, backend: Choice) -> Array:
        """The overlap of each pair. For tensors it is on their device, and has gradients."""

    def pairs(
        self, a: BoxGroups, b: BoxGroups, cutoff: float, backend: Backend, limit: int = NO_LIMIT
    ) -> Pairs:
        """The pairs within each group whose overlap is above both the cutoff and 0, in any order.

        If there are more than `limit`, the search may stop early and return any `limit + 1` or
        more pairs.
        """


class _IntersectionRatio:
    """The intersection divided by the union ("iou"), by A ("iof") or by the smaller box ("ios").

    3D boxes are measured by volume, unless `footprint_mode` names a ratio for their footprints.
    """

    pixel_rules: tuple[NeedsPixels, ...] = ()

    def __init__(self, name: str, title: str, footprint_mode: str | None = None) -> None:
        self.name, self.title, self._mode = name, title, footprint_mode or name
        self.is_symmetric, self._uses_footprints = self._mode != "iof", bool(footprint_mode)

    def built_in_mode(self, is_3d: bool) -> str | None:
        return self._mode if self.is_symmetric and (self._uses_footprints or not is_3d) else None

    def for_native(self, boxes: Boxes, cutoff: float = 0) -> NativeInput:
        if boxes.kind.is_3d and not self._uses_footprints:
            return NativeInput(with_heights_last(boxes.numbers), self._mode, cutoff)
        return NativeInput(boxes.for_backend(), self._mode, cutoff)

    def handles_bad_boxes(self, a: Boxes, b: Boxes) -> bool:
        # The torch operators handle bad boxes, but they never see the height of a 3D box.
        return a.is_tensor and not (a.kind.is_3d or b.kind.is_3d)

    def check_suited(self, *sides: Boxes) -> None:
        """Refuses nothing, since a ratio does not depend on the unit."""

    def overlaps(self, a: Boxes, b: Boxes, pairing: Pairing, backend: Choice) -> Array:
        if _is_ragged(a, b):
            return _ragged_overlaps(a, b, pairing, partial(self.overlaps, backend=backend))
        by_volume = self._is_by_volume(a, b)
        if by_volume and _is_native(a, backend):
            return _native_overlaps(self, a, b, pairing, get_backend(backend))
        sides = a.for_backend(), b.for_backend()
        if a.is_tensor:
            from obbtool.ops.tensors.overlap import differentiable_area_ratios

            ratios = differentiable_area_ratios(*sides, self._mode, pairing, backend)
        else:
            ratios = area_ratios(*sides, self._mode, pairing, get_backend(backend))
        return _volume_ratios(ratios, a, b, self._mode, pairing) if by_volume else ratios

    def pairs(
        self, a: BoxGroups, b: BoxGroups, cutoff: float, backend: Backend, limit: int = NO_LIMIT
    ) -> Pairs:
        by_volume, cutoff = self._is_by_volume(a.boxes, b.boxes), max(cutoff, 0)
        if _is_ragged(a.boxes, b.boxes):
            return _ragged_pairs(a, b, self._mode, cutoff, backend, limit)
        if by_volume and isinstance(backend, NativeBackend):
            return _native_pairs(self, a, b, cutoff, backend, limit)
        found = backend.pairs(a.for_backend(), b.for_backend(), self._mode, cutoff, limit)
        # A search that stopped early is not filtered, since the caller can tell only by the count.
        if not by_volume or len(found.a) > limit:
            return found
        values = _volume_ratios(found.iou, a.boxes[found.a], b.boxes[found.b], self._mode, ALIGNED)
        return Pairs(*(column[values > cutoff] for column in (found.a, found.b, values)))

    def _is_by_volume(self, a: Boxes, b: Boxes) -> bool:
        if self._uses_footprints or not (a.kind.is_3d or b.kind.is_3d):
            return False
        if a.kind is not b.kind and len(a) and len(b):
            raise ObbError(
                "3D boxes cannot be compared with 2D boxes by volume. To compare their footprints, "
                f"pass {option('mode', 'bev')}."
            )
        return a.kind is b.kind

    def __reduce__(self) -> str:
        """Pickle as the module's constant, since measures are compared with `is`."""
        return self.name.upper()


class _ProbIoU:
    """Ultralytics' measure, which compares boxes as Gaussians."""

    name, title, is_symmetric = "probiou", "ProbIoU", True
    pixel_rules: tuple[NeedsPixels, ...] = (NeedsPixels("ProbIoU"),)

    def built_in_mode(self, is_3d: bool) -> None:
        return None

    def for_native(self, boxes: Boxes, cutoff: float = 0) -> NativeInput:
        if boxes.dtype == np.float32 and cutoff > 0:
            # Values are computed in float64. Those above this midpoint round to above the cutoff.
            low = np.float32(cutoff)
            cutoff = (float(low) + float(np.nextafter(low, np.float32(np.inf)))) / 2
        return NativeInput(boxes.rectangles(), self.name, cutoff)

    def handles_bad_boxes(self, a: Boxes, b: Boxes) -> bool:
        return False

    def check_suited(self, *sides: Boxes) -> None:
        self._refuse_3d(*sides)
        gaussians.check_pixels(*sides)

    def overlaps(self, a: Boxes, b: Boxes, pairing: Pairing, backend: Choice) -> Array:
        self._refuse_3d(a, b)
        if _is_native(a, backend):
            return _native_overlaps(self, a, b, pairing, get_backend(backend))
        return gaussians.probiou(a, b, pairing, backend)

    def pairs(
        self, a: BoxGroups, b: BoxGroups, cutoff: float, backend: Backend, limit: int = NO_LIMIT
    ) -> Pairs:
        if isinstance(backend, NativeBackend):
            return _native_pairs(self, a, b, max(cutoff, 0), backend, limit)
        return gaussians.probiou_pairs(*a, *b, max(cutoff, 0), limit, backend)

    def _refuse_3d(self, *sides: Boxes) -> None:
        if any(side.kind.is_3d for side in sides):
            raise ObbError(f"ProbIoU cannot take 3D boxes. {footprint_advice()}")

    def __reduce__(self) -> str:
        """Pickle as the module's constant, since measures are compared with `is`."""
        return self.name.upper()


IOU: Measure = _IntersectionRatio("iou", "IoU")
IOF: Measure = _IntersectionRatio("iof", "IoF")
IOS: Measure = _IntersectionRatio("ios", "IoS")
BEV: Measure = _IntersectionRatio("bev", "bird's-eye IoU", footprint_mode="iou")
PROBIOU: Measure = _ProbIoU()
MEASURES = {measure.name: measure for measure in (IOU, IOF, IOS, PROBIOU, BEV)}


def measure_named(mode: str) -> Measure:
    """The measure that the option `mode` names."""
    return MEASURES[one_of("mode", mode, MEASURES)]


def comparable(a: Boxes, b: Boxes) -> tuple[Boxes, Boxes]:
    """Cast both sides to the wider of their dtypes, and untangle quads whose edges cross.

    Tensors are untangled later, inside the torch operators.
    """
    if not a.is_tensor:
        a, b = untangle_boxes(a), untangle_boxes(b)
    if a.dtype == b.dtype:
        return a, b
    precision = (namespace(a.numbers) if a.is_tensor else np).promote_types(a.dtype, b.dtype)
    return a.astype(precision), b.astype(precision)


def above(threshold: float, precision: DTypeLike) -> float:
    """The cutoff that selects the overlaps strictly above a threshold."""
    return threshold + TIE if np.dtype(precision) == np.float64 else threshold


def at_least(threshold: float, precision: DTypeLike) -> float:
    """The cutoff that selects the overlaps at or above a threshold."""
    if np.dtype(precision) == np.float64:
        return threshold - TIE
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


def scoring_above(scores: Floats, threshold: float) -> Mask:
    """Which scores are above a threshold, compared in their dtype: float32's 0.3 equals 0.3."""
    with np.errstate(over="ignore"):
        return scores > scores.dtype.type(threshold)


def with_heights_last(boxes_3d: Floats) -> Floats:
    """Reorder the numbers of 3D boxes for a `NativeBackend`: the footprint, z and the height."""
    return boxes_3d.take(_HEIGHTS_LAST, 1)


def _is_native(boxes: Boxes, choice: Choice) -> bool:
    return not boxes.is_tensor and isinstance(get_backend(choice), NativeBackend)


def _native_overlaps(
    measure: Measure, a: Boxes, b: Boxes, pairing: Pairing, backend: Backend
) -> Array:
    """`Measure.overlaps` on a `NativeBackend`. A matrix that is cast is computed in blocks."""
    (rows, mode, _), columns = measure.for_native(a), measure.for_native(b).boxes
    if rows.dtype == a.dtype or pairing.shape is None:
        return cast(area_ratios(rows, columns, mode, pairing, backend), a.dtype)
    matrices, (rows, _) = np.empty(pairing.shape, a.dtype), pairing.as_batches(rows, columns)
    step = max(_BLOCK_PAIRS // (len(b) or 1), _MIN_BLOCK_ROWS)
    for start in range(0, rows.shape[-2], step):
        block = np.s_[..., start : start + step, :]
        out, block_rows = matrices[block], rows[block].reshape(-1, rows.shape[-1])
        out[:] = area_ratios(block_rows, columns, mode, Pairing(out.shape), backend)
    return matrices


def _native_pairs(
    measure: Measure, a: BoxGroups, b: BoxGroups, cutoff: float, backend: Backend, limit: int
) -> Pairs:
    """`Measure.pairs` on a `NativeBackend`."""
    (rows, mode, cutoff), columns = measure.for_native(a.boxes, cutoff), measure.for_native(b.boxes)
    sides = Groups(rows, a.starts), Groups(columns.boxes, b.starts)
    found = backend.pairs(*sides, mode, cutoff, limit)
    return Pairs(found.a, found.b, cast(found.iou, a.boxes.dtype))


def _volume_ratios(footprint: Array, a: Boxes, b: Boxes, mode: str, pairing: Pairing) -> Array:
    """The overlaps of 3D boxes by volume, from the overlaps of their footprints in the same mode.

    The result is never above the footprints' overlap, so a search by footprint misses no pair.
    """
    xp, ratios = namespace(footprint), to_float64(footprint)
    (a_area, a_z, a_height), (b_area, b_z, b_height) = (
        _area_z_and_height(side) for side in pairing.as_rows_and_columns(a.numbers, b.numbers)
    )
    # Computed from the distance between the centres, so that it is exact for equal boxes.
    common_height = (a_height + b_height) / 2 - abs(a_z - b_z)
    common_height = xp.clip(xp.minimum(common_height, xp.minimum(a_height, b_height)), 0, None)
    a_volume, b_volume = a_area * a_height, b_area * b_height
    if mode == "iou":
        intersection = ratios * (a_area + b_area) / (1 + ratios) * common_height
        divisor = a_volume + b_volume - intersection
    elif mode == "iof":
        intersection, divisor = ratios * a_area * common_height, a_volume
    else:
        intersection = ratios * xp.minimum(a_area, b_area) * common_height
        divisor = xp.minimum(a_volume, b_volume)
    values = intersection / xp.where(divisor > 0, divisor, 1)
    return cast(xp.where(values > ratios, ratios, values), dtype_name(footprint))


def _area_z_and_height(boxes_3d: Array) -> tuple[Array, Array, Array]:
    numbers = to_float64(boxes_3d)
    return numbers[..., 3] * numbers[..., 4], numbers[..., 2], numbers[..., 5]


def _is_ragged(a: Boxes, b: Boxes) -> bool:
    """Whether a side's polygons differ so much in corner count that padding would be wasteful."""
    return isinstance(a, RaggedBoxes) or isinstance(b, RaggedBoxes)


def _ragged_overlaps(
    a: Boxes, b: Boxes, pairing: Pairing, compute: Callable[[Boxes, Boxes, Pairing], Floats]
) -> Floats:
    """Aligned overlaps or one matrix, computed separately for each size of polygon."""
    values = np.empty(pairing.shape or len(a))
    for rows, a_part in BoxColumn.from_boxes(a).by_kind():
        if pairing.shape is None:
            for subset, b_part in BoxColumn.from_boxes(b[rows]).by_kind():
                values[rows[subset]] = compute(a_part[subset], b_part, ALIGNED)
        else:
            for columns, b_part in BoxColumn.from_boxes(b).by_kind():
                block = Pairing((len(a_part), len(b_part)))
                values[np.ix_(rows, columns)] = compute(a_part, b_part, block)
    return values


def _ragged_pairs(
    a: BoxGroups, b: BoxGroups, mode: str, cutoff: float, backend: Backend, limit: int
) -> Pairs:
    """Call `Backend.pairs` separately for each size of polygon, and join the results."""
    parts: list[Pairs] = []
    remaining = limit
    for (rows, a_part), (columns, b_part) in product(
        BoxColumn.from_boxes(a.boxes).by_kind(), BoxColumn.from_boxes(b.boxes).by_kind()
    ):
        a_groups = Groups(a_part.for_backend(), np.searchsorted(rows, a.starts))
        b_groups = Groups(b_part.for_backend(), np.searchsorted(columns, b.starts))
        found = backend.pairs(a_groups, b_groups, mode, cutoff, limit)
        parts.append(Pairs(rows[found.a], columns[found.b], found.iou))
        if (remaining := remaining - len(found.a)) < 0:
            break
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))
