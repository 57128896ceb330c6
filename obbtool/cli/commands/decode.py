"""`obbtool decode`."""

from typing import Annotated, Any

import click

from obbtool.cli.command import command
from obbtool.cli.options import types
from obbtool.cli.options.bundles import Argument, Bundle, Flag, Used, switch
from obbtool.cli.options.compute import Compute
from obbtool.cli.options.config import is_typed
from obbtool.cli.options.output import Output
from obbtool.cli.options.pyramid import Numbers, PyramidOptions, pyramid_flags
from obbtool.cli.options.reading import ANGLE, CLASSES, PRECISION
from obbtool.core.names import index_or_name
from obbtool.ops.deltas import CODER_RANGES
from obbtool.workflows.decode import decode
from obbtool.workflows.decode.layouts import LAYOUTS
from obbtool.workflows.decode.selection import ACTIVATIONS, RESIZES


class HeadOptions(Bundle, frozen=True):
    section = "The head"

    layout: Annotated[
        str | None,
        Flag(
            type=click.Choice(LAYOUTS),
            help=(
                "Deltas with scores, Ultralytics' [B, 4 + C + 1, N], or its end-to-end [B, N, 7].  "
                "[default: by the arrays]"
            ),
        ),
    ]
    scores: Annotated[
        str | None, Flag(type=types.INPUT, metavar="FILE", help="Scores, if HEAD is deltas alone.")
    ]
    activation: Annotated[
        str | None,
        Flag(
            type=click.Choice(list(ACTIVATIONS)),
            help=(
                "What turns the scores into probabilities.  [default: sigmoid; none for "
                "ultralytics]"
            ),
        ),
    ]
    score_threshold: Annotated[
        float,
        Flag(
            type=types.Number(), default=0.05, show_default=True, help="Keep the scores above this."
        ),
    ]
    multi_label: Annotated[
        bool | None,
        switch(
            "Keep every class of a box, not just its best.  [default: yes; no for ultralytics]",
            default=None,
        ),
    ]
    background_label: Annotated[
        int | None, Flag(type=types.LIMIT, metavar="INDEX", help="Drop this class.")
    ]
    level_top_k: Annotated[
        int,
        Flag(
            type=types.LIMIT,
            default=-1,
            metavar="K",
            help="Keep the K best anchors of each level: mmrotate 0.3's nms_pre.  [default: all]",
        ),
    ]
    level_top_pairs: Annotated[
        int,
        Flag(
            type=types.LIMIT,
            default=-1,
            metavar="K",
            help="Keep each level's K best pairs of an anchor and a class: mmrotate 1.x's nms_pre.",
        ),
    ]
    classes: Annotated[str | list[str] | None, CLASSES]
    precision: Annotated[str | None, PRECISION]
    unit: Annotated[
        str | None,
        Flag(
            type=click.Choice(["pixels", "normalised"]),
            help="What an Ultralytics head's boxes count. Normalised ones need --image-size.",
        ),
    ]


class ImageOptions(Bundle, frozen=True):
    section = "The images"

    image_names: Annotated[
        tuple[str, ...] | None,
        Flag(
            type=types.CommaList(click.STRING),
            help=(
                "A name for each image.  [default: the NPZ's 'images', the files' names, or "
                "numbers]"
            ),
        ),
    ]
    original_size: Annotated[
        tuple[tuple[int, int], ...] | None,
        Flag(
            type=types.CommaList(types.Pair(types.SIZE.side, needs_both=True)),
            help=(
                "Map boxes back to this WxH, or to one for each image.  [default: the NPZ's "
                "'original_sizes']"
            ),
        ),
    ]
    resize: Annotated[
        str | None,
        Flag(
            type=click.Choice(RESIZES),
            help=(
                "How images were made to fit: padded on both sides, padded right and below, or "
                "stretched.  [default: top-left; letterbox for ultralytics]"
            ),
        ),
    ]

    def keywords(self) -> dict[str, Any]:
        names = self.image_names and list(map(index_or_name, self.image_names))
        return super().keywords() | {"image_names": names}


class CoderOptions(Bundle, frozen=True):
    section = "Decoding deltas"

    anchors: Annotated[
        str | None,
        Flag(
            alternative_to=pyramid_flags(but="image_size"),
            type=types.INPUT,
            metavar="FILE",
            help="The anchors, in place of a pyramid.",
        ),
    ]
    angle: Annotated[str | None, ANGLE]
    target_means: Annotated[
        Numbers,
        Flag(
            type=types.CommaList(types.Number(-1e6, 1e6)),
            help="Added to the deltas.  [default: 0 each]",
        ),
    ]
    target_stds: Annotated[
        Numbers,
        Flag(
            type=types.CommaList(types.Positive()),
            help="What the deltas are first multiplied by.  [default: 1 each]",
        ),
    ]
    angle_range: Annotated[
        str,
        Flag(
            type=click.Choice(list(CODER_RANGES)),
            default="oc",
            help="The range that angles are wrapped into; oc leaves them.  [default: oc]",
        ),
    ]
    norm_factor: Annotated[
        float | None, Flag(type=types.Positive(), help="Multiply an angle's delta by this many π.")
    ]
    edge_swap: Annotated[bool, switch("Make the longer side the width.")]
    proj_xy: Annotated[bool, switch("Take a centre's deltas along the anchor's own axes.")]
    ctr_clamp: Annotated[
        float | None, Flag(type=types.Positive(), help="Move no centre by more pixels than this.")
    ]
    clip: Annotated[bool, switch("Keep rboxes' centres, or hboxes, within --image-size.")]


@command(
    "decode",
    examples=[
        "obbtool decode --config configs/rotated-retinanet.yaml head.npz",
        "obbtool decode output0.npy --image-size 1024x1024 --original-size 1920x1080",
    ],
)
def main(
    paths: Annotated[tuple[str, ...], Argument("HEAD...", -1)],
    head: HeadOptions,
    images: ImageOptions,
    output: Output,
    pyramid: Annotated[PyramidOptions, Used(inherited_from="anchors")],
    coder: CoderOptions,
    compute: Compute,
) -> None:
    """Turn a detector's raw output into detections, ready for nms.

    HEAD is an NPZ of 'deltas' and 'scores', or the one array that an Ultralytics OBB model
    exports, raw or end to end; or a folder of either. A config's anchors section describes the
    anchors here too.
    """
    output.table_format()
    # A config may name a file of anchors here, beside the pyramid in its anchors section.
    takes_file = coder.anchors and not is_typed("--anchors")
    design = {"image_size": pyramid.image_size} if takes_file else pyramid.keywords()
    keywords = head.keywords() | images.keywords() | design | coder.keywords()
    output.write(decode(paths, **keywords, backend=compute.here()))
