"""Helpers for both NumPy arrays and torch tensors.

They never import torch or torchvision: a caller that passes a tensor has imported them already.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.core.errors import ObbError

Array = Any
"""A NumPy array or a torch tensor."""
Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Rows = Indices | Mask | slice
"""Anything that selects rows of an array."""
ObjectArray = NDArray[np.object_]
"""A column of anything that JSON can hold, with UNSET where a box has no value."""


def is_tensor(values: object) -> bool:
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def is_bounding_boxes(values: object) -> bool:
    """Whether these are torchvision's `BoundingBoxes`, a tensor that states its format."""
    module = "torchvision.tv_tensors"
    return module in sys.modules and isinstance(values, sys.modules[module].BoundingBoxes)


def _without_format(tensor: Array) -> Array:
    """View `BoundingBoxes` as a plain tensor. torch cannot compile `as_subclass` for that."""
    if not is_bounding_boxes(tensor):
        return tensor
    with sys.modules["torch"]._C.DisableTorchFunctionSubclass():
        return tensor.view_as(tensor)


def namespace(array: Array) -> Any:
    """Return the module whose functions take this array: `numpy` or `torch`."""
    return sys.modules["torch"] if is_tensor(array) else np


def dtype_name(array: Array) -> str:
    """Return the name of the dtype, which is the same for NumPy and torch.

    >>> dtype_name(np.zeros(1, ">f4"))
    'float32'
    """
    return (
        str(array.dtype).removeprefix("torch.")
        if is_tensor(array)
        else _numpy_dtype_name(array.dtype)
    )


@cache  # NumPy recomputes a dtype's name each time, which was measurable in a small NMS call.
def _numpy_dtype_name(dtype: np.dtype) -> str:
    return dtype.name


def cast(array: Array, dtype: Any) -> Array:
    """Cast to a dtype of the array's own library, or to one given by name."""
    if isinstance(dtype, str):
        dtype = getattr(namespace(array), dtype)
    if not is_tensor(array):
        return array.astype(dtype, copy=False)
    return array if array.dtype == dtype else array.to(dtype)


def as_array(values: ArrayLike, name: str, *, allow_bool: bool = False) -> Array:
    """Convert to an array of real numbers, keeping the dtype. A tensor stays on its device.

    `BoundingBoxes` become a plain tensor, so that no result inherits their format. If they are
    meant as boxes, use `as_box_array`.
    """
    try:
        array: Array = _without_format(values) if is_tensor(values) else np.asarray(values)
    except ValueError:
        raise ObbError(f"{name}: rows differ in length. Give all rows the same length.") from None
    except (RuntimeError, TypeError):  # A list of tensors that have gradients or are on a GPU.
        raise ObbError(
            f"{name}: this cannot be converted to an array. If it is a list of tensors, join them "
            "with torch.stack."
        ) from None
    dtype = dtype_name(array)
    if not (
        dtype.startswith(("float", "bfloat", "int", "uint")) or (allow_bool and dtype == "bool")
    ):
        raise ObbError(f"{name}: expected real numbers, but got values of type {array.dtype}.")
    return array


def to_compute_type(array: Array) -> Array:
    """Cast floats of up to 32 bits to float32, and everything else to the widest float."""
    narrow = dtype_name(array) in ("float16", "bfloat16", "float32")
    return cast(array, "float32" if narrow or _lacks_float64(array) else "float64")


def take_rows(array: Array, rows: Array) -> Array:
    """Return `array[rows]`. NumPy's `take` does that several times faster than indexing."""
    return array[rows] if is_tensor(array) else array.take(rows, axis=0)


def next_rows(array: Array) -> Array:
    """Move the first row to the end. This avoids torch's `roll`, which reads the size."""
    return namespace(array).vstack([array[1:], array[:1]])


def take_along(array: Array, rows: Array) -> Array:
    """For each column, select the values in that column's `rows`."""
    return array.gather(0, rows) if is_tensor(array) else np.take_along_axis(array, rows, 0)


def new_empty(other: Array, shape: tuple[int, ...]) -> Array:
    """Make an uninitialised array with the dtype, library and device of `other`."""
    return other.new_empty(shape) if is_tensor(other) else np.empty(shape, other.dtype)


def to_numpy(array: Array) -> NDArray[Any]:
    """Convert to NumPy. bfloat16, which NumPy lacks, becomes float32."""
    if type(array) is np.ndarray or not is_tensor(array):
        return np.asarray(array)
    if (torch := sys.modules["torch"]).jit.is_tracing():
        raise ObbError(
            "torch.jit.trace would freeze this call's result into a constant. Make the call "
            "outside the traced function."
        )
    tensor = array.float() if array.dtype == torch.bfloat16 else array
    values: NDArray[Any] = detach(tensor).cpu().numpy()
    return values


def to_float64(array: Array) -> Array:
    """Cast to float64. A tensor on Apple's GPU, which has no float64, is left unchanged."""
    return array if _lacks_float64(array) else cast(array, "float64")


def _lacks_float64(array: Array) -> bool:
    return is_tensor(array) and bool(array.is_mps)


def needs_gradient(*arrays: Array) -> bool:
    """Whether torch is recording gradients for any of these arrays."""
    requires_grad = any(is_tensor(array) and array.requires_grad for array in arrays)
    return requires_grad and bool(sys.modules["torch"].is_grad_enabled())


def ignore_float_errors(array: Array) -> AbstractContextManager[Any]:
    """Silence NumPy's overflow and NaN warnings.

    Does nothing for a tensor: torch has no such warnings, and cannot compile `np.errstate`.
    """
    return nullcontext() if is_tensor(array) else np.errstate(all="ignore")


def is_compiling() -> bool:
    """Whether `torch.compile` or `torch.export` is tracing. If so, values cannot be read."""
    return "torch" in sys.modules and bool(sys.modules["torch"].compiler.is_compiling())


def detach(array: Array) -> Array:
    return array.detach() if is_tensor(array) else array


def to_device_of(values: Array, other: Array) -> Array:
    """Move values to the library and device of `other`. They are copied only if necessary."""
    if not is_tensor(other):
        return to_numpy(values) if is_tensor(values) else values
    if not is_tensor(values):
        is_too_wide = _lacks_float64(other) and values.dtype == np.float64
        native = np.float32 if is_too_wide else values.dtype.newbyteorder("=")
        values = sys.modules["torch"].from_numpy(np.require(values, native, ["C", "A", "W"]))
    return values if values.device == other.device else values.to(other.device)


def first_tensor(*values: object) -> Array:
    """Return the first value that is a tensor, or None. A call's result goes on its device."""
    for value in values:
        if is_tensor(value):
            return _without_format(value)
    return None
