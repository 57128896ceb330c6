"""The `kitti` protocol: which boxes count at each difficulty, and the benchmark's table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from obbtool.core.arrays import Floats
from obbtool.core.boxes import BOX3D, HBOX, Boxes
from obbtool.core.classes import name_normaliser
from obbtool.core.detections import Detections, extra_as_numbers
from obbtool.core.errors import ObbError, option, plural, quote_list
from obbtool.core.validation import check_finite
from obbtool.evaluation.candidates import Candidates, Similarity
from obbtool.evaluation.curves import AVERAGES, Average, Curves
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import Judge, Judgement, Verdict
from obbtool.evaluation.protocol import IgnoreRule, Protocol, Table
from obbtool.evaluation.state import HAS_BOX, IS_SAMPLED, EvaluationState, Tally
from obbtool.io.tables.keys import IMAGE_BOX_KEY, KITTI_DONT_CARE, UNKNOWN_ANGLE, UNKNOWN_POSITION
from obbtool.ops.measures import BEV, IOF, IOU

_CLASSES = ("Car", "Pedestrian", "Cyclist")
_SIMILAR_CLASSES = {"Van": "Car", "Person_sitting": "Pedestrian"}
"""An object of such a class is ignored when the similar class is scored."""
_RECALLS = np.cumsum([0, *[1 / 40] * 40])  # A running sum, to round as the devkit does.
_DIFFICULTY_KEYS = ["truncation", "occlusion"]
_FIELDS, _ORIENTATION, _HAS_ALPHA = "kitti", "orientation", "has alpha"
# The columns of the array that `_kitti_fields` makes.
_TRUNCATION, _OCCLUSION, _ALPHA, _LEFT, _TOP, _RIGHT, _BOTTOM = range(7)


def _prepare(inputs: Inputs) -> Inputs:
    """Spell the classes as KITTI does, and parse the fields that decide each box's difficulty."""
    if not inputs.scored:
        raise ObbError(
            f"{inputs.detections.origins.locate(0)}: the detections have no scores, which the "
            "kitti protocol needs. Add a score to each line."
        )
    respell = name_normaliser([*_CLASSES, *_SIMILAR_CLASSES, KITTI_DONT_CARE])

    def convert(table: Detections, keys: list[str]) -> Detections:
        labels = table.labels.rename(respell).with_names_first(_CLASSES)
        return replace(table, labels=labels, format_columns={_FIELDS: _kitti_fields(table, keys)})

    truth = convert(inputs.truth, _DIFFICULTY_KEYS)
    detections = convert(inputs.detections, [])
    if len(truth) and len(detections) and detections.geometry.is_3d > truth.geometry.is_3d:
        raise ObbError(
            "the detections are 3D boxes, but the ground truth has no 3D boxes. Check the path of "
            "the ground truth."
        )
    return inputs.replace(truth=truth, detections=detections)


def _has_kitti_fields(truth: Detections) -> bool:
    return all(key in truth.extra_columns for key in _DIFFICULTY_KEYS)


def _check_heights(inputs: Inputs) -> None:
    """Refuse boxes without usable 2D boxes. The devkit would ignore them all, and print zeros."""
    limit = DIFFICULTIES[-1].height
    for table, minimum, problem in (
        (inputs.truth, limit, f"no object's image box is more than {limit} pixels high"),
        (inputs.detections, 0, "no detection has an image box with any height"),
    ):
        fields = table.format_columns[_FIELDS][table.labels.codes < len(_CLASSES)]
        if len(fields) and abs(fields[:, _BOTTOM] - fields[:, _TOP]).max() <= minimum:
            raise ObbError(
                f"{table.origins.locate(0)}: {problem}, so the kitti protocol would ignore them "
                f"all. To score 3D boxes without a camera image, {_lidar_advice()}"
            )


def _lidar_advice() -> str:
    options = option("protocol", "dota"), option("ap", "40point"), option("iou", 0.7)
    return f"pass {', '.join(options[:-1])} and {options[-1]}."


def _kitti_fields(table: Detections, needed: list[str]) -> Floats:
    """[boxes, 7]: truncation, occlusion, alpha, and the 2D box in the image."""
    is_axis_aligned = table.geometry.kinds() == {HBOX}
    wanted = needed if is_axis_aligned else [*needed, IMAGE_BOX_KEY]
    fields = np.column_stack(
        [
            extra_as_numbers(table, "truncation", np.nan if "truncation" in needed else 0),
            extra_as_numbers(table, "occlusion", np.nan if "occlusion" in needed else 0),
            extra_as_numbers(table, "alpha", UNKNOWN_ANGLE),
            table.boxes
            if is_axis_aligned
            else extra_as_numbers(table, IMAGE_BOX_KEY, [np.nan] * 4),
        ]
    )
    if (is_missing := np.isnan(fields).any(axis=1)).any():
        raise ObbError(
            f"{table.origins.locate(int(is_missing.argmax()))}: the kitti protocol needs "
            f"{quote_list(wanted)} for each box, to decide how difficult the box is. KITTI's own "
            f"files have these values. To score 3D boxes without them, {_lidar_advice()}"
        )
    check_finite(fields, table.origins.locate)
    return fields


