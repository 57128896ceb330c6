"""Where a scene's tiles lie, as mmrotate's and Ultralytics' splitters have them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from obbtool.backends import get_backend
from obbtool.core.affine import Affine
from obbtool.core.arguments import as_count, as_positive
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, QUAD, RBOX, Boxes
from obbtool.core.detections import Detections, without_image_keys
from obbtool.core.errors import ObbError, option
from obbtool.core.images import IMAGE_KEYS, ImageTable
from obbtool.core.names import Names
from obbtool.ops.measures import IOF, at_least
from obbtool.ops.pairs import CodedBoxes, pairs_within
from obbtool.workflows.tile_names import SMALLEST_SIZE

# JOINED from workflows.split.windows: Where a scene's tiles lie, as mmrotate's and Ultralytics'
# splitters have them.


_LEAST_COVER, _NEARLY_AS_GOOD = 0.6, 0.01
_MAX_TILES = 10**6


class Window(NamedTuple):
    size: int
    x: int
    y: int
    width: int
    height: int
    """The part of its size that lies on the scene."""

    def name_in(self, scene: str) -> str:
        return f"{scene}__{self.size}__{self.x}___{self.y}"


class Grid(NamedTuple):
    steps: Sequence[tuple[int, int]]
    """For each scale, the tiles' size and the distance between them."""

    @classmethod
    def of(cls, size: int, gap: int, scales: Sequence[float]) -> "Grid":
        """A scale of 2 halves the size and the gap. Nothing is resized."""
        size, gap, steps = as_count(size, "size", SMALLEST_SIZE), as_count(gap, "gap"), {}
        for scale in (as_positive(own, "scales") for own in scales):
            side, overlap = int(size / scale), int(gap / scale)
            if overlap >= side:
                raise ObbError(
                    f"{option('gap', gap)} leaves no step between tiles of {option('size', size)}. "
                    "Make the gap smaller than the size."
                )
            if side < SMALLEST_SIZE:
                raise ObbError(
                    f"at the scale {scale:g} a tile has {side} pixels, which its name would give "
                    f"as a scale. Keep it at {SMALLEST_SIZE} or more."
                )
            steps[side] = side - overlap
        if not steps:
            raise ObbError("scales is empty. Give at least one, such as 1.")
        return cls(list(steps.items()))

    def windows(self, width: int, height: int) -> list[Window]:
        """Those that are mostly on the scene or, if none is, the fullest.

        >>> [own[:3] for own in Grid.of(1024, 200, [1]).windows(1900, 700)]
        [(1024, 0, 0), (1024, 824, 0), (1024, 876, 0)]
        """
        count = sum((width // step + 1) * (height // step + 1) for _, step in self.steps)
        if count > _MAX_TILES:
            raise ObbError(
                f"a scene of {width:,} x {height:,} would have more than {_MAX_TILES:,} tiles. "
                "Make the size larger, or the gap smaller."
            )
        every = [
            Window(size, x, y, min(size, width), min(size, height))
            for size, step in self.steps
            for x in _starts(width, size, step)
            for y in _starts(height, size, step)
        ]
        covers = [own.width * own.height / own.size**2 for own in every]
        best = max(covers)
        least = _LEAST_COVER if best > _LEAST_COVER else best - _NEARLY_AS_GOOD
        return [own for own, cover in zip(every, covers, strict=True) if cover > least]


def _starts(length: int, size: int, step: int) -> list[int]:
    last = max(length - size, 0)
    return [*range(0, last, step), last]


# JOINED from workflows.split.cutting: Which objects each tile keeps, and their shapes in it.


TRUNCATED = 2
"""DOTA's difficulty for an object that a tile's edge has cut."""
_SLACK = 1e-6
"""In pixels. A corner this far out has only been rounded, as on the way from a map."""


class Tile(NamedTuple):
    name: str
    scene: int
    """Its image's code in the table of labels."""
    window: Window


class Cut(NamedTuple):
    """Object `objects[k]` is kept by tile `tiles[k]`."""

    objects: Indices
    tiles: Indices
    is_whole: Flags


def extents_of(tiles: Sequence[Tile]) -> Floats:
    """Each tile as an hbox in its scene."""
    windows = np.array([own.window for own in tiles], np.float64).reshape(-1, 5)
    return np.hstack([windows[:, 1:3], windows[:, 1:3] + windows[:, 3:]])


def cut(labels: Detections, tiles: Sequence[Tile], min_visible: float) -> Cut:
    extents, scenes = extents_of(tiles), np.array([own.scene for own in tiles], np.int64)
    objects, places, _ = pairs_within(
        CodedBoxes(labels.shapes.astype(np.float64), labels.images.codes),
        CodedBoxes(Boxes(extents, HBOX), scenes),
        IOF,
        at_least(min_visible, np.float64),
        get_backend("cpu"),
    )
    return Cut(objects, places, are_within(labels.geometry.bounds()[objects], extents[places]))


def are_within(bounds: Floats, extents: Floats) -> Flags:
    margins = np.hstack([bounds[:, :2] - extents[:, :2], extents[:, 2:] - bounds[:, 2:]])
    return np.asarray((margins >= -_SLACK).all(axis=1))


def in_tiles(labels: Detections, tiles: Sequence[Tile], kept: Cut, is_padded: bool) -> Detections:
    """The kept objects with their true corners, in their tiles' coordinates."""
    table, (left, top) = (
        without_image_keys(labels[kept.objects], IMAGE_KEYS),
        extents_of(tiles).T[:2],
    )
    sizes = [(own.size,) * 2 if is_padded else own[3:] for _, _, own in tiles]
    names = tuple(own.name for own in tiles)
    return replace(
        table,
        geometry=table.geometry.transformed(Affine(dx=-left, dy=-top).take(kept.tiles)),
        images=Names(kept.tiles, names),
        image_table=ImageTable(sizes=dict(zip(names, sizes, strict=True))),
        stated={},
    )


def marked(table: Detections, is_whole: Flags) -> Detections:
    levels = table.difficult.astype(object) if table.difficulty is None else table.difficulty.copy()
    levels[~is_whole] = TRUNCATED
    return replace(table, difficulty=levels)


def trimmed(table: Detections, is_whole: Flags, sizes: Floats) -> Detections:
    """Make each cut object a rectangle within its tile. One that leaves none is dropped."""
    whole, cut_rows = np.flatnonzero(is_whole), np.flatnonzero(~is_whole)
    rboxes = table.geometry[cut_rows].measure(Boxes.rectangles)
    for axis, sign in (0, 1), (0, -1), (1, 1), (1, -1):
        limits = sizes[cut_rows, axis] if sign > 0 else np.zeros(len(cut_rows))
        rboxes = _behind_an_edge(rboxes, axis, sign, limits)
    corners = RBOX.corners(rboxes).clip(0, np.tile(sizes[cut_rows], 4))
    parts = [(whole[rows], boxes) for rows, boxes in table.geometry[whole].by_kind()]
    shapes = BoxColumn.of_parts([*parts, (cut_rows, Boxes(corners, QUAD))])
    is_solid = is_whole.copy()
    is_solid[cut_rows] = rboxes[:, 2:4].min(axis=1) > _SLACK
    return replace(table, geometry=shapes)[is_solid]


@np.errstate(all="ignore")
def _behind_an_edge(rboxes: Floats, axis: int, sign: int, limits: Floats) -> Floats:
    """The largest part of each rectangle, at its angle, in which `sign` * x or y is within a limit.

    The corner furthest from the edge stays, and the two sides that leave it share the room.
    """
    cos, sin, sides = np.cos(rboxes[:, 4]), np.sin(rboxes[:, 4]), rboxes[:, 2:4]
    axes = np.stack([np.column_stack([cos, sin]), np.column_stack([-sin, cos])], axis=1)
    axes *= np.where(axes[:, :, axis] * sign < 0, -1, 1)[:, :, None]
    slopes, corner = axes[:, :, axis] * sign, rboxes[:, :2] - (axes * sides[:, :, None]).sum(1) / 2
    room = np.maximum(limits - sign * corner[:, axis], 0)[:, None]
    # Each side gets half of the room, or all that the other has no use for.
    shares = np.maximum(room / 2, room - (slopes * sides)[:, ::-1])
    sides = np.where(slopes * sides > shares, shares / slopes, sides)
    return np.column_stack([corner + (axes * sides[:, :, None]).sum(1) / 2, sides, rboxes[:, 4]])
