"""What a table's coordinates are: pixels, normalised, degrees or those of a map.

Few files say, so the numbers decide. Where they leave any doubt, they are taken as pixels, which
stands for every plain length, such as the metres of a bird's-eye view.
"""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from obbtool.arrays import Flags, Floats
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import QUAD
from obbtool.detections import Detections
from obbtool.errors import quoted
from obbtool.joining.crs import may_be_geographic, systems_by_row

TOO_SMALL_FOR_PIXELS = 0.01
"""As degrees, this is a kilometre."""
TOO_FAR_FOR_NORMALISED = 8
MAX_DEGREES = 360
_TOO_FAR_FOR_PIXELS = 200_000
_SAMPLE = 256


class Unit(Enum):
    PIXELS = "pixels"
    NORMALISED = "normalised"
    DEGREES = "degrees of longitude and latitude"
    MAP = "those of a map"


@dataclass(frozen=True, eq=False)
class Space:
    """One or more boxes whose coordinates are of one kind, and the system that they name."""

    table: Detections
    crs: Any = None

    @cached_property
    def unit(self) -> Unit:
        if self.table.geometry.is_3d:
            return Unit.PIXELS
        if self.crs is None:
            if MAX_DEGREES < _reaches(_sample(self.table)).max() < _TOO_FAR_FOR_PIXELS:
                return Unit.PIXELS  # The usual case, which each batch of a training loop pays for.
            if are_fractions(self.table) and not self._could_be_a_few_pixels():
                return Unit.NORMALISED
        if self._is_in_degrees():
            return Unit.DEGREES
        return Unit.MAP if self.reach > _TOO_FAR_FOR_PIXELS else Unit.PIXELS

    @property
    def description(self) -> str:
        """Completes "the coordinates are"."""
        if not self.crs:
            return self.unit.value
        unit = f" ({self.unit.value})" if self.unit is Unit.DEGREES else ""
        return f"in {quoted(self.crs)}{unit}"

    @property
    def place(self) -> str:
        return self.table.origins.locate(0)

    @cached_property
    def box_size(self) -> float:
        """How wide or high a typical box is."""
        return float(np.median(_sizes(_sample(self.table).bounds())))

    @cached_property
    def reach(self) -> float:
        """A typical box's largest coordinate or side."""
        return float(np.median(_reaches(_sample(self.table))))

    @cached_property
    def extent(self) -> Floats:
        """[2, 2]: the least x and y of any box, and the greatest."""
        bounds = self.table.geometry.bounds()
        return np.array([bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)])

    @property
    def is_on_a_map(self) -> bool:
        return bool(self.crs) or self.unit in (Unit.DEGREES, Unit.MAP)

    @property
    def fits_the_globe(self) -> bool:
        return bool((np.abs(self.extent) <= (180, 90)).all())

    def _is_in_degrees(self) -> bool:
        """Tools put their default system on any numbers, so a name alone does not make degrees."""
        is_tiny = 0 < self.box_size < TOO_SMALL_FOR_PIXELS
        if not self.crs:
            return is_tiny and self.fits_the_globe
        is_likely = is_tiny or may_be_geographic(self.crs)
        return is_likely and bool(np.abs(self.extent).max() <= MAX_DEGREES)

    def _could_be_a_few_pixels(self) -> bool:
        """As the boxes of a test are: too large for a unit square, or in whole numbers."""
        if self.box_size >= 1 and self.reach > 1.2:
            return True
        if _have_decimals(_sample(self.table)).any():
            return False
        # YOLO's corners of a box that fills its image are whole too.
        boxes, numbering = self.table.geometry, self.table.class_table.numbering
        return not (numbering == "index" and boxes.kinds() == {QUAD} and _reaches(boxes).max() == 1)


def spaces_in(table: Detections) -> list[Space]:
    """One for most tables, none without boxes, and several where unlike inputs were joined."""
    if not len(table):
        return []
    systems, codes = systems_by_row(table)
    spaces = []
    for code, crs in enumerate(systems):
        part = table if codes is None else table[codes == code]
        if crs is None and (rows := _normalised_among_pixels(part)) is not None:
            spaces += [Space(part[rows]), Space(part[~rows])]
        else:
            spaces.append(Space(part, crs))
    return spaces


def is_on_a_map(table: Detections) -> bool:
    """Whether any of the boxes are."""
    return any(space.is_on_a_map for space in spaces_in(table))


def is_normalised(table: Detections) -> bool:
    return {space.unit for space in spaces_in(table)} == {Unit.NORMALISED}


def are_fractions(table: Detections) -> bool:
    """Whether the numbers are fractions of an image's size. A corner may lie outside it."""
    if not len(table) or table.geometry.is_3d or _reaches(table.geometry[:1]).max() > 4:
        return False
    reaches = _reaches(table.geometry)
    return bool(reaches.max() <= 4 and np.median(reaches) <= 1.5)


def could_be_degrees(table: Detections) -> bool:
    """For a format that is in degrees by definition, but that people fill with pixels too."""
    if not len(table) or (np.abs(_sample(table).bounds()) > 180).any():
        return False
    space, bounds = Space(table), table.geometry.bounds()
    if not space.fits_the_globe or _lie_in_unit_square(bounds).mean() > 0.5:
        return False
    return bool(0 < _sizes(bounds).max() < 1 or space.unit is Unit.DEGREES)


def _normalised_among_pixels(table: Detections) -> Flags | None:
    """The normalised rows, if others are in pixels. Specks in an image's corner do not count."""
    if table.geometry.is_3d:
        return None
    seen = _reaches(_sample(table))
    if seen.min() > 2 or seen.max() <= TOO_FAR_FOR_NORMALISED or np.mean(seen <= 2) < 0.02:
        return None
    reaches = _reaches(table.geometry)
    is_small, large = reaches <= 2, int(np.sum(reaches > TOO_FAR_FOR_NORMALISED))
    small = table.geometry[np.flatnonzero(is_small)]
    between = len(table) - len(small) - large
    if 10 * between >= min(len(small), large):  # Without a gap, these are boxes of every size.
        return None
    bounds = small.bounds()
    are_fit = _lie_in_unit_square(bounds) & _have_decimals(small) & (_sizes(bounds) > 0)
    if len(small) >= 10:
        return is_small if are_fit.mean() > 0.8 else None
    # A speck that was clipped to its image starts at 0, and lies among other boxes.
    fill_their_own = any(
        not np.isin(names.codes[is_small], names.codes[~is_small]).any()
        for names in (table.origins.places, table.images)
    )
    are_inside = are_fit & ((bounds > 0) & (bounds <= 1)).all(axis=1)
    return is_small if fill_their_own and are_inside.any() else None


def _sample(table: Detections) -> BoxColumn:
    return table.geometry[:: len(table) // _SAMPLE + 1]


def _sizes(bounds: Floats) -> Floats:
    return np.maximum(bounds[:, 2] - bounds[:, 0], bounds[:, 3] - bounds[:, 1])


def _reaches(boxes: BoxColumn) -> Floats:
    """Each box's largest coordinate or side."""
    return np.asarray(boxes.measure(lambda own: np.abs(own.lengths()).max(axis=1)))


def _have_decimals(boxes: BoxColumn) -> Flags:
    return np.asarray(boxes.measure(lambda own: (own.lengths() % 1 != 0).any(axis=1)))


def _lie_in_unit_square(bounds: Floats) -> Flags:
    """By their centres, since a corner of a normalised box may lie outside its image."""
    centres = (bounds[:, :2] + bounds[:, 2:]) / 2
    return np.asarray(((centres >= 0) & (centres <= 1)).all(axis=1))
