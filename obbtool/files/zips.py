"""Zip archives, read as folders. Nothing is ever unpacked to disk."""

import io
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import PurePosixPath

from obbtool.errors import ObbError, listed
from obbtool.files.folders import chosen_names
from obbtool.files.source import InputFile
from obbtool.memory import fits_in_memory

MAX_EXPANSION, FREE_BYTES = 100, 10**8
"""The zip-bomb limit: the larger of this ratio and this many bytes. Labels compress about 3:1."""


class Member(InputFile):
    def __init__(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, place: str) -> None:
        super().__init__(f"{place}/{_path(entry)}")
        self._archive, self._entry = archive, entry

    @cached_property
    def stem(self) -> str:
        return _path(self._entry).stem

    @cached_property
    def start(self) -> bytes:
        self._is_short = True
        return unpacked(self._archive, self._entry, self.name)

    def size(self) -> int:
        return self._entry.file_size


def opened(file: InputFile) -> zipfile.ZipFile:
    stream = io.BytesIO(file.data)
    with _explained(file.name):
        return zipfile.ZipFile(stream, metadata_encoding="utf-8")


def unpacked(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, place: str) -> bytes:
    if not fits_in_memory(2 * entry.file_size):
        raise ObbError(f"{place}: its {entry.file_size / 1e9:,.1f} GB do not fit in memory.")
    if entry.flag_bits & 1:
        raise ObbError(f"{place}: this is encrypted. Unpack it, and name the folder.")
    with _explained(place), archive.open(entry) as stream:
        return stream.read(entry.file_size + 1)  # Bounded by the declared size, whatever it holds.


def members(file: InputFile, within: str, *choices: Collection[str]) -> list[InputFile]:
    """The files of one folder in an archive: the one named, or the only one that has any."""
    archive = opened(file)
    entries = {
        str(path): entry
        for entry in archive.infolist()
        if entry.filename and not entry.is_dir() and (path := _path(entry)).is_relative_to(within)
        if not any(part == "__MACOSX" or part.startswith(".") for part in path.parts)
    }
    if len(set(archive.namelist())) < len(archive.infolist()):
        raise ObbError(f"{file.name}: it holds two files of one name. Write it again.")
    if within and not entries:
        raise ObbError(f"{file.name}: it has no folder {within}. Check the path.")
    names = chosen_names(sorted(entries), choices, file.name)
    folders = sorted({str(PurePosixPath(name).parent) for name in names})
    if len(folders) > 1:
        raise ObbError(
            f"{file.name}: its files lie in several folders: {listed(folders)}. Name one, as in "
            f"{file.name}/{folders[-1]}."
        )
    size = sum(entries[name].file_size for name in names)
    if size > max(FREE_BYTES, MAX_EXPANSION * len(file.data)):
        raise ObbError(
            f"{file.name}: it would expand to {size / 1e6:,.0f} MB, past the limit of "
            f"{MAX_EXPANSION} times its size. If that is right, unpack it and name the folder."
        )
    return [Member(archive, entries[name], file.name) for name in names]


def encode(files: Mapping[str, Iterable[bytes]], packed: bool = True) -> Iterator[bytes]:
    """Encode a flat archive. The same files always give the same bytes."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, pieces in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            method = zipfile.ZIP_DEFLATED if packed else zipfile.ZIP_STORED
            archive.writestr(entry, b"".join(pieces), method)
    yield stream.getvalue()


def _path(entry: zipfile.ZipInfo) -> PurePosixPath:
    return PurePosixPath(entry.filename.replace("\\", "/").lstrip("/"))


@contextmanager
def _explained(place: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise ObbError(
            f"{place}: a name in it is not UTF-8. Unpack it, and name the folder."
        ) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
        raise ObbError(f"{place}: this archive is damaged or truncated. Write it again.") from None
