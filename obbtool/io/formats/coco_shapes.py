"""The shape of each COCO annotation, from whichever of its keys is the most exact."""

from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.boxes import HBOX, QUAD, RBOX, Boxes
from obbtool.core.errors import ObbError, counted, quoted
from obbtool.core.extras import as_objects
from obbtool.core.names import Origins
from obbtool.io.files.columns import Coded, Column, Columns, as_coded
from obbtool.io.tables import records
from obbtool.io.tables.builder import TableBuilder
from obbtool.io.tables.keys import ROTATED_MODE
from obbtool.io.tables.records import BoxParts, NumberLists

_MASK = "mask or polygon in several parts, whose bbox is read instead"
_XYXY, _XYWH = 0, 1
_MODES = {"XYXY_ABS": _XYXY, "XYWH_ABS": _XYWH, "XYWHA_ABS": ROTATED_MODE}
"""detectron2's values of bbox_mode."""
_NUMBERS = "a list of numbers"


class Shapes(NamedTuple):
    parts: BoxParts
    bboxes: Floats
    """x, y, w and h, or NaN where an annotation has no axis-aligned bbox."""
    modes: Floats | None
    """As `annotations.with_annotations` takes them."""
    unread: dict[str, NDArray[Any]]
    """The other shapes of the annotations that were read as rboxes."""
    has_loose_angles: bool
    """Whether a five-number bbox was read that states no convention."""


def take_shapes(columns: Columns, origins: Origins, builder: TableBuilder) -> Shapes:
    """Remove the keys of shapes from the columns, and choose among them for each annotation."""
    count, parts = len(origins.numbers), BoxParts()
    is_open, modes = np.ones(count, bool), np.full(count, np.nan)

    def lists(key: str, column: Column | None) -> NumberLists:
        return [] if column is None else records.number_lists(column, key, _NUMBERS, origins, True)

    def still_open(found: NumberLists, width: int | None = None) -> NumberLists:
        return [
            (rows, numbers) if flags.all() else (rows[flags], numbers[flags])
            for rows, numbers in found
            if numbers.size and width in (None, numbers.shape[1])
            if (flags := is_open[rows]).any()
        ]

    def take(boxes: BoxParts) -> None:
        parts.extend(boxes)
        for rows, _ in boxes:
            is_open[rows] = False

    segmentations, is_mask = _single_polygons(columns.pop("segmentation", None), origins)
    found = {key: lists(key, columns.pop(key, None)) for key in ("obb", "bbox", "poly")}
    found["segmentation"] = lists("segmentation", segmentations)
    given_modes = _modes(columns.pop("bbox_mode", Coded.repeated(None, count)), origins)
    bboxes = _upright_bboxes(found["bbox"], given_modes, count)

    wants_bboxes = builder.options.box == HBOX.name
    is_upright = ~np.isnan(bboxes[:, 0]) & wants_bboxes
    is_open &= ~is_upright
    for rows, numbers in still_open(found["obb"]):
        take([(rows[own], b) for own, b in records.boxes_in(numbers, RBOX, origins[rows])])
    has_loose_angles = False
    for rows, numbers in still_open(found["bbox"], 5):
        is_stated = given_modes.where(lambda mode: mode == ROTATED_MODE)[rows]
        numbers[is_stated, 4] = np.radians(np.fmod(0 - numbers[is_stated, 4], 360))
        modes[rows[is_stated]], has_loose_angles = ROTATED_MODE, not is_stated.all()
        take([(rows, Boxes(numbers, RBOX))])
    rboxes = np.flatnonzero(~is_open & ~is_upright)
    for key in "poly", "segmentation":
        take(records.outlines(still_open(found[key]), origins))
    take([(rows, Boxes(numbers, QUAD)) for rows, numbers in still_open(found["bbox"], 8)])

    for rows, _ in still_open(found["segmentation"]):
        is_mask[rows] = True  # It has fewer than three points.
    builder.skip(_MASK, 0 if wants_bboxes else int((is_mask & is_open).sum()))
    builder.file.is_read_whole &= not (is_mask.any() or found["poly"])
    is_open |= is_upright
    _check_bboxes(is_open & np.isnan(bboxes[:, 0]), found["bbox"], given_modes, origins)
    degrees = _take_rotations(columns, is_open, origins)
    if len(rows := np.flatnonzero(degrees)):
        sides, angles = bboxes[rows, 2:], np.radians(np.fmod(degrees[rows], 360))
        take([(rows, Boxes(np.column_stack([bboxes[rows, :2] + sides / 2, sides, angles]), RBOX))])
        bboxes[rows], modes[rows] = np.nan, _XYWH
    for rows, numbers in still_open(found["bbox"], 4):
        is_xywh = given_modes.where(lambda mode: mode != _XYXY)[rows]
        with np.errstate(over="ignore"):
            corners = numbers.copy()
            corners[:, 2] += np.where(is_xywh, numbers[:, 0], 0)
            corners[:, 3] += np.where(is_xywh, numbers[:, 1], 0)
        take([(rows, Boxes(corners, HBOX))])

    others = () if wants_bboxes or not len(rboxes) else ("poly", "segmentation")
    unread = {key: _of_rows(found[key], rboxes, count) for key in others if found[key]}
    if unread and any(numbers.shape[1] != 8 for _, numbers in found["segmentation"]):
        builder.file.is_read_whole = False
    return Shapes(parts, bboxes, None if np.isnan(modes).all() else modes, unread, has_loose_angles)


