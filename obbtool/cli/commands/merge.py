"""`obbtool merge`."""

from functools import partial
from typing import Annotated

import click

from obbtool.cli.command import command
from obbtool.cli.options.bundles import Argument, Flag
from obbtool.cli.options.compute import SCHEDULER, Compute
from obbtool.cli.options.suppression import Nms, NmsOutput, NmsReading, iou_flag, run_on_cluster
from obbtool.workflows.merge import merge, untile
from obbtool.workflows.suppress import MERGE_IOU, nms_options, reading_for
from obbtool.workflows.tile_names import SMALLEST_SIZE, TILE_FIELDS, tile_naming

_TILE_FIELD = Flag(
    section=Nms.section,
    type=click.Choice(TILE_FIELDS),
    help="What a name's second field is: a scale to undo (the DOTA devkit), or the tile's size "
    f"(mmrotate, Ultralytics).  [default: a whole number from {SMALLEST_SIZE} up is a size]",
)
_TILE_PATTERN = Flag(
    section=Nms.section,
    alternative_to=["--tile-field"],
    metavar="PATTERN",
    help="How the tiles are named otherwise, as in '{image}_*_{x}_{y}', where * is one field. It "
    "may also hold {scale}, and the tile's {size}, {w} and {h}, or far corner {x2} and {y2}.",
)


@command(
    "merge",
    edits_in_place=True,
    examples=[
        "obbtool merge tiles/ | obbtool eval labelTxt/ -",
        "obbtool merge tiles/ --iou 0.3 -o merged/",
        "obbtool merge runs/predict --images scenes/ --to-crs EPSG:32632 -o ships.gpkg",
    ],
)
def main(
    paths: Annotated[tuple[str, ...], Argument("DETS...", -1)],
    iou: Annotated[float, iou_flag(MERGE_IOU)],
    tile_field: Annotated[str | None, _TILE_FIELD],
    tile_pattern: Annotated[str | None, _TILE_PATTERN],
    rules: Nms,
    output: NmsOutput,
    reading: NmsReading,
    compute: Compute,
    scheduler: Annotated[str | None, SCHEDULER],
) -> None:
    """Join per-tile detections into whole images.

    A tile is named image__scale__x___y, as in P0003__1__824___0, or by --tile-pattern. Its boxes
    move into the image's coordinates, and NMS then drops the duplicates where tiles overlap.
    """
    if output.to == "yolo":
        raise click.UsageError(
            "YOLO needs the whole images' sizes, but the options here describe the tiles. Pipe "
            "into `obbtool convert - --to yolo` with --images or --image-size."
        )
    if scheduler:
        options = nms_options(iou, **rules.keywords())
        tiles = reading_for(options, reading.keywords(), are_tiles=True)
        place = partial(untile, naming=tile_naming(tile_field, tile_pattern), options=tiles)
        run_on_cluster(compute.on_cluster(scheduler), paths, place, options, reading, output)
        return
    write, keywords = output.writer(rules), rules.keywords() | reading.keywords()
    keywords |= {"tile_field": tile_field, "tile_pattern": tile_pattern}
    write(merge(paths, iou, **keywords, backend=compute.here()))
