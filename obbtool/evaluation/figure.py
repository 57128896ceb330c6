"""Precision-recall curves as a figure for a paper, drawn by matplotlib."""

import io
from collections.abc import Mapping
from itertools import cycle, product
from typing import Any

import numpy as np

from obbtool.core.errors import printable
from obbtool.core.optional import require
from obbtool.evaluation.metrics import Metrics
from obbtool.evaluation.state import PrecisionRecall
from obbtool.io.results.model import figure

_MAX_IN_LEGEND = 21
"""Only this many of the weakest classes are in the legend. The others are drawn in grey."""
_COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000"
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""
_STYLE = {
    "font.size": 9,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": "obbtool",
}
_WITHOUT_DATE = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}


def plot_curves(
    result: Metrics, curves: Mapping[str, PrecisionRecall], suffix: str, decimals: int | None
) -> bytes:
    """A curve for each class at the first threshold, or one point if there are no scores."""
    style = require("matplotlib.style", "a plot")
    figures = require("matplotlib.figure", "a plot")

    threshold, has_ap = result.protocol.thresholds[0], result.map is not None
    values = {
        name: (counts.ap_by_iou[threshold] or 0.0) if has_ap else counts.f1
        for name, counts in result.scored_classes.items()
        if counts.truths
    }
    weakest_first = sorted(values, key=values.__getitem__)
    with style.context(["default", _STYLE]):
        axes = figures.Figure(figsize=(3.6, 3.6)).add_subplot()
        for name in weakest_first[_MAX_IN_LEGEND:]:
            axes.plot(*envelope_steps(curves[name]), color="0.8", linewidth=0.5)
        named, lines = weakest_first[:_MAX_IN_LEGEND][::-1], []
        styles = cycle(product(zip(("-", "--", ":"), "os^", strict=True), _COLOURS))
        for name, ((dashes, mark), colour) in zip(named, styles, strict=False):
            counts = result.classes[name]
            if has_ap:
                steps = envelope_steps(curves[name])
                lines += axes.plot(*steps, dashes, color=colour, linewidth=1.3)
            else:
                lines += axes.plot(
                    counts.recall, counts.precision, mark, color=colour, clip_on=False
                )
        labels = [
            f"{printable(name)}  {figure(values[name], 3 if decimals is None else decimals)}"
            for name in named
        ]
        title = f"AP{100 * threshold:g}" if has_ap else "F1"
        title = "AP" if has_ap and result.protocol.class_thresholds else title
        if len(values) > _MAX_IN_LEGEND:
            title += f", the {_MAX_IN_LEGEND} weakest of {len(values):,}"
        position: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1.02, 0.5)}
        axes.legend(lines, labels, title=title, frameon=False, fontsize=8, **position)
        axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
        axes.grid(color="0.92")
        axes.figure.savefig(
            data := io.BytesIO(),
            format=suffix[1:],
            dpi=300,
            bbox_inches="tight",
            metadata=_WITHOUT_DATE.get(suffix),
        )
    return data.getvalue()


def envelope_steps(curve: PrecisionRecall) -> tuple[Any, Any]:
    """The interpolated precision as the x and y of a step line, from recall 0 to precision 0."""
    recalls, firsts = np.unique(curve.recall, return_index=True)
    heights = np.maximum.accumulate(curve.precision[::-1])[::-1][firsts]
    return np.repeat(np.append(0, recalls), 2)[1:], np.append(np.repeat(heights, 2), 0)
