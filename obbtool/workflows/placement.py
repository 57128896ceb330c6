"""Moving boxes from images into the larger scenes that those are placed in."""

from dataclasses import replace

import numpy as np

from obbtool.core.affine import Affine
from obbtool.core.checking import check_finite
from obbtool.core.detections import (
    Detections,
    with_image_keys_absorbed,
    with_image_keys_as_columns,
    without_image_keys,
)
from obbtool.core.images import SIZE_KEY, ImageTable, Placement
from obbtool.core.names import Names


def in_scenes(detections: Detections) -> Detections:
    """The boxes in their scenes' coordinates, as float64. An image without a placement stays."""
    known, names = detections.image_table, detections.images.table
    placements = [known.placements.get(name) or Placement(name, Affine()) for name in names]
    # Thousands of tiles share a few transforms.
    distinct: dict[Affine, int] = {}
    codes = np.array([distinct.setdefault(own.to_scene, len(distinct)) for own in placements])
    affine = Affine.stacked(list(distinct)).take(codes[detections.images.codes])
    geometry = detections.geometry.transformed(affine)
    for rows, boxes in geometry.by_kind():
        check_finite(boxes.numbers, detections.origins.locator(rows))
    # What was known of a tile, such as its size, is not true of its scene.
    unplaced = with_image_keys_as_columns(
        replace(without_image_keys(detections, [SIZE_KEY]), image_table=ImageTable(crs=known.crs))
    )
    scenes = Names.of([own.scene for own in placements])[detections.images.codes]
    return with_image_keys_absorbed(replace(unplaced, geometry=geometry, images=scenes))
