"""Refusing a rule that counts in pixels, where the coordinates are something else."""

from typing import NamedTuple

from obbtool.detections import Detections
from obbtool.errors import ObbError, quoted, warn
from obbtool.image_table import ask_for_sizes
from obbtool.joining.coordinates import how_to_reproject
from obbtool.joining.spaces import Space, Unit, spaces_in


class PixelRule(NamedTuple):
    """Something that has a length in pixels built in."""

    subject: str
    """Begins "... needs pixels"."""
    on_a_map: str = "warn"
    """Whether to "allow" a map's metres in place of pixels, to "warn" of them, or to "refuse"."""

    def fault(self, table: Detections) -> str | None:
        """Why the rule means nothing for these boxes, and what to do. None if it does apply."""
        for space in spaces_in(table):
            is_refused = self.on_a_map == "refuse" and _is_on_a_named_map(space)
            if is_refused or space.unit in (Unit.NORMALISED, Unit.DEGREES):
                unit = f"in {quoted(space.crs)}" if is_refused else space.unit.value
                return (
                    f"{self.subject} needs pixels, but the coordinates at "
                    f"{space.table.origins.locate(0)} are {unit}. {self._remedy(space)}"
                )
        return None

    def check(self, table: Detections) -> None:
        if fault := self.fault(table):
            raise ObbError(fault)

    def warn_of_map_units(self, table: Detections) -> None:
        if self.on_a_map == "warn" and any(map(_is_on_a_named_map, spaces_in(table))):
            warn(f"{self.subject} counts in pixels, so one unit of this map is taken as a pixel.")

    def _remedy(self, space: Space) -> str:
        if space.unit is Unit.NORMALISED:
            return ask_for_sizes()
        if self.on_a_map == "refuse":
            return (
                "Move the boxes into their image with the inverse of its geotransform: "
                "`obbtool.transform(boxes, [[1 / dx, 0, -left / dx], [0, -1 / dy, top / dy]])`."
            )
        return (
            "Metres serve too: reproject the boxes, for example with "
            f"{how_to_reproject(_utm_zone(space))}."
        )


def _is_on_a_named_map(space: Space) -> bool:
    return bool(space.crs) and space.unit is Unit.MAP


def _utm_zone(degrees: Space) -> str:
    longitude, latitude = degrees.extent.mean(axis=0)
    return f"EPSG:{(32601 if latitude >= 0 else 32701) + int((longitude + 180) % 360 // 6)}"
