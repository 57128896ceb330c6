"""`obbtool round`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from obbtool.boxes.kinds import WIDTHS
from obbtool.cli.options import shared as options
from obbtool.cli.options import types
from obbtool.errors import ObbError, located
from obbtool.files.sink import write_file
from obbtool.files.source import InputFile
from obbtool.formats.base import ReadOptions
from obbtool.formats.reading import read_sources
from obbtool.formats.shared import arrays
from obbtool.formats.shared.decimals import Decimals
from obbtool.ops.precision import TYPES, as_type
from obbtool.ops.rounding import nearest_bfloat16, round_to_write


@click.command(
    "round",
    epilog="""\b
Examples:
  obbtool round values.npy --decimals -2 -o hundreds.npy
  echo '[0.125, 2.675]' | obbtool round - --decimals 2 --dtype bfloat16
  obbtool round detections.jsonl --decimals 1 --score-decimals 3
""",
)
@click.argument("path", metavar="INPUT", type=types.PATH)
@options.common
@click.option(
    "--dtype",
    type=click.Choice(TYPES),
    help="The type to round an array in. bfloat16 is written as float32.  [default: its own]",
)
@options.output(
    "Write to a .json, .jsonl or .npy file; or to .npz, for an NPZ input.",
    rounds="an array's numbers, or the coordinates of boxes,",
)
@options.reading
def command(path: str, dtype: str | None, output: options.Output, reading: ReadOptions) -> None:
    """Round an array, or the boxes of detections, half to even.

    NPY, NPZ and JSON lists are arrays of any shape, unless an option such as --box describes them
    as boxes, or an NPZ holds 'boxes'. Scores and angles keep their precision unless
    their own options are given. The default is 0 decimals.
    """
    file, precision = InputFile(path), dtype or reading.precision
    rounding = replace(output.decimals, coordinates=output.decimals.coordinates or 0)
    is_described = replace(reading, precision=None) != ReadOptions()
    is_array = not is_described and arrays.holds_an_array(file)
    held = arrays.read_archive(file) if is_array and arrays.is_archive(file) else None
    has_boxes = held is not None and "boxes" in held
    to_archive = not output.format and Path(output.path).suffix.lower() == ".npz"

    if not is_array or (has_boxes and not to_archive):
        if dtype:
            raise click.UsageError("--dtype is for arrays. For boxes, use --precision.")
        output.check_names_a_table()
        replace(output, decimals=rounding).write(read_sources([file], reading))
    elif not has_boxes and (rounding.scores, rounding.angles) != (None, None):
        raise click.UsageError("an array has no scores or angles. If it holds boxes, pass --box.")
    elif held and to_archive:
        given = {name: load() for name, load in held.loaders.items()}
        with located(file.name):
            rounded = _rounded_archive(given, has_boxes, precision, rounding)
        write_file(output.path, arrays.encode_archive(given | rounded))
    elif held and len(held.loaders) > 1:
        raise click.UsageError("the input holds several arrays. Write them as in -o rounded.npz.")
    else:
        format, array = output.array_format(), arrays.read_array(file)
        with located(file.name):
            array = _rounded(array, precision, rounding.coordinates, as_text=format != "npy")
        write_file(output.path, arrays.encode_array(array, format))


def _rounded_archive(
    given: dict[str, NDArray[Any]], has_boxes: bool, dtype: str | None, rounding: Decimals
) -> dict[str, NDArray[Any]]:
    def rounded(array: NDArray[Any], decimals: int | None) -> NDArray[Any]:
        return _rounded(array, dtype, decimals, as_text=False)

    if not has_boxes:
        numeric = {name: array for name, array in given.items() if array.dtype.kind in "fiu"}
        return {name: rounded(array, rounding.coordinates) for name, array in numeric.items()}
    boxes = np.array(rounded(given["boxes"], rounding.coordinates))
    if boxes.shape[-1:] == (WIDTHS["rbox"],):
        boxes[..., 4] = rounded(given["boxes"][..., 4], rounding.angles)
    elif "widths" in given and (is_rbox := given["widths"] == WIDTHS["rbox"]).any():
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
