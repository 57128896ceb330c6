"""GeoJSON. The coordinate system is copied to each record as "crs", so it survives a pipeline."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, Struct

from obbtool.core.boxes import KINDS
from obbtool.core.coordinates import CRS84, check_one_space, coordinate_systems, crs_key
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, quoted
from obbtool.core.images import CRS_KEY
from obbtool.core.units import (
    TOO_SMALL_FOR_PIXELS,
    Unit,
    fit_the_globe,
    proved_unit,
    sizes_in_degrees,
)
from obbtool.io.files import json
from obbtool.io.files.columns import Coded, as_coded
from obbtool.io.files.json import (
    beyond,
    document,
    encode_items,
    first_item,
    first_object,
    has_several_lines,
    members,
    typed,
)
from obbtool.io.files.source import InputFile
from obbtool.io.files.uniform import objects_in_array
from obbtool.io.options import ReadOptions
from obbtool.io.tables import export, records
from obbtool.io.tables.builder import paired
from obbtool.io.tables.features import (
    SHAPES,
    Feature,
    FeatureColumns,
    Geometry,
    anticlockwise,
    gis_format,
    names_a_box,
    table_of,
)
from obbtool.io.tables.field_names import Fields
from obbtool.io.tables.keys import UNIT_KEY, stated_values

_WRAPPERS = ("FeatureCollection", "Feature")
_MEMBERS = {"type", "geometry", "properties", "id", "bbox", "crs", "geometry_name"}
"""A feature's other members are passed on as if they were properties."""
_TYPE, _RINGS = "geometry/type", "geometry/coordinates"
_USUAL_COLUMNS = ("type", "id", "bbox", _TYPE, _RINGS)
_SEPARATOR = b"\x1e"
"""Begins each value of a GeoJSON text sequence (RFC 8142)."""


class _Collection(Struct):
    features: list[Feature]
    crs: Any = None


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    found, rest = _scanned(file, options), {}
    if found is None:
        found = FeatureColumns.of(features := list(_features(file)))
        if not features and isinstance(file.parsed, dict):
            rest = beyond(file.parsed, _Collection, "bbox")
    table = table_of(found, file, options, rest)
    is_declared = names_a_box(options) or options.crs or options.unit
    is_stated = CRS_KEY in table.extra_columns or stated_values(
        table.extra_columns.get(UNIT_KEY), Unit
    )
    if not (is_declared or is_stated) and _could_be_degrees(table):
        systems = np.full(len(table), CRS84, object)
        table = replace(table, extra_columns={**table.extra_columns, CRS_KEY: systems})
    yield table


def _scanned(file: InputFile, options: ReadOptions) -> FeatureColumns | None:
    """A collection whose features all have the same members, and no unusual one. Otherwise None."""
    texts = members(file)
    text, entered = texts.get("features", b""), ("geometry", "properties")
    if texts.get("type") != b'"FeatureCollection"' or not (span := first_item(text)):
        return None
    try:
        names = typed(msgspec.json.decode(text[slice(*span)]), Feature, file.name).properties or {}
        crs = msgspec.json.decode(texts.get("crs", b"null"))
    except (ObbError, *json.FAULTS):
        return None
    numbers = [
        f"properties/{name}" for name in Fields.among(names, options).roles.get("score", ())[:1]
    ]
    found = objects_in_array(text, [*numbers, _RINGS], entered) or objects_in_array(
        text, numbers, entered
    )
    if not found or _RINGS not in (columns := found.columns) or _TYPE not in columns:
        return None
    properties = {
        key.partition("/")[2]: own for key, own in columns.items() if key.startswith("properties/")
    }
    kinds, rings = as_coded(columns[_TYPE]), columns[_RINGS]
    is_usual = all(key in _USUAL_COLUMNS or key.startswith("properties/") for key in columns)
    if not is_usual or set(map(type, kinds.values)) != {str}:
        return None
    if "id" in columns:
        ids = as_coded(columns["id"]).mapped(lambda own: UNSET if own is None else own)
        properties = {"id": ids, **properties}
    systems = Coded.repeated(crs, found.rows)
    are_polygons = kinds.values == ["Polygon"]
    if (
        are_polygons
        and not isinstance(rings, Coded)
        and rings.shape[1::2] in ((1, 2), (1, 3))
        and rings.ndim == 4
    ):
        return FeatureColumns(rings[:, 0], properties, systems)
    geometries = list(map(Geometry, kinds.as_array(), as_coded(rings).as_array()))
    return FeatureColumns(geometries, properties, systems)


