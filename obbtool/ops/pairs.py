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

# JOINED from ops.pairs: The boxes that overlap, found without building a matrix, and one-to-one
# matches among them.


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


# JOINED from ops.best_pairs: Find each box's best overlap, without holding all the pairs between
# two dense clusters.


_PAIRS_A_BOX, _SPARE_PAIRS = 4, 1 << 20


def best_pairs(
    measure: Measure, a: BoxGroups, b: BoxGroups, cutoff: float, backend: Backend
) -> Pairs:
    """Pairs above the cutoff that include each `a` box's best. Ties go to the first `b`."""
    budget = _PAIRS_A_BOX * (len(a.boxes) + len(b.boxes)) + _SPARE_PAIRS
    if len((found := measure.pairs(a, b, cutoff, backend, budget)).a) <= budget:
        return found
    firsts = _without_copies(b)
    others = BoxGroups(b.boxes[firsts], np.searchsorted(firsts, b.starts))
    parts, start, step = [], 0, len(a.boxes)
    while start < len(a.boxes):
        boxes = a.boxes[start : start + step]
        own = BoxGroups(boxes, np.clip(a.starts - start, 0, len(boxes)))
        if len((found := measure.pairs(own, others, cutoff, backend, budget)).a) > budget:
            step = max(len(boxes) // 4, 1)
            continue
        highest = np.zeros(len(boxes), found.iou.dtype)
        np.maximum.at(highest, found.a, found.iou)
        first = np.full(len(boxes), len(firsts))
        best = select(found, found.iou == highest[found.a])
        np.minimum.at(first, best.a, best.b)
        best = select(best, best.b == first[best.a])
        parts.append(Pairs(best.a + start, firsts[best.b], best.iou))
        start, step = start + step, step * (2 if len(found.a) < budget // 4 else 1)
    return joined(parts)


def _without_copies(groups: BoxGroups) -> Indices:
    codes = np.repeat(np.arange(len(groups.starts) - 1), np.diff(groups.starts))
    return np.sort(
        np.unique(np.column_stack([codes, groups.boxes.numbers]), axis=0, return_index=True)[1]
    )
