"""Stable sorting, and grouping rows by integer codes.

A run is a stretch of equal codes in a sorted array.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from obbtool.backends.host import count_earlier, counting_argsort
from obbtool.core import progress
from obbtool.core.arrays import Indices

_CHUNK_ROWS, _SMALL_CHUNK_ROWS = 1 << 19, 1 << 16
"""A chunk has an eighth of the rows, but no more than the first and no fewer than the second."""
_COUNTERS_IN_CACHE = 1 << 19
"""A counting sort is fastest while its counters, one for each code, fit in the CPU's cache."""


def argsort_codes(codes: Indices) -> Indices:
    """The indices that sort non-negative codes in ascending order, with ties in input order."""
    if is_sorted(codes):
        return np.arange(len(codes))
    if (limit := int(codes.max()) + 1) <= min(2 * len(codes), _COUNTERS_IN_CACHE):
        return counting_argsort(codes, limit)
    if limit.bit_length() + (bits := len(codes).bit_length()) > 63:
        return np.argsort(codes, kind="stable")
    # NumPy's unstable sort uses SIMD and is much faster, so the row number in the key breaks ties.
    keys = codes.astype(np.int64, copy=False) << bits | np.arange(len(codes))
    keys.sort()
    keys &= (1 << bits) - 1
    return keys


def is_sorted(codes: Indices) -> bool:
    return bool((codes[:-1] <= codes[1:]).all())


def find_in_sorted(ascending: Indices, values: Indices) -> tuple[Indices, Indices]:
    """Which of the values are in an ascending array, and at which positions.

    >>> find_in_sorted(np.array([4, 7]), np.array([5, 7, 9]))
    (array([1]), array([1]))
    """
    positions = ascending.searchsorted(values)
    is_found = ascending.take(positions, mode="clip") == values if len(ascending) else []
    found = np.flatnonzero(is_found)
    return found, positions[found]


def run_starts(codes: Indices) -> Indices:
    """Where each run of equal codes begins, and then where the last one ends.

    >>> run_starts(np.array([4, 4, 7])).tolist()
    [0, 2, 3]
    """
    padded = np.concatenate([[-1], codes, [-2]])
    return np.flatnonzero(padded[1:] != padded[:-1])


def places_in_runs(starts: Indices) -> Indices:
    """The position of each row within its run, counted from 0.

    >>> places_in_runs(np.array([0, 2, 2, 5])).tolist()
    [0, 1, 0, 1, 2]
    """
    return np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts))


def places_by_code(rows: Indices, codes: Indices) -> NDArray[np.int32]:
    """For each of these rows, how many of the earlier ones have the same code.

    >>> places_by_code(np.array([3, 2, 1, 0]), np.array([7, 7, 4, 7])).tolist()
    [0, 0, 1, 2]
    """
    if (limit := int(codes.max(initial=0)) + 1) <= 4 * len(codes):
        return count_earlier(codes, rows, limit)
    order, places = argsort_codes(codes := codes[rows]), np.empty(len(rows), np.int32)
    places[order] = places_in_runs(run_starts(codes[order]))
    return places


def first_k_by_code(rows: Indices, codes: Indices, k: int) -> Indices:
    """Sort rows stably by code, keeping the first `k` of each code, or all if it is negative.

    >>> first_k_by_code(np.array([3, 2, 1, 0]), np.array([7, 7, 4, 7]), k=2).tolist()
    [2, 3, 1]
    """
    rows = rows[argsort_codes(codes[rows])]
    return rows if k < 0 else rows[places_in_runs(run_starts(codes[rows])) < k]


def split_by_code(codes: Indices, count: int) -> list[Indices]:
    """For each code from 0 to `count - 1`, the rows that have it."""
    return np.split(argsort_codes(codes), np.cumsum(np.bincount(codes, minlength=count)))[:-1]


def chunks_of_runs(starts: Indices) -> Iterator[slice]:
    """Split `starts` into slices that each hold whole runs, and together cover them all.

    Working on one chunk at a time needs little extra memory, and allows progress reports.
    """
    step = min(_CHUNK_ROWS, max(_SMALL_CHUNK_ROWS, int(starts[-1]) // 8))
    if starts[-1] <= step:
        yield slice(None)
        return
    boundaries = np.searchsorted(starts, np.arange(0, starts[-1], step))
    for first, last in pairwise(sorted({*boundaries.tolist(), len(starts) - 1})):
        yield slice(first, last + 1)
        progress.report_done(int(starts[last]), int(starts[-1]))