def _image_boxes(table: Detections) -> Boxes:
    """The 2D boxes. One with a negative width or height gets no area, so it overlaps nothing."""
    start, end = np.hsplit(table.format_columns[_FIELDS][:, _LEFT:], 2)
    return Boxes(np.hstack([start, np.maximum(start, end)]), HBOX)


def _boxes_3d(table: Detections) -> Boxes:
    """The 3D boxes. A table with only 2D boxes gets empty ones, which overlap nothing."""
    if table.geometry.is_3d:
        return table.shapes
    return Boxes(
        np.tile([UNKNOWN_POSITION, UNKNOWN_POSITION, 0.0, 0, 0, 0, 0], (len(table), 1)), BOX3D
    )


_METRICS = {
    "bbox": Similarity(IOU, boxes_of=_image_boxes),
    "bev": Similarity(BEV, boxes_of=_boxes_3d),
    "3d": Similarity(IOU, boxes_of=_boxes_3d),
}


class Difficulty(IgnoreRule, frozen=True):
    """A level of difficulty: an object's minimum height, and maximum occlusion and truncation."""

    name: str
    height: int
    occlusion: int
    truncation: float

    def apply(self, candidates: Candidates) -> int:
        truth, detections = candidates.inputs.truth, candidates.inputs.detections
        names, true = candidates.inputs.classes, truth.format_columns[_FIELDS].T
        scored_as = [names.index(_SIMILAR_CLASSES.get(name, name)) for name in names]
        candidates.object_labels = np.array(scored_as)[truth.labels.codes]
        candidates.removed_objects |= candidates.object_labels >= len(_CLASSES)
        candidates.ignored_objects |= (
            (truth.labels.codes >= len(_CLASSES))
            | (true[_BOTTOM] - true[_TOP] <= self.height)
            | (true[_OCCLUSION] > self.occlusion)
            | (true[_TRUNCATION] > self.truncation)
        )

        detected = detections.format_columns[_FIELDS].T
        is_small = (abs(detected[_BOTTOM] - detected[_TOP]) < self.height)[candidates.ranking]
        is_other = detections.labels.codes[candidates.ranking] >= len(_CLASSES)
        candidates.small_detections |= is_small
        candidates.ignored_detections |= is_small | is_other
        if KITTI_DONT_CARE in names and not candidates.detections.boxes.kind.is_3d:
            is_region = truth.labels.codes == names.index(KITTI_DONT_CARE)
            candidates.set_regions(candidates.pairs_of_any_class(is_region, IOF, 0))
        return int(is_other.sum())

    def settings(self) -> dict[str, Any]:
        return {"ignores_difficult": True, "dont_care": True, "difficulty": self.name}

    def description(self) -> str:
        return f"{self.name} difficulty"

    def warning(self, count: int) -> str:
        return (
            f"scores only {', '.join(_CLASSES)}, and leaves out {plural(count, 'other detection')}."
        )


DIFFICULTIES = (
    Difficulty("easy", height=40, occlusion=0, truncation=0.15),
    Difficulty("moderate", height=25, occlusion=1, truncation=0.3),
    Difficulty("hard", height=25, occlusion=2, truncation=0.5),
)


def _judge(candidates: Candidates, cutoffs: Floats) -> Judgement:
    """Match in two passes, and record the columns that KITTI's table needs."""
    from obbtool.evaluation.scorers.kitti_matching import match_in_two_passes

    inputs, ranking = candidates.inputs, candidates.ranking
    detected = inputs.detections.format_columns[_FIELDS].T
    alphas = detected[_ALPHA][ranking], inputs.truth.format_columns[_FIELDS][:, _ALPHA]
    judgement, is_sampled, orientation = match_in_two_passes(candidates, cutoffs, *alphas)
    candidates.columns |= {IS_SAMPLED: is_sampled, HAS_BOX: (detected[_LEFT] >= 0)[ranking]}
    if (boxes := candidates.detections.boxes).kind.is_3d:
        sizes = boxes.kind.sides(boxes.numbers)[: 2 if candidates.similarity.measure is BEV else 3]
        is_placed = (boxes.numbers[:, :2] != UNKNOWN_POSITION).all(axis=1) & (
            np.min(sizes, axis=0) > 0
        )
        candidates.columns[HAS_BOX] = is_placed[ranking]
    else:
        candidates.columns |= {_ORIENTATION: orientation, _HAS_ALPHA: alphas[0] != UNKNOWN_ANGLE}
    return judgement


