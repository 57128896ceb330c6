"""CSV, as programs write it and as spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.boxes import KINDS
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted, quoted
from obbtool.core.names import Names, Origins, index_or_name
from obbtool.io.files.columns import Coded, Column, Columns, as_coded, is_number
from obbtool.io.files.source import Chunk, InputFile
from obbtool.io.files.uniform import cells_in_lines
from obbtool.io.formats.base import record_format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.cells import Numbers, as_name, rows_of
from obbtool.io.tables.export import as_columns
from obbtool.io.tables.field_names import Fields
from obbtool.io.tables.fields import table_of
from obbtool.io.tables.keys import FACT_KEYS, UNTRIMMED_KEY

_DELIMITERS = ",;\t| "
_MAX_TITLE_ROWS = 20
_FORMULA = re.compile(r"'*\s*[-=+@]|'*[\t\r]")
"""Text that a spreadsheet would run as a formula. It is escaped with a leading apostrophe."""
_NEEDS_QUOTES = re.compile(r'[,"\r\n]|^ ')
_TEXTS = ("text", UNTRIMMED_KEY)
"""A transcription is text, even where it looks like a number."""
_SUMMARY = re.compile(r"(grand |sub)?total:?|sum|average", re.IGNORECASE)
_INDEX = "index"
"""The name for a first column without one, as pandas writes its index."""
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}
Header = tuple[str, int, list[str]]
"""The delimiter, line and names of the first row that names a box."""


def recognises(file: InputFile) -> bool:
    return file.suffix in (".csv", ".tsv") or has_a_header(file)


def has_a_header(file: InputFile) -> bool:
    """Whether one of its first rows names the fields of a box."""
    return _header(file.head.decode(errors="replace"), file.name, ReadOptions()) is not None


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    chunks = file.chunks()
    chunk = next(chunks, None) or Chunk(b"", file.name, 1, 0)
    if (
        found := _header(chunk.text[: 1 << 18].decode(errors="ignore"), file.name, options)
    ) is None:
        yield from _without_a_header(_joined(chunk, chunks), file, options)
        return
    delimiter, start, names = found
    if any("\n" in name for name in names):
        list(rows_of(_joined(chunk, ()), delimiter, file.name))  # Refuses a quote left open.
    keys = names if names[0] or _INDEX in names else [_INDEX, *names[1:]]
    fields = Fields.among(keys, options).of_a_header()
    fields.check(keys, f"{file.name}, line {start}", options, needs_box=True)
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ObbError(f"{file.name}, line {start}: two columns are named {quoted(twice[0])}.")
    file.is_read_whole = start == 1
    numbers, rest = Numbers(file.name, delimiter), chunk.without_lines(start)
    for cells, origins in _cells_in(rest, chunks, found, fields.numeric, numbers):
        columns = {name: own for name, own in zip(keys, cells, strict=True) if name}
        if keys[0] != names[0] and _only_counts_rows(cells[0], fields):
            del columns[_INDEX]
        yield table_of(fields, typed_cells(columns, fields, origins, numbers), origins, options)
    numbers.check()


def _only_counts_rows(column: Column, fields: Fields) -> bool:
    """Numbers that repeat may be images, unless another column names those."""
    cells = [str(cell).strip() for cell in as_coded(column).values]
    if any(_INDEX in names for names in fields.roles.values()):
        return False
    are_numbers = all(cell.isdecimal() or not cell for cell in cells)
    repeats = any(cells) and len(cells) < len(as_coded(column).codes)
    return are_numbers and ("image" in fields.roles or not repeats)


def _joined(first: Chunk, others: Iterable[Chunk]) -> str:
    return b"".join(chunk.text for chunk in chain([first], others)).decode()


def _cells_in(
    first: Chunk, others: Iterator[Chunk], header: Header, numeric: Sequence[str], numbers: Numbers
) -> Iterator[tuple[list[Column], Origins]]:
    """Yield columns of cells: from the scanner while it can, and then from Python's parser."""
    delimiter, _, names = header
    for chunk in chain([first], others):
        are_numbers = [name in numeric for name in names]
        is_plain = numeric and delimiter != " " and chunk.text
        cells = cells_in_lines(chunk.text, delimiter, are_numbers) if is_plain else None
        if not cells or _may_have_a_summary(cells[0]):
            yield _parsed(_joined(chunk, others), chunk, header)
            return
        if not numbers.has_points:
            numbers.has_points = chunk.text.count(b".") > sum(map(_points_in_text, cells))
        yield cells, Origins.counting(chunk.place, chunk.length, chunk.first)


def _may_have_a_summary(column: Column) -> bool:
    return isinstance(column, Coded) and any(_SUMMARY.fullmatch(v.strip()) for v in column.values)


