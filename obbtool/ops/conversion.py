"""From one kind of box, or one range of angles, to another."""

import math
from dataclasses import replace

import numpy as np

from obbtool.arrays import Floats, Indices
from obbtool.boxes.kinds import BoxColumn, corners, kind_of
from obbtool.boxes.rectangles import areas, envelopes, rectangles
from obbtool.detections import Detections
from obbtool.errors import counted, warn
from obbtool.joining.coordinates import is_in_degrees

TARGET_KINDS = ("hbox", "rbox", "quad")
RANGES = {"oc": 0.0, "le90": -math.pi / 2, "le135": -math.pi / 4}
"""Where each range of angles begins."""
_SAME_AREA = 1e-3
"""A rectangle whose corners were rounded for a file is still a rectangle."""


def as_kind(detections: Detections, kind: str) -> Detections:
    """The least box of that kind round each one. A warning counts those that had to grow."""
    parts, grown = [], np.zeros(len(detections))
    for rows, boxes in detections.geometry.by_kind():
        own = kind_of(boxes.shape[1])
        if own == kind:
            parts.append((rows, boxes))
            continue
        is_fitted = own == "poly" or (own == "quad" and kind == "rbox")
        if is_fitted and kind != "hbox" and is_in_degrees(detections):
            warn(
                "a rectangle fitted in longitude and latitude is none on the ground. Reproject the "
                "boxes first, as to UTM."
            )
        if kind == "hbox":
            new = envelopes(boxes)
        else:
            new = in_range(rectangles(boxes), "le90") if is_fitted else boxes
            new = corners(new) if kind == "quad" else rectangles(new)
        grown[rows] = (
            1 - areas(boxes) / np.maximum(areas(new), np.finfo(float).tiny) - (areas(new) == 0)
        )
        parts.append((rows, new.astype(boxes.dtype, copy=False)))
    if count := int(np.sum(grown > _SAME_AREA)):
        worst = int(grown.argmax())
        what = "an upright rectangle" if kind == "hbox" else "a rectangle"
        warn(
            f"the shape of {counted(count, 'box')} was lost, for not being {what}. The worst, at "
            f"{detections.origins.locate(worst)}, fills {1 - grown[worst]:.0%} of its new {kind}."
        )
    return replace(detections, geometry=BoxColumn.of_kinds(parts))


def with_range(detections: Detections, name: str) -> Detections:
    def change(rows: Indices, boxes: Floats) -> Floats:
        return in_range(boxes, name) if kind_of(boxes.shape[1]) == "rbox" else boxes

    return replace(detections, geometry=detections.geometry.transformed(change))


def in_range(rboxes: Floats, name: str) -> Floats:
    """The same boxes with angles in (0, π/2] for oc, or with the longer side as the width.

    >>> in_range(np.array([[0.0, 0, 2, 8, 0]]), "le90").round(3)
    array([[ 0.   ,  0.   ,  8.   ,  2.   , -1.571]])
    """
    angles, quarter = rboxes[:, 4].astype(np.float64), math.pi / 2
    if name == "oc":
        turns = np.ceil(angles / quarter) - 1
        low, high = float(np.finfo(rboxes.dtype).tiny), quarter
    else:
        swaps, low = rboxes[:, 2] < rboxes[:, 3], RANGES[name]
        turns = 2 * np.floor((angles - swaps * quarter - low) / math.pi) + swaps
        high = np.nextafter(low + math.pi, 0)
    sides = np.where((turns % 2 == 1)[:, None], rboxes[:, [3, 2]], rboxes[:, 2:4])
    turned = np.clip(angles - turns * quarter, low, high).astype(rboxes.dtype)
    return np.column_stack([rboxes[:, :2], sides, turned])
