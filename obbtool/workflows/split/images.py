"""Cut image files into tiles on all cores, with Pillow if that loses nothing, or else GDAL."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image, ImageOps

from obbtool.core import progress
from obbtool.core.errors import ObbError, option
from obbtool.core.optional import require
from obbtool.io.images.files import open_image, read_image_size
from obbtool.io.images.pixels import in_parallel
from obbtool.io.maps import rasters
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


class TileStyle(NamedTuple):
    """How to write the tiles."""

    is_padded: bool
    jpeg: int | None
    """The JPEG quality, or None for lossless tiles."""
    threads: int


class SceneFile(Protocol):
    """The image file of a scene, which has passed a quick check."""

    size: tuple[int, int]
    bands: int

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
    try:
        with path.open("rb") as file:
            start = file.read(26)
    except OSError as error:
        raise ObbError(f"{path}: {error.strerror}. Check the file.") from None
    # Pillow would reduce a 16-bit PNG to 8 bits, unless it is plain grey.
    is_16_bit = start.startswith(b"\x89PNG") and start[24:25] == b"\x10"
    is_deep_png = is_16_bit and start[25:] != b"\0"
    is_for_gdal = path.suffix.lower() in (*rasters.TIFF_SUFFIXES, ".jp2") or is_deep_png
    if is_for_gdal or rasters.has_world_file(path):
        return _GdalScene(path, style)
    return _PillowScene(path, style)


def _jpeg_error(path: Path) -> ObbError:
    return ObbError(
        f"{path}: this image cannot be written as JPEG, which holds only one or three bands "
        f"(channels) of 8 bits. Leave out {option('jpeg')}."
    )


class _PillowScene:
    """An image that is decoded whole, once for all its jobs, and rotated as its EXIF data says."""

    def __init__(self, path: Path, style: TileStyle) -> None:
        self._path, self._style, self._lock = path, style, threading.Lock()
        self._decoded: Image.Image | None = None
        self._tiles_left = 0
        with open_image(self._path) as image:
            self.bands = min(len(image.getbands()), 3)  # Data loaders drop the alpha band.
            if style.jpeg and image.mode.startswith(("I", "F")):
                raise _jpeg_error(path)
            if image.draft(None, (1, 1)):  # A JPEG decodes quickly at an eighth of its size.
                image.load()
            else:
                image.verify()
        with path.open("rb") as file:
            self.size = read_image_size(file) or image.size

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
        with open_image(self._path) as image:
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
        can_be_saved = image.mode in _JPEG_MODES if self._style.jpeg else image.mode != "CMYK"
        return image if can_be_saved else image.convert("RGB")


def _save(tile: Image.Image, path: Path, style: TileStyle) -> None:
    if style.jpeg:
        tile.save(f"{path}.jpg", quality=style.jpeg)
    else:
        tile.save(f"{path}.png", compress_level=1)


class _GdalScene:
    """An image that is read in strips of neighbouring windows. Its tiles are GeoTIFFs."""

    def __init__(self, path: Path, style: TileStyle) -> None:
        self._path, self._style = path, style
        with rasters.open_raster(path) as raster:
            self.size, self.bands = (raster.width, raster.height), raster.count
            dtype = raster.dtypes[0]
            self._transform, self._gcps = raster.transform, raster.gcps
            self._profile = {"dtype": dtype, "nodata": raster.nodata, "count": self.bands}
            self._profile["crs"] = raster.crs or system_beside(path)
            names = "colorinterp", "descriptions", "scales", "offsets", "units"
            self._properties = {name: getattr(raster, name) for name in names}
            self._palette = raster.colormap(1) if raster.colorinterp[0].name == "palette" else None
        if style.jpeg and (dtype != "uint8" or self.bands not in (1, 3) or self._palette):
            raise _jpeg_error(path)
        with rasters.open_raster(path, for_pixels=True) as raster:
            last = tuple((length - 1, length) for length in raster.shape)
            # Reading the last pixel also fails if the file is truncated.
            self._pixel_bytes = raster.read(window=last).nbytes

    def jobs(self, tasks: Sequence[Task], job_size: int) -> Iterator[_Job]:
        def row_of(task: Task) -> tuple[int, int]:
            return task[0].y, task[0].size

        for (_, size), group in groupby(sorted(tasks, key=row_of), row_of):
            max_tiles = _MAX_STRIP_BYTES // self._style.threads // (size**2 * self._pixel_bytes)
            width = min(max(max_tiles, 1), job_size) * size
            strips: dict[int, list[Task]] = {}
            for task in group:
                strips.setdefault(task[0].x // width, []).append(task)
            yield from (partial(self._write, strip) for strip in strips.values())

    def _write(self, tasks: Sequence[Task]) -> int:
        first, last = tasks[0][0], tasks[-1][0]
        with rasters.open_raster(self._path, for_pixels=True) as raster:
            ranges = (first.y, first.y + first.height), (first.x, last.x + last.width)
            strip = raster.read(window=ranges)
        for window, path in tasks:
            pixels = strip[:, :, window.x - first.x :][:, :, : window.width]
            if self._style.is_padded:
                margins = (0, 0), (0, window.size - window.height), (0, window.size - window.width)
                pixels = np.pad(pixels, margins, constant_values=self._profile["nodata"] or 0)
            if self._style.jpeg:
                bands = np.moveaxis(pixels, 0, -1)
                tile = Image.fromarray(bands if self.bands > 1 else bands[..., 0])
                _save(tile, path, self._style)
            else:
                self._save_tiff(pixels, window, Path(f"{path}.tif"))
        return len(tasks)

    def _save_tiff(self, pixels: Any, window: Window, path: Path) -> None:
        rasterio, (height, width) = require("rasterio", "a GeoTIFF"), pixels.shape[1:]
        georeference: dict[str, Any] = {}
        if not self._transform.is_identity:
            a, b, c, d, e, f = self._transform[:6]
            left, top = c + a * window.x + b * window.y, f + d * window.x + e * window.y
            georeference["transform"] = rasterio.Affine(a, b, left, d, e, top)
        elif self._gcps[0]:
            point = rasterio.control.GroundControlPoint
            moved = [
                point(p.row - window.y, p.col - window.x, p.x, p.y, p.z) for p in self._gcps[0]
            ]
            georeference = {"gcps": moved, "crs": self._gcps[1]}
        # The tile is built in memory, since GDAL does not always report a full disk.
        with rasterio.MemoryFile() as memory:
            profile = self._profile | georeference | {"compress": "deflate", "zlevel": 1}
            with memory.open("GTiff", width, height, **profile) as tile:
                for name, value in self._properties.items():
                    setattr(tile, name, value)
                if self._palette:
                    tile.write_colormap(1, self._palette)
                tile.write(pixels)
            path.write_bytes(memory.getbuffer())
