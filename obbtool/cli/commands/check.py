"""`obbtool check`."""

from typing import Annotated

import click

from obbtool.cli.command import command, gate
from obbtool.cli.options import types
from obbtool.cli.options.bundles import Argument, Bundle, Flag
from obbtool.cli.options.compute import Compute
from obbtool.cli.options.reading import AgainstReading, Reading
from obbtool.cli.options.results import Printing, check_outputs, saved_to
from obbtool.core.errors import checking_options
from obbtool.io.files.sink import STDOUT, check_targets
from obbtool.io.formats import registry
from obbtool.io.writing import write
from obbtool.workflows.check import CONFIDENT, CheckResult, check, needs_detections


class LabelErrors(Bundle, frozen=True):
    section = "Label errors"

    against: Annotated[
        str | None,
        Flag(
            type=types.INPUT,
            metavar="DETS",
            help="A detector's results. Rank the labels that seem missing, wrong or loose.",
        ),
    ]
    score_threshold: Annotated[
        float | None,
        Flag(type=types.Number(), help=f"Trust the detections above this.  [default: {CONFIDENT}]"),
    ]
    suspects: Annotated[
        str | None,
        Flag(
            type=types.PATH,
            help="Write the detections behind those findings to a file or a folder/; - for "
            "standard output, in place of the tables.",
        ),
    ]
    to: Annotated[
        str | None,
        Flag(
            type=click.Choice(registry.WRITERS),
            metavar="FORMAT",
            help="Their format, such as labelme or coco.  [default: from the name, or jsonl]",
        ),
    ]

    @checking_options()
    def __post_init__(self) -> None:
        if self.suspects and not self.against:
            raise needs_detections("suspects")
        if self.to and not self.suspects:
            raise click.UsageError("--to is the format of --suspects. Name a path with that.")
        if self.suspects and not self.to:
            registry.implied_by(self.suspects)


@command(
    "check",
    examples=[
        "obbtool check labelTxt/ --images images/",
        "obbtool check detections.jsonl --json",
        "obbtool check labels/ --against results/ --images images/ --suspects review/ --to labelme",
    ],
)
def main(
    paths: Annotated[tuple[str, ...], Argument("INPUT...", -1)],
    errors: LabelErrors,
    output: Annotated[str | None, saved_to("Also write every finding to a .json file.")],
    printing: Printing,
    reading: Reading,
    against_reading: AgainstReading,
    compute: Compute,
) -> None:
    """Find faults in labels or detections, and describe each class.

    Exits with 3 if there are errors, such as self-crossing boxes or boxes without area. Warnings,
    such as duplicates and likely label errors, leave the status at 0.
    """
    if errors.suspects == STDOUT and printing.json:
        raise click.UsageError("standard output can take the suspects or the JSON, not both.")
    check_outputs(CheckResult, [output], paths)
    check_targets([errors.suspects], [*paths, *filter(None, [errors.against, output])])
    result = check(
        paths,
        against=errors.against,
        score_threshold=errors.score_threshold,
        **reading.keywords(),
        **against_reading.keywords(),
        backend=compute.here(),
    )
    if output:
        result.save(output, decimals=printing.decimals)
    with gate(not result.errors):
        if errors.suspects:
            write(result.suspects, errors.suspects, format=errors.to)
        if errors.suspects != STDOUT:
            printing.show(result)
