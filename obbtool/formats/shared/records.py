"""Decoded JSON records to `Detections` and back, a column at a time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.arrays import Floats
from obbtool.boxes.kinds import KINDS, LAYOUTS, BoxColumn, check_scores, kind_of
from obbtool.detections import Detections, Origins, Values, as_name
from obbtool.errors import ObbError, counted, listed, quoted
from obbtool.formats.base import ReadOptions, batches
from obbtool.formats.shared import bare
from obbtool.names import Name, Names

Record = dict[str, Any]
MAX_DEPTH = 200
OWN_KEYS = {"image", "label", "score", *KINDS}
_DIFFICULTY = bool | Annotated[int, msgspec.Meta(ge=0, le=9)] | None


def from_json(values: list[Any], first: Any, origins: Origins, options: ReadOptions) -> Detections:
    """Interpret some records or bare rows. All must be like the first of their file."""
    if isinstance(first, list):
        rows = _typed(values, list[float], "a row", "a list of numbers, like the first", origins)
        for row, numbers in enumerate(rows):
            if len(numbers) != len(first):
                raise ObbError(
                    f"{origins.locate(row)}: this row has {counted(len(numbers), 'column')}, but "
                    f"the first has {len(first)}. Give every row the same columns."
                )
        return bare.from_rows(_stacked(rows), origins, options)
    if set(map(type, values)) != {dict}:
        _typed(values, dict, "a record", 'an object such as {"rbox": [...], "score": 0.9}', origins)
    return from_records(values, origins)


def from_records(records: list[Record], origins: Origins) -> Detections:
    """Interpret and check records, whichever format they were made from."""
    keys = dict.fromkeys(chain.from_iterable(records))
    images = _names(records, "image", origins)
    boxes = {kind: [record.get(kind) for record in records] for kind in KINDS if kind in keys}
    given = sum(len(column) - column.count(None) for column in boxes.values())
    if len(boxes) != 1 or given != len(records):
        rows = np.flatnonzero([_has_box(r, row, origins) for row, r in enumerate(records)])
        records, images, origins = [records[row] for row in rows], images[rows], origins[rows]
        boxes = {kind: [record.get(kind) for record in records] for kind in boxes}

    return Detections(
        geometry=_geometry(boxes, origins),
        images=images,
        labels=_names(records, "label", origins),
        origins=origins,
        scores=_scores(records, origins),
        extras=extras_of(records, origins, keys),
    )


def extras_of(
    records: list[Record], origins: Origins, keys: Iterable[str] = ()
) -> dict[str, Values]:
    """A column for each of the records' other keys. Give all the `keys` if they are at hand."""
    extras = {
        key: np.fromiter((record.get(key, UNSET) for record in records), object, len(records))
        for key in keys or dict.fromkeys(chain.from_iterable(records))
        if key not in OWN_KEYS
    }
    return checked_extras(extras, origins)


def checked_extras(extras: dict[str, Values], origins: Origins) -> dict[str, Values]:
    for column in extras.values():
        _check_depth(column, origins)
    if "difficult" in extras:
        stated = np.flatnonzero(extras["difficult"] != UNSET)
        given, wanted = extras["difficult"][stated].tolist(), "true, false, 0, 1 or 2"
        flags = _typed(given, _DIFFICULTY, '"difficult"', wanted, origins[stated])
        extras["difficult"][stated] = np.array(flags, object)
    return extras


def _check_depth(column: Values, origins: Origins) -> None:
    """Past the parser's own limit lies the writer's, which would only be met after all the work."""
    if {list, dict}.isdisjoint(map(type, column)):
        return
    level = list(enumerate(column))
    for _ in range(MAX_DEPTH):
        nested = (
            (row, v.values() if isinstance(v, dict) else v)
            for row, v in level
            if isinstance(v, list | dict)
        )
        if not (level := [(row, item) for row, items in nested for item in items]):
            return
    raise ObbError(
        f"{origins.locate(level[0][0])}: the JSON is nested too deeply, past {MAX_DEPTH} levels."
    )


def _has_box(record: Record, row: int, origins: Origins) -> bool:
    """False for a record that only declares an image."""
    kinds = [kind for kind in KINDS if record.get(kind) is not None]
    if len(kinds) > 1:
        raise ObbError(
            f"{origins.locate(row)}: this record has both {kinds[0]} and {kinds[1]}. Keep one."
        )
    if not kinds and (record.keys() != {"image"} or record["image"] is None):
        raise ObbError(
            f"{origins.locate(row)}: this record has no box"
            + (f" (its keys are {listed(record)})" if record else "")
            + '. Put the numbers under "hbox", "rbox", "quad" or "poly".'
        )
    return bool(kinds)


