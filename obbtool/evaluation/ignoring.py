"""The rules for which objects and detections do not count."""

from typing import Any

import numpy as np

from obbtool.core.errors import counted, option
from obbtool.core.pixel_rules import PixelRule
from obbtool.core.values import Value
from obbtool.evaluation.candidates import Candidates
from obbtool.ops.ordering import argsort_codes, places_in_runs, run_starts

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
