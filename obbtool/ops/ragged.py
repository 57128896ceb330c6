"""Overlaps of ragged polygons, part by part, so that each polygon costs only its own corners."""

from collections.abc import Callable
from itertools import product

import numpy as np

from obbtool.backends import Groups, Pairs
from obbtool.core.arrays import Floats, Indices
from obbtool.core.box_column import BoxColumn, RaggedBoxes
from obbtool.core.boxes import Boxes
from obbtool.ops.pairing import ALIGNED, Pairing


def is_ragged(a: Boxes, b: Boxes) -> bool:
    return isinstance(a, RaggedBoxes) or isinstance(b, RaggedBoxes)


def overlaps(
    a: Boxes, b: Boxes, pairing: Pairing, compute: Callable[[Boxes, Boxes, Pairing], Floats]
) -> Floats:
    """Row by row, or as one matrix."""
    values = np.empty(pairing.matrices or len(a))
    for rows, own in BoxColumn.of(a).by_kind():
        if pairing.matrices is None:
            for some, other in BoxColumn.of(b[rows]).by_kind():
                values[rows[some]] = compute(own[some], other, ALIGNED)
            continue
        for columns, other in BoxColumn.of(b).by_kind():
            values[np.ix_(rows, columns)] = compute(own, other, Pairing((len(own), len(other))))
    return values


def pairs(
    a: Boxes,
    a_starts: Indices,
    b: Boxes,
    b_starts: Indices,
    limit: int,
    find: Callable[[Groups, Groups], Pairs],
) -> Pairs:
    """As a backend's `pairs`."""
    found: list[Pairs] = []
    for (rows, own), (columns, other) in product(
        BoxColumn.of(a).by_kind(), BoxColumn.of(b).by_kind()
    ):
        part = find(
            Groups(own.for_backend(), np.searchsorted(rows, a_starts)),
            Groups(other.for_backend(), np.searchsorted(columns, b_starts)),
        )
        found.append(Pairs(rows[part.a], columns[part.b], part.iou))
        if (limit := limit - len(part.a)) < 0:
            break
    return Pairs(*map(np.concatenate, zip(*found, strict=True)))
