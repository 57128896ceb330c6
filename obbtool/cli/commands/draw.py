"""`obbtool draw`."""

from typing import Annotated

import click

from obbtool.cli.command import allow_large_pictures, command
from obbtool.cli.options import types
from obbtool.cli.options.bundles import Argument, Bundle, Flag, Used, switch
from obbtool.cli.options.reading import Reading
from obbtool.cli.options.results import Printing, saved_to
from obbtool.workflows.draw import MAX_MARGIN, draw

_OUTPUT = saved_to("A new folder, which gets PNG files.", required=True, metavar="DIR")


class Style(Bundle, frozen=True):
    section = "Drawing"

    crops: Annotated[bool, switch("Cut each box out upright, into a folder for its class.")]
    margin: Annotated[
        int,
        Flag(
            type=click.IntRange(0, MAX_MARGIN),
            default=0,
            show_default=True,
            metavar="PIXELS",
            help="More on each side of a crop.",
        ),
    ]
    captions: Annotated[bool, switch("Paint each box's class and score too.", default=True)]
    score_threshold: Annotated[
        float | None, Flag(type=types.Number(), help="Leave out the boxes that score this or less.")
    ]


@command(
    "draw",
    examples=[
        "obbtool draw labelTxt/ --images images/ -o drawn/",
        "obbtool eval labelTxt/ results/ --verdicts - | obbtool draw - --images images/ -o drawn/",
        "obbtool draw words.jsonl --images pages/ --crops --margin 2 -o words/",
    ],
)
def main(
    paths: Annotated[tuple[str, ...], Argument("INPUT...", -1)],
    style: Style,
    output: Annotated[str, _OUTPUT],
    printing: Annotated[Printing, Used(changes={"decimals": None})],
    reading: Annotated[Reading, Used(changes={"images": {"help": "The folder of pictures."}})],
) -> None:
    """Paint boxes on their pictures, or cut each one out.

    Boxes are coloured by their verdict, if they have one, and otherwise by their class.
    """
    allow_large_pictures()
    printing.show(draw(paths, output, **style.keywords(), **reading.keywords()))
