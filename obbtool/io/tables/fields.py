"""Interpret named columns as `Detections`, for JSON records, CSV and Parquet alike."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Indices, Mask
from obbtool.core.boxes import BOX3D, KINDS, RBOX, Boxes, default_kind
from obbtool.core.classes import ClassTable, Numbering
from obbtool.core.detections import Detections, to_extra_key
from obbtool.core.errors import ObbError, plural, quote, quote_list
from obbtool.core.names import Name, Origins
from obbtool.core.units import Unit
from obbtool.io.files.columns import (
    Coded,
    Column,
    Columns,
    as_coded,
    choose,
    columns_of,
    is_given,
    is_number,
    nested_columns,
    shapes_of,
    take_rows,
    without_rows,
)
from obbtool.io.options import ROLES, ReadOptions
from obbtool.io.tables import records
from obbtool.io.tables.field_names import BY_WIDTH, NESTED, Fields, Layout, normalise_name
from obbtool.io.tables.records import IMAGE_ONLY_KEYS, BoxParts

_MMDETECTION_KEYS = {"bboxes", "labels", "scores"}


def from_named_columns(
    fields: Fields, columns: Columns, origins: Origins, options: ReadOptions, file: Name = None
) -> Detections:
    """Build a table from named columns. Those without a role become its extra columns.

    `file` names the image of a record that lists all of an image's boxes but not its name.
    """
    if (flat := _flatten_named_fields(fields, columns, options)).keys() != columns.keys():
        fields, columns = Fields.among(flat, options), flat
    if fields.layouts:
        fields.check_roles(columns, origins.locate, options)
    is_mmdetection = columns.keys() - {"masks"} == _MMDETECTION_KEYS
    fields, rest, origins, image_fields = _expand_parallel_lists(fields, columns, origins, file)
    parts = _take_boxes(fields, rest, origins, options)
    are_records = all(layout.is_record_key for layout in fields.layouts[:1])
    roles = take_roles(
        _drop_unsuitable_roles(fields, rest, options) if are_records else fields, rest
    )
    rest = {to_extra_key(name): column for name, column in rest.items()}
    _check_rows_without_a_box(parts, roles | rest, origins, options)
    table = replace(records.build_table(parts, rest | roles, origins), unit=Unit.UNSTATED)
    _refuse_image_size_as_box(fields, table, options)
    if is_mmdetection:
        table = replace(table, class_table=ClassTable(numbering=Numbering.INDEX))
    if table.extra_columns:
        from obbtool.io.tables.undecided import with_undecided_roles

        table = with_undecided_roles(table, options, are_records)
    if image_fields and "image" not in options.named_fields:
        return replace(table, undecided={**table.undecided, "image": image_fields})
    return table


def take_roles(fields: Fields, rest: Columns) -> Columns:
    """Remove each role's column from `rest`, and return these columns by role.

    A row that lacks the preferred field takes the value of the next one.
    """
    roles: Columns = {}
    for role, (first, *others) in fields.roles.items():
        if first not in rest:  # One field was named for two roles.
            continue
        roles[role] = rest.pop(first)
        for name in filter(rest.__contains__, others):
            column, other = as_coded(roles[role]), as_coded(rest[name])
            if (is_missing := column.where(lambda value: value is UNSET)).any():
                roles[role] = choose(is_missing, other, column)
                rest[name] = without_rows(other, is_missing)
    return roles


def _flatten_named_fields(fields: Fields, columns: Columns, options: ReadOptions) -> Columns:
    """If the user names a nested field, replace its parent with columns that have dotted names.

    An angle or a second shape beside a box stays nested, since `leftovers` finds it there.
    """
    for role, name in options.named_fields.items():
        while name not in columns and (role in ROLES or not fields.layouts):
            parent = next((key for key in columns if name.startswith(f"{key}.")), None)
            if parent is None:
                break
            if not (inner := nested_columns(as_coded(columns[parent]).as_array(), parent)):
                break
            columns = {key: column for key, column in columns.items() if key != parent} | inner
    return columns


def _drop_unsuitable_roles(fields: Fields, columns: Columns, options: ReadOptions) -> Fields:
    """Treat a record's key such as "conf" as the user's data if no value of it suits the role."""

    def suits(role: str, name: str) -> bool:
        column = columns.get(name)
        if name in (role, *options.named_fields.values()) or not isinstance(column, Coded):
            return True
        values = column.values
        if role != "score":
            return any(type(v) in (str, int) or (type(v) is float and v % 1 == 0) for v in values)
        return any(type(value) in (int, float) or is_number(str(value)) for value in values)

    roles = {role: [n for n in names if suits(role, n)] for role, names in fields.roles.items()}
    return fields._replace(roles={role: names for role, names in roles.items() if names})


def _check_rows_without_a_box(
    parts: BoxParts, columns: Columns, origins: Origins, options: ReadOptions
) -> None:
    """A row without a box must name an image, and have no class, score or other key of a box."""
    if (has_box := records.rows_with_a_box(parts, len(origins.numbers))).all():
        return
    given = {key: is_given(column) for key, column in columns.items()}
    is_wrong = ~given.get("image", has_box)
    for key in given.keys() - IMAGE_ONLY_KEYS:
        is_wrong |= given[key]
    if (is_wrong := is_wrong & ~has_box).any():
        row = int(is_wrong.argmax())
        keys = [key for key in given if given[key][row]]
        raise ObbError(
            f"{origins.locate(row)}: this record has no box"
            + (f" (its keys are {quote_list(keys)})" if keys else "")
            + ". Put the box's numbers under one of the keys "
            f"{quote_list(KINDS, len(KINDS))}. Or name the field that holds them, as in "
            f"{options.spell('fields', {'rbox': 'NAME'})}."
        )


def _refuse_image_size_as_box(fields: Fields, table: Detections, options: ReadOptions) -> None:
    """Stop if `width` and `height` may be the image's size, with the box's in other columns."""
    sides = fields.layouts[0].fields[2:4] if fields.layouts else ()
    if list(map(normalise_name, sides)) != ["width", "height"] or "w" in options.named_fields:
        return
    others = [key for key, column in table.extra_columns.items() if type(column[0]) in (int, float)]
    if len(others) < 2 or table.geometry.kinds() != {RBOX}:
        return
    centres, sizes = table.boxes[:, :2], table.boxes[:, 2:4]
    by_image = np.zeros((len(table.images.table), 2))
    by_image[table.images.codes] = sizes
    if ((centres <= sizes) & (sizes % 1 == 0) & (by_image[table.images.codes] == sizes)).all():
        if_so, if_not = ({"w": names[0], "h": names[1]} for names in (others, sides))
        raise ObbError(
            f"{table.origins.locate(0)}: {quote_list(sides)} may be the size of the image, and not "
            "of the box. If so, choose the box's width and height from the fields "
            f"{quote_list(others)}, as in {options.spell('fields', if_so)}. If they are the size "
            f"of the box, pass {options.spell('fields', if_not)}."
        )


# The boxes


def _take_boxes(fields: Fields, rest: Columns, origins: Origins, options: ReadOptions) -> BoxParts:
    """Remove each row's most exact box from `rest`. Any second box stays there."""
    parts: BoxParts = []
    earlier: list[tuple[Layout, Mask]] = []
    original = dict(rest)
    for layout in fields.layouts:
        columns = [original[name] for name in layout.fields]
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
        if not is_everywhere and any((is_given(column) & ~is_used).any() for column in columns):
            columns = [without_rows(column, ~is_used) for column in columns]
        if is_used.any():
            parts += _build_boxes(layout, columns, is_used, origins, fields, options)
        for name in filter(rest.__contains__, layout.fields):
            if is_everywhere or not (_has_a_value(rest[name]) & ~is_used).any():
                del rest[name]
            else:
                rest[name] = without_rows(rest[name], is_used)
    return parts


