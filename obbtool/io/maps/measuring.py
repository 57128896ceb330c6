"""Boxes' sizes and directions on the ground, whatever their map does to those."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from obbtool.core.angles import in_range
from obbtool.core.arrays import Floats
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import Boxes
from obbtool.core.coordinates import CRS84, PixelRule, Space, is_on_a_map
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, warn
from obbtool.core.units import Unit
from obbtool.io.maps.placing import by_system
from obbtool.io.maps.systems import moved, system


class Units(NamedTuple):
    size: str
    angle: str
    """Completes "angles are measured"."""


IN_AN_IMAGE = Units("px", "clockwise from the x axis")
ON_THE_GROUND = Units("m", "clockwise from true north")
ON_A_PLAIN_MAP = Units("map units", "from the x axis towards the y axis")


def in_true_shape(table: Detections, is_strict: bool = False) -> tuple[BoxColumn, Units]:
    """The boxes for measuring. On a known map each has axes of its own: metres north, then east.

    Unless it `is_strict`, a map that cannot be read gives its own units, with a warning.
    """
    if not is_on_a_map(table):
        return table.geometry, IN_AN_IMAGE
    parts = []
    try:
        for crs, rows in by_system(table):
            if (known := _known_system(Space(table[rows], crs))) is None:
                return table.geometry, ON_A_PLAIN_MAP
            each = table.geometry[rows].by_kind()
            parts += [(rows[some], _on_the_ground(boxes, known)) for some, boxes in each]
    except ObbError as error:
        if is_strict:
            raise
        warn(f"sizes are in the map's own units, and not in metres: {error}")
        return table.geometry, ON_A_PLAIN_MAP
    return BoxColumn.of_parts(parts), ON_THE_GROUND


def _known_system(space: Space) -> Any:
    """Tools put their default system on any numbers, so the boxes have to fit it."""
    if space.table.geometry.is_3d or not (crs := space.crs):
        return None
    fits = space.unit is Unit.DEGREES if system(crs).is_geographic else system(crs).is_projected
    return crs if fits else None


def _on_the_ground(boxes: Boxes, crs: Any) -> Boxes:
    corners = boxes.astype(np.float64).as_corners()
    degrees = moved(corners.numbers.reshape(len(boxes), -1, 2), crs, CRS84)
    starts = np.broadcast_to(degrees[:, :1], degrees.shape)
    ends = (own[..., axis].ravel() for own in (starts, degrees) for axis in (0, 1))
    bearings, _, metres = system(CRS84).get_geod().inv(*ends)
    if not np.isfinite(metres).all():
        raise ObbError("some boxes lie outside their coordinate system. Check that it is theirs.")
    points = metres * np.exp(1j * np.radians(bearings))
    return corners.with_numbers(points.view(np.float64).reshape(corners.numbers.shape))


def long_side_first(shapes: BoxColumn) -> Floats:
    """The minimum-area rectangles, with the long side as the width."""
    return np.asarray(in_range(shapes.measure(Boxes.rectangles), "le90"))


def with_measures(table: Detections) -> Detections:
    """Add `length`, `width`, `area` and `heading`: the long side's, clockwise from north or up."""
    shapes, units = in_true_shape(table, is_strict=True)
    if units is not ON_THE_GROUND and not table.geometry.is_3d:
        PixelRule("measuring").check(table)
    _, _, length, width, angles = long_side_first(shapes).T
    if units is not ON_THE_GROUND:
        is_y_up = units is ON_A_PLAIN_MAP or table.geometry.is_3d
        angles = math.pi / 2 - angles if is_y_up else angles + math.pi / 2
    # Rounded first, so that due north is never 179.99999.
    headings = np.degrees(angles).round(6) % 180
    measures = {
        "length": length,
        "width": width,
        "area": shapes.measure(Boxes.area),
        "heading": headings,
    }
    if replaced := sorted(measures.keys() & table.extra_columns.keys()):
        warn(f"the measures take the place of the input's own {', '.join(replaced)}.")
    columns = {key: own.astype(object) for key, own in measures.items()}
    return replace(table, extra_columns={**table.extra_columns, **columns})
