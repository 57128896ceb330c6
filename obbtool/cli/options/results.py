"""The options that say how a result is printed, and where it is saved."""

from collections.abc import Sequence
from typing import Annotated, Any

from obbtool.cli.options import types
from obbtool.cli.options.bundles import Bundle, Flag, switch
from obbtool.core import progress
from obbtool.io.files.sink import STDOUT, check_targets, write_file
from obbtool.io.results.result import ConfigResult, Result, printed


class Printing(Bundle, frozen=True):
    section = "Output"

    json: Annotated[bool, switch("Print JSON in place of tables.")]
    decimals: Annotated[
        int | None,
        Flag(
            type=types.DECIMALS, metavar="N", help="Round the figures to N decimals, half to even."
        ),
    ]

    def show(self, result: Result, *paths: str | None) -> None:
        """Save the result to any paths, and print it."""
        for path in filter(None, paths):
            result.save(path, decimals=self.decimals)
        write_file(STDOUT, [printed(result, self.json, self.decimals)])

    def show_config(self, result: ConfigResult, path: str) -> None:
        """Where the config goes to standard output, the tables go to standard error."""
        if path != STDOUT or self.json:
            self.show(result, None if path == STDOUT else path)
            return
        result.save(STDOUT)
        for line in printed(result, False, self.decimals).decode().splitlines():
            progress.note(line)


def saved_to(help: str, **how: Any) -> Flag:
    return Flag("-o", "--output", section=Printing.section, type=types.PATH, help=help, **how)


def check_outputs(kind: type[Result], paths: Sequence[str | None], inputs: Sequence[str]) -> None:
    """Refuse, before the work, a path that the result could not be saved to."""
    for path in filter(None, paths):
        kind._suffix_for(path)
    check_targets(paths, inputs)
