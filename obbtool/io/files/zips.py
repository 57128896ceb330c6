"""Zip archives, read as folders. Nothing is ever unpacked to disk."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO

from obbtool.core.errors import ObbError
from obbtool.core.memory import fits_in_memory
from obbtool.io.files.gzipped import FREE_BYTES, MAX_EXPANSION, Inflated
from obbtool.io.files.source import InputFile
from obbtool.io.files.trees import Tree, is_hidden

_HELD_BYTES = 1 << 25


class ZipTree(Tree):
    """An archive as a folder whose path is the archive's own."""

    is_archive = True

    def __init__(self, file: InputFile) -> None:
        super().__init__()
        self.root, self._size = Path(file.name), file.size()
        # A data set's pictures need not fit in memory. Small members are read faster from there.
        if self._size > _HELD_BYTES and file.suffix == ".zip":
            with _explained(file.name):
                self.archive = zipfile.ZipFile(file.name, metadata_encoding="utf-8")
        else:
            self.archive, self._size = opened(file), len(file.data)
        if len(set(self.archive.namelist())) < len(self.archive.infolist()):
            raise ObbError(f"{file.name}: it holds two files of one name. Write it again.")
        # By text, since a zip has thousands of files and a Path for each is slow to make.
        self._files: dict[str, zipfile.ZipInfo] = {}
        self._folders: dict[Path, dict[str, bool]] = {self.root: {}}
        home = cache(self._added_folder)
        for entry in self.archive.infolist():
            inner, _, name = entry.filename.replace("\\", "/").rpartition("/")
            if (folder := home(inner)) and name and not is_hidden(name):
                self._files[f"{folder}{os.sep}{name}"] = entry
                self._folders[folder].setdefault(name, False)
        self.free_bytes = FREE_BYTES // max(1, sum(name.endswith(".gz") for name in self._files))
        """Each gzipped member's part of what any archive may expand to."""

    def _added_folder(self, inner: str) -> Path | None:
        """None for one that is hidden."""
        path, parts = self.root, PurePosixPath(inner.lstrip("/")).parts
        if any(map(is_hidden, parts)):
            return None
        for name in parts:
            self._folders[path].setdefault(name, True)
            self._folders.setdefault(path := path / name, {})
        return path

    def _listing(self, folder: Path) -> dict[str, bool]:
        if folder not in self._folders:
            inner = os.path.relpath(folder, self.root)
            raise ObbError(f"{self.root}: it has no folder {inner}. Check the path.")
        return self._folders[folder]

    def is_folder(self, path: Path) -> bool:
        return path in self._folders

    def is_file(self, path: Path) -> bool:
        return str(path) in self._files

    def joined(self, folder: Path, relative: str | Path) -> Path:
        inner = os.path.normpath(Path(os.path.relpath(folder, self.root), relative))
        return self.root / inner

    def real(self, path: Path) -> Path:
        return path

    def file(self, path: Path) -> InputFile:
        return _Member(self, self._files[str(path)], path)

    def files(self, paths: Sequence[Path]) -> list[InputFile]:
        self.check_expansion(sum(self._files[str(path)].file_size for path in paths))
        return super().files(paths)

    def check_expansion(self, size: int) -> None:
        if size > max(FREE_BYTES, MAX_EXPANSION * self._size):
            raise ObbError(
                f"{self.root}: it would expand to {size / 1e6:,.0f} MB, past the limit of "
                f"{MAX_EXPANSION} times its size. If that is right, unpack it and name the folder."
            )

    @contextmanager
    def opened(self, path: Path) -> Iterator[IO[bytes]]:
        with _opened_entry(self.archive, self._files[str(path)], str(path)) as stream:
            yield stream


class _Member(InputFile):
    def __init__(self, tree: ZipTree, entry: zipfile.ZipInfo, path: Path) -> None:
        super().__init__(path)
        self._tree, self._entry, self._file_size = tree, entry, entry.file_size

    def _first_bytes(self) -> bytes:
        """All of them, so that the checksum is tested and the member is unpacked only once."""
        self._is_short = True
        if not self._is_gzipped:
            return self._unpacked()
        with self._opened(0) as stream:
            return stream.read()

    def _reopened(self, path: Path) -> BinaryIO:
        return io.BytesIO(self._unpacked())

    def _unpacked(self) -> bytes:
        self._tree.check_expansion(self._entry.file_size)
        return unpacked(self._tree.archive, self._entry, self.name)

    def _inflated(self, packed: BinaryIO, held: bytes = b"") -> Inflated:
        return Inflated(packed, held, self.name, self._entry.compress_size, self._tree.free_bytes)


def opened(file: InputFile) -> zipfile.ZipFile:
    stream = io.BytesIO(file.data)
    with _explained(file.name):
        return zipfile.ZipFile(stream, metadata_encoding="utf-8")


def unpacked(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, place: str) -> bytes:
    if not fits_in_memory(2 * entry.file_size):
        raise ObbError(f"{place}: its {entry.file_size / 1e9:,.1f} GB do not fit in memory.")
    with _opened_entry(archive, entry, place) as stream:
        return stream.read(entry.file_size + 1)  # Bounded by the declared size, whatever it holds.


@contextmanager
def _opened_entry(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, place: str
) -> Iterator[IO[bytes]]:
    if entry.flag_bits & 1:
        raise ObbError(f"{place}: this is encrypted. Unpack it, and name the folder.")
    with _explained(place), archive.open(entry) as stream:
        yield stream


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


@contextmanager
def _explained(place: str) -> Iterator[None]:
    try:
        yield
    except ObbError:
        raise
    except UnicodeDecodeError:
        raise ObbError(
            f"{place}: a name in it is not UTF-8. Unpack it, and name the folder."
        ) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
        raise ObbError(f"{place}: this archive is damaged or truncated. Write it again.") from None
