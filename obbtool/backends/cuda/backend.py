"""Dense overlaps and NMS as kernels of their own, and the portable search for sparse pairs."""

import math

import numpy as np
from triton import cdiv

from obbtool.arrays import Array, Floats, is_tensor, to_device_of, type_name
from obbtool.backends import FusedBackend, Groups, Slopes
from obbtool.backends.cuda import suppression
from obbtool.backends.cuda.kernels import matrix, pairs
from obbtool.backends.cuda.kernels.aligned import aligned
from obbtool.backends.cuda.kernels.checking import faults
from obbtool.backends.cuda.launch import Blocks, Launcher, question
from obbtool.backends.portable import PortableBackend
from obbtool.backends.portable.bins import BIN, Tier
from obbtool.backends.portable.device import Device
from obbtool.backends.portable.shapes import NEAR_ZERO, POLYGON, UPRIGHT, Shapes, form_of

_BAND = 1 << 26
"""How many matrix elements the device holds at once, when the result goes to the host."""
_FEW_REGISTERS = 96
"""Enough for a float32 matrix of rectangles. The fewer it takes, the more programs run at once."""
_NARROW, _SHORTEST_STRIP, _WARP = 32, 8, 32


class CudaBackend(PortableBackend, FusedBackend):
    def __init__(self, device: Device, description: str, threads: int, blocks: Blocks) -> None:
        super().__init__(device, description, threads)
        self.launch = Launcher(device, blocks)

    def overlaps(self, a: Array, b: Array, mode: str, aligned: bool) -> Array:
        if aligned:
            return self.slopes(a, b, mode, (False, False)).values
        if is_tensor(a):
            return to_device_of(self._matrices(self.place(a), self.place(b), mode), a)
        result, columns = np.empty((*a.shape[:-1], b.shape[-2]), a.dtype), self.place(b)
        for start in range(0, a.shape[-2], step := _BAND // (math.prod(b.shape[:-1]) + 1) + 1):
            band = self._matrices(self.place(a[..., start : start + step, :]), columns, mode)
            result[..., start : start + step, :] = to_device_of(band, a)
        return result

    def slopes(self, a: Array, b: Array, mode: str, wanted: tuple[bool, bool]) -> Slopes:
        own, other, count, blocks = self.place(a), self.place(b), len(a), self.launch.blocks
        found = Slopes(
            own.new_empty(count),
            own.new_empty(count, a.shape[1] if wanted[0] else 0),
            own.new_empty(count, b.shape[1] if wanted[1] else 0),
        )
        outputs = found.values, *(slopes if slopes.shape[1] else None for slopes in found[1:])
        asked, block = question(a, b, mode), blocks.fit(blocks.items, count)
        self.launch(aligned, cdiv(count, block), own, other, count, *outputs, asked, block)
        return Slopes(*(to_device_of(part, a) for part in found))

    def faults(self, first: Array, second: Array, second_holds: str = "boxes") -> Array:
        widths = first.shape[-1], second.shape[-1] if second_holds == "boxes" else 1
        own, other, blocks = self.place(first), self.place(second), self.launch.blocks
        n, m = own.numel() // widths[0], other.numel() // widths[1]
        block = blocks.fit(8 * blocks.items, max(n, m))
        out = self.empty((cdiv(n, block) + cdiv(m, block),), "int64")
        self.launch(faults, len(out), own, n, other, m, out, *widths, second_holds, block)
        return to_device_of(out, first)

    def suppressed(self, boxes: Array, codes: Array, mode: str, cutoff: float) -> Array | None:
        found = self._decide(boxes, codes, mode, cutoff)
        return None if found is None else to_device_of(found.is_dropped, boxes)

    def suppress(self, groups: Groups, mode: str, cutoffs: Floats) -> Array:
        """A cutoff that falls or is near 0, or too large a pile, takes the portable rounds."""
        if len(cutoffs) == 1:
            codes = np.repeat(np.arange(len(groups.starts) - 1), np.diff(groups.starts))
            if found := self._decide(groups.boxes, codes, mode, float(cutoffs[0])):
                return to_device_of(found.suppressors(self.launch), groups.boxes)
        return super().suppress(groups, mode, cutoffs)

    def run_listed(self, a: Shapes, b: Shapes, i: Array, j: Array, mode: str) -> Array:
        values, blocks = a.fields.new_empty(len(i)), self.launch.blocks
        block = blocks.fit(blocks.items, len(i))
        self.launch(
            pairs.listed,
            cdiv(len(i), block),
            *(a.fields, len(a), b.fields, len(b), i, j, len(i), values),
            *(question(a.boxes, b.boxes, mode), block),
            enable_fp_fusion=a.form != UPRIGHT,
        )
        return values

    def run_meeting(self, a: Tier, b: Tier, i: Array, j: Array) -> Array:
        meet, blocks = self.empty((len(i) * BIN**2,), "bool"), self.launch.blocks
        block = blocks.fit(blocks.bins, len(i))
        arguments = *a, a.groups.shape[1], *b, b.groups.shape[1], i, j, len(i), meet
        self.launch(pairs.meeting, cdiv(len(i), block), *arguments, BIN, block)
        return meet

    def _decide(
        self, boxes: Array, codes: Array, mode: str, cutoff: float
    ) -> suppression.Decided | None:
        is_rounded = (
            type_name(boxes) == "float32" and form_of(boxes.shape[1], boxes.shape[1]) != UPRIGHT
        )
        if not len(boxes) or (is_rounded and cutoff < np.float32(NEAR_ZERO)):
            return None
        codes = None if codes is None else self.place(codes)
        return suppression.decide(self.place(boxes), codes, mode, cutoff, self.launch)

    def _matrices(self, a: Array, b: Array, mode: str) -> Array:
        (*batch, rows, _), columns, launch = a.shape, b.shape[-2], self.launch
        out, asked = self.empty((*batch, rows, columns), type_name(a)), question(a, b, mode)
        if not out.numel():
            return out
        batches, blocks = math.prod(batch), launch.blocks
        holds_a = columns < min(rows, _NARROW)
        sides, (held, walked) = ((a, b), (rows, columns)) if holds_a else ((b, a), (columns, rows))
        fields = [launch.fields(side, asked.form) for side in sides]
        n, m = batches * held, batches * walked
        block = blocks.fit(blocks.items, max(n, m))
        launch(
            matrix.prepare,
            cdiv(n, block) + cdiv(m, block),
            *(sides[0], n, fields[0], sides[1], m, fields[1]),
            *(question(*sides, mode), len(fields[1]), block),
        )

        lanes = blocks.fit(blocks.lanes * 4 // out.itemsize, held)  # float64 takes two registers.
        steps = blocks.fit(blocks.steps, walked)
        across = batches * cdiv(held, lanes)
        length = min(max(across * walked // blocks.programs, _SHORTEST_STRIP), blocks.longest_strip)
        doubts = self.empty((across * cdiv(walked, length),), "bool")
        layout = held, walked, length, asked, holds_a, lanes, steps
        launch(
            matrix.matrix,
            len(doubts),
            *(*fields, out, doubts, batches, len(fields[1]), *layout),
            num_warps=1,
            maxnreg=_FEW_REGISTERS if asked.form != POLYGON and out.itemsize == 4 else 255,
            # Upright boxes equal Paddle's bit for bit, which a fused multiply-add would spoil.
            enable_fp_fusion=asked.form != UPRIGHT,
        )
        arguments = *sides, out, doubts, *layout
        launch(matrix.settle, len(doubts), *arguments, num_warps=max(lanes // _WARP, 1))
        return out
