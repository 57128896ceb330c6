"""Columns with names as `Detections`: the one interpreter of records, CSV and Parquet."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Flags, Indices
from obbtool.core.boxes import BOX3D, KINDS, RBOX, Boxes, default_kind
from obbtool.core.class_table import ClassTable, Numbering
from obbtool.core.detections import Detections, passing_key
from obbtool.core.errors import ObbError, counted, listed, quoted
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
    take_rows,
    without_rows,
)
from obbtool.io.options import ROLES, ReadOptions
from obbtool.io.tables import records
from obbtool.io.tables.field_names import BY_WIDTH, NESTED, Fields, Layout, plain
from obbtool.io.tables.records import DECLARING_KEYS, BoxParts

# JOINED from io.tables.parallel_lists: A record that holds an image's boxes as parallel lists, as
# a row for each box.


_ONE_BOX = -1


class Rows(NamedTuple):
    fields: Fields
    columns: Columns
    origins: Origins
    image_fields: tuple[str, ...] = ()
    """Where positions name the images, the fields that could name them instead."""


def one_row_a_box(fields: Fields, columns: Columns, origins: Origins, file: Name) -> Rows:
    """Spread each list with an item for every box over those boxes, and repeat the other values.

    A record with empty lists leaves a row that declares its image. Records that name no image are
    one image each, called by the `file` if that is given, and by position if there are several.
    """
    if not fields.layouts or (counts := _counts(fields, columns)) is None:
        return Rows(fields, dict(columns), origins)
    image_fields: tuple[str, ...] = ()
    if "image" not in fields.roles:
        if (numbers := origins.numbers.tolist()) == [1] and file is not None:
            names = [file]
        else:
            names = [f"{file or ''} record {number}".lstrip() for number in numbers]
            image_fields = tuple(name for name, own in columns.items() if _names_each_row(own))
        given = [UNSET if n == _ONE_BOX else name for n, name in zip(counts, names, strict=True)]
        columns = {**columns, " image": Coded.each(given)}
        fields = fields._replace(roles={**fields.roles, "image": [" image"]})

    needed = {*fields.layouts[0].fields, *(names[0] for names in fields.roles.values())}
    of_the_image = {*DECLARING_KEYS, *fields.roles["image"]}
    spread: Columns = {}
    for name, column in columns.items():
        values: list[Any] = []
        for row, value in enumerate(as_coded(column).as_array().tolist()):
            count, is_list = int(counts[row]), isinstance(value, list)
            if count == _ONE_BOX or (name in of_the_image and not (is_list and name in needed)):
                values += [value] * max(count, 1)
            elif is_list and len(value) == count:
                values += value or [UNSET]
            elif name in needed and is_list:
                raise ObbError(
                    f"{origins.locate(row)}: {quoted(name)} is {quoted(value)}, but needs a value "
                    f"for each box, and there {'is' if count == 1 else 'are'} "
                    f"{counted(count, 'box')}. Correct it."
                )
            else:
                values += [value] * count or [UNSET]
        spread[name] = Coded.each(values)
    rows = np.repeat(np.arange(len(counts)), np.maximum(counts, 1))
    return _one_row_a_class(Rows(fields, spread, origins[rows], image_fields))


def _names_each_row(column: Column) -> bool:
    values = as_coded(column).as_array().tolist()
    return set(map(type, values)) <= {str, int} and len(set(values)) == len(values) > 1


def _one_row_a_class(rows: Rows) -> Rows:
    """A box that has no class, and a list for its score, has a score for every class."""
    fields, columns, origins, _ = rows
    if "label" in fields.roles or "score" not in fields.roles:
        return rows
    given = as_coded(columns[name := fields.roles["score"][0]]).as_array().tolist()
    if not all(own is UNSET or (own and isinstance(own, list)) for own in given):
        return rows
    each = [[(UNSET, UNSET)] if own is UNSET else list(enumerate(own)) for own in given]
    labels, scores = map(list, zip(*chain.from_iterable(each), strict=True))
    places = np.repeat(np.arange(len(each)), list(map(len, each)))
    return rows._replace(
        fields=fields._replace(roles={**fields.roles, "label": [" label"]}),
        columns={key: take_rows(column, places) for key, column in columns.items()}
        | {" label": Coded.each(labels), name: Coded.each(scores)},
        origins=origins[places],
    )


def _counts(fields: Fields, columns: Columns) -> Indices | None:
    """How many boxes each record lists, or _ONE_BOX for a plain one. None if all are plain."""
    layout = fields.layouts[0]
    has_a_list_a_box = len(layout.fields) == 1
    may_be_points = layout.kind not in KINDS or not KINDS[layout.kind].is_rectangle

    def count(value: Any) -> int:
        if not isinstance(value, list):
            return _ONE_BOX
        if not (has_a_list_a_box and value):
            return len(value)
        first = value[0]
        is_one_box = not isinstance(first, list) or (may_be_points and len(first) == 2)
        return _ONE_BOX if is_one_box else len(value)

    column: Column = columns[layout.fields[0]]
    if isinstance(column, Coded):
        are_filled = has_a_list_a_box and column.types() == {list} and all(column.values)
        if are_filled and list not in set(map(type, map(itemgetter(0), column.values))):
            return None
        counts = np.fromiter(map(count, column.values), np.int64, len(column.values))[column.codes]
    elif (each := count(column[0].tolist())) != _ONE_BOX:
        counts = np.full(len(column), each)
    else:
        return None
    if layout.fields == (layout.kind,) and not counts.all():
        # Under a record's own key, an empty list is a faulty box, unless the scores are a list too.
        lists = [
            as_coded(columns[names[0]]).where(lambda own: own == [])
            for names in fields.roles.values()
        ]
        counts = np.where((counts == 0) & ~np.any(lists, axis=0), _ONE_BOX, counts)
    return None if (counts == _ONE_BOX).all() else counts


# JOINED from io.tables.fields: Columns with names as `Detections`: the one interpreter of records,
# CSV and Parquet.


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
