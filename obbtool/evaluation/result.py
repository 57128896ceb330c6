"""`Evaluation`: the result of `evaluate`, and the files that it can be saved as."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from obbtool.core.arguments import FilePath
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError
from obbtool.core.optional import require
from obbtool.evaluation.metrics import Metrics, metrics_of
from obbtool.evaluation.provenance import Provenance, without_folders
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
    from obbtool.evaluation.protocol_gap import ProtocolComparison
    from obbtool.evaluation.slices import Slicing
    from obbtool.io.results.notebook import Frame


class Explorable(Result):
    """A result with an HTML page, on which each number links to the boxes behind it."""

    _provenance: Provenance

    def save(self, path: FilePath, *, decimals: int | None = None) -> None:
        """Write the file that the command's `-o` writes. A failed write leaves no partial file.

        Parameters
        ----------
        path : path
            Its extension chooses the kind of file. A further .gz compresses it. A folder, such as
            "report/", gets the HTML page with all the images beside it.
        decimals : int, optional
            Round the metrics to this many decimals.
        """
        if self._suffix_for(path) != FOLDER:
            super().save(path, decimals=decimals)
            return
        check_target(path)
        with self._provenance.recording():
            self._page(decimals).write_folder(path)

    def show(self, *, height: int = 800) -> Frame | None:
        """Display the HTML page in a notebook.

        Parameters
        ----------
        height : int, default 800
            The height of its frame, in pixels.

        Returns
        -------
        None, or outside IPython an object with `_repr_html_`, which marimo and others display.
        """
        from obbtool.io.results.notebook import Frame

        frame = Frame(self._encode(".html", None).decode(), int(height))
        if "IPython" not in sys.modules or not sys.modules["IPython"].get_ipython():
            return frame
        sys.modules["IPython.display"].display(frame)
        return None

    def _encode(self, suffix: str, decimals: int | None) -> bytes:
        if suffix != ".html":
            return super()._encode(suffix, decimals)
        with self._provenance.recording():
            return self._page(decimals).as_text().encode()

    def _page(self, decimals: int | None) -> Page:
        raise NotImplementedError


ALL_PROTOCOLS = "all"
_NOT_IN_SLICES = ("schema_version", "protocol", "suspicions")
"""The keys of the metrics JSON that are not repeated for each slice."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation(Explorable, Metrics):
    """The metrics of one evaluation, with the verdicts and curves behind them.

    `print` shows the table of `obbtool eval`. `save` writes .json, .csv, .md or .html, or the
    precision-recall curves as .pdf, .svg or .png. `show` displays the HTML page in a notebook.

    Attributes
    ----------
    map : float or None
        The mean AP over classes and thresholds. None without scores or without ground truth.
    figure_name : str
        The name of the main metric, such as "mAP50" or "mAP50:95". It is "F1" for scene text and
        without scores, and otherwise names `map`.
    map_by_iou : dict of float to float
        The mean AP over classes, at each IoU threshold.
    average_recall : float or None
        The mean recall over thresholds, and over the classes that have ground truth.
    truths, detections, tp, fp : int
        Counts at the first threshold. Ignored objects are not in `truths`, and the detections that
        match them are in neither `tp` nor `fp`.
    precision, recall, f1 : float
        Computed from the counts, over all detections whatever their score.
    images : int
        The number of images in the ground truth.
    classes : dict of str to object
        For each class: `ap`, `ap_by_iou`, `average_recall`, `truths`, `detections`, `tp`, `fp`,
        `precision`, `recall` and `f1`. The keys are always strings, even for class numbers.
    tables : dict
        Under the key "coco", "kitti" or "ultralytics", that benchmark's standard table, as in the
        metrics JSON.
    suspicions : list of dict
        The convention errors that would explain a low score, the most likely first. Each has its
        `cause`, the true positives on a sample before and after undoing it (`hits_before` and
        `hits_after`), and the `message` of its warning. An `Evaluator` does not look for them.
    details : dict or None
        As in the metrics JSON, if they were asked for.
    slices : dict of str to object
        For each value of `by`, the metrics of those images: `map`, `classes`, the counts,
        `precision`, `recall` and `f1`.
    """

    details: dict[str, Any] | None = None
    slices: Mapping[str, Metrics] = field(default_factory=dict)
    _slicing: Slicing | None = field(default=None, compare=False)
    _goals: Mapping[str, float] = field(default_factory=dict)
    _provenance: Provenance = field(default_factory=Provenance, compare=False)
    _state: EvaluationState = field(compare=False)
    _matches: Matches | None = field(default=None, compare=False)
    _protocols: ProtocolComparison | None = None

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
        document = Metrics.to_dict(self)
        if self._slicing:
            document["sliced_by"] = self._slicing.key
            document["slices"] = {
                name: {k: v for k, v in metrics.to_dict().items() if k not in _NOT_IN_SLICES}
                for name, metrics in self.slices.items()
            }
        if self.details:
            document["details"] = self.details
        if self._protocols:
            document |= {"protocols": self._protocols.metrics, "gap": self._protocols.steps}
        return document

    def __repr__(self) -> str:
        f1 = "" if self.protocol.expects_scores else f", f1={self.f1}"
        return f"<Evaluation: {self.protocol.name}, map={self.map}{f1}>"

    @cached_property
    def _mistakes(self) -> Mistakes:
        from obbtool.evaluation.mistakes import Mistakes

        if self._matches is None:
            raise ObbError(
                "verdicts and HTML reports need the boxes, but these are not kept by an Evaluator "
                "or by an evaluation on a cluster. Call obbtool.evaluate with all the ground "
                "truth and detections instead."
            )
        return Mistakes.of(self._matches)

    @cached_property
    def _analysis(self) -> tuple[Details, dict[str, Any]]:
        """The detailed analysis, and its part of the metrics JSON."""
        from obbtool.evaluation.details import Details, Goals

        details = Details.of(self._mistakes)
        with self._provenance.recording():
            return details, details.to_dict(Goals(**self._goals))

    def _with_details(self) -> Evaluation:
        detailed = replace(self, details=self._analysis[1])
        # Carry over the cached properties, so that a report does not compute them again.
        vars(detailed).update(_mistakes=self._mistakes, _analysis=self._analysis)
        return detailed

    def _report(self, decimals: int | None, details: dict[str, Any] | None) -> Report:
        sliced_by = self._slicing.key if self._slicing else ""
        return Report(self, decimals, details, self._protocols, sliced_by, self.slices)

    def _shared_report(self, decimals: int | None) -> Report:
        """The content of a Markdown or HTML report, in which no slice is named by a full path."""
        report = self._report(decimals, self._analysis[1] if self._matches else None)
        slices = zip(without_folders(self.slices), self.slices.values(), strict=True)
        return report._replace(slices=dict(slices))

    def _blocks(self, decimals: int | None) -> list[Block]:
        return self._report(decimals, self.details).blocks()

    def _encode(self, suffix: str, decimals: int | None) -> bytes:
        if suffix == ".csv":
            from obbtool.evaluation.export import as_csv

            return as_csv(self.to_dict(), self._report(decimals, None))
        if suffix == ".md":
            from obbtool.evaluation.export import as_markdown

            return as_markdown(self._shared_report(decimals), self._provenance.warnings)
        if suffix in FIGURES:
            from obbtool.evaluation.figure import plot_curves

            return plot_curves(self, self.curves, suffix, decimals)
        return super()._encode(suffix, decimals)

    @classmethod
    def _suffix_for(cls, path: FilePath) -> str:
        if (suffix := super()._suffix_for(path)) in FIGURES:
            require("matplotlib", "a plot")
        return suffix

    def _page(self, decimals: int | None) -> Page:
        from obbtool.evaluation.explorer.page import evaluation_page

        details, report = self._analysis[0], self._shared_report(decimals)
        return evaluation_page(report, details, self._slicing, self._provenance)


def make_evaluation(state: EvaluationState, **fields: Any) -> Evaluation:
    """Compute the metrics of a state. `fields` are the other fields of the `Evaluation`."""
    return Evaluation(**vars(metrics_of(state)) | fields, _state=state)
