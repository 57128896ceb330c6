"""A backend's overlaps for what it may not take itself: batches, bad boxes and tangled quads.

Boxes are arrays in a backend's layouts. The results lie where the boxes do.
"""

import math

from obbtool.backends import Backend, FusedBackend, Slopes, for_backend
from obbtool.backends.host import are_surely_valid, quickly_untangled
from obbtool.core.arrays import Array, empty, namespace, to_device_of
from obbtool.core.boxes import Boxes
from obbtool.core.polygons import untangled
from obbtool.ops.checking import Pairing, with_bad_boxes_emptied, with_nan_for_bad_boxes

_SMALL_MATRIX = 128
"""A batch of matrices with fewer elements is computed as one list of pairs, and not one by one."""


def overlaps(a: Array, b: Array, mode: str, pairing: Pairing, backend: Backend) -> Array:
    """For valid, untangled boxes."""
    own, other = pairing.stacked(for_backend(backend, a), for_backend(backend, b))
    shape = pairing.matrices
    if shape is None or len(shape) == 2 or isinstance(backend, FusedBackend):
        return to_device_of(backend.overlaps(own, other, mode, shape is None), a)
    xp, (*batch, rows, columns) = namespace(own), shape
    if rows * columns < _SMALL_MATRIX:
        own, other = (
            xp.broadcast_to(side, (*shape, side.shape[-1])).reshape(-1, side.shape[-1])
            for side in (own[..., None, :], other[..., None, :, :])
        )
        return to_device_of(backend.overlaps(own, other, mode, True).reshape(shape), a)
    matrices = empty(own, (math.prod(batch), rows, columns))
    own, other = own.reshape(-1, *own.shape[-2:]), other.reshape(-1, *other.shape[-2:])
    for index in range(len(matrices)):
        matrices[index] = backend.overlaps(own[index], other[index], mode, False)
    return to_device_of(matrices.reshape(shape), a)


def unchecked_overlaps(a: Array, b: Array, mode: str, pairing: Pairing, backend: Backend) -> Array:
    """For any boxes. The pairs of a bad one are NaN."""
    if isinstance(backend, FusedBackend):
        return overlaps(a, b, mode, pairing, backend)

    def compute(own: Boxes, other: Boxes) -> Array:
        sides = quickly_untangled(own).numbers, quickly_untangled(other).numbers
        return overlaps(*sides, mode, pairing, backend)

    sides = Boxes.by_width(for_backend(backend, a)), Boxes.by_width(for_backend(backend, b))
    return to_device_of(with_nan_for_bad_boxes(compute, *sides, pairing), a)


def unchecked_slopes(
    a: Array, b: Array, mode: str, wanted: tuple[bool, bool], backend: Backend
) -> Slopes:
    """For any boxes. The pair of a bad one is NaN, with derivatives of 0."""
    own, other = Boxes.by_width(for_backend(backend, a)), Boxes.by_width(for_backend(backend, b))
    if isinstance(backend, FusedBackend):
        found = backend.slopes(own.numbers, other.numbers, mode, wanted)
    elif are_surely_valid(own) and are_surely_valid(other):
        found = _slopes_of_tangled(own, other, mode, wanted, backend)
    else:
        (own, is_valid), (other, is_too) = map(with_bad_boxes_emptied, (own, other))
        found = _slopes_of_tangled(own, other, mode, wanted, backend)
        values = namespace(is_valid).where(is_valid & is_too, found.values, math.nan)
        found = found._replace(values=values)
    return Slopes(*(to_device_of(part, a) for part in found))


def _slopes_of_tangled(
    a: Boxes, b: Boxes, mode: str, wanted: tuple[bool, bool], backend: Backend
) -> Slopes:
    own, other = quickly_untangled(a), quickly_untangled(b)
    values, by_a, by_b = backend.slopes(own.numbers, other.numbers, mode, wanted)
    # Each swap of corners undoes itself.
    return Slopes(
        values,
        untangled(a.numbers, by_a) if wanted[0] and own is not a else by_a,
        untangled(b.numbers, by_b) if wanted[1] and other is not b else by_b,
    )
