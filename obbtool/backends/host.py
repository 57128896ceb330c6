"""Compiled sequential loops that run on the host, whichever backend is chosen."""

from typing import NamedTuple

import numpy as np

from obbtool.backends import Pairs
from obbtool.backends.cpu import _core
from obbtool.boxes import Flags, Floats, Indices

UNDECIDED = -1


def take_free_pairs(pairs: Pairs, a_count: int, b_count: int) -> Indices:
    """Take each pair in turn whose two boxes are both still free; return their positions."""
    return _core.take_free_pairs(pairs.a, pairs.b, a_count, b_count)


def decay_scores(
    scores: Floats, starts: Indices, factors: Pairs, known: Flags, floor: float
) -> tuple[Floats, Indices]:
    """Keep each group's best row again and again, scaling the scores of its neighbours.

    `factors`, in order of `a`, hold the neighbours of the `known` rows; a group stops when its best
    row is another. Gives the new scores and each row's fate: its own number if it is kept, the row
    that scaled it to `floor` or less, or UNDECIDED.
    """
    decayed, fates = scores.astype(np.float64), np.empty(len(scores), np.int64)
    first = np.append(0, np.cumsum(np.bincount(factors.a, minlength=len(scores))))
    _core.decay_scores(starts, first, factors.b, factors.iou, known, floor, decayed, fates)
    return decayed, fates


class Scan(NamedTuple):
    """Line `lines[k]`, counted from 1, holds `numbers[k]` and `texts[codes[k]]`."""

    numbers: Floats
    lines: Indices
    codes: Indices
    texts: list[bytes]
    misfits: Indices
    """For each other line that is not blank: its number, and where it begins and ends."""


def scan_lines(text: bytes, count: int, word_first: bool) -> Scan:
    """Parse lines of one word and `count` numbers, or of the numbers and then any text.

    `numpy.loadtxt` can do this too, but was half of all the time that an evaluation took.
    """
    numbers, lines, codes, texts, misfits = _core.scan_lines(text, count, word_first)
    return Scan(numbers.reshape(-1, count), lines, codes, texts, misfits.reshape(-1, 3))
