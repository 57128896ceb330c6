"""The default backend: SIMD across pairs and threads across rows and groups, in C++."""

from functools import lru_cache

import numpy as np

from obbtool.arrays import Array, Floats, Indices, to_numpy
from obbtool.backends import NO_LIMIT, Backend, Groups, Pairs, Slopes
from obbtool.errors import ObbError, counted

try:
    import obbtool.backends.cpu._core as _core
except ModuleNotFoundError as error:
    raise ObbError(
        "obbtool was imported from a source folder, which lacks its compiled core. Run from "
        "another folder, or install with `pip install -e .`."
    ) from error

__all__ = ["_core", "create", "instruction_sets"]

instruction_sets = _core.instruction_sets
MAX_THREADS = 1024


@lru_cache(maxsize=8)
def create(threads: int, instruction_set: str | None = None) -> Backend:
    """A backend on the best instruction set that this processor has, unless one is named."""
    return CpuBackend(instruction_set or instruction_sets()[-1], min(threads, MAX_THREADS))


class CpuBackend:
    uses_tensors = False

    def __init__(self, instruction_set: str, threads: int) -> None:
        self._engine = _core.Engine(instruction_set, threads)
        self.threads = threads
        self.description = f"{instruction_set}, {counted(threads, 'thread')}"

    def place(self, array: Array) -> Array:
        return to_numpy(array)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        return np.empty(shape, dtype)

    def overlaps(self, a: Floats, b: Floats, mode: str, aligned: bool) -> Floats:
        # The kernels skip disjoint boxes, so those parts of the zeroed memory are never touched.
        out = np.zeros(len(a) if aligned else (len(a), len(b)), a.dtype)
        fill = self._engine.aligned if aligned else self._engine.matrix
        fill(_packed(a), _packed(b), _core.Mode[mode], out)
        return out

    def slopes(self, a: Floats, b: Floats, mode: str, wanted: tuple[bool, bool]) -> Slopes:
        a, b = _packed(a), _packed(b)
        values = self.overlaps(a, b, mode, aligned=True)
        by_a, by_b = (
            np.zeros((len(side), side.shape[1] if is_wanted else 0), side.dtype)
            for side, is_wanted in zip((a, b), wanted, strict=True)
        )
        self._engine.slopes(a, b, values, _core.Mode[mode], by_a, by_b)
        return Slopes(values, by_a, by_b)

    def pairs(self, a: Groups, b: Groups, mode: str, cutoff: float, limit: int = NO_LIMIT) -> Pairs:
        sides = _packed(a.boxes), a.starts, _packed(b.boxes), b.starts
        return Pairs(*self._engine.pairs(*sides, _core.Mode[mode], cutoff, limit))

    def suppress(self, groups: Groups, mode: str, cutoffs: Floats) -> Indices:
        out = np.empty(len(groups.boxes), np.int64)
        self._engine.suppress(_packed(groups.boxes), groups.starts, _core.Mode[mode], cutoffs, out)
        return out


def _packed(boxes: Floats) -> Floats:
    return boxes if boxes.flags.c_contiguous and boxes.flags.aligned else boxes.copy()
