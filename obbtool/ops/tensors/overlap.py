"""Overlaps as operators. Boxes are unchecked, in a backend's layouts, and of one precision."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from obbtool.backends import Choice
from obbtool.core.arrays import Array, needs_gradient, to_float64
from obbtool.ops.checking import ALIGNED, Pairing
from obbtool.ops.primitives import unchecked_overlaps, unchecked_slopes
from obbtool.ops.tensors.registration import (
    backend_named,
    batch_first,
    call,
    chosen,
    name_of,
    operator,
)

_ELEMENTS = 1 << 22
"""How much of a matrix its backward pass works on at once, which bounds its memory."""
Dimensions = tuple[int | None, ...]


def overlaps(a: Tensor, b: Tensor, mode: str, pairing: Pairing, backend: Choice) -> Array:
    """Differentiable. The pairs of a bad box are NaN, and add nothing to any gradient."""
    # torch would pass over the operator in silence, and call the derivative 0.
    if unpack_dual(a).tangent is not None or unpack_dual(b).tangent is not None:
        raise RuntimeError("obbtool has no forward-mode derivative of an overlap of areas.")
    if pairing.matrices is None:
        return call(_aligned, a, b, mode, name_of(backend), needs_gradient(a), needs_gradient(b))[0]
    return call(_matrices, *pairing.stacked(a, b), mode, name_of(backend))


def _no_second_derivative(*arguments: object) -> None:
    raise RuntimeError("obbtool cannot differentiate twice through an overlap of areas.")


@operator
def _aligned(
    a: Tensor, b: Tensor, mode: str, backend: str | None, by_a: bool, by_b: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The overlaps, with the derivatives that are asked for, so that backward only multiplies."""
    engine = backend_named(backend, a)
    if by_a or by_b:
        return unchecked_slopes(a, b, mode, (by_a, by_b), engine)
    values = unchecked_overlaps(a, b, mode, ALIGNED, engine)
    return values, a.new_empty(len(a), 0), b.new_empty(len(b), 0)


@torch.library.register_fake(_aligned)
def _(a: Tensor, b: Tensor, mode: str, backend: str, by_a: bool, by_b: bool) -> tuple[Tensor, ...]:
    count = a.shape[0]
    widths = a.shape[1] if by_a else 0, b.shape[1] if by_b else 0
    return a.new_empty(count), a.new_empty(count, widths[0]), b.new_empty(count, widths[1])


@torch.library.register_vmap(_aligned)
def _(info: Any, dimensions: Dimensions, a: Tensor, b: Tensor, *options: Any) -> Any:
    a, b = (batch_first(*side, info.batch_size) for side in zip((a, b), dimensions, strict=False))
    results = _aligned(a.flatten(0, 1), b.flatten(0, 1), *options)
    return tuple(result.unflatten(0, a.shape[:2]) for result in results), (0, 0, 0)


def _keep_for_aligned(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:2], *output[1:])
    ctx.options, ctx.given, ctx.backend = inputs[2:4], inputs[4:], chosen(inputs[3])
    ctx.set_materialize_grads(False)


def _aligned_backward(ctx: Any, upstream: Tensor | None, *of_slopes: Tensor | None) -> Any:
    if any(gradient is not None for gradient in of_slopes):
        _no_second_derivative()
    (a, b, *slopes), wanted = ctx.saved_tensors, ctx.needs_input_grad[:2]
    # Under `vmap`, or in an exported program, the call could not know what would be needed.
    if any(needed and not given for needed, given in zip(wanted, ctx.given, strict=True)):
        slopes = _aligned(a, b, *ctx.options, *wanted)[1:]
    gradients = [
        upstream.unsqueeze(1) * own if needed and upstream is not None else None
        for own, needed in zip(slopes, wanted, strict=True)
    ]
    return *gradients, None, None, None, None


torch.library.register_autograd(_aligned, _aligned_backward, setup_context=_keep_for_aligned)


@operator
def _matrices(a: Tensor, b: Tensor, mode: str, backend: str | None) -> Tensor:
    """[..., N, width] with [..., M, width], in the same batch dimensions."""
    sides, pairing = (a.flatten(0, -2), b.flatten(0, -2)), Pairing((*a.shape[:-1], b.shape[-2]))
    values: Tensor = unchecked_overlaps(*sides, mode, pairing, backend_named(backend, a))
    return values


@torch.library.register_fake(_matrices)
def _(a: Tensor, b: Tensor, mode: str, backend: str) -> Tensor:
    return a.new_empty(*a.shape[:-1], b.shape[-2])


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
    """Only the pairs that overlap and have a weight are differentiated."""
    engine, (rows, columns) = backend_named(backend, a), values.shape[-2:]
    own, other, values, upstream = (part.flatten(0, -2) for part in (a, b, values, upstream))
    totals = [to_float64(side).new_zeros(side.shape) for side in (own, other)]
    for start in range(0, len(values), step := max(_ELEMENTS // max(columns, 1), 1)):
        weights = upstream[start : start + step]
        i, j = torch.nonzero((values[start : start + step] > 0) & (weights != 0), as_tuple=True)
        weights, i = weights[i, j, None], i + start
        j = j + i // rows * columns
        slopes = unchecked_slopes(own[i], other[j], mode, (by_a, by_b), engine)[1:]
        for total, boxes, slope in zip(totals, (i, j), slopes, strict=True):
            if slope.shape[1]:
                total.index_add_(0, boxes, to_float64(slope) * weights)
    return totals[0].to(a.dtype).reshape(a.shape), totals[1].to(b.dtype).reshape(b.shape)


@torch.library.register_fake(_matrices_backward)
def _(a: Tensor, b: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return a.new_empty(a.shape), b.new_empty(b.shape)


def _map_as_batch(function: Any, tensors: int) -> None:
    """Give `vmap` a rule for an operator that takes batches in its first few arguments."""

    def rule(info: Any, dimensions: Dimensions, *arguments: Any) -> Any:
        mapped = zip(arguments[:tensors], dimensions, strict=False)
        batches = [batch_first(*own, info.batch_size) for own in mapped]
        results = function(*batches, *arguments[tensors:])
        return results, (0, 0) if isinstance(results, tuple) else 0

    torch.library.register_vmap(function, rule)


def _keep_for_matrices(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2], output)
    ctx.options, ctx.backend = inputs[2:], chosen(inputs[3])


def _backward(ctx: Any, upstream: Tensor) -> Any:
    wanted = ctx.needs_input_grad[:2]
    return *_matrices_backward(*ctx.saved_tensors, upstream, *ctx.options, *wanted), None, None


_map_as_batch(_matrices, tensors=2)
_map_as_batch(_matrices_backward, tensors=4)
torch.library.register_autograd(_matrices, _backward, setup_context=_keep_for_matrices)
torch.library.register_autograd(_matrices_backward, _no_second_derivative)
