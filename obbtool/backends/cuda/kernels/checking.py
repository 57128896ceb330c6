"""A kernel that looks for invalid boxes and scores in two arrays."""

import triton.language as tl

from obbtool.backends.cuda.kernels.boxes import is_bad
from obbtool.backends.cuda.kernels.common import any_lane, kernel, lanes, width_of


@kernel
def flag_invalid(
    first: tl.tensor,
    n: tl.int64,
    first_width: tl.int32,
    second: tl.tensor,
    m: tl.int64,
    second_width: tl.int32,
    out: tl.tensor,
    FIRST_KIND: tl.constexpr,
    SECOND_KIND: tl.constexpr,
    SECOND_CONTENT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Flag invalid input. Each program writes a separate flag, so the output needs no zeroing."""
    program, first_programs = tl.program_id(0), tl.cdiv(n, BLOCK)
    if program < first_programs:
        k, width = lanes(program, n, BLOCK)[0], width_of(first_width, FIRST_KIND)
        is_invalid = is_bad(first + k * width, width, FIRST_KIND)
    else:
        k, width = lanes(program - first_programs, m, BLOCK)[0], width_of(second_width, SECOND_KIND)
        if SECOND_CONTENT == "boxes":
            is_invalid = is_bad(second + k * width, width, SECOND_KIND)
        elif SECOND_CONTENT == "scores":
            is_invalid = ~(tl.abs(tl.load(second + k)) < float("inf"))
        else:
            is_invalid = tl.abs(tl.load(second + k)) == float("inf")
    tl.store(out + program, any_lane(is_invalid))
