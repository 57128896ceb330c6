"""JSON Lines whose records all have the same keys, decoded and encoded without a dict for each.

This covers nearly every file, and is several times as fast. `records` reads the other files, and
reports errors.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from obbtool.arrays import Floats, Values
from obbtool.backends.host import scan_records
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import KINDS, Boxes
from obbtool.detections import Detections
from obbtool.files import json_syntax
from obbtool.files.source import Chunk
from obbtool.formats.base import batches
from obbtool.formats.shared import records
from obbtool.image_table import SIZE_KEY, as_size, whole_if_possible
from obbtool.names import Names, Origins


def decode(chunk: Chunk, first: Any) -> Detections | None:
    """Decode a chunk. None unless each line is a valid record with `first`'s keys and kind."""
    kinds = [kind for kind in KINDS if kind in first] if isinstance(first, dict) else []
    box = first[kinds[0]] if len(kinds) == 1 else None
    if not isinstance(box, list) or len(box) not in KINDS[kinds[0]].widths:
        return None
    widths = {"score": 1, kinds[0]: len(box)}
    if as_size(first.get(SIZE_KEY)):
        widths[SIZE_KEY] = 2
    layout = [(msgspec.json.encode(key).decode(), widths.get(key, 0)) for key in first]
    if not (scanned := dict(zip(first, scan_records(chunk.text, layout), strict=False))):
        return None
    try:
        coded = {
            key: (msgspec.json.decode(b"[%b]" % values), codes)
            for key, (_, values, codes) in scanned.items()
            if key not in widths
        }
    except json_syntax.FAULTS:
        return None
    boxes = scanned[kinds[0]][0].reshape(-1, len(box))
    nameless = [None], np.zeros(len(boxes), np.int64)
    names = [coded.pop(key, nameless) for key in ("image", "label")]
    if not {type(name) for table, _ in names for name in table} <= {str, int, type(None)}:
        return None

    origins = Origins.within(chunk.place, np.arange(chunk.first, chunk.first + len(boxes)))
    images, labels = (Names.of(table)[codes] for table, codes in names)
    extras = {key: np.array(table, object)[codes] for key, (table, codes) in coded.items()}
    if SIZE_KEY in widths:
        extras[SIZE_KEY] = _sizes(scanned[SIZE_KEY][0].reshape(-1, 2))
    table = Detections(
        geometry=BoxColumn(Boxes(boxes, KINDS[kinds[0]])),
        images=images,
        labels=labels,
        origins=origins,
        scores=scanned["score"][0] if "score" in first else None,
    )
    return records.with_other_keys(table, {key: extras[key] for key in first if key in extras})


def _sizes(pairs: Floats) -> Values:
    """A list for each row. Equal rows share one, so the column costs no more than any other."""
    distinct, codes = np.unique(pairs.view(np.complex128).ravel(), return_inverse=True)
    lists = ([whole_if_possible(z.real), whole_if_possible(z.imag)] for z in distinct.tolist())
    return np.fromiter(lists, object, len(distinct))[codes]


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
