"""Input as bytes and lines, before any format is known."""

import io
import os
import re
import stat
import sys
import weakref
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from obbtool.core.errors import ObbError
from obbtool.core.memory import check_input_fits
from obbtool.core.names import Origins
from obbtool.core.progress import Stage
from obbtool.core.values import cached
from obbtool.io.files.guard import note_input

if TYPE_CHECKING:
    from obbtool.io.files.gzipped import Inflated


# JOINED from io.files.signatures: Kinds of file that are not read: how each begins, and how to get
# its boxes into one that is.


class Foreign(NamedTuple):
    what: str
    signature: bytes
    """A regular expression for the first bytes."""
    remedy: str


_EXPORT = (
    "save the boxes with obbtool.write(obbtool.Detections.from_arrays(boxes, scores=scores, "
    'labels=labels, images=images), "boxes.jsonl")'
)
_UNPICKLE = f"It could run code, so it is never loaded. Load it where it was made, and {_EXPORT}"
_TO_CSV = 'Convert it with pandas.read_excel(path).to_csv("boxes.csv", index=False)'
_IN_A_ZIP = rb"PK\x03\x04.{26}"
_PICTURES = (
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II[*+]\0|MM\0[*+]|RIFF.{4}WEBP|BM.{4}\0{4}"
    rb"|.{4}(ftyp(avif|hei[cx]|mif1)|jP  )"
)
KINDS = (
    Foreign("a Python pickle", rb"\x80[\x02-\x05]|\([dl]p\d\n", _UNPICKLE),
    Foreign("a PyTorch pickle", _IN_A_ZIP + rb"[^/\0]*/data\.pkl", _UNPICKLE),
    Foreign(
        "an SQLite database",
        rb"SQLite format 3\0(?!.{52}GP)",
        "Export a table with `ogr2ogr boxes.csv FILE TABLE`, or to boxes.geojson if it is spatial",
    ),
    Foreign(
        "an Arrow or Feather file",
        rb"ARROW1\0\0",
        'Convert it with pandas.read_feather(path).to_parquet("boxes.parquet")',
    ),
    Foreign("an Excel workbook", _IN_A_ZIP + rb"(\[Content_Types]|_rels/|docProps/|xl/)", _TO_CSV),
    Foreign("an Excel 97 workbook or another Office file", rb"\xd0\xcf\x11\xe0", _TO_CSV),
    Foreign("a picture", _PICTURES, "Name its labels or its detections instead"),
    Foreign("a MATLAB file", rb"MATLAB 5", f"Load it with scipy.io.loadmat, and {_EXPORT}"),
    Foreign("an HDF5 file", rb"\x89HDF|MATLAB 7", f"Load it with h5py, and {_EXPORT}"),
    Foreign("a tar archive", rb".{257}ustar", "Unpack it with `tar -xf FILE`, and name the folder"),
    Foreign("a 7z archive", rb"7z\xbc\xaf", "Unpack it with `7z x FILE`, and name the folder"),
    Foreign("xz data", rb"\xfd7zXZ", "Unpack it with `xz -dk FILE`"),
    Foreign("bzip2 data", rb"BZh\d1AY&SY", "Unpack it with `bzip2 -dk FILE`"),
    Foreign("Zstandard data", rb"\x28\xb5\x2f\xfd", "Unpack it with `zstd -d FILE`"),
)


def refuse_foreign(start: bytes, suffix: str, place: str) -> None:
    """Raise an error if the bytes begin a file of one of these kinds."""
    if suffix == ".zip" and start.startswith(b"PK"):  # Whatever its first member is.
        return
    for kind in KINDS:
        if re.match(kind.signature, start, re.DOTALL):
            raise ObbError(f"{place}: this is {kind.what}, which is not read. {kind.remedy}.")


def not_utf8(data: bytes, place: str) -> ObbError:
    """The error for bytes that were to be read as text, and begin no file of these kinds."""
    is_wide = re.match(rb"([^\0]\0){2}|(\0[^\0]){2}", data)
    if is_wide or data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return ObbError(f"{place}: this is not UTF-8 text, but perhaps UTF-16. Save it as UTF-8.")
    if re.search(rb"[\0-\x08]", data[:512]):
        return ObbError(
            f"{place}: this is binary data of a kind that is not read. Export the boxes as CSV or "
            "JSON from the program that wrote it."
        )
    return ObbError(f"{place}: this is not UTF-8 text. Save the file as UTF-8.")


# JOINED from io.files.source: Input as bytes and lines, before any format is known.


STDIN = "-"
_CHUNK_BYTES = 1 << 20
_HEAD_BYTES = 1 << 16
_GZIP_SIGNATURE = b"\x1f\x8b"


class Lines(NamedTuple):
    """Non-blank lines, and their line numbers in the file."""

    text: list[str]
    origins: Origins


