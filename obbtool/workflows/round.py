"""`obbtool round` for files of plain arrays, which need not hold boxes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from obbtool.core.arguments import FilePath, as_count
from obbtool.core.boxes import RBOX
from obbtool.core.errors import ObbError, one_of, prefix_errors
from obbtool.core.validation import flatten_corners
from obbtool.io import arrays
from obbtool.io.files.sink import write_file
from obbtool.io.files.source import InputFile
from obbtool.io.writing import Decimals
from obbtool.ops.rounding import MAX_DECIMALS, TYPES, as_type, nearest_bfloat16, round_to_write


def round_array(
    file: InputFile, target: FilePath, format: str, dtype: str | None, decimals: int | None
) -> None:
    """Round the one array in a file, and write it as NPY or JSON."""
    _check_options(dtype, decimals)
    array = arrays.read_array(file)
    with prefix_errors(file.name):
        array = _round(array, dtype, decimals, as_text=format != "npy")
    write_file(target, arrays.encode_array(array, format))


def round_archive(file: InputFile, target: FilePath, dtype: str | None, decimals: Decimals) -> None:
    """Round the numeric arrays of an NPZ. If it has "boxes", round only those and "scores"."""
    _check_options(dtype, decimals.coordinates)
    contents = {name: load() for name, load in arrays.read_archive(file).loaders.items()}
    with prefix_errors(file.name):
        if "boxes" in contents:
            contents["boxes"] = _round_boxes(contents, dtype, decimals)
            if "scores" in contents:
                contents["scores"] = _round(contents["scores"], dtype, decimals.scores)
        else:
            for name, array in contents.items():
                if array.dtype.kind in "fiu":
                    contents[name] = _round(array, dtype, decimals.coordinates)
    write_file(target, arrays.encode_archive(contents))


def _check_options(dtype: str | None, decimals: int | None) -> None:
    if dtype is not None:
        one_of("dtype", dtype, TYPES)
    if decimals is not None:
        as_count(decimals, "decimals", -MAX_DECIMALS, MAX_DECIMALS)


def _round_boxes(
    contents: dict[str, NDArray[Any]], dtype: str | None, decimals: Decimals
) -> NDArray[Any]:
    """Round the array "boxes". The angles of rboxes have their own number of decimals."""
    original = contents["boxes"]
    boxes = np.array(_round(original, dtype, decimals.coordinates))
    if flatten_corners(boxes)[1] is RBOX:
        boxes[..., 4] = _round(original[..., 4], dtype, decimals.angles)
    elif "widths" in contents and (is_rbox := np.isin(contents["widths"], RBOX.widths)).any():
        boxes[is_rbox, 4] = _round(original[is_rbox, 4], dtype, decimals.angles)
    return boxes


def _round(
    array: NDArray[Any], dtype: str | None, decimals: int | None, as_text: bool = False
) -> NDArray[Any]:
    result = round_to_write(as_type(array, dtype) if dtype else array, decimals, as_text=False)
    if dtype == "bfloat16":
        result = nearest_bfloat16(result)
    if as_text and not (finite := np.isfinite(result)).all():
        raise ObbError(f"JSON cannot hold {result[~finite][0]}. Write NPY instead.")
    # float32 is printed as the rounded decimal. Narrower types show their rounding error.
    is_float32 = result.dtype.name == "float32" and dtype != "bfloat16"
    return np.round(result.astype(np.float64), decimals or 0) if as_text and is_float32 else result
