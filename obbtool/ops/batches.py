"""Overlaps by area for a batch of matrices, on a backend that may take only one at a time."""

import math

from obbtool.backends import Backend, FusedBackend, for_backend
from obbtool.core.arrays import Array, namespace, new_empty, to_device_of
from obbtool.ops.checking import Pairing

_SMALL_MATRIX = 128
"""A batch of matrices with fewer elements each is computed as one list of pairs."""


def area_ratios(a: Array, b: Array, mode: str, pairing: Pairing, backend: Backend) -> Array:
    """Call `Backend.overlaps`, several times if it cannot take a batch of matrices in one call.

    The boxes are valid, untangled and in a backend's layout. The result is on their device.
    """
    left, right = pairing.as_batches(for_backend(backend, a), for_backend(backend, b))
    shape = pairing.shape
    if shape is None or len(shape) == 2 or isinstance(backend, FusedBackend):
        return to_device_of(backend.overlaps(left, right, mode, shape is None), a)
    xp, (*batch, rows, columns) = namespace(left), shape
    if rows * columns < _SMALL_MATRIX:
        left, right = (
            xp.broadcast_to(side, (*shape, side.shape[-1])).reshape(-1, side.shape[-1])
            for side in (left[..., None, :], right[..., None, :, :])
        )
        return to_device_of(backend.overlaps(left, right, mode, True).reshape(shape), a)
    matrices = new_empty(left, (math.prod(batch), rows, columns))
    left, right = left.reshape(-1, *left.shape[-2:]), right.reshape(-1, *right.shape[-2:])
    for index in range(len(matrices)):
        matrices[index] = backend.overlaps(left[index], right[index], mode, False)
    return to_device_of(matrices.reshape(shape), a)
