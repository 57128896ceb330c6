"""Refusing to combine boxes whose coordinates differ in kind, and so could never meet."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.angles import FULL_TURN
from obbtool.core.arrays import Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import ask_for_footprints
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, quoted, warn, worded
from obbtool.core.images import CRS_KEY, ask_for_sizes
from obbtool.core.units import (
    TOO_FAR_FOR_NORMALISED,
    TOO_SMALL_FOR_PIXELS,
    Unit,
    box_sizes,
    max_coordinates,
    suspected_normalised,
)

# JOINED from core.crs: The names of coordinate systems, which tools spell in many ways, and each
# box's system.


CRS84 = "OGC:CRS84"
"""Longitude and latitude: the system of GeoJSON that names none."""

_EPSG_CODE = re.compile(
    r"""^(\d+)$
    | EPSG(?:[:/][\d.]*)?[:/ ]\ ?(\d+)$  # Also as a URN or a URL, which may hold a version.
    | "EPSG",\ ?"?(\d+)"?\]\]$           # WKT ends with the code of the whole.
    """,
    re.IGNORECASE | re.VERBOSE,
)
_WGS84 = re.compile(r"CRS:?84$|^WGS ?84$", re.IGNORECASE)
_GEOGRAPHIC = re.compile(r"^4\d\d\d$|CRS:?(27|83|84h)$|^GEOGC|proj=longlat", re.IGNORECASE)


def crs_key(crs: Any) -> str:
    """One spelling for each system: its EPSG code, if it shows one.

    CRS84 is EPSG:4326, since GeoJSON puts the longitude first under either name.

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
    if found := _EPSG_CODE.search(text):
        return found[found.lastindex or 0]
    return "4326" if _WGS84.search(text) else text


def may_be_geographic(crs: Any) -> bool:
    """By its name alone. A few EPSG codes from 4000 to 4999 are projected, as the boxes show."""
    return bool(_GEOGRAPHIC.search(crs_key(crs)))


def utm_zone(longitude: float, latitude: float) -> str:
    """The system in metres for a place.

    >>> utm_zone(9.2, 48.8), utm_zone(-70.7, -33.4)
    ('EPSG:32632', 'EPSG:32719')
    """
    return f"EPSG:{(32601 if latitude >= 0 else 32701) + int((longitude + 180) % 360 // 6)}"


def systems_by_row(table: Detections) -> tuple[list[Any], Indices | None]:
    """The boxes' different systems, with None for none, and each row's index among several."""
    known, column = table.image_table.crs, table.extra_columns.get(CRS_KEY)
    if column is None and not known:
        return [None], None
    # Records that disagree within an image keep the key as a column.
    given = list(map(known.get, table.images.table)) if column is None else column.tolist()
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


# JOINED from core.spaces: A table's boxes, grouped by what their coordinates are: by system, and
# else by its unit.


MAX_DEGREES = 360
_SAMPLE = 256
_DESCRIPTIONS = {Unit.DEGREES: "degrees of longitude and latitude", Unit.METRES: "metres"}


