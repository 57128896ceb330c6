"""The page of one evaluation."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from obbtool.core.arrays import Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.names import Names
from obbtool.evaluation import detail_tables as explained
from obbtool.evaluation import details as calibration
from obbtool.evaluation.detail_tables import NO_OBJECT, NOT_FOUND
from obbtool.evaluation.details import Details
from obbtool.evaluation.explorer.document import Cases, Page
from obbtool.evaluation.figure import envelope_steps
from obbtool.evaluation.matching import UNMATCHED, Verdict
from obbtool.evaluation.metrics import Metrics
from obbtool.evaluation.mistakes import CAPPED, MISSED, MISTAKES, NEAR_MISSES, NO_MISTAKE
from obbtool.evaluation.operating_point import by_image
from obbtool.evaluation.slices import Slicing
from obbtool.evaluation.tables import Report, by_class, headlines
from obbtool.io.results.model import figure

MATRIX_CLASSES = 30
"""The confusion matrix has this many of the weakest classes, which still fit a printed page."""
_SKETCHES = 18
VERDICTS = (
    *MISTAKES,
    "hit",
    "ignored",
    "unscored",
    "found",
    "near-miss",
    "cut-off",
    "ignored-object",
)
"""Over all scores. `assets/verdicts.js` says what each means."""


def evaluation_page(
    report: Report, details: Details, slicing: Slicing | None, sources: Mapping[str, str]
) -> Page:
    """`report.details` must be the figures of `details`."""
    result, figures, decimals = report.metrics, report.details or {}, report.decimals
    protocol, is_scored = result.protocol, details.matches.inputs.scored
    mistakes, *breakdowns = explained.of_details(result, figures, decimals)
    costs = sorted((entry["cost"] or 0 for entry in figures["errors"].values()), reverse=True)
    tiles = {name: figures[key] for key, name in explained.HEADLINES.items()}
    tiles["best F1"] = figures["best_f1"]["f1"]
    if not is_scored:
        tiles = {"precision": result.precision, "recall": result.recall, "F1": result.f1}
    curves = _curves(result, figures, details, decimals)
    others = (f", or {own[0]:g} for {name}" for name, own in protocol.class_thresholds.items())
    values = {
        "headlines": headlines(result, decimals),
        "sources": sources,
        "rules": protocol.description(),
        "suspicions": result.suspicions,
        "tiles": {name: figure(own, decimals) for name, own in tiles.items() if own is not None},
        "loss": explained.largest_loss(result, figures, decimals),
        "caveat": protocol.caveat,
        "threshold": f"{protocol.thresholds[0]:g}{''.join(others)}",
        "mistakes": mistakes,
        "bars": [100 * max(cost, 0) / (costs[0] or 1) for cost in costs],
        "tables": [by_class(result, decimals), *report.tables()],
        "sketches": [_sketch(curve, details) for curve in curves[:_SKETCHES]],
        "among": explained.among(figures),
        "matrix": _matrix(figures, details, [curve["class"] for curve in curves]),
        "confusions": explained.confusions(figures),
        "breakdowns": [
            *(explained.of_gap(report.gap, decimals) if report.gap else []),
            *breakdowns,
        ],
        "surveyed_rules": report.gap_rules,
    }
    facts = {
        "objects": len(details.matches.ignored),
        "verdicts": VERDICTS,
        "scored": is_scored,
        "isWeighted": bool(protocol.credit),
        "hasFloat32Scores": details.matches.state.scores.dtype == np.float32,
        "bestScore": figures["best_f1"]["score_threshold"],
        "measure": protocol.similarity.measure.title,
        "curves": curves,
    }
    return Page("evaluation", values, _cases(details, slicing), facts)


def _curves(
    result: Metrics, figures: dict[str, Any], details: Details, decimals: int | None
) -> list[dict[str, Any]]:
    """What the script cannot work out of each class's curve. The weakest class comes first."""
    curves, is_scored = [], details.matches.inputs.scored
    for code, name in enumerate(details.matches.state.classes):
        if (own := result.classes.get(name)) and own.truths:
            value = own.ap_by_iou[result.protocol.thresholds[0]] if is_scored else own.f1
            best = figures["best_f1"]["classes"][name]
            curve = {"class": code, "figure": figure(value, decimals), "objects": own.truths}
            point = {"precision": own.precision, "recall": own.recall}
            curves.append((value or 0, curve | {"best": best if is_scored else point}))
    return [curve for _, curve in sorted(curves, key=lambda pair: pair[0])]


