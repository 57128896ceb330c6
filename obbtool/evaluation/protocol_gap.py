"""Evaluate under every protocol, and attribute the gap between two of them to their rules."""

from typing import Any

from obbtool.core.errors import warn
from obbtool.evaluation.details import headline
from obbtool.evaluation.metrics import metrics_of
from obbtool.evaluation.protocol import TEN_THRESHOLDS, Protocol
from obbtool.evaluation.protocols import DOTA, GENERAL, ULTRALYTICS
from obbtool.evaluation.verdicts import Matches, match_detections, pixel_rules
from obbtool.ops.measures import IOU

STEPS: dict[str, dict[str, Any]] = {
    "rectangle fit": {"similarity": ULTRALYTICS.similarity._replace(measure=IOU)},
    "overlap measure": {"similarity": ULTRALYTICS.similarity},
    "difficult objects": {"ignore": ULTRALYTICS.ignore},
    "matching": {"matcher": ULTRALYTICS.matcher, "equality_passes": ULTRALYTICS.equality_passes},
    "AP sampling": {"average": ULTRALYTICS.average},
}
"""The changes that turn `dota` into `ultralytics`. ProbIoU needs rectangles, so they come first."""

_FIGURES = ("map50", "map75", "map50_95")


def protocol_gap(base: Matches, max_dets: int | None) -> tuple[dict[str, Any], list[Protocol]]:
    """Run the general protocols. Returns more keys for the metrics JSON, and each as it ran.

    `base` says which classes and images count. All are run at the ten usual thresholds.
    One that needs pixels is left out, with a warning, if the coordinates are something else.
    """

    def run(protocol: Protocol) -> Matches:
        protocol = protocol.replace(
            mean_over=base.protocol.mean_over, unlabelled=base.protocol.unlabelled, table=None
        )
        usual = protocol.at_thresholds(TEN_THRESHOLDS).with_max_dets(max_dets)
        return match_detections(base.inputs, usual, base.backend)

    figures, protocols = {}, []
    for name, protocol in ((own.name, own) for own in GENERAL):
        faults = (rule.fault(base.inputs.truth) for rule in pixel_rules(protocol))
        if fault := next(filter(None, faults), None):
            warn(f"the {name} protocol is left out, because {fault}")
            continue
        metrics = metrics_of((matches := run(protocol)).state)
        ratios = {key: getattr(metrics, key) for key in ("precision", "recall", "f1")}
        figures[name] = {"protocol": metrics.protocol.to_dict(), **headline(matches), **ratios}
        protocols.append(metrics.protocol)

    gap, protocol, before = [], DOTA, figures[DOTA.name]
    has_gap = before["map50"] is not None and ULTRALYTICS.name in figures
    for step, changes in STEPS.items() if has_gap else ():
        after: dict[str, Any] = headline(run(protocol := protocol.replace(**changes)))
        gap.append({"rule": step} | {key: after[key] - before[key] for key in _FIGURES})
        before = after
    return {"protocols": figures, "gap": gap}, protocols
