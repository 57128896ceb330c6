"""Evaluation protocols, as data."""

from dataclasses import dataclass
from typing import Any

from obbtool.errors import ObbError, one_of
from obbtool.evaluation.curves import AVERAGES

MEANS = ("labelled", "listed")
UNLABELLED = ("error", "skip", "background")


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """Every rule that a figure depends on."""

    name: str
    thresholds: tuple[float, ...]
    equality_passes: bool
    matching: str
    ignores_difficult: bool
    ap: str
    mean_over: str = "labelled"
    unlabelled: str = "error"

    def __post_init__(self) -> None:
        one_of("AP rule", self.ap, AVERAGES)
        one_of("mean", self.mean_over, MEANS)
        one_of("rule for unlabelled images", self.unlabelled, UNLABELLED)
        if not self.thresholds or not all(0 <= value <= 1 for value in self.thresholds):
            raise ObbError(
                f"the IoU thresholds are {list(self.thresholds)}. Give one or more from 0 to 1."
            )

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "iou": list(self.thresholds),
            "equality_passes": self.equality_passes,
            "matching": self.matching,
            "ignores_difficult": self.ignores_difficult,
            "ap": self.ap,
            "mean_over": self.mean_over,
            "unlabelled": self.unlabelled,
        }


DOTA = Protocol(
    name="dota",
    thresholds=(0.5,),
    equality_passes=False,
    matching="best-truth",
    ignores_difficult=True,
    ap="11point",
)

PROTOCOLS = {protocol.name: protocol for protocol in (DOTA,)}
