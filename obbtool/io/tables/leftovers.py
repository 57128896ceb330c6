"""Geometry that a reader saw and did not use: it is used as the user says, or stops the command.

A reader leaves fields as a table's extra columns, or as unread ones, which are then dropped.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from obbtool.core.arrays import Floats
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import BOX3D, HBOX, KINDS, POLY, QUAD, RBOX, Boxes, check_boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted, quoted
from obbtool.io.options import SKIP, ReadOptions
from obbtool.io.tables.keys import FACT_KEYS

if TYPE_CHECKING:
    from obbtool.io.tables.clues import ClueColumn

_UNREAD = "unread "
_MEASURES = {"length", "width", "area", "heading"}
"""What `--measure` adds. That heading describes the box, and does not turn it."""


def with_unread(table: Detections, columns: Mapping[str, NDArray[Any]]) -> Detections:
    """Attach fields that are only to be searched for geometry."""
    unread = {_UNREAD + key: column for key, column in columns.items()}
    return replace(table, stated={**table.stated, **unread}) if unread else table


def with_leftovers_used(table: Detections, options: ReadOptions) -> Detections:
    """The table once every leftover has been used or passed over, or has agreed with its box."""
    fields = {k[len(_UNREAD) :]: own for k, own in table.stated.items() if k.startswith(_UNREAD)}
    stated = {key: own for key, own in table.stated.items() if not key.startswith(_UNREAD)}
    table, fields = replace(table, stated=stated), _extra_fields(table) | fields
    if not (fields and len(table)):
        return table
    roles = {n: role for role, n in options.told_fields.items() if role in ("angle", *KINDS)}
    for clues in _clues(fields) if roles else ():
        if clues.key in roles:
            table = _with_field_used(table, roles[clues.key], clues, options)
    if {POLY.name, QUAD.name} & options.told_fields.keys():
        return table  # No other shape is more exact than the corners that the user chose.
    passed_over = {*options.ignored_fields, *options.told_fields.values()}
    for clues, position in _conflicts(table, fields):
        if passed_over.isdisjoint([clues.key, clues.key.partition(".")[0]]):
            raise _conflict(table, clues, position, options)
    return table


def conflicting_fields(table: Detections) -> list[str]:
    """The extra columns that would stop a reader of this table."""
    return [clues.key for clues, _ in _conflicts(table, _extra_fields(table))]


def _extra_fields(table: Detections) -> dict[str, NDArray[Any]]:
    own = {*FACT_KEYS, *(_MEASURES if table.extra_columns.keys() >= _MEASURES else ())}
    return {key: column for key, column in table.extra_columns.items() if key not in own}


def _clues(fields: Mapping[str, NDArray[Any]]) -> Sequence[ClueColumn]:
    from obbtool.io.tables.clues import clues_in_columns

    return clues_in_columns(fields)


def _conflicts(
    table: Detections, fields: Mapping[str, NDArray[Any]]
) -> Iterator[tuple[ClueColumn, int]]:
    """Yield each field that contradicts a box, with the first place in it that does.

    Corners are the most exact shape, so they are doubted only if every box is axis-aligned.
    """
    if not (fields and len(table)) or table.geometry.is_3d:
        return
    from obbtool.io.tables.agreement import are_upright, conflicts

    geometry = table.geometry
    are_all_upright = all(own.measure(are_upright).all() for own in (geometry[:16], geometry))
    if not are_all_upright and geometry.kinds().isdisjoint([HBOX, RBOX]):
        return
    for clues in _clues(fields):
        for places, boxes in geometry[clues.rows].by_kind():
            if are_all_upright or boxes.kind.is_rectangle:
                sound = boxes.with_numbers(boxes.kind.with_positive_sides(boxes.numbers))
                numbers, wide = clues.numbers[places], sound.astype(np.float64)
                if (found := conflicts(wide, numbers, clues.is_named, are_all_upright)).any():
                    yield clues, int(places[found.argmax()])


def _conflict(
    table: Detections, clues: ClueColumn, position: int, options: ReadOptions
) -> ObbError:
    row, numbers, key = int(clues.rows[position]), clues.numbers[position], clues.key
    (kind,) = table.geometry[row : row + 1].kinds()
    if len(numbers) == 1:
        use = options.spell("fields", {"angle": key})
        cause = f"is {numbers[0]:g}, but the box would be read as axis-aligned"
        remedy = (
            f"To turn each box about its centre, pass {use} and the convention, such as "
            f"{options.spell('angle', 'deg-cw')}"
        )
    else:
        use = options.spell("fields", {RBOX.name if len(numbers) == 5 else POLY.name: key})
        cause = f"holds {len(numbers)} numbers, unlike the {kind} that would be read"
        remedy = f"To take it as the shape, pass {use}"
    return ObbError(
        f"{table.origins.locate(row)}: {quoted(key)} {cause}. {remedy}. To ignore it, pass "
        f"{options.spell('fields', {SKIP: key})}."
    )


def _with_field_used(
    table: Detections, role: str, clues: ClueColumn, options: ReadOptions
) -> Detections:
    """Turn the boxes by a field, or replace them with it. A box without the field stays."""
    rows, numbers, width = clues.rows, clues.numbers.copy(), clues.numbers.shape[1]
    if width not in (KINDS[role].widths if role in KINDS else [1]):
        raise ObbError(
            f"{table.origins.locate(rows[0])}: {quoted(clues.key)} has {counted(width, 'number')}, "
            f"which is no {role}. Check {options.spell('fields')}."
        )
    if role in ("angle", RBOX.name, BOX3D.name):
        numbers[:, -1] = options.in_radians(numbers[:, -1], table.origins.locator(rows))
    if role == "angle":
        new = table.geometry[rows].map(lambda places, boxes: _turned(boxes, numbers[places, 0]))
    else:
        new = BoxColumn(boxes := Boxes(numbers, QUAD if width == 8 else KINDS[role]))
        check_boxes(boxes, table.origins.locator(rows))
    extras = {key: column for key, column in table.extra_columns.items() if key != clues.key}
    return replace(table, geometry=table.geometry.replace_rows(rows, new), extra_columns=extras)


def _turned(boxes: Boxes, angles: Floats) -> Boxes:
    """Each box turned about its centre."""
    rectangles = boxes.rectangles()
    if boxes.kind.is_rectangle:
        return boxes.with_flat(Boxes(rectangles, RBOX).with_angles(lambda own: own + angles))
    points, centres = (
        own[:, 0::2] + 1j * own[:, 1::2] for own in (boxes.numbers, rectangles[:, :2])
    )
    turned = centres + (points - centres) * np.exp(1j * angles[:, None])
    return boxes.with_numbers(turned.view(np.float64))
