"""The KITTI object benchmark: which boxes count at each difficulty, and its table of figures."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from obbtool.backends import Pairs
from obbtool.backends.host import take_free_pairs
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.boxes import BOX3D, HBOX, Boxes, check_finite
from obbtool.core.detections import Detections, numbers_in
from obbtool.core.errors import ObbError, counted, listed, option
from obbtool.core.names import respeller
from obbtool.evaluation.candidates import Candidates, Similarity
from obbtool.evaluation.curves import AVERAGES, Average, Curves, kitti_eleven_point_ap
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import UNMATCHED, Judge, Judgement, Verdict, Verdicts
from obbtool.evaluation.protocol import IgnoreRule, Protocol, Table
from obbtool.evaluation.state import IS_ATTEMPT, IS_SAMPLED, EvaluationState, Tally
from obbtool.io.tables.keys import DONT_CARE, IMAGE_BOX, NO_ANGLE, NO_PLACE
from obbtool.ops.measures import BEV, IOF, IOU
from obbtool.ops.ordering import argsort_codes, places_in_runs, run_starts
from obbtool.ops.pairs import select

# JOINED from evaluation.scorers.two_passes: KITTI's matching, in which each object in turn chooses
# a detection.
#
# A first pass picks the scores at which the curve is sampled. The second is run anew at each of
# those
# scores, which depend on every frame. So that frames can be scored apart and merged, a detection's
# verdict is what it changes when the score threshold falls past it: always one more true positive,
# one more false positive, or nothing.


def judge_twice(
    candidates: Candidates, cutoffs: Floats, angles: Floats, true_angles: Floats
) -> tuple[Judgement, Flags, Floats]:
    """Also gives the sampled detections, and what each adds to the similarity of orientation."""
    measure, objects = candidates.similarity.measure, ~candidates.removed_objects
    found = candidates.pairs_of_any_class(objects, measure, float(cutoffs.min()))
    labels = candidates.inputs.detections.labels.codes[candidates.ranking[found.a]]
    classes = candidates.object_labels[found.b]
    is_normal = (labels == classes) & ~candidates.ignored_detections[found.a]
    is_small = (candidates.small_detections & ~candidates.capped_detections)[found.a]

    judgement = Judgement.unmatched(candidates, cutoffs)
    is_sampled, gains = np.zeros(judgement.verdicts.shape, bool), []
    for row, own in enumerate(cutoffs):
        passes = found.iou > own[classes]
        is_sampled[row, _first_pass(select(found, passes & (is_normal | is_small)), candidates)] = (
            True
        )
        pairs = select(found, passes & is_normal)
        matched = judgement.matched if row == 0 else judgement.matched.copy()
        similarity = (1 + np.cos(true_angles[pairs.b] - angles[pairs.a])) / 2
        gains.append(_second_pass(pairs, similarity, candidates, judgement.verdicts[row], matched))
    return judgement, is_sampled, gains[0]


def _first_pass(pairs: Pairs, candidates: Candidates) -> Indices:
    """Each object takes the highest score left. Returns those where both sides count."""
    pairs = select(pairs, argsort_codes(pairs.b))
    # Each class is scored apart, so a small detection is free once for each.
    classes = candidates.object_labels[pairs.b]
    step = int(classes.max(initial=0)) + 1
    counts = step * len(candidates.ranking), len(candidates.ignored_objects)
    a, b, _ = select(pairs, take_free_pairs(pairs._replace(a=step * pairs.a + classes), *counts))
    return a[~candidates.ignored_detections[a] & ~candidates.ignored_objects[b]]


def _second_pass(
    pairs: Pairs, worths: Floats, candidates: Candidates, verdicts: Verdicts, matched: Indices
) -> Floats:
    """Each object takes the best overlap left, as a frame's detections are added one at a time.

    `verdicts` and `matched` come as they would be without any match, and are updated. Returns what
    each detection adds to the worth of the true positives.
    """
    count, counts = len(verdicts), ~candidates.ignored_objects
    preference = np.lexsort((candidates.ranking[pairs.a], -pairs.iou, pairs.b))
    preference = preference[_could_be_chosen(select(pairs, preference), count)]
    pairs, worths = select(pairs, preference), (worths * counts[pairs.b])[preference]
    queues = _Queues.of(np.flatnonzero(np.bincount(pairs.a, minlength=count)), candidates)
    groups, turns = queues.groups[pairs.a], queues.turns[pairs.a]
    lengths, would_be_false = queues.lengths[groups], verdicts == Verdict.FALSE_POSITIVE

    gains, is_taken = np.zeros(count), np.zeros(len(counts), bool)
    live, before = np.arange(len(worths)), np.zeros((2, len(queues.lengths)))
    for turn in range(lengths.max(initial=0)):
        live = live[lengths[live] > turn]
        offered = live[turns[live] <= turn]
        taken = offered[take_free_pairs(select(pairs, offered), count, len(counts))]
        weights = would_be_false[pairs.a[taken]], worths[taken]
        now = np.array([np.bincount(groups[taken], own, before.shape[1]) for own in weights], float)
        growing = np.flatnonzero(queues.lengths > turn)
        (spared, gained), before = now[:, growing] - before[:, growing], now

        added = queues.at(growing, turn)
        is_false = would_be_false[added] > spared
        verdicts[added] = np.where(is_false, Verdict.FALSE_POSITIVE, Verdict.IGNORED)
        gains[added], matched[added] = gained, UNMATCHED
        # An object that is taken for the first time is owed to the added detection.
        fresh = taken[~is_taken[pairs.b[taken]]]
        finders, objects = queues.at(groups[fresh], turn), pairs.b[fresh]
        verdicts[finders[counts[objects]]] = Verdict.TRUE_POSITIVE
        matched[finders], is_taken[objects] = objects, True
    return gains


def _could_be_chosen(pairs: Pairs, detections: int) -> Flags:
    """An object without a rival never takes a detection that both fits worse and scores lower.

    That spares most of the turns in results without NMS. Each object's best pair comes first.
    """
    has_rival = np.isin(pairs.b, pairs.b[np.bincount(pairs.a)[pairs.a] > 1])
    ranks = pairs.a - pairs.b * detections
    return np.asarray(has_rival | (ranks == np.minimum.accumulate(ranks)))


class _Queues(NamedTuple):
    """Some detections in a group for each frame and class, each group by descending score."""

    members: Indices
    starts: Indices
    lengths: Indices
    groups: Indices
    turns: Indices
    """For every detection among them: its group, and its place in that."""

    @classmethod
    def of(cls, detections: Indices, candidates: Candidates) -> Self:
        codes = candidates.found.codes[candidates.ranking[detections]]
        starts = run_starts(codes[order := argsort_codes(codes)])
        members, lengths = detections[order], np.diff(starts)
        groups, turns = np.empty((2, len(candidates.ranking)), np.int64)
        groups[members] = np.repeat(np.arange(len(lengths)), lengths)
        turns[members] = places_in_runs(starts)
        return cls(members, starts, lengths, groups, turns)

    def at(self, groups: Indices, turn: int) -> Indices:
        return self.members[self.starts[groups] + turn]


# JOINED from evaluation.scorers.kitti: The KITTI object benchmark: which boxes count at each
# difficulty, and its table of figures.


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
