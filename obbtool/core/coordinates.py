"""Coordinate systems and units, and checks that boxes which are used together share them.

A `CoordinateSpace` is a set of boxes with one coordinate system or unit. The `check_` functions
refuse to combine spaces that differ, such as pixels and UTM metres, because their boxes could never
overlap. A `NeedsPixels` refuses other units where a computation has a length in pixels built in.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import FULL_TURN, footprint_advice
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, cli_or_python, option, quote, warn
from obbtool.core.images import CRS_KEY, image_size_advice
from obbtool.core.units import (
    TOO_FAR_FOR_NORMALISED,
    TOO_SMALL_FOR_PIXELS,
    Unit,
    box_sizes,
    max_coordinates,
    suspected_normalised,
)

CRS84 = "OGC:CRS84"
"""Longitude and latitude, which is GeoJSON's default coordinate system."""

_EPSG_CODE = re.compile(
    r"""^(\d+)$
    | EPSG(?:[:/][\d.]*)?[:/ ]\ ?(\d+)$  # Also as a URN or a URL, which may hold a version.
    | "EPSG",\ ?"?(\d+)"?\]\]$           # In WKT, the last code is that of the whole system.
    """,
    re.IGNORECASE | re.VERBOSE,
)
_WGS84 = re.compile(r"CRS:?84$|^WGS ?84$", re.IGNORECASE)
_GEOGRAPHIC = re.compile(r"^4\d\d\d$|CRS:?(27|83|84h)$|^GEOGC|proj=longlat", re.IGNORECASE)


def crs_key(crs: Any) -> str:
    """Normalise the name of a coordinate system, to its EPSG code if the name contains one.

    CRS84 becomes EPSG:4326, because GeoJSON puts the longitude first under either name.

    >>> crs_key("urn:ogc:def:crs:EPSG::32632"), crs_key("OGC:CRS84"), crs_key("local")
    ('32632', '4326', 'local')
    """
    match crs:
        case (
            {"type": "name", "properties": {"name": name}}
            | {"type": "EPSG", "properties": {"code": name}}
            | {"id": {"authority": "EPSG", "code": name}}
        ):
            return crs_key(name)
    text = crs.strip() if isinstance(crs, str) else msgspec.json.encode(crs).decode()
    if code := _EPSG_CODE.search(text):
        return code[code.lastindex or 0]
    return "4326" if _WGS84.search(text) else text


def _may_be_geographic(crs: Any) -> bool:
    """Whether the name suggests longitude and latitude.

    A few EPSG codes from 4000 to 4999 are projected systems, so the boxes must be checked too.
    """
    return bool(_GEOGRAPHIC.search(crs_key(crs)))


def _utm_zone(longitude: float, latitude: float) -> str:
    """Return the UTM system that contains a point.

    >>> _utm_zone(9.2, 48.8), _utm_zone(-70.7, -33.4)
    ('EPSG:32632', 'EPSG:32719')
    """
    return f"EPSG:{(32601 if latitude >= 0 else 32701) + int((longitude + 180) % 360 // 6)}"


def systems_by_row(table: Detections) -> tuple[list[Any], Indices | None]:
    """Return a table's distinct coordinate systems, and each row's index into that list.

    None in the list stands for boxes without a system. The indices are None if the list has only
    one entry.
    """
    by_image, column = table.image_table.crs, table.extra_columns.get(CRS_KEY)
    if column is None and not by_image:
        return [None], None
    # The system is a column if the records of one image disagree about it.
    given = list(map(by_image.get, table.images.table)) if column is None else column.tolist()
    spellings = list(map(repr, given))
    systems: dict[str | None, Any] = {}
    codes: dict[str, int] = {}
    for spelling, crs in dict(zip(spellings, given, strict=True)).items():
        key = crs_key(crs) if crs and crs is not UNSET else None
        systems.setdefault(key, crs if key else None)
        codes[spelling] = list(systems).index(key)
    rows = np.fromiter(map(codes.__getitem__, spellings), np.int64, len(spellings))
    if len(systems) > 1:
        used, rows = np.unique(
            rows[table.images.codes] if column is None else rows, return_inverse=True
        )
        systems = dict(list(systems.items())[code] for code in used)
    return list(systems.values()) or [None], rows if len(systems) > 1 else None


MAX_DEGREES = 360
_SAMPLE_SIZE = 256
_UNIT_DESCRIPTIONS = {Unit.DEGREES: "degrees of longitude and latitude", Unit.METRES: "metres"}


