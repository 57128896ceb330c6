"""The `cuda` backend: kernels for dense overlaps and NMS, and the portable search for pairs."""

import math

import numpy as np
import torch

from obbtool.backends import FusedBackend, Gradients, Groups
from obbtool.backends.cuda import matrix, suppression
from obbtool.backends.cuda.kernels import pairs
from obbtool.backends.cuda.kernels.aligned import aligned
from obbtool.backends.cuda.kernels.checking import flag_invalid
from obbtool.backends.cuda.kernels.common import kind_of, overlap_spec
from obbtool.backends.cuda.launch import Interpreter, Launcher, cdiv
from obbtool.backends.portable import PortableBackend
from obbtool.backends.portable.bins import BIN, Tier
from obbtool.backends.portable.device import Device
from obbtool.backends.portable.shapes import AXIS_ALIGNED, NEAR_ZERO, Shapes, form_of
from obbtool.core.arrays import Array, Floats, dtype_name, is_tensor, to_device_of, to_numpy

_CHUNK_ELEMENTS = 1 << 26
"""How many matrix elements the device holds at once, when the result goes to the host."""


class CudaBackend(PortableBackend, FusedBackend):
    min_nms_boxes = 3000
    """Below this, the host is faster, copies included. `make gpu-bench` measures the crossover."""

    def __init__(self, device: Device, description: str, threads: int, launch: Launcher) -> None:
        super().__init__(device, description, threads)
        self.launch = launch
        if isinstance(launch, Interpreter):  # Its purpose is to test the kernels.
            self.min_nms_boxes = 0

    def overlaps(self, a: Array, b: Array, mode: str, aligned: bool) -> Array:
        if aligned:
            return self.gradients(a, b, mode, (False, False)).values
        if is_tensor(a):
            return self.matrix(a, b, mode, check=False)
        result, columns = np.empty((*a.shape[:-1], b.shape[-2]), a.dtype), self.place(b)
        for start in range(
            0, a.shape[-2], step := _CHUNK_ELEMENTS // (math.prod(b.shape[:-1]) + 1) + 1
        ):
            rows = self.place(a[..., start : start + step, :])
            chunk, _ = matrix.compute(rows, columns, mode, self.launch, waits=True)
            result[..., start : start + step, :] = to_numpy(chunk)
        return result

    def matrix(self, a: Array, b: Array, mode: str, check: bool) -> Array | None:
        result, is_valid = matrix.compute(self.place(a), self.place(b), mode, self.launch, check)
        return None if check and not is_valid else to_device_of(result, a)

    def gradients(self, a: Array, b: Array, mode: str, needed: tuple[bool, bool]) -> Gradients:
        sides, widths, count = (self.place(a), self.place(b)), (a.shape[1], b.shape[1]), len(a)
        result = Gradients(
            sides[0].new_empty(count),
            sides[0].new_empty(count, widths[0] if needed[0] else 0),
            sides[0].new_empty(count, widths[1] if needed[1] else 0),
        )
        outputs = result.values, *(grad if grad.shape[1] else None for grad in result[1:])
        block = self.launch.fit(self.launch.blocks.items, count)
        spec = overlap_spec(*widths, mode, dtype_name(a))
        self.launch(aligned, cdiv(count, block), *sides, *widths, count, *outputs, spec, block)
        return Gradients(*(to_device_of(part, a) for part in result))

    def flag_invalid(self, first: Array, second: Array, second_content: str = "boxes") -> Array:
        widths = first.shape[-1], second.shape[-1] if second_content == "boxes" else 1
        sides = self.place(first), self.place(second)
        n, m = sides[0].numel() // widths[0], sides[1].numel() // widths[1]
        block = self.launch.fit(8 * self.launch.blocks.items, max(n, m))
        programs = cdiv(n, block) + cdiv(m, block)
        out = sides[0].new_empty(programs, dtype=torch.bool)
        self.launch(
            flag_invalid,
            programs,
            *(sides[0], n, widths[0], sides[1], m, widths[1], out),
            *(*map(kind_of, widths), second_content, block),
        )
        return to_device_of(out, first)

    def suppression_mask(
        self, boxes: Array, codes: Array, mode: str, cutoff: float
    ) -> Array | None:
        result = self._run_nms(boxes, codes, mode, cutoff)
        return None if result is None else to_device_of(result.is_dropped, boxes)

    def suppress(self, groups: Groups, mode: str, cutoffs: Floats) -> Array:
        """Greedy NMS. If the kernels cannot do it, the host does: that beats the portable code."""
        if len(groups.boxes) >= self.min_nms_boxes and len(cutoffs) == 1:
            codes = np.repeat(np.arange(len(groups.starts) - 1), np.diff(groups.starts))
            if result := self._run_nms(groups.boxes, codes, mode, float(cutoffs[0])):
                return to_device_of(result.suppressors(self.launch), groups.boxes)
        on_host = Groups(to_numpy(groups.boxes), groups.starts)
        return to_device_of(self.host.suppress(on_host, mode, cutoffs), groups.boxes)

    def run_pair_overlaps(self, a: Shapes, b: Shapes, i: Array, j: Array, mode: str) -> Array:
        values, widths = a.fields.new_empty(len(i)), (a.boxes.shape[1], b.boxes.shape[1])
        block = self.launch.fit(self.launch.blocks.items, len(i))
        self.launch(
            pairs.pair_overlaps,
            cdiv(len(i), block),
            *(a.fields, len(a), widths[0], b.fields, len(b), widths[1], i, j, len(i), values),
            *(overlap_spec(*widths, mode, dtype_name(values)), block),
            enable_fp_fusion=a.form != AXIS_ALIGNED,
        )
        return values

    def run_bin_intersections(self, a: Tier, b: Tier, i: Array, j: Array) -> Array:
        intersects = self.empty((len(i) * BIN**2,), "bool")
        block = self.launch.fit(self.launch.blocks.bins, len(i))
        arguments = *a, a.groups.shape[1], *b, b.groups.shape[1], i, j, len(i), intersects
        self.launch(pairs.bin_intersections, cdiv(len(i), block), *arguments, BIN, block)
        return intersects

    def _run_nms(
        self, boxes: Array, codes: Array, mode: str, cutoff: float
    ) -> suppression.NmsResult | None:
        """Run the NMS kernels, or return None if they cannot handle the input.

        That happens for a cluster that is too large, and for a cutoff that float32 cannot
        distinguish from 0.
        """
        width = boxes.shape[1]
        has_rounding_error = (
            dtype_name(boxes) == "float32" and form_of(width, width) != AXIS_ALIGNED
        )
        if not len(boxes) or (has_rounding_error and cutoff < np.float32(NEAR_ZERO)):
            return None
        codes = None if codes is None else self.place(codes)
        return suppression.decide(self.place(boxes), codes, mode, cutoff, self.launch)
