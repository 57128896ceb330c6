"""The fast path of overlaps and NMS: plain NumPy arrays go straight to the compiled CPU core.

These functions are often called once for each image, where the Python code of the general path
would take ten times as long as the work itself. Each function here returns None for any unusual
or invalid input, and the general path then handles it.
"""

import math
from typing import Any

import numpy as np

from obbtool.backends import Choice, Groups, Pairs, cpu, get_backend
from obbtool.backends.host import argsort_descending
from obbtool.core.arrays import Array, Floats, Indices
from obbtool.core.boxes import BOX3D, WIDTHS_2D
from obbtool.core.errors import ALWAYS_FITS
from obbtool.core.validation import MAX_MAGNITUDE
from obbtool.ops.measures import TIE, at_least, with_heights_last

AREA_MODES = ("iou", "iof", "ios")
_FLOAT64, _FLOAT32 = np.dtype(np.float64), np.dtype(np.float32)
_ONE_THREAD = cpu.create(1)
_FEW_PAIRS, _FEW_BOXES = 4096, 1024
"""A call of up to this size never uses a second thread."""
_MANY_BOXES = 1 << 19
"""NMS of this many boxes takes the general path, which reports its progress."""


def try_iou(a: Any, b: Any, box: str | None, mode: str, aligned: bool, choice: Choice) -> Array:
    """The result of `obbtool.iou`, or None if the general path is needed."""
    a, b = _for_core(a, box), _for_core(b, box)
    if a is None or b is None or a.dtype is not b.dtype or mode not in AREA_MODES:
        return None
    pairs = len(a) if aligned else len(a) * len(b)
    if (len(a) != len(b)) if aligned else (8 * pairs > ALWAYS_FITS):
        return None
    backend = cpu_backend(choice, pairs <= _FEW_PAIRS)
    return None if backend is None else backend.overlaps(a, b, mode, aligned, MAX_MAGNITUDE)


def try_pairs(
    a: Any, b: Any, box: str | None, mode: str, min_iou: float, choice: Choice
) -> Pairs | None:
    """The result of `obbtool.iou_pairs`, or None if the general path is needed."""
    a, b = _for_core(a, box), _for_core(b, box)
    if a is None or b is None or a.dtype is not b.dtype or mode not in AREA_MODES:
        return None
    backend = cpu_backend(choice, len(a) < _FEW_BOXES)
    a, b = cpu.as_contiguous(a), cpu.as_contiguous(b)
    if backend is None or not backend.engine.are_valid_and_untangled(a, b, MAX_MAGNITUDE):
        return None
    sides = Groups(a, np.array([0, len(a)], np.int64)), Groups(b, np.array([0, len(b)], np.int64))
    return backend.pairs(*sides, mode, max(at_least(min_iou, a.dtype), 0))


def try_nms(
    boxes: Any,
    scores: Any,
    labels: Any,
    threshold: Any,
    box: str | None,
    mode: str,
    method: str,
    choice: Choice,
) -> Indices | None:
    """The result of `obbtool.nms`, or None if the general path is needed."""
    if mode not in ("iou", "ios") or (boxes := _for_core(boxes, box)) is None:
        return None
    if not (isinstance(threshold, float) and suits_nms(len(boxes), threshold, method)):
        return None
    cutoff = threshold + TIE if boxes.dtype is _FLOAT64 else threshold
    return try_keep(boxes, mode, cutoff, scores, labels, method, choice)


def suits_nms(count: int, threshold: float, method: str) -> bool:
    """Whether `try_keep` takes this many boxes, this threshold and this method."""
    return 0 < count < _MANY_BOXES and 0 <= threshold < 1 - TIE and method in ("hard", "fast")


def try_keep(
    boxes: Floats, mode: str, cutoff: float, scores: Any, labels: Any, method: str, choice: Any
) -> Indices | None:
    """The rows that NMS keeps, by descending score, or None if the general path is needed.

    The first three arguments are those of a `NativeInput`.
    """
    if not _is_one_per_box(scores, boxes, "f"):
        return None
    if labels is not None and not _is_one_per_box(labels, boxes, "i"):
        return None
    if (backend := cpu_backend(choice, len(boxes) <= _FEW_BOXES)) is None:
        return None
    ranking = argsort_descending(scores)
    # NaN and infinity are sorted to the ends.
    if not math.isfinite(scores.item(ranking.item(0)) - scores.item(ranking.item(-1))):
        return None
    boxes, is_fast = cpu.as_contiguous(boxes), method == "fast"
    count = backend.engine.keep(
        boxes, ranking, labels, cpu.MODES[mode], cutoff, is_fast, MAX_MAGNITUDE
    )
    # The core moves the kept rows to the front of the ranking, or returns -1 to decline.
    return None if count < 0 else ranking[:count].copy()


def _for_core(boxes: Any, box: str | None) -> Array:
    """A plain array of boxes in the core's layout. Anything else gives None."""
    if type(boxes) is not np.ndarray or boxes.ndim != 2:
        return None
    if boxes.dtype is not _FLOAT64 and boxes.dtype is not _FLOAT32:
        return None
    if box is None:
        return boxes if boxes.shape[1] in WIDTHS_2D else None
    return with_heights_last(boxes) if box == BOX3D.name and boxes.shape[1] == 7 else None


def _is_one_per_box(values: Any, boxes: Floats, kind: str) -> bool:
    if type(values) is not np.ndarray or values.ndim != 1 or len(values) != len(boxes):
        return False
    dtype: np.dtype[Any] = values.dtype
    return dtype.kind == kind and dtype.isnative and dtype.itemsize <= 8


def cpu_backend(choice: Choice, is_small: bool) -> cpu.CpuBackend | None:
    """The chosen backend if it is the CPU's, and otherwise None."""
    # Reading `os.environ` and counting the cores would take as long as a small call.
    is_default = choice is None and is_small and not cpu._core.has_environment_settings()
    backend = _ONE_THREAD if is_default else get_backend(choice)
    return backend if type(backend) is cpu.CpuBackend else None
