"""GeoParquet 1.0, with the geometries as WKB. It needs the `geo` extra."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from obbtool.core.coordinates import CRS84
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError
from obbtool.core.optional import require
from obbtool.io.files.source import InputFile
from obbtool.io.maps.systems import name_of
from obbtool.io.options import ReadOptions
from obbtool.io.tables.arrow import from_arrow, to_arrow
from obbtool.io.tables.features import Feature
from obbtool.io.tables.layers import layer_format, shapely_to_features, table_to_layer

_MAX_FOOTER_BYTES = 4 << 20


class _GeometryColumn(msgspec.Struct):
    encoding: str
    crs: Any = CRS84
    covering: dict[str, dict[str, list[str]]] = {}
    """The paths of the columns that hold each geometry's bounds, as a spatial index."""


class _Metadata(msgspec.Struct):
    primary_column: str
    columns: dict[str, _GeometryColumn]


def _import_arrow() -> tuple[Any, Any]:
    return require("pyarrow", "GeoParquet", "geo"), require("pyarrow.parquet", "GeoParquet", "geo")


def _recognises(file: InputFile) -> bool:
    footer_size = int.from_bytes(file.tail(8)[:4], "little")
    if b"primary_column" in file.tail(min(footer_size + 8, _MAX_FOOTER_BYTES)):
        arrow, parquet = _import_arrow()
        with suppress(arrow.ArrowException, OSError):
            return b"geo" in (parquet.read_metadata(arrow.BufferReader(file.data)).metadata or {})
    return False


def _read_features(file: InputFile, options: ReadOptions) -> list[Feature]:
    arrow, parquet = _import_arrow()
    shapely = require("shapely", "GeoParquet")
    try:
        source = parquet.ParquetFile(arrow.BufferReader(file.data))
        metadata = msgspec.json.decode((source.metadata.metadata or {})[b"geo"], type=_Metadata)
        name = metadata.primary_column
        column, table = metadata.columns[name], source.read()
        if column.encoding != "WKB":
            raise ObbError(
                f"{file.name}: the geometries in this file are not encoded as WKB. Write the file "
                'again with geometry_encoding="WKB".'
            )
        geometries = shapely.from_wkb(table[name].to_numpy(zero_copy_only=False), "fix")
        bounds_columns = {path[0] for paths in column.covering.values() for path in paths.values()}
        properties = from_arrow(arrow, table.drop_columns([name, *bounds_columns]))
    except (
        arrow.ArrowException,
        OSError,
        UnicodeError,
        LookupError,
        TypeError,
        msgspec.MsgspecError,
    ):
        raise ObbError(
            f"{file.name}: this is not GeoParquet, or it is damaged or truncated. Write it again."
        ) from None
    return shapely_to_features(properties, geometries, column.crs and name_of(column.crs))


def _encode(detections: Detections) -> Iterator[bytes]:
    arrow, parquet = _import_arrow()
    shapely, layer = require("shapely", "GeoParquet"), table_to_layer(detections)
    name, wkb = layer.unused_name("geometry"), shapely.to_wkb(layer.geometries)
    # The placeholder gives the table its rows even if there is no other column.
    table = to_arrow(arrow, layer.columns | {name: [None] * len(wkb)})
    table = table.set_column(len(layer.columns), name, arrow.array(wkb, arrow.binary()))
    crs = layer.crs and layer.crs.to_json_dict()
    column = {"encoding": "WKB", "geometry_types": ["Polygon"], "crs": crs}
    metadata = {"version": "1.0.0", "primary_column": name, "columns": {name: column}}
    table = table.replace_schema_metadata({"geo": msgspec.json.encode(metadata)})
    stream = arrow.BufferOutputStream()
    parquet.write_table(table, stream)
    yield stream.getvalue().to_pybytes()


FORMAT = layer_format(_read_features, recognises=_recognises, encode=_encode, is_text=False)
