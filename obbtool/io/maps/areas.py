"""The part of a map that was labelled, and which boxes lie in it."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from obbtool.core.arguments import FilePath
from obbtool.core.arrays import Flags
from obbtool.core.coordinates import CRS84, MAX_DEGREES, Space, coordinate_systems, crs_key
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted, option, warn
from obbtool.core.units import Unit
from obbtool.io.files.inputs import files_of
from obbtool.io.files.source import InputFile
from obbtool.io.formats import registry
from obbtool.io.maps.placing import by_system
from obbtool.io.maps.systems import library, moved, name_of
from obbtool.io.options import ReadOptions
from obbtool.io.reading import read_sources, search_for

# JOINED from io.maps.areas: The part of a map that was labelled, and which boxes lie in it.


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


# JOINED from io.maps.shared_areas: Reading an area from any file of polygons.


def read_area(path: FilePath, layer: str | None) -> Area:
    """A GIS file's polygons come whole, with holes and any number of corners."""
    shapely, given = library("shapely", "an area"), InputFile(path)
    options = ReadOptions(layer=layer, prefix="area_")
    files = files_of(given, search_for(options)).files
    format = registry.recognise(files, options) if files else None
    if format and format.features:
        features = [own for file in files for own in format.features(file, options)]
        texts = [msgspec.json.encode(own.geometry) for own in features if own.geometry]
        shapes, systems = shapely.from_geojson(texts, "ignore"), [own.crs for own in features]
        is_geojson = not any(systems) and format.recognises is registry.named("geojson").recognises
        if is_geojson and (abs(shapely.get_coordinates(shapes)) <= (180, 90)).all():
            systems = [CRS84]
    else:
        table = read_sources([given], options)
        corners = table.shapes.corners()
        shapes = shapely.polygons(corners.reshape(len(corners), corners.shape[1] // 2, 2))
        systems = coordinate_systems(table)
    polygons = shapes[shapely.area(shapes) > 0] if len(shapes) else shapes
    if not len(polygons):
        raise ObbError(f"{given.name}: it holds no polygon. Draw the area that was labelled.")
    if others := len(shapes) - len(polygons):
        warn(f"{given.name}: skipped {counted(others, 'shape')} without area.")
    if len({crs and crs_key(crs) for crs in systems}) > 1:
        raise ObbError(f"{given.name}: its polygons differ in coordinate system. Use one for all.")
    return Area(given.name, shapely.make_valid(polygons), next(iter(systems), None))
