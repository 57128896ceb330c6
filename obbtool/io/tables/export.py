"""`Detections` as records, to be written."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Floats, Values
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import KINDS
from obbtool.core.coordinates import coordinate_systems
from obbtool.core.detections import Detections
from obbtool.core.errors import quoted, warn
from obbtool.core.images import CRS_KEY, IMAGE_KEYS, NAME_KEYS, SIZE_KEY
from obbtool.core.names import Name, Names
from obbtool.io.files.columns import Coded, Column
from obbtool.io.formats.base import batches
from obbtool.io.tables import records
from obbtool.io.tables.keys import CROWD_KEY, IGNORE_KEY, OF_THE_TABLE, OF_THE_TRUTH
from obbtool.io.tables.records import Record

# JOINED from io.tables.export: `Detections` as records, to be written.


def as_dicts(detections: Detections) -> Iterator[list[Record]]:
    """The records in batches, none empty."""
    return chain(map(batch, batches(detections)), declarations(detections, [SIZE_KEY]))


def as_structs(detections: Detections) -> Iterator[list[Any]]:
    """The records in batches for a JSON encoder, which leaves out what is UNSET."""
    for part in batches(detections):
        columns = _columns(part)
        record = _struct(tuple(columns))
        yield list(map(record, *columns.values())) if record else batch(part)
    yield from declarations(detections)


def declarations(
    detections: Detections, keys: Sequence[str] = (SIZE_KEY, *NAME_KEYS)
) -> Iterator[list[Record]]:
    """Yield records for the images without boxes, where those change a figure."""
    if empty := images_to_declare(detections):
        known = detections.image_table.record_keys(keys if is_truth(detections) else [SIZE_KEY])
        yield [
            {"image": name} | {key: own[name] for key, own in known.items() if name in own}
            for name in empty
        ]


def is_truth(detections: Detections) -> bool:
    return detections.scores is None


def images_to_declare(detections: Detections) -> list[Name]:
    """The empty images of ground truth, and of results whose empty frames KITTI's rules score."""
    has_frames = detections.image_table.lists_empty_images or detections.geometry.is_3d
    if not (is_truth(detections) or has_frames):
        return []
    known = {None, *detections.images.used()}
    return [name for name in detections.images.table if name not in known]


def other_columns(table: Detections) -> dict[str, Values]:
    """The table's extra columns, including "difficult"."""
    own = {} if table.difficulty is None else {"difficult": table.difficulty}
    of_boxes = {key: column for key, column in table.extra_columns.items() if key not in IMAGE_KEYS}
    return {**of_boxes, **own, **table.extra_columns}


def batch(part: Detections) -> list[Record]:
    records: list[Record] = [{} for _ in range(len(part))]
    for key, values in _columns(part).items():
        for record, value in zip(records, values, strict=True):
            if value is not UNSET:
                record[key] = value
    return records


def _columns(part: Detections) -> dict[str, list[Any]]:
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


@lru_cache(maxsize=64)
def _struct(keys: tuple[str, ...]) -> Any:
    """A struct type with these keys, or None if msgspec does not accept one of them."""
    fields = {f"field{number}": key for number, key in enumerate(keys)}
    try:
        return msgspec.defstruct("Record", list(fields), rename=fields, gc=False)
    except ValueError:
        return None


# JOINED from io.tables.flat_tables: `Detections` as a table with named fields, to be written.


def as_columns(
    detections: Detections,
) -> tuple[list[str], Callable[[], Iterator[dict[str, Column]]]]:
    """The names of a flat table's columns, and a function that gives them in batches.

    An empty cell is None, or among numbers NaN. The rows that only declare an image come last.
    """
    kinds = [kind for kind in KINDS.values() if kind in detections.geometry.kinds()]
    given = {
        "image": set(detections.images.table) - {None},
        "label": set(detections.labels.used()) - {None},
        "score": detections.scores is not None,
    }

    def of_boxes(part: Detections) -> dict[str, Column]:
        columns: dict[str, Column] = {"image": _coded(part.images), "label": _coded(part.labels)}
        if part.scores is not None:
            columns["score"] = part.scores.astype(np.float64)
        columns |= _box_columns(part.geometry)
        extras = other_columns(part).items()
        return columns | {
            key: Coded.each(np.where(own == UNSET, np.array(None), own).tolist())
            for key, own in extras
        }

    def of_images(declared: list[records.Record]) -> dict[str, Column]:
        return {
            key: Coded.each([own.get(key) for own in declared]) for key in records.DECLARING_KEYS
        }

    def filled(columns: dict[str, Column]) -> dict[str, Column]:
        nothing = Coded([None], np.zeros(len(columns["image"][1]), np.int64))
        return {name: columns.get(name, nothing) for name in names}

    names = [key for key, is_given in given.items() if is_given]
    names += [*(name for kind in kinds for name in kind.fields or [kind.name])]
    # What is known of the table comes last, so that it moves no other column.
    names += sorted(other_columns(detections), key=(*OF_THE_TABLE, *OF_THE_TRUTH).__contains__)
    declared = (key for batch in declarations(detections) for own in batch for key in own)
    names = list(dict.fromkeys([*names, *declared]))

    def in_batches() -> Iterator[dict[str, Column]]:
        boxes, images = batches(detections, 1 << 17), declarations(detections)
        return map(filled, chain(map(of_boxes, boxes), map(of_images, images)))

    return names, in_batches


def _box_columns(geometry: BoxColumn) -> dict[str, Column]:
    """A number a column; except that a polygon's are one list."""
    numbers: dict[str, Floats] = defaultdict(lambda: np.full(len(geometry), np.nan))
    lists: dict[str, list[Any]] = defaultdict(lambda: [None] * len(geometry))
    for rows, boxes in geometry.by_kind():
        for name, values in zip(boxes.kind.fields, boxes.numbers.T, strict=False):
            numbers[name][rows] = values
        if not boxes.kind.fields:
            for row, own in zip(rows.tolist(), boxes.numbers.tolist(), strict=True):
                lists[boxes.kind.name][row] = own
    return {**numbers, **{name: Coded.each(own) for name, own in lists.items()}}


def _coded(names: Names) -> Coded:
    used, codes = np.unique(names.codes, return_inverse=True)
    return Coded([names.table[code] for code in used.tolist()], codes)


# JOINED from io.tables.dropped: Warn about data that an output format cannot hold.


def warn_of_lost_columns(detections: Detections, format: str, holds: Collection[str]) -> None:
    """Name each key of the records that has values, and that the format has no place for."""
    present = {
        # Where those two go, the boxes are still marked as difficult.
        **{key: key not in (CROWD_KEY, IGNORE_KEY) for key in detections.extra_columns},
        "image": any(name is not None for name in detections.images.used()),
        CRS_KEY: bool(coordinate_systems(detections)),
        "score": detections.scores is not None,
        "difficult": detections.difficult.any(),
    }
    lost = [key for key, has_values in present.items() if has_values and key not in holds]
    if lost and len(detections):
        warn(f"{format} cannot hold {', '.join(map(quoted, lost))}; write JSON Lines to keep all.")
