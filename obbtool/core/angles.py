"""Angle conventions and ranges.

An rbox's width lies along (cos angle, sin angle). With y pointing down, the angle is clockwise:

    +------> x
    |  `-.   ) angle, in radians
    v     `-. width
    y
"""

import math

import numpy as np

from obbtool.core.arrays import Array, Floats, cast, namespace, to_float64
from obbtool.core.errors import one_of

ANGLE_UNITS = {"rad-cw": 1.0, "rad-ccw": -1.0, "deg-cw": math.pi / 180, "deg-ccw": -math.pi / 180}
"""One unit of each convention, in clockwise radians, which obbtool uses internally."""
ANGLE_ALIASES = {
    "cvat": "deg-cw",
    "detectron2": "deg-ccw",
    "mmcv": "rad-cw",
    "mmrotate": "rad-cw",
    "opencv": "deg-cw",
    "torchvision": "deg-ccw",
    "ultralytics": "rad-cw",
}
"""The convention that each tool uses."""
FULL_TURN = 6.2832
"""2π, rounded up as files print it."""
ANGLE_RANGES = {"oc": 0.0, "le90": -math.pi / 2, "le135": -math.pi / 4}
"""The lower limit of each range of angles."""


def radians_per_unit(convention: str) -> float:
    """Return one unit of a convention in clockwise radians. A tool's name is accepted too."""
    one_of("angle convention", convention, [*ANGLE_UNITS, *ANGLE_ALIASES])
    return ANGLE_UNITS[ANGLE_ALIASES.get(convention, convention)]


def in_range(rboxes: Array, name: str) -> Array:
    """Rewrite rboxes so that their angles lie in the named range. The shapes do not change.

    For "oc", angles are in (0, π/2]. For "le90" and "le135", the longer side becomes the width.

    >>> in_range(np.array([[0.0, 0, 2, 8, 0]]), "le90").round(3)
    array([[ 0.   ,  0.   ,  8.   ,  2.   , -1.571]])
    """
    xp, angles, quarter = namespace(rboxes), to_float64(rboxes[:, 4]), math.pi / 2
    if name == "oc":
        quarter_turns = xp.ceil(angles / quarter) - 1
        low, high = float(xp.finfo(rboxes.dtype).tiny), quarter
    else:
        swaps, low = cast(rboxes[:, 2] < rboxes[:, 3], angles.dtype), ANGLE_RANGES[name]
        quarter_turns = 2 * xp.floor((angles - swaps * quarter - low) / math.pi) + swaps
        high = math.nextafter(low + math.pi, 0)
    sides = xp.where((quarter_turns % 2 == 1)[:, None], rboxes[:, [3, 2]], rboxes[:, 2:4])
    new_angles = cast(xp.clip(angles - quarter_turns * quarter, low, high), rboxes.dtype)
    return xp.column_stack([rboxes[:, :2], sides, new_angles])


def turned_to(references: Floats, rboxes: Floats) -> Floats:
    """Rewrite each rbox so that its corners are nearest to those of its reference box.

    The same rectangle can be written in four ways, whose angles are a quarter turn apart.
    """

    def rewrite(sides: list[int], turn: float) -> tuple[Floats, Floats]:
        gap = rboxes[:, 4] + turn - references[:, 4]
        gap -= math.pi * np.rint(gap / math.pi)
        nearness = np.sum(rboxes[:, sides] * references[:, 2:4], axis=1) * np.cos(gap)
        return np.column_stack([rboxes[:, :2], rboxes[:, sides], references[:, 4] + gap]), nearness

    unswapped, unswapped_nearness = rewrite([2, 3], 0)
    swapped, swapped_nearness = rewrite([3, 2], math.pi / 2)
    return np.where((swapped_nearness > unswapped_nearness)[:, None], swapped, unswapped)
