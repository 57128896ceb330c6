"""GeoJSON. The coordinate system is copied to each record as "crs", so it survives a pipeline."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, Struct

from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import KINDS
from obbtool.detections import Detections
from obbtool.errors import ObbError, option, quoted
from obbtool.files import json_syntax
from obbtool.files.json import beyond, document, first_item, first_object, members, typed
from obbtool.files.json_lines import encode_items, has_several_lines
from obbtool.files.source import InputFile
from obbtool.files.uniform import Coded, Objects, objects_in_array
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared import columnar, records
from obbtool.formats.shared.builder import TableBuilder, paired
from obbtool.formats.shared.features import (
    SHAPES,
    Feature,
    anticlockwise,
    built,
    crs_name,
    names_a_box,
    outlines,
)
from obbtool.formats.shared.fields import Fields, safe_keys
from obbtool.image_table import CRS_KEY, IMAGE_KEYS
from obbtool.joining.coordinates import check_one_space, coordinate_systems
from obbtool.joining.crs import CRS84, crs_key
from obbtool.joining.spaces import could_be_degrees

_WRAPPERS = ("FeatureCollection", "Feature")
_MEMBERS = {"type", "geometry", "properties", "id", "bbox", "crs", "geometry_name"}
"""A feature's other members are passed on as if they were properties."""
_RINGS = "geometry/coordinates"
_USUAL_COLUMNS = ("type", "id", "bbox", "geometry/type", _RINGS)
_SEPARATOR = b"\x1e"
"""Begins each value of a GeoJSON text sequence (RFC 8142)."""


class _Collection(Struct):
    features: list[Feature]
    crs: Any = None


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    if names_a_box(options) or (table := _by_columns(file, options)) is None:
        features = list(_features(file))
        shapes = built(features, file, options)
        is_empty = not features and isinstance(file.parsed, dict)
        table = shapes.table(beyond(file.parsed, _Collection, "bbox") if is_empty else {})
    yield table if names_a_box(options) or options.crs else _with_implied_crs(table)


def _by_columns(file: InputFile, options: ReadOptions) -> Detections | None:
    """A collection of plain polygons whose features all have the same members. Otherwise None."""
    texts = members(file)
    text, entered = texts.get("features", b""), ("geometry", "properties")
    if texts.get("type") != b'"FeatureCollection"' or not (span := first_item(text)):
        return None
    try:
        names = typed(msgspec.json.decode(text[slice(*span)]), Feature, file.name).properties or {}
        crs = msgspec.json.decode(texts.get("crs", b"null"))
    except (ObbError, *json_syntax.FAULTS):
        return None
    fields = Fields(Fields.among(names, options).keys, boxes=[])
    numbers = [f"properties/{fields.keys['score']}"] if "score" in fields.keys else []
    found = objects_in_array(text, [*numbers, _RINGS], entered) or objects_in_array(
        text, numbers, entered
    )
    if (
        not found
        or (geometry := _outlines_in(found)) is None
        or any(isinstance(names[name], list) for name in fields.keys.values())
    ):
        return None
    rest = {
        key.partition("/")[2]: own
        for key, own in found.columns.items()
        if key.startswith("properties/")
    }
    if isinstance(ids := found.columns.get("id"), Coded):
        rest = {"id": ids.mapped(lambda own: UNSET if own is None else own), **rest}
    own = {key: rest.pop(name) for key, name in fields.keys.items() if name in rest}
    rest |= {CRS_KEY: Coded([crs_name(crs)], np.zeros(found.rows, np.int64))} if crs else {}
    if table := columnar.from_columns(
        geometry, own, rest, TableBuilder(file, "feature").origins(found.rows)
    ):
        fields.check(names, file.name, options, needs_box=False)
    return table


def _outlines_in(found: Objects) -> BoxColumn | None:
    kinds, rings, rows = (
        found.columns.get("geometry/type"),
        found.columns.get(_RINGS),
        np.arange(found.rows),
    )
    is_usual = all(key in _USUAL_COLUMNS or key.startswith("properties/") for key in found.columns)
    if not (is_usual and isinstance(kinds, Coded) and kinds.values == ["Polygon"]) or rings is None:
        return None
    given = rings.values if isinstance(rings, Coded) else [found.first["geometry"]["coordinates"]]
    try:
        polygons = msgspec.convert(given, list[tuple[list[tuple[float, float]]]])
    except msgspec.ValidationError:
        return None
    if isinstance(rings, Coded):
        flat = [list(chain.from_iterable(ring)) for (ring,) in polygons]
        parts = columnar.ragged_outlines(rows, list(map(flat.__getitem__, rings.codes.tolist())))
    else:
        parts = columnar.outlines(rows, rings)
    return None if parts is None else BoxColumn.of_parts(parts)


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


def _with_implied_crs(table: Detections) -> Detections:
    """GeoJSON that names no system is in degrees, unless its numbers show something else."""
    if CRS_KEY in table.extra_columns or not could_be_degrees(table):
        return table
    systems = np.full(len(table), CRS84, object)
    return replace(table, extra_columns={**table.extra_columns, CRS_KEY: systems})


def _stated_crs(detections: Detections) -> Any:
    """The file's `crs` member. None if there is no system, or if it goes without saying."""
    if not (systems := coordinate_systems(detections)):
        return None
    check_one_space(detections)
    if (crs := systems[0]) == CRS84 and could_be_degrees(detections):
        return None
    return {"type": "name", "properties": {"name": crs}} if isinstance(crs, str) else crs


def _as_features(detections: Detections) -> Iterator[list[dict[str, Any]]]:
    def feature(record: records.Record) -> dict[str, Any]:
        record.pop(CRS_KEY, None)
        ring = [point for kind in KINDS if kind in record for point in paired(record.pop(kind))]
        geometry = {"type": "Polygon", "coordinates": [ring + ring[:1]]} if ring else None
        record = {keys.get(key, key): value for key, value in record.items()}
        return {"type": "Feature", "properties": record, "geometry": geometry}

    keys = safe_keys(detections)
    # Here and not in `outlines`, since rounding can turn a sliver over.
    detections = replace(detections, geometry=detections.geometry.map(anticlockwise))
    return (list(map(feature, batch)) for batch in records.to_records(detections))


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


FORMAT = Format(
    recognises=recognises,
    read=read,
    encode=encode,
    features=lambda file, options: list(_features(file)),
    shapes=outlines,
    holds_extras=True,
    image_keys=IMAGE_KEYS,
)
LINES = FORMAT.replace(encode=partial(_encode_sequence, b""))
SEQUENCE = FORMAT.replace(encode=partial(_encode_sequence, _SEPARATOR))
