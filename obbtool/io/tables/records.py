"""Check columns that have the standard keys of a record, and build `Detections` from them.

Every reader of named fields ends here, so they all accept the same values and give the same errors.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, compress, islice
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import UNSET
from numpy.lib.stride_tricks import sliding_window_view

from obbtool.core.arrays import Floats, Indices, Mask, ObjectArray
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import KINDS, MAX_CORNERS, POLY, QUAD, RBOX, Boxes, BoxKind
from obbtool.core.detections import RESERVED_KEYS, Detections
from obbtool.core.errors import ObbError, plural, quote
from obbtool.core.images import EMPTY_IMAGE_TABLE, IMAGE_KEYS, NAME_KEYS, SIZE_KEY
from obbtool.core.names import Names, Origins, as_name
from obbtool.core.polygons import pad_corners
from obbtool.core.validation import check_scores
from obbtool.io.files.columns import (
    Coded,
    Column,
    Columns,
    RaggedNumbers,
    as_coded,
    columns_of,
    is_given,
    reshape,
    shapes_of,
)
from obbtool.ops.ordering import split_by_code

Record = dict[str, Any]
BoxParts = list[tuple[Indices, Boxes]]
"""Boxes in groups of one kind and length, each with the indices of its rows."""
NumberLists = list[tuple[Indices, Floats]]
"""Lists of numbers, in groups of one length, each with the indices of its rows."""

_MAX_DEPTH = 200
IMAGE_ONLY_KEYS = {"image", *IMAGE_KEYS, *NAME_KEYS}
"""A record with no other keys declares an image that has no boxes."""
_DIFFICULTY = bool | Annotated[int, msgspec.Meta(ge=0, le=9)] | None


def from_records(records: list[Record], origins: Origins) -> Detections:
    """Build a table from records that a reader made, each with one box or with only an image."""
    columns = columns_of(records)
    return build_table(boxes_in_columns(columns, origins), columns, origins)


def boxes_in_columns(columns: Columns, origins: Origins) -> BoxParts:
    """The boxes in the columns that are named after a kind of box."""
    kinds = [kind for kind in KINDS.values() if kind.name in columns]
    return [part for kind in kinds for part in parse_boxes(columns[kind.name], kind, origins)]


def build_table(parts: BoxParts, columns: Mapping[str, Column], origins: Origins) -> Detections:
    """Check the columns, and join them to the boxes. A row without a box declares its image."""
    images, labels = (_parse_names(columns.get(key), key, origins) for key in ("image", "label"))
    scores = _parse_scores(columns["score"], origins) if "score" in columns else None
    extras = {key: as_coded(columns[key]).as_array() for key in columns if key not in RESERVED_KEYS}
    known = EMPTY_IMAGE_TABLE
    if not (has_box := rows_with_a_box(parts, len(images))).all():
        declared = {key: extras[key][~has_box] for key in (SIZE_KEY, *NAME_KEYS) if key in extras}
        known = known.take_from_columns(images[~has_box], declared)[0].replace(
            lists_empty_images=True
        )
        rows, new_rows = np.flatnonzero(has_box), np.cumsum(has_box) - 1
        parts = [(new_rows[old_rows], boxes) for old_rows, boxes in parts]
        images, labels, origins = (
            images[rows],
            Names.from_values(labels[rows].tolist()),
            origins[rows],
        )
        scores = None if scores is None else scores[rows]
        extras = {key: column[rows] for key, column in extras.items()}
    no_boxes = BoxColumn(Boxes(np.empty((0, 5)), RBOX))
    table = Detections(
        geometry=BoxColumn.from_parts(parts) if parts else no_boxes,
        images=images,
        labels=labels,
        origins=origins,
        scores=scores,
        image_table=known,
    )
    return with_extra_columns(table, extras)


def rows_with_a_box(parts: BoxParts, count: int) -> Mask:
    if sum(len(rows) for rows, _ in parts) == count:
        return np.ones(count, bool)
    has_box = np.zeros(count, bool)
    for rows, _ in parts:
        has_box[rows] = True
    return has_box


def with_extra_columns(table: Detections, columns: Mapping[str, ObjectArray]) -> Detections:
    """Check and attach extra columns, in the order in which rows first have them.

    The column "difficult" becomes the table's `difficulty`.
    """
    first_rows = {
        key: row for key in columns if (row := _first_given_row(columns[key])) is not None
    }
    extras = {key: columns[key] for key in sorted(first_rows, key=first_rows.__getitem__)}
    for column in extras.values():
        _check_depth(column, table.origins)
    if (difficulty := extras.pop("difficult", None)) is not None:
        stated = np.flatnonzero(difficulty != UNSET)
        given, wanted = Coded.each(difficulty[stated].tolist()), "true, false, 0, 1 or 2"
        flags = typed_column(given, _DIFFICULTY, '"difficult"', wanted, table.origins[stated])
        difficulty[stated] = flags.as_array()
    return replace(table, difficulty=difficulty, extra_columns=extras)


def _first_given_row(column: ObjectArray) -> int | None:
    if len(column) and column[0] is not UNSET:
        return 0
    return next(iter(np.flatnonzero(column != UNSET)[:1].tolist()), None)


def _check_depth(column: ObjectArray, origins: Origins) -> None:
    """Refuse deep nesting now, since the writer would fail only after all the work."""
    if {list, dict}.isdisjoint(map(type, column)):
        return
    last_rows = dict(zip(map(id, column), range(len(column)), strict=True))
    level = [(row, column[row]) for row in last_rows.values()]
    for _ in range(_MAX_DEPTH):
        nested = (
            (row, v.values() if isinstance(v, dict) else v)
            for row, v in level
            if isinstance(v, list | dict)
        )
        if not (level := [(row, item) for row, items in nested for item in items]):
            return
    raise ObbError(
        f"{origins.locate(level[0][0])}: the JSON is nested too deeply. The limit is {_MAX_DEPTH} "
        "levels."
    )


def parse_boxes(column: Column, kind: BoxKind, origins: Origins) -> BoxParts:
    """The boxes of the rows that have one. Corners may also come as [[x, y], ...]."""
    wanted = f"a list of {kind.layout}"
    lists = parse_number_lists(
        column, kind.name, wanted, origins, takes_points=not kind.is_rectangle
    )
    widths = [(rows[0], numbers.shape[1]) for rows, numbers in lists]
    if wrong := [(row, width) for row, width in widths if width not in kind.widths]:
        row, width = min(wrong)
        raise ObbError(
            f"{origins.locate(row)}: {kind} has {plural(width, 'number')}. It must have "
            f"{kind.layout}. Correct the numbers, or put them under the key for another kind of "
            "box."
        )
    return [(rows, Boxes(numbers, kind)) for rows, numbers in lists]


def parse_number_lists(
    column: Column, what: str, wanted: str, origins: Origins, takes_points: bool = False
) -> NumberLists:
    """Group a column's lists of numbers by length, leaving out the rows that have none.

    An error says that `what` must be `wanted`. With `takes_points`, [[x, y], ...] is flattened.
    """
    if not isinstance(column, Coded):
        if column.ndim == 2 or (takes_points and column.shape[2:] == (2,)):
            return [(np.arange(len(column)), column.reshape(len(column), -1))]
        column = as_coded(column)
    kind = list[float] | None
    first = list(islice(filter(None, shapes_of(column).values), 1))
    if takes_points and _try_convert(first, kind) is None:
        column = reshape(column, flatten_points)
    if isinstance(column, RaggedNumbers) and (groups := _split_ragged(column)) is not None:
        return groups
    if (lists := _try_convert(column.values, kind)) is None:
        given = column.map_values(flatten_points) if takes_points else column
        lists = typed_column(given, kind, what, wanted, origins).values
    if None not in lists and len(set(map(len, lists))) == 1:
        return [(np.arange(len(column.codes)), stack_rows(lists)[column.codes])]
    return [
        (rows, stack_rows([lists[code] for code in column.codes[rows].tolist()]))
        for rows in _group_by_length(lists, column.codes)
    ]


def _split_ragged(column: RaggedNumbers) -> NumberLists | None:
    """Group the numbers by length. None unless each value is null or a flat list of numbers."""
    lists, codes = _try_convert(column.shapes.values, list[float] | None), column.shapes.codes
    if lists is None or any(compress(lists, (column.counts == 0).tolist())):
        return None
    counts = column.counts[codes]
    starts = np.cumsum(counts) - counts
    return [
        (rows, sliding_window_view(column.numbers, int(counts[rows[0]]))[starts[rows]])
        for rows in _group_by_length(lists, codes)
    ]


def _group_by_length(lists: list[Any], codes: Indices) -> list[Indices]:
    """The rows that have a list of each length, shortest first. Row i has `lists[codes[i]]`."""
    lengths = np.array([0 if value is None else len(value) + 1 for value in lists], np.int64)
    groups = split_by_code(lengths[codes], int(lengths.max(initial=0)) + 1)[1:]
    return [rows for rows in groups if len(rows)]


def flatten_points(box: Any) -> Any:
    """Flatten a box given as [[x, y], ...]. Anything else is left for validation to refuse."""
    are_points = isinstance(box, list) and all(isinstance(p, list) and len(p) == 2 for p in box)
    return list(chain.from_iterable(box)) if are_points else box


def build_polygons(rings: NumberLists, origins: Origins) -> BoxParts:
    """Build quads and polygons from flat x, y corners. A repeated closing point is dropped.

    Shapes with fewer than three points are left out. A triangle repeats a corner to be a quad.
    """
    parts = []
    for rows, ring in rings:
        if (width := ring.shape[1]) < 6 and not width % 2:
            continue
        is_closed = np.zeros(len(rows), bool)
        if width > 6:
            is_closed = (ring[:, 0] == ring[:, -2]) & (ring[:, 1] == ring[:, -1])
        for selected, corners in (is_closed, ring[:, :-2]), (~is_closed, ring):
            if not selected.any():
                continue
            if width % 2 or corners.shape[1] > 2 * MAX_CORNERS:
                raise corner_count_error(
                    origins.locate(rows[selected][0]), (corners.shape[1] + 1) // 2
                )
            numbers = pad_corners(
                np.ascontiguousarray(corners if selected.all() else corners[selected]), 8
            )
            parts.append((rows[selected], Boxes(numbers, QUAD if numbers.shape[1] == 8 else POLY)))
    return parts


def corner_count_error(place: str, corners: int) -> ObbError:
    """The error for a polygon with too few or too many corners, or with an incomplete corner."""
    if 3 <= corners <= MAX_CORNERS:
        return ObbError(
            f"{place}: this polygon has {corners:,} corners, but a coordinate is missing. It must "
            f"have from 3 to {MAX_CORNERS:,} corners, each with an x and a y."
        )
    return ObbError(
        f"{place}: this polygon has {plural(corners, 'corner')}, but must have from 3 to "
        f"{MAX_CORNERS:,} corners, each with an x and a y."
    )


def parse_numbers(column: Column, what: str, origins: Origins) -> tuple[Floats, Mask]:
    """Each row's number, and whether it has one. Empty text counts as no number."""
    if not isinstance(column, Coded) and column.ndim == 1:
        return column, np.ones(len(column), bool)
    given = as_coded(column)
    if "" in given.values:
        given = given.map_values(lambda value: None if value == "" else value)
    numbers = typed_column(given, float | None, what, "a number", origins)
    values = np.array(numbers.values, np.float64)[numbers.codes]
    return values, is_given(numbers)


