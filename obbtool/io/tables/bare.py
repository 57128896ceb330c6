"""Bare rows, from NPY, JSON or text: numbers for each box, and no names for the columns."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from obbtool.core.arrays import Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import (
    HBOX,
    KINDS,
    POLY,
    QUAD,
    RBOX,
    Boxes,
    BoxKind,
    check_scores,
    default_kind,
)
from obbtool.core.crossings import are_no_outlines
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted
from obbtool.core.images import ImageTable
from obbtool.core.names import Name, Names, Origins
from obbtool.core.units import Unit
from obbtool.io.images.sizes import known_sizes, size_of_each
from obbtool.io.options import Columns, ReadOptions

_USUAL_ORDER = ("box", "score", "label")
_USUAL_KIND = {4: HBOX, 5: RBOX, 7: RBOX, 8: QUAD, 9: QUAD, 10: QUAD}


def from_rows(
    rows: Floats,
    origins: Origins,
    options: ReadOptions,
    image: Name = None,
    words: Mapping[str, Names] = {},
) -> Detections:
    """Interpret a two-dimensional array of at least one row.

    `image` is that of rows which name none, and `words` are the columns that were read as text.
    """
    count, total = rows.shape
    roles = roles_of(total, origins.locate(0), options)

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

    def named(name: str, default: Name) -> Names:
        if name not in roles:
            return Names.repeated(default, count)
        return words[name] if name in words else Names.of(whole_numbers(name).tolist())

    scores = rows[:, roles.index("score")] if "score" in roles else None
    if scores is not None:
        check_scores(scores, origins.locate)
    table = Detections(
        geometry=BoxColumn(Boxes(rows[:, :4], HBOX)),
        images=named("image", image),
        labels=named("label", None),
        origins=origins,
        scores=scores,
        difficulty=(whole_numbers("difficult") != 0).astype(object)
        if "difficult" in roles
        else None,
    )
    if not options.columns:
        _refuse_a_leading_column(rows, roles, origins, options)
    boxes, unit = _boxes(rows, roles, table, options)
    if not (options.columns or options.box or options.is_lenient):
        _refuse_other_layouts(boxes, total, origins, options)
    return replace(table, geometry=BoxColumn(boxes), unit=unit)


def _boxes(
    rows: Floats, roles: list[str], table: Detections, options: ReadOptions
) -> tuple[Boxes, Unit]:
    if "box" in roles:
        numbers = rows[:, roles.index("box") :][:, : roles.count("box")]
        boxes = Boxes(numbers, KINDS[options.box]) if options.box else Boxes.by_width(numbers)
        return boxes, Unit.UNSTATED
    columns, sizes = Columns.parse(options.columns or (), "columns"), None
    if columns.sides:
        known = {**options.data_set_sizes(), **known_sizes(table.images.table, options)}
        if not known and columns.is_normalised:
            columns = columns._replace(sides={})
            return columns.boxes(_by_name(rows, roles, columns), None), Unit.NORMALISED
        sized = replace(table, image_table=ImageTable(sizes=known))
        sizes = size_of_each(sized, "columns with /W or /H")
    unit = Unit.PIXELS if columns.sides else Unit.UNSTATED
    return columns.boxes(_by_name(rows, roles, columns), sizes), unit


def _by_name(rows: Floats, roles: list[str], columns: Columns) -> dict[str, Floats]:
    return {name: rows[:, roles.index(name)] for name in columns.box}


def roles_of(total: int, place: str, options: ReadOptions) -> list[str]:
    """The name of each of a row's columns."""
    names = Columns.parse(options.columns or _usual_columns(total, place, options), "columns").names
    counts = f"{place}: {counted(total, 'column')} as {','.join(names)}"
    if "box" not in names:
        if len(names) != total:
            raise ObbError(
                f"{counts} need {total} names, not {len(names)}. Check {options.spell('columns')}, "
                "and give _ for a column to skip."
            )
        return list(names)
    width = total - (len(names) - 1)
    kind = KINDS[options.box] if options.box else default_kind(width)
    if kind is None or width not in kind.widths:
        wanted = f"{kind} has {kind.layout}" if kind else "no box has that many"
        raise ObbError(
            f"{counts} leave {max(width, 0)} for the box, but {wanted}. Check "
            f"{options.spell('columns')}."
        )
    return [name for name in names for _ in range(width if name == "box" else 1)]


