"""What a COCO annotation states beside its shape, which COCO's scorer and writer go by."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Flags, Floats, Indices, Values
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, Boxes
from obbtool.core.detections import Detections
from obbtool.core.names import Name

CROWD_KEY, IGNORE_KEY = "iscrowd", "ignore"
_ID, _AREA, _BBOX, _BOUNDS, _MODE = (
    f"annotation {key}" for key in ("id", "area", "bbox", "bounds", "mode")
)
ROTATED_MODE = 4
"""detectron2's bbox_mode for a five-number bbox in anticlockwise degrees."""


class Measures(NamedTuple):
    """A row for each box, with NaN where nothing is stated."""

    areas: Floats
    bboxes: Floats
    """x, y, w, h."""


def with_annotations(
    table: Detections, ids: Values, measures: Measures, modes: Floats | None = None
) -> Detections:
    """`modes` has a number for each box whose angle the file has fixed, and NaN for the others."""
    stated = {**table.stated, _ID: ids} | ({} if modes is None else {_MODE: modes})
    return with_measures(replace(table, stated=stated), measures)


def has_annotations(table: Detections) -> bool:
    return _ID in table.stated


def stated_ids(table: Detections) -> Values:
    return table.stated[_ID]


def has_fixed_angles(table: Detections) -> Flags | None:
    """Which boxes are in clockwise radians already, whatever the `angle` option says."""
    return ~np.isnan(table.stated[_MODE]) if _MODE in table.stated else None


def declares_degrees(table: Detections) -> Flags:
    """Which boxes came with detectron2's mode, which its results then have too, unstated."""
    return np.asarray(table.stated.get(_MODE, np.zeros(len(table))) == ROTATED_MODE)


def as_xywh(bounds: Floats) -> Floats:
    """COCO's bbox. Where x + w gave the far side, that is the w, without the sum's rounding."""
    start, end = bounds[:, :2], bounds[:, 2:]
    with np.errstate(over="ignore", invalid="ignore"):
        short = (end - start).round(9)
    return np.hstack([start, np.where(start + short == end, short, end - start)])


def with_bboxes(table: Detections, rows: Indices) -> Detections:
    """The table with the stated bbox of these rows in place of their shape."""
    measures = stated_measures(table)
    corners, sides = np.hsplit(measures.bboxes[rows], 2)
    hboxes = BoxColumn(Boxes(np.hstack([corners, corners + sides.clip(0)]), HBOX))
    return with_measures(
        replace(table, geometry=table.geometry.replace_rows(rows, hboxes)), measures
    )


def outlines_with_a_bbox(table: Detections) -> Indices:
    """The rows that state a bbox, but were read as some other shape."""
    if _BBOX not in table.stated or table.geometry.kinds() == {HBOX}:
        return np.empty(0, np.int64)
    is_outline = table.geometry.measure(lambda own: np.full(len(own), own.kind is not HBOX))
    return np.flatnonzero(is_outline & ~np.isnan(stated_measures(table).bboxes[:, 0]))


def with_measures(table: Detections, measures: Measures) -> Detections:
    """The shapes' bounds are kept too, since the measures hold only until a box is moved."""
    boxes = table.geometry
    bounds = boxes.uniform().numbers if boxes.kinds() == {HBOX} else boxes.bounds()
    stated = {_AREA: measures.areas, _BBOX: measures.bboxes, _BOUNDS: bounds}
    return replace(table, stated={**table.stated, **stated})


def annotation_ids(table: Detections) -> list[Any] | None:
    """Unless some box lacks one, or two have the same."""
    ids = table.stated.get(_ID, np.array([UNSET])).tolist()
    return ids if set(map(type, ids)) <= {int, str} and len(set(ids)) == len(ids) else None


def stated_measures(table: Detections) -> Measures:
    """An extra column of numbers named `area` counts as stated too."""
    areas, bboxes = np.full(len(table), np.nan), np.full((len(table), 4), np.nan)
    if _BOUNDS in table.stated:
        # Rounding to float32, or to an hbox, is no move.
        stays = np.isclose(table.stated[_BOUNDS], table.geometry.bounds(), 1e-6, 0).all(axis=1)
        areas[stays], bboxes[stays] = table.stated[_AREA][stays], table.stated[_BBOX][stays]
    if "area" in table.extra_columns and (own := table.extras["area"]).dtype.kind in "fi":
        areas[:] = own
    return Measures(areas, bboxes)


def flagged(table: Detections, key: str) -> Flags:
    """Which boxes have this extra key, and a true value under it."""
    column = table.extra_columns.get(key)
    return np.zeros(len(table), bool) if column is None else column.astype(bool)


def image_ids(table: Detections, names: Sequence[Name] | None = None) -> dict[Name, Name]:
    """The id of each image, or of these, in the COCO file. Empty unless all have one."""
    aliases, names = table.image_table.aliases, table.images.table if names is None else names
    is_coco = table.image_table.has_coco_ids
    ids = {name: id for id, name in aliases.items() if is_coco or isinstance(id, int)}
    return {name: ids[name] for name in names} if ids.keys() >= set(names) else {}
