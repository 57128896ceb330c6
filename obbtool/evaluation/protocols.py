"""The table of built-in protocols. Those that need special stages are defined in `scorers`."""

from collections.abc import Iterable, Mapping, Sequence

from obbtool.core import progress
from obbtool.core.arguments import as_in_range, as_limit
from obbtool.core.classes import name_normaliser
from obbtool.core.detections import Detections
from obbtool.core.errors import OptionError, one_of, option, option_name, quote_list
from obbtool.evaluation.candidates import Similarity
from obbtool.evaluation.curves import AVERAGES, Average
from obbtool.evaluation.joining import UNLABELLED
from obbtool.evaluation.matching import BEST_TRUTH
from obbtool.evaluation.protocol import Difficult, Protocol, ThinObjects
from obbtool.evaluation.scorers.coco import COCO
from obbtool.evaluation.scorers.kitti import KITTI
from obbtool.evaluation.scorers.text import END_TO_END, ICDAR15, SPOTTING, TIOU
from obbtool.evaluation.scorers.ultralytics import ULTRALYTICS
from obbtool.ops.measures import BEV, IOU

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
GENERAL = (DOTA, MMROTATE, COCO, ULTRALYTICS, ICDAR15)
"""The protocols that `--protocol all` compares: one of each family that needs only boxes."""
PROTOCOLS = {
    protocol.name: protocol
    for protocol in (*GENERAL, MMROTATE_1, TIOU, END_TO_END, SPOTTING, KITTI)
}


def protocol_named(
    name: str | None,
    iou: float | Iterable[float] | None,
    class_iou: Mapping[str, float] | None,
    ap: str | Average | None,
    max_dets: int | None,
    mean_over: str,
    unlabelled: str,
    mode: str,
) -> Protocol:
    """Look up a protocol, and apply the options that change its rules. Each is checked here."""
    protocol = PROTOCOLS[one_of("protocol", DOTA.name if name is None else name, PROTOCOLS)]
    if one_of("mode", mode, MODES) == BEV.name:
        similarity = protocol.similarity._replace(measure=BEV)
        protocol = protocol.replace(similarity=similarity, axis_aligned_similarity=None)
    averages = protocol.averages or AVERAGES
    if not isinstance(ap, Average | None):
        ap = averages[one_of("AP rule", ap, averages)]
    protocol = protocol.replace(
        average=ap or protocol.average,
        mean_over=one_of("mean", mean_over, MEANS),
        unlabelled=one_of("rule for unlabelled images", unlabelled, UNLABELLED),
    ).with_max_dets(None if max_dets is None else as_limit(max_dets, "max_dets"))
    if iou is not None:
        protocol = protocol.at_thresholds(_parse_thresholds(iou))
    return protocol if class_iou is None else _with_class_iou(protocol, class_iou)


def _parse_thresholds(iou: float | Iterable[float]) -> tuple[float, ...]:
    given = iou if isinstance(iou, Iterable) and not isinstance(iou, str) else [iou]
    thresholds = tuple(dict.fromkeys(as_in_range(value, "iou", 0, 1) for value in given))
    if not thresholds:
        raise OptionError(
            f"{option_name('iou')} is empty. Give one or more thresholds from 0 to 1."
        )
    return thresholds


def _with_class_iou(protocol: Protocol, class_iou: Mapping[str, float]) -> Protocol:
    """Give some classes another threshold. The other classes keep the protocol's."""
    if not isinstance(class_iou, Mapping):
        raise OptionError("`class_iou` must be a dict from class to threshold, as in {'car': 0.7}.")
    if class_iou and len(protocol.thresholds) > 1:
        raise OptionError(
            f"{option_name('class_iou')} gives a class one threshold, but the other classes are "
            f"scored at {len(protocol.thresholds)} thresholds. Choose one for them, as in "
            f"{option('iou', 0.5)}."
        )
    respell = name_normaliser(protocol.classes)
    given = {
        str(respell(str(name))): (as_in_range(value, "class_iou", 0, 1),)
        for name, value in class_iou.items()
    }
    for name in given if protocol.classes else ():
        one_of(f"class in {option_name('class_iou')}", name, protocol.classes)
    return protocol.replace(class_thresholds={**protocol.class_thresholds, **given})


def describe_unknown_classes(protocol: Protocol, classes: Sequence[str]) -> str | None:
    """A message if `class_iou` names a class that does not exist, and may mean one that does."""
    names = set(map(name_normaliser(classes), protocol.class_thresholds))
    unknown = names - {*classes, *PROTOCOLS.get(protocol.name, protocol).class_thresholds}
    if not unknown or not (others := [name for name in classes if name not in names]):
        return None
    return (
        f"{option_name('class_iou')} names {quote_list(sorted(map(str, unknown)))}, but there is "
        f"no such class. The classes without a threshold of their own are {quote_list(others)}. "
        "Correct the name, or leave it out."
    )


def suggest_protocol(truth: Detections) -> None:
    """If the ground truth is in another benchmark's format, name that benchmark's protocol."""
    for protocol in PROTOCOLS.values():
        if protocol.is_usual_for and protocol.is_usual_for(truth):
            progress.note(
                "Scored by DOTA's rules. Ground truth in this format is usually scored with "
                f"{option('protocol', protocol.name)}."
            )
            return
