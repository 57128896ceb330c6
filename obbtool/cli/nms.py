"""`obbtool nms`."""

from typing import Any

import click

from obbtool import progress
from obbtool.backends import Backend
from obbtool.cli import options
from obbtool.detections import Detections
from obbtool.errors import counted
from obbtool.formats.base import ReadOptions
from obbtool.formats.reading import read_sources
from obbtool.ops.nms import suppress

inputs = click.argument("paths", metavar="DETS...", nargs=-1, required=True, type=options.PATH)


def suppression(default_iou: float) -> options.Decorator:
    """The options of NMS, as `rules`: keywords for `suppress`."""

    def take(values: dict[str, Any]) -> None:
        options.check_stdin_is_read_once(values["paths"])
        names = "iou_threshold", "score_threshold", "keep_top_k", "class_agnostic"
        values["rules"] = {name: values.pop(name) for name in names}

    return options.bundle(
        take,
        click.option(
            "--iou",
            "iou_threshold",
            type=options.Number(-1, 1),
            default=default_iou,
            show_default=True,
            help="Suppress where IoU is strictly above this.",
        ),
        click.option(
            "--score-threshold",
            type=options.Number(),
            help="First drop the detections that do not score above this.",
        ),
        click.option(
            "--keep-top-k",
            type=click.IntRange(min=-1),
            default=-1,
            metavar="K",
            help="Keep only the K best survivors of each image.  [default: -1, all]",
        ),
        click.option(
            "--class-agnostic/--no-class-agnostic",
            help="Let different classes suppress each other.",
        ),
    )


def note_kept(kept: Detections, given: Detections) -> None:
    progress.note(f"Kept {len(kept):,} of {counted(len(given), 'detection')}.")


@click.command(
    "nms",
    epilog="""\b
Examples:
  obbtool nms detections.jsonl --iou 0.3 --score-threshold 0.05 -o kept.jsonl
  obbtool nms boxes.npy --box rbox --angle deg-cw
""",
)
@inputs
@options.reported
@suppression(default_iou=0.5)
@options.output
@options.reading
@options.backend
def command(
    paths: tuple[str, ...],
    rules: dict[str, Any],
    output: options.Output,
    reading: ReadOptions,
    backend: Backend,
) -> None:
    """Drop detections that overlap a higher-scoring one.

    Boxes compete within one image and class. The survivors come as JSON Lines, by image and then
    by falling score, with all their other keys.
    """
    detections = read_sources(paths, reading)
    kept = suppress(detections, **rules, backend=backend)
    output.write(kept)
    note_kept(kept, detections)
