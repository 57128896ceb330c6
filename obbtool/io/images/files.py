"""Read an image file's header, which gives its size and orientation, or open it with Pillow.

A file may store its pixels rotated or mirrored, and state that in its EXIF orientation. Boxes,
sizes and windows always refer to the image as it is shown. Only `Header` knows how it is stored.
"""

import os
import re
import struct
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile

from obbtool.core.arrays import Floats
from obbtool.core.errors import ObbError, cli_or_python

Window = tuple[int, int, int, int]
"""Left, top, right and bottom."""

_Tag = ExifTags.Base
_GDAL_NODATA_TAG = 42113
_OVERVIEW_BIT, _MASK_BIT = 1, 4
"""The bits of a TIFF directory's NewSubfileType."""
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_SIGNATURE = b"\xff\xd8\xff"
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_EXIF_MARKER, _JPEG_SCAN_MARKER = 0xE1, 0xDA
_WEBP_EXIF_BIT = 8
_MAX_EXIF_BYTES = 1 << 17
_HEADER_ERRORS = (OSError, ValueError, SyntaxError, LookupError, TypeError, struct.error)
"""What the parsers here and in Pillow raise for a damaged header."""


class Header(NamedTuple):
    """What a file states about its image. A TIFF has one for each page, overview and mask."""

    stored_size: tuple[int, int]
    orientation: int = 1
    is_overview: bool = False
    is_mask: bool = False
    is_min_white: bool = False
    """Whether the lowest value is white."""
    is_premultiplied: bool = False
    """Whether the colours have been multiplied by the alpha band."""
    nodata: float | None = None

    @property
    def is_sideways(self) -> bool:
        """Whether the stored rows are shown as columns."""
        return self.orientation in (5, 6, 7, 8)

    @property
    def size(self) -> tuple[int, int]:
        """The width and height as the image is shown."""
        return self.stored_size[::-1] if self.is_sideways else self.stored_size

    def to_stored(self) -> Floats:
        """[3, 3]: the matrix that moves a point of the shown image to the stored one."""
        (width, height), (x, y) = self.stored_size, self._directions()
        matrix = np.array([[x, 0, width * (x < 0)], [0, y, height * (y < 0)], [0, 0, 1]], float)
        return matrix[:, [1, 0, 2]] if self.is_sideways else matrix

    def stored_ranges(self, window: Window) -> tuple[Any, Any]:
        """The ranges of stored rows and of stored columns that a window shows."""
        left, top, right, bottom = window
        x, y, _ = np.sort(self.to_stored() @ [[left, right], [top, bottom], [1, 1]]).astype(int)
        return tuple(y.tolist()), tuple(x.tolist())

    def orient(self, stored: Any) -> Any:
        """A view of stored values [..., rows, columns] as they are shown."""
        x, y = self._directions()
        mirrored = stored[..., ::y, ::x]
        return mirrored.swapaxes(-1, -2) if self.is_sideways else mirrored

    def _directions(self) -> tuple[int, int]:
        """For the stored x and y axes: -1 if the axis is shown reversed, and otherwise 1."""
        return (
            -1 if self.orientation in (2, 3, 7, 8) else 1,
            -1 if self.orientation in (3, 4, 6, 7) else 1,
        )


