"""One engine for every protocol."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from os import PathLike

import numpy as np
from numpy.typing import NDArray

from obbtool import progress
from obbtool.backends import Backend, get_backend
from obbtool.boxes import Flags, Indices
from obbtool.detections import Detections, check_is_table
from obbtool.errors import ObbError, counted, listed, one_of, warn
from obbtool.evaluation.curves import AVERAGES, Curve
from obbtool.evaluation.join import join
from obbtool.evaluation.matching import MATCHERS, UNMATCHED
from obbtool.evaluation.protocols import PROTOCOLS, Protocol
from obbtool.evaluation.result import ClassResult, Evaluation, mean
from obbtool.formats.classes import ClassList, class_names, name_classes, numbered_as_in
from obbtool.formats.reading import Source, read
from obbtool.ops.ordering import by_code, by_falling, split_by_code
from obbtool.ops.pairs import pairs_within, select
from obbtool.ops.thresholds import above, as_threshold, at_least


class Verdict(IntEnum):
    FALSE_ALARM = 0
    HIT = 1
    IGNORED = 2


Verdicts = NDArray[np.int8]
"""A row for each threshold, and a column for each detection by falling score."""


def evaluate(
    truth: Detections | Source,
    detections: Detections | Source,
    *,
    protocol: str = "dota",
    iou: float | Iterable[float] | None = None,
    ap: str | None = None,
    mean_over: str = "labelled",
    classes: ClassList | None = None,
    unlabelled: str = "error",
    allow_empty: bool = False,
    backend: str | Backend | None = None,
) -> Evaluation:
    """Score detections against ground truth. Each side is a `Detections` or a path to read.

    The keywords are the options of `obbtool eval`; `iou` and `ap` default to the protocol's own.

    >>> truth = Detections.from_arrays([[0, 0, 4, 2], [9, 9, 12, 12]], labels="ship")
    >>> found = Detections.from_arrays([[0, 0, 4, 2]], scores=[0.9], labels="ship")
    >>> result = evaluate(truth, found, ap="area")
    >>> result.map, result.classes["ship"].tp
    (0.5, 1)
    """
    rules = PROTOCOLS[one_of("protocol", protocol, PROTOCOLS)]
    rules = replace(rules, ap=ap or rules.ap, mean_over=mean_over, unlabelled=unlabelled)
    if iou is not None:
        given = iou if isinstance(iou, Iterable) and not isinstance(iou, str) else [iou]
        thresholds = dict.fromkeys(as_threshold(value, "iou") for value in given)
        rules = replace(rules, thresholds=tuple(thresholds))
    engine = get_backend(backend)

    names = () if classes is None else class_names(classes)
    truth, detections = _table(truth), _table(detections)
    truth = name_classes(truth, names) if names else truth
    detections = numbered_as_in(truth, detections, names)
    _check_sides(truth, detections, allow_empty)
    images = len(truth.images.table)
    scored = detections.scores is not None or not len(detections)
    truth, detections = join(truth, detections, names, rules.unlabelled)

    with progress.stage(f"Matching {counted(len(detections), 'detection')}"):
        ranking = by_falling(detections.required_scores()) if scored else np.arange(len(detections))
        ignored = truth.difficult & rules.ignores_difficult
        verdicts = _judge(truth, ignored, detections, ranking, rules, engine)
        table = [str(name) for name in truth.labels.table]
        objects = np.bincount(truth.labels.codes[~ignored], minlength=len(table)).tolist()
        columns = split_by_code(detections.labels.codes[ranking], len(table))
        results = {
            name: _class_result(verdicts[:, own], count, rules, scored)
            for name, count, own in zip(table, objects, columns, strict=True)
        }
    return _summary(results, names or table, rules, images, scored)


def _table(side: Detections | Source) -> Detections:
    table = read(side) if isinstance(side, str | PathLike) else side
    check_is_table(table)
    return table


def _check_sides(truth: Detections, detections: Detections, allow_empty: bool) -> None:
    if not len(detections) and not allow_empty:
        raise ObbError(
            "there are no detections, which is what a failed earlier stage sends. If the detector "
            "really found nothing, pass --allow-empty."
        )
    if not len(truth) and not allow_empty:
        raise ObbError("the ground truth has no objects. Check its path, or pass --allow-empty.")
    if len(detections) and detections.scores is None:
        if truth.scores is not None and len(truth):
            raise ObbError(
                f"{detections.origins.locate(0)}: the detections have no scores, but the ground "
                "truth has. Give the ground truth first, then the detections."
            )
        warn(
            f"{detections.origins.locate(0)}: the detections have no scores, so there is no AP. "
            "They were matched in input order."
        )


def _judge(
    truth: Detections,
    ignored: Flags,
    detections: Detections,
    ranking: Indices,
    rules: Protocol,
    backend: Backend,
) -> Verdicts:
    """Overlaps are computed once, and serve every threshold."""

    def groups(side: Detections) -> Indices:
        return side.labels.within(side.images.codes)

    passing = at_least if rules.equality_passes else above
    precision = np.result_type(truth.boxes, detections.boxes)
    cutoffs = [passing(threshold, precision) for threshold in rules.thresholds]
    sides = detections.boxes, groups(detections), truth.boxes, groups(truth)
    pairs = pairs_within(*sides, "iou", min(cutoffs), backend)
    rank = np.empty_like(ranking)
    rank[ranking] = np.arange(len(ranking))
    pairs = pairs._replace(a=rank[pairs.a])
    pairs = select(pairs, by_code(pairs.a))

    verdicts = np.full((len(cutoffs), len(ranking)), Verdict.FALSE_ALARM, np.int8)
    for row, cutoff in zip(verdicts, cutoffs, strict=True):
        objects = MATCHERS[rules.matching](select(pairs, pairs.iou > cutoff), len(row), ignored)
        matched = objects != UNMATCHED
        row[matched] = np.where(ignored[objects[matched]], Verdict.IGNORED, Verdict.HIT)
    return verdicts


def _class_result(verdicts: Verdicts, truths: int, rules: Protocol, scored: bool) -> ClassResult:
    def average(row: Verdicts) -> float | None:
        if not (scored and truths):
            return None
        return AVERAGES[rules.ap](Curve.of(row[row != Verdict.IGNORED] == Verdict.HIT, truths))

    return ClassResult(
        truths=truths,
        detections=verdicts.shape[1],
        tp=int(np.count_nonzero(verdicts[0] == Verdict.HIT)),
        fp=int(np.count_nonzero(verdicts[0] == Verdict.FALSE_ALARM)),
        ap_by_iou=dict(zip(rules.thresholds, map(average, verdicts), strict=True)),
    )


def _summary(
    results: Mapping[str, ClassResult],
    listed_classes: Sequence[str],
    rules: Protocol,
    images: int,
    scored: bool,
) -> Evaluation:
    # As in the DOTA devkit, a listed class without ground truth scores 0.
    zeros = dict.fromkeys(rules.thresholds, 0.0 if scored else None)
    averaged = {
        "labelled": {name: result for name, result in results.items() if result.truths},
        "listed": {
            name: results[name] if results[name].truths else replace(results[name], ap_by_iou=zeros)
            for name in listed_classes
        },
    }
    chosen = averaged[rules.mean_over]
    left_out = [n for n, r in results.items() if n not in chosen and (r.detections or r.truths)]
    if left_out and scored:
        why = "without ground truth" if rules.mean_over == "labelled" else "not in --classes"
        warn(
            f"the mean leaves out {counted(len(left_out), 'class')} {why}: {listed(left_out, 20)}."
        )
    return Evaluation(
        protocol=rules,
        classes={**results, **chosen},
        images=images,
        means={
            rule: {t: mean(r.ap_by_iou[t] for r in members.values()) for t in rules.thresholds}
            for rule, members in averaged.items()
        },
        truths=sum(result.truths for result in results.values()),
        detections=sum(result.detections for result in results.values()),
        tp=sum(result.tp for result in results.values()),
        fp=sum(result.fp for result in results.values()),
    )
