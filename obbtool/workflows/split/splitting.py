"""Splitting a data set into tiles: the plan for each part, and the folder that it becomes."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from obbtool.core.class_table import ClassTable, Numbering
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted, listed, option, quoted, warn
from obbtool.core.image_names import bare_name, folder_of
from obbtool.core.images import ask_for_sizes
from obbtool.core.names import Name
from obbtool.core.pixel_rules import PixelRule
from obbtool.core.undecided import check_decided
from obbtool.io.decimals import Decimals
from obbtool.io.files.sink import check_names
from obbtool.io.writing import write_table
from obbtool.workflows.split import cutting
from obbtool.workflows.split.cutting import Cut, Tile
from obbtool.workflows.split.images import Picture, Style, examined, write_tiles
from obbtool.workflows.split.windows import Grid

FORMATS = ("dota", "yolo")
_DECIMALS = {"dota": Decimals(6), "yolo": Decimals(8)}


class SplitRules(NamedTuple):
    grid: Grid
    min_visible: float
    format: str
    keep_empty: float
    seed: int
    style: Style


@dataclass(frozen=True)
class Part:
    """One split of the data set, ready to write."""

    labels: Detections
    pictures: Sequence[Picture]
    """For each image of the labels, or none at all."""
    sizes: Sequence[tuple[int, int]]
    tiles: Sequence[Tile]
    kept: Cut

    @classmethod
    def plan(cls, labels: Detections, paths: Mapping[Name, Path], rules: SplitRules) -> Self:
        PixelRule("splitting", f"Pass {option('images')} with the scenes.").check(labels)
        check_decided(labels, ["image", "label"])
        names = labels.images.table
        if None in names:
            raise ObbError(f'{_place(labels, None)}this box names no image. Give each its "image".')
        if paths and (missing := [name for name in names if name not in paths]):
            raise ObbError(
                f"{labels.image_table.folder}: there is no picture for "
                f"{counted(len(missing), 'labelled image')}: {listed(missing)}. Add the pictures, "
                f"pass {option('recursive', True)} for subfolders, or remove those labels."
            )
        pictures = examined([paths[name] for name in names], rules.style) if paths else []
        sizes = [own.size for own in pictures] or [_stated_size(labels, name) for name in names]
        tiles = [
            Tile(window.name_in(stem), code, window)
            for code, (stem, size) in enumerate(zip(_stems(names), sizes, strict=True))
            for window in rules.grid.windows(*size)
        ]
        check_names((own.name for own in tiles), Path("the output"))
        if len({own.name for own in tiles}) < len(tiles):
            raise ObbError("two images would give their tiles the same names. Rename one of them.")
        kept = cutting.cut(labels, tiles, rules.min_visible)

        is_wanted = np.bincount(kept.tiles, minlength=len(tiles)) > 0
        empty = np.random.default_rng(rules.seed).permutation(np.flatnonzero(~is_wanted))
        is_wanted[empty[: round(rules.keep_empty * len(empty))]] = True
        kept = kept._replace(tiles=(np.cumsum(is_wanted) - 1)[kept.tiles])
        return cls(labels, pictures, sizes, list(compress(tiles, is_wanted)), kept)

    def write_labels(self, folder: Path, rules: SplitRules) -> None:
        table = cutting.in_tiles(self.labels, self.tiles, self.kept, rules.style.is_padded)
        if rules.format == "yolo":
            extents = cutting.extents_of(self.tiles)[self.kept.tiles]
            table = cutting.trimmed(table, self.kept.is_whole, extents[:, 2:] - extents[:, :2])
        else:
            table = cutting.marked(table, self.kept.is_whole)
        folder.mkdir(parents=True)
        write_table(table, f"{folder}/", rules.format, None, _DECIMALS[rules.format])

    def write_pictures(self, folder: Path, style: Style) -> None:
        tasks: list[list[Any]] = [[] for _ in self.pictures]
        for tile in self.tiles:
            tasks[tile.scene].append((tile.window, folder / tile.name))
        folder.mkdir(parents=True)
        write_tiles(list(zip(self.pictures, tasks, strict=True)), style)

    def figures(self) -> dict[str, int]:
        """`longest` is the widest or tallest of the objects that are never whole, in pixels."""
        bounds, count = self.labels.geometry.bounds(), len(self.labels)
        scenes = np.array([(0, 0, *size) for size in self.sizes], np.float64).reshape(-1, 4)
        # One that leaves its scene is no fault of the tiles.
        is_cut = cutting.are_within(bounds, scenes[self.labels.images.codes])
        is_cut[self.kept.objects[self.kept.is_whole]] = False
        return {
            "images": len(self.sizes),
            "tiles": len(self.tiles),
            "empty_tiles": len(self.tiles) - len(np.unique(self.kept.tiles)),
            "objects": count,
            "never_whole": int(is_cut.sum()),
            "never_kept": count - len(np.unique(self.kept.objects)),
            "longest": math.ceil((bounds[is_cut, 2:] - bounds[is_cut, :2]).max(initial=0)),
        }


def with_numbered_classes(parts: Mapping[str, Part]) -> tuple[dict[str, Part], dict[int, str]]:
    """The same numbers in every split, and their names."""
    everything = Detections.concatenate([part.labels[:1] for part in parts.values()])
    used = {name for part in parts.values() for name in part.labels.labels.used()}
    known = everything.class_table
    names = list(known.in_order)
    if not names and all(isinstance(name, int) for name in used):
        names = list(map(str, range(1 + max(map(int, used), default=0))))  # type: ignore[arg-type]
    names += sorted({"object" if name is None else str(name) for name in used} - set(names))
    numbers = {name: number for number, name in enumerate(names)}

    def numbered(labels: Detections) -> Detections:
        own = labels.labels.renamed(
            lambda name: numbers.get("object" if name is None else str(name))
        )
        return replace(labels, labels=own, class_table=ClassTable(numbering=Numbering.INDEX))

    renamed = {key: replace(part, labels=numbered(part.labels)) for key, part in parts.items()}
    return renamed, dict(enumerate(names))


def data_yaml(parts: Mapping[str, Part], names: Mapping[int, str]) -> bytes:
    """Without a `path`, Ultralytics looks beside the file, so the folder can be moved."""
    import yaml

    folders = {name or "train": Path("images", name).as_posix() for name in parts}
    first = next(iter(folders.values()))
    settings: dict[str, Any] = {"train": first, "val": folders.get("train", first)} | folders
    bands = {max(own.bands, 3) for part in parts.values() for own in part.pictures} or {3}
    if max(bands) > 3:
        settings["channels"] = max(bands)
    if len(bands) > 1:
        warn("the pictures differ in their number of bands, which a model cannot. Make them agree.")
    return yaml.safe_dump(settings | {"names": names}, sort_keys=False, allow_unicode=True).encode()


def _stems(names: Sequence[Name]) -> list[str]:
    """What the tiles are named after. A folder is part of that only where it has to be."""
    stems = [bare_name(str(name)) for name in names]
    shared = {stem for stem, count in Counter(stems).items() if count > 1}
    flat = {
        name: "_".join(filter(None, [*folder_of(str(name)).split("/"), stem]))
        for name, stem in zip(names, stems, strict=True)
        if stem in shared
    }
    if flat:
        warn(
            f"images in different folders share a name, so their tiles are named after "
            f"{listed(flat.values(), 3)}, and `merge` will give those names. To keep the names, "
            "split each folder on its own."
        )
    return [flat.get(name, stem) for name, stem in zip(names, stems, strict=True)]


def _place(labels: Detections, name: Name) -> str:
    is_used = name in labels.images.used()
    return f"{labels.origins.locate(labels.images.first_row(name))}: " if is_used else ""


def _stated_size(labels: Detections, name: Name) -> tuple[int, int]:
    if (size := labels.image_table.sizes.get(name)) is None:
        raise ObbError(
            f"{_place(labels, name)}splitting needs the size of the image {quoted(name)}. "
            f"{ask_for_sizes()}"
        )
    return math.ceil(size[0]), math.ceil(size[1])
