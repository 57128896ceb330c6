"""Pictures through rasterio: where they lie on a map, and their pixels a window at a time."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from obbtool.core.affine import Affine
from obbtool.core.errors import ObbError
from obbtool.io.maps.systems import library, name_of, system_beside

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
"""Left to choose, GDAL would open a VRT under any name, and follow it over the network."""


class Georeference(NamedTuple):
    to_map: Affine
    """From pixels, counted from the outer corner of the first."""
    crs: str | None
    size: tuple[int, int]

    def to_pixels(self) -> Affine:
        xx, xy, dx, yx, yy, dy = self.to_map[:6]
        size = xx * yy - xy * yx
        return Affine(yy, -xy, xy * dy - yy * dx, -yx, xx, yx * dx - xx * dy, size, size)


@contextmanager
def opened(path: Path, for_pixels: bool = False) -> Iterator[Any]:
    """Pixels are read without any sidecar, since an overview or a mask can name a URL."""
    rasterio = library("rasterio", f"{path}: this picture")
    settings = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"} if for_pixels else {}
    try:
        with rasterio.Env(GDAL_CACHEMAX=64 << 20, **settings):
            driver = _DRIVERS.get(path.suffix.lower(), "GTiff")
            options = {"OVERVIEW_LEVEL": "NONE"} if for_pixels else {}
            with rasterio.open(path.resolve(), driver=driver, **options) as raster:
                yield raster
    except rasterio.errors.RasterioError as error:
        cause = str(error.__cause__ or error).rstrip(".")
        raise ObbError(f"{path}: this picture cannot be read ({cause}). Replace it.") from None


@contextmanager
def without_remarks() -> Iterator[None]:
    """rasterio warns of each picture that is not on a map. The filter is the whole process's."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="rasterio")
        warnings.filterwarnings("ignore", ".*(geotransform|Affine.identity)")
        yield


def has_world_file(path: Path) -> bool:
    ending = path.suffix[1:]
    endings = f".{ending[:1]}{ending[-1:]}w", f".{ending}w", ".wld", f".{ending}.aux.xml"
    return any(path.with_suffix(own).is_file() for e in endings for own in (e.lower(), e.upper()))


def georeference(path: Path) -> Georeference | None:
    """From a GeoTIFF's tags or a world file. None if the picture has neither."""
    with without_remarks(), opened(path) as raster:
        if raster.transform.is_identity or raster.transform.is_degenerate:
            return None
        crs = name_of(raster.crs.to_wkt()) if raster.crs else system_beside(path)
        return Georeference(Affine(*raster.transform[:6]), crs, (raster.width, raster.height))


def pixels(
    path: Path, side: float = math.inf, window: tuple[int, int, int, int] | None = None
) -> Any:
    """[height, width, 1 or 3] of a window or of all, reduced to within this many pixels a side."""
    with opened(path, for_pixels=True) as raster:
        left, top, right, bottom = window or (0, 0, raster.width, raster.height)
        lengths = bottom - top, right - left
        shape = [max(round(own * min(side / max(lengths), 1)), 1) for own in lengths]
        bands, ranges = [1, 2, 3] if raster.count >= 3 else [1], ((top, bottom), (left, right))
        values = np.moveaxis(
            raster.read(bands, out_shape=(len(bands), *shape), window=ranges), 0, -1
        )
        if raster.colorinterp[0].name != "palette":
            return values
        return np.array([own[:3] for own in raster.colormap(1).values()], np.uint8)[values[..., 0]]
