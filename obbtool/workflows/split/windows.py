"""Lay tiles over a scene as mmrotate and Ultralytics do, and find the objects in each tile."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from obbtool.backends import get_backend
from obbtool.core.affine import Affine
from obbtool.core.arguments import as_count, as_positive
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, QUAD, RBOX, Boxes
from obbtool.core.detections import Detections, drop_image_keys
from obbtool.core.errors import ObbError, OptionError, option, option_name
from obbtool.core.images import IMAGE_KEYS, ImageTable
from obbtool.core.names import Names
from obbtool.ops.measures import IOF, at_least
from obbtool.ops.pairs import CodedBoxes, pairs_within
from obbtool.workflows.tile_names import SMALLEST_SIZE

_MIN_FRACTION_INSIDE, _TIE_MARGIN = 0.6, 0.01
_MAX_TILES = 10**6
_TRUNCATED = 2
"""DOTA's difficulty for an object that a tile's edge truncates."""
_TOLERANCE = 1e-6
"""In pixels. A corner this far outside a tile is a rounding error, as from map coordinates."""


class Window(NamedTuple):
    """A square on a scene. `width` and `height` are those of its part inside the scene."""

    size: int
    x: int
    y: int
    width: int
    height: int

    def tile_name(self, scene: str) -> str:
        return f"{scene}__{self.size}__{self.x}___{self.y}"


class Grid(NamedTuple):
    """For each scale, the size of the tiles and the step from one to the next."""

    steps: Sequence[tuple[int, int]]

    @classmethod
    def of(cls, size: int, gap: int, scales: Sequence[float]) -> "Grid":
        """Check the options of `split`. A scale of 2 halves the size and the gap."""
        size, gap, steps = as_count(size, "size", SMALLEST_SIZE), as_count(gap, "gap"), {}
        for scale in (as_positive(scale, "scales") for scale in scales):
            side, overlap = int(size / scale), int(gap / scale)
            if overlap >= side:
                raise OptionError(
                    f"{option('gap', gap)} is too large for {option('size', size)}, because "
                    "neighbouring tiles would overlap completely. Make the gap smaller than the "
                    "size."
                )
            if side < SMALLEST_SIZE:
                raise OptionError(
                    f"at the scale {scale:g}, a tile is {side} pixels wide. The width is part of "
                    "the tile's name, and `merge` would mistake such a small number for a scale. "
                    f"Use tiles of at least {SMALLEST_SIZE} pixels."
                )
            steps[side] = side - overlap
        if not steps:
            raise OptionError(f"{option_name('scales')} is empty. Give at least one, such as 1.")
        return cls(list(steps.items()))

    def windows(self, width: int, height: int) -> list[Window]:
        """The windows on a scene of this size.

        A window is kept if more than 60% of it lies inside the scene. If none does, those with the
        largest overlap are kept.

        >>> [window[:3] for window in Grid.of(1024, 200, [1]).windows(1900, 700)]
        [(1024, 0, 0), (1024, 824, 0), (1024, 876, 0)]
        """
        count = sum((width // step + 1) * (height // step + 1) for _, step in self.steps)
        if count > _MAX_TILES:
            raise ObbError(
                f"an image of {width:,} x {height:,} pixels would have more than {_MAX_TILES:,} "
                "tiles. Make the tile size larger, or the gap smaller."
            )
        windows = [
            Window(size, x, y, min(size, width), min(size, height))
            for size, step in self.steps
            for x in _starts(width, size, step)
            for y in _starts(height, size, step)
        ]
        fractions = [window.width * window.height / window.size**2 for window in windows]
        best = max(fractions)
        minimum = _MIN_FRACTION_INSIDE if best > _MIN_FRACTION_INSIDE else best - _TIE_MARGIN
        return [w for w, fraction in zip(windows, fractions, strict=True) if fraction > minimum]


def _starts(length: int, size: int, step: int) -> list[int]:
    """Where the windows start along one axis. The last one ends at the scene's edge."""
    last = max(length - size, 0)
    return [*range(0, last, step), last]


class Tile(NamedTuple):
    name: str
    scene: int
    """The code of its image in the table of labels."""
    window: Window


class TileContents(NamedTuple):
    """Tile `tiles[k]` holds object `objects[k]`, which is truncated unless `is_whole[k]`."""

    objects: Indices
    tiles: Indices
    is_whole: Mask


