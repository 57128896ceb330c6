"""Registering functions as torch operators, calling them, and passing a backend to them."""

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
"""The backends that callers passed as objects, since an operator can only take a string."""
_IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
"""The Python function behind each operator."""


def operator(function: Callable[..., Any]) -> Any:
    """Register the function, for every device, as `torch.ops.obbtool.NAME`.

    `torch.library.custom_op` would do the same, but imports the compiler, which takes seconds.
    """
    name = function.__name__.lstrip("_")
    schema = torch.library.infer_schema(function, mutates_args=())
    # Some backends wait for the device, which a CUDA graph cannot capture.
    tags = torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe
    torch.library.define(f"obbtool::{name}", schema, tags=tags)
    torch.library.impl(f"obbtool::{name}", "default", implementation := untraced(function))
    _IMPLEMENTATIONS[registered := getattr(torch.ops.obbtool, name).default] = implementation
    return registered


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function, so that the compiler does not trace into it after a graph break."""
    # This imports the compiler when it is called, so it is used only if that is already loaded.
    disabled = torch._disable_dynamo(function)  # type: ignore[attr-defined]

    def wrapper(*arguments: Any) -> Any:
        return (disabled if "torch._dynamo" in sys.modules else function)(*arguments)

    return wrapper


def call_operator(registered: Any, *arguments: Any) -> Any:
    """Call an operator. torch's dispatcher is slow, so it is skipped if it has nothing to do."""
    if needs_the_dispatcher(*[value for value in arguments if isinstance(value, Tensor)]):
        return registered(*arguments)
    return _IMPLEMENTATIONS[registered](*arguments)


def needs_the_dispatcher(*tensors: Tensor) -> bool:
    """Whether autograd, a tracer, a transform, a mode or a subclass has to see an operator."""
    return (
        is_intercepted(tensors)
        or not all(map(_is_plain_tensor, tensors))
        or needs_gradient(*tensors)
    )


def is_intercepted(arguments: tuple[Any, ...]) -> bool:
    """Whether a tracer, a transform, a mode or an argument's class sees torch's operations."""
    return (
        torch.compiler.is_compiling()
        or torch.overrides.has_torch_function(arguments)
        or forward_ad._current_level >= 0
        or torch.jit.is_tracing()  # type: ignore[attr-defined]
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
    )


def _is_plain_tensor(tensor: Tensor) -> bool:
    """Whether a tensor is not a subclass, and its values can be read directly from its memory."""
    is_lazy = tensor.is_meta or tensor.is_neg() or tensor._is_zerotensor()
    return type(tensor) is Tensor and not is_lazy


def backend_to_name(choice: Choice) -> str | None:
    """A string that stands for the chosen backend among an operator's arguments."""
    if choice is None or isinstance(choice, str):
        return choice
    _BACKEND_OBJECTS[name := f"<backend {id(choice)}>"] = get_backend(choice)
    return name


def backend_from_name(name: str | None) -> Choice:
    """The choice that `backend_to_name` was given. The caller must keep a backend object alive."""
    return _BACKEND_OBJECTS.get(name or "", name)


def resolve_backend(name: str | None, *tensors: Tensor) -> Backend:
    """The backend on which an operator runs, given its `backend` argument and its tensors."""
    return backend_for(backend_from_name(name), *tensors)


def batch_first(tensor: Tensor, dimension: int | None, size: int) -> Tensor:
    """Move the dimension that `vmap` maps over to the front, or add it if there is none."""
    return tensor.expand(size, *tensor.shape) if dimension is None else tensor.movedim(dimension, 0)
