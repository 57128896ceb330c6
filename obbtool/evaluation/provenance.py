"""What a report says about its inputs: their names, and the warnings that they caused.

A report is made to be sent to other people, so it leaves out the folders above the inputs.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from obbtool.core.errors import record_warnings
from obbtool.io.files.source import InputFile

_MAX_NAMES = 3
_ABSOLUTE_PATH = r"(?i)([a-z][a-z0-9]*:|~|\.\.)?[/\\]"
"""The start of a path or URL that reaches outside the data set's own folder."""
_QUOTED = r"""(?<!\w)(['"])((?:\\.|(?!\1)[^\\]){0,78}\1|.{76}\.\.\.)"""
"""A name as `quote` gives it. A long one ends in dots, without its closing quote."""
_WORD_START = r"""(?<![^\s'"(])"""
_SEPARATOR = r"""[/\\](?=[^\s'":,])"""
_MORE_FOLDERS = rf"^[^\s'\":,]*{_SEPARATOR}"
"""Folders below an existing one that are missing, or that are inside a zip."""


@dataclass(frozen=True)
class Provenance:
    """The inputs of an evaluation or a comparison, and the warnings that it has issued."""

    sources: Mapping[str, str] = field(default_factory=dict)
    """The name of each input, under its title."""
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, inputs: Mapping[str, Sequence[str]]) -> Self:
        """`inputs` has the paths of each input, under its title. A table in memory has none."""
        return cls({title: _name_paths(paths) for title, paths in inputs.items()})

    def recording(self) -> AbstractContextManager[None]:
        """Keep the warnings that are issued in this block."""
        return record_warnings(self._add_warning)

    def _add_warning(self, message: str) -> None:
        text = _remove_folders(re.sub(_QUOTED, _shorten_quoted_path, message))
        if text not in self.warnings:
            self.warnings.append(text)


def without_folders(names: Iterable[object]) -> list[str]:
    """Shorten the names that are absolute paths, to the fewest folders that tell them apart.

    >>> without_folders(["/home/ann/day/1.png", "/home/ann/night/1.png", "val/2.png"])
    ['day/1.png', 'night/1.png', 'val/2.png']
    """
    texts = list(map(str, names))
    paths = [
        re.split(r"[/\\]", text) if re.match(_ABSOLUTE_PATH, text) else [text] for text in texts
    ]
    for depth in range(1, max(map(len, paths), default=0)):
        short = ["/".join(parts[-depth:]) for parts in paths]
        if len(set(short)) == len(set(texts)):
            return short
    return texts


def _name_paths(paths: Sequence[str]) -> str:
    """Name files and folders by the last parts of their paths.

    >>> _name_paths(["/data/dota/labelTxt/", "runs/a.jsonl"])
    'labelTxt, a.jsonl'
    """
    names = [Path(os.path.abspath(InputFile(path).name)).name for path in paths[:_MAX_NAMES]]
    more = f" and {len(paths) - _MAX_NAMES:,} more" if len(paths) > _MAX_NAMES else ""
    return ", ".join(names) + more or "in memory"


def _shorten_quoted_path(quoted: re.Match[str]) -> str:
    """Keep the last part of a name that is an absolute path, perhaps on another machine."""
    mark, text = quoted.groups()
    if not re.match(_ABSOLUTE_PATH, text):
        return quoted[0]
    return mark + re.split(r"[/\\]", text)[-1] if text.endswith(mark) else "..."


def _remove_folders(message: str) -> str:
    """Remove each existing folder that begins a path in the message.

    The text does not show where a path with spaces begins and ends, but the file system does.

    >>> Path("a b/c").mkdir(parents=True)
    >>> _remove_folders("a b/c/1.txt and a b/gone/2.txt have the class person/rider.")
    '1.txt and 2.txt have the class person/rider.'
    """
    for start in (word.start() for word in re.finditer(_WORD_START, message)):
        ends = [start + separator.end() for separator in re.finditer(_SEPARATOR, message[start:])]
        if end := next((end for end in ends[::-1] if os.path.isdir(message[start:end])), None):
            return message[:start] + _remove_folders(re.sub(_MORE_FOLDERS, "", message[end:]))
    return message
