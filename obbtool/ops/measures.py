"""Every measure of overlap: the shares of area that a backend computes, and ProbIoU above it."""

from obbtool.backends import AREA_MODES, Backend, Groups, Pairs
from obbtool.boxes import Floats
from obbtool.errors import one_of
from obbtool.ops import probiou

MODES = (*AREA_MODES, "probiou")


def check_mode(mode: str, *sides: Floats) -> None:
    """Refuse an unknown measure, and warn of one that does not suit these boxes."""
    if one_of("mode", mode, MODES) == "probiou":
        probiou.warn_unless_pixels(*sides)


def overlaps(a: Floats, b: Floats, mode: str, aligned: bool, backend: Backend) -> Floats:
    if mode == "probiou":
        return probiou.overlaps(a, b, aligned)
    return backend.overlaps(a, b, mode, aligned)


def pairs(a: Groups, b: Groups, mode: str, cutoff: float, backend: Backend) -> Pairs:
    if mode == "probiou":
        return probiou.pairs(a, b, max(cutoff, 0), backend)
    return backend.pairs(a, b, mode, max(cutoff, 0))
