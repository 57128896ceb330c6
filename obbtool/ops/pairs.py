"""The boxes that overlap, found without building a matrix, and one-to-one matches among them."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from obbtool.backends import Backend, Pairs
from obbtool.backends.host import take_boxes, take_free_pairs
from obbtool.core.arrays import Indices, Rows
from obbtool.core.boxes import Boxes
from obbtool.ops.measures import BoxGroups, Measure, comparable
from obbtool.ops.ordering import (
    argsort_codes,
    argsort_descending,
    chunks_of_runs,
    is_sorted,
    run_starts,
)


class CodedBoxes(NamedTuple):
    """Boxes in any order. Only those with equal codes are compared."""

    boxes: Boxes
    codes: Indices


FindPairs = Callable[[BoxGroups, BoxGroups, float, Backend], Pairs]


def pairs_within(
    a: CodedBoxes, b: CodedBoxes, measure: Measure, cutoff: float, backend: Backend
) -> Pairs:
    """The pairs with equal codes that overlap by more than the cutoff, by `a` and then `b`."""
    return in_order_of_a(joined(pairs_in_chunks(a, b, measure.pairs, cutoff, backend)))


def pairs_in_chunks(
    a: CodedBoxes, b: CodedBoxes, find: FindPairs, cutoff: float, backend: Backend
) -> Iterator[Pairs]:
    """Yield the overlapping pairs in chunks of whole groups, sorted by code, `a` and `b`."""
    a_order, b_order = argsort_codes(a.codes), argsort_codes(b.codes)
    a_starts, b_starts = _common_starts(a.codes[a_order], b.codes[b_order])
    for chunk in chunks_of_runs(a_starts + b_starts):
        starts = a_starts[chunk], b_starts[chunk]
        rows, columns = (
            order[s[0] : s[-1]] for order, s in zip((a_order, b_order), starts, strict=True)
        )
        boxes = comparable(take_boxes(a.boxes, rows), take_boxes(b.boxes, columns))
        sides = (BoxGroups(own, s - s[0]) for own, s in zip(boxes, starts, strict=True))
        found = find(next(sides), next(sides), cutoff, backend)
        if not is_sorted(keys := found.a * len(columns) + found.b):
            found = select(found, np.argsort(keys))
        yield Pairs(rows[found.a], columns[found.b], found.iou)


def one_to_one(pairs: Pairs, a_count: int, b_count: int) -> Pairs:
    """Match greedily by descending overlap, using each box once. Pairs keep their input order."""
    best_first = argsort_descending(pairs.iou)
    taken = take_free_pairs(select(pairs, best_first), a_count, b_count)
    return select(pairs, np.sort(best_first[taken]))


def joined(parts: Iterable[Pairs]) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def in_order_of_a(pairs: Pairs) -> Pairs:
    """Sort the pairs stably by `a`."""
    return pairs if is_sorted(pairs.a) else select(pairs, argsort_codes(pairs.a))


def select(pairs: Pairs, rows: Rows) -> Pairs:
    """Some of the pairs."""
    return Pairs(pairs.a[rows], pairs.b[rows], pairs.iou[rows])


def _common_starts(*ascending: Indices) -> list[Indices]:
    """For each sorted side, the start of every code that occurs on any side."""
    codes = _distinct(np.sort(np.concatenate(list(map(_distinct, ascending)))))
    return [np.append(np.searchsorted(side, codes), len(side)) for side in ascending]


def _distinct(ascending: Indices) -> Indices:
    return ascending[run_starts(ascending)[:-1]]
