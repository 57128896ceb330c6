"""The sizes of images, from an option or from the pictures' own headers; and pixels from shares."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from obbtool import progress
from obbtool.arrays import Floats
from obbtool.boxes.kinds import BoxColumn, corners, kind_of
from obbtool.detections import Detections
from obbtool.errors import ObbError, quoted
from obbtool.formats.base import ReadOptions
from obbtool.joining.coordinates import PICTURE_SUFFIXES, image_key, looks_normalised


def with_sizes(detections: Detections, options: ReadOptions) -> Detections:
    """Learn the images' sizes as the options give them, and scale normalised boxes up to those."""
    names, facts = detections.images.table, detections.facts
    sizes = dict.fromkeys(names, options.image_size) if options.image_size else {}
    sizes, pictures = sizes | facts.sizes, dict(facts.pictures)
    if options.images:
        found = _pictures(options.images)
        for name in names:
            if path := found.get(image_key(name)):
                sizes[name], pictures[name] = _size(path), path.name
    sized = replace(detections, facts=replace(facts, sizes=sizes, pictures=pictures))
    return _in_pixels(sized) if looks_normalised(sized) else sized


def size_of_each(detections: Detections, purpose: str) -> Floats:
    """[N, 2]: the width and height of each box's image."""
    images, sizes = detections.images, detections.facts.sizes
    if unknown := [name for name in images.used() if name not in sizes]:
        place = detections.origins.locate(images.first_row(unknown[0]))
        if unknown[0] is None:
            raise ObbError(f"{place}: {purpose} need the image's size. Pass --image-size WxH.")
        raise ObbError(
            f"{place}: {purpose} need the size of the image {quoted(unknown[0])}. Pass "
            "--image-size WxH, or --images with a folder that holds its picture."
        )
    return np.array([sizes.get(name, (1, 1)) for name in images.table], np.float64)[images.codes]


def _in_pixels(detections: Detections) -> Detections:
    sizes, parts = size_of_each(detections, "normalised coordinates"), []
    for rows, boxes in detections.geometry.by_kind():
        own = sizes[rows]
        if kind_of(boxes.shape[1]) != "rbox":
            scaled = boxes * np.tile(own, boxes.shape[1] // 2)
        elif (own[:, 0] == own[:, 1]).all():
            scaled = np.hstack([boxes[:, :4] * own[:, :1], boxes[:, 4:]])
        else:
            progress.note("Normalised rboxes were stretched to their images, and so became quads.")
            scaled = corners(boxes) * np.tile(own, 4)
        parts.append((rows, scaled))
    return replace(detections, geometry=BoxColumn.of_kinds(parts))


def _pictures(folder: str) -> dict[str | None, Path]:
    try:
        paths = sorted(Path(folder).iterdir())
    except OSError as error:
        raise ObbError(f"{folder}: {error.strerror}. Check --images.") from None
    if not (found := {image_key(p.name): p for p in paths if p.suffix.lower() in PICTURE_SUFFIXES}):
        raise ObbError(f"{folder}: no picture lies directly in this folder. Check --images.")
    return found


def _size(path: Path) -> tuple[float, float]:
    import imagesize

    try:
        with path.open("rb") as stream:
            width, height = imagesize.get(stream)
    except OSError as error:
        raise ObbError(f"{path}: {error.strerror}. Check --images.") from None
    if min(width, height) <= 0:
        raise ObbError(f"{path}: its size cannot be read. Replace it, or pass --image-size WxH.")
    return width, height
