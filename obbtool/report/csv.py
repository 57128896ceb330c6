"""An evaluation as CSV."""

from typing import Any

from obbtool.formats.csv import encode_rows
from obbtool.report.benchmarks import benchmark_columns
from obbtool.report.json import rounded
from obbtool.report.metrics import Report


def as_csv(figures: dict[str, Any], report: Report) -> bytes:
    """A row for each class and one for all; or a row for each protocol, if all were run."""
    document = rounded(figures, report.decimals, ["protocol"])
    if report.gap:
        entries = document["protocols"].items()
        rows = [
            entry | {"protocol": name, "rules": rules}
            for (name, entry), rules in zip(entries, report.gap_rules, strict=True)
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
            | {"rules": report.metrics.protocol.description()}
            | benchmark_columns(document, None if entry is total else name)
            for name, entry in [*document["classes"].items(), ("(all)", total)]
        ]
    return encode_rows([list(rows[0]), *(list(row.values()) for row in rows)])
