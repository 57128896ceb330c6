"""The fast paths for plain tensors, without torch's dispatcher.

The Python code of the general path takes longer than the work itself, unless there are many boxes.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from obbtool.backends import Choice, FusedBackend, backend_for
from obbtool.core.boxes import WIDTHS_2D
from obbtool.core.errors import ALWAYS_FITS, ObbError
from obbtool.ops.checking import ALIGNED
from obbtool.ops.fast_path import AREA_MODES, cpu_backend
from obbtool.ops.host_arrays import are_on_host
from obbtool.ops.tensors.overlap import differentiable_area_ratios
from obbtool.ops.tensors.registration import is_intercepted, needs_the_dispatcher, untraced


def try_as_arrays(function: Callable[..., Any], inputs: tuple[Any, ...], choice: Choice) -> Any:
    """Call a function with NumPy's views of plain CPU tensors, and return its result as tensors.

    An input may also be None. Several results give a list. Returns None if the general path is
    needed.
    """
    return None if is_intercepted(inputs) else _call_with_arrays(function, inputs, choice)


@untraced
def _call_with_arrays(function: Callable[..., Any], inputs: tuple[Any, ...], choice: Choice) -> Any:
    arrays = []
    for value in inputs:
        if value is not None:
            if type(value) is not Tensor or not value.is_cpu:
                return None
            if value.requires_grad and torch.is_grad_enabled():
                return None
            try:
                value = value.numpy()
            except (RuntimeError, TypeError):  # It is sparse or lazy, or NumPy lacks its dtype.
                return None
        arrays.append(value)
    if cpu_backend(choice, is_small=True) is None:
        return None
    try:
        result = function(*arrays)
    except ObbError:  # The general path words the error in torch's terms.
        return None
    if type(result) is np.ndarray:
        return torch.from_numpy(result)
    return [torch.from_numpy(part) for part in result]


def try_aligned_iou(a: Any, b: Any, mode: str, check: bool, choice: Choice) -> Tensor | None:
    """Aligned overlaps of CPU tensors, with gradients. It is None for unusual or invalid input."""
    if not (_is_plain(a) and _is_plain(b) and mode in AREA_MODES and are_on_host(a, b)):
        return None
    if a.dtype is not b.dtype or a.ndim != 2 or a.shape[:-1] != b.shape[:-1]:
        return None
    if cpu_backend(choice, is_small=True) is None:
        return None
    # A bad box gives NaN. The general path then names it.
    values: Tensor = differentiable_area_ratios(a, b, mode, ALIGNED, choice)
    return None if check and np.isnan(values.detach().numpy()).any() else values


def try_iou_matrix(a: Any, b: Any, mode: str, check: bool, choice: Choice) -> Tensor | None:
    """The result of `obbtool.iou` on a GPU. For any unusual or invalid input it is None."""
    if not (_is_plain(a) and _is_plain(b) and mode in AREA_MODES):
        return None
    are_alike = a.dtype is b.dtype and a.device == b.device and a.shape[:-2] == b.shape[:-2]
    if not are_alike or (choice is None and not a.is_cuda) or needs_the_dispatcher(a, b):
        return None
    if not a.is_cuda and a.shape[:-1].numel() * b.shape[-2] * a.itemsize > ALWAYS_FITS:
        return None  # The general path checks that the host has room for it.
    backend, values = backend_for(choice, a), None
    if isinstance(backend, FusedBackend):
        with suppress(torch.OutOfMemoryError):
            values = backend.matrix(a, b, mode, check)
    return values


def _is_plain(boxes: Any) -> bool:
    if type(boxes) is not Tensor or boxes.ndim < 2:
        return False
    return boxes.dtype in (torch.float32, torch.float64) and boxes.shape[-1] in WIDTHS_2D
