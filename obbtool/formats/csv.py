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
from obbtool.formats.shared import records
from obbtool.formats.shared.builder import TableBuilder
from obbtool.formats.shared.fields import Fields, as_rows
from obbtool.image_table import IMAGE_KEYS
from obbtool.names import Origins, index_or_name

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20
_FORMULA = re.compile(r"'*\s*[-=+@]|'*[\t\r]")
"""Text that a spreadsheet would run as a formula. It is escaped with a leading apostrophe."""
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_SUMMARY = re.compile(r"(grand |sub)?total:?|sum|average", re.IGNORECASE)
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}

Row = tuple[int, list[str]]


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

    last_line = text.rstrip(_DELIMITERS + " \r\n").count("\n") + 1
    shapes, numbers = TableBuilder(file, "line"), _Numbers(file.name, delimiter)
    for line, cells in _rows(text, delimiter, file.name):
        if line <= start or [_text(cell).strip() for cell in cells] == names:
            continue
        if _SUMMARY.fullmatch(cells[0].strip()) and start + 1 < line >= last_line:
            raise ObbError(
                f"{shapes.place(line)}: this row of {quoted(cells[0])} is not a box. Remove it."
            )
        if len(cells) == 1 < len(names) or any(cell.strip() for cell in cells[len(names) :]):
            raise ObbError(
                f"{shapes.place(line)}: there are {counted(len(cells), 'field')}, but the header "
                f"has {len(names)}. Put quotes round any field that holds {quoted(delimiter)}."
            )
        row = {
            name: cell for name, cell in zip(names, cells, strict=False) if name and cell.strip()
        }
        record, others = fields.split(row)
        typed = {key: _own_value(key, value, line, numbers) for key, value in record.items()}
        shapes.add(line, typed, {key: _other_value(cell) for key, cell in others.items()})
    numbers.check()
    yield shapes.table()


def _rows(text: str, delimiter: str, place: str, is_whole: bool = True) -> Iterator[Row]:
    """Yield each non-empty row, with the number of the line on which it ends."""
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=is_whole)
    try:
        yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    except csv.Error as error:
        raise ObbError(f"{place}, line {reader.line_num}: {error}. Check the quotes.") from None


def _header(text: str, place: str, options: ReadOptions) -> tuple[str, int, list[str]] | None:
    """The delimiter, line and names of the first row that names a box."""
    for delimiter in _DELIMITERS:
        for line, cells in islice(
            _rows(text[: 1 << 16], delimiter, place, is_whole=False), _MAX_TITLE_ROWS
        ):
            names = [_text(cell).strip() for cell in cells]
            if Fields.among(names, options).boxes:
                return delimiter, line, names
    return None


def _without_a_header(text: str, file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    delimiter = max(";\t|,", key=lambda mark: text[:4096].count(mark) * (1 if mark == "," else 2))
    if not (rows := list(_rows(text, delimiter, file.name))):
        return
    if rows[1:] and rows[0][1] == list(map(str, range(len(rows[0][1])))):
        del rows[0]  # The header that pandas gives to a bare array.
    if not all(is_number(cell.strip().replace(",", ".")) for cell in rows[0][1]):
        line, names = max(rows[:_MAX_TITLE_ROWS], key=lambda row: len(row[1]))
        Fields({}, []).check(names, f"{file.name}, line {line}", options, needs_box=True)
    numbers = _Numbers(file.name, delimiter)
    values = [[numbers.plain(cell, line) for cell in cells] for line, cells in rows]
    numbers.check()
    origins = Origins.within(f"{file.name}, line", [line for line, _ in rows])
    yield records.from_json(values, values[0], origins, options)


class _Numbers:
    """Parses decimal commas, and checks at the end that none could be a thousands separator."""

    def __init__(self, place: str, delimiter: str) -> None:
        self._place, self._is_sure, self._has_points = place, delimiter == ";", False
        self._first: tuple[int, str] | None = None

    def plain(self, cell: str, line: int) -> float | str:
        """Parse a number. Other text is returned unchanged, for record validation to refuse."""
        text = cell.strip().replace("\N{MINUS SIGN}", "-")
        self._has_points |= "." in text
        if "," in text:
            self._first = (line, cell) if "." in text else self._first or (line, cell)
            self._is_sure |= not _GROUPED.fullmatch(text)
            text = text.replace(",", ".")
        return float(text) if is_number(text) else cell

    def check(self) -> None:
        if self._first and (self._has_points or not self._is_sure):
            raise ObbError(
                f"{self._place}, line {self._first[0]}: the comma in {quoted(self._first[1])} "
                "could mark decimals or thousands. Save the numbers without thousands "
                "separators."
            )


def _own_value(key: str, value: Any, line: int, numbers: _Numbers) -> Any:
    if key in ("image", "label"):
        name = _text(value).strip()
        # pandas writes a column of class numbers as floats, once any cell in it is empty.
        return index_or_name(re.sub(r"^(\d+)\.0$", r"\1", name) if key == "label" else name)
    if key == "difficult":
        return _FLAGS.get(flag := value.strip().lower(), index_or_name(flag))
    if key == "score":
        return numbers.plain(value, line)
    cells = value if isinstance(value, list) else re.findall(r"[^][\s,]+", value)
    return [numbers.plain(cell, line) for cell in cells]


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
)
