"""`diff`: whether two sets of detections agree."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from obbtool.backends import Backend, get_backend
from obbtool.core import progress
from obbtool.core.arguments import as_not_negative, as_number, as_within
from obbtool.core.errors import ObbError, counted, option
from obbtool.io.options import READ_KEYWORDS, Source, TableLike, described_apart
from obbtool.io.results.model import Block
from obbtool.io.results.result import Result
from obbtool.workflows.diff import Difference, Tolerances
from obbtool.workflows.report_difference import difference_blocks


class Diff(Result):
    """What `diff` found. `save` writes .json.

    Attributes
    ----------
    agrees : bool
        Whether the two sides are within the tolerances.
    matched, only_a, only_b, class_changes, score_changes : int
        The pairs, the boxes without a partner, and the pairs that differ.
    """

    _settings = ("tolerances",)

    def __init__(self, document: dict[str, Any]) -> None:
        self._document, self.agrees = document, document["agrees"]
        self.matched, self.only_a, self.only_b = (
            document[k] for k in ("matched", "only_a", "only_b")
        )
        self.class_changes, self.score_changes = (
            document["class_changes"],
            document["score_changes"],
        )

    def to_dict(self) -> dict[str, Any]:
        """The counts, the drift and the worst cases, as `obbtool diff --json` prints them."""
        return deepcopy(self._document)

    def _blocks(self, decimals: int | None) -> list[Block]:
        return difference_blocks(self._document, decimals)


def diff(
    a: TableLike,
    b: TableLike,
    *,
    min_iou: float = 0.9,
    score_tolerance: float = 0.01,
    score_threshold: float | None = None,
    max_changed: float = 0.0,
    allow_empty: bool = False,
    backend: str | Backend | None = None,
    **reading: Any,
) -> Diff:
    """Tell whether an exported or quantised model, or another backend, still gives the same boxes.

    Parameters
    ----------
    a, b : Detections or path
        Their boxes pair one to one within an image, whatever their order and their class.
    min_iou : float, default 0.9
        The least overlap at which two boxes are the same box.
    score_tolerance : float, default 0.01
        How far apart the scores of a pair may be.
    score_threshold : float, optional
        Count only what scores above this. A box on one side alone must clear it by the tolerance,
        since the other side may have dropped it.
    max_changed : float, default 0
        The fraction of the boxes that may be unpaired, or differ in class, score or text.
    allow_empty : bool, default False
        Accept two sides without boxes.
    backend : str, optional
        Where to compute: "cpu", "cuda", "mlu-stub" or "torch:DEVICE". The default is
        `$OBBTOOL_BACKEND`, or "cpu".
    **reading
        The keywords of `read`, for both sides. With the prefix `b_`, each describes B alone.

    Returns
    -------
    Diff

    Examples
    --------
    >>> before = Detections.from_arrays([[0, 0, 40, 20]], scores=[0.8])
    >>> result = diff(before, Detections.from_arrays([[0, 0, 41, 20]], scores=[0.4]))
    >>> result.agrees, result.matched, result.score_changes
    (False, 1, 1)
    """
    limits = Tolerances(
        as_within(min_iou, "min_iou", 0, 1),
        as_not_negative(score_tolerance, "score_tolerance"),
        None if score_threshold is None else as_number(score_threshold, "score_threshold"),
        as_within(max_changed, "max_changed", 0, 1),
    )
    engine, (for_b, for_a) = get_backend(backend), described_apart(reading, READ_KEYWORDS, "b_")
    own, other = Source.of(a, for_a).read(), Source.of(b, for_b).read()
    with progress.stage(f"Pairing {counted(len(own) + len(other), 'box')}"):
        found = Difference.of(own, other, limits, engine).to_dict()
    if not (found["matched"] or found["only_a"] or found["only_b"] or allow_empty):
        where = f" above {option('score_threshold')}" if len(own) or len(other) else ""
        raise ObbError(
            f"neither side has a box{where}, so nothing was compared. If that is right, pass "
            f"{option('allow_empty', True)}."
        )
    return Diff(found)
