"""An evaluation as titled tables of text, which the terminal, Markdown and HTML each lay out."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from obbtool.errors import counted
from obbtool.evaluation.metrics import Counts, Evaluation, mean
from obbtool.evaluation.protocols import TEN_THRESHOLDS, Protocol
from obbtool.report.tables import figure

_MAX_THRESHOLD_COLUMNS = 3
_AP_RULES = {
    "11point": "11-point AP",
    "area": "AP by area",
    "101point": "101-point AP",
    "trapezoid": "AP by 101 trapezoids",
    "raw": "uninterpolated AP",
}
_MEANS = {"labelled": "classes with ground truth", "listed": "all listed classes"}
FIGURES = {"map50": "mAP50", "map75": "mAP75", "map50_95": "mAP50:95"}


class Section(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    total: list[str] | None = None
    remark: str = ""


def by_class(result: Evaluation, decimals: int | None) -> Section:
    shown = thresholds = result.protocol.thresholds
    several = len(thresholds) > 1
    if len(shown) > _MAX_THRESHOLD_COLUMNS:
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
    return Section("By class", header, rows, total)


def headlines(result: Evaluation, decimals: int | None) -> list[str]:
    if result.map is None:
        return [f"F1 {figure(result.f1, decimals)}; no mAP, which needs scores and ground truth"]
    lines = [f"mAP {figure(result.map, decimals)} over {_MEANS[result.protocol.mean_over]}"]
    if not result.protocol.expects_scores:
        lines[0] = f"F1 {figure(result.f1, decimals)}; {lines[0]}"
    for rule, by_iou in result.means.items():
        if (other := mean(by_iou.values())) != result.map:
            lines.append(f"    {figure(other, decimals)} over {_MEANS[rule]} (--mean-over {rule})")
    return lines


def rules_in_words(rules: Protocol) -> str:
    thresholds = ", ".join(f"{threshold:g}" for threshold in rules.thresholds)
    if rules.thresholds == TEN_THRESHOLDS:
        thresholds = "0.5 to 0.95 in steps of 0.05"
    measure = "ProbIoU" if rules.overlap == "probiou" else "IoU"
    difficult = "ignored" if rules.ignores_difficult else "counted"
    fate = "skipped" if rules.unlabelled == "skip" else "as background"
    parts = [
        f"{measure} {'>=' if rules.equality_passes else '>'} {thresholds}",
        rules.rectangles and "on least rectangles",
        f"{rules.matching} matching",
        _AP_RULES[rules.ap],
        "difficult objects as don't-care regions"
        if rules.dont_care
        else f"difficult objects {difficult}",
        rules.least_side and f"objects under {rules.least_side:g} pixels dropped",
        rules.max_dets >= 0 and f"{rules.max_dets:,} detections an image and class",
        rules.unlabelled != "error" and f"unlabelled images {fate}",
    ]
    return f"Protocol {rules.name}: {'; '.join(str(part) for part in parts if part)}"


def _first_map(result: Evaluation) -> str:
    """What the mAP at the first threshold is called, beside the headline's."""
    first, *others = result.protocol.thresholds
    return f"mAP{100 * first:g}" if others else "mAP"


def largest_loss(result: Evaluation, details: dict[str, Any], decimals: int | None) -> str:
    from obbtool.analysis.mistakes import MEANINGS

    kind, worst = max(
        details["errors"].items(), key=lambda item: (item[1]["cost"] or 0, item[1]["count"])
    )
    name, first = _first_map(result), result.map_by_iou[result.protocol.thresholds[0]]
    cost = f", costing {figure(worst['cost'], decimals)} of {name}" if worst["cost"] else ""
    cases = counted(worst["count"], "case")
    what = f"{kind.replace('-', ' ')} ({MEANINGS[kind]}): {cases}{cost}."
    if (loose := (first or 0) - (result.map or 0)) > (worst["cost"] or 1e-9):
        text = (
            "The largest loss is loose fit: the stricter thresholds take "
            f"{figure(loose, decimals)} off {name}."
        )
        text += f" Next is {what}" * bool(worst["count"])
    else:
        text = f"The largest loss is {what}" if worst["count"] else "There are no mistakes."
    if details["capped"]:
        text += (
            f" The cap drops {counted(details['capped'], 'detection')}, whose objects count as "
            "missed; --max-dets -1 lifts it."
        )
    return text


