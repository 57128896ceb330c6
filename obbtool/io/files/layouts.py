"""Recognise the layout of a folder or zip, such as a data set or an Ultralytics run.

The layout decides which files are read. A folder with no known layout goes to `folders.py`.
"""

from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from obbtool.core import progress
from obbtool.core.errors import ObbError, option, quote, quote_list
from obbtool.io.files.datasets import (
    LABEL_FOLDERS,
    SPLITS,
    DataYaml,
    Sample,
    canonical_split,
    drop_samples_without_images,
    folder_samples,
    has_labels,
    select_samples,
)
from obbtool.io.files.folders import holds_boxes, select_files, warn_of_other_subfolders
from obbtool.io.files.source import InputFile, suffix_of
from obbtool.io.files.trees import YAML_SUFFIXES, Search, Selection, Tree, may_hold_boxes

_PREDICTIONS = "predictions.json"
_PREDICTION_COPIES = ("labels", "predictions_txt", "predictions_merged_txt")
"""A run's subfolders that repeat predictions.json. The last two are written only for DOTA."""
T = TypeVar("T")


class DataSet(NamedTuple):
    """The splits of a data set."""

    tree: Tree
    splits: Collection[str]
    labelled: list[str]
    """The splits that have labels on disk. There is at least one."""
    samples: Callable[[str], list[Sample]]
    """Lists a split's images and text label files."""


def select_from_collection(source: InputFile, search: Search) -> Selection:
    """Select the files to read from a folder, a zip, a path in a zip, or a data.yaml."""
    tree, path = _open_tree(source), Path(source.name)
    if source.suffix in YAML_SUFFIXES and not tree.is_folder(path):
        return _select_from_yaml(DataYaml.read(tree, path), search)
    if tree.is_archive and tree.is_file(path):
        return Selection(tree.files([path]), is_collection=False)
    return _select_by_layout(tree, path, search) or select_files(tree, path, search)


def find_data_set(source: InputFile, search: Search) -> DataSet | None:
    """Find the splits of a data.yaml, a folder or a zip. None if no split has labels."""
    if not (
        source.suffix in (*YAML_SUFFIXES, ".zip") or source.is_folder() or source.enclosing_zip()
    ):
        return None
    tree, path = _open_tree(source), Path(source.name)
    if tree.is_folder(path):
        return _data_set_in(tree, path, search)
    return (
        _data_set_from_yaml(DataYaml.read(tree, path)) if source.suffix in YAML_SUFFIXES else None
    )


def _data_set_in(tree: Tree, folder: Path, search: Search) -> DataSet | None:
    if _has_boxes_directly(tree, folder, search):
        return None
    if dataset := _find_yaml(tree, folder):
        return _data_set_from_yaml(dataset)
    if search.recursive:
        return None
    if labelled := _split_folders(tree, folder, search):
        parents = filter(tree.is_folder, (folder, folder / "images"))
        places = {
            canonical_split(name): parent / name
            for parent in parents
            for name in tree.subfolders(parent)
            if canonical_split(name) in SPLITS
        }
        for split, place in labelled.items():
            places[split] = place if place.parent == folder else folder / "images" / place.name
        samples = cache(lambda split: folder_samples(tree, places[split]))
        return DataSet(tree, places, list(labelled), samples)
    inner = tree.subfolders(folder)
    is_wrapper = tree.is_archive and len(inner) == 1
    return _data_set_in(tree, folder / inner[0], search) if is_wrapper else None


def _data_set_from_yaml(dataset: DataYaml) -> DataSet | None:
    samples = {split: dataset.samples(split) for split in dataset.splits}
    labelled = [split for split in samples if has_labels(samples[split])]
    return DataSet(dataset.tree, samples, labelled, samples.__getitem__) if labelled else None


def _open_tree(source: InputFile) -> Tree:
    """The zip that the input is or lies in, or else the file system."""
    archive = source.enclosing_zip()
    if not archive and (source.suffix in YAML_SUFFIXES or source.is_folder()):
        return Tree()
    from obbtool.io.files.zips import ZipTree

    return ZipTree(InputFile(archive) if archive else source)


