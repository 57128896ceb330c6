"""The tables and sentences that explain an evaluation: its details, and the protocols' gap."""

from collections.abc import Mapping
from typing import Any

from obbtool.core.errors import counted, option
from obbtool.evaluation.metrics import Metrics
from obbtool.io.results.model import Link, Section, figure, signed

MEANINGS = {
    "wrong-class": "it fits an object of another class",
    "poor-location": "it overlaps an object of its class, but too little",
    "wrong-angle": "it would match if turned to the object's angle",
    "wrong-text": "it matches an object, but misreads its text",
    "duplicate": "a better detection already has its object",
    "background": "nothing is there",
    "missed": "no detection comes near the object",
    "capped": "the object's detection lies beyond the protocol's cap",
}
NO_OBJECT, NOT_FOUND = "(no match)", "(not found)"
"""The confusion matrix's row for detections that fit nothing, and its column for such objects."""
FIGURES = {"map50": "mAP50", "map75": "mAP75", "map50_95": "mAP50:95"}
HEADLINES = FIGURES | {"average_recall": "average recall"}


def _first_map(result: Metrics) -> str:
    """The name for the mAP at the first threshold: "mAP50" if there are others, else "mAP"."""
    first, *others = result.protocol.thresholds
    return f"mAP{100 * first:g}" if others else "mAP"


def _cost_unit(result: Metrics, details: dict[str, Any]) -> str:
    return _first_map(result) if details["cost_in"] == "map" else "F1"


def largest_loss(result: Metrics, details: dict[str, Any], decimals: int | None) -> str:
    errors = dict(details["errors"])
    capped = errors.pop("capped", None)  # It is the protocol's doing, and not the detector's.
    kind, worst = max(errors.items(), key=lambda item: (item[1]["cost"] or 0, item[1]["count"]))
    name, first = _cost_unit(result, details), result.map_by_iou[result.protocol.thresholds[0]]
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
    if capped:
        text += (
            f" The cap drops {counted(details['capped'], 'detection')}, which would find "
            f"{counted(capped['count'], 'more object')}; {option('max_dets', -1)} lifts it."
        )
    return text


def of_details(result: Metrics, details: dict[str, Any], decimals: int | None) -> list[Section]:
    """The table of mistakes comes first."""
    errors = sorted(details["errors"].items(), key=lambda item: -(item[1]["cost"] or 0))
    is_scored, units = details["cost_in"] == "map", details.get("units")

    def ranges(key: str, unit: str, remark: str = "") -> Section:
        rows = [
            [
                Link(f"{name}{unit}", {key: name}),
                Link(f"{entry['truths']:,}", {key: name, "show": "object"}),
                Link(figure(entry["recall"], decimals), {key: name, "show": "hit"}),
                *(_cells(entry, decimals, "map", "classes", "fewest") if is_scored else []),
            ]
            for name, entry in details[f"by_{key}"].items()
        ]
        mean = [_first_map(result), "classes", "fewest"] if is_scored else []
        return Section(f"By {key}", [key, "truths", "recall", *mean], rows, remark=remark)

    support = "The mAP is over that many classes, the rarest of which has the fewest objects."
    reference = f"Angles are those of the long side, {units['angle']}." if units else ""
    breakdowns = [
        ranges("size", f" {units['size'] if units else 'px'}"),
        ranges("aspect", "", support if is_scored else ""),
        ranges("orientation", "°", reference),
    ]
    sections = [
        Section(
            f"What the mistakes cost{', over all scores' if is_scored else ''}",
            ["mistake", "count", f"{_cost_unit(result, details)} lost"],
            [
                [
                    Link(cell, {"show": "cut-off" if kind == "capped" else kind})
                    for cell in (
                        f"{kind}: {MEANINGS[kind]}",
                        *_cells(own, decimals, "count", "cost"),
                    )
                ]
                for kind, own in errors
            ],
            remark="Each cost is what fixing that kind alone would gain, so they need not add up.",
        ),
        *(_thresholds(details, decimals) if is_scored else []),
        *breakdowns,
    ]
    if angles := details["angle_error"]:
        row = [
            Link(f"{angles['pairs']:,}", {"show": "hit"}),
            *(f"{angles[key]:.2f}°" for key in ("mean", "median", "p95")),
        ]
        sections.append(Section("Angle error", ["true positives", "mean", "median", "95%"], [row]))
    return [section for section in sections if section.rows]


