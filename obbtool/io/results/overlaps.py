"""Print and write the results of `obbtool iou`: a matrix, aligned overlaps, or pairs."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from obbtool.backends import Backend, Pairs
from obbtool.core.arguments import FilePath
from obbtool.core.arrays import Floats, Indices
from obbtool.core.boxes import Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import option
from obbtool.core.names import Name, Names, as_text
from obbtool.io import arrays
from obbtool.io.files.json import encode_items, encode_lines
from obbtool.io.files.sink import check_room, write_file
from obbtool.io.results.markdown import text_table
from obbtool.io.results.model import figure
from obbtool.ops.iou import matrix_in_blocks
from obbtool.ops.measures import Measure
from obbtool.ops.pairs import concatenate_pairs, in_order_of_a, select
from obbtool.ops.rounding import round_to_write

_UNMATCHED = -1
"""The index that stands for the missing partner of an unmatched box."""
_BATCH_PAIRS = 1 << 16
_MAX_ROWS = 200


class _PairRecord(Struct, omit_defaults=True, gc=False):
    a: int | None
    b: int | None
    iou: float
    image: Name = None
    label: Name = None


def with_unmatched(matches: Pairs, a_count: int, b_count: int) -> Pairs:
    """Every box of A in order, with its matches if it has any; then B's unmatched boxes."""
    only_a = np.flatnonzero(np.bincount(matches.a, minlength=a_count) == 0)
    only_b = np.flatnonzero(np.bincount(matches.b, minlength=b_count) == 0)

    def alone(rows: Indices) -> tuple[Indices, Floats]:
        return np.full(len(rows), _UNMATCHED), np.zeros(len(rows), matches.iou.dtype)

    of_a = in_order_of_a(concatenate_pairs([matches, Pairs(only_a, *alone(only_a))]))
    nobody, zeros = alone(only_b)
    return concatenate_pairs([of_a, Pairs(nobody, only_b, zeros)])


def names_of_pairs(pairs: Pairs, a: Detections, b: Detections) -> dict[str, Names]:
    """Each pair's image and class: that of its box of A, or else that of its box of B."""
    columns = {}
    for key, of_a, of_b in ("image", a.images, b.images), ("label", a.labels, b.labels):
        # Joining made B's names text, so those that A has as numbers get their type back.
        typed = {as_text(name): name for name in (*of_b.table, *of_a.table)}
        of_b = Names(of_b.codes, tuple(typed[as_text(name)] for name in of_b.table))
        # The index of a missing box, -1, picks a last row that has no name.
        names = Names.concatenate([of_a, of_b, Names.repeated(None, 1)])
        from_a, from_b = names.codes[pairs.a], names.codes[len(a) :][pairs.b]
        columns[key] = Names(np.where(from_a == names.codes[-1], from_b, from_a), names.table)
    return columns


def encode(
    result: Floats | Pairs, format: str, decimals: int | None, names: Mapping[str, Names] = {}
) -> Iterator[bytes]:
    """Encode overlaps as "json", "jsonl" or "npy". In JSON, pairs also get their `names`."""
    as_text = format != "npy"
    if not isinstance(result, Pairs):
        return arrays.encode_array(round_to_write(result, decimals, as_text), format)
    result = result._replace(iou=round_to_write(result.iou, decimals, as_text))
    if not as_text:
        return arrays.encode_array(np.column_stack(result), format)
    batches = _pair_records(result, names)
    return encode_lines(batches) if format == "jsonl" else encode_items(batches)


def write_matrix(
    path: FilePath, a: Boxes, b: Boxes, measure: Measure, backend: Backend, decimals: int | None
) -> None:
    """Write a matrix as NPY, one block at a time, so that it need not fit in memory."""
    shape, dtype = (len(a), len(b)), np.result_type(a.dtype, b.dtype)
    check_room(path, len(a) * len(b) * dtype.itemsize)
    measure.check_suited(a, b)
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


def _pair_records(pairs: Pairs, names: Mapping[str, Names]) -> Iterator[list[Any]]:
    for start in range(0, len(pairs.a), _BATCH_PAIRS):
        part = select(pairs, rows := slice(start, start + _BATCH_PAIRS))
        a, b = (np.where(side == _UNMATCHED, np.array(None), side) for side in (part.a, part.b))
        columns = a, b, part.iou, names["image"][rows], names["label"][rows]
        yield list(map(_PairRecord, *(column.tolist() for column in columns)))
