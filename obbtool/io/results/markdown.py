"""Tables, and a whole evaluation, as Markdown."""

import re

from obbtool.core.errors import printable
from obbtool.evaluation.tables import Report, by_class, headlines
from obbtool.io.results.model import Best, Section


def as_markdown(report: Report) -> bytes:
    """For a pull request: the headline and the classes, with the rest folded away."""
    first, *others = headlines(report.metrics, report.decimals)
    parts = [
        f"## {first}",
        *map(str.strip, others),
        *(f"> **Warning:** {_literal(own['message'])}" for own in report.metrics.suspicions),
        report.metrics.protocol.description(),
        *report.summary(),
    ]
    parts.append(as_table(by_class(report.metrics, report.decimals)))
    for section in report.tables():
        parts += [f"### {_literal(section.title)}", as_table(section)]
    for section in report.further():
        parts.append(
            f"<details><summary>{_literal(section.title)}</summary>\n\n{as_table(section)}\n\n</details>"
        )
    return "\n\n".join([*parts, *report.gap_rules]).encode() + b"\n"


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
