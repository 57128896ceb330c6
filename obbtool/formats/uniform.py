"""JSON Lines whose records all have the same keys, decoded and encoded without a dict for each.

That is nearly every file, and three times as fast. `records` reads the rest, and explains faults.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from obbtool.boxes import KINDS, BoxColumn, kind_of
from obbtool.detections import Detections, Origins
from obbtool.formats import json_syntax, records
from obbtool.formats.base import batches
from obbtool.formats.source import Chunk
from obbtool.names import Names

_OWN_TYPES = {"image": str | int, "label": str | int, "score": float}


@lru_cache(maxsize=64)
def _struct(fields: tuple[tuple[str, Any], ...]) -> Any:
    """A type of record, with key i as attribute `f{i}`. None if msgspec cannot spell a key."""
    try:
        return msgspec.defstruct(
            "Record",
            [(f"f{number}", kind) for number, (_, kind) in enumerate(fields)],
            rename={f"f{number}": key for number, (key, _) in enumerate(fields)},
            forbid_unknown_fields=True,
            gc=False,
        )
    except ValueError:
        return None


def decode(chunk: Chunk, first: Any) -> Detections | None:
    """The chunk, if each of its lines is a sound record with the keys and the kind of `first`."""
    kinds = [kind for kind in KINDS if kind in first] if isinstance(first, dict) else []
    if len(kinds) != 1 or not isinstance(box := first[kinds[0]], list):
        return None
    types = _OWN_TYPES | {kinds[0]: tuple[(float,) * len(box)]}  # type: ignore[misc]
    record = _struct(tuple((key, types.get(key, Any)) for key in first))
    if record is None or kind_of(len(box)) != kinds[0]:
        return None
    try:
        rows = msgspec.json.Decoder(record).decode_lines(chunk.text)
    except json_syntax.FAULTS:
        return None
    if (count := len(rows)) != chunk.length:
        return None

    columns = {key: map(attrgetter(f"f{number}"), rows) for number, key in enumerate(first)}
    origins = Origins.within(chunk.place, np.arange(chunk.first, chunk.first + count))
    numbers = np.fromiter(chain.from_iterable(columns.pop(kinds[0])), np.float64, count * len(box))
    images, labels = (
        Names.of(list(columns.pop(key))) if key in columns else Names.repeated(None, count)
        for key in ("image", "label")
    )
    scores = np.fromiter(columns.pop("score"), np.float64, count) if "score" in columns else None
    extras = {key: np.fromiter(values, object, count) for key, values in columns.items()}
    return Detections(
        geometry=BoxColumn(numbers.reshape(count, -1)),
        images=images,
        labels=labels,
        origins=origins,
        scores=scores,
        extras=records.checked_extras(extras, origins),
    )


def to_records(detections: Detections) -> Iterator[list[Any]]:
    """As `records.to_records`, for a JSON encoder, which leaves out what is UNSET."""
    for part in batches(detections):
        columns = records.columns_of(part)
        record = _struct(tuple((key, Any) for key in columns))
        yield list(map(record, *columns.values())) if record else records.batch(part)
    yield from records.declarations(detections)
