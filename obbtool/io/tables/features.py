"""Convert GIS features to boxes and back, for every GIS format.

A feature has a geometry, properties and a coordinate system, as in GeoJSON.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET, Struct

from obbtool.core.arrays import Indices, Mask, to_float64
from obbtool.core.boxes import KINDS, Boxes
from obbtool.core.detections import Detections, to_extra_key
from obbtool.core.errors import ObbError
from obbtool.core.images import CRS_KEY, IMAGE_KEYS
from obbtool.core.names import Origins
from obbtool.core.polygons import signed_areas
from obbtool.core.units import Unit
from obbtool.io.files.columns import (
    Coded,
    Column,
    Columns,
    as_coded,
    choose,
    columns_of,
    is_given,
    take_rows,
)
from obbtool.io.files.json import convert_value
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables import fields, records
from obbtool.io.tables.builder import TOO_FEW_POINTS, TableBuilder
from obbtool.io.tables.field_names import Fields
from obbtool.io.tables.keys import (
    IGNORED_FIELDS_KEY,
    NUMBERING_KEY,
    TABLE_FACT_KEYS,
    UNDECIDED_KEY,
    UNIT_KEY,
)
from obbtool.io.tables.records import NumberLists
from obbtool.io.tables.undecided import with_undecided_roles

OUTLINE_TYPES = ("Polygon", "MultiPolygon", "LineString", "MultiLineString", "GeometryCollection")
"""The geometry types that can hold the outline of a box."""
SHAPEFILE_KEYS = {key: key[:10] for key in TABLE_FACT_KEYS}
"""obbtool's keys in a shapefile, which truncates field names to ten letters."""

_FULL_KEYS = {short: key for key, short in SHAPEFILE_KEYS.items()}
_BOX_FIELDS = {*KINDS, *(name for kind in KINDS.values() for name in kind.fields)}
_GEOMETRY_MODIFIERS = {"angle", "poly"}
"""These fields rotate or replace a feature's geometry, which keeps the file's coordinate system."""

_Ring = list[list[float]]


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
    """Features as columns, with one row for each feature."""

    geometries: Column | Sequence[Geometry | None]
    """Polygons without holes may be given as a column of their x, y coordinates."""
    properties: Columns
    coordinate_systems: Coded
    has_bbox: Mask | None = None

    @classmethod
    def from_features(cls, features: Sequence[Feature]) -> "FeatureColumns":
        rows = [
            ({} if feature.id is None else {"id": feature.id}) | (feature.properties or {})
            for feature in features
        ]
        return cls(
            [feature.geometry for feature in features],
            columns_of(rows),
            Coded.each([feature.crs for feature in features]),
            np.array([bool(feature.bbox) for feature in features], bool),
        )


def gis_format(**settings: Any) -> Format:
    """A `Format` with the settings that all GIS formats share."""
    return Format(
        shapes=lambda detections: detections.geometry.map(lambda _, boxes: boxes.as_corners()),
        holds_extras=True,
        holds_pixels=False,
        image_keys=IMAGE_KEYS,
        fact_keys=(UNIT_KEY, NUMBERING_KEY, UNDECIDED_KEY, IGNORED_FIELDS_KEY),
        open_roles=("label", "score"),
        **settings,
    )


def boxes_are_in_properties(options: ReadOptions) -> bool:
    """Whether the `fields` option names properties that hold the box, instead of the geometry."""
    box_fields = _BOX_FIELDS - _GEOMETRY_MODIFIERS
    return any(name and role in box_fields for role, name in options.fields or ())


def features_to_table(
    features: FeatureColumns, file: InputFile, options: ReadOptions, rest: Mapping[str, Any] = {}
) -> Detections:
    """A table of the features' outlines, or of the boxes in the properties that `fields` names.

    `rest` is the part of the document that the reader does not know.
    """
    builder, count = TableBuilder(file, "feature", options), len(features.coordinate_systems.codes)
    origins = builder.origins(count)
    columns = {_FULL_KEYS.get(name, name): column for name, column in features.properties.items()}
    field_roles, in_properties = Fields.among(columns, options), boxes_are_in_properties(options)
    if count:
        field_roles.check(columns, file.name, options, needs_box=in_properties)
    if in_properties:
        return builder.table(
            rest, fields.from_named_columns(field_roles, columns, origins, options)
        )

    role_columns = fields.take_roles(field_roles.with_one_field_per_role(), columns)
    columns = {to_extra_key(name): column for name, column in columns.items()} | role_columns
    rings, is_null = _rings(features.geometries, origins, builder)
    parts = records.build_polygons(rings, origins)
    has_box = records.rows_with_a_box(parts, count)
    builder.skip(TOO_FEW_POINTS, sum(len(rows) for rows, _ in rings) - has_box.sum())
    if any(features.coordinate_systems.values):
        columns[CRS_KEY] = _crs_column(features.coordinate_systems, columns)
    if not has_box.all():
        # A feature that has no geometry and only names an image declares an image without boxes.
        declares_image = is_null & _name_only_an_image(columns, role_columns, count)
        loses_data = is_null & (~declares_image | _have_other_data(columns, features.has_bbox))
        builder.skip("null", int(loses_data.sum()))
        is_kept = has_box | declares_image
        kept, new_rows = np.flatnonzero(is_kept), np.cumsum(is_kept) - 1
        parts = [(new_rows[rows], boxes) for rows, boxes in parts]
        columns = {name: take_rows(column, kept) for name, column in columns.items()}
        origins = origins[kept]
    table = replace(records.build_table(parts, columns, origins), unit=Unit.UNSTATED)
    # A layer is one map, so no unused field is suspected of naming the image.
    return builder.table(rest, with_undecided_roles(table, options, False, ["label", "score"]))


