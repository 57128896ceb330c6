"""gzip data as a stream of what it holds, within the limit on expansion."""

import io
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from obbtool.core.errors import ObbError

MAX_EXPANSION, FREE_BYTES = 100, 10**8
"""The zip-bomb limit: the larger of this ratio and this many bytes. Labels compress about 3:1."""
_PACKED_STEP, _STEP = 1 << 16, 1 << 20
_GZIP_HEADER = 16 + zlib.MAX_WBITS


class Inflated(io.RawIOBase):
    """`packed` begins with the bytes `held`. Its `size` is 0 if it is not known, as for a pipe."""

    def __init__(
        self, packed: BinaryIO, held: bytes, place: str, size: int, free_bytes: int = FREE_BYTES
    ) -> None:
        self._packed, self._place, self._size, self._free_bytes = packed, place, size, free_bytes
        self._taken, self._unused, self._given = len(held), len(held), 0
        self._pieces, self._piece = self._inflate(held), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._piece = self._piece or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(self._piece))
        buffer[:count], self._piece = self._piece[:count], self._piece[count:]
        return count

    def skim(self) -> None:
        """Discard the data while it expands like a bomb, to reach the limit without parsing."""
        for _ in self._pieces:
            if self._given < MAX_EXPANSION * (self._taken - self._unused):
                return

    def _inflate(self, waiting: bytes) -> Iterator[bytes]:
        """Yield pieces that are not empty. Several members are one stream, as `cat` makes it."""
        while waiting := self._next_member(waiting):
            member = zlib.decompressobj(_GZIP_HEADER)
            while not member.eof:
                waiting = waiting or self._take()
                try:
                    piece = member.decompress(waiting, _STEP)
                except zlib.error:
                    raise self._damaged() from None
                if not (piece or waiting or member.eof):
                    raise self._damaged()
                waiting = member.unused_data if member.eof else member.unconsumed_tail
                self._unused = len(waiting)
                if piece:
                    yield self._counted(piece)

    def _next_member(self, waiting: bytes) -> bytes:
        """Skip the zeros that may pad a member."""
        while not (waiting := waiting.lstrip(b"\0")):
            if not (waiting := self._take()):
                break
        return waiting

    def _take(self) -> bytes:
        data = self._packed.read(_PACKED_STEP)
        self._taken += len(data)
        return data

    def _counted(self, piece: bytes) -> bytes:
        self._given += len(piece)
        if self._given > max(self._free_bytes, MAX_EXPANSION * (self._size or self._taken)):
            raise ObbError(
                f"{self._place}: it expands past the limit of {MAX_EXPANSION} times its size. If "
                "that is right, unpack it with gunzip first."
            )
        return piece

    def _damaged(self) -> ObbError:
        return ObbError(f"{self._place}: this gzip data is damaged or truncated. Write it again.")
