"""The launches of greedy NMS. `kernels.suppression` gives the method."""

import struct
from typing import NamedTuple

import torch
from torch import Tensor

from obbtool.backends.cuda.kernels import suppression as kernels
from obbtool.backends.cuda.kernels.common import question
from obbtool.backends.cuda.kernels.suppression import Bins, Tiles
from obbtool.backends.cuda.launch import Launcher, cdiv, empty_fields
from obbtool.core.arrays import dtype_name

BIN = kernels.BIN.value
ROOM, TILES_A_BIN = 1 << 21, 64
"""NMS holds this many tiles, which take 294 MB, or so many for each bin if that is more."""
_TILES_AT_ONCE = 4
"""How many of its tiles a row reads in one step of `kernels.decide`."""


class Decided(NamedTuple):
    is_dropped: Tensor
    rows: Tensor
    """The row in each slot of the bins."""
    bins: Bins
    tiles: Tiles

    def suppressors(self, launch: Launcher) -> Tensor:
        count, out = len(self.rows), torch.empty_like(self.rows)
        block = launch.fit(launch.blocks.bins * 8, count)
        arguments = self.rows, count, self.bins, self.tiles, out, block
        launch(kernels.name_suppressors, cdiv(count, block), *arguments)
        return out


def decide(
    boxes: Tensor, codes: Tensor | None, mode: str, cutoff: float, launch: Launcher
) -> Decided | None:
    """None if there is no room for the tiles. Only where that could happen does the host wait."""

    def empty(dtype: torch.dtype, *shape: int) -> Tensor:
        return boxes.new_empty(shape, dtype=dtype)

    (count, width), blocks = boxes.shape, launch.blocks
    asked, bin_count = question(width, width, mode, dtype_name(boxes)), cdiv(count, BIN)
    items, some_bins = launch.fit(blocks.items, count), launch.fit(blocks.bins, bin_count)

    keys = empty(torch.int64, count)
    launch(kernels.place, cdiv(count, items), boxes, width, codes, count, keys, asked.a_kind, items)
    keys, rows = keys.sort()
    fields, slots = empty_fields(boxes, asked.form), empty(torch.int64, count)
    bins = Bins(
        bounds=empty(boxes.dtype, 4, bin_count),
        groups=empty(torch.int32, 2, bin_count),
        first_tile=empty(torch.int64, bin_count),
        tile_count=empty(torch.int32, bin_count),
        decisions=empty(torch.int64, bin_count),
    )
    counters, programs = empty(torch.int64, 2), cdiv(bin_count, some_bins)
    to_fill = boxes, width, keys, rows, count, fields, slots, bins, counters
    launch(kernels.fill_bins, programs, *to_fill, asked, some_bins)

    room = min(bin_count**2, max(ROOM, TILES_A_BIN * bin_count))
    tile_bins = empty(torch.int32, room), empty(torch.int32, room)
    sizes = some_bins, launch.fit(256, bin_count)
    launch(kernels.find_tiles, programs, bins, bin_count, *tile_bins, room, counters, *sizes)
    most = room if room == bin_count**2 else counters.tolist()[kernels.TILES.value]
    if most > room:
        return None

    tiles = Tiles(*tile_bins, empty(torch.int32, most, BIN), empty(torch.int32, most))
    (cutoff_bits,) = struct.unpack("q", struct.pack("d", cutoff))
    programs = min(blocks.programs, most)
    sizes = launch.fit(blocks.tiles, most), min(blocks.steps, BIN)
    shared = width, rows, count, tiles, counters, cutoff_bits, asked, *sizes
    launch(kernels.find_conflicts, programs, fields, codes, *shared, num_warps=1)
    launch(kernels.settle_conflicts, programs, boxes, *shared, num_warps=1)

    is_dropped = empty(torch.bool, count)
    arguments = slots, count, bins, tiles, counters, is_dropped
    launch(kernels.decide, cdiv(count, items), *arguments, items, _TILES_AT_ONCE)
    return Decided(is_dropped, rows, bins, tiles)
