"""The names of coordinate systems, which tools spell in many ways, and each box's system."""

import re
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Indices
from obbtool.core.detections import Detections
from obbtool.core.images import CRS_KEY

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
