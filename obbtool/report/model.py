"""What a report says, before the terminal, Markdown or HTML lays it out. Every cell is text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from obbtool.ops.rounding import round_to_write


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