def _has_a_value(column: Column) -> Mask:
    if not isinstance(column, Coded) or str not in shapes_of(column).types():
        return is_given(column)
    return column.where(lambda value: not (value is UNSET or value is None or value == ""))


def _check_second_box(first: Layout, second: Layout, place: str, options: ReadOptions) -> None:
    """Refuse a row with two boxes, if neither is clearly the one to read."""
    if options.box or not set(first.fields).isdisjoint(options.named_fields.values()):
        return
    if second.kind == BOX3D.name:
        raise ObbError(
            f"{place}: the fields hold both a 3D box and a 2D box ({first.kind}). Choose one with "
            f"{options.spell('box', BOX3D.name)} or {options.spell('box', first.kind)}."
        )
    if first.is_record_key and second.is_record_key:
        raise ObbError(
            f"{place}: this record has both {second.kind} and {first.kind}, but a record can have "
            "only one box. Remove one of the two fields."
        )


def _build_boxes(
    layout: Layout,
    columns: Sequence[Column],
    is_used: Mask,
    origins: Origins,
    fields: Fields,
    options: ReadOptions,
) -> BoxParts:
    """Build the boxes of one layout from its columns, for the rows that use it."""
    if layout.kind == NESTED:
        return _boxes_from_objects(as_coded(columns[0]), origins, options)
    if layout.kind == BY_WIDTH:
        return _boxes_by_width(layout.fields[0], columns[0], origins, fields, options)
    kind, angle = KINDS[layout.kind], layout.fields[-1]
    if kind.angle_column and "deg" in angle.lower() and not options.angle:
        raise ObbError(
            f"{origins.locate(int(is_used.argmax()))}: {quote(angle)} holds degrees, but their "
            f"direction is not known. Pass {options.spell('angle', 'deg-cw')} for clockwise "
            f"angles, or {options.spell('angle', 'deg-ccw')} for anticlockwise angles."
        )
    if len(columns) > 1:
        return _boxes_from_single_numbers(layout, columns, is_used, origins)
    column = columns[0] if layout.is_record_key else _parse_lists(columns[0])
    return records.parse_boxes(column, kind, origins)


