"""Greedy NMS of rows that are sorted by descending score.

Rows are sorted along a Hilbert curve into bins of 32. Two bins whose bounding boxes intersect make
a tile, which has a bit for each conflict. A conflict is a pair in which the earlier row overlaps
the later row by more than the cutoff. A row is dropped as soon as an earlier row that it conflicts
with is kept. It is kept once all of those rows are dropped.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels.boxes import load_float64, read
from obbtool.backends.cuda.kernels.common import (
    AXIS_ALIGNED,
    RBOX,
    UNCERTAIN,
    any_lane,
    corners_of,
    kernel,
    lanes,
    width_of,
)
from obbtool.backends.cuda.kernels.geometry import overlap
from obbtool.backends.cuda.kernels.high_precision import precise_overlap
from obbtool.backends.cuda.kernels.shapes import (
    BOTTOM,
    LEFT,
    RIGHT,
    TOP,
    bounds_intersect,
    load,
    load_bounds,
    prepare_shape,
    store,
    stored_corner,
)

BIN = tl.constexpr(32)
BITS, MASK = tl.constexpr(21), tl.constexpr(2**21 - 1)
"""A key has this many bits for each of the group, x and y. Overflow only costs time."""
TILES, TICKETS = tl.constexpr(0), tl.constexpr(1)
"""The indices of the two counters."""


class Bins(NamedTuple):
    """The arrays that have an entry for each bin."""

    bounds: tl.tensor
    """[4, bins]"""
    groups: tl.tensor
    """[2, bins]: the first and the last group in each bin, as stored in the keys."""
    first_tile: tl.tensor
    tile_count: tl.tensor
    decisions: tl.tensor
    """The low 32 bits mark the rows known to be kept, and the high 32 bits those dropped."""


class Tiles(NamedTuple):
    """The arrays that have an entry for each tile."""

    later_bin: tl.tensor
    earlier_bin: tl.tensor
    """The bins that hold the later row and the earlier row of the tile's pairs."""
    conflicts: tl.tensor
    """[tiles, BIN]: for each later row, a bit for each earlier row."""
    uncertain: tl.tensor
    """For each tile, a bit for each later row that needs the slow path."""


