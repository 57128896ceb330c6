"""Input as bytes and lines, before any format is known."""

import io
import os
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from obbtool.boxes import Indices
from obbtool.detections import Origins
from obbtool.errors import ObbError, listed, warn
from obbtool.progress import Stage

STDIN = "-"
_BATCH_CHARACTERS = 1 << 19
_HEAD_BYTES = 1 << 16
_BYSTANDER = re.compile(
    r"(^|/)(classes|license|readme(\.dataset|\.roboflow)?)\.txt$", re.IGNORECASE
)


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
        self.parsed: Any = None
        """A document or tree, kept from recognising the file for reading it."""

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
        if b"\0" in self.data[:4]:
            raise ObbError(
                f"{self.name}, line 1: this is not UTF-8 text, but perhaps UTF-16. Save it as "
                "UTF-8."
            )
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

    def is_zipped(self) -> bool:
        return self.data.startswith((b"PK\x03\x04", b"PK\x05\x06"))

    def enclosing_zip(self) -> Path | None:
        """The archive that a path such as set.zip/val leads into."""
        parents = self.path.parents if self.path and not self.path.exists() else ()
        return next((p for p in parents if p.suffix.lower() == ".zip" and p.is_file()), None)

    def is_collection(self) -> bool:
        """A folder, a zip archive or a folder in one. One that begins with an array is NPZ."""
        if self.is_folder() or self.enclosing_zip() or self.suffix == ".zip":
            return True
        first_name = self.data[30 : 30 + int.from_bytes(self.data[26:28], "little")]
        return self.suffix != ".npz" and self.is_zipped() and not first_name.endswith(b".npy")

    def size(self) -> int:
        return self.path.stat().st_size if self.path and self.path.is_file() else len(self.data)

    def release(self) -> None:
        """Free the bytes, which a folder could not hold for all its files at once."""
        self.parsed = None
        for cached in ("data", "head"):
            vars(self).pop(cached, None)


def folder_files(folder: Path, *choices: Collection[str]) -> list[InputFile]:
    """The files directly in a folder with the first choice of suffixes that any has, by name."""
    try:
        entries = sorted(p for p in folder.iterdir() if p.name[0] != "." and p.name != "__MACOSX")
    except OSError as error:
        raise ObbError(f"{folder}: {error.strerror}. Check the path.") from None
    names = [path.name + "/" * path.is_dir() for path in entries]
    return [InputFile(folder / name) for name in chosen_names(names, choices, str(folder))]


def chosen_names(names: list[str], choices: Sequence[Collection[str]], place: str) -> list[str]:
    """Those with the first choice of suffixes that any has. A folder's name ends in a slash."""
    wanted = [name for name in names if not _BYSTANDER.search(name)]
    tiers = [[name for name in wanted if name.lower().endswith(tuple(own))] for own in choices]
    if chosen := next(filter(None, tiers), None):
        if others := sorted(set(tiers[-1]) - set(chosen)):
            # A few lists of images often lie beside a folder's XML.
            is_few_lists = len(chosen) < len(others) and all(
                n.lower().endswith(".txt") for n in chosen
            )
            if is_few_lists and all(name.lower().endswith(".xml") for name in others):
                chosen, others = others, chosen
            warn(f"{place}: left out {listed(others, 3)}, which --from would pick instead.")
        return chosen
    if names:
        known = ", ".join(sorted({suffix for suffixes in choices for suffix in suffixes}))
        raise ObbError(
            f"{place}: no file of boxes ({known}) lies directly in it, only "
            f"{listed((name.rstrip('/') for name in names), 3)}. Name the folder that holds them."
        )
    return []
