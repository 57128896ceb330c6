"""Read a zip archive as if it were a folder, and write one. Nothing is unpacked to disk."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO

from obbtool.core.errors import ObbError, fits_in_memory
from obbtool.io.files.gzipped import ALWAYS_ALLOWED_BYTES, MAX_EXPANSION, GzipStream
from obbtool.io.files.source import InputFile
from obbtool.io.files.trees import Tree, is_hidden

_MAX_BYTES_IN_MEMORY = 1 << 25
"""Members are read faster from memory, but a zip that holds images may not fit there."""


class ZipTree(Tree):
    """An archive as a folder. The path of its member val/a.txt is set.zip/val/a.txt."""

    is_archive = True

    def __init__(self, file: InputFile) -> None:
        super().__init__()
        self.root, self._size = Path(file.name), file.size()
        if self._size > _MAX_BYTES_IN_MEMORY and file.suffix == ".zip":
            with _explain_errors(file.name):
                self.archive = zipfile.ZipFile(file.name, metadata_encoding="utf-8")
        else:
            self.archive, self._size = open_in_memory(file), len(file.data)
        if len(set(self.archive.namelist())) < len(self.archive.infolist()):
            raise ObbError(
                f"{file.name}: two files in this archive have the same name. Create the archive "
                "again without the duplicate."
            )
        # The keys are strings, since making a Path for each of thousands of files is slow.
        self._files: dict[str, zipfile.ZipInfo] = {}
        self._folders: dict[Path, dict[str, bool]] = {self.root: {}}
        add_folder = cache(self._add_folder)
        for entry in self.archive.infolist():
            parent, _, name = entry.filename.replace("\\", "/").rpartition("/")
            if (folder := add_folder(parent)) and name and not is_hidden(name):
                self._files[f"{folder}{os.sep}{name}"] = entry
                self._folders[folder].setdefault(name, False)
        gzip_count = sum(name.endswith(".gz") for name in self._files)
        self.allowed_bytes_per_gzip = ALWAYS_ALLOWED_BYTES // max(1, gzip_count)
        """The gzip files in one archive divide one allowance between them."""

    def _add_folder(self, relative: str) -> Path | None:
        """Register a folder and its parents, and return its path. A hidden folder gives None."""
        path, parts = self.root, PurePosixPath(relative.lstrip("/")).parts
        if any(map(is_hidden, parts)):
            return None
        for name in parts:
            self._folders[path].setdefault(name, True)
            self._folders.setdefault(path := path / name, {})
        return path

    def _list(self, folder: Path) -> dict[str, bool]:
        if folder not in self._folders:
            relative = os.path.relpath(folder, self.root)
            raise ObbError(f"{self.root}: this archive has no folder {relative}. Check the path.")
        return self._folders[folder]

    def is_folder(self, path: Path) -> bool:
        return path in self._folders

    def is_file(self, path: Path) -> bool:
        return str(path) in self._files

    def join(self, folder: Path, relative: str | Path) -> Path:
        return self.root / os.path.normpath(Path(os.path.relpath(folder, self.root), relative))

    def real_path(self, path: Path) -> Path:
        return path

    def file(self, path: Path) -> InputFile:
        return _Member(self, self._files[str(path)], path)

    def files(self, paths: Sequence[Path]) -> list[InputFile]:
        self.check_expansion(sum(self._files[str(path)].file_size for path in paths))
        return super().files(paths)

    @contextmanager
    def open(self, path: Path) -> Iterator[IO[bytes]]:
        with _open_member(self.archive, self._files[str(path)], str(path)) as stream:
            yield stream

    def check_expansion(self, size: int) -> None:
        if size > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * self._size):
            raise ObbError(
                f"{self.root}: this archive would expand to {size / 1e6:,.0f} MB. That is more "
                f"than {MAX_EXPANSION} times its compressed size, which is the safety limit. If "
                "you trust the archive, unpack it and pass the folder."
            )


class _Member(InputFile):
    """A file inside a zip."""

    def __init__(self, tree: ZipTree, entry: zipfile.ZipInfo, path: Path) -> None:
        super().__init__(path)
        self._tree, self._entry, self._file_size = tree, entry, entry.file_size

    def _read_start(self) -> bytes:
        """Read the whole member, so that its checksum is tested and it is unpacked only once."""
        self._is_short = True
        if not self._is_gzipped:
            return self._read()
        with self._open() as stream:
            return stream.read()

    def _open_raw(self, path: Path) -> BinaryIO:
        return io.BytesIO(self._read())

    def _read(self) -> bytes:
        self._tree.check_expansion(self._entry.file_size)
        return read_member(self._tree.archive, self._entry, self.name)

    def _decompress(self, stream: BinaryIO, already_read: bytes = b"") -> GzipStream:
        size, allowed_bytes = self._entry.compress_size, self._tree.allowed_bytes_per_gzip
        return GzipStream(stream, already_read, self.name, size, allowed_bytes)


def open_in_memory(file: InputFile) -> zipfile.ZipFile:
    stream = io.BytesIO(file.data)
    with _explain_errors(file.name):
        return zipfile.ZipFile(stream, metadata_encoding="utf-8")


def read_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, place: str) -> bytes:
    if not fits_in_memory(2 * entry.file_size):
        raise ObbError(
            f"{place}: this file is {entry.file_size / 1e9:,.1f} GB when unpacked, which does not "
            "fit in memory. Split it into smaller files."
        )
    with _open_member(archive, entry, place) as stream:
        return stream.read(entry.file_size + 1)  # A member may hold far more than it declares.


def encode(files: Mapping[str, Iterable[bytes]], compress: bool = True) -> Iterator[bytes]:
    """Encode a zip without folders. The same files always give the same bytes."""
    stream = io.BytesIO()
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(stream, "w") as archive:
        for name, pieces in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, b"".join(pieces), method)
    yield stream.getvalue()


@contextmanager
def _open_member(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, place: str
) -> Iterator[IO[bytes]]:
    if entry.flag_bits & 1:
        raise ObbError(f"{place}: this file is encrypted. Unpack the archive, and pass the folder.")
    with _explain_errors(place), archive.open(entry) as stream:
        yield stream


@contextmanager
def _explain_errors(place: str) -> Iterator[None]:
    try:
        yield
    except ObbError:
        raise
    except UnicodeDecodeError:
        raise ObbError(
            f"{place}: a file name in this archive is not UTF-8. Unpack the archive, and pass the "
            "folder."
        ) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
        raise ObbError(
            f"{place}: this archive is damaged or truncated. Create or download it again."
        ) from None
