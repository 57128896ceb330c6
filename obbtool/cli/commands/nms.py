"""`obbtool nms`."""

import click

from obbtool.cli.options import shared as options
from obbtool.cli.options import suppression as suppressing
from obbtool.ops.suppression.nms import suppress


@click.command(
    "nms",
    epilog="""\b
Examples:
  obbtool nms detections.jsonl --iou 0.3 --score-threshold 0.05 -o kept.jsonl
  obbtool nms boxes.npy --scores scores.npy --score-threshold 0.05 --background-label 0
  obbtool nms model-a.jsonl model-b.jsonl --method fuse
""",
)
@suppressing.inputs
@options.common
@suppressing.job(default_iou=0.5)
def command(job: suppressing.Job) -> None:
    """Drop, damp or fuse detections that overlap a better one.

    Boxes compete within one image and class. The survivors come as JSON Lines, by image and then
    by falling score, with all their other keys.
    """
    job.run(suppress)
