"""`obbtool nms`."""

from typing import Annotated

from obbtool.cli.command import command
from obbtool.cli.options.bundles import Argument
from obbtool.cli.options.compute import SCHEDULER, Compute
from obbtool.cli.options.suppression import Nms, NmsOutput, NmsReading, iou_flag, run_on_cluster
from obbtool.workflows.suppress import NMS_IOU, nms_options, suppress


@command(
    "nms",
    edits_in_place=True,
    examples=[
        "obbtool nms detections.jsonl --iou 0.3 --score-threshold 0.05 -o kept.jsonl",
        "obbtool nms boxes.npy --scores scores.npy --score-threshold 0.05 --background-label 0",
        "obbtool nms model-a.jsonl model-b.jsonl --method fuse",
    ],
)
def main(
    paths: Annotated[tuple[str, ...], Argument("DETS...", -1)],
    iou: Annotated[float, iou_flag(NMS_IOU)],
    rules: Nms,
    output: NmsOutput,
    reading: NmsReading,
    compute: Compute,
    scheduler: Annotated[str | None, SCHEDULER],
) -> None:
    """Suppress detections that overlap a higher-scoring one.

    Boxes compete within one image and class. The survivors come as JSON Lines, by image and then
    by descending score, with all their other keys.
    """
    if scheduler:
        options = nms_options(iou, **rules.keywords())
        run_on_cluster(compute.on_cluster(scheduler), paths, None, options, reading, output)
        return
    write = output.writer(rules)
    write(suppress(paths, iou, **rules.keywords(), **reading.keywords(), backend=compute.here()))
