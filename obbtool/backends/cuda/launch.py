"""Starting kernels, and how much each program takes on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from triton import next_power_of_2

from obbtool.arrays import Array, is_tensor, type_name
from obbtool.backends.cuda.kernels.common import Question
from obbtool.backends.portable.device import Device
from obbtool.backends.portable.shapes import OUTLINE, POLYGON, ROTATED, corners_of

_OPTIONS = {"enable_fp_fusion": False, "maxnreg": 255}
"""Double-double arithmetic forbids fused multiply-adds. Without leave to use every register, the
assembler may spill a little to save some."""


class Blocks(NamedTuple):
    """The sizes of one Triton program."""

    items: int
    """Boxes or pairs, in a kernel that gives each a lane."""
    lanes: int
    """The boxes that a matrix's program holds."""
    steps: int
    """The boxes that a program walks past at once."""
    longest_strip: int
    bins: int
    tiles: int
    programs: int
    """As many as keep the device busy."""
    shrink: bool
    """Whether a small input gets a small block. On a GPU, each size would be compiled anew."""

    def fit(self, most: int, count: int) -> int:
        return min(most, next_power_of_2(max(count, 1))) if self.shrink else most


GPU = Blocks(
    items=128, lanes=64, steps=1, longest_strip=128, bins=4, tiles=1, programs=8192, shrink=False
)
"""Chosen by the compiler's counts of instructions and registers for sm_90, not by timing."""
INTERPRETER = Blocks(
    items=1 << 13,
    lanes=256,
    steps=256,
    longest_strip=1024,
    bins=256,
    tiles=128,
    programs=1,
    shrink=True,
)
"""The interpreter's cost is per step of each program, and hardly depends on the block size."""


@dataclass
class Launcher:
    device: Device
    blocks: Blocks

    def __call__(self, kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
        handle, constants = self.device.handle, _OPTIONS | constants
        if programs and handle.type == "cuda":
            with torch.cuda.device(handle):
                kernel[(programs,)](*arguments, **constants)
        elif programs:
            # The interpreter computes with NumPy, which would warn of what lanes then discard.
            with np.errstate(all="ignore"):
                kernel[(programs,)](*_unaliased(arguments), **constants)

    def fields(self, boxes: Array, form: int) -> Array:
        """Room for the boxes' `Shapes.fields`."""
        count, width = boxes.numel() // boxes.shape[-1], boxes.shape[-1]
        outline = {ROTATED: 4, POLYGON: 2 * corners_of(width)}.get(form, 0)
        return self.device.empty((OUTLINE + outline, count), type_name(boxes))


def question(a: Array, b: Array, mode: str) -> Question:
    return Question(a.shape[-1], b.shape[-1], mode, type_name(a))


def _unaliased(arguments: tuple[Any, ...]) -> Iterator[Any]:
    """The interpreter takes two storages that begin together for one, even if their sizes differ.

    Only inputs can be so, such as a NumPy array and its first rows.
    """
    sizes: dict[int, int] = {}
    for argument in arguments:
        storage = argument.untyped_storage() if is_tensor(argument) else None
        is_alias = storage and sizes.setdefault(storage.data_ptr(), len(storage)) != len(storage)
        yield argument.clone() if is_alias else argument
