"""Compute metrics from matches, and warn about anything that the metrics leave out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from obbtool.core.arrays import Flags
from obbtool.core.errors import counted, listed, option, warn
from obbtool.evaluation.curves import hits_by_class
from obbtool.evaluation.matching import Verdict
from obbtool.evaluation.metrics import ClassResult, Metrics, mean
from obbtool.evaluation.protocol import Protocol
from obbtool.evaluation.state import CREDITS, EvaluationState


def metrics_of(state: EvaluationState) -> Metrics:
    """The counts and the AP of each class, and their means."""
    protocol = state.protocol
    for rule, count in zip(protocol.ignore, state.left_out, strict=True):
        if count:
            warn(f"{protocol.name} {rule.warning(count)}")
    is_attempted = state.is_attempted(state.tally) | (protocol.mean_over == "listed")
    codes = {name: code for code, name in enumerate(state.classes)}
    each = _class_results(state, is_attempted)
    results = {name: each[codes[name]] for name in protocol.classes or state.classes}
    if absent := [n for n, own in results.items() if own.truths and not is_attempted[codes[n]]]:
        warn(
            f"the mean leaves out {listed(absent)}, since {protocol.name} scores only the classes "
            f"that have detections. {option('mean_over', 'listed')} counts those as 0."
        )
    metrics = _summary(results, state.listed_or_all, protocol, state.images, state.scored)
    table = protocol.table
    return replace(metrics, tables={table.key: table.figures(state)}) if table else metrics


def _class_results(state: EvaluationState, is_attempted: Flags) -> list[ClassResult]:
    labels, thresholds, count = state.labels, state.protocol.thresholds, len(state.classes)
    hits, credits = hits_by_class(state.verdicts, labels, count), state.tally.columns.get(CREDITS)
    given = (
        np.bincount(3 * labels + state.verdicts[0], minlength=3 * count).reshape(count, 3).tolist()
    )
    mean_hits, aps = hits.mean(axis=0).tolist(), state.aps.T.tolist() if state.scored else None

    def result(code: int, truths: int) -> ClassResult:
        counts = truths and is_attempted[code]
        return ClassResult(
            truths=truths,
            detections=sum(given[code]),
            tp=given[code][Verdict.TRUE_POSITIVE],
            fp=given[code][Verdict.FALSE_POSITIVE],
            credits=None if credits is None else _added(credits[:, state.by_class[code]].T),
            ap_by_iou=dict(zip(thresholds, aps[code], strict=True))
            if aps and counts
            else dict.fromkeys(thresholds),
            average_recall=mean_hits[code] / truths if counts else None,
        )

    return [result(*own) for own in enumerate(state.objects.tolist())]


def _added(credits: ArrayLike) -> tuple[float, float]:
    precision, recall = np.reshape(credits, (-1, 2)).sum(axis=0).tolist()
    return precision, recall


def _summary(
    results: Mapping[str, ClassResult],
    listed_classes: Sequence[str],
    protocol: Protocol,
    images: int,
    scored: bool,
) -> Metrics:
    # As in the DOTA devkit, a listed class without ground truth scores 0.
    zeros = dict.fromkeys(protocol.thresholds, 0.0 if scored else None)
    averaged = {
        "labelled": {name: result for name, result in results.items() if result.truths},
        "listed": {
            name: results[name] if results[name].truths else replace(results[name], ap_by_iou=zeros)
            for name in listed_classes
        },
    }
    chosen = averaged[protocol.mean_over]
    left_out = [n for n, r in results.items() if n not in chosen and (r.detections or r.truths)]
    if left_out and scored:
        why = (
            "without ground truth"
            if protocol.mean_over == "labelled"
            else f"not in {option('classes')}"
        )
        warn(
            f"the mean leaves out {counted(len(left_out), 'class')} {why}: {listed(left_out, 20)}."
        )
    return Metrics(
        protocol=protocol,
        classes={**results, **chosen},
        images=images,
        means={
            rule: {t: mean(r.ap_by_iou[t] for r in members.values()) for t in protocol.thresholds}
            for rule, members in averaged.items()
        },
        truths=sum(result.truths for result in results.values()),
        detections=sum(result.detections for result in results.values()),
        tp=sum(result.tp for result in results.values()),
        fp=sum(result.fp for result in results.values()),
        credits=_added([r.credits or (0, 0) for r in results.values()])
        if protocol.credit
        else None,
    )
