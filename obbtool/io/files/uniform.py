"""Records that all look alike, read into columns without a Python object for each.

The first record is the template of the rest. Whatever differs gives None, and a general parser then
makes the same columns, or finds the place of the error.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from obbtool.backends.host import Holds, Template, scan_records
from obbtool.io.files import json
from obbtool.io.files.columns import Coded, Column, Columns, columns_of
from obbtool.io.files.json import MEMBERS, document, first_item, typed
from obbtool.io.files.source import InputFile

_KEY = re.compile(rb'\s*[{,]\s*"(?:[^"\\]|\\.)*"\s*:\s*')
_NUMBER = re.compile(rb"-?\d[\d.eE+-]*")
_ONLY_NUMBERS = re.compile(rb"[][,\s]*(?:-?\d[\d.eE+-]*+[][,\s]*+)+")


class Objects(NamedTuple):
    first: dict[str, Any]
    columns: Columns
    """By key. A member of an object that was entered is under "key/member"."""
    rows: int


def objects_in_lines(text: bytes, lines: int, numbers: Collection[str]) -> Objects | None:
    """JSON Lines. A member named in `numbers` is read as such, if the first's holds no more."""
    record, separator, end = _lines(text)
    found = _objects(text, 0, end, record, separator, numbers, ())
    # A nested value could have run on over a line break, which would also shift the lines' numbers.
    return found if found and found.rows == lines else None


def _lines(text: bytes) -> tuple[bytes, bytes, int]:
    """The first line, what ends it, and where the last one ends."""
    first = text[: text.find(b"\n")] if b"\n" in text else text
    separator = b"\r\n" if first.endswith(b"\r") else b"\n"
    return (
        first.removesuffix(b"\r"),
        separator,
        len(text) - (len(separator) if text.endswith(separator) else 0),
    )


def objects_in_array(
    text: bytes, numbers: Collection[str], entered: Collection[str] = ()
) -> Objects | None:
    """A JSON array, however it is laid out. The members of `entered` objects get columns too."""
    if (span := first_item(text)) is None:
        return None
    (begin, first_end), last = span, text.rfind(b"}") + 1
    if text[last:].strip(b" \t\r\n") != b"]":
        return None
    gap = re.compile(rb"[ \t\r\n]*,[ \t\r\n]*").match(text, first_end)
    return _objects(
        text, begin, last, text[begin:first_end], gap[0] if gap else b",", numbers, entered
    )


def array_columns(file: InputFile, numbers: Collection[str]) -> tuple[Columns, int]:
    """The columns of a file that is a JSON array of objects, and how many rows they have."""
    if found := objects_in_array(file.utf8(), numbers):
        return found.columns, found.rows
    rows = typed(document(file), list[dict[str, Any]], file.name)
    return columns_of(rows), len(rows)


def _objects(
    text: bytes,
    begin: int,
    end: int,
    record: bytes,
    separator: bytes,
    numbers: Collection[str],
    entered: Collection[str],
) -> Objects | None:
    holes: list[tuple[bytes, Holds, int]] = []
    keys: dict[str, int] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    done = 0
    try:
        for key, start, stop in _members(record, 0, "", entered):
            column = keys.setdefault(key, len(keys))
            if key in numbers and (shape := _shape(record[start:stop])) is not None:
                shapes[key] = shape
            is_numeric = key in shapes
            spans = (
                [own.span() for own in _NUMBER.finditer(record, start, stop)]
                if is_numeric
                else [(start, stop)]
            )
            for start, stop in spans:
                holes.append(
                    (record[done:start], Holds.number if is_numeric else Holds.json, column)
                )
                done = stop
        scanned = holes and scan_records(
            text, begin, end, Template(holes, record[done:], separator)
        )
        if not scanned:
            return None
        rows = len(scanned[0][2]) or len(scanned[0][0]) // sum(hole[2] == 0 for hole in holes)
        columns = {
            key: Coded(_decoded(texts), codes) if texts else values.reshape(rows, *shapes[key])
            for key, (values, texts, codes) in zip(keys, scanned, strict=True)
        }
        return Objects(msgspec.json.decode(record), columns, rows)
    except (*json.FAULTS, ValueError):
        return None


def _shape(text: bytes) -> tuple[int, ...] | None:
    """That of a number, or of nested lists of numbers that make an array."""
    with suppress(ValueError, OverflowError):
        if _ONLY_NUMBERS.fullmatch(text):
            return np.array(msgspec.json.decode(text), float).shape
    return None


def _members(
    text: bytes, offset: int, path: str, entered: Collection[str]
) -> Iterator[tuple[str, int, int]]:
    """Each key of an object, and where its value lies."""
    at = 0
    for key, raw in MEMBERS.decode(text).items():
        found = _KEY.match(text, at)
        if not (found and text.startswith(value := bytes(raw), start := found.end())) or (
            entered and "/" in key
        ):
            raise ValueError("a key is repeated, or could be taken for a path")
        at = start + len(value)
        if path + key in entered and value.startswith(b"{"):
            yield from _members(value, offset + start, f"{key}/", entered)
        else:
            yield path + key, offset + start, offset + at
    if text[at:].strip() not in (b"}", b"{}"):
        raise ValueError("a key is repeated")


def _decoded(texts: list[bytes]) -> list[Any]:
    values: list[Any] = msgspec.json.decode(b"[%b]" % b",".join(texts))
    if len(values) != len(texts):
        raise ValueError("a value is empty")
    return values


def cells_in_lines(text: bytes, delimiter: str, are_numbers: Sequence[bool]) -> list[Column] | None:
    """Delimited text: a column for each cell of a row. Text is as CSV means it, without quotes."""
    _, separator, end = _lines(text)
    holes = [
        (delimiter.encode() if place else b"", Holds.number if is_number else Holds.cell, place)
        for place, is_number in enumerate(are_numbers)
    ]
    columns: list[Column] = []
    for numbers, texts, codes in scan_records(
        text, 0, end, Template(holes, b"", separator, delimiter)
    ):
        if None in (cells := list(map(_unquoted, texts))):
            return None
        columns.append(Coded(cells, codes) if texts else numbers)
    return columns or None


def _unquoted(cell: bytes) -> str | None:
    text = cell.decode().lstrip(" ")
    if '"' not in text:
        return text
    return text[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*"', text) else None
