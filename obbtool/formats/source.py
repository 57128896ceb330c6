"""Input as bytes and lines, before any format is known."""

import io
import os
import sys
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from obbtool.boxes import Indices
from obbtool.detections import Origins
from obbtool.errors import ObbError, listed
from obbtool.progress import Stage

STDIN = "-"
_BATCH_CHARACTERS = 1 << 19
_HEAD_BYTES = 1 << 16


class Lines(NamedTuple):
    """Lines that are not blank, and where each stands in its file."""

    text: list[str]
    origins: Origins


class InputFile:
    """A file, a pipe or standard input. It is read once, when first needed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path):
            raise ObbError(
                "an input's path is empty. Name a file, a folder, or - for standard input."
            )
        self.path = None if path == STDIN else Path(path)
        self.name = str(self.path or "standard input")
        self.suffix = self.path.suffix.lower() if self.path else ""
        self.stage = Stage(self.name)

    @cached_property
    def stem(self) -> str | None:
        """The name that the file gives to an image or a class. A pipe gives none."""
        if not (self.path and self.path.is_file()):
            return None
        if any("\ud800" <= c <= "\udfff" for c in self.path.stem):
            raise ObbError(f"{self.name}: the file's name is not UTF-8. Rename it.")
        return self.path.stem

    @cached_property
    def data(self) -> bytes:
        try:
            return self.path.read_bytes() if self.path else sys.stdin.buffer.read()
        except OSError as error:
            raise ObbError(f"{self.name}: {error.strerror}. Check the path.") from None

    @cached_property
    def head(self) -> bytes:
        """The first bytes that are not blank, to recognise the format by."""
        return self.data.removeprefix(BOM_UTF8).lstrip()[:_HEAD_BYTES]

    def utf8(self) -> bytes:
        """The bytes, checked to be text and without a byte order mark."""
        try:
            if not self.data.isascii():
                self.data.decode()
        except UnicodeDecodeError as error:
            line = self.data.count(b"\n", 0, error.start) + 1
            raise ObbError(
                f"{self.name}, line {line}: this is not UTF-8 text. Save the file as UTF-8."
            ) from None
        return self.data.removeprefix(BOM_UTF8)

    def batches(self) -> Iterator[Lines]:
        """The file's lines, in batches small enough to parse in cache."""
        buffer, first, before = io.BytesIO(self.utf8()), 1, self.stage.done
        stream = io.TextIOWrapper(buffer, "utf-8")
        while lines := stream.readlines(_BATCH_CHARACTERS):
            numbers: Indices = np.arange(first, first + len(lines))
            first += len(lines)
            if any(map(str.isspace, lines)):
                numbers = numbers[[not line.isspace() for line in lines]]
                lines = [line for line in lines if not line.isspace()]
            if lines:
                yield Lines(lines, Origins.within(f"{self.name}, line", numbers))
            self.stage.done = before + buffer.tell()

    def is_folder(self) -> bool:
        return self.path is not None and self.path.is_dir()

    def size(self) -> int:
        return self.path.stat().st_size if self.path and self.path.is_file() else len(self.data)

    def release(self) -> None:
        """Free the bytes, which a folder could not hold for all its files at once."""
        for cached in ("data", "head"):
            vars(self).pop(cached, None)


def folder_files(folder: Path, *choices: Collection[str]) -> list[InputFile]:
    """The files directly in a folder with the first choice of suffixes that any has, by name."""
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise ObbError(f"{folder}: {error.strerror}. Check the path.") from None
    paths = [path for path in entries if path.name != "classes.txt" and not path.is_dir()]
    for suffixes in choices:
        if files := [InputFile(path) for path in paths if path.suffix.lower() in suffixes]:
            return files
    if entries:
        wanted = " or ".join(sorted(suffix for suffixes in choices for suffix in suffixes))
        raise ObbError(
            f"{folder}: no {wanted} file lies directly in this folder, only "
            f"{listed((path.name for path in entries), 3)}. Name the folder that holds the files."
        )
    return []
