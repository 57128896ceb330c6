"""`obbtool round`."""

from typing import Annotated

import click

from obbtool.cli.command import command
from obbtool.cli.options.bundles import Argument, Flag, Used
from obbtool.cli.options.output import Output
from obbtool.cli.options.reading import Reading
from obbtool.io import arrays
from obbtool.io.files.sink import format_suffix
from obbtool.io.files.source import InputFile
from obbtool.io.options import described
from obbtool.io.reading import read_sources
from obbtool.ops.rounding import TYPES
from obbtool.workflows.round import round_archive, round_array

_DTYPE = Flag(
    type=click.Choice(TYPES),
    help="The type to round an array in. bfloat16 is written as float32.  [default: its own]",
)
_OUTPUT = Used(
    changes={
        "path": {"help": "Write to a .json, .jsonl or .npy file; or to .npz, for an NPZ input."},
        "decimals": {
            "default": 0,
            "help": (
                "Round an array's numbers, or the coordinates of boxes, to N decimals.  [default: "
                "0]"
            ),
        },
    }
)


@command(
    "round",
    edits_in_place=True,
    examples=[
        "obbtool round values.npy --decimals -2 -o hundreds.npy",
        "echo '[0.125, 2.675]' | obbtool round - --decimals 2 --dtype bfloat16",
        "obbtool round detections.jsonl --decimals 1 --score-decimals 3",
    ],
)
def main(
    path: Annotated[str, Argument("INPUT")],
    output: Annotated[Output, _OUTPUT],
    dtype: Annotated[str | None, _DTYPE],
    reading: Reading,
) -> None:
    """Round an array, or the boxes of detections, half to even.

    NPY, NPZ and JSON lists are arrays of any shape, unless an option such as --box describes them
    as boxes, or an NPZ holds 'boxes'. Scores and angles keep their precision unless their own
    options are given.
    """
    file, precision = InputFile(path), dtype or reading.precision
    is_array = reading.keywords().keys() <= {"precision"} and arrays.holds_an_array(file)
    held = arrays.read_archive(file) if is_array and arrays.is_archive(file) else None
    has_boxes = held is not None and "boxes" in held
    to_archive = not output.to and format_suffix(output.path) == ".npz"

    if not is_array or (has_boxes and not to_archive):
        if dtype:
            raise click.UsageError("--dtype is for arrays. For boxes, use --precision.")
        output.table_format()
        output.write(read_sources([file], described(reading.keywords())))
    elif not has_boxes and (output.score_decimals, output.angle_decimals) != (None, None):
        raise click.UsageError("an array has no scores or angles. If it holds boxes, pass --box.")
    elif held and to_archive:
        round_archive(file, output.path, precision, output.rounding)
    elif held and len(held.loaders) > 1:
        raise click.UsageError("the input holds several arrays. Write them as in -o rounded.npz.")
    else:
        round_array(file, output.path, output.array_format(), precision, output.decimals)
