"""Converting boxes to another kind, measuring their area, and applying affine transforms."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from obbtool.backends.host import validate_boxes
from obbtool.core.affine import Affine
from obbtool.core.arrays import Array, Indices, cast
from obbtool.core.boxes import ANGLE_RANGES, HBOX, KINDS, RBOX, Boxes, BoxKind
from obbtool.core.conventions import as_box_array, convert_angles
from obbtool.core.coordinates import check_antimeridian, coordinate_spaces
from obbtool.core.detections import Detections, drop_image_keys
from obbtool.core.errors import OptionError, RowLocator, one_of, option, plural, warn
from obbtool.core.images import IMAGE_KEYS
from obbtool.core.units import Unit, infer_unit_assuming_pixels
from obbtool.core.validation import argument_locator, as_batch, check_finite, has_corner_axis
from obbtool.ops.angles import in_radians
from obbtool.ops.tables import TableLike, as_table, is_table_like

_AREA_TOLERANCE = 1e-3
"""A smaller relative gain in area is not a change of shape. Rounding in a file can cause it."""


def convert(
    boxes: ArrayLike | TableLike,
    to: str,
    *,
    angle_range: str | None = None,
    box: str | None = None,
    angle: str | None = None,
) -> Any:
    """Convert boxes to another kind.

    If the new kind cannot hold a shape, the result encloses it. An hbox is then the bounding box.
    An rbox is the minimum-area rectangle, and so is the quad of a polygon with more corners. A 3D
    box becomes its footprint. For a table, a warning counts the boxes whose shape changed.

    Parameters
    ----------
    boxes : array_like, Tensor, Detections or path
        Axis-aligned boxes [..., 4], rotated boxes [..., 5], or corners [..., 2K] or [..., K, 2].
    to : {"hbox", "rbox", "quad", "poly", "box3d"}
        The kind of box to convert to. If this kind cannot represent a shape exactly, the new box
        encloses the shape.

        Only boxes that are already 3D can be converted to "box3d".
    angle_range : {"oc", "le90", "le135"}, optional
        The range to put rbox angles in. By default they are unchanged, and rboxes that are fitted
        to polygons use le90.

        The range applies in clockwise radians, before the conversion to `angle`.
    box : str, optional
        The kind of box. By default the shape decides, but 7 numbers need "box3d".
    angle : str, optional
        The convention of the angles in the input and in a resulting array, such as "deg-ccw" or
        "opencv", as for `obbtool.read`. By default, clockwise radians.

    Returns
    -------
    ndarray, Tensor or Detections
        The last axis holds the numbers of each box. float32 or a narrower float gives float32.

    Examples
    --------
    >>> convert([[5, 5, 4, 2, 0]], "quad")
    array([[3., 4., 7., 4., 7., 6., 3., 6.]])
    >>> convert([[[0, 0], [2, 0], [2, 8], [0, 8]]], "rbox").round(3)
    array([[ 1.   ,  4.   ,  8.   ,  2.   , -1.571]])
    """
    kind = KINDS[one_of("kind of box", to, KINDS)]
    if angle_range is not None:
        one_of("angle range", angle_range, ANGLE_RANGES)
        if kind is not RBOX:
            raise OptionError(f"only rboxes have angles. Leave out {option('angle_range')}.")
    if angle is not None:
        (boxes,) = in_radians(angle, box, boxes=boxes)
    if is_table_like(boxes):
        return as_kind(as_table(boxes, box), kind, angle_range)
    given, leading = _checked_batch(boxes, box)
    numbers = convert_angles(given.convert(kind, angle_range).as_array(), None, angle)
    # Adding 0 makes a new array or tensor, even if nothing had to change.
    return (numbers + 0).reshape(*leading, numbers.shape[1])


def area(
    boxes: ArrayLike | TableLike, *, box: str | None = None, angle: str | None = None
) -> Array:
    """Compute the area of each box, or of a 3D box's footprint.

    Parameters
    ----------
    boxes : array_like, Tensor, Detections or path
        Axis-aligned boxes [..., 4], rotated boxes [..., 5], or corners [..., 2K] or [..., K, 2].
    box : str, optional
        The kind of box. By default the shape decides, but 7 numbers need "box3d".
    angle : str, optional
        The convention of the angles, such as "deg-ccw" or "opencv", as for `obbtool.read`. By
        default, clockwise radians.

    Returns
    -------
    ndarray or Tensor of shape [...]
        float32 or a narrower float gives float32. A tensor keeps its gradients.

    Examples
    --------
    >>> area([[5, 5, 4, 2, 0.3]]), area([[[0, 0], [4, 0], [0, 3]]])
    (array([8.]), array([6.]))
    """
    if angle is not None:
        (boxes,) = in_radians(angle, box, boxes=boxes)
    if is_table_like(boxes):
        return as_table(boxes, box).geometry.measure(lambda part: cast(part.area(), part.dtype))
    given, leading = _checked_batch(boxes, box)
    return cast(given.area(), given.dtype).reshape(leading)


def transform(
    boxes: ArrayLike | TableLike,
    matrix: ArrayLike,
    *,
    box: str | None = None,
    angle: str | None = None,
) -> Any:
    """Apply an affine transform, such as a flip, a resize, a rotation or a shift.

    An hbox stays an hbox if the matrix keeps the axes, and an rbox stays an rbox if the matrix
    keeps angles. Otherwise the result is the four corners. For a 3D box, only the footprint is
    transformed, and the matrix must keep angles.

    Parameters
    ----------
    boxes : array_like, Tensor, Detections or path
        Axis-aligned boxes [..., 4], rotated boxes [..., 5], or corners [..., 2K] or [..., K, 2].
        A table loses its unit and its images' sizes and coordinate systems, which no longer apply.
    matrix : array_like of shape [2, 3]
        [[a, b, tx], [c, d, ty]] takes (x, y) to (a x + b y + tx, c x + d y + ty), as in OpenCV.
    box : str, optional
        The kind of box. By default the shape decides, but 7 numbers need "box3d".
    angle : str, optional
        The convention of the angles in the input and in a resulting array, such as "deg-ccw" or
        "opencv", as for `obbtool.read`. By default, clockwise radians.

    Returns
    -------
    ndarray, Tensor or Detections
        float32 or a narrower float gives float32. Corners given as [..., K, 2] keep that shape.

    Examples
    --------
    >>> transform([[10, 20, 8, 4, 0.5]], [[-1, 0, 100], [0, 1, 0]]).round(3)
    array([[90.   , 20.   ,  8.   ,  4.   ,  2.642]])
    >>> transform([[0, 0, 2, 2, 0]], [[3, 0, 0], [0, 1, 0]])
    array([[-3., -1.,  3., -1.,  3.,  1., -3.,  1.]])
    """
    affine = Affine.from_matrix(matrix)

    def apply(given: Boxes, locate: RowLocator) -> Boxes:
        with np.errstate(all="ignore"):
            result = given.transform(affine).astype(given.dtype)
        check_finite(result.numbers, locate)
        return result

    if angle is not None:
        (boxes,) = in_radians(angle, box, boxes=boxes)
    if is_table_like(boxes):
        table = drop_image_keys(as_table(boxes, box), IMAGE_KEYS)
        geometry = table.geometry.map(lambda rows, part: apply(part, table.origins.locator(rows)))
        return replace(
            table,
            geometry=geometry,
            unit=infer_unit_assuming_pixels(geometry, [table.images], Unit.AS_GIVEN),
            image_table=table.image_table.replace(sizes={}, crs={}, files={}),
        )
    array = as_box_array(boxes, "boxes")
    given, leading = _checked_batch(array, box)
    numbers = apply(given, argument_locator("the transformed boxes")).numbers
    numbers = convert_angles(numbers, None, angle)
    return numbers.reshape(array.shape if has_corner_axis(array) else (*leading, numbers.shape[1]))


def as_kind(
    detections: Detections, kind: BoxKind | None, angle_range: str | None = None
) -> Detections:
    """Convert each box of a table to an enclosing box of `kind`, and warn if shapes change.

    If `kind` is None, only the angles of rboxes change.
    """
    empty_fractions = np.zeros(len(detections))
    if kind and kind.is_rectangle and detections.geometry.kinds() != {kind}:
        check_antimeridian(detections)

    def convert_rows(rows: Indices, boxes: Boxes) -> Boxes:
        if kind is None or kind is boxes.kind:
            return boxes.convert(boxes.kind, angle_range)
        new = boxes.astype(np.float64).convert(kind, angle_range)
        is_fitted = not boxes.kind.is_rectangle and new.kind is not HBOX and new.width < boxes.width
        if is_fitted and any(space.unit is Unit.DEGREES for space in coordinate_spaces(detections)):
            warn(
                "a rectangle fitted in longitude and latitude is not a rectangle on the ground. "
                f"Convert the boxes to metres first, with {option('to_crs')}."
            )
        areas = new.area()
        filled = boxes.area() / np.maximum(areas, np.finfo(float).tiny)
        empty_fractions[rows] = np.where(areas, 1 - filled, 0)
        return new.astype(boxes.dtype)

    geometry = detections.geometry.map(convert_rows)
    if count := int(np.sum(empty_fractions > _AREA_TOLERANCE)):
        worst = int(empty_fractions.argmax())
        shape = "an axis-aligned rectangle" if kind is HBOX else "a rectangle"
        warn(
            f"converting to {shape} changed the shape of {plural(count, 'box')}. The largest "
            f"change is at {detections.origins.locate(worst)}, where the original shape covers "
            f"{1 - empty_fractions[worst]:.0%} of the rectangle."
        )
    return replace(detections, geometry=geometry)


def _checked_batch(values: Any, box: str | None) -> tuple[Boxes, tuple[int, ...]]:
    boxes, leading = as_batch(values, "boxes", box)
    return validate_boxes(boxes, "boxes"), leading
