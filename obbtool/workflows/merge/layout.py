"""Where tiles lie in their scenes, and how large they are."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from obbtool.core import progress
from obbtool.core.affine import Affine
from obbtool.core.arrays import Floats, Indices
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, cli_or_python, option, quote, warn
from obbtool.core.images import Size, format_size, int_if_whole
from obbtool.core.names import Name, Names
from obbtool.io.images.sizes import known_sizes
from obbtool.io.options import ReadOptions
from obbtool.workflows.merge.seams import Windows
from obbtool.workflows.tile_names import TileNaming, TilePosition, Tiles

_EDGE_QUANTILE = 0.99
_MAX_SIDE = 1 << 30
_MAX_CENTRE = 1.25
"""No detector puts the centre of a box further out than this multiple of the tile's size."""
_SIZE_ERROR = 0.02
"""The typical error of an estimated size, as a fraction of the size."""


class Layout(NamedTuple):
    """The tiles of a table as columns, with a row for each of its images."""

    scenes: Names
    offsets: Floats
    scales: Floats
    sizes: Floats
    """In the tile's pixels, as the offsets are. NaN if neither the name nor the table gives it."""

    @classmethod
    def of(cls, table: Detections, tiles: Tiles) -> "Layout":
        names, at_origin = table.images.table, TilePosition(0.0, 0.0, None, None)
        scenes, positions = zip(
            *(tiles.get(name) or (name, at_origin) for name in names), strict=True
        )
        if known := table.image_table.sizes:
            positions = tuple(
                position._replace(size=position.size or known.get(name))
                for name, position in zip(names, positions, strict=True)
            )
        distinct: dict[TilePosition, int] = {}
        codes = [distinct.setdefault(position, len(distinct)) for position in positions]
        rows = [(x, y, scale or 1, *(size or (np.nan, np.nan))) for x, y, scale, size in distinct]
        columns = np.array(rows, np.float64)[codes]
        return cls(Names.from_values(scenes), columns[:, :2], columns[:, 2], columns[:, 3:])

    def to_scenes(self) -> Affine:
        """The transform of each tile: add its offset, and then undo its scale."""
        divisor = self.scales if np.ptp(self.scales) else float(self.scales[0])
        dx, dy = self.offsets.T
        return Affine(dx=dx, dy=dy, x_divisor=divisor, y_divisor=divisor)

    def windows(self, bounds: Floats, tiles: Indices) -> Windows:
        """The tiles in their scenes. Box k has the hbox `bounds[k]` there, and is in `tiles[k]`."""
        # A grid is the tiles of one scene at one scale. No other scene affects its estimate.
        grids = self.scenes.subdivide(np.unique(self.scales, return_inverse=True)[1])
        grids, sizes = np.unique(grids, return_inverse=True)[1], self.sizes.copy()
        if (is_unknown := np.isnan(sizes[:, 0])).any():
            for axis, offsets in enumerate(self.offsets.T):
                near, far = bounds.T[axis::2] * self.scales[tiles] - offsets[tiles]
                sides = _estimate_sides(near, far, grids[tiles], grids.max() + 1)
                sizes[is_unknown, axis] = sides[grids[is_unknown]]
        errors = _SIZE_ERROR * sizes.max(axis=1) * is_unknown
        return Windows(
            self.scenes.codes,
            np.hstack([self.offsets, self.offsets + sizes]) / self.scales[:, None],
            1 / self.scales,
            errors / self.scales,
            _count_steps(self.offsets, sizes, grids, errors),
        )


def _estimate_sides(near: Floats, far: Floats, grids: Indices, grid_count: int) -> Indices:
    """Estimate each grid's tile size along one axis. Box k spans `near[k]` to `far[k]` in its tile.

    That is how far the boxes reach, less how far this detector extends boxes beyond the near edge.
    A box's centre is always inside its tile.
    """
    counts = np.bincount(grids, minlength=grid_count)
    ends = np.cumsum(counts)

    def quantiles(values: Floats, fraction: float) -> Indices:
        """For each grid, in whole pixels and at least 0."""
        keys = grids * _MAX_SIDE + np.rint(values.clip(0, _MAX_SIDE - 1)).astype(np.int64)
        keys.sort()
        return np.asarray(keys[ends - 1 - ((counts - 1) * (1 - fraction)).astype(int)] % _MAX_SIDE)

    reach = quantiles(far, _EDGE_QUANTILE) - quantiles(-near, _EDGE_QUANTILE)
    return np.asarray(np.maximum(reach, quantiles((near + far) / 2, 1)))


def _count_steps(offsets: Floats, sizes: Floats, grids: Indices, errors: Floats) -> tuple[int, int]:
    """Count the rows and columns of tiles that end where the next begins, and that overlap it.

    The last one is not counted if it overlaps, because it is moved back to end with the scene.
    """
    adjacent = overlapping = 0
    for starts, sides in zip(offsets.T, sizes.T, strict=True):
        order = np.lexsort((starts, sides, grids))
        is_same_grid = (np.diff(grids[order]) == 0) & (np.diff(sides[order]) == 0)
        steps = np.diff(starts[order])
        has_next = np.flatnonzero(is_same_grid & (steps > 0))
        rows = order[has_next]
        overlaps = sides[rows] - steps[has_next]
        is_last = np.diff(np.cumsum(~is_same_grid)[has_next], append=-1) != 0
        adjacent += int(np.sum(abs(overlaps) <= errors[rows]))
        overlapping += int(np.sum((overlaps > errors[rows]) & ~is_last))
    return adjacent, overlapping