def _single_polygons(column: Column | None, origins: Origins) -> tuple[Column | None, Flags]:
    """The segmentations that are one polygon, and which rows have some other."""
    if column is None:
        return None, np.zeros(len(origins.numbers), bool)
    if not isinstance(column, Coded) and (column.ndim == 2 or column.shape[1:-1] == (1,)):
        return column.reshape(len(column), -1), np.zeros(len(column), bool)

    def polygon(value: Any) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], list):
            if len(value) == 1:
                return value[0]
            return value if all(isinstance(p, list) and len(p) == 2 for p in value) else None
        return None if isinstance(value, dict) or value is UNSET else value

    given = as_coded(column)
    polygons = given.mapped(polygon)
    return polygons, given.where(bool) & polygons.where(lambda value: value is None)


def _modes(column: Column, origins: Origins) -> Coded:
    modes = records.typed_column(column, int | str | None, "bbox_mode", "a number", origins)
    return modes.mapped(lambda mode: _MODES.get(str(mode).removeprefix("BoxMode."), mode))


def _upright_bboxes(found: NumberLists, modes: Coded, count: int) -> Floats:
    has_other_modes = set(modes.values) - {None, _XYWH}
    if found and found[0][1].shape == (count, 4) and not has_other_modes:
        return found[0][1]
    bboxes = np.full((count, 4), np.nan)
    for rows, numbers in found:
        if numbers.shape[1] == 4:
            bboxes[rows] = numbers
    if has_other_modes:
        is_xyxy = modes.where(lambda mode: mode == _XYXY)
        bboxes[is_xyxy, 2:] -= bboxes[is_xyxy, :2]
        bboxes[modes.where(lambda mode: mode not in (None, _XYXY, _XYWH))] = np.nan
    return bboxes


def _check_bboxes(is_wrong: Flags, found: NumberLists, modes: Coded, origins: Origins) -> None:
    """Refuse the first of these annotations, which have nothing that gives a shape."""
    if not is_wrong.any():
        return
    row = int(is_wrong.argmax())
    width = next((numbers.shape[1] for rows, numbers in found if row in rows), 0)
    if width != 4:
        raise ObbError(
            f"{origins.locate(row)}: bbox has {counted(width, 'number')}. Give it x, y, w, h or "
            "cx, cy, w, h, angle; or give one polygon as segmentation."
        )
    raise ObbError(
        f"{origins.locate(row)}: bbox_mode is {quoted(modes.as_array()[row])}, but for four "
        f"numbers must be {_XYXY} (x1, y1, x2, y2) or {_XYWH} (x, y, w, h). Correct it."
    )


def _take_rotations(columns: Columns, is_upright: Flags, origins: Origins) -> Floats:
    """CVAT's clockwise degrees about the centre, for the annotations that have only a bbox."""
    degrees = np.zeros(len(is_upright))
    if not isinstance(attributes := columns.get("attributes"), Coded):
        return degrees
    is_turned = attributes.where(lambda own: isinstance(own, dict) and own.get("rotation"))
    if len(rows := np.flatnonzero(is_turned & is_upright)):
        values = attributes.as_array()
        given = Coded.each([own["rotation"] for own in values[rows]])
        degrees[rows] = records.single_numbers(given, "attributes.rotation", origins[rows])[0]
        for row in rows.tolist():
            values[row] = {key: own for key, own in values[row].items() if key != "rotation"}
        columns["attributes"] = Coded.each(values.tolist())
    return degrees


def _of_rows(found: NumberLists, wanted: Indices, count: int) -> NDArray[Any]:
    """The lists as a column, with values in the wanted rows alone."""
    if len(found[0][0]) == len(wanted) == count:
        return found[0][1]
    column = np.full(count, UNSET, object)
    for rows, numbers in found:
        is_wanted = np.isin(rows, wanted)
        column[rows[is_wanted]] = as_objects(numbers[is_wanted])
    return column
