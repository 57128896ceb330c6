"""`obbtool anchors`."""

from typing import Annotated, Any, cast

import click
import numpy as np

from obbtool.backends import Backend
from obbtool.cli import types
from obbtool.cli.command import command
from obbtool.cli.config import is_typed
from obbtool.cli.flags import Flag, Keywords, flags_of
from obbtool.cli.options import (
    OUTPUT,
    ComputeOptions,
    TableOutput,
    reading_flags,
    table_output_flags,
)
from obbtool.cli.pyramid import PYRAMID_FLAGS, replaces_pyramid
from obbtool.cli.report import Report
from obbtool.core import progress
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import flag_name, plural, warn
from obbtool.core.names import Names, Origins
from obbtool.ops.anchor_grid import grid_anchors, lay_out
from obbtool.ops.rounding import PRECISIONS
from obbtool.workflows.anchor_design import Design, design_of
from obbtool.workflows.anchors import (
    MAX_FITTED_PER_CELL,
    AnchorCoverage,
    AnchorFit,
    anchor_coverage,
    fit_anchors,
)

_ONE_GRID, _MEASURING = "One grid, instead of a pyramid", "Measuring against ground truth"
_NO_PYRAMID = replaces_pyramid(except_for="rotations")
_GRID = flags_of(
    grid_anchors,
    _ONE_GRID,
    ["base", "spatial_scale", "quant_scale"],
    base={"type": types.INPUT, **_NO_PYRAMID},
    spatial_scale=_NO_PYRAMID,
    quant_scale={"section": OUTPUT},
) | {
    "feat_size": Flag("The number of cells of the grid.", types.SIZE, _ONE_GRID)._replace(
        **_NO_PYRAMID
    ),
    "dtype": Flag(
        "The type to compute in. int16 and qsymm16 both mean quantised 16-bit integers. By "
        "default, it is the type of --base, or float32.",
        types.choice([*PRECISIONS, "int16", "qsymm16"]),
        names=["--dtype", "--precision"],
        metavar="TYPE",
    ),
}
_COVERAGE = Flag(
    "Report how well the anchors cover these labels, by class and size.",
    types.INPUT,
    _MEASURING,
    metavar="TRUTH",
)
_FIT = _COVERAGE._replace(
    help="Find scales, ratios and rotations that fit these labels, and write them "
    "as a file for --config.",
    alternative_to=["--coverage"],
)
_PER_CELL = (
    "With --fit, the maximum number of anchors in each feature-map cell, up to "
    f"{MAX_FITTED_PER_CELL}. By default, as many as there are now."
)
_FITTING = flags_of(fit_anchors, _MEASURING, ["per_cell"], per_cell={"help": _PER_CELL})
_ASSIGNMENT = flags_of(anchor_coverage, "Assigning anchors to objects", without=PYRAMID_FLAGS)
_OUTPUT = table_output_flags(
    "The file to write, such as anchors.npy. For anchors, use .jsonl, .json or .npy. With "
    "--coverage, use .json. With --fit, use .yaml.",
    ["jsonl", "json", "csv", "npy", "npz", "parquet"],
    without=["existing", "score_decimals"],
    decimals={"help": "Round the coordinates, or the values of the coverage, to N decimals."},
)
_READING = {
    keyword: flag._replace(names=[f"--{flag_name(keyword)}", f"--truth-{flag_name(keyword)}"])
    for keyword, flag in reading_flags(
        "Describing the ground truth", without=["precision", "image_size"]
    ).items()
}


@command(
    "anchors",
    common="--image-size --strides --scales --ratios --rotations --style --coverage --fit "
    "--per-cell --pos-iou -o",
    examples=[
        "obbtool anchors --image-size 1024 --strides 8,16 --scales 4 --rotations 0,60,120",
        "obbtool anchors --config configs/rotated-retinanet.yaml --coverage labelTxt/",
        "obbtool anchors --config configs/rotated-retinanet.yaml --fit labelTxt/ -o fitted.yaml",
        "obbtool anchors --base base.npy --feat-size 50x38 --spatial-scale 1/16 -o anchors.npy",
    ],
)
def main(
    pyramid: Annotated[Keywords, PYRAMID_FLAGS],
    coverage: Annotated[str | None, _COVERAGE],
    fit: Annotated[str | None, _FIT],
    fitting: Annotated[Keywords, _FITTING],
    output: Annotated[TableOutput, _OUTPUT],
    json: Annotated[bool | None, Flag("Print the coverage as JSON instead of tables.")],
    assignment: Annotated[Keywords, _ASSIGNMENT],
    grid: Annotated[Keywords, _GRID],
    reading: Annotated[Keywords, _READING],
    compute: ComputeOptions,
) -> None:
    """Generate anchors, check their coverage, or fit them to labels.

    Anchors are written as JSON Lines, level by level, row by row and cell by cell. Within a cell
    they are ordered by ratio, then by scale, and then by rotation.
    """
    # A float type and a quantisation step exclude each other, so a flag cancels a config's value.
    is_float = grid.get("dtype") in PRECISIONS
    if is_float and "quant_scale" in grid and is_typed("--dtype") != is_typed("--quant-scale"):
        del grid["quant_scale" if is_typed("--dtype") else "dtype"]
    if not (truth := coverage or fit):
        design = design_of(
            cast(Any, pyramid), cast(Any, grid), reading.get("angle"), is_measured=False
        )
        _write_anchors(design, output, compute.local_backend())
        return
    if coverage and fit:
        raise click.UsageError("pass either --coverage or --fit. --fit reports the coverage too.")
    if output.format:
        raise click.UsageError("--to does not apply to --coverage or --fit. Leave it out.")
    report = Report((output.path,), bool(json), output.decimals).without_stdout()
    report.check(AnchorFit if fit else AnchorCoverage, [truth])
    keywords: Keywords = (
        pyramid | grid | assignment | reading | {"backend": compute.local_backend()}
    )
    if fit:
        report.show_config(fit_anchors(truth, **fitting, **keywords))
    else:
        report.show(anchor_coverage(truth, **keywords))


def _write_anchors(design: Design, output: TableOutput, backend: Backend) -> None:
    format, anchors = output.table_format(), lay_out(design.levels, backend)
    no_names, rows = Names.repeated(None, len(anchors)), np.arange(len(anchors))
    geometry, origins = BoxColumn(Boxes.by_width(anchors)), Origins.from_numbers("anchor", rows)
    output.write(Detections(geometry=geometry, images=no_names, labels=no_names, origins=origins))
    if format.is_text and not np.isfinite(anchors).all():
        warn(
            "JSON cannot hold infinity, so infinite values were written as null. To keep them, "
            "write an NPY file."
        )
    grids = ", ".join(
        "{}x{} at stride {:g}".format(*level.cells, level.stride[0]) for level in design.levels
    )
    progress.note(
        f"Made {plural(len(anchors), 'anchor')} in {anchors.dtype}: {len(design.levels[0].base)} "
        f"per cell, on grids of {grids}."
    )
