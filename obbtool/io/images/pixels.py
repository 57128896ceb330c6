"""Read an image's pixels, as it is shown. `split`, `draw` and the reports all start here."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps

from obbtool.core.errors import ObbError
from obbtool.io.images.files import Header, Window, open_image, read_headers
from obbtool.io.maps import rasters
from obbtool.io.maps.systems import is_installed

T = TypeVar("T")
_WINDOWED_SUFFIXES = (*rasters.TIFF_SUFFIXES, ".jp2")
"""The formats in which a window can be read without decoding all that comes before it."""
_SAMPLE_SIDE = 1024


def open_pixels(path: Path, lossless: bool = False) -> "Pixels":
    """Open an image: with GDAL if it has windows or more bits than Pillow keeps, or else Pillow.

    Without rasterio, Pillow reads all that it can. `lossless` forbids that, and also chooses GDAL
    for an image with a world file, so that no band, bit or georeference is lost.
    """
    try:
        with path.open("rb") as file:
            start = file.read(26)
    except OSError as error:
        raise ObbError(f"{path}: {error.strerror}. Check the file.") from None
    # Pillow would reduce a 16-bit PNG to 8 bits, unless it is plain grey.
    is_deep_png = start.startswith(b"\x89PNG") and start[24:25] == b"\x10" and start[25:] != b"\0"
    suits_gdal = is_deep_png or path.suffix.lower() in _WINDOWED_SUFFIXES
    if lossless:
        uses_gdal = suits_gdal or rasters.has_world_file(path)
    else:
        uses_gdal = suits_gdal and is_installed("rasterio")
    return (GdalPixels if uses_gdal else PillowPixels)(path, read_headers(path))


class PillowPixels:
    """An image that Pillow decodes whole."""

    def __init__(self, path: Path, headers: list[Header]) -> None:
        with open_image(path) as image:
            self.path, self.mode = path, image.mode
            self.header = headers[0] if headers else Header(image.size)
        self._whole: Image.Image | None = None

    def check(self) -> None:
        """Raise an error if a quick check finds the file damaged."""
        with open_image(self.path) as image:
            if image.draft(None, (1, 1)):  # A JPEG decodes quickly at an eighth of its size.
                image.load()
            else:
                image.verify()

    def decode(self) -> Image.Image:
        """The whole image, in its own mode."""
        with open_image(self.path) as image:
            # Pillow would also obey XMP, which the header ignores, as OpenCV does.
            image.info.pop("exif", None)
            image.getexif()[ExifTags.Base.Orientation] = self.header.orientation
            # With a name, Pillow maps an uncompressed file into memory, and garbles a sideways one.
            image.filename = ""
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
        return image

    def scale_down(self, side: int) -> Image.Image:
        """The whole image in 8 bits, scaled down if a side is longer than `side`."""
        image = self._in_8_bits()
        if max(image.size) <= side:
            return image
        return ImageOps.contain(image, (side, side), Image.Resampling.BOX)

    def crop(self, window: Window) -> Image.Image:
        """A window in 8 bits. It must be inside the image."""
        self._whole = self._whole or self._in_8_bits()
        return self._whole.crop(window)

    def _in_8_bits(self) -> Image.Image:
        image = self.decode()
        if image.mode in ("L", "RGB"):
            return image
        if not image.mode.startswith(("I", "F")):  # Those have more than 8 bits.
            return image.convert("RGBA").convert("RGB")
        nodata = image.info.get("transparency", self.header.nodata)
        values = _mask_missing(np.asarray(image)[None], nodata)
        return _stretch(values, _value_range(values), self.header.is_min_white)


class GdalPixels:
    """One page of an image, which GDAL reads a window at a time."""

    def __init__(self, path: Path, headers: list[Header], directory: int = 0) -> None:
        self.path, self._headers, self._directory = path, headers, directory
        with rasters.open_raster(path, directory=directory) as raster:
            self.header = headers[directory] if headers else Header(raster.shape[::-1])
            self.bands, self.dtype, self.nodata = raster.count, raster.dtypes[0], raster.nodata
            names = "colorinterp", "descriptions", "scales", "offsets", "units"
            self.band_properties = {name: getattr(raster, name) for name in names}
            self.palette = _read_palette(raster, self.header)
            self.to_map = rasters.shown_to_map(raster, self.header)
            self.crs, self.gcps = raster.crs, raster.gcps
        self._mask = _find_mask(path, headers)
        self._whole: Image.Image | None = None
        self._range: tuple[float, float] | None = None

    def pages(self) -> list[Self]:
        """This page and the later ones. Overviews and masks are not pages."""
        later = {
            directory: header.size
            for directory, header in enumerate(self._headers)
            if directory > self._directory and not (header.is_overview or header.is_mask)
        }
        if any(size != self.header.size for size in later.values()):
            raise ObbError(
                f"{self.path}: the pages of this TIFF differ in size or are damaged, so they are "
                "not layers of one image. Save each page that you need as its own file, for "
                f"example with `gdal_translate GTIFF_DIR:1:{self.path} page1.tif`."
            )
        return [self, *(type(self)(self.path, self._headers, directory) for directory in later)]

    def read_last_pixel(self) -> Any:
        """The values of the last stored pixel. This fails if the file is truncated."""
        with rasters.open_raster(self.path, True, self._directory) as raster:
            return raster.read(window=tuple((length - 1, length) for length in raster.shape))

    def read(self, window: Window, bands: list[int] | None = None, scale: float = 1) -> Any:
        """[bands, height, width]: the values in a window. Bands are counted from 1."""
        return self._read(self.path, self._directory, window, bands, scale)

    def read_mask(self, window: Window, scale: float = 1) -> Any:
        """[height, width]: true where the file's mask says that there is data. None without one."""
        return self._mask and self._read(*self._mask, window, [1], scale)[0] != 0

    def _read(
        self, path: Path, directory: int, window: Window, bands: list[int] | None, scale: float
    ) -> Any:
        ranges = self.header.stored_ranges(window)
        shape = tuple(max(round((stop - start) * scale), 1) for start, stop in ranges)
        with rasters.open_raster(path, True, directory) as raster:
            return self.header.orient(raster.read(bands, out_shape=shape, window=ranges))

    def scale_down(self, side: int) -> Image.Image:
        """The whole image in 8 bits, scaled down if a side is longer than `side`."""
        values = self._read_whole(side)
        if not self._needs_stretch:
            return self.to_image(values)
        return _stretch(values, _value_range(values), self.header.is_min_white)

    def crop(self, window: Window) -> Image.Image:
        """A window in 8 bits. It must be inside the image."""
        if self.path.suffix.lower() not in _WINDOWED_SUFFIXES:
            self._whole = self._whole or self.scale_down(max(self.header.size))
            return self._whole.crop(window)
        values = self._read_visible(window, 1)
        if not self._needs_stretch:
            return self.to_image(values)
        self._range = self._range or _value_range(self._read_whole(_SAMPLE_SIDE))
        return _stretch(values, self._range or _value_range(values), self.header.is_min_white)

    def to_image(self, values: Any) -> Image.Image:
        """Convert one or three bands of 8 bits, or indices into the palette."""
        if self.palette is not None:
            return Image.fromarray(self.palette[values[0], :3])
        return _merge_bands(255 - values if self.header.is_min_white else values)

    @property
    def _needs_stretch(self) -> bool:
        return self.dtype != "uint8" and self.palette is None

    def _read_whole(self, side: int) -> Any:
        size = self.header.size
        return self._read_visible((0, 0, *size), min(side / max(size), 1))

    def _read_visible(self, window: Window, scale: float) -> Any:
        """The first three bands, or the first. If they need a stretch, no-data is masked."""
        bands = [1, 2, 3] if self.bands >= 3 else [1]
        if not self._needs_stretch:
            return self.read(window, bands, scale)
        has_alpha = self.bands in (2, 4) and self.band_properties["colorinterp"][-1].name == "alpha"
        values = self.read(window, None if has_alpha else bands, scale)
        visible = _mask_missing(values[: len(bands)], self.nodata)
        if has_alpha:
            visible.mask |= values[-1] == 0
        if (has_data := self.read_mask(window, scale)) is not None:
            visible.mask |= ~has_data
        return visible


