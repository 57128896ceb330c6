"""What an evaluation protocol is: a value, made of the stages that one engine runs in turn."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.coordinates import PixelRule
from obbtool.core.detections import Detections
from obbtool.core.errors import counted, option
from obbtool.core.values import Value
from obbtool.evaluation.candidates import Candidates, Similarity
from obbtool.evaluation.curves import Average
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import Judge, Matcher
from obbtool.ops.measures import above, at_least
from obbtool.ops.ordering import argsort_codes, places_in_runs, run_starts

# JOINED from evaluation.ignoring: The rules for which objects and detections do not count.


PLACES = "places"
"""The column that says how many detections of the same image and class score higher."""


class IgnoreRule(Value, frozen=True):
    def apply(self, candidates: Candidates) -> int:
        """Flag what this rule leaves out, and return how many the user should hear of."""
        raise NotImplementedError

    def pixel_rules(self) -> tuple[PixelRule, ...]:
        """Any part of it that holds a length."""
        return ()

    def settings(self) -> dict[str, Any]:
        """The rule as keys of `protocol` in the metrics JSON."""
        raise NotImplementedError

    def description(self) -> str:
        raise NotImplementedError

    def warning(self, count: int) -> str:
        """What the protocol does to that many, as the rest of a sentence that it begins."""
        return f"leaves out {count:,}: {self.description()}."


class Difficult(IgnoreRule, frozen=True):
    """A difficult object need not be found, and finding it earns nothing."""

    def apply(self, candidates: Candidates) -> int:
        candidates.ignored_objects |= candidates.inputs.truth.difficult
        return 0

    def settings(self) -> dict[str, Any]:
        return {"ignores_difficult": True}

    def description(self) -> str:
        return "difficult objects ignored"


class ThinObjects(IgnoreRule, frozen=True):
    """An object with a side under this many pixels is dropped, as if it had no label."""

    pixels: float

    def apply(self, candidates: Candidates) -> int:
        if self.pixel_rules()[0].is_skipped_on(candidates.inputs.truth):
            return 0
        is_thin = candidates.objects.boxes.rectangles()[:, 2:4].min(axis=1) < self.pixels
        candidates.ignored_objects |= is_thin
        candidates.removed_objects |= is_thin
        return int(is_thin.sum())

    def pixel_rules(self) -> tuple[PixelRule, ...]:
        return (PixelRule(f"dropping objects under {self.pixels:g} pixels a side"),)

    def settings(self) -> dict[str, Any]:
        return {"least_side": self.pixels}

    def description(self) -> str:
        return f"objects under {self.pixels:g} pixels dropped"

    def warning(self, count: int) -> str:
        return f"drops {counted(count, 'object')} under {self.pixels:g} pixels a side."


class MaxDetections(IgnoreRule, frozen=True):
    """Only the highest-scoring detections of each image and class count. -1 is no limit."""

    count: int

    def apply(self, candidates: Candidates) -> int:
        groups, count = candidates.found.codes[candidates.ranking], len(candidates.ranking)
        order, places = argsort_codes(groups), np.empty(count, np.int32)
        places[order] = places_in_runs(run_starts(groups[order]))
        candidates.columns[PLACES], is_beyond = (
            places,
            places >= (count if self.count < 0 else self.count),
        )
        candidates.capped_detections |= is_beyond
        candidates.ignored_detections |= is_beyond
        return int(is_beyond.sum())

    def settings(self) -> dict[str, Any]:
        return {"max_dets": self.count}

    def description(self) -> str:
        return f"{self.count:,} detections per image and class" if self.count >= 0 else ""

    def warning(self, count: int) -> str:
        return (
            f"scores only the best {self.count:,} of each image and class, which drops "
            f"{counted(count, 'detection')}. {option('max_dets', -1)} lifts that."
        )


# JOINED from evaluation.protocol: What an evaluation protocol is: a value, made of the stages that
# one engine runs in turn.


TEN_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))


class PairFilter(NamedTuple):
    """A test that a match must also pass, such as having the right text.

    A match that fails is a false positive, and still uses up its object.
    """

    description: str
    accepts: Callable[[Detections, Detections], Flags]
    """From the matched detections and their objects, row by row."""


class Credit(NamedTuple):
    """What each true positive adds to precision and to recall, if that is not 1."""

    description: str
    of: Callable[[Candidates, Indices, Indices], Floats]
    """From the detections and their objects, a row for precision and a row for recall."""


class Table(NamedTuple):
    """A benchmark's own figures. Each subset and variant is scored as a part of the state."""

    key: str
    """In the metrics JSON."""
    figures: Callable[[Any], dict[str, Any]]
    """From the `EvaluationState`."""
    subsets: Mapping[str, IgnoreRule] = {}
    """The protocol with one more rule, which can share its overlaps and most of its matches."""
    variants: "Callable[[Protocol], Mapping[str, Protocol]] | None" = None


class Protocol(Value, frozen=True, kw_only=True):
    """Every rule that a figure depends on."""

    name: str
    pairs_by_number: bool = False
    """Whether images are paired by the number in their names, if nothing else joins them."""
    needs_result_files: bool = False
    """Whether an image that the detections do not list is left out, rather than all missed."""
    classes: tuple[str, ...] = ()
    """The only ones that it scores, if it has any. One without a detection is left out."""
    prepare: Callable[[Inputs], Inputs] | None = None
    """Checks the joined tables, and takes from them what the later stages need."""
    ignore: tuple[IgnoreRule, ...] = ()
    similarity: Similarity = Similarity()
    thresholds: tuple[float, ...]
    class_thresholds: Mapping[str, tuple[float, ...]] = {}
    """Some classes' own thresholds, one in place of each of `thresholds`."""
    equality_passes: bool
    matcher: Matcher | Judge
    pair_filter: PairFilter | None = None
    credit: Credit | None = None
    average: Average
    averages: Mapping[str, Average] | None = None
    """The only rules that can stand in for that, if not all can."""
    table: Table | None = None
    caveat: str = ""
    """Where the details of a report cannot follow it exactly."""
    figure: str = "map"
    """The one to quote: "map", or "f1" where results seldom have scores, as in scene text."""
    mean_over: str = "labelled"
    unlabelled: str = "error"

    @property
    def expects_scores(self) -> bool:
        return self.figure == "map"

    def at_thresholds(self, thresholds: tuple[float, ...]) -> "Protocol":
        return self.replace(thresholds=thresholds, class_thresholds={})

    def prepared(self, inputs: Inputs) -> Inputs:
        return self.prepare(inputs) if self.prepare else inputs

    def with_max_dets(self, count: int | None) -> "Protocol":
        """None keeps the protocol's own cap, and -1 lifts it."""
        if count is None:
            return self
        others = [rule for rule in self.ignore if not isinstance(rule, MaxDetections)]
        is_needed = count >= 0 or len(others) < len(self.ignore)  # AR1 and AR10 go by its places.
        return self.replace(ignore=(*others, MaxDetections(count))) if is_needed else self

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
        if self.credit:
            settings["credit"] = self.credit.description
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
        parts += [stage.description for stage in (self.pair_filter, self.credit) if stage]
        parts.append(self.average.description)
        if not self.to_dict()["ignores_difficult"]:
            parts.append("difficult objects counted")
        parts += filter(None, (rule.description() for rule in self.ignore))
        if self.unlabelled != "error":
            parts.append(
                f"unlabelled images {'skipped' if self.unlabelled == 'skip' else 'as background'}"
            )
        return f"Protocol {self.name}: {'; '.join(parts)}"
