"""How a function becomes one of torch's operators, whose arguments must be plain values."""

import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.autograd import forward_ad

from obbtool.backends import Backend, Choice, backend_for, get_backend
from obbtool.core.arrays import needs_gradient

_BACKEND_OBJECTS: WeakValueDictionary[str, Backend] = WeakValueDictionary()
_BODIES: dict[Any, Callable[..., Any]] = {}


def operator(function: Callable[..., Any]) -> Any:
    """Register the function, for every device, as `torch.ops.obbtool.NAME`.

    `torch.library.custom_op` would do the same, but imports the compiler, which takes seconds.
    """
    name = function.__name__.lstrip("_")
    schema = torch.library.infer_schema(function, mutates_args=())
    # Some backends wait for the device, which a CUDA graph cannot capture.
    tags = torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe
    torch.library.define(f"obbtool::{name}", schema, tags=tags)
    # It imports the compiler only when it is called.
    untraced = torch._disable_dynamo(function)  # type: ignore[attr-defined]

    def body(*arguments: Any) -> Any:
        """After a break in its graph, the compiler would trace this too."""
        return (untraced if "torch._dynamo" in sys.modules else function)(*arguments)

    torch.library.impl(f"obbtool::{name}", "default", body)
    _BODIES[registered := getattr(torch.ops.obbtool, name).default] = body
    return registered


def call(registered: Any, *arguments: Any) -> Any:
    """Call an operator, but skip torch's dispatcher if it has nothing to do, since it is slow."""
    if needs_the_dispatcher(*[each for each in arguments if isinstance(each, Tensor)]):
        return registered(*arguments)
    return _BODIES[registered](*arguments)


def needs_the_dispatcher(*tensors: Tensor) -> bool:
    """Whether autograd, a tracer, a transform, a mode or a subclass has to see an operator."""
    return (
        torch.compiler.is_compiling()
        or torch.overrides.has_torch_function(tensors)
        or not all(map(_holds_its_values, tensors))
        or needs_gradient(*tensors)
        or forward_ad._current_level >= 0
        or torch.jit.is_tracing()  # type: ignore[attr-defined]
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
    )


def _holds_its_values(tensor: Tensor) -> bool:
    is_lazy = tensor.is_meta or tensor.is_neg() or tensor._is_zerotensor()
    return type(tensor) is Tensor and not is_lazy


def name_of(choice: Choice) -> str | None:
    """A backend as an operator's argument."""
    if choice is None or isinstance(choice, str):
        return choice
    _BACKEND_OBJECTS[name := f"<backend {id(choice)}>"] = get_backend(choice)
    return name


def chosen(name: str | None) -> Choice:
    """The opposite of `name_of`. An object lives only as long as something else holds it."""
    return _BACKEND_OBJECTS.get(name or "", name)


def backend_named(name: str | None, *tensors: Tensor) -> Backend:
    return backend_for(chosen(name), *tensors)


def batch_first(tensor: Tensor, dimension: int | None, size: int) -> Tensor:
    """An argument of a `vmap` rule with the mapped dimension in front, even if it had none."""
    return tensor.expand(size, *tensor.shape) if dimension is None else tensor.movedim(dimension, 0)
