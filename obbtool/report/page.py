"""An evaluation as one HTML file, with no script and nothing to fetch."""

from collections import Counter
from importlib import resources
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from obbtool.analysis.details import Details
from obbtool.errors import printable
from obbtool.evaluation.curves import Curves
from obbtool.evaluation.matching import Verdict
from obbtool.evaluation.verdicts import Matches
from obbtool.report import scenes
from obbtool.report.benchmarks import benchmark_tables
from obbtool.report.details import HEADLINES, largest_loss, of_details, of_gap
from obbtool.report.metrics import Report, by_class, headlines
from obbtool.report.model import figure

MAX_CLASSES = 30
"""Curves and the confusion matrix are drawn for this many of the most frequent classes."""


def as_page(report: Report, details: Details) -> bytes:
    """Render the HTML page. `report.details` must be the figures of `details`."""
    result, figures, matches = report.metrics, report.details or {}, details.matches
    weights = (
        matches.state.objects
        + np.bincount(matches.state.labels, minlength=len(matches.state.objects)) / 1e9
    )
    codes = sorted(
        c for c in np.argsort(-weights, kind="stable")[:MAX_CLASSES].tolist() if weights[c]
    )
    tiles = {name: figures[key] for key, name in HEADLINES.items()} | {
        "best F1": figures["best_f1"]["f1"]
    }
    mistakes, *breakdowns = of_details(result, figures, report.decimals)
    costs = sorted((entry["cost"] or 0 for entry in figures["errors"].values()), reverse=True)

    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    template = environment.from_string(
        resources.files(__package__).joinpath("page.html").read_text("utf-8")
    )
    return template.render(
        headlines=headlines(result, report.decimals),
        suspicions=result.suspicions,
        tiles={
            name: figure(value, report.decimals)
            for name, value in tiles.items()
            if value is not None
        },
        loss=largest_loss(result, figures, report.decimals),
        rules=result.protocol.description(),
        surveyed_rules=report.gap_rules,
        threshold=f"{result.protocol.thresholds[0]:g}"
        + "".join(
            f", or {own[0]:g} for {name}" for name, own in result.protocol.class_thresholds.items()
        ),
        believed=details.point.score_threshold,
        benchmarks=benchmark_tables(result, report.decimals),
        caveat=result.protocol.caveat,
        mistakes=mistakes,
        bars=[100 * max(cost, 0) / (costs[0] or 1) for cost in costs],
        curves=[_curve(matches, code, report) for code in codes if matches.state.objects[code]],
        confusion=_matrix(figures["confusion"], [matches.inputs.classes[code] for code in codes]),
        left_out=np.count_nonzero(weights) - len(codes),
        classes=by_class(result, report.decimals),
        breakdowns=[
            *(of_gap(report.gap, report.decimals) if report.gap else []),
            *breakdowns,
        ],
        scenes=scenes.worst(details),
    ).encode()


def _curve(matches: Matches, code: int, report: Report) -> dict[str, str]:
    """A class's precision envelope as SVG points, in a 100 x 100 square with y downward."""
    verdicts, name = matches.verdicts[0, matches.state.by_class[code]], matches.inputs.classes[code]
    hits, truths = (
        verdicts[verdicts != Verdict.IGNORED] == Verdict.TRUE_POSITIVE,
        matches.state.objects[code],
    )
    recalls = np.linspace(0, hits.sum() / truths, 101)
    heights = Curves.of(hits, truths).at(recalls)[0]
    line = " ".join(
        f"{100 * x:.1f},{100 - 100 * y:.1f}" for x, y in zip(recalls, heights, strict=True)
    )
    ap = report.metrics.classes[name].ap_by_iou[matches.protocol.thresholds[0]]
    return {
        "name": name,
        "line": line,
        "end": f"{100 * recalls[-1]:.1f}",
        "ap": figure(ap, report.decimals),
    }


def _matrix(cells: list[dict[str, Any]], names: list[str]) -> dict[str, Any]:
    """The confusion matrix. A cell is shaded by its fraction of its row's total."""
    counts = Counter({(cell["truth"], cell["detected"]): cell["count"] for cell in cells})
    keys, totals = [*names, None], Counter[str | None]()
    for (truth, _), count in counts.items():
        totals[truth] += count
    rows = [[(counts[t, d], counts[t, d] / (totals[t] or 1), t == d) for d in keys] for t in keys]
    return {"names": [*names, "(background)"], "rows": rows}
