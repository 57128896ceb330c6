"""`evaluate`, and the result that it returns."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from obbtool.core.arguments import FilePath
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError
from obbtool.core.optional import require
from obbtool.evaluation.metrics import Metrics, metrics_of
from obbtool.evaluation.state import EvaluationState, PrecisionRecall
from obbtool.evaluation.tables import Report
from obbtool.evaluation.verdicts import Matches
from obbtool.io.files.sink import check_target
from obbtool.io.results.model import Block
from obbtool.io.results.result import FIGURES, FOLDER, Result

if TYPE_CHECKING:
    from obbtool.evaluation.details import Details
    from obbtool.evaluation.explorer.document import Page
    from obbtool.evaluation.mistakes import Mistakes
    from obbtool.evaluation.slices import Slicing
    from obbtool.io.results.notebook import Frame


class Explorable(Result):
    """A result with an HTML page, on which every figure leads to the boxes behind it."""

    def save(self, path: FilePath, *, decimals: int | None = None) -> None:
        """Write the file that the command's `-o` writes, whole or not at all.

        Parameters
        ----------
        path : path
            Its extension chooses the kind of file. A further .gz compresses it. A folder, such as
            "report/", gets the HTML page with every picture beside it.
        decimals : int, optional
            Round the figures to this many decimals.
        """
        if self._suffix_for(path) != FOLDER:
            super().save(path, decimals=decimals)
            return
        check_target(path)
        self._page(decimals).write_folder(path)

    def show(self, *, height: int = 800) -> Frame | None:
        """Display the HTML page in a notebook.

        Parameters
        ----------
        height : int, default 800
            That of its frame, in pixels.

        Returns
        -------
        None, or outside IPython an object with `_repr_html_`, which marimo and others display.
        """
        from obbtool.io.results.notebook import Frame

        frame = Frame(self._page(None).as_text(), int(height))
        if "IPython" not in sys.modules or not sys.modules["IPython"].get_ipython():
            return frame
        sys.modules["IPython.display"].display(frame)
        return None

    def _encoded(self, suffix: str, decimals: int | None) -> bytes:
        if suffix == ".html":
            return self._page(decimals).as_text().encode()
        return super()._encoded(suffix, decimals)

    def _page(self, decimals: int | None) -> Page:
        raise NotImplementedError


ALL_PROTOCOLS = "all"
_OF_THE_WHOLE = ("schema_version", "protocol", "suspicions")


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation(Explorable, Metrics):
    """The figures of one evaluation, with the verdicts and curves behind them.

    `print` shows the table of `obbtool eval`. `save` writes .json, .csv, .md or .html, or the
    precision-recall curves as .pdf, .svg or .png. `show` displays the HTML page in a notebook.

    Attributes
    ----------
    map : float or None
        The mean AP over classes and thresholds. None without scores or without ground truth.
    map_by_iou : dict of float to float
        The same at each threshold.
    average_recall : float or None
        The mean recall over thresholds, and over the classes that have ground truth.
    truths, detections, tp, fp : int
        Counts at the first threshold. Ignored objects, and detections on them, are in no tp or fp.
    precision, recall, f1 : float
        From those counts, whatever the scores.
    images : int
        How many the ground truth lists.
    classes : dict of str to object
        By name, which is text even for a number: `ap`, `ap_by_iou`, `average_recall`, and the
        same counts and ratios.
    tables : dict
        Under "coco" or "kitti", that benchmark's own figures, as in the metrics JSON.
    suspicions : list of dict
        The mistaken conventions that would explain a low score, likeliest first, each with its
        `cause`, the `hits_before` and `hits_after` undoing it on a sample, and the `message` that
        was warned with. An `Evaluator` looks for none.
    details : dict or None
        As in the metrics JSON, if they were asked for.
    slices : dict of str to object
        By the value of `by`: `map`, `classes`, and the same counts and ratios, on those images.
    """

    details: dict[str, Any] | None = None
    slices: Mapping[str, Metrics] = field(default_factory=dict)
    _slicing: Slicing | None = field(default=None, compare=False)
    _goals: Mapping[str, float] = field(default_factory=dict)
    _sources: Mapping[str, str] = field(default_factory=dict, compare=False)
    _state: EvaluationState = field(compare=False)
    _matches: Matches | None = field(default=None, compare=False)
    _gap: dict[str, Any] | None = None
    _gap_rules: Sequence[str] = ()

    _suffixes: ClassVar[tuple[str, ...]] = (".json", ".csv", ".md", ".html", *FIGURES, FOLDER)
    _settings: ClassVar[tuple[str, ...]] = ("protocol", "score_threshold", "wanted")

    @cached_property
    def verdicts(self) -> Detections:
        """Each detection in input order, then each missed object, at the first threshold.

        Its `extras` are `verdict` ("hit", "ignored", "capped", "missed" or the kind of mistake),
        `iou`, `truth` (the row of the object in the ground truth) and `truth_label`.
        """
        from obbtool.evaluation.mistakes import verdict_table

        return verdict_table(self._mistakes)

    @cached_property
    def curves(self) -> Mapping[str, PrecisionRecall]:
        """For each class, arrays `recall`, `precision` and `scores` at the first threshold."""
        return {name: self._state.curve(code) for code, name in enumerate(self._state.classes)}

    def to_dict(self) -> dict[str, Any]:
        """The metrics JSON, as `obbtool eval --json` prints it."""
        details = {"details": self.details} if self.details else {}
        slices = {
            name: {key: own for key, own in metrics.to_dict().items() if key not in _OF_THE_WHOLE}
            for name, metrics in self.slices.items()
        }
        sliced = {"sliced_by": self._slicing.key, "slices": slices} if self._slicing else {}
        return Metrics.to_dict(self) | sliced | details | (self._gap or {})

    def __repr__(self) -> str:
        f1 = "" if self.protocol.expects_scores else f", f1={self.f1}"
        return f"<Evaluation: {self.protocol.name}, map={self.map}{f1}>"

    @cached_property
    def _mistakes(self) -> Mistakes:
        from obbtool.evaluation.mistakes import Mistakes

        if self._matches is None:
            raise ObbError(
                "verdicts and HTML reports need the boxes, which an Evaluator or a cluster does "
                "not keep. Call obbtool.evaluate on the whole tables for those."
            )
        return Mistakes.of(self._matches)

    @cached_property
    def _analysis(self) -> tuple[Details, dict[str, Any]]:
        from obbtool.evaluation.details import Details, Goals

        details = Details.of(self._mistakes)
        return details, details.to_dict(Goals(**self._goals))

    def _report(self, decimals: int | None, details: dict[str, Any] | None) -> Report:
        key = self._slicing.key if self._slicing else ""
        return Report(self, decimals, details, self._gap, self._gap_rules, key, self.slices)

    def _blocks(self, decimals: int | None) -> list[Block]:
        return self._report(decimals, self.details).blocks()

    def _encoded(self, suffix: str, decimals: int | None) -> bytes:
        if suffix == ".csv":
            from obbtool.evaluation.tables import as_csv

            return as_csv(self.to_dict(), self._report(decimals, None))
        if suffix == ".md":
            from obbtool.evaluation.tables import as_markdown

            return as_markdown(self._report(decimals, self._analysis[1] if self._matches else None))
        if suffix in FIGURES:
            from obbtool.evaluation.figure import as_figure

            return as_figure(self, self.curves, suffix, decimals)
        return super()._encoded(suffix, decimals)

    @classmethod
    def _suffix_for(cls, path: FilePath) -> str:
        if (suffix := super()._suffix_for(path)) in FIGURES:
            require("matplotlib", "a figure")
        return suffix

    def _page(self, decimals: int | None) -> Page:
        from obbtool.evaluation.explorer.page import evaluation_page

        details, figures = self._analysis
        return evaluation_page(
            self._report(decimals, figures), details, self._slicing, self._sources
        )


def evaluation_of(state: EvaluationState) -> Evaluation:
    """The figures alone, without the boxes."""
    return Evaluation(**vars(metrics_of(state)), _state=state)
