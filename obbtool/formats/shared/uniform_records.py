"""Records that all have the same keys, decoded and encoded without a dict for each."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import KINDS, Boxes
from obbtool.detections import Detections
from obbtool.extras import OWN_KEYS
from obbtool.files.uniform import Coded, Objects
from obbtool.formats.base import batches
from obbtool.formats.shared import records
from obbtool.formats.shared.columnar import from_columns, is_flat
from obbtool.names import Origins

NUMBERS = ("score", *KINDS)


def decode(found: Objects | None, place: str, first: int) -> Detections | None:
    """None unless they are valid records of one kind of box. They are numbered from `first`."""
    if found is None or len(kinds := found.columns.keys() & KINDS) != 1:
        return None
    kind = KINDS[kinds.pop()]
    boxes = found.columns[kind.name]
    if isinstance(boxes, Coded) or boxes.shape[1] not in kind.widths:
        return None
    if not (
        is_flat(found.first[kind.name]) and isinstance(found.first.get("score", 0), int | float)
    ):
        return None
    others = {key: column for key, column in found.columns.items() if key not in OWN_KEYS}
    origins = Origins.within(place, np.arange(first, first + found.rows))
    return from_columns(BoxColumn(Boxes(boxes, kind)), found.columns, others, origins)


def to_records(detections: Detections) -> Iterator[list[Any]]:
    """As `records.to_records`, for a JSON encoder, which leaves out what is UNSET."""
    for part in batches(detections):
        columns = records.columns_of(part)
        record = _struct(tuple(columns))
        yield list(map(record, *columns.values())) if record else records.batch(part)
    yield from records.declarations(detections)


@lru_cache(maxsize=64)
def _struct(keys: tuple[str, ...]) -> Any:
    """A struct type with these keys, or None if msgspec does not accept one of them."""
    fields = {f"field{number}": key for number, key in enumerate(keys)}
    try:
        return msgspec.defstruct("Record", list(fields), rename=fields, gc=False)
    except ValueError:
        return None
