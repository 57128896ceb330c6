"""Read a data set's data.yaml, and pair each image with its label file as Ultralytics does."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from obbtool.core import progress
from obbtool.core.errors import ObbError, plural, quote_list, warn
from obbtool.core.images import IMAGE_SUFFIXES
from obbtool.core.names import Name
from obbtool.io.files.source import stem_of, suffix_of
from obbtool.io.files.trees import (
    YAML_SUFFIXES,
    Images,
    Selection,
    Tree,
    have_duplicate_names,
    without_documents,
)

LABEL_FOLDERS = ("labels", "labelTxt")
SPLITS = ("train", "val", "test", "minival", "trainval")
_SETTINGS = ("path", "names", "nc", "download", "channels", "kpt_shape", "flip_idx")
_SEARCH_FOLDERS = (Path(), Path("datasets"), Path("../datasets"))
"""Ultralytics looks for `path` in the working folder, and then in its folder of data sets."""


class Sample(NamedTuple):
    """One image of a split."""

    stem_path: Path
    """The path that the image file has or would have, without the extension."""
    image_file: Path | None
    label_file: Path | None


class DataYaml(NamedTuple):
    """The data.yaml of Ultralytics or Roboflow."""

    tree: Tree
    path: Path
    roots: Sequence[Path]
    """Where the data set may be, most likely first."""
    splits: Mapping[str, Sequence[str]]
    """For each split, its folders of images and its text files that list images."""
    has_class_names: bool

    @classmethod
    def read(cls, tree: Tree, path: Path) -> "DataYaml":
        from obbtool.io.files.yaml import text_values

        values = text_values(tree.file(path))
        has_classes = "names" in values or "nc" in values
        splits = {
            canonical_split(key): entries
            for key, entries in values.items()
            if entries
            and (canonical_split(key) in SPLITS or (has_classes and key not in _SETTINGS))
        }
        bases = [path.parent, *(() if tree.is_archive else _SEARCH_FOLDERS)]
        stated = map(os.path.expanduser, values.get("path", ()))
        # The YAML's folder comes last, for a data set that has moved since `path` was written.
        roots = [*(tree.join(base, root) for root in stated for base in bases), path.parent]
        return cls(tree, path, roots, splits, "names" in values)

    @classmethod
    def find_in(cls, tree: Tree, folder: Path) -> "DataYaml | None":
        """Find the YAML file that describes a data set, ignoring configs and a run's args.yaml."""
        paths = [folder / name for name in tree.names(folder) if suffix_of(name) in YAML_SUFFIXES]
        if folder / "data.yaml" in paths and (usual := cls.read(tree, folder / "data.yaml")).splits:
            return usual
        found = []
        for path in paths:
            with suppress(ObbError):
                if (dataset := cls.read(tree, path)).has_class_names and dataset.splits:
                    found.append(dataset)
        if found[1:]:
            raise ObbError(
                f"{folder}: several files here describe a data set: "
                f"{quote_list(dataset.path.name for dataset in found)}. Pass only one of them, "
                f"such as {found[0].path}."
            )
        return next(iter(found), None)

    def samples(self, split: str) -> list[Sample]:
        """The images of a split, with or without labels."""
        found = {entry: self._samples_at(entry) for entry in self.splits[split]}
        is_labelled = any(map(has_labels, found.values()))
        samples: dict[Path, Sample] = {}
        for entry, new in found.items():
            if is_labelled and all(sample.stem_path in samples for sample in new):
                problem = "adds no image to the split" if new else "was not found"
                raise ObbError(
                    f"{self.path}: the path {entry} {problem}. Correct this path, or remove it "
                    "from the file."
                )
            samples |= {sample.stem_path: sample for sample in new}
        return list(samples.values())

    def labelled_samples(self, split: str) -> list[Sample]:
        """The images of a split. Empty if the split has no labels on disk."""
        return samples if has_labels(samples := self.samples(split)) else []

    def _samples_at(self, entry: str) -> list[Sample]:
        """The images of one entry of a split, from the first candidate path that has any."""
        path = PurePosixPath(entry.replace("\\", "/"))
        first = next(iter(path.parts), "")
        # Roboflow's downloader starts each path with the name of the data set's folder.
        try_endings = (
            first.endswith(("/", ":"))
            or first == ".."
            or first == self.tree.real_path(self.path.parent).name
        )
        for place in self._candidate_paths(self.roots, path, try_endings):
            if self.tree.is_file(place):
                return self._listed_samples(place)
            if samples := folder_samples(self.tree, place):
                return samples
        return []

    def _listed_samples(self, path: Path) -> list[Sample]:
        """The images that a text file lists. Each folder is searched for only once."""
        by_folder: dict[str, list[str]] = {}
        for lines in self.tree.file(path).batches():
            for line in lines.text:
                folder, _, name = line.strip().replace("\\", "/").rpartition("/")
                if suffix_of(name) in IMAGE_SUFFIXES:
                    by_folder.setdefault(folder, []).append(name)
        bases = [path.parent, *([] if self.tree.is_archive else [Path()]), *self.roots]
        samples: list[Sample] = []
        for folder, names in by_folder.items():
            places = dict.fromkeys(
                self._candidate_paths(bases, PurePosixPath(folder), try_endings=True)
            )
            candidates = (_named_samples(self.tree, place, names) for place in places)
            samples += max(candidates, key=lambda found: (has_labels(found), _has_images(found)))
        return samples

    def _candidate_paths(
        self, bases: Sequence[Path], path: PurePosixPath, try_endings: bool
    ) -> Iterator[Path]:
        """Yield the places that a path may refer to.

        `try_endings` also tries its last parts alone, for a path written on another machine.
        """
        for base in bases:
            yield self.tree.join(base, Path(path))
            if path.parts[:1] == ("..",):  # Roboflow writes ../train/images for train/images.
                yield self.tree.join(base, Path(*path.parts[1:]))
        for start in range(1, len(path.parts) - 1) if try_endings else ():
            yield self.tree.join(self.path.parent, Path(*path.parts[start:]))


