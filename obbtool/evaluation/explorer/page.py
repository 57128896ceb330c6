"""The content of the HTML report of one evaluation."""

from collections import Counter
from typing import Any

import numpy as np

from obbtool.core.arrays import Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.names import Names
from obbtool.evaluation.detail_tables import (
    NO_OBJECT,
    NOT_FOUND,
    STANDARD_METRIC_NAMES,
    confusion_link,
    confusion_scope,
    confusion_table,
    describe_largest_loss,
    detail_tables,
)
from obbtool.evaluation.details import SCORE_BIN_NAMES, Details, score_bins
from obbtool.evaluation.explorer.document import Cases, Page
from obbtool.evaluation.figure import envelope_steps
from obbtool.evaluation.matching import UNMATCHED, Verdict
from obbtool.evaluation.metrics import Metrics
from obbtool.evaluation.mistakes import CAPPED, MISSED, MISTAKES, NEAR_MISSES, NO_MISTAKE
from obbtool.evaluation.operating_point import by_image
from obbtool.evaluation.provenance import Provenance
from obbtool.evaluation.slices import Slicing
from obbtool.evaluation.tables import Report
from obbtool.io.results.model import figure

_MAX_MATRIX_CLASSES = 30
"""The confusion matrix shows only this many of the weakest classes, to fit a printed page."""
_MAX_STATIC_CURVES = 18
_VERDICTS = (
    *MISTAKES,
    "hit",
    "ignored",
    "unscored",
    "found",
    "near-miss",
    "cut-off",
    "ignored-object",
)
"""The verdicts of boxes before any score threshold. `assets/verdicts.js` explains each."""


def evaluation_page(
    report: Report, details: Details, slicing: Slicing | None, provenance: Provenance
) -> Page:
    """`report.details` must be the result of `details.to_dict`."""
    metrics, document, decimals = report.metrics, report.details or {}, report.decimals
    protocol, is_scored = metrics.protocol, details.matches.inputs.scored
    mistakes, *breakdowns = detail_tables(metrics, document, decimals)
    protocol_tables = report.protocols.tables(decimals) if report.protocols else []
    costs = sorted((entry["cost"] or 0 for entry in document["errors"].values()), reverse=True)
    if is_scored:
        tiles = {name: document[key] for key, name in STANDARD_METRIC_NAMES.items()}
        tiles["best F1"] = document["best_f1"]["f1"]
    else:
        tiles = {"precision": metrics.precision, "recall": metrics.recall, "F1": metrics.f1}
    curves = _curves(metrics, document, details, decimals)
    others = (f", or {ious[0]:g} for {name}" for name, ious in protocol.class_thresholds.items())
    values = {
        "headlines": report.headlines(),
        "sources": provenance.sources(),
        "rules": protocol.description(),
        "warnings": provenance.warnings(),
        "tiles": {name: figure(v, decimals) for name, v in tiles.items() if v is not None},
        "loss": describe_largest_loss(metrics, document, decimals),
        "caveat": protocol.caveat,
        "threshold": f"{protocol.thresholds[0]:g}{''.join(others)}",
        "mistakes": mistakes,
        "bars": [100 * max(cost, 0) / (costs[0] or 1) for cost in costs],
        "tables": [report.class_table(), *report.extra_tables()],
        "static_curves": [_static_curve(curve, details) for curve in curves[:_MAX_STATIC_CURVES]],
        "confusion_scope": confusion_scope(document),
        "matrix": _confusion_matrix(document, details, [curve["class"] for curve in curves]),
        "confusions": confusion_table(document),
        "breakdowns": [*protocol_tables, *breakdowns],
        "protocol_rules": report.protocol_rules,
    }
    facts = {
        "objects": len(details.matches.ignored),
        "verdicts": _VERDICTS,
        "scored": is_scored,
        "isWeighted": bool(protocol.credit),
        "hasFloat32Scores": details.matches.state.scores.dtype == np.float32,
        "bestScore": document["best_f1"]["score_threshold"],
        "measure": protocol.similarity.measure.title,
        "curves": curves,
    }
    return Page("evaluation", values, _make_cases(details, slicing), facts)


def _curves(
    metrics: Metrics, document: dict[str, Any], details: Details, decimals: int | None
) -> list[dict[str, Any]]:
    """For each class's curve, the values that the page's script cannot compute. Weakest first."""
    curves, is_scored = [], details.matches.inputs.scored
    for code, name in enumerate(details.matches.state.classes):
        if (result := metrics.scored_classes.get(name)) and result.truths:
            value = result.ap_by_iou[metrics.protocol.thresholds[0]] if is_scored else result.f1
            best = document["best_f1"]["classes"][name]
            curve = {"class": code, "value": figure(value, decimals), "objects": result.truths}
            point = {"precision": result.precision, "recall": result.recall}
            curves.append((value or 0, curve | {"best": best if is_scored else point}))
    return [curve for _, curve in sorted(curves, key=lambda pair: pair[0])]


