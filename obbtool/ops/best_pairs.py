"""Find each box's best overlap, without holding all the pairs between two dense clusters."""

import numpy as np

from obbtool.backends import Backend, Pairs
from obbtool.core.arrays import Indices
from obbtool.ops.measures import BoxGroups, Measure
from obbtool.ops.pairs import joined, select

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
