"""The tables and sentences that show the details of an evaluation.

In this module, `details` is the `details` part of the metrics JSON.
"""

from collections.abc import Mapping
from typing import Any

from obbtool.core.errors import option, plural
from obbtool.evaluation.details import SCORE_BIN_NAMES
from obbtool.evaluation.metrics import Metrics
from obbtool.io.results.model import Chart, Link, Section, figure, format_score_threshold

_MEANINGS = {
    "wrong-class": "the box matches an object of another class",
    "poor-location": "the box overlaps an object of its class too little",
    "wrong-angle": "the box would match at the object's angle",
    "wrong-text": "the box matches an object, but its text is wrong",
    "duplicate": "a higher-scoring box already matches the object",
    "background": "there is no object near the box",
    "missed": "there is no detection near the object",
    "capped": "the object's detection is over the limit per image",
}
NO_OBJECT = "(no match)"
"""The confusion matrix's row for the detections that match no object."""
NOT_FOUND = "(not found)"
"""The confusion matrix's column for the objects that no detection matches."""
MAP_NAMES = {"map50": "mAP50", "map75": "mAP75", "map50_95": "mAP50:95"}
STANDARD_METRIC_NAMES = MAP_NAMES | {"average_recall": "average recall"}
MAX_CONFUSIONS = 10
_MISSES = {"show": "not-found"}
"""The view that a recall links to."""


def summary_lines(metrics: Metrics, details: dict[str, Any], decimals: int | None) -> list[str]:
    """The standard mAP values and average recall, and the largest source of error."""
    loss = describe_largest_loss(metrics, details, decimals)
    if details["map50"] is None:
        return [loss]
    values = (f"{name} {figure(details[k], decimals)}" for k, name in STANDARD_METRIC_NAMES.items())
    return ["; ".join(values), loss]


def describe_largest_loss(metrics: Metrics, details: dict[str, Any], decimals: int | None) -> str:
    if metrics.protocol.classes and not metrics.scored_classes:
        return "No class is scored, so no mistakes are counted."
    errors = dict(details["errors"])
    capped = errors.pop("capped", None)  # The protocol causes this loss, not the detector.
    kind, worst = max(errors.items(), key=lambda item: (item[1]["cost"] or 0, item[1]["count"]))
    metric = _cost_metric(metrics, details)
    cost = f", costing {figure(worst['cost'], decimals)} of {metric}" if worst["cost"] else ""
    cases = plural(worst["count"], "case")
    mistake = f"{kind.replace('-', ' ')} ({_MEANINGS[kind]}): {cases}{cost}."

    first_map = metrics.map_by_iou[metrics.protocol.thresholds[0]]
    stricter_loss = (first_map or 0) - (metrics.map or 0)
    if stricter_loss > (worst["cost"] or 1e-9):
        text = (
            "Imprecise boxes cost the most: the mean over all IoU thresholds is "
            f"{figure(stricter_loss, decimals)} below {metric}."
        )
        text += f" Next is {mistake}" if worst["count"] else ""
    else:
        text = (
            f"The costliest kind of mistake is {mistake}"
            if worst["count"]
            else "There are no mistakes."
        )
    if capped:
        text += (
            f" The limit per image and class drops {plural(details['capped'], 'detection')}, "
            f"which would find {plural(capped['count'], 'more object')}. Pass "
            f"{option('max_dets', -1)} to score them all."
        )
    return text


def detail_tables(metrics: Metrics, details: dict[str, Any], decimals: int | None) -> list[Section]:
    """All the tables of the details except the confusions."""
    return [
        mistake_table(metrics, details, decimals),
        *threshold_tables(details, decimals),
        *shape_tables(metrics, details, decimals),
    ]


