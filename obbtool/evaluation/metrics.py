"""The figures of one evaluation."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from math import fsum
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from obbtool.core.arrays import Flags
from obbtool.core.errors import counted, listed, option, warn
from obbtool.evaluation.curves import hits_by_class
from obbtool.evaluation.matching import Verdict
from obbtool.evaluation.protocol import Protocol
from obbtool.evaluation.state import CREDITS, EvaluationState

# JOINED from evaluation.metrics: The figures of one evaluation.


SCHEMA_VERSION = 1
LEAST_GAIN = 0.25
"""By how much undoing a slip must raise the hits, for it to be suspected."""


class Suspicion(TypedDict):
    """A mistaken convention that would explain a low score."""

    cause: str
    hits_before: int
    hits_after: int
    """On a sample, as it is and with the slip undone."""
    message: str


@dataclass(frozen=True, kw_only=True)
class Counts:
    """Counts at the first threshold, over all detections whatever their score."""

    truths: int
    """The number of ground-truth objects, without the ignored ones."""
    detections: int
    tp: int
    fp: int
    """`tp + fp` is `detections` minus those that matched ignored objects."""
    credits: tuple[float, float] | None = None
    """What the true positives add to precision and to recall, if they do not count whole."""

    @property
    def precision(self) -> float:
        return (self.credits[0] if self.credits else self.tp) / (self.tp + self.fp or 1)

    @property
    def recall(self) -> float:
        return (self.credits[1] if self.credits else self.tp) / (self.truths or 1)

    @property
    def f1(self) -> float:
        if self.credits:
            return 2 * self.precision * self.recall / (self.precision + self.recall or 1)
        return 2 * self.tp / (self.tp + self.fp + self.truths or 1)

    def to_dict(self) -> dict[str, Any]:
        keys = "precision", "recall", "f1", "truths", "detections", "tp", "fp"
        return {key: getattr(self, key) for key in keys}


@dataclass(frozen=True, kw_only=True)
class ClassResult(Counts):
    ap_by_iou: Mapping[float, float | None]
    """None without scores, or for a class without ground truth that the mean leaves out."""
    average_recall: float | None
    """The mean over the thresholds; None without ground truth."""

    @property
    def ap(self) -> float | None:
        """The mean over the thresholds."""
        return mean(self.ap_by_iou.values())

    def to_dict(self) -> dict[str, Any]:
        return {
            "ap": self.ap,
            "ap_by_iou": _text_keys(self.ap_by_iou),
            "average_recall": self.average_recall,
            **super().to_dict(),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class Metrics(Counts):
    """The figures of all classes together, named as in the metrics JSON."""

    protocol: Protocol
    classes: Mapping[str, ClassResult]
    images: int
    means: Mapping[str, Mapping[float, float | None]]
    """The mAP at each threshold, under each rule for which classes count."""
    tables: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """The benchmark's own figures, under their key in the metrics JSON."""
    suspicions: list[Suspicion] = field(default_factory=list)
    """The likeliest first."""

    @property
    def map_by_iou(self) -> Mapping[float, float | None]:
        return self.means[self.protocol.mean_over]

    @property
    def map(self) -> float | None:
        """The mean AP over classes and thresholds; None without scores or without ground truth."""
        return mean(self.map_by_iou.values())

    @property
    def average_recall(self) -> float | None:
        """The mean over the thresholds, and the classes that have ground truth."""
        return mean(result.average_recall for result in self.classes.values())

    def to_dict(self) -> dict[str, Any]:
        """The metrics JSON, as `obbtool eval --json` prints it."""
        return {
            "schema_version": SCHEMA_VERSION,
            "protocol": self.protocol.to_dict(),
            "map": self.map,
            "map_by_iou": _text_keys(self.map_by_iou),
            "average_recall": self.average_recall,
            **super().to_dict(),
            "images": self.images,
            **deepcopy(dict(self.tables)),
            "suspicions": [dict(suspicion) for suspicion in self.suspicions],
            "classes": {name: result.to_dict() for name, result in self.classes.items()},
        }


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that exist, if any do."""
    known = [value for value in values if value is not None]
    return fsum(known) / len(known) if known else None


def _text_keys(by_iou: Mapping[float, float | None]) -> dict[str, float | None]:
    return {f"{threshold:.10g}": value for threshold, value in by_iou.items()}


# JOINED from evaluation.summary: Compute metrics from matches, and warn about anything that the
# metrics leave out.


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
