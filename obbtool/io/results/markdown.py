"""Lay out tables as plain text or Markdown. The text in a cell is never treated as markup."""

import re
from collections.abc import Iterable, Sequence

from obbtool.core.errors import printable
from obbtool.io.results.model import Best, Block, Section


def blocks_as_text(blocks: Iterable[Block]) -> str:
    """Lay out tables and lines of text for a terminal."""
    lines = []
    for block in blocks:
        if isinstance(block, str):
            lines.append(printable(block))
            continue
        if block.title:
            lines += [block.title, ""]
        lines.append(
            text_table(
                block.header, block.rows, block.more_rows, [block.total] if block.total else []
            )
        )
        lines += [block.remark, ""] if block.remark else [""]
    return "\n".join(lines).rstrip("\n")


def text_table(header: Sequence[str], *groups: Iterable[Sequence[str]]) -> str:
    """Lay out a table, with a line above each group of rows.

    Nothing is truncated or wrapped, so a pipe or a log gets the same text as a terminal.

    >>> print(text_table(["class", "AP"], [["ship", "0.90"]]))
    class    AP
    -----------
    ship   0.90
    """
    blocks = [[list(map(_cell_text, row)) for row in rows] for rows in ([header], *groups)]
    columns = zip(*(row for block in blocks for row in block), strict=True)
    widths = [max(map(_terminal_width, column)) for column in columns]

    def line(row: Sequence[str]) -> str:
        gaps = [
            " " * (width - _terminal_width(cell)) for cell, width in zip(row, widths, strict=True)
        ]
        rest = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        return "  ".join([row[0] + gaps[0], *rest]).rstrip()

    rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
    return f"\n{rule}\n".join("\n".join(map(line, block)) for block in blocks if block)


def _cell_text(cell: str) -> str:
    return f"*{cell}" if isinstance(cell, Best) else printable(cell)


def _terminal_width(cell: str) -> int:
    """A cell's width in a terminal, where a Chinese character takes two columns."""
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len

    return cell_len(cell)


def as_table(section: Section) -> str:
    """Lay out a table as Markdown."""

    def line(cells: list[str]) -> str:
        texts = (f"**{escape(c)}**" if isinstance(c, Best) else escape(c) for c in cells)
        return f"| {' | '.join(texts)} |"

    rows = [*section.rows, *([section.total] if section.total else [])]
    rule = "|---|" + "--:|" * (len(section.header) - 1)
    return "\n".join([line(section.header), rule, *map(line, rows), "", section.remark]).rstrip()


def as_warning(message: str) -> str:
    return f"> **Warning:** {escape(message)}"


def escape(text: str) -> str:
    """Escape markup, links and mentions. A word joiner is used where a backslash fails."""
    escaped = re.sub(r"[\\`*_\[\]|~$!]", r"\\\g<0>", printable(text.strip()))
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[@#]|:(?=\S\D)|\bwww(?=\.)", "\\g<0>&NoBreak;", escaped)
