"""Lists of overlapping pairs: finding them without a matrix, and matching them one to one."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from obbtool.backends import Backend, Pairs
from obbtool.backends.host import argsort_descending, take_boxes, take_free_pairs
from obbtool.core import progress
from obbtool.core.arrays import Indices, Rows
from obbtool.core.boxes import Boxes
from obbtool.ops.measures import BoxGroups, Measure, comparable
from obbtool.ops.ordering import argsort_codes, chunks_of_runs, is_sorted, run_starts

_PAIRS_PER_BOX, _SPARE_PAIRS = 4, 1 << 20
"""`best_pairs` holds at most `_PAIRS_PER_BOX` pairs for each box, plus `_SPARE_PAIRS`."""

FindPairs = Callable[[BoxGroups, BoxGroups, float, Backend], Pairs]
"""A search for the pairs above a cutoff, such as `Measure.pairs`."""


class CodedBoxes(NamedTuple):
    """Boxes in any order, each with a group code. Only boxes with equal codes are compared."""

    boxes: Boxes
    codes: Indices


def pairs_within(
    a: CodedBoxes, b: CodedBoxes, measure: Measure, cutoff: float, backend: Backend
) -> Pairs:
    """The pairs with equal codes whose overlap is above the cutoff, sorted by `a` and then `b`."""
    return in_order_of_a(concatenate_pairs(pairs_in_chunks(a, b, measure.pairs, cutoff, backend)))


def pairs_in_chunks(
    a: CodedBoxes, b: CodedBoxes, find: FindPairs, cutoff: float, backend: Backend
) -> Iterator[Pairs]:
    """Yield the overlapping pairs in chunks of whole groups, sorted by code, `a` and `b`."""
    a_order, b_order = _rows_to_search(a.codes, b.codes), argsort_codes(b.codes)
    all_a_starts, all_b_starts = _group_starts(a.codes[a_order], b.codes[b_order])
    for chunk in chunks_of_runs(all_a_starts + all_b_starts):
        a_starts, b_starts = all_a_starts[chunk], all_b_starts[chunk]
        rows, columns = a_order[a_starts[0] : a_starts[-1]], b_order[b_starts[0] : b_starts[-1]]
        a_boxes, b_boxes = comparable(take_boxes(a.boxes, rows), take_boxes(b.boxes, columns))
        a_groups = BoxGroups(a_boxes, a_starts - a_starts[0])
        b_groups = BoxGroups(b_boxes, b_starts - b_starts[0])
        found = find(a_groups, b_groups, cutoff, backend)
        if not is_sorted(keys := found.a * len(columns) + found.b):
            found = select(found, np.argsort(keys))
        yield Pairs(rows[found.a], columns[found.b], found.iou)


def best_pairs(
    measure: Measure, a: BoxGroups, b: BoxGroups, cutoff: float, backend: Backend
) -> Pairs:
    """Some pairs above the cutoff, including the best of each box of `a`. Ties go to the first `b`.

    Two dense clusters have too many pairs to hold. Then `a` is searched a few boxes at a time, and
    only the best pair of each box is kept.
    """
    budget = _PAIRS_PER_BOX * (len(a.boxes) + len(b.boxes)) + _SPARE_PAIRS
    if len((found := measure.pairs(a, b, cutoff, backend, budget)).a) <= budget:
        return found
    unique_rows = _rows_without_duplicates(b)
    unique_b = b.subset(unique_rows)
    parts, start, step = [], 0, len(a.boxes)
    while start < len(a.boxes):
        boxes = a.boxes[start : start + step]
        block = BoxGroups(boxes, np.clip(a.starts - start, 0, len(boxes)))
        if len((found := measure.pairs(block, unique_b, cutoff, backend, budget)).a) > budget:
            step = max(len(boxes) // 4, 1)
            continue
        highest = np.zeros(len(boxes), found.iou.dtype)
        np.maximum.at(highest, found.a, found.iou)
        best = select(found, found.iou == highest[found.a])
        first_b = np.full(len(boxes), len(unique_rows))
        np.minimum.at(first_b, best.a, best.b)
        best = select(best, best.b == first_b[best.a])
        parts.append(Pairs(best.a + start, unique_rows[best.b], best.iou))
        start, step = start + step, step * (2 if len(found.a) < budget // 4 else 1)
    return concatenate_pairs(parts)


def one_to_one(pairs: Pairs, a_count: int, b_count: int) -> Pairs:
    """Match greedily by descending overlap, using each box once. Pairs keep their input order."""
    best_first = argsort_descending(pairs.iou)
    taken = take_free_pairs(select(pairs, best_first), a_count, b_count)
    return select(pairs, np.sort(best_first[taken]))


def match_in_each_image(
    a: CodedBoxes,
    b: CodedBoxes,
    images: Indices,
    is_a_shared: bool,
    find: Callable[[CodedBoxes, CodedBoxes], Pairs],
) -> Pairs:
    """Match one to one in each image, where every image gets all the boxes of the shared side.

    `images` has the image code of each box of the other side, and `find` lists pairs as
    `pairs_within` does. Only the pairs of a few images are held at a time.
    """
    shared, named = (a, b) if is_a_shared else (b, a)
    order = argsort_codes(images)
    starts = run_starts(images[order])
    parts, first, step = [], 0, 1
    while first < len(starts) - 1:
        last = int(np.searchsorted(starts, min(starts[first] + step, len(order))))
        rows = order[starts[first] : starts[last]]
        block = CodedBoxes(take_boxes(named.boxes, rows), named.codes[rows])
        found = find(shared, block) if is_a_shared else find(block, shared)
        local, common = (found.b, found.a) if is_a_shared else (found.a, found.b)
        # A shared box gets a separate number in each image.
        keys = images[rows][local] * len(shared.codes) + common
        distinct, copies = np.unique(keys, return_inverse=True)
        best_first = argsort_descending(found.iou)
        candidates = select(Pairs(local, copies, found.iou), best_first)
        taken = np.sort(best_first[take_free_pairs(candidates, len(rows), len(distinct))])
        sides = rows[local[taken]], common[taken]
        parts.append(Pairs(*(sides[::-1] if is_a_shared else sides), found.iou[taken]))
        progress.report_done(int(starts[last]), len(order))
        first, step = last, max(min(2 * len(rows), len(rows) * _SPARE_PAIRS // (len(local) + 1)), 1)
    return in_order_of_a(concatenate_pairs(parts))


def connected_groups(pairs: Pairs, count: int) -> Indices:
    """For each of `count` boxes, the first box to which a chain of pairs connects it.

    >>> connected_groups(Pairs(np.array([3, 4]), np.array([4, 1]), np.ones(2)), 5).tolist()
    [0, 1, 2, 1, 1]
    """
    firsts = np.arange(count)
    while ((a := firsts[pairs.a]) != (b := firsts[pairs.b])).any():
        np.minimum.at(firsts, np.maximum(a, b), np.minimum(a, b))
        while ((earlier := firsts[firsts]) != firsts).any():
            firsts = earlier
    return firsts


def concatenate_pairs(parts: Iterable[Pairs]) -> Pairs:
    """Concatenate one or more lists of pairs."""
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def in_order_of_a(pairs: Pairs) -> Pairs:
    """Sort the pairs stably by `a`."""
    return pairs if is_sorted(pairs.a) else select(pairs, argsort_codes(pairs.a))


def select(pairs: Pairs, rows: Rows) -> Pairs:
    """The pairs that an array of indices, a mask or a slice selects."""
    return Pairs(pairs.a[rows], pairs.b[rows], pairs.iou[rows])


def _rows_to_search(codes: Indices, other_codes: Indices) -> Indices:
    """The rows in order of their codes, without most of those whose code the other side lacks."""
    # Only the low bits are looked up, since codes may be far larger than the number of rows.
    mask = (1 << (8 * len(other_codes)).bit_length()) - 1
    is_shared = np.zeros(mask + 1, bool)
    is_shared[other_codes & mask] = True
    if (may_match := is_shared[codes & mask]).all():
        return argsort_codes(codes)
    rows = np.flatnonzero(may_match)
    return rows[argsort_codes(codes[rows])]


def _group_starts(*sorted_codes: Indices) -> list[Indices]:
    """For each side, where each code that occurs on any side starts, and then where it ends."""
    codes = _unique(np.sort(np.concatenate(list(map(_unique, sorted_codes)))))
    return [np.append(np.searchsorted(side, codes), len(side)) for side in sorted_codes]


def _unique(sorted_codes: Indices) -> Indices:
    return sorted_codes[run_starts(sorted_codes)[:-1]]


def _rows_without_duplicates(groups: BoxGroups) -> Indices:
    """The rows whose box does not equal an earlier box of the same group."""
    codes = np.repeat(np.arange(len(groups.starts) - 1), np.diff(groups.starts))
    _, rows = np.unique(np.column_stack([codes, groups.boxes.numbers]), axis=0, return_index=True)
    return np.sort(rows)
