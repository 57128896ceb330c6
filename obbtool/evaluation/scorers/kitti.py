"""The KITTI object benchmark: which boxes count at each difficulty, and its table of figures."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from obbtool.core.arrays import Floats
from obbtool.core.boxes import BOX3D, HBOX, Boxes
from obbtool.core.checking import check_finite
from obbtool.core.detections import Detections, numbers_in
from obbtool.core.errors import ObbError, counted, listed, option
from obbtool.core.names import respeller
from obbtool.evaluation.candidates import Candidates, Similarity
from obbtool.evaluation.curves import AVERAGES, Average, Curves, kitti_eleven_point_ap
from obbtool.evaluation.ignoring import IgnoreRule
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import Judge, Judgement, Verdict
from obbtool.evaluation.protocol import Protocol, Table
from obbtool.evaluation.scorers.two_passes import judge_twice
from obbtool.evaluation.state import IS_ATTEMPT, IS_SAMPLED, EvaluationState, Tally
from obbtool.io.tables.camera import DONT_CARE, IMAGE_BOX, NO_ANGLE, NO_PLACE
from obbtool.ops.measures import BEV, IOF, IOU

CLASSES = ("Car", "Pedestrian", "Cyclist")
_LOOKALIKES = {"Van": "Car", "Person_sitting": "Pedestrian"}
_AVERAGES = {
    "40": AVERAGES["40point"],
    "11": Average("11point", "KITTI's 11-point AP", kitti_eleven_point_ap),
}
_FIELDS, _ORIENTATION, _HAS_ALPHA = "kitti", "orientation", "has alpha"
_TRUNCATION, _OCCLUSION, _ALPHA, _LEFT, _TOP, _RIGHT, _BOTTOM = range(7)


def _prepared(inputs: Inputs) -> Inputs:
    """Both tables with KITTI's spelling of its types, and its other fields as numbers."""
    if not inputs.scored:
        raise ObbError(
            f"{inputs.detections.origins.locate(0)}: kitti needs scores. End each line with one."
        )
    respell = respeller([*CLASSES, *_LOOKALIKES, DONT_CARE])

    def prepared(table: Detections, keys: list[str]) -> Detections:
        labels = table.labels.renamed(respell).listing(CLASSES)
        return replace(table, labels=labels, stated={_FIELDS: _fields_of(table, keys)})

    truth = prepared(inputs.truth, ["truncation", "occlusion"])
    detections = prepared(inputs.detections, [])
    if len(truth) and len(detections) and detections.geometry.is_3d > truth.geometry.is_3d:
        raise ObbError(
            "the detections are 3D boxes, but the ground truth has none. Check its path."
        )
    return inputs.replace(truth=truth, detections=detections)


def _fields_of(table: Detections, needed: list[str]) -> Floats:
    is_upright = table.geometry.kinds() == {HBOX}
    wanted = needed if is_upright else [*needed, IMAGE_BOX]
    fields = np.column_stack(
        [
            *(
                numbers_in(table, key, np.nan if key in needed else 0)
                for key in ("truncation", "occlusion")
            ),
            numbers_in(table, "alpha", NO_ANGLE),
            table.boxes if is_upright else numbers_in(table, IMAGE_BOX, [np.nan] * 4),
        ]
    )
    if (is_missing := np.isnan(fields).any(axis=1)).any():
        raise ObbError(
            f"{table.origins.locate(int(is_missing.argmax()))}: kitti grades a box by how the "
            f"camera sees it, and needs its {listed(wanted)}, as KITTI's files give them. Other 3D "
            f"boxes can be scored with {option('protocol', 'dota')} and {option('ap', '40point')}."
        )
    check_finite(fields, table.origins.locate)
    return fields


def _in_the_image(table: Detections) -> Boxes:
    """A box whose sides are the wrong way round overlaps nothing."""
    start, end = np.hsplit(table.stated[_FIELDS][:, _LEFT:], 2)
    return Boxes(np.hstack([start, np.maximum(start, end)]), HBOX)


def _in_space(table: Detections) -> Boxes:
    if table.geometry.is_3d:
        return table.shapes
    return Boxes(np.tile([NO_PLACE, NO_PLACE, 0.0, 0, 0, 0, 0], (len(table), 1)), BOX3D)


METRICS = {
    "bbox": Similarity(IOU, boxes_of=_in_the_image),
    "bev": Similarity(BEV, boxes_of=_in_space),
    "3d": Similarity(IOU, boxes_of=_in_space),
}


