"""The table of formats, and format detection. Each format's module is imported on first use."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from obbtool.core.arguments import FilePath
from obbtool.core.errors import ObbError, cli_or_python, one_of, quote, quote_list
from obbtool.io.files.sink import format_suffix, is_folder, is_stream
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions


class Entry(NamedTuple):
    """What is known of a format without importing its module."""

    module: str
    """The module that defines `FORMAT`, or "module:NAME" for another attribute."""
    suffix: str
    begins: tuple[bytes, ...] = ()
    """The bytes that a file can start with. Empty for plain text, which can start with anything."""
    is_written: bool = True
    holds: bytes = b""
    """Bytes that every such file has near its start. Without them, the module is not imported."""


_JSON, _XML = (b"[", b"{"), (b"<", b"\xff\xfe<", b"\xfe\xff\0<")
FORMATS = {
    "paddleocr3": Entry("paddleocr:RESULTS", ".json", _JSON, is_written=False, holds=b'_polys"'),
    "mmdet3d": Entry("mmdet3d", ".json", _JSON, is_written=False, holds=b'_3d"'),
    "jsonl": Entry("jsonl", ".jsonl", _JSON),
    "geojson": Entry("geojson", ".geojson", (*_JSON, b"\x1e")),
    "geojsonl": Entry("geojson:LINES", ".geojsonl", (b"\x1e",)),
    "geojsons": Entry("geojson:SEQUENCE", ".geojsons", (b"\x1e",)),
    "gpkg": Entry("ogr", ".gpkg", (b"SQLite format 3",)),
    "shapefile": Entry("ogr:SHAPEFILE", ".shp", (b"\0\0\x27\x0a",)),
    "flatgeobuf": Entry("ogr:FLATGEOBUF", ".fgb", (b"fgb",)),
    "labelme": Entry("labelme", ".json", _JSON),
    "labelstudio": Entry("labelstudio", ".json", _JSON, is_written=False),
    "mmocr": Entry("mmocr", ".json", _JSON, is_written=False),
    "ultralytics": Entry("ultralytics", ".json", _JSON, is_written=False),
    "soda": Entry("coco:SODA", ".json", _JSON, is_written=False),
    "coco": Entry("coco", ".json", _JSON),
    "coco-bbox5": Entry("coco:BBOX5", ".json", _JSON),
    "mmrotate": Entry("coco:MMROTATE", ".json", _JSON, is_written=False),
    "json": Entry("json_array", ".json", _JSON),
    "npy": Entry("npy", ".npy", (b"\x93NUMPY",)),
    "npz": Entry("npz", ".npz", (b"PK",)),
    "geoparquet": Entry("geoparquet", ".geoparquet", (b"PAR1",)),
    "parquet": Entry("parquet", ".parquet", (b"PAR1",)),
    "cvat": Entry("cvat", ".xml", _XML, is_written=False),
    "hrsc": Entry("hrsc", ".xml", _XML, is_written=False),
    "voc": Entry("voc", ".xml", _XML, is_written=False),
    "rolabelimg": Entry("voc", ".xml", _XML, is_written=False),
    "dior": Entry("voc", ".xml", _XML, is_written=False),
    "msra": Entry("msra", ".gt", is_written=False),
    "paddleocr": Entry("paddleocr", ".txt", is_written=False, holds=b"["),
    "totaltext": Entry("totaltext", ".txt", is_written=False, holds=b"[["),
    "kitti": Entry("kitti", ".txt"),
    "task2": Entry("task1:TASK2", ".txt"),
    "task1": Entry("task1", ".txt"),
    "icdar": Entry("icdar", ".txt"),
    "dota": Entry("dota", ".txt"),
    "openpcdet": Entry("openpcdet", ".txt", is_written=False),
    "yolo": Entry("yolo", ".txt"),
    "yolo-hbox": Entry("yolo:FIVE_COLUMNS", ".txt"),
    "wkt": Entry("wkt", ".csv"),
    "csv": Entry("csv", ".csv"),
    "rows": Entry("rows", ".txt", is_written=False),
}
"""The formats, in the order in which detection tries them."""
WRITERS = [name for name, entry in FORMATS.items() if entry.is_written]
_BY_SUFFIX = {FORMATS[name].suffix: name for name in WRITERS} | {".json": "json", ".txt": "dota"}
SUFFIXES = set(_BY_SUFFIX)


def load_format(name: str) -> Format:
    """Import a format by its name."""
    return _import_format(FORMATS[one_of("format", name, FORMATS)].module)


@cache  # Each file of a folder asks again.
def _import_format(path: str) -> Format:
    module, _, attribute = path.partition(":")
    format: Format = getattr(import_module(f"obbtool.io.formats.{module}"), attribute or "FORMAT")
    return format


def suffixes_in_folders(name: str | None) -> list[set[str]]:
    """Sets of suffixes in order of preference. A folder is read using the first that matches."""
    if name:
        return [{FORMATS[one_of("format", name, FORMATS)].suffix}]
    return [{".json", ".jsonl", ".npy", ".txt"}, {entry.suffix for entry in FORMATS.values()}]


def recognise(files: Sequence[InputFile], options: ReadOptions) -> Format:
    """Detect the format of a file, or of a folder from its first recognisable file."""
    if options.class_scores.path is not None:
        return load_format("npz")
    if options.format:
        return load_format(options.format)
    suffixes = sorted({file.suffix for file in files})
    if len(suffixes) > 1:
        raise ObbError(
            f"{Path(files[0].name).parent}: this folder mixes {quote_list(suffixes)} files. Choose "
            f"the format to read with {options.spell('format')}, or keep only one type of file in "
            "the folder."
        )
    for file in files:
        for format in _candidates(file, options):
            if format.recognises(file):
                return format
    unknown = next((file for file in files if file.head), None)
    if unknown is None or suffixes[0] in SUFFIXES - {".txt"}:
        return load_format(_BY_SUFFIX.get(suffixes[0], "jsonl"))
    if unknown.head.startswith(_XML):
        raise ObbError(
            f"{unknown.name}: this XML is in none of the formats that obbtool reads, such as VOC "
            "and CVAT. Write its boxes as CSV or JSON Lines."
        )
    lines = next(unknown.batches(), None)
    if lines is None:
        return load_format("dota")
    line = lines.text[0].strip()
    raise ObbError(
        f"{lines.origins.locate(0)}: no format fits the line {quote(line)}. "
        f"{_remedy_for(line, options)}"
    )


def detect_by_content(file: InputFile) -> str | None:
    """The format that a file's content shows, whatever its extension suggests."""
    from obbtool.io.formats.csv import has_a_header

    if file.suffix == ".csv":
        return "csv" if has_a_header(file) else None
    names = (name for name, entry in FORMATS.items() if entry.suffix == file.suffix != ".txt")
    with suppress(ObbError):
        found = next((name for name in names if load_format(name).recognises(file)), None)
        if found and file.suffix == ".xml":
            from obbtool.io.files.xml import root

            root(file)  # XML is recognised by its first tag, but a broken file is in no format.
        return found
    return None