def _boxes_from_single_numbers(
    layout: Layout, columns: Sequence[Column], is_used: Mask, origins: Origins
) -> BoxParts:
    """Build boxes from one column for each number."""
    kind = KINDS[layout.kind]
    parsed = [
        records.parse_numbers(column, quote(name), origins)
        for column, name in zip(columns, layout.fields, strict=True)
    ]
    boxes = np.column_stack([numbers for numbers, _ in parsed])
    if all(are_given.all() for _, are_given in parsed):
        return [(np.arange(len(boxes)), Boxes(boxes, kind))]
    rows = np.flatnonzero(is_used)
    # A polygon may have fewer corners than there are fields.
    given = np.column_stack([are_given for _, are_given in parsed])[rows]
    widths = np.where(given.all(axis=1), len(columns), given.argmin(axis=1))
    if (is_incomplete := (widths != given.sum(axis=1)) | ~np.isin(widths, kind.widths)).any():
        row = int(is_incomplete.argmax())
        raise ObbError(
            f"{origins.locate(rows[row])}: {quote(layout.fields[widths[row]])} is missing, but "
            f"{kind} needs {kind.layout}. Add the missing value, or remove this row."
        )
    return [
        (rows[widths == width], Boxes(boxes[rows[widths == width], :width], kind))
        for width in np.unique(widths).tolist()
    ]


def _parse_lists(column: Column) -> Column:
    """Flatten other tools' lists of numbers, such as the printed arrays that supervision writes."""
    if not isinstance(column, Coded):
        return column
    from obbtool.io.tables.clues import parse_numbers

    def as_list(value: Any) -> Any:
        is_flat = isinstance(value, list) and not (value and isinstance(value[0], list | dict))
        return value if is_flat else parse_numbers(value) or value

    return column.map_values(as_list)


def _boxes_from_objects(column: Coded, origins: Origins, options: ReadOptions) -> BoxParts:
    """Build boxes from objects such as {"x1": ..., "y1": ...}, or from their Python repr in CSV."""

    def as_object(value: Any) -> dict[str, Any]:
        if isinstance(value, str):
            return dict(re.findall(r"""['"](\w+)['"]: *([^\s,}]+)""", value))
        return value if isinstance(value, dict) else {}

    inner = columns_of(column.map_values(as_object).as_array().tolist())
    layouts = Fields.among(inner, ReadOptions()).layouts
    fields = Fields({}, [layout for layout in layouts if layout.kind in KINDS])
    return _take_boxes(fields, inner, origins, options)


def _boxes_by_width(
    name: str, column: Column, origins: Origins, fields: Fields, options: ReadOptions
) -> BoxParts:
    """Build boxes whose length gives their kind. Four numbers are x1, y1, x2 and y2."""
    if options.box:
        return records.parse_boxes(column, KINDS[options.box], origins)
    parts = []
    lists = records.parse_number_lists(column, quote(name), "a list of numbers", origins, True)
    for rows, numbers in lists:
        kind = default_kind(width := numbers.shape[1])
        if kind is None or (kind is RBOX and "score" not in fields.roles):
            remedies = [
                f"If all the numbers describe one {choice}, pass "
                f"{options.spell('box', choice.name)}."
                for choice in KINDS.values()
                if width in choice.widths
            ]
            raise ObbError(
                f"{origins.locate(rows[0])}: a box in {quote(name)} has "
                f"{plural(width, 'number')}, and one of them may be a score. "
                + " ".join([*remedies, "Otherwise put the scores in a separate field."])
            )
        parts.append((rows, Boxes(numbers, kind)))
    return parts


# Records that hold all of an image's boxes as parallel lists, as mmdetection writes them

_ONE_BOX = -1
"""In place of a count of boxes: the record holds a single box, and no lists of them."""


class _Rows(NamedTuple):
    fields: Fields
    columns: Columns
    origins: Origins
    image_fields: tuple[str, ...] = ()
    """If the images are named by position, the fields that could name them instead."""


