"""Starting kernels, and how much each program takes on."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from triton import next_power_of_2

from obbtool.backends.portable.shapes import OUTLINE, POLYGON, ROTATED, corners_of
from obbtool.core.arrays import Array, is_tensor

_OPTIONS = {"enable_fp_fusion": False, "maxnreg": 255}
"""Double-double arithmetic forbids fused multiply-adds. Without `maxnreg`, the assembler may
spill values to memory to save registers."""
_compiled: dict[tuple[Any, ...], Any] = {}
"""Triton's compiled kernels, by all that can make one differ from another."""


class Blocks(NamedTuple):
    """The sizes of one Triton program."""

    items: int
    """Boxes or pairs, in a kernel that gives each a lane."""
    lanes: int
    """The boxes that a matrix's program holds."""
    steps: int
    """The boxes that a program walks past at once."""
    ahead: int
    """The steps for which a matrix's program tests the bounds at once: at most 32."""
    longest_strip: int
    bins: int
    tiles: int
    programs: int
    """As many as keep the device busy."""


class Launcher:
    """Runs compiled kernels on the GPU with this index."""

    blocks = Blocks(
        items=128, lanes=64, steps=1, ahead=32, longest_strip=128, bins=4, tiles=1, programs=8192
    )

    def __init__(self, index: int = -1) -> None:
        self.index = index

    def __call__(self, kernel: Any, programs: int, *arguments: Any, **options: Any) -> None:
        """Triton's own search for the compiled kernel takes longer than the launch itself."""
        if not programs:
            return
        split = kernel.constexprs[0]
        key = kernel.fn, self.index, _types(arguments[:split]), arguments[split:], *options.items()
        with torch.cuda.device(self.index):
            if (compiled := _compiled.get(key)) is None:
                _compiled[key] = kernel[(programs,)](*arguments, **_OPTIONS | options)
            else:
                compiled[programs, 1, 1](*arguments)

    def fit(self, block: int, count: int) -> int:
        """The block size for this many items. It is constant, or each would be compiled anew."""
        return block


class Interpreter(Launcher):
    """Runs kernels in Triton's interpreter, where a step costs about the same for any block."""

    blocks = Blocks(
        items=8192,
        lanes=256,
        steps=256,
        ahead=1,
        longest_strip=1024,
        bins=256,
        tiles=128,
        programs=1,
    )

    def __call__(self, kernel: Any, programs: int, *arguments: Any, **options: Any) -> None:
        if programs:
            # The interpreter computes with NumPy, which would warn of what lanes then discard.
            with np.errstate(all="ignore"):
                kernel[(programs,)](*_unaliased(arguments))

    def fit(self, block: int, count: int) -> int:
        return min(block, next_power_of_2(max(count, 1)))


def cdiv(count: int, block: int) -> int:
    """As `triton.cdiv`, which takes microseconds."""
    return -(-count // block)


def empty_fields(boxes: Array, form: int) -> Array:
    """Room for the boxes' `Shapes.fields`."""
    width = boxes.shape[-1]
    outline = {ROTATED: 4, POLYGON: 2 * corners_of(width)}.get(form, 0)
    return boxes.new_empty((OUTLINE + outline, boxes.numel() // width))


def _types(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The dtype of each tensor, in tuples too. An integer's type is fixed by its annotation."""
    return tuple(
        [
            _types(argument) if isinstance(argument, tuple) else getattr(argument, "dtype", None)
            for argument in arguments
        ]
    )


def _unaliased(arguments: tuple[Any, ...]) -> Iterator[Any]:
    """The interpreter takes two storages that begin together for one, even if their sizes differ.

    Only inputs can be so, such as a NumPy array and its first rows.
    """
    sizes: dict[int, int] = {}
    for argument in arguments:
        storage = argument.untyped_storage() if is_tensor(argument) else None
        is_alias = storage and sizes.setdefault(storage.data_ptr(), len(storage)) != len(storage)
        yield argument.clone() if is_alias else argument
