"""Compute metrics from matches, and warn about anything that the metrics leave out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from obbtool.errors import counted, listed, option, warn
from obbtool.evaluation.metrics import ClassResult, Metrics, mean
from obbtool.evaluation.protocols import Protocol
from obbtool.evaluation.state import EvaluationState, Verdict, Verdicts


def metrics_of(state: EvaluationState) -> Metrics:
    """The counts and the AP of each class, and their means."""
    protocol = state.protocol
    for rule, count in zip(protocol.ignore, state.left_out, strict=True):
        if count:
            warn(f"{protocol.name} {rule.warning(count)}")
    parts = zip(state.classes, state.by_class, state.objects.tolist(), strict=True)
    results = {name: _class_result(state, state.verdicts[:, own], n) for name, own, n in parts}
    return _summary(results, state.listed_or_all, protocol, state.images, state.scored)


def _class_result(state: EvaluationState, verdicts: Verdicts, truths: int) -> ClassResult:
    protocol, has_ap = state.protocol, state.scored and truths
    found = np.count_nonzero(verdicts == Verdict.TRUE_POSITIVE, axis=1)
    averages = (state.ap(row, truths) if has_ap else None for row in verdicts)
    return ClassResult(
        truths=truths,
        detections=verdicts.shape[1],
        tp=int(found[0]),
        fp=int(np.count_nonzero(verdicts[0] == Verdict.FALSE_POSITIVE)),
        ap_by_iou=dict(zip(protocol.thresholds, averages, strict=True)),
        average_recall=float(found.mean() / truths) if truths else None,
    )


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
    )
