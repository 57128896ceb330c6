"""Decompress gzip data with the standard library, and limit how far it may expand."""

import gzip
import io
import zlib
from typing import Any, BinaryIO, cast

from obbtool.core.errors import ObbError

MAX_EXPANSION = 100
"""The maximum ratio of decompressed to compressed size. Labels compress about 3 to 1."""
ALWAYS_ALLOWED_BYTES = 10**8
"""Data may expand to this size whatever the ratio."""
_READ_AHEAD_BYTES = 1 << 17
"""The maximum that `gzip` reads before it decompresses."""


class GzipStream(io.RawIOBase):
    """The decompressed content of `already_read` followed by `stream`.

    `size` is the compressed size, or 0 if that is not known, as for a pipe.
    """

    def __init__(
        self,
        stream: BinaryIO,
        already_read: bytes,
        place: str,
        size: int,
        allowed_bytes: int = ALWAYS_ALLOWED_BYTES,
    ) -> None:
        self._input = _CountingReader(already_read, stream)
        self._gzip = gzip.GzipFile(fileobj=cast(BinaryIO, self._input), mode="rb")
        self._place, self._size, self._allowed_bytes = place, size, allowed_bytes
        self._output_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._gzip.readinto1(buffer)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise ObbError(
                f"{self._place}: this gzip data is damaged or truncated. Create or download the "
                "file again."
            ) from None
        self._output_bytes += count
        input_bytes = self._size or self._input.count
        if self._output_bytes > max(self._allowed_bytes, MAX_EXPANSION * input_bytes):
            raise ObbError(
                f"{self._place}: this gzip data unpacks to more than {MAX_EXPANSION} times its "
                "compressed size, which is the safety limit. If you trust the file, unpack it "
                "with gunzip first."
            )
        return count

    def check_expansion(self) -> None:
        """Discard data while its ratio is too high, so that a gzip bomb fails before parsing."""
        while self.read(1 << 20):
            if self._output_bytes < MAX_EXPANSION * (self._input.count - _READ_AHEAD_BYTES):
                return


class _CountingReader:
    """Reads `prefix` and then `stream`, since a pipe cannot go back to its first bytes."""

    def __init__(self, prefix: bytes, stream: BinaryIO) -> None:
        self._prefix, self._stream = io.BytesIO(prefix), stream
        self.count = 0

    def read(self, size: int) -> bytes:
        data = self._prefix.read(size)
        data += self._stream.read(size - len(data))
        self.count += len(data)
        return data
