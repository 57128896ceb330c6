"""Read images with rasterio: their position on a map, and their pixels one window at a time."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from obbtool.core.affine import Affine
from obbtool.core.errors import ObbError
from obbtool.core.optional import require
from obbtool.io.maps.systems import name_of, system_beside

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


class Georeference(NamedTuple):
    """Where an image lies on a map."""

    to_map: Affine
    """From pixels to the map. (0, 0) is the top left corner of the first pixel."""
    crs: str | None
    size: tuple[int, int]

    def to_pixels(self) -> Affine:
        """The inverse of `to_map`."""
        xx, xy, dx, yx, yy, dy = self.to_map[:6]
        determinant = xx * yy - xy * yx
        adjugate = yy, -xy, xy * dy - yy * dx, -yx, xx, yx * dx - xx * dy
        return Affine(*adjugate, determinant, determinant)


@contextmanager
def open_raster(path: Path, for_pixels: bool = False) -> Iterator[Any]:
    """Open an image. `for_pixels` ignores sidecar files, since overviews and masks can be URLs."""
    rasterio = require("rasterio", f"{path}: reading this image")
    settings = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"} if for_pixels else {}
    try:
        with rasterio.Env(GDAL_CACHEMAX=64 << 20, **settings):
            driver = _DRIVERS.get(path.suffix.lower(), "GTiff")
            options = {"OVERVIEW_LEVEL": "NONE"} if for_pixels else {}
            with rasterio.open(path.resolve(), driver=driver, **options) as raster:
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
    with ignore_rasterio_warnings(), open_raster(path) as raster:
        if raster.transform.is_identity or raster.transform.is_degenerate:
            return None
        crs = name_of(raster.crs.to_wkt()) if raster.crs else system_beside(path)
        return Georeference(Affine(*raster.transform[:6]), crs, (raster.width, raster.height))


def read_pixels(
    path: Path, side: float = math.inf, window: tuple[int, int, int, int] | None = None
) -> Any:
    """Read a window, or the whole image, as [height, width, 1 or 3], scaled to fit `side`."""
    with open_raster(path, for_pixels=True) as raster:
        left, top, right, bottom = window or (0, 0, raster.width, raster.height)
        lengths = bottom - top, right - left
        scale = min(side / max(lengths), 1)
        shape = [max(round(length * scale), 1) for length in lengths]
        bands, ranges = [1, 2, 3] if raster.count >= 3 else [1], ((top, bottom), (left, right))
        values = np.moveaxis(
            raster.read(bands, out_shape=(len(bands), *shape), window=ranges), 0, -1
        )
        if raster.colorinterp[0].name != "palette":
            return values
        palette = np.array([rgba[:3] for rgba in raster.colormap(1).values()], np.uint8)
        return palette[values[..., 0]]
