"""Convert `Detections` to records or to flat columns, for the writers."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Floats, Indices, ObjectArray
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import KINDS
from obbtool.core.coordinates import coordinate_systems
from obbtool.core.detections import Detections
from obbtool.core.errors import quote, warn
from obbtool.core.images import CRS_KEY, IMAGE_KEYS, NAME_KEYS, SIZE_KEY
from obbtool.core.names import Name, Names
from obbtool.io.files.columns import Coded, Column, as_coded
from obbtool.io.formats.base import batches
from obbtool.io.tables.keys import COCO_CROWD_KEY, COCO_IGNORE_KEY, TABLE_FACT_KEYS, TRUTH_FACT_KEYS
from obbtool.io.tables.records import IMAGE_ONLY_KEYS, Record


def as_dicts(detections: Detections) -> Iterator[list[Record]]:
    """Yield the records as dicts, in batches that are not empty."""
    return chain(map(to_records, batches(detections)), empty_image_records(detections, [SIZE_KEY]))


def as_structs(detections: Detections) -> Iterator[list[Any]]:
    """Yield the records in batches for a JSON encoder, which leaves out what is UNSET."""
    for part in batches(detections):
        yield to_structs(record_columns(part).items())
    yield from empty_image_records(detections)


def to_structs(columns: Collection[tuple[str, list[Any]]]) -> list[Any]:
    """An object for a JSON encoder from each row of these keys and columns.

    It leaves out what is UNSET. If a key is given twice, each row takes its first value.
    """
    keys, values = zip(*columns, strict=True)
    return list(map(struct, *values)) if (struct := _struct_type(keys)) else _to_dicts(columns)


def _to_dicts(columns: Collection[tuple[str, list[Any]]]) -> list[Record]:
    records: list[Record] = [{} for _ in next(iter(columns))[1]]
    for key, values in columns:
        for record, value in zip(records, values, strict=True):
            if value is not UNSET:
                record.setdefault(key, value)
    return records


def empty_image_records(
    detections: Detections, keys: Sequence[str] = (SIZE_KEY, *NAME_KEYS)
) -> Iterator[list[Record]]:
    """Yield records for the images without boxes, where those can change a metric."""
    if empty := empty_images_to_write(detections):
        known = detections.image_table.record_keys(
            keys if detections.scores is None else [SIZE_KEY]
        )
        yield [
            {"image": name} | {key: values[name] for key, values in known.items() if name in values}
            for name in empty
        ]


def empty_images_to_write(detections: Detections) -> list[Name]:
    """The images without boxes, if the table is ground truth, is 3D or was read with such images.

    KITTI's rules score the empty frames of results too.
    """
    has_frames = detections.image_table.lists_empty_images or detections.geometry.is_3d
    if not (detections.scores is None or has_frames):
        return []
    known = {None, *detections.images.used()}
    return [name for name in detections.images.table if name not in known]


def extra_columns_to_write(table: Detections) -> dict[str, ObjectArray]:
    """The table's extra columns, including "difficult"."""
    difficult = {} if table.difficulty is None else {"difficult": table.difficulty}
    per_box = {key: column for key, column in table.extra_columns.items() if key not in IMAGE_KEYS}
    return {**per_box, **difficult, **table.extra_columns}  # The per-image keys come last.


def to_records(part: Detections) -> list[Record]:
    """One record for each box."""
    return _to_dicts(record_columns(part).items())


def record_columns(part: Detections) -> dict[str, list[Any]]:
    """Each key's value in every record, or UNSET."""
    columns = columns_beside_boxes(part)
    for rows, boxes in part.geometry.by_kind():
        fill_rows(columns, boxes.kind.name, rows, boxes.numbers.tolist(), len(part))
    return columns


