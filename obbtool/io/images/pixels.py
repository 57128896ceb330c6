"""A picture's pixels as they are shown: turned by its EXIF, and in 8 bits."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageOps

from obbtool.io.images.files import opened_picture, tiff_orientation
from obbtool.io.maps import rasters
from obbtool.io.maps.systems import is_installed

# JOINED from io.images.picture_pool: Work on pictures, on all cores. Pillow and GDAL decode and
# encode without the GIL.


T = TypeVar("T")


@contextmanager
def in_parallel(calls: Iterable[Callable[[], T]], threads: int) -> Iterator[Iterator[T]]:
    """The results in order, with only a few calls begun ahead.

    On leaving, even by an error or a signal, those end before anything is cleared away.
    """
    pool = ThreadPoolExecutor(threads)

    def results() -> Iterator[T]:
        begun: deque[Future[T]] = deque()
        for call in calls:
            begun.append(pool.submit(copy_context().run, call))
            if len(begun) > 4 * threads:
                yield begun.popleft().result()
        yield from (future.result() for future in begun)

    with rasters.without_remarks():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            yield results()
        finally:
            pool.shutdown(cancel_futures=True)


# JOINED from io.images.pixels: A picture's pixels as they are shown: turned by its EXIF, and in 8
# bits.


Window = tuple[int, int, int, int]
"""Left, top, right and bottom."""
_SAMPLE_SIDE = 1024


class Pixels:
    """rasterio, if it is there, reads a TIFF in windows, but cannot turn it. Pillow decodes all."""

    def __init__(self, path: Path) -> None:
        self._path = path
        is_tiff = path.suffix.lower() in rasters.TIFF_SUFFIXES
        self._is_raster = is_tiff and is_installed("rasterio") and tiff_orientation(path) <= 1

    def reduced(self, side: int) -> Image.Image:
        """The whole picture, within this many pixels a side."""
        if self._is_raster:
            return self._shown(rasters.pixels(self._path, side=side))
        whole = self._whole
        return (
            whole
            if max(whole.size) <= side
            else ImageOps.contain(whole, (side, side), Image.Resampling.BOX)
        )

    def window(self, window: Window) -> Image.Image:
        """A part of it, which must lie inside."""
        if self._is_raster:
            return self._shown(rasters.pixels(self._path, window=window))
        return self._whole.crop(window)

    @cached_property
    def _whole(self) -> Image.Image:
        with opened_picture(self._path) as picture:
            picture.load()
            ImageOps.exif_transpose(picture, in_place=True)
            if picture.mode[0] not in "IF":
                return (
                    picture
                    if picture.mode in ("L", "RGB")
                    else picture.convert("RGBA").convert("RGB")
                )
            values = np.asarray(picture)
        step = max(values.shape) // _SAMPLE_SIDE + 1
        return _stretched(values, values[::step, ::step])

    @cached_property
    def _sample(self) -> Any:
        return rasters.pixels(self._path, side=_SAMPLE_SIDE)

    def _shown(self, values: Any) -> Image.Image:
        values = values[..., 0] if values.shape[-1] == 1 else values
        return (
            Image.fromarray(values)
            if values.dtype == np.uint8
            else _stretched(values, self._sample)
        )


def _stretched(values: Any, sample: Any) -> Image.Image:
    """Deeper values, such as radar's 16 bits, would otherwise be clipped to white."""
    values, sample = (
        np.nan_to_num(np.abs(v) if np.iscomplexobj(v) else v) for v in (values, sample)
    )
    low, high = np.quantile(sample, [0.02, 0.98])
    low, high = (low, high) if low < high else (sample.min(), sample.max())
    return Image.fromarray(np.interp(values, [low, high], [0, 255]).astype(np.uint8))
