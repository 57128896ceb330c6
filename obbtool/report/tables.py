"""Plain tables for the terminal. Every cell is text, never markup."""

from collections.abc import Iterable, Sequence

import numpy as np
from rich.cells import cell_len

from obbtool.errors import printable
from obbtool.ops.rounding import round_to_write

Section = Iterable[Sequence[str]]


def figure(value: float | None, decimals: int | None = None) -> str:
    """A share or a mean, to four decimals unless others are asked for.

    >>> figure(2 / 3), figure(0.125, 2), figure(None)
    ('0.6667', '0.12', '-')
    """
    if value is None:
        return "-"
    if decimals is None:
        return f"{value:.4f}"
    return f"{round_to_write(np.array(float(value)), decimals, True):.{min(max(decimals, 0), 17)}f}"


def table(header: Sequence[str], *sections: Section) -> str:
    """The first column to the left and the rest to the right, with a rule above each section.

    Nothing is cut or wrapped to fit, so a pipe or a log gets the same figures as a terminal.

    >>> print(table(["class", "AP"], [["ship", "0.90"]]))
    class    AP
    -----------
    ship   0.90
    """
    blocks = [[list(map(printable, row)) for row in rows] for rows in ([header], *sections)]
    columns = zip(*(row for block in blocks for row in block), strict=True)
    widths = [max(map(cell_len, column)) for column in columns]

    def line(row: Sequence[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        rest = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        return "  ".join([row[0] + gaps[0], *rest]).rstrip()

    rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
    return f"\n{rule}\n".join("\n".join(map(line, block)) for block in blocks if block)
