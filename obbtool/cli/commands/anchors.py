"""`obbtool anchors`."""

from dataclasses import replace
from typing import Any

import click
import numpy as np

from obbtool import progress
from obbtool.anchors.grid import Level, grid_level, lay_out
from obbtool.anchors.pyramid import in_type, octaves, rotated
from obbtool.backends import Backend
from obbtool.boxes.kinds import BoxColumn
from obbtool.cli.options import config, coverage, pyramid, types
from obbtool.cli.options import shared as options
from obbtool.detections import Detections, Origins
from obbtool.errors import counted, located, warn
from obbtool.files.source import InputFile
from obbtool.formats.reading import read_boxes
from obbtool.names import Names
from obbtool.ops.precision import PRECISIONS, as_type

_GRID = ["base", "feat_size", "spatial_scale"]
_PYRAMID = [name for name in pyramid.NAMES if name != "rotations"]
_RETINANET = {
    "strides": tuple((stride, stride) for stride in (8, 16, 32, 64, 128)),
    "scales": octaves(4, 3),
    "ratios": (1, 0.5, 2),
}


@click.command(
    "anchors",
    epilog="""\b
Examples:
  obbtool anchors --image-size 1024x1024 --strides 8,16 --scales 4 --rotations 0,60,120
  obbtool anchors --base base.npy --feat-size 50x38 --spatial-scale 1/16 -o anchors.npy
  obbtool anchors --config configs/rotated-retinanet.yaml --coverage labelTxt/
  obbtool anchors --config configs/rotated-retinanet.yaml --fit labelTxt/ -o fitted.yaml
""",
)
@options.common
@pyramid.described()
@click.option(
    "--base",
    type=types.INPUT,
    metavar="FILE",
    help="In place of a pyramid: one cell's anchors, to repeat as Arm's reference does.",
)
@click.option("--feat-size", type=types.Pair(click.IntRange(0, 10**9)), help="Its grid's cells.")
@click.option("--spatial-scale", type=types.Positive(), help="One over its stride, such as 1/16.")
@click.option(
    "--dtype",
    "--precision",
    type=click.Choice([*PRECISIONS, "int16", "qsymm16"]),
    help="The type to compute in; the last two are one.  [default: the base's own, or float32]",
)
@click.option(
    "--quant-scale",
    type=types.Positive(),
    help="The pixels in one step of QSYMM16. A base file then holds steps, as does the output.",
)
@coverage.described
@options.output(
    "Write anchors to .jsonl, .json or .npy; coverage to .json; a fit to .yaml.",
    rounds="coordinates, or the figures of coverage,",
    scored=False,
)
@options.backend
def command(output: options.Output, backend: Backend, **values: Any) -> None:
    """Generate anchors, or measure and fit them against ground truth.

    Anchors come as JSON Lines: level by level, row by row, cell by cell; within a cell by ratio,
    then scale, then rotation.
    """
    config.prefer_flags(values, _GRID, _PYRAMID)
    config.prefer_flags(values, ["coverage"], ["fit"])
    dtype, quant_scale = _number_type(values)
    has_truth = values["coverage"] or values["fit"]
    if any(values[name] is not None for name in _GRID):
        design, levels = None, [_base_grid(values, dtype, quant_scale)]
    else:
        defaults: dict[str, Any] = {"image_size": (1024, 1024)} if has_truth else {}
        if has_truth and not (values["scales"] or values["octave_base_scale"]):
            progress.note("No scales were given, so RetinaNet's anchors fill in what is missing.")
            defaults |= _RETINANET
        design = pyramid.design(values, **defaults)
        levels = design.levels(dtype or ("float64" if has_truth else "float32"), quant_scale)

    if has_truth:
        coverage.run(levels, design, values, output, backend)
    else:
        _write(levels, output, backend)


def _number_type(values: dict[str, Any]) -> tuple[str | None, float | None]:
    dtype, quant_scale = values["dtype"], values["quant_scale"]
    if dtype in PRECISIONS:
        config.prefer_flags(values, ["dtype"], ["quant_scale"])
        if values["dtype"] and values["quant_scale"]:
            raise click.UsageError(f"--quant-scale is for QSYMM16, not {dtype}.")
        dtype, quant_scale = values["dtype"], values["quant_scale"]
    elif dtype and not quant_scale:
        raise click.UsageError(f"{dtype} needs --quant-scale, such as 0.125.")
    return "int16" if quant_scale else dtype, quant_scale


def _base_grid(values: dict[str, Any], dtype: str | None, quant_scale: float | None) -> Level:
    if None in map(values.get, _GRID) or any(values[name] is not None for name in _PYRAMID):
        raise click.UsageError(
            "--base, --feat-size and --spatial-scale go together, in place of a pyramid's options."
        )
    file = InputFile(values["base"])
    base = read_boxes(file, values["angle"])
    with located(file.name):
        base = as_type(base, dtype) if dtype else base
        level = grid_level(base, values["feat_size"], values["spatial_scale"], quant_scale)
        if values["rotations"] is None:
            return level
        turned = rotated(level.base, values["rotations"])
        return replace(level, base=in_type(turned, level.base.dtype.name, quant_scale))


def _write(levels: list[Level], output: options.Output, backend: Backend) -> None:
    output.check_names_a_table()
    anchors = lay_out(levels, backend)
    nameless, rows = Names.repeated(None, len(anchors)), np.arange(len(anchors))
    origins = Origins.within("anchor", rows)
    output.write(
        Detections(geometry=BoxColumn(anchors), images=nameless, labels=nameless, origins=origins)
    )
    if output.is_text and not np.isfinite(anchors).all():
        warn("JSON cannot hold infinity, so it was written as null. NPY keeps it.")
    grids = ", ".join(
        "{}x{} at stride {:g}".format(*level.cells, level.stride[0]) for level in levels
    )
    progress.note(
        f"Made {counted(len(anchors), 'anchor')} in {anchors.dtype}: {len(levels[0].base)} to a "
        f"cell, on {grids}."
    )
