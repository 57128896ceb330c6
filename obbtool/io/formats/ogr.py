"""GeoPackage, Shapefile and FlatGeobuf, through pyogrio. They need the `geo` extra."""

import io
import os
import re
import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, listed, quoted, warn
from obbtool.io.files.guard import note_input
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.maps.systems import library, name_of
from obbtool.io.options import ReadOptions
from obbtool.io.tables.arrow import as_json, columns_in, table_of
from obbtool.io.tables.features import Feature
from obbtool.io.tables.keys import OF_THE_TABLE
from obbtool.io.tables.layers import features_of, layer_format, layer_of


class _Driver(NamedTuple):
    name: str
    title: str
    suffix: str
    signature: bytes
    """Only a file that begins so reaches GDAL, which would follow a VRT over the network."""
    sidecars: tuple[str, ...] = ()


_GEOPACKAGE = _Driver("GPKG", "a GeoPackage", ".gpkg", rb"SQLite format 3\0.{52}GP")
_FLATGEOBUF = _Driver("FlatGeobuf", "a FlatGeobuf file", ".fgb", rb"fgb.fgb.{4}\0")
_SHAPEFILE = _Driver(
    "ESRI Shapefile",
    "a shapefile",
    ".shp",
    rb"\0\0\x27\x0a",
    (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx", ".qpj"),
)


def _recognises(driver: _Driver, file: InputFile) -> bool:
    return bool(re.match(driver.signature, file.start, re.DOTALL))


@contextmanager
def _gdal(driver: _Driver, place: object, fault: str) -> Iterator[Any]:
    """pyogrio, with its errors and warnings as obbtool's."""
    pyogrio = library("pyogrio", f"{place}: {driver.title}")
    errors = pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, OSError, UnicodeError
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield pyogrio
    except ObbError:
        raise
    except (*errors, ValueError, RuntimeError) as error:
        if "SHAPE_RESTORE_SHX" in str(error):
            raise ObbError(f"{place}: its .shx file is missing. Put that beside it.") from None
        raise ObbError(f"{place}: {fault.format(str(error).rstrip('.'))}") from None
    for text in dict.fromkeys(str(own.message) for own in caught if own.category is RuntimeWarning):
        warn(f"{place}: {text}")


@contextmanager
def _on_disk(driver: _Driver, file: InputFile) -> Iterator[str]:
    """A path for GDAL. It reads a file in place where it can, with its sidecars and its journal."""
    if archive := file.enclosing_zip():
        if driver.sidecars:
            member = Path(file.name).relative_to(archive).as_posix()
            yield f"/vsizip/{{{archive.resolve()}}}/{member}"
            return
    elif file.path and file.path.is_file() and file.path.suffix.lower() == driver.suffix:
        for suffix in driver.sidecars:
            note_input(file.path.with_suffix(suffix))
        with _plain_path(file.path) as path:
            yield path
        return
    if driver.sidecars:
        raise ObbError(
            f"{file.name}: a shapefile is several files. Name its .shp, or a zip of all."
        )
    with TemporaryDirectory() as folder:
        (copy := Path(folder, f"layer{driver.suffix}")).write_bytes(file.data)
        yield str(copy)


@contextmanager
def _plain_path(path: Path) -> Iterator[str]:
    """pyogrio parses a path as a URL, in which ! and ; have a meaning. Such a file is copied."""
    whole = os.path.abspath(path)
    if library("pyogrio.util", "a GIS file").vsi_path(whole) == whole:
        yield whole
        return
    with TemporaryDirectory() as folder:
        for own in path.parent.iterdir():
            if own.stem == path.stem and own.is_file():
                shutil.copyfile(own, Path(folder, f"layer{own.suffix}"))
        yield os.path.join(folder, f"layer{path.suffix}")


def _features(driver: _Driver, file: InputFile, options: ReadOptions) -> list[Feature]:
    if not _recognises(driver, file):
        raise ObbError(f"{file.name}: this is not {driver.title}. Check the file and its format.")
    fault = f"this is {driver.title} that cannot be read ({{}}). Export it again."
    with _gdal(driver, file.name, fault) as pyogrio, _on_disk(driver, file) as path:
        arrow, shapely = (library(name, driver.title) for name in ("pyarrow", "shapely"))
        layer = _chosen_layer(dict(pyogrio.list_layers(path).tolist()), file, options)
        facts, table = _read_arrow(pyogrio, path, layer)
        shapes = facts["geometry_name"] or "wkb_geometry"
        geometries = shapely.from_wkb(table[shapes].to_numpy(zero_copy_only=False), "fix")
        table = table.drop_columns(shapes)
        # GDAL gives null for each shape past the end. The header counts the length in words.
        if driver is _SHAPEFILE and len(file.data) < 2 * int.from_bytes(file.data[24:28]):
            raise OSError("it is cut short")
        if driver is not _SHAPEFILE:
            count = pyogrio.read_info(path, layer=layer)["features"]
            if count > len(geometries):
                raise OSError(f"it ends after {len(geometries):,} of {count:,} features")
        properties = columns_in(arrow, table)
    if driver.sidecars and not table.num_columns:
        warn(f"{file.name}: it has no fields. If it should, put its .dbf file beside it.")
    is_known = facts["crs"] and "Undefined" not in facts["crs"][:40]
    return features_of(properties, geometries, name_of(facts["crs"]) if is_known else None)


def _read_arrow(pyogrio: Any, path: str, layer: str) -> Any:
    """GDAL's fast way through FlatGeobuf corrupts the column if a feature has no geometry."""
    key = "OGR_FLATGEOBUF_STREAM_BASE_IMPL"
    before = pyogrio.get_gdal_config_option(key)
    pyogrio.set_gdal_config_options({key: True})
    try:
        return pyogrio.read_arrow(path, layer=layer)
    finally:
        pyogrio.set_gdal_config_options({key: before})


def _chosen_layer(layers: dict[str, str | None], file: InputFile, options: ReadOptions) -> str:
    spatial = [name for name, geometry in layers.items() if geometry]
    if options.layer in spatial or (options.layer is None and len(spatial) == 1):
        return options.layer or spatial[0]
    if not spatial:
        raise ObbError(
            f"{file.name}: it has no layer with geometries. Export the boxes as polygons."
        )
    fault = "" if options.layer is None else f"no layer {quoted(options.layer)}, only "
    raise ObbError(
        f"{file.name}: it has {fault}the layers {listed(spatial, 20)}. Choose one, as in "
        f"{options.spell('layer', spatial[0])}."
    )


def _files(driver: _Driver, detections: Detections, target: Path) -> dict[str, bytes | None]:
    fault = "cannot write: {}. Check the free space; if a field is at fault, write GeoJSON."
    with _gdal(driver, target, fault) as pyogrio, TemporaryDirectory() as folder:
        if driver is _GEOPACKAGE:
            _refuse_to_lose_layers(pyogrio, target)
        arrow, shapely = (library(name, driver.title) for name in ("pyarrow", "shapely"))
        layer, path = layer_of(detections), Path(folder, f"layer{driver.suffix}")
        shapes = layer.spare_name("geom")
        # GDAL would cut these names itself, with a warning.
        short = {key: key[:10] for key in OF_THE_TABLE if driver is _SHAPEFILE}
        fields = {short.get(key, key): column for key, column in layer.columns.items()}
        table = table_of(arrow, fields, lambda v: v if isinstance(v, str) else as_json(v))
        columns = dict(zip(table.column_names, table.columns, strict=True))
        columns[shapes] = arrow.array(shapely.to_wkb(layer.geometries), arrow.binary())
        settings = {
            _GEOPACKAGE: {"FID": layer.spare_name("fid"), "GEOMETRY_NAME": shapes},
            _FLATGEOBUF: {"SPATIAL_INDEX": "NO"},  # An index would reorder the boxes.
            _SHAPEFILE: {"ENCODING": "UTF-8"},
        }
        name = target.stem if re.match(r"(?!gpkg|sqlite_)\w", target.stem) else "boxes"
        # GDAL does not report a failure of its last write, so it writes into memory where it can.
        memory = io.BytesIO()
        pyogrio.write_arrow(
            arrow.table(columns),
            str(path) if driver.sidecars else memory,
            layer=name,
            driver=driver.name,
            geometry_name=shapes,
            geometry_type="Polygon",
            crs=layer.crs and layer.crs.to_wkt(),
            layer_options=settings[driver],
        )
        if not driver.sidecars:
            return {driver.suffix: memory.getvalue()}
        written = {own.suffix: own.read_bytes() for own in Path(folder).iterdir()}
    if not _is_a_whole_shapefile(written, len(layer.geometries), has_a_system=bool(layer.crs)):
        raise ObbError(
            f"{target}: cannot write: the temporary files in {Path(folder).parent} were cut short. "
            "Free some space there, or set TMPDIR to another folder."
        )
    return {suffix: written.get(suffix) for suffix in (driver.suffix, *driver.sidecars)}


def _is_a_whole_shapefile(files: Mapping[str, bytes], count: int, has_a_system: bool) -> bool:
    """Whether each part is as long as its header and its index say."""
    shapes, index, fields = (files.get(suffix, b"") for suffix in (".shp", ".shx", ".dbf"))
    # Offsets and lengths are in words of two bytes, and each shape has a header of four words.
    end = int.from_bytes(index[-8:-4]) + int.from_bytes(index[-4:]) + 4 if count else 50
    header, record = (int.from_bytes(fields[at : at + 2], "little") for at in (8, 10))
    return (
        len(index) == 100 + 8 * count
        and len(shapes) == 2 * end == 2 * int.from_bytes(shapes[24:28])
        and int.from_bytes(fields[4:8], "little") == count
        and header > 32
        and len(fields) >= header + count * record
        and files.get(".cpg") == b"UTF-8"
        and files.get(".prj", b"").count(b"[") == files.get(".prj", b"").count(b"]") >= has_a_system
    )


def _refuse_to_lose_layers(pyogrio: Any, target: Path) -> None:
    if not target.is_file():
        return
    with target.open("rb") as old:
        is_a_package = re.match(_GEOPACKAGE.signature, old.read(72), re.DOTALL)
    if not is_a_package:
        return
    with _plain_path(target) as path:
        names = pyogrio.list_layers(path)[:, 0].tolist()
    if names[1:]:
        raise ObbError(
            f"{target} has the layers {listed(names)}, and writing would replace them all. Choose "
            "another name."
        )


def _format(driver: _Driver) -> Format:
    return layer_format(
        partial(_features, driver),
        recognises=partial(_recognises, driver),
        files=partial(_files, driver),
        is_text=False,
    )


FORMAT, SHAPEFILE, FLATGEOBUF = map(_format, (_GEOPACKAGE, _SHAPEFILE, _FLATGEOBUF))
