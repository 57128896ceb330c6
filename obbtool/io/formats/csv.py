"""CSV, as programs write it and as spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.boxes import KINDS
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, plural, quote
from obbtool.core.names import Names, Origins
from obbtool.io.files.columns import Coded, Column, Columns, as_coded, is_number
from obbtool.io.files.scanning import cells_in_lines
from obbtool.io.files.source import Chunk, InputFile
from obbtool.io.formats.base import record_format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.cells import (
    DELIMITERS,
    NumberParser,
    find_delimiter,
    parse_image,
    parse_name,
    split_rows,
)
from obbtool.io.tables.export import as_columns
from obbtool.io.tables.field_names import Fields
from obbtool.io.tables.fields import from_named_columns
from obbtool.io.tables.keys import FACT_KEYS, UNTRIMMED_KEY

_HEADER_LENGTH = 1 << 16
"""How many characters are searched for the header."""
_MAX_TITLE_ROWS = 20
_FORMULA = re.compile(r"'*\s*[-=+@]|'*[\t\r]")
"""Text that a spreadsheet would run as a formula. It is escaped with a leading apostrophe."""
_NEEDS_QUOTES = re.compile(r'[,"\r\n]|^ ')
_TEXT_KEYS = ("text", UNTRIMMED_KEY)
"""A transcription is text, even where it looks like a number."""
_SUMMARY = re.compile(r"(grand |sub)?total:?|sum|average", re.IGNORECASE)
_INDEX = "index"
"""The name given to a first column that has none, which is how pandas writes its index."""
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}


class _Header(NamedTuple):
    """The row that names the columns."""

    delimiter: str
    line: int
    names: list[str]


def recognises(file: InputFile) -> bool:
    return file.suffix in (".csv", ".tsv") or has_a_header(file)


def has_a_header(file: InputFile) -> bool:
    """Whether one of the file's first rows names the fields of a box."""
    return _find_header(file.head, file.name, partial(_names_a_box, ReadOptions())) is not None


def _names_a_box(options: ReadOptions, names: list[str]) -> bool:
    return bool(Fields.among(names, options).layouts)


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    header, body = _split_off_header(file, partial(_names_a_box, options))
    if header is None:
        yield from _read_without_header(_join_text(body), file, options)
        return
    delimiter, line, names = header
    keys = names if names[0] or _INDEX in names else [_INDEX, *names[1:]]
    fields = Fields.among(keys, options).with_one_field_per_role()
    fields.check(keys, f"{file.name}, line {line}", options, needs_box=True)
    file.is_read_whole = line == 1
    parser = NumberParser(file.name, delimiter)
    for cells, origins in _split_into_columns(body, header, fields.numeric, parser):
        columns = {name: column for name, column in zip(keys, cells, strict=True) if name}
        if keys[0] != names[0] and _is_row_index(cells[0], fields):
            del columns[_INDEX]
        yield from_named_columns(
            fields, parse_cells(columns, fields, origins, parser), origins, options
        )
    parser.check()


def read_text_columns(
    file: InputFile, is_header: Callable[[list[str]], bool]
) -> tuple[dict[str, Coded], Origins] | None:
    """Read a table that holds no boxes: the cells of each named column, and each row's place.

    The header is the first row that passes the test. Returns None if there is no such row.
    """
    header, body = _split_off_header(file, is_header)
    if header is None:
        return None
    first = next(body)
    cells, origins = _split_remainder(_join_text(chain([first], body)), first, header)
    columns = {
        name: as_coded(column).map_values(lambda cell: _unescape(cell).strip())
        for name, column in zip(header.names, cells, strict=True)
        if name
    }
    return columns, origins


def _split_off_header(
    file: InputFile, is_header: Callable[[list[str]], bool]
) -> tuple[_Header | None, Iterator[Chunk]]:
    """The header and the text below it, or None and all the text. There is at least one chunk."""
    chunks = file.chunks()
    chunk = next(chunks, None) or Chunk(b"", file.name, 1, 0)
    if (header := _find_header(chunk.text, file.name, is_header)) is None:
        return None, chain([chunk], chunks)
    delimiter, line, names = header
    if any("\n" in name for name in names):
        list(split_rows(chunk.text.decode(), delimiter, file.name))  # Refuses a quote left open.
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ObbError(
            f"{file.name}, line {line}: two columns are named {quote(repeated[0])}. Rename one."
        )
    return header, chain([chunk.without_lines(line)], chunks)


