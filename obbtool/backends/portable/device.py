"""The device that the portable backend computes on, and its limits."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from obbtool.core.arrays import Array, cast, dtype_name, is_tensor, to_device_of, to_numpy
from obbtool.core.errors import ObbError

MLU_ELEMENTS = 2**31
"""Cambricon's operators refuse a tensor of this many elements."""


@dataclass(frozen=True)
class Device:
    xp: Any
    """The array API, over NumPy or over torch."""
    handle: Any = None
    """The torch device, or None for NumPy."""
    has_float64: bool = True
    is_mlu: bool = False
    batch: int = 1 << 14
    """How many pairs to process at once: few enough for a CPU's cache, or enough to fill a GPU."""

    def place(self, array: Array) -> Array:
        """Move an array to this device: contiguous, and as float32 if there is no float64."""
        self._check(array.shape)
        if not self.has_float64 and dtype_name(array) == "float64":
            with np.errstate(over="ignore"):
                array = cast(array, "float32")
        if self.handle is None:
            return np.ascontiguousarray(to_numpy(array))
        if not (is_tensor(array) and array.device == self.handle):
            array = to_device_of(array, self.xp.empty(0, device=self.handle))
        return array.contiguous()

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        self._check(shape)
        try:
            return self.xp.empty(shape, dtype=getattr(self.xp, dtype), device=self.handle)
        except RuntimeError as error:
            # Only these devices report a failed allocation as a plain RuntimeError.
            if self.handle.type in ("cpu", "mps") and type(error) is RuntimeError:
                raise MemoryError from error
            raise

    def full(self, shape: tuple[int, ...], value: float, dtype: str) -> Array:
        array = self.empty(shape, dtype)
        array[...] = value
        return array

    def arange(self, *bounds: int) -> Array:
        return self.xp.arange(*bounds, dtype=self.xp.int64, device=self.handle)

    def _check(self, shape: tuple[int, ...]) -> None:
        if self.is_mlu and math.prod(shape) >= MLU_ELEMENTS:
            raise ObbError(
                f"an array of shape {list(shape)} is beyond the MLU's limit of 2^31 elements in a "
                "tensor. Split the input, or use another backend."
            )
