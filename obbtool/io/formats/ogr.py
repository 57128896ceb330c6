"""GeoPackage, Shapefile and FlatGeobuf, through pyogrio and GDAL. They need the `geo` extra."""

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
from obbtool.core.errors import ObbError, quote, quote_list, warn
from obbtool.core.optional import require
from obbtool.io.files.guard import note_input
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.maps.systems import name_of
from obbtool.io.options import ReadOptions
from obbtool.io.tables.arrow import as_json, from_arrow, to_arrow
from obbtool.io.tables.features import SHAPEFILE_KEYS, Feature
from obbtool.io.tables.layers import Layer, layer_format, shapely_to_features, table_to_layer


class _Driver(NamedTuple):
    name: str
    """GDAL's name for the format."""
    title: str
    """How messages name a file in the format."""
    suffix: str
    signature: bytes
    """A file must begin with this pattern, or GDAL might open it as a VRT and use the network."""
    sidecars: tuple[str, ...] = ()
    """The suffixes of the other files that belong to it."""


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


# Calling GDAL


@contextmanager
def _gdal(driver: _Driver, place: object, error_template: str) -> Iterator[Any]:
    """Provide pyogrio, and convert its errors and warnings to obbtool's.

    GDAL's message replaces the {} in `error_template`.
    """
    pyogrio = require("pyogrio", f"{place}: {driver.title}")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield pyogrio
    except ObbError:
        raise
    except (OSError, ValueError, RuntimeError) as error:  # pyogrio's errors are RuntimeErrors.
        if "SHAPE_RESTORE_SHX" in str(error):
            raise ObbError(
                f"{place}: the .shx file of this shapefile is missing. Put it in the same folder "
                "as the .shp file."
            ) from None
        raise ObbError(f"{place}: {error_template.format(str(error).rstrip('.'))}") from None
    messages = [str(warning.message) for warning in caught if warning.category is RuntimeWarning]
    for message in dict.fromkeys(messages):
        warn(f"{place}: {message}")


@contextmanager
def _safe_path(path: Path) -> Iterator[str]:
    """A path that pyogrio takes literally.

    It parses paths as URLs, so a file with ! or ; in its path is copied, with its sidecars.
    """
    absolute = os.path.abspath(path)
    if require("pyogrio.util", "a GIS file").vsi_path(absolute) == absolute:
        yield absolute
        return
    with TemporaryDirectory() as folder:
        for sibling in path.parent.iterdir():
            if sibling.stem == path.stem and sibling.is_file():
                shutil.copyfile(sibling, Path(folder, f"layer{sibling.suffix}"))
        yield os.path.join(folder, f"layer{path.suffix}")


# Reading


def _read_features(driver: _Driver, file: InputFile, options: ReadOptions) -> list[Feature]:
    if not _recognises(driver, file):
        raise ObbError(f"{file.name}: this is not {driver.title}. Check the file and its format.")
    error_template = f"this is {driver.title} that cannot be read ({{}}). Export it again."
    with _gdal(driver, file.name, error_template) as pyogrio, _input_path(driver, file) as path:
        arrow, shapely = require("pyarrow", driver.title, "geo"), require("shapely", driver.title)
        layer = _choose_layer(dict(pyogrio.list_layers(path).tolist()), file, options)
        metadata, table = _read_arrow(pyogrio, path, layer)
        geometry_name = metadata["geometry_name"] or "wkb_geometry"
        geometries = shapely.from_wkb(table[geometry_name].to_numpy(zero_copy_only=False), "fix")
        table = table.drop_columns(geometry_name)
        # GDAL does not report a truncated file. In a shapefile, the missing shapes become null.
        if driver is _SHAPEFILE:
            if len(file.data) < _stated_shp_size(file.data):
                raise OSError("it is truncated")
        elif (count := pyogrio.read_info(path, layer=layer)["features"]) > len(geometries):
            raise OSError(f"it ends after {len(geometries):,} of {count:,} features")
        properties = from_arrow(arrow, table)
    if driver is _SHAPEFILE and not table.num_columns:
        warn(
            f"{file.name}: this shapefile has no attribute fields, such as a class or a score. If "
            "you expected some, put its .dbf file in the same folder as the .shp file."
        )
    has_crs = metadata["crs"] and "Undefined" not in metadata["crs"][:40]
    return shapely_to_features(
        properties, geometries, name_of(metadata["crs"]) if has_crs else None
    )


