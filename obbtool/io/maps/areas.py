"""Read the area of a map that was labelled, and find the boxes inside it."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from obbtool.core.arguments import FilePath
from obbtool.core.arrays import Mask
from obbtool.core.coordinates import (
    CRS84,
    MAX_DEGREES,
    CoordinateSpace,
    coordinate_systems,
    crs_key,
)
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, plural, warn
from obbtool.core.optional import require
from obbtool.core.units import Unit
from obbtool.io.files.source import InputFile
from obbtool.io.formats import registry
from obbtool.io.maps.placing import by_system
from obbtool.io.maps.systems import name_of, transform_points
from obbtool.io.options import ReadOptions
from obbtool.io.reading import file_search_rules, read_sources
from obbtool.io.selections import find_files


class Area(NamedTuple):
    """The polygons of one file."""

    name: str
    polygons: Any
    """An array of Shapely polygons, which may have holes."""
    crs: Any

    def holds(self, table: Detections) -> Mask:
        """Flag the boxes whose bounding box has its centre inside the area or on its edge."""
        shapely, inside = require("shapely", "reading an area"), np.zeros(len(table), bool)
        bounds = table.geometry.bounds()
        centres, tree = (bounds[:, :2] + bounds[:, 2:]) / 2, shapely.STRtree(self.polygons)
        for crs, rows in by_system(table):
            space = CoordinateSpace(table[rows], crs)
            if self.crs and not space.is_on_a_map:
                raise ObbError(
                    f"{self.name} has map coordinates, but the boxes at {space.place} are in "
                    f"pixels. To convert the boxes, pass {option('to_crs', name_of(self.crs))}, "
                    f"and {option('images')} with the folder of georeferenced images."
                )
            max_coordinate = np.abs(shapely.total_bounds(self.polygons)).max()
            if not self.crs and space.unit is Unit.METRES and max_coordinate <= MAX_DEGREES:
                raise ObbError(
                    f"{self.name} does not state its coordinate system, and its coordinates do "
                    f"not match those of the boxes at {space.place}. Save the area again with its "
                    "coordinate system. A shapefile stores the system in a .prj file."
                )
            points = (
                transform_points(centres[rows], crs, self.crs)
                if crs and self.crs
                else centres[rows]
            )
            inside[rows[tree.query(shapely.points(points), "intersects")[0]]] = True
        return inside


def read_area(path: FilePath, layer: str | None) -> Area:
    """Read an area from any file of polygons. In a GIS file, they keep their holes."""
    shapely, source = require("shapely", "reading an area"), InputFile(path)
    options = ReadOptions(layer=layer, prefix="area_")
    files = find_files(source, file_search_rules(options)).files
    format = registry.recognise(files, options) if files else None
    if format and format.features:
        features = [feature for file in files for feature in format.features(file, options)]
        texts = [msgspec.json.encode(feature.geometry) for feature in features if feature.geometry]
        shapes = shapely.from_geojson(texts, "ignore")
        systems = [feature.crs for feature in features]
        is_geojson = (
            not any(systems) and format.recognises is registry.load_format("geojson").recognises
        )
        if is_geojson and (abs(shapely.get_coordinates(shapes)) <= (180, 90)).all():
            systems = [CRS84]
    else:
        table = read_sources([source], options)
        corners = table.shapes.corners()
        shapes = shapely.polygons(corners.reshape(len(corners), corners.shape[1] // 2, 2))
        systems = coordinate_systems(table)
    polygons = shapes[shapely.area(shapes) > 0] if len(shapes) else shapes
    if not len(polygons):
        raise ObbError(
            f"{source.name}: this file has no polygon. Draw the labelled area as a polygon."
        )
    if skipped := len(shapes) - len(polygons):
        warn(
            f"{source.name}: skipped {plural(skipped, 'shape')} with an area of 0, such as points "
            "or lines."
        )
    if len({crs and crs_key(crs) for crs in systems}) > 1:
        raise ObbError(
            f"{source.name}: the polygons are in different coordinate systems. Convert them all "
            "to one system."
        )
    return Area(source.name, shapely.make_valid(polygons), next(iter(systems), None))
