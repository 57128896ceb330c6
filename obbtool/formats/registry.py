"""The table of formats, and format detection. Each format's module is imported on first use."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from obbtool.errors import ObbError, listed, one_of, option, quoted
from obbtool.files.sink import format_suffix, is_folder, is_stream
from obbtool.files.source import FilePath, InputFile
from obbtool.formats.base import Format, ReadOptions


class Entry(NamedTuple):
    module: str
    """The module that defines `FORMAT`, or "module:NAME" for another attribute."""
    suffix: str
    begins: tuple[bytes, ...] = ()
    """The bytes that a file can start with. Empty for plain text, which can start with anything."""
    is_written: bool = True


_JSON, _XML = (b"[", b"{"), (b"<",)
FORMATS = {
    "jsonl": Entry("jsonl", ".jsonl", _JSON),
    "geojson": Entry("geojson", ".geojson", (*_JSON, b"\x1e")),
    "labelme": Entry("labelme", ".json", _JSON, is_written=False),
    "ultralytics": Entry("ultralytics", ".json", _JSON, is_written=False),
    "coco": Entry("coco", ".json", _JSON),
    "coco-bbox5": Entry("coco:BBOX5", ".json", _JSON),
    "mmrotate": Entry("coco:MMROTATE", ".json", _JSON, is_written=False),
    "json": Entry("json_array", ".json", _JSON),
    "npy": Entry("npy", ".npy", (b"\x93NUMPY",)),
    "npz": Entry("npz", ".npz", (b"PK",)),
    "parquet": Entry("parquet", ".parquet", (b"PAR1",)),
    "cvat": Entry("cvat", ".xml", _XML, is_written=False),
    "hrsc": Entry("hrsc", ".xml", _XML, is_written=False),
    "rolabelimg": Entry("voc", ".xml", _XML, is_written=False),
    "dior": Entry("voc", ".xml", _XML, is_written=False),
    "task1": Entry("task1", ".txt"),
    "icdar": Entry("icdar", ".txt"),
    "dota": Entry("dota", ".txt"),
    "yolo": Entry("yolo", ".txt"),
    "csv": Entry("csv", ".csv"),
}
"""The formats, in the order in which detection tries them."""
WRITERS = [name for name, entry in FORMATS.items() if entry.is_written]
_BY_SUFFIX = {FORMATS[name].suffix: name for name in WRITERS} | {".json": "json", ".txt": "dota"}
SUFFIXES = set(_BY_SUFFIX)


def named(name: str) -> Format:
    module, _, attribute = FORMATS[one_of("format", name, FORMATS)].module.partition(":")
    format: Format = getattr(import_module(f"obbtool.formats.{module}"), attribute or "FORMAT")
    return format


def suffixes_in_folders(name: str | None) -> list[set[str]]:
    """Sets of suffixes in order of preference. A folder is read using the first that matches."""
    if name:
        return [{FORMATS[one_of("format", name, FORMATS)].suffix}]
    return [{".json", ".jsonl", ".npy", ".txt"}, {entry.suffix for entry in FORMATS.values()}]


def recognise(files: Sequence[InputFile], options: ReadOptions) -> Format:
    """Detect the format of a file, or of a folder from its first recognisable file."""
    if options.scores is not None:
        return named("npz")
    if options.format:
        return named(options.format)
    suffixes = sorted({file.suffix for file in files})
    if len(suffixes) > 1:
        raise ObbError(
            f"{Path(files[0].name).parent}: this folder mixes {listed(suffixes)} files. Say which "
            f"to read with {options.spell('format')}, or keep one kind in it."
        )
    for file in files:
        for format in _candidates(file):
            if format.recognises(file):
                return format
    unclear = next((file for file in files if file.head), None)
    if unclear is None or suffixes[0] in SUFFIXES - {".txt"}:
        return named(_BY_SUFFIX.get(suffixes[0], "jsonl"))
    if unclear.head.startswith(_XML):
        raise ObbError(f"{unclear.name}: this XML is not roLabelImg's, DIOR-R's, HRSC's or CVAT's.")
    lines = next(unclear.batches(), None)
    if lines is None:
        return named("dota")
    line = lines.text[0].strip()
    raise ObbError(
        f"{lines.origins.locate(0)}: {quoted(line)} does not show the format. "
        f"{_advice(line, options)}"
    )


def _candidates(file: InputFile) -> Iterator[Format]:
    entries = FORMATS.items()
    yield from (named(name) for name, entry in entries if file.head.startswith(entry.begins))
    if file.suffix not in (".csv", ".tsv", ".npy", ".npz", ".parquet"):
        yield from (named(name) for name, entry in entries if entry.suffix == ".txt")
    if file.suffix not in (".npy", ".npz", ".parquet"):
        yield named("csv")


def _advice(line: str, options: ReadOptions) -> str:
    from obbtool.files.numbers import is_number

    fields = line.split()
    if "," in line or ";" in line:
        return (
            "DOTA and YOLO text need spaces between fields, and points for decimals. For a table, "
            f"pass {options.spell('format', 'csv')}."
        )
    if not all(map(is_number, fields)):
        return f"Remove any title or header line; the formats are {listed(FORMATS, 30)}."
    if len(fields) not in (9, 10, 11):
        return "Save bare rows of numbers as NPY or CSV. YOLO-OBB has a class and eight numbers."
    return (
        f"Pass {options.spell('format', 'task1')} for 'image score x1 y1 ... y4', "
        f"{options.spell('format', 'dota')} for 'x1 y1 ... y4 class difficult', or "
        f"{options.spell('format', 'yolo')} for 'class x1 y1 ... y4 score'."
    )


def implied_by(target: FilePath, scored: bool = True) -> str:
    """The format that an output path implies. Text is Task1 with scores, and DOTA without."""
    suffix = ".txt" if is_folder(target) else format_suffix(target)
    if suffix in (".txt", ".zip"):
        return "task1" if scored else "dota"
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if is_stream(target):
        return "jsonl"
    raise ObbError(
        f"{target}: the name does not show the format. End it with {', '.join(sorted(SUFFIXES))}, "
        f".zip or / for a folder, or pass {option('to')}."
    )
