"""The measures of overlap, as values: ratios of area, which a backend computes, and ProbIoU."""

from typing import NamedTuple, Protocol

from obbtool.arrays import Array, Indices, namespace, needs_gradient, to_device_of
from obbtool.backends import NO_LIMIT, Backend, Groups, Pairs, for_backend
from obbtool.backends.host import quickly_untangled
from obbtool.boxes.kinds import Boxes
from obbtool.errors import one_of
from obbtool.joining.pixel_rules import PixelRule
from obbtool.ops.overlap import probiou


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
    is_built_in: bool
    """Whether a backend's own `suppress` takes it as a mode."""
    pixel_rules: tuple[PixelRule, ...]
    """What a table's coordinates are checked against."""

    def warn_if_unsuited(self, *sides: Boxes) -> None:
        """For arrays, which cannot say what their coordinates are."""

    def overlaps(self, a: Boxes, b: Boxes, aligned: bool, backend: Backend) -> Array:
        """As a backend's `overlaps`. The result lies where the boxes do, and has gradients."""

    def pairs(
        self, a: BoxGroups, b: BoxGroups, cutoff: float, backend: Backend, limit: int = NO_LIMIT
    ) -> Pairs:
        """As a backend's `pairs`. Boxes that do not overlap are never among them."""


class _AreaRatio:
    pixel_rules: tuple[PixelRule, ...] = ()

    def __init__(self, name: str, title: str, is_symmetric: bool) -> None:
        self.name, self.title = name, title
        self.is_symmetric = self.is_built_in = is_symmetric

    def warn_if_unsuited(self, *sides: Boxes) -> None:
        """Never warns, since a ratio of areas does not depend on the unit."""

    def overlaps(self, a: Boxes, b: Boxes, aligned: bool, backend: Backend) -> Array:
        def measure(a: Array, b: Array) -> Array:
            there = for_backend(backend, a), for_backend(backend, b)
            return to_device_of(backend.overlaps(*there, self.name, aligned), a)

        sides = a.for_backend(), b.for_backend()
        if not needs_gradient(*sides):
            return measure(*sides)
        from obbtool.ops.overlap.gradients import Overlap

        return Overlap.apply(*sides, self.name, measure)  # type: ignore[no-untyped-call]

    def pairs(
        self, a: BoxGroups, b: BoxGroups, cutoff: float, backend: Backend, limit: int = NO_LIMIT
    ) -> Pairs:
        return backend.pairs(a.for_backend(), b.for_backend(), self.name, max(cutoff, 0), limit)

    def __reduce__(self) -> str:
        return self.name.upper()


class _ProbIoU:
    name, title, is_symmetric, is_built_in = "probiou", "ProbIoU", True, False
    pixel_rules: tuple[PixelRule, ...] = (PixelRule("ProbIoU"),)

    def warn_if_unsuited(self, *sides: Boxes) -> None:
        probiou.warn_unless_pixels(*sides)

    def overlaps(self, a: Boxes, b: Boxes, aligned: bool, backend: Backend) -> Array:
        return probiou.overlaps(a, b, aligned, backend)

    def pairs(
        self, a: BoxGroups, b: BoxGroups, cutoff: float, backend: Backend, limit: int = NO_LIMIT
    ) -> Pairs:
        return probiou.pairs(*a, *b, max(cutoff, 0), limit, backend)

    def __reduce__(self) -> str:
        return self.name.upper()


IOU: Measure = _AreaRatio("iou", "IoU", is_symmetric=True)
IOF: Measure = _AreaRatio("iof", "IoF", is_symmetric=False)
IOS: Measure = _AreaRatio("ios", "IoS", is_symmetric=True)
PROBIOU: Measure = _ProbIoU()
MEASURES = {measure.name: measure for measure in (IOU, IOF, IOS, PROBIOU)}


def measure_named(mode: str) -> Measure:
    return MEASURES[one_of("mode", mode, MEASURES)]


def comparable(a: Boxes, b: Boxes) -> tuple[Boxes, Boxes]:
    """Both sides untangled, and in the wider of their precisions."""
    a, b = quickly_untangled(a), quickly_untangled(b)
    if a.dtype == b.dtype:
        return a, b
    precision = namespace(a.numbers).promote_types(a.dtype, b.dtype)
    return a.astype(precision), b.astype(precision)
