"""NumPy's .npy: a bare array."""

import io
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from obbtool.arrays import Floats
from obbtool.boxes.kinds import BoxColumn, as_floats, kind_of
from obbtool.detections import Detections, Origins
from obbtool.errors import ObbError, listed, warn
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared import bare
from obbtool.formats.shared.dropped import warn_of_lost_columns
from obbtool.names import Names

_HEADER_READERS = {
    (1, 0): npy_format.read_array_header_1_0,
    (2, 0): npy_format.read_array_header_2_0,
}


def recognises(file: InputFile) -> bool:
    return file.suffix == ".npy" or file.start.startswith(npy_format.MAGIC_PREFIX)


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    array = as_floats(parse_numbers(file), file.name)
    if array.ndim not in (1, 2):
        raise ObbError(
            f"{file.name}: the array has shape {array.shape}. Reshape it to one row a box. A batch "
            "of boxes needs `nms --scores FILE`, and a detector's raw output `obbtool decode`."
        )
    if len(array):
        rows = np.atleast_2d(array)
        origins = Origins.within(f"{file.name}, row", np.arange(1, len(rows) + 1))
        yield bare.from_rows(rows, origins, options)


def parse_numbers(file: InputFile) -> NDArray[Any]:
    array = parse(file.data, file.name)
    if array.dtype.kind not in "fiu":
        raise ObbError(
            f"{file.name}: the array's type is {array.dtype}. Save plain numbers instead."
        )
    return array


def parse(data: bytes, place: str) -> NDArray[Any]:
    """Unlike `numpy.load`, this checks the header against the file before it allocates."""
    stream = io.BytesIO(data)
    try:
        shape, fortran_order, dtype = _HEADER_READERS[npy_format.read_magic(stream)](stream)
    except Exception:  # NumPy's header parser lets tokenizer and syntax errors through.
        raise ObbError(
            f"{place}: this is not an NPY file, or its header is damaged or truncated. Write "
            "it again with numpy.save; pickles are never loaded."
        ) from None
    if dtype.hasobject:
        raise ObbError(
            f"{place}: the array holds pickled objects, which could run code and are never "
            "loaded. Save a numeric array: numpy.save(path, numpy.asarray(boxes, float))."
        )
    if dtype.kind not in "fiubSU" or not dtype.itemsize:
        raise ObbError(f"{place}: the array's type is {dtype}. Save plain numbers instead.")
    count, present = math.prod(shape), len(data) - stream.tell()
    if min(shape, default=0) < 0 or count * dtype.itemsize != present:
        fault = "is truncated" if count * dtype.itemsize > present else "holds more than one array"
        raise ObbError(
            f"{place}: the file {fault}: shape {shape} needs {count * dtype.itemsize:,} bytes, "
            f"and there are {present:,}. Write it again."
        )
    flat = np.frombuffer(data, dtype, count, stream.tell())
    return flat.reshape(shape, order="F" if fortran_order else "C").copy()


def encode_array(array: NDArray[Any]) -> Iterator[bytes]:
    """An NPY file in pieces, so that a large matrix is never copied whole."""
    return encode_blocks(array.shape, array.dtype, [array])


def encode_blocks(
    shape: tuple[int, ...], dtype: np.dtype[Any], blocks: Iterable[NDArray[Any]]
) -> Iterator[bytes]:
    """The same, of an array that comes a few rows at a time."""
    layout = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(header := io.BytesIO(), layout)
    yield header.getvalue()
    for flat in map(np.ravel, blocks):
        for start in range(0, flat.size, step := 1 << 20):
            yield flat[start : start + step].tobytes()


def _columns(detections: Detections) -> dict[str, Floats]:
    columns = {"box": detections.boxes}
    if detections.scores is not None:
        columns["score"] = detections.required_scores()
    if any(name is not None for name in detections.labels.used()):
        columns["label"] = _class_numbers(detections.labels).astype(detections.boxes.dtype)
    return columns


def _is_numbered(labels: Names) -> bool:
    """Whether each class is an index, and small enough for float32."""
    return all(isinstance(name, int) and abs(name) <= 1 << 24 for name in labels.used())


def _class_numbers(labels: Names) -> NDArray[Any]:
    return np.array(labels.tolist()) if _is_numbered(labels) else labels.codes


def encode(detections: Detections) -> Iterator[bytes]:
    return encode_array(np.column_stack(list(_columns(detections).values())))


def warn_of_losses(detections: Detections) -> None:
    if not len(detections):
        return
    warn_of_lost_columns(detections, "NPY", holds=["score"])
    names, width = list(_columns(detections)), detections.boxes.shape[1]
    if len(list(detections.geometry.by_kind())) > 1:
        warn("NPY holds one kind of box, so all were written as corners.")
    if "label" in names and not _is_numbered(detections.labels):
        table = listed(detections.labels.table, 100)
        warn(f"NPY cannot hold class names, so they are numbered from 0: {table}.")
    if bare.usual_kind(width + len(names) - 1) != kind_of(width) or names == ["box", "label"]:
        warn(f"NPY does not name its columns; read this file with --columns {','.join(names)}.")


FORMAT = Format(
    recognises=recognises,
    read=read,
    holds_angles=True,
    encode=encode,
    is_text=False,
    shapes=lambda detections: BoxColumn(detections.boxes),
    warn_of_losses=warn_of_losses,
)
