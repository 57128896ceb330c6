"""`obbtool compare`."""

from typing import Annotated

import click

from obbtool.api.comparison import MAX_RESAMPLES, Comparison, compare
from obbtool.cli.command import command
from obbtool.cli.options import types
from obbtool.cli.options.bundles import Argument, Flag, Used
from obbtool.cli.options.compute import Compute
from obbtool.cli.options.reading import Reading, TruthReading
from obbtool.cli.options.results import Printing, check_outputs, saved_to
from obbtool.cli.options.scoring import FROM_EVAL, ScoringRules

_RESAMPLES = Flag(
    type=click.IntRange(1, MAX_RESAMPLES),
    default=1000,
    show_default=True,
    metavar="N",
    help="How often the images are drawn anew.",
)
_SEED = Flag(type=types.COUNT, default=0, metavar="N", help="Seeds the draws.  [default: 0]")


@command("compare", examples=["obbtool compare labelTxt/ baseline/ candidate/ -o comparison.json"])
def main(
    truth: Annotated[str, Argument("TRUTH")],
    a: Annotated[str, Argument("A")],
    b: Annotated[str, Argument("B")],
    resamples: Annotated[int, _RESAMPLES],
    seed: Annotated[int, _SEED],
    rules: Annotated[ScoringRules, FROM_EVAL],
    output: Annotated[str | None, saved_to("Also write the result to a .json file.")],
    printing: Printing,
    reading: Annotated[Reading, Used("Describing the detections", "eval")],
    truth_reading: Annotated[TruthReading, FROM_EVAL],
    compute: Annotated[Compute, FROM_EVAL],
) -> None:
    """Tell whether detector B is really better than A.

    Gives the difference in mAP with a 95% interval, by a paired bootstrap over the images. Under
    icdar15, or without scores, it compares F1. A config's eval section applies here too.
    """
    check_outputs(Comparison, [output], [truth, a, b, *rules.files])
    keywords = rules.keywords() | reading.keywords() | truth_reading.keywords()
    result = compare(
        truth, a, b, resamples=resamples, seed=seed, **keywords, backend=compute.here()
    )
    printing.show(result, output)
