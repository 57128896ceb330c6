"""`obbtool iou`."""

import shutil
import sys
from typing import Annotated

import click
import numpy as np

from obbtool.backends import Backend, Pairs
from obbtool.cli.command import command
from obbtool.cli.flags import Argument, Flag, Keywords, flags_of
from obbtool.cli.options import (
    ComputeOptions,
    TableOutput,
    one_side_flags,
    reading_flags,
    table_output_flags,
)
from obbtool.core import progress
from obbtool.core.arguments import as_in_range
from obbtool.core.arrays import Floats
from obbtool.core.detections import Detections
from obbtool.core.errors import as_option_errors
from obbtool.core.grouping import with_names_of
from obbtool.core.values import FrozenStruct
from obbtool.io import arrays
from obbtool.io.files.sink import STDOUT, check_targets, write_file
from obbtool.io.options import READ_KEYWORDS, split_read_options
from obbtool.io.reading import Source, read_both
from obbtool.io.results import overlaps
from obbtool.ops.iou import check_for_matrix, iou, iou_pairs, match
from obbtool.ops.measures import MEASURES

_FOR_BOTH_INPUTS = [key for key in READ_KEYWORDS if key not in ("fields", "first_class_id")]
_SECTION = "What to compute"
_REQUEST = {
    **flags_of(
        iou,
        _SECTION,
        ["mode", "aligned"],
        aligned={"alternative_to": ["--pairs", "--match", "--min-iou"]},
    ),
    "pairs": Flag(
        "List only the pairs of boxes that overlap and are in the same image.",
        section=_SECTION,
        alternative_to=["--match"],
    ),
    "match": Flag(
        "Match boxes one to one within each image and class, largest overlap first. A box without "
        "a match is paired with null. A side without image names is matched afresh in each image.",
        section=_SECTION,
    ),
    **flags_of(match, _SECTION, ["min_iou"]),
}
_OUTPUT = table_output_flags(
    "Write to a .json, .jsonl or .npy file.",
    arrays.FORMATS,
    without=["existing", "score_decimals", "angle_decimals"],
    decimals={"help": "Round the overlaps to N decimals. Ties go to the even number."},
)
_OUTPUT["format"] = _OUTPUT["format"]._replace(
    help="The output format. By default, the extension of -o gives it. Without -o, pairs are "
    "written as jsonl and a matrix as json."
)


class _Request(FrozenStruct, frozen=True):
    mode: str = "iou"
    aligned: bool = False
    pairs: bool = False
    match: bool = False
    min_iou: float | None = None

    def __post_init__(self) -> None:
        if self.aligned + self.pairs + self.match > 1:
            raise click.UsageError("choose one of --aligned, --pairs and --match.")
        if self.min_iou is not None and not self.is_sparse:
            raise click.UsageError("--min-iou needs --pairs or --match.")
        as_in_range(self.min_iou or 0, "min_iou", 0, 1)

    @property
    def is_sparse(self) -> bool:
        return self.pairs or self.match

    def compute(self, a: Detections, b: Detections, backend: Backend) -> Floats | Pairs:
        with progress.stage(f"Comparing {len(a):,} boxes with {len(b):,}"):
            if not self.is_sparse:
                return np.asarray(iou(a, b, mode=self.mode, aligned=self.aligned, backend=backend))
            find = match if self.match else iou_pairs
            found = find(a, b, mode=self.mode, min_iou=self.min_iou or 0, backend=backend)
            return overlaps.with_unmatched(found, len(a), len(b)) if self.match else found


@command(
    "iou",
    common="--mode --aligned --pairs --match --min-iou -o --decimals --angle --backend",
    examples=[
        "obbtool iou a.json b.npy",
        "obbtool iou labelTxt/ detections.jsonl --match --min-iou 0.5",
    ],
)
def main(
    a_path: Annotated[str, Argument("A")],
    b_path: Annotated[str, Argument("B")],
    request: Annotated[_Request, _REQUEST],
    output: Annotated[TableOutput, _OUTPUT],
    reading: Annotated[
        Keywords, reading_flags() | one_side_flags("truth", "Describing only A", "A")
    ],
    compute: ComputeOptions,
) -> None:
    """Measure how much the boxes of A overlap those of B.

    Prints the matrix as a JSON list of rows, or as a table on a terminal. Boxes are numbered from
    0, in the order in which they are read. The options that describe the input apply to both A and
    B, except that --field and --first-class-id apply only to B.
    """
    path, decimals = output.path, output.decimals
    with as_option_errors():
        format = output.format or arrays.format_for(path, "jsonl" if request.is_sparse else "json")
    check_targets([path], [a_path, b_path])
    for_a, for_b = split_read_options(reading, _FOR_BOTH_INPUTS)
    if request.match and for_a.classes == for_b.classes:
        for_b = for_b.replace(classes=None)  # A may show that B's numbers are category ids.
    backend = compute.local_backend()
    sources = Source([a_path], for_a), Source([b_path], for_b)
    a, b = read_both(*sources) if request.match else (source.read() for source in sources)

    if format == "npy" and not (request.is_sparse or request.aligned):
        check_for_matrix(a, b, MEASURES[request.mode])
        overlaps.write_matrix(path, a.shapes, b.shapes, MEASURES[request.mode], backend, decimals)
        return
    result = request.compute(a, b, backend)
    if isinstance(result, Pairs):
        names = overlaps.names_of_pairs(result, a, with_names_of(a, b, request.match))
        write_file(path, overlaps.encode(result, format, decimals, names))
    elif output.format or path != STDOUT or not sys.stdout.isatty():
        write_file(path, overlaps.encode(result, format, decimals))
    else:
        width = shutil.get_terminal_size().columns
        click.echo(overlaps.matrix_text(result, request.mode, width, decimals))
