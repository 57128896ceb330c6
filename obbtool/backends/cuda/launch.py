"""Launching kernels, and the amount of work that each Triton program gets."""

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
"""Triton's compiled kernels, keyed by everything that affects compilation."""


class Blocks(NamedTuple):
    """The sizes of one Triton program."""

    items: int
    """The number of boxes or pairs, in a kernel that gives each one a lane."""
    lanes: int
    """The number of boxes that a matrix program keeps in its lanes."""
    steps: int
    """The number of boxes that a program handles in one step of its loop."""
    ahead: int
    """The number of steps for which a matrix program tests bounds at once. At most 32."""
    longest_strip: int
    bins: int
    tiles: int
    programs: int
    """The number of programs that keeps the device busy."""


class Launcher:
    """Runs compiled kernels on the GPU with this index."""

    blocks = Blocks(
        items=128, lanes=64, steps=1, ahead=32, longest_strip=128, bins=4, tiles=1, programs=8192
    )

    def __init__(self, index: int = -1) -> None:
        self.index = index

    def __call__(self, kernel: Any, programs: int, *arguments: Any, **options: Any) -> None:
        """Launch a kernel from our cache, because Triton's lookup takes longer than a launch."""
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
        """The block size for `count` items. It is constant, as each size would be compiled anew."""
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
            # The interpreter uses NumPy, which would warn about values that the lanes then discard.
            with np.errstate(all="ignore"):
                kernel[(programs,)](*_copy_aliases(arguments))

    def fit(self, block: int, count: int) -> int:
        return min(block, next_power_of_2(max(count, 1)))


def cdiv(count: int, block: int) -> int:
    """Divide and round up. `triton.cdiv` does this too, but takes microseconds."""
    return -(-count // block)


def empty_fields(boxes: Array, form: int) -> Array:
    """Allocate the `Shapes.fields` array for these boxes."""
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


def _copy_aliases(arguments: tuple[Any, ...]) -> Iterator[Any]:
    """Yield the arguments, copying any tensor whose storage aliases one of another size.

    The interpreter treats two storages that start at the same address as one, even if their sizes
    differ. This only happens to inputs, such as a NumPy array and its first rows.
    """
    sizes: dict[int, int] = {}
    for argument in arguments:
        storage = argument.untyped_storage() if is_tensor(argument) else None
        is_alias = storage and sizes.setdefault(storage.data_ptr(), len(storage)) != len(storage)
        yield argument.clone() if is_alias else argument
