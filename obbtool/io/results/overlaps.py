"""Print and write the results of `obbtool iou`: a matrix, aligned overlaps, or pairs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from obbtool.backends import Backend, Pairs
from obbtool.core.arguments import FilePath
from obbtool.core.arrays import Floats
from obbtool.core.boxes import Boxes
from obbtool.core.errors import option
from obbtool.io import arrays
from obbtool.io.files.json import encode_items, encode_lines
from obbtool.io.files.sink import check_room, write_file
from obbtool.io.results.markdown import text_table
from obbtool.io.results.model import figure
from obbtool.ops.iou import matrix_in_blocks
from obbtool.ops.measures import Measure
from obbtool.ops.pairs import select
from obbtool.ops.rounding import round_to_write

_UNMATCHED = -1
"""The index that stands for the missing partner of an unmatched box."""
_BATCH_PAIRS = 1 << 16
_MAX_ROWS = 200


def with_unmatched(matches: Pairs, a_count: int, b_count: int) -> Pairs:
    """Every box of A in order, with its match if it has one; then B's unmatched boxes."""
    unmatched_b = np.setdiff1d(np.arange(b_count), matches.b)
    a = np.append(np.arange(a_count), np.full(len(unmatched_b), _UNMATCHED))
    b = np.append(np.full(a_count, _UNMATCHED), unmatched_b)
    overlaps = np.zeros(len(a), matches.iou.dtype)
    b[matches.a], overlaps[matches.a] = matches.b, matches.iou
    return Pairs(a, b, overlaps)


def encode(result: Floats | Pairs, format: str, decimals: int | None) -> Iterator[bytes]:
    """Encode overlaps as "json", "jsonl" or "npy"."""
    as_text = format != "npy"
    if not isinstance(result, Pairs):
        return arrays.encode_array(round_to_write(result, decimals, as_text), format)
    result = result._replace(iou=round_to_write(result.iou, decimals, as_text))
    if not as_text:
        return arrays.encode_array(np.column_stack(result), format)
    batches = _pair_records(result)
    return encode_lines(batches) if format == "jsonl" else encode_items(batches)


def write_matrix(
    path: FilePath, a: Boxes, b: Boxes, measure: Measure, backend: Backend, decimals: int | None
) -> None:
    """Write a matrix as NPY, one block at a time, so that it need not fit in memory."""
    shape, dtype = (len(a), len(b)), np.result_type(a.dtype, b.dtype)
    check_room(path, len(a) * len(b) * dtype.itemsize)
    measure.warn_if_unsuited(a, b)
    blocks = matrix_in_blocks(a, b, measure, backend)
    rounded = (round_to_write(block, decimals, as_text=False) for block in blocks)
    write_file(path, arrays.encode_blocks(shape, dtype, rounded))


def matrix_text(overlaps: Floats, mode: str, screen_width: int, decimals: int | None) -> str:
    """Lay out as much of a matrix, or of aligned overlaps, as fits on a screen."""
    matrix = overlaps[:, None] if overlaps.ndim == 1 else overlaps
    corner = matrix[:_MAX_ROWS, : max(1, screen_width // (len(figure(1, decimals)) + 2) - 1)]
    header = ["row", mode] if overlaps.ndim == 1 else ["A \\ B", *map(str, range(corner.shape[1]))]
    rows = [
        [str(number), *(figure(value, decimals) if value else "0" for value in row)]
        for number, row in enumerate(corner.tolist())
    ]
    text = text_table(header, rows)
    if corner.size < matrix.size:
        sizes = ("{:,} x {:,}".format(*array.shape) for array in (corner, matrix))
        text += (
            f"\n\nThis shows only {' of the '.join(sizes)} values. To get all values, write them "
            f"to a file with -o FILE, pipe the output, or pass {option('pairs')}."
        )
    return text


def _pair_records(pairs: Pairs) -> Iterator[list[Any]]:
    for start in range(0, len(pairs.a), _BATCH_PAIRS):
        part = select(pairs, slice(start, start + _BATCH_PAIRS))
        yield [
            {
                "a": None if a == _UNMATCHED else a,
                "b": None if b == _UNMATCHED else b,
                "iou": overlap,
            }
            for a, b, overlap in zip(*(column.tolist() for column in part), strict=True)
        ]
