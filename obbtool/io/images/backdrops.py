"""Prepare boxes for drawing: find each image's file, and move the boxes into its pixels."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from obbtool.core.arrays import Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.coordinates import coordinate_spaces
from obbtool.core.detections import Detections
from obbtool.core.errors import option, quote_list, warn
from obbtool.core.images import Size
from obbtool.core.names import DEFAULT_NAME, Name, Names
from obbtool.core.units import Unit
from obbtool.io.images.sizes import warn_of_other_sizes
from obbtool.io.maps import rasters
from obbtool.io.maps.placing import image_paths
from obbtool.io.maps.systems import transform_points
from obbtool.ops.ordering import places_in_runs, split_by_code

_MIN_BOXES, _MIN_IMAGES, _MAX_EXTENT = 40, 3, 0.7
"""With this many boxes and images, it is suspicious if all centres are in the top left 70%."""


class Outlines(NamedTuple):
    """The corners of boxes of any kind. Box i has `points[starts[i]:starts[i + 1]]`."""

    points: Floats
    starts: Indices

    @classmethod
    def of(cls, columns: Sequence[BoxColumn]) -> Self:
        """The rows of the columns, one after another. 3D boxes give their footprints."""
        points, box_rows, first = [np.empty((0, 2))], [np.empty(0, np.int64)], 0
        for column in columns:
            for rows, boxes in column.by_kind():
                if len(rows):
                    corners = boxes.astype(np.float64).corners().reshape(len(rows), -1, 2)
                    is_kept = np.ones(corners.shape[:2], bool)  # All but a polygon's padding.
                    is_kept[:, 4:] = (corners[:, 4:] != corners[:, 3:-1]).any(axis=2)
                    points.append(corners[is_kept])
                    box_rows.append(np.repeat(rows + first, is_kept.sum(axis=1)))
            first += len(column)
        box_of_point = np.concatenate(box_rows)
        starts = np.append(0, np.cumsum(np.bincount(box_of_point, minlength=first)))
        return cls(np.concatenate(points)[np.argsort(box_of_point, kind="stable")], starts)

    @property
    def counts(self) -> Indices:
        return np.diff(self.starts)

    def corners(self, row: int) -> Floats:
        return self.points[self.starts[row] : self.starts[row + 1]]

    def positions(self, rows: Indices) -> Indices:
        """The indices in `points` of the corners of these boxes."""
        counts = self.starts[rows + 1] - self.starts[rows]
        return np.repeat(self.starts[rows], counts) + places_in_runs(np.append(0, counts.cumsum()))

    def bounds(self) -> Floats:
        """[N, 4]: each box's left, top, right and bottom."""
        low = np.minimum.reduceat(self.points, self.starts[:-1])
        high = np.maximum.reduceat(self.points, self.starts[:-1])
        return np.hstack([low, high])


class Backdrop(NamedTuple):
    """An image to draw on."""

    name: Name
    rows: Indices
    """The rows of the boxes in this image."""
    size: Size | None
    path: Path | None


def on_backdrops(
    outlines: Outlines, images: Names, table: Detections
) -> tuple[Outlines, list[Backdrop]]:
    """Return the outlines in the pixels of their image files, and each image's backdrop.

    Maps and 3D boxes with no image file are flipped so that y points down. `table` gives the unit
    and the image files, and its boxes are the first of the outlines.
    """
    image_table, paths, spaces = table.image_table, image_paths(table), coordinate_spaces(table)
    is_a_map = any(space.is_on_a_map for space in spaces)
    in_degrees = any(space.unit is Unit.DEGREES for space in spaces)
    is_3d, is_normalised = table.geometry.is_3d, table.unit.is_normalised
    points, backdrops = outlines.points.copy(), []
    for name, rows in zip(
        images.table, split_by_code(images.codes, len(images.table)), strict=True
    ):
        positions = outlines.positions(rows)
        corners, size, path = points[positions], image_table.sizes.get(name), paths.get(name)
        if is_a_map and path and (georeference := rasters.read_georeference(path)):
            if (crs := image_table.crs.get(name)) and georeference.crs:
                corners = transform_points(corners, crs, georeference.crs)
            corners, size = georeference.to_pixels().move(corners), georeference.size
        elif is_a_map or is_3d:
            corners, size, path = _north_up(corners, in_degrees), None, None
        elif size and is_normalised:
            corners *= size
        else:
            corners *= image_table.scale_to_file(name)
        points[positions] = corners
        backdrops.append(Backdrop(name, rows, size, path))

    placed = Outlines(np.nan_to_num(points).clip(-1e100, 1e100), outlines.starts)
    if image_table.folder and not is_3d:
        _warn_of_missing(backdrops, image_table.folder, is_a_map)
        warn_of_other_sizes(image_table)
        if not is_a_map:
            _warn_if_resized(placed.bounds()[: len(table)], backdrops)
    return placed, backdrops


def _north_up(points: Floats, in_degrees: bool) -> Floats:
    """Put north at the top, and scale degrees of longitude to their true length."""
    x_scale = np.cos(np.radians(points[:, 1].mean())) if in_degrees and len(points) else 1.0
    return np.asarray(points * (x_scale, -1))


def _warn_of_missing(backdrops: list[Backdrop], folder: str, is_a_map: bool) -> None:
    names = [image.name for image in backdrops if len(image.rows) and not image.path]
    if names == [DEFAULT_NAME]:
        warn("these boxes do not name their image, so they are drawn on a blank background.")
    elif names:
        what = "georeferenced image" if is_a_map else "image file"
        warn(f"{folder} has no {what} for {quote_list(names, 3)}.")


def _warn_if_resized(bounds: Floats, backdrops: list[Backdrop]) -> None:
    """Most labels state no image size, so only the positions of boxes can reveal a resize."""
    centres = {
        image.name: (bounds[rows, :2] + bounds[rows, 2:]) / 2 / image.size
        for image in backdrops
        if image.path and image.size and len(rows := image.rows[image.rows < len(bounds)])
    }
    remedy = (
        f"If the images were resized, use the originals, or pass {option('image_size')} with "
        "the size that the boxes were made for."
    )
    if names := [name for name, xy in centres.items() if (xy > 1).any(axis=1).mean() > 0.2]:
        warn(f"many boxes lie outside the images {quote_list(names, 3)}. {remedy}")
    elif len(centres) >= _MIN_IMAGES:
        all_centres = np.concatenate(list(centres.values()))
        if len(all_centres) >= _MIN_BOXES and all_centres.max() < _MAX_EXTENT:
            warn(
                f"all boxes lie in the top left of their images, within {all_centres.max():.0%} "
                f"of the width and height. {remedy}"
            )