@contextmanager
def _input_path(driver: _Driver, file: InputFile) -> Iterator[str]:
    """A path for GDAL to read. If possible it is the file itself, with its sidecars and journal."""
    archive = file.enclosing_zip()
    if archive and driver is _SHAPEFILE:
        member = Path(file.name).relative_to(archive).as_posix()
        yield f"/vsizip/{{{archive.resolve()}}}/{member}"
    elif (
        not archive
        and file.path
        and file.path.is_file()
        and file.path.suffix.lower() == driver.suffix
    ):
        for suffix in driver.sidecars:
            note_input(file.path.with_suffix(suffix))
        with _safe_path(file.path) as path:
            yield path
    elif driver is _SHAPEFILE:
        raise ObbError(
            f"{file.name}: a shapefile consists of several files. Pass the path of the .shp file, "
            "or a zip of all the files."
        )
    else:
        with TemporaryDirectory() as folder:
            copy = Path(folder, f"layer{driver.suffix}")
            copy.write_bytes(file.data)
            yield str(copy)


def _choose_layer(layers: dict[str, str | None], file: InputFile, options: ReadOptions) -> str:
    """The layer that the `layer` option names, or else the only layer with geometries."""
    spatial = [name for name, geometry_type in layers.items() if geometry_type]
    if options.layer in spatial or (options.layer is None and len(spatial) == 1):
        return options.layer or spatial[0]
    if not spatial:
        raise ObbError(
            f"{file.name}: this file has no layer with geometries. Export the boxes as polygons."
        )
    missing = "" if options.layer is None else f"no layer {quote(options.layer)}, only "
    raise ObbError(
        f"{file.name}: this file has {missing}the layers {quote_list(spatial, 20)}. Choose one, as "
        f"in {options.spell('layer', spatial[0])}."
    )


def _read_arrow(pyogrio: Any, path: str, layer: str) -> Any:
    # GDAL's fast FlatGeobuf reader corrupts the geometry column if a feature has no geometry.
    key = "OGR_FLATGEOBUF_STREAM_BASE_IMPL"
    before = pyogrio.get_gdal_config_option(key)
    pyogrio.set_gdal_config_options({key: True})
    try:
        return pyogrio.read_arrow(path, layer=layer)
    finally:
        pyogrio.set_gdal_config_options({key: before})


def _stated_shp_size(shp: bytes) -> int:
    """The size in bytes that a .shp file's header states. The header counts words of two bytes."""
    return 2 * int.from_bytes(shp[24:28])


# Writing


