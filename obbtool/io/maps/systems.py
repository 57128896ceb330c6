"""Coordinate systems, through pyproj. x is always the easting or the longitude."""

from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from obbtool.core.arrays import Floats
from obbtool.core.coordinates import crs_key
from obbtool.core.errors import Locate, ObbError, quoted

# JOINED from io.maps.libraries: Importing the libraries of the extra `geo`.


INSTALL = "`pip install '.[geo]'` in obbtool's clone"


def library(name: str, purpose: str) -> Any:
    """`purpose` begins "... needs"."""
    try:
        return import_module(name)
    except ModuleNotFoundError:
        raise ObbError(f"{purpose} needs {name.partition('.')[0]}: run {INSTALL}.") from None


def is_installed(name: str) -> bool:
    return find_spec(name) is not None


# JOINED from io.maps.systems: Coordinate systems, through pyproj. x is always the easting or the
# longitude.


PIXEL = "pixel"
"""The target that stands for each image's own pixels."""
_SEAM = 0.1
"""A box is torn if its centre lands further from its corners' than this share of their extent."""


def system(crs: Any) -> Any:
    """A `pyproj.CRS`, from a name, WKT, PROJJSON or GeoJSON's object."""
    key = crs_key(crs)
    text = crs if isinstance(crs, str) else msgspec.json.encode(crs).decode()
    return _parsed(f"EPSG:{key}" if key.isdecimal() else text)


@lru_cache(maxsize=256)
def _parsed(text: str) -> Any:
    pyproj = library("pyproj", "a coordinate system")
    try:
        found = pyproj.CRS.from_user_input(text).to_2d()
    except pyproj.exceptions.CRSError:
        found = None
    if found is None or not (found.is_geographic or found.is_projected or found.is_engineering):
        raise ObbError(f"{quoted(text)} is not a map's coordinate system. Give one, as EPSG:32632.")
    return found


def name_of(crs: Any) -> str:
    """How records name a system: by its code if it has one, and otherwise by its WKT."""
    return _name(system(crs))


@lru_cache(maxsize=256)
def _name(found: Any) -> str:
    code = found.to_authority(min_confidence=90)
    return ":".join(code) if code else str(found.to_wkt())


def system_beside(path: Path) -> str | None:
    """That of a .prj file with the same stem."""
    if not (sidecar := path.with_suffix(".prj")).is_file():
        return None
    try:
        return name_of(sidecar.read_text("utf-8-sig"))
    except (ObbError, UnicodeError, OSError) as error:
        raise ObbError(f"{sidecar}: {error}") from None


def moved(points: Floats, source: Any, target: Any) -> Floats:
    """Points [..., 2] in another system. Those that it cannot hold are infinite."""
    if is_same(source, target):
        return points
    return np.stack(
        _transformer(system(source), system(target)).transform(*np.moveaxis(points, -1, 0)), -1
    )


def is_same(source: Any, target: Any) -> bool:
    return bool(system(source).equals(system(target), ignore_axis_order=True))


@lru_cache(maxsize=64)
def _transformer(source: Any, target: Any) -> Any:
    pyproj = library("pyproj", "reprojecting")
    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        raise ObbError(
            f"no way is known from {quoted(source.name)} to {quoted(target.name)}. Keep the boxes "
            "in their own system."
        ) from None


def reprojected(corners: Floats, source: Any, target: Any, locate: Locate) -> Floats:
    """Rows of corners in another system. A box that it cannot hold in one piece is refused."""
    points = corners.reshape(len(corners), -1, 2)
    whole = points.copy()
    if system(source).is_geographic:
        if (is_off := (np.abs(points) > (360, 90)).any(axis=(1, 2))).any():
            raise ObbError(
                f"{locate(int(is_off.argmax()))}: {points[is_off][0, 0].tolist()} is no longitude "
                f"and latitude, though the boxes name {quoted(source)}. Correct the file's system, "
                "or the order of its axes."
            )
        whole[..., 0] -= 360 * np.round((points[..., 0] - points[:, :1, 0]) / 360)
    result, centres = moved(points, source, target), moved(whole.mean(axis=1), source, target)
    if (is_lost := ~np.isfinite(result).all(axis=(1, 2))).any():
        raise ObbError(
            f"{locate(int(is_lost.argmax()))}: this box lies where {quoted(target)} cannot show "
            "it. Choose a system for its part of the world."
        )
    gaps, extents = np.abs(centres - result.mean(axis=1)), np.ptp(result, axis=1).max(axis=1)
    # Only a seam makes a box a degree wide, and then bends it so.
    is_torn = (gaps.max(axis=1) > _SEAM * extents) & (extents > 1)
    if is_torn.any():
        raise ObbError(
            f"{locate(int(is_torn.argmax()))}: this box crosses the antimeridian, where "
            f"{quoted(target)} would tear it apart. Choose a system that is whole there, such as "
            "its UTM zone or EPSG:3832."
        )
    return np.asarray(result.reshape(corners.shape))
