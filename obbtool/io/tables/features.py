"""What every GIS format holds: features, each with a geometry, properties and a system."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET, Struct

from obbtool.core.arrays import Flags, Floats, Indices, to_float64
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import KINDS, Boxes
from obbtool.core.detections import Detections, passing_key
from obbtool.core.errors import ObbError
from obbtool.core.images import CRS_KEY, IMAGE_KEYS
from obbtool.core.polygons import signed_areas
from obbtool.core.units import Unit
from obbtool.io.files.columns import (
    Coded,
    Columns,
    as_coded,
    choose,
    columns_of,
    is_given,
    take_rows,
)
from obbtool.io.files.json import typed
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables import fields, records
from obbtool.io.tables.builder import TableBuilder
from obbtool.io.tables.field_names import Fields
from obbtool.io.tables.keys import IGNORED_KEY, NUMBERING_KEY, OF_THE_TABLE, UNDECIDED_KEY, UNIT_KEY
from obbtool.io.tables.records import NumberLists
from obbtool.io.tables.undecided import with_undecided_roles

Ring = list[list[float]]

SHAPES = ("Polygon", "MultiPolygon", "LineString", "MultiLineString", "GeometryCollection")
_BOX_FIELDS = {*KINDS, *(name for kind in KINDS.values() for name in kind.fields)}
_AMENDING = {"angle", "poly"}
"""These fields turn or replace a geometry, which stays in the file's coordinate system."""
_FULL_KEYS = {key[:10]: key for key in OF_THE_TABLE}
"""A shapefile cuts the names of its fields to ten letters."""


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


class FeatureColumns(NamedTuple):
    """Features as either tokeniser gives them."""

    geometries: Floats | Sequence[Geometry | None]
    """An array is [N, corners, 2 or more], for plain polygons that are all alike."""
    properties: Columns
    systems: Coded
    has_bbox: Flags | None = None

    @classmethod
    def of(cls, features: Sequence[Feature]) -> "FeatureColumns":
        rows = [
            ({} if own.id is None else {"id": own.id}) | (own.properties or {}) for own in features
        ]
        return cls(
            [feature.geometry for feature in features],
            columns_of(rows),
            Coded.each([feature.crs for feature in features]),
            np.array([bool(feature.bbox) for feature in features], bool),
        )


def gis_format(**more: Any) -> Format:
    return Format(
        shapes=outlines,
        holds_extras=True,
        holds_pixels=False,
        image_keys=IMAGE_KEYS,
        fact_keys=(UNIT_KEY, NUMBERING_KEY, UNDECIDED_KEY, IGNORED_KEY),
        open_roles=("label", "score"),
        **more,
    )


def table_of(
    features: FeatureColumns, file: InputFile, options: ReadOptions, rest: Mapping[str, Any] = {}
) -> Detections:
    """The features' outlines; or the boxes among their properties, if `fields` names those."""
    shapes, count = TableBuilder(file, "feature", options), len(features.geometries)
    origins = shapes.origins(count)
    columns = {_FULL_KEYS.get(name, name): own for name, own in features.properties.items()}
    found = Fields.among(columns, options)
    if count:
        found.check(columns, file.name, options, needs_box=names_a_box(options))
    if names_a_box(options):
        return shapes.table(rest, fields.table_of(found, columns, origins, options))

    own = fields.take_roles(found.of_a_header(), columns)
    columns = {passing_key(name): column for name, column in columns.items()} | own
    rings, is_null = _rings(features.geometries, shapes)
    parts = records.outlines(rings, origins)
    has_box = records.rows_with_a_box(parts, count)
    shapes.skip("polygon of fewer than three points", sum(len(r) for r, _ in rings) - has_box.sum())
    if any(features.systems.values):
        systems = features.systems.mapped(lambda crs: crs_name(crs) if crs else UNSET)
        columns = _with_systems(columns, systems)
    if not has_box.all():
        declares = is_null & _declare_images(columns, own, count)
        says_more = [
            is_given(c) for key, c in columns.items() if key not in ("id", *records.DECLARING_KEYS)
        ]
        says_more += [] if features.has_bbox is None else [features.has_bbox]
        shapes.skip("null", int((is_null & (~declares | np.logical_or.reduce(says_more))).sum()))
        kept, places = np.flatnonzero(has_box | declares), np.cumsum(has_box | declares) - 1
        parts = [(places[rows], boxes) for rows, boxes in parts]
        columns, origins = {k: take_rows(c, kept) for k, c in columns.items()}, origins[kept]
    table = replace(records.table_of(parts, columns, origins), unit=Unit.UNSTATED)
    # A layer is one map, whatever its other fields say.
    return shapes.table(rest, with_undecided_roles(table, options, False, ["label", "score"]))


def _with_systems(columns: Columns, systems: Coded) -> Columns:
    """A property named crs stands where a feature has no system."""
    if CRS_KEY in columns and UNSET in systems.values:
        systems = choose(is_given(systems), systems, as_coded(columns[CRS_KEY]))
    return columns | {CRS_KEY: systems}


def _declare_images(columns: Columns, roles: Collection[str], count: int) -> Flags:
    """Which features name an image, and no class or score."""
    declares = is_given(columns["image"]) if "image" in columns else np.zeros(count, bool)
    for role in set(roles) - {"image"}:
        declares &= ~is_given(columns[role])
    return declares


def _rings(
    geometries: Floats | Sequence[Geometry | None], shapes: TableBuilder
) -> tuple[NumberLists, Flags]:
    """The x and y of each outline, and which features have no geometry at all."""
    if isinstance(geometries, np.ndarray):
        rows = np.arange(len(geometries))
        return [(rows, geometries[..., :2].reshape(len(rows), -1))], np.zeros(len(rows), bool)
    flat: list[list[float] | None] = []
    for number, geometry in enumerate(geometries, 1):
        ring = geometry and _ring(geometry, shapes, number)
        if ring and min(map(len, ring)) < 2:
            raise records.not_a_polygon(shapes.place(number), len(ring))
        flat.append([own for point in ring for own in point[:2]] if ring else None)
    rings = records.number_lists(Coded.each(flat), "a ring", "numbers", shapes.origins(len(flat)))
    return rings, np.array([geometry is None for geometry in geometries], bool)


def names_a_box(options: ReadOptions) -> bool:
    return any(name and key in _BOX_FIELDS - _AMENDING for key, name in options.fields or ())


def _ring(geometry: Geometry, shapes: TableBuilder, number: int) -> Ring | None:
    """The outline of a geometry that has just one. A line that closes is one too."""
    while len(geometry.geometries) == 1:
        (geometry,) = geometry.geometries
    if geometry.type not in SHAPES:
        shapes.skip(geometry.type)
        return None
    parts = geometry.coordinates if geometry.type.startswith("Multi") else [geometry.coordinates]
    if is_line := geometry.type.endswith("LineString"):
        pieces = [[line] for line in typed(parts, list[Ring], shapes.place(number))]
    elif geometry.type == "GeometryCollection":
        pieces = []
    else:
        pieces = typed(parts, list[list[Ring]], shapes.place(number))
    if len(pieces) != 1 or not pieces[0]:
        if {-180, 180} <= {
            point[0] for piece in pieces for ring in piece for point in ring if point
        }:
            raise ObbError(
                f"{shapes.place(number)}: this shape is cut in two at the antimeridian. Export the "
                "layer in a projected system, such as its UTM zone, with its parts joined."
            )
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