class Chunk(NamedTuple):
    """`length` whole lines of checked UTF-8, the first of which has the number `first`."""

    text: bytes
    place: str
    first: int
    length: int

    def without_lines(self, count: int) -> "Chunk":
        """What follows its first few lines."""
        skipped = re.match(rb"(?:[^\r\n]*(?:\r\n?|\n|\Z)){%d}" % count, self.text)
        rest = self.text[skipped.end() :] if skipped else b""
        return Chunk(rest, self.place, self.first + count, self.length - count)

    def lines(self, most: int | None = None) -> Lines:
        numbered = enumerate(io.TextIOWrapper(io.BytesIO(self.text), "utf-8"), self.first)
        kept = dict(islice(((n, line) for n, line in numbered if not line.isspace()), most))
        return Lines(list(kept.values()), Origins.within(self.place, list(kept)))


class InputFile:
    """A file, a pipe or standard input, read as far as it is needed: whole, or in chunks.

    gzip data is unpacked as it is read, and its `stem` and `suffix` are those before the .gz.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path):
            raise ObbError(
                "an input's path is empty. Name a file, a folder, or - for standard input."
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
        self.members: dict[str, bytes] | None = None
        """The same for the unparsed members of a JSON object."""
        self.is_read_whole = True
        """A reader clears this if its table lacks something that the file holds."""
        self.subfolder = ""
        """Such as "day1/", to put before an image's name where those repeat between subfolders."""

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
        """The name of the image, in a format with a file for each."""
        return self.stem and self.subfolder + self.stem

    @cached
    def start(self) -> bytes:
        """Enough of the first bytes to hold the `head`."""
        start = self._first_bytes()
        if start.startswith(_GZIP_SIGNATURE) and not self._is_gzipped:
            self._switch_to_gzip(start)
            start = self._first_bytes()
        opening = start[:512]
        if b"\0" in opening or not opening.isascii() or opening.startswith(b"("):
            refuse_foreign(start, self.suffix, self.name)
        return start

    def _first_bytes(self) -> bytes:
        if 0 < (self._file_size or 0) < _HEAD_BYTES and not self._is_gzipped:
            # A folder has thousands like this, for which a stream would be half of all the time.
            with suppress(OSError):
                descriptor = os.open(self.name, os.O_RDONLY | getattr(os, "O_BINARY", 0))
                try:
                    start = os.read(descriptor, _HEAD_BYTES)
                finally:
                    os.close(descriptor)
                if len(start) == self._file_size:
                    self._is_short = True
                    return start
        with self._opened(0) as stream:
            start = stream.read(wanted := 2 * _HEAD_BYTES)
            while len(start) == wanted and len(start.removeprefix(BOM_UTF8).lstrip()) < _HEAD_BYTES:
                start, wanted = start + stream.read(wanted), 2 * wanted
        self._is_short = len(start) < wanted
        return start

    def _switch_to_gzip(self, held: bytes) -> None:
        if not self._is_file:
            self._pipe = io.BufferedReader(self._inflated(self._pipe, held))
        elif len(held) > _HEAD_BYTES:  # Anything smaller cannot reach the limit.
            with self._opened(0) as stream:
                self._inflated(stream).skim()
        self._is_gzipped = True

    def _inflated(self, packed: BinaryIO, held: bytes = b"") -> "Inflated":
        from obbtool.io.files.gzipped import Inflated

        return Inflated(packed, held, self.name, self._file_size or 0)

    @cached
    def data(self) -> bytes:
        start = self.start
        if self._is_short:
            return start
        check_input_fits(self.name, 2 * self.size())  # With what it is parsed into.
        with self._opened(0) as stream:
            return stream.read() if self._is_file else start + stream.read()

    @cached
    def head(self) -> bytes:
        """The first bytes that are not blank, to recognise the format by."""
        return self.start.removeprefix(BOM_UTF8).lstrip()[:_HEAD_BYTES]

    def seekable(self) -> AbstractContextManager[BinaryIO]:
        """A plain file is not read into memory for this."""
        return self._opened(0) if self._is_plain else io.BytesIO(self.data)

    @property
    def _is_plain(self) -> bool:
        """Whether its bytes lie on disk as they are, and are too many for `start`."""
        is_stored = self.start and self._is_file and type(self) is InputFile
        return bool(is_stored) and not (self._is_gzipped or self._is_short)

    def tail(self, size: int) -> bytes:
        with self.seekable() as stream:
            stream.seek(max(stream.seek(0, os.SEEK_END) - size, 0))
            return stream.read()

    def utf8(self) -> bytes:
        """The bytes, checked to be text and without a byte order mark."""
        return self._checked(self.data, 1)

    def chunks(self) -> Iterator[Chunk]:
        """Yield the text in chunks small enough to parse in cache. A pipe can be read only once."""
        first = 1
        for piece in self._pieces():
            text = self._checked(piece, first)
            codes = np.frombuffer(text, np.uint8)
            is_an_end = codes == ord("\n")
            if b"\r" in text:  # A line feed that follows one ends no second line.
                is_a_return = codes == ord("\r")
                np.greater(is_an_end[1:], is_a_return[:-1], out=is_an_end[1:])
                is_an_end |= is_a_return
            count = int(np.count_nonzero(is_an_end)) + (not text.endswith((b"\n", b"\r")))
            yield Chunk(text, f"{self.name}, line", first, count)
            first += count
            self.stage.done += len(piece)

    def batches(self) -> Iterator[Lines]:
        return (lines for chunk in self.chunks() if (lines := chunk.lines()).text)

    def _pieces(self) -> Iterator[bytes]:
        """Yield the bytes in pieces that end at line breaks."""
        held = self.start
        opened: AbstractContextManager[BinaryIO] = self._opened(len(held))
        if self._is_short or "data" in vars(self):
            held, opened = b"", nullcontext(io.BytesIO(self.data))
        elif self._is_plain:
            with self._opened(0) as stream:
                yield from iter(partial(_whole_lines, stream), b"")
            return
        with opened as stream:
            while piece := held + stream.read(_CHUNK_BYTES) + stream.readline():
                yield piece
                held = b""

    @contextmanager
    def _opened(self, offset: int) -> Iterator[BinaryIO]:
        """Reopen a file at `offset`, since a folder has too many to keep open. A pipe continues."""
        try:
            if self.path and self._is_file:
                with self._reopened(self.path) as stream:
                    if self._is_gzipped:
                        (unpacked := io.BufferedReader(self._inflated(stream))).read(offset)
                        yield unpacked
                    else:
                        stream.seek(offset)
                        yield stream
            else:
                yield self._pipe
        except OSError as error:
            raise ObbError(f"{self.name}: {error.strerror}. Check the path.") from None

    def _reopened(self, path: Path) -> BinaryIO:
        return path.open("rb")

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

    @cached
    def _pipe(self) -> BinaryIO:
        if self.path is None:
            if sys.stdin is None or sys.stdin.closed:
                raise ObbError("standard input is closed. Pipe the boxes in, or name a file.")
            return sys.stdin.buffer
        stream = self.path.open("rb")
        weakref.finalize(self, stream.close)
        return stream

    def _checked(self, text: bytes, first_line: int) -> bytes:
        if first_line == 1 and b"\0" in text[:4]:
            raise not_utf8(text, f"{self.name}, line 1")
        try:
            if not text.isascii():
                text.decode()
        except UnicodeDecodeError as error:
            line = len(text[: error.start + 1].splitlines()) + first_line - 1
            raise not_utf8(text, f"{self.name}, line {line}") from None
        return text.removeprefix(BOM_UTF8) if first_line == 1 else text

    def is_folder(self) -> bool:
        return self.path is not None and self.path.is_dir()

    def is_zipped(self) -> bool:
        return self.start.startswith((b"PK\x03\x04", b"PK\x05\x06"))

    def enclosing_zip(self) -> Path | None:
        """The archive that a path such as set.zip/val leads into."""
        parents = self.path.parents if self.path and not self.path.exists() else ()
        return next((p for p in parents if p.suffix.lower() == ".zip" and p.is_file()), None)

    def is_collection(self) -> bool:
        """Whether this is a folder, a zip or a folder in a zip. A zip of arrays is NPZ instead."""
        if self.is_folder() or self.enclosing_zip() or self.suffix == ".zip":
            return True
        first_name = self.start[30 : 30 + int.from_bytes(self.start[26:28], "little")]
        return self.suffix != ".npz" and self.is_zipped() and not first_name.endswith(b".npy")

    def size(self) -> int:
        """The size in bytes, or 0 if it is not known before reading, as for a pipe."""
        return 0 if self.name.endswith(".gz") else self._file_size or 0

    def release(self) -> None:
        """Free the cached bytes, since all of a folder's files may not fit in memory at once."""
        self.parsed = self.members = None
        for name in ("start", "data", "head"):
            vars(self).pop(name, None)


def _whole_lines(file: BinaryIO) -> bytes:
    """The next chunk. Its end is found first, since appending the last line would copy it all."""
    start = file.tell()
    size = file.seek(start + _CHUNK_BYTES) + len(file.readline()) - start
    file.seek(start)
    return file.read(size)


def without_gz(name: str) -> str:
    return name[:-3] if name[-3:].lower() == ".gz" else name


def suffix_of(name: str) -> str:
    """A file name's extension in lower case, apart from any .gz."""
    return _stem_and_suffix(name)[1]


def stem_of(name: str) -> str:
    return _stem_and_suffix(name)[0]


def _stem_and_suffix(name: str) -> tuple[str, str]:
    stem, suffix = os.path.splitext(without_gz(name))
    return stem, suffix.lower()
