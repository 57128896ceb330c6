"""Apply `crs` and `to_crs`: move boxes between image pixels and maps, or between two maps."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import UNSET

from obbtool.core import progress
from obbtool.core.arrays import Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import Boxes, footprint_advice
from obbtool.core.coordinates import (
    CoordinateSpace,
    NeedsPixels,
    coordinate_spaces,
    is_on_a_map,
    systems_by_row,
)
from obbtool.core.detections import (
    Detections,
    image_keys_to_columns,
    image_keys_to_table,
    select_images,
)
from obbtool.core.errors import ObbError, option, plural, quote, warn
from obbtool.core.images import CRS_KEY
from obbtool.core.names import Name, Names
from obbtool.core.units import Unit
from obbtool.io.images.sizes import find_image_files, list_image_files, with_sizes
from obbtool.io.maps import rasters
from obbtool.io.maps.rasters import Georeference, read_georeference
from obbtool.io.maps.systems import (
    PIXEL,
    is_installed,
    is_same_system,
    name_of,
    reproject_corners,
    system,
    transform_points,
)
from obbtool.io.options import ReadOptions
from obbtool.ops.ordering import split_by_code


def in_chosen_system(table: Detections, options: ReadOptions) -> Detections:
    """Apply the options `crs` and `to_crs`."""
    if options.crs:
        table = _with_default_system(table, options.crs, bool(table.image_table.folder))
    if not options.to_crs:
        return table
    assigns_images = options.to_crs == PIXEL and None in table.images.used() and options.images
    image_files = image_paths(table)
    if assigns_images:
        image_files |= {
            name: Path(str(options.images), file)
            for name, file in list_image_files(options).items()
        }
    table = _Reprojector(options.to_crs, image_files, options.crs, options.prefix).apply(table)
    return with_sizes(table, options, {}) if assigns_images else table


def _with_default_system(table: Detections, crs: str, has_image_files: bool) -> Detections:
    """Give `crs` to the boxes that have no system, unless they are pixels of image files."""
    column, name = np.full(len(table), UNSET, object), name_of(crs)
    for stated, rows in by_system(table):
        if stated or not has_image_files or CoordinateSpace(table[rows]).is_on_a_map:
            column[rows] = [stated or name]
    return with_systems(table, column) if (column != UNSET).any() else table


@dataclass(frozen=True, eq=False)
class _Reprojector:
    """Moves a table into a target system, using the georeference of its image files."""

    target: str
    image_files: Mapping[Name, Path]
    default_crs: str | None
    """The system of image files that name none."""
    prefix: str
    """The prefix of the options that messages name, such as "truth_"."""

    def apply(self, table: Detections) -> Detections:
        if table.geometry.is_3d:
            raise ObbError(
                f"3D boxes cannot be converted to another coordinate system. {footprint_advice()}"
            )
        if self.target == PIXEL and None in table.images.used() and self.image_files:
            table = self._assign_boxes_to_images(table)
        parts = [
            (rows[kind_rows], boxes)
            for crs, rows in by_system(table)
            for kind_rows, boxes in self._move(table[rows], crs).by_kind()
        ]
        geometry = BoxColumn.from_parts(parts) if parts else table.geometry
        crs = None if self.target == PIXEL else name_of(self.target)
        unit = Unit.PIXELS if table.unit is Unit.MAP else table.unit
        return with_systems(replace(table, geometry=geometry, unit=unit), crs)

    def _move(self, table: Detections, crs: Any) -> BoxColumn:
        if not crs and CoordinateSpace(table).is_on_a_map:
            code = "EPSG:4326" if CoordinateSpace(table).unit is Unit.DEGREES else "EPSG:CODE"
            raise ObbError(
                f"{table.origins.locate(0)}: these coordinates are "
                f"{CoordinateSpace(table).description}, but their coordinate system is not "
                f"stated. Pass the system, as in {option(self.prefix + 'crs', code)}."
            )
        if not crs and self.target == PIXEL:
            return table.geometry
        if crs and self.target != PIXEL:
            return _reproject(table, crs, self.target)

        if not crs and table.unit.is_uncertain:
            NeedsPixels("converting boxes to map coordinates").check(table)
        parts = []
        groups = split_by_code(table.images.codes, len(table.images.table))
        for name, rows in zip(table.images.table, groups, strict=True):
            if len(rows):
                in_image = table[rows]
                georeference = self._georeference_of(name, in_image, crs or self.target)
                if crs:
                    boxes = _reproject(in_image, crs, georeference.crs)
                    boxes = boxes.transform(georeference.to_pixels())
                else:
                    on_map = in_image.geometry.transform(georeference.to_map)
                    boxes = _reproject(
                        replace(in_image, geometry=on_map), georeference.crs, self.target
                    )
                parts += [(rows[kind_rows], kind) for kind_rows, kind in boxes.by_kind()]
        return BoxColumn.from_parts(parts)

    def _georeference_of(self, name: Name, boxes: Detections, suggested_crs: Any) -> Georeference:
        """An image's georeference, with a system. If it has none, the error suggests one."""
        if name not in self.image_files:
            problem = "this box does not say which image it belongs to"
            if name is not None:
                problem = f"there is no image file for {quote(name)}"
            raise ObbError(
                f"{boxes.origins.locate(0)}: {problem}, so the box cannot be converted between "
                f"pixels and map coordinates. Pass {option(self.prefix + 'images')} with the "
                "folder of georeferenced images (whole images, not tiles)."
            )
        if (georeference := read_georeference(path := self.image_files[name])) is None:
            raise ObbError(
                f"{path}: this image is not georeferenced: it has no GeoTIFF transform and no "
                "world file. Add one of the two. If the image has only ground control points or "
                "RPCs, warp it first, for example with gdalwarp."
            )
        if georeference.crs or self.default_crs:
            return georeference._replace(crs=georeference.crs or self.default_crs)
        is_in_degrees = max(abs(georeference.to_map.dx), abs(georeference.to_map.dy)) <= 360
        fits = is_in_degrees == system(suggested_crs).is_geographic
        example = name_of(suggested_crs) if fits else "EPSG:CODE"
        raise ObbError(
            f"{path}: the world file of this image does not state a coordinate system. Put a .prj "
            "file beside the image, or pass the system, as in "
            f"{option(self.prefix + 'crs', example)}."
        )

    def _assign_boxes_to_images(self, table: Detections) -> Detections:
        """Copy each box that has no image to every image that contains its centre."""
        table = image_keys_to_columns(table, [CRS_KEY])
        has_no_image = np.array([name is None for name in table.images.table])[table.images.codes]
        unassigned, parts = table[has_no_image], [table[~has_no_image]]
        is_placed = np.zeros(len(unassigned), bool)
        if not all(crs for crs, _ in by_system(unassigned)):
            return table
        bounds = unassigned.geometry.bounds()
        centres = (bounds[:, :2] + bounds[:, 2:]) / 2
        for crs, rows in by_system(unassigned):
            on_map = cache(
                lambda target, crs=crs, rows=rows: transform_points(centres[rows], crs, target)
            )
            for name in self.image_files:
                georeference = self._georeference_of(name, unassigned, crs)
                with np.errstate(invalid="ignore"):
                    pixels = georeference.to_pixels().move(on_map(georeference.crs))
                inside = rows[((pixels >= 0) & (pixels < georeference.size)).all(axis=1)]
                parts.append(replace(unassigned[inside], images=Names.repeated(name, len(inside))))
                is_placed[inside] = True
        if not is_placed.any():
            raise ObbError(
                f"{unassigned.origins.locate(0)}: no box lies inside any of the georeferenced "
                f"images. Check that {option(self.prefix + 'images')} is the folder of images for "
                "these boxes."
            )
        if not is_placed.all():
            progress.note(
                f"Left out {plural(int(np.sum(~is_placed)), 'box')} that no image covers."
            )
        assigned = Detections.concatenate(parts)
        return select_images(assigned, [name for name in assigned.images.table if name is not None])


