"""The inner loops of the portable backend's search for pairs."""

import triton.language as tl

from obbtool.backends.cuda.kernels.common import corners_of, kernel, lanes
from obbtool.backends.cuda.kernels.geometry import overlap
from obbtool.backends.cuda.kernels.shapes import bounds_intersect, load, load_bounds, stored_corner


@kernel
def pair_overlaps(
    a: tl.tensor,
    n: tl.int64,
    a_width: tl.int32,
    b: tl.tensor,
    m: tl.int64,
    b_width: tl.int32,
    a_rows: tl.tensor,
    b_rows: tl.tensor,
    count: tl.int64,
    out: tl.tensor,
    SPEC: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Compute the overlap of shape `a_rows[k]` with shape `b_rows[k]`."""
    k, in_range = lanes(tl.program_id(0), count, BLOCK)
    first = load(a + tl.load(a_rows + k), n, corners_of(a_width, SPEC.a_kind), SPEC)
    second = load(b + tl.load(b_rows + k), m, corners_of(b_width, SPEC.b_kind), SPEC)
    values = overlap(first, second, stored_corner, SPEC)
    values = tl.where(bounds_intersect(first.bounds, second.bounds), values, 0.0)
    tl.store(out + k, values, mask=in_range)


@kernel
def bin_intersections(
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
    k, in_range = lanes(tl.program_id(0), count, BLOCK)
    down, across = tl.arange(0, BIN)[None, :, None], tl.arange(0, BIN)[None, None, :]
    i = tl.load(a_bins + k)[:, None, None] * BIN + down
    j = tl.load(b_bins + k)[:, None, None] * BIN + across
    groups_overlap = (tl.load(a_groups + i) <= tl.load(b_groups + m + j)) & (
        tl.load(b_groups + j) <= tl.load(a_groups + n + i)
    )
    intersects = bounds_intersect(load_bounds(a + i, n), load_bounds(b + j, m)) & groups_overlap
    tl.store(
        out + (k[:, None, None] * BIN + down) * BIN + across,
        intersects,
        mask=in_range[:, None, None],
    )
