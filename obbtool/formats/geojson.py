"""GeoJSON. The coordinate system is copied to each record as "crs", so it survives a pipeline."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from obbtool.arrays import Indices, to_float64
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import KINDS, Boxes
from obbtool.boxes.polygons import signed_areas
from obbtool.detections import Detections
from obbtool.errors import ObbError
from obbtool.files import json_syntax
from obbtool.files.json import beyond, document, first_object, typed
from obbtool.files.json_lines import encode_items, has_several_lines
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared import records
from obbtool.formats.shared.builder import TableBuilder, paired
from obbtool.formats.shared.fields import Fields, safe_keys
from obbtool.image_table import CRS_KEY, IMAGE_KEYS, SIZE_KEY
from obbtool.joining.coordinates import check_one_space, coordinate_systems
from obbtool.joining.crs import CRS84
from obbtool.joining.spaces import could_be_degrees

Ring = list[list[float]]

_WRAPPERS = ("FeatureCollection", "Feature")
_SHAPES = ("Polygon", "MultiPolygon", "LineString", "MultiLineString", "GeometryCollection")
_MEMBERS = {"type", "geometry", "properties", "id", "bbox", "crs", "geometry_name"}
"""A feature's other members are passed on as if they were properties."""
_SEPARATOR = b"\x1e"
"""Begins each value of a GeoJSON text sequence (RFC 8142)."""


class _Geometry(Struct):
    type: str
    coordinates: Any = None
    geometries: list["_Geometry"] = []
    crs: Any = None


class _Feature(Struct):
    geometry: _Geometry | None
    properties: dict[str, Any] | None = None
    id: Any = None
    bbox: Any = None
    crs: Any = None


class _Collection(Struct):
    features: list[_Feature]
    crs: Any = None


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    features, shapes = list(_features(file)), TableBuilder(file, "feature")
    names = dict.fromkeys(name for feature in features for name in feature.properties or ())
    fields = Fields(Fields.among(names, options).keys, boxes=[])
    if features:
        fields.check(names, file.name, options, needs_box=False)

    for number, feature in enumerate(features, 1):
        properties = ({} if feature.id is None else {"id": feature.id}) | (feature.properties or {})
        record, others = fields.split(properties)
        if feature.geometry is None and record.keys() == {"image"}:
            shapes.add(number, record, {key: others[key] for key in others.keys() & {SIZE_KEY}})
            rest = (others[key] for key in others.keys() - {"id", *IMAGE_KEYS})
            if feature.bbox or any(value is not None for value in rest):
                shapes.skip("null")
        elif ring := _ring(feature.geometry, shapes, number):
            system = {CRS_KEY: _crs_name(feature.crs)} if feature.crs else {}
            shapes.add(number, record | system | shapes.outline(number, ring), others)
    is_empty = not features and isinstance(file.parsed, dict)
    yield _with_implied_crs(
        shapes.table(beyond(file.parsed, _Collection, "bbox") if is_empty else {})
    )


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
            except json_syntax.FAULTS as error:
                raise ObbError(f"{place}: {json_syntax.explain(line, error)[1]}") from None


def _features(file: InputFile) -> Iterator[_Feature]:
    """Each with the coordinate system that applies to it. A bare geometry counts as a feature."""
    for value, place in _values(file):
        kind = value.get("type") if isinstance(value, dict) else None
        if kind in ("Feature", *_SHAPES):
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


