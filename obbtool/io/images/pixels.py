"""Read an image's pixels for display, in 8 bits and with EXIF rotation, on several threads."""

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

from obbtool.io.images.files import open_image, tiff_orientation
from obbtool.io.maps import rasters
from obbtool.io.maps.systems import is_installed

T = TypeVar("T")
Window = tuple[int, int, int, int]
"""Left, top, right and bottom."""
_SAMPLE_SIDE = 1024


class Pixels:
    """The pixels of an image file.

    If rasterio is installed, it reads only the needed part of a TIFF. It cannot apply EXIF
    rotation, so Pillow decodes a rotated TIFF whole, as it does all other formats.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        is_tiff = path.suffix.lower() in rasters.TIFF_SUFFIXES
        self._uses_rasterio = is_tiff and is_installed("rasterio") and tiff_orientation(path) <= 1

    def scale_down(self, side: int) -> Image.Image:
        """The whole image, scaled down if needed so that no side is longer than `side`."""
        if self._uses_rasterio:
            return self._to_image(rasters.read_pixels(self._path, side=side))
        if max(self._whole.size) <= side:
            return self._whole
        return ImageOps.contain(self._whole, (side, side), Image.Resampling.BOX)

    def window(self, window: Window) -> Image.Image:
        """Crop a window, which must be inside the image."""
        if self._uses_rasterio:
            return self._to_image(rasters.read_pixels(self._path, window=window))
        return self._whole.crop(window)

    @cached_property
    def _whole(self) -> Image.Image:
        with open_image(self._path) as image:
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode in ("L", "RGB"):
                return image
            if not image.mode.startswith(("I", "F")):  # Those have more than 8 bits.
                return image.convert("RGBA").convert("RGB")
            values = np.asarray(image)
        step = max(values.shape) // _SAMPLE_SIDE + 1
        return _stretch_to_8_bits(values, values[::step, ::step])

    @cached_property
    def _sample(self) -> Any:
        return rasters.read_pixels(self._path, side=_SAMPLE_SIDE)

    def _to_image(self, values: Any) -> Image.Image:
        values = values[..., 0] if values.shape[-1] == 1 else values
        if values.dtype == np.uint8:
            return Image.fromarray(values)
        return _stretch_to_8_bits(values, self._sample)


def _stretch_to_8_bits(values: Any, sample: Any) -> Image.Image:
    """Map the sample's 2nd to 98th percentile onto 0 to 255, as 16 bits would clip to white."""
    values, sample = (
        np.nan_to_num(np.abs(v) if np.iscomplexobj(v) else v) for v in (values, sample)
    )
    low, high = np.quantile(sample, [0.02, 0.98])
    low, high = (low, high) if low < high else (sample.min(), sample.max())
    return Image.fromarray(np.interp(values, [low, high], [0, 255]).astype(np.uint8))


@contextmanager
def in_parallel(calls: Iterable[Callable[[], T]], threads: int) -> Iterator[Iterator[T]]:
    """Run calls on threads, and yield an iterator over their results, in order.

    Pillow and GDAL release the GIL. Only a few calls are queued at a time. When the block ends,
    even by an error or a signal, running calls finish first, so that their files can be removed.
    """
    pool = ThreadPoolExecutor(threads)

    def results() -> Iterator[T]:
        pending: deque[Future[T]] = deque()
        for call in calls:
            pending.append(pool.submit(copy_context().run, call))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)

    with rasters.ignore_rasterio_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            yield results()
        finally:
            pool.shutdown(cancel_futures=True)
