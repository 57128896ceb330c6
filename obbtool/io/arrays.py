"""Read and write arrays of any shape, which need not be boxes: NPY, NPZ and nested JSON lists."""

import io
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from obbtool.core.arguments import FilePath
from obbtool.core.arrays import as_array
from obbtool.core.errors import ObbError, option, plural, quote_list, warn
from obbtool.core.names import Name, Names, as_name
from obbtool.core.values import FrozenStruct
from obbtool.io.files.json import (
    decode_lines,
    document,
    encode_items,
    encode_lines,
    has_several_lines,
)
from obbtool.io.files.sink import check_target, format_suffix, is_stream
from obbtool.io.files.source import InputFile

_HEADER_READERS = {
    (1, 0): npy_format.read_array_header_1_0,
    (2, 0): npy_format.read_array_header_2_0,
}
FORMATS = ("json", "jsonl", "npy")
_BATCH_VALUES = 1 << 16


class Arrays(FrozenStruct, frozen=True):
    """The arrays in a file, by name. Each is parsed only when it is requested."""

    place: str
    loaders: Mapping[str, Callable[[], NDArray[Any]]]

    def __contains__(self, name: str) -> bool:
        return name in self.loaders

    def numbers(self, name: str) -> NDArray[Any]:
        """Load a numeric array."""
        if name not in self:
            raise ObbError(
                f"{self.place}: there is no array named {name!r}, only "
                f"{quote_list(self.loaders, 10)}. Save it as numpy.savez(path, {name}=...)."
            )
        numbers: NDArray[Any] = as_array(self.loaders[name](), f"{self.place}, {name}")
        return numbers

    def warn_of_others(self, used: Collection[str], known: Collection[str]) -> None:
        """Warn about unused arrays, so that a misspelt name does not drop one silently."""
        if others := [name for name in self.loaders if name not in used]:
            warn(
                f"{self.place}: these arrays were not read: {quote_list(others)}. obbtool reads "
                f"only arrays named {quote_list(known, 9)}."
            )

    def names(self, name: str, count: int | None, each: str) -> list[Name]:
        """Load `count` names, as text or integers. `each` says what they name, such as "box"."""
        values = self.loaders[name]().ravel().tolist()
        if count is not None and len(values) != count:
            raise ObbError(
                f"{self.place}: {name!r} has {plural(len(values), 'value')}, but needs one for "
                f"each {each}, so {count:,} in total."
            )
        if {int, str}.issuperset(map(type, values)):
            return list(values)
        try:
            return [as_name(v.decode() if isinstance(v, bytes) else v) for v in values]
        except (TypeError, UnicodeDecodeError) as error:
            raise ObbError(f"{self.place}, {name}: {error}.") from None

    def image_names(self, count: int, stem: str | None) -> Names:
        """Name a batch's images from its `images` array, or else from `stem` and their index."""
        if "images" in self:
            return Names.from_values(self.names("images", count, "image of the batch"))
        if count == 1:
            return Names.from_values([stem])
        return Names.from_values(
            [index if stem is None else f"{stem}-{index}" for index in range(count)]
        )


def read_array(file: InputFile) -> NDArray[Any]:
    """Read a file's only array, keeping its dtype. JSON gives float64 or int64."""
    if is_archive(file):
        arrays = read_archive(file)
        if len(arrays.loaders) != 1:
            raise ObbError(
                f"{file.name}: one array is needed, but this file holds {len(arrays.loaders)}: "
                f"{quote_list(arrays.loaders)}. Save the one that you need with numpy.save."
            )
        return arrays.numbers(*arrays.loaders)
    if recognises(file):
        return parse_numbers(file)
    if not file.head.startswith(b"["):
        raise ObbError(f"{file.name}: this is not an array. Give NPY, NPZ or a JSON list.")
    if file.suffix == ".jsonl" or (file.suffix != ".json" and has_several_lines(file)):
        values = [value for lines in file.batches() for value in decode_lines(lines)]
    else:
        values = document(file)
    numbers: NDArray[Any] = as_array(values, file.name)
    return numbers