def _find_yaml(tree: Tree, folder: Path) -> DataYaml | None:
    """The YAML file that describes this folder, unless the folder is a run."""
    is_run = "images" not in tree.subfolders(folder) and _has_scores(tree, folder / "labels")
    return None if is_run else DataYaml.find_in(tree, folder)


def _select_by_layout(tree: Tree, folder: Path, search: Search) -> Selection | None:
    """Return None for a plain folder: one with boxes directly in it, or with no known layout."""
    inner = tree.subfolders(folder)
    if not search.split:
        if _has_boxes_directly(tree, folder, search, ignore=_PREDICTIONS):
            return None
        if _has_predictions(tree, folder, search):
            is_plain = search.recursive and "labels" not in inner
            return None if is_plain else _select_from_run(tree, folder, search)
    if dataset := _find_yaml(tree, folder):
        return _select_from_yaml(dataset, search)
    if search.split or not search.recursive:
        if splits := _split_folders(tree, folder, search):
            return _select_from_splits(tree, folder, splits, search)
        if not set(LABEL_FOLDERS).isdisjoint(inner):
            return _select_labels(tree, folder, folder, "the labels", search)
    if tree.is_archive and len(inner) == 1:
        return _select_by_layout(tree, folder / inner[0], search)
    return None


def _has_boxes_directly(tree: Tree, folder: Path, search: Search, ignore: str = "") -> bool:
    names = (name for name in tree.names(folder) if search.accepts(suffix_of(name)))
    return any(may_hold_boxes(tree, folder / name) for name in names if name != ignore)


def _select_from_yaml(dataset: DataYaml, search: Search) -> Selection:
    tree, path = dataset.tree, dataset.path
    if not dataset.splits:
        raise ObbError(
            f"{path}: this YAML file lists no split (a line such as 'val: images/val'). Pass the "
            "folder of labels instead. If this file lists the classes, pass it with "
            f"{option('classes')}."
        )
    split, samples = _choose_split(path, dataset.splits, dataset.labelled_samples, search)
    found = select_samples(tree, drop_samples_without_images(samples, path), f"the split {split}")
    classes = tree.file(path) if dataset.has_class_names else None
    return found.replace(is_split=True, classes=classes)


def _split_folders(tree: Tree, folder: Path, search: Search) -> dict[str, Path]:
    """Find the folder of each split without a YAML file, such as val/ or labels/val/."""
    label_folders = [folder / name for name in LABEL_FOLDERS if tree.is_folder(folder / name)]
    if not search.split and any(_has_boxes_directly(tree, path, search) for path in label_folders):
        return {}
    names = {*SPLITS, canonical_split(search.split or "val")}
    splits: dict[str, Path] = {}
    parents = folder, *label_folders
    for place in (parent / name for parent in parents for name in tree.subfolders(parent)):
        split = canonical_split(place.name)
        is_split = split in names and holds_boxes(tree, place, search)
        if is_split and splits.setdefault(split, place) != place:
            raise ObbError(
                f"{splits[split]} and {place} are two folders for the same split. Pass only one "
                "of them."
            )
    return splits


def _select_from_splits(
    tree: Tree, root: Path, splits: dict[str, Path], search: Search
) -> Selection:
    if tree.is_archive and len(splits) == 1:  # Such as a submission, zipped with its folder test/.
        search = search.replace(default_split=None)
    advice = f" Or pass the folder of one split, such as {max(splits.values())}."
    split, part = _choose_split(root, splits, splits.get, search, advice)
    used = {place.relative_to(root).parts[0] for place in splits.values()}
    warn_of_other_subfolders(tree, root, search, {*used, "images"})
    if _has_predictions(tree, part, search):
        progress.note(f"Using the split {split} from {part}.")
        return _select_from_run(tree, part, search).replace(is_split=True)
    return _select_labels(tree, root, part, f"the split {split}", search).replace(is_split=True)


