"""The tables and sentences that explain an evaluation: its details, and the protocols' gap."""

from collections.abc import Mapping
from typing import Any

from obbtool.errors import counted, option
from obbtool.evaluation.metrics import Metrics
from obbtool.report.model import Section, figure, signed

MEANINGS = {
    "wrong-class": "it fits an object of another class",
    "poor-location": "it overlaps an object of its class, but too little",
    "wrong-angle": "it would match if turned to the object's angle",
    "wrong-text": "it matches an object, but misreads its text",
    "duplicate": "a better detection already has its object",
    "background": "nothing is there",
    "missed": "no detection comes near the object",
}
FIGURES = {"map50": "mAP50", "map75": "mAP75", "map50_95": "mAP50:95"}
HEADLINES = FIGURES | {"average_recall": "average recall"}


def _first_map(result: Metrics) -> str:
    """The name for the mAP at the first threshold: "mAP50" if there are others, else "mAP"."""
    first, *others = result.protocol.thresholds
    return f"mAP{100 * first:g}" if others else "mAP"


def largest_loss(result: Metrics, details: dict[str, Any], decimals: int | None) -> str:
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
        text += f" Next is {what}" if worst["count"] else ""
    else:
        text = f"The largest loss is {what}" if worst["count"] else "There are no mistakes."
    if details["capped"]:
        text += (
            f" The cap drops {counted(details['capped'], 'detection')}, whose objects count as "
            f"missed; {option('max_dets', -1)} lifts it."
        )
    return text


def of_details(result: Metrics, details: dict[str, Any], decimals: int | None) -> list[Section]:
    def shown(entry: Mapping[str, Any], *keys: str) -> list[str]:
        return [
            f"{v:,}" if isinstance(v := entry[key], int) else figure(v, decimals) for key in keys
        ]

    def point(name: str, entry: dict[str, Any]) -> list[str]:
        threshold = "any" if entry["score_threshold"] is None else str(entry["score_threshold"])
        return [name, threshold, *shown(entry, "precision", "recall", "f1")]

    def breakdown(key: str, title: str, unit: str) -> Section:
        rows = [
            [f"{name}{unit}", *shown(e, "truths", "recall", "map")]
            for name, e in details[key].items()
        ]
        return Section(f"By {title}", [title, "truths", "recall", _first_map(result)], rows)

    errors = sorted(details["errors"].items(), key=lambda item: -(item[1]["cost"] or 0))
    best, angles = details["best_f1"], details["angle_error"]
    units = details.get("units")
    reference = f"Angles are those of the long side, {units['angle']}." if units else ""
    sections = [
        Section(
            "What the mistakes cost",
            ["mistake", "count", f"{_first_map(result)} lost"],
            [
                [f"{kind}: {MEANINGS[kind]}", *shown(entry, "count", "cost")]
                for kind, entry in errors
            ],
            remark="Each cost is what fixing that kind alone would gain, so they need not add up.",
        ),
        Section(
            "Best F1",
            ["class", "scores above", "precision", "recall", "F1"],
            [point(*item) for item in best["classes"].items()],
            point("all", best),
        ),
        breakdown("by_size", "size", f" {units['size'] if units else 'px'}"),
        breakdown("by_aspect", "aspect", ""),
        breakdown("by_orientation", "orientation", "°")._replace(remark=reference),
    ]
    if angles:
        row = [
            f"{angles['pairs']:,}",
            *(f"{angles[key]:.2f}°" for key in ("mean", "median", "p95")),
        ]
        sections.append(Section("Angle error", ["true positives", "mean", "median", "95%"], [row]))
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


def of_gap(gap: dict[str, Any], decimals: int | None) -> list[Section]:
    keys, protocols = [*FIGURES, "precision", "recall", "f1"], gap["protocols"]
    rows = [
        [name, *(figure(entry[key], decimals) for key in keys)] for name, entry in protocols.items()
    ]
    sections = [
        Section(
            "Every protocol", ["protocol", *FIGURES.values(), "precision", "recall", "F1"], rows
        )
    ]
    if gap["gap"]:
        first, last = (row[: 1 + len(FIGURES)] for row in rows if row[0] in ("dota", "ultralytics"))
        steps = [
            [f"  {s['rule']}", *(signed(s[key], decimals) for key in FIGURES)] for s in gap["gap"]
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


def summary(result: Metrics, details: dict[str, Any], decimals: int | None) -> list[str]:
    """The standard mAP figures and average recall, and the largest source of error."""
    figures = (f"{name} {figure(details[key], decimals)}" for key, name in HEADLINES.items())
    return ["; ".join(figures), largest_loss(result, details, decimals)]