def _values(file: InputFile) -> Iterator[tuple[Any, str]]:
    """Each of the file's JSON values, with its place."""
    if not (file.head.startswith(_SEPARATOR) or has_several_lines(file)):
        values = document(file) if file.head else []
        yield from ((own, file.name) for own in (values if isinstance(values, list) else [values]))
        return
    for lines in file.batches():
        for row, line in enumerate(lines.text):
            place = lines.origins.locate(row)
            try:
                yield msgspec.json.decode(line.lstrip(_SEPARATOR.decode())), place
            except json.FAULTS as error:
                raise ObbError(f"{place}: {json.explain(line, error)[1]}") from None


def _features(file: InputFile) -> Iterator[Feature]:
    """Each with the coordinate system that applies to it. A bare geometry counts as a feature."""
    for value, place in _values(file):
        kind = value.get("type") if isinstance(value, dict) else None
        if kind in ("Feature", *SHAPES):
            value = {"features": [value if kind == "Feature" else {"geometry": value}]}
        collection = typed(value, _Collection, place)
        for feature, given in zip(collection.features, value["features"], strict=True):
            feature.crs = (
                (feature.geometry and feature.geometry.crs) or feature.crs or collection.crs
            )
            if not given.keys() <= _MEMBERS:
                foreign = {key: own for key, own in given.items() if key not in _MEMBERS}
                feature.properties = foreign | (feature.properties or {})
            yield feature


def _could_be_degrees(table: Detections) -> bool:
    """GeoJSON that names no system is in degrees by definition, but people fill it with pixels too.

    So every box must fit the globe, and the boxes must be too small for pixels.
    """
    if not len(table) or not fit_the_globe(table.geometry[:1].bounds()):
        return False
    if not fit_the_globe(bounds := table.geometry.bounds()):
        return False
    centres, sizes = (bounds[:, :2] + bounds[:, 2:]) / 2, sizes_in_degrees(bounds)
    if ((centres >= 0) & (centres <= 1)).all() and proved_unit(table.geometry).is_in_doubt:
        return False
    return bool(0 < sizes.max() < 1 or ((sizes > 0) & (sizes < TOO_SMALL_FOR_PIXELS)).any())


def _stated_crs(detections: Detections) -> Any:
    """The file's `crs` member. None if there is no system, or if it goes without saying."""
    if not (systems := coordinate_systems(detections)):
        return None
    check_one_space(detections)
    if (crs := systems[0]) == CRS84 and _could_be_degrees(detections):
        return None
    return {"type": "name", "properties": {"name": crs}} if isinstance(crs, str) else crs


def _as_features(detections: Detections) -> Iterator[list[dict[str, Any]]]:
    def feature(record: records.Record) -> dict[str, Any]:
        record.pop(CRS_KEY, None)
        ring = [point for kind in KINDS if kind in record for point in paired(record.pop(kind))]
        geometry = {"type": "Polygon", "coordinates": [ring + ring[:1]]} if ring else None
        return {"type": "Feature", "properties": record, "geometry": geometry}

    # Here and not in `outlines`, since rounding can turn a sliver over.
    detections = replace(detections, geometry=detections.geometry.map(anticlockwise))
    return (list(map(feature, batch)) for batch in export.as_dicts(detections))


def encode(detections: Detections) -> Iterator[bytes]:
    heading: dict[str, Any] = {"type": "FeatureCollection"}
    if (crs := _stated_crs(detections)) is not None:
        heading["crs"] = crs
    features = _as_features(detections)
    yield msgspec.json.encode(heading)[:-1] + b',"features":'
    yield from encode_items(features)
    yield b"}\n"


def _encode_sequence(separator: bytes, detections: Detections) -> Iterator[bytes]:
    if (crs := _stated_crs(detections)) is not None and crs_key(crs) != crs_key(CRS84):
        raise ObbError(
            "a GeoJSON sequence is always in longitude and latitude, but these boxes are in "
            f"{quoted(coordinate_systems(detections)[0])}. Pass {option('to_crs', 'EPSG:4326')}."
        )
    for batch in _as_features(detections):
        yield b"".join(separator + msgspec.json.encode(feature) + b"\n" for feature in batch)


def recognises(file: InputFile) -> bool:
    if file.head.startswith(_SEPARATOR):
        return True
    first = first_object(file) if file.head.startswith(b"{") else {}
    is_shape = first.get("type") in SHAPES and ("coordinates" in first or "geometries" in first)
    return (is_shape or first.get("type") in _WRAPPERS) and first.keys().isdisjoint(KINDS)


FORMAT = gis_format(
    recognises=recognises,
    read=read,
    encode=encode,
    features=lambda file, options: list(_features(file)),
    implies_degrees=_could_be_degrees,
)
LINES = FORMAT.replace(encode=partial(_encode_sequence, b""))
SEQUENCE = FORMAT.replace(encode=partial(_encode_sequence, _SEPARATOR))