def _crs_column(systems: Coded, columns: Columns) -> Coded:
    """Each feature's coordinate system. If it has none, its property named `crs` is used."""
    systems = systems.map_values(lambda crs: _crs_name(crs) if crs else UNSET)
    if CRS_KEY in columns and UNSET in systems.values:
        return choose(is_given(systems), systems, as_coded(columns[CRS_KEY]))
    return systems


def _crs_name(crs: Any) -> Any:
    """The name in GeoJSON's named CRS object. Any other value is returned unchanged."""
    match crs:
        case {"type": "name", "properties": {"name": str(name)}}:
            return name
    return crs


def _name_only_an_image(columns: Columns, roles: Collection[str], count: int) -> Mask:
    """Which features name an image, but no class or score."""
    flags = is_given(columns["image"]) if "image" in columns else np.zeros(count, bool)
    for role in set(roles) - {"image"}:
        flags &= ~is_given(columns[role])
    return flags


def _have_other_data(columns: Columns, has_bbox: Mask | None) -> Mask:
    """Which features have a bbox, or a property that does not just describe their image."""
    about_images = ("id", *records.IMAGE_ONLY_KEYS)
    flags = [is_given(column) for name, column in columns.items() if name not in about_images]
    return np.asarray(np.logical_or.reduce(flags if has_bbox is None else [*flags, has_bbox]))


def _rings(
    geometries: Column | Sequence[Geometry | None], origins: Origins, builder: TableBuilder
) -> tuple[NumberLists, Mask]:
    """The x, y coordinates of each outline, and which features have no geometry at all."""
    if isinstance(geometries, np.ndarray | Coded):
        rings = records.parse_number_lists(geometries, "a ring", "numbers", origins, True)
        return rings, ~is_given(geometries)
    flat_rings: list[list[float] | None] = []
    for number, geometry in enumerate(geometries, 1):
        ring = geometry and _outer_ring(geometry, builder, number)
        if ring and min(map(len, ring)) < 2:
            raise records.corner_count_error(builder.place(number), len(ring))
        flat_rings.append([value for point in ring for value in point[:2]] if ring else None)
    rings = records.parse_number_lists(Coded.each(flat_rings), "a ring", "numbers", origins)
    return rings, np.array([geometry is None for geometry in geometries], bool)


def _outer_ring(geometry: Geometry, builder: TableBuilder, number: int) -> _Ring | None:
    """The outline of a single polygon or a single closed line. Any other geometry is skipped."""
    while len(geometry.geometries) == 1:
        (geometry,) = geometry.geometries
    if geometry.type not in OUTLINE_TYPES:
        builder.skip(geometry.type)
        return None
    parts = geometry.coordinates if geometry.type.startswith("Multi") else [geometry.coordinates]
    if is_line := geometry.type.endswith("LineString"):
        pieces = [[line] for line in convert_value(parts, list[_Ring], builder.place(number))]
    elif geometry.type == "GeometryCollection":
        pieces = []
    else:
        pieces = convert_value(parts, list[list[_Ring]], builder.place(number))
    if len(pieces) != 1 or not pieces[0]:
        longitudes = {point[0] for piece in pieces for ring in piece for point in ring if point}
        if {-180, 180} <= longitudes:
            raise ObbError(
                f"{builder.place(number)}: this shape is split in two at the antimeridian "
                "(longitude 180). Join the two parts, and export the layer in a projected "
                "coordinate system, such as its UTM zone."
            )
        builder.skip(f"{geometry.type} that is not one piece")
        return None
    ring, *holes = pieces[0]
    if not ring or (is_line and (len(ring) < 4 or ring[0] != ring[-1])):
        builder.skip(f"{geometry.type} that is not closed")
        return None
    builder.skip("hole", len(holes))
    return ring


def make_anticlockwise(rows: Indices, boxes: Boxes) -> Boxes:
    """Order the corners anticlockwise with y up, as RFC 7946 asks. The first corner stays first."""
    points = boxes.numbers.reshape(len(boxes), boxes.width // 2, 2)
    backwards = np.roll(points[:, ::-1], 1, axis=1).reshape(boxes.numbers.shape)
    is_clockwise = signed_areas(to_float64(boxes.numbers)) < 0
    return boxes.with_numbers(np.where(is_clockwise[:, None], backwards, boxes.numbers))