def _parse_scores(column: Column, origins: Origins) -> Floats | None:
    scores, are_given = parse_numbers(column, '"score"', origins)
    check_scores(scores if are_given.all() else np.where(are_given, scores, 0), origins.locate)
    return scores if are_given.any() else None


def _parse_names(column: Column | None, key: str, origins: Origins) -> Names:
    if column is None:
        return Names.repeated(None, len(origins.numbers))
    given = as_coded(column)
    values = list(given.values)
    if not given.types() <= {str, int, type(None)}:
        for code, value in enumerate(values):
            try:
                values[code] = None if value is UNSET else as_name(value)
            except TypeError as error:
                place = origins.locate(given.first_row(code))
                raise ObbError(f"{place}: {key} {error}. Correct it.") from None
    names = Names.from_values(values)
    return (
        Names(given.codes, names.table) if len(names.table) == len(values) else names[given.codes]
    )


def typed_column(column: Column, kind: Any, what: str, wanted: str, origins: Origins) -> Coded:
    """Convert each value to the type `kind`, or raise an error that `what` must be `wanted`.

    An absent value becomes None, and a number in quotes is accepted as a number.
    """
    given = as_coded(column)
    if (values := _try_convert(given.values, kind)) is not None:
        return Coded(values, given.codes)
    code = next(n for n, value in enumerate(given.values) if _try_convert([value], kind) is None)
    value = "missing" if given.values[code] is UNSET else quote(given.values[code])
    place = origins.locate(given.first_row(code))
    raise ObbError(f"{place}: {what} is {value}, but must be {wanted}.")


def take_typed(columns: Columns, origins: Origins, key: str, kind: Any, wanted: str) -> Coded:
    """Remove a column, which may be absent, and convert its values to the type `kind`."""
    column = columns.pop(key, Coded.repeated(UNSET, len(origins.numbers)))
    return typed_column(column, kind, key, wanted, origins)


def _try_convert(values: list[Any], kind: Any) -> list[Any] | None:
    with suppress(msgspec.ValidationError):
        given = [None if v is UNSET else v for v in values] if UNSET in values else values
        converted: list[Any] = msgspec.convert(given, list[kind], strict=False)
        return converted
    return None


def stack_rows(rows: Sequence[list[float]]) -> Floats:
    """Make an array of lists of equal length. This is faster than `np.array`."""
    count, width = len(rows), len(rows[0])
    return np.fromiter(chain.from_iterable(rows), np.float64, count * width).reshape(count, width)