def _ring(geometry: _Geometry | None, shapes: TableBuilder, number: int) -> Ring | None:
    """The outline of a geometry that has just one. A line that closes is one too."""
    while geometry and len(geometry.geometries) == 1:
        (geometry,) = geometry.geometries
    if geometry is None or geometry.type not in _SHAPES:
        shapes.skip(geometry.type if geometry else "null")
        return None
    parts = geometry.coordinates if geometry.type.startswith("Multi") else [geometry.coordinates]
    if is_line := geometry.type.endswith("LineString"):
        pieces = [[line] for line in typed(parts, list[Ring], shapes.place(number))]
    elif geometry.type == "GeometryCollection":
        pieces = []
    else:
        pieces = typed(parts, list[list[Ring]], shapes.place(number))
    if len(pieces) != 1 or not pieces[0]:
        shapes.skip(f"{geometry.type} that is not one piece")
        return None
    ring, *holes = pieces[0]
    if not ring or (is_line and (len(ring) < 4 or ring[0] != ring[-1])):
        shapes.skip(f"{geometry.type} that is not closed")
        return None
    for _ in holes:
        shapes.skip("hole")
    return ring


def _with_implied_crs(table: Detections) -> Detections:
    """GeoJSON that names no system is in degrees, unless its numbers show something else."""
    if CRS_KEY in table.extra_columns or not could_be_degrees(table):
        return table
    systems = np.full(len(table), CRS84, object)
    return replace(table, extra_columns={**table.extra_columns, CRS_KEY: systems})


def _crs_name(crs: Any) -> Any:
    """The name of a named CRS. Any other CRS object is returned unchanged."""
    match crs:
        case {"type": "name", "properties": {"name": str(name)}}:
            return name
    return crs


def _outlines(detections: Detections) -> BoxColumn:
    return detections.geometry.map(lambda rows, boxes: boxes.as_corners())


def _anticlockwise(rows: Indices, boxes: Boxes) -> Boxes:
    """RFC 7946's right-hand rule, in which y points up. The first corner stays first."""
    points = boxes.numbers.reshape(len(boxes), boxes.width // 2, 2)
    backwards = np.roll(points[:, ::-1], 1, axis=1).reshape(boxes.numbers.shape)
    is_clockwise = signed_areas(to_float64(boxes.numbers)) < 0
    return boxes.with_numbers(np.where(is_clockwise[:, None], backwards, boxes.numbers))


def _stated_crs(detections: Detections) -> Any:
    """The file's `crs` member. None if there is no system, or if it goes without saying."""
    if not (systems := coordinate_systems(detections)):
        return None
    check_one_space(detections)
    if (crs := systems[0]) == CRS84 and could_be_degrees(detections):
        return None
    return {"type": "name", "properties": {"name": crs}} if isinstance(crs, str) else crs


def encode(detections: Detections) -> Iterator[bytes]:
    def feature(record: records.Record) -> dict[str, Any]:
        record.pop(CRS_KEY, None)
        ring = [point for kind in KINDS for point in paired(record.pop(kind, []))]
        geometry = {"type": "Polygon", "coordinates": [ring + ring[:1]]} if ring else None
        record = {keys.get(key, key): value for key, value in record.items()}
        return {"type": "Feature", "properties": record, "geometry": geometry}

    keys = safe_keys(detections)
    heading: dict[str, Any] = {"type": "FeatureCollection"}
    if (crs := _stated_crs(detections)) is not None:
        heading["crs"] = crs
    # Here and not in `_outlines`, since rounding can turn a sliver over.
    detections = replace(detections, geometry=detections.geometry.map(_anticlockwise))
    yield msgspec.json.encode(heading)[:-1] + b',"features":'
    yield from encode_items(list(map(feature, b)) for b in records.to_records(detections))
    yield b"}\n"


def recognises(file: InputFile) -> bool:
    if file.head.startswith(_SEPARATOR):
        return True
    first = first_object(file) if file.head.startswith(b"{") else {}
    is_shape = first.get("type") in _SHAPES and ("coordinates" in first or "geometries" in first)
    return (is_shape or first.get("type") in _WRAPPERS) and first.keys().isdisjoint(KINDS)


FORMAT = Format(
    recognises=recognises,
    read=read,
    encode=encode,
    shapes=_outlines,
    holds_extras=True,
    image_keys=IMAGE_KEYS,
)