def of_details(result: Evaluation, details: dict[str, Any], decimals: int | None) -> list[Section]:
    from obbtool.analysis.mistakes import MEANINGS

    def shown(entry: Mapping[str, Any], *keys: str) -> list[str]:
        return [
            f"{v:,}" if isinstance(v := entry[key], int) else figure(v, decimals) for key in keys
        ]

    def point(name: str, entry: dict[str, Any]) -> list[str]:
        least = "any" if entry["score_threshold"] is None else str(entry["score_threshold"])
        return [name, least, *shown(entry, "precision", "recall", "f1")]

    def breakdown(key: str, title: str, unit: str) -> Section:
        rows = [
            [f"{name}{unit}", *shown(e, "truths", "recall", "map")]
            for name, e in details[key].items()
        ]
        return Section(f"By {title}", [title, "truths", "recall", _first_map(result)], rows)

    errors = sorted(details["errors"].items(), key=lambda item: -(item[1]["cost"] or 0))
    best, angles = details["best_f1"], details["angle_error"]
    sections = [
        Section(
            "What the mistakes cost",
            ["mistake", "count", f"{_first_map(result)} lost"],
            [
                [f"{kind}: {MEANINGS[kind]}", *shown(entry, "count", "cost")]
                for kind, entry in errors
            ],
            remark="Each cost is what mending that kind alone would gain, so they need not add up.",
        ),
        Section(
            "Best F1",
            ["class", "scores above", "precision", "recall", "F1"],
            [point(*item) for item in best["classes"].items()],
            point("all", best),
        ),
        breakdown("by_size", "size", " px"),
        breakdown("by_aspect", "aspect", ""),
        breakdown("by_orientation", "orientation", "°"),
    ]
    if angles:
        row = [
            f"{angles['pairs']:,}",
            *(f"{angles[key]:.2f}°" for key in ("mean", "median", "p95")),
        ]
        sections.append(Section("Angle error", ["hits", "mean", "median", "95%"], [row]))
    return [section for section in sections if section.rows]


def confusions(details: dict[str, Any], most: int = 10) -> Section:
    cells = [cell for cell in details["confusion"] if cell["truth"] != cell["detected"]]
    rows = [
        [
            " as ".join("(background)" if c[k] is None else c[k] for k in ("truth", "detected")),
            f"{c['count']:,}",
        ]
        for c in sorted(cells, key=lambda cell: -cell["count"])[:most]
    ]
    return Section("Commonest confusions, at the best F1", ["truth, as detected", "count"], rows)


def of_survey(survey: dict[str, Any], decimals: int | None) -> list[Section]:
    keys, protocols = [*FIGURES, "precision", "recall", "f1"], survey["protocols"]
    rows = [
        [name, *(figure(entry[key], decimals) for key in keys)] for name, entry in protocols.items()
    ]
    sections = [
        Section(
            "Every protocol", ["protocol", *FIGURES.values(), "precision", "recall", "F1"], rows
        )
    ]
    if survey["gap"]:
        first, last = (row[: 1 + len(FIGURES)] for row in rows if row[0] in ("dota", "ultralytics"))
        steps = [
            [f"  {s['rule']}", *(signed(s[key], decimals) for key in FIGURES)]
            for s in survey["gap"]
        ]
        remark = "Each rule is changed on top of those above it."
        sections.append(
            Section(
                "From dota to ultralytics",
                ["rule", *FIGURES.values()],
                [first, *steps],
                last,
                remark,
            )
        )
    return sections


def signed(value: float, decimals: int | None) -> str:
    return f"{'-' if value < 0 else '+'}{figure(abs(value), decimals)}"
