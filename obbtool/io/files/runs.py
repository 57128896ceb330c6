"""The folder that Ultralytics' `val` leaves, which may hold the same detections several times."""

from pathlib import Path

from obbtool.core import progress
from obbtool.core.errors import ObbError
from obbtool.io.files.folders import select, warn_of_other_subfolders
from obbtool.io.files.selection import Search, Selection
from obbtool.io.files.source import InputFile
from obbtool.io.files.trees import Tree

PREDICTIONS = "predictions.json"
_COPIES = ("labels", "predictions_txt", "predictions_merged_txt")
"""The subfolders that repeat predictions.json. The last two are written for DOTA alone."""


def has_predictions(tree: Tree, folder: Path, search: Search) -> bool:
    return PREDICTIONS in tree.entries(folder) and search.takes(".json")


def from_run(tree: Tree, folder: Path, search: Search) -> Selection:
    """predictions.json, or the folder of labels if that is preferred and has scores."""
    # Beside images/, the labels are a data set's and no copy of the predictions.
    used = () if tree.is_folder(folder / "images") else _COPIES
    warn_of_other_subfolders(tree, folder, search, used)
    predictions, labels = folder / PREDICTIONS, folder / "labels"
    if not (search.prefers_labels and search.takes(".txt") and has_scores(tree, labels)):
        if tree.is_folder(labels):
            progress.note(f"Read {predictions}, and not the folder of labels beside it.")
        return Selection(tree.files([predictions]))
    progress.note(f"Read {labels}, and not {PREDICTIONS}.")
    found = select(tree, labels, search)
    rows, records = sum(map(_count_rows, found.files)), _count_records(tree.file(predictions))
    if rows != records:
        raise ObbError(
            f"{folder}: its labels hold {rows:,} detections, but {PREDICTIONS} holds {records:,}. "
            "Older versions of Ultralytics add to the labels of an earlier run. To score the last "
            f"run alone, name {predictions}. To score the labels as they are, name {labels}."
        )
    return found


def has_scores(tree: Tree, labels: Path) -> bool:
    """Whether Ultralytics saved confidences. A class and its coordinates are an odd number."""
    names = tree.names(labels) if tree.is_folder(labels) else []
    heads = (tree.file(labels / name).head for name in names if name.endswith(".txt"))
    fields = next(filter(None, heads), b"").split(b"\n")[0].split()
    return bool(fields) and len(fields) % 2 == 0 and b"." in fields[-1]


def _count_rows(file: InputFile) -> int:
    count = sum(map(bool, file.data.splitlines()))
    file.release()
    return count


def _count_records(file: InputFile) -> int:
    return file.data.count(b'"image_id"')
