"""What `nms` and `merge` share: their options, and the way from inputs to output."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import click

from obbtool.cli.options import types
from obbtool.cli.options.bundles import Bundle, Flag, switch
from obbtool.cli.options.output import Output
from obbtool.cli.options.reading import Reading
from obbtool.core.detections import Detections
from obbtool.core.names import index_or_name
from obbtool.io.files.sink import is_stream
from obbtool.io.formats import registry
from obbtool.ops.measures import MEASURES
from obbtool.ops.nms.methods import METHODS
from obbtool.workflows.suppress import NmsOptions, reading_for

if TYPE_CHECKING:
    from obbtool.workflows.cluster.tasks import Scheduler

_SELECTING = "Selecting detections"


def iou_flag(default: float) -> Flag:
    return Flag(
        section=Nms.section,
        overrides=["--class-iou"],
        type=types.Number(-1, 1),
        default=default,
        show_default=True,
        help="Suppress where the overlap is strictly above this.",
    )


def _top_k(help: str) -> Flag:
    return Flag(
        section=_SELECTING,
        type=types.LIMIT,
        default=-1,
        metavar="K",
        help=f"{help}  [default: -1, all]",
    )


def _by_class(threshold: types.Number, help: str, section: str | None = None) -> Flag:
    return Flag(
        section=section, type=types.CommaList(types.Assignment(threshold, "ship=0.3")), help=help
    )


class Nms(Bundle, frozen=True):
    section = "Suppression"

    method: Annotated[
        str,
        Flag(
            type=click.Choice(list(METHODS)),
            default="hard",
            show_default=True,
            metavar="NAME",
            help="What happens to a suppressed box. "
            + " ".join(f"{name}: it {own.summary}." for name, own in METHODS.items()),
        ),
    ]
    mode: Annotated[
        str,
        Flag(
            type=click.Choice(list(MEASURES)),
            default="iou",
            show_default=True,
            help=(
                "Divide the intersection by the union, by the lower-scoring box's area, or by the "
                "smaller area, which suits boxes cut at tile edges. probiou is Ultralytics' "
                "measure. 3D boxes go by volume, or under bev by the IoU of their footprints."
            ),
        ),
    ]
    class_agnostic: Annotated[bool, switch("Let different classes suppress each other.")]
    across_images: Annotated[
        bool,
        switch("Let different images suppress each other, as overlapping scenes of a map should."),
    ]
    class_iou: Annotated[
        tuple[tuple[str, float], ...] | None,
        _by_class(types.Number(-1, 1), "Some classes' own --iou, as in ship=0.3,harbor=0.5."),
    ]
    sigma: Annotated[
        float,
        Flag(type=types.Positive(), default=0.5, show_default=True, help="For soft-gaussian."),
    ]
    eta: Annotated[
        float,
        Flag(
            type=types.Number(0),
            default=1.0,
            help="After each kept box, scale a threshold that is above 0.5 by this.  [default: 1]",
        ),
    ]
    pixel_inclusive: Annotated[
        bool, switch("Take an hbox to be x2 - x1 + 1 wide, as Paddle's normalized=false does.")
    ]
    score_threshold: Annotated[
        float | None,
        Flag(
            section=_SELECTING,
            overrides=["--class-score-threshold"],
            type=types.Number(),
            help="Drop the detections that do not score above this: first, and after soft decay.",
        ),
    ]
    class_score_threshold: Annotated[
        tuple[tuple[str, float], ...] | None,
        _by_class(types.Number(), "Some classes' own --score-threshold.", _SELECTING),
    ]
    nms_top_k: Annotated[int, _top_k("Let only the K best of each image and class compete.")]
    keep_top_k: Annotated[int, _top_k("Keep only the K best survivors of each image.")]
    background_label: Annotated[
        str | None,
        Flag(section=_SELECTING, metavar="CLASS", help="Drop this class, by index or name."),
    ]

    def keywords(self) -> dict[str, Any]:
        label = self.background_label
        return super().keywords() | {
            "class_iou": dict(self.class_iou or ()),
            "class_score_threshold": dict(self.class_score_threshold or ()),
            "background_label": None if label is None or label == "-1" else index_or_name(label),
        }


class NmsReading(Reading, frozen=True):
    scores: Annotated[
        str | None,
        Flag(
            type=types.INPUT,
            metavar="FILE",
            help="Scores [B, C, M] for boxes [B, M, size], or [M, C] for boxes [M, C, size].",
        ),
    ]


class NmsOutput(Output, frozen=True):
    padded: Annotated[
        bool,
        switch("Write an array [B, keep-top-k, 2 + size] of class, score and box, filled with -1."),
    ]

    def writer(self, rules: Nms) -> Callable[[Detections], None]:
        """Asked for before the work, so that options which cannot be met fail at once."""
        if not self.padded:
            self.table_format()
            return self.write
        if rules.keep_top_k < 0:
            raise click.UsageError(
                "--padded needs --keep-top-k, the number of rows for each image."
            )
        from obbtool.workflows.suppress import write_padded

        return partial(
            write_padded, self.path, self.array_format(), rules.keep_top_k, self.rounding
        )


def run_on_cluster(
    scheduler: "Scheduler",
    paths: Sequence[str],
    place: Callable[[Detections], Detections] | None,
    options: NmsOptions,
    reading: NmsReading,
    output: NmsOutput,
) -> None:
    from obbtool.workflows.cluster.suppress import Job, suppress_shards
    from obbtool.workflows.cluster.tasks import shards_of

    if output.padded or reading.scores or options.across_images:
        raise click.UsageError("--scheduler cannot go with --across-images, --padded or --scores.")
    if is_stream(output.path) or Path(output.path).suffix.lower() in (
        *registry.SUFFIXES,
        ".zip",
        ".gz",
    ):
        raise click.UsageError(
            "--scheduler writes a file for each shard. Name a folder, as in -o kept/."
        )
    format = output.to or "jsonl"
    job = Job(place, options, format, output.replace(to=format).write)
    shards = shards_of(paths, reading_for(options, reading.keywords(), are_tiles=bool(place)))
    suppress_shards(scheduler, shards, job, output.path, output.existing)