def find_full_tiles(tiles: Tiles, naming: TileNaming) -> Collection[Name]:
    """The tiles whose names alone prove their size."""
    if not {"w", "x2"}.isdisjoint(naming.fields):
        return tiles.keys()
    # If tiles of one size start beyond 0 on both axes, their scene is larger than they are.
    grids = {name: (scene, scale, size) for name, (scene, (_, _, scale, size)) in tiles.items()}
    wide = {grids[name] for name, (_, position) in tiles.items() if position.x}
    tall = {grids[name] for name, (_, position) in tiles.items() if position.y}
    return {name for name, grid in grids.items() if grid in wide and grid in tall}


def add_sizes_from_names(
    detections: Detections, tiles: Tiles, full_tiles: Collection[Name], options: ReadOptions
) -> Detections:
    """Give each tile of unknown size the size in its name, if the tile certainly has that size.

    The size in a name is usually the one that was asked for. The tile of a smaller scene has that
    size only if it was padded, as in mmrotate but not in Ultralytics.
    """
    scene_sizes = known_sizes({scene for scene, _ in tiles.values()}, options)
    known = detections.image_table
    padded: dict[Name, Size] = {}
    unpadded: dict[Name, Size | None] = {}
    for name in detections.images.used():
        scene, (x, y, scale, size) = tiles[name]
        if name in known.sizes or not size:
            continue
        padded[name] = size
        if scene_size := scene_sizes.get(scene):
            width, height = (round(side * (scale or 1)) for side in scene_size)
            if x >= width or y >= height:
                raise ObbError(
                    f"the tile {quote(name)} lies outside the image from which it was cut. Check "
                    f"{option('images')}."
                )
            unpadded[name] = min(size[0], width - x), min(size[1], height - y)
        else:
            unpadded[name] = size if name in full_tiles else None
    if padded != unpadded:
        raise _uncertain_size_error(detections, padded, unpadded, options)
    return replace(detections, image_table=known.replace(sizes={**known.sizes, **padded}))


def _uncertain_size_error(
    detections: Detections,
    padded: Mapping[Name, Size],
    unpadded: Mapping[Name, Size | None],
    options: ReadOptions,
) -> ObbError:
    """An image size is suggested only if it would be right for every tile."""
    name = next(name for name in padded if padded[name] != unpadded[name])
    remedies = [f"Pass {option('images')} with the folder of the tiles."]
    if options.to_crs:
        remedies = [
            cli_or_python(
                command_line="Take the sizes from the tiles' image files: run `obbtool convert "
                "DETS --images TILES`, and pipe its output into this command, with - as DETS.",
                python="Take the sizes from the tiles' image files: give this function the "
                "result of `obbtool.read(detections, images=tiles)`.",
            )
        ]
    for condition, sizes in ("were padded", padded), ("were not padded", unpadded):
        if (size := sizes[name]) and set(sizes.values()) == {size}:
            value = tuple(map(int_if_whole, size))
            remedies.append(f"Or, if the tiles {condition}, pass {option('image_size', value)}.")
    return ObbError(
        f"{detections.origins.locate(detections.images.first_row(name))}: these boxes are "
        f"normalised, but the size of the tile {quote(name)} is not certain. The tile of a small "
        f"image is smaller than its name says, unless it was padded. {' '.join(remedies)}"
    )


def warn_of_wrong_tile_size(detections: Detections, tiles: Tiles) -> None:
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
                f"the image size given for a tile is {format_size(given)}, but the tile's name "
                f"says {format_size(named)}. If the boxes are normalised, they may have been "
                "scaled by the wrong size. To use the true sizes, leave out "
                f"{option('image_size')}, and pass {option('images')} with the folder of tiles."
            )
            return


def note_padded_tiles(detections: Detections, tiles: Tiles, options: ReadOptions) -> None:
    if not (options.image_size and options.images) or detections.image_table.files:
        return
    width, height = options.image_size
    scene_sizes = known_sizes({scene for scene, _ in tiles.values()}, options)
    for name, (scene, (x, y, scale, size)) in tiles.items():
        scene_width, scene_height = scene_sizes[scene]
        if size and not scale and (x + width > scene_width or y + height > scene_height):
            progress.note(
                f"With the given image size, tiles such as {quote(name)} extend beyond their "
                f"images, so they are taken to be padded. If they are not, leave out "
                f"{option('image_size')}."
            )
            return


def check_tile_size(detections: Detections, tiles: Tiles, size: Size) -> None:
    """Refuse a given size that is far too small, since no seam would be found."""
    bounds = detections.geometry.bounds()
    centres = (bounds[:, :2] + bounds[:, 2:]) / 2
    has_size = [name in tiles and tiles[name][1].size == size for name in detections.images.table]
    is_outside = (centres > np.multiply(size, _MAX_CENTRE)).any(axis=1)
    if (is_outside := is_outside & np.array(has_size)[detections.images.codes]).any():
        row = int(is_outside.argmax())
        raise ObbError(
            f"{detections.origins.locate(row)}: the centre of this box is at {centres[row, 0]:g}, "
            f"{centres[row, 1]:g}, far outside a tile of {format_size(size)}. Correct "
            f"{option('tile_size')}, or leave it out to estimate the size."
        )
