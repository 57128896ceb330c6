"""`obbtool anchors`."""

from typing import Annotated, Any

import click
import numpy as np

from obbtool.cli.command import command
from obbtool.cli.options import types
from obbtool.cli.options.assignment import Assignment
from obbtool.cli.options.bundles import Bundle, Flag, Used, switch
from obbtool.cli.options.compute import Compute
from obbtool.cli.options.config import is_typed
from obbtool.cli.options.output import OUTPUT, Output
from obbtool.cli.options.pyramid import PyramidOptions, pyramid_flags
from obbtool.cli.options.reading import LabelReading
from obbtool.cli.options.results import Printing, check_outputs
from obbtool.core import progress
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import counted, warn
from obbtool.core.names import Names, Origins
from obbtool.io.files.sink import STDOUT
from obbtool.ops.anchor_grid import lay_out
from obbtool.ops.rounding import PRECISIONS
from obbtool.workflows.anchor_design import Design, design_of
from obbtool.workflows.anchors import (
    MAX_FITTED_PER_CELL,
    AnchorCoverage,
    AnchorFit,
    anchor_coverage,
    fit_anchors,
)

_AGAINST_LABELS = "Measuring against ground truth"
_NO_PYRAMID = pyramid_flags(but="rotations")


class GridOptions(Bundle, frozen=True):
    section = "One grid, in place of a pyramid"

    base: Annotated[
        str | None,
        Flag(
            alternative_to=_NO_PYRAMID,
            type=types.INPUT,
            metavar="FILE",
            help="One cell's anchors, to repeat as Arm's reference does.",
        ),
    ]
    feat_size: Annotated[
        tuple[int, int] | None,
        Flag(
            alternative_to=_NO_PYRAMID,
            type=types.Pair(click.IntRange(0, 10**9)),
            help="The grid's cells.",
        ),
    ]
    spatial_scale: Annotated[
        float | None,
        Flag(
            alternative_to=_NO_PYRAMID,
            type=types.Positive(),
            help="One over its stride, such as 1/16.",
        ),
    ]
    dtype: Annotated[
        str | None,
        Flag(
            "--dtype",
            "--precision",
            section=OUTPUT,
            type=click.Choice([*PRECISIONS, "int16", "qsymm16"]),
            metavar="TYPE",
            help=(
                f"The type to compute in: {', '.join(PRECISIONS)}, or qsymm16 (also int16).  "
                "[default: the base's own, or float32]"
            ),
        ),
    ]
    quant_scale: Annotated[
        float | None,
        Flag(
            section=OUTPUT,
            type=types.Positive(),
            help=(
                "The pixels in one step of QSYMM16. A base file then holds steps, as does the "
                "output."
            ),
        ),
    ]

    def keywords(self) -> Any:
        """A float type and a step size exclude each other, so a flag cancels the config's."""
        typed = is_typed("--dtype"), is_typed("--quant-scale")
        if self.dtype in PRECISIONS and self.quant_scale and typed[0] != typed[1]:
            return super().keywords() | {"quant_scale" if typed[0] else "dtype": None}
        return super().keywords()


def _truth_flag(help: str, **how: Any) -> Flag:
    return Flag(section=_AGAINST_LABELS, type=types.INPUT, metavar="TRUTH", help=help, **how)


_COVERAGE = _truth_flag("Report how well the anchors cover these labels, by class and size.")
_FIT = _truth_flag(
    "Propose scales, ratios and rotations for these labels, as a config.",
    alternative_to=["--coverage"],
)
_PER_CELL = Flag(
    section=_AGAINST_LABELS,
    type=click.IntRange(1, MAX_FITTED_PER_CELL),
    metavar="N",
    help="The most anchors that --fit may put in a cell.  [default: as many as there are]",
)
_OUTPUT = Used(
    changes={
        "existing": None,
        "path": {
            "help": "Write anchors to .jsonl, .json or .npy; coverage to .json; a fit to .yaml."
        },
        "decimals": {"help": "Round coordinates, or the figures of coverage, to N decimals."},
        "score_decimals": None,
    }
)


@command(
    "anchors",
    examples=[
        "obbtool anchors --image-size 1024x1024 --strides 8,16 --scales 4 --rotations 0,60,120",
        "obbtool anchors --base base.npy --feat-size 50x38 --spatial-scale 1/16 -o anchors.npy",
        "obbtool anchors --config configs/rotated-retinanet.yaml --coverage labelTxt/",
        "obbtool anchors --config configs/rotated-retinanet.yaml --fit labelTxt/ -o fitted.yaml",
    ],
)
def main(
    pyramid: PyramidOptions,
    coverage: Annotated[str | None, _COVERAGE],
    fit: Annotated[str | None, _FIT],
    per_cell: Annotated[int | None, _PER_CELL],
    output: Annotated[Output, _OUTPUT],
    json: Annotated[bool, switch("Print coverage as JSON in place of tables.", section=OUTPUT)],
    assignment: Assignment,
    grid: GridOptions,
    reading: LabelReading,
    compute: Compute,
) -> None:
    """Generate anchors, or measure and fit them against ground truth.

    Anchors come as JSON Lines: level by level, row by row, cell by cell; within a cell by ratio,
    then scale, then rotation.
    """
    if not (truth := coverage or fit):
        described: Any = pyramid.keywords()
        _write(
            design_of(described, grid.keywords(), reading.angle, is_measured=False), output, compute
        )
        return
    if coverage and fit:
        raise click.UsageError("choose one of --coverage and --fit, which shows coverage too.")
    if output.to:
        raise click.UsageError("--to is for anchors, not for a report or a config.")
    check_outputs(AnchorFit if fit else AnchorCoverage, [output.path], [truth])
    keywords = pyramid.keywords() | grid.keywords() | assignment.keywords() | reading.keywords()
    printing, backend = Printing(json, output.decimals), compute.here()
    if fit:
        printing.show_config(
            fit_anchors(fit, per_cell=per_cell, **keywords, backend=backend), output.path
        )
    else:
        result = anchor_coverage(truth, **keywords, backend=backend)
        printing.show(result, None if output.path == STDOUT else output.path)


def _write(design: Design, output: Output, compute: Compute) -> None:
    format, anchors = output.table_format(), lay_out(design.levels, compute.here())
    nameless, rows = Names.repeated(None, len(anchors)), np.arange(len(anchors))
    geometry, origins = BoxColumn(Boxes.by_width(anchors)), Origins.within("anchor", rows)
    output.write(Detections(geometry=geometry, images=nameless, labels=nameless, origins=origins))
    if format.is_text and not np.isfinite(anchors).all():
        warn("JSON cannot hold infinity, so it was written as null. NPY keeps it.")
    grids = ", ".join(
        "{}x{} at stride {:g}".format(*own.cells, own.stride[0]) for own in design.levels
    )
    progress.note(
        f"Made {counted(len(anchors), 'anchor')} in {anchors.dtype}: {len(design.levels[0].base)} "
        f"to a cell, on {grids}."
    )
