"""Plain tables for the terminal. Every cell is text, never markup."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from obbtool.errors import printable

Section = Iterable[Sequence[str]]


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