def _geometry(boxes: dict[str, list[Any]], origins: Origins) -> BoxColumn:
    """Merge the columns of each kind, in which every row has exactly one box."""
    rows: list[list[float]] = []
    for kind, column in boxes.items():
        column = _typed(column, list[float] | None, kind, f"a list of {LAYOUTS[kind]}", origins)
        widths = {len(box) for box in column if box is not None}
        if wrong := {width for width in widths if kind_of(width) != kind}:
            row = next(i for i, box in enumerate(column) if box is not None and len(box) in wrong)
            raise ObbError(
                f"{origins.locate(row)}: {kind} has {counted(len(column[row]), 'number')}. Give "
                f"it {LAYOUTS[kind]}, or use the key of another kind of box."
            )
        rows = [old or new for old, new in zip(rows, column, strict=True)] if rows else column
    lengths = list(map(len, rows))
    widest = max(lengths, default=0)
    if lengths.count(widest) == len(rows):
        return BoxColumn(_stacked(rows) if rows else np.empty((0, 5)))
    padded = [box + [0.0] * (widest - len(box)) for box in rows]
    return BoxColumn(_stacked(padded), np.array(lengths, np.int64))


def _scores(records: list[Record], origins: Origins) -> Floats | None:
    column = [record.get("score") for record in records]
    absent = column.count(None)
    if absent == len(column):
        return None
    scores = np.array(_typed(column, float | None, '"score"', "a number", origins), np.float64)
    stated = [score is not None for score in column] if absent else True
    check_scores(np.where(stated, scores, 0), origins.locate)
    return scores


def _names(records: list[Record], key: str, origins: Origins) -> Names:
    column = [record.get(key) for record in records]
    if not set(map(type, column)) <= {str, int, type(None)}:
        for row, value in enumerate(column):
            try:
                column[row] = as_name(value)
            except TypeError as error:
                raise ObbError(f"{origins.locate(row)}: {key} {error}. Correct it.") from None
    return Names.of(column)


def _typed(column: list[Any], kind: Any, what: str, wanted: str, origins: Origins) -> list[Any]:
    """The column with each value as `kind`. A number in quotes counts as the number."""
    try:
        typed: list[Any] = msgspec.convert(column, list[kind], strict=False)
    except msgspec.ValidationError:
        for row, value in enumerate(column):
            try:
                msgspec.convert(value, kind, strict=False)
            except msgspec.ValidationError:
                raise ObbError(
                    f"{origins.locate(row)}: {what} is {quoted(value)}, but must be {wanted}."
                ) from None
        raise
    return typed


def _stacked(rows: Sequence[list[float]]) -> Floats:
    count, width = len(rows), len(rows[0])
    return np.fromiter(chain.from_iterable(rows), np.float64, count * width).reshape(count, width)


def to_records(detections: Detections) -> Iterator[list[Record]]:
    """The records in batches, none empty."""
    return chain(map(batch, batches(detections)), declarations(detections))


def declarations(detections: Detections) -> Iterator[list[Record]]:
    """Ground truth also declares its images without boxes."""
    if detections.scores is None and (empty := empty_images(detections)):
        yield [{"image": name} for name in empty]


def empty_images(detections: Detections) -> list[Name]:
    known = {None, *detections.images.used()}
    return [name for name in detections.images.table if name not in known]


def columns_of(part: Detections) -> dict[str, list[Any]]:
    """Each key's value in every record, or UNSET."""

    def given(values: list[Any]) -> list[Any]:
        return [UNSET if value is None else value for value in values] if None in values else values

    columns = {"image": given(part.images.tolist()), "label": given(part.labels.tolist())}
    if part.scores is not None:
        columns["score"] = part.scores.tolist()
        for row in np.flatnonzero(np.isnan(part.scores)).tolist():
            columns["score"][row] = UNSET
    columns |= {key: column.tolist() for key, column in part.extras.items()}
    if part.geometry.widths is None:
        return columns | {str(kind_of(part.boxes.shape[1])): part.boxes.tolist()}
    for rows, boxes in part.geometry.by_kind():
        column = columns.setdefault(str(kind_of(boxes.shape[1])), [UNSET] * len(part))
        for row, box in zip(rows.tolist(), boxes.tolist(), strict=True):
            column[row] = box
    return columns


def batch(part: Detections) -> list[Record]:
    records: list[Record] = [{} for _ in range(len(part))]
    for key, values in columns_of(part).items():
        for record, value in zip(records, values, strict=True):
            if value is not UNSET:
                record[key] = value
    return records
