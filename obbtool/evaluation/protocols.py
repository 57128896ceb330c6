"""Evaluation protocols, as data."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from obbtool.arguments import as_limit, as_threshold
from obbtool.errors import ObbError, one_of
from obbtool.evaluation.curves import AVERAGES

TEN_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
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
    overlap: str = "iou"
    rectangles: str | None = None
    """If boxes become their rectangles of least area, the precision of those."""
    dont_care: bool = False
    """Whether ignored objects discard the detections that lie over half within them, unmatched."""
    least_side: float = 0
    max_dets: int = -1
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

    @property
    def expects_scores(self) -> bool:
        """Scene text is scored by F1, and its results seldom have any."""
        return not self.dont_care

    def to_dict(self) -> dict[str, Any]:
        rules = asdict(self)
        return {"name": rules.pop("name"), "iou": list(rules.pop("thresholds")), **rules}

    @classmethod
    def from_dict(cls, rules: dict[str, Any]) -> Self:
        return cls(thresholds=tuple(rules["iou"]), **{k: v for k, v in rules.items() if k != "iou"})


DOTA = Protocol(
    name="dota",
    thresholds=(0.5,),
    equality_passes=False,
    matching="best-truth",
    ignores_difficult=True,
    ap="11point",
)

MMROTATE = replace(
    DOTA,
    name="mmrotate",
    equality_passes=True,
    ignores_difficult=False,
    rectangles="float32",
    least_side=2,
)
COCO = Protocol(
    name="coco",
    thresholds=TEN_THRESHOLDS,
    equality_passes=True,
    matching="best-free",
    ignores_difficult=True,
    ap="101point",
    max_dets=100,
)
ULTRALYTICS = Protocol(
    name="ultralytics",
    thresholds=TEN_THRESHOLDS,
    equality_passes=True,
    matching="best-free",
    ignores_difficult=False,
    ap="trapezoid",
    overlap="probiou",
    rectangles="float64",
)
ICDAR15 = Protocol(
    name="icdar15",
    thresholds=(0.5,),
    equality_passes=False,
    matching="first-free",
    ignores_difficult=True,
    dont_care=True,
    ap="raw",
)

PROTOCOLS = {protocol.name: protocol for protocol in (DOTA, MMROTATE, COCO, ULTRALYTICS, ICDAR15)}


def chosen(
    name: str,
    iou: float | Iterable[float] | None,
    ap: str | None,
    max_dets: int | None,
    mean_over: str,
    unlabelled: str,
) -> Protocol:
    """A protocol, with whichever of its rules the user has changed."""
    rules = PROTOCOLS[one_of("protocol", name, PROTOCOLS)]
    rules = replace(rules, ap=ap or rules.ap, mean_over=mean_over, unlabelled=unlabelled)
    if max_dets is not None:
        rules = replace(rules, max_dets=as_limit(max_dets, "max_dets"))
    if iou is None:
        return rules
    given = iou if isinstance(iou, Iterable) and not isinstance(iou, str) else [iou]
    return replace(
        rules, thresholds=tuple(dict.fromkeys(as_threshold(value, "iou") for value in given))
    )
