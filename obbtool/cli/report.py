"""How a command prints its result, and where it saves it."""

from collections.abc import Iterable
from typing import Any

import click

from obbtool.cli.flags import Flag, Flags
from obbtool.cli.options import output_flag
from obbtool.core import progress
from obbtool.core.values import FrozenStruct
from obbtool.io.files.sink import STDOUT, check_targets, write_file
from obbtool.io.results.result import ConfigResult, Result, format_for_stdout
from obbtool.io.writing import Decimals

PRINTING_FLAGS = {
    "json": Flag("Print JSON instead of tables."),
    "decimals": Flag(
        "Round the reported values to N decimals. Ties go to the even number.", click.INT
    ),
}


def report_flags(help: str, **changes: Any) -> Flags:
    """The flags of a `Report`. The arguments describe -o."""
    if not changes.get("multiple"):
        changes["finish"] = lambda path: (path,)
    return {"paths": output_flag(help, **changes)} | PRINTING_FLAGS


class Report(FrozenStruct, frozen=True):
    paths: tuple[str, ...] = ()
    json: bool = False
    decimals: int | None = None

    def __post_init__(self) -> None:
        Decimals(self.decimals)

    def check(self, kind: type[Result], inputs: Iterable[str | None]) -> None:
        """Refuse a path that the result could not be saved to, before the work is done."""
        for path in filter(None, self.paths):
            kind._suffix_for(path)
        check_targets(self.paths, filter(None, inputs))

    def save(self, result: Result) -> None:
        for path in self.paths:
            result.save(path, decimals=self.decimals)

    def print(self, result: Result) -> None:
        write_file(STDOUT, [format_for_stdout(result, self.json, self.decimals)])

    def show(self, result: Result) -> None:
        """Save the files first, since the reader of standard output may close it early."""
        self.save(result)
        self.print(result)

    def without_stdout(self) -> "Report":
        return self.replace(paths=tuple(path for path in self.paths if path != STDOUT))

    def with_stdout_as_json(self) -> "Report":
        """The report in which `-o -` means `--json`."""
        return self.replace(json=self.json or STDOUT in self.paths).without_stdout()

    def show_config(self, result: ConfigResult) -> None:
        """Without a path, the config goes to standard output and the tables to standard error."""
        if (to_files := self.without_stdout()).paths or self.json:
            to_files.show(result)
            return
        result.save(STDOUT)
        for line in format_for_stdout(result, False, self.decimals).decode().splitlines():
            progress.note(line)
