"""`obbtool merge`."""

from typing import Annotated

import click

from obbtool.cli.command import command
from obbtool.cli.commands.nms import (
    NMS_FLAGS,
    SUPPRESSION,
    NmsOutput,
    NmsReading,
    nms_output_flags,
    run_on_cluster,
)
from obbtool.cli.flags import Argument, Keywords, defaults_of, flags_of
from obbtool.cli.options import ComputeOptions, SchedulerOption
from obbtool.workflows.merge import Tiling, merge

_NMS = NMS_FLAGS | flags_of(
    merge, SUPPRESSION, ["iou_threshold"], iou_threshold={"overrides": ["--class-iou"]}
)
TILE_FLAGS = flags_of(
    merge,
    "Tiles",
    without=NMS_FLAGS,
    tile_pattern={"metavar": "PATTERN", "alternative_to": ["--tile-field"]},
    tile_size={"metavar": "N|WxH"},
)
_OUTPUT = nms_output_flags()
_OUTPUT["format"] = _OUTPUT["format"]._replace(
    help="The format to write, such as task1 or coco. merge cannot write yolo. By default, the "
    "file extension decides, and standard output is written as jsonl."
)


@command(
    "merge",
    common="--iou --score-threshold --class-agnostic --seams --tile-pattern -o --to --classes "
    "--images --to-crs --backend",
    examples=[
        "obbtool merge tiles/ | obbtool eval labelTxt/ -",
        "obbtool merge tiles/ --iou 0.3 -o merged/",
        "obbtool merge runs/predict --images scenes/ --to-crs EPSG:32632 -o ships.gpkg",
    ],
    edits_in_place=True,
)
def main(
    paths: Annotated[tuple[str, ...], Argument("DETS...")],
    tiles: Annotated[Keywords, TILE_FLAGS],
    options: Annotated[Keywords, _NMS],
    output: Annotated[NmsOutput, _OUTPUT],
    reading: NmsReading,
    compute: ComputeOptions,
    scheduler: SchedulerOption,
) -> None:
    """Join the detections of tiles into whole images.

    A tile is named image__scale__x___y, as in P0003__1__824___0, unless --tile-pattern says
    otherwise. Its boxes are moved into the coordinates of the whole image. Objects that a tile's
    edge truncated are made whole, and NMS then removes the duplicates where tiles overlap.
    """
    if output.format in ("yolo", "yolo-hbox"):
        raise click.UsageError(
            "YOLO needs the sizes of the whole images, but the options of merge describe the "
            "tiles. Pipe the output of merge into `obbtool convert - --to yolo`, and pass "
            "--images or --image-size to convert."
        )
    if scheduler:
        options = defaults_of(_NMS) | options
        run_on_cluster(
            compute.on_cluster(scheduler), paths, Tiling.of(**tiles), options, reading, output
        )
        return
    write = output.writer(options)
    write(merge(paths, **tiles, **options, **reading, backend=compute.local_backend()))
