"""Read a file, a pipe or standard input as bytes and lines, before its format is known."""

import io
import os
import re
import stat
import sys
import weakref
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from obbtool.core.errors import ObbError, check_input_fits
from obbtool.core.names import Origins
from obbtool.core.progress import Stage
from obbtool.core.values import cached
from obbtool.io.files.guard import note_input

if TYPE_CHECKING:
    from obbtool.io.files.gzipped import GzipStream

STDIN = "-"
_CHUNK_BYTES = 1 << 20
_HEAD_BYTES = 1 << 16
_GZIP_SIGNATURE = b"\x1f\x8b"
_PICKLE = re.compile(rb"\x80[\x02-\x05]|\([dl]p\d\n|PK\x03\x04.{26}[^/\0]*/data\.pkl", re.DOTALL)
"""The first bytes of a binary pickle, of a text pickle, and of a file from `torch.save`."""


class Lines(NamedTuple):
    """Non-blank lines, and their line numbers in the file."""

    text: list[str]
    origins: Origins


class Chunk(NamedTuple):
    """Whole lines of valid UTF-8 from a file."""

    text: bytes
    place: str
    first: int
    """The number of the first line."""
    length: int
    """The number of lines."""

    def without_lines(self, count: int) -> "Chunk":
        """Drop the first `count` lines."""
        skipped = re.match(rb"(?:[^\r\n]*(?:\r\n?|\n|\Z)){%d}" % count, self.text)
        rest = self.text[skipped.end() :] if skipped else b""
        return Chunk(rest, self.place, self.first + count, self.length - count)

    def lines(self, limit: int | None = None) -> Lines:
        """Decode the non-blank lines: all of them, or only the first few."""
        numbered = enumerate(io.TextIOWrapper(io.BytesIO(self.text), "utf-8"), self.first)
        kept = dict(islice(((n, line) for n, line in numbered if not line.isspace()), limit))
        return Lines(list(kept.values()), Origins.from_numbers(self.place, list(kept)))


