"""Decoded JSON records to `Detections` and back, a column at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.arrays import Floats, Indices, Values
from obbtool.boxes.checking import check_scores
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import KINDS, RBOX, Boxes, BoxKind
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, listed, option, quoted
from obbtool.extras import OWN_KEYS
from obbtool.formats.base import batches
from obbtool.image_table import IMAGE_KEYS, NO_IMAGE_FACTS, SIZE_KEY, ImageTable, as_size
from obbtool.names import Name, Names, Origins, as_name

Record = dict[str, Any]
MAX_DEPTH = 200
DECLARING_KEYS = {"image", *IMAGE_KEYS}
"""A record with no other keys declares an image that has no boxes."""
_DIFFICULTY = bool | Annotated[int, msgspec.Meta(ge=0, le=9)] | None


def from_records(records: list[Record], origins: Origins) -> Detections:
    """Interpret and check records, whichever format they were made from."""
    keys = dict.fromkeys(chain.from_iterable(records))
    images = _names(records, "image", origins)
    boxes = {kind: [record.get(kind) for record in records] for kind in KINDS if kind in keys}
    given = sum(len(column) - column.count(None) for column in boxes.values())
    known = NO_IMAGE_FACTS
    if len(boxes) != 1 or given != len(records):
        rows = np.flatnonzero([_has_box(r, row, origins) for row, r in enumerate(records)])
        if SIZE_KEY in keys:
            known = _declared_sizes(records, images, rows)
        records, images, origins = [records[row] for row in rows], images[rows], origins[rows]
        boxes = {kind: [record.get(kind) for record in records] for kind in boxes}

    table = Detections(
        geometry=_geometry(boxes, origins),
        images=images,
        labels=_names(records, "label", origins),
        origins=origins,
        scores=_scores(records, origins),
        image_table=known,
    )
    return with_other_keys(table, other_keys(records, keys))


def _declared_sizes(records: list[Record], images: Names, with_boxes: Indices) -> ImageTable:
    """The sizes on the records that only declare an image."""
    rows = np.setdiff1d(np.arange(len(records)), with_boxes).tolist()
    sizes = {images[row]: as_size(records[row].get(SIZE_KEY)) for row in rows}
    return ImageTable(sizes={name: size for name, size in sizes.items() if size})


def other_keys(records: list[Record], keys: Iterable[str] = ()) -> dict[str, Values]:
    """A column for each extra key. Pass all the records' `keys`, if known, to save a scan."""
    return {
        key: np.fromiter((record.get(key, UNSET) for record in records), object, len(records))
        for key in keys or dict.fromkeys(chain.from_iterable(records))
        if key not in OWN_KEYS
    }


def with_other_keys(table: Detections, columns: Mapping[str, Values]) -> Detections:
    """Validate and attach extra columns. "difficult" goes to the table's own column."""
    extras = dict(columns)
    for column in extras.values():
        _check_depth(column, table.origins)
    if (difficulty := extras.pop("difficult", None)) is not None:
        stated = np.flatnonzero(difficulty != UNSET)
        given, wanted = difficulty[stated].tolist(), "true, false, 0, 1 or 2"
        flags = typed_column(given, _DIFFICULTY, '"difficult"', wanted, table.origins[stated])
        difficulty[stated] = np.array(flags, object)
    return replace(table, difficulty=difficulty, extra_columns=extras)


def other_columns(table: Detections) -> dict[str, Values]:
    """The table's extra columns, including "difficult": the inverse of `with_other_keys`."""
    own = {} if table.difficulty is None else {"difficult": table.difficulty}
    of_boxes = {key: column for key, column in table.extra_columns.items() if key not in IMAGE_KEYS}
    return {**of_boxes, **own, **table.extra_columns}


def _check_depth(column: Values, origins: Origins) -> None:
    """Refuse deep nesting now, since the writer's limit would only be hit after all the work."""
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
    if not kinds and (not record.keys() <= DECLARING_KEYS or record.get("image") is None):
        raise ObbError(
            f"{origins.locate(row)}: this record has no box"
            + (f" (its keys are {listed(record)})" if record else "")
            + f". Put the numbers under one of {listed(KINDS, len(KINDS))}, or name their field "
            f"with {option('fields', {'rbox': 'NAME'})}."
        )
    return bool(kinds)


