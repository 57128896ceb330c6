"""Evaluation protocols. Each is a value, made of the stages that one engine runs in turn."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from obbtool.arguments import as_limit, as_threshold
from obbtool.arrays import Flags, Floats
from obbtool.detections import Detections
from obbtool.errors import ObbError, one_of
from obbtool.evaluation.candidates import Similarity
from obbtool.evaluation.curves import AVERAGES, Average
from obbtool.evaluation.ignoring import Difficult, DontCare, IgnoreRule, MaxDetections, ThinObjects
from obbtool.evaluation.matching import BEST_FREE, BEST_TRUTH, FIRST_FREE, Matcher
from obbtool.joining.tables import UNLABELLED
from obbtool.ops.overlap.measures import IOU, PROBIOU
from obbtool.ops.thresholds import above, at_least
from obbtool.values import Value

TEN_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
MEANS = ("labelled", "listed")


class PairFilter(NamedTuple):
    """A test that a match must also pass, such as having the right text.

    A match that fails is a false positive, and still uses up its object.
    """

    description: str
    accepts: Callable[[Detections, Detections], Flags]
    """From the matched detections and their objects, row by row."""


class Protocol(Value, frozen=True, kw_only=True):
    """Every rule that a figure depends on."""

    name: str
    ignore: tuple[IgnoreRule, ...] = ()
    similarity: Similarity = Similarity()
    thresholds: tuple[float, ...]
    class_thresholds: Mapping[str, tuple[float, ...]] = {}
    """Some classes' own thresholds, one in place of each of `thresholds`."""
    equality_passes: bool
    matcher: Matcher
    pair_filter: PairFilter | None = None
    average: Average
    figure: str = "map"
    """The one to quote: "map", or "f1" where results seldom have scores, as in scene text."""
    mean_over: str = "labelled"
    unlabelled: str = "error"

    @property
    def expects_scores(self) -> bool:
        return self.figure == "map"

    def at_thresholds(self, thresholds: tuple[float, ...]) -> "Protocol":
        return self.replace(thresholds=thresholds, class_thresholds={})

    def with_max_dets(self, count: int | None) -> "Protocol":
        """None keeps the protocol's own cap, and -1 lifts it."""
        if count is None:
            return self
        others = [rule for rule in self.ignore if not isinstance(rule, MaxDetections)]
        return self.replace(ignore=(*others, MaxDetections(count)) if count >= 0 else tuple(others))

    def cutoffs(self, classes: Sequence[str], precision: DTypeLike) -> Floats:
        """[thresholds, classes]: what an overlap must be strictly above."""

        def column(thresholds: tuple[float, ...]) -> list[float]:
            return [(at_least if self.equality_passes else above)(t, precision) for t in thresholds]

        cutoffs = np.tile(np.array(column(self.thresholds), precision)[:, None], len(classes) or 1)
        for code, name in enumerate(classes):
            if name in self.class_thresholds:
                cutoffs[:, code] = column(self.class_thresholds[name])
        return cutoffs

    def to_dict(self) -> dict[str, Any]:
        settings = {
            "name": self.name,
            "iou": list(self.thresholds),
            "equality_passes": self.equality_passes,
            "matching": self.matcher.name,
            "ignores_difficult": False,
            "ap": self.average.name,
            "overlap": self.similarity.measure.name,
            "rectangles": self.similarity.rectangles,
            "dont_care": False,
            "least_side": 0,
            "max_dets": -1,
            "mean_over": self.mean_over,
            "unlabelled": self.unlabelled,
        }
        for rule in self.ignore:
            settings |= rule.settings()
        if self.class_thresholds:
            settings["class_iou"] = {name: list(own) for name, own in self.class_thresholds.items()}
        if self.pair_filter:
            settings["pair_filter"] = self.pair_filter.description
        return settings

    def description(self) -> str:
        """All the rules in one line, which every report carries."""

        def spelt(thresholds: tuple[float, ...]) -> str:
            if thresholds == TEN_THRESHOLDS:
                return "0.5 to 0.95 in steps of 0.05"
            return ", ".join(f"{threshold:g}" for threshold in thresholds)

        passes = ">=" if self.equality_passes else ">"
        parts = [f"{self.similarity.measure.title} {passes} {spelt(self.thresholds)}"]
        parts += [f"{spelt(own)} for {name}" for name, own in self.class_thresholds.items()]
        if self.similarity.rectangles:
            parts.append("on minimum-area rectangles")
        parts.append(f"{self.matcher.name} matching")
        if self.pair_filter:
            parts.append(self.pair_filter.description)
        parts.append(self.average.description)
        if not self.to_dict()["ignores_difficult"]:
            parts.append("difficult objects counted")
        parts += [rule.description() for rule in self.ignore]
        if self.unlabelled != "error":
            parts.append(
                f"unlabelled images {'skipped' if self.unlabelled == 'skip' else 'as background'}"
            )
        return f"Protocol {self.name}: {'; '.join(parts)}"


DOTA = Protocol(
    name="dota",
    ignore=(Difficult(),),
    thresholds=(0.5,),
    equality_passes=False,
    matcher=BEST_TRUTH,
    average=AVERAGES["11point"],
)
MMROTATE = Protocol(
    name="mmrotate",
    ignore=(ThinObjects(pixels=2),),
    similarity=Similarity(IOU, rectangles="float32"),
    thresholds=(0.5,),
    equality_passes=True,
    matcher=BEST_TRUTH,
    average=AVERAGES["11point"],
)
COCO = Protocol(
    name="coco",
    ignore=(Difficult(), MaxDetections(100)),
    thresholds=TEN_THRESHOLDS,
    equality_passes=True,
    matcher=BEST_FREE,
    average=AVERAGES["101point"],
)
ULTRALYTICS = Protocol(
    name="ultralytics",
    similarity=Similarity(PROBIOU, rectangles="float64"),
    thresholds=TEN_THRESHOLDS,
    equality_passes=True,
    matcher=BEST_FREE,
    average=AVERAGES["trapezoid"],
)
ICDAR15 = Protocol(
    name="icdar15",
    ignore=(DontCare(),),
    thresholds=(0.5,),
    equality_passes=False,
    matcher=FIRST_FREE,
    average=AVERAGES["raw"],
    figure="f1",
)
PROTOCOLS = {protocol.name: protocol for protocol in (DOTA, MMROTATE, COCO, ULTRALYTICS, ICDAR15)}


def protocol_named(
    name: str,
    iou: float | Iterable[float] | None,
    ap: str | None,
    max_dets: int | None,
    mean_over: str,
    unlabelled: str,
) -> Protocol:
    """A protocol, with whichever of its rules the user has changed."""
    protocol = PROTOCOLS[one_of("protocol", name, PROTOCOLS)]
    protocol = protocol.replace(
        average=AVERAGES[one_of("AP rule", ap, AVERAGES)] if ap else protocol.average,
        mean_over=one_of("mean", mean_over, MEANS),
        unlabelled=one_of("rule for unlabelled images", unlabelled, UNLABELLED),
    ).with_max_dets(None if max_dets is None else as_limit(max_dets, "max_dets"))
    if iou is None:
        return protocol
    given = iou if isinstance(iou, Iterable) and not isinstance(iou, str) else [iou]
    thresholds = tuple(dict.fromkeys(as_threshold(value, "iou") for value in given))
    if not thresholds or min(thresholds) < 0:
        raise ObbError(f"the IoU thresholds are {list(thresholds)}. Give one or more from 0 to 1.")
    return protocol.at_thresholds(thresholds)
