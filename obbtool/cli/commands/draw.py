"""`obbtool draw`."""

from typing import Annotated

from obbtool.cli.command import command
from obbtool.cli.flags import Argument, Keywords, flags_of
from obbtool.cli.options import allow_large_images, output_flag, reading_flags
from obbtool.cli.report import PRINTING_FLAGS, Report
from obbtool.workflows.draw import draw

_OUTPUT = output_flag("A new folder for the PNG files.", required=True, metavar="DIR")


@command(
    "draw",
    common="--images -o --crops --margin --captions --score-threshold --classes",
    examples=[
        "obbtool draw labelTxt/ --images images/ -o drawn/",
        "obbtool draw words.jsonl --images pages/ --crops --margin 2 -o words/",
        "obbtool eval labelTxt/ results/ --verdicts - | obbtool draw - --images images/ -o drawn/",
    ],
)
def main(
    paths: Annotated[tuple[str, ...], Argument("INPUT...")],
    options: Annotated[Keywords, flags_of(draw, "Drawing", margin={"metavar": "PIXELS"})],
    output: Annotated[str, _OUTPUT],
    report: Annotated[Report, {"json": PRINTING_FLAGS["json"]}],
    reading: Annotated[Keywords, reading_flags(images={"help": "The folder of the images."})],
) -> None:
    """Draw boxes on their images, or crop each box.

    Boxes are coloured by their class. Boxes from `obbtool eval --verdicts` are coloured by their
    verdict instead, such as true positive or false positive.
    """
    allow_large_images()
    report.print(draw(paths, output, **options, **reading))