def _sampled_precisions(curves: Curves) -> Floats:
    """KITTI's 41 precisions. Each step of recall takes the nearest point after the last one taken.

    The final point is always taken, so with under 40 objects the later precisions stay 0.
    """
    truths, slots = curves.truths, np.arange(len(_RECALLS))
    last = np.count_nonzero(curves.precision, axis=1)[:, None] - 1
    nearest = np.floor(_RECALLS * truths - 1.5).astype(np.int64)
    for _ in range(2):  # Repeat the devkit's comparison, since its rounding decides the ties.
        nearest += (nearest + 2) / truths - _RECALLS < _RECALLS - (nearest + 1) / truths
    points = slots + np.maximum.accumulate(nearest.clip(0) - slots, axis=1)
    is_filled = np.hstack([np.full_like(last, -1), points[:, :-1]]) < last
    taken = np.take_along_axis(curves.precision, np.minimum(points, last), axis=1) * is_filled
    return Curves(taken, truths).envelope


def _forty_point_ap(curves: Curves) -> Floats:
    return np.asarray(_sampled_precisions(curves)[:, 1:].mean(axis=1))


def _eleven_point_ap(curves: Curves) -> Floats:
    return np.asarray(_sampled_precisions(curves)[:, ::4].mean(axis=1))


_AVERAGES = {
    "40": Average("40point", "KITTI's 40-point AP", _forty_point_ap, AVERAGES["40point"]),
    "11": Average("11point", "KITTI's 11-point AP", _eleven_point_ap, AVERAGES["11point"]),
}


def _name_map(protocol: Protocol) -> str:
    points = protocol.average.name.removesuffix("point")
    return f"{'BEV' if protocol.similarity.measure is BEV else '3D'} AP{points}"


def _variants(protocol: Protocol) -> Mapping[str, Protocol]:
    """The protocol for each kind of box at each difficulty."""
    others = protocol.ignore[1:]
    return {
        f"{metric} {level.name}": protocol.replace(similarity=similarity, ignore=(level, *others))
        for metric, similarity in _METRICS.items()
        for level in DIFFICULTIES
    }


def _kitti_metrics(state: EvaluationState) -> dict[str, Any]:
    """`table[class][metric][points]` is the AP at each difficulty, at the first threshold."""

    def curve(code: int, tally: Tally, by_orientation: bool) -> Curves:
        rows = state.by_class[code]
        verdicts, is_sampled = tally.verdicts.array[0, rows], tally.columns[IS_SAMPLED][0, rows]
        tp = (
            tally.columns[_ORIENTATION][rows]
            if by_orientation
            else verdicts == Verdict.TRUE_POSITIVE
        )
        truths = max(int(tally.objects[code]), 1)
        return Curves.sampled(
            tp, verdicts != Verdict.IGNORED, state.scores[rows], is_sampled, truths
        )

    table: dict[str, Any] = {}
    for name in _CLASSES:
        for metric, boxes in ("bbox", "bbox"), ("aos", "bbox"), ("bev", "bev"), ("3d", "3d"):
            code = state.classes.index(name)
            tallies = [state.parts[f"{boxes} {level.name}"] for level in DIFFICULTIES]
            is_wanted = (
                state.protocol.mean_over == "listed" or state.has_detections(tallies[0])[code]
            )
            if is_wanted and (metric != "aos" or tallies[0].columns[_HAS_ALPHA].all()):
                curves = [curve(code, tally, metric == "aos") for tally in tallies]
                table.setdefault(name, {})[metric] = {
                    points: [float(average.of(level_curve)[0]) for level_curve in curves]
                    for points, average in _AVERAGES.items()
                }
    return table


KITTI = Protocol(
    name="kitti",
    is_usual_for=_has_kitti_fields,
    needs_result_files=True,
    classes=_CLASSES,
    check=_check_heights,
    prepare=_prepare,
    ignore=(DIFFICULTIES[1],),
    similarity=_METRICS["3d"],
    thresholds=(0.7,),
    class_thresholds=dict.fromkeys(_CLASSES[1:], (0.5,)),
    equality_passes=False,
    matcher=Judge("two-pass", "KITTI's two-pass matching", _judge),
    average=_AVERAGES["40"],
    averages={average.name: average for average in _AVERAGES.values()},
    table=Table("kitti", _kitti_metrics, variants=_variants),
    name_map=_name_map,
    caveat=(
        "The details are computed without KITTI's sampling of score thresholds, so the APs in the "
        "details can differ a little from the official KITTI AP."
    ),
)
