"""Map boxes from the network's resized input back to the original image."""

import numpy as np

from obbtool.core.affine import Affine
from obbtool.core.arrays import Floats
from obbtool.core.boxes import RBOX, Boxes
from obbtool.core.images import Size

RESIZES = ("letterbox", "top-left", "stretch")
"""Scaled to fit and padded on both sides; padded to the right and below; or scaled to fill."""


def to_original(boxes: Boxes, originals: Floats, seen: Size, resize: str) -> Boxes:
    """Map hboxes or rboxes from a network input of size `seen` to their sizes in `originals`.

    Unequal stretching shears an rbox, so those then come back as quads.

    >>> box, original = Boxes(np.array([[320.0, 320, 40, 20, 0.5]]), RBOX), np.array([[1280, 720]])
    >>> to_original(box, original, (640, 640), "letterbox").numbers.tolist()
    [[640.0, 360.0, 80.0, 40.0, 0.5]]
    """
    sizes = np.broadcast_to(seen, originals.shape).astype(np.float64)
    if resize != "stretch":
        # Sizes are rounded to whole pixels, so the x and y gains differ slightly. As in Ultralytics
        # and mmrotate, an rbox's width uses the x gain and its height the y gain, whatever its
        # angle.
        fitted = originals * (sizes / originals).min(axis=1, keepdims=True)
        sizes = np.maximum(np.rint(fitted) if resize == "letterbox" else np.floor(fitted + 0.5), 1)
    gains, margins = sizes / originals, (seen - sizes) // 2 * (resize == "letterbox")

    affine = Affine(
        dx=-margins[:, 0], dy=-margins[:, 1], x_divisor=gains[:, 0], y_divisor=gains[:, 1]
    )
    if boxes.kind is RBOX and resize != "stretch":
        centres, sides, angles = np.split(boxes.numbers, [2, 4], axis=1)
        moved = boxes.with_numbers(np.hstack([affine.move(centres), sides / gains, angles]))
    else:
        moved = boxes.transformed(affine)
    return moved.astype(boxes.dtype)