class CoordinateSpace(msgspec.Struct, frozen=True, eq=False, dict=True):
    """One or more boxes that share a coordinate system or, if they have none, a unit."""

    table: Detections
    crs: Any = None
    looks_normalised: bool = False
    """For a table whose unit is uncertain: whether these boxes are implausible as pixels."""

    @cached_property
    def unit(self) -> Unit:
        """Pixels, normalised, metres or degrees. Other map units, such as feet, count as metres."""
        if self.crs:
            is_geographic = _may_be_geographic(self.crs)
            if is_geographic or 0 < self.box_size < TOO_SMALL_FOR_PIXELS:
                if np.abs(self.extent).max() <= MAX_DEGREES:
                    return Unit.DEGREES
                if is_geographic:  # Tools write their default system even on pixel coordinates.
                    return Unit.PIXELS
            return Unit.METRES
        if self.table.unit.is_uncertain:
            return Unit.NORMALISED if self.looks_normalised else Unit.PIXELS
        return self.table.unit

    @property
    def description(self) -> str:
        """Text for messages, which completes the sentence "the coordinates are ..."."""
        unit = _UNIT_DESCRIPTIONS.get(self.unit, self.unit.value)
        if not self.crs:
            return unit
        return f"in {quote(self.crs)}" + (f" ({unit})" if self.unit is Unit.DEGREES else "")

    @property
    def place(self) -> str:
        return self.table.origins.locate(0)

    @cached_property
    def box_size(self) -> float:
        """The median of the boxes' longer sides."""
        return float(np.median(box_sizes(self._sample.bounds())))

    @cached_property
    def max_coordinate(self) -> float:
        """The median of each box's largest coordinate or side."""
        return float(np.median(max_coordinates(self._sample)))

    @cached_property
    def extent(self) -> Floats:
        """The bounds of all the boxes, as [[min x, min y], [max x, max y]]."""
        bounds = self.table.geometry.bounds()
        return np.array([bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)])

    @property
    def is_on_a_map(self) -> bool:
        has_map_unit = self.unit in (Unit.DEGREES, Unit.METRES) and not self.table.geometry.is_3d
        return bool(self.crs) or has_map_unit

    def _utm_options(self, row: int = 0) -> str:
        """Return the options that move boxes in degrees into the UTM zone of the box in `row`."""
        crs_option = "" if self.crs else f"{option('crs', 'EPSG:4326')} and "
        corner = self.table.geometry[row : row + 1].bounds()[0, :2]
        return crs_option + option("to_crs", _utm_zone(*corner))

    def check_antimeridian(self) -> None:
        """Refuse a box in degrees that crosses longitude 180: it would span the whole globe."""
        if self.unit is not Unit.DEGREES:
            return
        bounds = self.table.geometry.bounds()
        if (crosses := (bounds[:, 0] < -90) & (bounds[:, 2] > 90)).any():
            row = int(crosses.argmax())
            raise ObbError(
                f"{self.table.origins.locate(row)}: this box crosses the antimeridian, where "
                "longitudes jump from 180 to -180. To convert the boxes to a coordinate system "
                f"without that jump, pass {self._utm_options(row)}."
            )

    @property
    def _sample(self) -> BoxColumn:
        return self.table.geometry[:: len(self.table) // _SAMPLE_SIZE + 1]


def coordinate_spaces(table: Detections) -> list[CoordinateSpace]:
    """Split a table's boxes by coordinate system and unit.

    Most tables have one space, and an empty table has none. There are several if different kinds of
    input were concatenated.
    """
    if not len(table):
        return []
    systems, codes = systems_by_row(table)
    spaces = []
    for code, crs in enumerate(systems):
        part, rows = table if codes is None else table[codes == code], None
        if crs is None and table.unit.is_uncertain:
            rows = suspected_normalised(part.geometry, [part.origins.places, part.images])
        if rows is None:
            spaces.append(CoordinateSpace(part, crs))
        else:
            spaces.append(CoordinateSpace(part[rows], looks_normalised=True))
            spaces += [] if rows.all() else [CoordinateSpace(part[~rows])]
    return spaces


def is_on_a_map(table: Detections) -> bool:
    """Whether any of the boxes have map coordinates."""
    return any(space.is_on_a_map for space in coordinate_spaces(table))


_NamedSpace = tuple[CoordinateSpace, str | None]
"""A space and its name in messages. If that is None, the place of its first box is used."""


def coordinate_systems(detections: Detections) -> list[Any]:
    """Return the distinct coordinate systems of the boxes that have one."""
    return list(filter(None, systems_by_row(detections)[0])) if len(detections) else []


def _scaling_advice(unit: Unit) -> str:
    """Return the remedy for boxes that are, or look, normalised where pixels are needed."""
    pixels = f" If they are pixels, pass {option('unit', 'pixels')}."
    if unit.is_normalised:
        return image_size_advice() + (pixels if unit.is_uncertain else "")
    declare = f"If they are normalised, pass {option('unit', 'normalised')}."
    arrays = cli_or_python(
        command_line="",
        python=" For arrays, you can also multiply the coordinates by the image size yourself.",
    )
    return f"{declare} {image_size_advice()}{pixels}{arrays if unit is Unit.AS_GIVEN else ''}"


def check_same_space(a: Detections, b: Detections, names: tuple[str, str]) -> None:
    """Refuse to compare two tables whose coordinate systems or units differ."""
    _refuse_conflicts(spaces := _named_spaces(a, b, names))
    for space, _ in spaces:
        space.check_antimeridian()


def check_same_crs(a: Detections, b: Detections, names: tuple[str, str]) -> None:
    """Refuse to compare two tables that name different coordinate systems.

    Units are not checked, because a badly trained model can output any numbers.
    """
    if coordinate_systems(a) and coordinate_systems(b):
        _refuse_conflicts((space, name) for space, name in _named_spaces(a, b, names) if space.crs)


def check_antimeridian(table: Detections) -> None:
    """Refuse boxes in degrees that cross longitude 180, before comparing or converting them."""
    for space in coordinate_spaces(table):
        space.check_antimeridian()


def check_one_space(table: Detections) -> None:
    """Refuse a table that mixes coordinate systems or units."""
    _refuse_conflicts((space, None) for space in coordinate_spaces(table))


def check_one_space_per_image(table: Detections) -> None:
    """Refuse a table that mixes coordinate systems or units within one image."""
    if len(spaces := coordinate_spaces(table)) > 1:
        images = [set(space.table.images.as_text().used()) for space in spaces]
        for a, b in combinations(range(len(spaces)), 2):
            if not images[a].isdisjoint(images[b]):
                _refuse_conflicts([(spaces[a], None), (spaces[b], None)])


def check_can_concatenate(inputs: Sequence[Detections]) -> None:
    """Refuse to concatenate tables whose units differ, unless they name their systems.

    Without a named system, their boxes could not be told apart afterwards.
    """
    if len(inputs) > 1:
        unnamed = [space for table in inputs for space in coordinate_spaces(table) if not space.crs]
        unnamed.sort(key=lambda space: len(space.table))
        largest = {space.unit: space for space in unnamed}
        _refuse_conflicts((space, f"the boxes from {space.place}") for space in largest.values())


def _named_spaces(a: Detections, b: Detections, names: tuple[str, str]) -> list[_NamedSpace]:
    sides = zip(map(coordinate_spaces, (a, b)), names, strict=True)
    return [
        (space, name if len(spaces) == 1 else None) for spaces, name in sides for space in spaces
    ]


def _refuse_conflicts(spaces: Iterable[_NamedSpace]) -> None:
    for (a, a_name), (b, b_name) in combinations(spaces, 2):
        if _are_incompatible(a, b):
            raise ObbError(
                f"the coordinates of {a_name or f'the boxes from {a.place}'} are {a.description}, "
                f"but those of {b_name or f'the boxes from {b.place}'} are {b.description}. "
                f"{_conflict_advice(a, b, are_mixed=not (a_name and b_name))}"
            )


def _are_incompatible(a: CoordinateSpace, b: CoordinateSpace) -> bool:
    if a.crs and b.crs:
        return crs_key(a.crs) != crs_key(b.crs)
    if a.unit is b.unit and not (a.crs or b.crs):
        return False
    if not (a.box_size and b.box_size):  # Boxes of size 0 give no evidence of their unit.
        return False
    for one, other in (a, b), (b, a):
        if one.unit is Unit.NORMALISED:
            is_certain = not (one.table.unit.is_uncertain or other.table.unit.is_uncertain)
            is_far = other.max_coordinate > TOO_FAR_FOR_NORMALISED
            return is_certain or is_far or _are_far_apart(one, other, 1)
    for one, other in (a, b), (b, a):
        if one.unit is Unit.DEGREES and other.unit is not Unit.DEGREES:
            is_alike = (
                other.box_size < max(1, 10 * one.box_size) and other.max_coordinate <= MAX_DEGREES
            )
            return not is_alike or _are_far_apart(one, other, 1)
    # Records often hold map coordinates without naming the system. If so, the two are close.
    return _are_far_apart(a, b, max(10_000, 0.05 * max(a.max_coordinate, b.max_coordinate)))


def _are_far_apart(a: CoordinateSpace, b: CoordinateSpace, distance: float) -> bool:
    """Whether either space is on a map, and the gap between their extents exceeds `distance`."""
    if not (a.is_on_a_map or b.is_on_a_map):
        return False
    return bool(np.max([a.extent[0] - b.extent[1], b.extent[0] - a.extent[1]]) > distance)


def _conflict_advice(a: CoordinateSpace, b: CoordinateSpace, are_mixed: bool) -> str:
    if a.is_on_a_map and b.is_on_a_map:
        return (
            "Boxes in different coordinate systems cannot be compared. "
            f"{_reprojection_advice(a, b)}"
        )
    if not (a.is_on_a_map or b.is_on_a_map):
        split = (
            "Put the normalised boxes and the other boxes in separate files, and pass each file "
            "as an input. "
        )
        unit = (a if a.unit is Unit.NORMALISED else b).table.unit
        if are_mixed:
            return (
                f"{split}{image_size_advice()} If all coordinates are pixels, pass "
                f"{option('unit', 'pixels')}."
            )
        return _scaling_advice(unit)
    on_map = a if a.is_on_a_map else b
    return (
        f"{_reprojection_advice(on_map)} For the boxes in pixels, also pass {option('images')} "
        "with the folder of georeferenced images."
    )


def _reprojection_advice(*spaces: CoordinateSpace) -> str:
    """Return the remedy for different systems. A system in metres is preferred as the target."""
    codes = [crs_key(space.crs) for space in spaces if space.crs and space.unit is not Unit.DEGREES]
    is_unknown = any(not space.crs and space.unit is Unit.METRES for space in spaces)
    fallback = "EPSG:CODE" if is_unknown else "EPSG:4326"
    target = option(
        "to_crs", next((f"EPSG:{code}" for code in codes if code.isdecimal()), fallback)
    )
    if all(space.crs for space in spaces):
        return f"To convert all boxes to one coordinate system, pass {target}."
    crs_option = option("crs", fallback)
    return (
        "Some map coordinates do not state their coordinate system, so give it with "
        f"{crs_option}. To convert all boxes to one system, also pass {target}."
    )


def degrees_warning(table: Detections, side: str) -> str | None:
    """Return a warning if many angles exceed a full turn, which suggests that they are degrees.

    It is not an error, because an array may hold any angle.
    """
    angles = [boxes.angles for _, boxes in table.geometry.by_kind() if boxes.angles is not None]
    if angles and len(table) and np.mean(np.abs(np.concatenate(angles)) > FULL_TURN) > 0.25:
        return (
            f"many angles of {side} are too large for radians, but are read as radians. If "
            "they are degrees, convert them with numpy.radians."
        )
    return None


def to_pixels_advice() -> str:
    """Return the remedy for boxes on a map where pixels are needed."""
    return (
        f"To convert them to pixels, pass {option('to_crs', 'pixel')}, and {option('images')} "
        "with the folder of georeferenced images."
    )


class NeedsPixels(NamedTuple):
    """A computation that has a length in pixels built in, and so is wrong in other units."""

    subject: str
    """For messages. It is the subject of the sentence "... needs pixels"."""
    remedy_on_a_map: str | None = None
    """The remedy for boxes on a map in metres. If None, such boxes are accepted."""

    def error_message(self, table: Detections) -> str | None:
        """Return an error message if the computation is wrong for these boxes, or else None."""
        if len(table) and table.geometry.is_3d:
            return (
                f"{self.subject} works only with 2D boxes in images, but the boxes at "
                f"{table.origins.locate(0)} are 3D. {footprint_advice()}"
            )
        for space in coordinate_spaces(table):
            if remedy := self._remedy(space):
                return (
                    f"{self.subject} needs pixels, but the coordinates at {space.place} are "
                    f"{space.description}. {remedy}"
                )
        return None

    def check(self, table: Detections) -> None:
        if message := self.error_message(table):
            raise ObbError(message)

    def should_skip(self, table: Detections) -> bool:
        """Whether to skip the computation because the boxes are in metres. If so, also warn."""
        if is_skipped := any(space.unit is Unit.METRES for space in coordinate_spaces(table)):
            warn(f"{self.subject} is skipped, because these boxes are in metres and not in pixels.")
        return is_skipped

    def _remedy(self, space: CoordinateSpace) -> str | None:
        if space.unit is Unit.NORMALISED:
            return _scaling_advice(space.table.unit)
        if space.unit is Unit.DEGREES:
            return self.remedy_on_a_map or (
                "Coordinates in metres are also accepted. To convert to metres, pass "
                f"{space._utm_options()}."
            )
        return self.remedy_on_a_map if space.crs and space.unit is Unit.METRES else None
