"""From the picture that a network saw back to the original image."""

import numpy as np

from obbtool.arrays import Floats
from obbtool.boxes.kinds import corners, kind_of

RESIZES = ("letterbox", "top-left", "stretch")
"""Scaled to fit and padded on both sides; padded to the right and below; or scaled to fill."""


def to_original(boxes: Floats, originals: Floats, seen: tuple[int, int], resize: str) -> Floats:
    """Hboxes or rboxes on a picture of size `seen`, each moved to an image of its `originals` row.

    Unequal stretching shears an rbox, so those then come back as quads.

    >>> box, original = np.array([[320.0, 320, 40, 20, 0.5]]), np.array([[1280.0, 720]])
    >>> to_original(box, original, (640, 640), "letterbox").tolist()
    [[640.0, 360.0, 80.0, 40.0, 0.5]]
    """
    sizes = np.broadcast_to(seen, originals.shape).astype(np.float64)
    if resize != "stretch":
        # Whole pixels, so the two gains differ a little. As in Ultralytics and mmrotate, an rbox's
        # width then takes the one and its height the other, whatever its angle.
        fitted = originals * (sizes / originals).min(axis=1, keepdims=True)
        sizes = np.maximum(np.rint(fitted) if resize == "letterbox" else np.floor(fitted + 0.5), 1)
    gains, margins = sizes / originals, (seen - sizes) // 2 * (resize == "letterbox")

    if kind_of(boxes.shape[1]) == "rbox" and not (resize == "stretch" and _differ(gains)):
        moved = np.hstack([(boxes[:, :2] - margins) / gains, boxes[:, 2:4] / gains, boxes[:, 4:]])
    else:
        points = boxes if kind_of(boxes.shape[1]) == "hbox" else corners(boxes)
        count = points.shape[1] // 2
        moved = (points - np.tile(margins, count)) / np.tile(gains, count)
    return moved.astype(boxes.dtype)


def _differ(gains: Floats) -> bool:
    return not np.allclose(gains[:, 0], gains[:, 1], rtol=1e-9, atol=0)
