"""`obbtool merge`."""

from functools import partial

import click

from obbtool.cli.options import shared as options
from obbtool.cli.options import suppression as suppressing
from obbtool.scenes.tiles import SMALLEST_SIZE, TILE_FIELDS, merge


@click.command(
    "merge",
    epilog="""\b
Examples:
  obbtool merge tiles/ | obbtool eval labelTxt/ -
  obbtool merge tiles/ --iou 0.3 -o merged/
""",
)
@suppressing.inputs
@options.common
@click.option(
    "--tile-field",
    type=click.Choice(TILE_FIELDS),
    help="What a name's second field is: a scale to undo (the DOTA devkit), or the tile's size "
    f"(mmrotate, Ultralytics).  [default: a whole number from {SMALLEST_SIZE} up is a size]",
)
@suppressing.job(default_iou=0.1)
def command(tile_field: str | None, job: suppressing.Job) -> None:
    """Join per-tile detections into whole images.

    A tile is named image__scale__x___y, as in P0003__1__824___0. Its boxes move into the image's
    coordinates, and NMS then drops the duplicates where tiles overlap.
    """
    job.run(partial(merge, tile_field=tile_field), files_are_images=True)
