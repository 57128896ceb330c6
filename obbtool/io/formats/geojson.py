"""GeoJSON: a feature collection, single features or geometries, or a sequence of any of these.

The coordinate system is copied to each record as "crs", so that it survives a pipeline.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from types import NoneType
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, Struct, UnsetType

from obbtool.core.boxes import KINDS
from obbtool.core.coordinates import CRS84, check_one_space, coordinate_systems, crs_key
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, quote
from obbtool.core.images import CRS_KEY, SIZE_KEY
from obbtool.core.units import (
    TOO_SMALL_FOR_PIXELS,
    Unit,
    infer_unit,
    sizes_in_degrees,
    within_lon_lat_range,
)
from obbtool.io.files import json
from obbtool.io.files.columns import (
    Coded,
    Column,
    Columns,
    RaggedNumbers,
    as_coded,
    is_given,
    reshape,
)
from obbtool.io.files.json import (
    beyond,
    convert_value,
    document,
    encode_items,
    first_item,
    first_object,
    has_several_lines,
    members,
)
from obbtool.io.files.scanning import objects_in_array
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import batches
from obbtool.io.options import ReadOptions
from obbtool.io.tables import export
from obbtool.io.tables.features import (
    OUTLINE_TYPES,
    Feature,
    FeatureColumns,
    Geometry,
    boxes_are_in_properties,
    features_to_table,
    gis_format,
    make_anticlockwise,
)
from obbtool.io.tables.field_names import Fields
from obbtool.io.tables.keys import UNIT_KEY, distinct_values_as

_RECORD_SEPARATOR = b"\x1e"
"""Begins each value of a GeoJSON text sequence (RFC 8142)."""
_FEATURE_MEMBERS = {"type", "geometry", "properties", "id", "bbox", "crs", "geometry_name"}
"""Any other member of a feature is read as if it were a property."""

# The scanner names a nested column by its path.
_PROPERTIES, _GEOMETRY_TYPE, _COORDINATES = "properties/", "geometry/type", "geometry/coordinates"
_SCANNED_MEMBERS = ("type", "id", "bbox", "geometry", "properties", _GEOMETRY_TYPE, _COORDINATES)


class _Collection(Struct):
    features: list[Feature]
    crs: Any = None


def _recognises(file: InputFile) -> bool:
    if file.head.startswith(_RECORD_SEPARATOR):
        return True
    first = first_object(file) if file.head.startswith(b"{") else {}
    kind = first.get("type")
    is_geometry = kind in OUTLINE_TYPES and ("coordinates" in first or "geometries" in first)
    is_geojson = is_geometry or kind in ("FeatureCollection", "Feature")
    return is_geojson and first.keys().isdisjoint(KINDS)


# Reading


def _read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    columns, rest = _scan(file, options), {}
    if columns is None:
        features = list(_parse_features(file))
        columns = FeatureColumns.from_features(features)
        if not features and isinstance(file.parsed, dict):
            rest = beyond(file.parsed, _Collection, "bbox")
    table = features_to_table(columns, file, options, rest)
    extras = table.extra_columns
    options_give_unit = boxes_are_in_properties(options) or options.crs or options.unit
    file_gives_unit = CRS_KEY in extras or distinct_values_as(extras.get(UNIT_KEY), Unit)
    if not (options_give_unit or file_gives_unit) and _could_be_degrees(table):
        systems = np.full(len(table), CRS84, object)
        table = replace(table, extra_columns={**extras, CRS_KEY: systems})
    yield table


def _scan(file: InputFile, options: ReadOptions) -> FeatureColumns | None:
    """The fast path, for a collection whose features have only standard members. Otherwise None."""
    texts = members(file)
    text = texts.get("features", memoryview(b""))
    if bytes(texts.get("type", b"")) != b'"FeatureCollection"' or not (span := first_item(text)):
        return None
    try:
        first = convert_value(msgspec.json.decode(text[slice(*span)]), Feature, file.name)
        crs = msgspec.json.decode(texts.get("crs", b"null"))
    except (ObbError, *json.FAULTS):
        return None

    def score_fields(names: Collection[str]) -> Sequence[str]:
        return Fields.among(names, options).roles.get("score", ())[:1]

    scores = score_fields(first.properties or {})
    numeric = [_COORDINATES, *(_PROPERTIES + name for name in scores)]
    found = objects_in_array(text, numeric, ("geometry", "properties"))
    if not found or not _are_standard(columns := found.columns):
        return None
    properties = {
        key.removeprefix(_PROPERTIES): column
        for key, column in columns.items()
        if key.startswith(_PROPERTIES)
    }
    for name in set(scores).difference(score_fields(properties)):
        properties[name] = found.as_written(_PROPERTIES + name)  # A later feature has the score.
    if "id" in columns and is_given(columns["id"]).any():
        ids = as_coded(columns["id"]).map_values(lambda id: UNSET if id is None else id)
        if "id" in properties and not (is_given(ids) & is_given(properties["id"])).all():
            return None  # Each feature would have to choose between the two.
        properties = {"id": ids, **properties}
    has_bbox = as_coded(columns["bbox"]).where(bool) if "bbox" in columns else None
    types, coordinates = as_coded(columns[_GEOMETRY_TYPE]), columns[_COORDINATES]
    geometries: Column | list[Geometry | None] | None = _plain_rings(types, coordinates)
    if geometries is None:
        pairs = zip(types.as_array(), as_coded(coordinates).as_array(), strict=True)
        geometries = [None if kind is UNSET else Geometry(kind, rings) for kind, rings in pairs]
    return FeatureColumns(geometries, properties, Coded.repeated(crs, found.rows), has_bbox)


def _are_standard(columns: Columns) -> bool:
    """Whether each feature has only the usual members, and a complete geometry or null."""
    if not columns.keys() >= {_GEOMETRY_TYPE, _COORDINATES}:
        return False
    if not all(key in _SCANNED_MEMBERS or key.startswith(_PROPERTIES) for key in columns):
        return False
    geometries, types = as_coded(columns["geometry"]), as_coded(columns[_GEOMETRY_TYPE])
    properties = as_coded(columns.get("properties", geometries))
    has_geometry = is_given(geometries)
    return bool(
        geometries.types() <= {dict, NoneType}
        and properties.types() <= {dict, NoneType, UnsetType}
        and types.types() <= {str, UnsetType}
        and (is_given(types) == has_geometry).all()
        and (is_given(columns[_COORDINATES]) == has_geometry).all()
    )


def _plain_rings(types: Coded, coordinates: Column) -> Column | None:
    """Each feature's points, or None unless every geometry is one polygon without holes."""
    kinds = set(types.values) - {UNSET}
    if kinds not in ({"Polygon"}, {"MultiPolygon"}):
        return None
    outer = (1,) if "Polygon" in kinds else (1, 1)
    if not isinstance(coordinates, Coded):
        is_plain = coordinates.shape[1:-2] == outer and coordinates.shape[-1] in (2, 3)
        return coordinates[..., :2].reshape(len(coordinates), -1) if is_plain else None
    if not isinstance(coordinates, RaggedNumbers):
        return None
    depth = len(outer)
    for shape, count in zip(coordinates.shapes.values, coordinates.counts.tolist(), strict=True):
        plain: list[Any] = [[[0, 0]] * (count // 2)]
        if shape is not UNSET and not (count and shape == (plain if depth == 1 else [plain])):
            return None
    return reshape(coordinates, lambda rings: rings and (rings[0] if depth == 1 else rings[0][0]))


def _parse_features(file: InputFile) -> Iterator[Feature]:
    """Yield each feature with its innermost `crs`. A geometry on its own counts as a feature."""
    for value, place in _json_values(file):
        kind = value.get("type") if isinstance(value, dict) else None
        if kind in ("Feature", *OUTLINE_TYPES):
            value = {"features": [value if kind == "Feature" else {"geometry": value}]}
        collection = convert_value(value, _Collection, place)
        for feature, raw in zip(collection.features, value["features"], strict=True):
            geometry_crs = feature.geometry and feature.geometry.crs
            feature.crs = geometry_crs or feature.crs or collection.crs
            if not raw.keys() <= _FEATURE_MEMBERS:
                others = {key: member for key, member in raw.items() if key not in _FEATURE_MEMBERS}
                feature.properties = others | (feature.properties or {})
            yield feature


def _json_values(file: InputFile) -> Iterator[tuple[Any, str]]:
    """Yield each of the file's JSON values, with its place for error messages."""
    if not (file.head.startswith(_RECORD_SEPARATOR) or has_several_lines(file)):
        content = document(file) if file.head else []
        for value in content if isinstance(content, list) else [content]:
            yield value, file.name
        return
    for lines in file.batches():
        for row, line in enumerate(lines.text):
            place = lines.origins.locate(row)
            try:
                yield msgspec.json.decode(line.lstrip(_RECORD_SEPARATOR.decode())), place
            except json.FAULTS as error:
                raise ObbError(f"{place}: {json.explain(line, error)[1]}") from None


def _could_be_degrees(table: Detections) -> bool:
    """Whether boxes without a coordinate system are read as longitude and latitude.

    The standard says that they are, but people also store pixels in GeoJSON. So every box must lie
    within the range of longitude and latitude, and the boxes must be too small to be pixels.
    """
    if not len(table) or not within_lon_lat_range(
        table.geometry[:1].bounds()
    ):  # A quick first test.
        return False
    if not within_lon_lat_range(bounds := table.geometry.bounds()):
        return False
    centres, sizes = (bounds[:, :2] + bounds[:, 2:]) / 2, sizes_in_degrees(bounds)
    if ((centres >= 0) & (centres <= 1)).all() and infer_unit(table.geometry).is_uncertain:
        return False  # They may be normalised.
    return bool(0 < sizes.max() < 1 or ((sizes > 0) & (sizes < TOO_SMALL_FOR_PIXELS)).any())


# Writing


class _WrittenPolygon(Struct, tag="Polygon", gc=False):
    coordinates: Any


class _WrittenFeature(Struct, tag="Feature", gc=False):
    properties: Any
    geometry: _WrittenPolygon | None


def _encode_collection(detections: Detections) -> Iterator[bytes]:
    heading: dict[str, Any] = {"type": "FeatureCollection"}
    if (crs := _crs_member(detections)) is not None:
        heading["crs"] = crs
    features = _feature_batches(detections)
    yield msgspec.json.encode(heading)[:-1] + b',"features":'
    yield from encode_items(features)
    yield b"}\n"


def _encode_sequence(separator: bytes, detections: Detections) -> Iterator[bytes]:
    if (crs := _crs_member(detections)) is not None and crs_key(crs) != crs_key(CRS84):
        raise ObbError(
            "a GeoJSON sequence is always in longitude and latitude, but these boxes are in "
            f"{quote(coordinate_systems(detections)[0])}. Pass {option('to_crs', 'EPSG:4326')}."
        )
    for batch in _feature_batches(detections):
        yield b"".join(separator + msgspec.json.encode(feature) + b"\n" for feature in batch)


def _crs_member(detections: Detections) -> Any:
    """The `crs` member to write. None if there is no system, or if a reader would assume it."""
    if not (systems := coordinate_systems(detections)):
        return None
    check_one_space(detections)
    if (crs := systems[0]) == CRS84 and _could_be_degrees(detections):
        return None
    return {"type": "name", "properties": {"name": crs}} if isinstance(crs, str) else crs


def _feature_batches(detections: Detections) -> Iterator[list[_WrittenFeature]]:
    # The corners are ordered after rounding, because rounding can flip a very thin box.
    detections = replace(detections, geometry=detections.geometry.map(make_anticlockwise))
    for batch in batches(detections):
        properties, shapes = export.columns_beside_boxes(batch), dict[str, list[Any]]()
        properties.pop(CRS_KEY, None)
        for rows, boxes in batch.geometry.by_kind():
            ring = np.hstack([boxes.numbers, boxes.numbers[:, :2]])
            polygons = list(map(_WrittenPolygon, zip(export.as_point_lists(ring))))
            export.fill_rows(shapes, "geometry", rows, polygons, len(batch))
        yield list(map(_WrittenFeature, export.to_structs(properties.items()), shapes["geometry"]))
    for records in export.empty_image_records(detections, [SIZE_KEY]):
        yield [_WrittenFeature(record, None) for record in records]


FORMAT = gis_format(
    recognises=_recognises,
    read=_read,
    encode=_encode_collection,
    features=lambda file, options: list(_parse_features(file)),
    implies_degrees=_could_be_degrees,
)
LINES = FORMAT.replace(encode=partial(_encode_sequence, b""))
SEQUENCE = FORMAT.replace(encode=partial(_encode_sequence, _RECORD_SEPARATOR))
