"""Columns with names as `Detections`: the one interpreter of records, CSV and Parquet."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Flags
from obbtool.core.boxes import BOX3D, KINDS, RBOX, Boxes, default_kind
from obbtool.core.class_table import ClassTable, Numbering
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted, listed, quoted
from obbtool.core.extras import passing_key
from obbtool.core.names import Name, Origins
from obbtool.core.units import Unit
from obbtool.io.columns import ROLES
from obbtool.io.files.columns import (
    Coded,
    Column,
    Columns,
    as_coded,
    choose,
    columns_of,
    is_given,
    nested_columns,
    without_rows,
)
from obbtool.io.files.numbers import is_number
from obbtool.io.formats.base import ReadOptions
from obbtool.io.tables import records
from obbtool.io.tables.field_names import BY_WIDTH, NESTED, Fields, Layout, plain
from obbtool.io.tables.parallel_lists import one_row_a_box
from obbtool.io.tables.records import BoxParts

_MMDETECTION = {"bboxes", "labels", "scores"}


def table_of(
    fields: Fields, columns: Columns, origins: Origins, options: ReadOptions, file: Name = None
) -> Detections:
    """`file` is the name for a record that holds an image's boxes, and does not name the image."""
    if (flat := _flattened(fields, columns, options)).keys() != columns.keys():
        fields, columns = Fields.among(flat, options), flat
    if fields.layouts:
        fields.check_roles(columns, origins.locate, options)
    is_mmdetection = columns.keys() - {"masks"} == _MMDETECTION
    fields, rest, origins, image_fields = one_row_a_box(fields, columns, origins, file)
    parts = _take_boxes(fields, rest, origins, options)
    are_records = all(layout.fields == (layout.kind,) for layout in fields.layouts[:1])
    own = take_roles(_fitting_roles(fields, rest, options) if are_records else fields, rest)
    rest = {passing_key(name): column for name, column in rest.items()}
    _check_rows_without_a_box(parts, own | rest, origins, options)
    table = replace(records.table_of(parts, rest | own, origins), unit=Unit.UNSTATED)
    _refuse_image_sides(fields, table, options)
    if is_mmdetection:
        table = replace(table, class_table=ClassTable(numbering=Numbering.INDEX))
    if table.extra_columns:
        from obbtool.io.tables.undecided import with_undecided_roles

        table = with_undecided_roles(table, options, are_records)
    if image_fields and "image" not in options.told_fields:
        return replace(table, undecided={**table.undecided, "image": image_fields})
    return table


def _flattened(fields: Fields, columns: Columns, options: ReadOptions) -> Columns:
    """Where the user names a nested field, its parent's fields become columns with dotted names.

    An angle or a second shape beside a box is left where it is, for the search of leftovers.
    """
    for role, name in options.told_fields.items():
        while name not in columns and (role in ROLES or not fields.layouts):
            if (
                parent := next((own for own in columns if name.startswith(f"{own}.")), None)
            ) is None:
                break
            if not (inner := nested_columns(as_coded(columns[parent]).as_array(), parent)):
                break
            columns = {key: own for key, own in columns.items() if key != parent} | inner
    return columns


def _fitting_roles(fields: Fields, columns: Columns, options: ReadOptions) -> Fields:
    """A record's key with a usual name is the user's own if none of its values suits the role."""

    def fits(role: str, name: str) -> bool:
        if name in (role, *options.told_fields.values()) or not isinstance(
            columns.get(name), Coded
        ):
            return True
        values = as_coded(columns[name]).values
        if role != "score":
            return any(type(v) in (str, int) or (type(v) is float and v % 1 == 0) for v in values)
        return any(type(value) in (int, float) or is_number(str(value)) for value in values)

    roles = {role: [n for n in names if fits(role, n)] for role, names in fields.roles.items()}
    return fields._replace(roles={role: names for role, names in roles.items() if names})


def take_roles(fields: Fields, rest: Columns) -> Columns:
    """Remove each role's column. Where a row lacks the preferred field, the next one serves."""
    own: Columns = {}
    for role, (first, *others) in fields.roles.items():
        if first not in rest:  # One field was named for two roles.
            continue
        own[role] = rest.pop(first)
        for name in filter(rest.__contains__, others):
            column, other = as_coded(own[role]), as_coded(rest[name])
            if (is_lacking := column.where(lambda value: value is UNSET)).any():
                own[role] = choose(is_lacking, other, column)
                rest[name] = without_rows(other, is_lacking)
    return own


