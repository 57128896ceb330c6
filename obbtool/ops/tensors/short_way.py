"""`iou` of plain tensors on a GPU, without torch's dispatcher or a separate check.

The general way's Python takes longer than all but a large matrix. This returns None for whatever is
unusual or wrong, and the general way then deals with it.
"""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from obbtool.arrays import needs_gradient
from obbtool.backends import Choice, FusedBackend, backend_for, cpu
from obbtool.boxes.kinds import FLAT_WIDTHS


def matrix(a: Any, b: Any, mode: str, check: bool, choice: Choice) -> Tensor | None:
    if not (_is_plain(a) and _is_plain(b) and type(mode) is str and mode in cpu.MODES):
        return None
    are_alike = a.dtype is b.dtype and a.device == b.device and a.shape[:-2] == b.shape[:-2]
    may_be_fused = a.is_cuda or (a.is_cpu and choice is not None)
    if not (are_alike and may_be_fused) or _needs_the_dispatcher(a, b):
        return None
    backend, values = backend_for(choice, a), None
    if isinstance(backend, FusedBackend):
        with suppress(torch.OutOfMemoryError):
            values = backend.matrix(a, b, mode, check)
    return values


def _is_plain(boxes: Any) -> bool:
    if type(boxes) is not Tensor or boxes.ndim < 2 or boxes.is_nested:
        return False
    return boxes.dtype in (torch.float32, torch.float64) and boxes.shape[-1] in FLAT_WIDTHS


def _needs_the_dispatcher(a: Tensor, b: Tensor) -> bool:
    """Whether autograd, a tracer, a transform or a mode has to see this call as an operator."""
    return (
        needs_gradient(a, b)
        or forward_ad._current_level >= 0
        or torch.jit.is_tracing()  # type: ignore[attr-defined]
        or torch.overrides.has_torch_function((a, b))
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
    )
