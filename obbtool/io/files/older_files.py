"""What becomes of a folder's older files, which would be read along with those being written."""

import os
from collections.abc import Callable, Collection
from pathlib import Path

from obbtool.core.errors import ObbError, counted, listed, option
from obbtool.io.files.bystanders import is_prose, without_documents
from obbtool.io.files.guard import check_no_input_is_lost, replaced_inputs, unguarded
from obbtool.io.files.source import FilePath, InputFile, suffix_of
from obbtool.io.files.trees import Tree


def check_older_files(
    folder: FilePath,
    names: Collection[str],
    existing: str | None,
    is_a_run: bool,
    is_alike: Callable[[InputFile], bool],
) -> tuple[list[str], str | None]:
    """The files to remove when `names` are written, and a warning about any that stay.

    Unless `existing` decides, older files stop a run of detections, since two runs must not be
    scored as one. Only a file that `is_alike` is ever removed.
    """
    if existing == "add":
        _check_nothing_is_overwritten(folder, names)
        return [], None
    if not (older := _older_files(Path(os.path.realpath(folder)), names)):
        return [], None
    for path in replaced_inputs(Path(folder, name) for name in older):
        raise ObbError(
            f"{path} is an input, and would be read along with the output. Choose another folder."
        )
    if existing:
        _check_can_be_removed([Path(folder, name) for name in older], is_alike)
        return older, None
    fault = (
        f"{folder} also holds {counted(len(older), 'older file')}, which would be read along with "
        f"the new ones: {listed(older)}."
    )
    if is_a_run:
        raise ObbError(
            f"{fault} Pass {option('existing', 'replace')} to remove them, or "
            f"{option('existing', 'add')} to keep them."
        )
    return [], fault


def _older_files(folder: Path, names: Collection[str]) -> list[str]:
    """The folder's other files of the same kinds, apart from notes and lists of classes."""
    tree, suffixes, new = Tree(), set(map(suffix_of, names)) or {".txt"}, set(names)
    others = [
        name for name in tree.names(folder) if suffix_of(name) in suffixes and name not in new
    ]
    with unguarded():
        others = without_documents(tree, folder, others)
        return [name for name in others if not is_prose(tree.file(folder / name))]


def _check_nothing_is_overwritten(folder: FilePath, names: Collection[str]) -> None:
    for path in (Path(folder, name) for name in names):
        if path.is_file() and path.stat().st_size:
            raise ObbError(
                f"{path} exists, and adding to the folder would replace it. To join two runs, name "
                "both as inputs, and write to another folder."
            )


def _check_can_be_removed(paths: list[Path], is_alike: Callable[[InputFile], bool]) -> None:
    check_no_input_is_lost(paths)
    with unguarded():
        for file in map(InputFile, paths):
            if file.head and not is_alike(file):
                raise ObbError(
                    f"{file.name} is not in the format that is written, so it is not removed. Move "
                    "it, or choose another folder."
                )