def _static_curve(curve: dict[str, Any], details: Details) -> dict[str, Any]:
    """A curve in a 200 x 200 square, shown without JavaScript. Without scores it is one point."""
    state, is_scored = details.matches.state, details.matches.inputs.scored
    recalls, precisions = envelope_steps(state.curve(curve["class"])) if is_scored else ([], [])
    points = (
        f"{200 * x:.0f},{200 - 200 * y:.0f}" for x, y in zip(recalls, precisions, strict=True)
    )
    return curve | {
        "name": state.classes[curve["class"]],
        "measure": "AP" if is_scored else "F1",
        "points": " ".join(dict.fromkeys(points)),
    }


def _confusion_matrix(
    document: dict[str, Any], details: Details, weakest_first: list[int]
) -> dict[str, Any]:
    """The confusion matrix for the template. A cell is shaded by its fraction of its row."""
    classes, cells = details.matches.state.classes, document["confusion"]
    totals = Counter[str | None]()
    for cell in cells:
        totals[cell["truth"]] += cell["count"]
    detected = {cell["detected"] for cell in cells}
    detected_codes = (code for code, name in enumerate(classes) if name in detected)
    codes = list(dict.fromkeys([*weakest_first, *detected_codes]))
    names = [classes[code] for code in sorted(codes[:_MAX_MATRIX_CLASSES])]
    shown = {
        (cell["truth"], cell["detected"]): {
            "text": confusion_link(cell, document, f"{cell['count']:,}"),
            "shade": cell["count"] / totals[cell["truth"]],
            "is_right": cell["truth"] == cell["detected"],
        }
        for cell in cells
    }
    keys = [*names, None]
    rows = ([shown.get((truth, column)) for column in keys] for truth in keys)
    return {
        "header": [*names, NOT_FOUND],
        "rows": list(zip([*names, NO_OBJECT], rows, strict=True)),
        "left_out": len(codes) - len(names),
    }


def _make_cases(details: Details, slicing: Slicing | None) -> Cases:
    """The objects in input order, and then the detections by descending score."""
    matches, mistakes = details.matches, details.mistakes
    truth, state = matches.inputs.truth, matches.state
    images = Names(np.concatenate([truth.images.codes, matches.images]), truth.images.table)
    shapes = (
        BoxColumn.from_boxes(matches.shapes[1]),
        BoxColumn.from_boxes(matches.shapes[0][matches.ranking]),
    )
    _, false_positives, misses = by_image(matches, details.kept)
    cases = Cases(truth, shapes, images, false_positives + misses)

    count, attempts = len(truth), mistakes.best_attempts(*NEAR_MISSES)
    tp = np.flatnonzero(matches.verdicts[0] == Verdict.TRUE_POSITIVE)
    finders, rows = np.full(count, UNMATCHED), np.concatenate([attempts, tp])
    finders[mistakes.partners[rows]] = count + rows
    cases.columns |= {
        "verdict": _verdict_codes(details),
        "partner": np.concatenate([finders, mistakes.partners]),
        "score": np.concatenate([np.zeros(count), state.scores]),
        "overlap": np.concatenate([np.zeros(count), np.rint(1e4 * mistakes.overlaps)]).astype(int),
    }
    cases.add_facet("class", state.classes, np.concatenate([truth.labels.codes, state.labels]))
    if slicing:
        cases.add_facet("slice", slicing.images.table, slicing.images.codes[images.codes])
    for key, ranges in details.ranges.items():
        cases.add_facet(key, ranges.names, np.concatenate([ranges.objects, ranges.detections]))
    bins = np.concatenate([np.full(count, -1), score_bins(state.scores)])
    cases.add_facet("scores", SCORE_BIN_NAMES, bins)
    cases.add_facet("truth", [*state.classes, NO_OBJECT, NOT_FOUND], _confused_with(details))
    return cases


def _verdict_codes(details: Details) -> Indices:
    matches, mistakes, code = details.matches, details.mistakes, _VERDICTS.index
    objects = np.select(
        [matches.ignored, matches.is_found, mistakes.causes == CAPPED, mistakes.causes == MISSED],
        list(map(code, ["ignored-object", "found", "cut-off", "missed"])),
        code("near-miss"),
    )
    detections = np.select(
        [mistakes.kinds != NO_MISTAKE, matches.capped, matches.verdicts[0] == Verdict.IGNORED],
        [mistakes.kinds, code("capped"), code("ignored")],
        code("hit"),
    )
    if scored := matches.protocol.classes:
        detections[~np.isin(matches.state.classes, scored)[matches.state.labels]] = code("unscored")
    return np.concatenate([objects, detections])


def _confused_with(details: Details) -> Indices:
    """For each box, the class that it is confused with. This places it in the confusion matrix."""
    matches, (objects, is_unmatched) = details.matches, details.confusion
    no_object, truths = len(matches.state.classes), np.full(len(matches.ranking), -1)
    truths[: details.kept] = np.append(matches.inputs.truth.labels.codes, no_object)[objects]
    truths[matches.verdicts[0] == Verdict.IGNORED] = -1
    return np.concatenate([np.where(is_unmatched, no_object + 1, -1), truths])
