"""Compile every kernel, with the arguments that its launcher gives it. This needs no GPU.

It is a program of its own because `triton.compile` cannot work where TRITON_INTERPRET is set.
"""

import json
import sys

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

POINTERS = {"float32": "fp32", "float64": "fp64", "int32": "i32", "int64": "i64", "bool": "u1"}


class Compiler(CudaBackend):
    def _launch(self, kernel, programs, *arguments, enable_fp_fusion=True, **constants):
        signature = dict.fromkeys(constants, "constexpr")
        for parameter, value in zip(kernel.params, arguments, strict=False):
            is_pointer = isinstance(value, torch.Tensor)
            dtype = str(value.dtype).removeprefix("torch.") if is_pointer else None
            signature[parameter.name] = (
                f"*{POINTERS[dtype]}" if is_pointer else parameter.annotation_type
            )
        ordered = {name: signature[name] for name in kernel.arg_names}
        compiled = triton.compile(
            triton.compiler.ASTSource(kernel, ordered, constants),
            GPUTarget("cuda", int(sys.argv[1]), 32),
            {"enable_fp_fusion": enable_fp_fusion},
        )
        record = {"kernel": kernel.__name__, "signature": ordered, "form": constants.get("FORM")}
        print(
            json.dumps(record | {"cubin": len(compiled.asm["cubin"]), "ptx": compiled.asm["ptx"]})
        )


def main():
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
