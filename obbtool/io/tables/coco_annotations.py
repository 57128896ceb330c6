"""What a COCO annotation holds besides its shape: its id, area, bbox and `bbox_mode`.

These stay with the table, so that COCO's scorer and writer can use the file's values.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Floats, Indices, Mask, ObjectArray
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, Boxes
from obbtool.core.detections import Detections, as_public_column
from obbtool.core.names import Name

ROTATED_MODE = 4
"""detectron2's `bbox_mode` for a bbox of five numbers, with its angle in anticlockwise degrees."""

# The names of the columns in `Detections.format_columns`.
_ID = "annotation id"
_AREA = "annotation area"
_BBOX = "annotation bbox"
_BOUNDS = "annotation bounds"
_MODE = "annotation mode"


class AreasAndBboxes(NamedTuple):
    """Each annotation's `area` and `bbox`, or NaN where it has none."""

    areas: Floats
    bboxes: Floats
    """x, y, w, h."""


def with_annotations(
    table: Detections, ids: ObjectArray, stated: AreasAndBboxes, modes: Floats | None = None
) -> Detections:
    """Attach each annotation's id, area and bbox to the table.

    `modes` has the `bbox_mode` of each box whose angle convention the file fixes, or else NaN.
    """
    columns = {**table.format_columns, _ID: ids} | ({} if modes is None else {_MODE: modes})
    return with_areas_and_bboxes(replace(table, format_columns=columns), stated)


def with_areas_and_bboxes(table: Detections, stated: AreasAndBboxes) -> Detections:
    """Attach each annotation's area and bbox to the table.

    The shapes' current bounds are saved too, because an area or a bbox is stale once its box moves.
    """
    boxes = table.geometry
    bounds = boxes.to_boxes().numbers if boxes.kinds() == {HBOX} else boxes.bounds()
    columns = {_AREA: stated.areas, _BBOX: stated.bboxes, _BOUNDS: bounds}
    return replace(table, format_columns={**table.format_columns, **columns})


def stated_areas_and_bboxes(table: Detections) -> AreasAndBboxes:
    """The area and bbox of each box that has not moved since it was read.

    An extra column of numbers named `area` replaces the annotations' areas.
    """
    areas, bboxes = np.full(len(table), np.nan), np.full((len(table), 4), np.nan)
    if _BOUNDS in table.format_columns:
        before, now = table.format_columns[_BOUNDS], table.geometry.bounds()
        # Rounding to float32, or converting to an hbox, does not count as moving.
        is_same = np.array_equal(before, now)
        unmoved = slice(None) if is_same else np.isclose(before, now, 1e-6, 0).all(axis=1)
        areas[unmoved] = table.format_columns[_AREA][unmoved]
        bboxes[unmoved] = table.format_columns[_BBOX][unmoved]
    if "area" in table.extra_columns:
        column = as_public_column(table.extra_columns["area"])
        if column.dtype.kind in "fi":
            areas[:] = column
    return AreasAndBboxes(areas, bboxes)


def has_annotations(table: Detections) -> bool:
    return _ID in table.format_columns


def stated_ids(table: Detections) -> ObjectArray:
    """Each annotation's id, or UNSET where it has none."""
    return table.format_columns[_ID]


def unique_annotation_ids(table: Detections) -> list[Any] | None:
    """Each annotation's id. None if any box has no id, or if two boxes have the same one."""
    ids = table.format_columns.get(_ID, np.array([UNSET])).tolist()
    return ids if set(map(type, ids)) <= {int, str} and len(set(ids)) == len(ids) else None


def image_ids(table: Detections, names: Sequence[Name] | None = None) -> dict[Name, Name]:
    """The COCO id of each image in `names`, or in the table. Empty unless every image has one."""
    names = table.images.table if names is None else names
    aliases, is_coco = table.image_table.aliases, table.image_table.has_coco_ids
    ids = {name: id for id, name in aliases.items() if is_coco or isinstance(id, int)}
    return {name: ids[name] for name in names} if ids.keys() >= set(names) else {}


def has_fixed_angles(table: Detections) -> Mask | None:
    """Which boxes are already in clockwise radians, so that the `angle` option does not apply."""
    return ~np.isnan(table.format_columns[_MODE]) if _MODE in table.format_columns else None


def has_rotated_mode(table: Detections) -> Mask:
    """Which boxes had detectron2's rotated `bbox_mode`, which its results use but do not state."""
    return np.asarray(table.format_columns.get(_MODE, np.zeros(len(table))) == ROTATED_MODE)


def non_hbox_rows_with_bbox(table: Detections) -> Indices:
    """The rows that have a `bbox` in the file, but were read as an rbox, a quad or a polygon."""
    if _BBOX not in table.format_columns or table.geometry.kinds() == {HBOX}:
        return np.empty(0, np.int64)
    is_outline = ~table.geometry.is_kind(HBOX)
    return np.flatnonzero(is_outline & ~np.isnan(stated_areas_and_bboxes(table).bboxes[:, 0]))


def with_bboxes(table: Detections, rows: Indices) -> Detections:
    """Replace the shapes in these rows with the `bbox` that the file gave for them."""
    stated = stated_areas_and_bboxes(table)
    corners, sides = np.hsplit(stated.bboxes[rows], 2)
    hboxes = BoxColumn(Boxes(np.hstack([corners, corners + sides.clip(0)]), HBOX))
    return with_areas_and_bboxes(
        replace(table, geometry=table.geometry.replace_rows(rows, hboxes)), stated
    )


def as_xywh(bounds: Floats) -> Floats:
    """Convert x1, y1, x2, y2 to COCO's x, y, w, h.

    If x2 was computed as x + w, this recovers that w, without the rounding error of the sum.
    """
    start, end = bounds[:, :2], bounds[:, 2:]
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = (end - start).round(9)
    return np.hstack([start, np.where(start + rounded == end, rounded, end - start)])
