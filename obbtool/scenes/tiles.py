"""Tiles, whose names say where in an image they were cut: `image__field__x___y`."""

from dataclasses import replace
from functools import cache

from obbtool import progress
from obbtool.boxes.affine import Affine
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, listed, one_of, quoted, worded
from obbtool.image_names import TILE_NAME
from obbtool.image_table import Placement
from obbtool.names import Name
from obbtool.scenes.placement import in_scenes

TILE_FIELDS = ("scale", "size")
SMALLEST_SIZE = 32
"""A whole second field from here up is a tile's size; nobody enlarges an image that much."""


def untile(detections: Detections, tile_field: str | None) -> Detections:
    """The same detections in their images' coordinates, as float64."""
    if tile_field is not None:
        one_of("tile field", tile_field, TILE_FIELDS)
    if not len(detections):
        return detections
    known = detections.image_table.replace(placements=_placements(detections, tile_field))
    return in_scenes(replace(detections, image_table=known))


def _placements(detections: Detections, tile_field: str | None) -> dict[Name, Placement]:
    fields: dict[str, set[float]] = {meaning: set() for meaning in TILE_FIELDS}

    @cache
    def to_scene(field: str, x: str, y: str) -> Affine | None:
        number = float(field)
        is_size = number >= SMALLEST_SIZE and number.is_integer()
        fields[meaning := tile_field or ("size" if is_size else "scale")].add(number)
        scale = number if meaning == "scale" else 1
        return (
            Affine(dx=float(x), dy=float(y), x_divisor=scale, y_divisor=scale) if number else None
        )

    placements: dict[Name, Placement] = {}
    used = set(detections.images.used())
    for name in detections.images.table:
        parts = TILE_NAME.fullmatch(name) if isinstance(name, str) else None
        if parts and (affine := to_scene(parts[2], parts[3], parts[4])):
            placements[name] = Placement(parts[1], affine)
        elif name in used:  # An empty file beside the tiles has no box to place.
            raise _not_a_tile(detections, name)

    scenes = {placement.scene for placement in placements.values()}
    readings = [
        f"a {meaning} ({listed(int(n) if n.is_integer() else n for n in sorted(numbers))})"
        for meaning, numbers in fields.items()
        if numbers
    ]
    progress.note(
        f"Placed {counted(len(placements), 'tile')} in {counted(len(scenes), 'image')}, taking "
        f"the second field of their names as {' or '.join(readings)}."
    )
    return placements


def _not_a_tile(detections: Detections, name: Name) -> ObbError:
    fault = "this box names no image" if name is None else f"{quoted(name)} is not a tile"
    instead = worded(command_line="obbtool nms", python="obbtool.suppress")
    return ObbError(
        f"{detections.origins.locate(detections.images.first_row(name))}: {fault}. Tiles are named "
        f"image__scale__x___y, as in 'P0003__1__824___0'. For whole images, use `{instead}`."
    )
