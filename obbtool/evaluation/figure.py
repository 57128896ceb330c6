"""Precision-recall curves as a figure for a paper, drawn by matplotlib."""

import io
from collections.abc import Mapping
from itertools import cycle, product
from typing import Any

import numpy as np

from obbtool.core.errors import printable
from obbtool.evaluation.metrics import Metrics
from obbtool.evaluation.state import PrecisionRecall
from obbtool.io.results.model import figure

MAX_NAMED = 21
"""Only this many of the weakest classes are in the legend. The others are drawn in grey."""
_COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000"
"""Okabe and Ito's, which stay apart under colour blindness."""
_STYLE = {
    "font.size": 9,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": "obbtool",
}
_UNDATED = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}


def as_figure(
    result: Metrics, curves: Mapping[str, PrecisionRecall], suffix: str, decimals: int | None
) -> bytes:
    """A curve for each class at the first threshold, or one point if there are no scores."""
    from matplotlib import style
    from matplotlib.figure import Figure

    threshold, has_ap = result.protocol.thresholds[0], result.map is not None
    values = {
        name: (own.ap_by_iou[threshold] or 0.0) if has_ap else own.f1
        for name, own in result.classes.items()
        if own.truths
    }
    weakest_first = sorted(values, key=values.__getitem__)
    with style.context(["default", _STYLE]):
        axes = Figure(figsize=(3.6, 3.6)).add_subplot()
        for name in weakest_first[MAX_NAMED:]:
            axes.plot(*envelope_steps(curves[name]), color="0.8", linewidth=0.5)
        named, lines = weakest_first[:MAX_NAMED][::-1], []
        looks = cycle(product(zip(("-", "--", ":"), "os^", strict=True), _COLOURS))
        for name, ((dashes, mark), colour) in zip(named, looks, strict=False):
            own = result.classes[name]
            if has_ap:
                lines += axes.plot(
                    *envelope_steps(curves[name]), dashes, color=colour, linewidth=1.3
                )
            else:
                lines += axes.plot(own.recall, own.precision, mark, color=colour, clip_on=False)
        labels = [
            f"{printable(name)}  {figure(values[name], 3 if decimals is None else decimals)}"
            for name in named
        ]
        title = f"AP{100 * threshold:g}" if has_ap else "F1"
        title = "AP" if has_ap and result.protocol.class_thresholds else title
        if len(values) > MAX_NAMED:
            title += f", the {MAX_NAMED} weakest of {len(values):,}"
        place: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1.02, 0.5)}
        axes.legend(lines, labels, title=title, frameon=False, fontsize=8, **place)
        axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
        axes.grid(color="0.92")
        axes.figure.savefig(  # type: ignore[union-attr]
            data := io.BytesIO(),
            format=suffix[1:],
            dpi=300,
            bbox_inches="tight",
            metadata=_UNDATED.get(suffix),
        )
    return data.getvalue()


def envelope_steps(curve: PrecisionRecall) -> tuple[Any, Any]:
    """The envelope of precision, as steps from no recall down to no precision."""
    recalls, firsts = np.unique(curve.recall, return_index=True)
    heights = np.maximum.accumulate(curve.precision[::-1])[::-1][firsts]
    return np.repeat([0, *recalls], 2)[1:], np.append(np.repeat(heights, 2), 0)
