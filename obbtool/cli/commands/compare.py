"""`obbtool compare`."""

from typing import Annotated

import click

from obbtool.cli.command import allow_large_pictures, command
from obbtool.cli.options import types
from obbtool.cli.options.bundles import Argument, Flag, Used
from obbtool.cli.options.compute import Compute
from obbtool.cli.options.reading import Reading, TruthReading
from obbtool.cli.options.results import Printing, check_outputs, saved_to
from obbtool.cli.options.scoring import FROM_EVAL, ScoringRules
from obbtool.workflows.compare import MAX_RESAMPLES, Comparison, compare

_RESAMPLES = Flag(
    type=click.IntRange(1, MAX_RESAMPLES),
    default=1000,
    show_default=True,
    metavar="N",
    help="How often the images are drawn anew.",
)
_SEED = Flag(type=types.COUNT, default=0, metavar="N", help="Seeds the draws.  [default: 0]")
_NAMES = Flag(
    type=types.CommaList(click.STRING), help="What to call the runs.  [default: after their paths]"
)
_OUTPUTS = saved_to(
    "Also write .json; the table of runs as .md, .csv or .tex; or a page of what each run found "
    "and lost, as .html or a folder/. It may be repeated.",
    multiple=True,
)


@command(
    "compare",
    examples=[
        "obbtool compare labelTxt/ baseline/ candidate/ -o comparison.html",
        "obbtool compare labelTxt/ runs/*/val --names R-50,R-101,Ours -o table.tex",
    ],
)
def main(
    truth: Annotated[str, Argument("TRUTH")],
    a: Annotated[str, Argument("A")],
    others: Annotated[tuple[str, ...], Argument("B [C]...", -1)],
    names: Annotated[tuple[str, ...] | None, _NAMES],
    resamples: Annotated[int, _RESAMPLES],
    seed: Annotated[int, _SEED],
    rules: Annotated[ScoringRules, FROM_EVAL],
    outputs: Annotated[tuple[str, ...], _OUTPUTS],
    printing: Printing,
    reading: Annotated[Reading, Used("Describing the detections", "eval")],
    truth_reading: Annotated[TruthReading, FROM_EVAL],
    compute: Annotated[Compute, FROM_EVAL],
) -> None:
    """Tell whether detector B, and any others, are really better than A.

    Gives each difference in mAP with a 95% interval, by a paired bootstrap over the images. Under
    icdar15, or without scores, it compares F1. A config's eval section applies here too.
    """
    check_outputs(Comparison, outputs, [truth, a, *others, *rules.files])
    if reading.images or truth_reading.images:
        allow_large_pictures()
    keywords = rules.keywords() | reading.keywords() | truth_reading.keywords()
    result = compare(
        truth,
        a,
        *others,
        names=names,
        resamples=resamples,
        seed=seed,
        **keywords,
        backend=compute.here(),
    )
    printing.show(result, *outputs)