def _reproject(table: Detections, source: Any, target: Any) -> BoxColumn:
    """Move boxes to another system, as corners. If it is the same system, they keep their kind."""

    def move(rows: Indices, boxes: Boxes) -> Boxes:
        precise, locate = boxes.astype(np.float64), table.origins.locator(rows)
        corners = precise.as_corners()
        numbers = reproject_corners(corners.numbers, source, target, locate)
        return precise if is_same_system(source, target) else corners.with_numbers(numbers)

    return table.geometry.map(move)


def by_system(table: Detections) -> Iterator[tuple[Any, Indices]]:
    """Yield each coordinate system with the rows of its boxes. None stands for no system."""
    systems, codes = systems_by_row(table)
    groups = [np.arange(len(table))] if codes is None else split_by_code(codes, len(systems))
    return ((crs, rows) for crs, rows in zip(systems, groups, strict=True) if len(rows))


def with_systems(table: Detections, systems: Any) -> Detections:
    """Set the coordinate system of the boxes, without moving them.

    `systems` is one system, or None, or an array with a system or UNSET for each box.
    """
    columns = {key: column for key, column in table.extra_columns.items() if key != CRS_KEY}
    if isinstance(systems, np.ndarray):
        columns[CRS_KEY], systems = systems, None
    known = table.image_table.replace(
        crs=dict.fromkeys(table.images.table if systems else (), systems)
    )
    placed = image_keys_to_table(replace(table, extra_columns=columns, image_table=known))
    return placed if None in systems_by_row(placed)[0] else replace(placed, unit=Unit.MAP)


def image_paths(table: Detections) -> dict[Name, Path]:
    """The path of each image's file, for the files that exist."""
    known = table.image_table
    if not known.folder:
        return {}
    paths = {name: Path(known.folder, file) for name, file in known.files.items()}
    return {name: path for name, path in paths.items() if path.is_file()}


def with_image_files(table: Detections, options: ReadOptions) -> Detections:
    """Record the images' files, but not their sizes, which would appear in the output."""
    known = table.image_table.replace(files=find_image_files(table.images.table, options))
    if not known.files:
        return table
    return replace(table, image_table=known.replace(folder=options.images))


def warn_of_unplaced(table: Detections, format: str, needs_a_system: bool) -> None:
    """Warn if boxes with no coordinate system are written to a format that a GIS will open."""
    if not len(table) or any(space.crs for space in coordinate_spaces(table)):
        return
    image_file = next(iter(image_paths(table).values()), None)
    is_placed = image_file is not None and (
        rasters.has_world_file(image_file)
        or (
            image_file.suffix.lower() in rasters.TIFF_SUFFIXES
            and is_installed("rasterio")
            and read_georeference(image_file) is not None
        )
    )
    if is_on_a_map(table):
        if needs_a_system:
            warn(
                f"the {format} output does not state a coordinate system, because none is known "
                f"for these boxes. Give the system with {option('crs')}."
            )
    elif is_placed or needs_a_system:
        scenes = (
            "" if is_placed else f", and {option('images')} with the folder of georeferenced images"
        )
        warn(
            f"the {format} output has pixel coordinates, which a GIS cannot show on a map. To "
            f"convert them to map coordinates, pass {option('to_crs', 'EPSG:4326')}{scenes}."
        )
