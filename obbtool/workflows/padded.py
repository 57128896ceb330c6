"""`nms --padded`: detections as an array of fixed shape, as Paddle-Lite's MLU bridge gives them."""

import numpy as np

from obbtool.core import progress
from obbtool.core.arguments import FilePath
from obbtool.core.arrays import Indices
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, quote_list
from obbtool.core.names import Names
from obbtool.io import arrays
from obbtool.io.files.guard import replaced_inputs
from obbtool.io.files.sink import is_stream, write_file
from obbtool.io.writing import Decimals
from obbtool.ops.nms.arrays import pad

_MAX_INDEX = 1 << 24


def write_padded(
    path: FilePath, format: str, length: int, decimals: Decimals, detections: Detections
) -> None:
    """Write rows of class, score and box as an array [images, length, 2 + size], padded with -1.

    The rows of an image are sorted by class. Within a class, they stay in input order.
    """
    if not is_stream(path) and replaced_inputs([path]):
        raise ObbError(
            f"{path} is also an input, and would be overwritten. Choose another name for the "
            "output."
        )
    detections = decimals.apply(detections, as_text=format != "npy")
    images, image_count = _to_numbers(detections.images, "Images")
    labels, _ = _to_numbers(detections.labels, "Classes")
    scores, boxes = detections.required_scores(), detections.boxes
    rows = np.column_stack([labels.astype(boxes.dtype), scores, boxes])
    counts = np.bincount(images, minlength=image_count)
    array = pad(rows[np.lexsort((labels, images))], counts, length)
    write_file(path, arrays.encode_array(array, format))


def _to_numbers(names: Names, title: str) -> tuple[Indices, int]:
    """A number for each row, and the count of numbers. Integer names are used as they are."""
    indices = [name for name in names.table if isinstance(name, int) and 0 <= name < _MAX_INDEX]
    if len(indices) == len(names.table):
        return np.array(indices, np.int64)[names.codes], max(indices, default=-1) + 1
    if names.table != (None,):
        progress.note(
            f"{title} are numbered from 0 in the output array, in this order: "
            f"{quote_list(names.table, 100)}."
        )
    return names.codes, len(names.table)
