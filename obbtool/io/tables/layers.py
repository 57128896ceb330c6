"""Convert between tables and Shapely geometries, for the GIS formats that need the `geo` extra.

GeoJSON needs none of this, so it is kept out of features.py.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.boxes import KINDS
from obbtool.core.coordinates import check_one_space, coordinate_systems
from obbtool.core.detections import Detections
from obbtool.core.images import CRS_KEY
from obbtool.core.optional import require
from obbtool.io.files.columns import Columns, as_coded
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.maps.systems import system
from obbtool.io.options import ReadOptions
from obbtool.io.tables import export
from obbtool.io.tables.features import (
    Feature,
    FeatureColumns,
    Geometry,
    features_to_table,
    gis_format,
    make_anticlockwise,
)


class Layer(NamedTuple):
    """A table that is ready for a GIS library to write."""

    columns: dict[str, list[Any]]
    geometries: Any
    """An array of Shapely polygons, with None for an image without boxes."""
    crs: Any
    """A `pyproj.CRS`, or None."""

    def unused_name(self, name: str) -> str:
        """A name for a column that the format adds, with underscores appended until it is free."""
        while name.lower() in map(str.lower, self.columns):
            name += "_"
        return name


def layer_format(
    features: Callable[[InputFile, ReadOptions], list[Feature]], **settings: Any
) -> Format:
    """A GIS `Format`, from the function that reads a file's features."""

    def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
        yield features_to_table(
            FeatureColumns.from_features(features(file, options)), file, options
        )

    return gis_format(read=read, features=features, **settings)


def shapely_to_features(properties: Columns, geometries: Any, crs: Any) -> list[Feature]:
    """Features from columns and Shapely geometries.

    `crs` is the layer's coordinate system. If it is None, each row's `crs` property is used.
    """
    texts = require("shapely", "a GIS file").to_geojson(geometries)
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


def table_to_layer(detections: Detections) -> Layer:
    """The layer to write for a table whose boxes are already given as corners."""
    shapely = require("shapely", "a GIS file")
    if systems := coordinate_systems(detections):
        check_one_space(detections)
    rows = [row for batch in export.as_dicts(detections) for row in batch]
    geometries = np.full(len(rows), None)
    for indices, boxes in detections.geometry.map(make_anticlockwise).by_kind():
        corners = boxes.numbers.astype(np.float64).reshape(len(boxes), boxes.width // 2, 2)
        geometries[indices] = shapely.polygons(corners)
    names = dict.fromkeys(key for row in rows for key, value in row.items() if value is not None)
    columns = {
        key: [row.get(key) for row in rows] for key in names if key not in KINDS and key != CRS_KEY
    }
    return Layer(columns, geometries, system(systems[0]) if systems else None)
