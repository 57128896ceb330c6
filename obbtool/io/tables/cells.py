"""Delimited text as rows of cells, and the numbers and names in those."""

import io
import re
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec, module_from_spec
from typing import Any

from obbtool.core.errors import ObbError, quoted
from obbtool.core.names import index_or_name
from obbtool.io.files.columns import is_number

Row = tuple[int, list[str]]
"""The number of the line on which a row ends, and its cells."""

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_AS_FLOAT = re.compile(r"\d{1,15}\.0+|\d\.\d{6,}e\+0\d")


@cache
def _csv() -> Any:
    """A private copy of Python's CSV parser, since its limit on a cell's size is process-wide."""
    spec: Any = find_spec("_csv")
    spec.loader.exec_module(module := module_from_spec(spec))
    module.field_size_limit(2**31 - 1)
    return module


def rows_of(
    text: str, delimiter: str, place: str, is_whole: bool = True, first: int = 1
) -> Iterator[Row]:
    """Yield each row that is not empty. A space as the delimiter stands for any blanks."""
    lines: Iterator[str] = io.StringIO(text, newline="")
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = _csv().reader(lines, delimiter=delimiter, skipinitialspace=True, strict=is_whole)
    try:
        yield from (
            (reader.line_num + first - 1, cells) for cells in reader if any(map(str.strip, cells))
        )
    except _csv().Error as error:
        line = reader.line_num + first - 1
        raise ObbError(f"{place}, line {line}: {error}. Check the quotes.") from None


def as_name(cell: str) -> str | int:
    """pandas and NumPy write whole numbers as floats, if anything else in their array is one."""
    text = cell.strip()
    is_whole = _AS_FLOAT.fullmatch(text) and float(text).is_integer()
    return int(float(text)) if is_whole else index_or_name(text)


class Numbers:
    """Parses decimal commas, and checks at the end that none could be a thousands separator."""

    def __init__(self, place: str, delimiter: str) -> None:
        self._place, self._is_sure, self.has_points = place, delimiter == ";", False
        self._first: tuple[int, str] | None = None

    def plain(self, cell: str, line: int) -> float | str:
        """Parse a number. Other text is returned unchanged, for record validation to refuse."""
        text = cell.strip().replace("\N{MINUS SIGN}", "-")
        self.has_points |= "." in text
        if "," in text:
            self._first = (line, cell) if "." in text else self._first or (line, cell)
            self._is_sure |= not _GROUPED.fullmatch(text)
            text = text.replace(",", ".")
        return float(text) if is_number(text) else cell

    def check(self) -> None:
        if self._first and (self.has_points or not self._is_sure):
            raise ObbError(
                f"{self._place}, line {self._first[0]}: the comma in {quoted(self._first[1])} "
                "could mark decimals or thousands. Save the numbers without thousands "
                "separators."
            )
