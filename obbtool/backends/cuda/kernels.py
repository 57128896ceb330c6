"""The Triton kernels. Every offset is 64 bits wide, since N x M passes 2^31.

Lanes past the end repeat the last item, so that only stores need a mask. Counts are not
specialised, or Triton would compile again for sizes that differ only in their divisors.
"""

import triton
import triton.language as tl

from obbtool.backends.cuda.geometry import DOUBTFUL, bounds_intersect, overlap

OPEN, KEPT, LOST, WAITING = map(tl.constexpr, range(4))
"""The states of a row in greedy NMS. A WAITING row can be suppressed, but not yet kept."""


@triton.jit
def _lanes(block: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The item indices of a block, clamped to the last item, and a mask of those in range."""
    items = block.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return tl.minimum(items, count - 1), items < count


@triton.jit(do_not_specialize=["n"])
def matrix(
    a: tl.tensor,
    n: tl.int64,
    b: tl.tensor,
    m: tl.int64,
    out: tl.tensor,
    any_doubtful: tl.tensor,
    FORM: tl.constexpr,
    MODE: tl.constexpr,
    A_CORNERS: tl.constexpr,
    B_CORNERS: tl.constexpr,
    ROUNDING: tl.constexpr,
    TOLERANCE: tl.constexpr,
    TINY: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Compute one tile of the `n` x `m` overlap matrix."""
    across = (m + COLUMNS - 1) // COLUMNS
    i, has_row = _lanes(tl.program_id(0) // across, n, ROWS)
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    j = tl.minimum(columns, m - 1)
    values = overlap(
        a + i[:, None],
        n,
        b + j[None, :],
        m,
        FORM,
        MODE,
        A_CORNERS,
        B_CORNERS,
        ROUNDING,
        TOLERANCE,
        TINY,
    )
    places = i[:, None] * m + columns[None, :]
    tl.store(out + places, values, mask=has_row[:, None] & (columns < m)[None, :])
    tl.store(any_doubtful + places * 0, 1, mask=values == DOUBTFUL)


@triton.jit(do_not_specialize=["n", "m", "count"])
def listed(
    a: tl.tensor,
    n: tl.int64,
    b: tl.tensor,
    m: tl.int64,
    a_rows: tl.tensor,
    b_rows: tl.tensor,
    count: tl.int64,
    out: tl.tensor,
    FORM: tl.constexpr,
    MODE: tl.constexpr,
    A_CORNERS: tl.constexpr,
    B_CORNERS: tl.constexpr,
    ROUNDING: tl.constexpr,
    TOLERANCE: tl.constexpr,
    TINY: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Compute the overlap of shape `a_rows[k]` with shape `b_rows[k]`."""
    k, exists = _lanes(tl.program_id(0), count, BLOCK)
    own, other = a + tl.load(a_rows + k), b + tl.load(b_rows + k)
    values = overlap(own, n, other, m, FORM, MODE, A_CORNERS, B_CORNERS, ROUNDING, TOLERANCE, TINY)
    tl.store(out + k, values, mask=exists)


@triton.jit(do_not_specialize=["count"])
def meeting(
    a: tl.tensor,
    a_groups: tl.tensor,
    n: tl.int64,
    b: tl.tensor,
    b_groups: tl.tensor,
    m: tl.int64,
    a_bins: tl.tensor,
    b_bins: tl.tensor,
    count: tl.int64,
    out: tl.tensor,
    BIN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Test the bounding boxes in bin `a_bins[k]` against those in bin `b_bins[k]`, by group."""
    k, exists = _lanes(tl.program_id(0), count, BLOCK)
    down, across = tl.arange(0, BIN)[None, :, None], tl.arange(0, BIN)[None, None, :]
    i = tl.load(a_bins + k)[:, None, None] * BIN + down
    j = tl.load(b_bins + k)[:, None, None] * BIN + across
    share_a_group = (tl.load(a_groups + i) <= tl.load(b_groups + m + j)) & (
        tl.load(b_groups + j) <= tl.load(a_groups + n + i)
    )
    meet = bounds_intersect(a + i, n, b + j, m) & share_a_group
    tl.store(out + (k[:, None, None] * BIN + down) * BIN + across, meet, mask=exists[:, None, None])


@triton.jit(do_not_specialize=["count", "turn"])
def press(
    earlier: tl.tensor,
    later: tl.tensor,
    count: tl.int64,
    states: tl.tensor,
    held_in: tl.tensor,
    turn: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """For each overlapping pair, suppress the later row if the earlier is kept.

    While the earlier row is still open, the later is held back for this turn.

    Reading a state just before another lane changes it only delays a row by one turn.
    """
    k, _ = _lanes(tl.program_id(0), count, BLOCK)
    state, rows = tl.load(states + tl.load(earlier + k)), tl.load(later + k)
    tl.store(states + rows, LOST, mask=state == KEPT)
    tl.store(held_in + rows, turn, mask=state == OPEN)


@triton.jit(do_not_specialize=["count", "turn"])
def release(
    count: tl.int64, states: tl.tensor, held_in: tl.tensor, turn: tl.int32, BLOCK: tl.constexpr
) -> None:
    """Keep each open row that nothing held back in this turn."""
    rows, _ = _lanes(tl.program_id(0), count, BLOCK)
    is_free = (tl.load(states + rows) == OPEN) & (tl.load(held_in + rows) != turn)
    tl.store(states + rows, KEPT, mask=is_free)
