"""NumPy arrays and torch tensors alike. Whoever passes a tensor has imported torch already."""

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.errors import ObbError

Array = Any
"""A NumPy array or a torch tensor."""


def is_tensor(values: object) -> bool:
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def namespace(array: Array) -> Any:
    """The module whose functions take this array."""
    return sys.modules["torch"] if is_tensor(array) else np


def type_name(array: Array) -> str:
    """The type of the values, spelt alike for both.

    >>> type_name(np.zeros(1, ">f4"))
    'float32'
    """
    return str(array.dtype).removeprefix("torch.") if is_tensor(array) else str(array.dtype.name)


def cast(array: Array, dtype: Any) -> Array:
    """The values in another type: one of the array's own library, or its name."""
    if isinstance(dtype, str):
        dtype = getattr(namespace(array), dtype)
    return array.to(dtype) if is_tensor(array) else array.astype(dtype, copy=False)


def as_array(values: ArrayLike, name: str) -> Array:
    """Real numbers in their own type. A tensor stays where it is."""
    try:
        array: Array = values if is_tensor(values) else np.asarray(values)
    except ValueError:
        raise ObbError(f"{name}: rows differ in length. Give each the same count.") from None
    if not type_name(array).startswith(("float", "bfloat", "int", "uint")):
        raise ObbError(f"{name}: expected real numbers, but got values of type {array.dtype}.")
    return array


def widened(array: Array) -> Array:
    """The values as they are computed with: float32 if they came no wider, and else float64."""
    narrow = type_name(array) in ("float16", "bfloat16", "float32")
    return cast(array, "float32" if narrow else "float64")


def on_host(array: Array) -> NDArray[Any]:
    """The values in NumPy, which has no bfloat16 and gets those as float32."""
    if type_name(array) == "bfloat16":
        array = widened(array)
    return np.asarray(array.detach().cpu() if is_tensor(array) else array)


def beside(values: Array, other: object) -> Array:
    """The values in the other's library and on its device."""
    if is_tensor(other):
        return sys.modules["torch"].as_tensor(values, device=other.device)  # type: ignore[attr-defined]
    return values
