"""Keeps a command's outputs from replacing its inputs, under whatever name they are reached."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from obbtool.core.errors import ObbError

_Path = str | os.PathLike[str]
Identity = tuple[int, int]
"""A device and an inode, which links and other spellings of a path share."""


class _Inputs(NamedTuple):
    named: list[_Path]
    """Never replaced."""
    read: list[_Path]
    """Known only as the command runs: the files of a folder, or those that a data set lists."""
    editable: list[_Path]
    """Files and folders that the command may rewrite although it has read them."""
    formats: dict[_Path, object]
    """For each file of boxes, the format that can write all it held, or None."""


_inputs: ContextVar[_Inputs | None] = ContextVar("inputs", default=None)


@contextmanager
def guarding() -> Iterator[None]:
    """Guard each file that is read meanwhile. Outside this, a caller may replace what it likes."""
    token = _inputs.set(_Inputs([], [], [], {}))
    try:
        yield
    finally:
        _inputs.reset(token)


@contextmanager
def unguarded() -> Iterator[None]:
    """For a look at files that are no inputs."""
    token = _inputs.set(None)
    try:
        yield
    finally:
        _inputs.reset(token)


def note_input(path: _Path) -> None:
    if inputs := _inputs.get():
        inputs.read.append(path)


def note_format(path: _Path, format: object) -> None:
    if inputs := _inputs.get():
        inputs.formats[path] = format


def replaced_inputs(targets: Iterable[_Path]) -> dict[_Path, object]:
    """The targets that were read as boxes, each with what `note_format` said of it."""
    inputs = _inputs.get()
    existing = {own: target for target in targets if (own := identity(target))} if inputs else {}
    if not (inputs and existing):
        return {}
    read = ((identity(path), format) for path, format in inputs.formats.items())
    return {existing[own]: format for own, format in read if own is not None and own in existing}


def protect(*paths: _Path) -> None:
    if inputs := _inputs.get():
        inputs.named.extend(paths)


def allow_editing(*paths: _Path) -> None:
    if inputs := _inputs.get():
        inputs.editable.extend(paths)


def check_no_input_is_lost(targets: Iterable[_Path]) -> None:
    """Refuse to write over a file that is guarded."""
    if not (inputs := _inputs.get()):
        return
    if not (existing := {own: target for target in targets if (own := identity(target))}):
        return
    editable, folders = set(map(identity, inputs.editable)), set(map(Path, inputs.editable))
    read = (path for path in inputs.read if folders.isdisjoint(Path(path).parents))
    guarded = {*map(identity, inputs.named), *(set(map(identity, read)) - editable)}
    for own, target in existing.items():
        if own in guarded:
            raise ObbError(f"{target} is also an input, and would be lost. Choose another name.")


def identity(path: _Path) -> Identity | None:
    """That of a regular file. For "-" it is the file that standard input comes from, if any."""
    with suppress(OSError, ValueError):
        status = os.stat(0 if path == "-" else path)
        if stat.S_ISREG(status.st_mode):
            # Some network drives give every file the inode 0.
            return status.st_dev, status.st_ino or hash(os.path.realpath(path))
    return None
