"""Stable orders and groups. NumPy's unstable sorts use SIMD, so ties are broken in the key."""

import numpy as np

from obbtool.boxes import Floats, Indices


def by_falling(values: Floats) -> Indices:
    """Positions from the highest value down, ties in input order.

    >>> by_falling(np.array([0.2, 0.9, 0.2, 0.5])).tolist()
    [1, 3, 0, 2]
    """
    order = np.argsort(-values)
    ranked = values[order]
    if (falls := ranked[1:] != ranked[:-1]).all():
        return order
    return _sort_by(np.concatenate([[0], np.cumsum(falls)]), order)


def by_code(codes: Indices) -> Indices:
    """Positions from the lowest code up, ties in input order. Codes are not negative."""
    return _sort_by(codes, np.arange(len(codes)))


def run_starts(codes: Indices) -> Indices:
    """Where each run of equal codes begins, and then where the last one ends.

    >>> run_starts(np.array([4, 4, 7])).tolist()
    [0, 2, 3]
    """
    return np.append(np.flatnonzero(np.diff(codes, prepend=-1)), len(codes))


def split_by_code(codes: Indices, count: int) -> list[Indices]:
    """The positions that hold each code below `count`."""
    return np.split(by_code(codes), np.cumsum(np.bincount(codes, minlength=count)))[:-1]


def _sort_by(codes: Indices, positions: Indices) -> Indices:
    bits = len(positions).bit_length()
    if int(codes.max(initial=0)).bit_length() + bits > 63:
        return positions[np.lexsort((positions, codes))]
    return np.sort(codes.astype(np.int64, copy=False) << bits | positions) & (1 << bits) - 1
