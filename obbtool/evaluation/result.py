"""`evaluate`, and the result that it returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from obbtool.backends import Backend
from obbtool.core.arguments import as_within
from obbtool.core.arrays import Indices
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, OptionError, option
from obbtool.evaluation.api_diagnosis import diagnose
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.metrics import Metrics
from obbtool.evaluation.protocols import DOTA, protocol_named
from obbtool.evaluation.scoring import Scoring
from obbtool.evaluation.state import EvaluationState, PrecisionRecall
from obbtool.evaluation.summary import metrics_of
from obbtool.evaluation.tables import Report
from obbtool.evaluation.verdicts import Matches
from obbtool.io.classes import ClassList
from obbtool.io.files.source import FilePath
from obbtool.io.options import TableLike, title_of
from obbtool.io.results.model import Block
from obbtool.io.results.result import FIGURES, Explorable

if TYPE_CHECKING:
    from obbtool.evaluation.details import Details
    from obbtool.evaluation.explorer.document import Page
    from obbtool.evaluation.mistakes import Mistakes
    from obbtool.evaluation.slices import Slicing
    from obbtool.workflows.cluster.tasks import Scheduler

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

    _suffixes: ClassVar[tuple[str, ...]] = (".json", ".csv", ".md", ".html", *FIGURES)
    _settings: ClassVar[tuple[str, ...]] = ("protocol", "score_threshold", "wanted")

    @cached_property
    def verdicts(self) -> Detections:
        """Each detection in input order, then each missed object, at the first threshold.

        Its `extras` are `verdict` ("hit", "ignored", "capped", "missed" or the kind of mistake),
        `iou`, `truth` (the row of the object in the ground truth) and `truth_label`.
        """
        from obbtool.evaluation.verdict_table import verdict_table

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
            from obbtool.evaluation.csv import as_csv

            return as_csv(self.to_dict(), self._report(decimals, None))
        if suffix == ".md":
            from obbtool.io.results.markdown import as_markdown

            return as_markdown(self._report(decimals, self._analysis[1] if self._matches else None))
        if suffix in FIGURES:
            from obbtool.evaluation.figure import as_figure

            return as_figure(self, self.curves, suffix, decimals)
        return super()._encoded(suffix, decimals)

    def _page(self, decimals: int | None) -> Page:
        from obbtool.evaluation.explorer.page import evaluation_page

        details, figures = self._analysis
        return evaluation_page(
            self._report(decimals, figures), details, self._slicing, self._sources
        )


def evaluation_of(state: EvaluationState) -> Evaluation:
    """The figures alone, without the boxes."""
    return Evaluation(**vars(metrics_of(state)), _state=state)


def evaluate(
    truth: TableLike,
    detections: TableLike,
    *,
    protocol: str = "dota",
    iou: float | Iterable[float] | None = None,
    ap: str | None = None,
    max_dets: int | None = None,
    mode: str = "iou",
    mean_over: str = "labelled",
    classes: ClassList | None = None,
    unlabelled: str = "error",
    only_images: FilePath | Iterable[str | int] | None = None,
    area: FilePath | None = None,
    across_images: bool = False,
    allow_empty: bool = False,
    details: bool = False,
    at_precision: float | None = None,
    at_recall: float | None = None,
    by: FilePath | Mapping[Any, Any] | None = None,
    scheduler: str | Scheduler | None = None,
    backend: str | Backend | None = None,
    **reading: Any,
) -> Evaluation:
    """Score detections against ground truth: AP by class, and mAP.

    Parameters
    ----------
    truth, detections : Detections or path
        Their image and class names are joined across the ways in which tools spell them.
    protocol : str, default "dota"
        Whose rules to follow: "dota", "mmrotate", "mmrotate-1", "coco", "ultralytics", "icdar15",
        "tiou", "icdar15-e2e", "icdar15-spotting" or "kitti". "all" is "dota", with the figures of
        the other general protocols beside it.
    iou : float or list of float, optional
        The overlaps that make a match. The default is the protocol's.
    ap : {"11point", "101point", "area", "trapezoid", "40point", "raw"}, optional
        How a precision-recall curve is averaged. The default is the protocol's.
    max_dets : int, optional
        Score only this many detections of each image and class. -1 lifts the protocol's cap.
    mode : {"iou", "bev"}
        Compare 3D boxes by volume, or by their footprints.
    mean_over : {"labelled", "listed"}
        Average the classes that have ground truth; or all that are listed, counting the others as
        0 as the DOTA devkit does.
    classes : path, list of str or dict of int to str, optional
        The classes in order, which also names class indices on both sides.
    unlabelled : {"error", "skip", "background"}
        What to do with an image that the ground truth does not list.
    only_images : path or list of str, optional
        Score these images alone: a file with one name on each line, or the names.
    area : path, optional
        A file of polygons. Only the boxes whose centres lie inside them are scored, on both sides.
        `area_layer` chooses among a GeoPackage's layers.
    across_images : bool, default False
        Take all the boxes to lie on one map, whichever scenes they name.
    allow_empty : bool, default False
        Accept a side without boxes.
    details : bool, default False
        Also work out what each kind of mistake costs, the best F1, calibration, and AP by size and
        angle.
    at_precision, at_recall : float, default 0.9
        The details give the score thresholds that reach these. Either one asks for the details.
    by : str or mapping, optional
        Also score each slice of the images: by a field of the ground truth, by a column of a CSV
        file of images as in "images.csv:weather", or by a mapping from images to values.
    scheduler : str, optional
        The address of a Dask scheduler, or "local". Each file of `detections` is then a shard.
    backend : str, optional
        Where to compute: "cpu", "cuda", "mlu-stub" or "torch:DEVICE". The default is
        `$OBBTOOL_BACKEND`, or "cpu".
    **reading
        The keywords of `read`. `angle`, `image_size`, `images`, `precision`, `crs`, `to_crs`,
        `recursive` and `split` (by default "val") describe both sides, and the others the
        detections. With the prefix `truth_`, each describes the ground truth alone.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> truth = Detections.from_arrays([[0, 0, 4, 2], [9, 9, 12, 12]], labels="ship")
    >>> found = Detections.from_arrays([[0, 0, 4, 2]], scores=[0.9], labels="ship")
    >>> result = evaluate(truth, found, ap="area")
    >>> result.map, result.classes["ship"].tp
    (0.5, 1)
    >>> result.verdicts.extras["verdict"].tolist()
    ['hit', 'missed']
    """
    wanted = {"precision": at_precision, "recall": at_recall}
    goals = {k: as_within(own, f"at_{k}", 0, 1) for k, own in wanted.items() if own is not None}
    is_all, details = protocol == ALL_PROTOCOLS, details or bool(goals)
    if is_all and not (iou is None and ap is None and mode == "iou"):
        raise OptionError(
            f"{option('protocol', 'all')} uses each one's own measure and AP rule, at the ten "
            "usual thresholds."
        )
    protocol = DOTA.name if is_all else protocol
    rules = protocol_named(protocol, iou, ap, max_dets, mean_over, unlabelled, mode)
    here = "cpu" if scheduler else backend  # Workers may have a device that this machine lacks.
    scoring = Scoring(
        truth,
        rules,
        only_images,
        allow_empty,
        here,
        reading | {"classes": classes},
        area,
        across_images,
    )
    if scheduler:
        local = {
            option("details", True): details,
            option("protocol", "all"): is_all,
            option("across_images", True): across_images,
            option("area"): area is not None,
            option("by"): by is not None,
        }
        if needy := [name for name, is_given in local.items() if is_given]:
            raise needs_one_machine(needy[0])
        state, part = _on_cluster(scheduler, detections, scoring, backend)
        return replace(evaluation_of(state), suspicions=diagnose(scoring, part, state))

    matches = scoring.matches(detections)
    suspicions = diagnose(scoring, matches.inputs, matches.state)
    result = replace(
        evaluation_of(matches.state),
        suspicions=suspicions,
        _matches=matches,
        _goals=goals,
        _sources={"Ground truth": title_of(truth), "Detections": title_of(detections)},
    )
    if by is not None:
        from obbtool.evaluation.slices import Slicing

        slicing = Slicing.of(by, matches.inputs.truth)
        result = replace(result, slices=slicing.metrics(matches), _slicing=slicing)
    if is_all:
        from obbtool.evaluation.protocol_gap import protocol_gap

        gap, protocols = protocol_gap(matches, max_dets)
        result = replace(result, _gap=gap, _gap_rules=[own.description() for own in protocols])
    if not details:
        return result
    detailed = replace(result, details=result._analysis[1])
    vars(detailed).update(_mistakes=result._mistakes, _analysis=result._analysis)
    return detailed


def needs_one_machine(what: str) -> OptionError:
    return OptionError(
        f"{what} needs every detection in one place, so it cannot go with {option('scheduler')}."
    )


def _on_cluster(
    scheduler: str | Scheduler,
    detections: TableLike,
    scoring: Scoring,
    backend: str | Backend | None,
) -> tuple[EvaluationState, Inputs]:
    from obbtool.io.undo import CLASS_SHIFT, Known, parsed, undone
    from obbtool.workflows.cluster.evaluate import evaluate_shards
    from obbtool.workflows.cluster.tasks import Scheduler, shards_of

    source = scoring.source(detections)
    if not source.paths:
        raise OptionError("a cluster reads shards from files. Give the detections as a path.")
    if isinstance(scheduler, str):
        scheduler = Scheduler(scheduler, backend if isinstance(backend, str) else None)
    # The order of classes can depend on those of all the shards, so the client shifts them.
    steps = source.options.undo or ()
    shifts = [step for step in steps if parsed(step)[0] is CLASS_SHIFT]
    others = tuple(step for step in steps if step not in shifts)

    def join(samples: Detections, counts: Indices) -> Inputs:
        inputs = scoring.joined(undone(samples, shifts, Known(truth=scoring.truth)), counts)
        return scoring.protocol.prepared(inputs)

    shards = shards_of(source.paths, source.options.replace(undo=others))
    return evaluate_shards(scheduler, shards, join, scoring.protocol)
