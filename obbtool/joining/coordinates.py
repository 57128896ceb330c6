"""What kind of coordinates a table has, and whether two tables have the same kind."""

import re
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from obbtool.boxes.angles import FULL_TURN
from obbtool.detections import Detections
from obbtool.errors import ObbError, listed, quoted
from obbtool.image_table import CRS_KEY, ask_for_sizes

_LONGITUDE_AND_LATITUDE = re.compile(r"CRS:?8[34]$|EPSG.*\b(4326|4269|4258|4979)$", re.IGNORECASE)


def looks_normalised(detections: Detections) -> bool:
    """Whether the coordinates are fractions of an image's size. A corner may lie outside it."""
    if not len(detections) or coordinate_systems(detections):
        return False
    if _reach(detections[:1]).max() > 4:  # Most data is ruled out by its first box.
        return False
    reach = _reach(detections)
    return bool(reach.max() <= 4 and np.median(reach) <= 1.5)


def is_surely_normalised(detections: Detections) -> bool:
    """The same, unless the numbers are all whole, as those of a few tiny boxes in pixels are."""
    return looks_normalised(detections) and any(
        (boxes.numbers[:, :4] % 1).any() for _, boxes in detections.geometry.by_kind()
    )


def coordinate_systems(detections: Detections) -> list[Any]:
    """The different systems that the boxes are in."""
    known = detections.image_table.crs
    by_image = map(known.get, detections.images.used()) if known else ()
    # Records that disagree within an image keep the key as a column.
    given = chain(by_image, detections.extra_columns.get(CRS_KEY, ()))
    spellings = {crs if isinstance(crs, str) else repr(crs): crs for crs in given if crs}
    return list({_crs_key(crs): crs for crs in spellings.values()}.values())


def only_crs(detections: Detections) -> Any:
    """The one coordinate system that the boxes are in, or None."""
    if len(systems := coordinate_systems(detections)) > 1:
        raise ObbError(f"the boxes are in different systems: {listed(systems)}. Reproject them.")
    return next(iter(systems), None)


def is_in_degrees(detections: Detections) -> bool:
    """Whether the coordinates are longitude and latitude. GeoJSON need not say that they are."""
    if crs := only_crs(detections):
        return bool(_LONGITUDE_AND_LATITUDE.search(str(crs)))
    if not len(detections) or detections.shapes.kind.is_rectangle or looks_normalised(detections):
        return False
    boxes = detections.boxes
    within = np.abs(boxes[:, 0::2]).max() <= 180 and np.abs(boxes[:, 1::2]).max() <= 90
    return bool(within and 0 < np.median(np.ptp(boxes[:, 0::2], axis=1)) < 0.01)


def check_same_crs(a: Detections, b: Detections, names: tuple[str, str]) -> None:
    systems = [only_crs(side) for side in (a, b)]
    if any(systems):  # GeoJSON that names none is in longitude and latitude.
        systems = [
            s or (is_in_degrees(side) and "EPSG:4326")
            for s, side in zip(systems, (a, b), strict=True)
        ]
    if all(systems) and _crs_key(systems[0]) != _crs_key(systems[1]):
        raise ObbError(
            f"the coordinates of {names[0]} are in {quoted(systems[0])}, and those of {names[1]} "
            f"in {quoted(systems[1])}. Reproject one side."
        )


def check_same_space(a: Detections, b: Detections, names: tuple[str, str]) -> None:
    """Refuse two tables whose boxes could never meet, because their coordinates differ in kind."""
    check_same_crs(a, b, names)
    for (small, large), (one, other) in ((a, b), names), ((b, a), names[::-1]):
        if is_surely_normalised(small) and len(large) and np.median(_reach(large)) > 8:
            raise ObbError(
                f"the coordinates of {one} are normalised, but those of {other} are pixels. "
                f"{ask_for_sizes()}"
            )


def _reach(detections: Detections) -> Any:
    """Each box's largest coordinate or side."""
    return detections.geometry.measure(lambda boxes: np.abs(boxes.lengths()).max(axis=1))


def _crs_key(crs: Any) -> str:
    """One spelling for "EPSG:4326", its URN and CRS84, which GeoJSON all writes longitude first."""
    text = crs if isinstance(crs, str) else msgspec.json.encode(crs).decode()
    if found := re.search(r"EPSG\D.*?(\d+)$|CRS:?84$", text, re.IGNORECASE):
        return found[1] or "4326"
    return text


def doubt_about_degrees(table: Detections, side: str) -> str | None:
    """Arrays may hold any angle, but if many are beyond a full turn, they are likely degrees."""
    angles = [boxes.angles for _, boxes in table.geometry.by_kind() if boxes.angles is not None]
    if angles and len(table) and np.mean(np.abs(np.concatenate(angles)) > FULL_TURN) > 0.25:
        return (
            f"many angles of {side} are too large for radians, which is how they are taken. If "
            "they are degrees, convert them with numpy.radians."
        )
    return None