def _find_header(data: bytes, place: str, is_header: Callable[[list[str]], bool]) -> _Header | None:
    """Find the header below any title rows, and the delimiter with which it passes the test."""
    text = data[: 4 * _HEADER_LENGTH].decode(errors="ignore")[:_HEADER_LENGTH]
    for delimiter in DELIMITERS:
        rows = split_rows(text, delimiter, place, is_whole=False)
        for line, cells in islice(rows, _MAX_TITLE_ROWS):
            if is_header(names := _column_names(cells, delimiter)):
                return _Header(delimiter, line, names)
    return None


def _column_names(cells: list[str], delimiter: str) -> list[str]:
    """The names in a header row, without the "# " that `numpy.savetxt` puts first."""
    names = [_unescape(cell).strip() for cell in cells]
    if delimiter == " " and names[0] == "#":
        return names[1:]
    return [re.sub(r"^#\s*(?=\w)", "", names[0]), *names[1:]]


def _read_without_header(text: str, file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    from obbtool.io.formats.rows import from_cells

    delimiter = find_delimiter(text)
    if not (rows := list(split_rows(text, delimiter, file.name))):
        return
    first = next((cells for _, cells in rows if not cells[0].startswith("#")), [])
    has_words = not all(is_number(cell.strip().replace(",", ".")) for cell in first if cell)
    if has_words and not options.columns:  # It has a header after all, but one that names no box.
        line, names = max(rows[:_MAX_TITLE_ROWS], key=lambda row: len(row[1]))
        Fields({}, []).check(names, f"{file.name}, line {line}", options, needs_box=True)
    image = file.image if options.files_are_images else None
    yield from_cells(rows, delimiter, file, options, image)


def _is_row_index(column: Column, fields: Fields) -> bool:
    """Whether an unnamed first column only numbers the rows.

    Numbers that repeat may be images instead, unless another column names the images.
    """
    if any(_INDEX in names for names in fields.roles.values()):
        return False
    cells = [str(cell).strip() for cell in as_coded(column).values]
    are_numbers = all(cell.isdecimal() or not cell for cell in cells)
    repeats = any(cells) and len(cells) < len(as_coded(column).codes)
    return are_numbers and ("image" in fields.roles or not repeats)


def _join_text(chunks: Iterable[Chunk]) -> str:
    return b"".join(chunk.text for chunk in chunks).decode()


def _split_into_columns(
    chunks: Iterator[Chunk], header: _Header, numeric: Sequence[str], parser: NumberParser
) -> Iterator[tuple[list[Column], Origins]]:
    """Yield columns of cells. The C++ scanner splits regular chunks, and `csv` the remainder."""
    are_numbers = [name in numeric for name in header.names]
    for chunk in chunks:
        can_scan = numeric and header.delimiter != " " and chunk.text
        columns = cells_in_lines(chunk.text, header.delimiter, are_numbers) if can_scan else None
        if not columns or _may_have_a_summary(columns[0]):
            yield _split_remainder(_join_text(chain([chunk], chunks)), chunk, header)
            return
        if not parser.has_points:
            parser.has_points = chunk.text.count(b".") > sum(map(_count_points_in_text, columns))
        yield columns, Origins.numbered(chunk.place, chunk.length, chunk.first)


def _may_have_a_summary(column: Column) -> bool:
    return isinstance(column, Coded) and any(_SUMMARY.fullmatch(v.strip()) for v in column.values)


def _count_points_in_text(column: Column) -> int:
    if not isinstance(column, Coded):
        return 0
    return int(np.bincount(column.codes) @ [cell.count(".") for cell in column.values])


def _split_remainder(text: str, first: Chunk, header: _Header) -> tuple[list[Column], Origins]:
    """Split and check the rest of the file, whose text begins with the chunk `first`."""
    delimiter, header_line, names = header
    min_cells = max(number for number, name in enumerate(names, 1) if name)
    last_line = text.rstrip("".join(DELIMITERS) + "\r\n").count("\n") + first.first
    file_name = first.place.removesuffix(", line")
    rows, lines = [], []
    for line, cells in split_rows(text, delimiter, file_name, first_line=first.first):
        if cells[-1].strip() == names[-1] and _column_names(cells, delimiter) == names:
            continue  # The header is repeated where files were concatenated.
        if _SUMMARY.fullmatch(cells[0].strip()) and header_line + 1 < line >= last_line:
            raise ObbError(
                f"{first.place} {line}: this row begins with {quote(cells[0])}, so it is a summary "
                "of the other rows. Remove the row."
            )
        if len(cells) < min_cells or any(cell.strip() for cell in cells[len(names) :]):
            remedy = (
                "Add the cell that is missing, even if it is empty"
                if len(cells) < min_cells
                else f"Put quotes around any field that holds {quote(delimiter)}"
            )
            raise ObbError(
                f"{first.place} {line}: this row has {plural(len(cells), 'field')}, but the "
                f"header has {len(names)}. {remedy}."
            )
        rows.append(cells + [""] * (len(names) - len(cells)))
        lines.append(line)
    columns = (Names.from_values([row[index] for row in rows]) for index in range(len(names)))
    origins = Origins.from_numbers(first.place, lines)
    return [Coded(list(column.table), column.codes) for column in columns], origins


def parse_cells(
    columns: Columns, fields: Fields, origins: Origins, parser: NumberParser
) -> Columns:
    """Convert each cell of text to the type of its field. An empty cell becomes UNSET."""
    roles = {names[0]: role for role, names in fields.roles.items()}
    layouts = {name: layout for layout in reversed(fields.layouts) for name in layout.fields}

    def parse_cell(name: str, cell: str, line: int) -> Any:
        if name in _TEXT_KEYS and name not in roles:
            return _unescape(cell) if cell else UNSET
        if not cell.strip():
            return UNSET
        if name in roles:
            return _parse_role(roles[name], cell, line, parser)
        if (layout := layouts.get(name)) is None or layout.kind not in KINDS:
            return _parse_extra(cell)
        if layout is not fields.layouts[0] and not isinstance(extra := _parse_extra(cell), str):
            return extra
        if len(layout.fields) > 1:
            return parser.parse(cell, line)
        return [parser.parse(number, line) for number in re.findall(r"[^][()\s,]+", cell)]

    def parse_column(name: str, column: Column) -> Column:
        if not isinstance(column, Coded):
            return column
        first_lines = np.empty(len(column.values), np.int64)
        first_lines[column.codes[::-1]] = origins.numbers[::-1]
        values = map(partial(parse_cell, name), column.values, first_lines.tolist())
        return Coded(list(values), column.codes)

    return {name: parse_column(name, column) for name, column in columns.items()}


def _parse_role(role: str, cell: str, line: int, parser: NumberParser) -> Any:
    if role == "score":
        return parser.parse(cell, line)
    if role == "difficult":
        return _FLAGS.get(flag := cell.strip().lower(), parse_name(flag))
    name = _unescape(cell).strip()
    return parse_name(name) if role == "label" else parse_image(name)


def _parse_extra(cell: str) -> Any:
    """Parse a cell as JSON if it would be written back identically; otherwise keep it as text."""
    try:
        value = msgspec.json.decode(cell)
    except (msgspec.DecodeError, RecursionError):
        return _unescape(cell)
    return cell if isinstance(value, str) or _format_cell(value) != cell else value


def _unescape(cell: str) -> str:
    """Remove the apostrophe that stops a spreadsheet from running text as a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return msgspec.json.encode(value).decode()


def encode_rows(rows: Iterable[Iterable[Any]]) -> bytes:
    """Encode rows as CSV. None becomes an empty cell."""
    cells = (["" if value is None else _format_cell(value) for value in row] for row in rows)
    csv.writer(text := io.StringIO()).writerows(cells)
    return text.getvalue().encode()


def encode(detections: Detections) -> Iterator[bytes]:
    names, batches = as_columns(detections)
    yield encode_rows([names])
    for columns in batches():
        cells = [_format_column(columns[name]) for name in names]
        yield ("\r\n".join(map(",".join, zip(*cells, strict=True))) + "\r\n").encode()


def _format_column(column: Column) -> list[str]:
    """Format a whole column at once, which is faster than `csv.writer` and gives the same text."""
    if not isinstance(column, Coded):
        return msgspec.json.encode(column.tolist()).decode()[1:-1].replace("null", "").split(",")
    texts = column.map_values(
        lambda value: "" if value is None else _quote_if_needed(_format_cell(value))
    )
    cells: list[str] = texts.as_array().tolist()
    return cells


def _quote_if_needed(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text


FORMAT = record_format(recognises=recognises, read=read, encode=encode, fact_keys=FACT_KEYS)
