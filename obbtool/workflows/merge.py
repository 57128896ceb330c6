"""`merge`: move detections from tiles into the scenes (whole images) that the tiles came from."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from obbtool.backends import Backend, get_backend
from obbtool.core import progress
from obbtool.core.affine import Affine
from obbtool.core.coordinates import NeedsPixels, check_one_space
from obbtool.core.detections import (
    Detections,
    drop_image_keys,
    image_keys_to_columns,
    image_keys_to_table,
)
from obbtool.core.errors import ObbError, cli_or_python, option, plural, quote, quote_list, warn
from obbtool.core.images import SIZE_KEY, ImageTable, Size, int_if_whole
from obbtool.core.names import Name, Names
from obbtool.core.validation import check_finite
from obbtool.io.images.sizes import in_pixels, known_sizes
from obbtool.io.options import ReadOptions, Role
from obbtool.ops.tables import TableLike
from obbtool.workflows.suppress import (
    MERGE_IOU,
    nms_options,
    read_tables,
    reading_for,
    suppress_and_report,
)
from obbtool.workflows.tile_names import EXAMPLE_PATTERN, TileNaming, TilePosition, tile_naming

_Tiles = Mapping[Name, tuple[str, TilePosition]]
"""For each tile's name: its scene, and its position in that scene."""


def merge(
    detections: TableLike | Sequence[Detections],
    iou_threshold: float = MERGE_IOU,
    *,
    tile_field: str | None = None,
    tile_pattern: str | None = None,
    class_agnostic: bool = False,
    across_images: bool = False,
    score_threshold: float | None = None,
    class_iou: Mapping[str, float] | None = None,
    class_score_threshold: Mapping[str, float] | None = None,
    nms_top_k: int = -1,
    keep_top_k: int = -1,
    eta: float = 1.0,
    background_label: str | int | None = None,
    pixel_inclusive: bool = False,
    mode: str = "iou",
    method: str = "hard",
    sigma: float = 0.5,
    backend: str | Backend | None = None,
    **reading: Any,
) -> Detections:
    """Merge detections on tiles into whole images.

    A tile is named image__field__x___y, as in P0003__1__824___0, or by `tile_pattern`. Its boxes
    are moved into the image's coordinates. NMS then drops the duplicates where tiles overlap.

    Parameters
    ----------
    detections : Detections, path, or a list of either
        The detections on the tiles. Normalised boxes need the tiles' sizes, which come from
        `images`, `image_size` or the records, or else from the tiles' names. With `to_crs`,
        `images` is the folder of whole scenes.
    iou_threshold : float, default 0.1
        Suppress a box if its overlap with a kept box is strictly above this.
    tile_field : {"scale", "size"}, optional
        What the second field of a tile's name is: the scale by which the image was resized (the
        DOTA devkit), or the tile's size (mmrotate, Ultralytics). By default, a whole number of 32
        or more is a size.
    tile_pattern : str, optional
        The pattern of the tile names, such as '{image}_*_{x}_{y}'. It is needed only if the names
        are not in DOTA's style. {image} is the name of the whole image, {x} and {y} are the tile's
        offset in pixels, and * skips one part of the name. The pattern may also hold {scale}. The
        tile's size may appear as {size}, as {w} and {h}, or as the bottom right corner {x2} and
        {y2}.
    class_agnostic, across_images, score_threshold, class_iou, class_score_threshold, nms_top_k
        As for `suppress`.
    keep_top_k, eta, background_label, pixel_inclusive, mode, method, sigma, backend, **reading
        As for `suppress`.

    Returns
    -------
    Detections
        The kept boxes in the whole images' coordinates, as float64.

    Examples
    --------
    >>> tiles = ["P1__1__0___0", "P1__1__100___0"]
    >>> boxes = [[110, 5, 130, 9], [10, 5, 30, 9]]
    >>> merged = merge(Detections.from_arrays(boxes, scores=[0.6, 0.8], images=tiles))
    >>> merged.images.tolist(), merged.boxes.tolist()
    (['P1'], [[110.0, 5.0, 130.0, 9.0]])
    """
    options = nms_options(**locals())
    naming = tile_naming(tile_field, tile_pattern)
    backend, tile_reading = get_backend(backend), reading_for(options, reading, Role.TILES)
    tables = [
        untile(table, naming, tile_reading)
        for table in read_tables(detections, options, tile_reading)
    ]
    return suppress_and_report(tables, options, backend)


