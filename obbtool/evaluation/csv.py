"""An evaluation as CSV."""

from typing import Any

from obbtool.evaluation.benchmarks import benchmark_columns
from obbtool.evaluation.tables import Report
from obbtool.io.formats.csv import encode_rows
from obbtool.io.results.json import rounded

_KEYS = ("truths", "detections", "tp", "fp", "precision", "recall", "f1", "average_recall", "ap")


def as_csv(figures: dict[str, Any], report: Report) -> bytes:
    """A row for each class and one for all, again for each slice; or one for each protocol."""
    document = rounded(figures, report.decimals, ["protocol"])
    if report.gap:
        entries = document["protocols"].items()
        rows = [
            entry | {"protocol": name, "rules": rules}
            for (name, entry), rules in zip(entries, report.gap_rules, strict=True)
        ]
    else:
        rows = _by_class(document, report)
    if report.slices and not report.gap:
        blank = dict.fromkeys(rows[0])
        rows = [{"slice": "(all)"} | row for row in rows]
        for name, own in document["slices"].items():
            rows += [{"slice": name} | blank | row for row in _by_class(own, report)]
    return encode_rows([list(rows[0]), *(list(row.values()) for row in rows)])


def _by_class(document: dict[str, Any], report: Report) -> list[dict[str, Any]]:
    total = document | {"ap": document["map"], "ap_by_iou": document["map_by_iou"]}
    return [
        {"class": name, **{key: entry[key] for key in _KEYS}}
        | {f"ap@{threshold}": ap for threshold, ap in entry["ap_by_iou"].items()}
        | {"rules": report.metrics.protocol.description()}
        | benchmark_columns(document, None if entry is total else name)
        for name, entry in [*document["classes"].items(), ("(all)", total)]
    ]
