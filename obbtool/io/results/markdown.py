"""Tables, and a whole evaluation, as Markdown."""

import re

from obbtool.core.errors import printable
from obbtool.io.results.model import Best, Section


def as_table(section: Section) -> str:
    def line(cells: list[str]) -> str:
        texts = (f"**{_literal(c)}**" if isinstance(c, Best) else _literal(c) for c in cells)
        return f"| {' | '.join(texts)} |"

    rows = [*section.rows, *([section.total] if section.total else [])]
    rule = "|---|" + "--:|" * (len(section.header) - 1)
    return "\n".join([line(section.header), rule, *map(line, rows), "", section.remark]).rstrip()


def _literal(text: str) -> str:
    """Escape markup, links and mentions. A word joiner breaks those that a backslash does not."""
    escaped = re.sub(r"[\\`*_\[\]|~$!]", r"\\\g<0>", printable(text.strip()))
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[@#]|:(?=\S\D)|\bwww(?=\.)", "\\g<0>&NoBreak;", escaped)
