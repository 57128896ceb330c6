"""`split`: cut scenes (whole images) and their labels into tiles, to train or predict on."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from obbtool.backends import default_threads
from obbtool.core import progress
from obbtool.core.arguments import FilePath, as_count, as_in_range, as_number
from obbtool.core.arrays import Mask
from obbtool.core.classes import ClassTable, Numbering
from obbtool.core.coordinates import NeedsPixels, is_on_a_map
from obbtool.core.detections import Detections, rename_images, select_images
from obbtool.core.errors import (
    ObbError,
    OptionError,
    one_of,
    option,
    option_name,
    plural,
    quote,
    quote_list,
    warn,
)
from obbtool.core.grouping import check_fields_known
from obbtool.core.images import folder_of, image_size_advice, image_stem
from obbtool.core.names import Name, Names, text_or_default
from obbtool.io.files.layouts import DataSet
from obbtool.io.files.sink import check_is_new, check_names, new_folder
from obbtool.io.images.sizes import find_image_files, list_image_files
from obbtool.io.maps.placing import image_paths
from obbtool.io.maps.systems import PIXEL
from obbtool.io.options import ReadOptions, Role, parse_read_options
from obbtool.io.reading import Source
from obbtool.io.results.model import Block, Section
from obbtool.io.results.result import Result
from obbtool.io.splits import data_set_of, source_of_split
from obbtool.io.writing import Decimals, write_table
from obbtool.ops.tables import TableLike
from obbtool.workflows.scene_names import scene_of
from obbtool.workflows.split import windows
from obbtool.workflows.split.holdout import hold_out
from obbtool.workflows.split.images import SceneFile, Task, TileStyle, open_scenes, write_tiles
from obbtool.workflows.split.windows import Grid, Tile, TileContents

FORMATS = ("dota", "yolo")
_DECIMALS = {"dota": Decimals(6), "yolo": Decimals(8)}
_SCHEMA_VERSION = 1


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
    val: float | None = None,
    keep_empty: float = 1.0,
    seed: int = 0,
    pad: bool = False,
    jpeg: int | None = None,
    **reading: Any,
) -> Split:
    """Cut large images and their labels into tiles.

    The tiles have the same positions and names as in mmrotate and Ultralytics, and merge joins
    them again. Without labels only the images are cut, and without `images` only the labels.

    Parameters
    ----------
    labels : Detections, path or None
        The ground truth, or None to cut only the images. A data set keeps its splits.
    output : path
        A new or empty folder, which gets images/ and labels/.

        It is written whole or not at all.
    images : path, optional
        The folder of images to cut. By default, only the labels are cut.
    size : int, default 1024
        The side of a tile, in pixels.
    gap : int, default 200
        The overlap of neighbouring tiles, in pixels.
    scales : list of float, default (1,)
        Make one set of tiles for each of these scales, such as 0.5,1,1.5. `size` and `gap` are
        divided by the scale, and nothing is resized.
    min_visible : float, default 0.7
        A tile keeps an object if at least this fraction of the object's area is inside it.
    to : {"dota", "yolo"}, default "dota"
        The format of the labels. yolo also writes a data.yaml.
    val : float, optional
        Hold out this fraction of the scenes for validation, such as 0.2.

        The tiles go into the subfolders train and val. Every class keeps objects in training, and
        a rare class keeps most of them.
    keep_empty : float, default 1
        Keep this fraction of the empty tiles (tiles that have no objects).
    seed : int, default 0
        Seed for choosing the validation scenes, and for sampling the empty tiles.
    pad : bool, default False
        Pad the tiles of a small image to the full size, at the right and the bottom.
    jpeg : int, optional
        Write JPEG tiles of this quality, from 1 to 100. By default, tiles are lossless: GeoTIFF for
        TIFF files and georeferenced images, and otherwise PNG.
    **reading
        The other keywords of `read`. Labels on a map are converted to their images' pixels.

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
    quality = None if jpeg is None else as_count(jpeg, "jpeg", 1, 100)
    rules = _Rules(
        Grid.of(size, gap, scales),
        as_in_range(min_visible, "min_visible", 0.01, 1),
        one_of("format", to, FORMATS),
        None if val is None else _as_proper_fraction(val),
        as_in_range(keep_empty, "keep_empty", 0, 1),
        as_count(seed, "seed"),
        TileStyle(bool(pad), quality, default_threads(), is_for_yolo=to == "yolo"),
    )
    options = parse_read_options(reading | {"images": images}).replace(role=Role.TRUTH)
    if labels is None and images is None:
        raise OptionError(f"there is nothing to split. Give labels, {option('images')} or both.")
    if labels is None and keep_empty < 1:
        raise OptionError(f"{option('keep_empty')} needs labels, to know which tiles are empty.")
    check_is_new(output)

    if labels is None:
        plans = {"": _plan_tiles(*_list_images(options), rules)}
    else:
        sources = _sources_by_split(Source.of(labels, options), rules)
        plans = {name: _plan_tiles(*_read_labels(s), rules) for name, s in sources.items()}
    if not any(plan.tiles for plan in plans.values()):
        raise ObbError("the input is empty. Did the previous command fail?")
    if rules.val:
        plans = _with_validation(plans, rules.val, rules.seed)
    result = Split(plans, size, min(scales))

    with new_folder(output) as folder:
        if labels is not None:
            _write_labels(plans, folder, rules)
        for name, plan in plans.items():
            if plan.files:
                _write_images(plan, folder / "images" / name, rules.style)
    if result.never_kept:
        warn(
            f"{plural(result.never_kept, 'object')} ended up in no tile, because too little of "
            "each lies inside any one tile. Check that the image sizes are right. To keep more "
            f"objects, lower {option('min_visible')} or raise {option('gap')}."
        )
    return result


