"""Look for geometry in the fields that a reader did not use, such as an angle beside an hbox.

Such a leftover is used if the user names it, and is an error if it contradicts its box. A reader
passes leftovers on as the table's extra columns, or with `with_unread_fields` if they are not to be
kept.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from obbtool.core.arrays import Floats
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import BOX3D, HBOX, KINDS, POLY, QUAD, RBOX, Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, plural, quote
from obbtool.core.validation import check_boxes
from obbtool.io.options import SKIP, ReadOptions
from obbtool.io.tables.keys import FACT_KEYS

if TYPE_CHECKING:
    from obbtool.io.tables.clues import ClueColumn

_UNREAD = "unread "
_MEASURES = {"length", "width", "area", "heading"}
"""The columns that `measure` adds. This heading describes the box, and must not rotate it."""


def with_unread_fields(table: Detections, columns: Mapping[str, NDArray[Any]]) -> Detections:
    """Attach fields that are to be checked for geometry, and then dropped."""
    unread = {_UNREAD + key: column for key, column in columns.items()}
    return replace(table, format_columns={**table.format_columns, **unread}) if unread else table


def resolve_leftovers(table: Detections, options: ReadOptions) -> Detections:
    """Apply the leftovers that the user named, and refuse any other that contradicts its box."""
    fields, stated = _extra_fields(table), {}
    for key, column in table.format_columns.items():
        if key.startswith(_UNREAD):
            fields[key.removeprefix(_UNREAD)] = column
        else:
            stated[key] = column
    table = replace(table, format_columns=stated)
    if not (fields and len(table)):
        return table
    chosen = options.named_fields
    roles = {name: role for role, name in chosen.items() if role in ("angle", *KINDS)}
    for clues in _find_clues(fields) if roles else ():
        if clues.key in roles:
            table = _apply_field(table, roles[clues.key], clues, options)
    if {POLY.name, QUAD.name} & chosen.keys():
        return table  # No other shape is more exact than the corners that the user chose.
    accepted = {*options.ignored_fields, *chosen.values()}
    for clues, position in _conflicts(table, fields):
        if accepted.isdisjoint([clues.key, clues.key.partition(".")[0]]):
            raise _conflict_error(table, clues, position, options)
    return table


def conflicting_fields(table: Detections) -> list[str]:
    """The extra columns that contradict their boxes, so that reading them back would fail."""
    return [clues.key for clues, _ in _conflicts(table, _extra_fields(table))]


def _extra_fields(table: Detections) -> dict[str, NDArray[Any]]:
    skipped = {*FACT_KEYS, *(_MEASURES if table.extra_columns.keys() >= _MEASURES else ())}
    return {key: column for key, column in table.extra_columns.items() if key not in skipped}


def _find_clues(fields: Mapping[str, NDArray[Any]]) -> Sequence[ClueColumn]:
    from obbtool.io.tables.clues import clues_in_columns

    return clues_in_columns(fields)


def _conflicts(
    table: Detections, fields: Mapping[str, NDArray[Any]]
) -> Iterator[tuple[ClueColumn, int]]:
    """Yield each field that contradicts a box, with the position of its first such clue.

    Corners are the most exact shape, so they are checked only if every box is axis-aligned.
    """
    if not (fields and len(table)) or table.geometry.is_3d:
        return
    from obbtool.io.tables.agreement import are_axis_aligned, find_conflicts

    geometry = table.geometry
    parts = geometry[:16], geometry  # The first few boxes usually include a rotated one.
    all_axis_aligned = all(part.measure(are_axis_aligned).all() for part in parts)
    if not all_axis_aligned and geometry.kinds().isdisjoint([HBOX, RBOX]):
        return
    for clues in _find_clues(fields):
        for positions, boxes in geometry[clues.rows].by_kind():
            if all_axis_aligned or boxes.kind.is_rectangle:
                valid = boxes.with_numbers(boxes.kind.with_positive_sides(boxes.numbers))
                valid, numbers = valid.astype(np.float64), clues.numbers[positions]
                if (
                    found := find_conflicts(valid, numbers, clues.is_named, all_axis_aligned)
                ).any():
                    yield clues, int(positions[found.argmax()])


def _conflict_error(
    table: Detections, clues: ClueColumn, position: int, options: ReadOptions
) -> ObbError:
    row, numbers, key = int(clues.rows[position]), clues.numbers[position], clues.key
    (kind,) = table.geometry[row : row + 1].kinds()
    if len(numbers) == 1:
        use = options.spell("fields", {"angle": key})
        cause = f"is {numbers[0]:g}, but the box would be read as axis-aligned"
        remedy = (
            f"To rotate each box about its centre by this angle, pass {use} and the angle "
            f"convention, such as {options.spell('angle', 'deg-cw')}"
        )
    else:
        use = options.spell("fields", {RBOX.name if len(numbers) == 5 else POLY.name: key})
        cause = (
            f"holds {len(numbers)} numbers that describe a different shape from the {kind} that "
            "would be read"
        )
        remedy = f"To use this field as the shape, pass {use}"
    return ObbError(
        f"{table.origins.locate(row)}: {quote(key)} {cause}. {remedy}. To ignore this field, pass "
        f"{options.spell('fields', {SKIP: key})}."
    )


def _apply_field(
    table: Detections, role: str, clues: ClueColumn, options: ReadOptions
) -> Detections:
    """Rotate the boxes by a field, or replace them with it. A box without it is unchanged."""
    rows, numbers, width = clues.rows, clues.numbers.copy(), clues.numbers.shape[1]
    if width not in (KINDS[role].widths if role in KINDS else [1]):
        raise ObbError(
            f"{table.origins.locate(rows[0])}: {quote(clues.key)} has {plural(width, 'number')}, "
            f"so it cannot be used as the {role}. Check the option {options.spell('fields')}."
        )
    if role in ("angle", RBOX.name, BOX3D.name):
        numbers[:, -1] = options.in_radians(numbers[:, -1], table.origins.locator(rows))
    if role == "angle":
        new = table.geometry[rows].map(
            lambda positions, boxes: _rotate(boxes, numbers[positions, 0])
        )
    else:
        new = BoxColumn(boxes := Boxes(numbers, QUAD if width == 8 else KINDS[role]))
        check_boxes(boxes, table.origins.locator(rows))
    extras = {key: column for key, column in table.extra_columns.items() if key != clues.key}
    return replace(table, geometry=table.geometry.replace_rows(rows, new), extra_columns=extras)


def _rotate(boxes: Boxes, angles: Floats) -> Boxes:
    """Rotate each box about the centre of its enclosing rectangle. An hbox becomes an rbox."""
    rectangles = boxes.rectangles()
    if boxes.kind.is_rectangle:
        return boxes.with_footprints(Boxes(rectangles, RBOX).with_angles(lambda old: old + angles))
    points = boxes.numbers[:, 0::2] + 1j * boxes.numbers[:, 1::2]
    centres = rectangles[:, 0:1] + 1j * rectangles[:, 1:2]
    rotated = centres + (points - centres) * np.exp(1j * angles[:, None])
    return boxes.with_numbers(rotated.view(np.float64))