@np.errstate(all="ignore")
def _refuse_a_leading_column(
    rows: Floats, roles: list[str], origins: Origins, options: ReadOptions
) -> None:
    """A class or an index before the box would move every number of it."""
    first, are_whole = rows[:, 0], rows == np.floor(rows)
    if rows.shape[1] < 5 or not (are_whole[:, 0].all() and first.min() >= 0):
        return
    counts_rows = len(rows) > 2 and (first == np.arange(len(rows))).all()
    stands_out = len(rows) > 2 and are_whole[:, 1:3].mean() < 0.2
    scores = rows[:, roles.index("score")] if "score" in roles else np.zeros(1)
    if counts_rows or stands_out or (first.max() < scores.min() and scores.min() > 1):
        what, name = ("an index", "_") if counts_rows else ("a class", "label")
        usual = ",".join(dict.fromkeys(roles))
        raise ObbError(
            f"{origins.locate(0)}: the first column would be read as a coordinate, but looks like "
            f"{what}. Name the columns, as in {options.spell('columns', f'{name},box')} or "
            f"{options.spell('columns', usual)}."
        )


def _refuse_other_layouts(boxes: Boxes, total: int, origins: Origins, options: ReadOptions) -> None:
    """Stop where the usual reading of this many columns gives boxes that no detector would."""
    place, numbers = origins.locate(0), boxes.numbers
    if boxes.kind is QUAD and are_no_outlines(BoxColumn(boxes)):
        as_3d = f"For 3D boxes, pass {options.spell('box', 'box3d')}. " if total < 10 else ""
        raise ObbError(
            f"{place}: read as quads, many of these rows cross themselves. {as_3d}For another "
            f"layout, pass {options.spell('columns')}. If they are quads, pass "
            f"{options.spell('box', 'quad')}."
        )
    if total == 5 and len(numbers) >= 10 and numbers[:, 4].any() and np.ptp(numbers[:, 0]):
        are_scores = (numbers[:, 4] >= 0) & (numbers[:, 4] <= 1)
        if (are_scores & (numbers[:, 2:4] > numbers[:, :2]).all(axis=1)).all():
            raise ObbError(
                f"{place}: every row fits both 'cx cy w h angle' and 'x1 y1 x2 y2 score'. Pass "
                f"{options.spell('box', 'rbox')} or {options.spell('box', 'hbox')}."
            )


def as_corners(options: ReadOptions, width: int) -> ReadOptions:
    """The options for rows that were given as [K, 2], and so hold nothing but corners."""
    return options.replace(box=options.box or (QUAD if width == 8 else POLY).name, columns=("box",))


def usual_kind(total: int) -> BoxKind | None:
    """The default kind of box for rows with this many columns."""
    return _USUAL_KIND.get(total)


def _usual_columns(total: int, place: str, options: ReadOptions) -> tuple[str, ...]:
    kind = KINDS[options.box] if options.box else usual_kind(total)
    if kind is None and total == 6:
        raise ObbError(
            f"{place}: six columns are ambiguous. Pass {options.spell('box', 'rbox')} for 'cx cy w "
            f"h angle score', or {options.spell('box', 'hbox')} for 'x1 y1 x2 y2 score class'."
        )
    if kind is None:
        raise ObbError(
            f"{place}: a row has {counted(total, 'column')}, but should hold a box of 4, 5 or 8 "
            "numbers, then optionally score and class. For polygons pass "
            f"{options.spell('box', 'poly')}; for another layout, {options.spell('columns')}."
        )
    width = max((width for width in kind.widths if width <= total), default=0)
    if not width or total - width >= len(_USUAL_ORDER):
        raise ObbError(
            f"{place}: a row has {counted(total, 'column')}, but {kind} has {kind.layout}, then "
            f"optionally score and class. Check {options.spell('box')}, or give "
            f"{options.spell('columns')}."
        )
    return _USUAL_ORDER[: total - width + 1]
