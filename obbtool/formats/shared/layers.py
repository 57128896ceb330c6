"""A GIS layer as columns beside Shapely's geometries, for the formats that a library writes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from obbtool.boxes.kinds import KINDS
from obbtool.detections import Detections
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared import records
from obbtool.formats.shared.features import Feature, Geometry, anticlockwise, built, outlines
from obbtool.formats.shared.fields import safe_keys
from obbtool.geo.libraries import library
from obbtool.geo.systems import system
from obbtool.image_table import CRS_KEY, IMAGE_KEYS
from obbtool.joining.coordinates import check_one_space, coordinate_systems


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
    shapely, keys = library("shapely", "a GIS file"), safe_keys(detections)
    if systems := coordinate_systems(detections):
        check_one_space(detections)
    rows = [row for batch in records.to_records(detections) for row in batch]
    geometries = np.full(len(rows), None)
    for places, boxes in detections.geometry.map(anticlockwise).by_kind():
        corners = boxes.numbers.astype(np.float64).reshape(len(boxes), boxes.width // 2, 2)
        geometries[places] = shapely.polygons(corners)
    names = dict.fromkeys(key for row in rows for key, own in row.items() if own is not None)
    columns = {
        keys.get(key, key): [row.get(key) for row in rows]
        for key in names
        if key not in KINDS and key != CRS_KEY
    }
    return Layer(columns, geometries, system(systems[0]) if systems else None)


def features_of(rows: Iterable[dict[str, Any]], geometries: Any, crs: Any) -> list[Feature]:
    """A row's own `crs` stands where the layer has none."""
    texts = library("shapely", "a GIS file").to_geojson(geometries)
    decode = msgspec.json.Decoder(Geometry).decode
    return [
        Feature(text and decode(text), row, crs=crs or row.pop(CRS_KEY, None))
        for row, text in zip(rows, texts, strict=True)
    ]


def gis_format(features: Callable[[InputFile, ReadOptions], list[Feature]], **more: Any) -> Format:
    def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
        yield built(features(file, options), file, options).table()

    return Format(
        read=read,
        features=features,
        shapes=outlines,
        holds_extras=True,
        image_keys=IMAGE_KEYS,
        **more,
    )
