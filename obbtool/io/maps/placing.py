"""Moving boxes between their images' pixels and maps, and from one map to another."""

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
from obbtool.core.boxes import Boxes, ask_for_footprints
from obbtool.core.coordinates import PixelRule, Space, is_on_a_map, spaces_in, systems_by_row
from obbtool.core.detections import (
    Detections,
    only_on_images,
    with_image_keys_absorbed,
    with_image_keys_as_columns,
)
from obbtool.core.errors import ObbError, counted, option, quoted, warn
from obbtool.core.images import CRS_KEY
from obbtool.core.names import Name, Names
from obbtool.core.units import Unit
from obbtool.io.images.sizes import all_pictures, pictures_of, with_sizes
from obbtool.io.maps import rasters
from obbtool.io.maps.rasters import Georeference, georeference
from obbtool.io.maps.systems import (
    PIXEL,
    is_installed,
    is_same,
    moved,
    name_of,
    reprojected,
    system,
)
from obbtool.io.options import ReadOptions
from obbtool.ops.ordering import split_by_code

# JOINED from io.maps.placing: Moving boxes between their images' pixels and maps, and from one map
# to another.


def by_system(table: Detections) -> Iterator[tuple[Any, Indices]]:
    """Each system that the boxes name, or None, with its rows."""
    systems, codes = systems_by_row(table)
    rows = [np.arange(len(table))] if codes is None else split_by_code(codes, len(systems))
    return ((crs, own) for crs, own in zip(systems, rows, strict=True) if len(own))


def with_systems(table: Detections, systems: Any) -> Detections:
    """One system, or None, for all the boxes; or a column with each box's, or UNSET."""
    columns = {key: own for key, own in table.extra_columns.items() if key != CRS_KEY}
    if isinstance(systems, np.ndarray):
        columns[CRS_KEY], systems = systems, None
    known = table.image_table.replace(
        crs=dict.fromkeys(table.images.table if systems else (), systems)
    )
    placed = with_image_keys_absorbed(replace(table, extra_columns=columns, image_table=known))
    return placed if None in systems_by_row(placed)[0] else replace(placed, unit=Unit.MAP)


def with_stated_system(table: Detections, crs: str, has_pictures: bool) -> Detections:
    """Give boxes that name no system this one, unless they are pixels of pictures at hand."""
    column, name = np.full(len(table), UNSET, object), name_of(crs)
    for own, rows in by_system(table):
        if own or not has_pictures or Space(table[rows]).is_on_a_map:
            column[rows] = [own or name]
    return with_systems(table, column) if (column != UNSET).any() else table


@dataclass(frozen=True, eq=False)
class Placer:
    """Moves a table into a target system, through the pictures of its images."""

    target: str
    pictures: Mapping[Name, Path]
    stated: str | None
    """The system of pictures that name none."""
    prefix: str
    """That of the options which describe this table."""

    def place(self, table: Detections) -> Detections:
        if table.geometry.is_3d:
            raise ObbError(f"3D boxes cannot be moved onto a map. {ask_for_footprints()}")
        if self.target == PIXEL and None in table.images.used() and self.pictures:
            table = self._dealt_to_pictures(table)
        parts = [
            (rows[some], boxes)
            for crs, rows in by_system(table)
            for some, boxes in self._moved(table[rows], crs).by_kind()
        ]
        geometry = BoxColumn.of_parts(parts) if parts else table.geometry
        crs = None if self.target == PIXEL else name_of(self.target)
        unit = Unit.PIXELS if table.unit is Unit.MAP else table.unit
        return with_systems(replace(table, geometry=geometry, unit=unit), crs)

    def _moved(self, table: Detections, crs: Any) -> BoxColumn:
        if not crs and Space(table).is_on_a_map:
            code = "EPSG:4326" if Space(table).unit is Unit.DEGREES else "EPSG:CODE"
            raise ObbError(
                f"{table.origins.locate(0)}: these coordinates are {Space(table).description}, but "
                f"name no system. Give it, as in {option(self.prefix + 'crs', code)}."
            )
        if not crs and self.target == PIXEL:
            return table.geometry
        if crs and self.target != PIXEL:
            return _in_system(table, crs, self.target)

        if not crs and table.unit.is_in_doubt:
            PixelRule("placing boxes on a map").check(table)
        parts = []
        each = split_by_code(table.images.codes, len(table.images.table))
        for name, rows in zip(table.images.table, each, strict=True):
            if len(rows):
                own = table[rows]
                place = self._georeference(name, own, crs or self.target)
                if crs:
                    boxes = _in_system(own, crs, place.crs).transformed(place.to_pixels())
                else:
                    own = replace(own, geometry=own.geometry.transformed(place.to_map))
                    boxes = _in_system(own, place.crs, self.target)
                parts += [(rows[some], kind) for some, kind in boxes.by_kind()]
        return BoxColumn.of_parts(parts)

    def _georeference(self, name: Name, boxes: Detections, likely: Any) -> Georeference:
        """With its system. `likely` is one to propose, if none is given and its numbers fit."""
        if name not in self.pictures:
            fault = "this box names no image" if name is None else f"{quoted(name)} has no picture"
            raise ObbError(
                f"{boxes.origins.locate(0)}: {fault}, which would say where its pixels lie. Pass "
                f"{option(self.prefix + 'images')} with the folder of whole, georeferenced scenes."
            )
        if (place := georeference(path := self.pictures[name])) is None:
            raise ObbError(
                f"{path}: this picture has no GeoTIFF transform and no world file. Give it one; if "
                "it has only control points or RPCs, warp it first, as with gdalwarp."
            )
        if place.crs or self.stated:
            return place._replace(crs=place.crs or self.stated)
        is_in_degrees = max(abs(place.to_map.dx), abs(place.to_map.dy)) <= 360
        example = name_of(likely) if is_in_degrees == system(likely).is_geographic else "EPSG:CODE"
        raise ObbError(
            f"{path}: its world file names no coordinate system. Put a .prj file beside it, or "
            f"give the system, as in {option(self.prefix + 'crs', example)}."
        )

    def _dealt_to_pictures(self, table: Detections) -> Detections:
        """A map's box that names no image goes to every picture that holds its centre."""
        table = with_image_keys_as_columns(table, [CRS_KEY])
        is_free = np.array([name is None for name in table.images.table])[table.images.codes]
        free, parts, is_placed = table[is_free], [table[~is_free]], np.zeros(is_free.sum(), bool)
        if not all(crs for crs, _ in by_system(free)):
            return table
        bounds = free.geometry.bounds()
        centres = (bounds[:, :2] + bounds[:, 2:]) / 2
        for crs, rows in by_system(free):
            on_map = cache(lambda target, crs=crs, rows=rows: moved(centres[rows], crs, target))
            for name in self.pictures:
                place = self._georeference(name, free, crs)
                with np.errstate(invalid="ignore"):
                    pixels = place.to_pixels().move(on_map(place.crs))
                own = rows[((pixels >= 0) & (pixels < place.size)).all(axis=1)]
                parts.append(replace(free[own], images=Names.repeated(name, len(own))))
                is_placed[own] = True
        if not is_placed.any():
            raise ObbError(
                f"{free.origins.locate(0)}: no box lies on any picture. Check the folder."
            )
        if not is_placed.all():
            progress.note(f"Left out {counted(int(np.sum(~is_placed)), 'box')} on no picture.")
        dealt = Detections.concatenate(parts)
        return only_on_images(dealt, [name for name in dealt.images.table if name is not None])