def _as_proper_fraction(val: float) -> float:
    if not 0 < (fraction := as_number(val, "val")) < 1:
        raise OptionError(
            f"{option_name('val')} is {fraction:g}, but must be above 0 and below 1, such as 0.2."
        )
    return fraction


class _Rules(NamedTuple):
    """The checked options of `split`."""

    grid: Grid
    min_visible: float
    format: str
    val: float | None
    keep_empty: float
    seed: int
    style: TileStyle


class _Plan(NamedTuple):
    """The tiles of one split of the data set, ready to write."""

    labels: Detections
    files: Sequence[SceneFile]
    """One for each image of the labels. Empty if only the labels are cut."""
    sizes: Sequence[tuple[int, int]]
    tiles: Sequence[Tile]
    contents: TileContents

    def on_images(self, is_kept: Mask) -> _Plan:
        """The part of the plan for some of its images."""
        images, (objects, tiles, is_whole) = self.labels.images, self.contents
        has_tile = is_kept[[tile.scene for tile in self.tiles]]
        has_object, new_codes = is_kept[images.codes], (np.cumsum(is_kept) - 1).tolist()
        rows = has_tile[tiles]
        return _Plan(
            select_images(self.labels, list(compress(images.table, is_kept))),
            list(compress(self.files, is_kept)),
            list(compress(self.sizes, is_kept)),
            [tile._replace(scene=new_codes[tile.scene]) for tile in compress(self.tiles, has_tile)],
            TileContents(
                (np.cumsum(has_object) - 1)[objects[rows]],
                (np.cumsum(has_tile) - 1)[tiles[rows]],
                is_whole[rows],
            ),
        )


class _Counts(NamedTuple):
    images: int
    tiles: int
    empty_tiles: int
    objects: int
    never_whole: int
    never_kept: int


