"""Bare arrays, from NPY or JSON: a row of numbers for each box, and no names for the columns."""

import numpy as np

from obbtool.arrays import Floats, Indices
from obbtool.boxes.kinds import LAYOUTS, WIDTHS, BoxColumn, check_scores, kind_of
from obbtool.detections import Detections, Origins
from obbtool.errors import ObbError, counted
from obbtool.formats.base import ReadOptions
from obbtool.names import Names

_USUAL_ORDER = ("box", "score", "label")
_USUAL_KIND = {4: "hbox", 5: "rbox", 7: "rbox", 8: "quad", 9: "quad", 10: "quad"}


def from_rows(rows: Floats, origins: Origins, options: ReadOptions) -> Detections:
    """Interpret a two-dimensional array of at least one row."""
    count, total = rows.shape
    names = options.columns or _usual_columns(total, origins.locate(0), options)
    width = total - (len(names) - 1)
    kind = kind_of(width)
    if kind is None or options.box not in (None, kind):
        wanted = f"{options.box} has {LAYOUTS[options.box]}" if options.box else "no box has"
        raise ObbError(
            f"{origins.locate(0)}: {counted(total, 'column')} as {','.join(names)} leave "
            f"{max(width, 0)} for the box, but {wanted}{'' if options.box else ' that many'}. "
            f"Check {options.prefix}columns."
        )
    ends = np.cumsum([width if name == "box" else 1 for name in names])
    columns = dict(zip(names, np.split(rows, ends[:-1], axis=1), strict=True))

    def whole_numbers(name: str) -> Indices:
        values = columns[name][:, 0]
        if not (whole := (np.abs(values) <= 2.0**53) & (values == np.floor(values))).all():
            row = int(whole.argmin())
            raise ObbError(
                f"{origins.locate(row)}: the {name} column holds {values[row]:g}, which is not a "
                f"whole number. Give the order of the columns, as in {options.prefix}columns "
                "label,score,box."
            )
        return values.astype(np.int64)

    def named(name: str) -> Names:
        if name in columns:
            return Names.of(whole_numbers(name).tolist())
        return Names.repeated(None, count)

    scores = columns["score"][:, 0] if "score" in columns else None
    if scores is not None:
        check_scores(scores, origins.locate)
    extras = {}
    if "difficult" in columns:
        extras["difficult"] = (whole_numbers("difficult") != 0).astype(object)
    return Detections(
        geometry=BoxColumn(columns["box"]),
        images=named("image"),
        labels=named("label"),
        origins=origins,
        scores=scores,
        extras=extras,
    )


def usual_kind(total: int) -> str | None:
    """The kind of box that this many columns are taken for, when nothing else is said."""
    return _USUAL_KIND.get(total)


def _usual_columns(total: int, place: str, options: ReadOptions) -> tuple[str, ...]:
    flag, kind = f"{options.prefix}box", options.box or usual_kind(total)
    if kind is None and total == 6:
        raise ObbError(
            f"{place}: six columns are ambiguous. Pass {flag} rbox for 'cx cy w h angle score', or "
            f"{flag} hbox for 'x1 y1 x2 y2 score class'."
        )
    if kind is None:
        raise ObbError(
            f"{place}: a row has {counted(total, 'column')}, but should hold a box of 4, 5 or 8 "
            f"numbers, then optionally score and class. For polygons pass {flag} poly; for "
            f"another layout, {options.prefix}columns."
        )
    width = WIDTHS.get(kind, total - total % 2)
    if kind_of(width) != kind or not 0 <= total - width < len(_USUAL_ORDER):
        raise ObbError(
            f"{place}: a row has {counted(total, 'column')}, but {kind} has {LAYOUTS[kind]}, then "
            f"optionally score and class. Check {flag}, or give {options.prefix}columns."
        )
    return _USUAL_ORDER[: total - width + 1]
