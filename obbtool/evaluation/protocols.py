"""The table of built-in protocols. Those that need special stages are defined in `scorers`."""

from collections.abc import Iterable

from obbtool.core.arguments import as_in_range, as_limit
from obbtool.core.errors import OptionError, one_of, option_name
from obbtool.evaluation.candidates import Similarity
from obbtool.evaluation.curves import AVERAGES
from obbtool.evaluation.joining import UNLABELLED
from obbtool.evaluation.matching import BEST_FREE, BEST_TRUTH
from obbtool.evaluation.protocol import TEN_THRESHOLDS, Difficult, Protocol, ThinObjects
from obbtool.evaluation.scorers.coco import COCO
from obbtool.evaluation.scorers.kitti import KITTI
from obbtool.evaluation.scorers.text import END_TO_END, ICDAR15, SPOTTING, TIOU
from obbtool.ops.measures import BEV, IOU, PROBIOU

MEANS = ("labelled", "listed")
MODES = (IOU.name, BEV.name)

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
MMROTATE_1 = MMROTATE.replace(name="mmrotate-1", ignore=())
ULTRALYTICS = Protocol(
    name="ultralytics",
    similarity=Similarity(PROBIOU, rectangles="float64"),
    thresholds=TEN_THRESHOLDS,
    equality_passes=True,
    matcher=BEST_FREE,
    average=AVERAGES["trapezoid"],
)
GENERAL = (DOTA, MMROTATE, COCO, ULTRALYTICS, ICDAR15)
"""The protocols that `--protocol all` compares: one of each family that needs only boxes."""
PROTOCOLS = {
    protocol.name: protocol
    for protocol in (*GENERAL, MMROTATE_1, TIOU, END_TO_END, SPOTTING, KITTI)
}


def protocol_named(
    name: str,
    iou: float | Iterable[float] | None,
    ap: str | None,
    max_dets: int | None,
    mean_over: str,
    unlabelled: str,
    mode: str,
) -> Protocol:
    """Look up a protocol, and apply the options that change its rules. Each is checked here."""
    protocol = PROTOCOLS[one_of("protocol", name, PROTOCOLS)]
    if one_of("mode", mode, MODES) == BEV.name:
        protocol = protocol.replace(similarity=protocol.similarity._replace(measure=BEV))
    averages = protocol.averages or AVERAGES
    protocol = protocol.replace(
        average=protocol.average if ap is None else averages[one_of("AP rule", ap, averages)],
        mean_over=one_of("mean", mean_over, MEANS),
        unlabelled=one_of("rule for unlabelled images", unlabelled, UNLABELLED),
    ).with_max_dets(None if max_dets is None else as_limit(max_dets, "max_dets"))
    if iou is None:
        return protocol
    given = iou if isinstance(iou, Iterable) and not isinstance(iou, str) else [iou]
    thresholds = tuple(dict.fromkeys(as_in_range(value, "iou", 0, 1) for value in given))
    if not thresholds:
        raise OptionError(
            f"{option_name('iou')} is empty. Give one or more thresholds from 0 to 1."
        )
    return protocol.at_thresholds(thresholds)