class InputFile:
    """A file, a pipe or standard input. It is read only when needed, whole or in chunks.

    gzip data is decompressed as it is read. `stem` and `suffix` ignore a final ".gz".
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path):
            raise ObbError(
                "an input path is empty. Give the path of a file or a folder, or '-' for standard "
                "input."
            )
        self.path = None if path == STDIN else path if isinstance(path, Path) else Path(path)
        self.name = str(self.path or "standard input")
        self._stem, self.suffix = _stem_and_suffix(self.path.name) if self.path else ("", "")
        self.stage = Stage(self.name)
        note_input(path)
        self._is_short = False
        """Whether `start` holds the whole file."""
        self._is_gzipped = False
        self.parsed: Any = None
        """The parsed JSON or XML, cached between format detection and reading."""
        self.json_members: dict[str, memoryview] | None = None
        """The unparsed members of a JSON object, cached between format detection and reading."""
        self.is_read_whole = True
        """A reader sets this to False if the file holds something that its table does not."""
        self.has_other_inputs = False
        """If True, numbered images also get this file's name, so that inputs do not clash."""
        self.subfolder = ""
        """A prefix for image names, such as "day1/", if the same names occur in several folders."""

    @cached
    def stem(self) -> str | None:
        """The file's stem, used to name an image or a class. None for a pipe."""
        if not (self.path and self._is_file):
            return None
        if not self._stem.isascii() and re.search("[\ud800-\udfff]", self._stem):
            raise ObbError(f"{self.name}: the file's name is not UTF-8. Rename it.")
        return self._stem

    @property
    def image(self) -> str | None:
        """The image's name, for formats that have one file for each image."""
        return self.stem and self.subfolder + self.stem

    def size(self) -> int:
        """The size in bytes, or 0 if it is not known before reading, as for a pipe."""
        return 0 if self.name.endswith(".gz") else self._file_size or 0

    def is_folder(self) -> bool:
        return self.path is not None and self.path.is_dir()

    def is_zipped(self) -> bool:
        return self.start.startswith((b"PK\x03\x04", b"PK\x05\x06"))

    def enclosing_zip(self) -> Path | None:
        """The archive that contains this path, such as set.zip for set.zip/val."""
        parents = self.path.parents if self.path and not self.path.exists() else ()
        return next((p for p in parents if p.suffix.lower() == ".zip" and p.is_file()), None)

    def is_collection(self) -> bool:
        """Whether this is a folder, a zip or a path inside a zip. An NPZ file does not count."""
        if self.is_folder() or self.enclosing_zip() or self.suffix == ".zip":
            return True
        first_member = self.start[30 : 30 + int.from_bytes(self.start[26:28], "little")]
        return self.suffix != ".npz" and self.is_zipped() and not first_member.endswith(b".npy")

    @cached
    def start(self) -> bytes:
        """The first bytes of the file, enough to contain `head`."""
        start = self._read_start()
        if start.startswith(_GZIP_SIGNATURE) and not self._is_gzipped:
            self._switch_to_gzip(start)
            start = self._read_start()
        if _PICKLE.match(start) and not (self.suffix == ".zip" and start.startswith(b"PK")):
            from obbtool.io.files.pickles import conversion_advice

            path = self.name if self.path and os.path.isfile(self.path) else None
            raise ObbError(
                f"{self.name}: this is a Python pickle, which is never loaded because it could run "
                f"code. {conversion_advice(start, path, self._is_gzipped)}"
            )
        if self.suffix == ".xlsx" and start.startswith(b"PK"):  # It would be read as a zip of XML.
            raise _unreadable(self.name)
        return start

    @cached
    def head(self) -> bytes:
        """The first bytes after any byte order mark and white space, for format detection."""
        return self.start.removeprefix(BOM_UTF8).lstrip()[:_HEAD_BYTES]

    @cached
    def data(self) -> bytes:
        """All the bytes."""
        start = self.start
        if self._is_short:
            return start
        check_input_fits(self.name, 2 * self.size())  # The bytes, and the table made from them.
        with self._open() as stream:
            return stream.read() if self._is_file else start + stream.read()

    def utf8(self) -> bytes:
        """All the bytes, checked to be UTF-8, without a byte order mark."""
        return self._check_utf8(self.data, 1)

    def seekable(self) -> AbstractContextManager[BinaryIO]:
        """Open a stream that can seek. A large uncompressed file is not read into memory."""
        return self._open() if self._is_large_plain_file else io.BytesIO(self.data)

    def tail(self, size: int) -> bytes:
        """The last `size` bytes."""
        with self.seekable() as stream:
            stream.seek(max(stream.seek(0, os.SEEK_END) - size, 0))
            return stream.read()

    def byte_count(self) -> int:
        """The length of `data`. A large uncompressed file is not read for this."""
        if not self._is_large_plain_file:
            return len(self.data)
        check_input_fits(self.name, 2 * self.size())
        return self.size()

    def read_at(self, start: int, size: int) -> bytes:
        """Up to `size` bytes from the offset `start`."""
        with self.seekable() as stream:
            stream.seek(start)
            return stream.read(size)

    def chunks(self) -> Iterator[Chunk]:
        """Yield the text in chunks that fit in the CPU's cache. A pipe can be read only once."""
        first_line = 1
        for piece in self._read_pieces():
            text = self._check_utf8(piece, first_line)
            count = _count_lines(text)
            yield Chunk(text, f"{self.name}, line", first_line, count)
            first_line += count
            self.stage.done += len(piece)

    def batches(self) -> Iterator[Lines]:
        """Yield the non-blank lines, one chunk at a time."""
        return (lines for chunk in self.chunks() if (lines := chunk.lines()).text)

    def release(self) -> None:
        """Free the cached bytes, since all of a folder's files may not fit in memory at once."""
        self.parsed = self.json_members = None
        for name in ("start", "data", "head"):
            vars(self).pop(name, None)

    def _check_utf8(self, text: bytes, first_line: int) -> bytes:
        # UTF-16 and many binary files are valid UTF-8, but have zero bytes in their first line.
        if first_line == 1 and b"\0" in text[:128].partition(b"\n")[0]:
            raise _unreadable(f"{self.name}, line 1")
        try:
            if not text.isascii():
                text.decode()
        except UnicodeDecodeError as error:
            line = len(text[: error.start + 1].splitlines()) + first_line - 1
            raise _unreadable(f"{self.name}, line {line}") from None
        return text.removeprefix(BOM_UTF8) if first_line == 1 else text

    def _read_start(self) -> bytes:
        if 0 < (self._file_size or 0) < _HEAD_BYTES and not self._is_gzipped:
            # For a folder of small label files, opening buffered streams would double the time.
            with suppress(OSError):
                descriptor = os.open(self.name, os.O_RDONLY | getattr(os, "O_BINARY", 0))
                try:
                    start = os.read(descriptor, _HEAD_BYTES)
                finally:
                    os.close(descriptor)
                if len(start) == self._file_size:
                    self._is_short = True
                    return start
        with self._open() as stream:
            start = stream.read(wanted := 2 * _HEAD_BYTES)
            while len(start) == wanted and len(start.removeprefix(BOM_UTF8).lstrip()) < _HEAD_BYTES:
                start, wanted = start + stream.read(wanted), 2 * wanted
        self._is_short = len(start) < wanted
        return start

    def _read_pieces(self) -> Iterator[bytes]:
        """Yield the bytes in pieces that end at line breaks."""
        already_read = self.start
        opened: AbstractContextManager[BinaryIO] = self._open(len(already_read))
        if self._is_short or "data" in vars(self):
            already_read, opened = b"", nullcontext(io.BytesIO(self.data))
        elif self._is_large_plain_file:
            with self._open() as stream:
                yield from iter(partial(_read_whole_lines, stream), b"")
            return
        with opened as stream:
            while piece := already_read + stream.read(_CHUNK_BYTES) + stream.readline():
                yield piece
                already_read = b""

    def _switch_to_gzip(self, already_read: bytes) -> None:
        if not self._is_file:
            self._pipe = io.BufferedReader(self._decompress(self._pipe, already_read))
        elif len(already_read) > _HEAD_BYTES:  # A smaller file cannot reach the expansion limit.
            with self._open() as stream:
                self._decompress(stream).check_expansion()
        self._is_gzipped = True

    def _decompress(self, stream: BinaryIO, already_read: bytes = b"") -> "GzipStream":
        from obbtool.io.files.gzipped import GzipStream

        return GzipStream(stream, already_read, self.name, self._file_size or 0)

    @contextmanager
    def _open(self, offset: int = 0) -> Iterator[BinaryIO]:
        """Open a file at `offset`, or continue a pipe from where it is.

        Files are opened again for each read, since a folder has too many to keep them all open.
        """
        try:
            if self.path and self._is_file:
                with self._open_raw(self.path) as stream:
                    if self._is_gzipped:
                        decompressed = io.BufferedReader(self._decompress(stream))
                        decompressed.read(offset)
                        yield decompressed
                    else:
                        stream.seek(offset)
                        yield stream
            else:
                yield self._pipe
        except OSError as error:
            raise ObbError(f"{self.name}: {error.strerror}. Check the path.") from None

    def _open_raw(self, path: Path) -> BinaryIO:
        """A file inside a zip overrides this."""
        return path.open("rb")

    @cached
    def _pipe(self) -> BinaryIO:
        if self.path is None:
            if sys.stdin is None or sys.stdin.closed:
                raise ObbError(
                    "standard input is closed. Send the boxes through a pipe, or give the path "
                    "of a file."
                )
            return sys.stdin.buffer
        stream = self.path.open("rb")
        weakref.finalize(self, stream.close)
        return stream

    @cached
    def _file_size(self) -> int | None:
        """The size in bytes, or None if this is not a regular file."""
        with suppress(OSError, ValueError):
            if self.path and stat.S_ISREG((status := os.stat(self.name)).st_mode):
                return status.st_size
        return None

    @property
    def _is_file(self) -> bool:
        return self._file_size is not None

    @property
    def _is_large_plain_file(self) -> bool:
        """Whether this is an uncompressed file on disk that is longer than `start`."""
        is_on_disk = self.start and self._is_file and type(self) is InputFile
        return bool(is_on_disk) and not (self._is_gzipped or self._is_short)


