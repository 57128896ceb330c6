"""`Detections` as a table with named fields, to be written."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from msgspec import UNSET

from obbtool.arrays import Floats
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import KINDS
from obbtool.detections import Detections
from obbtool.files.columns import Coded, Column
from obbtool.formats.base import batches
from obbtool.formats.shared import records, to_records
from obbtool.formats.shared.fact_keys import OF_THE_TABLE, OF_THE_TRUTH
from obbtool.names import Names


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
        extras = to_records.other_columns(part).items()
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
    names += sorted(
        to_records.other_columns(detections), key=(*OF_THE_TABLE, *OF_THE_TRUTH).__contains__
    )
    declared = (
        key for batch in to_records.declarations(detections) for own in batch for key in own
    )
    names = list(dict.fromkeys([*names, *declared]))

    def in_batches() -> Iterator[dict[str, Column]]:
        boxes, images = batches(detections, 1 << 17), to_records.declarations(detections)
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