def canonical_split(split: str) -> str:
    """The name in lower case, with "val" for "valid" and "validation"."""
    return "val" if split.lower() in ("valid", "validation") else split.lower()


def has_labels(samples: list[Sample]) -> bool:
    return any(sample.label_file for sample in samples)


def _has_images(samples: list[Sample]) -> bool:
    return any(sample.image_file for sample in samples)


def folder_samples(tree: Tree, images: Path) -> list[Sample]:
    """Pair the images in a folder, at any depth, with their labels. Either may be missing."""
    if any(tree.is_folder(images / name) for name in ("images", *LABEL_FOLDERS)):
        images /= "images"
    names = tree.walk(images) if tree.is_folder(images) else []
    image_files = _files_by_stem(images, names, IMAGE_SUFFIXES)
    labels = _find_labels(tree, images, tree.walk)
    return [
        Sample(images / stem, image_files.get(stem), labels.get(stem))
        for stem in sorted(image_files.keys() | labels.keys())
    ]


def _named_samples(tree: Tree, images: Path, names: list[str]) -> list[Sample]:
    """Pair the named image files, directly in the folder `images`, with their labels."""
    present = tree.entries(images) if tree.is_folder(images) else {}
    labels = _find_labels(tree, images, tree.names)
    return [
        Sample(images / stem, images / name if name in present else None, labels.get(stem))
        for name, stem in zip(names, map(stem_of, names), strict=True)
    ]


def _find_labels(
    tree: Tree, images: Path, listing: Callable[[Path], Iterable[str]]
) -> dict[str, Path]:
    for folder in filter(tree.is_folder, _label_folders(tree, images)):
        names = without_documents(tree, folder, list(listing(folder)))
        if labels := _files_by_stem(folder, names, [".txt"]):
            return labels
    return {}


