"""The default backend, in C++. It uses SIMD across pairs, and threads across rows and groups."""

from functools import lru_cache

import numpy as np

from obbtool.backends import (
    NO_LIMIT,
    Backend,
    Decay,
    Gradients,
    Groups,
    NativeBackend,
    Pairs,
    default_threads,
)
from obbtool.core.arrays import Array, Floats, Indices, to_numpy
from obbtool.core.errors import ObbError, plural

try:
    import obbtool.backends.cpu._core as _core
except ModuleNotFoundError as error:
    raise ObbError(
        "obbtool was imported from a source folder, which lacks its compiled core. Run from "
        "another folder, or install with `pip install -e .`."
    ) from error

__all__ = [
    "MAX_THREADS",
    "MODES",
    "CpuBackend",
    "_core",
    "as_contiguous",
    "create",
    "instruction_sets",
    "usable_threads",
]

instruction_sets = _core.instruction_sets
MAX_THREADS = 1024
MODES = dict(_core.Mode.__members__)
_REUSED_BYTES = 32 << 20
"""Up to this size, the C library may reuse freed memory, which it would have to zero first."""


@lru_cache(maxsize=8)
def create(threads: int, instruction_set: str | None = None) -> Backend:
    """A backend on the best instruction set that this processor has, unless one is named."""
    return CpuBackend(instruction_set or instruction_sets()[-1], min(threads, MAX_THREADS))


def usable_threads() -> int:
    """The number of threads for compiled loops that run without a backend."""
    return min(default_threads(), MAX_THREADS)


class CpuBackend(NativeBackend):
    uses_tensors = False

    def __init__(self, instruction_set: str, threads: int) -> None:
        self.engine = _core.Engine(instruction_set, threads)
        self.threads = threads
        self.description = f"{instruction_set}, {plural(threads, 'thread')}"

    def place(self, array: Array) -> Array:
        return to_numpy(array)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        return np.empty(shape, dtype)

    def overlaps(
        self, a: Floats, b: Floats, mode: str, aligned: bool, limit: float | None = None
    ) -> Array:
        """With a `limit` on their numbers, invalid boxes and doubtful quads give None."""
        a, b, rows = as_contiguous(a), as_contiguous(b), len(a)
        if aligned:
            out = np.empty(rows, a.dtype)
            return out if self.engine.aligned(a, b, MODES[mode], out, limit) else None
        # Fresh pages are already zeroed, so those where no boxes intersect are never written.
        is_fresh = rows * len(b) * a.itemsize > _REUSED_BYTES
        out = (np.zeros if is_fresh else np.empty)((rows, len(b)), a.dtype)
        return out if self.engine.matrix(a, b, MODES[mode], is_fresh, out, limit) else None

    def gradients(self, a: Floats, b: Floats, mode: str, needed: tuple[bool, bool]) -> Gradients:
        a, b = as_contiguous(a), as_contiguous(b)
        values = self.overlaps(a, b, mode, aligned=True)
        grad_a, grad_b = (
            np.zeros((len(side), side.shape[1] if is_needed else 0), side.dtype)
            for side, is_needed in zip((a, b), needed, strict=True)
        )
        self.engine.gradients(a, b, values, MODES[mode], grad_a, grad_b)
        return Gradients(values, grad_a, grad_b)

    def pairs(self, a: Groups, b: Groups, mode: str, cutoff: float, limit: int = NO_LIMIT) -> Pairs:
        sides = as_contiguous(a.boxes), a.starts, as_contiguous(b.boxes), b.starts
        return Pairs(*self.engine.pairs(*sides, MODES[mode], cutoff, limit))

    def suppress(
        self, groups: Groups, mode: str, cutoffs: Floats, is_fast: bool = False
    ) -> Indices:
        boxes, out = as_contiguous(groups.boxes), np.empty(len(groups.boxes), np.int64)
        self.engine.suppress(boxes, groups.starts, MODES[mode], cutoffs, is_fast, out)
        return out

    def nms(self, groups: Groups, mode: str, cutoff: float, is_fast: bool) -> Indices:
        return self.suppress(groups, mode, np.array([cutoff], groups.boxes.dtype), is_fast)

    def soft_nms(
        self, groups: Groups, scores: Floats, mode: str, decay: Decay
    ) -> tuple[Floats, Indices]:
        decayed, out = np.empty(len(scores)), np.empty(len(scores), np.int64)
        scores64 = np.ascontiguousarray(scores, np.float64)
        self.engine.soft_nms(
            as_contiguous(groups.boxes), groups.starts, MODES[mode], *decay, scores64, decayed, out
        )
        return decayed, out


def as_contiguous(boxes: Floats) -> Floats:
    flags = boxes.flags
    return boxes if flags.c_contiguous and flags.aligned else boxes.copy()
