"""`merge`: move detections from tiles into the scenes (whole images) that the tiles came from."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from obbtool.backends import Backend, get_backend
from obbtool.core import progress
from obbtool.core.coordinates import NeedsPixels, check_can_concatenate, check_one_space
from obbtool.core.detections import (
    Detections,
    drop_image_keys,
    image_keys_to_columns,
    image_keys_to_table,
)
from obbtool.core.errors import (
    ObbError,
    cli_or_python,
    one_of,
    option,
    plural,
    quote,
    quote_list,
    warn,
)
from obbtool.core.images import SIZE_KEY, ImageTable, Size, int_if_whole
from obbtool.core.names import Name
from obbtool.core.validation import check_finite
from obbtool.io.images.sizes import in_pixels
from obbtool.io.options import ReadOptions, Role
from obbtool.ops.tables import TableLike
from obbtool.workflows.merge.layout import (
    Layout,
    add_sizes_from_names,
    check_tile_size,
    find_full_tiles,
    note_padded_tiles,
    warn_of_wrong_tile_size,
)
from obbtool.workflows.merge.seams import SeamCounts, join_at_seams
from obbtool.workflows.suppress import (
    MERGE_IOU,
    NmsOptions,
    nms_options,
    read_tables,
    reading_for,
    suppress_and_report,
)
from obbtool.workflows.tile_names import (
    EXAMPLE_PATTERN,
    TileNaming,
    TilePosition,
    Tiles,
    tile_naming,
)

SEAMS = ("join", "ignore")


def merge(
    detections: TableLike | Sequence[Detections],
    iou_threshold: float = MERGE_IOU,
    *,
    seams: str = "join",
    tile_field: str | None = None,
    tile_pattern: str | None = None,
    tile_size: tuple[float, float] | float | None = None,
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
    are moved into the image's coordinates. Objects that a tile's edge truncated are made whole,
    and NMS then drops the duplicates where tiles overlap.

    Parameters
    ----------
    detections : Detections, path, or a list of either
        The detections on the tiles. Normalised boxes need the tiles' sizes, which come from
        `images`, `image_size` or the records, or else from the tiles' names. With `to_crs`,
        `images` is the folder of whole scenes.
    iou_threshold : float, default 0.1
        Suppress a box if its overlap with a kept box is strictly above this.
    seams : {"join", "ignore"}, default "join"
        What to do with boxes that a tile's edge truncated. join replaces such a box with the whole
        one from a neighbouring tile, or joins the pieces if no tile saw the whole object. ignore
        leaves them to NMS, as the DOTA devkit does.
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
    tile_size : (width, height) or number, optional
        The size of the tiles, if their names do not give it. Joining needs it to find the tiles'
        edges. By default, it comes from `images` or `image_size`, or is estimated from the boxes.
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
    tiling = Tiling.of(seams, tile_field, tile_pattern, tile_size)
    backend, tile_reading = get_backend(backend), tiling.reading_for(options, reading)
    tables = read_tables(detections, options, tile_reading)
    by_model = [[table] for table in tables] if options.rules.method.combine else [tables]
    in_scenes = [tiling.untile_and_report(parts, tile_reading, backend) for parts in by_model]
    return suppress_and_report(in_scenes, options, backend, sum(map(len, tables)))


class TileSummary(NamedTuple):
    """What was done with the tiles of one model or one shard."""

    tiles: int = 0
    scenes: int = 0
    positions: Collection[TilePosition] = ()
    seams: SeamCounts = SeamCounts()


class Tiling(NamedTuple):
    """The checked options of `merge` that describe the tiles."""

    naming: TileNaming
    joins_seams: bool

    @classmethod
    def of(
        cls,
        seams: str = "join",
        tile_field: str | None = None,
        tile_pattern: str | None = None,
        tile_size: Size | float | None = None,
    ) -> Tiling:
        naming = tile_naming(tile_field, tile_pattern, tile_size)
        return cls(naming, one_of("seams", seams, SEAMS) == "join")

    def reading_for(self, options: NmsOptions, reading: Mapping[str, Any]) -> ReadOptions:
        """The options for reading tiles."""
        if self.joins_seams:  # A box under the threshold may take the score of a truncated box.
            options = options._replace(rules=options.rules._replace(score_threshold=None))
        return reading_for(options, reading, Role.TILES)

    def untile(
        self, tables: Sequence[Detections], options: ReadOptions, backend: Backend
    ) -> tuple[Detections, TileSummary]:
        """Move one model's boxes into their scenes, and onto a map if the options ask for one."""
        if not any(map(len, tables)):
            return Detections.concatenate(tables), TileSummary()
        by_table = [_parse_tile_names(table, self.naming) for table in tables]
        tiles = {name: tile for of_table in by_table for name, tile in of_table.items()}
        positions = {position for _, position in tiles.values()}
        _warn_of_doubtful_names(positions, self.naming)
        needs_sizes = any(table.unit.is_normalised for table in tables)
        full_tiles = find_full_tiles(tiles, self.naming) if needs_sizes else ()
        tables = [
            _in_tile_pixels(table, of_table, full_tiles, self.naming.default_size, options)
            for table, of_table in zip(tables, by_table, strict=True)
        ]
        check_can_concatenate(tables)
        on_tiles = Detections.concatenate(tables)
        layout = Layout.of(on_tiles, tiles)
        moved, seams = _add_offsets(on_tiles, layout), SeamCounts()
        if self.joins_seams:
            with progress.stage("Joining boxes at the seams"):
                bounds, codes = moved.geometry.bounds(), on_tiles.images.codes
                windows = layout.windows(bounds, codes)
                moved, seams = join_at_seams(moved, bounds, codes, windows, backend)
        if options.images or options.crs or options.to_crs:
            from obbtool.io.maps.placing import in_chosen_system, with_image_files

            moved = in_chosen_system(with_image_files(moved, options), options)
        scenes = {scene for scene, _ in tiles.values()}
        return moved, TileSummary(len(tiles), len(scenes), positions, seams)

    def untile_and_report(
        self, tables: Sequence[Detections], options: ReadOptions, backend: Backend
    ) -> Detections:
        in_scenes, summary = self.untile(tables, options, backend)
        self.report([summary])
        return in_scenes

    def report(self, summaries: Sequence[TileSummary]) -> None:
        """Add the totals to the command's summary."""
        if not (tiles := sum(summary.tiles for summary in summaries)):
            return
        scenes = sum(summary.scenes for summary in summaries)
        placed = f"Placed {plural(tiles, 'tile')} in {plural(scenes, 'image')}."
        if not self.naming.pattern:
            field = _describe_field([p for summary in summaries for p in summary.positions])
            placed += f" In the tile names, the number after the image's name was read as {field}."
        progress.note(placed)
        if self.joins_seams:
            columns = zip(*(summary.seams for summary in summaries), strict=True)
            for line in SeamCounts(*map(sum, columns)).notes():
                progress.note(line)