def _expand_parallel_lists(fields: Fields, columns: Columns, origins: Origins, file: Name) -> _Rows:
    """Make a row for each box. Lists with an item for each box are split, and the rest repeated.

    A record with empty lists becomes a row that declares its image. Records that name no image are
    one image each, named after the `file` if that is given, and by position if there are several.
    """
    if not fields.layouts or (counts := _count_boxes(fields, columns)) is None:
        return _Rows(fields, dict(columns), origins)
    image_fields: tuple[str, ...] = ()
    if "image" not in fields.roles:
        if (numbers := origins.numbers.tolist()) == [1] and file is not None:
            names = [file]
        else:
            names = [f"{file or ''} record {number}".lstrip() for number in numbers]
            image_fields = tuple(name for name in columns if _has_unique_names(columns[name]))
        images = [UNSET if n == _ONE_BOX else name for n, name in zip(counts, names, strict=True)]
        columns = {**columns, " image": Coded.each(images)}  # The space avoids the user's keys.
        fields = fields._replace(roles={**fields.roles, "image": [" image"]})

    needed = {*fields.layouts[0].fields, *(names[0] for names in fields.roles.values())}
    per_image = {*IMAGE_ONLY_KEYS, *fields.roles["image"]}
    expanded: Columns = {}
    for name, column in columns.items():
        values: list[Any] = []
        for row, value in enumerate(as_coded(column).as_array().tolist()):
            count, is_list = int(counts[row]), isinstance(value, list)
            if count == _ONE_BOX or (name in per_image and not (is_list and name in needed)):
                values += [value] * max(count, 1)
            elif is_list and len(value) == count:
                values += value or [UNSET]
            elif name in needed and is_list:
                raise ObbError(
                    f"{origins.locate(row)}: {quote(name)} is {quote(value)}, but this list needs "
                    f"a value for each box, and there {'is' if count == 1 else 'are'} "
                    f"{plural(count, 'box')}. Correct it."
                )
            else:
                values += [value] * count or [UNSET]
        expanded[name] = Coded.each(values)
    rows = np.repeat(np.arange(len(counts)), np.maximum(counts, 1))
    return _expand_class_scores(_Rows(fields, expanded, origins[rows], image_fields))


def _has_unique_names(column: Column) -> bool:
    values = as_coded(column).as_array().tolist()
    return set(map(type, values)) <= {str, int} and len(set(values)) == len(values) > 1


def _expand_class_scores(rows: _Rows) -> _Rows:
    """Make a row for each class, if each box has a list of scores and no class."""
    fields, columns, origins, _ = rows
    if "label" in fields.roles or "score" not in fields.roles:
        return rows
    lists = as_coded(columns[name := fields.roles["score"][0]]).as_array().tolist()
    if not all(value is UNSET or (value and isinstance(value, list)) for value in lists):
        return rows
    pairs = [[(UNSET, UNSET)] if value is UNSET else list(enumerate(value)) for value in lists]
    labels, scores = map(list, zip(*chain.from_iterable(pairs), strict=True))
    source_rows = np.repeat(np.arange(len(pairs)), list(map(len, pairs)))
    return rows._replace(
        fields=fields._replace(roles={**fields.roles, "label": [" label"]}),
        columns={key: take_rows(column, source_rows) for key, column in columns.items()}
        | {" label": Coded.each(labels), name: Coded.each(scores)},
        origins=origins[source_rows],
    )


def _count_boxes(fields: Fields, columns: Columns) -> Indices | None:
    """How many boxes each record lists, or _ONE_BOX. None if no record has a list of boxes."""
    layout = fields.layouts[0]
    box_is_a_list = len(layout.fields) == 1
    may_be_points = layout.kind not in KINDS or not KINDS[layout.kind].is_rectangle

    def count(value: Any) -> int:
        if not isinstance(value, list):
            return _ONE_BOX
        if not (box_is_a_list and value):
            return len(value)
        first = value[0]
        is_one_box = not isinstance(first, list) or (may_be_points and len(first) == 2)
        return _ONE_BOX if is_one_box else len(value)

    column: Column = columns[layout.fields[0]]
    if isinstance(column, Coded):
        column = shapes_of(column)
        are_filled = box_is_a_list and column.types() == {list} and all(column.values)
        if are_filled and list not in set(map(type, map(itemgetter(0), column.values))):
            return None
        counts = np.fromiter(map(count, column.values), np.int64, len(column.values))[column.codes]
    elif (each := count(column[0].tolist())) != _ONE_BOX:
        counts = np.full(len(column), each)
    else:
        return None
    if layout.is_record_key and not counts.all():
        # Under a key such as "rbox", [] is a faulty box, unless a role's field is [] too.
        are_empty = [
            as_coded(columns[names[0]]).where(lambda value: value == [])
            for names in fields.roles.values()
        ]
        counts = np.where((counts == 0) & ~np.any(are_empty, axis=0), _ONE_BOX, counts)
    return None if (counts == _ONE_BOX).all() else counts
