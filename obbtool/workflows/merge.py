"""Moving boxes from tiles into the images that those were cut from."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from obbtool.backends import Backend, get_backend
from obbtool.core import progress
from obbtool.core.affine import Affine
from obbtool.core.boxes import check_finite
from obbtool.core.coordinates import PixelRule, check_one_space
from obbtool.core.detections import (
    Detections,
    with_image_keys_absorbed,
    with_image_keys_as_columns,
    without_image_keys,
)
from obbtool.core.errors import ObbError, counted, listed, option, quoted, warn, worded
from obbtool.core.images import SIZE_KEY, ImageTable, Placement, Size, whole_if_possible
from obbtool.core.names import Name, Names
from obbtool.io.images.sizes import in_pixels, known_sizes
from obbtool.io.options import ReadOptions
from obbtool.ops.tables import TableLike
from obbtool.workflows.suppress import MERGE_IOU, _survivors, _tables, nms_options, reading_for
from obbtool.workflows.tile_names import EXAMPLE_PATTERN, Cut, TileNaming

# JOINED from workflows.placement: Moving boxes from images into the larger scenes that those are
# placed in.


def in_scenes(detections: Detections) -> Detections:
    """The boxes in their scenes' coordinates, as float64. An image without a placement stays."""
    known, names = detections.image_table, detections.images.table
    placements = [known.placements.get(name) or Placement(name, Affine()) for name in names]
    # Thousands of tiles share a few transforms.
    distinct: dict[Affine, int] = {}
    codes = np.array([distinct.setdefault(own.to_scene, len(distinct)) for own in placements])
    affine = Affine.stacked(list(distinct)).take(codes[detections.images.codes])
    geometry = detections.geometry.transformed(affine)
    for rows, boxes in geometry.by_kind():
        check_finite(boxes.numbers, detections.origins.locator(rows))
    # What was known of a tile, such as its size, is not true of its scene.
    unplaced = with_image_keys_as_columns(
        replace(without_image_keys(detections, [SIZE_KEY]), image_table=ImageTable(crs=known.crs))
    )
    scenes = Names.of([own.scene for own in placements])[detections.images.codes]
    return with_image_keys_absorbed(replace(unplaced, geometry=geometry, images=scenes))


# JOINED from workflows.merge: Moving boxes from tiles into the images that those were cut from.


def untile(detections: Detections, naming: TileNaming, options: ReadOptions) -> Detections:
    """The same detections in their images' coordinates, or on the options' map, as float64."""
    if not len(detections):
        return detections
    placements, cuts = _placements(detections, naming)
    check_one_space(detections)
    _warn_of_unlikely_sizes(detections, cuts)
    _warn_of_small_scenes(detections, placements, cuts, options)
    if detections.unit.is_normalised:
        are_exact = bool(naming.pattern) and "{size}" not in str(naming.pattern)
        detections = in_pixels(
            _with_sizes_from_names(detections, placements, cuts, options, are_exact)
        )
    else:
        nms = worded(command_line="obbtool nms", python="obbtool.suppress")
        instead = f"Boxes on a map are in place: use `{nms}` with {option('across_images', True)}."
        PixelRule("adding a tile's offset", instead).check(detections)
    known = detections.image_table.replace(placements=placements)
    whole = in_scenes(replace(detections, image_table=known))
    if not (options.images or options.crs or options.to_crs):
        return whole
    from obbtool.io.maps.placing import in_chosen_system, with_pictures

    return in_chosen_system(with_pictures(whole, options), options)


def _placements(
    detections: Detections, naming: TileNaming
) -> tuple[dict[Name, Placement], dict[Name, Cut]]:
    @cache
    def placed(fields: tuple[str, ...]) -> tuple[Cut, Affine] | None:
        if (cut := naming.cut(fields)) is None:
            return None
        scale = cut.scale or 1
        return cut, Affine(dx=cut.x, dy=cut.y, x_divisor=scale, y_divisor=scale)

    placements: dict[Name, Placement] = {}
    cuts: dict[Name, Cut] = {}
    used = set(detections.images.used())
    for name in detections.images.table:
        if (parts := naming.split(name)) and (own := placed(parts[1])):
            placements[name], cuts[name] = Placement(parts[0], own[1]), own[0]
        elif name in used:  # An empty file beside the tiles has no box to place.
            raise _not_a_tile(detections, name, naming)

    scenes, distinct = {placement.scene for placement in placements.values()}, set(cuts.values())
    how = "" if naming.pattern else f", taking the second field of their names as {_read(distinct)}"
    progress.note(f"Placed {counted(len(cuts), 'tile')} in {counted(len(scenes), 'image')}{how}.")
    if naming.pattern:
        _warn_of_indices(distinct)
    return placements, cuts


