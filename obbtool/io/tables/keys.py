"""What a COCO annotation states beside its shape, which COCO's scorer and writer go by."""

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
from obbtool.io.tables.records import Record

# JOINED from io.tables.fact_keys: The keys under which records carry what is known of a table, so
# that a pipe changes nothing.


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


# JOINED from io.tables.camera: KITTI's words and placeholders, which its files and its protocol
# share.


IMAGE_BOX = "image_box"
"""The key of a 3D box's left, top, right and bottom in the camera's image."""
DONT_CARE = "DontCare"
NO_ANGLE, NO_PLACE, NO_SIZE = -10, -1000, -1
"""What stands for a number that is not known."""


FRAME_KEY = "box_type_3d"
"""The key under which a 3D box says that it is not in the camera's frame."""


# JOINED from io.tables.transcriptions: What the formats of scene text have in common.


DONT_CARE_TRANSCRIPTIONS, LABEL = "###", "text"
UNTRIMMED_KEY = "untrimmed_text"
"""The text with the white space round it, which the official end-to-end script counts."""


def transcribed(text: str | None, is_difficult: bool = False) -> Record:
    """The keys of a record that holds this text."""
    record: Record = {"text": text} if text else {}
    return (
        record | {"difficult": True} if is_difficult or text == DONT_CARE_TRANSCRIPTIONS else record
    )


# JOINED from io.tables.keys: What a COCO annotation states beside its shape, which COCO's scorer
# and writer go by.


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
