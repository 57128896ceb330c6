"""The images on which a detector did worst, as outlines to draw over the image files."""

import base64
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np

from obbtool.analysis.details import Details
from obbtool.analysis.operating_point import by_image
from obbtool.arrays import Floats
from obbtool.boxes.kinds import RBOX, Boxes
from obbtool.errors import quoted, warn, worded
from obbtool.evaluation.matching import Verdict
from obbtool.joining.coordinates import looks_normalised

SHOWN, MAX_OUTLINES, SIDE = 6, 2000, 1000
"""A scene is drawn SIDE units along its longer side."""
_PICTURE_SIDE = 1600


class Scene(NamedTuple):
    name: str
    size: tuple[float, float]
    outlines: dict[str, tuple[int, str]]
    """For TP, FP and missed objects: the count, and an SVG path of the first MAX_OUTLINES."""
    picture: str | None


def worst(details: Details) -> list[Scene]:
    """The images with the most false positives plus false negatives, at the best-F1 threshold."""
    matches, kept = details.matches, details.kept
    truth, verdicts = matches.inputs.truth, matches.verdicts[0, :kept]
    _, false_positives, misses = by_image(matches, kept)
    is_missed = ~matches.ignored
    is_missed[matches.matched[:kept][verdicts == Verdict.TRUE_POSITIVE]] = False

    scenes, folder = [], truth.image_table.folder
    for code in np.argsort(-(false_positives + misses), kind="stable")[
        : min(SHOWN, np.count_nonzero(false_positives + misses))
    ]:
        name, is_here = truth.images.table[code], matches.images[:kept] == code
        boxes = {
            kind: matches.shapes[0][matches.ranking[:kept][is_here & (verdicts == verdict)]]
            for kind, verdict in (("hit", Verdict.TRUE_POSITIVE), ("alarm", Verdict.FALSE_POSITIVE))
        } | {"miss": matches.shapes[1][is_missed & (truth.images.codes == code)]}
        points = {kind: _points(own[:MAX_OUTLINES]) for kind, own in boxes.items()}
        size = (
            (1.0, 1.0)
            if looks_normalised(truth) and name in truth.image_table.sizes
            else truth.image_table.sizes.get(name)
        )
        origin, extent = _frame(
            np.concatenate([own.reshape(-1, 2) for own in points.values()]), size
        )
        scale = SIDE / extent.max()
        outlines = {
            kind: (len(boxes[kind]), _path((own - origin) * scale)) for kind, own in points.items()
        }
        file = truth.image_table.files.get(name) if size else None
        if folder and not file:
            warn(f"{folder} has no image file for {quoted(name)}, so only its boxes are drawn.")
        picture = _embedded(Path(folder) / file) if folder and file else None
        scenes.append(
            Scene(str(name), tuple((extent * scale).round(1).tolist()), outlines, picture)
        )
    return scenes


def _points(boxes: Boxes) -> Floats:
    """Corners as [boxes, corners, 2]. A polygon with many becomes its minimum-area rectangle."""
    outlines = RBOX.corners(boxes.rectangles()) if boxes.width > 16 else boxes.corners()
    return np.asarray(outlines, np.float64).reshape(len(outlines), outlines.shape[1] // 2, 2)


def _frame(points: Floats, size: tuple[float, float] | None) -> tuple[Floats, Floats]:
    if size:
        return np.zeros(2), np.array(size, np.float64)
    low, extent = points.min(axis=0), np.ptp(points, axis=0)
    margin = 0.03 * extent.max() or 1.0
    return low - margin, extent + 2 * margin


def _path(points: Floats) -> str:
    rows = points.clip(-SIDE, 2 * SIDE).round(1).reshape(len(points), points.shape[1] * 2).tolist()
    return "".join(f"M{' '.join(f'{number:g}' for number in row)}Z" for row in rows)


def _embedded(path: Path) -> str | None:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as opened:
            is_deep = opened.mode[0] in "IF"
            picture = opened.convert("F") if is_deep else opened
            picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
            picture = ImageOps.exif_transpose(picture)
        if is_deep:  # Such as radar in 16 bits, which would be clipped to white.
            values = np.nan_to_num(np.asarray(picture))
            picture = Image.fromarray(
                np.interp(values, np.quantile(values, [0.02, 0.98]), [0, 255])
            )
        picture.convert("RGB").save(data := io.BytesIO(), "JPEG", quality=75)
    except Image.DecompressionBombError:
        remedy = worded(command_line="", python=" Raise PIL.Image.MAX_IMAGE_PIXELS to draw it.")
        warn(f"{path}: this image has too many pixels, so only its boxes are drawn.{remedy}")
        return None
    except (OSError, ValueError):
        warn(f"{path}: this image cannot be read, so only its boxes are drawn.")
        return None
    return f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"
