"""`obbtool tune`."""

from typing import Annotated

import click

from obbtool.cli.command import command
from obbtool.cli.options import types
from obbtool.cli.options.bundles import Argument, Bundle, Flag, Used, switch
from obbtool.cli.options.compute import Compute
from obbtool.cli.options.reading import Reading, TruthReading
from obbtool.cli.options.results import Printing, check_outputs, saved_to
from obbtool.cli.options.scoring import FROM_EVAL, ScoringRules
from obbtool.io.files.sink import STDOUT
from obbtool.workflows.tile_names import TILE_FIELDS
from obbtool.workflows.tune import GOALS, HOLDOUT_RANGE, MIN_OBJECTS, Tuning, tune


class Search(Bundle, frozen=True):
    section = "Searching"

    goal: Annotated[
        str,
        Flag(
            type=click.Choice(GOALS),
            default=GOALS[0],
            show_default=True,
            help="What to raise. No score threshold ever raises mAP, so only f1 sets one.",
        ),
    ]
    by_class: Annotated[
        bool,
        switch(
            f"Choose thresholds for each class that has {MIN_OBJECTS} objects or more to choose on."
        ),
    ]
    holdout: Annotated[
        float,
        Flag(
            type=types.Number(*HOLDOUT_RANGE),
            default=0.5,
            show_default=True,
            help="The fraction of images kept back to measure the gain on.",
        ),
    ]
    seed: Annotated[
        int, Flag(type=types.COUNT, default=0, metavar="N", help="Seeds that split.  [default: 0]")
    ]
    tile_field: Annotated[str | None, Flag(type=click.Choice(TILE_FIELDS), help="As for merge.")]
    tile_pattern: Annotated[
        str | None, Flag(alternative_to=["--tile-field"], metavar="PATTERN", help="As for merge.")
    ]


@command(
    "tune",
    examples=[
        "obbtool tune labelTxt/ tiles/ -o tuned.yaml",
        "obbtool merge tiles/ --config tuned.yaml",
    ],
)
def main(
    truth: Annotated[str, Argument("TRUTH")],
    detections: Annotated[str, Argument("DETS")],
    search: Search,
    rules: Annotated[ScoringRules, FROM_EVAL],
    output: Annotated[str, saved_to("Write the config to a .yaml file.", default=STDOUT)],
    printing: Printing,
    reading: Annotated[Reading, Used("Describing the detections", "eval")],
    truth_reading: Annotated[TruthReading, FROM_EVAL],
    compute: Annotated[Compute, FROM_EVAL],
) -> None:
    """Find the NMS and score thresholds that suit a detector.

    Give it raw or per-tile detections. The thresholds are chosen on part of the images, and the
    gain is measured on the rest. The result is a config for nms and merge. Without -o it goes to
    standard output, and the tables to standard error. A config's eval section applies here too.
    """
    check_outputs(Tuning, [output], [truth, detections, *rules.files])
    keywords = search.keywords() | rules.keywords() | reading.keywords() | truth_reading.keywords()
    printing.show_config(tune(truth, detections, **keywords, backend=compute.here()), output)