def _candidates(file: InputFile, options: ReadOptions) -> Iterator[Format]:
    """Yield the formats to try for a file. Each is imported only when it is reached."""
    entries, head = FORMATS.items(), file.head
    for entry in FORMATS.values():
        if head.startswith(entry.begins) and entry.holds in head:
            yield _import_format(entry.module)
    if file.suffix in (".npy", ".npz", ".parquet", ".geoparquet", ".gpkg", ".shp", ".fgb"):
        return
    if b"POLYGON" in file.head or b"Polygon (" in file.head:
        yield load_format("wkt")
    if options.columns and not file.head.startswith(_XML):
        yield load_format("csv")
        yield load_format("rows").replace(recognises=lambda file: bool(file.head))
    elif file.suffix not in (".csv", ".tsv"):
        for name, entry in entries:
            is_text = not entry.begins and entry.suffix in (".txt", file.suffix)
            if is_text and entry.holds in file.head[:1024]:
                yield load_format(name)
    yield load_format("csv")


def _remedy_for(line: str, options: ReadOptions) -> str:
    """The remedy for a line of text that fits no format."""
    from obbtool.io.files.columns import is_number

    fields = line.split()
    columns = options.spell("columns", "cx,cy,w,h,angle,score,label")
    if "," in line or ";" in line:
        return (
            "DOTA and YOLO text need spaces between fields, and '.' as the decimal separator. If "
            "the fields are 'left,top,right,bottom,text', pass "
            f"{options.spell('format', 'icdar')}. Otherwise name the columns, as in {columns}."
        )
    if not all(map(is_number, fields)):
        return (
            f"Remove any title or header line, or name the columns, as in {columns}. The formats "
            f"are {quote_list(FORMATS, 40)}."
        )
    if len(fields) == 8 or (len(fields) == 9 and fields[7].isdigit() and "." in fields[8]):
        return (
            f"Pass {options.spell('format', 'openpcdet')} for 'x y z dx dy dz heading class "
            "[score]'. For another layout, name the columns, as in "
            f"{options.spell('columns', 'box')}."
        )
    if len(fields) not in (9, 10, 11):
        return f"Name the columns, as in {columns}."
    return (
        f"Pass {options.spell('format', 'task1')} for 'image score x1 y1 ... y4', "
        f"{options.spell('format', 'dota')} for 'x1 y1 ... y4 class difficult', or "
        f"{options.spell('format', 'yolo')} for 'class x1 y1 ... y4 score'. For another layout, "
        f"name the columns, as in {options.spell('columns', 'label,box,score')}."
    )


def format_for_path(target: FilePath, scored: bool = True) -> str:
    """The format that an output path implies. Text is Task1 with scores, and DOTA without."""
    suffix = ".txt" if is_folder(target) else format_suffix(target)
    if suffix in (".txt", ".zip"):
        return "task1" if scored else "dota"
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if is_stream(target):
        return "jsonl"
    flag = cli_or_python(command_line="--to", python="`format`")
    raise ObbError(
        f"{target}: the output format cannot be chosen from this name. Give the format with "
        f"{flag}, or end the name with one of {', '.join(sorted(SUFFIXES))}, .zip. For a "
        "folder, end the name with '/'."
    )
