"""Every measure of overlap: the shares of area that a backend computes, and ProbIoU above it."""

from obbtool.arrays import Array, Floats, needs_gradient, to_device_of
from obbtool.backends import AREA_MODES, NO_LIMIT, Backend, Groups, Pairs, for_backend
from obbtool.errors import one_of

MODES = (*AREA_MODES, "probiou")


def check_mode(mode: str, *sides: Floats) -> None:
    """Refuse an unknown measure, and warn of one that does not suit these boxes."""
    if one_of("mode", mode, MODES) == "probiou":
        from obbtool.ops.overlap import probiou

        probiou.warn_unless_pixels(*sides)


def overlaps(a: Array, b: Array, mode: str, aligned: bool, backend: Backend) -> Array:
    """Both sides are NumPy, or both are tensors on one device. The result lies with them."""
    if mode == "probiou":
        from obbtool.ops.overlap import probiou

        return probiou.overlaps(a, b, aligned, backend)

    def measure(a: Array, b: Array) -> Array:
        values = backend.overlaps(for_backend(backend, a), for_backend(backend, b), mode, aligned)
        return to_device_of(values, a)

    if not needs_gradient(a, b):
        return measure(a, b)
    from obbtool.ops.overlap.gradients import Overlap

    return Overlap.apply(a, b, mode, measure)  # type: ignore[no-untyped-call]


def pairs(
    a: Groups, b: Groups, mode: str, cutoff: float, backend: Backend, limit: int = NO_LIMIT
) -> Pairs:
    if mode == "probiou":
        from obbtool.ops.overlap import probiou

        return probiou.pairs(a, b, max(cutoff, 0), limit, backend)
    return backend.pairs(a, b, mode, max(cutoff, 0), limit)
