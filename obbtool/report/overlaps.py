"""The results of `obbtool iou`: a matrix, a list of aligned overlaps, or pairs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from obbtool.backends import Pairs
from obbtool.boxes import Floats
from obbtool.errors import ObbError
from obbtool.formats import json_array, jsonl, npy
from obbtool.formats.sink import is_stream
from obbtool.ops.pairs import select
from obbtool.report.tables import table

FORMATS = ("json", "jsonl", "npy")
ABSENT = -1
"""The other side of an unmatched box."""
_BATCH = 1 << 16
_MOST_ROWS, _CELL_WIDTH = 200, 8


def format_for(target: str, sparse: bool) -> str:
    """The format that a path's extension asks for."""
    extension = Path(target).suffix.lower().removeprefix(".")
    if extension in FORMATS:
        return extension
    if is_stream(target):
        return "jsonl" if sparse else "json"
    raise ObbError(f"{target}: end the name with .json, .jsonl or .npy, or pass --to.")


def with_unmatched(matches: Pairs, a_count: int, b_count: int) -> Pairs:
    """Every box of A in order, with its match if it has one; then B's unmatched boxes."""
    lone_b = np.setdiff1d(np.arange(b_count), matches.b)
    a = np.append(np.arange(a_count), np.full(len(lone_b), ABSENT))
    b = np.append(np.full(a_count, ABSENT), lone_b)
    overlaps = np.zeros(len(a), matches.iou.dtype)
    b[matches.a], overlaps[matches.a] = matches.b, matches.iou
    return Pairs(a, b, overlaps)


def encode(result: Floats | Pairs, format: str) -> Iterator[bytes]:
    if format == "npy":
        return npy.encode_array(np.column_stack(result) if isinstance(result, Pairs) else result)
    batches = _pair_records(result) if isinstance(result, Pairs) else _rows(result)
    return jsonl.encode_lines(batches) if format == "jsonl" else json_array.encode_array(batches)


def as_table(overlaps: Floats, mode: str, screen_width: int) -> str:
    """As much of a matrix, or of aligned overlaps, as a screen can show."""
    matrix = overlaps[:, None] if overlaps.ndim == 1 else overlaps
    corner = matrix[:_MOST_ROWS, : max(1, screen_width // _CELL_WIDTH - 1)]
    header = ["row", mode] if overlaps.ndim == 1 else ["A \\ B", *map(str, range(corner.shape[1]))]
    rows = [
        [str(number), *(f"{value:.4f}" if value else "0" for value in row)]
        for number, row in enumerate(corner.tolist())
    ]
    text = table(header, rows)
    if corner.size < matrix.size:
        sizes = ("{:,} x {:,}".format(*array.shape) for array in (corner, matrix))
        text += f"\n\nThis is {' of '.join(sizes)}. For all, use -o FILE, a pipe or --pairs."
    return text


def _rows(overlaps: Floats) -> Iterator[list[Any]]:
    step = max(1, _BATCH // max(1, overlaps[:1].size))
    for start in range(0, len(overlaps), step):
        yield overlaps[start : start + step].tolist()


def _pair_records(pairs: Pairs) -> Iterator[list[Any]]:
    for start in range(0, len(pairs.a), _BATCH):
        part = select(pairs, slice(start, start + _BATCH))
        yield [
            {"a": None if a == ABSENT else a, "b": None if b == ABSENT else b, "iou": overlap}
            for a, b, overlap in zip(*(column.tolist() for column in part), strict=True)
        ]
