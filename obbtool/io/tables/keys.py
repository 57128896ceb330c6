"""The record keys and placeholder values that have a special meaning to formats and protocols."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Flags, Floats, Indices, Values
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, Boxes
from obbtool.core.detections import Detections
from obbtool.core.images import IMAGE_KEYS, NAME_KEYS
from obbtool.core.names import Name

# Facts about a whole table. Records repeat them on each box, so that a pipe changes no result.

UNIT_KEY = "unit"
ANGLE_KEY = "angle_convention"
NUMBERING_KEY = "class_numbers"
UNDECIDED_KEY = "undecided"
"""For each role that is still unclear, such as the score, the fields that could have that role."""
IGNORED_KEY = "ignored_fields"
"""The fields to ignore, although they look like an image, a class, a score or a box."""
TEXT_KEY = "text_fields"
"""In a format without types, such as CSV: which of image and label are text that looks numeric."""
OF_THE_TABLE = (UNIT_KEY, ANGLE_KEY, NUMBERING_KEY, UNDECIDED_KEY, IGNORED_KEY, TEXT_KEY)

# Facts that only ground truth has. The two lists are long, so only the first box carries them.

CLASS_LIST_KEY = "class_list"
CATEGORIES_KEY = "coco_categories"
CATEGORY_KEY = "coco_category_id"
ID_KEY = "coco_id"
AREA_KEY = "coco_area"
BBOX_KEY = "coco_bbox"
MODE_KEY = "coco_bbox_mode"
OF_THE_TRUTH = (CLASS_LIST_KEY, CATEGORIES_KEY, CATEGORY_KEY, ID_KEY, AREA_KEY, BBOX_KEY, MODE_KEY)

FACT_KEYS = (*OF_THE_TABLE, *OF_THE_TRUTH, *IMAGE_KEYS, *NAME_KEYS)

# COCO's flags.

CROWD_KEY = "iscrowd"
IGNORE_KEY = "ignore"

# 3D boxes and KITTI.

IMAGE_BOX = "image_box"
"""A 3D box's left, top, right and bottom in the camera image."""
FRAME_KEY = "box_type_3d"
"""A 3D box's coordinate frame, such as "LiDAR". Boxes in the camera frame do not have this key."""
DONT_CARE = "DontCare"
"""The class of a KITTI region in which detections are ignored."""

# What KITTI writes for a number that is not known.
NO_ANGLE = -10
NO_PLACE = -1000
NO_SIZE = -1

# Scene text.

SCENE_TEXT_LABEL = "text"
"""The class of every scene text box."""
ILLEGIBLE_TEXT = "###"
"""The transcription of text that cannot be read. Such a box is marked as difficult."""
UNTRIMMED_KEY = "untrimmed_text"
"""A transcription with its surrounding white space, which the official end-to-end script counts."""


def transcription_fields(text: str | None, is_difficult: bool = False) -> dict[str, Any]:
    """The `text` and `difficult` keys of a scene text record."""
    fields: dict[str, Any] = {"text": text} if text else {}
    if is_difficult or text == ILLEGIBLE_TEXT:
        fields["difficult"] = True
    return fields


def stated_values(column: Values | None, kind: Any) -> list[Any]:
    """A column's distinct values, converted to the type `kind`. Empty if any value does not fit."""
    if column is None:
        return []
    distinct = dict(zip(map(id, column), column, strict=True)).values()
    try:
        # A GIS layer stores a list or an object as JSON text.
        texts = dict.fromkeys(
            value.encode()
            if type(value) is str and value[:1] in "[{"
            else msgspec.json.encode(value)
            for value in distinct
            if value is not UNSET
        )
        return [msgspec.json.decode(text, type=kind) for text in texts]
    except (msgspec.DecodeError, RecursionError):
        return []


def flagged(table: Detections, key: str) -> Flags:
    """Which boxes have a true value under this extra key."""
    column = table.extra_columns.get(key)
    return np.zeros(len(table), bool) if column is None else column.astype(bool)


ROTATED_MODE = 4
"""detectron2's `bbox_mode` for a bbox of five numbers, with its angle in anticlockwise degrees."""

# The names of the columns in `Detections.stated`.
_ID = "annotation id"
_AREA = "annotation area"
_BBOX = "annotation bbox"
_BOUNDS = "annotation bounds"
_MODE = "annotation mode"


class Measures(NamedTuple):
    """Each annotation's `area` and `bbox`, or NaN where it has none."""

    areas: Floats
    bboxes: Floats
    """x, y, w, h."""


