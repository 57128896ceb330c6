"""Whether two arrays hold anything that a checked call refuses."""

import triton.language as tl

from obbtool.backends.cuda.kernels.boxes import is_bad
from obbtool.backends.cuda.kernels.common import anywhere, kernel, lanes, width_of


@kernel
def faults(
    first: tl.tensor,
    n: tl.int64,
    first_width: tl.int32,
    second: tl.tensor,
    m: tl.int64,
    second_width: tl.int32,
    out: tl.tensor,
    FIRST_KIND: tl.constexpr,
    SECOND_KIND: tl.constexpr,
    SECOND_HOLDS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each program writes its own flag, so that nothing has to be cleared beforehand."""
    program, first_programs = tl.program_id(0), tl.cdiv(n, BLOCK)
    if program < first_programs:
        k, width = lanes(program, n, BLOCK)[0], width_of(first_width, FIRST_KIND)
        is_wrong = is_bad(first + k * width, width, FIRST_KIND)
    else:
        k, width = lanes(program - first_programs, m, BLOCK)[0], width_of(second_width, SECOND_KIND)
        if SECOND_HOLDS == "boxes":
            is_wrong = is_bad(second + k * width, width, SECOND_KIND)
        elif SECOND_HOLDS == "scores":
            is_wrong = ~(tl.abs(tl.load(second + k)) < float("inf"))
        else:
            is_wrong = tl.abs(tl.load(second + k)) == float("inf")
    tl.store(out + program, anywhere(is_wrong))
