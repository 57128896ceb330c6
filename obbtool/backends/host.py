"""Compiled sequential loops that run on the host, whichever backend is chosen."""

from typing import NamedTuple

from obbtool.backends import Pairs
from obbtool.backends.cpu import _core
from obbtool.boxes import Floats, Indices


def take_free_pairs(pairs: Pairs, a_count: int, b_count: int) -> Indices:
    """Take each pair in turn whose two boxes are both still free; return their positions."""
    return _core.take_free_pairs(pairs.a, pairs.b, a_count, b_count)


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
