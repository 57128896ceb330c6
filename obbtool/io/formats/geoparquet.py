"""GeoParquet 1.0, with geometries as WKB. It needs the `geo` extra."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from obbtool.core.coordinates import CRS84
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError
from obbtool.io.files.source import InputFile
from obbtool.io.maps.systems import is_installed, library, name_of
from obbtool.io.options import ReadOptions
from obbtool.io.tables.arrow import columns_in, table_of
from obbtool.io.tables.features import Feature
from obbtool.io.tables.layers import features_of, layer_format, layer_of


class _Column(msgspec.Struct):
    encoding: str
    crs: Any = CRS84
    covering: dict[str, dict[str, list[str]]] = {}


class _Metadata(msgspec.Struct):
    primary_column: str
    columns: dict[str, _Column]


def _libraries(*names: str) -> list[Any]:
    return [library(name, "GeoParquet") for name in ("pyarrow", "pyarrow.parquet", *names)]


def recognises(file: InputFile) -> bool:
    footer = int.from_bytes(file.tail(8)[:4], "little")
    if is_installed("pyarrow") and b"primary_column" in file.tail(min(footer + 8, 1 << 22)):
        arrow, parquet = _libraries()
        with suppress(arrow.ArrowException, OSError):
            return b"geo" in (parquet.read_metadata(arrow.BufferReader(file.data)).metadata or {})
    return False


def features(file: InputFile, options: ReadOptions) -> list[Feature]:
    arrow, parquet, shapely = _libraries("shapely")
    try:
        source = parquet.ParquetFile(arrow.BufferReader(file.data))
        facts = msgspec.json.decode((source.metadata.metadata or {})[b"geo"], type=_Metadata)
        column, table = facts.columns[facts.primary_column], source.read()
        if column.encoding != "WKB":
            raise ObbError(
                f'{file.name}: its geometries are not WKB. Write it with geometry_encoding="WKB".'
            )
        blobs = table[facts.primary_column].to_numpy(zero_copy_only=False)
        geometries = shapely.from_wkb(blobs, "fix")
        bounds = {path[0] for own in column.covering.values() for path in own.values()}
        table = table.drop_columns([facts.primary_column, *bounds])
        properties = columns_in(arrow, table)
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
    crs = column.crs and name_of(column.crs)
    return features_of(properties, geometries, crs)


def encode(detections: Detections) -> Iterator[bytes]:
    (arrow, parquet, shapely), layer = _libraries("shapely"), layer_of(detections)
    name, blobs = layer.spare_name("geometry"), shapely.to_wkb(layer.geometries)
    table = table_of(arrow, layer.columns | {name: [None] * len(blobs)})
    table = table.set_column(len(layer.columns), name, arrow.array(blobs, arrow.binary()))
    crs = layer.crs and layer.crs.to_json_dict()
    column = {"encoding": "WKB", "geometry_types": ["Polygon"], "crs": crs}
    facts = {"version": "1.0.0", "primary_column": name, "columns": {name: column}}
    stream = arrow.BufferOutputStream()
    parquet.write_table(table.replace_schema_metadata({"geo": msgspec.json.encode(facts)}), stream)
    yield stream.getvalue().to_pybytes()


FORMAT = layer_format(features, recognises=recognises, encode=encode, is_text=False)
