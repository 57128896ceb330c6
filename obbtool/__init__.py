"""Exact, fast IoU, anchors, decoding, NMS, tile merging and mAP for oriented object detection.

The names below are the whole public interface. Each loads on first use, so that a command pays
only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from obbtool.core.detections import Detections as Detections
    from obbtool.core.errors import ObbError as ObbError
    from obbtool.core.errors import ObbWarning as ObbWarning
    from obbtool.evaluation.evaluator import Evaluator as Evaluator
    from obbtool.evaluation.result import Evaluation as Evaluation
    from obbtool.io.reading import read as read
    from obbtool.io.writing import write as write
    from obbtool.ops.anchor_grid import grid_anchors as grid_anchors
    from obbtool.ops.anchor_pyramid import pyramid_anchors as pyramid_anchors
    from obbtool.ops.assignment import assign as assign
    from obbtool.ops.assignment import points_in_boxes as points_in_boxes
    from obbtool.ops.deltas import decode_deltas as decode_deltas
    from obbtool.ops.geometry import area as area
    from obbtool.ops.geometry import convert as convert
    from obbtool.ops.geometry import transform as transform
    from obbtool.ops.iou import iou as iou
    from obbtool.ops.iou import iou_pairs as iou_pairs
    from obbtool.ops.iou import match as match
    from obbtool.ops.loss import loss as loss
    from obbtool.ops.nms.functions import multiclass_nms as multiclass_nms
    from obbtool.ops.nms.functions import nms as nms
    from obbtool.ops.rounding import round_decimals as round_decimals
    from obbtool.workflows.anchors import anchor_coverage as anchor_coverage
    from obbtool.workflows.anchors import fit_anchors as fit_anchors
    from obbtool.workflows.check import check as check
    from obbtool.workflows.compare import compare as compare
    from obbtool.workflows.decode import decode as decode
    from obbtool.workflows.diff import diff as diff
    from obbtool.workflows.draw import draw as draw
    from obbtool.workflows.evaluate import evaluate as evaluate
    from obbtool.workflows.merge import merge as merge
    from obbtool.workflows.split import split as split
    from obbtool.workflows.suppress import suppress as suppress
    from obbtool.workflows.tune import tune as tune

__version__ = "0.3.0"

_HOMES = {
    "Detections": "core.detections",
    "Evaluation": "evaluation.result",
    "Evaluator": "evaluation.evaluator",
    "ObbError": "core.errors",
    "ObbWarning": "core.errors",
    "anchor_coverage": "workflows.anchors",
    "area": "ops.geometry",
    "assign": "ops.assignment",
    "check": "workflows.check",
    "compare": "workflows.compare",
    "convert": "ops.geometry",
    "decode": "workflows.decode",
    "decode_deltas": "ops.deltas",
    "diff": "workflows.diff",
    "draw": "workflows.draw",
    "evaluate": "workflows.evaluate",
    "fit_anchors": "workflows.anchors",
    "grid_anchors": "ops.anchor_grid",
    "iou": "ops.iou",
    "iou_pairs": "ops.iou",
    "loss": "ops.loss",
    "match": "ops.iou",
    "merge": "workflows.merge",
    "multiclass_nms": "ops.nms.functions",
    "nms": "ops.nms.functions",
    "points_in_boxes": "ops.assignment",
    "pyramid_anchors": "ops.anchor_pyramid",
    "read": "io.reading",
    "round_decimals": "ops.rounding",
    "split": "workflows.split",
    "suppress": "workflows.suppress",
    "transform": "ops.geometry",
    "tune": "workflows.tune",
    "write": "io.writing",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'obbtool' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"obbtool.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*_HOMES, "__version__"]
