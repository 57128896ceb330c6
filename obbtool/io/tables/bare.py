"""Interpret rows of numbers whose columns have no names, from NPY, JSON or text."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from obbtool.core.arrays import Floats, Indices
from obbtool.core.box_column import BoxColumn, too_many_self_crossing
from obbtool.core.boxes import HBOX, KINDS, POLY, QUAD, RBOX, Boxes, default_kind
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, plural
from obbtool.core.images import ImageTable
from obbtool.core.names import Name, Names, Origins
from obbtool.core.units import Unit
from obbtool.core.validation import check_scores
from obbtool.io.images.sizes import known_sizes, size_of_each
from obbtool.io.options import ColumnOrder, ReadOptions

_DEFAULT_ORDER = ("box", "score", "label")
DEFAULT_KINDS = {4: HBOX, 5: RBOX, 7: RBOX, 8: QUAD, 9: QUAD, 10: QUAD}
"""The kind of box that a row holds by default, by its number of columns."""


def from_rows(
    rows: Floats,
    origins: Origins,
    options: ReadOptions,
    image: Name = None,
    text_columns: Mapping[str, Names] = {},
) -> Detections:
    """Interpret a two-dimensional array of at least one row.

    `image` is the image of rows that name none. `text_columns` holds any columns of names, by role.
    """
    count, row_width = rows.shape
    roles = column_roles(row_width, origins.locate(0), options)

    def whole_numbers(name: str) -> Indices:
        values = rows[:, roles.index(name)]
        if not (whole := (np.abs(values) <= 2.0**53) & (values == np.floor(values))).all():
            row = int(whole.argmin())
            raise ObbError(
                f"{origins.locate(row)}: the {name} column holds {values[row]:g}, which is not a "
                f"whole number. Give the order of the columns, as in "
                f"{options.spell('columns', 'label,score,box')}."
            )
        return values.astype(np.int64)

    def names_in(name: str, default: Name) -> Names:
        if name not in roles:
            return Names.repeated(default, count)
        return (
            text_columns[name]
            if name in text_columns
            else Names.from_values(whole_numbers(name).tolist())
        )

    scores = rows[:, roles.index("score")] if "score" in roles else None
    if scores is not None:
        check_scores(scores, origins.locate)
    table = Detections(
        geometry=BoxColumn(Boxes(rows[:, :4], HBOX)),  # Replaced below, once the images are known.
        images=names_in("image", image),
        labels=names_in("label", None),
        origins=origins,
        scores=scores,
        difficulty=(whole_numbers("difficult") != 0).astype(object)
        if "difficult" in roles
        else None,
    )
    if not options.columns:
        _refuse_a_leading_column(rows, roles, origins, options)
    boxes, unit = _take_boxes(rows, roles, table, options)
    if not (options.columns or options.box or options.is_audited):
        _refuse_other_layouts(boxes, row_width, origins, options)
    return replace(table, geometry=BoxColumn(boxes), unit=unit)


def _take_boxes(
    rows: Floats, roles: list[str], table: Detections, options: ReadOptions
) -> tuple[Boxes, Unit]:
    """The boxes in the rows, scaled to pixels if their columns are normalised and sizes known."""
    if "box" in roles:
        numbers = rows[:, roles.index("box") :][:, : roles.count("box")]
        boxes = Boxes(numbers, KINDS[options.box]) if options.box else Boxes.by_width(numbers)
        return boxes, Unit.UNSTATED
    order = ColumnOrder.parse(options.columns or ())
    numbers = np.column_stack([rows[:, roles.index(name)] for name in order.box])
    if not order.normalised_by:
        return order.build_boxes(numbers, None), Unit.UNSTATED
    known = known_sizes(table.images.table, options)
    if options.data_set_sizes:
        known = {**options.data_set_sizes(), **known}
    if not known and order.is_normalised:
        return order.build_boxes(numbers, None), Unit.NORMALISED
    sized = replace(table, image_table=ImageTable(sizes=known))
    return order.build_boxes(numbers, size_of_each(sized, "columns with /W or /H")), Unit.PIXELS


def column_roles(row_width: int, place: str, options: ReadOptions) -> list[str]:
    """What each column of a row holds, such as "box" or "score". `place` is for errors."""
    names = ColumnOrder.parse(options.columns or _default_columns(row_width, place, options)).names
    each_row, listed = f"{place}: each row has {plural(row_width, 'column')}", ",".join(names)
    if "box" not in names:
        if len(names) != row_width:
            raise ObbError(
                f"{each_row}, but there are {len(names)} column names ({listed}). You need "
                f"{row_width} names, not {len(names)}, in {options.spell('columns')}: one for "
                "each column. Use _ to skip a column."
            )
        return list(names)
    width = row_width - (len(names) - 1)
    kind = KINDS[options.box] if options.box else default_kind(width)
    if kind is None or width not in kind.widths:
        wanted = f"{kind} has {kind.layout}" if kind else "no kind of box has that number"
        raise ObbError(
            f"{each_row}. With the columns {listed}, the box would have "
            f"{plural(max(width, 0), 'number')}, but {wanted}. Check {options.spell('columns')}."
        )
    return [name for name in names for _ in range(width if name == "box" else 1)]


@np.errstate(all="ignore")
def _refuse_a_leading_column(
    rows: Floats, roles: list[str], origins: Origins, options: ReadOptions
) -> None:
    """Stop if the first column looks like a class or a row index, and not like a coordinate."""
    first, are_whole = rows[:, 0], rows == np.floor(rows)
    if rows.shape[1] < 5 or not (are_whole[:, 0].all() and first.min() >= 0):
        return
    is_row_index = len(rows) > 2 and (first == np.arange(len(rows))).all()
    is_only_whole_column = len(rows) > 2 and are_whole[:, 1:3].mean() < 0.2
    scores = rows[:, roles.index("score")] if "score" in roles else np.zeros(1)
    if is_row_index or is_only_whole_column or (first.max() < scores.min() and scores.min() > 1):
        what, name = ("an index", "_") if is_row_index else ("a class", "label")
        default = ",".join(dict.fromkeys(roles))
        raise ObbError(
            f"{origins.locate(0)}: the first column would be read as a coordinate, but looks like "
            f"{what}. If it is {what}, name the columns, as in "
            f"{options.spell('columns', f'{name},box')}. If it is a coordinate, pass "
            f"{options.spell('columns', default)}."
        )


def _refuse_other_layouts(
    boxes: Boxes, row_width: int, origins: Origins, options: ReadOptions
) -> None:
    """Stop if the default layout gives implausible boxes, or if another layout fits as well."""
    place, numbers = origins.locate(0), boxes.numbers
    if boxes.kind is QUAD and too_many_self_crossing(BoxColumn(boxes)):
        as_3d = f"For 3D boxes, pass {options.spell('box', 'box3d')}. " if row_width < 10 else ""
        raise ObbError(
            f"{place}: if these rows are read as quads (four corners), the edges of many of them "
            f"cross themselves. {as_3d}For another layout, name the columns with "
            f"{options.spell('columns')}. If the rows really are quads, pass "
            f"{options.spell('box', 'quad')}."
        )
    if row_width == 5 and len(numbers) >= 10 and numbers[:, 4].any() and np.ptp(numbers[:, 0]):
        are_scores = (numbers[:, 4] >= 0) & (numbers[:, 4] <= 1)
        if (are_scores & (numbers[:, 2:4] > numbers[:, :2]).all(axis=1)).all():
            raise ObbError(
                f"{place}: every row fits both 'cx cy w h angle' and 'x1 y1 x2 y2 score'. Pass "
                f"{options.spell('box', 'rbox')} for the first layout, or "
                f"{options.spell('box', 'hbox')} for the second."
            )


def options_for_corners(options: ReadOptions, width: int) -> ReadOptions:
    """The options for rows that were given as [K, 2], and so hold nothing but corners."""
    return options.replace(box=options.box or (QUAD if width == 8 else POLY).name, columns=("box",))


def _default_columns(row_width: int, place: str, options: ReadOptions) -> tuple[str, ...]:
    kind = KINDS[options.box] if options.box else DEFAULT_KINDS.get(row_width)
    if kind is None and row_width == 6:
        raise ObbError(
            f"{place}: six columns are ambiguous. Pass {options.spell('box', 'rbox')} for 'cx cy w "
            f"h angle score', or {options.spell('box', 'hbox')} for 'x1 y1 x2 y2 score class'."
        )
    if kind is None:
        raise ObbError(
            f"{place}: a row has {plural(row_width, 'column')}, but should hold a box of 4, 5 or 8 "
            "numbers, then optionally score and class. For polygons, pass "
            f"{options.spell('box', 'poly')}. For another layout, name the columns with "
            f"{options.spell('columns')}."
        )
    width = max((width for width in kind.widths if width <= row_width), default=0)
    if not width or row_width - width >= len(_DEFAULT_ORDER):
        raise ObbError(
            f"{place}: a row has {plural(row_width, 'column')}, but {kind} has {kind.layout}, then "
            f"optionally score and class. Check the option {options.spell('box')}, or name the "
            f"columns with {options.spell('columns')}."
        )
    return _DEFAULT_ORDER[: row_width - width + 1]
