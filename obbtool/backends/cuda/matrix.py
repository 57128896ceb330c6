"""The launches of an overlap matrix. `kernels.matrix` gives the method."""

import math

import torch
from torch import Tensor

from obbtool.backends.cuda.kernels import matrix as kernels
from obbtool.backends.cuda.kernels.common import question
from obbtool.backends.cuda.launch import Launcher, cdiv, empty_fields
from obbtool.backends.portable.shapes import POLYGON, UPRIGHT
from obbtool.core.arrays import dtype_name

_FEW_REGISTERS = 96
"""Enough for a float32 matrix of rectangles. The fewer it takes, the more programs run at once."""
_NARROW, _SHORTEST_STRIP, _WARP = 32, 8, 32


def compute(a: Tensor, b: Tensor, mode: str, launch: Launcher, waits: bool) -> tuple[Tensor, bool]:
    """The matrices of boxes [..., N, width] and [..., M, width], and whether all are surely valid.

    Only a host that `waits` for the matrices learns that. It also learns whether the slow path is
    needed, which is otherwise always compiled and launched.
    """
    (*batch, rows, a_width), (columns, b_width) = a.shape, b.shape[-2:]
    out = a.new_empty((*batch, rows, columns))
    if not out.numel():
        return out, False
    blocks, batches, precision = launch.blocks, math.prod(batch), dtype_name(a)
    asked, holds_a = question(a_width, b_width, mode, precision), columns < min(rows, _NARROW)
    sides, (held, walked) = ((a, b), (rows, columns)) if holds_a else ((b, a), (columns, rows))

    widths, n, m = [side.shape[-1] for side in sides], batches * held, batches * walked
    fields = [empty_fields(side, asked.form) for side in sides]
    field_count, counters = fields[1].shape[0], a.new_empty(2, dtype=torch.int32)
    block = launch.fit(blocks.items, max(n, m))
    launch(
        kernels.prepare,
        cdiv(n, block) + cdiv(m, block),
        *(sides[0], n, widths[0], fields[0]),
        *(sides[1], m, widths[1], fields[1]),
        *(field_count, counters, question(*widths, "iou", precision), block),  # Any mode will do.
    )

    lanes = launch.fit(blocks.lanes * 4 // out.itemsize, held)  # float64 takes two registers.
    across = batches * cdiv(held, lanes)
    length = min(max(across * walked // blocks.programs, _SHORTEST_STRIP), blocks.longest_strip)
    strips = across * cdiv(walked, length)
    arguments = (
        *(a_width, b_width, out, a.new_empty(strips, dtype=torch.bool), held, walked, length),
        *(asked, holds_a, lanes, launch.fit(blocks.steps, walked)),
    )
    launch(
        kernels.matrix,
        strips,
        *(*fields, field_count, batches, counters, *arguments, blocks.ahead),
        num_warps=1,
        maxnreg=_FEW_REGISTERS if asked.form != POLYGON and out.itemsize == 4 else 255,
        # Upright boxes equal Paddle's bit for bit, which a fused multiply-add would spoil.
        enable_fp_fusion=asked.form != UPRIGHT,
    )
    may_be_bad, may_have_doubts = counters.tolist() if waits else (True, True)
    if may_have_doubts:
        launch(kernels.settle, strips, a, b, *arguments, num_warps=max(lanes // _WARP, 1))
    return out, not may_be_bad
