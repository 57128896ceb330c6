"""Sequential loops that run on the host, whichever backend found the pairs."""

from obbtool.backends import Pairs
from obbtool.backends.cpu import _core
from obbtool.boxes import Indices


def take_free_pairs(pairs: Pairs, a_count: int, b_count: int) -> Indices:
    """Take each pair in turn whose two boxes are both still free; return their positions."""
    return _core.take_free_pairs(pairs.a, pairs.b, a_count, b_count)
