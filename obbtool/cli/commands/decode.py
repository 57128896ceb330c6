"""`obbtool decode`."""

from inspect import signature
from typing import Annotated

import click

from obbtool.cli import types
from obbtool.cli.command import command
from obbtool.cli.config import is_typed
from obbtool.cli.flags import Argument, Keywords, change_all, flags_of
from obbtool.cli.options import ComputeOptions, TableOutput, table_output_flags
from obbtool.cli.pyramid import PYRAMID_FLAGS, replaces_pyramid
from obbtool.ops.deltas import decode_deltas
from obbtool.workflows.decode import decode

_IMAGES, _DELTAS = {"section": "The images"}, "Decoding deltas"
_CODER = [
    name
    for name in signature(decode_deltas).parameters
    if name in signature(decode).parameters and name not in ("anchors", "angle")
]
_OPTIONS = flags_of(
    decode,
    "The head",
    without=[*PYRAMID_FLAGS, *_CODER],
    classes={"metavar": "NAMES|FILE"},
    image_names=_IMAGES,
    original_size={**_IMAGES, "type": types.CommaList(types.Pair(click.INT, needs_both=True))},
    images={**_IMAGES, "metavar": "DIR", "alternative_to": ["--original-size"]},
    resize={**_IMAGES, "metavar": "METHOD"},
    anchors={"section": _DELTAS, **replaces_pyramid(except_for="image_size")},
    angle={"section": _DELTAS, "metavar": "CONVENTION"},
    clip={"section": _DELTAS},
) | flags_of(decode_deltas, _DELTAS, _CODER)


@command(
    "decode",
    common="--image-size --images --original-size --image-names --classes --score-threshold "
    "--layout --resize --anchors -o",
    examples=[
        "obbtool decode output0.npy --image-size 1024x1024 --original-size 1920x1080",
        "obbtool decode heads/ --image-size 640x640 --images images/ --classes data.yaml",
        "obbtool decode --config configs/rotated-retinanet.yaml head.npz",
    ],
)
def main(
    paths: Annotated[tuple[str, ...], Argument("HEAD...")],
    options: Annotated[Keywords, _OPTIONS],
    output: Annotated[TableOutput, table_output_flags()],
    pyramid: Annotated[Keywords, change_all(PYRAMID_FLAGS, inherited_from="anchors")],
    compute: ComputeOptions,
) -> None:
    """Turn a detector's raw output (HEAD) into detections, without NMS.

    HEAD is an NPZ file with 'deltas' and 'scores', or the array that an exported Ultralytics model
    returns, or a folder of such files. The anchors section of a config applies to this command too.
    """
    output.table_format()
    if "anchors" in options and not is_typed("--anchors"):
        # The config names a file of anchors, which replaces the pyramid in its anchors section.
        pyramid = {"image_size": pyramid.get("image_size")}
    output.write(decode(paths, **options, **pyramid, backend=compute.local_backend()))
