"""Cut a box out of its picture, upright."""

import numpy as np
from PIL import Image

from obbtool.core.arrays import Floats
from obbtool.core.boxes import QUAD, RBOX, Boxes
from obbtool.core.images import Size
from obbtool.core.polygons import signed_areas, untangled
from obbtool.io.images.pixels import Pixels

MAX_CROP_PIXELS = 1 << 26
_REACH = 3
"""How far bicubic sampling looks beyond a point."""


def frames(boxes: Boxes, is_y_up: bool) -> Boxes:
    """Four corners for each box, of which the first becomes the top left of its crop.

    The top is an rbox's width, a quad's own first edge, or the long side of a polygon's rectangle.
    """
    wide = boxes.astype(np.float64)
    if not boxes.kind.is_rectangle and boxes.width == 8:
        return wide
    corners = (wide if boxes.kind.is_rectangle else wide.converted(RBOX)).corners()
    return Boxes(corners[:, [6, 7, 4, 5, 2, 3, 0, 1]] if is_y_up else corners, QUAD)


def cropped(pixels: Pixels, size: Size, frame: Floats, margin: int) -> Image.Image | None:
    """What lies beyond the picture is black. None for a box outside it, or one too large."""
    corners = untangled(frame.reshape(1, 8))
    # Read anticlockwise, the corners would mirror the crop.
    a, b, c, d = corners.reshape(4, 2)[[0, 3, 2, 1] if signed_areas(corners)[0] < 0 else slice(4)]
    sides = np.linalg.norm([[b - a, c - d], [d - a, c - b]], axis=2).mean(axis=1).round().clip(1)
    is_outside = (frame.min(axis=0) >= size).any() or (frame.max(axis=0) <= 0).any()
    if is_outside or (sides + 2 * margin).prod() > MAX_CROP_PIXELS:
        return None

    # Pillow's QUAD mapping is bilinear, so the margin's corners are found by extending that.
    outer = np.array([[0, 0], [0, 1], [1, 1], [1, 0]])
    u, v = (outer + (2 * outer - 1) * margin / sides).T[:, :, None]
    source = (1 - v) * ((1 - u) * a + u * b) + v * ((1 - u) * d + u * c)
    left, top = np.floor(source.min(axis=0) - _REACH).clip(0, size).astype(int).tolist()
    right, bottom = np.ceil(source.max(axis=0) + _REACH).clip(0, size).astype(int).tolist()
    width, height = (sides + 2 * margin).astype(int).tolist()
    return pixels.window((left, top, right, bottom)).transform(
        (width, height),
        Image.Transform.QUAD,
        (source - (left, top)).ravel().tolist(),
        Image.Resampling.BICUBIC,
    )
