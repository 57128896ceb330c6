"""`evaluate`: score detections against ground truth."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from obbtool.backends import Backend
from obbtool.core.arguments import FilePath, as_within
from obbtool.core.arrays import Indices
from obbtool.core.detections import Detections
from obbtool.core.errors import OptionError, option
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.protocols import DOTA, protocol_named
from obbtool.evaluation.result import ALL_PROTOCOLS, Evaluation, evaluation_of
from obbtool.evaluation.scoring import Scoring, diagnose
from obbtool.evaluation.state import EvaluationState
from obbtool.io.classes import ClassList
from obbtool.io.reading import title_of
from obbtool.ops.tables import TableLike

if TYPE_CHECKING:
    from obbtool.workflows.cluster.tasks import Scheduler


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
