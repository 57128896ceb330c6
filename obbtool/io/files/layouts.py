"""Folders whose layout says which files to read: a data set, or a run of Ultralytics."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

from obbtool.core import progress
from obbtool.core.errors import ObbError, listed, option, quoted
from obbtool.io.files.datasets import (
    LABEL_FOLDERS,
    SPLITS,
    DataYaml,
    canonical,
    folder_samples,
    has_labels,
    selection_of,
    with_pictures_alone,
)
from obbtool.io.files.folders import holds_boxes, select, warn_of_other_subfolders
from obbtool.io.files.source import InputFile, suffix_of
from obbtool.io.files.trees import YAML_SUFFIXES, Search, Selection, Tree, may_hold_boxes

# JOINED from io.files.runs: The folder that Ultralytics' `val` leaves, which may hold the same
# detections several times.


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


# JOINED from io.files.layouts: Folders whose layout says which files to read: a data set, or a run
# of Ultralytics.


Part = TypeVar("Part")


def from_yaml(described: DataYaml, search: Search) -> Selection:
    tree, path = described.tree, described.path
    if not described.splits:
        raise ObbError(
            f"{path}: this YAML names no split, such as 'val: images/val'. Name the labels "
            f"instead; a list of classes goes with {option('classes')}."
        )
    split, samples = _chosen_split(path, described.splits, described.samples, search)
    found = selection_of(tree, with_pictures_alone(samples, path), f"the split {split}")
    classes = tree.file(path) if described.names_classes else None
    return found.replace(is_split=True, classes=classes)


def from_folder(tree: Tree, folder: Path, search: Search) -> Selection | None:
    """None for a plain folder: one with boxes of its own, or with no layout that is known."""
    inner = tree.subfolders(folder)
    if not search.split:
        if _has_own_boxes(tree, folder, search, but=PREDICTIONS):
            return None
        if has_predictions(tree, folder, search):
            is_plain = search.recursive and "labels" not in inner
            return None if is_plain else from_run(tree, folder, search)
    is_run = "images" not in inner and has_scores(tree, folder / "labels")
    if not is_run and (described := DataYaml.found_in(tree, folder)):
        return from_yaml(described, search)
    if search.split or not search.recursive:
        if splits := _split_folders(tree, folder, search):
            return _from_splits(tree, folder, splits, search)
        if not set(LABEL_FOLDERS).isdisjoint(inner):
            return _from_part(tree, folder, folder, "the labels", search)
    if tree.is_archive and len(inner) == 1:
        return from_folder(tree, folder / inner[0], search)
    return None


def labelled_splits(described: DataYaml) -> list[str]:
    return [name for name in described.splits if described.samples(name)]


def splits_in(tree: Tree, folder: Path, search: Search) -> list[str]:
    if _has_own_boxes(tree, folder, search):
        return []
    if described := DataYaml.found_in(tree, folder):
        return labelled_splits(described)
    return [] if search.recursive else list(_split_folders(tree, folder, search))


def _has_own_boxes(tree: Tree, folder: Path, search: Search, but: str = "") -> bool:
    names = (name for name in tree.names(folder) if name != but and search.takes(suffix_of(name)))
    return any(may_hold_boxes(tree, folder / name) for name in names)


def _split_folders(tree: Tree, folder: Path, search: Search) -> dict[str, Path]:
    """Without a YAML, splits lie in val/ or in labels/val/."""
    homes = [folder / name for name in LABEL_FOLDERS if tree.is_folder(folder / name)]
    if not search.split and any(_has_own_boxes(tree, home, search) for home in homes):
        return {}
    names = {*SPLITS, canonical(search.split or "val")}
    splits: dict[str, Path] = {}
    for place in (home / name for home in (folder, *homes) for name in tree.subfolders(home)):
        is_split = (split := canonical(place.name)) in names and holds_boxes(tree, place, search)
        if is_split and splits.setdefault(split, place) != place:
            raise ObbError(f"{splits[split]} and {place} are one split. Name the folder to read.")
    return splits


def _from_splits(tree: Tree, root: Path, splits: dict[str, Path], search: Search) -> Selection:
    if tree.is_archive and len(splits) == 1:  # Such as a submission, zipped with its folder test/.
        search = search.replace(default_split=None)
    advice = f" Or name its folder, as in {max(splits.values())}."
    split, part = _chosen_split(root, splits, splits.get, search, advice)
    used = {place.relative_to(root).parts[0] for place in splits.values()}
    warn_of_other_subfolders(tree, root, search, {*used, "images"})
    if has_predictions(tree, part, search):
        progress.note(f"Read the split {split} from {part}.")
        return from_run(tree, part, search).replace(is_split=True)
    return _from_part(tree, root, part, f"the split {split}", search).replace(is_split=True)


def _from_part(tree: Tree, root: Path, part: Path, what: str, search: Search) -> Selection:
    """`part` is a folder of labels, or holds one. Text labels are paired with their pictures."""
    labels = next((part / name for name in LABEL_FOLDERS if tree.is_folder(part / name)), part)
    images = part / "images" if root in (part, part.parent) else root / "images" / part.name
    if labels != part:
        if _has_own_boxes(tree, part, search):
            labels = part
        else:
            warn_of_other_subfolders(tree, part, search, [labels.name, "images"])
    is_paired = labels != images.parent and tree.is_folder(images) and search.takes(".txt")
    if is_paired and has_labels(samples := folder_samples(tree, images)):
        classes = tree.file(path) if tree.is_file(path := root / "classes.txt") else None
        return selection_of(tree, samples, what).replace(classes=classes)
    progress.note(f"Read {what} from {labels}.")
    return select(tree, labels, search)


def _chosen_split(
    place: Path,
    splits: Collection[str],
    find: Callable[[str], Part | None],
    search: Search,
    advice: str = "",
) -> tuple[str, Part]:
    """The split that was asked for, or else the only one on disk."""
    wanted = canonical(search.split or search.default_split or "")
    if wanted in splits and (part := find(wanted)):
        return wanted, part
    found = {name: part for name in splits if (part := find(name))}
    if not found:
        raise ObbError(
            f"{place}: no label file was found for {listed(splits)}. Those of images/val belong in "
            "labels/val. Correct the paths in it, or name the folder of labels."
        )
    first, part = next(iter(found.items()))
    if not wanted and all(other == part for other in found.values()):
        return first, part
    fault = f"no labels for the split {quoted(wanted)}, only for" if wanted else "the splits"
    example = option(search.prefix + "split", "val" if "val" in found else first)
    raise ObbError(f"{place}: it has {fault} {listed(found)}. Choose, as in {example}.{advice}")


# JOINED from io.files.collections: The files of a folder, a zip, a data set or a run.


def split_names(given: InputFile, search: Search) -> list[str]:
    """Those of a data set's splits that have labels on disk. None for any other input."""
    tree, path = Tree(), Path(given.name)
    if given.suffix in YAML_SUFFIXES and not given.is_folder():
        return labelled_splits(DataYaml.read(tree, path))
    return splits_in(tree, path, search) if given.is_folder() else []


def files_in(given: InputFile, search: Search) -> Selection:
    tree, path, is_yaml = Tree(), Path(given.name), given.suffix in YAML_SUFFIXES
    if archive := given.enclosing_zip():
        tree = _zip_tree(InputFile(archive))
    elif not (is_yaml or given.is_folder()):
        tree = _zip_tree(given)
    if is_yaml and not tree.is_folder(path):
        return from_yaml(DataYaml.read(tree, path), search)
    if tree.is_archive and tree.is_file(path):
        return Selection(tree.files([path]), is_collection=False)
    return from_folder(tree, path, search) or select(tree, path, search)


def _zip_tree(file: InputFile) -> Tree:
    from obbtool.io.files.zips import ZipTree

    return ZipTree(file)
