"""Folders of files. `zips.ZipTree` gives an archive the same interface."""

import os
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from obbtool.core.errors import ObbError
from obbtool.io.files.source import InputFile


def is_hidden(name: str) -> bool:
    return name[0] == "." or name in ("__MACOSX", "__pycache__", "lost+found")


class Tree:
    """The disk, as one reading sees it: each folder is listed once."""

    is_archive = False

    def __init__(self) -> None:
        self._entries: dict[Path, dict[str, bool]] = {}

    def entries(self, folder: Path) -> dict[str, bool]:
        """The names that are not hidden, in order, and whether each is a folder."""
        if folder not in self._entries:
            self._entries[folder] = dict(sorted(self._listing(folder).items()))
        return self._entries[folder]

    def names(self, folder: Path) -> list[str]:
        """The files that lie directly in a folder."""
        return [name for name, is_folder in self.entries(folder).items() if not is_folder]

    def subfolders(self, folder: Path) -> list[str]:
        return [name for name, is_folder in self.entries(folder).items() if is_folder]

    def walk(self, folder: Path, seen: Collection[Path] = ()) -> Iterator[str]:
        """Yield the relative path of each file at any depth, outside the real paths `seen`.

        Links are followed last, and not to a folder that was listed or that lies above this one.
        """
        seen = {*seen, *self.real(folder).parents}
        waiting = deque([""])
        while waiting:
            here = folder / (prefix := waiting.popleft())
            if (real := self.real(here)) in seen:
                continue
            seen.add(real)
            yield from (prefix + name for name in self.names(here))
            for name in reversed(self.subfolders(here)):
                is_link = self.real(here / name) != real / name
                (waiting.append if is_link else waiting.appendleft)(f"{prefix}{name}/")

    def _listing(self, folder: Path) -> dict[str, bool]:
        try:
            with os.scandir(folder) as listing:
                return {
                    # Unlike the entry's own test, this one survives a link to itself.
                    entry.name: os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                    for entry in listing
                    if not is_hidden(entry.name)
                }
        except OSError as error:
            raise ObbError(f"{folder}: {error.strerror}. Check the path.") from None

    def is_folder(self, path: Path) -> bool:
        return os.path.isdir(path)

    def is_file(self, path: Path) -> bool:
        return os.path.isfile(path)

    def joined(self, folder: Path, relative: str | Path) -> Path:
        """A path that a file gives, which may be absolute or climb with "..", made plain."""
        path = folder / relative
        plain = Path(os.path.normpath(path))
        return plain if plain == path or self.real(plain) == self.real(path) else self.real(path)

    def real(self, path: Path) -> Path:
        try:
            return Path(os.path.realpath(path))
        except ValueError:  # A file gave a name that no path can have, such as one with a NUL.
            return path

    def file(self, path: Path) -> InputFile:
        return InputFile(path)

    def files(self, paths: Sequence[Path]) -> list[InputFile]:
        """The files that one input is made of."""
        return list(map(self.file, paths))

    @contextmanager
    def opened(self, path: Path) -> Iterator[IO[bytes]]:
        """The bytes as they are stored, for a look at a header."""
        try:
            with path.open("rb") as stream:
                yield stream
        except OSError as error:
            raise ObbError(f"{path}: {error.strerror}. Check the path.") from None
