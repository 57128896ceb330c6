"""What every result can do: be printed, shown in a notebook, turned into JSON and saved."""

from __future__ import annotations

import sys
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, ClassVar

from obbtool.core.errors import OptionError
from obbtool.io.files.guard import allow_editing
from obbtool.io.files.sink import check_target, format_suffix, is_folder, is_stream, write_file
from obbtool.io.files.source import FilePath
from obbtool.io.results.json import as_json
from obbtool.io.results.model import Block
from obbtool.io.results.text import blocks_as_text

if TYPE_CHECKING:
    from obbtool.evaluation.explorer.document import Page
    from obbtool.io.results.notebook import Frame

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
        suffix = suffix_for(type(self), path)
        check_target(path)
        write_file(path, [self._encoded(suffix, decimals)])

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


class Explorable(Result):
    """A result with an HTML page, on which every figure leads to the boxes behind it."""

    def save(self, path: FilePath, *, decimals: int | None = None) -> None:
        """Write the file that the command's `-o` writes, whole or not at all.

        Parameters
        ----------
        path : path
            Its extension chooses the kind of file. A further .gz compresses it. A folder, such as
            "report/", gets the HTML page with every picture beside it.
        decimals : int, optional
            Round the figures to this many decimals.
        """
        if suffix_for(type(self), path) != FOLDER:
            super().save(path, decimals=decimals)
            return
        check_target(path)
        self._page(decimals).write_folder(path)

    def show(self, *, height: int = 800) -> Frame | None:
        """Display the HTML page in a notebook.

        Parameters
        ----------
        height : int, default 800
            That of its frame, in pixels.

        Returns
        -------
        None, or outside IPython an object with `_repr_html_`, which marimo and others display.
        """
        from obbtool.io.results.notebook import Frame

        frame = Frame(self._page(None).as_text(), int(height))
        if "IPython" not in sys.modules or not sys.modules["IPython"].get_ipython():
            return frame
        sys.modules["IPython.display"].display(frame)
        return None

    def _encoded(self, suffix: str, decimals: int | None) -> bytes:
        if suffix == ".html":
            return self._page(decimals).as_text().encode()
        return super()._encoded(suffix, decimals)

    def _page(self, decimals: int | None) -> Page:
        raise NotImplementedError


def suffix_for(kind: type[Result], path: FilePath) -> str:
    """The kind of file that a path asks for. A command finds out before it does the work."""
    if issubclass(kind, Explorable) and is_folder(path):
        return FOLDER
    suffix = kind._suffixes[0] if is_stream(path) else format_suffix(path)
    if suffix not in kind._suffixes:
        *others, last = [
            *kind._suffixes,
            *(["/ for a new folder"] if issubclass(kind, Explorable) else []),
        ]
        endings = f"{', '.join(others)} or {last}" if others else last
        hint = (
            " A Path drops that slash, so give a str."
            if isinstance(path, PurePath) and issubclass(kind, Explorable)
            else ""
        )
        raise OptionError(f"{path}: the name must end with {endings}.{hint}")
    return suffix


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
        check_can_hold(type(self), path)
        super().save(path)


def check_can_hold(kind: type[Result], path: FilePath) -> None:
    """Refuse a path that a result of this kind could not be saved to."""
    if suffix_for(kind, path) in FIGURES:
        from obbtool.evaluation.figure import check_can_plot

        check_can_plot()
    if issubclass(kind, ConfigResult):
        from obbtool.io.results.config import check_no_section_is_lost

        allow_editing(path)  # A config may take the place of the one that it improves on.
        check_no_section_is_lost(path, kind._sections)
