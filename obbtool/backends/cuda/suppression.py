"""The launches of greedy NMS. `kernels.suppression` gives the method."""

import struct
from typing import NamedTuple

from triton import cdiv

from obbtool.arrays import Array, type_name
from obbtool.backends.cuda.kernels import suppression as kernels
from obbtool.backends.cuda.kernels.suppression import Bins, Tiles
from obbtool.backends.cuda.launch import Launcher, question

BIN = kernels.BIN.value
ROOM, TILES_A_BIN = 1 << 21, 64
"""NMS holds this many tiles, which take 285 MB, or so many for each bin if that is more."""


class Decided(NamedTuple):
    is_dropped: Array
    rows: Array
    """The row in each slot of the bins."""
    bins: Bins
    tiles: Tiles

    def suppressors(self, launch: Launcher) -> Array:
        count, out = len(self.rows), self.rows.new_empty(len(self.rows))
        block = launch.blocks.fit(launch.blocks.bins * 8, count)
        arguments = self.rows, count, self.bins, self.tiles, out
        launch(kernels.name_suppressors, cdiv(count, block), *arguments, BLOCK=block)
        return out


def decide(
    boxes: Array, codes: Array, mode: str, cutoff: float, launch: Launcher
) -> Decided | None:
    """None if there is no room for the tiles. Only where that could happen does the host wait."""
    empty, blocks, asked = launch.device.empty, launch.blocks, question(boxes, boxes, mode)
    count, bin_count = len(boxes), cdiv(len(boxes), BIN)
    items, some_bins = blocks.fit(blocks.items, count), blocks.fit(blocks.bins, bin_count)

    keys = empty((count,), "int64")
    launch(kernels.place, cdiv(count, items), boxes, codes, count, keys, asked.a_width, items)
    keys, rows = keys.sort()
    fields, slots = launch.fields(boxes, asked.form), empty((count,), "int64")
    bins = Bins(
        empty((4, bin_count), type_name(boxes)),
        empty((2, bin_count), "int32"),
        *(empty((bin_count,), dtype) for dtype in ("int64", "int32", "int64")),
    )
    counters, programs = empty((2,), "int64"), cdiv(bin_count, some_bins)
    arguments = boxes, keys, rows, count, fields, slots, bins, counters
    launch(kernels.fill_bins, programs, *arguments, asked, some_bins)

    room = min(bin_count**2, max(ROOM, TILES_A_BIN * bin_count))
    own, other = empty((room,), "int32"), empty((room,), "int32")
    others = blocks.fit(256, bin_count)
    launch(
        kernels.find_tiles, programs, bins, bin_count, own, other, room, counters, some_bins, others
    )
    most = room if room == bin_count**2 else counters.tolist()[kernels.TILES.value]
    if most > room:
        return None

    tiles, together = Tiles(own, other, empty((most, BIN), "int32")), blocks.fit(blocks.tiles, most)
    # Triton would round a float argument to float32.
    (cutoff_bits,) = struct.unpack("q", struct.pack("d", cutoff))
    launch(
        kernels.find_rivals,
        min(blocks.programs, most),
        *(boxes, codes, rows, fields, count, tiles, counters, cutoff_bits),
        *(asked, together, min(blocks.steps, BIN)),
        num_warps=1,
    )
    is_dropped = empty((count,), "bool")
    launch(
        kernels.decide,
        cdiv(count, items),
        *(slots, count, bins, tiles, counters, is_dropped),
        BLOCK=items,
        TOGETHER=4,
    )
    return Decided(is_dropped, rows, bins, tiles)
