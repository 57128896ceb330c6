"""`obbtool split`."""

from typing import Annotated

import click

from obbtool.cli.command import allow_large_pictures, command
from obbtool.cli.options import types
from obbtool.cli.options.bundles import Argument, Bundle, Flag, Used, switch
from obbtool.cli.options.reading import Reading
from obbtool.cli.options.results import Printing
from obbtool.workflows.split import FORMATS, split

_OUTPUT = Flag(
    "-o",
    "--output",
    section=Printing.section,
    type=types.PATH,
    required=True,
    metavar="DIR",
    help="A new folder, which gets images/ and labels/.",
)
_TO = Flag(
    section=Printing.section,
    type=click.Choice(FORMATS),
    default=FORMATS[0],
    show_default=True,
    help="The labels' format. yolo also writes a data.yaml.",
)
_READING = Used(changes={"images": {"help": "The folder of pictures to cut."}, "to_crs": None})


class Tiling(Bundle, frozen=True):
    section = "Tiles"

    size: Annotated[
        int,
        Flag(type=types.COUNT, metavar="N", default=1024, show_default=True, help="A tile's side."),
    ]
    gap: Annotated[
        int,
        Flag(
            type=types.COUNT,
            metavar="N",
            default=200,
            show_default=True,
            help="How far tiles overlap.",
        ),
    ]
    scales: Annotated[
        tuple[float, ...],
        Flag(
            type=types.CommaList(types.Number(0)),
            default="1",
            show_default=True,
            help="Cut once for each, as in 0.5,1,1.5, with the size and the gap divided by it.",
        ),
    ]
    min_visible: Annotated[
        float,
        Flag(
            type=types.Number(0, 1),
            metavar="FRACTION",
            default=0.7,
            show_default=True,
            help="Keep an object if at least this much of it is inside.",
        ),
    ]
    keep_empty: Annotated[
        float,
        Flag(
            type=types.Number(0, 1),
            metavar="FRACTION",
            default=1.0,
            show_default=True,
            help="How many of the tiles without objects to keep.",
        ),
    ]
    seed: Annotated[
        int,
        Flag(type=types.COUNT, metavar="N", default=0, show_default=True, help="Chooses those."),
    ]
    pad: Annotated[bool, switch("Fill the tiles of a small picture up to their size.")]
    jpeg: Annotated[
        int | None,
        Flag(
            type=types.COUNT,
            metavar="QUALITY",
            help="Write JPEG, such as 95.  [default: lossless; PNG, or GeoTIFF for TIFF and maps]",
        ),
    ]


@command(
    "split",
    examples=[
        "obbtool split labels/ --images scenes/ --to yolo -o tiles/",
        "obbtool split data.yaml --size 640 --gap 128 --keep-empty 0.1 --to yolo -o tiles/",
        "obbtool split --images scenes/ -o tiles/",
    ],
)
def main(
    paths: Annotated[tuple[str, ...], Argument("[LABELS]...", -1, is_optional=True)],
    tiling: Tiling,
    output: Annotated[str, _OUTPUT],
    to: Annotated[str, _TO],
    printing: Printing,
    reading: Annotated[Reading, _READING],
) -> None:
    """Cut scenes and their labels into tiles.

    The windows and names are mmrotate's and Ultralytics', and `obbtool merge` undoes them. Without
    LABELS only pictures are cut, and without --images only labels.
    """
    allow_large_pictures()
    printing.show(split(paths or None, output, to=to, **tiling.keywords(), **reading.keywords()))
