"""Compile every kernel, with the arguments that its launcher gives it. This needs no GPU.

This is a separate program, because it calls `triton.compile`, which does not work while
TRITON_INTERPRET is set.
"""

import io
import json
import re
import sys
import warnings
from contextlib import redirect_stdout

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from obbtool.backends import Groups
from obbtool.backends.cuda.backend import CudaBackend
from obbtool.backends.cuda.kernels.common import OverlapSpec
from obbtool.backends.cuda.launch import _OPTIONS, Launcher
from obbtool.backends.portable import bins
from obbtool.backends.portable.shapes import prepare
from obbtool.backends.torch_device import wrap_torch_device


class DriverWithoutDevice:
    """A driver with a target and no device, which is enough for compiling."""

    def get_current_device(self):
        return 0

    def get_current_stream(self, device=None):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)


def read_usage(log):
    """Read the numbers of registers and of spilled bytes from the assembler's log."""
    return {
        "registers": int(re.search(r"Used (\d+) registers", log)[1]),
        "spilled": sum(map(int, re.findall(r"(\d+) bytes spill", log))),
    }


class Compiler(Launcher):
    """Triton binds and specialises the arguments, and stops before the launch."""

    def __call__(self, kernel, programs, *arguments, **options):
        with redirect_stdout(io.StringIO()) as log:
            compiled = kernel.warmup(*arguments, grid=(programs,), **_OPTIONS | options)
        if log.getvalue():  # Otherwise it was compiled before.
            spec = next((each for each in arguments if isinstance(each, OverlapSpec)), None)
            record = {"kernel": kernel.__name__, "spec": spec and spec._asdict()}
            record |= {"signature": compiled.src.signature, "ptx": compiled.asm["ptx"]}
            print(json.dumps(record | read_usage(log.getvalue())), flush=True)


def main():
    warnings.simplefilter("error")
    triton.knobs.nvidia.dump_ptxas_log = triton.knobs.compilation.always_compile = True
    triton.runtime.driver.set_active(DriverWithoutDevice())
    backend = CudaBackend(wrap_torch_device(torch.device("cpu")), "", 1, Compiler())
    backend.min_nms_boxes, rows = 0, torch.arange(2)
    for dtype in torch.float32, torch.float64:
        for width, mode in (4, "iou"), (5, "ios"), (8, "iof"):
            boxes = torch.ones(2, width, dtype=dtype)
            shapes = prepare(boxes, boxes, backend.device)
            backend.run_pair_overlaps(shapes, shapes, rows, rows, mode)
            backend.overlaps(boxes, boxes, mode, aligned=False)
            backend.gradients(boxes, boxes, mode, (True, True))
            backend.suppress(Groups(boxes, np.array([0, 2])), "iou", np.array([0.5]))
        backend.flag_invalid(boxes, boxes)
        (tier,) = bins.Bins.build(shapes, rows, rows, 1, backend.device).tiers
        backend.run_bin_intersections(tier, tier, rows, rows)

    rboxes, polygons = torch.ones(3, 5), torch.ones(2, 28)
    backend.overlaps(rboxes, polygons, "iou", aligned=False)  # Narrow, and of two kinds.
    backend.overlaps(rboxes, rboxes, "iou", aligned=True)
    backend.suppression_mask(rboxes, None, "iou", 0.5)
    for content in "scores", "scores or NaN":
        backend.flag_invalid(rboxes, rboxes[:, 0], content)


if __name__ == "__main__":
    main()