def _sketch(curve: dict[str, Any], details: Details) -> dict[str, Any]:
    """A curve in a square of 200, for where no script runs. Without scores it is only its point."""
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


def _matrix(figures: dict[str, Any], details: Details, weakest_first: list[int]) -> dict[str, Any]:
    """A cell is shaded by its fraction of its row's total."""
    classes, cells = details.matches.state.classes, figures["confusion"]
    totals = Counter[str | None]()
    for cell in cells:
        totals[cell["truth"]] += cell["count"]
    detected = {cell["detected"] for cell in cells}
    strangers = (code for code, name in enumerate(classes) if name in detected)
    codes = list(dict.fromkeys([*weakest_first, *strangers]))
    names = [classes[code] for code in sorted(codes[:MATRIX_CLASSES])]
    shown = {
        (cell["truth"], cell["detected"]): {
            "text": explained.confusion_link(cell, figures, f"{cell['count']:,}"),
            "shade": cell["count"] / totals[cell["truth"]],
            "is_right": cell["truth"] == cell["detected"],
        }
        for cell in cells
    }
    keys = [*names, None]
    rows = ([shown.get((truth, found)) for found in keys] for truth in keys)
    return {
        "header": [*names, NOT_FOUND],
        "rows": list(zip([*names, NO_OBJECT], rows, strict=True)),
        "left_out": len(codes) - len(names),
    }


def _cases(details: Details, slicing: Slicing | None) -> Cases:
    """The objects as they were read, and then the detections by descending score."""
    matches, mistakes = details.matches, details.mistakes
    truth, state = matches.inputs.truth, matches.state
    images = Names(np.concatenate([truth.images.codes, matches.images]), truth.images.table)
    shapes = BoxColumn.of(matches.shapes[1]), BoxColumn.of(matches.shapes[0][matches.ranking])
    cases = Cases(truth, shapes, images, np.add(*by_image(matches, details.kept)[1:]))

    count, claims = len(truth), mistakes.claims(*NEAR_MISSES)
    hits = np.flatnonzero(matches.verdicts[0] == Verdict.TRUE_POSITIVE)
    finders, rows = np.full(count, UNMATCHED), np.concatenate([claims, hits])
    finders[mistakes.partners[rows]] = count + rows
    cases.columns |= {
        "verdict": _verdicts(details),
        "partner": np.concatenate([finders, mistakes.partners]),
        "score": np.concatenate([np.zeros(count), state.scores]),
        "overlap": np.concatenate([np.zeros(count), np.rint(1e4 * mistakes.overlaps)]).astype(int),
    }
    cases.add_facet("class", state.classes, np.concatenate([truth.labels.codes, state.labels]))
    if slicing:
        cases.add_facet("slice", slicing.images.table, slicing.images.codes[images.codes])
    for key, ranges in details.ranges.items():
        cases.add_facet(key, ranges.names, np.concatenate([ranges.objects, ranges.detections]))
    bins = calibration.score_bins(state.scores)
    cases.add_facet("scores", calibration.NAMES, np.concatenate([np.full(count, -1), bins]))
    cases.add_facet("truth", [*state.classes, NO_OBJECT, NOT_FOUND], _confused_with(details))
    return cases


def _verdicts(details: Details) -> Indices:
    matches, mistakes, code = details.matches, details.mistakes, VERDICTS.index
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
    """With a box's own class, this gives its cell of the confusion matrix."""
    matches, (objects, is_unmatched) = details.matches, details.confusion
    no_object, truths = len(matches.state.classes), np.full(len(matches.ranking), -1)
    truths[: details.kept] = np.append(matches.inputs.truth.labels.codes, no_object)[objects]
    truths[matches.verdicts[0] == Verdict.IGNORED] = -1
    return np.concatenate([np.where(is_unmatched, no_object + 1, -1), truths])
