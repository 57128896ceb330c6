"""`split-leak`: find images and scenes that are in two splits of a data set.

A shared name alone proves nothing, because many data sets count from 0001.jpg in every split.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from io import BufferedReader
from itertools import combinations
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from PIL import Image

from obbtool.core import progress
from obbtool.core.arrays import Floats
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, plural, quote
from obbtool.core.images import image_stem, is_tile
from obbtool.io.files.datasets import Sample
from obbtool.io.files.layouts import DataSet
from obbtool.io.files.trees import Tree
from obbtool.io.maps.placing import image_paths
from obbtool.io.reading import Source
from obbtool.workflows.check.findings import LEAK, Finding
from obbtool.workflows.scene_names import before_roboflow, scene_of

_CONTAIN_VAL = {"trainval", "val", "minival"}
"""These splits overlap on purpose."""
_SAMPLED_BYTES = 4096
_THUMBNAIL_SIDE, _BACKGROUND_SIDE = 32, 8
_MIN_CORRELATION = 0.9


class _Item(NamedTuple):
    """One image of one split."""

    split: str
    real_folder: str
    stem: str
    sample: Sample

    @property
    def path(self) -> Path:
        """The image file, or else the label file, or else where the image would be."""
        return self.sample.image_file or self.sample.label_file or self.sample.stem_path


class _Leak(NamedTuple):
    """The `items` of one split repeat what another split has, such as its `original`."""

    original: _Item
    items: Sequence[_Item]
    message: str


def find_leaks(
    data_set: DataSet, tables: Mapping[str, Detections], source: Source
) -> list[Finding]:
    """Report each leaked image once, in the split that is not for training."""
    tree = Tree() if source.options.images else data_set.tree
    real_folder = cache(lambda folder: str(tree.real_path(Path(folder))))
    items, findings, first_split = list[_Item](), list[Finding](), dict[Hashable, str]()
    for split in sorted(data_set.splits, key=_training_first):
        samples = _samples(data_set, split, tables.get(split), source)
        paths = (os.path.split(sample.stem_path) for sample in samples)
        if not samples and not data_set.samples(split):
            _report_missing_split(source.paths[0], split)
        ids = [(real_folder(folder), stem) for folder, stem in paths]
        if (first := first_split.setdefault(frozenset(ids), split)) == split:
            items += (_Item(split, *id, sample) for id, sample in zip(ids, samples, strict=True))
        elif ids and _must_differ(first, split):
            findings.append(_describe_repeated_split(source.paths[0], first, split))

    leaks = [
        *_shared_scenes(tree, items),
        *_shared_files(items),
        *_identical_copies(tree, items),
        *_roboflow_copies(tree, items),
    ]
    leaks.sort(key=lambda leak: _training_first(leak.original.split))
    reported: set[_Item] = set()
    for original, leaked, message in leaks:
        if (item := leaked[0]) not in reported:
            reported.update(leaked)
            severity, text = _severity(original.split), f"{message}: {original.path}"
            findings.append(
                Finding(LEAK, severity, str(item.path), item.stem, None, text, item.split)
            )
    return findings


def _report_missing_split(place: str, split: str) -> None:
    """Only val is required, because data sets often come without their training or test images."""
    if split == "val":
        raise ObbError(
            f"{place}: the split val has no images and no labels. Correct its path. To check only "
            f"one other split, choose it, as in {option('split', 'train')}."
        )
    progress.note(f"The split {split} has no images and no labels, so it was not checked.")


def _describe_repeated_split(place: str, first: str, split: str) -> Finding:
    message = f"the split {split} has exactly the same images as {first}"
    if split == "val":
        message += f". To make a validation split, give {option('val', 0.2)} to split"
    return Finding(LEAK, _severity(first), place, None, None, message, split)


def _samples(
    data_set: DataSet, split: str, table: Detections | None, source: Source
) -> list[Sample]:
    """The images that a trainer would load. Without image files, those that the labels name."""
    samples = data_set.samples(split)
    if source.options.images and data_set.tree.is_archive and table is None:
        return []  # The other splits' images are outside the zip.
    if table is None or (samples and not source.options.images):
        return [sample for sample in samples if sample.image_file] or samples
    paths = image_paths(table)
    return [
        Sample(path.with_suffix(""), path, None)
        if (path := paths.get(name))
        else Sample(Path(source.paths[0], split, image_stem(str(name))), None, None)
        for name in table.images.table
    ]


def _is_training(split: str) -> bool:
    return split.startswith("train")


def _training_first(split: str) -> tuple[bool, bool]:
    return not _is_training(split), split != "train"


def _severity(first_split: str) -> str:
    """Only a leak from training makes a score too high."""
    return "error" if _is_training(first_split) else "warning"


def _must_differ(a: str, b: str) -> bool:
    return not ((_is_training(a) and _is_training(b)) or {a, b} <= _CONTAIN_VAL)


def _group(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    """Group the items by a key, in order. Only groups that span two splits are kept."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return [group for group in groups.values() if group[0].split != group[-1].split]


def _regroup(groups: list[list[_Item]], key: Callable[[Path], Hashable]) -> list[list[_Item]]:
    """Divide each group by a property of its image files."""
    return [part for group in groups for part in _group(group, lambda item: key(item.path))]


