"""The images of a data set's split, each paired with its label file as Ultralytics pairs them."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from obbtool.core import progress
from obbtool.core.errors import ObbError, counted, listed, warn
from obbtool.core.images import PICTURE_SUFFIXES
from obbtool.core.names import Name
from obbtool.io.files.source import stem_of, suffix_of
from obbtool.io.files.trees import (
    YAML_SUFFIXES,
    Images,
    Selection,
    Tree,
    do_repeat,
    without_documents,
)

# JOINED from io.files.datasets: The images of a data set's split, each paired with its label file
# as Ultralytics pairs them.


LABEL_FOLDERS = ("labels", "labelTxt")
SPLITS = ("train", "val", "test", "minival", "trainval")


def canonical(split: str) -> str:
    return "val" if split.lower() in ("valid", "validation") else split.lower()


class Sample(NamedTuple):
    """One image of a split."""

    place: Path
    """Where its picture is or would be, without the extension."""
    picture: Path | None
    label: Path | None


def has_labels(samples: list[Sample]) -> bool:
    return any(sample.label for sample in samples)


def folder_samples(tree: Tree, images: Path) -> list[Sample]:
    """The images in a folder at any depth, and the labels that belong there. Either may lack."""
    if any(tree.is_folder(images / name) for name in ("images", *LABEL_FOLDERS)):
        images /= "images"
    names = tree.walk(images) if tree.is_folder(images) else []
    pictures, labels = _by_stem(images, names, PICTURE_SUFFIXES), _labels(tree, images, tree.walk)
    return [
        Sample(images / stem, pictures.get(stem), labels.get(stem))
        for stem in sorted(pictures.keys() | labels.keys())
    ]


def named_samples(tree: Tree, images: Path, names: list[str]) -> list[Sample]:
    """The images of these file names, which belong directly in this folder."""
    there = tree.entries(images) if tree.is_folder(images) else {}
    labels = _labels(tree, images, tree.names)
    return [
        Sample(images / stem, images / name if name in there else None, labels.get(stem))
        for name, stem in zip(names, map(stem_of, names), strict=True)
    ]


def _labels(tree: Tree, images: Path, listing: Callable[[Path], Iterable[str]]) -> dict[str, Path]:
    for folder in filter(tree.is_folder, _label_folders(tree, images)):
        names = without_documents(tree, folder, list(listing(folder)))
        if labels := _by_stem(folder, names, [".txt"]):
            return labels
    return {}


def _label_folders(tree: Tree, images: Path) -> Iterator[Path]:
    """The path with "labels" for its last "images", or else the folder of images itself."""
    real = tree.real(images)  # Ultralytics follows links first.
    for path in (images, real) if real == images.absolute() else (real, images):
        if "images" in (parts := path.parts):
            last = len(parts) - 1 - parts[::-1].index("images")
            yield from (Path(*parts[:last], name, *parts[last + 1 :]) for name in LABEL_FOLDERS)
    yield images


def _by_stem(folder: Path, names: Iterable[str], suffixes: Collection[str]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for name in names:
        if suffix_of(name) in suffixes:
            if twin := found.get(stem := stem_of(name)):
                raise ObbError(f"{twin} and {folder / name} would be one image. Remove one.")
            found[stem] = folder / name
    return found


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


def selection_of(tree: Tree, samples: list[Sample], what: str) -> Selection:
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
    progress.note(
        f"Read {what} from {first}{' and other folders' if subfolders else ''}: {_census(samples)}."
    )
    return Selection(
        tree.files([label for label, _ in labelled]),
        subfolders=subfolders,
        names_repeat=repeats,
        images=Images(tree, pictures, aliases),
    )


def _census(samples: list[Sample]) -> str:
    lacking = {
        "a label file": sum(not sample.label for sample in samples),
        "a picture": sum(not sample.picture for sample in samples),
    }
    parts = (f"{count:,} without {what}" for what, count in lacking.items() if count)
    return ", ".join([counted(len(samples), "image"), *parts])


# JOINED from io.files.data_yaml: The data.yaml of Ultralytics and Roboflow, and where the paths in
# it lead.


_SETTINGS = ("path", "names", "nc", "download", "channels", "kpt_shape", "flip_idx")
_USUAL_BASES = (Path(), Path("datasets"), Path("../datasets"))
"""Ultralytics looks for `path` in the working folder, and then in its own folder of data sets."""


class DataYaml(NamedTuple):
    tree: Tree
    path: Path
    roots: Sequence[Path]
    """Where the data set may be, likeliest first."""
    splits: Mapping[str, Sequence[str]]
    """For each split, its folders of images and its text files that list images."""
    names_classes: bool

    @classmethod
    def read(cls, tree: Tree, path: Path) -> "DataYaml":
        from obbtool.io.files.yaml import text_values

        values = text_values(tree.file(path))
        has_classes = "names" in values or "nc" in values
        splits = {
            canonical(key): own
            for key, own in values.items()
            if own and (canonical(key) in SPLITS or (has_classes and key not in _SETTINGS))
        }
        bases = [path.parent, *(() if tree.is_archive else _USUAL_BASES)]
        stated = map(os.path.expanduser, values.get("path", ()))
        # Its own folder comes last, for a data set that has moved since `path` was written.
        roots = [*(tree.joined(base, root) for root in stated for base in bases), path.parent]
        return cls(tree, path, roots, splits, "names" in values)

    @classmethod
    def found_in(cls, tree: Tree, folder: Path) -> "DataYaml | None":
        """The YAML that describes a data set, as a config or a run's args.yaml does not."""
        paths = [folder / name for name in tree.names(folder) if suffix_of(name) in YAML_SUFFIXES]
        if folder / "data.yaml" in paths and (usual := cls.read(tree, folder / "data.yaml")).splits:
            return usual
        found = []
        for path in paths:
            with suppress(ObbError):
                if (described := cls.read(tree, path)).names_classes and described.splits:
                    found.append(described)
        if found[1:]:
            raise ObbError(
                f"{folder}: it describes several data sets: "
                f"{listed(own.path.name for own in found)}. Name one, as in {found[0].path}."
            )
        return next(iter(found), None)

    def samples(self, split: str) -> list[Sample]:
        """Empty if the split has no labels on disk."""
        found = {entry: self._samples_at(entry) for entry in self.splits[split]}
        if not any(map(has_labels, found.values())):
            return []
        samples: dict[Path, Sample] = {}
        for entry, own in found.items():
            if all(sample.place in samples for sample in own):
                fault = "adds no image to the split" if own else "is not on disk"
                raise ObbError(f"{self.path}: {entry} {fault}. Correct it, or remove it.")
            samples |= {sample.place: sample for sample in own}
        return list(samples.values())

    def _samples_at(self, entry: str) -> list[Sample]:
        """From the first place that the entry may mean and that holds anything."""
        path = PurePosixPath(entry.replace("\\", "/"))
        first = next(iter(path.parts), "")
        is_foreign = first.endswith(("/", ":")) or first in ("..", self._own_folder_name())
        for place in self._places(self.roots, path, is_foreign):
            if self.tree.is_file(place):
                return self._listed_samples(place)
            if samples := folder_samples(self.tree, place):
                return samples
        return []

    def _own_folder_name(self) -> str:
        """Roboflow's downloader begins each path with it."""
        return self.tree.real(self.path.parent).name

    def _listed_samples(self, path: Path) -> list[Sample]:
        """The images that a text file lists. Each folder is looked for once."""
        by_folder: dict[str, list[str]] = {}
        for lines in self.tree.file(path).batches():
            for line in lines.text:
                folder, _, name = line.strip().replace("\\", "/").rpartition("/")
                if suffix_of(name) in PICTURE_SUFFIXES:
                    by_folder.setdefault(folder, []).append(name)
        bases = [path.parent, *([] if self.tree.is_archive else [Path()]), *self.roots]
        samples: list[Sample] = []
        for folder, names in by_folder.items():
            places = dict.fromkeys(self._places(bases, PurePosixPath(folder), is_foreign=True))
            readings = (named_samples(self.tree, place, names) for place in places)
            samples += max(readings, key=lambda own: (has_labels(own), any(s.picture for s in own)))
        return samples

    def _places(
        self, bases: Sequence[Path], path: PurePosixPath, is_foreign: bool
    ) -> Iterator[Path]:
        """Where a path may lead. Of one written for another machine, only the end may hold."""
        for base in bases:
            yield self.tree.joined(base, Path(path))
            if path.parts[:1] == ("..",):  # Roboflow writes ../train/images for train/images.
                yield self.tree.joined(base, Path(*path.parts[1:]))
        for start in range(1, len(path.parts) - 1) if is_foreign else ():
            yield self.tree.joined(self.path.parent, Path(*path.parts[start:]))
