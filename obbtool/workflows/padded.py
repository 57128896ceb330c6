"""Detections as the array of fixed shape that Paddle-Lite's MLU bridge gives."""

import numpy as np

from obbtool.core import progress
from obbtool.core.arrays import Floats, Indices
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, listed
from obbtool.core.names import Names
from obbtool.io import arrays
from obbtool.io.decimals import Decimals
from obbtool.io.files.guard import replaced_inputs
from obbtool.io.files.sink import is_stream, write_file
from obbtool.io.files.source import FilePath
from obbtool.ops.nms.arrays import pad

_MAX_INDEX = 1 << 24


def as_padded(detections: Detections, length: int) -> Floats:
    """Rows of class, score and box as [images, length, 2 + size], by class, padded with -1.

    Within a class, rows stay in input order.
    """
    images, count = _numbered(detections.images, "Images")
    labels, _ = _numbered(detections.labels, "Classes")
    scores, boxes = detections.required_scores(), detections.boxes
    rows = np.column_stack([labels.astype(boxes.dtype), scores, boxes])
    return pad(rows[np.lexsort((labels, images))], np.bincount(images, minlength=count), length)


def _numbered(names: Names, what: str) -> tuple[Indices, int]:
    """Each row's number, and the total count. Integer names keep their values, gaps included."""
    indices = [name for name in names.table if isinstance(name, int) and 0 <= name < _MAX_INDEX]
    if len(indices) == len(names.table):
        return np.array(indices, np.int64)[names.codes], max(indices, default=-1) + 1
    if names.table != (None,):
        progress.note(f"{what} are numbered from 0: {listed(names.table, 100)}.")
    return names.codes, len(names.table)


def write_padded(
    path: FilePath, format: str, length: int, decimals: Decimals, detections: Detections
) -> None:
    if not is_stream(path) and replaced_inputs([path]):
        raise ObbError(f"{path} is also an input, and would be lost. Choose another name.")
    rows = as_padded(decimals.apply(detections, as_text=format != "npy"), length)
    write_file(path, arrays.encode_array(rows, format))
