"""The splits of a data set: from a data.yaml, as Ultralytics reads it, or from folder names."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from obbtool import progress
from obbtool.errors import ObbError, counted, listed, warn
from obbtool.files.folders import without_documents
from obbtool.files.selection import Images, Selection, do_repeat
from obbtool.files.source import InputFile, stem_of, suffix_of
from obbtool.files.trees import Tree
from obbtool.image_names import PICTURE_SUFFIXES
from obbtool.names import Name

LABEL_FOLDERS = ("labels", "labelTxt")
SPLITS = ("train", "val", "valid", "validation", "test", "minival", "trainval")


def canonical(split: str) -> str:
    return "val" if split in ("valid", "validation") else split


class Sample(NamedTuple):
    """One image of a split."""

    place: Path
    """Where its picture is or would be, without the extension."""
    picture: Path | None
    label: Path | None


class DataYaml(NamedTuple):
    tree: Tree
    path: Path
    root: str | None
    splits: Mapping[str, Sequence[str]]
    """For each split, its folders of images and its text files that list images."""
    names_classes: bool

    @classmethod
    def read(cls, tree: Tree, path: Path) -> "DataYaml":
        from obbtool.files.yaml import text_values

        values = text_values(tree.file(path))
        others = ("path", "names", "nc", "download", "channels", "kpt_shape", "flip_idx")
        has_classes = "names" in values or "nc" in values
        splits = {
            canonical(key): own
            for key, own in values.items()
            if own and (key in SPLITS or (has_classes and key not in others))
        }
        return cls(tree, path, next(iter(values.get("path", ())), None), splits, "names" in values)

    def samples(self, split: str) -> list[Sample]:
        """Empty if the split has no labels on disk."""
        found = [next(filter(has_labels, self._readings(own)), []) for own in self.splits[split]]
        if any(found) and not all(found):
            for number, entry in enumerate(self.splits[split]):
                found[number] = found[number] or self._backgrounds(entry)
        return list({sample.place: sample for own in found for sample in own}.values())

    def _backgrounds(self, entry: str) -> list[Sample]:
        """For one of a split's several entries that has no labels."""
        if not (samples := next(filter(None, self._readings(entry)), [])):
            raise ObbError(f"{self.path}: {entry} is not on disk. Correct it, or remove it.")
        return samples

    def _readings(self, entry: str) -> Iterator[list[Sample]]:
        """What an entry could mean, likeliest first."""
        roots = self._roots()
        for path in _candidates(self.tree, roots, entry):
            if self.tree.is_file(path):
                yield _listed_samples(self.tree, path, roots)
            else:
                yield folder_samples(self.tree, path)

    def _roots(self) -> list[Path]:
        """Its own folder comes last, for a data set that has moved since `path` was written."""
        here = self.path.parent
        if self.root is None:
            return [here]
        bases = [here] if self.tree.is_archive else [here, *map(Path, _USUAL_BASES)]
        root = os.path.expanduser(self.root)
        return list(dict.fromkeys([*(self.tree.joined(base, root) for base in bases), here]))


_USUAL_BASES = (".", "datasets", "../datasets")
"""Ultralytics looks in the working folder, and then in its own folder of data sets."""


def _candidates(tree: Tree, roots: Sequence[Path], entry: str) -> Iterator[Path]:
    """Where a path in a data set may lead."""
    path = Path(entry.replace("\\", "/"))
    for root in roots:
        yield tree.joined(root, path)
        if path.parts[:1] == ("..",):  # Roboflow writes ../train/images for train/images.
            yield tree.joined(root, Path(*path.parts[1:]))
    for start in range(1, len(path.parts) - 1):  # It may be another machine's path.
        yield tree.joined(roots[-1], Path(*path.parts[start:]))


def has_labels(samples: list[Sample]) -> bool:
    return any(sample.label for sample in samples)


def _label_folders(tree: Tree, images: Path) -> Iterator[Path]:
    """The path with labels for its last "images". Ultralytics follows links first."""
    real = tree.real(images)
    is_plain = tree.is_archive or (real == images.absolute() and "images" in images.parts)
    for parts in (images.parts,) if is_plain else (real.parts, images.parts):
        if "images" in parts:
            last = len(parts) - 1 - parts[::-1].index("images")
            yield from (Path(*parts[:last], name, *parts[last + 1 :]) for name in LABEL_FOLDERS)
    yield images