def mistake_table(metrics: Metrics, details: dict[str, Any], decimals: int | None) -> Section:
    rows: list[list[str]] = []
    for kind, entry in sorted(details["errors"].items(), key=lambda item: -(item[1]["cost"] or 0)):
        cells = f"{kind}: {_MEANINGS[kind]}", *_format_cells(entry, decimals, "count", "cost")
        rows.append(
            [Link(cell, {"show": "cut-off" if kind == "capped" else kind}) for cell in cells]
        )
    return Section(
        f"What the mistakes cost{', over all scores' if details['cost_in'] == 'map' else ''}",
        ["mistake", "count", f"{_cost_metric(metrics, details)} lost"],
        rows,
        remark="Each cost is the gain from fixing only that mistake, so the costs do not add up.",
    )


def threshold_tables(details: dict[str, Any], decimals: int | None) -> list[Section]:
    """The tables that help to choose a score threshold. There are none without scores."""
    if details["cost_in"] != "map":
        return []

    def cells(name: str | None, point: dict[str, Any], *keys: str) -> list[str]:
        if point["f1"] is None:
            return ["never", *["-"] * len(keys)]
        view = _view_above(point["score_threshold"]) | ({} if name is None else {"class": name})
        views = [view | _MISSES if key == "recall" else view for key in keys]
        return [Link(view["score"], view), *map(Link, _format_cells(point, decimals, *keys), views)]

    def goal_cells(name: str | None) -> list[str]:
        first, second = (
            goal if name is None else goal["classes"][name] for goal in (at_precision, at_recall)
        )
        return [*cells(name, first, "recall"), *cells(name, second, "precision")]

    ratios = "precision", "recall", "f1"
    best, at_precision, at_recall = (
        details["best_f1"],
        details["at_precision"],
        details["at_recall"],
    )
    precision, recall = f"precision {at_precision['wanted']:g}", f"recall {at_recall['wanted']:g}"
    sections = [
        Section(
            "Best F1",
            ["class", "scores above", "precision", "recall", "F1"],
            [[name, *cells(name, point, *ratios)] for name, point in best["classes"].items()],
            ["all", *cells(None, best, *ratios)],
        ),
        Section(
            f"Score thresholds for {precision} and for {recall}",
            ["class", f"for {precision}", "its recall", f"for {recall}", "its precision"],
            [[name, *goal_cells(name)] for name in at_precision["classes"]],
            ["all", *goal_cells(None)],
        ),
    ]
    if details["calibration"]:
        sections.append(_calibration_table(details["calibration"], decimals))
    return [section for section in sections if section.rows]


def _calibration_table(calibration: dict[str, Any], decimals: int | None) -> Section:
    def link(text: str, name: str) -> Link:
        return Link(text, {"scores": name, "show": "counted"})

    def bar(name: str) -> tuple[str, float | None, float | None]:
        entry = calibration["bins"].get(name, {})
        return link(name.partition("-")[2], name), entry.get("precision"), entry.get("score")

    rows: list[list[str]] = [
        [
            link(cell, name)
            for cell in (name, *_format_cells(entry, decimals, "detections", "score", "precision"))
        ]
        for name, entry in calibration["bins"].items()
    ]
    remark = (
        "For a calibrated detector, the precision equals the mean score. The expected "
        f"calibration error is {figure(calibration['ece'], decimals)}."
    )
    header = ["scores", "detections", "mean score", "precision"]
    chart = Chart("scores up to", "precision", "mean score", list(map(bar, SCORE_BIN_NAMES)))
    return Section("Calibration", header, rows, remark=remark, chart=chart)


