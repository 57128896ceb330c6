"""The fast path for records that all have one layout: scan them straight into columns.

The first record is the template for the rest, and no Python object is made for each record. If any
record differs, these functions return None. The caller then uses a general parser, which makes the
same columns or finds the place of the error.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from obbtool.backends.host import Template, ValueType, scan_records
from obbtool.io.files import json
from obbtool.io.files.columns import Coded, Column, Columns, columns_of
from obbtool.io.files.json import MEMBER_DECODER, convert_value, document, first_item
from obbtool.io.files.source import InputFile

_KEY = re.compile(rb'\s*[{,]\s*"(?:[^"\\]|\\.)*"\s*:\s*')
_NUMBER = re.compile(rb"-?\d[\d.eE+-]*")
_ONLY_NUMBERS = re.compile(rb"[][,\s]*(?:-?\d[\d.eE+-]*+[][,\s]*+)+")


class Objects(NamedTuple):
    """JSON objects as columns."""

    first: dict[str, Any]
    columns: Columns
    """By key. The members of a flattened object are named "key/member"."""
    rows: int


def objects_in_lines(text: bytes, lines: int, numbers: Collection[str]) -> Objects | None:
    """Scan JSON Lines. Keys in `numbers` become arrays if the first record has numbers there."""
    record, separator, end = _line_layout(text)
    found = _scan_objects(text, 0, end, record, separator, numbers, ())
    # A nested value may span several lines, which would make the line numbers wrong.
    return found if found and found.rows == lines else None


def objects_in_array(
    text: bytes, numbers: Collection[str], flatten: Collection[str] = ()
) -> Objects | None:
    """Scan a JSON array. The objects under the keys in `flatten` give a column for each member."""
    if (span := first_item(text)) is None:
        return None
    (begin, first_end), last = span, text.rfind(b"}") + 1
    if text[last:].strip(b" \t\r\n") != b"]":
        return None
    gap = re.compile(rb"[ \t\r\n]*,[ \t\r\n]*").match(text, first_end)
    return _scan_objects(
        text, begin, last, text[begin:first_end], gap[0] if gap else b",", numbers, flatten
    )


def array_columns(file: InputFile, numbers: Collection[str]) -> tuple[Columns, int]:
    """The columns of a file that is a JSON array of objects, and how many rows they have."""
    if found := objects_in_array(file.utf8(), numbers):
        return found.columns, found.rows
    rows = convert_value(document(file), list[dict[str, Any]], file.name)
    return columns_of(rows), len(rows)


def cells_in_lines(text: bytes, delimiter: str, are_numbers: Sequence[bool]) -> list[Column] | None:
    """Scan delimited text into one column for each cell of a row. CSV quoting is removed."""
    _, separator, end = _line_layout(text)
    holes = [
        (
            delimiter.encode() if place else b"",
            ValueType.number if is_number else ValueType.cell,
            place,
        )
        for place, is_number in enumerate(are_numbers)
    ]
    columns: list[Column] = []
    for numbers, texts, codes in scan_records(
        text, 0, end, Template(holes, b"", separator, delimiter)
    ):
        if None in (cells := list(map(_unquote, texts))):
            return None
        columns.append(Coded(cells, codes) if texts else numbers)
    return columns or None


def _line_layout(text: bytes) -> tuple[bytes, bytes, int]:
    """Return the first line, the line ending, and the offset at which the last line ends."""
    first = text[: text.find(b"\n")] if b"\n" in text else text
    separator = b"\r\n" if first.endswith(b"\r") else b"\n"
    end = len(text) - (len(separator) if text.endswith(separator) else 0)
    return first.removesuffix(b"\r"), separator, end


def _scan_objects(
    text: bytes,
    begin: int,
    end: int,
    record: bytes,
    separator: bytes,
    numbers: Collection[str],
    flatten: Collection[str],
) -> Objects | None:
    """Scan `text[begin:end]`. The template is `record`, with a hole in place of each value."""
    holes: list[tuple[bytes, ValueType, int]] = []
    keys: dict[str, int] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    done = 0
    try:
        for key, start, stop in _member_spans(record, 0, "", flatten):
            column = keys.setdefault(key, len(keys))
            if key in numbers and (shape := _numeric_shape(record[start:stop])) is not None:
                shapes[key] = shape
            is_numeric = key in shapes
            spans = (
                [number.span() for number in _NUMBER.finditer(record, start, stop)]
                if is_numeric
                else [(start, stop)]
            )
            for start, stop in spans:
                holes.append(
                    (record[done:start], ValueType.number if is_numeric else ValueType.json, column)
                )
                done = stop
        scanned = holes and scan_records(
            text, begin, end, Template(holes, record[done:], separator)
        )
        if not scanned:
            return None
        rows = len(scanned[0][2]) or len(scanned[0][0]) // sum(hole[2] == 0 for hole in holes)
        columns = {
            key: Coded(_decode_values(texts), codes)
            if texts
            else values.reshape(rows, *shapes[key])
            for key, (values, texts, codes) in zip(keys, scanned, strict=True)
        }
        return Objects(msgspec.json.decode(record), columns, rows)
    except (*json.FAULTS, ValueError):
        return None


def _numeric_shape(text: bytes) -> tuple[int, ...] | None:
    """The array shape of a JSON number or of nested lists of numbers. Otherwise None."""
    with suppress(ValueError, OverflowError):
        if _ONLY_NUMBERS.fullmatch(text):
            return np.array(msgspec.json.decode(text), float).shape
    return None


def _member_spans(
    text: bytes, offset: int, path: str, flatten: Collection[str]
) -> Iterator[tuple[str, int, int]]:
    """Yield each key of an object, with the start and end of its value."""
    at = 0
    for key, raw in MEMBER_DECODER.decode(text).items():
        found = _KEY.match(text, at)
        if not (found and text.startswith(value := bytes(raw), start := found.end())) or (
            flatten and "/" in key
        ):
            raise ValueError("a key is repeated, or could be taken for a path")
        at = start + len(value)
        if path + key in flatten and value.startswith(b"{"):
            yield from _member_spans(value, offset + start, f"{key}/", flatten)
        else:
            yield path + key, offset + start, offset + at
    if text[at:].strip() not in (b"}", b"{}"):
        raise ValueError("a key is repeated")


def _decode_values(texts: list[bytes]) -> list[Any]:
    values: list[Any] = msgspec.json.decode(b"[%b]" % b",".join(texts))
    if len(values) != len(texts):
        raise ValueError("a value is empty")
    return values


def _unquote(cell: bytes) -> str | None:
    text = cell.decode().lstrip(" ")
    if '"' not in text:
        return text
    return text[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*"', text) else None