def _encode_files(driver: _Driver, detections: Detections, target: Path) -> dict[str, bytes | None]:
    """The content of each file to write, by its suffix."""
    error_template = (
        "cannot write: {}. Check the free space. If this format cannot store one of the fields, "
        "write GeoJSON instead."
    )
    with _gdal(driver, target, error_template) as pyogrio, TemporaryDirectory() as folder:
        if driver is _GEOPACKAGE:
            _refuse_to_lose_layers(pyogrio, target)
        layer = table_to_layer(detections)
        geometry_name = layer.unused_name("geom")
        layer_options = {
            _GEOPACKAGE: {"FID": layer.unused_name("fid"), "GEOMETRY_NAME": geometry_name},
            _FLATGEOBUF: {"SPATIAL_INDEX": "NO"},  # An index would reorder the boxes.
            _SHAPEFILE: {"ENCODING": "UTF-8"},
        }
        # GDAL does not report a failure of its last write. So it writes to memory, except for a
        # shapefile, which it cannot write there and which is checked below.
        memory = io.BytesIO()
        pyogrio.write_arrow(
            _as_arrow_table(driver, layer, geometry_name),
            os.path.join(folder, "layer.shp") if driver is _SHAPEFILE else memory,
            layer=target.stem if re.match(r"(?!gpkg|sqlite_)\w", target.stem) else "boxes",
            driver=driver.name,
            geometry_name=geometry_name,
            geometry_type="Polygon",
            crs=layer.crs and layer.crs.to_wkt(),
            layer_options=layer_options[driver],
        )
        if driver is not _SHAPEFILE:
            return {driver.suffix: memory.getvalue()}
        written = {path.suffix: path.read_bytes() for path in Path(folder).iterdir()}
    if not _is_complete_shapefile(written, len(layer.geometries), has_crs=bool(layer.crs)):
        raise ObbError(
            f"{target}: cannot write: the temporary files in {Path(folder).parent} were truncated. "
            "Free some space there, or set TMPDIR to another folder."
        )
    return {suffix: written.get(suffix) for suffix in (driver.suffix, *driver.sidecars)}


def _as_arrow_table(driver: _Driver, layer: Layer, geometry_name: str) -> Any:
    arrow, shapely = require("pyarrow", driver.title, "geo"), require("shapely", driver.title)
    # GDAL would truncate these names too, but with a warning.
    short_names = SHAPEFILE_KEYS if driver is _SHAPEFILE else {}
    fields = {short_names.get(key, key): column for key, column in layer.columns.items()}
    table = to_arrow(arrow, fields, lambda v: v if isinstance(v, str) else as_json(v))
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns[geometry_name] = arrow.array(shapely.to_wkb(layer.geometries), arrow.binary())
    return arrow.table(columns)


def _is_complete_shapefile(files: Mapping[str, bytes], count: int, has_crs: bool) -> bool:
    """Whether each file of a shapefile with `count` shapes is as long as it should be."""
    shp, shx, dbf, prj = (files.get(suffix, b"") for suffix in (".shp", ".shx", ".dbf", ".prj"))
    # The index ends with the last shape's offset and length, in words of two bytes. A shape's
    # header has 4 words, and the file's header has 50.
    shp_words = int.from_bytes(shx[-8:-4]) + int.from_bytes(shx[-4:]) + 4 if count else 50
    header_size, record_size = (int.from_bytes(dbf[at : at + 2], "little") for at in (8, 10))
    return (
        len(shx) == 100 + 8 * count
        and len(shp) == 2 * shp_words == _stated_shp_size(shp)
        and int.from_bytes(dbf[4:8], "little") == count
        and header_size > 32
        and len(dbf) >= header_size + count * record_size
        and files.get(".cpg") == b"UTF-8"
        and prj.count(b"[") == prj.count(b"]") >= has_crs
    )


def _refuse_to_lose_layers(pyogrio: Any, target: Path) -> None:
    """Refuse to replace a GeoPackage that has more than one layer."""
    if not target.is_file():
        return
    with target.open("rb") as existing:
        if not re.match(_GEOPACKAGE.signature, existing.read(72), re.DOTALL):
            return
    with _safe_path(target) as path:
        names = pyogrio.list_layers(path)[:, 0].tolist()
    if len(names) > 1:
        raise ObbError(
            f"{target} has the layers {quote_list(names)}, and writing would replace them all. "
            "Choose another name for the output."
        )


def _format(driver: _Driver) -> Format:
    return layer_format(
        partial(_read_features, driver),
        recognises=partial(_recognises, driver),
        files=partial(_encode_files, driver),
        is_text=False,
    )


FORMAT, SHAPEFILE, FLATGEOBUF = map(_format, (_GEOPACKAGE, _SHAPEFILE, _FLATGEOBUF))
