"""Open an image file with Pillow, or read only its size from its header."""

import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from PIL import Image

from obbtool.core.errors import ObbError, cli_or_python

_WIDTH_TAG, _HEIGHT_TAG, _ORIENTATION_TAG = 256, 257, 274
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_TAIL_BYTES = 1 << 17
_HEADER_ERRORS = (OSError, ValueError, SyntaxError, LookupError, TypeError, struct.error)
"""What Pillow's parsers raise for a damaged header."""


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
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
    """The width and height after EXIF rotation, or None if the header cannot be read."""
    signature = stream.read(16)
    stream.seek(0)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # They are about damaged metadata.
            if signature.startswith(_TIFF_SIGNATURES):
                tags = _read_tiff_tags(stream)
                width, height = int(tags[_WIDTH_TAG]), int(tags[_HEIGHT_TAG])
                orientation = tags.get(_ORIENTATION_TAG)
            else:
                image = _open_header(stream, signature)
                (width, height), orientation = image.size, _exif_orientation(image, stream)
    except (*_HEADER_ERRORS, RuntimeError, Image.DecompressionBombError):
        return None
    if min(width, height) <= 0:
        return None
    return (height, width) if orientation in _SIDEWAYS_ORIENTATIONS else (width, height)


def tiff_orientation(path: Path) -> int:
    """A TIFF's EXIF orientation. 1 means that it is neither rotated nor mirrored."""
    with suppress(*_HEADER_ERRORS), path.open("rb") as file:
        return int(_read_tiff_tags(file)[_ORIENTATION_TAG])
    return 1


def _open_header(stream: IO[bytes], signature: bytes) -> Image.Image:
    """As `Image.open`, but without its limit on pixels, since none are decoded."""
    for load_plugins in Image.preinit, Image.init:  # The first loads only the common formats.
        load_plugins()
        for open_image, accepts in Image.OPEN.values():
            if accepts and accepts(signature) is True:
                return open_image(stream, "")
    raise ValueError("unknown image format")


def _read_tiff_tags(stream: IO[bytes]) -> Any:
    """Read only the tags, since Pillow cannot open every TIFF, such as one with many bands."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    signature = stream.read(4)
    # Pillow recognises a BigTIFF only by its little-endian signature, and `prefix` overrides that.
    header = b"II+\0" + stream.read(12) if b"+" in signature else signature + stream.read(4)
    tags = ImageFileDirectory_v2(header, prefix=signature[:2])
    stream.seek(tags.next)
    tags.load(stream)
    return tags


def _exif_orientation(image: Image.Image, stream: IO[bytes]) -> int:
    """Read the orientation without `getexif`, which decodes a whole PNG to look for EXIF."""
    data = image.info.get("exif")
    if not data and image.format == "PNG":
        stream.seek(max(stream.tell(), stream.seek(0, os.SEEK_END) - _PNG_TAIL_BYTES))
        found = re.search(rb"eXIf(II\*\0|MM\0\*)", tail := stream.read())
        data = found and tail[found.start(1) :]
    if data:
        with suppress(*_HEADER_ERRORS):  # Damaged EXIF rotates nothing, as in OpenCV.
            (exif := Image.Exif()).load(data)
            return int(exif[_ORIENTATION_TAG])
    return 1
