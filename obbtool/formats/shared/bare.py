"""Bare arrays, from NPY or JSON: a row of numbers for each box, and no names for the columns."""

import numpy as np

from obbtool.arrays import Floats, Indices
from obbtool.boxes.checking import check_scores
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import HBOX, KINDS, POLY, QUAD, RBOX, Boxes, BoxKind, default_kind
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted
from obbtool.formats.base import ReadOptions
from obbtool.names import Names, Origins

_USUAL_ORDER = ("box", "score", "label")
_USUAL_KIND = {4: HBOX, 5: RBOX, 7: RBOX, 8: QUAD, 9: QUAD, 10: QUAD}


def from_rows(rows: Floats, origins: Origins, options: ReadOptions) -> Detections:
    """Interpret a two-dimensional array of at least one row."""
    count, total = rows.shape
    names = options.columns or _usual_columns(total, origins.locate(0), options)
    width = total - (len(names) - 1)
    kind = KINDS[options.box] if options.box else default_kind(width)
    if kind is None or width not in kind.widths:
        wanted = f"{kind} has {kind.layout}" if kind else "no box has that many"
        raise ObbError(
            f"{origins.locate(0)}: {counted(total, 'column')} as {','.join(names)} leave "
            f"{max(width, 0)} for the box, but {wanted}. Check {options.spell('columns')}."
        )
    ends = np.cumsum([width if name == "box" else 1 for name in names])
    columns = dict(zip(names, np.split(rows, ends[:-1], axis=1), strict=True))

    def whole_numbers(name: str) -> Indices:
        values = columns[name][:, 0]
        if not (whole := (np.abs(values) <= 2.0**53) & (values == np.floor(values))).all():
            row = int(whole.argmin())
            raise ObbError(
                f"{origins.locate(row)}: the {name} column holds {values[row]:g}, which is not a "
                f"whole number. Give the order of the columns, as in "
                f"{options.spell('columns', 'label,score,box')}."
            )
        return values.astype(np.int64)

    def named(name: str) -> Names:
        if name in columns:
            return Names.of(whole_numbers(name).tolist())
        return Names.repeated(None, count)

    scores = columns["score"][:, 0] if "score" in columns else None
    if scores is not None:
        check_scores(scores, origins.locate)
    difficulty = (
        (whole_numbers("difficult") != 0).astype(object) if "difficult" in columns else None
    )
    return Detections(
        geometry=BoxColumn(Boxes(columns["box"], kind)),
        images=named("image"),
        labels=named("label"),
        origins=origins,
        scores=scores,
        difficulty=difficulty,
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
