"""Stop a command from overwriting its inputs, even through a link or another spelling of a path."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from obbtool.core.arguments import FilePath
from obbtool.core.errors import ObbError

_FileId = tuple[int, int]
"""A device and an inode. All paths of one file have the same."""


class _Inputs(NamedTuple):
    protected: list[FilePath]
    """Files that must never be replaced."""
    read: list[FilePath]
    """Files that have been read so far, including those found in a folder or a data set."""
    editable: list[FilePath]
    """Files and folders that the command may rewrite although it has read them."""
    formats: dict[FilePath, object]
    """For each file of boxes, the format that can write back all of its content, or None."""


_inputs: ContextVar[_Inputs | None] = ContextVar("inputs", default=None)


@contextmanager
def guarding() -> Iterator[None]:
    """Guard every file that is read in this block. Outside such a block, nothing is guarded."""
    token = _inputs.set(_Inputs([], [], [], {}))
    try:
        yield
    finally:
        _inputs.reset(token)


@contextmanager
def suspend_guard() -> Iterator[None]:
    """Files that are read in this block do not count as inputs."""
    token = _inputs.set(None)
    try:
        yield
    finally:
        _inputs.reset(token)


def note_input(path: FilePath) -> None:
    """Record that a file is being read."""
    if inputs := _inputs.get():
        inputs.read.append(path)


def note_format(path: FilePath, format: object) -> None:
    """Record the format that can write back all of a file's content, or None if there is none."""
    if inputs := _inputs.get():
        inputs.formats[path] = format


def protect(*paths: FilePath) -> None:
    """Never let these files be replaced, even if they have not been read yet."""
    if inputs := _inputs.get():
        inputs.protected.extend(paths)


def allow_editing(*paths: FilePath) -> None:
    """Let these files, or the files in these folders, be replaced after they have been read."""
    if inputs := _inputs.get():
        inputs.editable.extend(paths)


def replaced_inputs(targets: Iterable[FilePath]) -> dict[FilePath, object]:
    """Find the targets that were read as boxes, each with the format that was recorded for it."""
    if not ((inputs := _inputs.get()) and (existing := _existing_files(targets))):
        return {}
    read = ((file_id(path), format) for path, format in inputs.formats.items())
    return {existing[id]: format for id, format in read if id is not None and id in existing}


def check_no_input_is_lost(targets: Iterable[FilePath]) -> None:
    """Raise an error if writing these targets would replace a guarded file."""
    if not ((inputs := _inputs.get()) and (existing := _existing_files(targets))):
        return
    editable, folders = set(map(file_id, inputs.editable)), set(map(Path, inputs.editable))
    read = (path for path in inputs.read if folders.isdisjoint(Path(path).parents))
    guarded = {*map(file_id, inputs.protected), *(set(map(file_id, read)) - editable)}
    for id, target in existing.items():
        if id in guarded:
            raise ObbError(
                f"{target} is also an input, and would be overwritten. Choose another name for "
                "the output."
            )


def _existing_files(paths: Iterable[FilePath]) -> dict[_FileId, FilePath]:
    return {id: path for path in paths if (id := file_id(path))}


def file_id(path: FilePath) -> _FileId | None:
    """Identify a regular file. "-" stands for the file that standard input comes from, if any."""
    with suppress(OSError, ValueError):
        status = os.stat(0 if path == "-" else path)
        if stat.S_ISREG(status.st_mode):
            # Some network drives give every file the inode 0.
            return status.st_dev, status.st_ino or hash(os.path.realpath(path))
    return None
