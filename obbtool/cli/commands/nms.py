"""`obbtool nms`, and what `obbtool merge` shares with it."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import click

from obbtool.cli import types
from obbtool.cli.command import command
from obbtool.cli.flags import Argument, Flag, Flags, Keywords, defaults_of, flags_of
from obbtool.cli.options import (
    ComputeOptions,
    SchedulerOption,
    TableOutput,
    reading_flags,
    table_output_flags,
)
from obbtool.core.detections import Detections
from obbtool.io.files.sink import is_stream
from obbtool.io.formats import registry
from obbtool.workflows.suppress import nms_options, reading_for, suppress

if TYPE_CHECKING:
    from obbtool.workflows.cluster.tasks import Scheduler
    from obbtool.workflows.merge import Tiling

SUPPRESSION, _SELECTING = "Suppression", {"section": "Selecting detections"}
NMS_FLAGS = flags_of(
    suppress,
    SUPPRESSION,
    iou_threshold={"overrides": ["--class-iou"]},
    score_threshold={**_SELECTING, "overrides": ["--class-score-threshold"]},
    class_score_threshold=_SELECTING,
    nms_top_k={**_SELECTING, "metavar": "K"},
    keep_top_k={**_SELECTING, "metavar": "K"},
    background_label={
        **_SELECTING,
        "metavar": "CLASS",
        "finish": lambda label: None if label == "-1" else label,
    },
)
_SCORES = Flag(
    "A separate file of scores, for B images, M boxes and C classes. Boxes of shape [B, M, size] "
    "need scores of shape [B, C, M]. Boxes of shape [M, C, size] need scores of shape [M, C]. "
    "size is the number of values in one box.",
    types.INPUT,
    "Describing the input",
)
NmsReading = Annotated[Keywords, reading_flags() | {"scores": _SCORES}]


def nms_output_flags(formats: Collection[str] = registry.WRITERS) -> Flags:
    padded = Flag(
        "Write an array of shape [images, keep-top-k, 2 + size]. Each row holds the class, the "
        "score and the values of one box. Unused rows hold -1."
    )
    return table_output_flags(formats=formats) | {"padded": padded}


class NmsOutput(TableOutput, frozen=True):
    padded: bool = False

    def writer(self, options: Keywords) -> Callable[[Detections], None]:
        """Commands ask for this first, so that options which do not go together fail at once."""
        if not self.padded:
            self.table_format()
            return self.write
        if (rows := options.get("keep_top_k", -1)) < 0:
            raise click.UsageError(
                "--padded needs --keep-top-k, the number of rows for each image."
            )
        from obbtool.workflows.padded import write_padded

        return partial(write_padded, self.path, self.array_format(), rows, self.rounding())


@command(
    "nms",
    common="--iou --score-threshold --keep-top-k --class-agnostic --method -o --to --classes "
    "--backend",
    examples=[
        "obbtool nms detections.jsonl --iou 0.3 --score-threshold 0.05 -o kept.jsonl",
        "obbtool nms model-a.jsonl model-b.jsonl --method fuse",
        "obbtool nms boxes.npy --scores scores.npy --score-threshold 0.05 --background-label 0",
    ],
    edits_in_place=True,
)
def main(
    paths: Annotated[tuple[str, ...], Argument("DETS...")],
    options: Annotated[Keywords, NMS_FLAGS],
    output: Annotated[NmsOutput, nms_output_flags()],
    reading: NmsReading,
    compute: ComputeOptions,
    scheduler: SchedulerOption,
) -> None:
    """Remove detections that overlap a higher-scoring detection.

    Only boxes of the same image and class suppress each other. The remaining detections are sorted
    by image and then by descending score, and keep all their other fields.
    """
    if scheduler:
        options = defaults_of(NMS_FLAGS) | options
        run_on_cluster(compute.on_cluster(scheduler), paths, None, options, reading, output)
        return
    write = output.writer(options)
    write(suppress(paths, **options, **reading, backend=compute.local_backend()))


def run_on_cluster(
    scheduler: "Scheduler",
    paths: Sequence[str],
    tiling: "Tiling | None",
    keywords: Keywords,
    reading: Keywords,
    output: NmsOutput,
) -> None:
    from obbtool.workflows.cluster.suppress import Job, suppress_shards
    from obbtool.workflows.cluster.tasks import shards_of

    options = nms_options(**keywords)
    if output.padded or "scores" in reading or options.across_images:
        raise click.UsageError(
            "--scheduler cannot be used with --across-images, --padded or --scores."
        )
    file_suffixes = (*registry.SUFFIXES, ".zip", ".gz")
    if is_stream(output.path) or Path(output.path).suffix.lower() in file_suffixes:
        raise click.UsageError(
            "--scheduler writes a file for each shard. Name a folder, as in -o kept/."
        )
    format = output.format or "jsonl"
    job = Job(tiling, options, format, output.replace(format=format).write)
    shards = shards_of(paths, (tiling.reading_for if tiling else reading_for)(options, reading))
    suppress_shards(scheduler, shards, job, output.path, output.existing)
