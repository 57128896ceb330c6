"""`obbtool convert`."""

from dataclasses import replace
from typing import Annotated

from obbtool.cli import types
from obbtool.cli.command import command
from obbtool.cli.flags import Argument, Flag, Keywords, flags_of
from obbtool.cli.options import TableOutput, reading_flags, table_output_flags
from obbtool.core import progress
from obbtool.core.arguments import as_number
from obbtool.core.boxes import HBOX, KINDS, RBOX
from obbtool.core.class_numbers import class_mask
from obbtool.core.detections import Detections
from obbtool.core.errors import plural, warn
from obbtool.core.values import FrozenStruct
from obbtool.io.files.sink import check_targets
from obbtool.io.reading import read
from obbtool.io.writing import add_measures, check_coco_format, with_ids_like, write
from obbtool.ops.geometry import as_kind, convert
from obbtool.ops.measures import scoring_above

_CONVERTING, _SELECTING = "Converting", "Selecting boxes"
_CONVERSION = flags_of(
    convert,
    _CONVERTING,
    ["to", "angle_range"],
    to={"names": ["--to-box"], "type": types.choice(KINDS), "metavar": "KIND"},
    angle_range={"names": ["--to-range"]},
) | flags_of(
    write,
    _CONVERTING,
    ["angle", "drop_scores", "measure", "like"],
    angle={"names": ["--to-angle"], "metavar": "CONVENTION"},
    like={"metavar": "TRUTH"},
)
_SELECTION = {
    "keep_classes": Flag("Keep only these classes.", types.WORDS, _SELECTING),
    "drop_classes": Flag("Leave out these classes.", types.WORDS, _SELECTING),
    "score_threshold": Flag("Keep only the boxes that score above this.", types.NUMBER, _SELECTING),
}


class _Selection(FrozenStruct, frozen=True):
    keep_classes: tuple[str, ...] = ()
    drop_classes: tuple[str, ...] = ()
    score_threshold: float | None = None

    def __post_init__(self) -> None:
        if self.score_threshold is not None:
            as_number(self.score_threshold, "score_threshold")

    def apply(self, table: Detections) -> Detections:
        wanted = ~class_mask(table, self.drop_classes)
        if self.keep_classes:
            wanted &= class_mask(table, self.keep_classes)
        if self.score_threshold is not None:
            wanted &= scoring_above(table.required_scores(), self.score_threshold)
        return table[wanted]


@command(
    "convert",
    common="-o --to --from --classes --images --image-size --to-box --angle --to-angle "
    "--score-threshold --keep-classes --to-crs",
    examples=[
        "obbtool convert labelTxt/ --to yolo --images images/ --classes data.yaml -o labels/",
        "obbtool convert detections.jsonl --score-threshold 0.05 -o submission.zip",
        "obbtool convert labelTxt/ --to-box rbox --to-range le90 --to-angle deg-cw -o boxes.csv",
        "obbtool convert results/ --images scenes/ --to-crs EPSG:32632 --measure -o ships.gpkg",
    ],
    edits_in_place=True,
)
def main(
    paths: Annotated[tuple[str, ...], Argument("INPUT...")],
    output: Annotated[TableOutput, table_output_flags()],
    conversion: Annotated[Keywords, _CONVERSION],
    selection: Annotated[_Selection, _SELECTION],
    reading: Annotated[Keywords, reading_flags()],
) -> None:
    """Write boxes in another format, kind of box or angle convention.

    The boxes keep their order. A warning lists any data that the new format cannot hold.
    """
    kind, angle_range, angle, like = map(conversion.get, ("to", "angle_range", "angle", "like"))
    if like:
        output = output.replace(format=check_coco_format(output.format))
        check_targets([output.path], [like])
    if output.format == "yolo" and kind == HBOX.name:
        output = output.replace(format="yolo-hbox")
    format, everything = output.table_format(), read(paths, **reading)
    table = selection.apply(everything)
    table = replace(table, scores=None) if conversion.get("drop_scores") else table
    table = add_measures(table) if conversion.get("measure") else table
    table = convert(table, kind) if kind else table
    table = as_kind(table, None if table.geometry.is_3d else format.kind, angle_range)
    needs_rboxes = angle_range or (angle and not table.geometry.is_3d)
    if needs_rboxes and len(table) and RBOX not in table.geometry.kinds():
        warn("only rboxes have angles, and none of these boxes is an rbox. Pass --to-box rbox.")
    table = with_ids_like(like, table) if like else table
    output.write(table, angle=angle)
    part = f"{len(table):,} of " if len(table) < len(everything) else ""
    progress.note(
        f"Wrote {part}{plural(len(everything), 'box')} in "
        f"{plural(len(table.images.table), 'image')}."
    )