def _read(cuts: Collection[Cut]) -> str:
    fields = {
        "scale": {cut.scale for cut in cuts if cut.scale},
        "size": {cut.size[0] for cut in cuts if cut.size},
    }
    return " or ".join(
        f"a {meaning} ({listed(map(whole_if_possible, sorted(numbers)))})"
        for meaning, numbers in fields.items()
        if numbers
    )


def _warn_of_indices(cuts: Collection[Cut]) -> None:
    """Many tools number the rows and columns of tiles, which fits a pattern just as well."""
    for offsets in {cut.x for cut in cuts}, {cut.y for cut in cuts}:
        if 0 < max(offsets) < 16 or (max(offsets) < 256 and offsets & {n + 1 for n in offsets}):
            warn(
                f"{option('tile_pattern')} takes {{x}} and {{y}} as offsets in pixels, but these "
                "look like column and row numbers. If so, rename the tiles by their offsets."
            )
            return


def _with_sizes_from_names(
    detections: Detections,
    placements: Mapping[Name, Placement],
    cuts: Mapping[Name, Cut],
    options: ReadOptions,
    are_exact: bool,
) -> Detections:
    """Where the scene's picture is at hand, a tile ends with it.

    Names `are_exact` if they give each tile's own extent, and not the size that was asked for.
    """
    known, named = detections.image_table, {}
    # A scene with tiles that begin beyond 0 on both axes is larger than a tile.
    across, down = (
        {(placements[name].scene, cut.scale) for name, cut in cuts.items() if getattr(cut, axis)}
        for axis in "xy"
    )
    are_whole = across & down
    scenes = known_sizes({own.scene for own in placements.values()}, options)
    for name in detections.images.used():
        if name not in known.sizes and (size := (cut := cuts[name]).size):
            scene = scenes.get(placements[name].scene)
            is_sure = are_exact or (placements[name].scene, cut.scale) in are_whole
            if not is_sure and (not scene or cut.scale):
                raise ObbError(
                    f"{detections.origins.locate(detections.images.first_row(name))}: these boxes "
                    f"are normalised, and the tile {quoted(name)} may be smaller than its name "
                    f"says, as Ultralytics leaves those of small images. Pass {option('images')} "
                    f"with the folder of tiles or of their scenes, or "
                    f"{option('image_size')} if every tile has that size."
                )
            if scene and not cut.scale:
                size = min(size[0], scene[0] - cut.x), min(size[1], scene[1] - cut.y)
            if min(size) <= 0:
                raise ObbError(
                    f"the tile {quoted(name)} lies outside its scene. Check {option('images')}."
                )
            named[name] = size
    if short := sum(size != cuts[name].size for name, size in named.items()):
        progress.note(
            f"Took {counted(short, 'tile')} to end with a small scene. For padded tiles, "
            f"pass {option('image_size')}."
        )
    return replace(detections, image_table=known.replace(sizes={**known.sizes, **named}))


def _warn_of_unlikely_sizes(detections: Detections, cuts: Mapping[Name, Cut]) -> None:
    """Reading has already scaled any normalised boxes by the sizes that it was given."""
    known = detections.image_table
    pairs: set[tuple[Size, Size]] = {
        (given, named)
        for name, given in known.sizes.items()
        if name in cuts and name not in known.files and (named := cuts[name].size)
    }
    is_one_for_several = len({given for given, _ in pairs}) == 1 < len(pairs)
    for given, named in sorted(pairs):
        if given != named and (is_one_for_several or given[0] > named[0] or given[1] > named[1]):
            one, other = ("{:g}x{:g}".format(*size) for size in (given, named))
            warn(
                f"a tile is given the size {one}, but its name says {other}. For normalised boxes, "
                f"pass {option('images')} with the folder of tiles instead."
            )
            return


