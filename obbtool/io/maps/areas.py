"""The part of a map that was labelled, and which boxes lie in it."""

from typing import Any, NamedTuple

import numpy as np

from obbtool.core.arrays import Flags
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option
from obbtool.core.spaces import MAX_DEGREES, Space
from obbtool.core.units import Unit
from obbtool.io.maps.libraries import library
from obbtool.io.maps.placing import by_system
from obbtool.io.maps.systems import moved, name_of


class Area(NamedTuple):
    name: str
    polygons: Any
    """Shapely's, with their holes."""
    crs: Any

    def holds(self, table: Detections) -> Flags:
        """Whether the centre of each box's bounds is inside, or on an edge."""
        shapely, inside = library("shapely", "an area"), np.zeros(len(table), bool)
        bounds = table.geometry.bounds()
        centres, tree = (bounds[:, :2] + bounds[:, 2:]) / 2, shapely.STRtree(self.polygons)
        for crs, rows in by_system(table):
            space = Space(table[rows], crs)
            if self.crs and not space.is_on_a_map:
                raise ObbError(
                    f"{self.name} is on a map, but the boxes at {space.place} are in pixels. Pass "
                    f"{option('to_crs', name_of(self.crs))}, and {option('images')} with the "
                    "georeferenced scenes."
                )
            reach = np.abs(shapely.total_bounds(self.polygons)).max()
            if not self.crs and space.unit is Unit.METRES and reach <= MAX_DEGREES:
                raise ObbError(
                    f"{self.name} names no coordinate system, and is not in that of the boxes at "
                    f"{space.place}. Save it with its system, which a shapefile has in its .prj."
                )
            points = moved(centres[rows], crs, self.crs) if crs and self.crs else centres[rows]
            inside[rows[tree.query(shapely.points(points), "intersects")[0]]] = True
        return inside
