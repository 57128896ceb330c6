"""Open images with rasterio, and read their position on a map."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from obbtool.core.affine import Affine
from obbtool.core.errors import ObbError
from obbtool.core.optional import require
from obbtool.io.maps.systems import name_of, system_beside

if TYPE_CHECKING:
    from obbtool.io.images.files import Header

TIFF_SUFFIXES = (".tif", ".tiff")
_DRIVERS = {
    **dict.fromkeys(TIFF_SUFFIXES, "GTiff"),
    **dict.fromkeys((".jpg", ".jpeg"), "JPEG"),
    ".png": "PNG",
    ".bmp": "BMP",
    ".webp": "WEBP",
    ".jp2": "JP2OpenJPEG",
    ".gif": "GIF",
}
"""Without a fixed driver, GDAL would open a VRT under any name, and could fetch URLs from it."""
_PIXELS_ONLY = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_GEOREF_SOURCES": "NONE"}
"""No sidecar files, since overviews and masks can be URLs, and no system, which is slow to read."""


class Georeference(NamedTuple):
    """Where an image lies on a map."""

    to_map: Affine
    """From pixels to the map. (0, 0) is the top left corner of the image as it is shown."""
    crs: str | None
    size: tuple[int, int]

    def to_pixels(self) -> Affine:
        """The inverse of `to_map`."""
        xx, xy, dx, yx, yy, dy = self.to_map[:6]
        determinant = xx * yy - xy * yx
        adjugate = yy, -xy, xy * dy - yy * dx, -yx, xx, yx * dx - xx * dy
        return Affine(*adjugate, determinant, determinant)


@contextmanager
def open_raster(path: Path, for_pixels: bool = False, directory: int = 0) -> Iterator[Any]:
    """Open an image. `for_pixels` leaves out its sidecar files, overviews and georeference.

    `directory` chooses one of a TIFF's pages, overviews and masks, counted from 0.
    """
    rasterio = require("rasterio", f"{path}: reading this image")
    settings = _PIXELS_ONLY if for_pixels else {}
    try:
        with rasterio.Env(GDAL_CACHEMAX=64 << 20, **settings):
            driver = _DRIVERS.get(path.suffix.lower(), "GTiff")
            options = {"OVERVIEW_LEVEL": "NONE"} if for_pixels else {}
            name = f"GTIFF_DIR:{directory + 1}:{path.resolve()}" if directory else path.resolve()
            with rasterio.open(name, driver=driver, **options) as raster:
                yield raster
    except rasterio.errors.RasterioError as error:
        cause = str(error.__cause__ or error).rstrip(".")
        raise ObbError(f"{path}: this image cannot be read ({cause}). Replace it.") from None


@contextmanager
def ignore_rasterio_warnings() -> Iterator[None]:
    """rasterio warns about each image with no georeference. This filter affects all threads."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="rasterio")
        warnings.filterwarnings("ignore", ".*(geotransform|Affine.identity)")
        yield


def has_world_file(path: Path) -> bool:
    ending = path.suffix[1:]
    endings = f".{ending[:1]}{ending[-1:]}w", f".{ending}w", ".wld", f".{ending}.aux.xml"
    suffixes = *map(str.lower, endings), *map(str.upper, endings)
    return any(path.with_suffix(suffix).is_file() for suffix in suffixes)


def read_georeference(path: Path) -> Georeference | None:
    """Read a GeoTIFF's tags or a world file. None if the image has neither."""
    from obbtool.io.images.files import Header, read_headers

    with ignore_rasterio_warnings(), open_raster(path) as raster:
        header = next(iter(read_headers(path)), Header(raster.shape[::-1]))
        if (to_map := shown_to_map(raster, header)) is None:
            return None
        crs = name_of(raster.crs.to_wkt()) if raster.crs else system_beside(path)
        return Georeference(to_map, crs, header.size)


def shown_to_map(raster: Any, header: Header) -> Affine | None:
    """The transform from the image as it is shown to the map, if the file has one.

    GDAL ignores the orientation, so the file's transform refers to the stored pixels.
    """
    if raster.transform.is_identity or raster.transform.is_degenerate:
        return None
    return Affine(*(np.reshape(raster.transform[:6], (2, 3)) @ header.to_stored()).ravel().tolist())
