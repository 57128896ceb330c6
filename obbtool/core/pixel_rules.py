"""Rules that count in pixels: refused, or skipped, where the coordinates are something else."""

from typing import NamedTuple

from obbtool.core.boxes import ask_for_footprints
from obbtool.core.coordinates import ask_to_scale
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, warn
from obbtool.core.spaces import Space, spaces_in
from obbtool.core.units import Unit


def ask_for_pixels() -> str:
    return f"Pass {option('to_crs', 'pixel')}, and {option('images')} with the scenes."


class PixelRule(NamedTuple):
    """Something that has a length in pixels built in."""

    subject: str
    """Begins "... needs pixels"."""
    remedy_on_a_map: str | None = None
    """For a rule that needs an image's own pixels. The others pass on a map in metres."""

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

    def is_skipped_on(self, table: Detections) -> bool:
        """Whether the boxes are in metres, where a length in pixels means nothing. Says so too."""
        if is_skipped := any(space.unit is Unit.METRES for space in spaces_in(table)):
            warn(f"{self.subject} is skipped, because these boxes are in metres and not in pixels.")
        return is_skipped

    def _remedy(self, space: Space) -> str | None:
        if space.unit is Unit.NORMALISED:
            return ask_to_scale(space.table.unit)
        if space.unit is Unit.DEGREES:
            return self.remedy_on_a_map or f"Metres serve too: pass {space.ask_for_metres()}."
        return self.remedy_on_a_map if space.crs and space.unit is Unit.METRES else None