def _parse_tile_names(table: Detections, naming: TileNaming) -> Tiles:
    tiles = naming.parse(table.images.table)
    if len(tiles) < len(table.images.table):
        for name in table.images.used():  # An empty file with another name is harmless.
            if name not in tiles:
                raise _not_a_tile_error(table, name, naming)
    return tiles


def _in_tile_pixels(
    table: Detections,
    tiles: Tiles,
    full_tiles: Collection[Name],
    tile_size: Size | None,
    options: ReadOptions,
) -> Detections:
    """Scale normalised boxes by the sizes of their tiles. Refuse boxes that are on a map."""
    if not len(table):
        return table
    check_one_space(table)
    warn_of_wrong_tile_size(table, tiles)
    note_padded_tiles(table, tiles, options)
    if table.unit.is_normalised:
        return in_pixels(add_sizes_from_names(table, tiles, full_tiles, options))
    remedy = (
        "Boxes in map coordinates are already in their final position. To remove duplicates, "
        f"use `{_nms_command()}` with {option('across_images', True)}."
    )
    NeedsPixels("adding a tile's offset", remedy).check(table)
    if tile_size:
        check_tile_size(table, tiles, tile_size)
    return table


def _add_offsets(detections: Detections, layout: Layout) -> Detections:
    """Add each tile's offset to its boxes, undo its scale, and name its scene as their image."""
    tiles = detections.images.codes
    geometry = detections.geometry.transform(layout.to_scenes().take(tiles))
    for rows, boxes in geometry.by_kind():
        check_finite(boxes.numbers, detections.origins.locator(rows))
    # What was known of a tile, such as its size, is not true of its scene.
    only_crs = ImageTable(crs=detections.image_table.crs)
    table = replace(drop_image_keys(detections, [SIZE_KEY]), image_table=only_crs)
    return image_keys_to_table(
        replace(image_keys_to_columns(table), geometry=geometry, images=layout.scenes[tiles])
    )


def _describe_field(positions: Collection[TilePosition]) -> str:
    """How the second field of the names was read, such as "a scale (0.5, 1)"."""
    meanings = {
        "scale": {position.scale for position in positions if position.scale},
        "size": {size[0] for _, _, scale, size in positions if size and not scale},
    }
    return " or ".join(
        f"a {meaning} ({quote_list(map(int_if_whole, sorted(numbers)))})"
        for meaning, numbers in meanings.items()
        if numbers
    )


def _warn_of_doubtful_names(positions: Collection[TilePosition], naming: TileNaming) -> None:
    if naming.default_size and naming.default_size not in {p.size for p in positions}:
        warn(f"{option('tile_size')} is not used, because the tile names give another size.")
    if not naming.pattern:
        return
    # Many tools name tiles by row and column, and such names match a pattern just as well.
    for offsets in {p.x for p in positions}, {p.y for p in positions}:
        are_consecutive = offsets & {offset + 1 for offset in offsets}
        if 0 < max(offsets) < 16 or (max(offsets) < 256 and are_consecutive):
            warn(
                f"{option('tile_pattern')} takes {{x}} and {{y}} as offsets in pixels, but the "
                "values in the tile names look like column and row numbers. If they are, rename "
                "the tiles to hold their offsets in pixels."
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
