"""`obbtool round`."""

from typing import Annotated

import click

from obbtool.cli import types
from obbtool.cli.command import command
from obbtool.cli.flags import Argument, Flag, Keywords
from obbtool.cli.options import TableOutput, reading_flags, table_output_flags
from obbtool.io import arrays
from obbtool.io.files.sink import format_suffix
from obbtool.io.files.source import InputFile
from obbtool.io.options import parse_read_options
from obbtool.io.reading import read_sources
from obbtool.ops.rounding import TYPES
from obbtool.workflows.round import round_archive, round_array

_DTYPE = Flag(
    "Convert an array to this type before rounding. The output has the same type. By default, the "
    "array keeps its type. bfloat16 is written as float32.",
    types.choice(TYPES),
    metavar="TYPE",
)
_OUTPUT = table_output_flags(
    "Write to a .json, .jsonl or .npy file, or to .npz if the input is NPZ.",
    decimals={
        "default": 0,
        "help": "Round the numbers of an array, or the coordinates of boxes, to N decimals.",
    },
)


@command(
    "round",
    common="--decimals --score-decimals --angle-decimals --dtype -o --box",
    examples=[
        "obbtool round values.npy --decimals -2 -o hundreds.npy",
        "obbtool round detections.jsonl --decimals 1 --score-decimals 3",
        "echo '[0.125, 2.675]' | obbtool round - --decimals 2 --dtype bfloat16",
    ],
    edits_in_place=True,
)
def main(
    path: Annotated[str, Argument("INPUT")],
    output: Annotated[TableOutput, _OUTPUT],
    dtype: Annotated[str | None, _DTYPE],
    reading: Annotated[Keywords, reading_flags()],
) -> None:
    """Round an array, or the coordinates of boxes.

    Ties go to the even number, so 2.5 becomes 2.

    NPY, NPZ and JSON lists are read as arrays of any shape. They are read as boxes if an option
    such as --box describes them, or if an NPZ file has an array called 'boxes'. Scores and angles
    are rounded only with --score-decimals and --angle-decimals.
    """
    output = output.replace(decimals=output.decimals or 0)
    file, precision = InputFile(path), dtype or reading.get("precision")
    is_array = reading.keys() <= {"precision"} and arrays.holds_an_array(file)
    archive = arrays.read_archive(file) if is_array and arrays.is_archive(file) else None
    has_boxes = archive is not None and "boxes" in archive
    to_archive = not output.format and format_suffix(output.path) == ".npz"

    if not is_array or (has_boxes and not to_archive):
        if dtype:
            raise click.UsageError(
                "--dtype applies only to arrays of numbers, but this input is read as boxes. For "
                "boxes, use --precision."
            )
        output.table_format()
        output.write(read_sources([file], parse_read_options(reading)))
    elif not has_boxes and (output.score_decimals, output.angle_decimals) != (None, None):
        raise click.UsageError(
            "the input is read as an array of numbers, so it has no scores or angles to round. If "
            "it holds boxes, pass --box."
        )
    elif archive and to_archive:
        round_archive(file, output.path, precision, output.rounding())
    elif archive and len(archive.loaders) > 1:
        raise click.UsageError(
            "the input holds several arrays. Write an NPZ file, with -o rounded.npz."
        )
    else:
        round_array(file, output.path, output.array_format(), precision, output.decimals)
