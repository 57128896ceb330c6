"""The flags that describe the anchors of a feature pyramid, for `anchors` and `decode`."""

from inspect import signature
from typing import Any

from obbtool.cli import types
from obbtool.cli.flags import flags_of
from obbtool.core.errors import flag_name
from obbtool.ops.anchor_pyramid import pyramid_anchors

_NUMBERS = {"type": types.NUMBERS}
_PAIRS = {"type": types.CommaList(types.Pair(types.NUMBER))}

PYRAMID_FLAGS = flags_of(
    pyramid_anchors,
    "A feature pyramid",
    [name for name in signature(pyramid_anchors).parameters if name not in ("dtype", "backend")],
    image_size={"type": types.SIZE},
    strides=_PAIRS,
    scales={**_NUMBERS, "alternative_to": ["--octave-base-scale", "--scales-per-octave"]},
    ratios=_NUMBERS,
    rotations=_NUMBERS,
    center_offset={"alternative_to": ["--centers"]},
    centers=_PAIRS,
    base_sizes=_NUMBERS,
)


def replaces_pyramid(except_for: str) -> dict[str, Any]:
    """The `Flag` fields that make a flag an alternative to all pyramid flags but `except_for`."""
    return {"alternative_to": [f"--{flag_name(key)}" for key in PYRAMID_FLAGS if key != except_for]}
