"""`obbtool convert`."""

from dataclasses import replace
from typing import Annotated

import click

from obbtool.cli.command import command
from obbtool.cli.options import types
from obbtool.cli.options.bundles import Argument, Bundle, Flag, switch
from obbtool.cli.options.output import Output
from obbtool.cli.options.reading import ANGLES, Reading
from obbtool.core import progress
from obbtool.core.angles import ANGLE_RANGES
from obbtool.core.boxes import KINDS, RBOX
from obbtool.core.class_numbers import are_of_classes
from obbtool.core.detections import Detections
from obbtool.core.errors import counted, warn
from obbtool.io.files.sink import check_targets
from obbtool.io.reading import read
from obbtool.io.writing import coco_flavour, measured, numbered_like
from obbtool.ops.geometry import as_kind, convert
from obbtool.ops.measures import scoring_above

_NAMES = types.CommaList(click.STRING)


class Conversion(Bundle, frozen=True):
    section = "Converting"

    to_box: Annotated[
        str | None,
        Flag(
            type=click.Choice(list(KINDS)),
            help="The kind of box to write. Where it cannot hold a shape, it encloses that.",
        ),
    ]
    to_range: Annotated[
        str | None,
        Flag(
            type=click.Choice(list(ANGLE_RANGES)),
            help="The range of rbox angles.  [default: as they come; le90 where one is fitted]",
        ),
    ]
    to_angle: Annotated[
        str | None,
        Flag(
            type=ANGLES,
            metavar="CONVENTION",
            help="The unit and direction of rbox angles, as for --angle.  [default: rad-cw]",
        ),
    ]
    drop_scores: Annotated[
        bool, switch("Leave the scores out, and so write the boxes as ground truth.")
    ]
    measure: Annotated[
        bool, switch("Add each box's length, width, area and heading. On a map they are in metres.")
    ]
    like: Annotated[
        str | None,
        Flag(
            type=types.INPUT,
            metavar="TRUTH",
            help="Write COCO with this ground truth's image and category ids, for pycocotools.",
        ),
    ]


class Selection(Bundle, frozen=True):
    section = "Selecting boxes"

    keep_classes: Annotated[
        tuple[str, ...] | None, Flag(type=_NAMES, help="Keep only these classes.")
    ]
    drop_classes: Annotated[tuple[str, ...] | None, Flag(type=_NAMES, help="Drop these classes.")]
    score_threshold: Annotated[
        float | None, Flag(type=types.Number(), help="Keep the scores above this.")
    ]

    def of(self, table: Detections) -> Detections:
        wanted = ~are_of_classes(table, self.drop_classes or ())
        if self.keep_classes:
            wanted &= are_of_classes(table, self.keep_classes)
        if self.score_threshold is not None:
            wanted &= scoring_above(table.required_scores(), self.score_threshold)
        return table[wanted]


@command(
    "convert",
    edits_in_place=True,
    examples=[
        "obbtool convert labelTxt/ --to yolo --images images/ --classes data.yaml -o labels/",
        "obbtool convert labelTxt/ --to-box rbox --to-range le90 --to-angle deg-cw -o boxes.csv",
        "obbtool convert detections.jsonl --score-threshold 0.05 -o submission.zip",
        "obbtool convert results/ --images scenes/ --to-crs EPSG:32632 --measure -o ships.gpkg",
    ],
)
def main(
    paths: Annotated[tuple[str, ...], Argument("INPUT...", -1)],
    output: Output,
    conversion: Conversion,
    selection: Selection,
    reading: Reading,
) -> None:
    """Write boxes in another format, kind or angle convention.

    They stay in the order read. A warning says what the new form cannot hold.
    """
    if conversion.like:
        output = output.replace(to=coco_flavour(output.to))
        check_targets([output.path], [conversion.like])
    format, given = output.table_format(), read(paths, **reading.keywords())
    table = selection.of(given)
    table = replace(table, scores=None) if conversion.drop_scores else table
    table = measured(table) if conversion.measure else table
    table = convert(table, conversion.to_box) if conversion.to_box else table
    table = as_kind(table, None if table.geometry.is_3d else format.kind, conversion.to_range)
    if (
        (conversion.to_range or conversion.to_angle)
        and len(table)
        and RBOX not in table.geometry.kinds()
        and (conversion.to_range or not table.geometry.is_3d)
    ):
        warn("only rboxes have angles, and there are none. Pass --to-box rbox.")
    table = numbered_like(conversion.like, table) if conversion.like else table
    output.write(table, angle=conversion.to_angle)
    of = f" of {len(given):,}" if len(table) < len(given) else ""
    progress.note(
        f"Wrote {counted(len(table), 'box')}{of} in {counted(len(table.images.table), 'image')}."
    )
