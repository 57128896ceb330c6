"""Compiled scanners of text. They know no format, and leave anything unusual to Python."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from obbtool.backends.cpu import _core, usable_threads
from obbtool.core.arrays import Floats, Indices

_SHORT_TEXT = 1 << 18
SLOT = "\ufdd0"
"""A character that Unicode reserves for a program's own use."""

ScannedTable = tuple[int, list[bytes], list[tuple[Floats, list[bytes], Indices]]]
"""The number of rows, the names of the columns, and each column's numbers, texts and codes.

The texts are distinct and unchecked. Row i has `texts[codes[i]]`. If all would be 0, there are no
codes.
"""


class Scan(NamedTuple):
    """Line `lines[k]`, counted from 1, holds `numbers[k]` and `texts[codes[k]]`."""

    numbers: Floats
    lines: Indices
    codes: Indices
    texts: list[bytes]
    unparsed: Indices
    """For each other line that is not blank: its number, and where it begins and ends."""


def scan_lines(text: bytes, count: int, word_first: bool) -> Scan:
    """Parse lines of one word and `count` numbers, or of the numbers and then any text.

    `numpy.loadtxt` can do this too, but it took half of the time of an evaluation.
    """
    numbers, lines, codes, texts, unparsed = _core.scan_lines(
        text, count, word_first, _threads_for(len(text))
    )
    return Scan(numbers.reshape(-1, count), lines, codes, texts, unparsed.reshape(-1, 3))


class LeadingNumbers(NamedTuple):
    """The lines that are not blank. Each has `counts[k]` of the numbers, and `texts[codes[k]]`."""

    numbers: Floats
    texts: list[bytes]
    lines: Indices
    """Counted from 1."""
    begins: Indices
    ends: Indices
    counts: Indices
    codes: Indices


def scan_leading_numbers(text: bytes) -> LeadingNumbers:
    """Parse the numbers that each line begins with, each followed by a comma or the line's end.

    Only plain numbers count, such as -12.5 but not 012 or 1e3. One space may come before each.
    """
    numbers, lines, texts = _core.scan_leading_numbers(text)
    return LeadingNumbers(numbers, texts, *lines.reshape(-1, 5).T)


def scan_objects(
    blocks: Iterable[tuple[bytes, int]],
    total_size: int,
    numbers: Sequence[str],
    flattened: Sequence[str],
    separator: str,
    boundary: bytes,
) -> ScannedTable | None:
    """Parse JSON objects that have a `separator` between them. None if the text is anything else.

    Each block is some bytes, and how many of them to read. Threads divide a block where it has the
    `boundary`, which begins with one object's closing brace and continues into the next object.

    A column's name is its key in quotes. The members of the objects in `flattened` columns get
    columns too, whose names are both keys with a comma between them. A row that lacks the key has
    an empty text. In the columns named in `numbers`, a value that has only numbers and lists leaves
    its shape as its text, with 0 in place of each number. An object may leave its shape too, with
    empty strings, and then its numbers are dropped.
    """
    threads = _threads_for(total_size)
    return _core.scan_objects(blocks, total_size, numbers, flattened, separator, boundary, threads)


def scan_cells(
    text: bytes, size: int, are_numbers: Sequence[bool], delimiter: str, line_end: bytes
) -> ScannedTable | None:
    """Parse `text[:size]` as rows of CSV, each on one line. None if any row has other cells."""
    return _core.scan_cells(text, size, are_numbers, delimiter, line_end, _threads_for(size))


def split_xml(
    text: bytes, paths: Sequence[str], kept: Sequence[str]
) -> tuple[bytes, list[tuple[bytes, list[int], list[str]]]] | None:
    """Take the elements at paths from the root, such as "a/b" or "a/*", out of XML in UTF-8.

    Neighbours that differ only in their values are a repeat. Returns the rest of the text, with
    `<b repeat="index"/>` in place of each repeat, and each repeat's layout, lines and values. A
    layout is the element with `SLOT` and an index in place of each value. A value stays there if
    it is blank, has markup, or belongs to a tag or an attribute in `kept`.

    The text must have no `SLOT`. Nothing is checked, so the rest and the layouts must be parsed,
    and so must references such as &amp; in the values. Returns None if the XML is unusual.
    """
    return _core.split_xml(text, paths, kept)


def _threads_for(size: int) -> int:
    return usable_threads() if size > _SHORT_TEXT else 1
