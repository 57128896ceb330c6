"""`obbtool iou`."""

import shutil
import sys
from typing import Annotated

import click
import numpy as np

from obbtool.backends import Backend, Pairs
from obbtool.cli.command import command
from obbtool.cli.options import types
from obbtool.cli.options.bundles import Argument, Bundle, Flag, Used, switch
from obbtool.cli.options.compute import Compute
from obbtool.cli.options.output import OUTPUT, decimals_flag
from obbtool.cli.options.reading import Reading, TruthReading
from obbtool.core import progress
from obbtool.core.arrays import Floats
from obbtool.core.detections import Detections
from obbtool.core.errors import checking_options
from obbtool.io import arrays
from obbtool.io.files.sink import STDOUT, check_targets, write_file
from obbtool.io.options import READ_KEYWORDS, described_apart
from obbtool.io.reading import read_sources
from obbtool.io.results import overlaps
from obbtool.ops.iou import check_for_matrix, iou, iou_pairs, match
from obbtool.ops.measures import MEASURES

_FOR_BOTH = [key for key in READ_KEYWORDS if key not in ("fields", "first_class_id")]


class Listing(Bundle, frozen=True):
    section = "What to compute"

    mode: Annotated[
        str,
        Flag(
            type=click.Choice(list(MEASURES)),
            default="iou",
            show_default=True,
            help=(
                "Divide the intersection by the union, by A's area, or by the smaller area. "
                "probiou compares Gaussians, as Ultralytics does. 3D boxes go by volume, or under "
                "bev by the IoU of their footprints."
            ),
        ),
    ]
    aligned: Annotated[
        bool,
        switch(
            "Compare each box of A with the same row of B.",
            alternative_to=["--pairs", "--match", "--min-iou"],
        ),
    ]
    pairs: Annotated[
        bool,
        switch("List only the boxes of the same image that overlap.", alternative_to=["--match"]),
    ]
    match: Annotated[
        bool,
        switch(
            "Pair boxes one to one within an image and class, best overlap first. A box without a "
            "match has null for the other side."
        ),
    ]
    min_iou: Annotated[
        float | None,
        Flag(
            type=types.Number(0, 1), help="With --pairs or --match, the least overlap that counts."
        ),
    ]

    def __post_init__(self) -> None:
        if self.aligned + self.pairs + self.match > 1:
            raise click.UsageError("choose one of --aligned, --pairs and --match.")
        if self.min_iou is not None and not self.is_sparse:
            raise click.UsageError("--min-iou needs --pairs or --match.")

    @property
    def is_sparse(self) -> bool:
        return self.pairs or self.match

    def of(self, a: Detections, b: Detections, backend: Backend) -> Floats | Pairs:
        with progress.stage(f"Comparing {len(a):,} boxes with {len(b):,}"):
            if not self.is_sparse:
                return np.asarray(iou(a, b, mode=self.mode, aligned=self.aligned, backend=backend))
            find = match if self.match else iou_pairs
            found = find(a, b, mode=self.mode, min_iou=self.min_iou or 0, backend=backend)
            return overlaps.with_unmatched(found, len(a), len(b)) if self.match else found


_OUTPUT = Flag(
    "-o",
    "--output",
    section=OUTPUT,
    type=types.PATH,
    default=STDOUT,
    help="Write to a .json, .jsonl or .npy file.",
)
_TO = Flag(
    section=OUTPUT,
    type=click.Choice(arrays.FORMATS),
    help="The output's format.  [default: from -o; else jsonl for pairs, and json for the rest]",
)


@command(
    "iou",
    examples=[
        "obbtool iou a.json b.npy",
        "obbtool iou labelTxt/ detections.jsonl --match --min-iou 0.5",
    ],
)
def main(
    a_path: Annotated[str, Argument("A")],
    b_path: Annotated[str, Argument("B")],
    listing: Listing,
    output: Annotated[str, _OUTPUT],
    to: Annotated[str | None, _TO],
    decimals: Annotated[int | None, decimals_flag("the overlaps")],
    reading: Reading,
    a_reading: Annotated[TruthReading, Used("Describing A alone")],
    compute: Compute,
) -> None:
    """Measure how much the boxes of A overlap those of B.

    Prints the matrix as a JSON list of rows, or as a table on a terminal. Boxes are numbered from
    0 in the order read. The options that describe the input apply to both sides, except that
    --field and --first-class-id are for B.
    """
    with checking_options():
        format = to or arrays.format_for(output, "jsonl" if listing.is_sparse else "json")
    check_targets([output], [a_path, b_path])
    backend, (a, b) = compute.here(), _read(a_path, b_path, reading, a_reading, listing)
    if format == "npy" and not (listing.is_sparse or listing.aligned):
        check_for_matrix(a, b, MEASURES[listing.mode])
        overlaps.write_matrix(output, a.shapes, b.shapes, MEASURES[listing.mode], backend, decimals)
        return
    result = listing.of(a, b, backend)
    if not isinstance(result, Pairs) and not to and output == STDOUT and sys.stdout.isatty():
        click.echo(
            overlaps.matrix_text(result, listing.mode, shutil.get_terminal_size().columns, decimals)
        )
    else:
        write_file(output, overlaps.encode(result, format, decimals))


def _read(
    a_path: str, b_path: str, reading: Reading, a_reading: Reading, listing: Listing
) -> tuple[Detections, Detections]:
    for_a, for_b = described_apart(reading.keywords() | a_reading.keywords(), _FOR_BOTH)
    if listing.match and for_a.classes == for_b.classes:
        for_b = for_b.replace(classes=None)  # A may say that B's numbers are category ids.
    return read_sources([a_path], for_a), read_sources([b_path], for_b)
