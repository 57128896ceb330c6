"""`evaluate`: score detections against ground truth."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from obbtool.backends import Backend
from obbtool.core.arguments import FilePath, as_in_range
from obbtool.core.errors import OptionError, one_of, option
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.protocols import DOTA, PROTOCOLS, protocol_named, suggest_protocol
from obbtool.evaluation.result import ALL_PROTOCOLS, Evaluation, make_evaluation
from obbtool.evaluation.scoring import Scoring, diagnose
from obbtool.io.classes import ClassList
from obbtool.ops.tables import TableLike

if TYPE_CHECKING:
    from obbtool.workflows.cluster.tasks import Scheduler


def evaluate(
    truth: TableLike,
    detections: TableLike,
    *,
    protocol: str | None = None,
    iou: float | Iterable[float] | None = None,
    class_iou: Mapping[str, float] | None = None,
    ap: str | None = None,
    max_dets: int | None = None,
    mode: str = "iou",
    mean_over: str = "labelled",
    classes: ClassList | None = None,
    unlabelled: str = "error",
    only_images: FilePath | Iterable[str | int] | None = None,
    area: FilePath | None = None,
    area_layer: str | None = None,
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
    truth : Detections or path
        The ground truth.
    detections : Detections or path
        The detector's results.

        Image and class names are matched with the ground truth's, even where tools spell them
        differently.
    protocol : {"dota", "mmrotate", "coco", "ultralytics", "icdar15", "mmrotate-1", "tiou", \
"icdar15-e2e", "icdar15-spotting", "kitti", "all"}, default "dota"
        The benchmark or tool whose scoring rules to follow, such as coco, ultralytics, icdar15 or
        kitti.

        "all" scores with the first five, and shows why their results differ. The main result is
        then that of "dota".
    iou : float or list of float, optional
        The IoU thresholds for a match, from 0 to 1. By default, those of the protocol.
    class_iou : dict of str to float, optional
        Another IoU threshold for some classes, as in Car=0.7,Cyclist=0.5.
    ap : {"11point", "area", "101point", "trapezoid", "40point", "raw"}, optional
        How to compute AP from the precision-recall curve. By default, as the protocol does.
    max_dets : int, optional
        Score only this many of the best detections for each image and class. Give -1 to score all.
        By default 100 for coco, and all for other protocols.
    mode : {"iou", "bev"}, default "iou"
        Compare 3D boxes by volume (iou), or by their footprints in the bird's-eye view (bev).
    mean_over : {"labelled", "listed"}, default "labelled"
        Average over the classes that have ground truth, or over all listed classes. A listed class
        without ground truth scores 0, as in the DOTA devkit.
    classes : path, list of str or dict of int to str, optional
        The class names in order. They name the class indices of both the ground truth and the
        detections.
    unlabelled : {"error", "skip", "background"}, default "error"
        What to do with detections on an image that is not in the ground truth: stop, skip them, or
        count them as false positives.
    only_images : path or list of str, optional
        Score only the images listed in this file, one name on each line.

        In Python, it can also be a list of the names.
    area : path, optional
        Score only the objects and detections whose centres lie inside the polygons in this file.
    area_layer : str, optional
        The layer to read from the `area` file, if it has several.
    across_images : bool, default False
        Let a detection match an object from any image. Use this when all boxes are in the same map
        coordinates.
    allow_empty : bool, default False
        Accept ground truth or detections without any boxes.
    details : bool, default False
        Also report how much mAP is lost to each kind of mistake, the best F1, calibration, and AP
        by size, aspect ratio and angle.
    at_precision : float, optional
        Turn on `details`, and report the score threshold that reaches this precision. By default,
        0.9.
    at_recall : float, optional
        Turn on `details`, and report the score threshold that reaches this recall. By default, 0.9.
    by : str or mapping, optional
        Also score groups of images separately, taking each image's group from a field of the ground
        truth or from a CSV file (as in images.csv:weather).

        In Python, it can also be a mapping from image names to groups.
    scheduler : str, optional
        Run on a Dask cluster: the address of its scheduler, or local to start one on this machine.
        Each file of detections is then one task.
    backend : str, optional
        Where to compute: cpu, cuda, mlu-stub or torch:DEVICE. By default $OBBTOOL_BACKEND, or cpu.
    **reading
        The keywords of `read`. `angle`, `image_size`, `images`, `precision`, `crs`, `to_crs`,
        `recursive` and `split` (by default "val") apply to both inputs, and the others only to the
        detections. With the prefix `truth_`, a keyword applies only to the ground truth.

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
    goals = {
        metric: as_in_range(value, f"at_{metric}", 0, 1)
        for metric, value in {"precision": at_precision, "recall": at_recall}.items()
        if value is not None
    }
    details = details or bool(goals)
    if protocol is not None:
        one_of("protocol", protocol, [*PROTOCOLS, ALL_PROTOCOLS])
    all_protocols = protocol == ALL_PROTOCOLS
    if all_protocols and not (iou is None and not class_iou and ap is None and mode == "iou"):
        raise OptionError(
            f"{option('protocol', 'all')} always scores at IoU 0.5 to 0.95, and each protocol "
            f"decides the other rules. Leave out {option('iou')}, {option('class_iou')}, "
            f"{option('ap')} and {option('mode')}."
        )
    if scheduler:
        local_options = {
            option("details", True): details,
            option("protocol", "all"): all_protocols,
            option("across_images", True): across_images,
            option("area"): area is not None,
            option("by"): by is not None,
        }
        if given := [name for name, is_given in local_options.items() if is_given]:
            raise needs_one_machine(given[0])

    name = DOTA.name if all_protocols else protocol
    scoring = Scoring(
        truth,
        protocol_named(name, iou, class_iou, ap, max_dets, mean_over, unlabelled, mode),
        only_images,
        allow_empty,
        "cpu" if scheduler else backend,  # Workers may have a device that this machine lacks.
        reading | {"classes": classes},
        area,
        area_layer,
        across_images,
    )
    provenance = scoring.provenance({"Detections": detections})
    with provenance.recording():
        if scheduler:
            from obbtool.workflows.cluster.evaluate import evaluate_on_cluster

            result = evaluate_on_cluster(scheduler, detections, scoring, backend)
        else:
            inputs = scoring.join(scoring.read(detections))
            result = _evaluate_here(inputs, scoring, goals, by)
            if all_protocols:
                from obbtool.evaluation.protocol_gap import compare_protocols

                result = replace(result, _protocols=compare_protocols(inputs, scoring, max_dets))
        if protocol is None:
            suggest_protocol(scoring.truth)
    result = replace(result, _provenance=provenance)
    return result._with_details() if details else result


def _evaluate_here(
    inputs: Inputs,
    scoring: Scoring,
    goals: Mapping[str, float],
    by: FilePath | Mapping[Any, Any] | None,
) -> Evaluation:
    matches = scoring.match(inputs)
    suspicions = diagnose(scoring, matches.inputs, matches.state)
    result = make_evaluation(matches.state, suspicions=suspicions, _matches=matches, _goals=goals)
    if by is None:
        return result
    from obbtool.evaluation.slices import Slicing

    slicing = Slicing.of(by, matches.inputs.truth)
    return replace(result, slices=slicing.metrics(matches), _slicing=slicing)


def needs_one_machine(what: str) -> OptionError:
    """The error for an option or an output that does not work on a cluster."""
    return OptionError(
        f"{what} needs all the detections on one machine, so it cannot be used with "
        f"{option('scheduler')}."
    )
