"""The data.yaml of Ultralytics and Roboflow, and where the paths in it lead."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from obbtool.core.errors import ObbError, listed
from obbtool.core.image_names import PICTURE_SUFFIXES
from obbtool.io.files.bystanders import YAML_SUFFIXES
from obbtool.io.files.datasets import (
    SPLITS,
    Sample,
    canonical,
    folder_samples,
    has_labels,
    named_samples,
)
from obbtool.io.files.source import suffix_of
from obbtool.io.files.trees import Tree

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
