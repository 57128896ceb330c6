"""Split delimited text into rows of cells, and parse the numbers and names in those cells."""

import csv
import io
import re
from collections.abc import Iterator

from obbtool.core.classes import parse_label
from obbtool.core.errors import ObbError, quote
from obbtool.io.files.columns import is_number

Row = tuple[int, list[str]]
"""The number of the line on which a row ends, and its cells."""

DELIMITERS = {",": 1, ";": 2.1, "\t": 2.1, "|": 2.1, " ": 1e-4}
"""Each delimiter, and how much one occurrence counts towards it.

With decimal commas, a row of two numbers has two commas and only one real delimiter. Spaces are
common inside cells, so they are the delimiter only if there is no other.
"""
_SAMPLE_LENGTH = 4096
_QUOTED = re.compile(r'"[^"]*"')
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_WHOLE_FLOAT = re.compile(r"\d{1,15}\.0+|\d\.\d{6,}e\+0\d")


def find_delimiter(text: str, has_header: bool = False) -> str:
    """The most likely delimiter at the start of a text, outside quotes and comment lines.

    If the text has a header, only that line counts, and a space is not a delimiter.

    >>> find_delimiter("0,5;1,5"), find_delimiter("image id,weather", has_header=True)
    (';', ',')
    """
    lines = _QUOTED.sub("", text[:_SAMPLE_LENGTH].lstrip()).splitlines()
    if has_header:
        sample = "".join(lines[:1]).replace(" ", "")
    else:
        sample = "".join(line for line in lines if not line.startswith("#"))
    return max(DELIMITERS, key=lambda mark: sample.count(mark) * DELIMITERS[mark])


def split_rows(
    text: str, delimiter: str, place: str, is_whole: bool = True, first_line: int = 1
) -> Iterator[Row]:
    """Yield each row that is not empty. A space as the delimiter means any spaces and tabs.

    `place` names the text in errors. If `is_whole` is False, the text may end inside quotes.
    """
    lines: Iterator[str] = io.StringIO(text, newline="")
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=is_whole)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield reader.line_num + first_line - 1, cells
    except csv.Error as error:
        problem = f"{error}. Check the quotes."
        if "field limit" in str(error):
            problem = (
                f"a cell is longer than the limit of {csv.field_size_limit():,} characters. Check "
                "the quotes. If the cell really is that long, use a format such as JSON Lines, "
                "Parquet or GeoJSON."
            )
        raise ObbError(f"{place}, line {reader.line_num + first_line - 1}: {problem}") from None


def parse_name(cell: str) -> str | int:
    """Parse a class or an image. "2.0" is 2, since pandas and NumPy often write it that way."""
    text = cell.strip()
    is_whole = _WHOLE_FLOAT.fullmatch(text) and float(text).is_integer()
    return int(float(text)) if is_whole else parse_label(text)


def parse_image(name: str) -> str | int:
    """An image may be named "1.0", so only NumPy's notation, such as 1.000000e+00, is a float."""
    return parse_name(name) if "e+0" in name else parse_label(name)


class NumberParser:
    """Parses the numbers of one file, which may have decimal commas.

    Call `check` after the last cell, since only the whole file shows what a comma means.
    """

    def __init__(self, place: str, delimiter: str) -> None:
        self.has_points = False
        self._place = place
        self._commas_are_decimal = delimiter == ";"
        self._cell_with_comma: tuple[int, str] | None = None

    def parse(self, cell: str, line: int) -> float | str:
        """Parse a number. Other text is returned unchanged, for the caller to refuse."""
        text = cell.strip().replace("\N{MINUS SIGN}", "-")
        self.has_points |= "." in text
        if "," in text:
            if "." in text or not self._cell_with_comma:
                self._cell_with_comma = line, cell
            self._commas_are_decimal |= not _THOUSANDS.fullmatch(text)
            text = text.replace(",", ".")
        return float(text) if is_number(text) else cell

    def check(self) -> None:
        """Refuse the file if a comma in a number could be a thousands separator."""
        if self._cell_with_comma and (self.has_points or not self._commas_are_decimal):
            line, cell = self._cell_with_comma
            raise ObbError(
                f"{self._place}, line {line}: the comma in {quote(cell)} could be a decimal "
                "separator or a thousands separator. Save the numbers without thousands "
                "separators."
            )
