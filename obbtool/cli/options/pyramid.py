"""The options that describe a feature pyramid's anchors, for `anchors` and `decode`."""

import sys
from dataclasses import fields
from typing import Any

import click

from obbtool.anchors.pyramid import MAX_PER_CELL, STYLES, Pyramid, octaves
from obbtool.cli.options import config, types
from obbtool.cli.options import shared as options
from obbtool.errors import warn

_FINITE = types.Number(-sys.float_info.max, sys.float_info.max)
_OPTIONS: dict[str, dict[str, Any]] = {
    "--image-size": {"type": types.SIZE, "help": "The size of the picture that the network sees."},
    "--strides": {
        "type": types.CommaList(types.Pair(types.Positive())),
        "help": "Each level's stride, or XxY. A level has ceil(size / stride) cells each way.",
    },
    "--scales": {
        "type": types.CommaList(types.Positive()),
        "help": "The sides of square anchors, in strides.",
    },
    "--octave-base-scale": {
        "type": types.Positive(),
        "help": "In place of --scales: the first of scales that split a doubling evenly.",
    },
    "--scales-per-octave": {
        "type": click.IntRange(1, MAX_PER_CELL),
        "metavar": "N",
        "help": "How many of those there are.",
    },
    "--ratios": {
        "type": types.CommaList(types.Positive()),
        "help": "Heights over widths, in the model's own order.  [default: 1]",
    },
    "--rotations": {
        "type": types.CommaList(types.Number(-360, 360)),
        "help": "Clockwise degrees, which make the anchors rboxes.",
    },
    "--center-offset": {
        "type": _FINITE,
        "help": "Where in its cell an anchor sits: 0.5 is the middle.  [default: 0]",
    },
    "--centers": {
        "type": types.CommaList(types.Pair(_FINITE)),
        "help": "In place of --center-offset: each level's first centre, as XxY.",
    },
    "--base-sizes": {
        "type": types.CommaList(types.Positive()),
        "help": "What scales multiply on each level.  [default: the strides]",
    },
    "--scale-major/--no-scale-major": {
        "default": None,
        "help": "Whether scales are the inner loop and ratios the outer.  [default: yes]",
    },
    "--style": {
        "type": click.Choice(STYLES),
        "help": "detectron rounds sides to pixels, and centres on the cell.  [default: mmdet]",
    },
}
NAMES = list(map(options.name_of, _OPTIONS))
_OCTAVES = ["octave_base_scale", "scales_per_octave"]


def described(lender: str | None = None) -> options.Decorator:
    """The options. With a lender, a config may also give them in that command's section."""
    borrowed: dict[str, Any] = {"cls": config.Borrowed, "lender": lender} if lender else {}
    return options.stack(*(click.option(flag, **how, **borrowed) for flag, how in _OPTIONS.items()))


def design(values: dict[str, Any], **defaults: Any) -> Pyramid:
    """The design that the values describe."""
    config.prefer_flags(values, ["scales"], _OCTAVES)
    config.prefer_flags(values, ["centers"], ["center_offset"])
    given = {name: values[name] for name in NAMES if values[name] is not None}
    if octave := [given[name] for name in _OCTAVES if name in given]:
        if len(octave) < 2 or "scales" in given:
            raise click.UsageError(
                "give either --scales, or both --octave-base-scale and --scales-per-octave."
            )
        given["scales"] = octaves(*octave)
    if (
        (turns := given.get("rotations"))
        and all(abs(a) < 6.3 for a in turns)
        and any(a % 1 for a in turns)
    ):
        warn("--rotations are degrees, but these look like radians.")
    given = defaults | given
    if missing := [name for name in ("image_size", "strides", "scales") if name not in given]:
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in missing)
        raise click.UsageError(f"a pyramid of anchors needs {flags}, or a --config that has them.")
    with options.as_usage():
        return Pyramid(**{f.name: given[f.name] for f in fields(Pyramid) if f.name in given})
