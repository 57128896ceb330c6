"""Plain text for the terminal. A cell is never taken for markup."""

from collections.abc import Iterable, Sequence

from obbtool.core.errors import printable
from obbtool.io.results.model import Best, Block


def blocks_as_text(blocks: Iterable[Block]) -> str:
    lines = []
    for block in blocks:
        if isinstance(block, str):
            lines.append(printable(block))
            continue
        if block.title:
            lines += [block.title, ""]
        lines.append(
            table(block.header, block.rows, block.more_rows, [block.total] if block.total else [])
        )
        lines += [block.remark, ""] if block.remark else [""]
    return "\n".join(lines).rstrip("\n")


def table(header: Sequence[str], *groups: Iterable[Sequence[str]]) -> str:
    """Lay out a table: first column left-aligned, the rest right, and a rule above each group.

    Nothing is cut or wrapped to fit, so a pipe or a log gets the same figures as a terminal.

    >>> print(table(["class", "AP"], [["ship", "0.90"]]))
    class    AP
    -----------
    ship   0.90
    """
    blocks = [[list(map(_shown, row)) for row in rows] for rows in ([header], *groups)]
    columns = zip(*(row for block in blocks for row in block), strict=True)
    widths = [max(map(_width, column)) for column in columns]

    def line(row: Sequence[str]) -> str:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        rest = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        return "  ".join([row[0] + gaps[0], *rest]).rstrip()

    rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
    return f"\n{rule}\n".join("\n".join(map(line, block)) for block in blocks if block)


def _shown(cell: str) -> str:
    return f"*{cell}" if isinstance(cell, Best) else printable(cell)


def _width(cell: str) -> int:
    """In a terminal, where a Chinese character takes two columns."""
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len

    return cell_len(cell)
