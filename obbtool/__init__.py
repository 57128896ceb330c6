"""Exact, fast IoU, anchors, decoding, NMS, tile merging and mAP for oriented object detection.

The names below are the whole public interface. Each loads on first use, so that a command pays
only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from obbtool.anchors.grid import grid_anchors as grid_anchors
    from obbtool.anchors.pyramid import pyramid_anchors as pyramid_anchors
    from obbtool.api.anchors import anchor_coverage as anchor_coverage
    from obbtool.api.anchors import fit_anchors as fit_anchors
    from obbtool.api.checking import check as check
    from obbtool.api.comparison import compare as compare
    from obbtool.api.decoding import decode as decode
    from obbtool.api.difference import diff as diff
    from obbtool.api.drawing import draw as draw
    from obbtool.api.evaluation import Evaluation as Evaluation
    from obbtool.api.evaluation import evaluate as evaluate
    from obbtool.api.evaluator import Evaluator as Evaluator
    from obbtool.api.files import read as read
    from obbtool.api.files import write as write
    from obbtool.api.geometry import area as area
    from obbtool.api.geometry import convert as convert
    from obbtool.api.geometry import transform as transform
    from obbtool.api.nms import multiclass_nms as multiclass_nms
    from obbtool.api.nms import nms as nms
    from obbtool.api.overlap import iou as iou
    from obbtool.api.overlap import iou_pairs as iou_pairs
    from obbtool.api.overlap import match as match
    from obbtool.api.splitting import split as split
    from obbtool.api.suppression import merge as merge
    from obbtool.api.suppression import suppress as suppress
    from obbtool.api.training import assign as assign
    from obbtool.api.training import loss as loss
    from obbtool.api.training import points_in_boxes as points_in_boxes
    from obbtool.api.tuning import tune as tune
    from obbtool.decoding.deltas import decode_deltas as decode_deltas
    from obbtool.detections import Detections as Detections
    from obbtool.errors import ObbError as ObbError
    from obbtool.errors import ObbWarning as ObbWarning
    from obbtool.ops.rounding import round_decimals as round_decimals

__version__ = "0.3.0"

_HOMES = {
    "Detections": "detections",
    "Evaluation": "api.evaluation",
    "Evaluator": "api.evaluator",
    "ObbError": "errors",
    "ObbWarning": "errors",
    "anchor_coverage": "api.anchors",
    "area": "api.geometry",
    "assign": "api.training",
    "check": "api.checking",
    "compare": "api.comparison",
    "convert": "api.geometry",
    "decode": "api.decoding",
    "decode_deltas": "decoding.deltas",
    "diff": "api.difference",
    "draw": "api.drawing",
    "evaluate": "api.evaluation",
    "fit_anchors": "api.anchors",
    "grid_anchors": "anchors.grid",
    "iou": "api.overlap",
    "iou_pairs": "api.overlap",
    "loss": "api.training",
    "match": "api.overlap",
    "merge": "api.suppression",
    "multiclass_nms": "api.nms",
    "nms": "api.nms",
    "points_in_boxes": "api.training",
    "pyramid_anchors": "anchors.pyramid",
    "read": "api.files",
    "round_decimals": "ops.rounding",
    "split": "api.splitting",
    "suppress": "api.suppression",
    "transform": "api.geometry",
    "tune": "api.tuning",
    "write": "api.files",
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
