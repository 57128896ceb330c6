"""The fast path of `iou` for plain tensors on a GPU, without torch's dispatcher.

The Python code of the general path takes longer than the kernel, unless the matrix is large.
"""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from obbtool.backends import Choice, FusedBackend, backend_for, cpu
from obbtool.core.boxes import WIDTHS_2D
from obbtool.core.errors import ALWAYS_FITS
from obbtool.ops.tensors.registration import needs_the_dispatcher


def try_iou_matrix(a: Any, b: Any, mode: str, check: bool, choice: Choice) -> Tensor | None:
    """The result of `obbtool.iou`. For any unusual or invalid input it is None."""
    if not (_is_plain(a) and _is_plain(b) and mode in cpu.MODES):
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