@kernel
def make_keys(
    boxes: tl.tensor,
    width: tl.int32,
    codes: tl.tensor,
    count: tl.int64,
    keys: tl.tensor,
    KIND: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Give each row a sort key: its group, and then its position along the Hilbert curve.

    The curve's cells are a fraction of the typical box size, which outliers and huge boxes hardly
    change.
    """
    width = width_of(width, KIND)
    sample = boxes + (tl.arange(0, 64) * count // 64) * width
    if KIND == RBOX:
        size = load_float64(sample, 2) + load_float64(sample, 3)
    else:
        opposite = sample + width // 4 * 2
        size = tl.abs(load_float64(opposite, 0) - load_float64(sample, 0)) + tl.abs(
            load_float64(opposite, 1) - load_float64(sample, 1)
        )
    exponents, has_size = size.to(tl.int64, bitcast=True) >> 52, size > 0
    typical = tl.sum(exponents) // tl.maximum(tl.sum(has_size.to(tl.int64)), 1)
    scale = ((0x7FE + 4 - tl.maximum(typical, 4)) << 52).to(tl.float64, bitcast=True)

    k, in_range = lanes(tl.program_id(0), count, BLOCK)
    x, y = (
        _cell(load_float64(boxes, k * width) * scale),
        _cell(load_float64(boxes, k * width + 1) * scale),
    )
    key = tl.zeros_like(k)
    if codes is not None:
        key = tl.load(codes + k).to(tl.int64) & MASK
    for level in range(BITS):
        right, down = (x >> (BITS - 1 - level)) & 1, (y >> (BITS - 1 - level)) & 1
        key = (key << 2) | ((3 * right) ^ down)
        mirror = -(right & (1 - down))
        x, y = tl.where(down == 0, y, x) ^ mirror, tl.where(down == 0, x, y) ^ mirror
    tl.store(keys + k, key, mask=in_range)


@triton.jit
def _cell(values: tl.tensor) -> tl.tensor:
    return tl.where(tl.abs(values) < 2.0**62, values, 0.0).to(tl.int64).to(tl.int32)


@kernel
def fill_bins(
    boxes: tl.tensor,
    width: tl.int32,
    keys: tl.tensor,
    rows: tl.tensor,
    count: tl.int64,
    fields: tl.tensor,
    slots: tl.tensor,
    bins: Bins,
    counters: tl.tensor,
    SPEC: tl.constexpr,
    BINS: tl.constexpr,
) -> None:
    """Prepare the boxes in sorted order, record each row's slot, and compute each bin's bounds."""
    total = tl.cdiv(count, BIN)
    bin_index, has_bin = lanes(tl.program_id(0), total, BINS)
    slot = bin_index[:, None] * BIN + tl.arange(0, BIN)[None, :]
    in_range, slot = slot < count, tl.minimum(slot, count - 1)
    row = tl.load(rows + slot)
    shape = prepare_shape(read(boxes, row, width, SPEC.a_kind), SPEC.a_kind, SPEC)
    store(fields + slot, count, shape, in_range, SPEC.a_kind, SPEC)
    tl.store(slots + row, slot, mask=in_range)

    bounds, groups = bins.bounds + bin_index, tl.load(keys + slot) >> (2 * BITS)
    tl.store(bounds + LEFT * total, tl.min(shape.bounds.left, 1), mask=has_bin)
    tl.store(bounds + TOP * total, tl.min(shape.bounds.top, 1), mask=has_bin)
    tl.store(bounds + RIGHT * total, tl.max(shape.bounds.right, 1), mask=has_bin)
    tl.store(bounds + BOTTOM * total, tl.max(shape.bounds.bottom, 1), mask=has_bin)
    tl.store(bins.groups + bin_index, tl.min(groups, 1), mask=has_bin)
    tl.store(bins.groups + total + bin_index, tl.max(groups, 1), mask=has_bin)
    tl.store(bins.decisions + bin_index, 0, mask=has_bin)
    if tl.program_id(0) == 0:
        tl.store(counters + tl.arange(0, 2), 0)


@kernel
def find_tiles(
    bins: Bins,
    count: tl.int64,
    later_bins: tl.tensor,
    earlier_bins: tl.tensor,
    capacity: tl.int64,
    counters: tl.tensor,
    BINS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """List the tiles of each of `count` bins, up to `capacity`. All tiles are counted."""
    bin_index, in_range = lanes(tl.program_id(0), count, BINS)
    found = tl.zeros((BINS, BLOCK), tl.int32)
    for start in range(0, count, BLOCK):
        found += _bins_intersect(bins, count, bin_index, start + tl.arange(0, BLOCK)).to(tl.int32)
    counts = tl.where(in_range, tl.sum(found, 1), 0).to(tl.int64)
    tile = tl.atomic_add(counters + TILES, tl.sum(counts)) + tl.cumsum(counts) - counts
    tl.store(bins.first_tile + bin_index, tile, mask=in_range)
    tl.store(bins.tile_count + bin_index, counts, mask=in_range)
    for start in range(0, count, BLOCK):
        others = start + tl.arange(0, BLOCK)
        intersects = _bins_intersect(bins, count, bin_index, others) & in_range[:, None]
        if any_lane(intersects):
            tiles = tile[:, None] + tl.cumsum(intersects.to(tl.int32), 1) - 1
            tl.store(later_bins + tiles, bin_index[:, None], mask=intersects & (tiles < capacity))
            tl.store(earlier_bins + tiles, others[None, :], mask=intersects & (tiles < capacity))
            tile += tl.sum(intersects.to(tl.int32), 1)


@triton.jit
def _bins_intersect(
    bins: Bins, count: tl.tensor, bin_index: tl.tensor, others: tl.tensor
) -> tl.tensor:
    i, j = bin_index[:, None], tl.minimum(others, count - 1)[None, :]
    intersects = bounds_intersect(
        load_bounds(bins.bounds + i, count), load_bounds(bins.bounds + j, count)
    )
    intersects &= tl.load(bins.groups + i) <= tl.load(bins.groups + count + j)
    intersects &= tl.load(bins.groups + j) <= tl.load(bins.groups + count + i)
    return intersects & (others < count)[None, :]


@kernel
def find_conflicts(
    fields: tl.tensor,
    codes: tl.tensor,
    width: tl.int32,
    rows: tl.tensor,
    count: tl.int64,
    tiles: Tiles,
    counters: tl.tensor,
    cutoff_bits: tl.int64,
    SPEC: tl.constexpr,
    TILE_BLOCK: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """Fill in the tiles. Only the device knows their number, so each program loops over several.

    An uncertain pair is marked as a conflict for now. In float32, that includes any pair near the
    cutoff.
    """
    total, bit = tl.load(counters + TILES), tl.arange(0, BIN)[None, None, :]
    cutoff, corners = _cutoff(cutoff_bits, fields), corners_of(width, SPEC.a_kind)
    for block in range(tl.program_id(0), tl.cdiv(total, TILE_BLOCK), tl.num_programs(0)):
        tile = lanes(tl.cast(block, tl.int64), total, TILE_BLOCK)[0][:, None, None]
        j = _first_slot(tiles.earlier_bin + tile) + bit
        in_range, j = j < count, tl.minimum(j, count - 1)
        earlier, a = tl.load(rows + j), load(fields + j, count, corners, SPEC)
        first = _first_slot(tiles.later_bin + tile)
        uncertain = tl.zeros((TILE_BLOCK, STEPS, 1), tl.int32)
        for step in range(0, BIN, STEPS):
            steps = step + tl.arange(0, STEPS)[None, :, None]
            i = tl.minimum(first + steps, count - 1)
            later, bounds = tl.load(rows + i), load_bounds(fields + i, count)
            is_conflict = bounds_intersect(bounds, a.bounds) & (earlier < later) & in_range
            if codes is not None:
                is_conflict &= tl.load(codes + earlier) == tl.load(codes + later)
            if any_lane(is_conflict):
                values = overlap(a, load(fields + i, count, corners, SPEC), stored_corner, SPEC)
                is_uncertain = values == UNCERTAIN
                if SPEC.form != AXIS_ALIGNED and values.dtype == tl.float32:
                    is_uncertain |= tl.abs(values - cutoff) < SPEC.tolerance
                uncertain |= (
                    tl.max((is_conflict & is_uncertain).to(tl.int32), 2, keep_dims=True) << steps
                )
                is_conflict &= is_uncertain | (values > cutoff)
            tl.store(tiles.conflicts + tile * BIN + steps, _pack(is_conflict))
        tl.store(tiles.uncertain + tile, tl.sum(uncertain, 1, keep_dims=True))


@kernel
def recompute_conflicts(
    boxes: tl.tensor,
    width: tl.int32,
    rows: tl.tensor,
    count: tl.int64,
    tiles: Tiles,
    counters: tl.tensor,
    cutoff_bits: tl.int64,
    SPEC: tl.constexpr,
    TILE_BLOCK: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """Recompute the conflicts of each uncertain row by the slow path, and remove the false ones.

    Inside `find_conflicts`, this would double the compile time and use up its registers.
    """
    total, bit = tl.load(counters + TILES), tl.arange(0, BIN)[None, None, :]
    for block in range(tl.program_id(0), tl.cdiv(total, TILE_BLOCK), tl.num_programs(0)):
        tile = lanes(tl.cast(block, tl.int64), total, TILE_BLOCK)[0][:, None, None]
        uncertain = tl.load(tiles.uncertain + tile)
        if any_lane(uncertain != 0):
            for step in range(0, BIN, STEPS):
                steps = step + tl.arange(0, STEPS)[None, :, None]
                is_uncertain = (uncertain >> steps) & 1 != 0
                if any_lane(is_uncertain):
                    masks = tiles.conflicts + tile * BIN + steps
                    is_conflict = is_uncertain & ((tl.load(masks) >> bit) & 1 != 0)
                    i = tl.minimum(_first_slot(tiles.later_bin + tile) + steps, count - 1)
                    j = tl.minimum(_first_slot(tiles.earlier_bin + tile) + bit, count - 1)
                    earlier = read(boxes, tl.load(rows + j), width, SPEC.a_kind)
                    later = read(boxes, tl.load(rows + i), width, SPEC.a_kind)
                    values = precise_overlap(earlier, later, is_conflict, SPEC)
                    is_conflict &= values > _cutoff(cutoff_bits, boxes)
                    tl.debug_barrier()  # All lanes must read the mask before one replaces it.
                    tl.store(masks, _pack(is_conflict), mask=is_uncertain)


@triton.jit
def _first_slot(bins: tl.tensor) -> tl.tensor:
    return tl.load(bins).to(tl.int64) * BIN


@triton.jit
def _cutoff(bits: tl.tensor, boxes: tl.tensor) -> tl.tensor:
    """The cutoff in the boxes' precision. As a float argument, Triton would round it to float32."""
    return bits.to(tl.int64).to(tl.float64, bitcast=True).to(boxes.dtype.element_ty)


@triton.jit
def _pack(flags: tl.tensor) -> tl.tensor:
    """Pack the BIN flags of the last axis into the bits of one number."""
    return tl.sum(flags.to(tl.int32) << tl.arange(0, BIN)[None, None, :], 2, keep_dims=True)


@kernel
def decide(
    slots: tl.tensor,
    count: tl.int64,
    bins: Bins,
    tiles: Tiles,
    counters: tl.tensor,
    out: tl.tensor,
    BLOCK: tl.constexpr,
    TILE_BLOCK: tl.constexpr,
) -> None:
    """Write whether each row is dropped, however long the chains of conflicts are.

    A program loops until its rows are decided, which may depend on earlier rows. It gets its rows
    from an atomic counter (a ticket). So the earlier rows belong to programs that have already
    started, and the kernel cannot hang.
    """
    row, in_range = lanes(tl.atomic_add(counters + TICKETS, 1), count, BLOCK)
    slot, is_undecided, is_dropped = tl.load(slots + row), in_range, tl.zeros((BLOCK,), tl.int1)
    bin_index, bit = slot // BIN, slot % BIN
    first, length = tl.load(bins.first_tile + bin_index), tl.load(bins.tile_count + bin_index)
    while any_lane(is_undecided):
        kept, not_dropped = (
            tl.zeros((BLOCK, TILE_BLOCK), tl.int32),
            tl.zeros((BLOCK, TILE_BLOCK), tl.int32),
        )
        for step in range(0, tl.max(tl.where(is_undecided, length, 0)), TILE_BLOCK):
            steps = step + tl.arange(0, TILE_BLOCK)[None, :]
            tile, wanted = first[:, None] + steps, is_undecided[:, None] & (steps < length[:, None])
            conflicts = tl.load(tiles.conflicts + tile * BIN + bit[:, None], mask=wanted, other=0)
            other = tl.load(tiles.earlier_bin + tile, mask=conflicts != 0, other=0)
            decisions = tl.load(bins.decisions + other, mask=conflicts != 0, other=0, volatile=True)
            kept |= conflicts & decisions.to(tl.int32)
            not_dropped |= conflicts & ~(decisions >> BIN).to(tl.int32)
        is_suppressed = tl.max((kept != 0).to(tl.int32), 1) > 0
        is_decided = is_undecided & (
            is_suppressed | (tl.max((not_dropped != 0).to(tl.int32), 1) == 0)
        )
        decision = tl.full((BLOCK,), 1, tl.int64) << tl.where(is_suppressed, bit + BIN, bit)
        tl.atomic_or(bins.decisions + bin_index, decision, mask=is_decided, sem="relaxed")
        is_undecided, is_dropped = is_undecided & ~is_decided, is_dropped | is_suppressed
    tl.store(out + row, is_dropped, mask=in_range)


@kernel
def find_suppressors(
    rows: tl.tensor,
    count: tl.int64,
    bins: Bins,
    tiles: Tiles,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Write the first kept row that each row conflicts with, or else the row itself."""
    slot, in_range = lanes(tl.program_id(0), count, BLOCK)
    row, bit = tl.load(rows + slot), tl.arange(0, BIN)[None, :]
    first, length = tl.load(bins.first_tile + slot // BIN), tl.load(bins.tile_count + slot // BIN)
    suppressor = row
    for step in range(tl.max(length)):
        tile, wanted = first + step, step < length
        other = tl.load(tiles.earlier_bin + tile, mask=wanted, other=0).to(tl.int64)
        conflicts = tl.load(tiles.conflicts + tile * BIN + slot % BIN, mask=wanted, other=0)
        kept = (conflicts & tl.load(bins.decisions + other).to(tl.int32))[:, None]
        found = tl.load(
            rows + other[:, None] * BIN + bit, mask=((kept >> bit) & 1) != 0, other=count
        )
        suppressor = tl.minimum(suppressor, tl.min(found, 1))
    tl.store(out + row, suppressor, mask=in_range)
