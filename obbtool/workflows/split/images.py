"""Cutting pictures into tiles on all cores: by Pillow if that loses nothing, else by GDAL."""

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
from obbtool.io.images.files import opened_picture, picture_size
from obbtool.io.images.pixels import in_parallel
from obbtool.io.maps import rasters
from obbtool.io.maps.systems import library, system_beside
from obbtool.workflows.split.windows import Window

Task = tuple[Window, Path]
"""A window, and the path of its tile without the extension."""
Job = Callable[[], int]
"""Writes a few tiles, and returns how many."""

_TILES_A_JOB, _WINDOW_BYTES = 16, 1 << 27
"""The second is for all threads together."""
_JPEG_MODES = ("L", "RGB")


class Style(NamedTuple):
    is_padded: bool
    jpeg: int | None
    """The quality, for lossy tiles."""
    threads: int


class Picture(Protocol):
    """A picture that has been found readable."""

    size: tuple[int, int]
    bands: int

    def jobs(self, tasks: Sequence[Task], most: int) -> Iterator[Job]:
        """Each writes about `most` tiles, or fewer."""


def examined(paths: Sequence[Path], style: Style) -> list[Picture]:
    """Refuse any that is corrupt or too large, as far as a quick look can tell."""
    calls, pictures = (partial(_examined, own, style) for own in paths), []
    with (
        progress.stage("Checking the pictures", len(paths)) as stage,
        in_parallel(calls, style.threads) as results,
    ):
        for picture in results:
            pictures.append(picture)
            stage.done += 1
    return pictures


