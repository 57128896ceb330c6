"""Gradients from compiled code for autograd, without the cost of torch's dispatcher."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class HostGradients(torch.autograd.Function):
    """The gradients are computed with the values, so the backward pass only has to multiply."""

    @staticmethod
    def forward(
        ctx: Any, a: Tensor, b: Tensor, compute: Callable[..., Any], in_torch: Callable[..., Any]
    ) -> Tensor:
        results = compute(a.detach().numpy(), b.detach().numpy(), ctx.needs_input_grad[:2])
        values, by_a, by_b = map(torch.from_numpy, results)
        ctx.save_for_backward(by_a, by_b)
        # Saving the inputs would forbid changing them in place, which only matters to `in_torch`.
        ctx.inputs, ctx.versions, ctx.in_torch = (a, b), _versions(a, b), in_torch
        return values

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        (by_a, by_b), (needs_a, needs_b) = ctx.saved_tensors, ctx.needs_input_grad[:2]
        if not torch.is_grad_enabled():
            weights = upstream.unsqueeze(1)
            return (
                weights * by_a if needs_a else None,
                weights * by_b if needs_b else None,
                None,
                None,
            )
        if _versions(*ctx.inputs) != ctx.versions:
            raise RuntimeError("boxes were changed in place before a backward with create_graph.")
        # With `create_graph`, the gradients need a graph. Copies keep the sides apart if a is b.
        a, b = (side.clone() for side in ctx.inputs)
        sides = [a] * needs_a + [b] * needs_b
        found = torch.autograd.grad(ctx.in_torch(a, b), sides, upstream, create_graph=True)
        return found[0] if needs_a else None, found[-1] if needs_b else None, None, None


def _versions(*tensors: Tensor) -> list[int]:
    return [tensor._version for tensor in tensors if not tensor.is_inference()]
