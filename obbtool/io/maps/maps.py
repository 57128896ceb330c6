"""The reading options that put boxes on a map, or take them off it."""

from dataclasses import replace
from pathlib import Path

from obbtool.core.detections import Detections
from obbtool.core.errors import option, warn
from obbtool.core.names import Name
from obbtool.core.spaces import is_on_a_map, spaces_in
from obbtool.io.formats.base import ReadOptions
from obbtool.io.images.sizes import all_pictures, pictures_of, with_sizes
from obbtool.io.maps import rasters
from obbtool.io.maps.libraries import is_installed
from obbtool.io.maps.placing import Placer, with_stated_system
from obbtool.io.maps.systems import PIXEL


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