def _by_stem(folder: Path, names: list[str], suffixes: frozenset[str]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for name in names:
        if suffix_of(name) in suffixes:
            if twin := found.get(stem := stem_of(name)):
                raise ObbError(f"{twin} and {folder / name} would be one image. Remove one.")
            found[stem] = folder / name
    return found


def _labels_in(tree: Tree, folder: Path, names: list[str]) -> dict[str, Path]:
    return _by_stem(folder, without_documents(tree, folder, names), frozenset([".txt"]))


def folder_samples(tree: Tree, images: Path) -> list[Sample]:
    """The images in a folder at any depth, and the labels that belong there. Either may lack."""
    if any(tree.is_folder(images / name) for name in ("images", *LABEL_FOLDERS)):
        images /= "images"
    names = sorted(tree.walk(images)) if tree.is_folder(images) else []
    pictures = _by_stem(images, names, PICTURE_SUFFIXES)
    folders = filter(tree.is_folder, _label_folders(tree, images))
    found = (_labels_in(tree, folder, sorted(tree.walk(folder))) for folder in folders)
    labels = next(filter(None, found), {})
    return [
        Sample(images / stem, pictures.get(stem), labels.get(stem))
        for stem in sorted(pictures.keys() | labels.keys())
    ]


def _listed_samples(tree: Tree, path: Path, roots: Sequence[Path]) -> list[Sample]:
    """The images that a text file lists. Each folder is looked for once."""
    by_folder: dict[str, list[str]] = {}
    for lines in tree.file(path).batches():
        for line in lines.text:
            folder, _, name = line.strip().replace("\\", "/").rpartition("/")
            if suffix_of(name) in PICTURE_SUFFIXES:
                by_folder.setdefault(folder, []).append(name)
    bases = [path.parent, *([] if tree.is_archive else [Path()]), *roots]
    samples: list[Sample] = []
    for folder, names in by_folder.items():
        places = _candidates(tree, bases, folder)
        readings = [_named_samples(tree, place, names) for place in dict.fromkeys(places)]
        samples += max(readings, key=lambda own: (has_labels(own), any(s.picture for s in own)))
    return samples


def _named_samples(tree: Tree, images: Path, names: list[str]) -> list[Sample]:
    there = tree.entries(images) if tree.is_folder(images) else {}
    folders = filter(tree.is_folder, _label_folders(tree, images))
    labels = next(filter(None, (_labels_in(tree, own, tree.names(own)) for own in folders)), {})
    return [
        Sample(images / stem, images / name if name in there else None, labels.get(stem))
        for name, stem in zip(names, map(stem_of, names), strict=True)
    ]


def with_pictures_alone(samples: list[Sample], place: Path) -> list[Sample]:
    """If a split has pictures, they say what is in it, as they do for Ultralytics."""
    kept = [sample for sample in samples if sample.picture]
    if kept and (left := [sample.place for sample in samples if not sample.picture]):
        if not has_labels(kept):
            raise ObbError(
                f"{place}: no picture has the name of a label file: there are {kept[0].picture} "
                f"and {next(own.label for own in samples if own.label)}. Make the names agree."
            )
        warn(
            f"{place}: left out {counted(len(left), 'image')} whose picture is not in "
            f"{left[0].parent}, as Ultralytics does: {listed((own.name for own in left), 3)}. Add "
            "the pictures, or name the folder of labels."
        )
    return kept or samples


def selection_of(
    tree: Tree, samples: list[Sample], what: str, classes: InputFile | None = None
) -> Selection:
    """`what` says, for the summary, which part of the input these are."""
    folders = {sample.place.parent for sample in samples}
    top = os.path.commonpath([os.path.abspath(folder) for folder in folders])
    homes = {folder: Path(os.path.relpath(folder, top)).as_posix() for folder in folders}
    paths = [f"{homes[sample.place.parent]}/{sample.place.name}" for sample in samples]
    repeats = len(folders) > 1 and do_repeat(paths)
    names = paths if repeats else [sample.place.name for sample in samples]
    # Ultralytics names the predictions for day1/a.png day1_a.txt.
    aliases: dict[Name, Name] = {
        path.replace("/", "_"): name
        for path, name in zip(paths, names, strict=True)
        if not path.startswith("./")
    }
    labelled = [(sample.label, homes[sample.place.parent]) for sample in samples if sample.label]
    subfolders = {str(label): home for label, home in labelled} if len(folders) > 1 else {}
    pictures = {name: sample.picture for name, sample in zip(names, samples, strict=True)}

    first = labelled[0][0].parent
    backgrounds = len(samples) - len(labelled)
    progress.note(
        f"Read {what} from {first}{' and other folders' if subfolders else ''}: "
        f"{counted(len(samples), 'image')}"
        f"{f', {backgrounds:,} without a label file' if backgrounds else ''}"
        f"{'' if any(pictures.values()) else ', whose pictures are not on disk'}."
    )
    return Selection(
        tree.files([label for label, _ in labelled]),
        is_split=True,
        subfolders=subfolders,
        names_repeat=repeats,
        images=Images(tree, pictures, aliases),
        classes=classes,
    )
