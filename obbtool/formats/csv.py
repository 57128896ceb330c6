"""CSV, as programs write it and as spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, quoted
from obbtool.files.numbers import is_number
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared.builder import TableBuilder
from obbtool.formats.shared.cells import Numbers, as_name, rows_of
from obbtool.formats.shared.fields import Fields, as_rows
from obbtool.image_table import IMAGE_KEYS
from obbtool.names import index_or_name

_DELIMITERS = ",;\t| "
_MAX_TITLE_ROWS = 20
_FORMULA = re.compile(r"'*\s*[-=+@]|'*[\t\r]")
"""Text that a spreadsheet would run as a formula. It is escaped with a leading apostrophe."""
_SUMMARY = re.compile(r"(grand |sub)?total:?|sum|average", re.IGNORECASE)
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}


def recognises(file: InputFile) -> bool:
    text = file.head.decode(errors="replace")
    return file.suffix in (".csv", ".tsv") or _header(text, file.name, ReadOptions()) is not None


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    text = file.utf8().decode()
    if (found := _header(text, file.name, options)) is None:
        yield from _without_a_header(text, file, options)
        return
    delimiter, start, names = found
    fields = Fields.among(names, options)
    fields.check(names, f"{file.name}, line {start}", options, needs_box=True)
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ObbError(f"{file.name}, line {start}: two columns are named {quoted(twice[0])}.")

    least = max(place for place, name in enumerate(names, 1) if name)
    last_line = text.rstrip(_DELIMITERS + " \r\n").count("\n") + 1
    shapes, numbers = TableBuilder(file, "line"), Numbers(file.name, delimiter)
    for line, cells in rows_of(text, delimiter, file.name):
        if line <= start or (cells[-1].strip() == names[-1] and _names(cells, delimiter) == names):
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
    yield shapes.table()


def _header(text: str, place: str, options: ReadOptions) -> tuple[str, int, list[str]] | None:
    """The delimiter, line and names of the first row that names a box."""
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
    names, batches = as_rows(detections)
    yield encode_rows([names])
    for rows in batches:
        yield encode_rows(map(row.get, names) for row in rows)


FORMAT = Format(
    recognises=recognises,
    read=read,
    encode=encode,
    holds_extras=True,
    image_keys=IMAGE_KEYS,
    holds_angles=True,
    holds_3d=True,
)