def _cells(entry: Mapping[str, Any], decimals: int | None, *keys: str) -> list[str]:
    return [f"{v:,}" if isinstance(v := entry[key], int) else figure(v, decimals) for key in keys]


def _thresholds(details: dict[str, Any], decimals: int | None) -> list[Section]:
    """The tables that help to choose a score threshold."""

    def point(name: str | None, entry: dict[str, Any], *keys: str) -> list[str]:
        if entry["f1"] is None:
            return ["never", *["-"] * len(keys)]
        view = above(entry["score_threshold"]) | ({} if name is None else {"class": name})
        cells = view["score"], *_cells(entry, decimals, *keys)
        return [Link(cell, view) for cell in cells]

    def reached(name: str | None, precise: dict[str, Any], full: dict[str, Any]) -> list[str]:
        return [*point(name, precise, "recall"), *point(name, full, "precision")]

    ratios = "precision", "recall", "f1"
    best, precise, full = (details[key] for key in ("best_f1", "at_precision", "at_recall"))
    goals = f"precision {precise['wanted']:g}", f"recall {full['wanted']:g}"
    sections = [
        Section(
            "Best F1",
            ["class", "scores above", "precision", "recall", "F1"],
            [[name, *point(name, own, *ratios)] for name, own in best["classes"].items()],
            ["all", *point(None, best, *ratios)],
        ),
        Section(
            f"The scores that reach {' or '.join(goals)}",
            ["class", f"for {goals[0]}", "recall there", f"for {goals[1]}", "precision there"],
            [
                [name, *reached(name, own, full["classes"][name])]
                for name, own in precise["classes"].items()
            ],
            ["all", *reached(None, precise, full)],
        ),
    ]
    if not (found := details["calibration"]):
        return sections
    rows: list[list[str]] = [
        [
            Link(cell, {"scores": name, "show": "counted"})
            for cell in (name, *_cells(own, decimals, "detections", "score", "precision"))
        ]
        for name, own in found["bins"].items()
    ]
    remark = (
        "A calibrated detector's precision equals its mean score. The expected calibration error "
        f"is {figure(found['ece'], decimals)}."
    )
    header = ["scores", "detections", "mean score", "precision"]
    return [*sections, Section("Calibration", header, rows, remark=remark)]


def above(threshold: float | None) -> dict[str, str]:
    """The view that keeps the scores above a threshold."""
    return {"score": "any" if threshold is None else str(threshold)}


def among(details: dict[str, Any]) -> str:
    """Which detections the confusion matrix counts."""
    threshold = details["best_f1"]["score_threshold"]
    return "all detections" if threshold is None else f"scores above {threshold} (the best F1)"


def confusion_link(cell: dict[str, Any], details: dict[str, Any], text: str) -> Link:
    truth, detected = cell["truth"], cell["detected"]
    view = (
        {"class": truth, "truth": NOT_FOUND}
        if detected is None
        else {"class": detected, "truth": NO_OBJECT if truth is None else truth}
    )
    return Link(text, view | {"show": "any"} | above(details["best_f1"]["score_threshold"]))


def confusions(details: dict[str, Any], most: int = 10) -> Section:
    def row(cell: dict[str, Any]) -> list[str]:
        truth = NO_OBJECT if cell["truth"] is None else cell["truth"]
        detected = NOT_FOUND if cell["detected"] is None else cell["detected"]
        texts = f"{truth} as {detected}", f"{cell['count']:,}"
        return [confusion_link(cell, details, text) for text in texts]

    cells = [cell for cell in details["confusion"] if cell["truth"] != cell["detected"]]
    return Section(
        f"Commonest confusions, among {among(details)}",
        ["truth, as detected", "count"],
        list(map(row, sorted(cells, key=lambda cell: -cell["count"])[:most])),
        remark=f"A poorly placed box counts twice: as {NO_OBJECT}, and its object as {NOT_FOUND}.",
    )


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
    loss = largest_loss(result, details, decimals)
    return [loss] if details["map50"] is None else ["; ".join(figures), loss]