@contextmanager
def open_image(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Open an image. Pillow decodes lazily, so errors inside the block are also explained."""
    try:
        with Image.open(path) as image:
            yield image
    except Image.DecompressionBombError:
        otherwise = cli_or_python(
            command_line="", python=" Or increase PIL.Image.MAX_IMAGE_PIXELS."
        )
        raise ObbError(
            f"{path}: this image is too large to decode in memory. Convert it to a TIFF, for "
            "example with `gdal_translate -co TILED=YES`, because a TIFF can be read in "
            f"parts.{otherwise}"
        ) from None
    except ObbError:
        raise
    except (OSError, SyntaxError, ValueError) as error:
        cause = str(error).partition(" '")[0]
        raise ObbError(f"{path}: this image cannot be read ({cause}). Replace it.") from None


def read_image_size(stream: IO[bytes]) -> tuple[int, int] | None:
    """The width and height as the image is shown, or None if the header cannot be read."""
    headers = _read_headers(stream, 1)
    return headers[0].size if headers else None


def read_headers(path: Path) -> list[Header]:
    """The file's headers, of which the first is the image's. Empty if it cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        return _read_headers(file, None)
    return []


def _read_headers(stream: IO[bytes], limit: int | None) -> list[Header]:
    signature = stream.read(16)
    stream.seek(0)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # They are about damaged metadata.
            if signature.startswith(_TIFF_SIGNATURES):
                headers = list(islice(_tiff_headers(stream), limit))
            elif signature.startswith(_JPEG_SIGNATURE):
                headers = [_jpeg_header(stream)]
            elif signature.startswith(b"WEBP", 8):
                headers = [_webp_header(stream)]
            else:
                image = _open_header(stream, signature)
                headers = [Header(image.size, _orientation(_find_exif(image, stream)))]
    except (*_HEADER_ERRORS, RuntimeError, Image.DecompressionBombError):
        return []
    return headers if headers and min(headers[0].size) > 0 else []


def _open_header(stream: IO[bytes], signature: bytes) -> Image.Image:
    """As `Image.open`, but without its limit on pixels, since none are decoded.

    Pillow's parsers of JPEG and WebP apply that limit themselves, so they are not used.
    """
    for load_plugins in Image.preinit, Image.init:  # The first loads only the common formats.
        load_plugins()
        for open_image, accepts in Image.OPEN.values():
            if accepts and accepts(signature) is True:
                return open_image(stream, "")
    raise ValueError("unknown image format")


def _jpeg_header(stream: IO[bytes]) -> Header:
    """Read the segments before the pixels. As in libjpeg, stray bytes between them are skipped."""
    width, height, exif, previous = 0, 0, b"", 0
    while True:
        marker = stream.read(1)[0]
        if previous == 0xFF and marker == _JPEG_SCAN_MARKER:
            return Header((width, height), _orientation(exif))
        has_segment = previous == 0xFF and 0xC0 <= marker < 0xFF and not 0xD0 <= marker <= 0xD9
        if has_segment:
            segment = stream.read(max(int.from_bytes(stream.read(2)) - 2, 0))
            if marker in _JPEG_FRAME_MARKERS:
                height, width = struct.unpack_from(">xHH", segment)
            elif marker == _JPEG_EXIF_MARKER and segment.startswith(b"Exif\0\0"):
                exif = exif or segment
        previous = marker


def _webp_header(stream: IO[bytes]) -> Header:
    """The first chunk has the size. Only the extended format, VP8X, can have EXIF."""
    riff_length, kind, start = struct.unpack("<4xI4x4s4x10s", stream.read(30))
    if kind == b"VP8 ":
        width, height = struct.unpack_from("<HH", start, 6)
        return Header((width & 0x3FFF, height & 0x3FFF))
    if kind == b"VP8L":
        (bits,) = struct.unpack_from("<I", start, 1)
        return Header(((bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1))
    if kind != b"VP8X":
        raise ValueError("unknown kind of WebP")
    size = int.from_bytes(start[4:7], "little") + 1, int.from_bytes(start[7:], "little") + 1
    # As in libwebp, EXIF counts only if its flag is set. A file that ends too early is an error,
    # since its orientation is unknown.
    while start[0] & _WEBP_EXIF_BIT and stream.tell() < 8 + riff_length:
        kind, length = struct.unpack("<4sI", stream.read(8))
        if kind == b"EXIF":
            length = min(length, _MAX_EXIF_BYTES)
            (exif,) = struct.unpack(f"{length}s", stream.read(length))
            return Header(size, _orientation(exif))
        stream.seek(length + length % 2, os.SEEK_CUR)
    return Header(size)


def _tiff_headers(stream: IO[bytes]) -> Iterator[Header]:
    """Read only the tags, since Pillow cannot open every TIFF, such as one with many bands.

    A damaged directory has the size 0 x 0, and is the last.
    """
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    signature = stream.read(4)
    # Pillow recognises a BigTIFF only by its little-endian signature, and `prefix` overrides that.
    start = b"II+\0" + stream.read(12) if b"+" in signature else signature + stream.read(4)
    tags, visited = ImageFileDirectory_v2(start, prefix=signature[:2]), {0}
    while tags.next not in visited:
        visited.add(tags.next)
        try:
            stream.seek(tags.next)
            tags.load(stream)
            yield _tiff_header(tags)
        except _HEADER_ERRORS:
            yield Header((0, 0))
            return


def _tiff_header(tags: Mapping[int, Any]) -> Header:
    kind, nodata = tags.get(_Tag.NewSubfileType, 0), None
    with suppress(*_HEADER_ERRORS):
        nodata = float(tags[_GDAL_NODATA_TAG])
    return Header(
        (int(tags[_Tag.ImageWidth]), int(tags[_Tag.ImageLength])),
        tags.get(_Tag.Orientation, 1),
        is_overview=bool(kind & _OVERVIEW_BIT),
        is_mask=bool(kind & _MASK_BIT),
        is_min_white=tags.get(_Tag.PhotometricInterpretation) == 0,
        is_premultiplied=1 in tags.get(_Tag.ExtraSamples, ()),
        nodata=nodata,
    )


def _find_exif(image: Image.Image, stream: IO[bytes]) -> bytes:
    """Find the EXIF data without `getexif`, which decodes a whole PNG to look for it."""
    if (data := image.info.get("exif")) or image.format != "PNG":
        return data or b""
    stream.seek(max(stream.tell(), stream.seek(0, os.SEEK_END) - _MAX_EXIF_BYTES))
    found = re.search(rb"eXIf(II\*\0|MM\0\*)", tail := stream.read())
    return tail[found.start(1) :] if found else b""


def _orientation(exif_data: bytes) -> int:
    if exif_data:
        with suppress(*_HEADER_ERRORS):  # Damaged EXIF rotates nothing, as in OpenCV.
            (exif := Image.Exif()).load(exif_data)
            return int(exif[_Tag.Orientation])
    return 1
