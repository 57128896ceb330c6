"""Move, turn and mirror each box about its own centre, whatever its kind.

Points are complex numbers, x + iy, so that a clockwise turn on screen is a product.
"""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from obbtool.core.arrays import Floats
from obbtool.core.boxes import HBOX, QUAD, RBOX, Boxes
from obbtool.core.values import Value

Points = NDArray[np.complex128]


class Frame(Value, frozen=True):
    """The rbox that each box was most likely made from.

    A quad's first side is its width. A polygon has the frame of its bounding box.
    """

    centres: Points
    widths: Floats
    heights: Floats
    angles: Floats

    @classmethod
    def of(cls, boxes: Boxes) -> Self:
        if boxes.kind is QUAD:
            first, second, third, fourth = _points(boxes).T
            along, across = third - fourth + second - first, third - second + fourth - first
            centres = (first + second + third + fourth) / 4
            return cls(centres, abs(along) / 2, abs(across) / 2, np.angle(along))
        upright = boxes if boxes.kind.is_rectangle else Boxes(boxes.bounding_boxes(), HBOX)
        x, y, widths, heights, angles = upright.rectangles().T
        return cls(x + 1j * y, widths, heights, angles)


def centres_of(boxes: Boxes) -> Points:
    return Frame.of(boxes).centres


def moved(boxes: Boxes, steps: Points) -> Boxes:
    if boxes.kind is not RBOX:
        return _with_points(boxes, _points(boxes) + steps[:, None])
    numbers = boxes.numbers.copy()
    numbers[:, 0] += steps.real
    numbers[:, 1] += steps.imag
    return boxes.with_numbers(numbers)


def turned(boxes: Boxes, angles: Floats) -> Boxes:
    """Clockwise, in radians. An hbox has lost its angle, and stays as it is."""
    if boxes.kind.is_rectangle:
        return boxes.with_angles(lambda own: own + angles)
    centres = centres_of(boxes)[:, None]
    return _with_points(boxes, centres + (_points(boxes) - centres) * np.exp(1j * angles)[:, None])


def quarter_turned(boxes: Boxes) -> Boxes:
    """The width becomes the height."""
    if boxes.kind is RBOX:
        return boxes.with_numbers(boxes.numbers[:, [0, 1, 3, 2, 4]])
    centres = centres_of(boxes)[:, None]
    result = _with_points(boxes, centres + (_points(boxes) - centres) * 1j)
    return result.with_numbers(result.kind.with_positive_sides(result.numbers))


def mirrored(boxes: Boxes) -> Boxes:
    """With the opposite angle. Corners keep the direction in which they run."""
    if boxes.kind.is_rectangle:
        return boxes.with_angles(lambda own: 0.0 - own)
    centres = centres_of(boxes)[:, None]
    return _with_points(boxes, centres + np.conj(_points(boxes)[:, ::-1] - centres))


def transposed(boxes: Boxes) -> Boxes:
    """With x and y swapped."""
    if boxes.kind is not RBOX:
        return boxes.with_numbers(boxes.numbers[:, np.arange(boxes.width) ^ 1])
    return mirrored(boxes.with_numbers(boxes.numbers[:, [1, 0, 3, 2, 4]]))


def _points(boxes: Boxes) -> Points:
    """[N, corners]. An hbox has two."""
    return np.ascontiguousarray(boxes.numbers, np.float64).view(np.complex128)


def _with_points(boxes: Boxes, points: Points) -> Boxes:
    numbers = np.ascontiguousarray(points).view(np.float64)
    return boxes.with_numbers(numbers.astype(boxes.dtype, copy=False))
