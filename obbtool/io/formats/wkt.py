"""CSV with a column of WKT, as QGIS, PostGIS and GeoPandas export it. It needs the `geo` extra."""

import re
from pathlib import Path

from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, plural, quote
from obbtool.core.images import CRS_KEY
from obbtool.core.names import Origins
from obbtool.core.optional import require
from obbtool.io.files.columns import Coded, Columns
from obbtool.io.files.source import InputFile
from obbtool.io.formats import csv
from obbtool.io.maps.systems import name_of, system_beside
from obbtool.io.options import ReadOptions
from obbtool.io.tables.cells import NumberParser, find_delimiter, split_rows
from obbtool.io.tables.features import Feature
from obbtool.io.tables.field_names import Fields
from obbtool.io.tables.layers import layer_format, shapely_to_features, table_to_layer

_POLYGON = re.compile(r"(?:SRID=(\d+);)?((?:MULTI)?POLYGON\b.*)", re.IGNORECASE | re.DOTALL)
"""A polygon in WKT. PostGIS puts the number of its CRS in front."""


def _find_wkt_column(file: InputFile) -> tuple[str, list[str], int] | None:
    """The delimiter, the columns' names, and the first column in which a row has a polygon."""
    text = file.head.decode(errors="replace")
    delimiter = find_delimiter(text, has_header=True)
    rows = split_rows(text, delimiter, file.name, is_whole=False)
    names = [name.strip() for name in next(rows, (0, []))[1]]
    for _, cells in rows:
        for column, cell in enumerate(cells[: len(names)]):
            if "(" in cell and _POLYGON.match(cell.strip()):
                return delimiter, names, column
    return None


def recognises(file: InputFile) -> bool:
    """Whether the file has a column of WKT and no columns of boxes, which would make it CSV."""
    found = _find_wkt_column(file)
    return found is not None and not Fields.among(found[1], ReadOptions()).layouts


def features(file: InputFile, options: ReadOptions) -> list[Feature]:
    shapely = require("shapely", f"{file.name}: WKT")
    if (found := _find_wkt_column(file)) is None:
        if len(file.head.splitlines()) <= 1 and b"POLYGON" not in file.head.upper():
            return []
        raise ObbError(
            f"{file.name}: no column of WKT polygons was found. The file needs a header row, and "
            "a column with values such as POLYGON ((...))."
        )
    delimiter, names, column = found
    names = [CRS_KEY if name.lower() == CRS_KEY else name for name in names]
    rows = list(split_rows(file.utf8().decode(), delimiter, file.name))[1:]
    geometries, systems = [], []
    for line, cells in rows:
        if len(cells) != len(names):
            raise ObbError(
                f"{file.name}, line {line}: this row has {plural(len(cells), 'field')}, but the "
                f"header has {len(names)}. Put double quotes around the WKT polygon, because it "
                "contains commas."
            )
        text = cells[column].strip()
        system = cells[names.index(CRS_KEY)] if CRS_KEY in names else ""
        if (parts := _POLYGON.match(text)) and parts[1]:
            text, system = parts[2], f"EPSG:{parts[1]}"
        geometries.append(shapely.from_wkt(text or None, "fix"))
        systems.append(system)
        if text and geometries[-1] is None:
            raise ObbError(f"{file.name}, line {line}: {quote(text)} is not WKT. Correct it.")
    texts: Columns = {
        name: Coded.each([cells[index] for _, cells in rows])
        for index, name in enumerate(names)
        if name and index != column
    }
    fields = Fields(Fields.among(texts, options).roles, layouts=[])
    parser, origins = (
        NumberParser(file.name, delimiter),
        Origins.from_numbers("", [n for n, _ in rows]),
    )
    properties = csv.parse_cells(texts | {CRS_KEY: Coded.each(systems)}, fields, origins, parser)
    parser.check()
    rows_state_crs = any(map(str.strip, systems))
    crs = None if rows_state_crs or not file.path else system_beside(file.path)
    return shapely_to_features(properties, geometries, crs)


def files(detections: Detections, target: Path) -> dict[str, bytes | None]:
    """Encode the CSV and its .prj. GDAL reads the CRS from the .prj, but a pipe needs a column."""
    shapely, layer = require("shapely", "WKT"), table_to_layer(detections)
    columns = {layer.unused_name("WKT"): shapely.to_wkt(layer.geometries, rounding_precision=-1)}
    columns |= layer.columns
    if layer.crs:
        columns[CRS_KEY] = [name_of(layer.crs.to_wkt())] * len(layer.geometries)
    text = csv.encode_rows([list(columns), *zip(*columns.values(), strict=True)])
    return {".csv": text, ".prj": layer.crs and layer.crs.to_wkt("WKT1_GDAL").encode()}


FORMAT = layer_format(features, recognises=recognises, files=files)
