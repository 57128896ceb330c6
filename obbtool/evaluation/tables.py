"""An evaluation as tables and lines of text, which each kind of report lays out."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from obbtool.core.errors import counted, option
from obbtool.evaluation import detail_tables
from obbtool.evaluation.benchmarks import benchmark_tables
from obbtool.evaluation.metrics import Counts, Metrics, mean
from obbtool.io.results.model import Block, Link, Section, View, figure

_MAX_THRESHOLD_COLUMNS = 3

_COUNTS = ("truths", "detections", "TP", "FP", "precision", "recall")
_MEANS = {"labelled": "classes with ground truth", "listed": "all listed classes"}


class Report(NamedTuple):
    """An evaluation's metrics, with the details and the protocol comparison if requested."""

    metrics: Metrics
    decimals: int | None = None
    details: dict[str, Any] | None = None
    gap: dict[str, Any] | None = None
    """Every protocol's figures. This and the details are as in the metrics JSON."""
    gap_rules: Sequence[str] = ()
    sliced_by: str = ""
    slices: Mapping[str, Metrics] = {}

    def blocks(self) -> list[Block]:
        """A row for each class, then the mAP and the rules that gave it."""
        if self.gap and not self.details:
            return [*self._by_slice(), *self.further(), *self.gap_rules]
        return [
            by_class(self.metrics, self.decimals)._replace(title=""),
            *self.tables(),
            *self.further(),
            *([*self.gap_rules, ""] if self.gap else []),
            *headlines(self.metrics, self.decimals),
            *self.summary(),
            self.metrics.protocol.description(),
        ]

    def tables(self) -> list[Section]:
        """Those that follow the table of classes, whether or not details were asked for."""
        return [*benchmark_tables(self.metrics, self.decimals), *self._by_slice()]

    def _by_slice(self) -> list[Section]:
        rows = [
            [
                Link(name, {"slice": name}),
                f"{own.images:,}",
                *_counts(own, {"slice": name}, self.decimals),
                *(figure(value, self.decimals) for value in (own.f1, own.map)),
            ]
            for name, own in self.slices.items()
        ]
        header = [self.sliced_by, "images", *_COUNTS, "F1", "mAP"]
        remark = "A slice's mAP is over its own classes, so two slices may differ by those alone."
        return [Section(f"By {self.sliced_by}", header, rows, remark=remark)] if rows else []

    def summary(self) -> list[str]:
        if not self.details:
            return []
        lines = detail_tables.summary(self.metrics, self.details, self.decimals)
        return [*lines, *filter(None, [self.metrics.protocol.caveat])]

    def further(self) -> list[Section]:
        sections = detail_tables.of_gap(self.gap, self.decimals) if self.gap else []
        if self.details:
            sections += detail_tables.of_details(self.metrics, self.details, self.decimals)
            sections.append(detail_tables.confusions(self.details))
        return sections


def by_class(result: Metrics, decimals: int | None) -> Section:
    shown = thresholds = result.protocol.thresholds
    several = len(thresholds) > 1
    if len(shown) > _MAX_THRESHOLD_COLUMNS:
        shown = tuple(t for t in shown if t in (shown[0], 0.75))

    def row(name: str, view: View, counts: Counts, ap: Mapping[float, float | None]) -> list[str]:
        return [
            Link(name, view),
            *_counts(counts, view, decimals),
            *(figure(ap[threshold], decimals) for threshold in shown),
            *([figure(mean(ap.values()), decimals)] if several else []),
        ]

    header = ["class", *_COUNTS]
    is_mixed = result.protocol.class_thresholds and not several
    header += ["AP" if is_mixed else f"AP{100 * threshold:g}" for threshold in shown]
    header += ["AP"] if several else []
    rows = [row(name, {"class": name}, own, own.ap_by_iou) for name, own in result.classes.items()]
    total = row(f"all ({counted(result.images, 'image')})", {}, result, result.map_by_iou)
    return Section("By class", header, rows, total)


def _counts(counts: Counts, view: View, decimals: int | None) -> list[str]:
    cells = (
        (f"{counts.truths:,}", "object"),
        (f"{counts.detections:,}", "detection"),
        (f"{counts.tp:,}", "hit"),
        (f"{counts.fp:,}", "false-positive"),
        (figure(counts.precision if counts.tp + counts.fp else None, decimals), "counted"),
        (figure(counts.recall if counts.truths else None, decimals), "object"),
    )
    return [Link(text, {**view, "show": shown}) for text, shown in cells]


def headlines(result: Metrics, decimals: int | None) -> list[str]:
    if result.map is None and result.protocol.classes:
        return ["No mAP, which needs 3D detections and ground truth of one class"]
    if result.map is None:
        return [f"F1 {figure(result.f1, decimals)}; no mAP, which needs scores and ground truth"]
    over = _MEANS[result.protocol.mean_over]
    if result.protocol.classes:
        over = ", ".join(name for name, own in result.classes.items() if own.ap is not None)
    lines = [f"mAP {figure(result.map, decimals)} over {over}"]
    if not result.protocol.expects_scores:
        lines[0] = f"F1 {figure(result.f1, decimals)}; {lines[0]}"
    for rule, by_iou in result.means.items():
        if (other := mean(by_iou.values())) != result.map:
            lines.append(
                f"    {figure(other, decimals)} over {_MEANS[rule]} ({option('mean_over', rule)})"
            )
    return lines
