"""The measures of overlap, as values: ratios of area or volume, and ProbIoU."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from obbtool.backends import NO_LIMIT, Backend, Choice, Groups, Pairs, get_backend
from obbtool.backends.host import quickly_untangled
from obbtool.core.arrays import (
    Array,
    Flags,
    Floats,
    Indices,
    cast,
    namespace,
    to_float64,
    type_name,
)
from obbtool.core.box_column import BoxColumn, RaggedBoxes
from obbtool.core.boxes import Boxes, ask_for_footprints
from obbtool.core.coordinates import PixelRule
from obbtool.core.errors import ObbError, one_of, option
from obbtool.ops import gaussians, primitives
from obbtool.ops.checking import ALIGNED, Pairing

# JOINED from ops.ragged: Overlaps of ragged polygons, part by part, so that each polygon costs
# only its own corners.


def is_ragged(a: Boxes, b: Boxes) -> bool:
    return isinstance(a, RaggedBoxes) or isinstance(b, RaggedBoxes)


def _ragged_overlaps(
    a: Boxes, b: Boxes, pairing: Pairing, compute: Callable[[Boxes, Boxes, Pairing], Floats]
) -> Floats:
    """Row by row, or as one matrix."""
    values = np.empty(pairing.matrices or len(a))
    for rows, own in BoxColumn.of(a).by_kind():
        if pairing.matrices is None:
            for some, other in BoxColumn.of(b[rows]).by_kind():
                values[rows[some]] = compute(own[some], other, ALIGNED)
            continue
        for columns, other in BoxColumn.of(b).by_kind():
            values[np.ix_(rows, columns)] = compute(own, other, Pairing((len(own), len(other))))
    return values


def pairs(
    a: Boxes,
    a_starts: Indices,
    b: Boxes,
    b_starts: Indices,
    limit: int,
    find: Callable[[Groups, Groups], Pairs],
) -> Pairs:
    """As a backend's `pairs`."""
    found: list[Pairs] = []
    for (rows, own), (columns, other) in product(
        BoxColumn.of(a).by_kind(), BoxColumn.of(b).by_kind()
    ):
        part = find(
            Groups(own.for_backend(), np.searchsorted(rows, a_starts)),
            Groups(other.for_backend(), np.searchsorted(columns, b_starts)),
        )
        found.append(Pairs(rows[part.a], columns[part.b], part.iou))
        if (limit := limit - len(part.a)) < 0:
            break
    return Pairs(*map(np.concatenate, zip(*found, strict=True)))


# JOINED from ops.volumes: The overlaps of 3D boxes, from those of their footprints. The same code
# serves tensors.


class _Prisms(NamedTuple):
    areas: Array
    z: Array
    heights: Array

    @classmethod
    def of(cls, numbers: Array) -> Self:
        wide = to_float64(numbers)
        return cls(wide[..., 3] * wide[..., 4], wide[..., 2], wide[..., 5])


def by_volume(flat: Array, a: Boxes, b: Boxes, mode: str, pairing: Pairing) -> Array:
    """Turn a matrix or a list of the footprints' overlaps into that of the boxes, in the same mode.

    It is never the higher of the two, so a search by footprint misses no pair.
    """
    xp, ratios = namespace(flat), to_float64(flat)
    own, other = (_Prisms.of(side) for side in pairing.facing(a.numbers, b.numbers))
    # From the distance between the centres, so that equal boxes share exactly their height.
    reach = (own.heights + other.heights) / 2 - abs(own.z - other.z)
    height = xp.clip(xp.minimum(reach, xp.minimum(own.heights, other.heights)), 0, None)
    volumes = own.areas * own.heights, other.areas * other.heights
    if mode == "iou":
        shared = ratios * (own.areas + other.areas) / (1 + ratios) * height
        whole = volumes[0] + volumes[1] - shared
    elif mode == "iof":
        shared, whole = ratios * own.areas * height, volumes[0]
    else:
        shared, whole = ratios * xp.minimum(own.areas, other.areas) * height, xp.minimum(*volumes)
    values = shared / xp.where(whole > 0, whole, 1)
    return cast(xp.where(values > ratios, ratios, values), type_name(flat))


# JOINED from ops.thresholds: When an overlap counts as reaching a threshold.
#
# Each function gives a cutoff, which the overlap must be strictly above.


TIE = 1e-9
"""A float64 overlap this near a threshold counts as equal to it, so all backends agree on ties."""


def above(threshold: float, precision: DTypeLike) -> float:
    """The cutoff for overlaps strictly above the threshold."""
    return threshold + TIE if np.dtype(precision) == np.float64 else threshold


def at_least(threshold: float, precision: DTypeLike) -> float:
    """The cutoff for overlaps that reach the threshold."""
    if np.dtype(precision) == np.float64:
        return threshold - TIE
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


def scoring_above(scores: Floats, threshold: float) -> Flags:
    """Scores above the threshold, compared in their own dtype: float32's 0.3 is not above 0.3."""
    with np.errstate(over="ignore"):
        return scores > scores.dtype.type(threshold)


# JOINED from ops.measures: The measures of overlap, as values: ratios of area or volume, and
# ProbIoU.


class BoxGroups(NamedTuple):
    """Boxes sorted into groups: group g is `boxes[starts[g]:starts[g + 1]]`."""

    boxes: Boxes
    starts: Indices

    def for_backend(self) -> Groups:
        return Groups(self.boxes.for_backend(), self.starts)


