"""The content of the HTML report of one evaluation."""

from collections import Counter
from typing import Any

import numpy as np

from obbtool.core.arrays import Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.names import Names
from obbtool.evaluation.detail_tables import (
    MAX_CONFUSIONS,
    NO_OBJECT,
    NOT_FOUND,
    STANDARD_METRIC_NAMES,
    confusion_link,
    confusion_scope,
    confusion_table,
    describe_largest_loss,
    mistake_table,
    shape_tables,
    threshold_tables,
)
from obbtool.evaluation.details import SCORE_BIN_NAMES, Details, score_bins
from obbtool.evaluation.explorer.document import Cases, Page
from obbtool.evaluation.figure import envelope_steps
from obbtool.evaluation.matching import UNMATCHED, Verdict
from obbtool.evaluation.metrics import Metrics
from obbtool.evaluation.mistakes import CAPPED, MISSED, MISTAKES, NEAR_MISSES, NO_MISTAKE
from obbtool.evaluation.operating_point import by_image
from obbtool.evaluation.provenance import Provenance, without_folders
from obbtool.evaluation.slices import Slicing
from obbtool.evaluation.tables import Report
from obbtool.io.results.model import figure

_MAX_MATRIX_CLASSES = 20
"""The confusion matrix shows only this many of the weakest classes, to fit the page."""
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
    costs = sorted((entry["cost"] or 0 for entry in document["errors"].values()), reverse=True)
    curves = _curves(metrics, document, details, decimals)
    in_matrix = _matrix_classes(details, [curve["class"] for curve in curves])
    others = (f", or {ious[0]:g} for {name}" for name, ious in protocol.class_thresholds.items())
    values = {
        "headlines": report.headlines(),
        "sources": provenance.sources,
        "rules": protocol.description(),
        "warnings": provenance.warnings,  # Loading the images can add more.
        "tiles": _tiles(metrics, document, decimals),
        "loss": describe_largest_loss(metrics, document, decimals),
        "caveat": protocol.caveat,
        "threshold": f"{protocol.thresholds[0]:g}{''.join(others)}",
        "is_scored": is_scored,
        "mistakes": mistake_table(metrics, document, decimals),
        "bars": [100 * max(cost, 0) / (costs[0] or 1) for cost in costs],
        "tables": [report.class_table(), *report.extra_tables()],
        "static_curves": [_static_curve(curve, details) for curve in curves[:_MAX_STATIC_CURVES]],
        "confusion_scope": confusion_scope(document),
        "matrix": _confusion_matrix(document, details, in_matrix),
        "confusions": confusion_table(document),
        "threshold_tables": threshold_tables(document, decimals),
        "shape_tables": shape_tables(metrics, document, decimals),
        "protocol_tables": report.protocols.tables(decimals) if report.protocols else [],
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
        "maxConfusions": MAX_CONFUSIONS,
    }
    return Page("evaluation", values, _make_cases(details, slicing), facts)


def _tiles(metrics: Metrics, document: dict[str, Any], decimals: int | None) -> dict[str, str]:
    """The large figures at the top of the page. The headline's comes first."""
    tiles: dict[str, float | None]
    if metrics.figure_name == "F1":
        tiles = {"F1": metrics.f1, "precision": metrics.precision, "recall": metrics.recall}
    else:
        others = {name: document[key] for key, name in STANDARD_METRIC_NAMES.items()}
        tiles = {metrics.figure_name: metrics.map, **others, "best F1": document["best_f1"]["f1"]}
    return {name: figure(value, decimals) for name, value in tiles.items() if value is not None}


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
    xs, ys = (
        np.rint([200 * np.array(recalls), 200 - 200 * np.array(precisions)]).astype(int).tolist()
    )
    points = dict.fromkeys(zip(xs, ys, strict=True))
    return curve | {
        "name": state.classes[curve["class"]],
        "measure": "AP" if is_scored else "F1",
        "points": " ".join(f"{x},{y}" for x, y in points),
    }


def _matrix_classes(details: Details, weakest_first: list[int]) -> list[int]:
    """The classes with objects, and then those that only have false positives, at any score."""
    matches = details.matches
    detected = np.unique(matches.state.labels[matches.verdicts[0] != Verdict.IGNORED])
    return list(dict.fromkeys([*weakest_first, *detected.tolist()]))


def _confusion_matrix(
    document: dict[str, Any], details: Details, codes: list[int]
) -> dict[str, Any]:
    """The confusion matrix for the template. A cell is shaded by its fraction of its row."""
    classes, cells = details.matches.state.classes, document["confusion"]
    totals = Counter[str | None]()
    for cell in cells:
        totals[cell["truth"]] += cell["count"]
    shown_codes = sorted(codes[:_MAX_MATRIX_CLASSES])
    names = [classes[code] for code in shown_codes]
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
        "codes": shown_codes,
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
        "scoreWithoutLimit": _scores_without_limit(details),
        "confusedDetection": count + mistakes.other_class_pairs.a,
        "confusedObject": mistakes.other_class_pairs.b,
    }
    cases.add_facet("class", state.classes, np.concatenate([truth.labels.codes, state.labels]))
    if slicing:
        names = without_folders(slicing.images.table)
        cases.add_facet("slice", names, slicing.images.codes[images.codes])
    for key, ranges in details.ranges.items():
        cases.add_facet(key, ranges.names, np.concatenate([ranges.objects, ranges.detections]))
    bins = np.concatenate([np.full(count, -1), score_bins(state.scores)])
    cases.add_facet("scores", SCORE_BIN_NAMES, bins)
    # This column depends on the score threshold, so `assets/confusions.js` fills it.
    cases.add_facet("truth", [*state.classes, NO_OBJECT, NOT_FOUND], np.empty(0, np.int64))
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


def _scores_without_limit(details: Details) -> Floats:
    """For each object that is lost to the limit per image, the score that would find it."""
    matches = details.mistakes.matches_without_limit
    scores, is_tp = np.zeros(len(matches.ignored)), matches.verdicts[0] == Verdict.TRUE_POSITIVE
    scores[matches.matched[is_tp]] = matches.state.scores[is_tp]
    return np.where(details.mistakes.causes == CAPPED, scores, 0)
