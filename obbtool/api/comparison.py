"""`compare`: whether one detector is really better than another."""

from __future__ import annotations

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from obbtool.analysis.comparison import bootstrap
from obbtool.api.diagnosis import diagnose
from obbtool.api.inputs import TableLike
from obbtool.api.results import Result
from obbtool.api.scoring import Scoring
from obbtool.arguments import as_count
from obbtool.backends import Backend
from obbtool.evaluation.protocol import Protocol
from obbtool.evaluation.protocols import protocol_named
from obbtool.files.source import FilePath
from obbtool.formats.shared.classes import ClassList
from obbtool.report.experiments import comparison_blocks
from obbtool.report.model import Block

MAX_RESAMPLES = 10**6


class Comparison(Result):
    """What `compare` found. `save` writes .json.

    Attributes
    ----------
    difference : float
        B's mAP minus A's; or their F1, under icdar15 or without scores.
    interval : list of float, or None
        The two ends of its 95% interval.
    """

    _settings = ("protocol",)

    def __init__(self, document: dict[str, Any], protocol: Protocol) -> None:
        self._document, self._protocol = document, protocol
        self.difference, self.interval = document["difference"], document["interval"]

    def to_dict(self) -> dict[str, Any]:
        """Both figures and their difference, by class too, as `obbtool compare --json` prints."""
        return deepcopy(self._document)

    def _blocks(self, decimals: int | None) -> list[Block]:
        return [*comparison_blocks(self._document, decimals), self._protocol.description()]


def compare(
    truth: TableLike,
    a: TableLike,
    b: TableLike,
    *,
    resamples: int = 1000,
    seed: int = 0,
    protocol: str = "dota",
    iou: float | Iterable[float] | None = None,
    ap: str | None = None,
    max_dets: int | None = None,
    mode: str = "iou",
    mean_over: str = "labelled",
    classes: ClassList | None = None,
    unlabelled: str = "error",
    only_images: FilePath | Iterable[str | int] | None = None,
    area: FilePath | None = None,
    allow_empty: bool = False,
    backend: str | Backend | None = None,
    **reading: Any,
) -> Comparison:
    """Tell whether detector B is really better than A, by a paired bootstrap over images.

    Parameters
    ----------
    truth : Detections or path
        The ground truth.
    a, b : Detections or path
        The two detectors' results.
    resamples : int, default 1000
        How often the images are drawn anew, with replacement.
    seed : int, default 0
        Seeds the draws.
    protocol, iou, ap, max_dets, mode, mean_over, classes, unlabelled, only_images, allow_empty
        As for `evaluate`.
    area, backend, **reading
        As for `evaluate`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> boxes, images = [[0, 0, 4, 2]] * 2, ["P1", "P2"]
    >>> truth = Detections.from_arrays(boxes, images=images)
    >>> found = Detections.from_arrays(boxes, images=images, scores=[0.9, 0.8])
    >>> compare(truth, found[:1], found, ap="area").difference
    0.5
    """
    resamples, seed = as_count(resamples, "resamples", 1, MAX_RESAMPLES), as_count(seed, "seed")
    rules = protocol_named(protocol, iou, ap, max_dets, mean_over, unlabelled, mode).replace(
        table=None
    )
    scoring = Scoring(
        truth, rules, only_images, allow_empty, backend, reading | {"classes": classes}, area
    )
    runs = scoring.matches(a), scoring.matches(b)
    suspicions = [
        {"run": name.lower(), **suspicion}
        for name, run in zip("AB", runs, strict=True)
        for suspicion in diagnose(scoring, run.inputs, run.state, name)
    ]
    return Comparison(bootstrap(*runs, resamples, seed) | {"suspicions": suspicions}, rules)
