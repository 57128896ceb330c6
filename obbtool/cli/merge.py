"""`obbtool merge`."""

from dataclasses import replace
from typing import Any

import click

from obbtool.backends import Backend
from obbtool.cli import nms, options
from obbtool.formats.base import ReadOptions
from obbtool.formats.reading import read_sources
from obbtool.ops.tiles import SMALLEST_SIZE, TILE_FIELDS, merge


@click.command(
    "merge",
    epilog="""\b
Examples:
  obbtool merge tiles/ | obbtool eval labelTxt/ -
  obbtool merge tiles/ --iou 0.3 -o merged/
""",
)
@nms.inputs
@options.reported
@click.option(
    "--tile-field",
    type=click.Choice(TILE_FIELDS),
    help="What a name's second field is: a scale to undo (the DOTA devkit), or the tile's size "
    f"(mmrotate, Ultralytics).  [default: a whole number from {SMALLEST_SIZE} up is a size]",
)
@nms.suppression(default_iou=0.1)
@options.output
@options.reading
@options.backend
def command(
    paths: tuple[str, ...],
    tile_field: str | None,
    rules: dict[str, Any],
    output: options.Output,
    reading: ReadOptions,
    backend: Backend,
) -> None:
    """Join per-tile detections into whole images.

    A tile is named image__scale__x___y, as in P0003__1__824___0. Its boxes move into the image's
    coordinates, and NMS then drops the duplicates where tiles overlap.
    """
    detections = read_sources(paths, replace(reading, files_are_images=True))
    kept = merge(detections, tile_field=tile_field, **rules, backend=backend)
    output.write(kept)
    nms.note_kept(kept, detections)
