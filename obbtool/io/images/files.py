"""Opening a picture, and its size as it is shown, from its header. EXIF may give it a turn."""

import mmap
import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from obbtool.core.errors import ObbError, worded

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

_ORIENTATION, _QUARTER_TURNS = 274, (5, 6, 7, 8)
_TAIL_BYTES = 1 << 17


@contextmanager
def opened_picture(path: Path) -> "Iterator[Picture]":
    """Pillow decodes on first use, so its errors within the block are explained too."""
    from PIL import Image

    try:
        with Image.open(path) as picture:
            yield picture
    except Image.DecompressionBombError:
        otherwise = worded(command_line="", python=" Or raise PIL.Image.MAX_IMAGE_PIXELS.")
        raise ObbError(
            f"{path}: this picture is too large to decode whole. Make it a TIFF, which is read in "
            f"windows, as with `gdal_translate -co TILED=YES`.{otherwise}"
        ) from None
    except ObbError:
        raise
    except (OSError, SyntaxError, ValueError) as error:
        cause = str(error).partition(" '")[0]
        raise ObbError(f"{path}: this picture cannot be read ({cause}). Replace it.") from None


def picture_size(stream: IO[bytes]) -> tuple[int, int] | None:
    """Width and height, or None if they cannot be read."""
    import imagesize

    start = stream.read(21)
    stream.seek(0)
    width, height = imagesize.get(stream)  # It turns JPEG and TIFF itself.
    if min(width, height) <= 0:
        return _size_by_pillow(stream)
    exif = b""
    if start.startswith(b"\x89PNG"):
        exif = _png_exif(stream)
    elif start[8:16] == b"WEBPVP8X" and start[20] & 0x08:  # The flag for an EXIF chunk.
        exif = _webp_exif(stream)
    is_turned = _orientation(exif.removeprefix(b"Exif\0\0")) in _QUARTER_TURNS
    return (height, width) if is_turned else (width, height)


def _png_exif(stream: IO[bytes]) -> bytes:
    """Pillow would decode the whole picture to look for this chunk."""
    stream.seek(8)
    while len(header := stream.read(8)) == 8 and header[4:] != b"IDAT":
        length = int.from_bytes(header[:4], "big")
        if header[4:] == b"eXIf":
            return stream.read(min(length, _TAIL_BYTES))
        stream.seek(length + 4, os.SEEK_CUR)
    # It may also follow the pixels, whose chunks are too many to step through.
    pixels = stream.tell()
    stream.seek(max(pixels, stream.seek(0, os.SEEK_END) - _TAIL_BYTES))
    found = re.search(rb"eXIf(II\*\0|MM\0\*)", tail := stream.read())
    return tail[found.start(1) :] if found else b""


def _webp_exif(stream: IO[bytes]) -> bytes:
    stream.seek(12)
    while len(header := stream.read(8)) == 8:
        length = int.from_bytes(header[4:], "little")
        if header[:4] == b"EXIF":
            return stream.read(min(length, _TAIL_BYTES))
        stream.seek(length + length % 2, os.SEEK_CUR)
    return b""


def tiff_orientation(path: Path) -> int:
    """EXIF's number for how the picture is to be turned and mirrored. 1 is not at all."""
    with (
        suppress(OSError, ValueError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as tiff,
    ):
        return _orientation(tiff) if tiff[:4] in (b"II*\0", b"MM\0*") else 1
    return 1


def _orientation(tiff: bytes | mmap.mmap) -> int:
    """Read the first directory of tags. A damaged one turns nothing, as in Pillow and OpenCV."""
    order = "<" if tiff[:2] == b"II" else ">"
    with suppress(struct.error):
        (offset,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, offset)
        for entry in range(offset + 2, offset + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", tiff, entry)
            if tag == _ORIENTATION:
                return int(
                    struct.unpack_from(order + ("I" if kind == 4 else "H"), tiff, entry + 8)[0]
                )
    return 1


def _size_by_pillow(stream: IO[bytes]) -> tuple[int, int] | None:
    """For the rarer formats, such as AVIF."""
    from PIL import Image

    stream.seek(0)
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(stream) as picture:
            is_turned = picture.getexif().get(_ORIENTATION) in _QUARTER_TURNS
            return (picture.height, picture.width) if is_turned else picture.size
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
