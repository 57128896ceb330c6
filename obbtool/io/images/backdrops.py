"""Which picture lies behind each image's boxes, and where in it they are."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from obbtool.core.arrays import Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.coordinates import spaces_in
from obbtool.core.detections import Detections
from obbtool.core.errors import listed, option, warn
from obbtool.core.images import Size
from obbtool.core.names import NAMELESS, Name, Names
from obbtool.core.units import Unit
from obbtool.io.images.sizes import warn_of_other_sizes
from obbtool.io.maps import rasters
from obbtool.io.maps.placing import pictures_in
from obbtool.io.maps.systems import moved
from obbtool.ops.ordering import places_in_runs, split_by_code

# JOINED from io.images.outlines: Boxes as the points to draw, however many corners each has.


class Outlines(NamedTuple):
    """Box i has the corners `points[starts[i]:starts[i + 1]]`."""

    points: Floats
    starts: Indices

    @classmethod
    def of(cls, columns: Sequence[BoxColumn]) -> Self:
        """The rows of the columns, one after another. 3D boxes give their footprints."""
        points, owners, first = [np.empty((0, 2))], [np.empty(0, np.int64)], 0
        for column in columns:
            for rows, boxes in column.by_kind():
                if len(rows):
                    corners = boxes.astype(np.float64).corners().reshape(len(rows), -1, 2)
                    is_kept = np.ones(corners.shape[:2], bool)  # All but a polygon's padding.
                    is_kept[:, 4:] = (corners[:, 4:] != corners[:, 3:-1]).any(axis=2)
                    points.append(corners[is_kept])
                    owners.append(np.repeat(rows + first, is_kept.sum(axis=1)))
            first += len(column)
        owner = np.concatenate(owners)
        starts = np.append(0, np.cumsum(np.bincount(owner, minlength=first)))
        return cls(np.concatenate(points)[np.argsort(owner, kind="stable")], starts)

    @property
    def counts(self) -> Indices:
        return np.diff(self.starts)

    def corners(self, row: int) -> Floats:
        return self.points[self.starts[row] : self.starts[row + 1]]

    def positions(self, rows: Indices) -> Indices:
        """Where the corners of these boxes are among the points."""
        counts = self.starts[rows + 1] - self.starts[rows]
        return np.repeat(self.starts[rows], counts) + places_in_runs(np.append(0, counts.cumsum()))

    def bounds(self) -> Floats:
        """[N, 4]: each box's left, top, right and bottom."""
        ends = (own.reduceat(self.points, self.starts[:-1]) for own in (np.minimum, np.maximum))
        return np.hstack(list(ends))


# JOINED from io.images.backdrops: Which picture lies behind each image's boxes, and where in it
# they are.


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
