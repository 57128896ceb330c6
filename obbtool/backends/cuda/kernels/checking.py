"""Whether two arrays hold anything that a checked call refuses."""

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels.boxes import is_bad
from obbtool.backends.cuda.kernels.common import anywhere, lanes


@triton.jit(do_not_specialize=["n", "m"])
def faults(
    first: tl.tensor,
    n: tl.int64,
    second: tl.tensor,
    m: tl.int64,
    out: tl.tensor,
    FIRST_WIDTH: tl.constexpr,
    SECOND_WIDTH: tl.constexpr,
    SECOND_HOLDS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each program writes its own flag, so that nothing has to be cleared beforehand."""
    program, of_first = tl.program_id(0), tl.cdiv(n, BLOCK)
    if program < of_first:
        is_wrong = is_bad(first + lanes(program, n, BLOCK)[0] * FIRST_WIDTH, FIRST_WIDTH)
    else:
        rows = second + lanes(program - of_first, m, BLOCK)[0] * SECOND_WIDTH
        if SECOND_HOLDS == "boxes":
            is_wrong = is_bad(rows, SECOND_WIDTH)
        elif SECOND_HOLDS == "scores":
            is_wrong = ~(tl.abs(tl.load(rows)) < float("inf"))
        else:
            is_wrong = tl.abs(tl.load(rows)) == float("inf")
    tl.store(out + program, anywhere(is_wrong).to(tl.int64))