def with_annotations(
    table: Detections, ids: Values, stated: Measures, modes: Floats | None = None
) -> Detections:
    """Attach each annotation's id, area and bbox to the table.

    `modes` has the `bbox_mode` of each box whose angle convention the file fixes, or else NaN.
    """
    columns = {**table.stated, _ID: ids} | ({} if modes is None else {_MODE: modes})
    return with_measures(replace(table, stated=columns), stated)


def with_measures(table: Detections, stated: Measures) -> Detections:
    """Attach each annotation's area and bbox to the table.

    The shapes' current bounds are saved too, because an area or a bbox is stale once its box moves.
    """
    boxes = table.geometry
    bounds = boxes.uniform().numbers if boxes.kinds() == {HBOX} else boxes.bounds()
    columns = {_AREA: stated.areas, _BBOX: stated.bboxes, _BOUNDS: bounds}
    return replace(table, stated={**table.stated, **columns})


def stated_measures(table: Detections) -> Measures:
    """The area and bbox of each box that has not moved since it was read.

    An extra column of numbers named `area` replaces the annotations' areas.
    """
    areas, bboxes = np.full(len(table), np.nan), np.full((len(table), 4), np.nan)
    if _BOUNDS in table.stated:
        # Rounding to float32, or converting to an hbox, does not count as moving.
        unmoved = np.isclose(table.stated[_BOUNDS], table.geometry.bounds(), 1e-6, 0).all(axis=1)
        areas[unmoved] = table.stated[_AREA][unmoved]
        bboxes[unmoved] = table.stated[_BBOX][unmoved]
    if "area" in table.extra_columns and (column := table.extras["area"]).dtype.kind in "fi":
        areas[:] = column
    return Measures(areas, bboxes)


def has_annotations(table: Detections) -> bool:
    return _ID in table.stated


def stated_ids(table: Detections) -> Values:
    """Each annotation's id, or UNSET where it has none."""
    return table.stated[_ID]


def annotation_ids(table: Detections) -> list[Any] | None:
    """Each annotation's id. None if any box has no id, or if two boxes have the same one."""
    ids = table.stated.get(_ID, np.array([UNSET])).tolist()
    return ids if set(map(type, ids)) <= {int, str} and len(set(ids)) == len(ids) else None


def image_ids(table: Detections, names: Sequence[Name] | None = None) -> dict[Name, Name]:
    """The COCO id of each image in `names`, or in the table. Empty unless every image has one."""
    names = table.images.table if names is None else names
    aliases, is_coco = table.image_table.aliases, table.image_table.has_coco_ids
    ids = {name: id for id, name in aliases.items() if is_coco or isinstance(id, int)}
    return {name: ids[name] for name in names} if ids.keys() >= set(names) else {}


def has_fixed_angles(table: Detections) -> Flags | None:
    """Which boxes are already in clockwise radians, so that the `angle` option does not apply."""
    return ~np.isnan(table.stated[_MODE]) if _MODE in table.stated else None


def declares_degrees(table: Detections) -> Flags:
    """Which boxes had detectron2's rotated `bbox_mode`, which its results use but do not state."""
    return np.asarray(table.stated.get(_MODE, np.zeros(len(table))) == ROTATED_MODE)


def outlines_with_a_bbox(table: Detections) -> Indices:
    """The rows that have a `bbox` in the file, but were read as an rbox, a quad or a polygon."""
    if _BBOX not in table.stated or table.geometry.kinds() == {HBOX}:
        return np.empty(0, np.int64)
    is_outline = table.geometry.measure(lambda boxes: np.full(len(boxes), boxes.kind is not HBOX))
    return np.flatnonzero(is_outline & ~np.isnan(stated_measures(table).bboxes[:, 0]))


def with_bboxes(table: Detections, rows: Indices) -> Detections:
    """Replace the shapes in these rows with the `bbox` that the file gave for them."""
    stated = stated_measures(table)
    corners, sides = np.hsplit(stated.bboxes[rows], 2)
    hboxes = BoxColumn(Boxes(np.hstack([corners, corners + sides.clip(0)]), HBOX))
    return with_measures(replace(table, geometry=table.geometry.replace_rows(rows, hboxes)), stated)


def as_xywh(bounds: Floats) -> Floats:
    """Convert x1, y1, x2, y2 to COCO's x, y, w, h.

    If x2 was computed as x + w, this recovers that w, without the rounding error of the sum.
    """
    start, end = bounds[:, :2], bounds[:, 2:]
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = (end - start).round(9)
    return np.hstack([start, np.where(start + rounded == end, rounded, end - start)])
