"""Compile every kernel, with the arguments that its launcher gives it. This needs no GPU.

It is a program of its own because `triton.compile`, which this reaches, cannot work where
TRITON_INTERPRET is set.
"""

import json
import sys
import warnings

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from obbtool.backends import Pairs
from obbtool.backends.cuda.launch import GPU, CudaBackend
from obbtool.backends.host import Greedy
from obbtool.backends.portable import Side, bins
from obbtool.backends.portable.shapes import prepare
from obbtool.backends.torch_device import on_torch


class Absent:
    """A driver with a target and no device, which is all that compiling asks of one."""

    def get_current_device(self):
        return 0

    def get_current_stream(self, device=None):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)


class Compiling:
    """In place of a kernel: Triton binds and specialises the arguments, and stops before launch."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        def compile(*arguments, **constants):
            compiled = self.kernel.warmup(*arguments, grid=grid, **constants)
            record = {"kernel": self.kernel.__name__, "form": constants.get("FORM")}
            record |= {"signature": compiled.src.signature, "ptx": compiled.asm["ptx"]}
            print(json.dumps(record | {"cubin": len(compiled.asm["cubin"])}))

        return compile


class Compiler(CudaBackend):
    def _launch(self, kernel, *arguments, **constants):
        super()._launch(Compiling(kernel), *arguments, **constants)


def main():
    warnings.simplefilter("error")
    triton.runtime.driver.set_active(Absent())
    backend = Compiler(on_torch(torch.device("cpu")), "", 1, GPU)
    backend.ask_host = lambda a, b, i, j, mode: np.zeros(len(i), a.fields.numpy().dtype)
    rows = torch.arange(2)
    for dtype in torch.float32, torch.float64:
        for width, mode in (4, "iou"), (5, "ios"), (8, "iof"):
            boxes = torch.ones(2, width, dtype=dtype)
            shapes = prepare(boxes, boxes, backend.device)
            backend.run_listed(shapes, shapes, rows, rows, mode)
            backend.run_matrix(shapes, shapes, mode)
        (tier,) = bins.Bins.of(shapes, rows, rows, 1, backend.device).tiers
        backend.run_meeting(tier, tier, rows, rows)
    backend.run_greedy(
        Side(shapes, rows[:0], rows[:0]), Pairs(rows, rows, rows), Greedy(2, 1, np.ones(1))
    )


if __name__ == "__main__":
    main()
