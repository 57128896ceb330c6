"""The base class of results, which can be printed, shown in a notebook and saved."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import PurePath
from typing import Any, ClassVar

import msgspec
import numpy as np

from obbtool.core.arguments import FilePath, as_count
from obbtool.core.errors import OptionError
from obbtool.io.files.guard import allow_editing
from obbtool.io.files.sink import check_target, format_suffix, is_folder, is_stream, write_file
from obbtool.io.results.markdown import blocks_as_text
from obbtool.io.results.model import Block
from obbtool.ops.rounding import MAX_DECIMALS, round_to_write

FOLDER = "/"
"""Stands for the extension of a path that names a folder."""
FIGURES = (".pdf", ".svg", ".png")
"""The extensions of plots."""


class Result:
    """The result of a workflow. `print` shows it as a table, and so does a notebook."""

    _suffixes: ClassVar[tuple[str, ...]] = (".json",)
    """The extensions that `save` accepts. The first is used for a pipe."""
    _settings: ClassVar[tuple[str, ...]] = ()
    """The keys of its JSON that hold settings, which are never rounded."""

    def to_dict(self) -> dict[str, Any]:
        """The result as plain values, equal to what its command prints with `--json`."""
        raise NotImplementedError

    def save(self, path: FilePath, *, decimals: int | None = None) -> None:
        """Write the file that the command's `-o` writes, whole or not at all.

        Parameters
        ----------
        path : path
            The extension chooses the format. Add .gz to compress the file.
        decimals : int, optional
            Round the metrics to this many decimals.
        """
        if decimals is not None:
            as_count(decimals, "decimals", -MAX_DECIMALS, MAX_DECIMALS)
        suffix = self._suffix_for(path)
        check_target(path)
        write_file(path, [self._encode(suffix, decimals)])

    @classmethod
    def _suffix_for(cls, path: FilePath) -> str:
        """Return the extension that chooses the format, or raise an error if it is not supported.

        A command calls this before it does the work.
        """
        takes_folder = FOLDER in cls._suffixes
        if takes_folder and is_folder(path):
            return FOLDER
        suffix = cls._suffixes[0] if is_stream(path) else format_suffix(path)
        if suffix not in cls._suffixes:
            *others, last = ["/ for a new folder" if s == FOLDER else s for s in cls._suffixes]
            endings = f"{', '.join(others)} or {last}" if others else last
            message = f"{path}: the name must end with {endings}."
            if takes_folder and isinstance(path, PurePath):
                message += " A pathlib.Path drops a final slash, so give a folder as a str."
            raise OptionError(message)
        return suffix

    def __str__(self) -> str:
        return blocks_as_text(self._blocks(None))

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        from obbtool.io.results.notebook import as_html

        return as_html(self._blocks(None))

    def _blocks(self, decimals: int | None) -> list[Block]:
        """The tables and lines of text that are printed."""
        raise NotImplementedError

    def _encode(self, suffix: str, decimals: int | None) -> bytes:
        """The content of the file that `save` writes."""
        return as_json(self.to_dict(), decimals, self._settings)


class ConfigResult(Result):
    """A result that chooses settings, and is saved as a config file."""

    _suffixes = (".yaml", ".yml")
    _sections: ClassVar[tuple[str, ...]]
    """The commands that the config has a section for."""

    def save(self, path: FilePath, *, decimals: int | None = None) -> None:
        """Write the settings as a config, which the commands take with `--config`.

        Parameters
        ----------
        path : path
            A .yaml file. An existing file with sections for other commands is not replaced.
        decimals : int, optional
            Has no effect, since settings are never rounded.
        """
        super().save(path)

    @classmethod
    def _suffix_for(cls, path: FilePath) -> str:
        from obbtool.io.results.config import check_no_section_is_lost

        suffix = super()._suffix_for(path)
        allow_editing(path)  # The new config may replace the one that the command read.
        check_no_section_is_lost(path, cls._sections)
        return suffix


def format_for_stdout(result: Result, as_document: bool, decimals: int | None) -> bytes:
    """What a command prints: the tables, or the JSON."""
    if as_document:
        return as_json(result.to_dict(), decimals, result._settings)
    return f"{blocks_as_text(result._blocks(decimals))}\n".encode()


def as_json(document: dict[str, Any], decimals: int | None, settings: Collection[str]) -> bytes:
    """Encode a result as indented JSON, with its metrics rounded."""
    text = msgspec.json.encode(round_floats(document, decimals, settings))
    return msgspec.json.format(text, indent=2) + b"\n"


def round_floats(value: Any, decimals: int | None, settings: Collection[str]) -> Any:
    """Round every float, except under the `settings` keys, which are not measurements."""
    if decimals is None:
        return value
    if isinstance(value, dict):
        return {
            k: v if k in settings else round_floats(v, decimals, settings) for k, v in value.items()
        }
    if isinstance(value, list):
        return [round_floats(item, decimals, settings) for item in value]
    if isinstance(value, float):
        return float(round_to_write(np.array(value), decimals, as_text=True))
    return value
