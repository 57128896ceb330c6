"""`obbtool tune`."""

from typing import Annotated

from obbtool.cli.command import command
from obbtool.cli.commands.merge import TILE_FLAGS
from obbtool.cli.flags import Argument, Keywords
from obbtool.cli.report import Report, report_flags
from obbtool.cli.scoring import InheritedCompute, InheritedReading, scoring_flags, scoring_inputs
from obbtool.workflows.tune import Tuning, tune

_OPTIONS = scoring_flags(tune, "Searching") | TILE_FLAGS


@command(
    "tune",
    common="--goal --by-class --holdout --protocol -o --json --classes --images --split",
    examples=[
        "obbtool tune labelTxt/ tiles/ -o tuned.yaml",
        "obbtool merge tiles/ --config tuned.yaml",
    ],
)
def main(
    truth: Annotated[str, Argument("TRUTH")],
    detections: Annotated[str, Argument("DETS")],
    options: Annotated[Keywords, _OPTIONS],
    report: Annotated[
        Report, report_flags("Write the best thresholds to a .yaml file, for use with --config.")
    ],
    reading: InheritedReading,
    compute: InheritedCompute,
) -> None:
    """Find the best NMS and score thresholds for a detector.

    DETS are detections before NMS, or detections on tiles. The thresholds are chosen on some of the
    images, and the gain is measured on the others. The result is a config for nms and merge.
    Without -o it goes to standard output, and the tables go to standard error. The eval section of
    a config applies to this command too.
    """
    report.check(Tuning, [truth, detections, *scoring_inputs(options)])
    result = tune(truth, detections, **options, **reading, backend=compute.local_backend())
    report.show_config(result)
