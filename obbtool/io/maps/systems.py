"""Coordinate systems, through pyproj. x is always the easting or the longitude."""

from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from obbtool.core.arrays import Floats
from obbtool.core.coordinates import crs_key
from obbtool.core.errors import ObbError, RowLocator, quote
from obbtool.core.optional import require

PIXEL = "pixel"
"""The value of `to_crs` that moves boxes from a map into the pixels of their images."""
_MAX_CENTRE_SHIFT = 0.1
"""How far a box's reprojected centre may be from its corners' mean, as a fraction of its size."""


def system(crs: Any) -> Any:
    """A `pyproj.CRS`, from a name, WKT, PROJJSON or GeoJSON's object."""
    key = crs_key(crs)
    text = crs if isinstance(crs, str) else msgspec.json.encode(crs).decode()
    return _parse(f"EPSG:{key}" if key.isdecimal() else text)


@lru_cache(maxsize=256)
def _parse(text: str) -> Any:
    pyproj = require("pyproj", "working with coordinate systems")
    try:
        parsed = pyproj.CRS.from_user_input(text).to_2d()
    except pyproj.exceptions.CRSError:
        parsed = None
    if parsed is None or not (parsed.is_geographic or parsed.is_projected or parsed.is_engineering):
        raise ObbError(
            f"{quote(text)} is not a known coordinate system for maps. Use a name such as "
            "EPSG:32632."
        )
    return parsed


def name_of(crs: Any) -> str:
    """A system's name for records: its code, such as EPSG:32632, or its WKT if it has none."""
    return _name(system(crs))


@lru_cache(maxsize=256)
def _name(parsed: Any) -> str:
    code = parsed.to_authority(min_confidence=90)
    return ":".join(code) if code else str(parsed.to_wkt())


def system_beside(path: Path) -> str | None:
    """The system named by a .prj file with the same stem, if there is one."""
    if not (sidecar := path.with_suffix(".prj")).is_file():
        return None
    try:
        return name_of(sidecar.read_text("utf-8-sig"))
    except (ObbError, UnicodeError, OSError) as error:
        raise ObbError(f"{sidecar}: {error}") from None


def is_same_system(source: Any, target: Any) -> bool:
    return bool(system(source).equals(system(target), ignore_axis_order=True))


def transform_points(points: Floats, source: Any, target: Any) -> Floats:
    """Transform points [..., 2]. A point outside the target system becomes infinite."""
    if is_same_system(source, target):
        return points
    transformer = _transformer(system(source), system(target))
    return np.stack(transformer.transform(*np.moveaxis(points, -1, 0)), -1)


@lru_cache(maxsize=64)
def _transformer(source: Any, target: Any) -> Any:
    pyproj = require("pyproj", "reprojecting")
    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        raise ObbError(
            f"there is no known transformation from {quote(source.name)} to "
            f"{quote(target.name)}. Keep the boxes in their current system."
        ) from None


def reproject_corners(corners: Floats, source: Any, target: Any, locate: RowLocator) -> Floats:
    """Transform rows of corners. Raise an error if a box would not stay in one piece."""
    points = corners.reshape(len(corners), -1, 2)
    unwrapped = points.copy()
    if system(source).is_geographic:
        is_out_of_range = (np.abs(points) > (360, 90)).any(axis=(1, 2))
        if is_out_of_range.any():
            row = int(is_out_of_range.argmax())
            raise ObbError(
                f"{locate(row)}: {points[row, 0].tolist()} is not a longitude and latitude, but "
                f"the coordinate system is {quote(source)}. Correct the file's system, or the "
                "order of its axes."
            )
        unwrapped[..., 0] -= 360 * np.round((points[..., 0] - points[:, :1, 0]) / 360)
    result, centres = (
        transform_points(points, source, target),
        transform_points(unwrapped.mean(axis=1), source, target),
    )
    if (is_outside := ~np.isfinite(result).all(axis=(1, 2))).any():
        raise ObbError(
            f"{locate(int(is_outside.argmax()))}: this box is outside the area that "
            f"{quote(target)} covers. Choose a coordinate system that covers the location of the "
            "box."
        )
    shifts, extents = np.abs(centres - result.mean(axis=1)), np.ptp(result, axis=1).max(axis=1)
    # A box that wraps around the world is over a degree wide, and its centre is displaced.
    crosses_antimeridian = (shifts.max(axis=1) > _MAX_CENTRE_SHIFT * extents) & (extents > 1)
    if crosses_antimeridian.any():
        raise ObbError(
            f"{locate(int(crosses_antimeridian.argmax()))}: this box crosses the antimeridian, "
            f"where {quote(target)} would split it in two. Choose a coordinate system that is "
            "continuous there, such as the UTM zone of the box or EPSG:3832."
        )
    return np.asarray(result.reshape(corners.shape))


def is_installed(name: str) -> bool:
    return find_spec(name) is not None
