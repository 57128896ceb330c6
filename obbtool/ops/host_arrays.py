"""Running compiled code on a call's arrays or CPU tensors, in place of array code."""

from collections.abc import Callable

from obbtool.backends import Gradients
from obbtool.core.arrays import (
    Array,
    Floats,
    is_compiling,
    is_tensor,
    needs_gradient,
    to_device_of,
    to_numpy,
)

HostFunction = Callable[[Floats, Floats, tuple[bool, bool]], Gradients]
"""Computes a value for each row of two NumPy arrays, and its gradient for each side needed."""


def are_on_host(*arrays: Array) -> bool:
    """Whether these are NumPy arrays, or CPU tensors that nothing but autograd is watching.

    The arrays are all of one library.
    """
    if is_compiling():
        return False
    if not is_tensor(arrays[0]):
        return True
    from obbtool.ops.tensors.registration import needs_the_dispatcher

    are_on_cpu = all(array.is_cpu for array in arrays)
    return are_on_cpu and not needs_the_dispatcher(*[array.detach() for array in arrays])


def compute_on_host(
    a: Array, b: Array, compute: HostFunction, in_torch: Callable[[Array, Array], Array]
) -> Array:
    """Call `compute` for two arrays that pass `are_on_host`, and give autograd the gradients.

    `in_torch` is the same function on tensors. It is called only for a second derivative.
    """
    if not needs_gradient(a, b):
        return to_device_of(compute(to_numpy(a), to_numpy(b), (False, False)).values, a)
    from obbtool.ops.tensors.host_gradients import HostGradients

    return HostGradients.apply(a, b, compute, in_torch)  # type: ignore[no-untyped-call]
