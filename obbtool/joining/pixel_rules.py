"""Refusing a rule that counts in pixels, where the coordinates are something else."""

from typing import NamedTuple

from obbtool.boxes.kinds import ask_for_footprints
from obbtool.detections import Detections
from obbtool.errors import ObbError, option, warn, worded
from obbtool.image_table import ask_for_sizes
from obbtool.joining.coordinates import coordinate_systems
from obbtool.joining.crs import utm_zone
from obbtool.joining.spaces import Space, Unit, spaces_in


def ask_for_pixels() -> str:
    return f"Pass {option('to_crs', 'pixel')}, and {option('images')} with the scenes."


class PixelRule(NamedTuple):
    """Something that has a length in pixels built in."""

    subject: str
    """Begins "... needs pixels"."""
    remedy_on_a_map: str | None = None
    """For a rule that needs an image's own pixels. For the others, a map's metres serve too."""

    def fault(self, table: Detections) -> str | None:
        """Why the rule means nothing for these boxes, and what to do. None if it does apply."""
        if len(table) and table.geometry.is_3d:
            return (
                f"{self.subject} is for images, and cannot take the 3D boxes at "
                f"{table.origins.locate(0)}. {ask_for_footprints()}"
            )
        for space in spaces_in(table):
            if remedy := self._remedy(space):
                return (
                    f"{self.subject} needs pixels, but the coordinates at {space.place} are "
                    f"{space.description}. {remedy}"
                )
        return None

    def check(self, table: Detections) -> None:
        if fault := self.fault(table):
            raise ObbError(fault)

    def warn_of_metres(self, table: Detections) -> None:
        """For a rule whose length is large enough to change a figure."""
        spaces = spaces_in(table) if coordinate_systems(table) else ()
        if any(space.crs and space.unit is Unit.MAP for space in spaces):
            warn(f"on this map, {self.subject} counts a metre as a pixel. {ask_for_pixels()}")

    def _remedy(self, space: Space) -> str | None:
        if space.unit is Unit.NORMALISED:
            for_arrays = worded(command_line="", python=" Multiply arrays by their image's size.")
            return ask_for_sizes() + for_arrays
        if space.unit is Unit.DEGREES:
            zone = utm_zone(*space.extent.mean(axis=0))
            stated = "" if space.crs else f"{option('crs', 'EPSG:4326')} and "
            return (
                self.remedy_on_a_map or f"Metres serve too: pass {stated}{option('to_crs', zone)}."
            )
        return self.remedy_on_a_map if space.crs and space.unit is Unit.MAP else None
