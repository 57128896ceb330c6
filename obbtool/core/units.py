"""The unit of a table's coordinates, and how it is inferred when nobody declared it."""

from collections.abc import Iterable
from enum import StrEnum

import numpy as np

from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import Boxes
from obbtool.core.errors import ObbError, one_of, option
from obbtool.core.names import Names

MAX_NORMALISED = 1.5
"""A corner of a normalised box may lie a little outside its image."""
TOO_FAR_FOR_NORMALISED = 8
TOO_SMALL_FOR_PIXELS = 0.01
"""A box this small is not in pixels. In degrees, it is about a kilometre long."""
_TOO_FAR_FOR_PIXELS = 200_000


class Unit(StrEnum):
    """The unit of the boxes that have no coordinate system."""

    PIXELS = "pixels"
    NORMALISED = "normalised"
    METRES = "metres"
    DEGREES = "degrees"
    MAP = "map"
    """Every box has a coordinate system, which defines its unit."""
    UNSTATED = "unstated"
    """A file's boxes all lie within about 0 to 1. They are normalised if an image size is given."""
    UNKNOWN = "unknown"
    """Some of a file's boxes may be normalised. Giving an image size is then an error."""
    AS_GIVEN = "as given"
    """A caller's arrays that may be normalised, but were not declared so. They are never scaled."""

    @property
    def is_normalised(self) -> bool:
        """Whether such boxes are scaled to pixels when their image's size is known."""
        return self in (Unit.NORMALISED, Unit.UNSTATED)

    @property
    def is_uncertain(self) -> bool:
        return self in (Unit.UNSTATED, Unit.UNKNOWN, Unit.AS_GIVEN)


DECLARABLE_UNITS = (Unit.PIXELS.value, Unit.NORMALISED.value, Unit.METRES.value)


def parse_unit(name: str) -> Unit:
    return Unit(one_of("unit", name, DECLARABLE_UNITS))


def common_unit(units: Iterable[Unit]) -> Unit:
    """Return the unit of the table that results from concatenating tables with these units."""
    distinct = set(units)
    if len(distinct - {Unit.MAP}) <= 1:
        return next(iter(distinct - {Unit.MAP} or distinct), Unit.PIXELS)
    distinct.discard(Unit.MAP)
    if distinct == {Unit.NORMALISED, Unit.UNSTATED}:
        return Unit.NORMALISED
    if Unit.NORMALISED in distinct:
        raise ObbError(
            "normalised boxes cannot be in one table with boxes in another unit. To scale the "
            f"normalised boxes to pixels, read them with {option('image_size')} or "
            f"{option('images')}."
        )
    if not distinct.isdisjoint([Unit.UNSTATED, Unit.UNKNOWN]):
        return Unit.UNKNOWN
    return next(unit for unit in (Unit.AS_GIVEN, Unit.DEGREES, Unit.METRES) if unit in distinct)


def infer_unit(geometry: BoxColumn) -> Unit:
    """Infer the unit of boxes from a format that allows any. Boxes without area are ignored."""
    if geometry.is_3d:
        return Unit.METRES
    if len(small := rows_in_normalised_range(geometry)):
        others = geometry[np.setdiff1d(np.arange(len(geometry)), small, assume_unique=True)]
        return Unit.UNKNOWN if others.measure(Boxes.area).any() else Unit.UNSTATED
    if not len(geometry):
        return Unit.PIXELS
    first = geometry[:1].bounds()
    if np.abs(first).max() > _TOO_FAR_FOR_PIXELS:
        is_far = np.abs(geometry.bounds()).max(axis=1) > _TOO_FAR_FOR_PIXELS
        return Unit.METRES if is_far.all() else Unit.PIXELS
    if box_sizes(first)[0] < 1 and within_lon_lat_range(bounds := geometry.bounds()):
        sizes = sizes_in_degrees(bounds)
        if sizes.max() < 1 and ((sizes > 0) & (sizes < TOO_SMALL_FOR_PIXELS)).any():
            return Unit.DEGREES
    return Unit.PIXELS


def infer_unit_assuming_pixels(geometry: BoxColumn, groups: Iterable[Names], doubt: Unit) -> Unit:
    """Infer the unit, with pixels as the default. Returns `doubt` if the boxes look normalised."""
    if not (unit := infer_unit(geometry)).is_uncertain:
        return unit
    return Unit.PIXELS if suspected_normalised(geometry, groups) is None else doubt


def rows_in_normalised_range(geometry: BoxColumn) -> Indices:
    """Return the rows whose boxes have an area and lie within about 0 to 1."""
    if all(part.numbers[:, 0].min() >= MAX_NORMALISED for part in geometry.parts if len(part)):
        return np.empty(0, np.int64)
    rows = np.flatnonzero(geometry.measure(lambda boxes: abs(boxes.numbers[:, 0]) < MAX_NORMALISED))
    if not len(rows):
        return rows
    candidates = geometry[rows]
    return np.asarray(
        rows[(max_coordinates(candidates) < MAX_NORMALISED) & (candidates.measure(Boxes.area) > 0)]
    )


def suspected_normalised(geometry: BoxColumn, groups: Iterable[Names]) -> Mask | None:
    """Return a mask of the rows that look normalised, or None if pixels are plausible for all.

    The result may be used to raise an error, but never to change how the boxes are read.

    A tiny box in an image's corner is plausible if its `groups` (its file and its image) also hold
    larger boxes. So are tiny boxes in a table with a wide, continuous range of sizes.
    """
    small = rows_in_normalised_range(geometry)
    bounds = geometry[small].bounds()
    if not (bounds[:, 2:] - bounds[:, :2] < 1).any():
        return None
    extents = max_coordinates(geometry)
    is_small, large_count = extents < MAX_NORMALISED, int(np.sum(extents > TOO_FAR_FOR_NORMALISED))
    if not large_count:
        return np.ones(len(geometry), bool) if 2 * is_small.sum() >= len(geometry) else None
    medium_count = len(geometry) - int(is_small.sum()) - large_count
    inside_count = int(((bounds > 0) & (bounds <= 1)).all(axis=1).sum())
    if not inside_count or 10 * medium_count >= min(len(small), large_count):
        return None
    are_separate = (
        not np.isin(names.codes[small], names.codes[~is_small]).any() for names in groups
    )
    return is_small if inside_count >= 10 or any(are_separate) else None


def max_coordinates(geometry: BoxColumn) -> Floats:
    """Return each box's largest coordinate or side."""
    return np.asarray(geometry.measure(lambda boxes: np.abs(boxes.lengths()).max(axis=1)))


def box_sizes(bounds: Floats) -> Floats:
    """Return the longer side of each bounding box."""
    return np.maximum(bounds[:, 2] - bounds[:, 0], bounds[:, 3] - bounds[:, 1])


def sizes_in_degrees(bounds: Floats) -> Floats:
    """Return the longer side of each bounding box, allowing for longitudes that wrap at 180."""
    widths = bounds[:, 2] - bounds[:, 0]
    return np.maximum(np.minimum(widths, 360 - widths), bounds[:, 3] - bounds[:, 1])


def within_lon_lat_range(bounds: Floats) -> bool:
    """Whether all the bounding boxes are within the ranges of longitude and latitude."""
    return bool((np.abs(bounds) <= (180, 90, 180, 90)).all())
