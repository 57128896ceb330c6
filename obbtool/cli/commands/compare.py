"""`obbtool compare`."""

from typing import Annotated

from obbtool.cli.command import command, gate
from obbtool.cli.flags import Argument, Flag, Keywords
from obbtool.cli.options import allow_large_images
from obbtool.cli.report import Report, report_flags
from obbtool.cli.scoring import InheritedCompute, InheritedReading, scoring_flags, scoring_inputs
from obbtool.core import progress
from obbtool.workflows.compare import compare
from obbtool.workflows.compare.comparison import Comparison

_REPORT = report_flags(
    "Also write a report: .json, .md, .csv, .tex, .html or a folder/. An .html file or a folder "
    "gets a page that shows which objects each run found or missed. You can repeat this option.",
    multiple=True,
)
_FAIL_IF_WORSE = Flag(
    "Exit with status 3 if a run is worse than A: its whole interval is below 0. It also exits "
    "with 3 if there are too few images or resamples to tell."
)


@command(
    "compare",
    common="--names --protocol --iou -o --json --fail-if-worse --classes --images --split "
    "--resamples",
    examples=[
        "obbtool compare labelTxt/ baseline/ candidate/ --fail-if-worse -o comparison.html",
        "obbtool compare labelTxt/ runs/*/val --names R-50,R-101,Ours -o table.tex",
    ],
)
def main(
    truth: Annotated[str, Argument("TRUTH")],
    a: Annotated[str, Argument("A")],
    b: Annotated[str, Argument("B")],
    others: Annotated[tuple[str, ...], Argument("[C]...")],
    options: Annotated[Keywords, scoring_flags(compare, "Comparing")],
    report: Annotated[Report, _REPORT],
    fail_if_worse: Annotated[bool | None, _FAIL_IF_WORSE],
    reading: InheritedReading,
    compute: InheritedCompute,
) -> None:
    """Test whether detector B is significantly better than A.

    Any further detectors are compared with A too. Each difference in mAP comes with a 95%
    confidence interval, from a paired bootstrap over the images. With the icdar15 protocol, or
    without scores, F1 is compared instead. The eval section of a config applies here too.
    """
    report = report.with_stdout_as_json()
    report.check(Comparison, [truth, a, b, *others, *scoring_inputs(options)])
    if reading.keys() & {"images", "truth_images"}:
        allow_large_images()
    backend = compute.local_backend()
    result = compare(truth, a, b, *others, **options, **reading, backend=backend)
    report.save(result)
    failures = result.failures if fail_if_worse else []
    for failure in failures:
        progress.note(f"Failed: {failure}")
    with gate(not failures):
        report.print(result)
