"""Text rows whose columns have no names, in any order that the `columns` option gives."""

from collections.abc import Iterator

import numpy as np

from obbtool.core.classes import parse_label
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, plural, quote
from obbtool.core.names import Name, Names, Origins
from obbtool.io.files.columns import is_number
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.options import SKIP, ReadOptions
from obbtool.io.tables import bare
from obbtool.io.tables.cells import NumberParser, Row, find_delimiter, parse_name, split_rows

_FLAGS = {"true": "1", "false": "0"}


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    text = file.utf8().decode()
    delimiter = find_delimiter(text[:4096].replace("\t", " "))  # Plain text may mix the two.
    rows = list(split_rows(text, delimiter, file.name))
    yield from_cells(rows, delimiter, file, options, image=file.image)


def from_cells(
    rows: list[Row], delimiter: str, file: InputFile, options: ReadOptions, image: Name = None
) -> Detections:
    """Build a table from rows of cells. `image` is their image, unless a column names it."""
    if not (rows := _without_header(rows)):
        return Detections.from_arrays([], images=image)
    # A spreadsheet may save empty columns at the end.
    while all(len(cells) > 1 and not cells[-1].strip() for _, cells in rows):
        rows = [(line, cells[:-1]) for line, cells in rows]
    origins = Origins.from_numbers(f"{file.name}, line", [line for line, _ in rows])
    row_width = len(rows[0][1])
    for row, (_, cells) in enumerate(rows):
        if len(cells) != row_width:
            raise ObbError(
                f"{origins.locate(row)}: this row has {plural(len(cells), 'column')}, but the "
                f"first has {row_width}. Give every row the same columns."
            )

    roles = bare.column_roles(row_width, origins.locate(0), options)
    parser = NumberParser(file.name, delimiter)
    values, text_columns = np.zeros((len(rows), row_width)), {}
    for column, role in enumerate(roles):
        if role in ("image", "label") and options.columns:
            parse = parse_name if role == "label" or "e+0" in rows[0][1][column] else parse_label
            text_columns[role] = Names.from_values(
                [parse(cells[column].strip()) for _, cells in rows]
            )
        elif role != SKIP:
            given = ((line, cells[column]) for line, cells in rows)
            parsed = [parser.parse(_FLAGS.get(cell.lower(), cell), line) for line, cell in given]
            if (row := next((n for n, v in enumerate(parsed) if isinstance(v, str)), -1)) >= 0:
                raise ObbError(
                    f"{origins.locate(row)}: column {column + 1} is {quote(parsed[row])}, but the "
                    f"{role} must be a number. Correct it, or check {options.spell('columns')}."
                )
            values[:, column] = parsed
    parser.check()
    return bare.from_rows(values, origins, options, image, text_columns)


def _without_header(rows: list[Row]) -> list[Row]:
    """Drop comment lines, a header of any names, and the header and index that pandas writes."""
    rows = [row for row in rows if not row[1][0].startswith("#")]
    if not rows[1:]:
        return rows
    first = rows[0][1]
    if first[0] == "" and first[1:] == list(map(str, range(len(first) - 1))):
        return [(line, cells[1:]) for line, cells in rows[1:]]
    is_header = all(
        any(map(str.isalpha, cell)) and not is_number(cell.strip()) for cell in first if cell
    )
    return rows[1:] if is_header or first == list(map(str, range(len(first)))) else rows


FORMAT = Format(recognises=lambda file: False, read=read)