def _take_boxes(fields: Fields, rest: Columns, origins: Origins, options: ReadOptions) -> BoxParts:
    """Remove each row's most exact box from the columns. Any other is passed through."""
    parts: BoxParts = []
    earlier: list[tuple[Layout, Flags]] = []
    given = dict(rest)
    for layout in fields.layouts:
        columns = [given[name] for name in layout.fields]
        has_values = [_has_a_value(column) for column in columns]
        is_used = np.logical_or.reduce(has_values)
        for other, is_taken in earlier:
            if (has_both := np.logical_and.reduce(has_values) & is_taken).any():
                _check_second_box(other, layout, origins.locate(int(has_both.argmax())), options)
            is_used &= ~is_taken
        if earlier and not is_used.any():
            continue
        earlier.append((layout, is_used))
        is_everywhere = is_used.all()
        own = columns if is_everywhere else [without_rows(column, ~is_used) for column in columns]
        parts += _boxes(layout, own, is_used, origins, fields, options)
        for name in filter(rest.__contains__, layout.fields):
            if is_everywhere or not _has_a_value(left := without_rows(rest[name], is_used)).any():
                del rest[name]
            else:
                rest[name] = left
    return parts


def _has_a_value(column: Column) -> Flags:
    if not isinstance(column, Coded) or str not in column.types():
        return is_given(column)
    return column.where(lambda value: not (value is UNSET or value is None or value == ""))


def _check_second_box(first: Layout, second: Layout, place: str, options: ReadOptions) -> None:
    if options.box or not set(first.fields).isdisjoint(options.told_fields.values()):
        return
    if second.kind == BOX3D.name:
        raise ObbError(
            f"{place}: the fields hold both a 3D box and {first.kind}. Choose with "
            f"{options.spell('box', BOX3D.name)} or {options.spell('box', first.kind)}."
        )
    if first.fields == (first.kind,) and second.fields == (second.kind,):
        raise ObbError(f"{place}: this record has both {second.kind} and {first.kind}. Keep one.")


def _boxes(
    layout: Layout,
    columns: Sequence[Column],
    is_used: Flags,
    origins: Origins,
    fields: Fields,
    options: ReadOptions,
) -> BoxParts:
    if not is_used.any():
        return []
    if layout.kind == NESTED:
        return _nested_boxes(as_coded(columns[0]), origins, options)
    if layout.kind == BY_WIDTH:
        return _boxes_by_width(layout.fields[0], columns[0], origins, fields, options)
    kind, angle = KINDS[layout.kind], layout.fields[-1]
    if kind.angle_column and "deg" in angle.lower() and not options.angle:
        raise ObbError(
            f"{origins.locate(int(is_used.argmax()))}: {quoted(angle)} holds degrees. Pass "
            f"{options.spell('angle', 'deg-cw')} or {options.spell('angle', 'deg-ccw')}."
        )
    if len(columns) == 1:
        is_a_record = layout.fields == (layout.kind,)
        return records.boxes_in(columns[0] if is_a_record else _as_lists(columns[0]), kind, origins)

    numbers, are_given = zip(
        *(
            records.single_numbers(c, quoted(n), origins)
            for c, n in zip(columns, layout.fields, strict=True)
        ),
        strict=True,
    )
    boxes = np.column_stack(numbers)
    if all(own.all() for own in are_given):
        return [(np.arange(len(boxes)), Boxes(boxes, kind))]
    rows = np.flatnonzero(is_used)
    # A polygon may have fewer corners than there are fields.
    given = np.column_stack(are_given)[rows]
    widths = np.where(given.all(axis=1), len(columns), given.argmin(axis=1))
    if (is_broken := (widths != given.sum(axis=1)) | ~np.isin(widths, kind.widths)).any():
        row = int(is_broken.argmax())
        raise ObbError(
            f"{origins.locate(rows[row])}: {quoted(layout.fields[widths[row]])} is missing, but "
            f"{kind} needs {kind.layout}. Add it, or remove this row."
        )
    return [
        (rows[widths == width], Boxes(boxes[rows[widths == width], :width], kind))
        for width in np.unique(widths).tolist()
    ]


