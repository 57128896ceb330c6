"""An evaluation for the terminal, and as JSON, CSV, Markdown or HTML."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from obbtool.errors import ObbError, printable
from obbtool.evaluation.metrics import Evaluation
from obbtool.evaluation.protocols import Protocol
from obbtool.files.sink import is_stream
from obbtool.report import documents, sections
from obbtool.report.sections import Section
from obbtool.report.tables import figure, table

if TYPE_CHECKING:
    from obbtool.analysis.details import Details


@dataclass(frozen=True)
class Report:
    result: Evaluation
    decimals: int | None = None
    survey: dict[str, Any] | None = None
    """Every protocol's figures, if they were asked for."""
    details: "Details | None" = None
    pictures: str | None = None

    def rules(self) -> str:
        return sections.rules_in_words(self.result.protocol)

    def surveyed_rules(self) -> list[str]:
        if not self.survey:
            return []
        protocols = (entry["protocol"] for entry in self.survey["protocols"].values())
        return [sections.rules_in_words(Protocol.from_dict(rules)) for rules in protocols]

    def summary(self) -> list[str]:
        """The figures that papers quote, and the largest loss."""
        if not (details := self.result.details):
            return []
        names = sections.FIGURES | {"average_recall": "average recall"}
        figures = (f"{name} {figure(details[key], self.decimals)}" for key, name in names.items())
        return ["; ".join(figures), sections.largest_loss(self.result, details, self.decimals)]

    def further(self) -> list[Section]:
        details = self.result.details
        return [
            *(sections.of_survey(self.survey, self.decimals) if self.survey else []),
            *(
                [
                    *sections.of_details(self.result, details, self.decimals),
                    sections.confusions(details),
                ]
                if details
                else []
            ),
        ]


def as_text(report: Report) -> str:
    """A row for each class, then the mAP and the rules that gave it."""
    result, decimals = report.result, report.decimals
    if report.survey and not result.details:
        return "\n".join([*map(in_terminal, report.further()), *report.surveyed_rules()])
    classes = sections.by_class(result, decimals)
    lines = [table(classes.header, classes.rows, [classes.total or []]), ""]
    lines += [
        *map(in_terminal, report.further()),
        *report.surveyed_rules(),
        *[""] * bool(report.survey),
    ]
    return "\n".join(
        [*lines, *sections.headlines(result, decimals), *report.summary(), report.rules()]
    )


def in_terminal(section: Section) -> str:
    body = table(section.header, section.rows, [section.total] if section.total else [])
    return "\n".join([f"{section.title}\n", body, *[section.remark] * bool(section.remark), ""])


def as_json(report: Report) -> bytes:
    document = report.result.to_dict() | (report.survey or {})
    return documents.as_json(document, report.decimals, settings=["protocol", "score_threshold"])


def as_csv(report: Report) -> bytes:
    """A row for each class and one for all; or, for a survey, a row for each protocol."""
    from obbtool.formats.csv import encode_rows

    document = documents.rounded(
        report.result.to_dict() | (report.survey or {}), report.decimals, ["protocol"]
    )
    if report.survey:
        entries = document["protocols"].items()
        rows = [
            entry | {"protocol": name, "rules": rules}
            for (name, entry), rules in zip(entries, report.surveyed_rules(), strict=True)
        ]
    else:
        total = document | {"ap": document["map"], "ap_by_iou": document["map_by_iou"]}
        keys = (
            "truths",
            "detections",
            "tp",
            "fp",
            "precision",
            "recall",
            "f1",
            "average_recall",
            "ap",
        )
        rows = [
            {"class": name, **{key: entry[key] for key in keys}}
            | {f"ap@{threshold}": ap for threshold, ap in entry["ap_by_iou"].items()}
            | {"rules": report.rules()}
            for name, entry in [*document["classes"].items(), ("(all)", total)]
        ]
    return encode_rows([list(rows[0]), *(list(row.values()) for row in rows)])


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

    first, *others = sections.headlines(report.result, report.decimals)
    parts = [f"## {first}", *map(str.strip, others), report.rules(), *report.summary()]
    parts.append(laid_out(sections.by_class(report.result, report.decimals)))
    for section in report.further():
        parts.append(
            f"<details><summary>{section.title}</summary>\n\n{laid_out(section)}\n\n</details>"
        )
    return "\n\n".join([*parts, *report.surveyed_rules()]).encode() + b"\n"


def _literal(text: str) -> str:
    """No markup, link or mention. A word joiner breaks those that escaping does not."""
    escaped = re.sub(r"[\\`*_\[\]|~$!]", r"\\\g<0>", printable(text.strip()))
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[@#]|:(?=\S\D)|\bwww(?=\.)", "\\g<0>&NoBreak;", escaped)


def as_html(report: Report) -> bytes:
    from obbtool.report import page

    return page.render(report)


_WRITERS = {".json": as_json, ".csv": as_csv, ".md": as_markdown, ".html": as_html}
WANT_DETAILS = (as_markdown, as_html)


def writer_for(target: str) -> Callable[[Report], bytes]:
    """The kind of report that a path's extension asks for."""
    suffix = ".json" if is_stream(target) else Path(target).suffix.lower()
    if suffix not in _WRITERS:
        raise ObbError(f"{target}: a report's name must end with {' or '.join(_WRITERS)}.")
    return _WRITERS[suffix]
