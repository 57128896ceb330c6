"""Reading an area from any file of polygons."""

import msgspec

from obbtool.core.coordinates import coordinate_systems
from obbtool.core.crs import CRS84, crs_key
from obbtool.core.errors import ObbError, counted, warn
from obbtool.io.files.inputs import files_of
from obbtool.io.files.source import FilePath, InputFile
from obbtool.io.formats import registry
from obbtool.io.formats.base import ReadOptions
from obbtool.io.maps.areas import Area
from obbtool.io.maps.libraries import library
from obbtool.io.reading import read_sources, search_for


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
