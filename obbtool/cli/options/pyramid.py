"""The options that describe a feature pyramid's anchors, for `anchors` and `decode`."""

import sys
from typing import Annotated

import click

from obbtool.cli.options import types
from obbtool.cli.options.bundles import Bundle, Flag, switch
from obbtool.core.errors import flag_name
from obbtool.ops.anchor_pyramid import MAX_PER_CELL, STYLES

_FINITE = types.Number(-sys.float_info.max, sys.float_info.max)
_SIDES = types.CommaList(types.Positive())
Numbers = tuple[float, ...] | None
PairList = tuple[tuple[float, float], ...] | None


class PyramidOptions(Bundle, frozen=True):
    section = "A feature pyramid"

    image_size: Annotated[
        tuple[int, int] | None,
        Flag(type=types.SIZE, help="The size of the image that the network sees."),
    ]
    strides: Annotated[
        PairList,
        Flag(
            type=types.CommaList(types.Pair(types.Positive())),
            help="Each level's stride, or XxY. A level has ceil(size / stride) cells each way.",
        ),
    ]
    scales: Annotated[
        Numbers,
        Flag(
            alternative_to=["--octave-base-scale", "--scales-per-octave"],
            type=_SIDES,
            help="The sides of square anchors, in strides.",
        ),
    ]
    ratios: Annotated[
        Numbers,
        Flag(type=_SIDES, help="Heights over widths, in the model's own order.  [default: 1]"),
    ]
    rotations: Annotated[
        Numbers,
        Flag(
            type=types.CommaList(types.Number(-360, 360)),
            help="Clockwise degrees, which make the anchors rboxes.",
        ),
    ]
    octave_base_scale: Annotated[
        float | None,
        Flag(
            type=types.Positive(),
            help="In place of --scales: the first of scales that split a doubling evenly.",
        ),
    ]
    scales_per_octave: Annotated[
        int | None,
        Flag(
            type=click.IntRange(1, MAX_PER_CELL), metavar="N", help="How many of those there are."
        ),
    ]
    center_offset: Annotated[
        float | None,
        Flag(
            alternative_to=["--centers"],
            type=_FINITE,
            help="Where in its cell an anchor sits: 0.5 is the middle.  [default: 0]",
        ),
    ]
    centers: Annotated[
        PairList,
        Flag(
            type=types.CommaList(types.Pair(_FINITE)),
            help="In place of --center-offset: each level's first centre, as XxY.",
        ),
    ]
    base_sizes: Annotated[
        Numbers,
        Flag(type=_SIDES, help="What scales multiply on each level.  [default: the strides]"),
    ]
    scale_major: Annotated[
        bool | None,
        switch(
            "Whether scales are the inner loop and ratios the outer.  [default: yes]", default=None
        ),
    ]
    style: Annotated[
        str | None,
        Flag(
            type=click.Choice(STYLES),
            help="mmdet is also mmrotate 0.3's. detectron rounds sides to pixels, and centres on "
            "the cell. mmrotate-1 turns anchors as mmrotate 1.x does.  [default: mmdet]",
        ),
    ]


def pyramid_flags(but: str) -> list[str]:
    """For an option that takes a pyramid's place, except for the one that it shares."""
    return [f"--{flag_name(field)}" for field in PyramidOptions.__struct_fields__ if field != but]