@dataclass(frozen=True, eq=False)
class Space:
    """One or more boxes whose coordinates are of one kind, and the system that they name."""

    table: Detections
    crs: Any = None
    looks_normalised: bool = False
    """For a table whose unit is in doubt: whether these boxes would be absurd as pixels."""

    @cached_property
    def unit(self) -> Unit:
        """Pixels, normalised, metres or degrees. Feet, or any other map's unit, count as metres."""
        if self.crs:
            is_geographic = may_be_geographic(self.crs)
            if is_geographic or 0 < self.box_size < TOO_SMALL_FOR_PIXELS:
                if np.abs(self.extent).max() <= MAX_DEGREES:
                    return Unit.DEGREES
                if is_geographic:  # Tools put their default system on any numbers.
                    return Unit.PIXELS
            return Unit.METRES
        if self.table.unit.is_in_doubt:
            return Unit.NORMALISED if self.looks_normalised else Unit.PIXELS
        return self.table.unit

    @property
    def description(self) -> str:
        """Completes "the coordinates are"."""
        unit = _DESCRIPTIONS.get(self.unit, self.unit.value)
        if not self.crs:
            return unit
        return f"in {quoted(self.crs)}" + (f" ({unit})" if self.unit is Unit.DEGREES else "")

    @property
    def place(self) -> str:
        return self.table.origins.locate(0)

    @cached_property
    def box_size(self) -> float:
        """How wide or high a typical box is."""
        return float(np.median(box_sizes(self._sample.bounds())))

    @cached_property
    def max_coordinate(self) -> float:
        """A typical box's largest coordinate or side."""
        return float(np.median(max_coordinates(self._sample)))

    @cached_property
    def extent(self) -> Floats:
        """[2, 2]: the least x and y of any box, and the greatest."""
        bounds = self.table.geometry.bounds()
        return np.array([bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)])

    @property
    def is_on_a_map(self) -> bool:
        is_a_length = self.unit in (Unit.DEGREES, Unit.METRES) and not self.table.geometry.is_3d
        return bool(self.crs) or is_a_length

    def ask_for_metres(self, row: int = 0) -> str:
        """The options that move boxes in degrees into the UTM zone of one of them."""
        stated = "" if self.crs else f"{option('crs', 'EPSG:4326')} and "
        corner = self.table.geometry[row : row + 1].bounds()[0, :2]
        return stated + option("to_crs", utm_zone(*corner))

    def check_antimeridian(self) -> None:
        """In longitude and latitude, a box across it would reach the long way round the globe."""
        if self.unit is not Unit.DEGREES:
            return
        bounds = self.table.geometry.bounds()
        if (crosses := (bounds[:, 0] < -90) & (bounds[:, 2] > 90)).any():
            row = int(crosses.argmax())
            raise ObbError(
                f"{self.table.origins.locate(row)}: this box crosses the antimeridian, where "
                f"longitudes jump from 180 to -180. Pass {self.ask_for_metres(row)}."
            )

    @property
    def _sample(self) -> BoxColumn:
        return self.table.geometry[:: len(self.table) // _SAMPLE + 1]


def spaces_in(table: Detections) -> list[Space]:
    """One for most tables, none without boxes, and several where unlike inputs were joined."""
    if not len(table):
        return []
    systems, codes = systems_by_row(table)
    spaces = []
    for code, crs in enumerate(systems):
        part, rows = table if codes is None else table[codes == code], None
        if crs is None and table.unit.is_in_doubt:
            rows = suspected_normalised(part.geometry, [part.origins.places, part.images])
        if rows is None:
            spaces.append(Space(part, crs))
        else:
            spaces.append(Space(part[rows], looks_normalised=True))
            spaces += [] if rows.all() else [Space(part[~rows])]
    return spaces


def is_on_a_map(table: Detections) -> bool:
    """Whether any of the boxes are."""
    return any(space.is_on_a_map for space in spaces_in(table))


# JOINED from core.coordinates: Refusing to combine boxes whose coordinates differ in kind, and so
# could never meet.


_Named = tuple[Space, str | None]
"""A space and what to call it. Without a name, it is called by the place of its first box."""


def coordinate_systems(detections: Detections) -> list[Any]:
    """The different systems that the boxes name."""
    return list(filter(None, systems_by_row(detections)[0])) if len(detections) else []


def ask_to_scale(unit: Unit) -> str:
    """The remedy for boxes that are, or look, normalised where pixels are needed."""
    pixels = f" If they are pixels, pass {option('unit', 'pixels')}."
    if unit.is_normalised:
        return ask_for_sizes() + (pixels if unit.is_in_doubt else "")
    declare = f"If they are normalised, say so with {option('unit', 'normalised')}."
    arrays = worded(command_line="", python=" Multiply arrays by their image's size if you can.")
    return f"{declare} {ask_for_sizes()}{pixels}{arrays if unit is Unit.AS_GIVEN else ''}"


def check_same_space(a: Detections, b: Detections, names: tuple[str, str]) -> None:
    """For two tables that are to be compared."""
    _refuse_conflicts(spaces := _of_sides(a, b, names))
    for space, _ in spaces:
        space.check_antimeridian()


def check_same_crs(a: Detections, b: Detections, names: tuple[str, str]) -> None:
    """The same, but only for systems that are named, since a bad model can give any numbers."""
    if coordinate_systems(a) and coordinate_systems(b):
        _refuse_conflicts((own, name) for own, name in _of_sides(a, b, names) if own.crs)


def check_antimeridian(table: Detections) -> None:
    """For boxes that are to be compared with each other, or to be given another shape."""
    for space in spaces_in(table):
        space.check_antimeridian()


def check_one_space(table: Detections) -> None:
    """For boxes that may all meet each other."""
    _refuse_conflicts((space, None) for space in spaces_in(table))


def check_one_space_per_image(table: Detections) -> None:
    """For boxes that meet only within an image, so that each may have a system of its own."""
    if len(spaces := spaces_in(table)) > 1:
        images = [set(space.table.images.as_text().used()) for space in spaces]
        for a, b in combinations(range(len(spaces)), 2):
            if not images[a].isdisjoint(images[b]):
                _refuse_conflicts([(spaces[a], None), (spaces[b], None)])


def check_can_be_joined(inputs: Sequence[Detections]) -> None:
    """Before tables become one, in which only a named system would still tell them apart."""
    if len(inputs) > 1:
        unnamed = (space for table in inputs for space in spaces_in(table) if not space.crs)
        largest = {own.unit: own for own in sorted(unnamed, key=lambda own: len(own.table))}
        _refuse_conflicts((own, f"the boxes from {own.place}") for own in largest.values())


def _of_sides(a: Detections, b: Detections, names: tuple[str, str]) -> list[_Named]:
    sides = zip(map(spaces_in, (a, b)), names, strict=True)
    return [(own, name if len(spaces) == 1 else None) for spaces, name in sides for own in spaces]


def _refuse_conflicts(spaces: Iterable[_Named]) -> None:
    for (a, a_name), (b, b_name) in combinations(spaces, 2):
        if _conflict(a, b):
            raise ObbError(
                f"the coordinates of {a_name or f'the boxes from {a.place}'} are {a.description}, "
                f"but those of {b_name or f'the boxes from {b.place}'} are {b.description}. "
                f"{_remedy(a, b, are_mixed=not (a_name and b_name))}"
            )


def _conflict(a: Space, b: Space) -> bool:
    if a.crs and b.crs:
        return crs_key(a.crs) != crs_key(b.crs)
    if a.unit is b.unit and not (a.crs or b.crs):
        return False
    if not (a.box_size and b.box_size):  # Collapsed boxes show nothing.
        return False
    for one, other in (a, b), (b, a):
        if one.unit is Unit.NORMALISED:
            is_certain = not (one.table.unit.is_in_doubt or other.table.unit.is_in_doubt)
            is_far = other.max_coordinate > TOO_FAR_FOR_NORMALISED
            return is_certain or is_far or _lie_apart(one, other, 1)
    for one, other in (a, b), (b, a):
        if one.unit is Unit.DEGREES and other.unit is not Unit.DEGREES:
            is_alike = (
                other.box_size < max(1, 10 * one.box_size) and other.max_coordinate <= MAX_DEGREES
            )
            return not is_alike or _lie_apart(one, other, 1)
    # Records may well hold a map's coordinates without naming its system. Then they lie near it.
    return _lie_apart(a, b, max(10_000, 0.05 * max(a.max_coordinate, b.max_coordinate)))


def _lie_apart(a: Space, b: Space, distance: float) -> bool:
    """Whether either is on a map, and this much lies between all its boxes and the other's."""
    if not (a.is_on_a_map or b.is_on_a_map):
        return False
    return bool(np.max([a.extent[0] - b.extent[1], b.extent[0] - a.extent[1]]) > distance)


def _remedy(a: Space, b: Space, are_mixed: bool) -> str:
    if a.is_on_a_map and b.is_on_a_map:
        return f"Boxes in different coordinate systems never meet. {_ask_to_reproject(a, b)}"
    if not (a.is_on_a_map or b.is_on_a_map):
        split = "Put the two kinds in files of their own, and name each file. "
        unit = (a if a.unit is Unit.NORMALISED else b).table.unit
        if are_mixed:
            return f"{split}{ask_for_sizes()} If all are pixels, pass {option('unit', 'pixels')}."
        return ask_to_scale(unit)
    on_map = a if a.is_on_a_map else b
    return (
        f"{_ask_to_reproject(on_map)[:-1]}, and {option('images')} with the georeferenced scenes."
    )


def _ask_to_reproject(*spaces: Space) -> str:
    """Into a system in metres, if one is named."""
    codes = [crs_key(own.crs) for own in spaces if own.crs and own.unit is not Unit.DEGREES]
    is_unknown = any(not own.crs and own.unit is Unit.METRES for own in spaces)
    fallback = "EPSG:CODE" if is_unknown else "EPSG:4326"
    target = option("to_crs", next((f"EPSG:{own}" for own in codes if own.isdecimal()), fallback))
    if all(own.crs for own in spaces):
        return f"Move them into one with {target}."
    stated = option("crs", fallback)
    return f"Name the system that is missing with {stated}, and move them into one with {target}."


def doubt_about_degrees(table: Detections, side: str) -> str | None:
    """Arrays may hold any angle, but if many are beyond a full turn, they are likely degrees."""
    angles = [boxes.angles for _, boxes in table.geometry.by_kind() if boxes.angles is not None]
    if angles and len(table) and np.mean(np.abs(np.concatenate(angles)) > FULL_TURN) > 0.25:
        return (
            f"many angles of {side} are too large for radians, which is how they are taken. If "
            "they are degrees, convert them with numpy.radians."
        )
    return None


# JOINED from core.pixel_rules: Rules that count in pixels: refused, or skipped, where the
# coordinates are something else.


def ask_for_pixels() -> str:
    return f"Pass {option('to_crs', 'pixel')}, and {option('images')} with the scenes."


class PixelRule(NamedTuple):
    """Something that has a length in pixels built in."""

    subject: str
    """Begins "... needs pixels"."""
    remedy_on_a_map: str | None = None
    """For a rule that needs an image's own pixels. The others pass on a map in metres."""

    def fault(self, table: Detections) -> str | None:
        """Why the rule means nothing for these boxes, and what to do. None if it does apply."""
        if len(table) and table.geometry.is_3d:
            return (
                f"{self.subject} is for images, and cannot take the 3D boxes at "
                f"{table.origins.locate(0)}. {ask_for_footprints()}"
            )
        for space in spaces_in(table):
            if remedy := self._remedy(space):
                return (
                    f"{self.subject} needs pixels, but the coordinates at {space.place} are "
                    f"{space.description}. {remedy}"
                )
        return None

    def check(self, table: Detections) -> None:
        if fault := self.fault(table):
            raise ObbError(fault)

    def is_skipped_on(self, table: Detections) -> bool:
        """Whether the boxes are in metres, where a length in pixels means nothing. Says so too."""
        if is_skipped := any(space.unit is Unit.METRES for space in spaces_in(table)):
            warn(f"{self.subject} is skipped, because these boxes are in metres and not in pixels.")
        return is_skipped

    def _remedy(self, space: Space) -> str | None:
        if space.unit is Unit.NORMALISED:
            return ask_to_scale(space.table.unit)
        if space.unit is Unit.DEGREES:
            return self.remedy_on_a_map or f"Metres serve too: pass {space.ask_for_metres()}."
        return self.remedy_on_a_map if space.crs and space.unit is Unit.METRES else None
