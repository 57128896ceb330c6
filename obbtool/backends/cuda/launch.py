"""The portable backend's algorithms, with Triton kernels for the inner loops."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from triton import cdiv, next_power_of_2

from obbtool.arrays import Array, type_name
from obbtool.backends import Pairs
from obbtool.backends.cuda import kernels
from obbtool.backends.host import UNDECIDED, Greedy
from obbtool.backends.portable import PortableBackend, Side
from obbtool.backends.portable.bins import BIN, Tier
from obbtool.backends.portable.device import Device
from obbtool.backends.portable.geometry import bounds_intersect
from obbtool.backends.portable.shapes import AREA, DOUBTFUL, UPRIGHT, Shapes, rounding_factor


class Blocks(NamedTuple):
    """The block sizes of one Triton program: for a matrix tile, listed pairs, and pairs of bins."""

    rows: int
    columns: int
    pairs: int
    bins: int
    shrink: bool
    """Whether a small input gets a small block. On a GPU, each size would be compiled anew."""

    def fit(self, most: int, count: int) -> int:
        return min(most, next_power_of_2(max(count, 1))) if self.shrink else most


GPU = Blocks(rows=4, columns=256, pairs=256, bins=8, shrink=False)
"""Chosen by the compiler's counts of instructions and registers for sm_90, not by timing."""
INTERPRETER = Blocks(rows=256, columns=256, pairs=1 << 16, bins=256, shrink=True)
"""The interpreter's cost is per step of each program, and hardly depends on the block size."""

WORTH_BINNING = 1 << 25
"""A matrix with fewer elements is computed densely in less time than binning takes to launch."""
_SCATTERED, _SAMPLE = 0.03, 256
_TURNS_AT_ONCE, _MAX_TURNS = 4, 32


class CudaBackend(PortableBackend):
    def __init__(self, device: Device, description: str, threads: int, blocks: Blocks) -> None:
        super().__init__(device, description, threads)
        self._blocks = blocks

    def run_listed(self, a: Shapes, b: Shapes, i: Array, j: Array, mode: str) -> Array:
        values, block = a.fields.new_empty(len(i)), self._blocks.fit(self._blocks.pairs, len(i))
        arguments = a.fields, len(a), b.fields, len(b), i, j, len(i), values
        self._launch(
            kernels.listed, cdiv(len(i), block), *arguments, **question(a, b, mode), BLOCK=block
        )
        return values

    def run_meeting(self, a: Tier, b: Tier, i: Array, j: Array) -> Array:
        meet, block = (
            i.new_empty(len(i) * BIN**2, dtype=torch.bool),
            self._blocks.fit(self._blocks.bins, len(i)),
        )
        arguments = *a, a.groups.shape[1], *b, b.groups.shape[1], i, j, len(i), meet
        self._launch(kernels.meeting, cdiv(len(i), block), *arguments, BIN=BIN, BLOCK=block)
        return meet

    def run_matrix(self, a: Shapes, b: Shapes, mode: str) -> Array:
        if len(a) * len(b) >= WORTH_BINNING and _are_scattered(a, b):
            return super().run_matrix(a, b, mode)
        matrix, any_doubtful = (
            self.empty((len(a), len(b)), type_name(a.fields)),
            self.device.full((1,), 0, "int32"),
        )
        rows = self._blocks.rows * 4 // matrix.element_size()  # float64 needs twice the registers.
        tile = {
            "ROWS": self._blocks.fit(rows, len(a)),
            "COLUMNS": self._blocks.fit(self._blocks.columns, len(b)),
        }
        programs = cdiv(len(a), tile["ROWS"]) * cdiv(len(b), tile["COLUMNS"])
        arguments = a.fields, len(a), b.fields, len(b), matrix, any_doubtful
        self._launch(kernels.matrix, programs, *arguments, **question(a, b, mode), **tile)
        if any_doubtful.item():
            for start in range(0, len(a), step := max(4 * self.device.batch // len(b), 1)):
                i, j = torch.nonzero(matrix[start : start + step] == DOUBTFUL, as_tuple=True)
                matrix[i + start, j] = self.place(self.ask_host(a, b, i + start, j, mode))
        return matrix

    def run_greedy(self, leaders: Side, rivals: Pairs, greedy: Greedy) -> Array:
        """Greedy NMS on all rows in parallel. Each turn resolves one link of every overlap chain.

        A decreasing cutoff, or a long chain, is inherently sequential and is left to the host.
        """
        if len(greedy.cutoffs) > 1:
            return super().run_greedy(leaders, rivals, greedy)
        earlier: Array = rivals.a
        later: Array = rivals.b
        count, pairs = len(leaders.shapes), len(earlier)
        block = self._blocks.fit(self._blocks.pairs, max(count, pairs))
        states = self.device.full((count,), kernels.WAITING.value, "int32")
        states[leaders.rows], held_in = kernels.OPEN.value, torch.zeros_like(states)
        for turn in range(1, _MAX_TURNS + 1):
            shared = states, held_in, turn
            self._launch(
                kernels.press, cdiv(pairs, block), earlier, later, pairs, *shared, BLOCK=block
            )
            self._launch(kernels.release, cdiv(count, block), count, *shared, BLOCK=block)
            if turn % _TURNS_AT_ONCE == 0 and not (states == kernels.OPEN.value).any():
                break
        else:
            return super().run_greedy(leaders, rivals, greedy)

        is_kept = states == kernels.KEPT.value
        suppressors = torch.where(is_kept, self.device.arange(count), count)
        suppressors.scatter_reduce_(0, later, torch.where(is_kept[earlier], earlier, count), "amin")
        return torch.where(suppressors < count, suppressors, UNDECIDED)

    def _launch(self, kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
        handle, constants = self.device.handle, {"enable_fp_fusion": True} | constants
        if programs:
            with torch.cuda.device(handle) if handle.type == "cuda" else nullcontext():
                kernel[(programs,)](*arguments, **constants)


def question(a: Shapes, b: Shapes, mode: str) -> dict[str, Any]:
    """The compile-time constants of an overlap kernel."""
    return {
        "FORM": a.form,
        "MODE": mode,
        "A_CORNERS": a.corners,
        "B_CORNERS": b.corners,
        "ROUNDING": float(rounding_factor(a, b)),
        "TOLERANCE": a.precision.tolerance,
        "TINY": a.precision.roundoff**2,
        # Upright boxes equal Paddle's bit for bit, which a fused multiply-add would spoil.
        "enable_fp_fusion": a.form != UPRIGHT,
    }


def _are_scattered(a: Shapes, b: Shapes) -> bool:
    own, other = (s.fields[:AREA, :: len(s) // _SAMPLE + 1] for s in (a, b))
    return bool(bounds_intersect(own[:, :, None], other[:, None]).float().mean() < _SCATTERED)
