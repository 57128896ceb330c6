"""`obbtool split`."""

from typing import Annotated

from obbtool.cli.command import command
from obbtool.cli.flags import Argument, Keywords, flags_of
from obbtool.cli.options import OUTPUT, allow_large_images, output_flag, reading_flags
from obbtool.cli.report import PRINTING_FLAGS, Report
from obbtool.workflows.split import split

_OPTIONS = flags_of(
    split,
    "Tiles",
    images={"metavar": "DIR"},
    to={"section": OUTPUT},
    min_visible={"metavar": "FRACTION"},
    val={"metavar": "FRACTION"},
    keep_empty={"metavar": "FRACTION"},
    jpeg={"metavar": "QUALITY"},
)
_OUTPUT = output_flag("A new folder for images/ and labels/.", required=True, metavar="DIR")


@command(
    "split",
    common="--images -o --to --val --size --gap --scales --min-visible --keep-empty --jpeg "
    "--classes",
    examples=[
        "obbtool split labels/ --images scenes/ --to yolo --val 0.2 -o tiles/",
        "obbtool split data.yaml --size 640 --gap 128 --to yolo -o tiles/",
        "obbtool split --images scenes/ -o tiles/",
    ],
)
def main(
    paths: Annotated[tuple[str, ...], Argument("[LABELS]...")],
    options: Annotated[Keywords, _OPTIONS],
    output: Annotated[str, _OUTPUT],
    report: Annotated[Report, PRINTING_FLAGS],
    reading: Annotated[Keywords, reading_flags(without=["images", "to_crs"])],
) -> None:
    """Split large images and their labels into tiles.

    The tiles lie where mmrotate and Ultralytics would put them, and have the same names, so
    `obbtool merge` can join them again. Without LABELS, only the images are split. Without
    --images, only the labels are split.
    """
    allow_large_images()
    report.print(split(paths or None, output, **options, **reading))