def _pairs(groups: Iterable[list[_Item]]) -> Iterator[tuple[list[_Item], list[_Item]]]:
    """Yield a group's items in one split and in a later one, if the two must not share any."""
    for group in groups:
        by_split = defaultdict(list)
        for item in group:
            by_split[item.split].append(item)
        for a, b in combinations(by_split, 2):
            if _must_differ(a, b):
                yield by_split[a], by_split[b]


def _shared_scenes(tree: Tree, items: list[_Item]) -> Iterator[_Leak]:
    """Find tiles of a scene whose other tiles, or whose whole image, are in another split."""
    for first, second in _pairs(_group(items, lambda item: scene_of(item.stem))):
        counts = [sum(is_tile(before_roboflow(x.stem)) for x in side) for side in (second, first)]
        if any(counts) and not _are_two_scenes(tree, first, second):
            here, there = (plural(n, "tile") if n else "its whole image" for n in counts)
            message = (
                f"the scene {quote(scene_of(first[0].stem))} has {here} in {second[0].split}, and "
                f"{there} in {first[0].split}"
            )
            yield _Leak(first[0], second, message)


def _are_two_scenes(tree: Tree, first: list[_Item], second: list[_Item]) -> bool:
    """Whether both splits have a tile at the same position, but with different content."""

    def key(tile: _Item) -> Hashable:
        return before_roboflow(tile.stem), bool(tile.sample.image_file)

    paths = {key(tile): tile.path for tile in first if tree.is_file(tile.path)}
    twins = [(a, b.path) for b in second if (a := paths.get(key(b))) and tree.is_file(b.path)]
    if not twins:
        return False
    # The largest file has the most detail. Blank tiles are alike in all scenes.
    a, b = max(twins, key=lambda pair: max(_size(tree, path) for path in pair))
    return _digest(tree, a) != _digest(tree, b) and not any(_look_alikes(tree, [a], [b]))


def _shared_files(items: list[_Item]) -> Iterator[_Leak]:
    for (original, *_), second in _pairs(_group(items, lambda x: (x.real_folder, x.stem))):
        message = f"the same image is in {second[0].split} and in {original.split}"
        yield _Leak(original, second, message)


def _identical_copies(tree: Tree, items: list[_Item]) -> Iterator[_Leak]:
    """Compare sizes, then a few bytes, then all bytes, so that few files are read whole."""
    groups = [[item for item in items if item.sample.image_file]]
    for key in _size, _middle_bytes, _digest:
        groups = _regroup(groups, partial(key, tree))
    for (original, *_), second in _pairs(groups):
        # Tiles of no-data are identical without being copies of each other.
        if not _detail(tree, original.path).any():
            second = [x for x in second if _has_objects(tree, x) and not is_tile(x.stem)]
        for item in second:
            yield _Leak(original, [item], f"it is identical to an image in {original.split}")


def _has_objects(tree: Tree, item: _Item) -> bool:
    return item.sample.label_file is not None and _size(tree, item.sample.label_file) > 0


def _roboflow_copies(tree: Tree, items: list[_Item]) -> Iterator[_Leak]:
    """Find images that had one name before Roboflow renamed them, and that also look alike."""
    renamed = {stem for item in items if (stem := before_roboflow(item.stem)) != item.stem}
    candidates = (x for x in items if x.sample.image_file and before_roboflow(x.stem) in renamed)
    for first, second in _pairs(_group(candidates, lambda item: before_roboflow(item.stem))):
        paths = ([item.path for item in side] for side in (first, second))
        for a, b in _look_alikes(tree, *paths):
            message = f"it is Roboflow's copy of the same source as an image in {first[a].split}"
            yield _Leak(first[a], [second[b]], message)


def _size(tree: Tree, path: Path) -> int:
    return tree.file(path).size()


def _middle_bytes(tree: Tree, path: Path) -> int:
    """A hash of the middle of a file. Uncompressed images often share their size and header."""
    with tree.open(path) as stream:
        stream.seek(_size(tree, path) // 2)
        return hash(stream.read(_SAMPLED_BYTES))


def _digest(tree: Tree, path: Path) -> bytes:
    with tree.open(path) as stream:
        return hashlib.file_digest(cast(BufferedReader, stream), "sha256").digest()


def _look_alikes(tree: Tree, first: list[Path], second: list[Path]) -> Iterator[tuple[int, int]]:
    """Yield the indices of images that match, even if one is resized, flipped or rotated by 90°."""
    known = np.stack([_detail(tree, path).ravel() for path in first])
    for index, path in enumerate(second):
        detail = _detail(tree, path)
        views = [np.rot90(side, k).ravel() for side in (detail, detail.T) for k in range(4)]
        correlations = (known @ np.transpose(views)).max(axis=1)
        if correlations.max() >= _MIN_CORRELATION:
            yield int(correlations.argmax()), index


def _detail(tree: Tree, path: Path) -> Floats:
    """A grey thumbnail of length 1, without the smooth background that unrelated images share.

    It is all zeros for a blank image, and for a file that Pillow cannot decode.
    """
    size, bilinear = (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BILINEAR
    try:
        with tree.open(path) as stream, Image.open(stream) as image:
            image.draft("L", size)
            thumbnail = image.convert("F").resize(size, bilinear)
    except (ObbError, OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return np.zeros(size)
    background = thumbnail.reduce(_THUMBNAIL_SIDE // _BACKGROUND_SIDE).resize(size, bilinear)
    detail: Floats = np.nan_to_num(np.asarray(thumbnail, np.float64) - np.asarray(background))
    return detail / length if (length := np.linalg.norm(detail)) else detail
