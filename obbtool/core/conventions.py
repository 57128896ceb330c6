"""A caller's boxes in other conventions: torchvision's formats, and other units of angle.

torchvision's `BoundingBoxes` lose their format in most operations, so boxes must pass through
`as_box_array` before anything else touches them. Nothing here reads a tensor's values, so torch
can compile it and differentiate it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from obbtool.core.arrays import (
    Array,
    as_array,
    cast,
    is_bounding_boxes,
    is_tensor,
    namespace,
    to_compute_type,
    to_float64,
)
from obbtool.core.boxes import HBOX, KINDS, QUAD, RBOX, Boxes, BoxKind, radians_per_unit
from obbtool.core.errors import ObbError

_TORCHVISION = "torchvision"
_ANGLED_KINDS = {kind.widths[0]: kind for kind in KINDS.values() if kind.angle_column}
"""The kinds that have an angle, by width. No other kind has one of these widths."""


def _from_xywh(x: Array, y: Array, w: Array, h: Array) -> list[Array]:
    return [x, y, x + w, y + h]


def _from_cxcywh(x: Array, y: Array, w: Array, h: Array) -> list[Array]:
    return [x - w / 2, y - h / 2, x + w / 2, y + h / 2]


def _from_xywhr(x: Array, y: Array, w: Array, h: Array, degrees: Array) -> list[Array]:
    """The box is rotated about (x, y), which is its top left corner at an angle of 0."""
    radians = degrees * radians_per_unit(_TORCHVISION)
    cos, sin = radians.cos(), radians.sin()
    return [x + (w * cos - h * sin) / 2, y + (w * sin + h * cos) / 2, w, h, degrees]


class _Format(NamedTuple):
    kind: BoxKind
    to_kind: Callable[..., list[Array]] | None = None
    """Converts the columns to those of the kind, if they differ. An angle is left unchanged."""


_FORMATS = {
    "XYXY": _Format(HBOX),
    "XYWH": _Format(HBOX, _from_xywh),
    "CXCYWH": _Format(HBOX, _from_cxcywh),
    "XYWHR": _Format(RBOX, _from_xywhr),
    "CXCYWHR": _Format(RBOX),
    "XYXYXYXY": _Format(QUAD),
}


def as_box_array(values: Any, name: str, angle: str | None = None) -> Array:
    """Convert boxes as `as_array` does, and rewrite `BoundingBoxes` in the layout of their kind.

    Their angles are converted to the convention `angle`, or by default to clockwise radians. Any
    other array is taken to be in that convention already.
    """
    if isinstance(values, (list, tuple)) and values and is_tensor(values[0]):
        values = [as_box_array(item, name, angle) for item in values]
    array = as_array(values, name)
    if not is_bounding_boxes(values):
        return array
    kind = _FORMATS[stated := values.format.value].kind
    if array.shape == (1, 0):  # This is what torchvision makes of an empty list.
        array = array.reshape(0, kind.widths[0])
    if not array.ndim or array.shape[-1] != kind.widths[0]:
        raise ObbError(
            f"{name}: these BoundingBoxes have the shape {tuple(array.shape)}, but their format "
            f"{stated} needs {kind.widths[0]} numbers for each box. Give them the format that "
            "describes their numbers."
        )
    return convert_angles(from_format(array, stated), _TORCHVISION, angle)


def from_format(boxes: Array, format_name: str) -> Array:
    """Rewrite boxes from one of torchvision's formats, such as "XYWH", in their kind's layout."""
    if (to_kind := _FORMATS[format_name].to_kind) is None:
        return boxes
    xp, numbers = namespace(boxes), to_compute_type(boxes)
    columns = to_kind(*xp.moveaxis(to_float64(numbers), -1, 0))
    return cast(xp.stack(columns, -1), numbers.dtype)


def stated_convention(values: Any) -> str | None:
    """Return the convention of the angles in `BoundingBoxes`, or None for any other boxes."""
    is_rotated = is_bounding_boxes(values) and _FORMATS[values.format.value].kind is RBOX
    return _TORCHVISION if is_rotated else None


def has_angles(boxes: Array) -> bool:
    """Whether an array [..., width] holds a kind of box that has an angle."""
    return bool(boxes.ndim) and any(boxes.shape[-1] == width for width in _ANGLED_KINDS)


def convert_angles(boxes: Array, old: str | None, new: str | None) -> Array:
    """Convert the angles of boxes [..., width], if they have any. None means clockwise radians.

    >>> import numpy as np
    >>> convert_angles(np.array([5, 5, 4, 2, 30]), "opencv", "deg-ccw")
    array([  5.,   5.,   4.,   2., -30.])
    """
    if old == new:
        return boxes
    factor = radians_per_unit(old or "rad-cw") / radians_per_unit(new or "rad-cw")
    if factor == 1 or not has_angles(boxes):
        return boxes
    given = Boxes(to_compute_type(boxes), _ANGLED_KINDS[int(boxes.shape[-1])])
    # A negative factor turns 0 into -0.0. Adding zero changes it back to 0.0.
    return given.with_angles(lambda angles: angles * factor + 0.0).numbers
