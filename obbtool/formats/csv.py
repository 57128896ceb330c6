"""CSV, as programs write it and as spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, quoted
from obbtool.files.numbers import is_number
from obbtool.files.source import Chunk, InputFile
from obbtool.files.uniform import Coded, Column, cells_in_lines
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared.builder import TableBuilder
from obbtool.formats.shared.cells import Numbers, as_name, rows_of
from obbtool.formats.shared.fields import Fields
from obbtool.formats.shared.flat_tables import as_columns
from obbtool.image_table import IMAGE_KEYS
from obbtool.names import Origins, index_or_name

_DELIMITERS = ",;\t| "
_MAX_TITLE_ROWS = 20
_FORMULA = re.compile(r"'*\s*[-=+@]|'*[\t\r]")
"""Text that a spreadsheet would run as a formula. It is escaped with a leading apostrophe."""
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_SUMMARY = re.compile(r"(grand |sub)?total:?|sum|average", re.IGNORECASE)
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}
Header = tuple[str, int, list[str]]
"""The delimiter, line and names of the first row that names a box."""


def recognises(file: InputFile) -> bool:
    text = file.head.decode(errors="replace")
    return file.suffix in (".csv", ".tsv") or _header(text, file.name, ReadOptions()) is not None


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    chunks = file.chunks()
    chunk = next(chunks, None) or Chunk(b"", file.name, 1, 0)
    if (
        found := _header(chunk.text[: 1 << 18].decode(errors="ignore"), file.name, options)
    ) is None:
        yield from _without_a_header(_joined(chunk, chunks), file, options)
        return
    delimiter, start, names = found
    fields = Fields.among(names, options)
    fields.check(names, f"{file.name}, line {start}", options, needs_box=True)
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ObbError(f"{file.name}, line {start}: two columns are named {quoted(twice[0])}.")

    numbers, rest = Numbers(file.name, delimiter), chunk.without_lines(start)
    while fields.numeric and delimiter != " " and rest.text:
        if (part := _by_columns(rest, found, fields, numbers)) is None:
            break
        yield part
        if (following := next(chunks, None)) is None:
            return
        rest = following
    yield _by_rows(_joined(rest, chunks), rest.first, found, fields, numbers, file)


def _joined(first: Chunk, others: Iterable[Chunk]) -> str:
    return b"".join(chunk.text for chunk in chain([first], others)).decode()


def _by_columns(
    chunk: Chunk, header: Header, fields: Fields, numbers: Numbers
) -> Detections | None:
    """None unless each line is a whole box in plain numbers."""
    delimiter, _, names = header
    if not (
        cells := cells_in_lines(chunk.text, delimiter, [name in fields.numeric for name in names])
    ):
        return None
    if isinstance(cells[0], Coded) and any(
        _SUMMARY.fullmatch(own.strip()) for own in cells[0].values
    ):
        return None
    keys = {name: key for key, name in fields.keys.items()}

    def value(name: str, cell: str) -> Any:
        if not cell.strip():
            return UNSET
        return own_value(keys[name], cell, 0, numbers) if name in keys else other_value(cell)

    columns = {
        name: column.mapped(partial(value, name)) if isinstance(column, Coded) else column
        for name, column in zip(names, cells, strict=True)
        if name
    }
    table = fields.table(
        columns, Origins.within(chunk.place, chunk.first + np.arange(chunk.length))
    )
    if table and not numbers.has_points:
        numbers.has_points = chunk.text.count(b".") > sum(map(_points_in_text, cells))
    return table


def _points_in_text(column: Column) -> int:
    if not isinstance(column, Coded):
        return 0
    return int(np.bincount(column.codes) @ [cell.count(".") for cell in column.values])


def _by_rows(
    text: str, first: int, header: Header, fields: Fields, numbers: Numbers, file: InputFile
) -> Detections:
    """The rest of the file, from the line numbered `first`."""
    (delimiter, start, names), shapes = header, TableBuilder(file, "line")
    least = max(place for place, name in enumerate(names, 1) if name)
    last_line = text.rstrip(_DELIMITERS + " \r\n").count("\n") + first
    for line, cells in rows_of(text, delimiter, file.name, first=first):
        if cells[-1].strip() == names[-1] and _names(cells, delimiter) == names:
            continue
        if _SUMMARY.fullmatch(cells[0].strip()) and start + 1 < line >= last_line:
            raise ObbError(
                f"{shapes.place(line)}: this row of {quoted(cells[0])} is not a box. Remove it."
            )
        if len(cells) < least or any(cell.strip() for cell in cells[len(names) :]):
            remedy = (
                "Add the cell that is missing, even if it is empty"
                if len(cells) < least
                else f"Put quotes round any field that holds {quoted(delimiter)}"
            )
            raise ObbError(
                f"{shapes.place(line)}: this row has {counted(len(cells), 'field')}, but the "
                f"header has {len(names)}. {remedy}."
            )
        row = {
            name: cell for name, cell in zip(names, cells, strict=False) if name and cell.strip()
        }
        record, others = fields.split(row)
        typed = {key: own_value(key, value, line, numbers) for key, value in record.items()}
        shapes.add(line, typed, {key: other_value(cell) for key, cell in others.items()})
    numbers.check()
    return shapes.table()


def _header(text: str, place: str, options: ReadOptions) -> Header | None:
    for delimiter in _DELIMITERS:
        rows = rows_of(text[: 1 << 16], delimiter, place, is_whole=False)
        for line, cells in islice(rows, _MAX_TITLE_ROWS):
            if Fields.among(names := _names(cells, delimiter), options).boxes:
                return delimiter, line, names
    return None


def _names(cells: list[str], delimiter: str) -> list[str]:
    """`numpy.savetxt` puts "# " before its header."""
    names = [_text(cell).strip() for cell in cells]
    if delimiter == " " and names[0] == "#":
        return names[1:]
    return [re.sub(r"^#\s*(?=\w)", "", names[0]), *names[1:]]


def _without_a_header(text: str, file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    from obbtool.formats.rows import from_cells

    weights = {";": 2, "\t": 2, "|": 2, ",": 1, " ": 1e-4}
    delimiter = max(weights, key=lambda mark: text[:4096].count(mark) * weights[mark])
    if not (rows := list(rows_of(text, delimiter, file.name))):
        return
    first = next((cells for _, cells in rows if not cells[0].startswith("#")), [])
    has_words = not all(is_number(cell.strip().replace(",", ".")) for cell in first if cell)
    if has_words and not options.columns:
        line, names = max(rows[:_MAX_TITLE_ROWS], key=lambda row: len(row[1]))
        Fields({}, []).check(names, f"{file.name}, line {line}", options, needs_box=True)
    yield from_cells(
        rows, delimiter, file, options, file.stem if options.files_are_images else None
    )


def own_value(key: str, value: Any, line: int, numbers: Numbers) -> Any:
    if key in ("image", "label"):
        name = _text(value).strip()
        return as_name(name) if key == "label" or "e+0" in name else index_or_name(name)
    if key == "difficult":
        return _FLAGS.get(flag := value.strip().lower(), as_name(flag))
    if key == "score":
        return numbers.plain(value, line)
    cells = value if isinstance(value, list) else re.findall(r"[^][()\s,]+", value)
    return [numbers.plain(cell, line) for cell in cells]


def _text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def other_value(cell: str) -> Any:
    """Parse a cell as JSON if it would be written back identically; otherwise keep it as text."""
    try:
        value = msgspec.json.decode(cell)
    except (msgspec.DecodeError, RecursionError):
        return _text(cell)
    return cell if isinstance(value, str) or _cell(value) != cell else value


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return msgspec.json.encode(value).decode()


def encode_rows(rows: Iterable[Iterable[Any]]) -> bytes:
    """Encode rows as CSV. None becomes an empty cell."""
    cells = (["" if value is None else _cell(value) for value in row] for row in rows)
    csv.writer(text := io.StringIO()).writerows(cells)
    return text.getvalue().encode()


def encode(detections: Detections) -> Iterator[bytes]:
    names, batches = as_columns(detections)
    yield encode_rows([names])
    for columns in batches():
        cells = [_cells(columns[name]) for name in names]
        yield ("\r\n".join(map(",".join, zip(*cells, strict=True))) + "\r\n").encode()


def _cells(column: Column) -> list[str]:
    """As `encode_rows` writes them."""
    if not isinstance(column, Coded):
        return (
            msgspec.json.encode(column[:, 0].tolist()).decode()[1:-1].replace("null", "").split(",")
        )
    texts = column.mapped(lambda value: "" if value is None else _quoted(_cell(value)))
    cells: list[str] = texts.as_array().tolist()
    return cells


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text


FORMAT = Format(
    recognises=recognises,
    read=read,
    encode=encode,
    holds_extras=True,
    image_keys=IMAGE_KEYS,
    holds_angles=True,
    holds_3d=True,
)
