"""`obbtool check`."""

from typing import Annotated

from obbtool.api.checking import CheckResult, check
from obbtool.cli.command import GateFailed, command
from obbtool.cli.options.bundles import Argument
from obbtool.cli.options.compute import Compute
from obbtool.cli.options.reading import Reading
from obbtool.cli.options.results import Printing, check_outputs, saved_to


@command(
    "check",
    examples=["obbtool check labelTxt/ --images images/", "obbtool check detections.jsonl --json"],
)
def main(
    paths: Annotated[tuple[str, ...], Argument("INPUT...", -1)],
    output: Annotated[str | None, saved_to("Also write every finding to a .json file.")],
    printing: Printing,
    reading: Reading,
    compute: Compute,
) -> None:
    """Find faults in labels or detections, and describe each class.

    Exits with 3 if there are errors, such as self-crossing boxes or boxes without area. Warnings,
    such as duplicates, leave the status at 0.
    """
    check_outputs(CheckResult, [output], paths)
    result = check(paths, **reading.keywords(), backend=compute.here())
    printing.show(result, output)
    if result.errors:
        raise GateFailed