def _in_system(table: Detections, source: Any, target: Any) -> BoxColumn:
    """Boxes keep their kind within a system. In another they are corners, each moved exactly."""

    def move(rows: Indices, boxes: Boxes) -> Boxes:
        wide, locate = boxes.astype(np.float64), table.origins.locator(rows)
        corners = wide.as_corners()
        numbers = reprojected(corners.numbers, source, target, locate)
        return wide if is_same(source, target) else corners.with_numbers(numbers)

    return table.geometry.map(move)


# JOINED from io.maps.maps: The reading options that put boxes on a map, or take them off it.


def in_chosen_system(table: Detections, options: ReadOptions) -> Detections:
    """Apply the options `crs` and `to_crs`."""
    if options.crs:
        table = with_stated_system(table, options.crs, bool(table.image_table.folder))
    if not options.to_crs:
        return table
    is_dealt = options.to_crs == PIXEL and None in table.images.used() and options.images
    pictures = pictures_in(table)
    if is_dealt:
        pictures |= {
            name: Path(str(options.images), file) for name, file in all_pictures(options).items()
        }
    table = Placer(options.to_crs, pictures, options.crs, options.prefix).place(table)
    return with_sizes(table, options, {}) if is_dealt else table


def pictures_in(table: Detections) -> dict[Name, Path]:
    """The file of each image whose picture is at hand."""
    known = table.image_table
    if not known.folder:
        return {}
    paths = {name: Path(known.folder, file) for name, file in known.files.items()}
    return {name: path for name, path in paths.items() if path.is_file()}


def with_pictures(table: Detections, options: ReadOptions) -> Detections:
    """Note the images' files, and nothing else that would show in a record."""
    known = table.image_table.replace(files=pictures_of(table.images.table, options))
    return (
        replace(table, image_table=known.replace(folder=options.images)) if known.files else table
    )


def warn_of_unplaced(table: Detections, format: str, needs_a_system: bool) -> None:
    """For a GIS format, which will take whatever numbers it is given for a map's."""
    if not len(table) or any(space.crs for space in spaces_in(table)):
        return
    picture = next(iter(pictures_in(table).values()), None)
    is_placed = picture is not None and (
        rasters.has_world_file(picture)
        or (
            picture.suffix.lower() in rasters.TIFF_SUFFIXES
            and is_installed("rasterio")
            and rasters.georeference(picture) is not None
        )
    )
    if is_on_a_map(table):
        if needs_a_system:
            warn(f"this {format} names no coordinate system. Give it with {option('crs')}.")
    elif is_placed or needs_a_system:
        pictures = "" if is_placed else f", and {option('images')} with georeferenced scenes"
        warn(
            f"this {format} holds pixels, which a GIS cannot place. For a map, pass "
            f"{option('to_crs', 'EPSG:4326')}{pictures}."
        )
