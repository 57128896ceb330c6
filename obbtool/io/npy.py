"""NumPy's .npy files as arrays, and back."""

import io
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from obbtool.core.errors import ObbError
from obbtool.io.files.source import InputFile

_HEADER_READERS = {
    (1, 0): npy_format.read_array_header_1_0,
    (2, 0): npy_format.read_array_header_2_0,
}


def recognises(file: InputFile) -> bool:
    return file.suffix == ".npy" or file.start.startswith(npy_format.MAGIC_PREFIX)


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
    """Yield an NPY file in pieces, for an array that arrives a few rows at a time."""
    layout = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(header := io.BytesIO(), layout)
    yield header.getvalue()
    for flat in map(np.ravel, blocks):
        for start in range(0, flat.size, step := 1 << 20):
            yield flat[start : start + step].tobytes()