def as_point_lists(numbers: Floats) -> list[Any]:
    """Each row as a sequence of x, y pairs. Tuples are made faster than nested lists."""
    coordinates = iter(numbers.ravel().tolist())
    points = zip(coordinates, coordinates, strict=True)
    return list(zip(*[points] * (numbers.shape[1] // 2), strict=True))


def fill_rows(
    columns: dict[str, list[Any]], key: str, rows: Indices, values: list[Any], count: int
) -> None:
    """Put values into these rows of a column of `count` rows, which is UNSET at first."""
    if len(values) == count:
        columns[key] = values
        return
    column = columns.setdefault(key, [UNSET] * count)
    for row, value in zip(rows.tolist(), values, strict=True):
        column[row] = value


def columns_beside_boxes(part: Detections) -> dict[str, list[Any]]:
    """The value in every record, or UNSET, of each key that does not hold a box."""

    def to_values(names: Names) -> list[Any]:
        # Both lists show whether a name is missing, so search the shorter one.
        values = names.tolist()
        has_gaps = None in min(names.table, values, key=len)
        return [UNSET if value is None else value for value in values] if has_gaps else values

    columns = {"image": to_values(part.images), "label": to_values(part.labels)}
    if part.scores is not None:
        columns["score"] = part.scores.tolist()
        for row in np.flatnonzero(np.isnan(part.scores)).tolist():
            columns["score"][row] = UNSET
    return columns | {key: column.tolist() for key, column in extra_columns_to_write(part).items()}


@lru_cache(maxsize=64)
def _struct_type(keys: tuple[str, ...]) -> Any:
    """A struct type with these keys, or None if msgspec does not accept one of them."""
    fields = {f"field{number}": key for number, key in enumerate(keys)}
    try:
        return msgspec.defstruct("Record", list(fields), rename=fields, gc=False)
    except ValueError:
        return None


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

    def box_columns(part: Detections) -> dict[str, Column]:
        columns: dict[str, Column] = {
            "image": _encode_names(part.images),
            "label": _encode_names(part.labels),
        }
        if part.scores is not None:
            columns["score"] = part.scores.astype(np.float64)
        columns |= _geometry_columns(part.geometry)
        extras = extra_columns_to_write(part).items()
        return columns | {
            key: Coded.each(np.where(column == UNSET, np.array(None), column).tolist())
            for key, column in extras
        }

    def image_columns(records: list[Record]) -> dict[str, Column]:
        return {key: Coded.each([record.get(key) for record in records]) for key in IMAGE_ONLY_KEYS}

    def fill_missing(columns: dict[str, Column]) -> dict[str, Column]:
        nothing = Coded([None], np.zeros(len(as_coded(columns["image"]).codes), np.int64))
        return {name: columns.get(name, nothing) for name in names}

    names = [key for key, is_given in given.items() if is_given]
    names += [*(name for kind in kinds for name in kind.fields or [kind.name])]
    # The keys that describe the whole table come last, so that other columns keep their place.
    names += sorted(
        extra_columns_to_write(detections), key=(*TABLE_FACT_KEYS, *TRUTH_FACT_KEYS).__contains__
    )
    declared = (
        key for part in empty_image_records(detections) for record in part for key in record
    )
    names = list(dict.fromkeys([*names, *declared]))

    def in_batches() -> Iterator[dict[str, Column]]:
        boxes, images = batches(detections, 1 << 17), empty_image_records(detections)
        return map(fill_missing, chain(map(box_columns, boxes), map(image_columns, images)))

    return names, in_batches


def _geometry_columns(geometry: BoxColumn) -> dict[str, Column]:
    """One column for each number of a box. A polygon has one column of lists."""
    numbers: dict[str, Floats] = defaultdict(lambda: np.full(len(geometry), np.nan))
    lists: dict[str, list[Any]] = defaultdict(lambda: [None] * len(geometry))
    for rows, boxes in geometry.by_kind():
        for name, values in zip(boxes.kind.fields, boxes.numbers.T, strict=False):
            numbers[name][rows] = values
        if not boxes.kind.fields:
            for row, corners in zip(rows.tolist(), boxes.numbers.tolist(), strict=True):
                lists[boxes.kind.name][row] = corners
    return {**numbers, **{name: Coded.each(values) for name, values in lists.items()}}


def _encode_names(names: Names) -> Coded:
    used, codes = np.unique(names.codes, return_inverse=True)
    return Coded([names.table[code] for code in used.tolist()], codes)


def warn_of_lost_columns(detections: Detections, format: str, holds: Collection[str]) -> None:
    """Warn of each key that has values and is not among those that the format `holds`."""
    present = {
        # Losing these two does no harm, since their boxes are also marked as difficult.
        **{key: key not in (COCO_CROWD_KEY, COCO_IGNORE_KEY) for key in detections.extra_columns},
        "image": any(name is not None for name in detections.images.used()),
        CRS_KEY: bool(coordinate_systems(detections)),
        "score": detections.scores is not None,
        "difficult": detections.difficult.any(),
    }
    lost = [key for key, has_values in present.items() if has_values and key not in holds]
    if lost and len(detections):
        warn(
            f"{format} cannot hold {', '.join(map(quote, lost))}; that is left out. JSON Lines "
            "can hold every field."
        )
