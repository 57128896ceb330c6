"""`obbtool diff`."""

from typing import Annotated

from obbtool.cli.command import command, gate
from obbtool.cli.flags import Argument, Keywords, flags_of
from obbtool.cli.options import ComputeOptions, one_side_flags, reading_flags
from obbtool.cli.report import Report, report_flags
from obbtool.workflows.diff import Diff, diff


@command(
    "diff",
    common="--min-iou --score-tolerance --score-threshold --max-changed -o --json --classes",
    examples=[
        "obbtool diff torch.jsonl onnx.jsonl",
        "obbtool diff fp32/ int8/ --score-tolerance 0.05 --max-changed 0.01",
    ],
)
def main(
    a: Annotated[str, Argument("A")],
    b: Annotated[str, Argument("B")],
    options: Annotated[Keywords, flags_of(diff, "Tolerances")],
    report: Annotated[Report, report_flags("Also write the result to a .json file.")],
    reading: Annotated[Keywords, reading_flags("Describing both inputs")],
    b_reading: Annotated[Keywords, one_side_flags("b", "Describing only B", "B")],
    compute: ComputeOptions,
) -> None:
    """Check that two sets of detections agree, without ground truth.

    Exits with 3 if a box is in only one input, or if its class, score or text differs by more than
    the tolerances allow.
    """
    report.check(Diff, [a, b])
    result = diff(a, b, **options, **reading, **b_reading, backend=compute.local_backend())
    with gate(result.agrees):
        report.show(result)
