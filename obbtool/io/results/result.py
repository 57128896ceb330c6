"""What every result can do: be printed, shown in a notebook, turned into JSON and saved."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
import numpy as np

from obbtool.core.arguments import FilePath
from obbtool.core.errors import OptionError, printable
from obbtool.io.files.guard import allow_editing
from obbtool.io.files.sink import check_target, format_suffix, is_folder, is_stream, write_file
from obbtool.io.results.model import Best, Block
from obbtool.ops.rounding import round_to_write

# JOINED from io.results.text: Plain text for the terminal. A cell is never taken for markup.


def blocks_as_text(blocks: Iterable[Block]) -> str:
    lines = []
    for block in blocks:
        if isinstance(block, str):
            lines.append(printable(block))
            continue
        if block.title:
            lines += [block.title, ""]
        lines.append(
            table(block.header, block.rows, block.more_rows, [block.total] if block.total else [])
        )
        lines += [block.remark, ""] if block.remark else [""]
    return "\n".join(lines).rstrip("\n")


def table(header: Sequence[str], *groups: Iterable[Sequence[str]]) -> str:
    """Lay out a table: first column left-aligned, the rest right, and a rule above each group.

    Nothing is cut or wrapped to fit, so a pipe or a log gets the same figures as a terminal.

    >>> print(table(["class", "AP"], [["ship", "0.90"]]))
    class    AP
    -----------
    ship   0.90
    """
    blocks = [[list(map(_shown, row)) for row in rows] for rows in ([header], *groups)]
    columns = zip(*(row for block in blocks for row in block), strict=True)
    widths = [max(map(_width, column)) for column in columns]

    def line(row: Sequence[str]) -> str:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        rest = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        return "  ".join([row[0] + gaps[0], *rest]).rstrip()

    rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
    return f"\n{rule}\n".join("\n".join(map(line, block)) for block in blocks if block)


def _shown(cell: str) -> str:
    return f"*{cell}" if isinstance(cell, Best) else printable(cell)


def _width(cell: str) -> int:
    """In a terminal, where a Chinese character takes two columns."""
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len

    return cell_len(cell)


# JOINED from io.results.json: A result as one JSON document.


def as_json(document: dict[str, Any], decimals: int | None, settings: Collection[str]) -> bytes:
    """Encode a result as indented JSON, with its figures rounded."""
    text = msgspec.json.encode(rounded(document, decimals, settings))
    return msgspec.json.format(text, indent=2) + b"\n"


def rounded(value: Any, decimals: int | None, settings: Collection[str]) -> Any:
    """Round every float, except under the `settings` keys, which are not measurements."""
    if decimals is None:
        return value
    if isinstance(value, dict):
        return {k: v if k in settings else rounded(v, decimals, settings) for k, v in value.items()}
    if isinstance(value, list):
        return [rounded(item, decimals, settings) for item in value]
    if isinstance(value, float):
        return float(round_to_write(np.array(value), decimals, as_text=True))
    return value


# JOINED from io.results.result: What every result can do: be printed, shown in a notebook, turned
# into JSON and saved.


if TYPE_CHECKING:
    pass


FOLDER = "/"
"""Stands for the extension of a path that names a folder."""
FIGURES = (".pdf", ".svg", ".png")


class Result:
    """The result of a workflow. `print` shows it as a table, and so does a notebook."""

    _suffixes: ClassVar[tuple[str, ...]] = (".json",)
    """The kinds of file that it is saved as."""
    _settings: ClassVar[tuple[str, ...]] = ()
    """The keys of its JSON that hold no figures, and so are never rounded."""

    def to_dict(self) -> dict[str, Any]:
        """The result as plain values, equal to what its command prints with `--json`."""
        raise NotImplementedError

    def save(self, path: FilePath, *, decimals: int | None = None) -> None:
        """Write the file that the command's `-o` writes, whole or not at all.

        Parameters
        ----------
        path : path
            Its extension chooses the kind of file. A further .gz compresses it.
        decimals : int, optional
            Round the figures to this many decimals.
        """
        suffix = self._suffix_for(path)
        check_target(path)
        write_file(path, [self._encoded(suffix, decimals)])

    @classmethod
    def _suffix_for(cls, path: FilePath) -> str:
        """The kind of file that a path asks for, or an error if the result cannot be saved there.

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
                message += " A Path drops that slash, so give a str."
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
        raise NotImplementedError

    def _encoded(self, suffix: str, decimals: int | None) -> bytes:
        return as_json(self.to_dict(), decimals, self._settings)


def printed(result: Result, as_document: bool, decimals: int | None) -> bytes:
    """What a command prints: the tables, or the JSON."""
    if as_document:
        return as_json(result.to_dict(), decimals, result._settings)
    return f"{blocks_as_text(result._blocks(decimals))}\n".encode()


class ConfigResult(Result):
    """A result that chooses settings, and is saved as a config of them."""

    _suffixes = (".yaml", ".yml")
    _sections: ClassVar[tuple[str, ...]]
    """The commands that it configures."""

    def save(self, path: FilePath, *, decimals: int | None = None) -> None:
        """Write the settings as a config, which the commands take with `--config`.

        Parameters
        ----------
        path : path
            A .yaml file. One that has sections for other commands is not replaced.
        decimals : int, optional
            Has no effect, since settings are never rounded.
        """
        super().save(path)

    @classmethod
    def _suffix_for(cls, path: FilePath) -> str:
        from obbtool.io.results.config import check_no_section_is_lost

        suffix = super()._suffix_for(path)
        allow_editing(path)  # A config may take the place of the one that it improves on.
        check_no_section_is_lost(path, cls._sections)
        return suffix
