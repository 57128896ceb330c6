"""Refusing to combine boxes whose coordinates differ in kind, and so could never meet."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from obbtool.boxes.angles import FULL_TURN
from obbtool.detections import Detections
from obbtool.errors import ObbError, quoted
from obbtool.image_table import CRS_KEY, ask_for_sizes
from obbtool.joining.crs import crs_key, systems_by_row
from obbtool.joining.spaces import TOO_FAR_FOR_NORMALISED, Space, Unit, are_fractions, spaces_in

_Named = tuple[Space, str | None]
"""A space and what to call it. Without a name, it is called by the place of its first box."""


def coordinate_systems(detections: Detections) -> list[Any]:
    """The different systems that the boxes name."""
    return list(filter(None, systems_by_row(detections)[0])) if len(detections) else []


def looks_normalised(detections: Detections) -> bool:
    """Whether the coordinates may be fractions of an image's size, if only of 0 and 1."""
    return are_fractions(detections) and not coordinate_systems(detections)


def check_same_space(a: Detections, b: Detections, names: tuple[str, str]) -> None:
    """For two tables that are to be compared."""
    _refuse_conflicts(_of_sides(a, b, names))


def check_same_crs(a: Detections, b: Detections, names: tuple[str, str]) -> None:
    """The same, but only where a system is named, since a bad model can give any numbers."""
    if coordinate_systems(a) or coordinate_systems(b):
        check_same_space(a, b, names)


def check_one_space(table: Detections) -> None:
    """For boxes that may all meet each other."""
    _refuse_conflicts([(space, None) for space in spaces_in(table)])


def check_one_space_per_image(table: Detections) -> None:
    """For boxes that meet only within an image, so that each may have a system of its own."""
    _refuse_conflicts([(space, None) for space in spaces_in(table) if space.crs is None])
    if CRS_KEY in table.extra_columns and (systems := systems_by_row(table)[1]) is not None:
        images = table.images.as_text()
        any_system = np.zeros(len(images.table), np.int64)
        any_system[images.codes] = systems
        disputed = images.codes[systems != any_system[images.codes]]
        check_one_space(table[np.isin(images.codes, disputed)])


def check_can_be_joined(inputs: Sequence[Detections]) -> None:
    """Before tables become one, in which only a named system would still tell them apart."""
    if len(inputs) > 1:
        unnamed = (Space(own) for own in inputs if len(own) and not coordinate_systems(own))
        largest_last = sorted(unnamed, key=lambda space: len(space.table))
        _refuse_conflicts([(own, None) for own in {s.unit: s for s in largest_last}.values()])


def how_to_reproject(crs: str) -> str:
    return f'`geopandas.read_file("old.geojson").to_crs("{crs}").to_file("new.geojson")`'


def _of_sides(a: Detections, b: Detections, names: tuple[str, str]) -> list[_Named]:
    sides = zip(map(spaces_in, (a, b)), names, strict=True)
    return [(own, name if len(spaces) == 1 else None) for spaces, name in sides for own in spaces]


def _refuse_conflicts(spaces: Iterable[_Named]) -> None:
    for (a, a_name), (b, b_name) in combinations(spaces, 2):
        if remedy := _remedy(a, b, a_name is None or b_name is None):
            one, other = (
                name or f"the boxes from {own.table.origins.locate(0)}"
                for own, name in ((a, a_name), (b, b_name))
            )
            raise ObbError(
                f"the coordinates of {one} are {_described(a)}, but those of {other} are "
                f"{_described(b)}. {remedy}"
            )


def _remedy(a: Space, b: Space, on_one_side: bool) -> str | None:
    """What to do about two spaces that cannot be combined. None if they can."""
    if not _conflict(a, b):
        return None
    on_a_map = [own for own in (a, b) if own.is_on_a_map]
    if len(on_a_map) == 2:
        codes = [crs_key(own.crs) for own in (a, b) if own.crs and own.unit is Unit.MAP]
        target = next((f"EPSG:{code}" for code in codes if code.isdecimal()), "EPSG:4326")
        return (
            "Boxes in different coordinate systems never meet. Reproject them into one, for "
            f"example with {how_to_reproject(target)}."
        )
    if on_a_map:
        scale = "Scale the normalised boxes to pixels, and move them"
        return (
            f"{scale if Unit.NORMALISED in (a.unit, b.unit) else 'Move the pixels'} into that "
            "coordinate system with their image's geotransform: "
            "`obbtool.transform(boxes, [[dx, 0, left], [0, -dy, top]])`."
        )
    return ask_for_sizes() + (" Each kind must be an input of its own." if on_one_side else "")


def _conflict(a: Space, b: Space) -> bool:
    if a.crs and b.crs:
        return crs_key(a.crs) != crs_key(b.crs)
    if a.unit is b.unit and not (a.crs or b.crs):
        return False
    if not (a.box_size and b.box_size):  # Collapsed boxes show nothing.
        return False
    for one, other in (a, b), (b, a):
        if one.unit is Unit.NORMALISED:
            return other.reach > TOO_FAR_FOR_NORMALISED or _lie_apart(one, other, 1)
    for one, other in (a, b), (b, a):
        if one.unit is Unit.DEGREES and other.unit is not Unit.DEGREES:
            is_alike = other.box_size < max(1, 10 * one.box_size)
            return bool(other.crs or not is_alike or np.abs(other.extent).max() > 360)
    # Records may well hold a map's coordinates without naming its system. Then they lie near it.
    return _lie_apart(a, b, max(10_000, 0.05 * max(a.reach, b.reach)))


def _lie_apart(a: Space, b: Space, distance: float) -> bool:
    """Whether either is on a map, and this much lies between all its boxes and the other's."""
    if not (a.is_on_a_map or b.is_on_a_map):
        return False
    return bool(np.max([a.extent[0] - b.extent[1], b.extent[0] - a.extent[1]]) > distance)


def _described(space: Space) -> str:
    if not space.crs:
        return space.unit.value
    unit = f" ({space.unit.value})" if space.unit is Unit.DEGREES else ""
    return f"in {quoted(space.crs)}{unit}"


def doubt_about_degrees(table: Detections, side: str) -> str | None:
    """Arrays may hold any angle, but if many are beyond a full turn, they are likely degrees."""
    angles = [boxes.angles for _, boxes in table.geometry.by_kind() if boxes.angles is not None]
    if angles and len(table) and np.mean(np.abs(np.concatenate(angles)) > FULL_TURN) > 0.25:
        return (
            f"many angles of {side} are too large for radians, which is how they are taken. If "
            "they are degrees, convert them with numpy.radians."
        )
    return None
