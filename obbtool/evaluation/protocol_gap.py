"""`--protocol all`: score with each general protocol, and show which rules make them differ."""

from typing import Any, NamedTuple

from obbtool.core.errors import warn
from obbtool.evaluation.detail_tables import MAP_NAMES
from obbtool.evaluation.details import standard_metrics
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.metrics import metrics_of
from obbtool.evaluation.protocol import TEN_THRESHOLDS, Protocol
from obbtool.evaluation.protocols import DOTA, GENERAL
from obbtool.evaluation.scorers.ultralytics import ULTRALYTICS
from obbtool.evaluation.scoring import Scoring
from obbtool.evaluation.verdicts import Matches, match_detections, pixel_rules
from obbtool.io.results.model import Section, figure, format_difference
from obbtool.ops.measures import IOU

_STEPS: dict[str, dict[str, Any]] = {
    "rectangle fit": {"similarity": ULTRALYTICS.similarity._replace(measure=IOU)},
    "overlap measure": {
        "similarity": ULTRALYTICS.similarity,
        "axis_aligned_similarity": ULTRALYTICS.axis_aligned_similarity,
    },
    "difficult objects": {"ignore": ULTRALYTICS.ignore},
    "matching": {"matcher": ULTRALYTICS.matcher, "equality_passes": ULTRALYTICS.equality_passes},
    "AP sampling": {"average": ULTRALYTICS.average},
}
"""The changes that turn `dota` into `ultralytics`. ProbIoU needs rectangles, so they come first."""

_RATIOS = ("precision", "recall", "f1")


class ProtocolComparison(NamedTuple):
    """The results of all the general protocols on the same boxes."""

    metrics: dict[str, dict[str, Any]]
    """For each protocol. This is `protocols` in the metrics JSON."""
    steps: list[dict[str, Any]]
    """How the mAP changes with each rule, from dota to ultralytics. This is `gap` in the JSON."""
    rules: list[str]
    """The description of each protocol."""

    def tables(self, decimals: int | None) -> list[Section]:
        rows = {
            name: [name, *(figure(metrics[key], decimals) for key in (*MAP_NAMES, *_RATIOS))]
            for name, metrics in self.metrics.items()
        }
        header = ["protocol", *MAP_NAMES.values(), "precision", "recall", "F1"]
        remark = "Precision, recall and F1 are over all scores."
        by_protocol = Section("Every protocol", header, list(rows.values()), remark=remark)
        if not self.steps:
            return [by_protocol]
        header = ["rule", *MAP_NAMES.values()]
        first, last = rows[DOTA.name][: len(header)], rows[ULTRALYTICS.name][: len(header)]
        steps = [
            [f"  {step['rule']}", *(format_difference(step[key], decimals) for key in MAP_NAMES)]
            for step in self.steps
        ]
        remark = "Each row changes one more rule, and shows how much that changes the mAP."
        by_rule = Section("From dota to ultralytics", header, [first, *steps], last, remark)
        return [by_protocol, by_rule]


def compare_protocols(inputs: Inputs, scoring: Scoring, max_dets: int | None) -> ProtocolComparison:
    """Score the joined inputs with each general protocol, at IoU 0.5 to 0.95.

    A protocol that needs pixels is left out, with a warning, if the boxes are in another unit.
    """

    def run(protocol: Protocol) -> Matches:
        base = scoring.protocol
        protocol = protocol.replace(
            uses_bboxes=protocol.uses_bboxes and base.uses_bboxes,
            mean_over=base.mean_over,
            unlabelled=base.unlabelled,
            table=None,
        )
        protocol = protocol.at_thresholds(TEN_THRESHOLDS).with_max_dets(max_dets)
        return match_detections(inputs, protocol, scoring.backend)

    results: dict[str, dict[str, Any]] = {}
    rules = []
    for protocol in GENERAL:
        rules_in_pixels = pixel_rules(protocol.adapted_to(inputs))
        problems = (rule.error_message(inputs.truth) for rule in rules_in_pixels)
        if problem := next(filter(None, problems), None):
            warn(f"the {protocol.name} protocol is left out, because {problem}")
            continue
        matches = run(protocol)
        metrics = metrics_of(matches.state)
        results[protocol.name] = {
            "protocol": metrics.protocol.to_dict(),
            **standard_metrics(matches),
            **{key: getattr(metrics, key) for key in _RATIOS},
        }
        rules.append(metrics.protocol.description())

    steps = []
    protocol, before = DOTA, results[DOTA.name]
    if before["map50"] is not None and ULTRALYTICS.name in results:
        for rule, changes in _STEPS.items():
            protocol = protocol.replace(**changes)
            after: dict[str, Any] = standard_metrics(run(protocol))
            steps.append({"rule": rule} | {key: after[key] - before[key] for key in MAP_NAMES})
            before = after
    return ProtocolComparison(results, steps, rules)