def shape_tables(metrics: Metrics, details: dict[str, Any], decimals: int | None) -> list[Section]:
    """Recall and mAP by size, by aspect ratio and by orientation, and the error in angle."""
    has_map, units = details["cost_in"] == "map", details.get("units")
    map_keys = ("map", "classes", "fewest") if has_map else ()
    map_header = [_first_map_name(metrics), "classes", "smallest class"] if has_map else []

    def table(key: str, unit: str, remark: str = "") -> Section:
        ranges = details[f"by_{key}"]
        misses = {name: {key: name} | _MISSES for name in ranges}
        rows = [
            [
                Link(f"{name}{unit}", {key: name}),
                Link(f"{entry['truths']:,}", {key: name, "show": "object"}),
                Link(figure(entry["recall"], decimals), misses[name]),
                *_format_cells(entry, decimals, *map_keys),
            ]
            for name, entry in ranges.items()
        ]
        chart = Chart(
            f"{key} ({unit.strip()})" if unit else key,
            "recall",
            map_header[0] if has_map else "",
            [(Link(name, misses[name]), e["recall"], e["map"]) for name, e in ranges.items()],
        )
        header = [key, "truths", "recall", *map_header]
        return Section(f"By {key}", header, rows, remark=remark, chart=chart)

    about_map = "Each mAP averages the classes in its row. A class with few objects makes it noisy."
    about_angles = f"The angle is that of the long side, {units['angle']}." if units else ""
    sections = [
        table("size", f" {units['size'] if units else 'px'}"),
        table("aspect", "", about_map if has_map else ""),
        table("orientation", "°", about_angles),
    ]
    if (angles := details["angle_error"]) and not metrics.protocol.is_axis_aligned:
        row = [
            Link(f"{angles['pairs']:,}", {"show": "hit"}),
            *(f"{angles[key]:.2f}°" for key in ("mean", "median", "p95")),
        ]
        sections.append(Section("Angle error", ["true positives", "mean", "median", "95%"], [row]))
    return [section for section in sections if section.rows]


def confusion_table(details: dict[str, Any]) -> Section:
    """The largest cells of the confusion matrix, off its diagonal. Pairs of classes are first."""

    def row(cell: dict[str, Any]) -> list[str]:
        truth = NO_OBJECT if cell["truth"] is None else cell["truth"]
        detected = NOT_FOUND if cell["detected"] is None else cell["detected"]
        texts = f"{truth} as {detected}", f"{cell['count']:,}"
        return [confusion_link(cell, details, text) for text in texts]

    cells = [cell for cell in details["confusion"] if cell["truth"] != cell["detected"]]
    cells.sort(key=lambda cell: (None in (cell["truth"], cell["detected"]), -cell["count"]))
    return Section(
        f"Most common confusions, for {confusion_scope(details)}",
        ["true class as detected class", "count"],
        list(map(row, cells[:MAX_CONFUSIONS])),
        remark=f"A poorly placed box counts twice: as {NO_OBJECT}, and its object as {NOT_FOUND}.",
    )


def confusion_scope(details: dict[str, Any]) -> str:
    """Which detections the confusion matrix counts, in words."""
    threshold = details["best_f1"]["score_threshold"]
    return "all detections" if threshold is None else f"scores above {threshold} (the best F1)"


def confusion_link(cell: dict[str, Any], details: dict[str, Any], text: str) -> Link:
    """A link to the boxes that one cell of the confusion matrix counts."""
    truth, detected = cell["truth"], cell["detected"]
    view = (
        {"class": truth, "truth": NOT_FOUND}
        if detected is None
        else {"class": detected, "truth": NO_OBJECT if truth is None else truth}
    )
    return Link(text, view | {"show": "any"} | _view_above(details["best_f1"]["score_threshold"]))


def _view_above(threshold: float | None) -> dict[str, str]:
    """The explorer's view of the detections that score above a threshold."""
    return {"score": format_score_threshold(threshold)}


def _first_map_name(metrics: Metrics) -> str:
    """The name of the mAP at the first threshold."""
    return metrics.protocol.replace(thresholds=metrics.protocol.thresholds[:1]).map_name


def _cost_metric(metrics: Metrics, details: dict[str, Any]) -> str:
    return _first_map_name(metrics) if details["cost_in"] == "map" else "F1"


def _format_cells(entry: Mapping[str, Any], decimals: int | None, *keys: str) -> list[str]:
    return [f"{v:,}" if isinstance(v := entry[key], int) else figure(v, decimals) for key in keys]
