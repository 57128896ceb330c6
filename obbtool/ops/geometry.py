"""Changing boxes from one kind to another, measuring them and moving them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from obbtool.backends.host import checked
from obbtool.core.affine import Affine
from obbtool.core.angles import ANGLE_RANGES
from obbtool.core.arrays import Array, Indices, as_array, cast
from obbtool.core.boxes import (
    HBOX,
    KINDS,
    RBOX,
    Boxes,
    BoxKind,
    as_batch,
    check_finite,
    has_corner_axis,
    in_argument,
)
from obbtool.core.coordinates import check_antimeridian, spaces_in
from obbtool.core.detections import Detections, without_image_keys
from obbtool.core.errors import Locate, OptionError, counted, one_of, option, warn
from obbtool.core.images import IMAGE_KEYS
from obbtool.core.units import Unit, unit_of_pixels
from obbtool.ops.tables import TableLike, as_table, is_table_like

# JOINED from ops.conversion: Changing the kind of a table's boxes, with a warning where that
# changes their shape.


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


# JOINED from ops.geometry: Changing boxes from one kind to another, measuring them and moving them.


def convert(
    boxes: ArrayLike | TableLike, to: str, *, angle_range: str | None = None, box: str | None = None
) -> Any:
    """Convert boxes to another kind.

    Where the new kind cannot hold a shape, the result encloses it: an hbox is the bounding box, and
    an rbox the minimum-area rectangle, as is the quad of a polygon with more corners. For a table,
    a warning counts the boxes whose shape changed. A 3D box becomes its footprint.

    Parameters
    ----------
    boxes : array_like, Tensor, Detections or path
        Upright boxes [..., 4], rotated boxes [..., 5], or corners [..., 2K] or [..., K, 2].
    to : {"hbox", "rbox", "quad", "poly"}
        The kind to convert to.
    angle_range : {"oc", "le90", "le135"}, optional
        The range of rbox angles. By default they stay as they are, and fitted ones are "le90".
    box : str, optional
        The kind of box, where the shape does not tell: "box3d" for [..., 7].

    Returns
    -------
    ndarray, Tensor or Detections
        With one axis for each box's numbers, in float32 if the input was no wider.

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
    if is_table_like(boxes):
        return as_kind(as_table(boxes, box), kind, angle_range)
    given, leading = _checked_batch(boxes, box)
    numbers = given.converted(kind, angle_range).as_array()
    # A new array, even if nothing had to change.
    return (numbers + 0).reshape(*leading, numbers.shape[1])


def area(boxes: ArrayLike | TableLike, *, box: str | None = None) -> Array:
    """The area of each box, or of a 3D box's footprint.

    Parameters
    ----------
    boxes : array_like, Tensor, Detections or path
        Upright boxes [..., 4], rotated boxes [..., 5], or corners [..., 2K] or [..., K, 2].
    box : str, optional
        The kind of box, where the shape does not tell: "box3d" for [..., 7].

    Returns
    -------
    ndarray or Tensor of shape [...]
        In float32 if the input was no wider. A tensor keeps its gradients.

    Examples
    --------
    >>> area([[5, 5, 4, 2, 0.3]]), area([[[0, 0], [4, 0], [0, 3]]])
    (array([8.]), array([6.]))
    """
    if is_table_like(boxes):
        return as_table(boxes, box).geometry.measure(lambda own: cast(own.area(), own.dtype))
    given, leading = _checked_batch(boxes, box)
    return cast(given.area(), given.dtype).reshape(leading)


def transform(boxes: ArrayLike | TableLike, matrix: ArrayLike, *, box: str | None = None) -> Any:
    """Apply an affine transform, such as a flip, a resize, a rotation or a shift.

    The kind of box stays if the matrix lets it: an hbox's under a matrix that keeps the axes, and
    an rbox's under one that keeps angles. Otherwise the result is the four corners. Of a 3D box,
    only the footprint is transformed, and the matrix must keep angles.

    Parameters
    ----------
    boxes : array_like, Tensor, Detections or path
        Upright boxes [..., 4], rotated boxes [..., 5], or corners [..., 2K] or [..., K, 2].
        A table forgets its unit, and its images' sizes and systems, which no longer hold.
    matrix : array_like of shape [2, 3]
        [[a, b, tx], [c, d, ty]] takes (x, y) to (a x + b y + tx, c x + d y + ty), as in OpenCV.
    box : str, optional
        The kind of box, where the shape does not tell: "box3d" for [..., 7].

    Returns
    -------
    ndarray, Tensor or Detections
        In float32 if the input was no wider. Corners given as [..., K, 2] keep that shape.

    Examples
    --------
    >>> transform([[10, 20, 8, 4, 0.5]], [[-1, 0, 100], [0, 1, 0]]).round(3)
    array([[90.   , 20.   ,  8.   ,  4.   ,  2.642]])
    >>> transform([[0, 0, 2, 2, 0]], [[3, 0, 0], [0, 1, 0]])
    array([[-3., -1.,  3., -1.,  3.,  1., -3.,  1.]])
    """
    affine = Affine.of_matrix(matrix)

    def moved(given: Boxes, locate: Locate) -> Boxes:
        with np.errstate(all="ignore"):
            result = given.transformed(affine).astype(given.dtype)
        check_finite(result.numbers, locate)
        return result

    if is_table_like(boxes):
        table = without_image_keys(as_table(boxes, box), IMAGE_KEYS)
        geometry = table.geometry.map(lambda rows, own: moved(own, table.origins.locator(rows)))
        return replace(
            table,
            geometry=geometry,
            unit=unit_of_pixels(geometry, [table.images], Unit.AS_GIVEN),
            image_table=table.image_table.replace(sizes={}, crs={}, files={}),
        )
    values: Any = boxes
    array = as_array(values, "boxes")
    given, leading = _checked_batch(array, box)
    numbers = moved(given, in_argument("the transformed boxes")).numbers
    return numbers.reshape(array.shape if has_corner_axis(array) else (*leading, numbers.shape[1]))


def _checked_batch(values: Any, box: str | None) -> tuple[Boxes, tuple[int, ...]]:
    boxes, leading = as_batch(values, "boxes", box)
    return checked(boxes, "boxes"), leading
