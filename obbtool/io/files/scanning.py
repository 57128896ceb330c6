"""Scan JSON objects and rows of CSV straight into columns, with no Python object for each record.

If the text is invalid or unusual, these functions return None. The caller then uses a general
parser, which makes the same columns or finds the place of the error.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.backends.scanners import scan_cells, scan_objects
from obbtool.core.arrays import Floats, Indices
from obbtool.io.files import json
from obbtool.io.files.columns import Coded, Column, Columns, RaggedNumbers, as_coded, columns_of
from obbtool.io.files.json import convert_value, document, first_item
from obbtool.io.files.source import InputFile

_BLOCK_BYTES, _MAX_FIRST_BYTES = 1 << 22, 1 << 17
_ARRAY_GAP = re.compile(rb"[ \t\r\n]*,[ \t\r\n]*")
_OPENING = re.compile(rb'\{(?:\s*"[^"]*")?')

_Blocks = Callable[[], Iterable[tuple[bytes, int]]]


class Objects(NamedTuple):
    """JSON objects as columns."""

    columns: Columns
    """By key. The members of a flattened object are named "key/member", and it becomes {}."""
    rows: int
    as_written: Callable[[str], Coded]
    """Returns a column of numbers with its values as they were written, such as 1 and not 1.0."""


def objects_in_lines(text: bytes, lines: int, numbers: Collection[str]) -> Objects | None:
    """Scan JSON Lines. The keys in `numbers` are expected to hold numbers, or lists of them."""
    boundary = b"}" + _line_end(text) + b"{"
    found = _scan(lambda: [(text, len(text))], len(text), "\n", boundary, numbers, ())
    # A blank line, or a value that spans several lines, would make the line numbers wrong.
    return found if found and found.rows == lines else None


def objects_in_array(
    text: InputFile | memoryview, numbers: Collection[str], flatten: Collection[str] = ()
) -> Objects | None:
    """Scan a JSON array. The objects under the keys in `flatten` give a column for each member.

    A large file is read one block at a time, since its text is larger than its columns.
    """

    def read(start: int, size: int) -> bytes:
        if isinstance(text, InputFile):
            return text.read_at(start, size)
        return bytes(text[start : start + size])

    size = text.byte_count() if isinstance(text, InputFile) else len(text)
    if (span := first_item(head := read(0, _MAX_FIRST_BYTES))) is None:
        return None
    begin, first_end = span
    tail = read(tail_start := max(size - _MAX_FIRST_BYTES, 0), _MAX_FIRST_BYTES)
    if tail[(last := tail.rfind(b"}") + 1) :].strip(b" \t\r\n") != b"]":
        return None
    gap = found[0] if (found := _ARRAY_GAP.match(head, first_end)) else b","
    boundary = b"}" + gap + _OPENING.findall(head, begin, first_end)[0]

    def blocks() -> Iterator[tuple[bytes, int]]:
        start, end, wanted = begin, tail_start + last, _BLOCK_BYTES
        while start + wanted < end:
            if length := (block := read(start, wanted)).rfind(boundary) + 1:
                yield block, length
                start += length + len(gap)
            else:
                wanted *= 2
        yield (block := read(start, end - start)), len(block)

    return _scan(blocks, size, ",", boundary, numbers, flatten)


def array_columns(file: InputFile, numbers: Collection[str]) -> tuple[Columns, int]:
    """The columns of a file that is a JSON array of objects, and how many rows they have."""
    if found := objects_in_array(file, numbers):
        return found.columns, found.rows
    rows = convert_value(document(file), list[dict[str, Any]], file.name)
    return columns_of(rows), len(rows)


def cells_in_lines(text: bytes, delimiter: str, are_numbers: Sequence[bool]) -> list[Column] | None:
    """Scan delimited text into one column for each cell of a row. CSV quoting is removed."""
    line_end = _line_end(text)
    size = len(text) - (len(line_end) if text.endswith(line_end) else 0)
    if not (scanned := scan_cells(text, size, are_numbers, delimiter, line_end)):
        return None
    rows, _, scanned_columns = scanned
    columns: list[Column] = []
    for numbers, texts, codes in scanned_columns:
        if None in (cells := list(map(_unquote, texts))):
            return None
        columns.append(_as_coded(cells, codes, rows) if texts else numbers)
    return columns


def _line_end(text: bytes) -> bytes:
    """The line ending of the first line."""
    return b"\r\n" if text.endswith(b"\r", 0, max(text.find(b"\n"), 0)) else b"\n"


def _scan(
    blocks: _Blocks,
    size: int,
    separator: str,
    boundary: bytes,
    numbers: Collection[str],
    flatten: Collection[str],
) -> Objects | None:
    def as_name(key: str) -> str:
        return msgspec.json.encode(key.split("/", bool(flatten)))[1:-1].decode()

    @cache
    def without_numbers() -> Columns:
        found = _scan(blocks, size, separator, boundary, (), flatten)
        assert found  # Numbers are the stricter way to read the same text.
        return found.columns

    def as_written(key: str) -> Coded:
        return as_coded(without_numbers()[key])

    numeric, flattened = list(map(as_name, numbers)), list(map(as_name, flatten))
    if not (scanned := scan_objects(blocks(), size, numeric, flattened, separator, boundary)):
        return None
    rows, names, scanned_columns = scanned
    columns: Columns = {}
    try:
        for name, (values, texts, codes) in zip(names, scanned_columns, strict=True):
            path = msgspec.json.decode(b"[%b]" % name)
            if (key := "/".join(path)) in columns or (flatten and "/" in path[0]):
                return None  # A key is spelt in two ways, or could be taken for a path.
            columns[key] = column = _as_coded(_decode_values(texts), codes, rows)
            if len(values) or (name.decode() in numeric and dict in column.types()):
                columns[key] = _as_numbers(values, texts, column, partial(as_written, key))
    except (*json.FAULTS, ValueError):
        return None
    return Objects(columns, rows, as_written)


def _as_coded(values: list[Any], codes: Indices, rows: int) -> Coded:
    return Coded(values, codes) if len(codes) else Coded.repeated(values[0], rows)


def _decode_values(texts: list[bytes]) -> list[Any]:
    """Decode JSON values. An empty text gives UNSET."""
    values: list[Any] = msgspec.json.decode(b"[%b]" % b",".join(filter(None, texts)))
    if b"" in texts:
        values.insert(texts.index(b""), UNSET)
    if len(values) != len(texts):
        raise ValueError("a text is not one value")
    return values


def _as_numbers(
    numbers: Floats, texts: list[bytes], shapes: Coded, as_written: Callable[[], Coded]
) -> Column:
    """Divide the numbers among the rows, whose shapes have 0 in place of each number."""
    if len(texts) == 1 and len(numbers):
        with suppress(ValueError):  # The lists in one value may differ in length.
            return numbers.reshape(len(shapes.codes), *np.shape(shapes.values[0]))
    counts = [0 if text.strip(b"[0,]") else text.count(b"0") for text in texts]
    return RaggedNumbers(numbers, shapes, np.array(counts), as_written)


def _unquote(cell: bytes) -> str | None:
    text = cell.decode().lstrip(" ")
    if '"' not in text:
        return text
    return text[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*"', text) else None
