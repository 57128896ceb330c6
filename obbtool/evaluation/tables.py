"""An evaluation as tables and sentences, which the terminal, Markdown and HTML reports lay out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from obbtool.core.errors import option, plural
from obbtool.evaluation.metrics import Counts, Metrics, mean
from obbtool.evaluation.scorers.coco import NOTHING_TO_AVERAGE
from obbtool.evaluation.scorers.kitti import DIFFICULTIES
from obbtool.io.results.model import (
    Block,
    Link,
    Section,
    View,
    figure,
    format_score_threshold,
    percent_decimals,
)

if TYPE_CHECKING:
    from obbtool.evaluation.protocol_gap import ProtocolComparison

_MAX_THRESHOLD_COLUMNS = 3
_COUNT_HEADER = ("truths", "detections", "TP", "FP", "precision", "recall")
_ALL_SCORES = "The counts, precision and recall are over all scores."
_MEANS = {"labelled": "classes with ground truth", "listed": "all listed classes"}
_KITTI_METRICS = {"bbox": "2D", "aos": "orientation", "bev": "BEV", "3d": "3D"}


class Report(NamedTuple):
    """What one report shows: the metrics, and the optional parts that were asked for."""

    metrics: Metrics
    decimals: int | None
    details: dict[str, Any] | None
    """As in the metrics JSON."""
    protocols: ProtocolComparison | None
    sliced_by: str
    slices: Mapping[str, Metrics]

    def blocks(self) -> list[Block]:
        """The report for the terminal: the tables, then the mAP and the rules that gave it."""
        if self.protocols and not self.details:
            return [*self._slice_tables(), *self.analysis_tables(), *self.protocol_rules]
        if self.metrics.protocol.classes and not self.metrics.scored_classes:
            return [*self.extra_tables(), *self.headlines(), self.metrics.protocol.description()]
        return [
            self.class_table()._replace(title=""),
            *self.extra_tables(),
            *self.analysis_tables(),
            *([*self.protocol_rules, ""] if self.protocols else []),
            *self.headlines(),
            *self.summary(),
            self.metrics.protocol.description(),
        ]

    @property
    def protocol_rules(self) -> list[str]:
        """A line for each protocol that is compared."""
        return self.protocols.rules if self.protocols else []

    def headlines(self) -> list[str]:
        """The main metric, and the mAP under the other `mean_over` if that differs."""
        metrics, protocol = self.metrics, self.metrics.protocol
        f1 = f"F1 {figure(metrics.f1, self.decimals)}"
        if metrics.map is None and protocol.classes:
            return [f"No {protocol.map_name}: no class has both 3D detections and ground truth"]
        if metrics.map is None and not protocol.expects_scores:
            precision, recall = (
                figure(v, self.decimals) for v in (metrics.precision, metrics.recall)
            )
            return [f"{f1}, from precision {precision} and recall {recall}"]
        if metrics.map is None:
            return [f"{f1}; no mAP, which needs scores and ground truth"]
        classes = _MEANS[protocol.mean_over]
        if protocol.classes:
            classes = ", ".join(name for name, r in metrics.classes.items() if r.ap is not None)
        first = f"{protocol.map_name} {figure(metrics.map, self.decimals)} over {classes}"
        lines = [first if protocol.expects_scores else f"{f1}; {first}"]
        for rule, by_iou in metrics.means.items():
            if (other := mean(by_iou.values())) != metrics.map:
                value = figure(other, self.decimals)
                lines.append(f"    {value} over {_MEANS[rule]} ({option('mean_over', rule)})")
        return lines

    def summary(self) -> list[str]:
        """The sentences that sum up the details, if there are any."""
        if not self.details:
            return []
        from obbtool.evaluation.detail_tables import summary_lines

        lines = summary_lines(self.metrics, self.details, self.decimals)
        return [*lines, *filter(None, [self.metrics.protocol.caveat])]

    def class_table(self) -> Section:
        """A row for each class, and one for all classes together."""
        metrics, decimals = self.metrics, self.decimals
        shown = metrics.protocol.thresholds
        has_mean = len(shown) > 1
        if len(shown) > _MAX_THRESHOLD_COLUMNS:
            shown = tuple(threshold for threshold in shown if threshold in (shown[0], 0.75))

        ultralytics = metrics.tables.get("ultralytics")
        if shown[0] != 0.5 or metrics.map is None:  # Its ratios would not be about these counts.
            ultralytics = None

        def row(
            name: str, view: View, counts: Counts, aps: Mapping[float, float | None]
        ) -> list[str]:
            return [
                Link(name, view),
                *_count_cells(counts, view),
                *(
                    _ultralytics_cells(ultralytics, view, decimals)
                    if ultralytics
                    else _ratio_cells(counts, view, decimals)
                ),
                *(figure(aps[threshold], decimals) for threshold in shown),
                *([figure(mean(aps.values()), decimals)] if has_mean else []),
            ]

        varies_by_class = metrics.protocol.class_thresholds and not has_mean
        header = ["class", *_COUNT_HEADER]
        header += ["AP" if varies_by_class else f"AP{100 * threshold:g}" for threshold in shown]
        header += ["AP"] if has_mean else []
        rows = [
            row(name, {"class": name}, result, result.ap_by_iou)
            for name, result in metrics.scored_classes.items()
        ]
        total = row(f"all ({plural(metrics.images, 'image')})", {}, metrics, metrics.map_by_iou)
        remark = _ALL_SCORES if metrics.has_scores else ""
        if ultralytics:
            remark = (
                "Precision and recall are Ultralytics': at the score "
                f"{ultralytics['score_threshold']:.3f}, where the mean F1 of the classes is best. "
                "The counts are over all scores."
            )
        return Section("By class", header, rows, total, remark)

    def extra_tables(self) -> list[Section]:
        """The benchmark's standard table and the table of slices, if there are any."""
        benchmarks = (
            lay_out(self.metrics.tables[key], self.decimals)
            for key, lay_out in _BENCHMARK_TABLES.items()
            if key in self.metrics.tables
        )
        return [*(section for section in benchmarks if section.rows), *self._slice_tables()]

    def analysis_tables(self) -> list[Section]:
        """The tables that compare the protocols, and those of the details."""
        sections = self.protocols.tables(self.decimals) if self.protocols else []
        if self.details:
            from obbtool.evaluation.detail_tables import confusion_table, detail_tables

            sections += detail_tables(self.metrics, self.details, self.decimals)
            sections.append(confusion_table(self.details))
        return sections

    def _slice_tables(self) -> list[Section]:
        rows = [
            [
                Link(name, {"slice": name}),
                f"{metrics.images:,}",
                *_count_cells(metrics, {"slice": name}),
                *_ratio_cells(metrics, {"slice": name}, self.decimals),
                *(figure(value, self.decimals) for value in (metrics.f1, metrics.map)),
            ]
            for name, metrics in self.slices.items()
        ]
        header = [self.sliced_by, "images", *_COUNT_HEADER, "F1", self.metrics.protocol.map_name]
        remark = "Each mAP averages the classes in that slice, which may differ between slices."
        remark += f" {_ALL_SCORES}" if self.metrics.has_scores else ""
        return [Section(f"By {self.sliced_by}", header, rows, remark=remark)] if rows else []


