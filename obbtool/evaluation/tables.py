"""An evaluation as tables and lines of text, which each kind of report lays out."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from obbtool.core.errors import counted, option
from obbtool.evaluation import detail_tables
from obbtool.evaluation.metrics import Counts, Metrics, mean
from obbtool.evaluation.scorers.coco import NO_OBJECTS
from obbtool.evaluation.scorers.kitti import DIFFICULTIES
from obbtool.io.formats.csv import encode_rows
from obbtool.io.results.markdown import _literal, as_table
from obbtool.io.results.model import Block, Link, Section, View, figure
from obbtool.io.results.result import rounded

# JOINED from evaluation.benchmarks: The benchmarks' own figures, laid out as papers print them.


_KITTI_METRICS = {"bbox": "2D", "aos": "orientation", "bev": "BEV", "3d": "3D"}


def _coco(table: dict[str, Any], decimals: int | None) -> Section:
    cells = [figure(None if own == NO_OBJECTS else own, decimals) for own in table.values()]
    names, half = list(table), len(table) // 2
    rows = [[names[row], cells[row], names[row + half], cells[row + half]] for row in range(half)]
    remark = "Small is up to 32 x 32 pixels, and large from 96 x 96."
    return Section("COCO's figures", ["precision", "", "recall", ""], rows, remark=remark)


def _kitti(table: dict[str, Any], decimals: int | None) -> Section:
    places = 2 if decimals is None else max(decimals - 2, 0)
    rows = [
        [
            f"{name} {_KITTI_METRICS[metric]}",
            *(figure(100 * ap, places) for own in aps.values() for ap in own),
        ]
        for name, metrics in table.items()
        for metric, aps in metrics.items()
    ]
    first, *others = (level.name for level in DIFFICULTIES)
    header = ["class", f"AP40 {first}", *others, f"AP11 {first}", *others]
    return Section("KITTI's table, in percent", header, rows)


_LAYOUTS: dict[str, Callable[[dict[str, Any], int | None], Section]] = {
    "coco": _coco,
    "kitti": _kitti,
}


def benchmark_tables(result: Metrics, decimals: int | None) -> list[Section]:
    sections = (_LAYOUTS[key](table, decimals) for key, table in result.tables.items())
    return [section for section in sections if section.rows]


def benchmark_columns(document: dict[str, Any], name: str | None) -> dict[str, Any]:
    """The same figures as more columns of a class's row in CSV. None is the row of all classes."""
    columns = {key: None if name else own for key, own in document.get("coco", {}).items()}
    for owner, metrics in document.get("kitti", {}).items():
        for metric, aps in metrics.items():
            for points, own in aps.items():
                for level, ap in zip(DIFFICULTIES, own, strict=True):
                    key = f"{metric}_ap{points}_{level.name}"
                    columns[key] = ap if owner == name else columns.get(key)
    return columns


# JOINED from evaluation.tables: An evaluation as tables and lines of text, which each kind of
# report lays out.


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


# JOINED from evaluation.csv: An evaluation as CSV.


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
