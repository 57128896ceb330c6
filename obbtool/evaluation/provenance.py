"""What a report says about its inputs: their names, and the warnings that they caused.

A report is made to be sent to other people, so it leaves out the folders above the inputs.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from obbtool.io.files.source import InputFile

_MAX_NAMES = 3
_ABSOLUTE_PATH = re.compile(r"([a-z][a-z0-9]*:|~|\.\.)?[/\\]", re.IGNORECASE)
"""The start of a path or URL that reaches outside the data set's own folder."""
_QUOTED_FOLDERS = re.compile(rf"(?<=\W'){_ABSOLUTE_PATH.pattern}[^']*[/\\]", re.IGNORECASE)
"""The folders of an image that is named by its absolute path, as a message quotes it."""


@dataclass(frozen=True)
class Provenance:
    """The inputs of an evaluation or a comparison, and the warnings that it issued."""

    inputs: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The paths of each input, under its title. A table in memory has none."""
    other_paths: Sequence[str] = ()
    """The other files and folders that a warning may name, such as a list of classes."""
    issued: list[str] = field(default_factory=list)
    """The warnings as the terminal showed them."""

    def sources(self) -> dict[str, str]:
        """The name of each input, under its title."""
        return {title: _name_paths(paths) for title, paths in self.inputs.items()}

    def warnings(self) -> list[str]:
        """Each warning once, without the folders above the inputs."""
        paths = [*(path for paths in self.inputs.values() for path in paths), *self.other_paths]
        messages = (_QUOTED_FOLDERS.sub("", message) for message in dict.fromkeys(self.issued))
        return [_remove_parents(message, paths) for message in messages]


def without_folders(names: Iterable[object]) -> list[str]:
    """Shorten the names that are absolute paths, to the fewest folders that tell them apart.

    >>> without_folders(["/home/ann/day/1.png", "/home/ann/night/1.png", "val/2.png"])
    ['day/1.png', 'night/1.png', 'val/2.png']
    """
    texts = list(map(str, names))
    paths = [re.split(r"[/\\]", text) if _ABSOLUTE_PATH.match(text) else [text] for text in texts]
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


def _remove_parents(message: str, paths: Iterable[str]) -> str:
    """Remove the folders above these paths, wherever the message names them.

    >>> _remove_parents("/data/dota/labelTxt/a.txt, line 3: ...", ["/data/dota/labelTxt"])
    'labelTxt/a.txt, line 3: ...'
    """
    spellings = {
        Path(spell(path)) for path in paths for spell in (str, os.path.abspath, os.path.realpath)
    }
    parents = {f"{parent}{os.sep}" for path in spellings for parent in path.parents if parent.name}
    longest_first = "|".join(map(re.escape, sorted(parents, key=len, reverse=True)))
    return re.sub(rf"(?<![\w./\\-])(?:\.[/\\])?(?:{longest_first})", "", message)