Pixels = PillowPixels | GdalPixels


def _find_mask(path: Path, headers: list[Header]) -> tuple[Path, int] | None:
    """The file and the TIFF directory that hold an image's mask, if it has one."""
    for directory, header in enumerate(headers):
        if header.is_mask and header.stored_size == headers[0].stored_size:
            return path, directory
    return (sidecar, 0) if (sidecar := Path(f"{path}.msk")).is_file() else None


def _read_palette(raster: Any, header: Header) -> Any:
    """[values, 4]: each value's RGBA, for an image with a palette or with under 8 bits of grey."""
    if raster.colorinterp[0].name == "palette":
        return np.array(list(raster.colormap(1).values()), np.uint8)
    bits = int(raster.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8))
    if bits >= 8 or raster.count > 1:
        return None
    grey = np.linspace(0, 255, 2**bits).round()[:: -1 if header.is_min_white else 1]
    return np.column_stack([grey, grey, grey, np.full_like(grey, 255)]).astype(np.uint8)


def _mask_missing(values: Any, nodata: float | None) -> Any:
    """A masked array without no-data, NaN and infinity. Complex values become magnitudes."""
    is_missing = ~np.isfinite(values)
    if nodata is not None:
        with np.errstate(over="ignore"):
            is_missing |= values == nodata
    return np.ma.array(np.abs(values) if np.iscomplexobj(values) else values, mask=is_missing)


def _value_range(values: Any) -> tuple[float, float] | None:
    """The 2nd and 98th percentiles of a masked array [bands, height, width]. None if all masked."""
    step = (max(values.shape) - 1) // _SAMPLE_SIDE + 1
    sample = values[:, ::step, ::step].compressed()
    if not len(sample := sample if len(sample) else values.compressed()):
        return None
    low, high = np.quantile(sample, [0.02, 0.98])
    return (low, high) if low < high else (sample.min(), sample.max())


def _stretch(values: Any, limits: tuple[float, float] | None, is_min_white: bool) -> Image.Image:
    """Map a range onto 0 to 255, as 16 bits would clip to white. Masked values become black."""
    levels = np.interp(values.data, limits or (0, 1), (255, 0) if is_min_white else (0, 255))
    levels[values.mask] = 0
    return _merge_bands(levels.astype(np.uint8))


def _merge_bands(values: Any) -> Image.Image:
    """An image from one or three bands of 8 bits."""
    bands = [Image.fromarray(band) for band in values]
    return Image.merge("RGB", bands) if bands[1:] else bands[0]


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