def untile(detections: Detections, naming: TileNaming, options: ReadOptions) -> Detections:
    """Move the boxes into their scenes, as float64, and onto a map if the options ask for one."""
    if not len(detections):
        return detections
    tiles = _parse_tile_names(detections, naming)
    check_one_space(detections)
    _warn_of_wrong_tile_size(detections, tiles)
    _warn_of_tiles_beyond_scenes(detections, tiles, options)
    if detections.unit.is_normalised:
        detections = in_pixels(_add_sizes_from_names(detections, tiles, naming, options))
    else:
        remedy = (
            "Boxes in map coordinates are already in their final position. To remove duplicates, "
            f"use `{_nms_command()}` with {option('across_images', True)}."
        )
        NeedsPixels("adding a tile's offset", remedy).check(detections)
    moved = _add_offsets(detections, tiles)
    if not (options.images or options.crs or options.to_crs):
        return moved
    from obbtool.io.maps.placing import in_chosen_system, with_image_files

    return in_chosen_system(with_image_files(moved, options), options)


def _parse_tile_names(detections: Detections, naming: TileNaming) -> _Tiles:
    position_of = cache(naming.position)  # Thousands of tiles have the same few positions.
    tiles: dict[Name, tuple[str, TilePosition]] = {}
    has_boxes = set(detections.images.used())
    for name in detections.images.table:
        if (parts := naming.split(name)) and (position := position_of(parts[1])):
            tiles[name] = parts[0], position
        elif name in has_boxes:  # An empty file with another name is harmless.
            raise _not_a_tile_error(detections, name, naming)

    scenes = {scene for scene, _ in tiles.values()}
    positions = {position for _, position in tiles.values()}
    summary = f"Placed {plural(len(tiles), 'tile')} in {plural(len(scenes), 'image')}"
    if naming.pattern:
        progress.note(f"{summary}.")
        _warn_of_row_and_column_numbers(positions)
    else:
        progress.note(
            f"{summary}. In the tile names, the number after the image's name was read as "
            f"{_describe_field(positions)}."
        )
    return tiles


def _add_offsets(detections: Detections, tiles: _Tiles) -> Detections:
    """Add each tile's offset to its boxes, undo its scale, and name its scene as their image."""
    at_origin = TilePosition(0.0, 0.0, None, None)
    scenes, positions = zip(
        *(tiles.get(name) or (name, at_origin) for name in detections.images.table), strict=True
    )
    distinct: dict[TilePosition, int] = {}
    codes = np.array([distinct.setdefault(position, len(distinct)) for position in positions])
    transforms = Affine.stack(
        [Affine(dx=x, dy=y, x_divisor=s or 1, y_divisor=s or 1) for x, y, s, _ in distinct]
    )
    geometry = detections.geometry.transform(transforms.take(codes[detections.images.codes]))
    for rows, boxes in geometry.by_kind():
        check_finite(boxes.numbers, detections.origins.locator(rows))
    # What was known of a tile, such as its size, is not true of its scene.
    only_crs = ImageTable(crs=detections.image_table.crs)
    table = replace(drop_image_keys(detections, [SIZE_KEY]), image_table=only_crs)
    images = Names.from_values(list(scenes))[detections.images.codes]
    return image_keys_to_table(
        replace(image_keys_to_columns(table), geometry=geometry, images=images)
    )


def _add_sizes_from_names(
    detections: Detections, tiles: _Tiles, naming: TileNaming, options: ReadOptions
) -> Detections:
    """Give each tile of unknown size the size in its name, clipped to its scene if that is known.

    The size in a name is usually the one that was asked for. A tile of a small scene is smaller.
    """
    names_are_exact = bool(naming.pattern) and "{size}" not in str(naming.pattern)
    # If a scene has tiles that start beyond 0 on both axes, it is larger than a tile.
    wide = {(scene, position.scale) for scene, position in tiles.values() if position.x}
    tall = {(scene, position.scale) for scene, position in tiles.values() if position.y}
    large_scenes = wide & tall
    scene_sizes = known_sizes({scene for scene, _ in tiles.values()}, options)
    known, sizes = detections.image_table, {}
    for name in detections.images.used():
        scene, (x, y, scale, size) = tiles[name]
        if name in known.sizes or not size:
            continue
        if (scene_size := scene_sizes.get(scene)) and not scale:
            size = min(size[0], scene_size[0] - x), min(size[1], scene_size[1] - y)
        elif not (names_are_exact or (scene, scale) in large_scenes):
            raise ObbError(
                f"{detections.origins.locate(detections.images.first_row(name))}: these boxes are "
                f"normalised, and the tile {quote(name)} may be smaller than its name says, "
                "because Ultralytics does not pad the tiles of small images. Pass "
                f"{option('images')} with the folder of the tiles or of the whole images. If all "
                f"tiles have the same size, you can pass {option('image_size')} instead."
            )
        if min(size) <= 0:
            raise ObbError(
                f"the tile {quote(name)} lies outside the image from which it was cut. Check "
                f"{option('images')}."
            )
        sizes[name] = size
    if clipped := sum(size != tiles[name][1].size for name, size in sizes.items()):
        progress.note(
            f"Reduced the size of {plural(clipped, 'tile')} that would extend beyond the edge of "
            f"a small image. If the tiles were padded, pass their size as {option('image_size')}."
        )
    return replace(detections, image_table=known.replace(sizes={**known.sizes, **sizes}))


