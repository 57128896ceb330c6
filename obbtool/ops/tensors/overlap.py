"""Overlaps by area as torch operators, with their gradients and their rules for `vmap`.

Boxes are unchecked, in a backend's layout, and of one dtype. The operators' names and the names of
their parameters are stored in exported programs, so they must not change.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from obbtool.backends import Backend, Choice, FusedBackend, Gradients, for_backend, get_backend
from obbtool.backends.host import are_surely_valid, untangle_boxes
from obbtool.core.arrays import Array, namespace, needs_gradient, to_device_of, to_float64
from obbtool.core.boxes import Boxes
from obbtool.core.polygons import untangle_quads
from obbtool.ops.batches import area_ratios
from obbtool.ops.checking import ALIGNED, Pairing, with_nan_for_bad_boxes, zero_bad_boxes
from obbtool.ops.host_arrays import are_on_host, compute_on_host
from obbtool.ops.tensors.registration import (
    backend_from_name,
    backend_to_name,
    batch_first,
    call_operator,
    operator,
    resolve_backend,
)

_ELEMENTS = 1 << 22
"""How many elements of a matrix the backward pass works on at once, which bounds its memory."""
_MappedAxes = tuple[int | None, ...]
"""For each argument of a `vmap` rule, the axis that is mapped over, if any."""


def differentiable_area_ratios(
    a: Tensor, b: Tensor, mode: str, pairing: Pairing, backend: Choice
) -> Array:
    """The overlap of each pair. The pairs of a bad box are NaN, and add nothing to a gradient."""
    # Without this error, torch would silently take the derivative to be 0.
    if unpack_dual(a).tangent is not None or unpack_dual(b).tangent is not None:
        raise RuntimeError("obbtool has no forward-mode derivative for IoU, IoF or IoS.")
    if pairing.shape is not None:
        return call_operator(_matrices, *pairing.as_batches(a, b), mode, backend_to_name(backend))

    def by_operator(a: Tensor, b: Tensor) -> Any:
        needed = needs_gradient(a), needs_gradient(b)
        return call_operator(_aligned, a, b, mode, backend_to_name(backend), *needed)[0]

    if needs_gradient(a, b) and are_on_host(a, b):
        engine = get_backend(backend)
        if not engine.uses_tensors:
            compute = partial(_values_and_gradients, mode=mode, backend=engine)
            return compute_on_host(a, b, compute, by_operator)
    return by_operator(a, b)


@operator
def _aligned(
    a: Tensor, b: Tensor, mode: str, backend: str | None, by_a: bool, by_b: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The overlap of row i with row i, and, if asked for, its gradients with respect to A and B.

    They are computed now, so that the backward pass only has to multiply.
    """
    engine = resolve_backend(backend, a)
    if by_a or by_b:
        return _values_and_gradients(a, b, (by_a, by_b), mode, engine)
    return _values(a, b, mode, ALIGNED, engine), a.new_empty(len(a), 0), b.new_empty(len(b), 0)


@torch.library.register_fake(_aligned)
def _(a: Tensor, b: Tensor, mode: str, backend: str, by_a: bool, by_b: bool) -> tuple[Tensor, ...]:
    count = a.shape[0]
    widths = a.shape[1] if by_a else 0, b.shape[1] if by_b else 0
    return a.new_empty(count), a.new_empty(count, widths[0]), b.new_empty(count, widths[1])


@torch.library.register_vmap(_aligned)
def _(info: Any, axes: _MappedAxes, a: Tensor, b: Tensor, *options: Any) -> Any:
    a, b = batch_first(a, axes[0], info.batch_size), batch_first(b, axes[1], info.batch_size)
    results = _aligned(a.flatten(0, 1), b.flatten(0, 1), *options)
    return tuple(result.unflatten(0, a.shape[:2]) for result in results), (0, 0, 0)


def _save_for_aligned(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:2], *output[1:])
    ctx.options, ctx.has_gradients = inputs[2:4], inputs[4:]
    ctx.backend = backend_from_name(inputs[3])  # Keeps a backend object alive until backward.
    ctx.set_materialize_grads(False)


def _backward_of_aligned(ctx: Any, upstream: Tensor | None, *second_order: Tensor | None) -> Any:
    if any(gradient is not None for gradient in second_order):
        _refuse_second_derivative()
    (a, b, *gradients), needed = ctx.saved_tensors, ctx.needs_input_grad[:2]
    # Under `vmap`, or in an exported program, the forward pass cannot know what will be needed.
    if any(needs and not has for needs, has in zip(needed, ctx.has_gradients, strict=True)):
        gradients = _aligned(a, b, *ctx.options, *needed)[1:]
    by_a, by_b = (
        upstream.unsqueeze(1) * gradient if needs and upstream is not None else None
        for gradient, needs in zip(gradients, needed, strict=True)
    )
    return by_a, by_b, None, None, None, None


@operator
def _matrices(a: Tensor, b: Tensor, mode: str, backend: str | None) -> Tensor:
    """The overlaps [..., N, M] of boxes [..., N, width] and [..., M, width]."""
    sides, pairing = (a.flatten(0, -2), b.flatten(0, -2)), Pairing((*a.shape[:-1], b.shape[-2]))
    return _values(*sides, mode, pairing, resolve_backend(backend, a))


@torch.library.register_fake(_matrices)
def _(a: Tensor, b: Tensor, mode: str, backend: str) -> Tensor:
    return a.new_empty(*a.shape[:-1], b.shape[-2])


