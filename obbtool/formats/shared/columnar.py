"""From columns to `Detections`: the one way in for every reader that has not gone row by row."""

from collections.abc import Mapping

import numpy as np
from msgspec import UNSET

from obbtool.arrays import Floats, Indices
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import MAX_CORNERS, POLY, QUAD, Boxes
from obbtool.boxes.polygons import padded
from obbtool.detections import Detections
from obbtool.extras import passing_key
from obbtool.files.uniform import Coded, Column
from obbtool.formats.shared import records
from obbtool.names import Names, Origins
from obbtool.ops.ordering import split_by_code


def from_columns(
    geometry: BoxColumn, own: Mapping[str, Column], others: Mapping[str, Column], origins: Origins
) -> Detections | None:
    """As `TableBuilder` would make it; or None if anything is unusual, so that it must.

    `own` may have "image", "label", "score" and "difficult". UNSET is a value that a row lacks.
    """
    images, labels = (_names(own.get(key), len(geometry)) for key in ("image", "label"))
    scores = own.get("score")
    if isinstance(scores, Coded) or (
        scores is not None and (scores.shape[1] != 1 or not np.isfinite(scores).all())
    ):
        return None
    if "difficult" in own:
        others = {**others, "difficult": own["difficult"]}
    coded = {key: column for key, column in others.items() if isinstance(column, Coded)}
    if images is None or labels is None or len(coded) < len(others):
        return None
    table = Detections(
        geometry=geometry,
        images=images,
        labels=labels,
        origins=origins,
        scores=None if scores is None else np.ascontiguousarray(scores[:, 0]),
    )
    firsts = {key: row for key, column in coded.items() if (row := _first_row(column)) is not None}
    columns = {
        passing_key(key): coded[key].as_array() for key in sorted(firsts, key=firsts.__getitem__)
    }
    return records.with_other_keys(table, columns)


def _names(column: Column | None, rows: int) -> Names | None:
    if column is None:
        return Names.repeated(None, rows)
    if not isinstance(column, Coded):
        return None
    values = [None if value is UNSET else value for value in column.values]
    if not set(map(type, values)) <= {str, int, type(None)}:
        return None
    names = Names.of(values)
    return (
        Names(column.codes, names.table) if len(names.table) == len(values) else names[column.codes]
    )


def _first_row(column: Coded) -> int | None:
    """The first row that has a value."""
    code = next((code for code, value in enumerate(column.values) if value is not UNSET), None)
    return code and int(np.argmax(column.codes == code))


def is_flat(value: object) -> bool:
    """Whether it is a list of nothing but numbers."""
    return isinstance(value, list) and all(type(own) in (int, float) for own in value)


def outlines(rows: Indices, rings: Floats) -> list[tuple[Indices, Boxes]] | None:
    """As `TableBuilder.outline`, for rings of one length. None if that would refuse them."""
    if rings.shape[1] % 2 or not 6 <= rings.shape[1] <= 2 * MAX_CORNERS:
        return None
    is_closed = (rings[:, 0] == rings[:, -2]) & (rings[:, 1] == rings[:, -1]) & (rings.shape[1] > 6)
    parts = []
    for some, corners in (is_closed, rings[:, :-2]), (~is_closed, rings):
        if some.any():
            own = padded(np.ascontiguousarray(corners if some.all() else corners[some]), 8)
            parts.append((rows[some], Boxes(own, QUAD if own.shape[1] == 8 else POLY)))
    return parts


def ragged_outlines(rows: Indices, rings: list[list[float]]) -> list[tuple[Indices, Boxes]] | None:
    """The same for rings of any lengths."""
    lengths, parts = np.fromiter(map(len, rings), np.int64, len(rings)), []
    for some in filter(len, split_by_code(lengths, lengths.max(initial=0) + 1)):
        if (
            own := outlines(rows[some], records.stacked([rings[k] for k in some.tolist()]))
        ) is None:
            return None
        parts += own
    return parts