def _warn_of_small_scenes(
    detections: Detections,
    placements: Mapping[Name, Placement],
    cuts: Mapping[Name, Cut],
    options: ReadOptions,
) -> None:
    if not (options.image_size and options.images) or detections.image_table.files:
        return
    scenes = known_sizes({own.scene for own in placements.values()}, options)
    for name, cut in cuts.items():
        (width, height), scene = options.image_size, scenes[placements[name].scene]
        if cut.size and (cut.x + width > scene[0] or cut.y + height > scene[1]):
            warn(
                f"at that size the tile {quoted(name)} reaches past its scene. Unless the tiles "
                f"were padded, leave out {option('image_size')}."
            )
            return


def _not_a_tile(detections: Detections, name: Name, naming: TileNaming) -> ObbError:
    fault = "this box names no image" if name is None else f"{quoted(name)} is not a tile"
    instead = worded(command_line="obbtool nms", python="obbtool.suppress")
    names = (
        f"Tiles are named {quoted(naming.pattern)} here, where * is one field and any scale or "
        f"size is above 0. Check {option('tile_pattern')}"
        if naming.pattern
        else "Tiles are named image__scale__x___y, as in 'P0003__1__824___0'. Describe other "
        f"names with a pattern, such as {option('tile_pattern', EXAMPLE_PATTERN)}"
    )
    return ObbError(
        f"{detections.origins.locate(detections.images.first_row(name))}: {fault}. {names}. For "
        f"whole images, use `{instead}`."
    )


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
    """Move per-tile detections into their whole images, then suppress the duplicates.

    Parameters
    ----------
    detections : Detections, path, or a list of either
        On tiles named `image__field__x___y`, such as "P0003__1__824___0". Normalised boxes need
        the tiles' sizes: from `images`, `image_size` or the records, or else from the names. With
        `to_crs`, `images` is the folder of whole scenes.
    iou_threshold : float, default 0.1
        A detection is suppressed by a kept one that overlaps it by strictly more than this.
    tile_field : {"scale", "size"}, optional
        Whether a name's second field is a scale to undo (the DOTA devkit) or just the tile's size
        (mmrotate, Ultralytics). By default a whole number of 32 or more is a size.
    tile_pattern : str, optional
        How the tiles are named otherwise, such as "{image}_*_{x}_{y}". `*` is one field to skip,
        and `{x}` and `{y}` are the offset in pixels. `{scale}` is a scale to undo. `{size}`, `{w}`
        and `{h}`, or the far corner `{x2}` and `{y2}`, give the tile's size.
    class_agnostic, across_images, pixel_inclusive : bool, default False
        As for `suppress`.
    score_threshold, class_iou, class_score_threshold, nms_top_k, keep_top_k, background_label
        As for `suppress`.
    mode, method, sigma, eta, backend, **reading
        As for `suppress`.

    Returns
    -------
    Detections
        In the whole images' coordinates, as float64.

    Examples
    --------
    >>> tiles = ["P1__1__0___0", "P1__1__100___0"]
    >>> boxes = [[110, 5, 130, 9], [10, 5, 30, 9]]
    >>> merged = merge(Detections.from_arrays(boxes, scores=[0.6, 0.8], images=tiles))
    >>> merged.images.tolist(), merged.boxes.tolist()
    (['P1'], [[110.0, 5.0, 130.0, 9.0]])
    """
    options = nms_options(
        iou_threshold,
        class_agnostic=class_agnostic,
        across_images=across_images,
        score_threshold=score_threshold,
        class_iou=class_iou,
        class_score_threshold=class_score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        eta=eta,
        background_label=background_label,
        pixel_inclusive=pixel_inclusive,
        mode=mode,
        method=method,
        sigma=sigma,
    )
    from obbtool.workflows.tile_names import tile_naming

    engine, tiles = get_backend(backend), reading_for(options, reading, are_tiles=True)
    naming = tile_naming(tile_field, tile_pattern)
    return _survivors(
        [untile(own, naming, tiles) for own in _tables(detections, options, tiles)], options, engine
    )
