"""Launch the kernels of an overlap matrix. `kernels.matrix` describes the method."""

import math

import torch
from torch import Tensor

from obbtool.backends.cuda.kernels import matrix as kernels
from obbtool.backends.cuda.kernels.common import overlap_spec
from obbtool.backends.cuda.launch import Launcher, cdiv, empty_fields
from obbtool.backends.portable.shapes import AXIS_ALIGNED, POLYGON
from obbtool.core.arrays import dtype_name

_FEW_REGISTERS = 96
"""Enough for a float32 matrix of rectangles. With fewer registers, more programs run at once."""
_NARROW, _SHORTEST_STRIP, _WARP = 32, 8, 32


def compute(a: Tensor, b: Tensor, mode: str, launch: Launcher, waits: bool) -> tuple[Tensor, bool]:
    """The matrices of boxes [..., N, width] and [..., M, width], and whether all boxes are valid.

    Validity is known only if the host `waits` for the result, and is False otherwise. Waiting also
    shows whether the slow path is needed. Without waiting, the slow path is always compiled and
    launched.
    """
    (*batch, rows, a_width), (columns, b_width) = a.shape, b.shape[-2:]
    out = a.new_empty((*batch, rows, columns))
    if not out.numel():
        return out, False
    blocks, batches, precision = launch.blocks, math.prod(batch), dtype_name(a)
    spec, a_in_lanes = overlap_spec(a_width, b_width, mode, precision), columns < min(rows, _NARROW)
    sides, (lane_count, loop_count) = (
        ((a, b), (rows, columns)) if a_in_lanes else ((b, a), (columns, rows))
    )

    widths, n, m = [side.shape[-1] for side in sides], batches * lane_count, batches * loop_count
    fields = [empty_fields(side, spec.form) for side in sides]
    field_count, counters = fields[1].shape[0], a.new_empty(2, dtype=torch.int32)
    block = launch.fit(blocks.items, max(n, m))
    launch(
        kernels.prepare,
        cdiv(n, block) + cdiv(m, block),
        *(sides[0], n, widths[0], fields[0]),
        *(sides[1], m, widths[1], fields[1]),
        *(field_count, counters, overlap_spec(*widths, "iou", precision), block),  # Any mode works.
    )

    lanes = launch.fit(blocks.lanes * 4 // out.itemsize, lane_count)  # float64 takes two registers.
    across = batches * cdiv(lane_count, lanes)
    length = min(max(across * loop_count // blocks.programs, _SHORTEST_STRIP), blocks.longest_strip)
    strips = across * cdiv(loop_count, length)
    arguments = (
        *(
            a_width,
            b_width,
            out,
            a.new_empty(strips, dtype=torch.bool),
            lane_count,
            loop_count,
            length,
        ),
        *(spec, a_in_lanes, lanes, launch.fit(blocks.steps, loop_count)),
    )
    launch(
        kernels.matrix,
        strips,
        *(*fields, field_count, batches, counters, *arguments, blocks.ahead),
        num_warps=1,
        maxnreg=_FEW_REGISTERS if spec.form != POLYGON and out.itemsize == 4 else 255,
        # Axis-aligned results equal Paddle's bit for bit. A fused multiply-add would change them.
        enable_fp_fusion=spec.form != AXIS_ALIGNED,
    )
    may_be_bad, may_be_uncertain = counters.tolist() if waits else (True, True)
    if may_be_uncertain:
        launch(
            kernels.recompute_uncertain, strips, a, b, *arguments, num_warps=max(lanes // _WARP, 1)
        )
    return out, not may_be_bad
