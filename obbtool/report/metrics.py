"""An evaluation as a table and as JSON."""

from collections.abc import Callable, Mapping
from pathlib import Path

from obbtool.errors import ObbError, counted
from obbtool.evaluation.protocols import Protocol
from obbtool.evaluation.result import Counts, Evaluation, mean
from obbtool.formats.sink import is_stream
from obbtool.report import documents
from obbtool.report.tables import figure, table

_MOST_THRESHOLD_COLUMNS = 3
_AP_RULES = {"11point": "11-point AP", "area": "AP by area", "101point": "101-point AP"}
_MEANS = {"labelled": "classes with ground truth", "listed": "all listed classes"}


def as_json(result: Evaluation, decimals: int | None) -> bytes:
    return documents.as_json(result.to_dict(), decimals, settings=["protocol"])


_WRITERS = {".json": as_json}


def writer_for(target: str) -> Callable[[Evaluation, int | None], bytes]:
    """The kind of report that a path's extension asks for."""
    suffix = ".json" if is_stream(target) else Path(target).suffix.lower()
    if suffix not in _WRITERS:
        raise ObbError(f"{target}: a report's name must end with {' or '.join(_WRITERS)}.")
    return _WRITERS[suffix]


def as_table(result: Evaluation, decimals: int | None) -> str:
    """A row for each class, then the mAP and the rules that gave it."""
    rules = result.protocol
    several = len(rules.thresholds) > 1
    shown = rules.thresholds
    if len(shown) > _MOST_THRESHOLD_COLUMNS:
        shown = tuple(t for t in shown if t in (shown[0], 0.75))

    def row(name: str, counts: Counts, ap: Mapping[float, float | None]) -> list[str]:
        return [
            name,
            *(f"{count:,}" for count in (counts.truths, counts.detections, counts.tp, counts.fp)),
            figure(counts.precision if counts.tp + counts.fp else None, decimals),
            figure(counts.recall if counts.truths else None, decimals),
            *(figure(ap[threshold], decimals) for threshold in shown),
            *[figure(mean(ap.values()), decimals)] * several,
        ]

    header = ["class", "truths", "detections", "TP", "FP", "precision", "recall"]
    header += [f"AP{100 * threshold:g}" for threshold in shown] + ["AP"] * several
    rows = [row(name, own, own.ap_by_iou) for name, own in result.classes.items()]
    total = row(f"all ({counted(result.images, 'image')})", result, result.map_by_iou)
    return "\n".join(
        [table(header, rows, [total]), "", *_headlines(result, decimals), _rules(rules)]
    )


def _headlines(result: Evaluation, decimals: int | None) -> list[str]:
    if result.map is None:
        return [f"F1 {figure(result.f1, decimals)}; no mAP, which needs scores and ground truth"]
    lines = [f"mAP {figure(result.map, decimals)} over {_MEANS[result.protocol.mean_over]}"]
    for rule, by_iou in result.means.items():
        if (other := mean(by_iou.values())) != result.map:
            lines.append(f"    {figure(other, decimals)} over {_MEANS[rule]} (--mean-over {rule})")
    return lines


def _rules(rules: Protocol) -> str:
    thresholds = ", ".join(f"{threshold:g}" for threshold in rules.thresholds)
    parts = [
        f"IoU {'>=' if rules.equality_passes else '>'} {thresholds}",
        f"{rules.matching} matching",
        _AP_RULES[rules.ap],
        f"difficult objects {'ignored' if rules.ignores_difficult else 'counted'}",
    ]
    if rules.unlabelled != "error":
        fate = "skipped" if rules.unlabelled == "skip" else "as background"
        parts.append(f"unlabelled images {fate}")
    return f"Protocol {rules.name}: {'; '.join(parts)}"
