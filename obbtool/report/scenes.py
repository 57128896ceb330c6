"""The images on which a detector did worst, as outlines to draw over the image files."""

import base64
import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from obbtool.analysis.details import Details
from obbtool.analysis.operating_point import by_image
from obbtool.arrays import Floats
from obbtool.boxes.kinds import RBOX, Boxes
from obbtool.errors import quoted, warn, worded
from obbtool.evaluation.matching import Verdict
from obbtool.geo import rasters
from obbtool.geo.libraries import is_installed
from obbtool.geo.systems import moved
from obbtool.image_table import ImageTable, Size
from obbtool.joining.coordinates import looks_normalised
from obbtool.joining.spaces import is_on_a_map
from obbtool.names import Name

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
    is_a_map = is_on_a_map(truth)
    for code in np.argsort(-(false_positives + misses), kind="stable")[
        : min(SHOWN, np.count_nonzero(false_positives + misses))
    ]:
        name, is_here = truth.images.table[code], matches.images[:kept] == code
        boxes = {
            kind: matches.shapes[0][matches.ranking[:kept][is_here & (verdicts == verdict)]]
            for kind, verdict in (("hit", Verdict.TRUE_POSITIVE), ("alarm", Verdict.FALSE_POSITIVE))
        } | {"miss": matches.shapes[1][is_missed & (truth.images.codes == code)]}
        points = {kind: _points(own[:MAX_OUTLINES]) for kind, own in boxes.items()}
        size = truth.image_table.sizes.get(name)
        if is_a_map:
            points, size = _on_the_picture(points, truth.image_table, name)
        elif size and looks_normalised(truth):
            size = 1.0, 1.0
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


def _on_the_picture(
    points: dict[str, Floats], known: ImageTable, name: Name
) -> tuple[dict[str, Floats], Size | None]:
    """A map's points in their picture's pixels, with its size; or else with north at the top."""
    file, crs = known.files.get(name), known.crs.get(name)
    if known.folder and file and (place := rasters.georeference(Path(known.folder, file))):
        there = {
            k: moved(own, crs, place.crs) if crs and place.crs else own for k, own in points.items()
        }
        move = place.to_pixels().move
        return {
            k: move(own.reshape(-1, 2)).reshape(own.shape) for k, own in there.items()
        }, place.size
    return {kind: own * (1, -1) for kind, own in points.items()}, None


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
        if path.suffix.lower() in rasters.TIFF_SUFFIXES and is_installed("rasterio"):
            picture = Image.fromarray(_in_bytes(rasters.thumbnail(path, _PICTURE_SIDE)).squeeze())
        else:
            with Image.open(path) as opened:
                is_deep = opened.mode[0] in "IF"
                picture = opened.convert("F") if is_deep else opened
                picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
                picture = ImageOps.exif_transpose(picture)
            picture = Image.fromarray(_in_bytes(np.asarray(picture))) if is_deep else picture
        picture.convert("RGB").save(data := io.BytesIO(), "JPEG", quality=75)
    except Image.DecompressionBombError:
        remedy = worded(command_line="", python=" Raise PIL.Image.MAX_IMAGE_PIXELS to draw it.")
        warn(f"{path}: this image has too many pixels, so only its boxes are drawn.{remedy}")
        return None
    except (OSError, ValueError):
        warn(f"{path}: this image cannot be read, so only its boxes are drawn.")
        return None
    return f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"


def _in_bytes(pixels: Any) -> Any:
    """Deeper values, such as radar's 16 bits, are stretched, or they would be clipped to white."""
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(np.abs(pixels) if np.iscomplexobj(pixels) else pixels)
    return np.interp(values, np.quantile(values, [0.02, 0.98]), [0, 255]).astype(np.uint8)
