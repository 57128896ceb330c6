"""Dense overlaps and NMS as kernels of their own, and the portable search for sparse pairs."""

import math

import numpy as np
import torch

from obbtool.backends import FusedBackend, Groups, Slopes
from obbtool.backends.cuda import matrix, suppression
from obbtool.backends.cuda.kernels import pairs
from obbtool.backends.cuda.kernels.aligned import aligned
from obbtool.backends.cuda.kernels.checking import faults
from obbtool.backends.cuda.kernels.common import kind_of, question
from obbtool.backends.cuda.launch import Interpreter, Launcher, cdiv
from obbtool.backends.portable import PortableBackend
from obbtool.backends.portable.bins import BIN, Tier
from obbtool.backends.portable.device import Device
from obbtool.backends.portable.shapes import NEAR_ZERO, UPRIGHT, Shapes, form_of
from obbtool.core.arrays import Array, Floats, dtype_name, is_tensor, to_device_of, to_numpy

_BAND = 1 << 26
"""How many matrix elements the device holds at once, when the result goes to the host."""


class CudaBackend(PortableBackend, FusedBackend):
    min_nms_boxes = 3000
    """`make gpu-bench` measures where the kernels overtake the host, copies included."""

    def __init__(self, device: Device, description: str, threads: int, launch: Launcher) -> None:
        super().__init__(device, description, threads)
        self.launch = launch
        if isinstance(launch, Interpreter):  # It is there to try the kernels.
            self.min_nms_boxes = 0

    def overlaps(self, a: Array, b: Array, mode: str, aligned: bool) -> Array:
        if aligned:
            return self.slopes(a, b, mode, (False, False)).values
        if is_tensor(a):
            return self.matrix(a, b, mode, check=False)
        result, columns = np.empty((*a.shape[:-1], b.shape[-2]), a.dtype), self.place(b)
        for start in range(0, a.shape[-2], step := _BAND // (math.prod(b.shape[:-1]) + 1) + 1):
            rows = self.place(a[..., start : start + step, :])
            band, _ = matrix.compute(rows, columns, mode, self.launch, waits=True)
            result[..., start : start + step, :] = to_numpy(band)
        return result

    def matrix(self, a: Array, b: Array, mode: str, check: bool) -> Array | None:
        found, is_valid = matrix.compute(self.place(a), self.place(b), mode, self.launch, check)
        return None if check and not is_valid else to_device_of(found, a)

    def slopes(self, a: Array, b: Array, mode: str, wanted: tuple[bool, bool]) -> Slopes:
        sides, widths, count = (self.place(a), self.place(b)), (a.shape[1], b.shape[1]), len(a)
        found = Slopes(
            sides[0].new_empty(count),
            sides[0].new_empty(count, widths[0] if wanted[0] else 0),
            sides[0].new_empty(count, widths[1] if wanted[1] else 0),
        )
        outputs = found.values, *(slopes if slopes.shape[1] else None for slopes in found[1:])
        block = self.launch.fit(self.launch.blocks.items, count)
        asked = question(*widths, mode, dtype_name(a))
        self.launch(aligned, cdiv(count, block), *sides, *widths, count, *outputs, asked, block)
        return Slopes(*(to_device_of(part, a) for part in found))

    def faults(self, first: Array, second: Array, second_holds: str = "boxes") -> Array:
        widths = first.shape[-1], second.shape[-1] if second_holds == "boxes" else 1
        sides = self.place(first), self.place(second)
        n, m = sides[0].numel() // widths[0], sides[1].numel() // widths[1]
        block = self.launch.fit(8 * self.launch.blocks.items, max(n, m))
        programs = cdiv(n, block) + cdiv(m, block)
        out = sides[0].new_empty(programs, dtype=torch.bool)
        self.launch(
            faults,
            programs,
            *(sides[0], n, widths[0], sides[1], m, widths[1], out),
            *(*map(kind_of, widths), second_holds, block),
        )
        return to_device_of(out, first)

    def suppressed(self, boxes: Array, codes: Array, mode: str, cutoff: float) -> Array | None:
        found = self._decide(boxes, codes, mode, cutoff)
        return None if found is None else to_device_of(found.is_dropped, boxes)

    def suppress(self, groups: Groups, mode: str, cutoffs: Floats) -> Array:
        """What the kernels do not take goes to the host, which is faster than portable rounds."""
        if len(groups.boxes) >= self.min_nms_boxes and len(cutoffs) == 1:
            codes = np.repeat(np.arange(len(groups.starts) - 1), np.diff(groups.starts))
            if found := self._decide(groups.boxes, codes, mode, float(cutoffs[0])):
                return to_device_of(found.suppressors(self.launch), groups.boxes)
        on_host = Groups(to_numpy(groups.boxes), groups.starts)
        return to_device_of(self.host.suppress(on_host, mode, cutoffs), groups.boxes)

    def run_listed(self, a: Shapes, b: Shapes, i: Array, j: Array, mode: str) -> Array:
        values, widths = a.fields.new_empty(len(i)), (a.boxes.shape[1], b.boxes.shape[1])
        block = self.launch.fit(self.launch.blocks.items, len(i))
        self.launch(
            pairs.listed,
            cdiv(len(i), block),
            *(a.fields, len(a), widths[0], b.fields, len(b), widths[1], i, j, len(i), values),
            *(question(*widths, mode, dtype_name(values)), block),
            enable_fp_fusion=a.form != UPRIGHT,
        )
        return values

    def run_meeting(self, a: Tier, b: Tier, i: Array, j: Array) -> Array:
        meet = self.empty((len(i) * BIN**2,), "bool")
        block = self.launch.fit(self.launch.blocks.bins, len(i))
        arguments = *a, a.groups.shape[1], *b, b.groups.shape[1], i, j, len(i), meet
        self.launch(pairs.meeting, cdiv(len(i), block), *arguments, BIN, block)
        return meet

    def _decide(
        self, boxes: Array, codes: Array, mode: str, cutoff: float
    ) -> suppression.Decided | None:
        """None for a pile that is too large, and where float32 cannot tell the cutoff from 0."""
        width = boxes.shape[1]
        is_rounded = dtype_name(boxes) == "float32" and form_of(width, width) != UPRIGHT
        if not len(boxes) or (is_rounded and cutoff < np.float32(NEAR_ZERO)):
            return None
        codes = None if codes is None else self.place(codes)
        return suppression.decide(self.place(boxes), codes, mode, cutoff, self.launch)
