"""`split`: from whole scenes to tiles, for training and for prediction."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from obbtool.backends import default_threads
from obbtool.core import progress
from obbtool.core.arguments import FilePath, as_count, as_within
from obbtool.core.class_table import ClassTable, Numbering
from obbtool.core.coordinates import PixelRule, is_on_a_map
from obbtool.core.detections import Detections, with_images_renamed
from obbtool.core.errors import (
    ObbError,
    OptionError,
    checking_options,
    counted,
    listed,
    one_of,
    option,
    quoted,
    warn,
)
from obbtool.core.images import ask_for_sizes, bare_name, folder_of
from obbtool.core.names import Name, Names
from obbtool.core.undecided import check_decided
from obbtool.io.files.layouts import split_names
from obbtool.io.files.sink import check_is_new, check_names, new_folder
from obbtool.io.files.source import InputFile
from obbtool.io.images.sizes import all_pictures, pictures_of
from obbtool.io.maps.placing import pictures_in
from obbtool.io.maps.systems import PIXEL
from obbtool.io.options import ReadOptions, described
from obbtool.io.reading import Source, search_for
from obbtool.io.results.model import Block, Section
from obbtool.io.results.result import Result
from obbtool.io.writing import Decimals, write_table
from obbtool.ops.tables import TableLike
from obbtool.workflows.split import windows
from obbtool.workflows.split.images import Picture, Style, examined, write_tiles
from obbtool.workflows.split.windows import Cut, Grid, Tile

# JOINED from workflows.split.splitting: Splitting a data set into tiles: the plan for each part,
# and the folder that it becomes.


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
        kept = windows.cut(labels, tiles, rules.min_visible)

        is_wanted = np.bincount(kept.tiles, minlength=len(tiles)) > 0
        empty = np.random.default_rng(rules.seed).permutation(np.flatnonzero(~is_wanted))
        is_wanted[empty[: round(rules.keep_empty * len(empty))]] = True
        kept = kept._replace(tiles=(np.cumsum(is_wanted) - 1)[kept.tiles])
        return cls(labels, pictures, sizes, list(compress(tiles, is_wanted)), kept)

    def write_labels(self, folder: Path, rules: SplitRules) -> None:
        table = windows.in_tiles(self.labels, self.tiles, self.kept, rules.style.is_padded)
        if rules.format == "yolo":
            extents = windows.extents_of(self.tiles)[self.kept.tiles]
            table = windows.trimmed(table, self.kept.is_whole, extents[:, 2:] - extents[:, :2])
        else:
            table = windows.marked(table, self.kept.is_whole)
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
        is_cut = windows.are_within(bounds, scenes[self.labels.images.codes])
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


# JOINED from workflows.split: `split`: from whole scenes to tiles, for training and for prediction.


_COUNTS = "images", "tiles", "empty_tiles", "objects", "never_whole", "never_kept"


class Split(Result):
    """What `split` wrote. `save` writes .json.

    Attributes
    ----------
    tiles : int
        How many there are.
    never_whole, never_kept : int
        How many objects no tile holds whole, and how many no tile holds at all.
    """

    def __init__(self, parts: dict[str, dict[str, int]], size: int, scale: float) -> None:
        self._parts, self._totals = (
            parts,
            {k: sum(own[k] for own in parts.values()) for k in _COUNTS},
        )
        self.tiles, self.never_whole, self.never_kept = (
            self._totals[key] for key in ("tiles", "never_whole", "never_kept")
        )
        # An object lies whole in some tile if it is no longer than the gap at the coarsest scale.
        gap = int(max(own["longest"] for own in parts.values()) * scale) + 1
        fits = 2 * gap <= size
        self._advice = {"size": size if fits else -(-gap // 16) * 32, "gap": gap}

    def to_dict(self) -> dict[str, Any]:
        """The counts, as `obbtool split --json` prints them."""
        splits = {
            name: {key: own[key] for key in _COUNTS} for name, own in self._parts.items() if name
        }
        advice = self._advice if self.never_whole else None
        return {"schema_version": 1, **self._totals, "splits": splits, "suggested": advice}

    def _blocks(self, decimals: int | None) -> list[Block]:
        rows = [
            [name or "all", *(f"{own[key]:,}" for key in _COUNTS)]
            for name, own in self._parts.items()
        ]
        blocks: list[Block] = [
            Section("", ["split", *(key.replace("_", " ") for key in _COUNTS)], rows)
        ]
        if self.never_whole:
            settings = " and ".join(option(*pair) for pair in self._advice.items())
            blocks.append(
                f"No tile holds {counted(self.never_whole, 'object')} whole. With {settings}, "
                "every one would fit."
            )
        return blocks


def split(
    labels: TableLike | None,
    output: FilePath,
    *,
    images: FilePath | None = None,
    size: int = 1024,
    gap: int = 200,
    scales: Sequence[float] = (1,),
    min_visible: float = 0.7,
    to: str = "dota",
    keep_empty: float = 1.0,
    seed: int = 0,
    pad: bool = False,
    jpeg: int | None = None,
    **reading: Any,
) -> Split:
    """Cut pictures, labels or both into tiles, which `merge` joins again.

    Parameters
    ----------
    labels : Detections, path or None
        The ground truth, or None to cut only pictures. A data set keeps its splits.
    output : path
        A new or empty folder, which gets images/ and labels/, whole or not at all.
    images : path, optional
        The folder of pictures. Without it only labels are cut, by their images' sizes.
    size, gap : int, default 1024 and 200
        A tile's side, and how far neighbours overlap, in pixels.
    scales : list of float, default (1,)
        Cut again for each, with the size and the gap divided by it. Nothing is resized.
    min_visible : float, default 0.7
        A tile keeps an object if at least this much of its area is inside.
    to : {"dota", "yolo"}
        The labels' format. "yolo" also writes a data.yaml.
    keep_empty : float, default 1
        The share of the tiles without objects to keep.
    seed : int, default 0
        Chooses those.
    pad : bool, default False
        Fill tiles of a small picture up to their size, at the right and the bottom.
    jpeg : int, optional
        Write JPEG of this quality, from 1 to 100, in place of PNG or GeoTIFF.
    **reading
        The other keywords of `read`. Labels on a map are moved into their pictures' pixels.

    Returns
    -------
    Split

    Examples
    --------
    >>> truth = Detections.from_arrays([[900, 9, 960, 30]], labels="ship", images="P1")
    >>> split(truth, "tiles", image_size=(1848, 1024)).tiles
    2
    >>> read("tiles/labels").images.tolist()
    ['P1__1024__0___0', 'P1__1024__824___0']
    """
    with checking_options():
        rules = SplitRules(
            Grid.of(size, gap, scales),
            as_within(min_visible, "min_visible", 0.01, 1),
            one_of("format", to, FORMATS),
            as_within(keep_empty, "keep_empty", 0, 1),
            as_count(seed, "seed"),
            Style(
                bool(pad),
                jpeg if jpeg is None else as_count(jpeg, "jpeg", 1, 100),
                default_threads(),
            ),
        )
    options = described(reading | {"images": images}).replace(is_truth=True)
    if labels is None and (images is None or keep_empty < 1):
        need = (
            "labels, pictures or both" if images is None else f"labels for {option('keep_empty')}"
        )
        raise OptionError(f"splitting needs {need}. Name the labels, and pass {option('images')}.")
    check_is_new(output)
    sources = {"": None} if labels is None else _sources(Source.of(labels, options))
    parts = {name: Part.plan(*_read(source, options), rules) for name, source in sources.items()}
    if not any(part.tiles for part in parts.values()):
        raise ObbError("there is nothing to split, which is what a failed earlier stage sends.")
    result = Split({name: part.figures() for name, part in parts.items()}, size, min(scales))
    with new_folder(output) as folder:
        if labels is not None and to == "yolo":
            parts, names = with_numbered_classes(parts)
            (folder / "data.yaml").write_bytes(data_yaml(parts, names))
            if not {"train", "val"} <= parts.keys():
                progress.note(
                    "data.yaml validates on the tiles that it trains on, for want of others."
                )
        for name, part in parts.items() if labels is not None else ():
            part.write_labels(folder / "labels" / name, rules)
        for name, part in parts.items():
            if part.pictures:
                part.write_pictures(folder / "images" / name, rules.style)
    if result.never_kept:
        warn(
            f"no tile keeps {counted(result.never_kept, 'object')}, of which too little lies in "
            f"any. Check the pictures' sizes, lower {option('min_visible')}, or widen "
            f"{option('gap')}."
        )
    return result


def _sources(source: Source) -> dict[str, Source]:
    """One for each split of a data set. Anything else has one, without a name."""
    options, names = source.options, []
    if len(source.paths) == 1 and not options.split:
        names = split_names(InputFile(source.paths[0]), search_for(options))
    sources = {}
    for name in names:
        own = Path(options.images or "", name)
        images = os.fspath(own) if options.images and own.is_dir() else options.images
        sources[name] = Source(source.given, options.replace(split=name, images=images))
    return sources or {"": source}


def _read(source: Source | None, options: ReadOptions) -> tuple[Detections, dict[Name, Path]]:
    """The labels in pixels, and each image's picture if there are any."""
    if source is None:
        paths = {
            name: Path(str(options.images), own) for name, own in all_pictures(options).items()
        }
        nothing = Detections.from_arrays([])
        return replace(nothing, images=Names(nothing.images.codes, tuple(paths))), paths
    labels, options = source.read(), source.options
    if options.images and is_on_a_map(labels):
        pixels = ReadOptions(
            images=options.images, recursive=options.recursive, crs=options.crs, to_crs=PIXEL
        )
        labels = Source.of(labels, pixels).read()
    paths = pictures_in(labels)
    if options.images:
        every = all_pictures(options)
        if labels.images.table == (None,) and len(every) == 1:
            labels = Source.of(
                with_images_renamed(labels, lambda _: next(iter(every))),
                ReadOptions(images=options.images),
            ).read()
            paths = pictures_in(labels)
        if not paths and labels.images.table:
            raise ObbError(
                f"{options.images}: no picture has the name of a labelled image. There are "
                f"{listed(every, 3)}, and {listed(labels.images.table, 3)}. Make the names agree, "
                f"or pass {option('recursive', True)} for subfolders."
            )
        used = set(pictures_of(labels.images.table, options).values())
        if (others := [file for file in every.values() if file not in used]) and not options.split:
            warn(
                f"left out {counted(len(others), 'picture')} that the labels do not list: "
                f"{listed(others, 3)}. To cut one as background, give it an empty label file."
            )
    elif labels.image_table.files and not paths and not options.image_size:
        progress.note(f"Only labels were cut. For the pictures too, pass {option('images')}.")
    return labels, paths
