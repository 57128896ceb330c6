"""Rounding files that hold plain arrays, which need not be boxes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from obbtool.core.arguments import FilePath
from obbtool.core.boxes import RBOX, flat_corners
from obbtool.core.errors import ObbError, located
from obbtool.io import arrays
from obbtool.io.files.sink import write_file
from obbtool.io.files.source import InputFile
from obbtool.io.writing import Decimals
from obbtool.ops.rounding import as_type, nearest_bfloat16, round_to_write


def round_archive(file: InputFile, target: FilePath, dtype: str | None, decimals: Decimals) -> None:
    """From NPZ to NPZ. Beside an array named "boxes", only that and "scores" are rounded."""
    given = {name: load() for name, load in arrays.read_archive(file).loaders.items()}
    with located(file.name):
        rounded = _rounded_archive(given, "boxes" in given, dtype, decimals)
    write_file(target, arrays.encode_archive(given | rounded))


def round_array(
    file: InputFile, target: FilePath, format: str, dtype: str | None, decimals: int | None
) -> None:
    array = arrays.read_array(file)
    with located(file.name):
        array = _rounded(array, dtype, decimals, as_text=format != "npy")
    write_file(target, arrays.encode_array(array, format))


def _rounded_archive(
    given: dict[str, NDArray[Any]], has_boxes: bool, dtype: str | None, rounding: Decimals
) -> dict[str, NDArray[Any]]:
    def rounded(array: NDArray[Any], decimals: int | None) -> NDArray[Any]:
        return _rounded(array, dtype, decimals, as_text=False)

    if not has_boxes:
        numeric = {name: array for name, array in given.items() if array.dtype.kind in "fiu"}
        return {name: rounded(array, rounding.coordinates) for name, array in numeric.items()}
    boxes = np.array(rounded(given["boxes"], rounding.coordinates))
    if flat_corners(boxes)[1] is RBOX:
        boxes[..., 4] = rounded(given["boxes"][..., 4], rounding.angles)
    elif "widths" in given and (is_rbox := np.isin(given["widths"], RBOX.widths)).any():
        boxes[is_rbox, 4] = rounded(given["boxes"][is_rbox, 4], rounding.angles)
    scores = {"scores": rounded(given["scores"], rounding.scores)} if "scores" in given else {}
    return {"boxes": boxes} | scores


def _rounded(
    array: NDArray[Any], dtype: str | None, decimals: int | None, as_text: bool
) -> NDArray[Any]:
    result = round_to_write(as_type(array, dtype) if dtype else array, decimals, as_text=False)
    if dtype == "bfloat16":
        result = nearest_bfloat16(result)
    if as_text and not (finite := np.isfinite(result)).all():
        raise ObbError(f"JSON cannot hold {result[~finite][0]}. Write NPY instead.")
    # float32 is printed as the decimal it stands for. Narrower types show how far they miss it.
    is_single = result.dtype.name == "float32" and dtype != "bfloat16"
    return np.round(result.astype(np.float64), decimals or 0) if as_text and is_single else result
