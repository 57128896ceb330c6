"""`obbtool round`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from obbtool.cli import options, types
from obbtool.errors import ObbError, located
from obbtool.formats import arrays
from obbtool.formats.base import ReadOptions
from obbtool.formats.reading import read_sources
from obbtool.formats.sink import is_stream, write_file
from obbtool.formats.source import InputFile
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

    NPY, NPZ and JSON lists are arrays of any shape, unless --box or --columns says that they hold
    boxes. Scores and angles keep their precision unless their own options are given. The default
    is 0 decimals.
    """
    decimals, file = output.decimals.coordinates or 0, InputFile(path)
    if reading.box or reading.columns or not arrays.holds_an_array(file):
        if dtype:
            raise click.UsageError("--dtype is for arrays. For boxes, use --precision.")
        output.check_names_a_table()
        rounding = replace(output.decimals, coordinates=decimals)
        replace(output, decimals=rounding).write(read_sources([file], reading))
        return
    if output.decimals.scores is not None or output.decimals.angles is not None:
        raise click.UsageError("an array has no scores or angles. If it holds boxes, pass --box.")

    def rounded(array: NDArray[Any], as_text: bool) -> NDArray[Any]:
        with located(file.name):
            return _rounded(array, dtype or reading.precision, decimals, as_text)

    held = arrays.read_archive(file) if arrays.is_archive(file) else None
    if held and not output.format and _wants_an_archive(output.path, len(held.loaders)):
        given = {name: load() for name, load in held.loaders.items()}
        numeric = {name: rounded(a, False) for name, a in given.items() if a.dtype.kind in "fiu"}
        write_file(output.path, arrays.encode_archive(given | numeric))
    else:
        format = output.array_format()
        result = rounded(arrays.read_array(file), as_text=format != "npy")
        write_file(output.path, arrays.encode_array(result, format))


def _wants_an_archive(target: str, count: int) -> bool:
    if count > 1 and is_stream(target):
        raise click.UsageError(
            f"the input holds {count} arrays. Name a file, as in -o rounded.npz."
        )
    return Path(target).suffix.lower() == ".npz"


def _rounded(array: NDArray[Any], dtype: str | None, decimals: int, as_text: bool) -> NDArray[Any]:
    result = round_to_write(as_type(array, dtype) if dtype else array, decimals, as_text=False)
    if dtype == "bfloat16":
        result = nearest_bfloat16(result)
    if as_text and not (finite := np.isfinite(result)).all():
        raise ObbError(f"JSON cannot hold {result[~finite][0]}. Write NPY instead.")
    # float32 is printed as the decimal it stands for. Narrower types show how far they miss it.
    is_single = result.dtype.name == "float32" and dtype != "bfloat16"
    return np.round(result.astype(np.float64), decimals) if as_text and is_single else result