class Split(Result):
    """The result of `split`. `save` writes .json.

    Attributes
    ----------
    tiles : int
        The number of tiles.
    never_whole : int
        The number of objects that do not fit whole into any tile.
    never_kept : int
        The number of objects that no tile keeps.
    """

    def __init__(self, plans: Mapping[str, _Plan], size: int, min_scale: float) -> None:
        self._by_split, longest = {}, 0
        for name, (labels, _, sizes, tiles, contents) in plans.items():
            bounds = labels.geometry.bounds()
            scenes = np.array([(0, 0, *scene) for scene in sizes], np.float64).reshape(-1, 4)
            # An object that extends beyond its scene is not counted, since no tile could hold it.
            never_whole = windows.is_inside(bounds, scenes[labels.images.codes])
            never_whole[contents.objects[contents.is_whole]] = False
            sides = bounds[never_whole, 2:] - bounds[never_whole, :2]
            longest = max(longest, math.ceil(sides.max(initial=0)))
            self._by_split[name] = _Counts(
                images=len(sizes),
                tiles=len(tiles),
                empty_tiles=len(tiles) - len(np.unique(contents.tiles)),
                objects=len(labels),
                never_whole=int(never_whole.sum()),
                never_kept=len(labels) - len(np.unique(contents.objects)),
            )
        self._total = total = _Counts(*map(sum, zip(*self._by_split.values(), strict=True)))
        self.tiles, self.never_whole = total.tiles, total.never_whole
        self.never_kept = total.never_kept
        # An object fits whole into some tile if it is no longer than the gap at the smallest scale.
        gap = int(longest * min_scale) + 1
        self._suggested = {
            "size": size if 2 * gap <= size else math.ceil(gap / 16) * 32,
            "gap": gap,
        }

    def to_dict(self) -> dict[str, Any]:
        """The counts, as `obbtool split --json` prints them."""
        return {
            "schema_version": _SCHEMA_VERSION,
            **self._total._asdict(),
            "splits": {name: counts._asdict() for name, counts in self._by_split.items() if name},
            "suggested": dict(self._suggested) if self.never_whole else None,
        }

    def _blocks(self, decimals: int | None) -> list[Block]:
        header = ["split", *(field.replace("_", " ") for field in _Counts._fields)]
        rows = [
            [name or "all", *(f"{count:,}" for count in counts)]
            for name, counts in self._by_split.items()
        ]
        blocks: list[Block] = [Section("", header, rows)]
        if self.never_whole:
            settings = " and ".join(option(*pair) for pair in self._suggested.items())
            blocks.append(
                f"{plural(self.never_whole, 'object')} did not fit whole into any tile. With "
                f"{settings}, every object would fit."
            )
        return blocks


def _sources_by_split(source: Source, rules: _Rules) -> dict[str, Source]:
    """A source for each split of a data set. Any other input is one split, named ""."""
    if not (data_set := data_set_of(source)) or data_set.tree.is_archive:
        return {"": source}
    names = list(data_set.labelled)
    if rules.val and names[1:]:
        _check_can_add_val(data_set, source.paths[0])
        names = [name for name in names if name != "val"]
    return {name: source_of_split(source, name) for name in names}


def _check_can_add_val(data_set: DataSet, place: str) -> None:
    """Accept a data set with a train split, if its val is missing or is the same as its train."""
    names, samples = data_set.labelled, data_set.samples
    if "train" not in names or ("val" in names and not samples("val") == samples("train") != []):
        raise ObbError(
            f"{place}: this data set already has the splits {quote_list(names)}. To keep them, "
            f"leave out {option('val')}. To divide one of them and leave out the others, choose "
            f"it, as in {option('split', 'train' if 'train' in names else names[0])}."
        )


def _with_validation(plans: Mapping[str, _Plan], val: float, seed: int) -> dict[str, _Plan]:
    """Divide the training split, or else the only split, into train and val."""
    others = dict(plans)
    plan = others.pop("train" if "train" in plans else next(iter(plans)))
    images, objects = plan.labels.images, np.unique(plan.contents.objects)

    def scene_name(image: Name) -> str:
        """Images that are already tiles or copies of one scene must stay together."""
        return Path(folder_of(str(image)), scene_of(image_stem(str(image)))).as_posix()

    scenes = list(map(scene_name, images.table))
    with_tiles = {scenes[tile.scene] for tile in plan.tiles}
    classes = plan.labels.labels[objects].rename(text_or_default)
    held_out = hold_out(with_tiles, images[objects].rename(scene_name), classes, val, seed)
    is_held_out = np.array([scene in held_out for scene in scenes])
    return {"train": plan.on_images(~is_held_out), "val": plan.on_images(is_held_out), **others}


def _list_images(options: ReadOptions) -> tuple[Detections, dict[Name, Path]]:
    """A table without boxes that lists every image in the folder, and each image's path."""
    paths = {
        name: Path(str(options.images), file) for name, file in list_image_files(options).items()
    }
    empty = Detections.from_arrays([])
    return replace(empty, images=Names(empty.images.codes, tuple(paths))), paths


