"""The default backend: SIMD across pairs and threads across rows and groups, in C++."""

from functools import lru_cache

import numpy as np

from obbtool.backends import NO_LIMIT, Backend, Decay, Groups, Pairs, Slopes, SoftBackend
from obbtool.core.arrays import Array, Floats, Indices, to_numpy
from obbtool.core.errors import ObbError, plural

try:
    import obbtool.backends.cpu._core as _core
except ModuleNotFoundError as error:
    raise ObbError(
        "obbtool was imported from a source folder, which lacks its compiled core. Run from "
        "another folder, or install with `pip install -e .`."
    ) from error

__all__ = ["MAX_THREADS", "MODES", "CpuBackend", "_core", "create", "instruction_sets", "packed"]

instruction_sets = _core.instruction_sets
MAX_THREADS = 1024
MODES = dict(_core.Mode.__members__)
_REUSED_BYTES = 32 << 20
"""The C library serves up to this much from memory that it would have to clear first."""


@lru_cache(maxsize=8)
def create(threads: int, instruction_set: str | None = None) -> Backend:
    """A backend on the best instruction set that this processor has, unless one is named."""
    return CpuBackend(instruction_set or instruction_sets()[-1], min(threads, MAX_THREADS))


class CpuBackend(SoftBackend):
    uses_tensors = False

    def __init__(self, instruction_set: str, threads: int) -> None:
        self.engine = _core.Engine(instruction_set, threads)
        self.threads = threads
        self.description = f"{instruction_set}, {plural(threads, 'thread')}"

    def place(self, array: Array) -> Array:
        return to_numpy(array)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        return np.empty(shape, dtype)

    def overlaps(self, a: Floats, b: Floats, mode: str, aligned: bool) -> Floats:
        a, b = packed(a), packed(b)
        if aligned:
            self.engine.aligned(a, b, MODES[mode], out := np.empty(len(a), a.dtype))
            return out
        # Fresh pages come zeroed, and those where no boxes meet are then never touched.
        is_fresh = len(a) * len(b) * a.itemsize > _REUSED_BYTES
        out = (np.zeros if is_fresh else np.empty)((len(a), len(b)), a.dtype)
        self.engine.matrix(a, b, MODES[mode], is_fresh, out)
        return out

    def slopes(self, a: Floats, b: Floats, mode: str, wanted: tuple[bool, bool]) -> Slopes:
        a, b = packed(a), packed(b)
        values = self.overlaps(a, b, mode, aligned=True)
        by_a, by_b = (
            np.zeros((len(side), side.shape[1] if is_wanted else 0), side.dtype)
            for side, is_wanted in zip((a, b), wanted, strict=True)
        )
        self.engine.slopes(a, b, values, MODES[mode], by_a, by_b)
        return Slopes(values, by_a, by_b)

    def pairs(self, a: Groups, b: Groups, mode: str, cutoff: float, limit: int = NO_LIMIT) -> Pairs:
        sides = packed(a.boxes), a.starts, packed(b.boxes), b.starts
        return Pairs(*self.engine.pairs(*sides, MODES[mode], cutoff, limit))

    def suppress(self, groups: Groups, mode: str, cutoffs: Floats) -> Indices:
        out = np.empty(len(groups.boxes), np.int64)
        self.engine.suppress(packed(groups.boxes), groups.starts, MODES[mode], cutoffs, out)
        return out

    def suppress_softly(
        self, groups: Groups, scores: Floats, mode: str, decay: Decay
    ) -> tuple[Floats, Indices]:
        decayed, out = np.empty(len(scores)), np.empty(len(scores), np.int64)
        given = np.ascontiguousarray(scores, np.float64)
        self.engine.suppress_softly(
            packed(groups.boxes), groups.starts, MODES[mode], *decay, given, decayed, out
        )
        return decayed, out


def packed(boxes: Floats) -> Floats:
    flags = boxes.flags
    return boxes if flags.c_contiguous and flags.aligned else boxes.copy()
