"""The metrics of an evaluation: counts, precision, recall and AP, by class and overall."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from math import fsum
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from obbtool.core.errors import option, plural, quote_list, warn
from obbtool.evaluation.matching import Verdict
from obbtool.evaluation.protocol import Protocol
from obbtool.evaluation.state import CREDITS, EvaluationState

SCHEMA_VERSION = 1
MIN_GAIN = 0.25
"""A convention error is reported only if undoing it raises the true positives by this fraction."""


class Suspicion(TypedDict):
    """A convention error, such as a wrong angle direction, that would explain a low score."""

    cause: str
    hits_before: int
    hits_after: int
    """The true positives on a sample, before and after undoing the error."""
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
    """What the true positives add to precision and to recall, if each counts less than 1."""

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
    """The metrics of one class."""

    ap_by_iou: Mapping[float, float | None]
    """None without scores, or for a class without ground truth that the mean leaves out."""
    average_recall: float | None
    """The mean over the thresholds; None without ground truth."""
    is_scored: bool = True
    """False if the protocol leaves the class out. It then adds nothing to the totals."""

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
    """The metrics of all classes together, named as in the metrics JSON."""

    protocol: Protocol
    classes: Mapping[str, ClassResult]
    images: int
    has_scores: bool
    means: Mapping[str, Mapping[float, float | None]]
    """For each value of `mean_over`, the mAP at each threshold."""
    tables: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """The benchmark's standard table, under its key in the metrics JSON."""
    suspicions: list[Suspicion] = field(default_factory=list)
    """The most likely first."""

    @property
    def map_by_iou(self) -> Mapping[float, float | None]:
        return self.means[self.protocol.mean_over]

    @property
    def map(self) -> float | None:
        """The mean AP over classes and thresholds; None without scores or without ground truth."""
        return mean(self.map_by_iou.values())

    @property
    def figure_name(self) -> str:
        """The name of the main metric: the mAP's, or F1 for scene text and without scores."""
        return self.protocol.map_name if self.has_scores and self.protocol.expects_scores else "F1"

    @property
    def scored_classes(self) -> dict[str, ClassResult]:
        return {name: result for name, result in self.classes.items() if result.is_scored}

    @property
    def average_recall(self) -> float | None:
        """The mean over the thresholds, and over the classes that have ground truth."""
        return mean(result.average_recall for result in self.classes.values())

    def to_dict(self) -> dict[str, Any]:
        """The metrics JSON, as `obbtool eval --json` prints it."""
        return {
            "schema_version": SCHEMA_VERSION,
            "protocol": self.protocol.to_dict(),
            "figure_name": self.figure_name,
            "map": self.map,
            "map_by_iou": _text_keys(self.map_by_iou),
            "average_recall": self.average_recall,
            **super().to_dict(),
            "images": self.images,
            **deepcopy(dict(self.tables)),
            "suspicions": [dict(suspicion) for suspicion in self.suspicions],
            "classes": {name: result.to_dict() for name, result in self.classes.items()},
        }


def metrics_of(state: EvaluationState) -> Metrics:
    """Compute the metrics of each class and their means, and warn of what they leave out."""
    protocol = state.protocol
    for rule, count in zip(protocol.ignore, state.left_out, strict=True):
        if count:
            warn(f"{protocol.name} {rule.warning(count)}")

    by_name = dict(zip(state.classes, _class_results(state), strict=True))
    results = {name: by_name[name] for name in protocol.classes or state.classes}
    if absent := [name for name, r in results.items() if r.truths and not r.is_scored]:
        warn(
            f"the mAP leaves out {quote_list(absent)}, because the {protocol.name} protocol "
            "scores only the classes that have 3D detections. Pass "
            f"{option('mean_over', 'listed')} to count a class without detections as AP 0."
        )

    # As in the DOTA devkit, a listed class without ground truth scores 0.
    zeros = dict.fromkeys(protocol.thresholds, 0.0 if state.scored else None)
    members = {
        "labelled": {name: result for name, result in results.items() if result.truths},
        "listed": {
            name: results[name] if results[name].truths else replace(results[name], ap_by_iou=zeros)
            for name in state.classes_to_average
        },
    }
    averaged = members[protocol.mean_over]
    left_out = [n for n, r in results.items() if n not in averaged and (r.detections or r.truths)]
    if left_out and state.scored:
        is_labelled = protocol.mean_over == "labelled"
        why = "without ground truth" if is_labelled else f"not in {option('classes')}"
        classes = plural(len(left_out), "class")
        warn(f"the mAP leaves out {classes} {why}: {quote_list(left_out, 20)}.")

    scored = [result for result in results.values() if result.is_scored]
    credits = [result.credits or (0, 0) for result in scored]
    return Metrics(
        protocol=protocol,
        classes={**results, **averaged},
        images=state.images,
        has_scores=state.scored,
        means={
            rule: {t: mean(r.ap_by_iou[t] for r in group.values()) for t in protocol.thresholds}
            for rule, group in members.items()
        },
        truths=sum(result.truths for result in scored),
        detections=sum(result.detections for result in scored),
        tp=sum(result.tp for result in scored),
        fp=sum(result.fp for result in scored),
        credits=_sum_credits(credits) if protocol.credit else None,
        tables={protocol.table.key: protocol.table.compute(state)} if protocol.table else {},
    )


def _class_results(state: EvaluationState) -> list[ClassResult]:
    labels, thresholds, classes = state.labels, state.protocol.thresholds, len(state.classes)
    cells = np.bincount(3 * labels + state.tally.verdicts.at(0), minlength=3 * classes)
    verdict_counts = cells.reshape(classes, 3).tolist()
    mean_tp = state.true_positives.mean(axis=0).tolist()
    aps = state.aps.T.tolist() if state.scored else None
    credits = state.tally.columns.get(CREDITS)

    def class_result(code: int, truths: int) -> ClassResult:
        has_recall = truths and state.is_scored[code]
        class_aps = aps[code] if aps and has_recall else [None] * len(thresholds)
        return ClassResult(
            truths=truths,
            detections=sum(verdict_counts[code]),
            tp=verdict_counts[code][Verdict.TRUE_POSITIVE],
            fp=verdict_counts[code][Verdict.FALSE_POSITIVE],
            credits=None if credits is None else _sum_credits(credits[:, state.by_class[code]].T),
            ap_by_iou=dict(zip(thresholds, class_aps, strict=True)),
            average_recall=mean_tp[code] / truths if has_recall else None,
            is_scored=bool(state.is_scored[code]),
        )

    return [class_result(code, truths) for code, truths in enumerate(state.tally.objects.tolist())]


def _sum_credits(credits: ArrayLike) -> tuple[float, float]:
    precision, recall = np.reshape(credits, (-1, 2)).sum(axis=0).tolist()
    return precision, recall


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are not None. None if there are no such values."""
    known = [value for value in values if value is not None]
    return fsum(known) / len(known) if known else None


def _text_keys(by_iou: Mapping[float, float | None]) -> dict[str, float | None]:
    return {f"{threshold:.10g}": value for threshold, value in by_iou.items()}
