"""Folders whose layout says which files to read: a data set, or a run of Ultralytics."""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from obbtool import progress
from obbtool.errors import ObbError, listed, option, quoted, warn
from obbtool.files.datasets import (
    LABEL_FOLDERS,
    SPLITS,
    DataYaml,
    Sample,
    canonical,
    folder_samples,
    has_labels,
    selection_of,
    with_pictures_alone,
)
from obbtool.files.folders import (
    YAML_SUFFIXES,
    about_subfolders,
    box_files,
    may_hold_boxes,
    select,
)
from obbtool.files.selection import Search, Selection
from obbtool.files.source import suffix_of
from obbtool.files.trees import Tree

_PREDICTIONS = "predictions.json"
_BESIDE_A_LAYOUT = (_PREDICTIONS, "results.csv", "notes.json")
"""What Ultralytics and Label Studio put beside a folder of labels."""
Part = TypeVar("Part")


def from_yaml(tree: Tree, path: Path, search: Search) -> Selection:
    described = DataYaml.read(tree, path)
    if not described.splits:
        raise ObbError(
            f"{path}: this YAML names no split, such as 'val: images/val'. Name the labels "
            f"instead; a list of classes goes with {option('classes')}."
        )

    def find(split: str) -> list[Sample] | None:
        return samples if has_labels(samples := described.samples(split)) else None

    split, samples = _chosen_split(path, described.splits, find, search)
    classes = tree.file(path) if described.names_classes else None
    return selection_of(tree, with_pictures_alone(samples, path), f"the split {split}", classes)


def from_folder(tree: Tree, folder: Path, search: Search) -> Selection | None:
    """None for a plain folder: one with boxes of its own, or with no layout that is known."""
    own = box_files(tree, folder, search)
    others = (name for name in own if name not in _BESIDE_A_LAYOUT)
    if not search.split and any(may_hold_boxes(tree, folder / name) for name in others):
        return None
    is_run = _PREDICTIONS in own or _has_scores(tree, folder / "labels")
    if not is_run and (path := _data_yaml(tree, folder)):
        return from_yaml(tree, path, search)
    if search.recursive and not (search.split or is_run):
        return None
    if found := _from_split_folders(tree, folder, search) or _from_labels(tree, folder, search):
        return found
    if tree.is_archive and not own and len(inner := tree.subfolders(folder)) == 1:
        return from_folder(tree, folder / inner[0], search)
    return None


def _data_yaml(tree: Tree, folder: Path) -> Path | None:
    """The YAML that describes a data set, as a config or a run's args.yaml does not."""
    paths = [folder / name for name in tree.names(folder) if suffix_of(name) in YAML_SUFFIXES]
    if (usual := folder / "data.yaml") in paths and DataYaml.read(tree, usual).splits:
        return usual
    found = []
    for path in paths:
        with suppress(ObbError):
            if (described := DataYaml.read(tree, path)).names_classes and described.splits:
                found.append(path)
    if found[1:]:
        raise ObbError(
            f"{folder}: it describes several data sets: {listed(path.name for path in found)}. "
            f"Name one, as in {found[0]}."
        )
    return next(iter(found), None)


def _from_split_folders(tree: Tree, folder: Path, search: Search) -> Selection | None:
    """Without a YAML: val/, val/labels/ or labels/val/."""
    names = {*SPLITS, search.split}
    places = {
        home / name: folder / "images" / name if home != folder else home / name
        for home in (folder, *(folder / own for own in LABEL_FOLDERS))
        if tree.is_folder(home)
        for name in tree.subfolders(home)
        if name in names
    }

    def part_in(place: Path) -> list[Sample] | Path | None:
        """Images with their label files, or a folder that is read as any other."""
        is_paired = place.parent != folder or set(LABEL_FOLDERS) & set(tree.subfolders(place))
        samples = folder_samples(tree, places[place]) if is_paired and _takes_text(search) else []
        if has_labels(samples):
            return samples
        return place if box_files(tree, place, search) else None

    parts = {place: part for place in places if (part := part_in(place))}
    if not parts:
        return None
    splits = {canonical(place.name): place for place in parts}
    if len(splits) < len(parts):
        raise ObbError(
            f"{folder}: a split is in two of {listed(map(str, parts))}. Name the folder to read."
        )
    advice = f" Or name its folder, as in {max(parts)}."
    split, part = _chosen_split(folder, splits, lambda own: parts[splits[own]], search, advice)
    _warn_of_the_rest(tree, folder, search, {place.relative_to(folder).parts[0] for place in parts})
    if isinstance(part, Path):
        progress.note(f"Read the split {split} from {part}.")
        return select(tree, part, search).replace(is_split=True)
    return _with_class_list(tree, folder, part, f"the split {split}")


def _from_labels(tree: Tree, folder: Path, search: Search) -> Selection | None:
    """A run's labels/ or predictions.json, or labels beside their images/."""
    inner = tree.subfolders(folder)
    has_pictures = "images" in inner and not set(LABEL_FOLDERS).isdisjoint(inner)
    has_predictions = _PREDICTIONS in box_files(tree, folder, search)
    is_paired = has_pictures and not has_predictions and _takes_text(search)
    if is_paired and has_labels(samples := folder_samples(tree, folder)):
        _warn_of_the_rest(tree, folder, search, [next(n for n in LABEL_FOLDERS if n in inner)])
        return _with_class_list(tree, folder, samples, "the labels").replace(is_split=False)
    if "labels" not in inner:
        return None
    labels = folder / "labels"
    takes_labels = search.prefers_labels and _takes_text(search) and _has_scores(tree, labels)
    _warn_of_the_rest(tree, folder, search, ["labels"])
    if has_predictions and not takes_labels:
        progress.note(f"Read {folder / _PREDICTIONS}, and not the folder of labels beside it.")
        return Selection(tree.files([folder / _PREDICTIONS]))
    progress.note(f"Read {labels}{f', and not {_PREDICTIONS}' if has_predictions else ''}.")
    return select(tree, labels, search)


def _with_class_list(tree: Tree, folder: Path, samples: list[Sample], what: str) -> Selection:
    path = folder / "classes.txt"
    return selection_of(tree, samples, what, tree.file(path) if tree.is_file(path) else None)


def _takes_text(search: Search) -> bool:
    return any(".txt" in suffixes for suffixes in search.choices)


def _has_scores(tree: Tree, labels: Path) -> bool:
    """Whether Ultralytics saved confidences. A class and its coordinates are an odd number."""
    names = box_files(tree, labels, Search([{".txt"}])) if tree.is_folder(labels) else []
    head = next(filter(None, (tree.file(labels / name).head for name in names)), b"")
    fields = head.split(b"\n")[0].split()
    return bool(fields) and len(fields) % 2 == 0 and b"." in fields[-1]


def _warn_of_the_rest(tree: Tree, folder: Path, search: Search, used: Collection[str]) -> None:
    if text := about_subfolders(tree, folder, search.replace(recursive=None), used):
        warn(f"{folder}: {text}")


def _chosen_split(
    place: Path,
    splits: Collection[str],
    find: Callable[[str], Part | None],
    search: Search,
    advice: str = "",
) -> tuple[str, Part]:
    """The split that was asked for, or else the only one on disk."""
    wanted = search.split or search.default_split
    if wanted and canonical(wanted) in splits and (part := find(canonical(wanted))):
        return canonical(wanted), part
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