def _unreadable(place: str) -> ObbError:
    return ObbError(
        f"{place}: this is neither UTF-8 text nor a binary format that obbtool reads. If it is "
        "text, save it as UTF-8. If it is an archive, unpack it. Otherwise export the boxes as "
        "CSV or JSON."
    )


def with_unix_line_ends(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _count_lines(text: bytes) -> int:
    """Count lines that end in LF, CRLF or CR. NumPy is faster at this than `bytes.count`."""
    codes = np.frombuffer(text, np.uint8)
    is_line_end = codes == ord("\n")
    if b"\r" in text:
        is_return = codes == ord("\r")
        np.greater(is_line_end[1:], is_return[:-1], out=is_line_end[1:])  # Count CRLF only once.
        is_line_end |= is_return
    return int(np.count_nonzero(is_line_end)) + (not text.endswith((b"\n", b"\r")))


def _read_whole_lines(file: BinaryIO) -> bytes:
    """Read the next chunk. Its end is found first, since appending a line would copy the chunk."""
    start = file.tell()
    size = file.seek(start + _CHUNK_BYTES) + len(file.readline()) - start
    file.seek(start)
    return file.read(size)


def without_gz(name: str) -> str:
    return name[:-3] if name[-3:].lower() == ".gz" else name


def suffix_of(name: str) -> str:
    """A file name's extension in lower case, ignoring a final ".gz"."""
    return _stem_and_suffix(name)[1]


def stem_of(name: str) -> str:
    """A file name without its extension, and without a final ".gz"."""
    return _stem_and_suffix(name)[0]


def _stem_and_suffix(name: str) -> tuple[str, str]:
    stem, suffix = os.path.splitext(without_gz(name))
    return stem, suffix.lower()
