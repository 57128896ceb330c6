"""Refusing to combine boxes whose coordinates differ in kind, and so could never meet."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from obbtool.core.angles import FULL_TURN
from obbtool.core.crs import crs_key, systems_by_row
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, worded
from obbtool.core.images import ask_for_sizes
from obbtool.core.spaces import MAX_DEGREES, Space, spaces_in
from obbtool.core.units import TOO_FAR_FOR_NORMALISED, Unit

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
