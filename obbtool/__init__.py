"""Exact, fast IoU, anchors, decoding, NMS, tile merging and mAP for oriented object detection.

The names below are the whole public interface. Each loads on first use, so that a command pays
only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from obbtool.detections import Detections as Detections
    from obbtool.errors import ObbError as ObbError
    from obbtool.errors import ObbWarning as ObbWarning
    from obbtool.evaluation.engine import evaluate as evaluate
    from obbtool.evaluation.result import Evaluation as Evaluation
    from obbtool.formats.reading import read as read
    from obbtool.formats.writing import write as write
    from obbtool.ops.deltas import decode_deltas as decode_deltas
    from obbtool.ops.grid import grid_anchors as grid_anchors
    from obbtool.ops.iou import iou as iou
    from obbtool.ops.multiclass import multiclass_nms as multiclass_nms
    from obbtool.ops.nms import nms as nms
    from obbtool.ops.nms import suppress as suppress
    from obbtool.ops.pairs import iou_pairs as iou_pairs
    from obbtool.ops.pairs import match as match
    from obbtool.ops.pyramid import pyramid_anchors as pyramid_anchors
    from obbtool.ops.rounding import round_decimals as round_decimals
    from obbtool.ops.tiles import merge as merge

__version__ = "0.1.0"

_HOMES = {
    "Detections": "detections",
    "Evaluation": "evaluation.result",
    "ObbError": "errors",
    "ObbWarning": "errors",
    "decode_deltas": "ops.deltas",
    "evaluate": "evaluation.engine",
    "grid_anchors": "ops.grid",
    "iou": "ops.iou",
    "iou_pairs": "ops.pairs",
    "match": "ops.pairs",
    "merge": "ops.tiles",
    "multiclass_nms": "ops.multiclass",
    "nms": "ops.nms",
    "pyramid_anchors": "ops.pyramid",
    "read": "formats.reading",
    "round_decimals": "ops.rounding",
    "suppress": "ops.nms",
    "write": "formats.writing",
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