def write_tiles(work: Sequence[tuple[Picture, Sequence[Task]]], style: Style) -> None:
    total = sum(len(tasks) for _, tasks in work)
    # Threads that share a picture wait while it is decoded, so a small one stays with one thread.
    most = min(total // style.threads + 1, _TILES_A_JOB)
    jobs = [job for picture, tasks in work for job in picture.jobs(tasks, most)]
    with progress.stage("Cutting", total) as stage, in_parallel(jobs, style.threads) as counts:
        for count in counts:
            stage.done += count


def _examined(path: Path, style: Style) -> Picture:
    try:
        with path.open("rb") as file:
            start = file.read(26)
    except OSError as error:
        raise ObbError(f"{path}: {error.strerror}. Check the file.") from None
    is_deep_png = start.startswith(b"\x89PNG") and start[24:25] == b"\x10" and start[25:] != b"\0"
    is_for_gdal = path.suffix.lower() in (*rasters.TIFF_SUFFIXES, ".jp2") or is_deep_png
    return (_Raster if is_for_gdal or rasters.has_world_file(path) else _Plain)(path, style)


def _not_for_jpeg(path: Path) -> ObbError:
    return ObbError(
        f"{path}: JPEG holds only one or three bands of 8 bits. Leave out {option('jpeg')}."
    )


class _Plain:
    """It is decoded whole, once for all its jobs, and turned as its EXIF says."""

    def __init__(self, path: Path, style: Style) -> None:
        self._path, self._style, self._lock = path, style, threading.Lock()
        self._decoded: Image.Image | None = None
        self._waiting = 0
        with opened_picture(self._path) as picture:
            self.bands = min(len(picture.getbands()), 3)  # Readers drop a plain picture's alpha.
            if style.jpeg and picture.mode.startswith(("I", "F")):
                raise _not_for_jpeg(path)
            if picture.draft(None, (1, 1)):  # A JPEG decodes quickly at an eighth of its size.
                picture.load()
            else:
                picture.verify()
        with path.open("rb") as file:
            self.size = picture_size(file) or picture.size

    def jobs(self, tasks: Sequence[Task], most: int) -> Iterator[Job]:
        self._waiting = len(tasks)
        return (partial(self._write, tasks[k : k + most]) for k in range(0, len(tasks), most))

    def _write(self, tasks: Sequence[Task]) -> int:
        with self._lock:
            picture = self._decoded or self._decode()
            self._waiting -= len(tasks)
            self._decoded = picture if self._waiting else None
        for (size, x, y, width, height), path in tasks:
            width, height = (size, size) if self._style.is_padded else (width, height)
            _save(picture.crop((x, y, x + width, y + height)), path, self._style)
        return len(tasks)

    def _decode(self) -> Image.Image:
        with opened_picture(self._path) as picture:
            picture.load()
            ImageOps.exif_transpose(picture, in_place=True)
        fits = picture.mode in _JPEG_MODES if self._style.jpeg else picture.mode != "CMYK"
        return picture if fits else picture.convert("RGB")


def _save(tile: Image.Image, path: Path, style: Style) -> None:
    if style.jpeg:
        tile.save(f"{path}.jpg", quality=style.jpeg)
    else:
        tile.save(f"{path}.png", compress_level=1)


class _Raster:
    """It is read a few neighbouring windows at a time. Its tiles are GeoTIFFs."""

    def __init__(self, path: Path, style: Style) -> None:
        self._path, self._style = path, style
        with rasters.opened(path) as raster:
            self.size, self.bands, dtype = (
                (raster.width, raster.height),
                raster.count,
                raster.dtypes[0],
            )
            self._transform, self._gcps = raster.transform, raster.gcps
            self._profile = {"dtype": dtype, "nodata": raster.nodata, "count": self.bands}
            self._profile["crs"] = raster.crs or system_beside(path)
            names = "colorinterp", "descriptions", "scales", "offsets", "units"
            self._properties = {name: getattr(raster, name) for name in names}
            self._palette = raster.colormap(1) if raster.colorinterp[0].name == "palette" else None
        if style.jpeg and (dtype != "uint8" or self.bands not in (1, 3) or self._palette):
            raise _not_for_jpeg(path)
        with rasters.opened(path, for_pixels=True) as raster:
            last = tuple((length - 1, length) for length in raster.shape)
            self._pixel_bytes = raster.read(window=last).nbytes  # A file that is cut short fails.

    def jobs(self, tasks: Sequence[Task], most: int) -> Iterator[Job]:
        def row_of(task: Task) -> tuple[int, int]:
            return task[0].y, task[0].size

        for (_, size), group in groupby(sorted(tasks, key=row_of), row_of):
            room = _WINDOW_BYTES // self._style.threads // (size * size * self._pixel_bytes)
            span = min(max(room, 1), most) * size
            for _, near in groupby(group, lambda task, span=span: task[0].x // span):  # type: ignore[misc]
                yield partial(self._write, list(near))

    def _write(self, tasks: Sequence[Task]) -> int:
        first, last = tasks[0][0], tasks[-1][0]
        with rasters.opened(self._path, for_pixels=True) as raster:
            ranges = (first.y, first.y + first.height), (first.x, last.x + last.width)
            strip = raster.read(window=ranges)
        for window, path in tasks:
            pixels = strip[:, :, window.x - first.x :][:, :, : window.width]
            if self._style.is_padded:
                margins = (0, 0), (0, window.size - window.height), (0, window.size - window.width)
                pixels = np.pad(pixels, margins, constant_values=self._profile["nodata"] or 0)
            if self._style.jpeg:
                bands = np.moveaxis(pixels, 0, -1)
                _save(
                    Image.fromarray(bands if self.bands > 1 else bands[..., 0]), path, self._style
                )
            else:
                self._save_tiff(pixels, window, Path(f"{path}.tif"))
        return len(tasks)

    def _save_tiff(self, pixels: Any, window: Window, path: Path) -> None:
        rasterio, (height, width) = library("rasterio", "a GeoTIFF"), pixels.shape[1:]
        place: dict[str, Any] = {}
        if not self._transform.is_identity:
            a, b, c, d, e, f = self._transform[:6]
            left, top = c + a * window.x + b * window.y, f + d * window.x + e * window.y
            place["transform"] = rasterio.Affine(a, b, left, d, e, top)
        elif self._gcps[0]:
            point = rasterio.control.GroundControlPoint
            moved = [
                point(p.row - window.y, p.col - window.x, p.x, p.y, p.z) for p in self._gcps[0]
            ]
            place = {"gcps": moved, "crs": self._gcps[1]}
        # Made in memory, since GDAL does not always report a full disk.
        with rasterio.MemoryFile() as memory:
            profile = self._profile | place | {"compress": "deflate", "zlevel": 1}
            with memory.open("GTiff", width, height, **profile) as tile:
                for name, value in self._properties.items():
                    setattr(tile, name, value)
                if self._palette:
                    tile.write_colormap(1, self._palette)
                tile.write(pixels)
            path.write_bytes(memory.getbuffer())