def find_contents(labels: Detections, tiles: Sequence[Tile], min_visible: float) -> TileContents:
    """Pair each tile with the objects that have at least `min_visible` of their area inside it."""
    hboxes, scenes = tile_hboxes(tiles), np.array([tile.scene for tile in tiles], np.int64)
    objects, tile_rows, _ = pairs_within(
        CodedBoxes(labels.shapes.astype(np.float64), labels.images.codes),
        CodedBoxes(Boxes(hboxes, HBOX), scenes),
        IOF,
        at_least(min_visible, np.float64),
        get_backend("cpu"),
    )
    is_whole = is_inside(labels.geometry.bounds()[objects], hboxes[tile_rows])
    return TileContents(objects, tile_rows, is_whole)


def tile_hboxes(tiles: Sequence[Tile]) -> Floats:
    """Each tile as an hbox in its scene."""
    windows = np.array([tile.window for tile in tiles], np.float64).reshape(-1, 5)
    return np.hstack([windows[:, 1:3], windows[:, 1:3] + windows[:, 3:]])


def is_inside(inner: Floats, outer: Floats) -> Mask:
    """Whether each hbox of `inner` lies inside the hbox in the same row of `outer`."""
    margins = np.hstack([inner[:, :2] - outer[:, :2], outer[:, 2:] - inner[:, 2:]])
    return np.asarray((margins >= -_TOLERANCE).all(axis=1))


def move_into_tiles(
    labels: Detections, tiles: Sequence[Tile], contents: TileContents, is_padded: bool
) -> Detections:
    """A row for each object in each tile, in the tile's coordinates. Nothing is clipped."""
    table = drop_image_keys(labels[contents.objects], IMAGE_KEYS)
    left, top = tile_hboxes(tiles).T[:2]
    sizes = [(w.size, w.size) if is_padded else (w.width, w.height) for _, _, w in tiles]
    names = tuple(tile.name for tile in tiles)
    return replace(
        table,
        geometry=table.geometry.transform(Affine(dx=-left, dy=-top).take(contents.tiles)),
        images=Names(contents.tiles, names),
        image_table=ImageTable(sizes=dict(zip(names, sizes, strict=True))),
        format_columns={},
    )


def mark_truncated(table: Detections, is_whole: Mask) -> Detections:
    """Give each truncated object the difficulty 2, as DOTA does."""
    levels = table.difficult.astype(object) if table.difficulty is None else table.difficulty.copy()
    levels[~is_whole] = _TRUNCATED
    return replace(table, difficulty=levels)


def shrink_truncated(table: Detections, is_whole: Mask, tile_sizes: Floats) -> Detections:
    """Shrink each truncated object to a rectangle inside its tile. Drop it if no area is left."""
    whole, truncated = np.flatnonzero(is_whole), np.flatnonzero(~is_whole)
    rboxes = table.geometry[truncated].measure(Boxes.rectangles)
    for axis, sign in (0, 1), (0, -1), (1, 1), (1, -1):
        limits = tile_sizes[truncated, axis] if sign > 0 else np.zeros(len(truncated))
        rboxes = _shrink_to_edge(rboxes, axis, sign, limits)
    corners = RBOX.corners(rboxes).clip(0, np.tile(tile_sizes[truncated], 4))
    parts = [(whole[rows], boxes) for rows, boxes in table.geometry[whole].by_kind()]
    geometry = BoxColumn.from_parts([*parts, (truncated, Boxes(corners, QUAD))])
    is_kept = is_whole.copy()
    is_kept[truncated] = rboxes[:, 2:4].min(axis=1) > _TOLERANCE
    return replace(table, geometry=geometry)[is_kept]


@np.errstate(all="ignore")
def _shrink_to_edge(rboxes: Floats, axis: int, sign: int, limits: Floats) -> Floats:
    """Shrink rboxes, keeping their angles, until `sign` * x (or y) is at most `limits` everywhere.

    The corner that is furthest from the edge stays in place, and its two sides become shorter.
    """
    cos, sin, sides = np.cos(rboxes[:, 4]), np.sin(rboxes[:, 4]), rboxes[:, 2:4]
    # The unit vectors along the two sides, both pointing towards the edge.
    axes = np.stack([np.column_stack([cos, sin]), np.column_stack([-sin, cos])], axis=1)
    axes *= np.where(axes[:, :, axis] * sign < 0, -1, 1)[:, :, None]
    towards_edge = axes[:, :, axis] * sign
    corner = rboxes[:, :2] - (axes * sides[:, :, None]).sum(1) / 2
    distance = np.maximum(limits - sign * corner[:, axis], 0)[:, None]
    # Each side may cover half of the distance to the edge, or all that the other does not need.
    needed = towards_edge * sides
    allowed = np.maximum(distance / 2, distance - needed[:, ::-1])
    sides = np.where(needed > allowed, allowed / towards_edge, sides)
    return np.column_stack([corner + (axes * sides[:, :, None]).sum(1) / 2, sides, rboxes[:, 4]])
