"""Ground truth and detections, read, checked and joined: what every protocol starts from."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Self

from obbtool.detections import Detections, check_is_table
from obbtool.errors import ObbError, warn
from obbtool.formats.reading import Source, read
from obbtool.formats.shared.classes import name_classes, numbered_as_in
from obbtool.joining.tables import join

NO_DETECTIONS = (
    "there are no detections, which is what a failed earlier stage sends. If the detector really "
    "found nothing, pass --allow-empty."
)


@dataclass(frozen=True)
class Inputs:
    """Both tables have the same names under the same codes."""

    truth: Detections
    detections: Detections
    listed: Sequence[str]
    """The classes that `--mean-over listed` averages."""
    images: int
    """How many the ground truth lists. They have the first codes."""
    scored: bool

    @classmethod
    def of(
        cls,
        truth: Detections | Source,
        detections: Detections | Source,
        classes: Sequence[str],
        unlabelled: str,
        allow_empty: bool,
        expects_scores: bool = True,
    ) -> Self:
        truth, detections = _table(truth), _table(detections)
        truth = name_classes(truth, classes) if classes else truth
        detections = numbered_as_in(truth, detections, classes)
        _check(truth, detections, allow_empty, expects_scores)
        images = len(truth.images.table)
        scored = detections.scores is not None or not len(detections)
        truth, detections = join(truth, detections, classes, unlabelled)
        return cls(truth, detections, classes or list(map(str, truth.labels.table)), images, scored)

    @property
    def classes(self) -> list[str]:
        return list(map(str, self.truth.labels.table))


def _table(side: Detections | Source) -> Detections:
    table = read(side) if isinstance(side, str | PathLike) else side
    check_is_table(table)
    return table


def _check(
    truth: Detections, detections: Detections, allow_empty: bool, expects_scores: bool
) -> None:
    if not len(detections) and not allow_empty:
        raise ObbError(NO_DETECTIONS)
    if not len(truth) and not allow_empty:
        raise ObbError("the ground truth has no objects. Check its path, or pass --allow-empty.")
    if len(detections) and detections.scores is None:
        if truth.scores is not None and len(truth):
            raise ObbError(
                f"{detections.origins.locate(0)}: the detections have no scores, but the ground "
                "truth has. Give the ground truth first, then the detections."
            )
        if not expects_scores:
            return
        warn(
            f"{detections.origins.locate(0)}: the detections have no scores, so there is no AP. "
            "They were matched in input order."
        )
