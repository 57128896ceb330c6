"""`Detections` as a table with named fields, to be written."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Floats
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import KINDS
from obbtool.core.detections import Detections
from obbtool.core.names import Names
from obbtool.io.files.columns import Coded, Column
from obbtool.io.formats.base import batches
from obbtool.io.tables import export, records
from obbtool.io.tables.fact_keys import OF_THE_TABLE, OF_THE_TRUTH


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
        extras = export.other_columns(part).items()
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
        export.other_columns(detections), key=(*OF_THE_TABLE, *OF_THE_TRUTH).__contains__
    )
    declared = (key for batch in export.declarations(detections) for own in batch for key in own)
    names = list(dict.fromkeys([*names, *declared]))

    def in_batches() -> Iterator[dict[str, Column]]:
        boxes, images = batches(detections, 1 << 17), export.declarations(detections)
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
