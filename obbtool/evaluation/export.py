"""An evaluation as a Markdown or CSV file. Imported only when one is written."""

from typing import Any

from obbtool.evaluation.scorers.kitti import DIFFICULTIES
from obbtool.evaluation.tables import Report
from obbtool.io.formats.csv import encode_rows
from obbtool.io.results.markdown import as_table, as_warning, escape
from obbtool.io.results.result import round_floats

_KEYS = ("truths", "detections", "tp", "fp", "precision", "recall", "f1", "average_recall", "ap")


def as_markdown(report: Report, warnings: list[str]) -> bytes:
    """For a pull request: the headline and the classes, with the details folded away."""
    first, *others = report.headlines()
    parts = [
        f"## {first}",
        *map(str.strip, others),
        *map(as_warning, warnings),
        report.metrics.protocol.description(),
        *report.summary(),
        as_table(report.class_table()),
    ]
    for section in report.extra_tables():
        parts += [f"### {escape(section.title)}", as_table(section)]
    for section in report.analysis_tables():
        title = escape(section.title)
        parts.append(f"<details><summary>{title}</summary>\n\n{as_table(section)}\n\n</details>")
    return "\n\n".join([*parts, *report.protocol_rules]).encode() + b"\n"


def as_csv(document: dict[str, Any], report: Report) -> bytes:
    """The metrics JSON as rows: one for each class and one for all, repeated for each slice.

    If protocols are compared, there is a row for each protocol instead.
    """
    document = round_floats(document, report.decimals, ["protocol"])
    if report.protocols:
        entries = document["protocols"].items()
        rows = [
            entry | {"protocol": name, "rules": rules}
            for (name, entry), rules in zip(entries, report.protocol_rules, strict=True)
        ]
    else:
        rules = report.metrics.protocol.description()
        rows = _class_rows(document, rules)
        if report.slices:
            blank = dict.fromkeys(rows[0])
            rows = [{"slice": "(all)"} | row for row in rows]
            for name, part in document["slices"].items():
                rows += [{"slice": name} | blank | row for row in _class_rows(part, rules)]
    return encode_rows([list(rows[0]), *(list(row.values()) for row in rows)])


def _class_rows(document: dict[str, Any], rules: str) -> list[dict[str, Any]]:
    total = document | {"ap": document["map"], "ap_by_iou": document["map_by_iou"]}
    return [
        {"class": name, **{key: entry[key] for key in _KEYS}}
        | {f"ap@{threshold}": ap for threshold, ap in entry["ap_by_iou"].items()}
        | {"rules": rules}
        | _benchmark_columns(document, None if entry is total else name)
        for name, entry in [*document["classes"].items(), ("(all)", total)]
    ]


def _benchmark_columns(document: dict[str, Any], name: str | None) -> dict[str, Any]:
    """A benchmark's metrics as columns of a class's row. None is the row of all classes."""
    columns = {key: None if name else value for key, value in document.get("coco", {}).items()}
    if ultralytics := document.get("ultralytics"):
        point = ultralytics if name is None else ultralytics["classes"].get(name, {})
        columns |= {f"ultralytics_{key}": point.get(key) for key in ("precision", "recall")}
    for kitti_class, metrics in document.get("kitti", {}).items():
        for metric, by_points in metrics.items():
            for points, aps in by_points.items():
                for level, ap in zip(DIFFICULTIES, aps, strict=True):
                    key = f"{metric}_ap{points}_{level.name}"
                    columns[key] = ap if kitti_class == name else columns.get(key)
    return columns
