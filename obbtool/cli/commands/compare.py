"""`obbtool compare`."""

from pathlib import Path

import click

from obbtool.analysis.comparison import compare
from obbtool.cli.options import shared as options
from obbtool.cli.options import types
from obbtool.cli.options.scoring import Scoring, described
from obbtool.evaluation.verdicts import match_detections
from obbtool.files.sink import STDOUT, check_targets, write_file
from obbtool.report import documents, experiments


@click.command(
    "compare",
    epilog="""\b
Example:
  obbtool compare labelTxt/ baseline/ candidate/ -o comparison.json
""",
)
@click.argument("truth_path", metavar="TRUTH", type=types.PATH)
@click.argument("paths", metavar="A B", nargs=2, type=types.PATH)
@options.common
@click.option(
    "--resamples",
    type=click.IntRange(1, 10**6),
    default=1000,
    show_default=True,
    metavar="N",
    help="How often the images are drawn anew.",
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Seeds the draws.  [default: 0]",
)
@click.option("-o", "--output", type=types.PATH, help="Also write the result to a .json file.")
@described()
def command(
    paths: tuple[str, str],
    resamples: int,
    seed: int,
    output: str | None,
    as_json: bool,
    decimals: int | None,
    scoring: Scoring,
) -> None:
    """Tell whether detector B is really better than A.

    Gives the difference in mAP with a 95% interval, from drawing the images again and again with
    replacement, the same for both. Under icdar15, or without scores, it compares F1.
    """
    options.check_stdin_is_read_once([scoring.truth_path, *paths])
    if output and Path(output).suffix.lower() != ".json":
        raise click.UsageError("the result's name must end with .json.")
    check_targets([output], [scoring.truth_path, *paths])
    a, b = (match_detections(scoring.sides(path), scoring.rules, scoring.backend) for path in paths)
    found = compare(a, b, resamples, seed)
    document = documents.as_json(found, decimals, settings=["protocol"])
    if output:
        write_file(output, [document])
    write_file(
        STDOUT,
        [document if as_json else f"{experiments.of_comparison(found, decimals)}\n".encode()],
    )