class Measure(Protocol):
    """An overlap measure. Boxes are validated and `comparable`: NumPy, or tensors on one device."""

    name: str
    title: str
    """Its name in a sentence."""
    is_symmetric: bool
    pixel_rules: tuple[PixelRule, ...]
    """What a table's coordinates are checked against."""

    def built_in_mode(self, is_3d: bool) -> str | None:
        """The mode under which a backend's own `suppress` measures so, if there is one."""

    def warn_if_unsuited(self, *sides: Boxes) -> None:
        """For arrays, which cannot say what their coordinates are."""

    def overlaps(self, a: Boxes, b: Boxes, pairing: Pairing, backend: Choice) -> Array:
        """As a backend's `overlaps`. The result lies where the boxes do, and has gradients."""

    def pairs(
        self, a: BoxGroups, b: BoxGroups, cutoff: float, backend: Backend, limit: int = NO_LIMIT
    ) -> Pairs:
        """As a backend's `pairs`. Boxes that do not overlap are never among them."""


class _Ratio:
    """The intersection over a whole that `mode` names: by area, or for 3D boxes by volume."""

    pixel_rules: tuple[PixelRule, ...] = ()

    def __init__(self, name: str, title: str, footprints_by: str | None = None) -> None:
        self.name, self.title, self._mode = name, title, footprints_by or name
        self.is_symmetric, self._is_flat = self._mode != "iof", bool(footprints_by)

    def built_in_mode(self, is_3d: bool) -> str | None:
        return self._mode if self.is_symmetric and (self._is_flat or not is_3d) else None

    def warn_if_unsuited(self, *sides: Boxes) -> None:
        """Never warns, since a ratio does not depend on the unit."""

    def overlaps(self, a: Boxes, b: Boxes, pairing: Pairing, backend: Choice) -> Array:
        if is_ragged(a, b):
            return _ragged_overlaps(a, b, pairing, partial(self.overlaps, backend=backend))
        sides, is_3d = (a.for_backend(), b.for_backend()), self._is_by_volume(a, b)
        if a.is_tensor:
            from obbtool.ops.tensors.overlap import overlaps

            flat = overlaps(*sides, self._mode, pairing, backend)
        else:
            flat = primitives.overlaps(*sides, self._mode, pairing, get_backend(backend))
        return by_volume(flat, a, b, self._mode, pairing) if is_3d else flat

    def pairs(
        self, a: BoxGroups, b: BoxGroups, cutoff: float, backend: Backend, limit: int = NO_LIMIT
    ) -> Pairs:
        is_3d, cutoff = self._is_by_volume(a.boxes, b.boxes), max(cutoff, 0)
        if is_ragged(a.boxes, b.boxes):
            find = partial(backend.pairs, mode=self._mode, cutoff=cutoff, limit=limit)
            return pairs(*a, *b, limit, find)
        found = backend.pairs(a.for_backend(), b.for_backend(), self._mode, cutoff, limit)
        if not is_3d or len(found.a) > limit:  # If it stopped early, the count must show that.
            return found
        values = by_volume(found.iou, a.boxes[found.a], b.boxes[found.b], self._mode, ALIGNED)
        return Pairs(*(column[values > cutoff] for column in (found.a, found.b, values)))

    def _is_by_volume(self, a: Boxes, b: Boxes) -> bool:
        if self._is_flat or not (a.kind.is_3d or b.kind.is_3d):
            return False
        if a.kind is not b.kind and len(a) and len(b):
            raise ObbError(
                "3D boxes share no volume with flat ones. To compare their footprints, pass "
                f"{option('mode', 'bev')}."
            )
        return a.kind is b.kind

    def __reduce__(self) -> str:
        return self.name.upper()


class _ProbIoU:
    name, title, is_symmetric = "probiou", "ProbIoU", True
    pixel_rules: tuple[PixelRule, ...] = (PixelRule("ProbIoU"),)

    def built_in_mode(self, is_3d: bool) -> None:
        return None

    def warn_if_unsuited(self, *sides: Boxes) -> None:
        self._refuse_3d(*sides)
        gaussians.warn_unless_pixels(*sides)

    def overlaps(self, a: Boxes, b: Boxes, pairing: Pairing, backend: Choice) -> Array:
        self._refuse_3d(a, b)
        return gaussians.overlaps(a, b, pairing, backend)

    def pairs(
        self, a: BoxGroups, b: BoxGroups, cutoff: float, backend: Backend, limit: int = NO_LIMIT
    ) -> Pairs:
        return gaussians.pairs(*a, *b, max(cutoff, 0), limit, backend)

    def _refuse_3d(self, *sides: Boxes) -> None:
        if any(side.kind.is_3d for side in sides):
            raise ObbError(f"ProbIoU cannot take 3D boxes. {ask_for_footprints()}")

    def __reduce__(self) -> str:
        return self.name.upper()


IOU: Measure = _Ratio("iou", "IoU")
IOF: Measure = _Ratio("iof", "IoF")
IOS: Measure = _Ratio("ios", "IoS")
BEV: Measure = _Ratio("bev", "bird's-eye IoU", footprints_by="iou")
PROBIOU: Measure = _ProbIoU()
MEASURES = {measure.name: measure for measure in (IOU, IOF, IOS, PROBIOU, BEV)}


def measure_named(mode: str) -> Measure:
    return MEASURES[one_of("mode", mode, MEASURES)]


def comparable(a: Boxes, b: Boxes) -> tuple[Boxes, Boxes]:
    """Both sides untangled, and in the wider of their precisions. Tensors are untangled later."""
    if not a.is_tensor:
        a, b = quickly_untangled(a), quickly_untangled(b)
    if a.dtype == b.dtype:
        return a, b
    precision = (namespace(a.numbers) if a.is_tensor else np).promote_types(a.dtype, b.dtype)
    return a.astype(precision), b.astype(precision)
