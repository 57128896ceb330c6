"""CSV with a column of WKT, as QGIS, PostGIS and GeoPandas export it. It needs the `geo` extra."""

import re
from pathlib import Path

from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted, quoted
from obbtool.core.images import CRS_KEY
from obbtool.core.names import Origins
from obbtool.io.files.columns import Coded, Columns
from obbtool.io.files.source import InputFile
from obbtool.io.formats import csv
from obbtool.io.maps.systems import library, name_of, system_beside
from obbtool.io.options import ReadOptions
from obbtool.io.tables.cells import Numbers, rows_of
from obbtool.io.tables.features import Feature
from obbtool.io.tables.field_names import Fields
from obbtool.io.tables.layers import features_of, layer_format, layer_of

_POLYGON = re.compile(r"(?:SRID=(\d+);)?((?:MULTI)?POLYGON\b.*)", re.IGNORECASE | re.DOTALL)
"""PostGIS puts the system in front."""


def _layout(file: InputFile) -> tuple[str, list[str], int] | None:
    """The delimiter, the columns' names, and the first column in which a row has a polygon."""
    text = file.head.decode(errors="replace")
    for delimiter in "\t;|,":
        rows = rows_of(text, delimiter, file.name, is_whole=False)
        names = [name.strip() for name in next(rows, (0, []))[1]]
        if len(names) == 1 and delimiter != ",":
            continue
        for _, cells in rows:
            for place, cell in enumerate(cells[: len(names)]):
                if "(" in cell and _POLYGON.match(cell.strip()):
                    return delimiter, names, place
    return None


def recognises(file: InputFile) -> bool:
    """Unless the file has columns of boxes too, which are then read as in any CSV."""
    found = _layout(file)
    return found is not None and not Fields.among(found[1], ReadOptions()).layouts


def features(file: InputFile, options: ReadOptions) -> list[Feature]:
    shapely = library("shapely", f"{file.name}: WKT")
    if (found := _layout(file)) is None:
        if len(file.head.splitlines()) <= 1 and b"POLYGON" not in file.head.upper():
            return []
        raise ObbError(f"{file.name}: no column holds WKT polygons under a header. Add one.")
    delimiter, names, column = found
    names = [CRS_KEY if name.lower() == CRS_KEY else name for name in names]
    rows = list(rows_of(file.utf8().decode(), delimiter, file.name))[1:]
    geometries, systems = [], []
    for line, cells in rows:
        if len(cells) != len(names):
            raise ObbError(
                f"{file.name}, line {line}: this row has {counted(len(cells), 'field')}, but the "
                f"header has {len(names)}. Put quotes round the WKT."
            )
        text, system = (
            cells[column].strip(),
            cells[names.index(CRS_KEY)] if CRS_KEY in names else "",
        )
        if (parts := _POLYGON.match(text)) and parts[1]:
            text, system = parts[2], f"EPSG:{parts[1]}"
        geometries.append(shapely.from_wkt(text or None, "fix"))
        systems.append(system)
        if text and geometries[-1] is None:
            raise ObbError(f"{file.name}, line {line}: {quoted(text)} is not WKT. Correct it.")
    texts: Columns = {
        name: Coded.each([cells[place] for _, cells in rows])
        for place, name in enumerate(names)
        if name and place != column
    }
    fields = Fields(Fields.among(texts, options).roles, layouts=[])
    numbers, origins = Numbers(file.name, delimiter), Origins.within("", [line for line, _ in rows])
    properties = csv.typed_cells(texts | {CRS_KEY: Coded.each(systems)}, fields, origins, numbers)
    numbers.check()
    has_own = any(map(str.strip, systems))
    return features_of(
        properties, geometries, None if has_own or not file.path else system_beside(file.path)
    )


def files(detections: Detections, target: Path) -> dict[str, bytes | None]:
    """GDAL looks for the system in a .prj file, while a pipe can only keep it in a column."""
    shapely, layer = library("shapely", "WKT"), layer_of(detections)
    columns = {layer.spare_name("WKT"): shapely.to_wkt(layer.geometries, rounding_precision=-1)}
    columns |= layer.columns
    if layer.crs:
        columns[CRS_KEY] = [name_of(layer.crs.to_wkt())] * len(layer.geometries)
    text = csv.encode_rows([list(columns), *zip(*columns.values(), strict=True)])
    return {".csv": text, ".prj": layer.crs and layer.crs.to_wkt("WKT1_GDAL").encode()}


FORMAT = layer_format(features, recognises=recognises, files=files)
