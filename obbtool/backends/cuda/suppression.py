"""Launch the kernels of greedy NMS. `kernels.suppression` describes the method."""

import struct
from typing import NamedTuple

import torch
from torch import Tensor

from obbtool.backends.cuda.kernels import suppression as kernels
from obbtool.backends.cuda.kernels.common import overlap_spec
from obbtool.backends.cuda.kernels.suppression import Bins, Tiles
from obbtool.backends.cuda.launch import Launcher, cdiv, empty_fields
from obbtool.core.arrays import dtype_name

BIN = kernels.BIN.value
MAX_TILES, TILES_PER_BIN = 1 << 21, 64
"""NMS stores up to MAX_TILES tiles (294 MB), or TILES_PER_BIN for each bin if that is more."""
_TILES_AT_ONCE = 4
"""How many of its tiles a row reads in one step of `kernels.decide`."""


class NmsResult(NamedTuple):
    is_dropped: Tensor
    rows: Tensor
    """The row in each slot of the bins."""
    bins: Bins
    tiles: Tiles

    def suppressors(self, launch: Launcher) -> Tensor:
        count, out = len(self.rows), torch.empty_like(self.rows)
        block = launch.fit(launch.blocks.bins * 8, count)
        arguments = self.rows, count, self.bins, self.tiles, out, block
        launch(kernels.find_suppressors, cdiv(count, block), *arguments)
        return out


def decide(
    boxes: Tensor, codes: Tensor | None, mode: str, cutoff: float, launch: Launcher
) -> NmsResult | None:
    """Run NMS, or return None if the tiles do not fit. The host waits only if they may not."""

    def empty(dtype: torch.dtype, *shape: int) -> Tensor:
        return boxes.new_empty(shape, dtype=dtype)

    (count, width), blocks = boxes.shape, launch.blocks
    spec, bin_count = overlap_spec(width, width, mode, dtype_name(boxes)), cdiv(count, BIN)
    items, bin_block = launch.fit(blocks.items, count), launch.fit(blocks.bins, bin_count)

    keys = empty(torch.int64, count)
    launch(
        kernels.make_keys, cdiv(count, items), boxes, width, codes, count, keys, spec.a_kind, items
    )
    keys, rows = keys.sort()
    fields, slots = empty_fields(boxes, spec.form), empty(torch.int64, count)
    bins = Bins(
        bounds=empty(boxes.dtype, 4, bin_count),
        groups=empty(torch.int32, 2, bin_count),
        first_tile=empty(torch.int64, bin_count),
        tile_count=empty(torch.int32, bin_count),
        decisions=empty(torch.int64, bin_count),
    )
    counters, programs = empty(torch.int64, 2), cdiv(bin_count, bin_block)
    fill_arguments = boxes, width, keys, rows, count, fields, slots, bins, counters
    launch(kernels.fill_bins, programs, *fill_arguments, spec, bin_block)

    capacity = min(bin_count**2, max(MAX_TILES, TILES_PER_BIN * bin_count))
    tile_bins = empty(torch.int32, capacity), empty(torch.int32, capacity)
    sizes = bin_block, launch.fit(256, bin_count)
    launch(kernels.find_tiles, programs, bins, bin_count, *tile_bins, capacity, counters, *sizes)
    tile_count = capacity if capacity == bin_count**2 else counters.tolist()[kernels.TILES.value]
    if tile_count > capacity:
        return None

    tiles = Tiles(*tile_bins, empty(torch.int32, tile_count, BIN), empty(torch.int32, tile_count))
    (cutoff_bits,) = struct.unpack("q", struct.pack("d", cutoff))
    programs = min(blocks.programs, tile_count)
    sizes = launch.fit(blocks.tiles, tile_count), min(blocks.steps, BIN)
    common = width, rows, count, tiles, counters, cutoff_bits, spec, *sizes
    launch(kernels.find_conflicts, programs, fields, codes, *common, num_warps=1)
    launch(kernels.recompute_conflicts, programs, boxes, *common, num_warps=1)

    is_dropped = empty(torch.bool, count)
    arguments = slots, count, bins, tiles, counters, is_dropped
    launch(kernels.decide, cdiv(count, items), *arguments, items, _TILES_AT_ONCE)
    return NmsResult(is_dropped, rows, bins, tiles)
