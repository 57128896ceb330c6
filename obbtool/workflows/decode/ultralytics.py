"""The one array that an Ultralytics model exports: a raw head, or end-to-end rows.

A raw head is [B, 4 + C + 1, N]: cx, cy, w, h, a score for each class, and the angle. A model that
was exported with NMS, or that needs none, gives [B, N, 7]: cx, cy, w, h, score, class and angle.
For upright boxes that is [B, N, 6]: x1, y1, x2, y2, score and class.
"""

import numpy as np

from obbtool.core.angles import FULL_TURN
from obbtool.core.arrays import Floats
from obbtool.core.errors import ObbError, option
from obbtool.workflows.decode.selection import PADDING, Head

_BOX_COLUMNS = {7: [0, 1, 2, 3, 6], 6: [0, 1, 2, 3]}
"""By the width of an end-to-end row."""
_SCORE, _CLASS = 4, 5
_MAX_CLASSES = 1 << 16
_ROWS = "end-to-end [B, N, 7] of cx, cy, w, h, a score from 0 to 1, a class index and an angle"


def ultralytics_head(
    given: Floats, place: str, layout: str | None, activated: bool, unit: str | None
) -> Head:
    """Parse either export. `activated` says that a raw head's scores are probabilities."""
    output = given[None] if given.ndim == 2 else given
    what = f"{place}: an array of shape {list(given.shape)}"
    are_rows = _fits_rows(output)
    is_raw = layout != "end-to-end" and _fits_raw(output, activated)
    if are_rows and is_raw and output[:, 4:-1].any():  # Otherwise those "scores" are padding.
        if layout is None:
            raise ObbError(
                f"{what} fits two layouts. Pass {option('layout', 'ultralytics')} for a raw head, "
                f"[B, 4 + C + 1, N], or {option('layout', 'end-to-end')} for a row for each "
                "detection."
            )
        are_rows = False
    if are_rows:
        head = _of_rows(output, what, unit)
    elif is_raw:
        head = _of_raw(output, place, is_declared=layout is not None)
    elif layout == "end-to-end":
        raise ObbError(
            f"{what} is not Ultralytics' {_ROWS}. For a raw head, leave out {option('layout')}."
        )
    else:
        raise ObbError(
            f"{what} is neither Ultralytics' [B, 4 + C + 1, N] with C scores from 0 to 1, nor its "
            f"{_ROWS}. Swap the last two axes if a raw head's N comes first, pass "
            f"{option('activation')} for logits, or pass {option('scores')} if these are deltas."
        )
    if unit is None and _look_normalised(head.values):
        raise ObbError(
            f"{place}: the boxes look normalised. If they are, pass {option('unit', 'normalised')} "
            f"and {option('image_size')}, the network's. If not, pass {option('unit', 'pixels')}."
        )
    return head


def _fits_raw(output: Floats, activated: bool) -> bool:
    if output.ndim != 3 or output.shape[1] < 6:
        return False
    if output.shape[1] > output.shape[2] > _CLASS and output.any() and not output[:, 4:].any():
        return False  # A few rows of some other layout, and then their padding.
    if not activated:
        return not (output[:, 2:4] < 0).any()
    # Sides are the poorer guide: YOLO26 may give negative ones where it finds nothing.
    scores = output[:, 4:-1]
    return not (scores.size and (scores.min() < 0 or scores.max() > 1))


def _fits_rows(output: Floats) -> bool:
    if output.ndim != 3 or output.shape[2] not in _BOX_COLUMNS:
        return False
    scores, classes = output[..., _SCORE], output[..., _CLASS]
    are_indices = (classes >= 0) & (classes < _MAX_CLASSES) & (classes == np.floor(classes))
    return bool((are_indices & (scores >= 0) & (scores <= 1)).all())


def _of_raw(output: Floats, place: str, is_declared: bool) -> Head:
    angles = output[:, -1]
    are_fractions = angles.size > 100 and angles.min() >= 0 and angles.max() <= 1
    # A class's scores are near 0 at most places, but seldom exactly 0.
    if are_fractions and 0 < np.median(angles) < 0.01 and not is_declared:
        raise ObbError(
            f"{place}: the angles look like scores. If this is an upright model's [B, 4 + C, "
            f"N], append a row of zeros as the angles. If not, pass "
            f"{option('layout', 'ultralytics')}."
        )
    places = output.transpose(0, 2, 1)
    return Head(places[..., [0, 1, 2, 3, -1]], places[..., 4:-1], (places.shape[1],))


def _of_rows(output: Floats, what: str, unit: str | None) -> Head:
    boxes, scores = output[..., _BOX_COLUMNS[output.shape[2]]], output[..., _SCORE]
    if boxes.shape[2] == 4 and unit is None and _look_normalised(boxes):
        raise ObbError(
            f"{what} has normalised upright boxes, which may be corners or, from RT-DETR, cx, cy, "
            f"w and h. Give them as x1, y1, x2, y2, and pass {option('unit', 'normalised')} and "
            f"{option('image_size')}."
        )
    angles = np.abs(boxes[scores > 0, 4:])
    if angles.size and np.median(angles) > FULL_TURN:  # YOLO26 does not bound the odd one.
        raise ObbError(f"{what} has most angles beyond a full turn. Make them radians.")
    # Beside rows of zeros, ONNX exports pad with rejected boxes whose score is set to 0.
    labels = np.where(scores > 0, output[..., _CLASS].astype(np.int64), PADDING)
    return Head(boxes, scores[..., None], (output.shape[1],), labels)


def _look_normalised(boxes: Floats) -> bool:
    """By an rbox's centre, or by both corners of an hbox."""
    points = boxes[..., :2] if boxes.shape[2] == 5 else boxes
    return bool(points.size and 0 < points.max() <= 2)