def _read_labels(source: Source) -> tuple[Detections, dict[Name, Path]]:
    """Read the labels in pixels, and find each image's path if there are image files."""
    labels, options = source.read(), source.options
    if not options.images:
        paths = image_paths(labels)
        if labels.image_table.files and not paths and not options.image_size:
            progress.note(f"Only labels were cut. To cut the images too, pass {option('images')}.")
        return labels, paths

    if is_on_a_map(labels):
        to_pixels = ReadOptions(
            images=options.images, recursive=options.recursive, crs=options.crs, to_crs=PIXEL
        )
        labels = Source.of(labels, to_pixels).read()
    files = list_image_files(options)
    if labels.images.table == (None,) and len(files) == 1:
        labels = rename_images(labels, lambda _: next(iter(files)))
        labels = Source.of(labels, ReadOptions(images=options.images)).read()
    paths = image_paths(labels)
    if not paths and labels.images.table:
        raise ObbError(
            f"{options.images}: no file has the name of an image in the labels. The folder has "
            f"{quote_list(files, 3)}, and the labels have {quote_list(labels.images.table, 3)}. "
            "Make the names agree. If the images are in subfolders, pass "
            f"{option('recursive', True)}."
        )
    used = set(find_image_files(labels.images.table, options).values())
    if (unused := [file for file in files.values() if file not in used]) and not options.split:
        warn(
            f"left out {plural(len(unused), 'image')} that the labels do not list: "
            f"{quote_list(unused, 3)}. To cut such an image into background tiles, give it an "
            "empty label file."
        )
    return labels, paths


def _plan_tiles(labels: Detections, paths: Mapping[Name, Path], rules: _Rules) -> _Plan:
    """Lay tiles over every image, find the objects in them, and sample the empty tiles."""
    NeedsPixels(
        "splitting", f"Pass {option('images')} with the folder of the georeferenced images."
    ).check(labels)
    check_fields_known(labels, ["image", "label"])
    if rules.val:  # The sample of empty tiles decides which scenes have tiles to hold out.
        labels = select_images(labels, sorted(labels.images.table, key=str))
    names = labels.images.table
    if None in names:
        raise ObbError(
            f'{_locate(labels, None)}this box has no image name. Give each box an "image" field.'
        )
    if paths and (missing := [name for name in names if name not in paths]):
        raise ObbError(
            f"{labels.image_table.folder}: there is no file for "
            f"{plural(len(missing), 'labelled image')}: {quote_list(missing)}. Add the image "
            "files, or remove their labels. If the files are in subfolders, pass "
            f"{option('recursive', True)}."
        )
    files = open_scenes([paths[name] for name in names], rules.style) if paths else []
    sizes = [file.size for file in files] or [_size_in_labels(labels, name) for name in names]
    tiles = [
        Tile(window.tile_name(stem), code, window)
        for code, (stem, size) in enumerate(zip(_scene_stems(names), sizes, strict=True))
        for window in rules.grid.windows(*size)
    ]
    check_names((tile.name for tile in tiles), Path("the output"))
    if len({tile.name for tile in tiles}) < len(tiles):
        raise ObbError("two images would give their tiles the same names. Rename one of them.")
    contents = windows.find_contents(labels, tiles, rules.min_visible)

    is_kept = np.bincount(contents.tiles, minlength=len(tiles)) > 0
    empty = np.random.default_rng(rules.seed).permutation(np.flatnonzero(~is_kept))
    is_kept[empty[: round(rules.keep_empty * len(empty))]] = True
    contents = contents._replace(tiles=(np.cumsum(is_kept) - 1)[contents.tiles])
    return _Plan(labels, files, sizes, list(compress(tiles, is_kept)), contents)


def _scene_stems(names: Sequence[Name]) -> list[str]:
    """The first part of each scene's tile names. It includes the folder only if stems repeat."""
    stems = [image_stem(str(name)) for name in names]
    repeated = {stem for stem, count in Counter(stems).items() if count > 1}
    with_folder = {
        name: "_".join(filter(None, [*folder_of(str(name)).split("/"), stem]))
        for name, stem in zip(names, stems, strict=True)
        if stem in repeated
    }
    if with_folder:
        warn(
            "images in different folders have the same name, so the folder's name was added to "
            f"the names of their tiles: {quote_list(with_folder.values(), 3)}. `merge` will use "
            "these longer names for the images. To keep the original names, split each folder "
            "separately."
        )
    return [with_folder.get(name, stem) for name, stem in zip(names, stems, strict=True)]