class Difficulty(IgnoreRule, frozen=True):
    """Heights are those in the image, whichever boxes are compared."""

    name: str
    height: int
    occlusion: int
    truncation: float

    def apply(self, candidates: Candidates) -> int:
        truth, detections = candidates.inputs.truth, candidates.inputs.detections
        names, own = candidates.inputs.classes, truth.stated[_FIELDS].T
        stands_for = [names.index(_LOOKALIKES.get(name, name)) for name in names]
        candidates.object_labels = np.array(stands_for)[truth.labels.codes]
        candidates.removed_objects |= candidates.object_labels >= len(CLASSES)
        candidates.ignored_objects |= (
            (truth.labels.codes >= len(CLASSES))
            | (own[_BOTTOM] - own[_TOP] <= self.height)
            | (own[_OCCLUSION] > self.occlusion)
            | (own[_TRUNCATION] > self.truncation)
        )

        found = detections.stated[_FIELDS].T
        is_small = (abs(found[_BOTTOM] - found[_TOP]) < self.height)[candidates.ranking]
        is_other = detections.labels.codes[candidates.ranking] >= len(CLASSES)
        candidates.small_detections |= is_small
        candidates.ignored_detections |= is_small | is_other
        if DONT_CARE in names and not candidates.found.boxes.kind.is_3d:
            is_region = truth.labels.codes == names.index(DONT_CARE)
            candidates.set_regions(candidates.pairs_of_any_class(is_region, IOF, 0))
        return int(is_other.sum())

    def settings(self) -> dict[str, Any]:
        return {"ignores_difficult": True, "dont_care": True, "difficulty": self.name}

    def description(self) -> str:
        return f"{self.name} difficulty"

    def warning(self, count: int) -> str:
        return (
            f"scores only {', '.join(CLASSES)}, and leaves out {counted(count, 'other detection')}."
        )


DIFFICULTIES = (
    Difficulty("easy", height=40, occlusion=0, truncation=0.15),
    Difficulty("moderate", height=25, occlusion=1, truncation=0.3),
    Difficulty("hard", height=25, occlusion=2, truncation=0.5),
)


def _judge(candidates: Candidates, cutoffs: Floats) -> Judgement:
    inputs, ranking = candidates.inputs, candidates.ranking
    found = inputs.detections.stated[_FIELDS].T
    alphas = found[_ALPHA][ranking], inputs.truth.stated[_FIELDS][:, _ALPHA]
    judgement, is_sampled, orientation = judge_twice(candidates, cutoffs, *alphas)
    candidates.columns |= {IS_SAMPLED: is_sampled, IS_ATTEMPT: (found[_LEFT] >= 0)[ranking]}
    if (boxes := candidates.found.boxes).kind.is_3d:
        sizes = boxes.kind.sides(boxes.numbers)[: 2 if candidates.similarity.measure is BEV else 3]
        is_placed = (boxes.numbers[:, :2] != NO_PLACE).all(axis=1) & (np.min(sizes, axis=0) > 0)
        candidates.columns[IS_ATTEMPT] = is_placed[ranking]
    else:
        candidates.columns |= {_ORIENTATION: orientation, _HAS_ALPHA: alphas[0] != NO_ANGLE}
    return judgement


def _variants(protocol: Protocol) -> Mapping[str, Protocol]:
    others = protocol.ignore[1:]
    return {
        f"{metric} {level.name}": protocol.replace(similarity=similarity, ignore=(level, *others))
        for metric, similarity in METRICS.items()
        for level in DIFFICULTIES
    }


def _table(state: EvaluationState) -> dict[str, Any]:
    """By class, metric and number of points, a list of the difficulties. At the first threshold."""

    def curve(code: int, tally: Tally, by_orientation: bool) -> Curves:
        rows = state.by_class[code]
        verdicts, times = tally.verdicts[0, rows], tally.columns[IS_SAMPLED][0, rows]
        hits = (
            tally.columns[_ORIENTATION][rows]
            if by_orientation
            else verdicts == Verdict.TRUE_POSITIVE
        )
        truths = max(int(tally.objects[code]), 1)
        return Curves.sampled(hits, verdicts != Verdict.IGNORED, state.scores[rows], times, truths)

    table: dict[str, Any] = {}
    for name in CLASSES:
        for metric, boxes in ("bbox", "bbox"), ("aos", "bbox"), ("bev", "bev"), ("3d", "3d"):
            code = state.classes.index(name)
            tallies = [state.parts[f"{boxes} {level.name}"] for level in DIFFICULTIES]
            is_wanted = state.protocol.mean_over == "listed" or state.is_attempted(tallies[0])[code]
            if is_wanted and (metric != "aos" or tallies[0].columns[_HAS_ALPHA].all()):
                curves = [curve(code, tally, metric == "aos") for tally in tallies]
                table.setdefault(name, {})[metric] = {
                    points: [float(average.of(own)[0]) for own in curves]
                    for points, average in _AVERAGES.items()
                }
    return table


KITTI = Protocol(
    name="kitti",
    needs_result_files=True,
    classes=CLASSES,
    prepare=_prepared,
    ignore=(DIFFICULTIES[1],),
    similarity=METRICS["3d"],
    thresholds=(0.7,),
    class_thresholds=dict.fromkeys(CLASSES[1:], (0.5,)),
    equality_passes=False,
    matcher=Judge("two-pass", _judge),
    average=_AVERAGES["40"],
    averages={average.name: average for average in _AVERAGES.values()},
    table=Table("kitti", _table, variants=_variants),
    caveat="The costs and breakdowns take their recall steps from the verdicts, without KITTI's "
    "first pass, so they can differ a little from its AP.",
)
