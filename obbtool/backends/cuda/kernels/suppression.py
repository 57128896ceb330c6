"""Greedy NMS of rows that are in descending order of score.

Rows are sorted along a Hilbert curve into bins of 32. Each two bins that meet make a tile, with a
bit for each pair in which the earlier row overlaps the later by more than the cutoff. A row is
dropped once one of those rivals is kept, and kept once all of them are dropped.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from obbtool.backends.cuda.kernels.boxes import number, read
from obbtool.backends.cuda.kernels.careful import careful_overlap
from obbtool.backends.cuda.kernels.common import DOUBTFUL, RBOX, UPRIGHT, anywhere, lanes
from obbtool.backends.cuda.kernels.geometry import overlap
from obbtool.backends.cuda.kernels.shapes import (
    BOTTOM,
    LEFT,
    RIGHT,
    TOP,
    bounds_intersect,
    describe,
    load,
    load_bounds,
    store,
    stored_corner,
)

BIN = tl.constexpr(32)
BITS, MASK = tl.constexpr(21), tl.constexpr(2**21 - 1)
"""A key has this many bits each of the group, x and y. What wraps round only costs time."""
TILES, TICKETS = tl.constexpr(0), tl.constexpr(1)
"""The two counters."""


class Bins(NamedTuple):
    """The arrays that have an entry for each bin."""

    bounds: tl.tensor
    """[4, bins]"""
    groups: tl.tensor
    """[2, bins]: the first and the last group, as the keys have them."""
    first_tile: tl.tensor
    tile_count: tl.tensor
    fates: tl.tensor
    """A bit for each row that is known to be kept, and above those one for each that is dropped."""


class Tiles(NamedTuple):
    own: tl.tensor
    other: tl.tensor
    rivals: tl.tensor
    """[tiles, BIN]: for each row of the own bin, a bit for each rival in the other."""


@triton.jit(do_not_specialize=["count"])
def place(
    boxes: tl.tensor,
    codes: tl.tensor,
    count: tl.int64,
    keys: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Give each row a key: its group, and then its place on the curve.

    The curve's cells are a fraction of a typical box, which outliers and giants hardly change.
    """
    sample = boxes + (tl.arange(0, 64) * count // 64) * WIDTH
    if WIDTH == RBOX:
        size = number(sample, 2) + number(sample, 3)
    else:
        far = sample + WIDTH // 4 * 2
        size = tl.abs(number(far, 0) - number(sample, 0)) + tl.abs(
            number(far, 1) - number(sample, 1)
        )
    exponents, has_size = size.to(tl.int64, bitcast=True) >> 52, size > 0
    typical = tl.sum(exponents) // tl.maximum(tl.sum(has_size.to(tl.int64)), 1)
    scale = ((0x7FE + 4 - tl.maximum(typical, 4)) << 52).to(tl.float64, bitcast=True)

    k, exists = lanes(tl.program_id(0), count, BLOCK)
    x, y = _cell(number(boxes, k * WIDTH) * scale), _cell(number(boxes, k * WIDTH + 1) * scale)
    key = tl.zeros_like(k)
    if codes is not None:
        key = tl.load(codes + k).to(tl.int64) & MASK
    for level in range(BITS):
        right, down = (x >> (BITS - 1 - level)) & 1, (y >> (BITS - 1 - level)) & 1
        key = (key << 2) | ((3 * right) ^ down)
        mirror = -(right & (1 - down))
        x, y = tl.where(down == 0, y, x) ^ mirror, tl.where(down == 0, x, y) ^ mirror
    tl.store(keys + k, key, mask=exists)


@triton.jit
def _cell(values: tl.tensor) -> tl.tensor:
    return tl.where(tl.abs(values) < 2.0**62, values, 0.0).to(tl.int64).to(tl.int32)


@triton.jit(do_not_specialize=["count"])
def fill_bins(
    boxes: tl.tensor,
    keys: tl.tensor,
    rows: tl.tensor,
    count: tl.int64,
    fields: tl.tensor,
    slots: tl.tensor,
    bins: Bins,
    counters: tl.tensor,
    Q: tl.constexpr,
    BINS: tl.constexpr,
) -> None:
    """Prepare the boxes in sorted order, note each row's slot, and bound each bin."""
    total = tl.cdiv(count, BIN)
    own, has_bin = lanes(tl.program_id(0), total, BINS)
    slot = own[:, None] * BIN + tl.arange(0, BIN)[None, :]
    exists, slot = slot < count, tl.minimum(slot, count - 1)
    row = tl.load(rows + slot)
    shape = describe(read(boxes + row * Q.a_width, Q.a_width), Q.a_width, Q.a_corners, Q)
    store(fields + slot, count, shape, exists, Q.a_width, Q.a_corners, Q)
    tl.store(slots + row, slot, mask=exists)

    bounds, groups = bins.bounds + own, tl.load(keys + slot) >> (2 * BITS)
    tl.store(bounds + LEFT * total, tl.min(shape.bounds.left, 1), mask=has_bin)
    tl.store(bounds + TOP * total, tl.min(shape.bounds.top, 1), mask=has_bin)
    tl.store(bounds + RIGHT * total, tl.max(shape.bounds.right, 1), mask=has_bin)
    tl.store(bounds + BOTTOM * total, tl.max(shape.bounds.bottom, 1), mask=has_bin)
    tl.store(bins.groups + own, tl.min(groups, 1), mask=has_bin)
    tl.store(bins.groups + total + own, tl.max(groups, 1), mask=has_bin)
    tl.store(bins.fates + own, 0, mask=has_bin)
    if tl.program_id(0) == 0:
        tl.store(counters + tl.arange(0, 2), 0)


@triton.jit(do_not_specialize=["count", "room"])
def find_tiles(
    bins: Bins,
    count: tl.int64,
    own_bins: tl.tensor,
    other_bins: tl.tensor,
    room: tl.int64,
    counters: tl.tensor,
    BINS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """List the tiles of each of `count` bins, as far as there is room. All of them are counted."""
    own, exists = lanes(tl.program_id(0), count, BINS)
    found = tl.zeros((BINS, BLOCK), tl.int32)
    for start in range(0, count, BLOCK):
        found += _meet(bins, count, own, start + tl.arange(0, BLOCK)).to(tl.int32)
    counts = tl.where(exists, tl.sum(found, 1), 0).to(tl.int64)
    tile = tl.atomic_add(counters + TILES, tl.sum(counts)) + tl.cumsum(counts) - counts
    tl.store(bins.first_tile + own, tile, mask=exists)
    tl.store(bins.tile_count + own, counts, mask=exists)
    for start in range(0, count, BLOCK):
        others = start + tl.arange(0, BLOCK)
        meet = _meet(bins, count, own, others) & exists[:, None]
        if anywhere(meet):
            tiles = tile[:, None] + tl.cumsum(meet.to(tl.int32), 1) - 1
            tl.store(own_bins + tiles, own[:, None], mask=meet & (tiles < room))
            tl.store(other_bins + tiles, others[None, :], mask=meet & (tiles < room))
            tile += tl.sum(meet.to(tl.int32), 1)


@triton.jit
def _meet(bins: Bins, count: tl.tensor, own: tl.tensor, others: tl.tensor) -> tl.tensor:
    i, j = own[:, None], tl.minimum(others, count - 1)[None, :]
    meet = bounds_intersect(
        load_bounds(bins.bounds + i, count), load_bounds(bins.bounds + j, count)
    )
    meet &= tl.load(bins.groups + i) <= tl.load(bins.groups + count + j)
    meet &= tl.load(bins.groups + j) <= tl.load(bins.groups + count + i)
    return meet & (others < count)[None, :]


@triton.jit(do_not_specialize=["count", "cutoff_bits"])
def find_rivals(
    boxes: tl.tensor,
    codes: tl.tensor,
    rows: tl.tensor,
    fields: tl.tensor,
    count: tl.int64,
    tiles: Tiles,
    counters: tl.tensor,
    cutoff_bits: tl.int64,
    Q: tl.constexpr,
    TOGETHER: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """Fill in the tiles. Only the device knows their number, so the programs take turns at them.

    In float32, a pair near the cutoff is decided by its overlap in float64, rounded.
    """
    total, bit = tl.load(counters + TILES), tl.arange(0, BIN)[None, None, :]
    cutoff = cutoff_bits.to(tl.int64).to(tl.float64, bitcast=True).to(fields.dtype.element_ty)
    for block in range(tl.program_id(0), tl.cdiv(total, TOGETHER), tl.num_programs(0)):
        tile = tl.minimum(block * TOGETHER + tl.arange(0, TOGETHER), total - 1)[:, None, None]
        j = tl.load(tiles.other + tile).to(tl.int64) * BIN + bit
        exists, j = j < count, tl.minimum(j, count - 1)
        earlier, other = (
            tl.load(rows + j),
            load(fields + j, count, load_bounds(fields + j, count), Q),
        )
        first = tl.load(tiles.own + tile).to(tl.int64) * BIN
        for step in range(0, BIN, STEPS):
            steps = step + tl.arange(0, STEPS)[None, :, None]
            i = tl.minimum(first + steps, count - 1)
            later, bounds = tl.load(rows + i), load_bounds(fields + i, count)
            are_rivals = bounds_intersect(bounds, other.bounds) & (earlier < later) & exists
            if codes is not None:
                are_rivals &= tl.load(codes + earlier) == tl.load(codes + later)
            if anywhere(are_rivals):
                values = overlap(other, load(fields + i, count, bounds, Q), stored_corner, Q)
                is_doubtful = values == DOUBTFUL
                if Q.form != UPRIGHT and values.dtype == tl.float32:
                    is_doubtful |= tl.abs(values - cutoff) < Q.tolerance
                is_doubtful &= are_rivals
                if anywhere(is_doubtful):
                    a, b = boxes + earlier * Q.a_width, boxes + later * Q.a_width
                    settled = careful_overlap(
                        read(a, Q.a_width), read(b, Q.a_width), is_doubtful, Q
                    )
                    values = tl.where(is_doubtful, settled, values)
                are_rivals &= values > cutoff
            words = tl.sum(are_rivals.to(tl.int32) << bit, 2, keep_dims=True)
            tl.store(tiles.rivals + tile * BIN + steps, words)


@triton.jit(do_not_specialize=["count"])
def decide(
    slots: tl.tensor,
    count: tl.int64,
    bins: Bins,
    tiles: Tiles,
    counters: tl.tensor,
    out: tl.tensor,
    BLOCK: tl.constexpr,
    TOGETHER: tl.constexpr,
) -> None:
    """Write whether each row is dropped, however long the chains of rivals are.

    A program goes on until its rows are decided, which may depend on earlier rows. It takes its
    rows by drawing a ticket, so those belong to programs that have started, and it cannot hang.
    """
    row, exists = lanes(tl.atomic_add(counters + TICKETS, 1), count, BLOCK)
    slot, is_open, is_dropped = tl.load(slots + row), exists, tl.zeros((BLOCK,), tl.int1)
    own, bit = slot // BIN, slot % BIN
    first, length = tl.load(bins.first_tile + own), tl.load(bins.tile_count + own)
    while anywhere(is_open):
        kept, standing = (
            tl.zeros((BLOCK, TOGETHER), tl.int32),
            tl.zeros((BLOCK, TOGETHER), tl.int32),
        )
        for step in range(0, tl.max(tl.where(is_open, length, 0)), TOGETHER):
            steps = step + tl.arange(0, TOGETHER)[None, :]
            tile, wanted = first[:, None] + steps, is_open[:, None] & (steps < length[:, None])
            rivals = tl.load(tiles.rivals + tile * BIN + bit[:, None], mask=wanted, other=0)
            other = tl.load(tiles.other + tile, mask=rivals != 0, other=0)
            fates = tl.load(bins.fates + other, mask=rivals != 0, other=0, volatile=True)
            kept |= rivals & fates.to(tl.int32)
            standing |= rivals & ~(fates >> BIN).to(tl.int32)
        loses = tl.max((kept != 0).to(tl.int32), 1) > 0
        ends = is_open & (loses | (tl.max((standing != 0).to(tl.int32), 1) == 0))
        fate = tl.full((BLOCK,), 1, tl.int64) << tl.where(loses, bit + BIN, bit)
        tl.atomic_or(bins.fates + own, fate, mask=ends, sem="relaxed")
        is_open, is_dropped = is_open & ~ends, is_dropped | loses
    tl.store(out + row, is_dropped, mask=exists)


@triton.jit(do_not_specialize=["count"])
def name_suppressors(
    rows: tl.tensor,
    count: tl.int64,
    bins: Bins,
    tiles: Tiles,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Write each row's first rival that is kept, or else the row itself."""
    slot, exists = lanes(tl.program_id(0), count, BLOCK)
    row, bit = tl.load(rows + slot), tl.arange(0, BIN)[None, :]
    first, length = tl.load(bins.first_tile + slot // BIN), tl.load(bins.tile_count + slot // BIN)
    suppressor = row
    for step in range(tl.max(length)):
        tile, wanted = first + step, step < length
        other = tl.load(tiles.other + tile, mask=wanted, other=0).to(tl.int64)
        rivals = tl.load(tiles.rivals + tile * BIN + slot % BIN, mask=wanted, other=0)
        kept = (rivals & tl.load(bins.fates + other).to(tl.int32))[:, None]
        found = tl.load(
            rows + other[:, None] * BIN + bit, mask=((kept >> bit) & 1) != 0, other=count
        )
        suppressor = tl.minimum(suppressor, tl.min(found, 1))
    tl.store(out + row, suppressor, mask=exists)
