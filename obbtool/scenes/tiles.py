"""From detections on tiles back to detections on whole images."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from obbtool import progress
from obbtool.arrays import Floats, Indices
from obbtool.boxes.kinds import check_boxes, kind_of
from obbtool.detections import Detections, as_tables
from obbtool.errors import ObbError, counted, listed, one_of, quoted
from obbtool.names import Name, Names
from obbtool.ops.suppression.nms import suppress

TILE_FIELDS = ("scale", "size")
SMALLEST_SIZE = 32
"""A whole second field from here up is a tile's size; nobody enlarges an image that much."""

_NUMBER = r"\d{1,12}(?:\.\d{1,20})?"
_TILE_NAME = re.compile(
    rf"(.+)__({_NUMBER})__(-?{_NUMBER})___(-?{_NUMBER})(?:\.[A-Za-z]\w*)?", re.ASCII
)


class Tile(NamedTuple):
    """The parts of a name `image__field__x___y`."""

    image: str
    field: float
    x: float
    y: float


def parse_tile(name: Name) -> Tile | None:
    """The tile that has this name, if it is one.

    >>> parse_tile("P0003__0.5__824___0.png")
    Tile(image='P0003', field=0.5, x=824.0, y=0.0)
    """
    found = _TILE_NAME.fullmatch(name) if isinstance(name, str) else None
    return Tile(found[1], *map(float, found.groups()[1:])) if found else None


def merge(
    detections: Detections | Sequence[Detections],
    iou_threshold: float = 0.1,
    *,
    tile_field: str | None = None,
    **rules: Any,
) -> Detections:
    """Move boxes from tiles named `image__field__x___y` into their images, then `suppress`.

    `tile_field` says whether the second field is a "scale" to undo or just the tile's "size". By
    default a whole number of 32 or more is a size. The other keywords are those of `suppress`.

    >>> tiles = ["P1__1__0___0", "P1__1__100___0"]
    >>> boxes = [[110, 5, 130, 9], [10, 5, 30, 9]]
    >>> merged = merge(Detections.from_arrays(boxes, scores=[0.6, 0.8], images=tiles))
    >>> merged.images.tolist(), merged.boxes.tolist()
    (['P1'], [[110.0, 5.0, 130.0, 9.0]])
    """
    placed = [untile(table, tile_field) for table in as_tables(detections)]
    return suppress(placed, iou_threshold, **rules)


def untile(detections: Detections, tile_field: str | None) -> Detections:
    """The same detections in their images' coordinates, as float64."""
    if tile_field is not None:
        one_of("tile field", tile_field, TILE_FIELDS)
    if not len(detections):
        return detections
    tiles = _tiles_of(detections)
    fields, xs, ys = np.array([tile[1:] for tile in tiles]).T
    if tile_field is None:
        is_size = (fields >= SMALLEST_SIZE) & (fields % 1 == 0)
    else:
        is_size = np.full(len(tiles), tile_field == "size")
    offsets, scales = np.column_stack([xs, ys]), np.where(is_size, 1.0, fields)

    def place(rows: Indices, boxes: Floats) -> Floats:
        tile, placed = detections.images.codes[rows], boxes.astype(np.float64)
        if kind_of(boxes.shape[1]) == "rbox":
            placed[:, :2] += offsets[tile]
            placed[:, :4] /= scales[tile, None]
        else:
            placed += np.tile(offsets, boxes.shape[1] // 2)[tile]
            placed /= scales[tile, None]
        check_boxes(placed, detections.origins[rows].locate)
        return placed

    images = Names.of([tile.image for tile in tiles])
    readings = [
        f"a {meaning} ({listed(sorted(map(_plain, set(values.tolist()))))})"
        for meaning, values in (("scale", fields[~is_size]), ("size", fields[is_size]))
        if len(values)
    ]
    progress.note(
        f"Placed {counted(len(tiles), 'tile')} in {counted(len(images.table), 'image')}, taking "
        f"the second field of their names as {' or '.join(readings)}."
    )
    return replace(
        detections,
        geometry=detections.geometry.transformed(place),
        images=images[detections.images.codes],
    )


def _tiles_of(detections: Detections) -> list[Tile]:
    """A tile for each name in the image table."""
    tiles, used = [], set(detections.images.used())
    for name in detections.images.table:
        tile = parse_tile(name)
        if tile and tile.field > 0:
            tiles.append(tile)
        elif name not in used:  # An empty file beside the tiles: no box needs placing.
            tiles.append(Tile(str(name), 1, 0, 0))
        else:
            place = detections.origins.locate(detections.images.first_row(name))
            fault = "this box names no image" if name is None else f"{quoted(name)} is not a tile"
            raise ObbError(
                f"{place}: {fault}. Tiles are named image__scale__x___y, as in "
                "'P0003__1__824___0'. For whole images, use `obbtool nms`."
            )
    return tiles


def _plain(number: float) -> float:
    return int(number) if number.is_integer() else number