def _geometry(columns: dict[str, list[Any]], origins: Origins) -> BoxColumn:
    """Merge the columns of each kind, in which every row has exactly one box."""
    parts = []
    for key, column in columns.items():
        kind = KINDS[key]
        column = _numbers(column, kind, origins)
        widths = np.array([-1 if box is None else len(box) for box in column], np.int64)
        distinct = [width for width in set(widths.tolist()) if width >= 0]
        if wrong := [width for width in distinct if width not in kind.widths]:
            row = int(np.isin(widths, wrong).argmax())
            raise ObbError(
                f"{origins.locate(row)}: {kind} has {counted(widths[row], 'number')}. Give it "
                f"{kind.layout}, or use the key of another kind of box."
            )
        for width in distinct:
            rows = np.flatnonzero(widths == width)
            own = column if len(rows) == len(column) else [column[row] for row in rows.tolist()]
            parts.append((rows, Boxes(stacked(own), kind)))
    return BoxColumn.of_parts(parts) if parts else BoxColumn(Boxes(np.empty((0, 5)), RBOX))


def _numbers(column: list[Any], kind: BoxKind, origins: Origins) -> list[Any]:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(column, list[list[float] | None], strict=False)
    column = column if kind.is_rectangle else flat_corners(column)
    return typed_column(column, list[float] | None, kind.name, f"a list of {kind.layout}", origins)


def flat_corners(boxes: list[Any]) -> list[Any]:
    """Flatten boxes given as [[x, y], ...]. Anything else is left for validation to refuse."""

    def is_point(value: Any) -> bool:
        return isinstance(value, list) and len(value) == 2

    return [
        list(chain.from_iterable(box)) if isinstance(box, list) and all(map(is_point, box)) else box
        for box in boxes
    ]


def _scores(records: list[Record], origins: Origins) -> Floats | None:
    column = [record.get("score") for record in records]
    absent = column.count(None)
    if absent == len(column):
        return None
    scores = np.array(
        typed_column(column, float | None, '"score"', "a number", origins), np.float64
    )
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


def typed_column(
    column: list[Any], kind: Any, what: str, wanted: str, origins: Origins
) -> list[Any]:
    """Convert each value of a column to `kind`. A quoted number is accepted as a number."""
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


def stacked(rows: Sequence[list[float]]) -> Floats:
    count, width = len(rows), len(rows[0])
    return np.fromiter(chain.from_iterable(rows), np.float64, count * width).reshape(count, width)


def to_records(detections: Detections) -> Iterator[list[Record]]:
    """The records in batches, none empty."""
    return chain(map(batch, batches(detections)), declarations(detections))


def declarations(detections: Detections) -> Iterator[list[Record]]:
    """Yield records for the images without boxes, if the table is ground truth (has no scores)."""
    if detections.scores is None and (empty := empty_images(detections)):
        sizes = detections.image_table.record_keys().get(SIZE_KEY, {})
        yield [
            {"image": name} | ({SIZE_KEY: sizes[name]} if name in sizes else {}) for name in empty
        ]


def empty_images(detections: Detections) -> list[Name]:
    known = {None, *detections.images.used()}
    return [name for name in detections.images.table if name not in known]


def columns_of(part: Detections) -> dict[str, list[Any]]:
    """Each key's value in every record, or UNSET."""

    def given(names: Names) -> list[Any]:
        # Either list shows whether a name is missing, so search the shorter.
        values = names.tolist()
        has_gaps = None in min(names.table, values, key=len)
        return [UNSET if value is None else value for value in values] if has_gaps else values

    columns = {"image": given(part.images), "label": given(part.labels)}
    if part.scores is not None:
        columns["score"] = part.scores.tolist()
        for row in np.flatnonzero(np.isnan(part.scores)).tolist():
            columns["score"][row] = UNSET
    columns |= {key: column.tolist() for key, column in other_columns(part).items()}
    if len(kinds := part.geometry.by_kind()) == 1:
        return columns | {part.shapes.kind.name: part.shapes.numbers.tolist()}
    for rows, boxes in kinds:
        column = columns.setdefault(boxes.kind.name, [UNSET] * len(part))
        for row, box in zip(rows.tolist(), boxes.numbers.tolist(), strict=True):
            column[row] = box
    return columns


def batch(part: Detections) -> list[Record]:
    records: list[Record] = [{} for _ in range(len(part))]
    for key, values in columns_of(part).items():
        for record, value in zip(records, values, strict=True):
            if value is not UNSET:
                record[key] = value
    return records
