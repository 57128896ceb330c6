"""A table's boxes, grouped by what their coordinates are: by system, and else by its unit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from obbtool.core.arrays import Floats
from obbtool.core.box_column import BoxColumn
from obbtool.core.crs import may_be_geographic, systems_by_row, utm_zone
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, quoted
from obbtool.core.units import (
    TOO_SMALL_FOR_PIXELS,
    Unit,
    box_sizes,
    max_coordinates,
    suspected_normalised,
)

MAX_DEGREES = 360
_SAMPLE = 256
_DESCRIPTIONS = {Unit.DEGREES: "degrees of longitude and latitude", Unit.METRES: "metres"}


@dataclass(frozen=True, eq=False)
class Space:
    """One or more boxes whose coordinates are of one kind, and the system that they name."""

    table: Detections
    crs: Any = None
    looks_normalised: bool = False
    """For a table whose unit is in doubt: whether these boxes would be absurd as pixels."""

    @cached_property
    def unit(self) -> Unit:
        """Pixels, normalised, metres or degrees. Feet, or any other map's unit, count as metres."""
        if self.crs:
            is_geographic = may_be_geographic(self.crs)
            if is_geographic or 0 < self.box_size < TOO_SMALL_FOR_PIXELS:
                if np.abs(self.extent).max() <= MAX_DEGREES:
                    return Unit.DEGREES
                if is_geographic:  # Tools put their default system on any numbers.
                    return Unit.PIXELS
            return Unit.METRES
        if self.table.unit.is_in_doubt:
            return Unit.NORMALISED if self.looks_normalised else Unit.PIXELS
        return self.table.unit

    @property
    def description(self) -> str:
        """Completes "the coordinates are"."""
        unit = _DESCRIPTIONS.get(self.unit, self.unit.value)
        if not self.crs:
            return unit
        return f"in {quoted(self.crs)}" + (f" ({unit})" if self.unit is Unit.DEGREES else "")

    @property
    def place(self) -> str:
        return self.table.origins.locate(0)

    @cached_property
    def box_size(self) -> float:
        """How wide or high a typical box is."""
        return float(np.median(box_sizes(self._sample.bounds())))

    @cached_property
    def max_coordinate(self) -> float:
        """A typical box's largest coordinate or side."""
        return float(np.median(max_coordinates(self._sample)))

    @cached_property
    def extent(self) -> Floats:
        """[2, 2]: the least x and y of any box, and the greatest."""
        bounds = self.table.geometry.bounds()
        return np.array([bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)])

    @property
    def is_on_a_map(self) -> bool:
        is_a_length = self.unit in (Unit.DEGREES, Unit.METRES) and not self.table.geometry.is_3d
        return bool(self.crs) or is_a_length

    def ask_for_metres(self, row: int = 0) -> str:
        """The options that move boxes in degrees into the UTM zone of one of them."""
        stated = "" if self.crs else f"{option('crs', 'EPSG:4326')} and "
        corner = self.table.geometry[row : row + 1].bounds()[0, :2]
        return stated + option("to_crs", utm_zone(*corner))

    def check_antimeridian(self) -> None:
        """In longitude and latitude, a box across it would reach the long way round the globe."""
        if self.unit is not Unit.DEGREES:
            return
        bounds = self.table.geometry.bounds()
        if (crosses := (bounds[:, 0] < -90) & (bounds[:, 2] > 90)).any():
            row = int(crosses.argmax())
            raise ObbError(
                f"{self.table.origins.locate(row)}: this box crosses the antimeridian, where "
                f"longitudes jump from 180 to -180. Pass {self.ask_for_metres(row)}."
            )

    @property
    def _sample(self) -> BoxColumn:
        return self.table.geometry[:: len(self.table) // _SAMPLE + 1]


def spaces_in(table: Detections) -> list[Space]:
    """One for most tables, none without boxes, and several where unlike inputs were joined."""
    if not len(table):
        return []
    systems, codes = systems_by_row(table)
    spaces = []
    for code, crs in enumerate(systems):
        part, rows = table if codes is None else table[codes == code], None
        if crs is None and table.unit.is_in_doubt:
            rows = suspected_normalised(part.geometry, [part.origins.places, part.images])
        if rows is None:
            spaces.append(Space(part, crs))
        else:
            spaces.append(Space(part[rows], looks_normalised=True))
            spaces += [] if rows.all() else [Space(part[~rows])]
    return spaces


def is_on_a_map(table: Detections) -> bool:
    """Whether any of the boxes are."""
    return any(space.is_on_a_map for space in spaces_in(table))
