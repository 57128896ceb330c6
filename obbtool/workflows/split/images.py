"""Cut image files into tiles on all cores. Tiles are PNGs if that loses nothing, or GeoTIFFs."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image

from obbtool.core import progress
from obbtool.core.errors import ObbError, option, quote_list, warn
from obbtool.core.optional import require
from obbtool.io.images.pixels import GdalPixels, PillowPixels, in_parallel, open_pixels
from obbtool.io.maps.systems import system_beside
from obbtool.workflows.split.windows import Window

Task = tuple[Window, Path]
"""A window, and the path of its tile without the extension."""
_Job = Callable[[], int]
"""Writes a few tiles, and returns how many."""

_TILES_PER_JOB = 16
_MAX_STRIP_BYTES = 1 << 27
"""How many bytes of pixels all threads together may read from GDAL at a time."""
_JPEG_MODES = ("L", "RGB")
_COMPRESSION = {"compress": "deflate", "zlevel": 1}


class TileStyle(NamedTuple):
    """How to write the tiles."""

    is_padded: bool
    jpeg: int | None
    """The JPEG quality, or None for lossless tiles."""
    threads: int
    is_for_yolo: bool
    """Whether the tiles are for Ultralytics, which reads some numbers of bands only as pages."""


class SceneFile(Protocol):
    """The image file of a scene, which has passed a quick check."""

    size: tuple[int, int]
    bands: int
    is_unsigned: bool
    """Whether its values are unsigned integers of at most 16 bits."""

    def jobs(self, tasks: Sequence[Task], job_size: int) -> Iterator[_Job]:
        """Divide the tasks into jobs of at most about `job_size` tiles."""


def open_scenes(paths: Sequence[Path], style: TileStyle) -> list[SceneFile]:
    """Open the files. Refuse those that a quick check finds corrupt or too large."""
    calls, scenes = (partial(_open_scene, path, style) for path in paths), []
    with (
        progress.stage("Checking the images", len(paths)) as stage,
        in_parallel(calls, style.threads) as results,
    ):
        for scene in results:
            scenes.append(scene)
            stage.done += 1
    names = [path.name for path, scene in zip(paths, scenes, strict=True) if not scene.is_unsigned]
    if style.is_for_yolo and names:
        warn(
            "Ultralytics trains only on unsigned values of 8 or 16 bits, but the tiles keep the "
            f"other type of {quote_list(names, 3)}. To train with it, convert the images first, "
            "for example with `gdal_translate -ot Byte -scale`."
        )
    return scenes


def write_tiles(work: Sequence[tuple[SceneFile, Sequence[Task]]], style: TileStyle) -> None:
    """Write the tiles of each scene."""
    total = sum(len(tasks) for _, tasks in work)
    # Threads that share an image wait while it is decoded, so a small image is a single job.
    job_size = min(total // style.threads + 1, _TILES_PER_JOB)
    jobs = [job for scene, tasks in work for job in scene.jobs(tasks, job_size)]
    with (
        progress.stage("Writing tiles", total) as stage,
        in_parallel(jobs, style.threads) as counts,
    ):
        for count in counts:
            stage.done += count


def _open_scene(path: Path, style: TileStyle) -> SceneFile:
    pixels = open_pixels(path, lossless=True)
    if isinstance(pixels, GdalPixels):
        return _GeoTiffCutter(pixels, style)
    return _PngCutter(pixels, style)


def _jpeg_error(path: Path) -> ObbError:
    return ObbError(
        f"{path}: this image cannot be written as JPEG, which holds only one or three bands "
        f"(channels) of 8 bits, on one page. Leave out {option('jpeg')}."
    )


class _PngCutter:
    """Decodes an image whole, once for all its jobs."""

    is_unsigned = True

    def __init__(self, pixels: PillowPixels, style: TileStyle) -> None:
        self._pixels, self._style, self._lock = pixels, style, threading.Lock()
        self._decoded: Image.Image | None = None
        self._tiles_left = 0
        self.size = pixels.header.size
        self.bands = min(Image.getmodebands(pixels.mode), 3)  # Data loaders drop the alpha band.
        if style.jpeg and pixels.mode.startswith(("I", "F")):
            raise _jpeg_error(pixels.path)
        pixels.check()

    def jobs(self, tasks: Sequence[Task], job_size: int) -> Iterator[_Job]:
        self._tiles_left = len(tasks)
        return (
            partial(self._write, tasks[k : k + job_size]) for k in range(0, len(tasks), job_size)
        )

    def _write(self, tasks: Sequence[Task]) -> int:
        with self._lock:
            image = self._decoded or self._decode()
            self._tiles_left -= len(tasks)
            self._decoded = image if self._tiles_left else None
        for (size, x, y, width, height), path in tasks:
            width, height = (size, size) if self._style.is_padded else (width, height)
            _save(image.crop((x, y, x + width, y + height)), path, self._style)
        return len(tasks)

    def _decode(self) -> Image.Image:
        image = self._pixels.decode()
        can_be_saved = image.mode in _JPEG_MODES if self._style.jpeg else image.mode != "CMYK"
        return image if can_be_saved else image.convert("RGB")


def _save(tile: Image.Image, path: Path, style: TileStyle) -> None:
    if style.jpeg:
        tile.save(f"{path}.jpg", quality=style.jpeg)
    else:
        tile.save(f"{path}.png", compress_level=1)


class _GeoTiffCutter:
    """Reads an image in strips of neighbouring windows. Tiles keep its pages and its mask."""

    def __init__(self, pixels: GdalPixels, style: TileStyle) -> None:
        self._first, self._pages, self._style = pixels, pixels.pages(), style
        self._crs = pixels.crs or system_beside(pixels.path)
        self.size = pixels.header.size
        # Ultralytics reads grey pages as channels. Of other pages, it reads only the first.
        is_stack = all(page.bands == 1 and page.palette is None for page in self._pages)
        self.bands = len(self._pages) if is_stack else pixels.bands
        self.is_unsigned = pixels.dtype in ("uint8", "uint16")
        if style.jpeg and (pixels.dtype != "uint8" or self.bands not in (1, 3) or self._pages[1:]):
            raise _jpeg_error(pixels.path)
        self._pixel_bytes = sum(page.read_last_pixel().nbytes for page in self._pages)

    def jobs(self, tasks: Sequence[Task], job_size: int) -> Iterator[_Job]:
        strips: dict[tuple[int, int, int], list[Task]] = {}
        for window, path in tasks:
            size, x, y = window[:3]
            max_tiles = _MAX_STRIP_BYTES // self._style.threads // (size**2 * self._pixel_bytes)
            length = min(max(max_tiles, 1), job_size) * size
            # Strips follow the stored rows, since many files can be decoded only in whole rows.
            row, column = (x, y) if self._first.header.is_sideways else (y, x)
            strips.setdefault((row, size, column // length), []).append((window, path))
        return (partial(self._write, strips[key]) for key in sorted(strips))

    def _write(self, tasks: Sequence[Task]) -> int:
        first, last = min(tasks)[0], max(tasks)[0]
        bounds = first.x, first.y, last.x + last.width, last.y + last.height
        strips, mask = [page.read(bounds) for page in self._pages], self._first.read_mask(bounds)

        def cut(strip: Any, window: Window, fill: float) -> Any:
            size, x, y, width, height = window
            values = strip[:, y - first.y :, x - first.x :][:, :height, :width]
            if not self._style.is_padded:
                return values
            margins = (0, 0), (0, size - height), (0, size - width)
            return np.pad(values, margins, constant_values=fill)

        for window, path in tasks:
            pages = [
                cut(strip, window, _padding_value(page))
                for page, strip in zip(self._pages, strips, strict=True)
            ]
            if self._style.jpeg:
                _save(self._first.to_image(pages[0]), path, self._style)
            else:
                has_data = None if mask is None else cut(mask[None], window, False)[0]
                self._save_tiff(pages, has_data, window, Path(f"{path}.tif"))
        return len(tasks)

    def _save_tiff(self, pages: Sequence[Any], mask: Any, window: Window, path: Path) -> None:
        rasterio = require("rasterio", "a GeoTIFF")
        options = self._georeference(window) | _COMPRESSION
        parts = [
            (page, values, bands)
            for page, values in zip(self._pages, pages, strict=True)
            for bands in self._bands_by_page(page)
        ]
        with _built_in_memory(path) as name:
            for number, part in enumerate(parts):
                _write_page(name, *part, options | {"append_subdataset": number > 0})
            if mask is not None and len(parts) == 1:
                with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(name, "r+") as tile:
                    tile.write_mask(mask)
        if mask is not None and len(parts) > 1:
            _write_mask_beside(path, mask, self._first.bands)

    def _bands_by_page(self, page: GdalPixels) -> list[slice]:
        """Divide a page's bands among a tile's pages. OpenCV reads 1, 3 or 4 bands on a page."""
        if self._style.is_for_yolo and page.bands not in (1, 3, 4):
            return [slice(band, band + 1) for band in range(page.bands)]
        return [slice(None)]

    def _georeference(self, window: Window) -> dict[str, Any]:
        """The options with which rasterio puts a tile on the map."""
        rasterio, (points, points_crs) = require("rasterio", "a GeoTIFF"), self._first.gcps
        if to_map := self._first.to_map:
            ((left, top),) = to_map.move(np.array([[window.x, window.y]])).tolist()
            transform = rasterio.Affine(*to_map._replace(dx=left, dy=top)[:6])
            return {"transform": transform, "crs": self._crs}
        if not points:
            return {"crs": self._crs}
        to_shown, moved = np.linalg.inv(self._first.header.to_stored()), []
        for point in points:
            x, y, _ = to_shown @ (point.col, point.row, 1) - (window.x, window.y, 0)
            moved.append(rasterio.control.GroundControlPoint(y, x, point.x, point.y, point.z))
        return {"gcps": moved, "crs": points_crs}


def _padding_value(page: GdalPixels) -> float:
    """The no-data value, or else black."""
    if page.nodata is not None:
        return float(page.nodata)
    if page.palette is not None:
        return int(page.palette[:, :3].sum(axis=1).argmin())
    is_reversed = page.header.is_min_white and page.dtype.startswith("uint")
    return np.iinfo(page.dtype).max if is_reversed else 0


def _write_page(
    name: str, page: GdalPixels, values: Any, bands: slice, options: dict[str, Any]
) -> None:
    """Write some bands of a tile's values, and tag them so that they look as in the scene."""
    count, height, width = values[bands].shape
    options = options | {"dtype": page.dtype, "nodata": page.nodata}
    if count >= 3:  # Pillow cannot open several bands of grey, and OpenCV reads only the first.
        options["photometric"] = "RGB"
    elif page.header.is_min_white and page.palette is None:
        options["photometric"] = "MINISWHITE"
    if page.header.is_premultiplied and count in (2, 4):
        options["alpha"] = "PREMULTIPLIED"
    rasterio = require("rasterio", "a GeoTIFF")
    with rasterio.open(name, "w", "GTiff", width, height, count, **options) as tile:
        for key, value in page.band_properties.items():
            setattr(tile, key, value[bands])
        if page.palette is not None and not bands.start:
            tile.write_colormap(1, dict(enumerate(page.palette.tolist())))
        tile.write(values[bands])


def _write_mask_beside(path: Path, mask: Any, bands: int) -> None:
    """Write GDAL's .msk file, because OpenCV reads only one page of a TIFF that holds a mask."""
    rasterio, (height, width) = require("rasterio", "a GeoTIFF"), mask.shape
    is_shared = rasterio.enums.MaskFlags.per_dataset.value
    with (
        _built_in_memory(Path(f"{path}.msk")) as name,
        rasterio.open(name, "w", "GTiff", width, height, 1, dtype="uint8", **_COMPRESSION) as file,
    ):
        file.update_tags(**{f"INTERNAL_MASK_FLAGS_{band + 1}": is_shared for band in range(bands)})
        file.write(mask * np.uint8(255), 1)


@contextmanager
def _built_in_memory(path: Path) -> Iterator[str]:
    """Yield a name for GDAL to write to, then save that file. GDAL may not report a full disk."""
    with require("rasterio", "a GeoTIFF").MemoryFile() as memory:
        yield memory.name
        path.write_bytes(memory.getbuffer())
