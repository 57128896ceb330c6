"""`obbtool diff`."""

from typing import Annotated

from obbtool.cli.command import command, gate
from obbtool.cli.options import types
from obbtool.cli.options.bundles import Argument, Bundle, Flag, Used, switch
from obbtool.cli.options.compute import Compute
from obbtool.cli.options.reading import BReading, Reading
from obbtool.cli.options.results import Printing, check_outputs, saved_to
from obbtool.workflows.diff import Diff, diff


class Tolerances(Bundle, frozen=True):
    section = "Tolerances"

    min_iou: Annotated[
        float,
        Flag(
            type=types.Number(0, 1),
            default=0.9,
            show_default=True,
            help="The least overlap at which two boxes are the same box.",
        ),
    ]
    score_tolerance: Annotated[
        float,
        Flag(
            type=types.Number(0),
            default=0.01,
            show_default=True,
            help="How far apart their scores may be.",
        ),
    ]
    score_threshold: Annotated[
        float | None,
        Flag(
            type=types.Number(),
            help="Count only what scores above this. Give the model's own threshold, so that a box "
            "which drifts across it is no change.",
        ),
    ]
    max_changed: Annotated[
        float,
        Flag(
            type=types.Number(0, 1),
            metavar="FRACTION",
            default=0.0,
            show_default=True,
            help="How many of the boxes may change.",
        ),
    ]
    allow_empty: Annotated[bool, switch("Accept two inputs without boxes.")]


@command(
    "diff",
    examples=[
        "obbtool diff torch.jsonl onnx.jsonl",
        "obbtool diff fp32/ int8/ --score-tolerance 0.05 --score-threshold 0.25 --max-changed 0.01",
    ],
)
def main(
    a: Annotated[str, Argument("A")],
    b: Annotated[str, Argument("B")],
    tolerances: Tolerances,
    output: Annotated[str | None, saved_to("Also write the result to a .json file.")],
    printing: Printing,
    reading: Annotated[Reading, Used("Describing both inputs")],
    b_reading: BReading,
    compute: Compute,
) -> None:
    """Tell whether two sets of detections agree, without ground truth.

    Exits with 3 if boxes are on one side only, or differ in class, score or text, past the
    tolerances.
    """
    check_outputs(Diff, [output], [a, b])
    keywords = tolerances.keywords() | reading.keywords() | b_reading.keywords()
    result = diff(a, b, **keywords, backend=compute.here())
    with gate(result.agrees):
        printing.show(result, output)
