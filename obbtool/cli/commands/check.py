"""`obbtool check`."""

from typing import Annotated

import click

from obbtool.cli import types
from obbtool.cli.command import command, gate
from obbtool.cli.flags import Argument, Flag, Keywords, flags_of
from obbtool.cli.options import ComputeOptions, one_side_flags, reading_flags
from obbtool.cli.report import Report, report_flags
from obbtool.core.errors import as_option_errors
from obbtool.io.files.sink import STDOUT, check_targets
from obbtool.io.formats import registry
from obbtool.io.writing import write
from obbtool.workflows.check import CheckResult, check, needs_detections

_LABEL_ERRORS = "Label errors"
_SUSPECTS = Flag(
    "Write the detections that disagree with the labels to a file or a folder/. If PATH is -, "
    "they go to standard output instead of the tables.",
    types.PATH,
    _LABEL_ERRORS,
)
_TO = Flag(
    "The format of the file that --suspects writes, such as labelme. By default, the extension "
    "gives it.",
    types.choice(registry.WRITERS),
    _LABEL_ERRORS,
    metavar="FORMAT",
)
_AGAINST = one_side_flags("against", "Describing the detections of --against", "the detections")


@command(
    "check",
    common="--images --classes --against --score-threshold --suspects --to -o --json",
    examples=[
        "obbtool check labelTxt/ --images images/",
        "obbtool check data.yaml",
        "obbtool check labels/ --against results/ --suspects review.jsonl",
        "obbtool check labels/ --against results/ --images images/ --suspects review/ --to labelme",
    ],
)
def main(
    paths: Annotated[tuple[str, ...], Argument("INPUT...")],
    options: Annotated[Keywords, flags_of(check, _LABEL_ERRORS, against={"metavar": "DETS"})],
    suspects: Annotated[str | None, _SUSPECTS],
    to: Annotated[str | None, _TO],
    report: Annotated[Report, report_flags("Also write every finding to a .json file.")],
    reading: Annotated[Keywords, reading_flags()],
    against_reading: Annotated[Keywords, _AGAINST],
    compute: ComputeOptions,
) -> None:
    """Find faults in labels or detections, and show statistics by class.

    A data set is checked in all its splits, unless --split chooses one.

    Exits with 3 if there are errors, such as boxes without area or a training image in the
    validation split. Warnings, such as duplicates and likely label errors, leave the exit status
    at 0.
    """
    against = options.get("against")
    _check_suspects(suspects, to, against, report)
    report.check(CheckResult, paths)
    check_targets([suspects], [*paths, *report.paths, *filter(None, [against])])
    result = check(paths, **options, **reading, **against_reading, backend=compute.local_backend())
    report.save(result)
    with gate(not result.errors):
        if suspects:
            write(result.suspects, suspects, format=to)
        if suspects != STDOUT:
            report.print(result)


@as_option_errors()
def _check_suspects(path: str | None, to: str | None, against: str | None, report: Report) -> None:
    if path and not against:
        raise needs_detections("suspects")
    if to and not path:
        raise click.UsageError("--to sets the format of --suspects. Pass --suspects PATH too.")
    if path and not to:
        registry.format_for_path(path)
    if path == STDOUT and report.json:
        raise click.UsageError(
            "--suspects and --json cannot both write to standard output. Give --suspects a file "
            "name."
        )