def _size_in_labels(labels: Detections, name: Name) -> tuple[int, int]:
    if (size := labels.image_table.sizes.get(name)) is None:
        raise ObbError(
            f"{_locate(labels, name)}splitting needs the size of the image {quote(name)}. "
            f"{image_size_advice()}"
        )
    return math.ceil(size[0]), math.ceil(size[1])


def _locate(labels: Detections, image: Name) -> str:
    """The start of an error about an image: the place of its first box, if it has one."""
    has_boxes = image in labels.images.used()
    return f"{labels.origins.locate(labels.images.first_row(image))}: " if has_boxes else ""


def _write_images(plan: _Plan, folder: Path, style: TileStyle) -> None:
    tasks: list[list[Task]] = [[] for _ in plan.files]
    for tile in plan.tiles:
        tasks[tile.scene].append((tile.window, folder / tile.name))
    folder.mkdir(parents=True)
    write_tiles(list(zip(plan.files, tasks, strict=True)), style)


def _write_labels(plans: Mapping[str, _Plan], output: Path, rules: _Rules) -> None:
    if rules.format == "yolo":
        plans, class_names = _number_classes(plans)
        (output / "data.yaml").write_bytes(_encode_data_yaml(plans, class_names))
    for name, (labels, _, _, tiles, contents) in plans.items():
        table = windows.move_into_tiles(labels, tiles, contents, rules.style.is_padded)
        if rules.format == "yolo":
            hboxes = windows.tile_hboxes(tiles)[contents.tiles]
            sizes = hboxes[:, 2:] - hboxes[:, :2]
            table = windows.shrink_truncated(table, contents.is_whole, sizes)
        else:
            table = windows.mark_truncated(table, contents.is_whole)
        (folder := output / "labels" / name).mkdir(parents=True)
        write_table(table, f"{folder}/", rules.format, None, _DECIMALS[rules.format])


def _number_classes(plans: Mapping[str, _Plan]) -> tuple[dict[str, _Plan], list[str]]:
    """Number the classes in the same way in every split. Also returns their names, in order."""
    used = {name for plan in plans.values() for name in plan.labels.labels.used()}
    first_rows = Detections.concatenate([plan.labels[:1] for plan in plans.values()])
    names = list(first_rows.class_table.in_order)
    indices = [name for name in used if isinstance(name, int)]
    if not names and len(indices) == len(used):
        names = list(map(str, range(1 + max(indices, default=0))))
    names += sorted(set(map(text_or_default, used)) - set(names))
    numbers = {name: number for number, name in enumerate(names)}

    def renumber(plan: _Plan) -> _Plan:
        labels = plan.labels.labels.rename(lambda name: numbers.get(text_or_default(name)))
        class_table = ClassTable(numbering=Numbering.INDEX)
        return plan._replace(labels=replace(plan.labels, labels=labels, class_table=class_table))

    return {name: renumber(plan) for name, plan in plans.items()}, names


def _encode_data_yaml(plans: Mapping[str, _Plan], class_names: list[str]) -> bytes:
    """Ultralytics' data.yaml. It has no `path` key, so that the folder can be moved."""
    import yaml

    folders = {name or "train": Path("images", name).as_posix() for name in plans}
    first = next(iter(folders.values()))
    settings: dict[str, Any] = {"train": first, "val": folders.get("train", first)} | folders
    if "val" not in plans:
        progress.note(
            "There is no validation split, so `val` points to the training tiles. Pass "
            f"{option('val', 0.2)} to make one."
        )
    elif "train" not in plans:
        progress.note(f"There is no training split, so `train` points to the tiles in {first}.")
    bands = {max(file.bands, 3) for plan in plans.values() for file in plan.files} or {3}
    if max(bands) > 3:
        settings["channels"] = max(bands)
    if len(bands) > 1:
        warn(
            "the images have different numbers of bands (channels), but a model needs the same "
            "number in every image. Convert the images before you train."
        )
    settings["names"] = dict(enumerate(class_names))
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).encode()
