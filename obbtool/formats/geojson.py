"""GeoJSON. The coordinate system is copied to each record as "crs", so it survives a pipeline."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import KINDS
from obbtool.detections import Detections
from obbtool.files.json import document, first_object, typed
from obbtool.files.json_lines import encode_items
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared import records
from obbtool.formats.shared.builder import TableBuilder, paired
from obbtool.formats.shared.fields import Fields, safe_keys
from obbtool.image_table import CRS_KEY, IMAGE_KEYS, SIZE_KEY
from obbtool.joining.coordinates import only_crs

Ring = list[list[float]]


class _Geometry(Struct):
    type: str
    coordinates: Any = None


class _Feature(Struct):
    geometry: _Geometry | None
    properties: dict[str, Any] | None = None
    id: Any = None


class _Collection(Struct):
    features: list[_Feature]
    crs: Any = None


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    given = document(file) if file.head else {"features": []}
    if isinstance(given, dict) and given.get("type") == "Feature":
        given = {"features": [given], "crs": given.get("crs")}
    collection, shapes = typed(given, _Collection, file.name), TableBuilder(file, "feature")
    names = dict.fromkeys(
        name for feature in collection.features for name in feature.properties or ()
    )
    fields = Fields(Fields.among(names, options).keys, boxes=[])
    if collection.features:
        fields.check(names, file.name, options, needs_box=False)
    system = {CRS_KEY: _crs_name(collection.crs)} if collection.crs else {}

    for number, feature in enumerate(collection.features, 1):
        properties = ({} if feature.id is None else {"id": feature.id}) | (feature.properties or {})
        record, others = fields.split(properties)
        if feature.geometry is None and record.keys() == {"image"}:
            shapes.add(number, record, {key: others[key] for key in others.keys() & {SIZE_KEY}})
        elif ring := _ring(feature.geometry, shapes, number):
            shapes.add(number, record | system | shapes.outline(number, ring), others)
    yield shapes.table()


def _ring(geometry: _Geometry | None, shapes: TableBuilder, number: int) -> Ring | None:
    if geometry is None or geometry.type not in ("Polygon", "MultiPolygon"):
        shapes.skip(geometry.type if geometry else "null")
        return None
    nested = [geometry.coordinates] if geometry.type == "Polygon" else geometry.coordinates
    parts = typed(nested, list[list[Ring]], shapes.place(number))
    if len(parts) != 1 or not parts[0]:
        shapes.skip(f"{geometry.type} that is not one piece")
        return None
    for _ in parts[0][1:]:
        shapes.skip("hole")
    return parts[0][0]


def _crs_name(crs: Any) -> Any:
    """The name of a named CRS. Any other CRS object is returned unchanged."""
    match crs:
        case {"type": "name", "properties": {"name": str(name)}}:
            return name
    return crs


def _outlines(detections: Detections) -> BoxColumn:
    return detections.geometry.map(lambda rows, boxes: boxes.as_corners())


def encode(detections: Detections) -> Iterator[bytes]:
    def feature(record: records.Record) -> dict[str, Any]:
        record.pop(CRS_KEY, None)
        ring = [point for kind in KINDS for point in paired(record.pop(kind, []))]
        geometry = {"type": "Polygon", "coordinates": [ring + ring[:1]]} if ring else None
        record = {keys.get(key, key): value for key, value in record.items()}
        return {"type": "Feature", "properties": record, "geometry": geometry}

    keys = safe_keys(detections)
    heading: dict[str, Any] = {"type": "FeatureCollection"}
    if (crs := only_crs(detections)) is not None:
        heading["crs"] = (
            {"type": "name", "properties": {"name": crs}} if isinstance(crs, str) else crs
        )
    yield msgspec.json.encode(heading)[:-1] + b',"features":'
    yield from encode_items(list(map(feature, b)) for b in records.to_records(detections))
    yield b"}\n"


def recognises(file: InputFile) -> bool:
    first = first_object(file) if file.head.startswith(b"{") else {}
    return first.get("type") in ("FeatureCollection", "Feature") and first.keys().isdisjoint(KINDS)


FORMAT = Format(
    recognises=recognises,
    read=read,
    encode=encode,
    shapes=_outlines,
    holds_extras=True,
    image_keys=IMAGE_KEYS,
)