def _as_lists(column: Column) -> Column:
    """Other tools spell a list in many ways. supervision writes an array as it prints."""
    if not isinstance(column, Coded):
        return column
    from obbtool.io.tables.clues import as_numbers

    def as_list(value: Any) -> Any:
        is_flat = isinstance(value, list) and not (value and isinstance(value[0], list | dict))
        return value if is_flat else as_numbers(value) or value

    return column.mapped(as_list)


def _nested_boxes(column: Coded, origins: Origins, options: ReadOptions) -> BoxParts:
    """From {"x1": ..., "y1": ...}, which is Python's text in CSV."""

    def as_object(value: Any) -> dict[str, Any]:
        if isinstance(value, str):
            return dict(re.findall(r"""['"](\w+)['"]: *([^\s,}]+)""", value))
        return value if isinstance(value, dict) else {}

    inner = columns_of(column.mapped(as_object).as_array().tolist())
    layouts = Fields.among(inner, ReadOptions()).layouts
    fields = Fields({}, [layout for layout in layouts if layout.kind in KINDS])
    return _take_boxes(fields, inner, origins, options)


def _boxes_by_width(
    name: str, column: Column, origins: Origins, fields: Fields, options: ReadOptions
) -> BoxParts:
    """Four numbers are x1, y1, x2 and y2, as in mmdetection and torchvision."""
    if options.box:
        return records.boxes_in(column, KINDS[options.box], origins)
    parts = []
    for rows, numbers in records.number_lists(
        column, quoted(name), "a list of numbers", origins, True
    ):
        kind = default_kind(width := numbers.shape[1])
        if kind is None or (kind is RBOX and "score" not in fields.roles):
            choices = [own for own in KINDS.values() if width in own.widths]
            remedies = [
                f"If it is {own}, pass {options.spell('box', own.name)}." for own in choices
            ]
            raise ObbError(
                f"{origins.locate(rows[0])}: a box in {quoted(name)} has "
                f"{counted(width, 'number')}, which may include a score. "
                + " ".join([*remedies, "Otherwise give the scores a field of their own."])
            )
        parts.append((rows, Boxes(numbers, kind)))
    return parts


def _check_rows_without_a_box(
    parts: BoxParts, columns: Columns, origins: Origins, options: ReadOptions
) -> None:
    """Such a row must name an image, and say nothing of a box."""
    if (has_box := records.rows_with_a_box(parts, len(origins.numbers))).all():
        return
    given = {key: is_given(column) for key, column in columns.items()}
    is_wrong = ~given.get("image", has_box)
    for key in given.keys() - records.DECLARING_KEYS:
        is_wrong |= given[key]
    if (is_wrong := is_wrong & ~has_box).any():
        row = int(is_wrong.argmax())
        keys = [key for key in given if given[key][row]]
        raise ObbError(
            f"{origins.locate(row)}: this record has no box"
            + (f" (its keys are {listed(keys)})" if keys else "")
            + f". Put the numbers under one of {listed(KINDS, len(KINDS))}, or name their field "
            f"with {options.spell('fields', {'rbox': 'NAME'})}."
        )


def _refuse_image_sides(fields: Fields, table: Detections, options: ReadOptions) -> None:
    """`width` and `height` may be the image's, while other columns hold the box's."""
    sides = fields.layouts[0].fields[2:4] if fields.layouts else ()
    if list(map(plain, sides)) != ["width", "height"] or "w" in options.told_fields:
        return
    others = [key for key, own in table.extra_columns.items() if type(own[0]) in (int, float)]
    if len(others) < 2 or table.geometry.kinds() != {RBOX}:
        return
    centres, sizes = table.boxes[:, :2], table.boxes[:, 2:4]
    by_image = np.zeros((len(table.images.table), 2))
    by_image[table.images.codes] = sizes
    if ((centres <= sizes) & (sizes % 1 == 0) & (by_image[table.images.codes] == sizes)).all():
        theirs, ours = ({"w": names[0], "h": names[1]} for names in (others, sides))
        raise ObbError(
            f"{table.origins.locate(0)}: {listed(sides)} may be the size of the image, and not of "
            f"the box. If so, name the box's sides among {listed(others)}, as in "
            f"{options.spell('fields', theirs)}. If not, pass {options.spell('fields', ours)}."
        )
