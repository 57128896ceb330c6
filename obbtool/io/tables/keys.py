"""The record keys and placeholder values that have a special meaning to formats and protocols."""

from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Mask, ObjectArray
from obbtool.core.detections import Detections
from obbtool.core.images import IMAGE_KEYS, NAME_KEYS

# Facts about a whole table. Records repeat them on each box, so that a pipe changes no result.

UNIT_KEY = "unit"
ANGLE_KEY = "angle_convention"
NUMBERING_KEY = "class_numbers"
UNDECIDED_KEY = "undecided"
"""For each role that is still unclear, such as the score, the fields that could have that role."""
IGNORED_FIELDS_KEY = "ignored_fields"
"""The fields to ignore, although they look like an image, a class, a score or a box."""
TEXT_FIELDS_KEY = "text_fields"
"""In a format without types, such as CSV: which of image and label are text that looks numeric."""
TABLE_FACT_KEYS = (
    UNIT_KEY,
    ANGLE_KEY,
    NUMBERING_KEY,
    UNDECIDED_KEY,
    IGNORED_FIELDS_KEY,
    TEXT_FIELDS_KEY,
)

# Facts that only ground truth has. The two lists are long, so only the first box carries them.

CLASS_LIST_KEY = "class_list"
COCO_CATEGORIES_KEY = "coco_categories"
COCO_CATEGORY_ID_KEY = "coco_category_id"
COCO_ID_KEY = "coco_id"
COCO_AREA_KEY = "coco_area"
COCO_BBOX_KEY = "coco_bbox"
COCO_BBOX_MODE_KEY = "coco_bbox_mode"
TRUTH_FACT_KEYS = (
    CLASS_LIST_KEY,
    COCO_CATEGORIES_KEY,
    COCO_CATEGORY_ID_KEY,
    COCO_ID_KEY,
    COCO_AREA_KEY,
    COCO_BBOX_KEY,
    COCO_BBOX_MODE_KEY,
)

FACT_KEYS = (*TABLE_FACT_KEYS, *TRUTH_FACT_KEYS, *IMAGE_KEYS, *NAME_KEYS)

# COCO's flags.

COCO_CROWD_KEY = "iscrowd"
COCO_IGNORE_KEY = "ignore"

# 3D boxes and KITTI.

IMAGE_BOX_KEY = "image_box"
"""A 3D box's left, top, right and bottom in the camera image."""
FRAME_KEY = "box_type_3d"
"""A 3D box's coordinate frame, such as "LiDAR". Boxes in the camera frame do not have this key."""
KITTI_DONT_CARE = "DontCare"
"""The class of a KITTI region in which detections are ignored."""

# What KITTI writes for a number that is not known.
UNKNOWN_ANGLE = -10
UNKNOWN_POSITION = -1000
UNKNOWN_SIZE = -1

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


def distinct_values_as(column: ObjectArray | None, kind: Any) -> list[Any]:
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


def has_flag(table: Detections, key: str) -> Mask:
    """Which boxes have a true value under this extra key."""
    column = table.extra_columns.get(key)
    return np.zeros(len(table), bool) if column is None else column.astype(bool)
