"""A record that holds an image's boxes as parallel lists, as a row for each box."""

from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Indices
from obbtool.core.boxes import KINDS
from obbtool.core.errors import ObbError, counted, quoted
from obbtool.core.names import Name, Origins
from obbtool.io.files.columns import Coded, Column, Columns, as_coded, take_rows
from obbtool.io.tables.field_names import Fields
from obbtool.io.tables.records import DECLARING_KEYS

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
