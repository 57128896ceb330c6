"""The objects that each run gained and lost against the first, with each run at its best F1."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from obbtool.core.arrays import Indices, Mask
from obbtool.evaluation.matching import Verdict
from obbtool.evaluation.operating_point import best_overall_point, by_image
from obbtool.evaluation.verdicts import Matches
from obbtool.io.results.model import Link, Section, format_score_threshold


class Run(NamedTuple):
    """One detector's matches, and what it gets right and wrong at its best-F1 score threshold."""

    matches: Matches
    score_threshold: float | None
    kept: int
    """The number of detections above the threshold."""
    finds: Mask
    """For each object, whether one of those detections finds it."""
    false_positives: Indices
    misses: Indices
    """These two are counts for each image."""

    @classmethod
    def of(cls, matches: Matches) -> Self:
        point, kept = best_overall_point(matches)
        finds = np.zeros(len(matches.ignored), bool)
        finds[matches.matched[:kept][matches.verdicts[0, :kept] == Verdict.TRUE_POSITIVE]] = True
        _, *errors = by_image(matches, kept)
        return cls(matches, point.score_threshold, kept, finds, *errors)

    def changes_from(self, first: Self) -> dict[str, int]:
        """Count the objects by which of the two runs find them. The page uses the same keys."""
        masks = {
            "gained": self.finds & ~first.finds,
            "lost": first.finds & ~self.finds,
            "both": self.finds & first.finds,
            "neither": ~(self.finds | first.finds | first.matches.ignored),
        }
        return {key: int(np.count_nonzero(mask)) for key, mask in masks.items()}


def changes_table(runs: Mapping[str, Run]) -> Section:
    """A row for each named run. On the page, each count links to its boxes."""
    (first_name, first), (second_name, _), *_ = runs.items()

    def row(name: str, run: Run) -> list[str]:
        view = {"first": first_name, "second": second_name if run is first else name}
        changes = run.changes_from(first)
        cells = (Link(f"{count:,}", view | {"show": key}) for key, count in changes.items())
        false_positives = view | {"show": "false-first" if run is first else "false-second"}
        return [
            name,
            format_score_threshold(run.score_threshold),
            *([""] * len(changes) if run is first else cells),
            Link(f"{run.false_positives.sum():,}", false_positives),
        ]

    return Section(
        f"Objects found, compared with {first_name}",
        ["run", "scores above", "gained", "lost", "by both", "by neither", "FP"],
        list(map(row, runs, runs.values())),
        remark="Each run uses its best-F1 score threshold, and the first IoU threshold.",
    )
