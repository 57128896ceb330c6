"""The content of a report, as tables of text, before it is laid out as text, Markdown or HTML."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from obbtool.ops.rounding import round_to_write

View = Mapping[str, str]
"""A filter for the explorer's list of boxes, as the keys and values of its URL's fragment.

A view without the key `show` keeps the verdicts and the score threshold that the reader has chosen.
"""


class Link(str):
    """A cell that links to a view of its boxes in an HTML report. Elsewhere it is plain text."""

    view: View

    def __new__(cls, text: str, view: View) -> Self:
        link = super().__new__(cls, text)
        link.view = view
        return link


class Best(str):
    """A cell with the best value among the compared runs, which is highlighted."""


class Chart(NamedTuple):
    """A small bar chart of values from 0 to 1, which an HTML report draws beside a table."""

    axis: str
    """What the labels of the bars are."""
    bar_name: str
    dot_name: str
    """Empty if the chart has no dots."""
    bars: list[tuple[str, float | None, float | None]]
    """Each bar's label, its height, and the height of its dot. A label may be a `Link`."""


class Section(NamedTuple):
    """A table. Its first column names the rows."""

    title: str
    header: list[str]
    rows: list[list[str]]
    total: list[str] | None = None
    remark: str = ""
    more_rows: Sequence[list[str]] = ()
    """A second group of rows, below a line."""
    chart: Chart | None = None


Block = Section | str
"""A table, or a line of text."""


def figure(value: float | None, decimals: int | None = None) -> str:
    """Format a metric, by default with four decimals.

    >>> figure(2 / 3), figure(0.125, 2), figure(None)
    ('0.6667', '0.12', '-')
    """
    if value is None:
        return "-"
    if decimals is None:
        return f"{value:.4f}"
    return f"{round_to_write(np.array(float(value)), decimals, True):.{min(max(decimals, 0), 17)}f}"


def format_difference(value: float, decimals: int | None) -> str:
    """Format a difference, always with its sign."""
    return f"{'-' if value < 0 else '+'}{figure(abs(value), decimals)}"


def format_score_threshold(threshold: float | None) -> str:
    return "any" if threshold is None else str(threshold)


def percent_decimals(decimals: int | None) -> int:
    """The decimals of a percentage that is as precise as a fraction with `decimals`."""
    return 2 if decimals is None else max(decimals - 2, 0)