def read_archive(file: InputFile) -> Arrays:
    """Open an NPZ file."""
    from obbtool.io.files import zips

    def load(member: Any) -> NDArray[Any]:
        place = f"{file.name}, {member.filename.removesuffix('.npy')}"
        return _parse_npy(zips.read_member(archive, member, place), place)

    archive = zips.open_in_memory(file)
    members = (member for member in archive.infolist() if member.filename.endswith(".npy"))
    return Arrays(file.name, {member.filename[:-4]: partial(load, member) for member in members})


def from_files(**files: InputFile) -> Arrays:
    """Treat several files, of one array each, as one NPZ file."""
    place = " and ".join(file.name for file in files.values())
    return Arrays(place, {name: partial(read_array, file) for name, file in files.items()})


def holds_an_array(file: InputFile) -> bool:
    """Whether the input is an array of numbers, and not records or a folder."""
    if file.is_collection():
        return False
    is_list = re.match(rb"\[\s*[^\s{]", file.head)
    return recognises(file) or is_archive(file) or bool(is_list)


def is_archive(file: InputFile) -> bool:
    return file.suffix == ".npz" or (file.is_zipped() and not file.is_collection())


def recognises(file: InputFile) -> bool:
    return file.suffix == ".npy" or file.start.startswith(npy_format.MAGIC_PREFIX)


def parse_numbers(file: InputFile) -> NDArray[Any]:
    """Read an NPY file, which must hold numbers."""
    array = _parse_npy(file.data, file.name)
    if array.dtype.kind not in "fiu":
        raise ObbError(
            f"{file.name}: the array's type is {array.dtype}. Save plain numbers instead."
        )
    return array


def _parse_npy(data: bytes, place: str) -> NDArray[Any]:
    """Unlike `numpy.load`, this checks the header against the file's size before it allocates."""
    stream = io.BytesIO(data)
    try:
        shape, fortran_order, dtype = _HEADER_READERS[npy_format.read_magic(stream)](stream)
    except Exception:  # NumPy's header parser lets tokenizer and syntax errors through.
        raise ObbError(
            f"{place}: this is not an NPY file, or its header is damaged or truncated. Write it "
            "again with numpy.save. obbtool never loads pickle files."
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
        problem = (
            "is truncated" if count * dtype.itemsize > present else "holds more than one array"
        )
        raise ObbError(
            f"{place}: the file {problem}. An array of shape {shape} needs "
            f"{count * dtype.itemsize:,} bytes, but the file has {present:,} bytes of data. Write "
            "the file again."
        )
    flat = np.frombuffer(data, dtype, count, stream.tell())
    return flat.reshape(shape, order="F" if fortran_order else "C").copy()


def format_for(target: FilePath, on_a_stream: str = "json") -> str:
    """Choose the output format from a path's extension. A pipe gets `on_a_stream`."""
    extension = format_suffix(target).removeprefix(".")
    if extension in FORMATS:
        return extension
    if is_stream(target):
        return on_a_stream
    check_target(target)
    raise ObbError(
        f"{target}: the output format is unknown. End the file name with .json, .jsonl or .npy, "
        f"or choose the format with {option('to')}."
    )


def encode_array(array: NDArray[Any], format: str) -> Iterator[bytes]:
    """Encode an array as NPY, or as JSON or JSON Lines with one line for each row."""
    if format == "npy":
        return encode_array_npy(array)
    rows = np.atleast_1d(array)
    step = max(1, _BATCH_VALUES // max(1, rows[:1].size))
    batches = (rows[start : start + step].tolist() for start in range(0, len(rows), step))
    return encode_lines(batches) if format == "jsonl" else encode_items(batches)


def encode_archive(arrays: Mapping[str, NDArray[Any]]) -> Iterator[bytes]:
    from obbtool.io.files import zips

    files = {f"{name}.npy": encode_array_npy(array) for name, array in arrays.items()}
    return zips.encode(files, compress=False)


def encode_array_npy(array: NDArray[Any]) -> Iterator[bytes]:
    """Yield an NPY file in pieces, so that a large matrix is never copied whole."""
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
