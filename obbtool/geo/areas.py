"""The part of a map that was labelled, and which boxes lie in it."""

from typing import Any, NamedTuple

import numpy as np

from obbtool.arrays import Flags
from obbtool.detections import Detections
from obbtool.errors import ObbError, option, quoted
from obbtool.geo.libraries import library
from obbtool.geo.placing import by_system
from obbtool.geo.systems import moved
from obbtool.joining.spaces import Space


class Area(NamedTuple):
    name: str
    polygons: Any
    """Shapely's, with their holes."""
    crs: Any

    def holds(self, table: Detections) -> Flags:
        """Whether the centre of each box's bounds is inside, or on an edge."""
        shapely, inside = library("shapely", "an area"), np.zeros(len(table), bool)
        bounds = table.geometry.measure(lambda own: own.astype(np.float64).bounding_boxes())
        centres, tree = (bounds[:, :2] + bounds[:, 2:]) / 2, shapely.STRtree(self.polygons)
        for crs, rows in by_system(table):
            if self.crs and not crs and not Space(table[rows]).is_on_a_map:
                raise ObbError(
                    f"{self.name} is in {quoted(self.crs)}, but the boxes at "
                    f"{table.origins.locate(rows[0])} are not on a map. Pass "
                    f"{option('to_crs')}, and {option('images')} with the georeferenced scenes."
                )
            points = moved(centres[rows], crs, self.crs) if crs and self.crs else centres[rows]
            inside[rows[tree.query(shapely.points(points), "intersects")[0]]] = True
        return inside
