"""The options that say which anchors an object is assigned."""

from typing import Annotated

from obbtool.cli.options import types
from obbtool.cli.options.bundles import Bundle, Flag, switch
from obbtool.ops.assignment import IOU_RANGE

_THRESHOLD = types.Number(*IOU_RANGE)


class Assignment(Bundle, frozen=True):
    section = "Assigning anchors to objects"

    pos_iou: Annotated[
        float,
        Flag(
            type=_THRESHOLD,
            default=0.5,
            show_default=True,
            help="From this IoU up, an anchor reaches an object and is a positive.",
        ),
    ]
    neg_iou: Annotated[
        float,
        Flag(
            type=_THRESHOLD,
            default=0.4,
            show_default=True,
            help="Below this an anchor is background, and between the two it is ignored.",
        ),
    ]
    match_low_quality: Annotated[
        bool,
        switch(
            "Let each object claim its best anchors, even below --pos-iou.  [default: yes]",
            default=True,
        ),
    ]
    min_pos_iou: Annotated[
        float,
        Flag(
            type=types.Number(0, 1),
            default=0.0,
            help="The least IoU for such a claim.  [default: 0]",
        ),
    ]
    assign_all: Annotated[
        bool,
        switch(
            "Claim all the anchors that tie for best, not just the first.  [default: yes]",
            default=True,
        ),
    ]
    upright: Annotated[
        bool, switch("Take each object as its bounding box, as a horizontal RPN does.")
    ]