def _save_for_matrices(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2], output)
    ctx.options = inputs[2:]
    ctx.backend = backend_from_name(inputs[3])  # Keeps a backend object alive until backward.


def _backward_of_matrices(ctx: Any, upstream: Tensor) -> Any:
    needed = ctx.needs_input_grad[:2]
    return *_matrices_backward(*ctx.saved_tensors, upstream, *ctx.options, *needed), None, None


@operator
def _matrices_backward(
    a: Tensor,
    b: Tensor,
    values: Tensor,
    upstream: Tensor,
    mode: str,
    backend: str | None,
    by_a: bool,
    by_b: bool,
) -> tuple[Tensor, Tensor]:
    """The gradients for A and B, summed over the pairs that overlap and have a nonzero weight."""
    engine, (rows, columns) = resolve_backend(backend, a), values.shape[-2:]
    a_rows, b_rows, values, upstream = (part.flatten(0, -2) for part in (a, b, values, upstream))
    totals = [to_float64(side).new_zeros(side.shape) for side in (a_rows, b_rows)]
    for start in range(0, len(values), step := max(_ELEMENTS // max(columns, 1), 1)):
        weights = upstream[start : start + step]
        i, j = torch.nonzero((values[start : start + step] > 0) & (weights != 0), as_tuple=True)
        weights, i = weights[i, j, None], i + start
        j = j + i // rows * columns
        gradients = _values_and_gradients(a_rows[i], b_rows[j], (by_a, by_b), mode, engine)[1:]
        for total, indices, gradient in zip(totals, (i, j), gradients, strict=True):
            if gradient.shape[1]:
                total.index_add_(0, indices, to_float64(gradient) * weights)
    return totals[0].to(a.dtype).reshape(a.shape), totals[1].to(b.dtype).reshape(b.shape)


@torch.library.register_fake(_matrices_backward)
def _(a: Tensor, b: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return a.new_empty(a.shape), b.new_empty(b.shape)


def _refuse_second_derivative(*arguments: object) -> None:
    raise RuntimeError("obbtool cannot differentiate twice through IoU, IoF or IoS.")


def _register_batched_vmap(function: Any, tensor_count: int) -> None:
    """Give `vmap` a rule for an operator whose first arguments may have batch dimensions."""

    def rule(info: Any, axes: _MappedAxes, *arguments: Any) -> Any:
        mapped = zip(arguments[:tensor_count], axes, strict=False)
        batches = [batch_first(tensor, axis, info.batch_size) for tensor, axis in mapped]
        results = function(*batches, *arguments[tensor_count:])
        return results, (0, 0) if isinstance(results, tuple) else 0

    torch.library.register_vmap(function, rule)


_register_batched_vmap(_matrices, tensor_count=2)
_register_batched_vmap(_matrices_backward, tensor_count=4)
torch.library.register_autograd(_aligned, _backward_of_aligned, setup_context=_save_for_aligned)
torch.library.register_autograd(_matrices, _backward_of_matrices, setup_context=_save_for_matrices)
torch.library.register_autograd(_matrices_backward, _refuse_second_derivative)


def _values(a: Tensor, b: Tensor, mode: str, pairing: Pairing, backend: Backend) -> Array:
    """The overlaps. Only a fused backend deals with bad boxes and tangled quads by itself."""
    if isinstance(backend, FusedBackend):
        return area_ratios(a, b, mode, pairing, backend)

    def for_valid_boxes(a: Boxes, b: Boxes) -> Array:
        sides = untangle_boxes(a).numbers, untangle_boxes(b).numbers
        return area_ratios(*sides, mode, pairing, backend)

    sides = Boxes.by_width(for_backend(backend, a)), Boxes.by_width(for_backend(backend, b))
    return to_device_of(with_nan_for_bad_boxes(for_valid_boxes, *sides, pairing), a)


def _values_and_gradients(
    a: Array, b: Array, needed: tuple[bool, bool], mode: str, backend: Backend
) -> Gradients:
    """Aligned overlaps with their gradients. A bad box gives NaN, and gradients of 0."""
    left, right = Boxes.by_width(for_backend(backend, a)), Boxes.by_width(for_backend(backend, b))
    if isinstance(backend, FusedBackend):
        result = backend.gradients(left.numbers, right.numbers, mode, needed)
    elif are_surely_valid(left) and are_surely_valid(right):
        result = _differentiate_untangled(left, right, mode, needed, backend)
    else:
        (left, a_is_valid), (right, b_is_valid) = zero_bad_boxes(left), zero_bad_boxes(right)
        result = _differentiate_untangled(left, right, mode, needed, backend)
        values = namespace(a_is_valid).where(a_is_valid & b_is_valid, result.values, math.nan)
        result = result._replace(values=values)
    return Gradients(*(to_device_of(part, a) for part in result))


def _differentiate_untangled(
    a: Boxes, b: Boxes, mode: str, needed: tuple[bool, bool], backend: Backend
) -> Gradients:
    """Untangle valid boxes, differentiate, and put the gradients in the original corner order."""
    simple_a, simple_b = untangle_boxes(a), untangle_boxes(b)
    values, by_a, by_b = backend.gradients(simple_a.numbers, simple_b.numbers, mode, needed)
    # Untangling swaps two corners, so the same swap restores their order.
    return Gradients(
        values,
        untangle_quads(a.numbers, by_a) if needed[0] and simple_a is not a else by_a,
        untangle_quads(b.numbers, by_b) if needed[1] and simple_b is not b else by_b,
    )
