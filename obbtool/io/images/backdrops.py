"""Which picture lies behind each image's boxes, and where in it they are."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from obbtool.core.arrays import Floats, Indices
from obbtool.core.detections import Detections
from obbtool.core.errors import listed, option, warn
from obbtool.core.images import Size
from obbtool.core.names import NAMELESS, Name, Names
from obbtool.core.spaces import spaces_in
from obbtool.core.units import Unit
from obbtool.io.images.outlines import Outlines
from obbtool.io.images.sizes import warn_of_other_sizes
from obbtool.io.maps import rasters
from obbtool.io.maps.maps import pictures_in
from obbtool.io.maps.systems import moved
from obbtool.ops.ordering import split_by_code

_ENOUGH_BOXES, _ENOUGH_IMAGES, _A_CORNER = 40, 3, 0.7


class Backdrop(NamedTuple):
    name: Name
    rows: Indices
    """The boxes on it."""
    size: Size | None
    path: Path | None


def on_backdrops(
    outlines: Outlines, images: Names, table: Detections
) -> tuple[Outlines, list[Backdrop]]:
    """The outlines in their pictures' pixels, or else with y downward; and each image's backdrop.

    `table` says what the coordinates are, and where the pictures are. Its rows are the first.
    """
    known, pictures, spaces = table.image_table, pictures_in(table), spaces_in(table)
    is_a_map = any(space.is_on_a_map for space in spaces)
    in_degrees = any(space.unit is Unit.DEGREES for space in spaces)
    is_3d, is_normalised = table.geometry.is_3d, table.unit.is_normalised
    points, backdrops = outlines.points.copy(), []
    for name, rows in zip(
        images.table, split_by_code(images.codes, len(images.table)), strict=True
    ):
        at, size, path = outlines.positions(rows), known.sizes.get(name), pictures.get(name)
        if is_a_map and path and (place := rasters.georeference(path)):
            crs = known.crs.get(name)
            there = moved(points[at], crs, place.crs) if crs and place.crs else points[at]
            points[at], size = place.to_pixels().move(there), place.size
        elif is_a_map or is_3d:
            points[at], size, path = _seen_from_above(points[at], in_degrees), None, None
        elif size and is_normalised:
            points[at] *= size
        else:
            points[at] *= known.to_picture(name)
        backdrops.append(Backdrop(name, rows, size, path))

    placed = Outlines(np.nan_to_num(points).clip(-1e100, 1e100), outlines.starts)
    if known.folder and not is_3d:
        _warn_of_missing(backdrops, known.folder, is_a_map)
        warn_of_other_sizes(known)
        if not is_a_map:
            _warn_of_misfits(placed.bounds()[: len(table)], backdrops)
    return placed, backdrops


def _seen_from_above(points: Floats, in_degrees: bool) -> Floats:
    """With north at the top, and a degree of longitude at its true length."""
    across = np.cos(np.radians(points[:, 1].mean())) if in_degrees and len(points) else 1.0
    return np.asarray(points * (across, -1))


def _warn_of_missing(backdrops: list[Backdrop], folder: str, is_a_map: bool) -> None:
    names = [own.name for own in backdrops if len(own.rows) and not own.path]
    if names == [NAMELESS]:
        warn("these boxes are on no one image, so they are drawn without the pictures.")
    elif names:
        what = "georeferenced picture" if is_a_map else "image file"
        warn(f"{folder} has no {what} for {listed(names, 3)}.")


def _warn_of_misfits(bounds: Floats, backdrops: list[Backdrop]) -> None:
    """Most labels state no size, so only where the boxes lie can show that a picture is resized."""
    centres = {
        own.name: (bounds[rows, :2] + bounds[rows, 2:]) / 2 / own.size
        for own in backdrops
        if own.path and own.size and len(rows := own.rows[own.rows < len(bounds)])
    }
    remedy = (
        f"If the pictures were resized, give the originals, or pass {option('image_size')} with "
        "the size that the boxes were made for."
    )
    if names := [name for name, own in centres.items() if (own > 1).any(axis=1).mean() > 0.2]:
        warn(f"many boxes lie beyond the pictures of {listed(names, 3)}. {remedy}")
    elif len(centres) >= _ENOUGH_IMAGES:
        every = np.concatenate(list(centres.values()))
        if len(every) >= _ENOUGH_BOXES and every.max() < _A_CORNER:
            warn(f"every box lies in the top left {every.max():.0%} of its picture. {remedy}")