def _describe_field(positions: Collection[TilePosition]) -> str:
    """How the second field of the names was read, such as "a scale (0.5, 1)"."""
    meanings = {
        "scale": {position.scale for position in positions if position.scale},
        "size": {position.size[0] for position in positions if position.size},
    }
    return " or ".join(
        f"a {meaning} ({quote_list(map(int_if_whole, sorted(numbers)))})"
        for meaning, numbers in meanings.items()
        if numbers
    )


def _warn_of_row_and_column_numbers(positions: Collection[TilePosition]) -> None:
    """Many tools name tiles by row and column, and such names match a pattern just as well."""
    for offsets in {p.x for p in positions}, {p.y for p in positions}:
        are_consecutive = offsets & {offset + 1 for offset in offsets}
        if 0 < max(offsets) < 16 or (max(offsets) < 256 and are_consecutive):
            warn(
                f"{option('tile_pattern')} takes {{x}} and {{y}} as offsets in pixels, but the "
                "values in the tile names look like column and row numbers. If they are, rename "
                "the tiles to hold their offsets in pixels."
            )
            return


def _warn_of_wrong_tile_size(detections: Detections, tiles: _Tiles) -> None:
    """Warn if a given size disagrees with the names. The reader has already scaled by it."""
    known = detections.image_table
    pairs: set[tuple[Size, Size]] = {
        (given, named)
        for name, given in known.sizes.items()
        if name in tiles and name not in known.files and (named := tiles[name][1].size)
    }
    one_size_for_unequal_tiles = len({given for given, _ in pairs}) == 1 < len(pairs)
    for given, named in sorted(pairs):
        is_larger = given[0] > named[0] or given[1] > named[1]
        if given != named and (one_size_for_unequal_tiles or is_larger):
            warn(
                f"the image size given for a tile is {given[0]:g}x{given[1]:g}, but the tile's "
                f"name says {named[0]:g}x{named[1]:g}. If the boxes are normalised, they may have "
                "been scaled by the wrong size. To use the true sizes, leave out "
                f"{option('image_size')}, and pass {option('images')} with the folder of tiles."
            )
            return


def _warn_of_tiles_beyond_scenes(
    detections: Detections, tiles: _Tiles, options: ReadOptions
) -> None:
    if not (options.image_size and options.images) or detections.image_table.files:
        return
    width, height = options.image_size
    scene_sizes = known_sizes({scene for scene, _ in tiles.values()}, options)
    for name, (scene, (x, y, _, size)) in tiles.items():
        scene_width, scene_height = scene_sizes[scene]
        if size and (x + width > scene_width or y + height > scene_height):
            warn(
                f"with the given image size, the tile {quote(name)} extends beyond the image from "
                "which it was cut. Unless the tiles were padded, leave out "
                f"{option('image_size')}."
            )
            return


def _not_a_tile_error(detections: Detections, name: Name, naming: TileNaming) -> ObbError:
    cause = "this box has no image name" if name is None else f"{quote(name)} is not a tile's name"
    if naming.pattern:
        remedy = (
            f"Tile names must match {quote(naming.pattern)}, where * stands for one part of the "
            f"name. A scale or a size in the name must be above 0. Check {option('tile_pattern')}"
        )
    else:
        remedy = (
            "Tiles are named image__scale__x___y, as in 'P0003__1__824___0'. Describe other "
            f"names with a pattern, such as {option('tile_pattern', EXAMPLE_PATTERN)}"
        )
    return ObbError(
        f"{detections.origins.locate(detections.images.first_row(name))}: {cause}. {remedy}. If "
        f"the detections are for whole images and not tiles, use `{_nms_command()}`."
    )


def _nms_command() -> str:
    return cli_or_python(command_line="obbtool nms", python="obbtool.suppress")
