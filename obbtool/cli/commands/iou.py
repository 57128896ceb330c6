"""`obbtool iou`."""

import shutil
import sys
from dataclasses import replace
from typing import Any

import click
import numpy as np

from obbtool import progress
from obbtool.arrays import Floats
from obbtool.backends import Backend, Pairs
from obbtool.cli.options import config, types
from obbtool.cli.options import shared as options
from obbtool.errors import ObbError, warn
from obbtool.files.sink import STDOUT, check_room, check_target, write_file
from obbtool.formats import npy
from obbtool.formats.base import ReadOptions
from obbtool.formats.reading import read_sources
from obbtool.formats.shared import arrays
from obbtool.formats.shared.classes import numbered_as_in
from obbtool.joining.coordinates import check_same_space
from obbtool.ops.overlap.iou import in_blocks, iou
from obbtool.ops.overlap.measures import MODES
from obbtool.ops.overlap.pairs import iou_pairs, match
from obbtool.ops.rounding import round_to_write
from obbtool.report import overlaps


@click.command(
    "iou",
    epilog="""\b
Examples:
  obbtool iou a.json b.npy
  obbtool iou labelTxt/ detections.jsonl --match --min-iou 0.5
""",
)
@click.argument("a_path", metavar="A", type=types.PATH)
@click.argument("b_path", metavar="B", type=types.PATH)
@options.common
@click.option(
    "--mode",
    type=click.Choice(MODES),
    default=MODES[0],
    show_default=True,
    help="Divide the shared area by the union, by A's area, or by the smaller area. probiou "
    "compares Gaussians, as Ultralytics does.",
)
@click.option("--aligned/--no-aligned", help="Compare each box of A with the same row of B.")
@click.option("--pairs/--no-pairs", help="List only the boxes of the same image that overlap.")
@click.option(
    "--match/--no-match",
    "one_to_one",
    help="Pair boxes one to one within an image and class, best overlap first. A box without a "
    "match has null for the other side.",
)
@click.option(
    "--min-iou",
    type=types.Number(0, 1),
    help="With --pairs or --match, the least overlap that counts.",
)
@click.option(
    "-o",
    "--output",
    type=types.PATH,
    default=STDOUT,
    help="Write to a .json, .jsonl or .npy file.",
)
@click.option(
    "--to",
    type=click.Choice(arrays.FORMATS),
    help="The output's format.  [default: from -o; else jsonl for pairs, and json for the rest]",
)
@options.decimals("the overlaps")
@options.reading
@options.truth_reading(
    "A", inherits=["format", "box", "columns", "angle", "classes", "image_size", "images"]
)
@options.backend
def command(
    a_path: str,
    b_path: str,
    mode: str,
    output: str,
    to: str | None,
    decimals: int | None,
    reading: ReadOptions,
    truth_reading: ReadOptions,
    backend: Backend,
    **listing: Any,
) -> None:
    """Measure how much the boxes of A overlap those of B.

    Prints the matrix as a JSON list of rows, or as a table on a terminal. Boxes are numbered from
    0 in the order read. The options that describe input apply to both sides, except that --field
    and --first-class-id are for B.
    """
    options.check_stdin_is_read_once([a_path, b_path])
    config.prefer_flags(listing, ["aligned"], ["pairs"], ["one_to_one"])
    config.prefer_flags(listing, ["aligned"], ["pairs", "one_to_one", "min_iou"])
    aligned, pairs, one_to_one = (bool(listing[key]) for key in ("aligned", "pairs", "one_to_one"))
    sparse, min_iou = pairs or one_to_one, listing["min_iou"]
    if aligned + pairs + one_to_one > 1:
        raise click.UsageError("choose one of --aligned, --pairs and --match.")
    if min_iou is not None and not sparse:
        raise click.UsageError("--min-iou needs --pairs or --match.")
    with options.as_usage():
        format = to or arrays.format_for(output, "jsonl" if sparse else "json")
    check_target(output)

    a = read_sources([a_path], truth_reading)
    b = read_sources([b_path], replace(reading, classes=None) if one_to_one else reading)
    if one_to_one:
        b = numbered_as_in(a, b, reading.classes or ())
    try:
        check_same_space(a, b, ("A", "B"))
    except ObbError as error:
        if sparse:
            raise
        warn(str(error))  # A matrix is plain arithmetic, and a speck within a giant is no fault.
    if format == "npy" and not (sparse or aligned):
        shape, dtype = (len(a), len(b)), np.result_type(a.boxes, b.boxes)
        check_room(output, len(a) * len(b) * dtype.itemsize)
        blocks = in_blocks(a.boxes, b.boxes, mode, backend)
        rounded = (round_to_write(block, decimals, as_text=False) for block in blocks)
        write_file(output, npy.encode_blocks(shape, dtype, rounded))
        return
    result: Floats | Pairs
    with progress.stage(f"Comparing {len(a):,} boxes with {len(b):,}"):
        if one_to_one:
            matches = match(a, b, mode=mode, min_iou=min_iou or 0, backend=backend)
            result = overlaps.with_unmatched(matches, len(a), len(b))
        elif pairs:
            result = iou_pairs(a, b, mode=mode, min_iou=min_iou or 0, backend=backend)
        else:
            result = iou(a.boxes, b.boxes, mode=mode, aligned=aligned, backend=backend)

    if not isinstance(result, Pairs) and not to and output == STDOUT and sys.stdout.isatty():
        click.echo(overlaps.as_table(result, mode, shutil.get_terminal_size().columns, decimals))
    else:
        write_file(output, overlaps.encode(result, format, decimals))
