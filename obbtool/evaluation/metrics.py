"""The figures of one evaluation."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from math import fsum
from typing import Any, TypedDict

from obbtool.evaluation.protocol import Protocol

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