def _label_folders(tree: Tree, images: Path) -> Iterator[Path]:
    """Yield the path with its last "images" replaced by "labels", then the path itself."""
    real = tree.real_path(images)  # Ultralytics follows links first.
    for path in (images, real) if real == images.absolute() else (real, images):
        if "images" in (parts := path.parts):
            last = len(parts) - 1 - parts[::-1].index("images")
            yield from (Path(*parts[:last], name, *parts[last + 1 :]) for name in LABEL_FOLDERS)
    yield images


def _files_by_stem(
    folder: Path, names: Iterable[str], suffixes: Collection[str]
) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for name in names:
        if suffix_of(name) in suffixes:
            if other := found.get(stem := stem_of(name)):
                raise ObbError(
                    f"{other} and {folder / name} differ only in their extension, so images cannot "
                    "be paired with labels by name. Remove one of the two files."
                )
            found[stem] = folder / name
    return found


def drop_samples_without_images(samples: list[Sample], data_yaml: Path) -> list[Sample]:
    """Drop labels that have no image file, as Ultralytics does, unless none of them has one."""
    kept = [sample for sample in samples if sample.image_file]
    dropped = [sample.stem_path for sample in samples if not sample.image_file]
    if kept and dropped:
        if not has_labels(kept):
            label_file = next(sample.label_file for sample in samples if sample.label_file)
            raise ObbError(
                f"{data_yaml}: no image file has the same name as a label file, apart from the "
                f"extension. For example, one image is {kept[0].image_file}, and one label file is "
                f"{label_file}. Give each label file the name of its image."
            )
        warn(
            f"{data_yaml}: skipped {plural(len(dropped), 'image')} whose files are missing from "
            f"{dropped[0].parent}: {quote_list((path.name for path in dropped), 3)}. Ultralytics "
            "skips them too. Add the image files, or pass the folder of labels instead."
        )
    return kept or samples


def select_samples(tree: Tree, samples: list[Sample], what: str) -> Selection:
    """Select the label files of these samples. `what` names them in the progress note."""
    folders = {sample.stem_path.parent for sample in samples}
    top = os.path.commonpath([os.path.abspath(folder) for folder in folders])
    relative = {folder: Path(os.path.relpath(folder, top)).as_posix() for folder in folders}
    paths = [f"{relative[sample.stem_path.parent]}/{sample.stem_path.name}" for sample in samples]
    repeats = len(folders) > 1 and have_duplicate_names(paths)
    names = paths if repeats else [sample.stem_path.name for sample in samples]
    # Ultralytics names the predictions for day1/a.png day1_a.txt.
    aliases: dict[Name, Name] = {
        path.replace("/", "_"): name
        for path, name in zip(paths, names, strict=True)
        if not path.startswith("./")
    }
    labelled = [
        (sample.label_file, relative[sample.stem_path.parent])
        for sample in samples
        if sample.label_file
    ]
    subfolders = (
        {str(label): subfolder for label, subfolder in labelled} if len(folders) > 1 else {}
    )
    image_files = {name: sample.image_file for name, sample in zip(names, samples, strict=True)}

    first = labelled[0][0].parent
    where = f"{first} and other folders" if subfolders else first
    progress.note(f"Using {what} from {where}: {_describe_counts(samples)}.")
    return Selection(
        tree.files([label for label, _ in labelled]),
        subfolders=subfolders,
        names_repeat=repeats,
        images=Images(tree, image_files, aliases),
    )


def _describe_counts(samples: list[Sample]) -> str:
    missing = {
        "a label file": sum(not sample.label_file for sample in samples),
        "an image file": sum(not sample.image_file for sample in samples),
    }
    parts = (f"{count:,} without {what}" for what, count in missing.items() if count)
    return ", ".join([plural(len(samples), "image"), *parts])
