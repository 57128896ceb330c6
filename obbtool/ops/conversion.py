"""Changing the kind of a table's boxes, with a warning where that changes their shape."""

from dataclasses import replace

import numpy as np

from obbtool.core.arrays import Indices
from obbtool.core.boxes import HBOX, Boxes, BoxKind
from obbtool.core.coordinates import check_antimeridian
from obbtool.core.detections import Detections
from obbtool.core.errors import counted, option, warn
from obbtool.core.spaces import spaces_in
from obbtool.core.units import Unit

_SAME_AREA = 1e-3
"""A rectangle whose corners were rounded for a file is still a rectangle."""


def as_kind(
    detections: Detections, kind: BoxKind | None, angle_range: str | None = None
) -> Detections:
    """Convert each box to an enclosing box of `kind`. With no kind, only rbox angles change."""
    lost = np.zeros(len(detections))
    if kind and kind.is_rectangle and detections.geometry.kinds() != {kind}:
        check_antimeridian(detections)

    def convert(rows: Indices, boxes: Boxes) -> Boxes:
        if kind in (None, boxes.kind):
            return boxes.converted(boxes.kind, angle_range)
        new = boxes.astype(np.float64).converted(kind or boxes.kind, angle_range)
        is_fitted = not boxes.kind.is_rectangle and new.kind is not HBOX and new.width < boxes.width
        if is_fitted and any(space.unit is Unit.DEGREES for space in spaces_in(detections)):
            warn(
                "a rectangle fitted in longitude and latitude is not one on the ground. "
                f"Move the boxes into metres first, with {option('to_crs')}."
            )
        areas = new.area()
        lost[rows] = np.where(areas, 1 - boxes.area() / np.maximum(areas, np.finfo(float).tiny), 0)
        return new.astype(boxes.dtype)

    geometry = detections.geometry.map(convert)
    if count := int(np.sum(lost > _SAME_AREA)):
        worst = int(lost.argmax())
        what = "an upright rectangle" if kind is HBOX else "a rectangle"
        warn(
            f"the shape of {counted(count, 'box')} was lost by fitting {what}. The worst, at "
            f"{detections.origins.locate(worst)}, fills {1 - lost[worst]:.0%} of its new {kind}."
        )
    return replace(detections, geometry=geometry)
