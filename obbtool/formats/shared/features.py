"""What every GIS format holds: features, each with a geometry, properties and a system."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from obbtool.arrays import Indices, to_float64
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import KINDS, Boxes
from obbtool.boxes.polygons import signed_areas
from obbtool.detections import Detections
from obbtool.files.json import typed
from obbtool.files.source import InputFile
from obbtool.formats.base import ReadOptions
from obbtool.formats.shared.builder import TableBuilder
from obbtool.formats.shared.clues import as_numbers
from obbtool.formats.shared.fields import Fields
from obbtool.image_table import CRS_KEY, IMAGE_KEYS, SIZE_KEY

Ring = list[list[float]]

SHAPES = ("Polygon", "MultiPolygon", "LineString", "MultiLineString", "GeometryCollection")
_BOX_FIELDS = {*KINDS, *(name for kind in KINDS.values() for name in kind.fields)}
_AMENDING = {"angle", "poly"}
"""These fields turn or replace a geometry, which stays in the file's coordinate system."""


class Geometry(Struct):
    type: str
    coordinates: Any = None
    geometries: list["Geometry"] = []
    crs: Any = None


class Feature(Struct):
    geometry: Geometry | None
    properties: dict[str, Any] | None = None
    id: Any = None
    bbox: Any = None
    crs: Any = None


def built(features: Sequence[Feature], file: InputFile, options: ReadOptions) -> TableBuilder:
    """The features' outlines; or the boxes among their properties, if `fields` names those."""
    shapes = TableBuilder(file, "feature")
    names = dict.fromkeys(name for feature in features for name in feature.properties or ())
    fields = Fields.among(names, options)
    if not (has_own_boxes := names_a_box(options)):
        fields = Fields(fields.keys, boxes=[])
    if features:
        fields.check(names, file.name, options, needs_box=has_own_boxes)

    for number, feature in enumerate(features, 1):
        properties = ({} if feature.id is None else {"id": feature.id}) | (feature.properties or {})
        record, others = fields.split(properties)
        if has_own_boxes:
            for kind in record.keys() & KINDS:
                if isinstance(text := record[kind], str):  # As xView's "x1,y1,x2,y2" is.
                    record[kind] = as_numbers(text) or text
            shapes.add(number, record, others)
        elif feature.geometry is None and record.keys() == {"image"}:
            shapes.add(number, record, {key: others[key] for key in others.keys() & {SIZE_KEY}})
            rest = (others[key] for key in others.keys() - {"id", *IMAGE_KEYS})
            if feature.bbox or any(value is not None for value in rest):
                shapes.skip("null")
        elif ring := _ring(feature.geometry, shapes, number):
            system = {CRS_KEY: crs_name(feature.crs)} if feature.crs else {}
            shapes.add(number, record | system | shapes.outline(number, ring), others)
    return shapes


def names_a_box(options: ReadOptions) -> bool:
    return any(name and key in _BOX_FIELDS - _AMENDING for key, name in options.fields or ())


def _ring(geometry: Geometry | None, shapes: TableBuilder, number: int) -> Ring | None:
    """The outline of a geometry that has just one. A line that closes is one too."""
    while geometry and len(geometry.geometries) == 1:
        (geometry,) = geometry.geometries
    if geometry is None or geometry.type not in SHAPES:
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


def crs_name(crs: Any) -> Any:
    """The name of a named CRS. Any other CRS object is returned unchanged."""
    match crs:
        case {"type": "name", "properties": {"name": str(name)}}:
            return name
    return crs


def outlines(detections: Detections) -> BoxColumn:
    return detections.geometry.map(lambda rows, boxes: boxes.as_corners())


def anticlockwise(rows: Indices, boxes: Boxes) -> Boxes:
    """RFC 7946's right-hand rule, in which y points up. The first corner stays first."""
    points = boxes.numbers.reshape(len(boxes), boxes.width // 2, 2)
    backwards = np.roll(points[:, ::-1], 1, axis=1).reshape(boxes.numbers.shape)
    is_clockwise = signed_areas(to_float64(boxes.numbers)) < 0
    return boxes.with_numbers(np.where(is_clockwise[:, None], backwards, boxes.numbers))
