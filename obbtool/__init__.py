"""Exact, fast IoU, anchors, decoding, NMS, tile merging and mAP for oriented object detection.

The names below are the whole public interface. Each loads on first use, so that a command pays
only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from obbtool.anchors.grid import grid_anchors as grid_anchors
    from obbtool.anchors.pyramid import pyramid_anchors as pyramid_anchors
    from obbtool.decoding.deltas import decode_deltas as decode_deltas
    from obbtool.detections import Detections as Detections
    from obbtool.errors import ObbError as ObbError
    from obbtool.errors import ObbWarning as ObbWarning
    from obbtool.evaluation.metrics import Evaluation as Evaluation
    from obbtool.evaluation.summary import evaluate as evaluate
    from obbtool.formats.reading import read as read
    from obbtool.formats.writing import write as write
    from obbtool.ops.overlap.iou import iou as iou
    from obbtool.ops.overlap.pairs import iou_pairs as iou_pairs
    from obbtool.ops.overlap.pairs import match as match
    from obbtool.ops.rounding import round_decimals as round_decimals
    from obbtool.ops.suppression.multiclass import multiclass_nms as multiclass_nms
    from obbtool.ops.suppression.nms import nms as nms
    from obbtool.ops.suppression.nms import suppress as suppress
    from obbtool.scenes.tiles import merge as merge

__version__ = "0.1.0"

_HOMES = {
    "Detections": "detections",
    "Evaluation": "evaluation.metrics",
    "ObbError": "errors",
    "ObbWarning": "errors",
    "decode_deltas": "decoding.deltas",
    "evaluate": "evaluation.summary",
    "grid_anchors": "anchors.grid",
    "iou": "ops.overlap.iou",
    "iou_pairs": "ops.overlap.pairs",
    "match": "ops.overlap.pairs",
    "merge": "scenes.tiles",
    "multiclass_nms": "ops.suppression.multiclass",
    "nms": "ops.suppression.nms",
    "pyramid_anchors": "anchors.pyramid",
    "read": "formats.reading",
    "round_decimals": "ops.rounding",
    "suppress": "ops.suppression.nms",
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