def _count_cells(counts: Counts, view: View) -> list[str]:
    cells = {
        "object": counts.truths,
        "detection": counts.detections,
        "hit": counts.tp,
        "false-positive": counts.fp,
    }
    return [Link(f"{count:,}", {**view, "show": shown}) for shown, count in cells.items()]


def _ratio_cells(counts: Counts, view: View, decimals: int | None) -> list[str]:
    """Precision and recall over all scores."""
    precision = counts.precision if counts.tp + counts.fp else None
    return _link_ratios(precision, counts.recall if counts.truths else None, view, decimals)


def _ultralytics_cells(table: dict[str, Any], view: View, decimals: int | None) -> list[str]:
    """Precision and recall as Ultralytics prints them, for the view's class or for all."""
    point = table["classes"].get(view["class"], {}) if view else table
    above = {**view, "score": format_score_threshold(table["score_threshold"])}
    return _link_ratios(point.get("precision"), point.get("recall"), above, decimals)


def _link_ratios(
    precision: float | None, recall: float | None, view: View, decimals: int | None
) -> list[str]:
    cells = {"counted": precision, "not-found": recall}
    return [Link(figure(v, decimals), {**view, "show": shown}) for shown, v in cells.items()]


def _coco_table(table: dict[str, Any], decimals: int | None) -> Section:
    cells = [
        figure(None if value == NOTHING_TO_AVERAGE else value, decimals) for value in table.values()
    ]
    names, half = list(table), len(table) // 2
    rows = [[names[row], cells[row], names[row + half], cells[row + half]] for row in range(half)]
    remark = "Small objects have an area of up to 32 x 32 pixels, and large ones 96 x 96 or more."
    return Section("COCO metrics", ["precision", "", "recall", ""], rows, remark=remark)


def _kitti_table(table: dict[str, Any], decimals: int | None) -> Section:
    rows = [
        [
            f"{name} {_KITTI_METRICS[metric]}",
            *(
                figure(100 * ap, percent_decimals(decimals))
                for aps in by_points.values()
                for ap in aps
            ),
        ]
        for name, metrics in table.items()
        for metric, by_points in metrics.items()
    ]
    first, *others = (level.name for level in DIFFICULTIES)
    header = ["class", f"AP40 {first}", *others, f"AP11 {first}", *others]
    return Section("KITTI metrics, in percent", header, rows)


_BENCHMARK_TABLES: dict[str, Callable[[dict[str, Any], int | None], Section]] = {
    "coco": _coco_table,
    "kitti": _kitti_table,
}
