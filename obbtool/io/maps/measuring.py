"""Measure the sizes and directions of boxes on the ground, free of the map's distortion."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from obbtool.core.arrays import Floats
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import Boxes, to_angle_range
from obbtool.core.coordinates import CRS84, CoordinateSpace, NeedsPixels, is_on_a_map
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, warn
from obbtool.core.units import Unit
from obbtool.io.maps.placing import by_system
from obbtool.io.maps.systems import system, transform_points


class Units(NamedTuple):
    """How a report describes sizes and angles."""

    size: str
    angle: str
    """Completes "angles are measured"."""


IN_AN_IMAGE = Units("px", "clockwise from the x axis")
ON_THE_GROUND = Units("m", "clockwise from true north")
_MAP_UNITS = Units("map units", "from the x axis towards the y axis")


def in_true_shape(table: Detections, raise_errors: bool = False) -> tuple[BoxColumn, Units]:
    """Return the boxes in coordinates that are suitable for measuring, and their units.

    On a map with a known system, each box becomes metres north and east of its first corner. If
    that fails, the map's units are used with a warning, unless `raise_errors` is set.
    """
    if not is_on_a_map(table):
        return table.geometry, IN_AN_IMAGE
    parts = []
    try:
        for crs, rows in by_system(table):
            if (usable := _usable_system(CoordinateSpace(table[rows], crs))) is None:
                return table.geometry, _MAP_UNITS
            by_kind = table.geometry[rows].by_kind()
            parts += [
                (rows[kind_rows], _to_local_metres(boxes, usable)) for kind_rows, boxes in by_kind
            ]
    except ObbError as error:
        if raise_errors:
            raise
        warn(
            "sizes are given in the units of the map, because they could not be converted to "
            f"metres: {error}"
        )
        return table.geometry, _MAP_UNITS
    return BoxColumn.from_parts(parts), ON_THE_GROUND


def _usable_system(space: CoordinateSpace) -> Any:
    """The system, if the coordinates fit it. Some tools write a default system even for pixels."""
    if space.table.geometry.is_3d or not (crs := space.crs):
        return None
    fits = space.unit is Unit.DEGREES if system(crs).is_geographic else system(crs).is_projected
    return crs if fits else None


def _to_local_metres(boxes: Boxes, crs: Any) -> Boxes:
    corners = boxes.astype(np.float64).as_corners()
    degrees = transform_points(corners.numbers.reshape(len(boxes), -1, 2), crs, CRS84)
    starts = np.broadcast_to(degrees[:, :1], degrees.shape)
    ends = (lonlat[..., axis].ravel() for lonlat in (starts, degrees) for axis in (0, 1))
    bearings, _, metres = system(CRS84).get_geod().inv(*ends)
    if not np.isfinite(metres).all():
        raise ObbError(
            "some boxes lie outside the area that their coordinate system covers. Check that the "
            "input states the right coordinate system."
        )
    points = metres * np.exp(1j * np.radians(bearings))
    return corners.with_numbers(points.view(np.float64).reshape(corners.numbers.shape))


def long_side_first(shapes: BoxColumn) -> Floats:
    """The minimum-area rectangles, with the long side as the width."""
    return np.asarray(to_angle_range(shapes.measure(Boxes.rectangles), "le90"))


def with_measures(table: Detections) -> Detections:
    """Add the columns `length`, `width`, `area` and `heading`.

    The heading is that of the long side, in degrees clockwise from north or from the image's top.
    """
    shapes, units = in_true_shape(table, raise_errors=True)
    if units is not ON_THE_GROUND and not table.geometry.is_3d:
        NeedsPixels("measuring").check(table)
    _, _, length, width, angles = long_side_first(shapes).T
    if units is not ON_THE_GROUND:
        is_y_up = units is _MAP_UNITS or table.geometry.is_3d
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
        warn(
            "these fields of the input are overwritten with the measured values: "
            f"{', '.join(replaced)}."
        )
    columns = {key: column.astype(object) for key, column in measures.items()}
    return replace(table, extra_columns={**table.extra_columns, **columns})
