"""The rules to score by, for `eval`, `compare` and `tune`."""

from typing import Annotated

import click

from obbtool.cli.options import types
from obbtool.cli.options.bundles import Bundle, Flag, Used, switch
from obbtool.evaluation.curves import AVERAGES
from obbtool.evaluation.joining import UNLABELLED
from obbtool.evaluation.protocols import MEANS, MODES, PROTOCOLS

FROM_EVAL = Used(inherited_from="eval")


class ScoringRules(Bundle, frozen=True):
    section = "Scoring"

    protocol: Annotated[
        str,
        Flag(
            type=click.Choice(list(PROTOCOLS)),
            metavar="NAME",
            default="dota",
            show_default=True,
            help=f"Whose rules to follow: {', '.join(PROTOCOLS)}.",
        ),
    ]
    iou: Annotated[
        tuple[float, ...] | None,
        Flag(
            type=types.CommaList(types.Number(0, 1)),
            help="The overlaps that make a match, such as 0.5,0.75.  [default: the protocol's]",
        ),
    ]
    only_images: Annotated[
        str | None,
        Flag(
            type=types.INPUT,
            metavar="FILE",
            help="Score only the images that this file lists, one on each line.",
        ),
    ]
    area: Annotated[
        str | None,
        Flag(
            type=types.INPUT,
            metavar="FILE",
            help="Score only the boxes whose centres lie inside this file's polygons.",
        ),
    ]
    area_layer: Annotated[str | None, Flag(metavar="NAME", help="Which layer of that file.")]
    unlabelled: Annotated[
        str,
        Flag(
            type=click.Choice(UNLABELLED),
            default=UNLABELLED[0],
            show_default=True,
            help="What to do with images that the ground truth does not list.",
        ),
    ]
    ap: Annotated[
        str | None,
        Flag(
            type=click.Choice(list(AVERAGES)),
            help="How a precision-recall curve is averaged.  [default: the protocol's]",
        ),
    ]
    max_dets: Annotated[
        int | None,
        Flag(
            type=types.LIMIT,
            metavar="N",
            help=(
                "Score only the N best of each image and class.  [default: 100 for coco; else -1, "
                "all]"
            ),
        ),
    ]
    mode: Annotated[
        str,
        Flag(
            type=click.Choice(MODES),
            default=MODES[0],
            show_default=True,
            help="Compare 3D boxes by volume, or by their footprints in the bird's-eye view.",
        ),
    ]
    mean_over: Annotated[
        str,
        Flag(
            type=click.Choice(MEANS),
            default=MEANS[0],
            show_default=True,
            help=(
                "Average the classes that have ground truth, or all that are listed, counting the "
                "others as 0 as the DOTA devkit does."
            ),
        ),
    ]
    allow_empty: Annotated[bool, switch("Accept an input without boxes.")]

    @property
    def files(self) -> list[str]:
        """The inputs among these, which no output may replace."""
        return [path for path in (self.only_images, self.area) if path]
