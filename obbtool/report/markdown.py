"""An evaluation as Markdown."""

import re

from obbtool.errors import printable
from obbtool.report.benchmarks import benchmark_tables
from obbtool.report.metrics import Report, by_class, headlines
from obbtool.report.model import Section


def as_markdown(report: Report) -> bytes:
    """For a pull request: the headline and the classes, with the rest folded away."""

    def laid_out(section: Section) -> str:
        def line(cells: list[str]) -> str:
            return f"| {' | '.join(map(_literal, cells))} |"

        rows = [*section.rows, *([section.total] if section.total else [])]
        rule = "|---|" + "--:|" * (len(section.header) - 1)
        return "\n".join(
            [line(section.header), rule, *map(line, rows), "", section.remark]
        ).rstrip()

    first, *others = headlines(report.metrics, report.decimals)
    parts = [
        f"## {first}",
        *map(str.strip, others),
        *(f"> **Warning:** {_literal(own['message'])}" for own in report.metrics.suspicions),
        report.metrics.protocol.description(),
        *report.summary(),
    ]
    parts.append(laid_out(by_class(report.metrics, report.decimals)))
    for section in benchmark_tables(report.metrics, report.decimals):
        parts += [f"### {section.title}", laid_out(section)]
    for section in report.further():
        parts.append(
            f"<details><summary>{section.title}</summary>\n\n{laid_out(section)}\n\n</details>"
        )
    return "\n\n".join([*parts, *report.gap_rules]).encode() + b"\n"


def _literal(text: str) -> str:
    """Escape markup, links and mentions. A word joiner breaks those that a backslash does not."""
    escaped = re.sub(r"[\\`*_\[\]|~$!]", r"\\\g<0>", printable(text.strip()))
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[@#]|:(?=\S\D)|\bwww(?=\.)", "\\g<0>&NoBreak;", escaped)
