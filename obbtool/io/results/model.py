"""What a report says, before the terminal, Markdown or HTML lays it out. Every cell is text."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from obbtool.ops.rounding import round_to_write

View = Mapping[str, str]
"""Which boxes the explorer lists, as in its URL's fragment.

One without `show` keeps the verdicts and the score threshold that the reader has chosen.
"""


class Link(str):
    """A cell that the page turns into a way to the boxes behind it. Elsewhere it is plain text."""

    view: View

    def __new__(cls, text: str, view: View) -> Self:
        link = super().__new__(cls, text)
        link.view = view
        return link


class Best(str):
    """A figure that no other run's beats."""


class Section(NamedTuple):
    """A table. Its first column names the rows."""

    title: str
    header: list[str]
    rows: list[list[str]]
    total: list[str] | None = None
    remark: str = ""
    more_rows: Sequence[list[str]] = ()
    """A second group, below a rule."""


Block = Section | str
"""A table, or a line of text."""


def figure(value: float | None, decimals: int | None = None) -> str:
    """A fraction or a mean, to four decimals unless others are asked for.

    >>> figure(2 / 3), figure(0.125, 2), figure(None)
    ('0.6667', '0.12', '-')
    """
    if value is None:
        return "-"
    if decimals is None:
        return f"{value:.4f}"
    return f"{round_to_write(np.array(float(value)), decimals, True):.{min(max(decimals, 0), 17)}f}"


def signed(value: float, decimals: int | None) -> str:
    return f"{'-' if value < 0 else '+'}{figure(abs(value), decimals)}"
