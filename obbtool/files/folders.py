"""Which of a folder's files, or a zip's, hold boxes."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from obbtool.errors import ObbError, listed, option, warn
from obbtool.files.source import InputFile

_NOT_ANNOTATIONS = re.compile(
    r"(^|/)(classes|license|readme(\.dataset|\.roboflow)?)\.txt$", re.IGNORECASE
)


def folder_files(folder: Path, *choices: Collection[str]) -> list[InputFile]:
    """A folder's own files, sorted by name, for the first set of suffixes that matches any."""
    try:
        with os.scandir(folder) as listing:
            entries = {
                e.name: e.is_dir() for e in listing if e.name[0] != "." and e.name != "__MACOSX"
            }
    except OSError as error:
        raise ObbError(f"{folder}: {error.strerror}. Check the path.") from None
    names = [f"{name}/" if is_folder else name for name, is_folder in sorted(entries.items())]
    return [InputFile(folder / name) for name in chosen_names(names, choices, str(folder))]


def chosen_names(names: list[str], choices: Sequence[Collection[str]], place: str) -> list[str]:
    """The names that match the first set of suffixes that matches any. Folder names end in "/"."""
    wanted = [name for name in names if not _NOT_ANNOTATIONS.search(name)]
    tiers = [[name for name in wanted if name.lower().endswith(tuple(own))] for own in choices]
    if chosen := next(filter(None, tiers), None):
        if others := sorted(set(tiers[-1]) - set(chosen)):
            # A folder of XML annotations often also has a few .txt lists of images.
            is_few_lists = len(chosen) < len(others) and all(
                n.lower().endswith(".txt") for n in chosen
            )
            if is_few_lists and all(name.lower().endswith(".xml") for name in others):
                chosen, others = others, chosen
            warn(
                f"{place}: left out {listed(others, 3)}, which are in another format. Pass "
                f"{option('format')} to read those instead."
            )
        return chosen
    if names:
        known = ", ".join(sorted({suffix for suffixes in choices for suffix in suffixes}))
        raise ObbError(
            f"{place}: no file of boxes ({known}) lies directly in it, only "
            f"{listed((name.rstrip('/') for name in names), 3)}. Name the folder that holds them."
        )
    return []
