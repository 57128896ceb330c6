"""Account for what the readers saw and did not use: each leftover is used, or named to the user.

A reader leaves fields in two ways: as a table's extra columns, and in its file's `unread`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import UNSET

from obbtool.arrays import Floats, Indices
from obbtool.boxes.checking import check_boxes
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import BOX3D, HBOX, KINDS, POLY, QUAD, RBOX, Boxes
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, quoted, warn
from obbtool.files.source import InputFile
from obbtool.formats.base import ReadOptions

if TYPE_CHECKING:
    from obbtool.formats.shared.clues import Clue

_COMPARED, _SEARCHED = 500, 20_000
"""How many rows show whether two shapes agree, and how many are searched for a turned box."""
_FOREIGN_KEYS = {
    "image": ("image", "image_id", "image_name", "img", "img_id", "file_name", "filename"),
    "label": ("label", "category", "category_id", "class", "class_id", "class_name", "cls"),
}


class Leftovers:
    """The account of one input, which may be many files."""

    def __init__(self, options: ReadOptions) -> None:
        self._options, self._rows = options, 0
        self._unread: dict[int, Mapping[str, Any]] = {}

    def gathered(self, file: InputFile, parts: Iterator[Detections]) -> Iterator[Detections]:
        """Pass on a file's parts, and take note of what its reader left."""
        for part in parts:
            self._unread.update((self._rows + row, fields) for row, fields in file.unread)
            file.unread.clear()
            self._rows += len(part)
            yield part

    def settled(self, table: Detections) -> Detections:
        """The whole input's table, once every leftover has been used or named."""
        _warn_of_foreign_keys(table, self._options)
        _warn_of_numbers_in_text(table)
        if not (self._unread or table.extra_columns):
            return table
        from obbtool.formats.shared.clues import clues_in

        told = {name: role for role, name in self._options.fields or ()}
        wanted = [name for name, role in told.items() if role == "angle" or role in KINDS]
        found: dict[str, dict[int, Clue]] = defaultdict(dict)
        for row, fields in self._to_examine(table, is_thorough=bool(wanted)):
            for clue in clues_in(fields):
                found[clue.key][row] = clue
        for key in filter(found.__contains__, wanted):
            table = _with_field_used(table, told[key], key, found[key], self._options)
        has_chosen = not KINDS.keys().isdisjoint(told.values())
        is_3d = table.geometry.is_3d
        for key, clues in found.items():
            is_upright_box = all(len(clue.numbers) == 4 for clue in clues.values())
            # Beside a 3D box, an upright one is its box in some image. The opposite was a choice.
            is_other_view = is_upright_box if is_3d else BOX3D.name in key
            if key not in told and not (has_chosen and is_upright_box) and not is_other_view:
                _warn_of_conflict(table, key, clues, self._options)
        return table

    def _to_examine(
        self, table: Detections, is_thorough: bool
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Rows with their leftover fields: for each field, a sample of the rows that have it."""
        from obbtool.formats.shared.clues import may_hide_an_angle

        having: dict[str, list[int]] = defaultdict(list)
        for row, fields in self._unread.items():
            for key in filter(fields.get, fields):
                having[key].append(row)
        searches = []
        for key, own in having.items():
            rows = _sample(np.array(own), _SEARCHED)
            searches.append((key, rows, [self._unread[row][key] for row in rows.tolist()]))
        for key, column in table.extra_columns.items():
            if len(given := np.flatnonzero((column != UNSET) & column.astype(bool))):
                searches.append((key, rows := _sample(given, _SEARCHED), column[rows].tolist()))
        chosen: set[int] = set(range(len(table)) if is_thorough else ())
        for key, rows, values in searches:
            chosen.update(
                (rows if may_hide_an_angle(key, values) else _sample(rows, _COMPARED)).tolist()
            )
        columns = table.extra_columns.items()
        for row in sorted(chosen):
            extras = {key: column[row] for key, column in columns if column[row] is not UNSET}
            yield row, extras | dict(self._unread.get(row, {}))


def compared(rows: Indices) -> list[int]:
    """Of the rows that have a second shape, the only ones that a reader need hand over."""
    return list(_sample(_sample(rows, _SEARCHED), _COMPARED).tolist())


def _sample(rows: Indices, size: int) -> Indices:
    return rows[:: 1 + len(rows) // size]


def _warn_of_conflict(
    table: Detections, key: str, clues: dict[int, Clue], options: ReadOptions
) -> None:
    from obbtool.formats.shared.agreement import first_conflict

    rows = _sample(np.array(sorted(clues)), _COMPARED)
    if (found := first_conflict(table.geometry[rows], [clues[row] for row in rows])) is None:
        return
    row = int(rows[found])
    numbers, (kind,) = clues[row].numbers, table.geometry[rows[found : found + 1]].kinds()
    what = f"is {numbers[0]:g}" if len(numbers) == 1 else f"holds {len(numbers)} numbers"
    why = "but the box is read as upright" if kind is HBOX else f"unlike the {kind} that is read"
    if len(numbers) == 1:
        use = options.spell("fields", {"angle": key})
        remedy = f"To turn the boxes by it, pass {use} and its {options.spell('angle')}"
    elif len(numbers) == 5 or len(numbers) in POLY.widths:
        use = options.spell("fields", {"rbox" if len(numbers) == 5 else "poly": key})
        remedy = f"To take it as the shape, pass {use}"
    else:
        why, remedy = f"unlike the {kind} that is read", "Check which of the two is right"
    warn(
        f"{table.origins.locate(row)}: {quoted(key)} {what}, {why}. {remedy}; to pass over it, "
        f"{options.spell('fields', {'_': key})}."
    )


def _with_field_used(
    table: Detections, role: str, key: str, clues: dict[int, Clue], options: ReadOptions
) -> Detections:
    """Turn the boxes by a field, or replace them with it. A box without the field stays."""
    by_width = defaultdict(list)
    for row, clue in clues.items():
        by_width[len(clue.numbers)].append(row)
    others = np.setdiff1d(np.arange(len(table)), list(clues))
    parts = [(others[rows], boxes) for rows, boxes in table.geometry[others].by_kind()]
    for width, own in by_width.items():
        rows, numbers = np.array(own), np.array([clues[row].numbers for row in own])
        if width not in (KINDS[role].widths if role in KINDS else [1]):
            raise ObbError(
                f"{table.origins.locate(own[0])}: {quoted(key)} has {counted(width, 'number')}, "
                f"which is no {role}. Check {options.spell('fields')}."
            )
        if role in ("angle", RBOX.name, BOX3D.name):
            numbers[:, -1] = options.in_radians(numbers[:, -1], table.origins.locator(rows))
        if role == "angle":
            kinds = table.geometry[rows].by_kind()
            parts += [(rows[some], _turned(boxes, numbers[some, 0])) for some, boxes in kinds]
        else:
            parts.append((rows, Boxes(numbers, QUAD if width == 8 else KINDS[role])))
            check_boxes(parts[-1][1], table.origins.locator(rows))
    extras = {name: column for name, column in table.extra_columns.items() if name != key}
    return replace(table, geometry=BoxColumn.of_parts(parts), extra_columns=extras)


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


def _warn_of_foreign_keys(table: Detections, options: ReadOptions) -> None:
    """Otherwise boxes would silently be pooled across images or classes."""
    for own, names in ("image", table.images), ("label", table.labels):
        foreign = [key for key in table.extra_columns if key.lower() in _FOREIGN_KEYS[own]]
        if foreign and names.table == (None,):
            remedy = options.spell("fields", {own: foreign[0]})
            warn(
                f'{table.origins.locate(0)}: no record has "{own}", so all count as one. If '
                f"{quoted(foreign[0])} means that, pass {remedy}."
            )


def _warn_of_numbers_in_text(table: Detections) -> None:
    """A run of numbers in a class or a transcription is a shape's, or the next line's."""
    texts = table.extra_columns.get("text", ())
    found = chain(
        ((table.labels.first_row(n), "class", n) for n in table.labels.used() if _has_run(n, 4)),
        ((row, "text", text) for row, text in enumerate(texts) if _has_run(text, 7)),
    )
    for row, what, text in islice(found, 1):
        warn(
            f"{table.origins.locate(row)}: the {what} {quoted(text)} holds a run of numbers. If "
            "they are coordinates, check the layout, and whether a line break is missing."
        )


def _has_run(text: object, count: int) -> bool:
    if not isinstance(text, str) or len(text) < 2 * count - 1:
        return False
    return bool(re.search(rf"\d(?:[,;\s]+-?\d[\d.]*){{{count - 1}}}", text))
