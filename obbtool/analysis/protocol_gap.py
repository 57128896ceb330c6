"""Every protocol on the same files, and where the gap between two of them comes from."""

from dataclasses import replace
from typing import Any

from obbtool.analysis.details import headline
from obbtool.backends import Backend
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.protocols import DOTA, PROTOCOLS, TEN_THRESHOLDS, ULTRALYTICS, Protocol
from obbtool.evaluation.summary import summarise
from obbtool.evaluation.verdicts import match_detections

STEPS = {
    "rectangle fit": ("rectangles",),
    "overlap measure": ("overlap",),
    "difficult objects": ("ignores_difficult",),
    "matching": ("matching", "equality_passes"),
    "AP sampling": ("ap",),
}
"""The rules that turn `dota` into `ultralytics`. ProbIoU needs rectangles, so they come first."""
FIGURES = ("map50", "map75", "map50_95")


def survey(sides: Inputs, base: Protocol, max_dets: int | None, backend: Backend) -> dict[str, Any]:
    """`base` says which classes and images count. All are run at the ten usual thresholds."""

    def usual(rules: Protocol) -> Protocol:
        cap = rules.max_dets if max_dets is None else max_dets
        rules = replace(rules, mean_over=base.mean_over, unlabelled=base.unlabelled)
        return replace(rules, thresholds=TEN_THRESHOLDS, max_dets=cap)

    protocols = {}
    for name, rules in PROTOCOLS.items():
        result = summarise(matches := match_detections(sides, usual(rules), backend))
        ratios = {key: getattr(result, key) for key in ("precision", "recall", "f1")}
        protocols[name] = {"protocol": result.protocol.to_dict(), **headline(matches), **ratios}

    gap, rules, before = [], usual(DOTA), protocols[DOTA.name]
    for step, changed in STEPS.items() if before["map50"] is not None else ():
        rules = replace(rules, **{name: getattr(ULTRALYTICS, name) for name in changed})
        after: dict[str, Any] = headline(match_detections(sides, rules, backend))
        gap.append({"rule": step} | {key: after[key] - before[key] for key in FIGURES})
        before = after
    return {"protocols": protocols, "gap": gap}
