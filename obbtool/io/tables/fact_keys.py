"""The keys under which records carry what is known of a table, so that a pipe changes nothing."""

from typing import Any

import msgspec
from msgspec import UNSET

from obbtool.core.arrays import Values
from obbtool.core.images import IMAGE_KEYS, NAME_KEYS

UNIT_KEY = "unit"
ANGLE_KEY = "angle_convention"
NUMBERING_KEY = "class_numbers"
UNDECIDED_KEY = "undecided"
"""For each role that is in doubt, the fields that could have it."""
IGNORED_KEY = "ignored_fields"
"""The fields that mean nothing, although they look like a role or like geometry."""
TEXT_KEY = "text_fields"
"""In a format without types: which of image and label are text, although they are digits."""
CLASS_LIST_KEY, CATEGORIES_KEY = "class_list", "coco_categories"
"""These two are long, and so stand on the first box alone."""
CATEGORY_KEY = "coco_category_id"
ID_KEY, AREA_KEY, BBOX_KEY, MODE_KEY = "coco_id", "coco_area", "coco_bbox", "coco_bbox_mode"

OF_THE_TABLE = (UNIT_KEY, ANGLE_KEY, NUMBERING_KEY, UNDECIDED_KEY, IGNORED_KEY, TEXT_KEY)
OF_THE_TRUTH = (CLASS_LIST_KEY, CATEGORIES_KEY, CATEGORY_KEY, ID_KEY, AREA_KEY, BBOX_KEY, MODE_KEY)
FACT_KEYS = (*OF_THE_TABLE, *OF_THE_TRUTH, *IMAGE_KEYS, *NAME_KEYS)


def stated_values(column: Values | None, kind: Any) -> list[Any]:
    """A column's different values as that type. Empty if any is of another."""
    if column is None:
        return []
    distinct = dict(zip(map(id, column), column, strict=True)).values()
    try:
        # A GIS layer holds a list or an object as JSON text.
        texts = dict.fromkeys(
            own.encode() if type(own) is str and own[:1] in "[{" else msgspec.json.encode(own)
            for own in distinct
            if own is not UNSET
        )
        return [msgspec.json.decode(text, type=kind) for text in texts]
    except (msgspec.DecodeError, RecursionError):
        return []
