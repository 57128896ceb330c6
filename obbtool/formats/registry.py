"""The formats, and which one a file or a path means."""

from collections.abc import Sequence
from pathlib import Path

from obbtool.errors import ObbError, listed, one_of, quoted
from obbtool.formats import dota, json_array, jsonl, npy, npz, spaced, task1
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.sink import Target, is_folder, is_stream
from obbtool.formats.source import InputFile

FORMATS = {
    format.name: format
    for format in (
        npy.FORMAT,
        npz.FORMAT,
        jsonl.FORMAT,
        json_array.FORMAT,
        task1.FORMAT,
        dota.FORMAT,
    )
}
"""In the order in which they are asked whether they recognise a file."""
WRITERS = {name: format for name, format in FORMATS.items() if format.encode}
SUFFIXES = {format.suffix for format in WRITERS.values()}
IN_FOLDERS = (SUFFIXES, {npz.FORMAT.suffix})
"""A folder stands for its files of the first of these sets of which it has any."""


def named(name: str) -> Format:
    return FORMATS[one_of("format", name, FORMATS)]


def recognise(files: Sequence[InputFile], options: ReadOptions) -> Format:
    """The one format of a file, or of a folder's files: that of the first which shows it."""
    if options.scores is not None:
        return npz.FORMAT
    if options.format:
        return named(options.format)
    suffixes = sorted({file.suffix for file in files})
    if len(suffixes) > 1:
        raise ObbError(
            f"{Path(files[0].name).parent}: this folder mixes {listed(suffixes)} files. Say which "
            f"to read with {options.prefix}from, or keep one kind in it."
        )
    for file in files:
        for format in FORMATS.values():
            if format.recognises(file):
                return format
    by_suffix = [format for format in FORMATS.values() if format.suffix == suffixes[0]]
    unclear = next((file for file in files if file.head), None)
    if unclear is None or len(by_suffix) == 1:
        return by_suffix[-1] if by_suffix else jsonl.FORMAT
    if unclear.head.startswith(b"PK\x03\x04"):
        raise ObbError(f"{unclear.name}: this is a zip archive. Unpack it, and name the folder.")
    lines = next(unclear.batches(), None)
    if lines is None:
        return dota.FORMAT
    line = lines.text[0].strip()
    raise ObbError(
        f"{lines.origins.locate(0)}: {quoted(line)} does not show the format. "
        f"{_advice(line, options.prefix)}"
    )


def _advice(line: str, prefix: str) -> str:
    fields = line.split()
    if "," in line or ";" in line:
        return "Text files need spaces between fields, and points for decimals."
    if not all(map(spaced.is_number, fields)):
        return "Remove any title or header line; the formats are " + listed(FORMATS) + "."
    if len(fields) not in (9, 10):
        return "Save bare rows of numbers as NPY, or as a JSON list of lists."
    if fields[0].isdigit() and all(abs(float(field)) < 2 for field in fields[1:]):
        return (
            "It looks like YOLO's normalised corners, which are not read: save them as records. "
            f"Only if it is 'image score x1 y1 ... y4', pass {prefix}from task1."
        )
    return (
        f"Pass {prefix}from task1 for 'image score x1 y1 ... y4', or {prefix}from dota for "
        "'x1 y1 ... y4 class difficult'."
    )


def implied_by(target: Target, scored: bool = True) -> Format:
    """The format that a path means. Text is Task1 for boxes with scores, and DOTA for others."""
    suffix = ".txt" if is_folder(target) else Path(target).suffix.lower()
    if suffix == ".txt":
        return task1.FORMAT if scored else dota.FORMAT
    for format in WRITERS.values():
        if format.suffix == suffix:
            return format
    if is_stream(target):
        return jsonl.FORMAT
    raise ObbError(
        f"{target}: the name does not show the format. End it with "
        f"{', '.join(sorted(SUFFIXES))} or / for a folder, or pass --to."
    )
