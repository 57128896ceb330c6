"""A GIS layer as columns beside Shapely's geometries, for the formats that a library writes."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.boxes import KINDS
from obbtool.core.coordinates import check_one_space, coordinate_systems
from obbtool.core.detections import Detections
from obbtool.core.images import CRS_KEY
from obbtool.io.files.columns import Columns, as_coded
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.maps.systems import library, system
from obbtool.io.options import ReadOptions
from obbtool.io.tables import export
from obbtool.io.tables.features import (
    Feature,
    FeatureColumns,
    Geometry,
    anticlockwise,
    gis_format,
    table_of,
)


class Layer(NamedTuple):
    columns: dict[str, list[Any]]
    geometries: Any
    """Shapely's, with None for an image without boxes."""
    crs: Any
    """pyproj's, or None."""

    def spare_name(self, name: str) -> str:
        """For a column that the format itself adds."""
        while name.lower() in map(str.lower, self.columns):
            name += "_"
        return name


def layer_of(detections: Detections) -> Layer:
    shapely = library("shapely", "a GIS file")
    if systems := coordinate_systems(detections):
        check_one_space(detections)
    rows = [row for batch in export.as_dicts(detections) for row in batch]
    geometries = np.full(len(rows), None)
    for places, boxes in detections.geometry.map(anticlockwise).by_kind():
        corners = boxes.numbers.astype(np.float64).reshape(len(boxes), boxes.width // 2, 2)
        geometries[places] = shapely.polygons(corners)
    names = dict.fromkeys(key for row in rows for key, own in row.items() if own is not None)
    columns = {
        key: [row.get(key) for row in rows] for key in names if key not in KINDS and key != CRS_KEY
    }
    return Layer(columns, geometries, system(systems[0]) if systems else None)


def features_of(properties: Columns, geometries: Any, crs: Any) -> list[Feature]:
    """A row's own `crs` stands where the layer has none."""
    texts = library("shapely", "a GIS file").to_geojson(geometries)
    decode = msgspec.json.Decoder(Geometry).decode
    rows: list[dict[str, Any]] = [{} for _ in texts]
    for name, column in properties.items():
        for row, value in zip(rows, as_coded(column).as_array().tolist(), strict=True):
            if value is not UNSET:
                row[name] = value
    return [
        Feature(text and decode(text), row, crs=crs or row.pop(CRS_KEY, None))
        for row, text in zip(rows, texts, strict=True)
    ]


def layer_format(
    features: Callable[[InputFile, ReadOptions], list[Feature]], **more: Any
) -> Format:
    def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
        yield table_of(FeatureColumns.of(features(file, options)), file, options)

    return gis_format(read=read, features=features, **more)
