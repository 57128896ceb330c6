"""Angle conventions and ranges.

An rbox's width lies along (cos angle, sin angle). With y downward, the angle turns clockwise:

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
"""What one unit of each convention is in obbtool's own, clockwise radians."""
ANGLE_ALIASES = {
    "cvat": "deg-cw",
    "detectron2": "deg-ccw",
    "mmcv": "rad-cw",
    "mmrotate": "rad-cw",
    "opencv": "deg-cw",
    "torchvision": "deg-ccw",
    "ultralytics": "rad-cw",
}
FULL_TURN = 6.2832
"""2π, rounded up as files print it."""
ANGLE_RANGES = {"oc": 0.0, "le90": -math.pi / 2, "le135": -math.pi / 4}
"""Where each range of angles begins."""


def radians_per_unit(convention: str) -> float:
    """One unit of a convention, or of the tool that it is named after, in clockwise radians."""
    one_of("angle convention", convention, [*ANGLE_UNITS, *ANGLE_ALIASES])
    return ANGLE_UNITS[ANGLE_ALIASES.get(convention, convention)]


def in_range(rboxes: Array, name: str) -> Array:
    """The same boxes with angles in (0, π/2] for oc, or else with the longer side as the width.

    >>> in_range(np.array([[0.0, 0, 2, 8, 0]]), "le90").round(3)
    array([[ 0.   ,  0.   ,  8.   ,  2.   , -1.571]])
    """
    xp, angles, quarter = namespace(rboxes), to_float64(rboxes[:, 4]), math.pi / 2
    if name == "oc":
        turns = xp.ceil(angles / quarter) - 1
        low, high = float(xp.finfo(rboxes.dtype).tiny), quarter
    else:
        swaps, low = cast(rboxes[:, 2] < rboxes[:, 3], angles.dtype), ANGLE_RANGES[name]
        turns = 2 * xp.floor((angles - swaps * quarter - low) / math.pi) + swaps
        high = math.nextafter(low + math.pi, 0)
    sides = xp.where((turns % 2 == 1)[:, None], rboxes[:, [3, 2]], rboxes[:, 2:4])
    turned = cast(xp.clip(angles - turns * quarter, low, high), rboxes.dtype)
    return xp.column_stack([rboxes[:, :2], sides, turned])


def turned_to(leaders: Floats, rboxes: Floats) -> Floats:
    """Of a box's spellings, a quarter turn apart, the one with corners nearest to the leader's."""

    def spelt(sides: list[int], turn: float) -> tuple[Floats, Floats]:
        gap = rboxes[:, 4] + turn - leaders[:, 4]
        gap -= math.pi * np.rint(gap / math.pi)
        nearness = np.sum(rboxes[:, sides] * leaders[:, 2:4], axis=1) * np.cos(gap)
        return np.column_stack([rboxes[:, :2], rboxes[:, sides], leaders[:, 4] + gap]), nearness

    (plain, plain_nearness), (swapped, nearness) = spelt([2, 3], 0), spelt([3, 2], math.pi / 2)
    return np.where((nearness > plain_nearness)[:, None], swapped, plain)
