"""`obbtool convert`."""

from dataclasses import replace

import click
import numpy as np

from obbtool import progress
from obbtool.arrays import Flags
from obbtool.boxes.kinds import ANGLE_ALIASES, ANGLE_UNITS, kind_of
from obbtool.cli.options import shared as options
from obbtool.cli.options import types
from obbtool.detections import Detections
from obbtool.errors import counted, listed, warn
from obbtool.formats.base import ReadOptions
from obbtool.formats.reading import read_sources
from obbtool.names import Name, respeller
from obbtool.ops.conversion import RANGES, TARGET_KINDS, as_kind, with_range
from obbtool.ops.suppression.rules import scoring_above

_NAMES = types.CommaList(click.STRING)


@click.command(
    "convert",
    epilog="""\b
Examples:
  obbtool convert labelTxt/ --to yolo --images images/ --classes data.yaml -o labels/
  obbtool convert labelTxt/ --to-box rbox --to-range le90 --to-angle deg-cw -o boxes.csv
  obbtool convert detections.jsonl --score-threshold 0.05 -o submission.zip
""",
)
@click.argument("paths", metavar="INPUT...", nargs=-1, required=True, type=types.PATH)
@options.common
@click.option(
    "--to-box",
    type=click.Choice(TARGET_KINDS),
    help="The kind of box to write: the least of that kind round each one.",
)
@click.option(
    "--to-range",
    type=click.Choice(list(RANGES)),
    help="The range of rbox angles.  [default: as they come; le90 where one is fitted]",
)
@click.option(
    "--to-angle",
    type=click.Choice([*ANGLE_UNITS, *ANGLE_ALIASES]),
    metavar="CONVENTION",
    help="The unit and direction of rbox angles, as for --angle.  [default: rad-cw]",
)
@click.option("--keep-classes", type=_NAMES, help="Keep only these classes.")
@click.option("--drop-classes", type=_NAMES, help="Drop these classes.")
@click.option("--score-threshold", type=types.Number(), help="Keep the scores above this.")
@options.output()
@options.reading
def command(
    paths: tuple[str, ...],
    to_box: str | None,
    to_range: str | None,
    to_angle: str | None,
    keep_classes: tuple[str, ...] | None,
    drop_classes: tuple[str, ...] | None,
    score_threshold: float | None,
    output: options.Output,
    reading: ReadOptions,
) -> None:
    """Write boxes in another format, kind or convention, in the order read.

    A warning says what the new form cannot hold.
    """
    options.check_stdin_is_read_once(paths)
    output.check_names_a_table()
    given = read_sources(paths, reading)
    wanted = ~_of_classes(given, drop_classes or ())
    if keep_classes:
        wanted &= _of_classes(given, keep_classes)
    if score_threshold is not None:
        wanted &= scoring_above(given.required_scores(), score_threshold)

    table = given[wanted]
    table = as_kind(table, to_box) if to_box else table
    if output.format == "coco-bbox5":
        table = as_kind(table, "rbox")
    kinds = {kind_of(boxes.shape[1]) for _, boxes in table.geometry.by_kind()}
    if (to_range or to_angle) and len(table) and "rbox" not in kinds:
        warn("only rboxes have angles, and there are none. Pass --to-box rbox.")
    replace(output, angle=to_angle).write(with_range(table, to_range) if to_range else table)
    of = f" of {len(given):,}" * (len(table) < len(given))
    progress.note(
        f"Wrote {counted(len(table), 'box')}{of} in {counted(len(table.images.table), 'image')}."
    )


def _of_classes(detections: Detections, names: tuple[str, ...]) -> Flags:
    labels = detections.labels.as_text()
    key = respeller([])
    known: list[Name] = list(map(key, labels.table))
    chosen = set(map(key, names))
    if len(detections) and (unknown := [name for name in names if key(name) not in known]):
        warn(f"no class is {listed(unknown)}: there are {listed(labels.table, 30)}.")
    return np.array([name in chosen for name in known], bool)[labels.codes]
