"""`Detections` as records, to be written."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Values
from obbtool.core.detections import Detections
from obbtool.core.images import IMAGE_KEYS, NAME_KEYS, SIZE_KEY
from obbtool.core.names import Name, Names
from obbtool.io.formats.base import batches
from obbtool.io.tables.records import Record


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
