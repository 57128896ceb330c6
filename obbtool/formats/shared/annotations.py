"""What a COCO annotation states beside its shape, which COCO's scorer and writer go by."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from obbtool.arrays import Flags, Floats, Values
from obbtool.boxes.kinds import HBOX
from obbtool.detections import Detections
from obbtool.names import Name

CROWD_KEY, IGNORE_KEY = "iscrowd", "ignore"
_ID, _AREA, _BBOX, _BOUNDS = (f"annotation {key}" for key in ("id", "area", "bbox", "bounds"))


class Measures(NamedTuple):
    """A row for each box, with NaN where nothing is stated."""

    areas: Floats
    bboxes: Floats
    """x, y, w, h."""


def with_annotations(table: Detections, ids: Values, measures: Measures) -> Detections:
    return with_measures(replace(table, stated={_ID: ids}), measures)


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