def _select_labels(tree: Tree, root: Path, part: Path, what: str, search: Search) -> Selection:
    """Select the labels in `part` or in its labels folder. Text labels are paired with images."""
    labels = next((part / name for name in LABEL_FOLDERS if tree.is_folder(part / name)), part)
    images = part / "images" if root in (part, part.parent) else root / "images" / part.name
    if labels != part:
        if _has_boxes_directly(tree, part, search):
            labels = part
        else:
            warn_of_other_subfolders(tree, part, search, [labels.name, "images"])
    is_paired = labels != images.parent and tree.is_folder(images) and search.accepts(".txt")
    if is_paired and has_labels(samples := folder_samples(tree, images)):
        classes = tree.file(path) if tree.is_file(path := root / "classes.txt") else None
        return select_samples(tree, samples, what).replace(classes=classes)
    progress.note(f"Using {what} from {labels}.")
    return select_files(tree, labels, search)


def _choose_split(
    place: Path,
    splits: Collection[str],
    find: Callable[[str], T | None],
    search: Search,
    advice: str = "",
) -> tuple[str, T]:
    """Return the requested split, or else the only one on disk, with what `find` gives for it."""
    wanted = canonical_split(search.split or search.default_split or "")
    if wanted in splits and (part := find(wanted)):
        return wanted, part
    found = {name: part for name in splits if (part := find(name))}
    if not found:
        raise ObbError(
            f"{place}: no label file was found for {quote_list(splits)}. The labels for images/val "
            "must be in labels/val. Correct the paths, or pass the folder of labels."
        )
    first, part = next(iter(found.items()))
    if not wanted and all(other == part for other in found.values()):
        return first, part
    problem = f"no labels for the split {quote(wanted)}, only for" if wanted else "the splits"
    example = option(search.prefix + "split", "val" if "val" in found else first)
    raise ObbError(
        f"{place}: this data set has {problem} {quote_list(found)}. Choose one split, as in "
        f"{example}.{advice}"
    )


def _has_predictions(tree: Tree, folder: Path, search: Search) -> bool:
    return _PREDICTIONS in tree.entries(folder) and search.accepts(".json")


def _select_from_run(tree: Tree, folder: Path, search: Search) -> Selection:
    """Select a run's predictions.json, or its labels if they are preferred and have scores."""
    # If there is an images/ folder, labels/ is ground truth and not a copy of the predictions.
    used = () if tree.is_folder(folder / "images") else _PREDICTION_COPIES
    warn_of_other_subfolders(tree, folder, search, used)
    predictions, labels = folder / _PREDICTIONS, folder / "labels"
    if not (search.prefers_labels and search.accepts(".txt") and _has_scores(tree, labels)):
        if tree.is_folder(labels):
            progress.note(f"Using {predictions}. The folder of labels beside it is ignored.")
        return Selection(tree.files([predictions]))
    progress.note(f"Using {labels}. The file {_PREDICTIONS} is ignored.")
    found = select_files(tree, labels, search)
    rows = sum(map(_count_rows, found.files))
    records = tree.file(predictions).data.count(b'"image_id"')
    if rows != records:
        raise ObbError(
            f"{folder}: the label files hold {rows:,} detections, but {_PREDICTIONS} holds "
            f"{records:,}. Older versions of Ultralytics append to the labels of an earlier run. "
            f"To score only the last run, pass {predictions}. To score the labels as they are, "
            f"pass {labels}."
        )
    return found


def _has_scores(tree: Tree, labels: Path) -> bool:
    """Whether YOLO labels have scores. Without a score, a row has an odd number of fields."""
    names = tree.names(labels) if tree.is_folder(labels) else []
    heads = (tree.file(labels / name).head for name in names if name.endswith(".txt"))
    fields = next(filter(None, heads), b"").split(b"\n")[0].split()
    return bool(fields) and len(fields) % 2 == 0 and b"." in fields[-1]


def _count_rows(file: InputFile) -> int:
    count = sum(map(bool, file.data.splitlines()))
    file.release()
    return count