def _points_in_text(column: Column) -> int:
    if not isinstance(column, Coded):
        return 0
    return int(np.bincount(column.codes) @ [cell.count(".") for cell in column.values])


def _parsed(text: str, first: Chunk, header: Header) -> tuple[list[Column], Origins]:
    """The rest of the file, which begins with the chunk `first`."""
    (delimiter, start, names), rows, lines = header, [], []
    least = max(place for place, name in enumerate(names, 1) if name)
    last_line = text.rstrip(_DELIMITERS + " \r\n").count("\n") + first.first
    for line, cells in rows_of(
        text, delimiter, first.place.removesuffix(", line"), first=first.first
    ):
        if cells[-1].strip() == names[-1] and _names(cells, delimiter) == names:
            continue
        if _SUMMARY.fullmatch(cells[0].strip()) and start + 1 < line >= last_line:
            raise ObbError(
                f"{first.place} {line}: this row of {quoted(cells[0])} is not a box. Remove it."
            )
        if len(cells) < least or any(cell.strip() for cell in cells[len(names) :]):
            remedy = (
                "Add the cell that is missing, even if it is empty"
                if len(cells) < least
                else f"Put quotes round any field that holds {quoted(delimiter)}"
            )
            raise ObbError(
                f"{first.place} {line}: this row has {counted(len(cells), 'field')}, but the "
                f"header has {len(names)}. {remedy}."
            )
        rows.append(cells + [""] * (len(names) - len(cells)))
        lines.append(line)
    columns = (Names.of([row[place] for row in rows]) for place in range(len(names)))
    return [Coded(list(own.table), own.codes) for own in columns], Origins.within(
        first.place, lines
    )


def typed_cells(columns: Columns, fields: Fields, origins: Origins, numbers: Numbers) -> Columns:
    """Give each cell the type of its field. An empty one is UNSET."""
    roles = {names[0]: role for role, names in fields.roles.items()}
    in_boxes = {name: layout for layout in reversed(fields.layouts) for name in layout.fields}

    def value(name: str, cell: str, line: int) -> Any:
        if name in _TEXTS and name not in roles:
            return _text(cell) if cell else UNSET
        if not cell.strip():
            return UNSET
        if name in roles:
            return _role_value(roles[name], cell, line, numbers)
        if (layout := in_boxes.get(name)) is None or layout.kind not in KINDS:
            return _other_value(cell)
        if layout is not fields.layouts[0] and not isinstance(other := _other_value(cell), str):
            return other
        if layout.fields[1:]:
            return numbers.plain(cell, line)
        return [numbers.plain(own, line) for own in re.findall(r"[^][()\s,]+", cell)]

    def typed(name: str, column: Column) -> Column:
        if not isinstance(column, Coded):
            return column
        lines = np.empty(len(column.values), np.int64)
        lines[column.codes[::-1]] = origins.numbers[::-1]
        values = map(partial(value, name), column.values, lines.tolist())
        return Coded(list(values), column.codes)

    return {name: typed(name, column) for name, column in columns.items()}


def _header(text: str, place: str, options: ReadOptions) -> Header | None:
    for delimiter in _DELIMITERS:
        rows = rows_of(text[: 1 << 16], delimiter, place, is_whole=False)
        for line, cells in islice(rows, _MAX_TITLE_ROWS):
            if Fields.among(names := _names(cells, delimiter), options).layouts:
                return delimiter, line, names
    return None


def _names(cells: list[str], delimiter: str) -> list[str]:
    """`numpy.savetxt` puts "# " before its header."""
    names = [_text(cell).strip() for cell in cells]
    if delimiter == " " and names[0] == "#":
        return names[1:]
    return [re.sub(r"^#\s*(?=\w)", "", names[0]), *names[1:]]


def _without_a_header(text: str, file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    from obbtool.io.formats.rows import from_cells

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
        rows, delimiter, file, options, file.image if options.files_are_images else None
    )


def _role_value(role: str, cell: str, line: int, numbers: Numbers) -> Any:
    if role == "score":
        return numbers.plain(cell, line)
    if role == "difficult":
        return _FLAGS.get(flag := cell.strip().lower(), as_name(flag))
    name = _text(cell).strip()
    return as_name(name) if role == "label" or "e+0" in name else index_or_name(name)


def _text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _other_value(cell: str) -> Any:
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
        return msgspec.json.encode(column.tolist()).decode()[1:-1].replace("null", "").split(",")
    texts = column.mapped(lambda value: "" if value is None else _quoted(_cell(value)))
    cells: list[str] = texts.as_array().tolist()
    return cells


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text


FORMAT = record_format(recognises=recognises, read=read, encode=encode, fact_keys=FACT_KEYS)
